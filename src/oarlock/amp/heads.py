"""Tells a model's heads from the linear layers of its body, by how the model is built.

Whether a loss will read a product is not known when it runs eagerly, nor when the model is captured
and the loss is not. The structure is the same in every mode, and in evaluation.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from oarlock.core.tensor import Tensor
from oarlock.nn import Layer, Linear
from oarlock.nn.members import edition
from oarlock.nn.paths import holders_of_members

# A projection may give a gate with its value, or a query, a key and a value, side by side.
_FUSED_PARTS = (1, 2, 3)


class Survey:
    """What holds each layer and parameter, as of its making."""

    def __init__(self) -> None:
        self._edition = edition()
        self._layers, self._holders = holders_of_members()
        self._models: dict[Layer, _Model] = {}

    def is_current(self) -> bool:
        return self._edition == edition()

    def holders(self, member: Layer | Tensor | None) -> list[Layer]:
        return [self._layers[key] for key, _ in self._holders.get(id(member), ())]

    def outwards(self, layer: Layer) -> list[Layer]:
        """The layer and all that hold it, nearest first."""
        found = [layer]
        for each in found:
            found += [holder for holder in self.holders(each) if holder not in found]
        return found

    def is_head(self, layer: Layer, weight: Tensor | None, width: int) -> bool:
        """For a product of `width` columns in `layer`. A computed `weight` is None."""
        if any(map(_is_embedding, self.holders(weight))):
            return True
        for each in self.outwards(layer):
            if each not in self._models:
                self._models[each] = _Model(each)
        models = [self._models[each] for each in self.outwards(layer)]
        # A wrapper may hold several whole models, such as a student and its teacher.
        whole = [each for each in models if each.has_embedding]
        whole.append(max(models, key=lambda each: each.size))
        return any(each.has_as_head(layer, weight, width) for each in whole)


class _Model:
    def __init__(self, model: Layer) -> None:
        layers = model.sublayers(include_self=True)
        holding = [each for each in layers if _own(each)]
        self.size, self.has_embedding = len(layers), any(map(_is_embedding, holding))
        self._last = holding[-1] if holding else None
        self._matrices = sum(x.ndim > 1 for each in holding for x in _own(each))
        body = [each for each in holding if not _is_embedding(each)]
        self._sides = _sides(x for each in body for x in _own(each))
        self._taken = {size for each in body for size in _widths_taken(each)}
        self._dead_ends = {each for holder in layers for each in self._dead_ends_of(holder)}

    def _dead_ends_of(self, holder: Layer) -> Iterator[Layer]:
        """Its last linear layers, whose widths nothing takes. Heads often share a width.

        So do the keys and values of grouped attention, but a projection follows those.
        """
        for each in reversed(list(holder.children())):
            if (weight := _linear_weight(each)) is not None:
                if any(weight.shape[1] / parts in self._taken for parts in _FUSED_PARTS):
                    return
                yield each
            elif any(map(_own, each.sublayers(include_self=True))):
                return

    def has_as_head(self, layer: Layer, weight: Tensor | None, width: int) -> bool:
        own = [x for x in _own(layer) if weight is None or x is weight or x.ndim < 2]
        if self._matrices <= sum(x.ndim > 1 for x in own):
            return False  # A head needs a body.
        if layer in self._dead_ends:
            return True
        last_matrix = next((x for x in reversed(_own(layer)) if x.ndim > 1), None)
        if layer is self._last and any(x is last_matrix for x in own):
            return True
        # Nothing else in the model could take its result.
        others = self._sides - _sides(own)
        return bool(own) and not any(others[width / parts] for parts in _FUSED_PARTS)


def _own(layer: Layer) -> list[Tensor]:
    return [each for each in layer._parameters.values() if each is not None]


def _sides(parameters: Iterable[Tensor]) -> Counter[float]:
    return Counter(size for each in parameters for size in each.shape)


def _linear_weight(layer: Layer) -> Tensor | None:
    return layer._parameters.get("weight") if isinstance(layer, Linear) else None


def _widths_taken(layer: Layer) -> Iterable[float]:
    weight = _linear_weight(layer)
    return _sides(_own(layer)) if weight is None else weight.shape[:1]


def _is_embedding(layer: Layer) -> bool:
    """By name, since the parallel ones are no subclasses."""
    return any(each.__name__.endswith("Embedding") for each in type(layer).__mro__)
