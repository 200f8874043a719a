"""Interpolation and warping. ONNX's Resize is used only where it reads the same cells."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import as_tensor
from oarlock.exchange.onnx.builder import Builder, Wire, rewrites, translates
from oarlock.exchange.onnx.rules.windows import rewrites_images
from oarlock.exchange.operands import numbers_of

_MODES = [f"{mode}_interp" for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic")]
# With these, float32 finds the same sizes and the same nearest cells, however it is used.
_EXACT_SCALES = (0.125, 0.25, 0.5, 1, 2, 3, 4, 8, 16, 32)
_CUBIC_SLOPE = -0.75


def _asked(x: Tensor, given: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The new sizes, or else the scales."""
    if given["scale_tensor"] is not None or given["scale"]:
        return [], list(given["scale"]) or numbers_of(given["scale_tensor"])
    if given["out_size"] is not None:
        return numbers_of(given["out_size"]), []
    return [given["out_d"], given["out_h"], given["out_w"]][2 - x.ndim :], []


@rewrites_images(*_MODES)
def _resized_by_axes(op: Any, x: Tensor, **given: Any) -> Any:
    mode, (sizes, scales) = given["interp_method"], _asked(x, given)
    if x.dtype in (dtypes.float32, dtypes.float16, dtypes.bfloat16):
        pairs = zip(x.shape[2:], sizes, strict=False)
        ratios = scales or [new / old if isinstance(new, int) else None for old, new in pairs]
        is_exact = all(isinstance(n, int | float) and n in _EXACT_SCALES for n in ratios)
        if is_exact and mode in ("nearest", "bilinear"):
            return {"scale": ratios, "scale_tensor": None, "out_size": None}
        if sizes and mode == "bilinear":
            return {}
    old = [as_tensor(each, dtypes.float64) for each in ops.sizes_of(x)[2:]]
    factors = [as_tensor(each, dtypes.float64) for each in scales]
    new = [as_tensor(each, dtypes.float64) for each in sizes]
    new = new or [(size * factor).floor() for size, factor in zip(old, factors, strict=True)]
    is_unchanged = (ops.stack(old) == ops.stack(new)).all()
    wide = dtypes.float64 if x.dtype is dtypes.float64 else dtypes.float32
    x = x if mode == "nearest" else x.astype(wide)
    shift = 0.5 if mode == "bicubic" or not (mode == "nearest" or given["align_mode"]) else 0.0
    for at, (size, count) in enumerate(zip(old, new, strict=True)):
        step = ops.where(is_unchanged, 1.0, 1 / factors[at]) if scales else 1 / (count / size)
        if given["align_corners"]:
            step, shift = (size - 1) / ops.maximum(count - 1, 1), 0.0
        elif mode in ("bilinear", "bicubic"):
            step = ops.where(count == 1, 0.0, step)
        cells = ops.arange(count.astype(dtypes.int64)).astype(wide)
        x = _sampled(x, 2 + at, (cells + shift) * step.astype(wide) - shift, mode)
    return x


def _sampled(x: Tensor, axis: int, positions: Tensor, mode: str) -> Tensor:
    below, last = positions.floor(), ops.sizes_of(x)[axis] - 1

    def neighbour(offset: int) -> Tensor:
        return x.index_select((below.astype(dtypes.int64) + offset).clip(0, last), axis)

    if mode == "nearest":
        return neighbour(0)
    part = (positions - below).reshape([-1] + [1] * (x.ndim - axis - 1))
    if mode != "bicubic":
        return ops.lerp(neighbour(0), neighbour(1), part)
    near = [((_CUBIC_SLOPE + 2) * n - _CUBIC_SLOPE - 3) * n * n + 1 for n in (part, 1 - part)]
    far = [(((n - 5) * n + 8) * n - 4) * _CUBIC_SLOPE for n in (1 + part, 2 - part)]
    return ops.add_n([neighbour(at) * n for at, n in enumerate([far[0], *near, far[1]], -1)])


@translates("nearest_interp", "bilinear_interp")
def _resize(g: Builder, x: Wire, interp_method: str, scale: Any, **given: Any) -> Wire:
    if scale:
        target: list[Wire | None] = [g.constant([1, 1, *scale], dtypes.float32)]
    else:
        sizes = g.integers(given["out_size"] or [given["out_h"], given["out_w"]])
        target = [None, g.Concat(g.Slice(g.Shape(x), [0], [2]), sizes, axis=0)]
    is_nearest = interp_method == "nearest"
    places = "asymmetric" if is_nearest or given["align_mode"] else "pytorch_half_pixel"
    return g.Resize(
        x,
        None,
        *target,
        mode="nearest" if is_nearest else "linear",
        nearest_mode="floor",
        coordinate_transformation_mode="align_corners" if given["align_corners"] else places,
    )


@translates("grid_sample")
def _grid_sample(
    g: Builder, x: Wire, grid: Wire, mode: str, padding_mode: str, align_corners: bool
) -> Wire:
    g.needs(20 if len(x.shape) == 5 else 16)
    mode = mode.removeprefix("bi") if g.opset >= 20 else mode
    grid = g.cast(grid, x.dtype)
    return g.GridSample(
        x, grid, mode=mode, padding_mode=padding_mode, align_corners=int(align_corners)
    )


@rewrites("affine_grid")
def _affine_grid(input: Tensor, output_shape: list[Any], align_corners: bool) -> Tensor:
    def centres(size: Any) -> Tensor:
        span = ops.maximum(as_tensor(size, dtypes.float64) - align_corners, 1)
        return ((2 * ops.arange(size) + 1 - size) / span).astype(input.dtype)

    grids = ops.meshgrid(*map(centres, output_shape[2:]))
    points = ops.stack([*reversed(grids), ops.ones_like(grids[0])], -1).flatten(0, -2)
    return ops.matmul(points, input, transpose_y=True).unflatten(1, output_shape[2:])
