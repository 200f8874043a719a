"""What `group_sharded_parallel` returns in the model's place at `os_g` and `p_g_os`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.checkpoint.sharded_weights import ShardedWeight
from oarlock.core.access import piece_of
from oarlock.core.dispatch import active_mode
from oarlock.core.processes import Group
from oarlock.distributed.parallel import DataParallel, Wrapper, take_first_ranks
from oarlock.distributed.sharding.scattering import Scatterer
from oarlock.nn import Layer


class ShardedModel(Wrapper):
    """The model's own attributes can be read through it. It has no `no_sync`: each backward adds
    to the rows that a rank owns, and whole gradients are never kept."""

    def __init__(
        self,
        layers: Layer,
        groups: Sequence[Group],
        scatterer: Scatterer | None,
        syncs_buffers: bool = False,
    ) -> None:
        """A `DataParallel` averages no more, but is still called: its subclass may do more."""
        is_wrapped = isinstance(layers, DataParallel)
        super().__init__(layers._layers if is_wrapped else layers, "sharded")
        self._outer_call = layers.__call__ if is_wrapped else None
        # The one that shares the model out, and then any of replicas.
        self.group, self.groups = groups[0], groups
        self._scatterer, self._syncs_buffers = scatterer, syncs_buffers
        self._calls = None if scatterer is None else _hooked(self._layers, scatterer)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._syncs_buffers and self._scatterer is not None:
            active_mode().frozen("sync_buffers")
            for each in self.groups:
                take_first_ranks(self._layers.buffers(), each)
        call = self._outer_call or self._layers
        if self._calls is None or active_mode().is_recording:
            return call(*inputs, **kwargs)
        with self._calls.gatherer.calling(id(self._layers), self._calls.prepare_call()):
            return call(*inputs, **kwargs)

    def get_all_parameters(
        self, convert2cpu: bool = False, with_freeze_param: bool = False
    ) -> None:
        """Makes every weight whole, on the host with `convert2cpu`. Every rank must call it.

        Each rank may then read, write or save them, or run the model under `no_grad`, on its own.
        The next call with gradients, or the next step, frees them again.
        """
        active_mode().frozen("gathering a sharded model's weights")
        if self._scatterer is not None:
            self._scatterer.make_whole(convert2cpu)

    def sharded_state_dict(self, structured_name_prefix: str = "") -> dict[str, ShardedWeight]:
        """The model's own."""
        return self._layers.sharded_state_dict(structured_name_prefix)

    def __getattr__(self, name: str) -> Any:
        if name in ("_layers", "_sub_layers") or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._layers, name)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no other ranks."""
        return super().__getstate__() | {"_scatterer": None, "_calls": None, "_outer_call": None}

    def _has_no_work(self, *arguments: Any) -> None:
        """Trainers call these of Paddle's. Here parts are always live, and messages overlap."""

    init_slice_param = init_optimizer_for_slice_param = _set_reduce_overlap = _has_no_work
    align_param_to_buffer_and_clear_slice_param = _has_no_work


class _Hooks:
    """They let a layer be called on its own, as a model's `generate` or `encode` may."""

    def __init__(self, scatterer: Scatterer | None = None) -> None:
        self._scatterer = scatterer

    def before(self, layer: Layer, inputs: Any) -> None:
        if self._scatterer is not None and not active_mode().is_recording:
            self._scatterer.gatherer.enter(id(layer), self._scatterer.prepare_call())

    def after(self, layer: Layer, inputs: Any, outputs: Any) -> None:
        if self._scatterer is not None and not active_mode().is_recording:
            self._scatterer.gatherer.leave()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hooks, ()


def _hooked(model: Layer, scatterer: Scatterer) -> Scatterer | None:
    """None if no weight is ever freed."""
    hooks, found = _Hooks(scatterer), None
    for layer in model.sublayers(include_self=True):
        if any(piece_of(x) is not None and piece_of(x).is_freeable for x in layer.parameters()):
            layer.register_forward_pre_hook(hooks.before, prepend=True)
            layer.register_forward_post_hook(hooks.after, always_call=True)
            found = scatterer
    return found
