"""The launches and the bytes of a GPU's training step, counted from its plan. It needs no GPU.

    python -m benchmarks.traffic [--launches] [MODEL ...]

Each step is captured in bfloat16 at O2, with clipping and AdamW, on tensors that have no memory.
"""

from __future__ import annotations

import argparse
import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

import oarlock as paddle
from benchmarks import paddle_api
from benchmarks import workloads as w
from benchmarks.pages import printed, publish, row
from oarlock import backends
from oarlock.backends.triton.backend import backend_on
from oarlock.backends.triton.launcher import Kernel
from oarlock.backends.triton.library import FunctionJob
from oarlock.backends.triton.lookup import sum_by_id
from oarlock.backends.triton.memory import View
from oarlock.backends.triton.sweeps import SweepJob
from oarlock.compiler import codegen
from oarlock.compiler.regions import name_of
from oarlock.core import timing
from oarlock.core.access import unwrap
from oarlock.core.dispatch import running_in
from oarlock.core.mode import Mode
from oarlock.core.op import tensors_in
from oarlock.fusion import schedule as planner
from oarlock.fusion.launches import Call, LibraryCall
from oarlock.fusion.memory import Access, Buffer
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace
from oarlock.ir.operation import instances
from oarlock.vision import models

_PRODUCTS = ("linear", "matmul", "conv2d", "depthwise_conv2d")
_STEP = ("l2_norms", "optimizer_step_")


class Model(NamedTuple):
    title: str
    build: Callable[[], Any]
    batch: tuple[int, ...]


GPT2 = w.GptSize(12, 768, 12, 50304, 1024, (8, 1024), is_gpt2=True)
LLAMA = w.LlamaSize(16, 2048, 16, 5632, 32000, (4, 2048))
MODELS = {
    "gpt": Model("GPT-2 small", lambda: paddle_api.gpt(paddle, GPT2), GPT2.batch),
    "llama": Model("Llama, 16 x 2048", lambda: paddle_api.llama(paddle, LLAMA), LLAMA.batch),
    "resnet": Model("ResNet-50", models.resnet50, (128, 3, 224, 224)),
    "mobilenet": Model("MobileNetV3 large", models.mobilenet_v3_large, (128, 3, 224, 224)),
}


class Launch(NamedTuple):
    kind: str  # sweep, library or optimizer
    name: str
    moved: int
    kernel: Kernel | None = None


def _bytes_of(x: torch.Tensor | View) -> int:
    """An element that is repeated counts once."""
    strides = x.strides if isinstance(x, View) else x.stride()
    return x.dtype.itemsize * math.prod(n for n, step in zip(x.shape, strides, strict=True) if step)


def _bytes_walked(access: Access) -> int:
    if access.picks:
        return access.dtype.itemsize * math.prod(size for size, _ in access.walk)
    return _bytes_of(View.of(access)) * (access.layers.count if access.layers else 1)


def _bytes_of_function(call: Call) -> int:
    views = list(instances(call.job.arguments, View))
    if call.job.function is sum_by_id:  # It writes only the rows that it has ids for.
        return sum(map(_bytes_of, [views[1], *views[1:]]))
    distinct = {(x.buffer, x.offset): x for x in views}.values()
    reads, writes = set(call.reads), set(call.writes)
    return sum(_bytes_of(x) * ((x.buffer in reads) + (x.buffer in writes)) for x in distinct)


def _launches_of(launches: list[Call | LibraryCall], checks: int) -> Iterator[Launch]:
    yield from [Launch("sweep", "range check", 0)] * checks
    on_tapes: dict[Buffer, int] = {}  # A gradient reads its op's operands and results again.
    for each in launches:
        name = name_of(each.labels)
        if isinstance(each, LibraryCall):
            moved = sum(map(_bytes_of, each.operands)) + sum(x.size for x in each.results)
            on_tapes |= {x: moved for x in each.results if x.is_opaque}
            yield Launch("library", name, moved + sum(on_tapes.get(x, 0) for x in each.reads))
        elif isinstance(each.job, FunctionJob):
            kind = "optimizer" if name in _STEP else "library"
            yield Launch(kind, f"{name}: {each.job.function.__name__}", _bytes_of_function(each))
        else:
            assert isinstance(each.job, SweepJob)
            moved = sum(map(_bytes_walked, (*each.job.sweep.loads, *each.job.sweep.stores)))
            yield Launch("sweep", name, moved, each.job.form().kernel)


