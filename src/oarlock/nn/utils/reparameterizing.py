"""Weight norm and spectral norm, which compute a layer's weight from other tensors.

The weight becomes a derived attribute, computed whenever it is read. So it is never stale, and a
call changes nothing in Python that a capture would have to repeat.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from oarlock import ops
from oarlock.core.access import has_wide_gradient, set_wants_master, wants_master, widen_gradients
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.parameter import Parameter
from oarlock.core.spread import mark_declared_cuts, spread_like, spreads_of
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import widened
from oarlock.nn.layer import Layer
from oarlock.nn.layers.common import Linear
from oarlock.nn.layers.conv import _ConvTransposeNd
from oarlock.nn.layers.recurrent import RNNBase
from oarlock.nn.layers.spectral import power_iteration, spectrally_normalized
from oarlock.ops.arguments import axis_index

# Keeps the norm of a row of zeros differentiable.
_EPSILON = 1e-12


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Trains a weight as a direction `<name>_v` and a length `<name>_g` for each index of `dim`.

    None, and as in Paddle -1, give one length for the whole weight.
    """
    weight = _plain_parameter(layer, name)
    axis = None if dim in (None, -1) else axis_index(dim, weight.ndim)
    _require_whole_along_others(weight, axis, "weight_norm")
    with active_mode().setup(weight), casting(None):
        lengths = _norms(weight.detach(), axis).reshape([] if axis is None else [-1])
        direction, length = _parameter(layer, weight, weight), _parameter(layer, lengths, weight)
    spread_like(direction, weight)
    spread_like(length, weight, axis=0)
    delattr(layer, name)
    layer.add_parameter(f"{name}_v", direction)
    layer.add_parameter(f"{name}_g", length)
    layer._derived = {**layer._derived, name: _WeightNorm(name, axis)}
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Makes the weight a plain parameter again, with its present value."""
    if not isinstance(layer._derived.get(name), _WeightNorm):
        raise ValueError(f"{type(layer).__name__}.{name} has no weight norm to remove")
    direction = getattr(layer, f"{name}_v")
    with active_mode().setup(direction):
        weight = _parameter(layer, getattr(layer, name), direction)
    spread_like(weight, direction)
    layer._derived = {key: each for key, each in layer._derived.items() if key != name}
    delattr(layer, f"{name}_v")
    delattr(layer, f"{name}_g")
    layer.add_parameter(name, weight)
    return layer


def spectral_norm(
    layer: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divides a weight by its largest singular value, as a matrix whose rows are along `dim`.

    `dim` defaults to the outputs' axis. The parameter becomes `<name>_orig`. Each call in training
    mode refines the singular vectors, which are the buffers `<name>_u` and `<name>_v`.
    """
    weight = _plain_parameter(layer, name)
    _require_whole_along_others(weight, None, "spectral_norm")
    if dim is None:
        dim = 1 if isinstance(layer, Linear | _ConvTransposeNd) else 0
    norm = _SpectralNorm(
        name,
        axis_index(dim, weight.ndim),
        checked_integer("n_power_iterations", n_power_iterations, at_least=1),
        checked_number("eps", eps, at_least=0),
    )
    delattr(layer, name)
    layer.add_parameter(f"{name}_orig", weight)
    rows = weight.shape[norm.axis]
    for suffix, size in (("u", rows), ("v", weight.size // rows)):
        with active_mode().setup(weight), casting(None):
            vector = ops.normalize(ops.randn([size], weight.dtype).to(weight.place), axis=0)
            layer.register_buffer(f"{name}_{suffix}", vector)
    layer._derived = {**layer._derived, name: norm}
    layer.register_forward_pre_hook(norm.refine)
    return layer


@dataclass(frozen=True)
class _WeightNorm:
    name: str
    axis: int | None

    def __call__(self, layer: Layer) -> Tensor:
        direction, length = (getattr(layer, f"{self.name}_{each}") for each in "vg")
        with casting(None):
            norms = _norms(direction, self.axis)
            factors = widened(length).reshape(norms.shape) / norms
            return (widened(direction) * factors).astype(direction.dtype)


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    axis: int
    iterations: int
    epsilon: float

    def __call__(self, layer: Layer) -> Tensor:
        return spectrally_normalized(*self._members(layer), self.axis)

    def refine(self, layer: Layer, inputs: Any) -> None:
        """The hook that improves `u` and `v` before each call in training mode."""
        if layer.training:
            weight, u, v = self._members(layer)
            new_u, new_v = power_iteration(weight, u, v, self.axis, self.iterations, self.epsilon)
            u.set_value(new_u)
            v.set_value(new_v)

    def _members(self, layer: Layer) -> tuple[Tensor, Tensor, Tensor]:
        weight, u, v = (getattr(layer, f"{self.name}_{each}") for each in ("orig", "u", "v"))
        return weight, u, v


def _plain_parameter(layer: Layer, name: str) -> Parameter:
    if name in layer._derived:
        raise RuntimeError(f"{type(layer).__name__}.{name} is normalised already")
    if layer._parameters.get(name) is None:
        raise ValueError(f"{type(layer).__name__} has no parameter {name!r}")
    weight = layer._parameters[name]
    for path, cell in layer.named_sublayers() if isinstance(layer, RNNBase) else ():
        for own_name in (key for key, each in cell._parameters.items() if each is weight):
            raise ValueError(
                f"{name!r} is only a second name, which the layer never reads: normalise "
                f"{own_name!r} of its sublayer {path!r}"
            )
    return weight


def _require_whole_along_others(weight: Parameter, axis: int | None, what: str) -> None:
    """A tensor-parallel rank can take norms only over the axes that it has all of."""
    mark_declared_cuts([weight])
    for each in spreads_of(weight):
        if each.axis not in (None, axis):
            raise NotImplementedError(
                f"{what} needs values of {weight.name} that other ranks have, as it is cut along "
                f"axis {each.axis}: only weight_norm with dim={each.axis} does not"
            )


def _parameter(layer: Layer, values: Tensor, like: Tensor) -> Parameter:
    """A new parameter, with what `amp.decorate` asked for the one that it replaces."""
    new = layer.create_parameter(
        values.shape,
        lambda parameter: parameter.set_value(values),
        like.dtype,
        device=like.place,
    )
    set_wants_master(new, wants_master(like))
    if has_wide_gradient(like):
        widen_gradients(new)
    return new


def _norms(weight: Tensor, axis: int | None) -> Tensor:
    """The norm over all the other axes, which are kept."""
    squares = widened(weight).square()
    if others := [each for each in range(weight.ndim) if each != axis]:
        squares = squares.sum(others, keepdim=True)
    return (squares + _EPSILON).sqrt()
