"""What stands behind a half weight. Each format is written once, for tensors and vectors alike."""

from __future__ import annotations

import torch

from oarlock.core.half_bits import LOST_BITS, RESIDUAL_BITS, Number, number_at, position, refined
from oarlock.kernels.noise import Noise


def randomly_rounded(x: Number, half: torch.dtype, noise: Noise) -> Number:
    """One of the two nearest half numbers, such that the mean is `x`."""
    lost = LOST_BITS[half]
    return number_at((position(x, half) + noise.below_two_to(lost)) >> lost << lost, x, half)


class MasterFormat:
    """No master: the weight is rounded to the nearest. Weights come and go as wide numbers."""

    dtype: torch.dtype | None = None
    needs_noise = False

    def decode(self, weight: Number, master: Number, half: torch.dtype) -> Number:
        """The value to update."""
        return weight

    def encode(self, value: Number, half: torch.dtype, noise: Noise) -> tuple[Number, Number]:
        """The new weight and master."""
        return value, None


class _Float32(MasterFormat):
    dtype = torch.float32

    def decode(self, weight: Number, master: Number, half: torch.dtype) -> Number:
        # An element that no longer rounds to the weight's was overwritten since.
        return master.where(master.to(half).eq(weight), weight)

    def encode(self, value: Number, half: torch.dtype, noise: Noise) -> tuple[Number, Number]:
        return value, value


class _Residual(MasterFormat):
    """Eight more bits. They never move a weight as far as halfway to its neighbour, so those that
    an overwritten weight leaves behind do no harm."""

    dtype = torch.int8
    needs_noise = True

    def decode(self, weight: Number, master: Number, half: torch.dtype) -> Number:
        return refined(weight, master, half)

    def encode(self, value: Number, half: torch.dtype, noise: Noise) -> tuple[Number, Number]:
        lost = LOST_BITS[half] - RESIDUAL_BITS
        fine = (position(value, half) + noise.below_two_to(lost)) >> lost
        coarse = (fine + (1 << (RESIDUAL_BITS - 1))) >> RESIDUAL_BITS << RESIDUAL_BITS
        return number_at(coarse << lost, value, half), fine - coarse


class _Stochastic(MasterFormat):
    needs_noise = True

    def encode(self, value: Number, half: torch.dtype, noise: Noise) -> tuple[Number, Number]:
        return randomly_rounded(value, half, noise), None


MASTER_FORMATS: dict[str, MasterFormat] = {
    "none": MasterFormat(),
    "float32": _Float32(),
    "residual": _Residual(),
    "stochastic": _Stochastic(),
}
