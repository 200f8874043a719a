"""GPT-2 small in bfloat16 on a GPU, beside PyTorch, and the optimizer step beside a plain copy.

Times are by the wall clock over a run of steps, so they include whatever the host adds.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

import oarlock as paddle
from benchmarks import paddle_api, torch_api
from benchmarks import workloads as w
from benchmarks.pages import at_least, milliseconds, printed, row
from oarlock.core.places import torch_device

Step = Callable[[], Any]

# The vocabulary is padded to a multiple of 64, as is usual, which helps every contender's products.
GPT2_SMALL = w.GptSize(12, 768, 12, 50304, 1024, batch=(8, 1024), is_gpt2=True)
TINY = w.GptSize(1, 64, 2, 512, 32, batch=(4, 32), is_gpt2=True)
FORMATS = [("float32", "float32"), ("bfloat16", "residual"), ("int8", "residual")]
SPEED_TARGET, BANDWIDTH_TARGET = 1.1, 0.8


def tokens(size: w.GptSize) -> tuple[np.ndarray, np.ndarray]:
    ids = np.random.default_rng(0).integers(size.vocabulary, size=np.add(size.batch, (0, 1)))
    return ids[:, :-1].copy(), ids[:, 1:].copy()


def decorated_gpt(size: w.GptSize, **storage: str) -> tuple[Any, Any]:
    model, clip = paddle_api.gpt(paddle, size), paddle.nn.ClipGradByGlobalNorm(w.CLIP_NORM)
    optimizer = paddle.optimizer.AdamW(
        w.RATE, parameters=model.parameters(), grad_clip=clip, **storage
    )
    return paddle.amp.decorate(model, optimizer, "O2", "bfloat16")


def oarlock_step(size: w.GptSize, is_captured: bool) -> Step:
    model, optimizer = decorated_gpt(size)

    def step(inputs: Any, labels: Any) -> Any:
        with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
            loss = paddle.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss

    chosen = paddle.jit.to_static(step, full_graph=True) if is_captured else step
    return partial(chosen, *map(paddle.to_tensor, tokens(size)))


def torch_step(size: w.GptSize, is_compiled: bool) -> Step:
    device = torch_device()
    model = torch_api.Gpt(size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), w.RATE, fused=True)
    inputs, labels = (torch.from_numpy(each).to(device) for each in tokens(size))

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return F.cross_entropy(model(inputs), labels.flatten())

    forward = torch.compile(loss_of) if is_compiled else loss_of

    def step() -> torch.Tensor:
        loss = forward(inputs, labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), w.CLIP_NORM, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


CONTENDERS: dict[str, Callable[[w.GptSize], Step]] = {
    "PyTorch eager": partial(torch_step, is_compiled=False),
    "`torch.compile`": partial(torch_step, is_compiled=True),
    "Oarlock eager": partial(oarlock_step, is_captured=False),
    "Oarlock, step captured": partial(oarlock_step, is_captured=True),
}


def seconds_for(step: Step, repeats: int) -> float:
    paddle.device.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    paddle.device.synchronize()
    return (time.perf_counter() - start) / repeats


def raced(steps: dict[Any, Step], rounds: int, repeats: int) -> dict[Any, float]:
    """Each one's median time. They take turns, as a GPU's clock follows its temperature."""
    times = [[seconds_for(step, repeats) for step in steps.values()] for _ in range(rounds)]
    return dict(zip(steps, map(statistics.median, zip(*times, strict=True)), strict=True))


def training_table(size: w.GptSize, rounds: int, repeats: int) -> Iterator[str]:
    steps = {name: make(size) for name, make in CONTENDERS.items()}
    warm_ups = {name: 3 * seconds_for(step, 3) for name, step in steps.items()}
    times = raced(steps, rounds, repeats)
    best_peer = min(seconds for name, seconds in times.items() if "Oarlock" not in name)
    yield row("Step", "ms", "Speed against the faster peer", "Target", "Warm-up, s", "Last loss")
    yield row(*["---"] * 6)
    for name, seconds in times.items():
        loss, speed = float(steps[name]()), best_peer / seconds
        if not math.isfinite(loss):
            raise RuntimeError(f"{name} reached a loss of {loss}, so its time means nothing")
        target = at_least(speed, SPEED_TARGET if "captured" in name else None)
        cells = milliseconds(seconds * 1e3), f"{speed:.2f}x", target, f"{warm_ups[name]:.0f}"
        yield row(name, *cells, f"{loss:.2f}")


def optimizer_step(size: w.GptSize, moments: str, masters: str) -> tuple[Step, int]:
    """Clipping and AdamW, and the bytes that they read and write."""
    model, optimizer = decorated_gpt(size, moment_dtype=moments, master_weights=masters)
    weights = model.parameters()
    for each in weights:
        each.grad = paddle.randn(each.shape).astype(each.dtype)
    optimizer.step()
    state = [tensor for each in optimizer._state for tensor in each.tensors()]
    state += [each._master for each in weights if each._master is not None]
    # Each is read and written. The gradients are read once more, for their norm.
    grads = [each.grad for each in weights]
    return optimizer.step, sum(each._data.nbytes for each in 2 * (weights + state) + 3 * grads)


def bandwidth_table(size: w.GptSize, rounds: int, repeats: int) -> Iterator[str]:
    work = {
        f"{moments} moments, {masters} masters": optimizer_step(size, moments, masters)
        for moments, masters in FORMATS
    }
    most = max(moved for _, moved in work.values())
    source, destination = torch.ones(2, most // 8, device=torch_device())
    work["Copy"] = partial(destination.copy_, source), 2 * source.nbytes
    times = raced({name: step for name, (step, _) in work.items()}, rounds, repeats)
    rates = {name: moved / times[name] for name, (_, moved) in work.items()}
    yield row("Optimizer step", "ms", "GB/s", "Share of a copy's", "Target")
    yield row(*["---"] * 5)
    for index, (name, rate) in enumerate(rates.items()):
        share = rate / rates["Copy"]
        target = at_least(share, None if index else BANDWIDTH_TARGET)
        yield row(
            name, milliseconds(times[name] * 1e3), f"{rate / 1e9:.0f}", f"{share:.2f}", target
        )


def report(size: w.GptSize, rounds: int, repeats: int) -> Iterator[str]:
    is_gpu = torch_device().type == "cuda"
    name = paddle.device.get_device_name() if is_gpu else paddle.get_device()
    yield f"{name}, PyTorch {torch.__version__}; {size.batch[0]} x {size.batch[1]} tokens.\n"
    yield from bandwidth_table(size, rounds, repeats)
    yield ""
    yield from training_table(size, rounds, repeats)
    for flag, is_on in paddle.get_flags(["FLAGS_use_triton_kernels"]).items():
        if not is_on:
            yield f"\n`{flag}` was off, or was turned off by a failure."


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--tiny", action="store_true", help="only show that the benchmark runs")
    options = parser.parse_args(arguments)
    try:
        paddle.set_device(options.device)
    except ValueError as error:
        parser.error(str(error))
    printed(report(TINY, 1, 2) if options.tiny else report(GPT2_SMALL, 7, 20))


if __name__ == "__main__":
    main()
