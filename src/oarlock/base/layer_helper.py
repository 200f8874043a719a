"""`LayerHelper`, by which code from before PIR adds an op by its name in `.pdmodel` files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import become
from oarlock.core.tensor import Tensor
from oarlock.nn import parameters

__all__ = ["LayerHelper"]


class LayerHelper(parameters.LayerHelper):
    """`kwargs` are the arguments of the function that adds the op."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs

    def multiple_input(self, input_param_name: str = "input") -> list[Tensor]:
        return _listed(self.kwargs.get(input_param_name))

    def input(self, input_param_name: str = "input") -> Tensor:
        if len(given := self.multiple_input(input_param_name)) != 1:
            raise ValueError(f"{self.layer_type} takes one {input_param_name}, got {len(given)}")
        return given[0]

    def input_dtype(self, input_param_name: str = "input") -> dtypes.dtype | None:
        found = {each.dtype for each in self.multiple_input(input_param_name)}
        if len(found) > 1:
            raise ValueError(f"the tensors of {input_param_name} differ in dtype: {found}")
        return next(iter(found), None)

    def create_variable_for_type_inference(
        self, dtype: dtypes.DTypeLike | None, stop_gradient: bool = False, shape: Any = None
    ) -> Tensor:
        """An empty tensor, which `append_op` makes into a result."""
        return ops.empty([0], dtype)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """Runs or records the op. Each of `outputs` then stands for the result of its name."""
        from oarlock.exchange.legacy_calls import results_of  # It is slow to import.

        operands, targets = (
            {name: listed for name, each in (slots or {}).items() if (listed := _listed(each))}
            for slots in (inputs, outputs)
        )
        for target, result in results_of(type, operands, dict(attrs or {}), targets):
            is_operand = any(result is x for each in operands.values() for x in each)
            become(target, result.clone() if is_operand else result)


def _listed(tensors: Any) -> list[Tensor]:
    return [] if tensors is None else [tensors] if isinstance(tensors, Tensor) else list(tensors)
