"""Every layer and function, forward and backward, on the strict stand-in for an accelerator."""

import re

import pytest
from nn import calls as tables

import oarlock as paddle
from support.differential import calls, exercise
from support.strict_device import strict_device

# A size that is given as a tensor, or that follows from the data, has to be read.
READS_A_SIZE = re.compile(r"\b_s\b|scale_factor=T|affine_grid\(t, T|sequence_mask\(x(\)|, T)")
EVERY = [call for name, table in vars(tables).items() if name.isupper() for call in calls(table)]
CALLS = [call for call in EVERY if not READS_A_SIZE.search(call.source)]


def strictly(function):
    def run(*inputs):
        with strict_device(may_upload=True):
            function(*inputs)
        with strict_device():
            return function(*inputs)

    return run


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_layer_needs_no_cpu_no_float64_and_no_value(call):
    with strict_device(may_upload=True):
        result = exercise(paddle, *call.arguments, wrap=strictly)
    assert result["outputs"][0]._data.is_meta
