"""Reads and writes whole slots in plain PyTorch, whatever their format."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch.nn.functional import pad

from oarlock.core.dtypes import wide_type
from oarlock.kernels.moment_formats import Blocks, MomentFormat, Stored
from oarlock.kernels.noise import Noise
from oarlock.kernels.rules import Rule


def decoded(
    format_: MomentFormat, rule: Rule, stored: Sequence[Stored], shape: Sequence[int]
) -> Sequence[torch.Tensor]:
    """The slots' real values."""
    if not isinstance(format_, Blocks):
        widened = [
            Stored(values.to(wide_type(values.dtype)), None if scale is None else scale.reshape(()))
            for values, scale in stored
        ]
        return format_.decode(rule, widened)
    blocks = [
        Stored(_in_blocks(format_, _unpacked(format_, codes)), scales.float().unsqueeze(-1))
        for codes, scales in stored
    ]
    return [
        each.flatten(1)[:, : _width(shape, len(each))].reshape(shape)
        for each in format_.decode(rule, blocks)
    ]


def encoded(
    format_: MomentFormat,
    rule: Rule,
    slots: Sequence[torch.Tensor],
    noise: Noise,
    stored_shape: Sequence[int],
) -> Sequence[Stored]:
    """What holds `slots`, in numbers that the format's dtypes take exactly."""
    if format_.needs_noise:
        slots = [each.float() for each in slots]
    if not isinstance(format_, Blocks):
        peaks = [_finite_peak(each) for each in slots] if format_.needs_peaks else ()
        return format_.encode(rule, slots, noise, peaks)
    rows, row_bytes = stored_shape
    width = _width(slots[0].shape, rows)
    hashed, *slots = (_in_blocks(format_, x.reshape(rows, width)) for x in (noise.hashed, *slots))
    return [
        Stored(_packed(format_, codes.flatten(1))[:, :row_bytes], scales.squeeze(-1))
        for codes, scales in format_.encode(rule, slots, Noise(hashed), ())
    ]


def noise_for(x: torch.Tensor, seed: torch.Tensor, rows: torch.Tensor | None = None) -> Noise:
    """The noise for each element of `x`, which is a whole tensor or else these `rows` of one."""
    if rows is None:
        indices = torch.arange(x.numel(), device=x.device)
    else:
        width = math.prod(x.shape[1:])
        indices = rows[:, None] * width + torch.arange(width, device=x.device)
    return Noise.of(seed.reshape(()), indices.int().reshape(x.shape))


def _width(shape: Sequence[int], rows: int) -> int:
    return math.prod(shape if rows == 1 else shape[1:])


def _finite_peak(x: torch.Tensor) -> torch.Tensor:
    return pad(x.abs().nan_to_num(0, 0).flatten(), (0, 1)).max()


def _in_blocks(format_: Blocks, rows: torch.Tensor) -> torch.Tensor:
    padded = pad(rows, (0, -rows.shape[1] % format_.size))
    return padded.unflatten(1, (padded.shape[1] // format_.size, format_.size))


def _unpacked(format_: Blocks, codes: torch.Tensor) -> torch.Tensor:
    if format_.codes_per_byte == 2:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(1)
    return codes.int()


def _packed(format_: Blocks, codes: torch.Tensor) -> torch.Tensor:
    if format_.codes_per_byte == 2:
        codes = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return codes.to(torch.uint8)
