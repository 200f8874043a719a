"""`summary` and `flops`, which each run a network once and watch its layers."""

from __future__ import annotations

import collections
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from oarlock import nn, ops
from oarlock.autograd import no_grad
from oarlock.core.console import writable
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.static.input_spec import InputSpec
from oarlock.utils.layers_utils import flatten

_MEGABYTE = 2**20


def summary(
    net: nn.Layer, input_size: Any = None, dtypes: Any = None, input: Any = None
) -> dict[str, int]:
    """Prints each layer's shapes and parameter count, and returns the network's totals.

    `input_size` is a shape or an `InputSpec`, or a list of them; an unknown size counts as 1.
    Or give `input`: a tensor, or a list or dict that `forward` takes as its one argument.
    """
    if input is None and input_size is None:
        raise ValueError("summary needs input_size or input")
    arguments = _made_up(input_size, dtypes) if input is None else [input]
    calls: dict[nn.Layer, tuple[Any, Any]] = {}
    output_bytes = 0

    def note(layer: nn.Layer, inputs: Any, outputs: Any) -> None:
        nonlocal output_bytes
        calls[layer] = (_shapes(inputs), _shapes(outputs))
        output_bytes += _bytes(outputs)

    shown = [each for each in net.sublayers() if not isinstance(each, nn.Sequential)]
    _run_once(
        net, arguments, dict.fromkeys([*shown, net] if _own(net) or not shown else shown, note)
    )

    seen, rows = collections.Counter[str](), []
    for layer, shapes in calls.items():
        seen[kind := type(layer).__name__] += 1
        rows.append([f"{kind}-{seen[kind]}", *shapes, f"{_own(layer):,}"])
    total = _count(net.parameters())
    trainable = _count(each for each in net.parameters() if not each.stop_gradient)
    sizes = {
        "Input size": _bytes(arguments),
        "Forward/backward pass size": 2 * output_bytes,
        "Params size": _bytes(net.parameters()),
    }
    sizes["Estimated Total Size"] = sum(sizes.values())
    _print_table(["Layer (type)", "Input Shape", "Output Shape", "Param #"], rows)
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}")
    print(f"Non-trainable params: {total - trainable:,}")
    for name, size in sizes.items():
        print(f"{name} (MB): {size / _MEGABYTE:.2f}")
    return {"total_params": total, "trainable_params": trainable}


def _convolution(layer: Any, x: Tensor, y: Tensor) -> int:
    channels = x.shape[-1 if layer._data_format.endswith("C") else 1] // layer._groups
    return y.size * (channels * math.prod(layer.weight.shape[2:]) + (layer.bias is not None))


def _adaptive_pooling(layer: Any, x: Tensor, y: Tensor) -> int:
    window = math.prod(old // new for old, new in zip(x.shape, y.shape, strict=True))
    return y.size * (window + 1)


# Paddle's counts, in which a multiplication and its addition are one operation.
_OPERATIONS: dict[tuple[type, ...], Callable[[Any, Tensor, Tensor], int]] = {
    (nn.Conv1D, nn.Conv2D, nn.Conv3D): _convolution,
    (nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose): _convolution,
    (nn.Linear,): lambda layer, x, y: y.size * x.shape[-1],
    (nn.BatchNorm, nn.BatchNorm2D, nn.SyncBatchNorm): lambda layer, x, y: 2 * x.size,
    (nn.LeakyReLU, nn.AvgPool1D, nn.AvgPool2D, nn.AvgPool3D): lambda layer, x, y: y.size,
    (nn.AdaptiveAvgPool1D, nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D): _adaptive_pooling,
    (nn.ReLU, nn.ReLU6, nn.Dropout): lambda layer, x, y: 0,
}


def flops(
    net: nn.Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Callable[..., None]] | None = None,
    print_detail: bool = False,
) -> int:
    """The multiply-adds of one pass through convolutions, linear layers, batch norms and pools.

    For another class of layer, `custom_ops` gives `count(layer, inputs, outputs)`, which adds to
    `layer.total_ops`. Ops that `forward` calls itself are not counted.
    """
    custom = custom_ops or {}
    known = {kind: rule for kinds, rule in _OPERATIONS.items() for kind in kinds}
    rows: list[list[Any]] = []
    uncounted = set()

    def note(layer: nn.Layer, inputs: Any, outputs: Any) -> None:
        kind, count = type(layer), 0
        if kind in custom:
            layer.total_ops = 0
            custom[kind](layer, inputs, outputs)
            count = int(layer.total_ops)
            del layer.total_ops
        elif kind in known:
            count = int(known[kind](layer, inputs[0], outputs))
        else:
            uncounted.add(kind.__name__)
        rows.append([layer.full_name(), _shapes(inputs), _shapes(outputs), _own(layer), count])

    layers = [each for each in net.sublayers(True) if type(each) in custom or not each.sublayers()]
    _run_once(net, _made_up(input_size, None), dict.fromkeys(layers, note))
    total = sum(row[-1] for row in rows)
    if print_detail:
        _print_table(["Layer Name", "Input Shape", "Output Shape", "Params", "Flops"], rows)
    if uncounted:
        print(writable(f"Counted as zero: {', '.join(sorted(uncounted))}"))
    print(f"Total Flops: {total}     Total Params: {_count(net.parameters())}")
    return total


def _run_once(net: nn.Layer, arguments: list[Any], hooks: dict[nn.Layer, Any]) -> None:
    """Runs in eval mode, so that no statistic moves, and leaves each layer as it was."""
    if active_mode().is_recording:
        raise RuntimeError("describing a network needs eager mode")
    was_training = {layer: layer.training for layer in net.sublayers(include_self=True)}
    handles = [layer.register_forward_post_hook(hook) for layer, hook in hooks.items()]
    try:
        net.eval()
        with no_grad():
            net(*arguments)
    finally:
        for handle in handles:
            handle.remove()
        for layer, training in was_training.items():
            layer.training = training


def _made_up(input_size: Any, dtypes: Any) -> list[Tensor]:
    is_one = isinstance(input_size, InputSpec) or all(
        isinstance(each, numbers.Integral | None) for each in input_size
    )
    sizes = [input_size] if is_one else list(input_size)
    dtypes = list(dtypes) if isinstance(dtypes, list | tuple) else [dtypes] * len(sizes)
    if len(dtypes) != len(sizes):
        raise ValueError(f"got {len(dtypes)} dtypes for {len(sizes)} inputs")
    inputs = []
    for size, dtype in zip(sizes, dtypes, strict=True):
        spec = size if isinstance(size, InputSpec) else InputSpec(list(size))
        inputs.append(ops.zeros([1 if n == -1 else n for n in spec.shape], dtype or spec.dtype))
    return inputs


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return [_shapes(each) for each in (value.values() if isinstance(value, dict) else value)]
    return list(value.shape) if isinstance(value, Tensor) else None


def _bytes(nest: Any) -> int:
    return sum(x.size * x.element_size() for x in flatten(nest) if isinstance(x, Tensor))


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(int(each.size) for each in parameters)


def _own(layer: nn.Layer) -> int:
    return _count(layer.parameters(include_sublayers=False))


def _print_table(header: list[str], rows: list[list[Any]]) -> None:
    cells = [header, *([str(each) for each in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    title, *lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    rule = "=" * (sum(widths) + 3 * (len(widths) - 1))
    print(writable("\n".join([title, rule, *lines, rule])))