@contextlib.contextmanager
def _planning() -> Iterator[list[Launch]]:
    """Inside, `meta` has the GPU's back end, and schedules are listed instead of being run."""
    found: list[Launch] = []
    plan, plans = Schedule.__init__, dict[Schedule, Any]()

    def planned(schedule: Schedule, trace: Trace, results: list[torch.Tensor]) -> None:
        # A schedule does not keep its launches.
        with mock.patch.object(planner, "_lifetimes", wraps=planner._lifetimes) as given:
            plan(schedule, trace, results)
        plans[schedule] = results, given.call_args.args[0], len(trace.checks)

    def listed(schedule: Schedule, *_: Any) -> list[torch.Tensor]:
        results, launches, checks = plans[schedule]
        found.extend(_launches_of(launches, checks))
        return [x.new_empty_strided(x.shape, x.stride()) for x in results]

    def alone(kernel: Callable[..., Any], op: Any) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            result = kernel(*arguments)
            if op.definition.effect.name != "VIEW":
                moved = sum(map(_bytes_of, tensors_in([arguments, result])))
                found.append(Launch("library", f"{op.definition.name}, alone", moved))
            return result

        return call

    def constant(trace: Trace, values: Any, dtype: torch.dtype) -> torch.Tensor:
        return trace.frozen(torch.as_tensor(values, dtype=dtype, device="cpu").clone())

    with (
        mock.patch.multiple(Schedule, __init__=planned, __call__=listed),
        mock.patch.object(backends, "backend_for", backend_on),
        mock.patch.object(Kernel, "start_compiling", lambda *_: None),
        mock.patch.object(Trace, "constant", constant),
        mock.patch.object(codegen, "_timed", alone),
        mock.patch.object(timing, "listeners", [lambda span: None]),
        paddle.device.device_guard(torch.device("meta")),
    ):
        yield found


class _Least(Mode):
    """Hears of the products, convolutions and attentions of a forward pass.

    Each has a launch for its result and for each operand's gradient, which moves as many bytes.
    Attention's gradients are one launch, which moves twice as many.
    """

    launches = moved = 0

    def apply(self, op: Any, args: Any) -> Any:
        result = Mode.apply(op, args)
        if op.name in (*_PRODUCTS, "flash_attn"):
            operands = [x for x in args if isinstance(x, paddle.Tensor) and x.ndim > 1]
            passes = 1 + min(sum(not x.stop_gradient for x in operands), 2)
            self.launches += 2 if op.name == "flash_attn" else passes
            self.moved += passes * 2 * sum(unwrap(x).numel() for x in (*operands, result))
        return result


def _in_half() -> Any:
    """Unless it is listed, an embedding gives float32, and so do all the residual sums after it."""
    return paddle.amp.auto_cast(custom_white_list=["lookup_table_v2"], level="O2", dtype="bfloat16")


def counted(model: Model) -> tuple[list[Launch], int, int]:
    """A step's launches, and then the least launches and bytes."""
    with _planning() as launches:
        network, clip = model.build(), paddle.nn.ClipGradByGlobalNorm(w.CLIP_NORM)
        optimizer = paddle.optimizer.AdamW(w.RATE, parameters=network.parameters(), grad_clip=clip)
        paddle.amp.decorate(network, optimizer, "O2", "bfloat16")
        is_text = len(model.batch) == 2
        inputs = paddle.zeros(model.batch, "int64" if is_text else "float32")
        labels = paddle.zeros(model.batch if is_text else model.batch[:1], "int64")

        def step(inputs: Any, labels: Any) -> Any:
            with _in_half():
                loss = paddle.nn.functional.cross_entropy(network(inputs), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
            return loss

        with running_in(least := _Least()), _in_half():
            network(inputs)
        launches.clear()
        paddle.jit.to_static(step, full_graph=True)(inputs, labels)
    # A gradient is read twice. A weight is written. Its master and moments are read as well.
    weights = [unwrap(x) for x in network.parameters() if not x.stop_gradient]
    state = sum(x.numel() * (3 * x.itemsize + (24 if x.itemsize == 2 else 20)) for x in weights)
    return launches, least.launches + len(_STEP), least.moved + state


def table(names: list[str]) -> Iterator[str]:
    yield row(
        *("Model", "Batch", "Launches", "Least", "Kernels to compile", "GB", "Least"),
        "GB in sweeps, libraries, the optimizer",
    )
    yield row("---", "---", *["--:"] * 6)
    for model in map(MODELS.__getitem__, names):
        launches, fewest, least = counted(model)
        kinds = ("sweep", "library", "optimizer")
        moved = [sum(x.moved for x in launches if x.kind == kind) / 1e9 for kind in kinds]
        kernels = {each.kernel for each in launches if each.kernel}
        yield row(
            *(model.title, " x ".join(map(str, model.batch))),
            *map(str, (len(launches), fewest, len(kernels))),
            *(f"{sum(moved):.1f}", f"{least / 1e9:.1f}", ", ".join(f"{x:.1f}" for x in moved)),
        )


def listing(name: str) -> Iterator[str]:
    launches, counts, moved = counted(MODELS[name])[0], Counter[Any](), Counter[Any]()
    for each in launches:
        counts[each.kind, each.name] += 1
        moved[each.kind, each.name] += each.moved
    yield f"{MODELS[name].title}: launches, MB in all, kind, ops"
    for key, count in counts.items():
        yield f"{count:5} {moved[key] / 1e6:9.1f}  {key[0]:9}  {key[1]}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"among {', '.join(MODELS)}")
    parser.add_argument("--launches", action="store_true", help="list them by their ops")
    options = parser.parse_args(arguments)
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()!r}")
    if options.launches:
        printed(line for name in options.models or MODELS for line in listing(name))
    elif options.models:
        printed(table(options.models))
    else:
        publish("gpu-kernels.md", "traffic", table(list(MODELS)))


if __name__ == "__main__":
    main()
