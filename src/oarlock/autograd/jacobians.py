"""Whole matrices of first and second derivatives, a row of which costs a backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock import ops
from oarlock.autograd.grad_mode import enable_grad
from oarlock.autograd.gradients import grad
from oarlock.core.tensor import Tensor


class Jacobian:
    """The derivatives of `ys` by `xs`. Indexing gives a tensor, and computes only the rows read.

    Any other use, such as arithmetic or `numpy()`, is that of the whole matrix.
    """

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        batch_rank = int(is_batched)
        for name, each in (("ys", ys), ("xs", xs)):
            if each.ndim - batch_rank not in (0, 1):
                raise ValueError(
                    f"{name} must have {batch_rank} or {batch_rank + 1} axes, got {each.ndim}"
                )
        self.shape = [*ys.shape, *xs.shape[batch_rank:]]
        self._ys, self._xs, self._row_axis = ys, xs, batch_rank
        self._rows: dict[int, Tensor] = {}

    def __getitem__(self, index: Any) -> Tensor:
        items, axis = list(index) if isinstance(index, tuple) else [index], self._row_axis
        if self._ys.ndim == axis:
            # As in Paddle, a batch of numbers still has an axis of rows.
            return (_derivative(self._ys, self._xs)[:, None] if axis else self._row(0))[index]
        if not all(isinstance(each, int | slice) for each in items):
            raise IndexError(f"a Jacobian is indexed by ints and slices, got {index!r}")
        items += [slice(None)] * (axis + 1 - len(items))
        chosen = range(self._ys.shape[axis])[items[axis]]
        is_one = isinstance(chosen, int)
        items[axis] = 0 if is_one else slice(None)
        rows = [self._row(each) for each in ([chosen] if is_one else chosen)]
        return ops.stack(rows, axis)[tuple(items)]

    def _row(self, number: int) -> Tensor:
        if number not in self._rows:
            with enable_grad():
                y = self._ys[..., number] if self._ys.ndim else self._ys
                self._rows[number] = _derivative(y, self._xs)
        return self._rows[number]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole(), name)

    def _whole(self) -> Tensor:
        return self[:] if self.shape else self._row(0)


def _forwarded(operator: str) -> Callable[[Jacobian, Any], Tensor]:
    def method(self: Jacobian, other: Any) -> Tensor:
        operand = other._whole() if isinstance(other, Jacobian) else other
        return getattr(self._whole(), operator)(operand)

    return method


for _name in "add sub mul truediv floordiv mod pow matmul eq ne lt le gt ge".split():  # noqa: SIM905
    setattr(Jacobian, f"__{_name}__", _forwarded(f"__{_name}__"))


class Hessian(Jacobian):
    """The `Jacobian` of a gradient."""


def _derivative(y: Tensor, x: Tensor) -> Tensor:
    found = None if y.stop_gradient else grad(y, x, create_graph=True, allow_unused=True)[0]
    return ops.zeros_like(x) if found is None else found


def _for_each(tensors: Any, function: Callable[[Tensor], Any]) -> Any:
    return function(tensors) if isinstance(tensors, Tensor) else tuple(map(function, tensors))


def _is_batched(batch_axis: int | None) -> bool:
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis must be None or 0, got {batch_axis}")
    return batch_axis == 0


def jacobian(
    ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None
) -> Any:
    """The `Jacobian` of each of `ys` by each of `xs`, which are vectors or numbers.

    With `batch_axis=0` they are batches of those, whose samples do not depend on each other.
    """
    is_batched = _is_batched(batch_axis)
    return _for_each(ys, lambda y: _for_each(xs, lambda x: Jacobian(y, x, is_batched)))


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The second derivatives of the number `ys`, or of a batch of them, by each pair of `xs`."""
    is_batched = _is_batched(batch_axis)
    if any(size != 1 for size in ys.shape[is_batched:]):
        raise ValueError(f"ys must be one number for each sample, got shape {list(ys.shape)}")

    def by_first(first: Tensor) -> Any:
        slope = _derivative(ys, first)
        return _for_each(xs, lambda second: Hessian(slope, second, is_batched))

    return _for_each(xs, by_first)
