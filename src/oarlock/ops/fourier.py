"""Discrete Fourier transforms, whole and of sliding frames. Half operands are widened."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.core.declare import composite, internal_op, op
from oarlock.core.op import Precision
from oarlock.core.symbols import Extent
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, DTypeLike, PlaceLike
from oarlock.ops.arguments import axis_index, integers, plain, reduced_axes
from oarlock.ops.creation import arange
from oarlock.ops.promotion import computed_wide, widened
from oarlock.ops.sizing import Shape, Shaped, like_first, with_size

_PLANE = (-2, -1)
_DESCRIPTIONS = {
    "fft": "The Fourier transform",
    "ifft": "The inverse Fourier transform",
    "rfft": "The non-negative frequencies of the Fourier transform of real numbers",
    "irfft": "The real numbers that have the given non-negative frequencies",
    "hfft": "The real Fourier transform of a Hermitian signal, given by its first half",
    "ihfft": "The first half of the Hermitian signal that has the given real transform",
}
_unlisted = functools.partial(composite, function=False, method=False)


def _transform_sizes(
    x: Shaped, kind: str, sizes: Sequence[Extent] | None, axes: Sequence[int] | None
) -> Shape:
    along = range(-len(sizes or x.shape), 0) if axes is None else axes
    shape = list(x.shape)
    for axis, size in zip(along, sizes or (), strict=False):
        shape[axis] = size
    if kind in ("rfft", "ihfft"):
        shape[along[-1]] = shape[along[-1]] // 2 + 1
    elif kind in ("irfft", "hfft") and sizes is None:
        shape[along[-1]] = 2 * (shape[along[-1]] - 1)
    return tuple(shape)


@internal_op(precision=Precision.FLOAT32, sizes=_transform_sizes)
def fourier_transform(
    x: torch.Tensor,
    kind: str,
    sizes: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: str,
) -> torch.Tensor:
    if kind not in _DESCRIPTIONS:
        raise ValueError(f"{kind!r} is not a kind of Fourier transform")
    if sizes is not None and min(integers(sizes)) < 1:
        raise ValueError(f"the lengths of a transform must be positive, got {sizes}")
    along = None if axes is None else [axis_index(each, x.ndim) for each in axes]
    lengths = None if sizes is None else integers(sizes)
    if not x.numel():
        # Every term is an empty sum. Adding the total joins the zeros to the graph.
        shape: Any = _transform_sizes(x, kind, lengths, along)  # type: ignore[arg-type]
        total = widened(x).sum() * 1j
        total = total.real if kind in ("irfft", "hfft") else total
        return total.new_zeros([max(size, 0) for size in shape]) + total
    return getattr(torch.fft, f"{kind}n")(widened(x), lengths, along, norm).resolve_conj()


def _declare_transforms(kind: str, description: str) -> None:
    """Declares `<kind>`, `<kind>2` and `<kind>n`."""

    def along_one(
        x: Tensor,
        n: int | None = None,
        axis: int = -1,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        axes = [-1 if axis is None else axis]
        return fourier_transform(x, kind, None if n is None else [n], axes, norm)

    def along_two(
        x: Tensor,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = _PLANE,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        if any(each is not None and len(each) != 2 for each in (s, axes)):
            raise ValueError(f"{kind}2 needs two sizes and two axes, got {s} and {axes}")
        return along_any(x, s, axes, norm)

    def along_any(
        x: Tensor,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        return fourier_transform(x, kind, plain(s), plain(axes), norm)

    for function, suffix, where in (
        (along_one, "", "`axis`, cut or padded to `n`"),
        (along_two, "2", "two axes, cut or padded to `s`"),
        (along_any, "n", "`axes` or all, cut or padded to `s`"),
    ):
        function.__name__ = function.__qualname__ = kind + suffix
        function.__doc__ = f"{description}, along {where}."
        _unlisted()(function)


for _kind, _description in _DESCRIPTIONS.items():
    _declare_transforms(_kind, _description)


def _frequencies(cycles: Tensor, period: float, dtype: DTypeLike | None) -> Tensor:
    if period == 0:
        raise ValueError("n and d must not be 0")
    wanted = dtypes.torch_dtype(dtype)
    return (cycles.astype(dtypes.wide_type(wanted)) / period).astype(wanted)


@_unlisted()
def fftfreq(
    n: int,
    d: float = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    cycles = arange(-(n // 2), (n + 1) // 2, device=device).roll(-(n // 2))
    return _frequencies(cycles, n * d, dtype)


@_unlisted()
def rfftfreq(
    n: int,
    d: float = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(arange(n // 2 + 1, device=device), n * d, dtype)


@internal_op(sizes=like_first)
def fftshift(x: torch.Tensor, axes: Axes = None) -> torch.Tensor:
    """`x` rolled along `axes`, or all, so that frequency zero is in the middle."""
    return torch.fft.fftshift(x, reduced_axes(axes, x.ndim))


@internal_op(sizes=like_first)
def ifftshift(x: torch.Tensor, axes: Axes = None) -> torch.Tensor:
    """The inverse of `fftshift`."""
    return torch.fft.ifftshift(x, reduced_axes(axes, x.ndim))


def _is_first_axis(axis: int) -> bool:
    if axis not in (0, -1):
        raise ValueError(f"axis must be 0 or -1, got {axis}")
    return axis == 0


def _frame_sizes(x: Shaped, frame_length: int, hop_length: int, axis: int) -> Shape:
    count = (x.shape[axis] - frame_length) // hop_length + 1
    pair = (count, frame_length) if axis == 0 else (frame_length, count)
    return with_size(x.shape, axis, *pair)


@internal_op(sizes=_frame_sizes)
@computed_wide
def frame(x: torch.Tensor, frame_length: int, hop_length: int, axis: int = -1) -> torch.Tensor:
    """Overlapping pieces of `x`, as [..., samples, frames] or for axis 0 [frames, samples, ...]."""
    frames = x.unfold(axis, frame_length, hop_length)
    frames = frames.movedim(-1, 1) if _is_first_axis(axis) else frames.mT
    return frames.clone(memory_format=torch.contiguous_format)


def _overlapped_sizes(x: Shaped, hop_length: int, axis: int) -> Shape:
    if axis == 0:
        return ((x.shape[0] - 1) * hop_length + x.shape[1], *x.shape[2:])
    return (*x.shape[:-2], (x.shape[-1] - 1) * hop_length + x.shape[-2])


@internal_op(sizes=_overlapped_sizes)
@computed_wide
def overlap_add(x: torch.Tensor, hop_length: int, axis: int = -1) -> torch.Tensor:
    """The sum of frames that are laid out as `frame` gives them, each in its place."""
    if hop_length < 1:
        raise ValueError(f"hop_length must be at least 1, got {hop_length}")
    frames = x if _is_first_axis(axis) else x.movedim((-1, -2), (0, 1))
    count, length, *others = frames.shape
    places = torch.arange((count - 1) * hop_length + length, device=x.device)
    covered = places.unfold(0, length, hop_length).flatten()
    total = x.new_zeros(len(places), *others).index_add(0, covered, frames.flatten(0, 1))
    return total.movedim(0, axis).contiguous()


def _window(window: torch.Tensor | None, length: int, x: torch.Tensor) -> torch.Tensor:
    if window is None:
        return x.real.new_ones(length)
    return window.to(x.dtype.to_complex() if window.is_complex() else x.real.dtype)


def _stft_sizes(
    x: Shaped,
    n_fft: int,
    hop_length: int | None,
    window: Shaped | None,
    center: bool,
    onesided: bool | None,
) -> Shape:
    if onesided is None:
        onesided = not any(
            each.dtype.torch_type.is_complex for each in (x, window) if each is not None
        )
    length = x.shape[-1] + (n_fft // 2 * 2 if center else 0)
    frames = (length - n_fft) // (n_fft // 4 if hop_length is None else hop_length) + 1
    return (*x.shape[:-1], n_fft // 2 + 1 if onesided else n_fft, frames)


@op(precision=Precision.FLOAT32, function=False, sizes=_stft_sizes)
def stft(
    x: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> torch.Tensor:
    """The Fourier transform of each frame of `n_fft` samples, as [..., frequencies, frames]."""
    x = widened(x)
    if window is not None and window.dtype is torch.float64:
        x = x.to(torch.promote_types(x.dtype, window.dtype))
    taper = _window(window, win_length or n_fft, x)
    framing = (n_fft, hop_length, win_length, taper, center, pad_mode)
    return torch.stft(x, *framing, normalized, onesided, return_complex=True)


def _istft_sizes(
    x: Shaped, n_fft: int, hop_length: int | None, center: bool, length: Extent | None
) -> Shape:
    if length is None:
        length = (x.shape[-1] - 1) * (n_fft // 4 if hop_length is None else hop_length)
        length += n_fft % 2 if center else n_fft
    return (*x.shape[:-2], length)


@op(precision=Precision.FLOAT32, function=False, sizes=_istft_sizes)
def istft(
    x: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> torch.Tensor:
    """The signal whose `stft` is closest to `x`."""
    framing = (n_fft, hop_length, win_length, _window(window, win_length or n_fft, x), center)
    return torch.istft(x, *framing, normalized, onesided, length, return_complex)
