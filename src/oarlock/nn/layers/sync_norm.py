"""Batch norm for a batch that is spread over processes."""

from __future__ import annotations

from oarlock import ops
from oarlock.core import processes
from oarlock.core.tensor import Tensor
from oarlock.nn.layer import Layer
from oarlock.nn.layers.norm import _BatchNormBase, activated
from oarlock.nn.parameters import AttrLike


class SyncBatchNorm(_BatchNormBase):
    """Batch norm by the statistics of all processes' batches, which may differ in size.

    In training, every process must call it, and take part in its backward pass.
    """

    # What a converted `BatchNorm` was followed by.
    _act: str | None = None
    # `DataParallel` narrows this to the processes that hold its replicas.
    _group = processes.WORLD
    # Its name in that wrapper's model, by which ranks find that they are in different layers.
    _path = ""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format)

    def forward(self, x: Tensor) -> Tensor:
        frozen = self._use_global_stats
        uses_batch = self.training if frozen is None else not frozen
        if uses_batch and processes.group_with(self._group).nranks > 1:
            tensors = (self._mean, self._variance, self.weight, self.bias)
            settings = (self._momentum, self._epsilon, self._data_format, self._group)
            output = ops.sync_batch_norm(x, *tensors, *settings, self._path)
        else:
            output = super().forward(x)
        return activated(output, self._act)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Replaces each batch norm in `layer` by one of these, with the same parameters."""
        if not isinstance(layer, Layer):
            raise TypeError(f"layer must be a Layer, got {type(layer).__name__}")
        return cls._converted(layer, {})

    @classmethod
    def _converted(cls, layer: Layer, done: dict[Layer, Layer]) -> Layer:
        if layer in done:
            return done[layer]
        done[layer] = layer
        if isinstance(layer, _BatchNormBase) and not isinstance(layer, SyncBatchNorm):
            if not type(layer).forward.__module__.startswith("oarlock."):
                raise TypeError(f"converting {type(layer).__name__} would lose its own forward")
            done[layer] = (kind := layer._synchronised or cls).__new__(kind)
            done[layer].__setstate__(layer.__getstate__())
        for name, child in list(layer._sub_layers.items()):
            if child is not None and (twin := cls._converted(child, done)) is not child:
                done[layer]._sub_layers[name] = twin
        return done[layer]
