"""The ops whose functions in `nn.functional` also take PyTorch's keywords, as Paddle's do."""

from __future__ import annotations

from typing import Any, TypeVar

from oarlock import ops
from oarlock.core.keywords import with_other_spellings

_Function = TypeVar("_Function", bound=Any)


def _respelled(op: _Function) -> _Function:
    function = with_other_spellings(op)
    # Where pickle looks for it.
    function.__module__ = __name__
    return function


cosine_similarity = _respelled(ops.cosine_similarity)
gelu = _respelled(ops.gelu)
glu = _respelled(ops.glu)
hardshrink = _respelled(ops.hardshrink)
layer_norm = _respelled(ops.layer_norm)
log_sigmoid = _respelled(ops.log_sigmoid)
pairwise_distance = _respelled(ops.pairwise_distance)
sigmoid = _respelled(ops.sigmoid)
softmax = _respelled(ops.softmax)
softshrink = _respelled(ops.softshrink)
tanh = _respelled(ops.tanh)
logsigmoid = log_sigmoid
