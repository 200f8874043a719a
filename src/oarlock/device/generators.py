"""Seeding and saving the random generators, which are PyTorch's default ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from oarlock.core.backends import BACKENDS, GPU
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer, checked_number, plain_number
from oarlock.core.generator_state import GeneratorState
from oarlock.core.places import PlaceLike, device_label, torch_device
from oarlock.core.tensor import Tensor, wrap
from oarlock.kernels.transcripts import cpu_generator


class Generator:
    """A handle on the one random generator of `device`, which defaults to the current one.

    `save` can write its state, for Oarlock or for Paddle.
    """

    def __init__(self, device: PlaceLike | None = None) -> None:
        at = torch_device(device)
        backend = BACKENDS.get(at.type)
        self._generator = (
            cpu_generator() if backend is None else backend.generators()[at.index or 0]
        )

    def manual_seed(self, seed: int) -> Self:
        """Seeds this device alone, and returns the generator."""
        active_mode().frozen("seeding")
        self._generator.manual_seed(_checked_seed(seed))
        return self

    def initial_seed(self) -> int:
        """The seed that the generator last started from."""
        return self._generator.initial_seed()

    def get_state(self) -> GeneratorState:
        """That from which `set_state` repeats the draws that follow."""
        active_mode().frozen("reading a generator's state")
        return GeneratorState(self.initial_seed(), self._generator.get_state().numpy().tobytes())

    def set_state(self, state: Any) -> None:
        """Restores what `get_state` returned. A state that is refused changes nothing."""
        active_mode().frozen("setting a generator's state")
        _restore([state], [self._generator])


def seed(seed: int) -> Generator:
    """Seeds the generator of every device, and returns the CPU's."""
    seed = _checked_seed(seed)
    active_mode().frozen("seeding")
    torch.manual_seed(seed)
    cpu_generator().manual_seed(seed)  # It may be one that is set aside.
    return Generator("cpu")


def _checked_seed(seed: Any) -> int:
    seed = plain_number(seed)
    if isinstance(seed, str) and seed.strip().isdecimal():
        seed = int(seed)
    elif isinstance(seed, float):
        seed = int(checked_number("seed", seed))
    whole = checked_integer("seed", seed, at_least=0)
    if whole >= 2**64:
        raise ValueError(f"seed must be less than 2**64, got {seed}")
    return whole


def get_rng_state(device: PlaceLike | None = None) -> list[Tensor]:
    """The state of the CPU's generator, or of each GPU's, as uint8 tensors that `save` can write.

    `device` says which of the two, and defaults to the current device.
    """
    return [wrap(generator.get_state()) for generator in _generators(device)]


def set_rng_state(state_list: Sequence[Any], device: PlaceLike | None = None) -> None:
    """Restores what `get_rng_state` returned. A state that is refused changes nothing."""
    _restore(state_list, _generators(device))


def set_device_rng_state(new_state: Sequence[Any], device: PlaceLike | None = None) -> None:
    """Restores what `get_rng_state` returned. This is `set_rng_state` in `paddle.device`."""
    set_rng_state(new_state, device)


def get_cuda_rng_state() -> list[Tensor]:
    """The state of each GPU's generator. The list is empty if there is no GPU."""
    return get_rng_state("gpu") if GPU.count() else []


def set_cuda_rng_state(state_list: Sequence[Any]) -> None:
    """Restores what `get_cuda_rng_state` returned."""
    _restore(state_list, _generators("gpu") if GPU.count() else ())


def _restore(state_list: Sequence[Any], generators: Sequence[torch.Generator]) -> None:
    if not isinstance(state_list, list | tuple):
        raise TypeError(f"state_list must be a list, got {type(state_list).__name__}")
    if len(state_list) != len(generators):
        raise ValueError(f"state_list must hold {len(generators)} states, got {len(state_list)}")
    states = list(map(_checked_state, state_list, generators))
    for generator, state in zip(generators, states, strict=True):
        generator.set_state(state)


def _generators(device: PlaceLike | None) -> Sequence[torch.Generator]:
    active_mode().frozen("reading or setting a generator's state")
    backend = BACKENDS.get(torch_device(device).type)
    return [cpu_generator()] if backend is None else backend.generators()


def _checked_state(state: Any, generator: torch.Generator) -> torch.Tensor:
    if isinstance(state, GeneratorState) and state.engine is None:
        return torch.Generator(generator.device).manual_seed(state.seed).get_state()
    try:
        data = torch.from_numpy(np.array(state))
        torch.Generator(generator.device).set_state(data)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"this is not a state from get_rng_state({device_label(generator.device)!r}): {error}"
        ) from None
    return data
