"""Convolution, pooling and padding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.windows import is_channels_last, layout
from oarlock.exchange.onnx.builder import Builder, Wire, rewrites, translates
from oarlock.exchange.signatures import PADDLE_OPS
from oarlock.ops.arguments import are_plain

_POOLS = {"max": "MaxPool", "avg": "AveragePool"}


def rewrites_images(*names: str) -> Callable[..., Any]:
    """`rewrites`, for a rule that takes the op first, and images whose channels come first."""

    def declare(rule: Callable[..., Any]) -> Callable[..., Any]:
        def rewriting(name: str) -> Callable[..., Any]:
            def rewrite(**given: Any) -> Any:
                op, (key, x) = PADDLE_OPS[name], next(iter(given.items()))
                if not is_channels_last(given["data_format"]):
                    return rule(op, **given)
                given |= {key: x.moveaxis(-1, 1), "data_format": layout(x.ndim - 2, False)}
                return op(**given).moveaxis(1, -1)

            return rewrite

        for name in names:
            rewrites(name)(rewriting(name))
        return rule

    return declare


def _not_negative(n: Any) -> Any:
    return ops.maximum(n, 0) if isinstance(n, Tensor) else max(n, 0)


def _pairs(paddings: Any, rank: int) -> list[tuple[Any, Any]]:
    if len(paddings) == rank:
        return [(each, each) for each in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def _margins(x: Tensor, window: Any, given: dict[str, Any]) -> list[tuple[Any, Any]]:
    """The padding before and after each spatial axis."""
    if given.get("padding_algorithm") != "SAME":
        return _pairs(given["paddings"], x.ndim - 2)
    totals = [
        width - 1 if step == 1 else _not_negative(width - 1 - (size - 1) % step)
        for size, width, step in zip(ops.sizes_of(x)[2:], window, given["strides"], strict=True)
    ]
    return [(each // 2, each - each // 2) for each in totals]


def _explicit(margins: Any) -> dict[str, Any]:
    return {"paddings": [n for pair in margins for n in pair], "padding_algorithm": "EXPLICIT"}


def _pads(paddings: Any, rank: int) -> list[int]:
    return [n for side in zip(*_pairs(paddings, rank), strict=True) for n in side]


# Convolution


@rewrites_images("conv2d", "depthwise_conv2d", "conv3d")
def _with_explicit_padding(op: Any, input: Tensor, **given: Any) -> dict[str, Any]:
    if given["padding_algorithm"] != "SAME":
        return {}
    margins = _margins(input, given["filter"].shape[2:], given)
    if not are_plain([n for pair in margins for n in pair]):
        input = ops.pad(input, [n for pair in reversed(margins) for n in pair], "constant", 0)
        margins = [(0, 0)] * len(margins)
    return _explicit(margins) | {"input": input, "dilations": [1] * len(margins)}


def _geometry(given: dict[str, Any]) -> dict[str, Any]:
    return {
        "strides": given["strides"],
        "dilations": given["dilations"],
        "group": given["groups"],
        "pads": _pads(given["paddings"], len(given["strides"])),
    }


translates("conv2d", "depthwise_conv2d", "conv3d")(
    lambda g, input, filter, **given: g.Conv(input, filter, **_geometry(given))
)


@rewrites_images("conv2d_transpose", "conv3d_transpose")
def _cropped_afterwards(op: Any, x: Tensor, **given: Any) -> Any:
    axes, wanted = range(2, x.ndim), given["output_size"]
    if given["padding_algorithm"] != "SAME" and not wanted:
        return {}
    margins = _margins(x, given["filter"].shape[2:], given)
    if given["padding_algorithm"] == "SAME":
        given["dilations"] = [1] * len(axes)
    if wanted:
        given["output_padding"] = [n - 1 for n in map(max, given["strides"], given["dilations"])]
    whole = op(x, **given | _explicit([(0, 0)] * len(axes)) | {"output_size": []})
    ends = [
        before + wanted[at] if wanted else ops.sizes_of(whole)[2 + at] - after
        for at, (before, after) in enumerate(margins)
    ]
    return ops.slice(whole, axes, [before for before, _ in margins], ends)


@translates("conv2d_transpose", "conv3d_transpose")
def _transposed(g: Builder, x: Wire, filter: Wire, output_padding: Any, **given: Any) -> Wire:
    extra = list(output_padding) or None
    return g.ConvTranspose(x, filter, output_padding=extra, **_geometry(given))


# Pooling


class _Windows(NamedTuple):
    """Along one axis: each window's cells, whether each is inside, and what divides their sum."""

    cells: Tensor
    are_inside: Tensor
    counts: Tensor

    def gathered(self, x: Tensor, axis: int) -> Tensor:
        """`x` with two last axes in place of `axis`: the windows, and their cells."""
        found = x.moveaxis(axis, -1).index_select(self.cells.flatten(), -1)
        return found.unflatten(-1, ops.sizes_of(self.cells))


