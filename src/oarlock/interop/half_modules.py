"""Keeps our promises about half precision inside a PyTorch module that has half weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.op import tensors_in
from oarlock.core.torch_private import map_leaves
from oarlock.kernels.widening import needs_widening, widened

_PRODUCTS = {
    *(F.linear, F.bilinear, F.conv1d, F.conv2d, F.conv3d, torch.Tensor.__matmul__),
    *(F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d),
    *(
        getattr(owner, name)
        for owner in (torch, torch.Tensor)
        for name in ("matmul", "mm", "bmm", "mv", "addmm", "baddbmm")
    ),
}
# These hold products too, but their operands or results are not plain tensors of one range.
_BLOCKS = {
    *(torch.einsum, torch.tensordot, F.multi_head_attention_forward),
    *(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu, torch.lstm_cell, torch.gru_cell),
}
_OF_ONE_DTYPE = {F.scaled_dot_product_attention, F.layer_norm, F.group_norm, F.rms_norm, F.prelu}
_WATCHED = _PRODUCTS | _BLOCKS | _OF_ONE_DTYPE


class GuardedHalves(TorchFunctionMode):
    """A CPU's half products are widened, and half weights may meet float32 inputs and buffers."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _WATCHED or "out" in kwargs:
            return function(*args, **kwargs)
        operands = [*args, *kwargs.values()]
        floats = [each for each in tensors_in(operands) if each.is_floating_point()]

        def call(*given: Any) -> Any:
            return function(
                *given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True))
            )

        if floats and floats[0].dtype is torch.float32:
            return call(*_converted(operands, HALF_TYPES, torch.float32))
        if not floats or (half := floats[0].dtype) not in HALF_TYPES:
            return call(*operands)
        is_mixed = any(each.dtype is torch.float32 for each in floats)
        if not is_mixed and (function in _OF_ONE_DTYPE or not needs_widening(floats[0])):
            return call(*operands)
        if function in _PRODUCTS and not is_mixed:
            return widened(call, *operands)
        result = call(*_converted(operands, HALF_TYPES, torch.float32))
        return _converted(result, (torch.float32,), half)


def _converted(nest: Any, old: Sequence[torch.dtype], new: torch.dtype) -> Any:
    return map_leaves(torch.Tensor, lambda x: x.to(new) if x.dtype in old else x, nest)
