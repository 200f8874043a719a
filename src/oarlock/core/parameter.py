"""Parameters: tensors that an optimizer trains."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.tensor import Tensor, wrap


class Parameter(Tensor):
    """A leaf tensor with the training options of its `ParamAttr`."""

    persistable = True
    is_distributed = False

    # Set by `nn.clip.set_gradient_clip`.
    gradient_clip_attr: Any = None

    def __init__(self, value: Tensor, name: str, *, trainable: bool = True, **options: Any) -> None:
        self._data = value._data.detach()
        self.name = name
        self.trainable = trainable
        self._set_options(**options)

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
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def _keep_precision_of(self, loaded: torch.Tensor) -> None:
        """After `loaded` was rounded into this parameter, gives the master what rounding lost.

        Elements that lost nothing leave the master alone. So restoring a model after its optimizer
        keeps the restored masters, even from a checkpoint that holds widened half weights.
        """
        if self._master is not None and loaded.dtype not in HALF_TYPES:
            master = self._master._data
            loaded = loaded.detach().to(master)
            master.copy_(torch.where(loaded == self._data.detach(), master, loaded))

    def _replace_data(self, data: torch.Tensor) -> None:
        super()._replace_data(data)
        if self._master is not None:
            master = self._master._data
            fits = data.dtype in HALF_TYPES and data.shape == master.shape
            self._master = wrap(master.to(data.device)) if fits else None

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