def _windows(x: Tensor, axis: int, given: dict[str, Any]) -> _Windows:
    size, width, margin = ops.sizes_of(x)[axis], given["kernel_size"][axis - 2], 0
    if given["adaptive"]:
        edges = ops.arange(width + 1) * size
        starts, ends = edges[:-1] // width, (edges[1:] + width - 1) // width
        width = (size + 2 * width - 2) // width
    else:
        before, after = _margins(x, given["kernel_size"], given)[axis - 2]
        step, margin = given["strides"][axis - 2], 0 if given.get("exclusive") else before
        room = size + before + after - width + (step - 1) * given["ceil_mode"]
        starts = ops.arange(_not_negative(room) // step + 1) * step - before
        ends = starts + width
    cells = starts.unsqueeze(1) + ops.arange(width)
    are_inside = (cells >= 0) & (cells < ops.minimum(ends, size).unsqueeze(1))
    counts = ops.maximum(ops.minimum(ends, size + margin) - ops.maximum(starts, -margin), 1)
    return _Windows(ops.where(are_inside, cells, 0), are_inside, counts)


def _has_plain_windows(x: Tensor, margins: Any, given: dict[str, Any]) -> bool:
    """Whether ONNX's pools have the same windows, and divide by the same counts."""
    counts_padding = given["pooling_type"] == "avg" and not given["exclusive"]
    axes = zip(x.shape[2:], given["kernel_size"], given["strides"], margins, strict=True)
    return x.dtype is not dtypes.float64 and all(
        are_plain([before, after, width])
        and max(before, after) < width
        and (size == -1 or size + before + after >= width)
        and not (counts_padding and before != after)
        # Of a window that may be wider than the padded image, ONNX would count every cell.
        and not (counts_padding and before and size == -1 and step > 1 and width > 2 * before + 1)
        and not (given["ceil_mode"] and (width < step + after or (counts_padding and before)))
        for size, width, step, (before, after) in axes
    )


@rewrites_images("pool2d", "pool3d")
def _pool_by_axes(op: Any, x: Tensor, **given: Any) -> Any:
    window, kind = given["kernel_size"], given["pooling_type"]
    if not given["adaptive"]:
        if _has_plain_windows(x, margins := _margins(x, window, given), given):
            return _explicit(margins)
    elif are_plain(window) and x.dtype is not dtypes.float64:
        if set(window) == {1}:
            return {"global_pooling": True}
        pairs = list(zip(x.shape[2:], window, strict=True))
        if all(old > 0 and old % new == 0 for old, new in pairs):
            steps = [old // new for old, new in pairs]
            plain = {"kernel_size": steps, "strides": steps, "adaptive": False}
            return plain | _explicit([(0, 0)] * len(steps))
    result = x
    for axis in range(2, x.ndim):
        windows = _windows(x, axis, given)
        filling = ops.finfo(x.dtype).min if kind == "max" else 0.0
        cells = ops.where(windows.are_inside, windows.gathered(result, axis), filling)
        result = cells.max(-1) if kind == "max" else cells.sum(-1) / windows.counts.astype(x.dtype)
        result = result.moveaxis(-1, axis)
    return result


@translates("pool2d", "pool3d")
def _pool(g: Builder, x: Wire, pooling_type: str, kernel_size: Any, **given: Any) -> Wire:
    if given["global_pooling"]:
        return getattr(g, "Global" + _POOLS[pooling_type])(x)
    pads = _pads(given["paddings"], len(kernel_size))
    counts_padding = pooling_type == "avg" and not given["exclusive"] and any(pads)
    return getattr(g, _POOLS[pooling_type])(
        x,
        kernel_shape=kernel_size,
        strides=given["strides"],
        pads=pads,
        ceil_mode=int(given["ceil_mode"]),
        count_include_pad=1 if counts_padding else None,
    )


@rewrites("max_pool2d_with_index", "max_pool3d_with_index")
def _pool_with_index(x: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    sizes, result = ops.sizes_of(x), x
    places = ops.arange(math.prod(sizes[2:])).reshape(sizes[2:]).expand(sizes)
    for axis in reversed(range(2, x.ndim)):  # So that the first of equal maxima is found.
        windows = _windows(x, axis, given)
        cells, found = (
            ops.where(windows.are_inside, windows.gathered(each, axis), filling)
            for each, filling in ((result, ops.finfo(x.dtype).min), (places, -1))
        )
        best = cells.argmax(-1, keepdim=True)
        result, places = (
            ops.take_along_axis(each, best, -1, False).squeeze(-1).moveaxis(-1, axis)
            for each in (cells, found)
        )
    return result, places


def _patch_cells(sizes: Any, given: dict[str, Any]) -> tuple[Tensor, list[Any]]:
    """Where each cell of each patch is in the flat, padded image, and that image's size."""
    paddings = list(given["paddings"]) * (4 // len(given["paddings"]))
    padded = [size + paddings[at] + paddings[2 + at] for at, size in enumerate(sizes)]
    rows, columns = (
        (ops.arange(width) * gap).unsqueeze(1) + ops.arange(0, size - (width - 1) * gap, step)
        for size, width, step, gap in zip(
            padded, given["kernel_sizes"], given["strides"], given["dilations"], strict=True
        )
    )
    return (rows[:, None, :, None] * padded[1] + columns[None, :, None, :]).flatten(), padded


@rewrites("unfold")
def _unfold(x: Tensor, **given: Any) -> Tensor:
    count, channels, *sizes = ops.sizes_of(x)
    top, left, bottom, right = list(given["paddings"]) * (4 // len(given["paddings"]))
    flat = ops.pad(x, [left, right, top, bottom], "constant", 0).flatten(2)
    patches = flat.index_select(_patch_cells(sizes, given)[0], 2)
    return patches.reshape([count, channels * math.prod(given["kernel_sizes"]), -1])


@rewrites("fold")
def _fold(x: Tensor, output_sizes: Any, **given: Any) -> Tensor:
    (top, left, *_), (height, width) = given["paddings"], output_sizes
    cells, padded = _patch_cells(output_sizes, given)
    patches = x.unflatten(1, [-1, math.prod(given["kernel_sizes"])]).flatten(2)
    blank = ops.zeros([*ops.sizes_of(patches)[:2], math.prod(padded)], x.dtype)
    images = ops.index_add(blank, cells, 2, patches).unflatten(2, padded)
    return images[:, :, top : top + height, left : left + width]


# Padding


@translates("pad")
def _pad(g: Builder, x: Wire, pad_value: Any, paddings: Any) -> Wire:
    cells = [*paddings[::2], *paddings[1::2]]
    return g.Pad(x, cells, g.scalar(pad_value, x.dtype)) if any(cells) else x


@rewrites("pad3d")
def _pad_with_copies(x: Tensor, paddings: list[Any], mode: str, **_: Any) -> Tensor:
    for axis, (before, after) in zip((4, 3, 2), _pairs(paddings, 3), strict=True):
        if are_plain([before, after]) and before == after == 0:
            continue
        size = ops.sizes_of(x)[axis]
        cells = ops.arange(-before, size + after)
        if mode == "reflect":
            cells = size - 1 - (size - 1 - cells.abs()).abs()
        x = x.index_select(cells % size if mode == "circular" else cells.clip(0, size - 1), axis)
    return x
