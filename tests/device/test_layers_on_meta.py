"""Every layer and function, forward and backward, on the strict stand-in for an accelerator."""

import re

import pytest
from nn.calls import LIKE_PADDLE, OURS_ALONE

import oarlock as paddle
from support.differential import calls, exercise
from support.strict_device import strict_device

# These ask for float64, or give a size as a tensor, or have one that follows from the data.
EXCUSED = re.compile(
    r"float64|\b_[sn]\b|(scale_factor|value)=T|affine_grid\(t, T|sequence_mask\(x(\)|, T)"
    r"|class_center_sample"
)
CALLS = [each for each in calls(LIKE_PADDLE) + calls(OURS_ALONE) if not EXCUSED.search(each.source)]


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_layer_needs_no_cpu_no_float64_and_no_value(call):
    with strict_device():
        result = exercise(paddle, *call.arguments)
    assert result["outputs"][0]._data.is_meta
