"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """The parameters end to end, as a new leaf: no gradient flows back to them."""
    with casting(None):
        vector = ops.concat([each.detach().reshape([-1]) for each in parameters])
    vector.stop_gradient = False
    return vector


def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Overwrites the parameters with consecutive stretches of `vec`."""
    parameters = list(parameters)
    sizes = [int(each.size) for each in parameters]
    if vec.ndim != 1 or 0 <= vec.shape[0] < sum(sizes):
        raise ValueError(f"the parameters need shape [{sum(sizes)}], got {list(vec.shape)}")
    with casting(None):
        for parameter, values in zip(
            parameters, vec.detach()[: sum(sizes)].split(sizes), strict=True
        ):
            parameter.set_value(values.reshape(parameter.shape).astype(parameter.dtype))
