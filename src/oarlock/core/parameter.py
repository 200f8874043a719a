"""Parameters: tensors that an optimizer trains."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from oarlock.core import names
from oarlock.core.dtypes import HALF_TYPES, DTypeLike, as_dtype, get_default_dtype
from oarlock.core.half_bits import residual_of
from oarlock.core.tensor import Tensor, wrap


class Parameter(Tensor):
    """A leaf tensor with the training options of its `ParamAttr`."""

    persistable = True
    is_distributed = False

    # Set by `nn.clip.set_gradient_clip`.
    gradient_clip_attr: Any = None
    # What will give it its first values, if it was made under `LazyGuard` and has none yet.
    _init_func: Any = None
    # What averages the gradient over the replicas, if `DataParallel` made any.
    _reducer: Any = None
    # If a sharded optimizer has cut it: this process's rows, and the stand-in with their master.
    _own_part: tuple[Any, Parameter] | None = None
    # If its gradient is sharded too: what this process has of it, and how that is spread.
    _piece: Any = None
    _gradient_spreads: tuple[Any, ...] = ()

    def __init__(
        self,
        data: Tensor | Sequence[int] | None = None,
        requires_grad: bool | DTypeLike = True,
        *,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        trainable: bool = True,
        **options: Any,
    ) -> None:
        """Shares the memory of `data`, which is empty by default.

        A shape and a dtype, by position or by name, make zeros instead.
        """
        if isinstance(data, list | tuple) and not isinstance(requires_grad, bool):
            shape, dtype, requires_grad = data, requires_grad, True
        if shape is not None:
            data = Tensor(as_dtype(dtype or get_default_dtype()), shape)
        if not isinstance(data, Tensor | None):
            raise TypeError(f"a Parameter is made from a Tensor, got {type(data).__name__}")
        self._data = (Tensor() if data is None else data)._contents().detach()
        self.name = name or names.generate("_eager_param_base")
        self.trainable = bool(trainable and requires_grad)
        self._set_options(**options)

    @staticmethod
    def from_tensor(tensor: Tensor, **options: Any) -> Parameter:
        """A parameter on the memory of `tensor`."""
        return Parameter(tensor, **options)

    def initialize(self) -> None:
        """Does nothing, unless the parameter was made under `LazyGuard` and has no values yet."""

    def _set_options(
        self,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        need_clip: bool = True,
        do_model_average: bool | None = True,
    ) -> None:
        self.optimize_attr = {"learning_rate": learning_rate}
        self.regularizer = regularizer
        self.need_clip = need_clip
        self.do_model_average = do_model_average

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def _held(self) -> tuple[Tensor, tuple[Any, ...]]:
        """What this process has of it in memory, and how that is spread."""
        return self, self._spreads

    def _keep_precision_of(self, loaded: torch.Tensor) -> None:
        """After `loaded` was rounded into this parameter, gives the master what rounding lost.

        Elements that lost nothing leave the master alone. So restoring a model after its optimizer
        keeps the restored masters, even from a checkpoint that holds widened half weights.
        """
        if self._master is None and self._own_part is not None:
            rows, holder = self._own_part
            holder._keep_precision_of(loaded.expand(self._data.shape)[rows])
        elif self._master is not None and loaded.dtype not in HALF_TYPES:
            master = self._master._data
            loaded = loaded.detach().to(master.device, torch.float32)
            is_exact = loaded == self._data.detach()
            if master.dtype is torch.int8 and self._data.dtype in HALF_TYPES:
                master.copy_(master.where(is_exact, residual_of(loaded, self._data.dtype)))
            elif master.dtype is torch.float32:
                master.copy_(master.where(is_exact, loaded))

    def _replace_data(self, data: torch.Tensor) -> None:
        super()._replace_data(data)
        if self._master is not None:
            master = self._master._data
            fits = data.dtype in HALF_TYPES and data.shape == master.shape
            self._master = wrap(master.to(data.device)) if fits else None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no replicas."""
        state = super().__getstate__()
        return {key: value for key, value in state.items() if key not in ("_reducer", "_own_part")}

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def reducers_of(tensors: Iterable[object]) -> list[Any]:
    """Each once, in the order of their making, which is the same on every rank."""
    found = (each._reducer for each in tensors if isinstance(each, Parameter))
    return sorted({*found} - {None}, key=lambda each: each.number)
