"""What is timed. Each makes one step of a workload, in a process of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

import oarlock as paddle
from benchmarks import workloads as w
from benchmarks.gpu.workloads import Images, Workload
from oarlock.core.access import unwrap
from oarlock.core.places import torch_device

PEER, OURS, REPLAYED = "PyTorch", "Oarlock", "Oarlock, replayed"
FLOAT8 = {"float8 by tensor": "tensor", "float8 by block": "block"}
FORMATS = {
    f"{moments} moments, {masters} masters": (moments, masters)
    for moments, masters in [("float32", "float32"), ("bfloat16", "residual"), ("int8", "residual")]
}
COPY = "A plain copy"


class Contender:
    """`step` gives the loss, if there is one. `moved_bytes` is for those that only move memory."""

    step: Callable[[], Any]
    moved_bytes = 0

    def settle(self) -> None:
        """Makes whatever later steps will use. The peak of memory is taken over this."""
        self.step()

    def remarks(self) -> list[str]:
        return []


class Peer(Contender):
    """Half weights with float32 masters, a compiled model and loss, and fused AdamW with the clip
    folded in, all in one CUDA graph."""

    def __init__(self, workload: Workload) -> None:
        self._device = device = torch_device()
        with device:
            model = workload.in_torch(torch).to(device, memory_format=torch.channels_last)
        self._masters = [each.detach().clone() for each in model.parameters()]
        for each in self._masters:
            each.grad = torch.zeros_like(each)
        self._weights = list(model.bfloat16().parameters())
        self._optimizer = torch.optim.AdamW(
            self._masters, w.RATE, fused=True, capturable=device.type == "cuda"
        )
        inputs, labels = (torch.from_numpy(each).to(device) for each in workload.batch())
        if inputs.is_floating_point():
            inputs = inputs.to(torch.bfloat16, memory_format=torch.channels_last)

        def loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            return F.cross_entropy(model(inputs).float(), labels.flatten())

        # For a CPU, Inductor would take minutes over a run that only looks for mistakes.
        backend = "eager" if device.type == "cpu" else "inductor"
        self._loss = partial(torch.compile(loss, backend=backend), inputs, labels)
        self.step = self._step

    def _step(self) -> torch.Tensor:
        loss = self._loss()
        grads = torch.autograd.grad(loss, self._weights)
        with torch.no_grad():
            norms = torch._foreach_norm(grads, 2, torch.float32)
            self._optimizer.grad_scale = (torch.stack(norms).norm() / w.CLIP_NORM).clamp(min=1)
            # One gradient in another layout would send the whole list down the slow path.
            grads = [
                grad if grad.stride() == weight.stride() else torch.empty_like(weight).copy_(grad)
                for grad, weight in zip(grads, self._weights, strict=True)
            ]
            torch._foreach_copy_([each.grad for each in self._masters], grads)
            self._optimizer.step()
            torch._foreach_copy_(self._weights, self._masters)
        return loss.detach()

    def settle(self) -> None:
        if self._device.type != "cuda":
            return super().settle()
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._step()
        with torch.cuda.graph(graph, stream=side):
            loss = self._step()

        def replay() -> torch.Tensor:
            graph.replay()
            return loss

        self.step = replay


def _decorated(workload: Workload, **storage: str) -> tuple[Any, Any]:
    model, clip = workload.in_paddle(paddle), paddle.nn.ClipGradByGlobalNorm(w.CLIP_NORM)
    optimizer = paddle.optimizer.AdamW(
        w.RATE, parameters=model.parameters(), grad_clip=clip, **storage
    )
    return paddle.amp.decorate(model, optimizer, "O2", "bfloat16")


class Ours(Contender):
    """The whole step captured, at O2."""

    def __init__(self, workload: Workload, replays: bool, float8: str | None = None) -> None:
        model, optimizer = _decorated(workload)

        @paddle.jit.to_static(full_graph=True)
        def step(inputs: Any, labels: Any) -> Any:
            # An embedding is otherwise float32, and so is the residual stream, unlike the peer's.
            half = ["lookup_table_v2"]
            with paddle.amp.auto_cast(True, half, level="O2", dtype="bfloat16", float8=float8):
                loss = paddle.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
            return loss

        inputs, labels = map(paddle.to_tensor, workload.batch())
        inputs = inputs.astype("bfloat16") if isinstance(workload, Images) else inputs
        self._function, self._replays = step, replays
        self.step = partial(step, inputs, labels)
        paddle.set_flags({"FLAGS_use_cuda_graph": False})

    def settle(self) -> None:
        paddle.set_flags({"FLAGS_use_cuda_graph": self._replays})
        for _ in range(6 if self._replays else 1):  # The fourth is followed by the capture.
            self.step()

    def remarks(self) -> list[str]:
        why = self._function.concrete_program.why_not_replayed
        return [f"not replayed, as {why}"] if self._replays and why else []


class Update(Contender):
    """Clipping and AdamW alone."""

    def __init__(self, workload: Workload, moments: str, masters: str) -> None:
        model, optimizer = _decorated(workload, moment_dtype=moments, master_weights=masters)
        weights = model.parameters()
        for each in weights:
            each.grad = paddle.randn(each.shape).astype(each.dtype)
        optimizer.step()
        state = [tensor for each in optimizer._state for tensor in each.tensors()]
        state += [each._master for each in weights if each._master is not None]
        # Each is read and written. The gradients are read once more, for their norm.
        moved = 2 * (weights + state) + 3 * [each.grad for each in weights]
        self.step, self.moved_bytes = optimizer.step, sum(unwrap(each).nbytes for each in moved)


class Copy(Contender):
    """Of about as many bytes as an update of the model moves."""

    def __init__(self, workload: Workload) -> None:
        count = sum(int(each.size) for each in workload.in_paddle(paddle).parameters())
        self._source, self._destination = torch.ones(2, 4 * count, device=torch_device())
        self.moved_bytes = 2 * self._source.nbytes

    def step(self) -> None:
        self._destination.copy_(self._source)


CONTENDERS: dict[str, Callable[[Workload], Contender]] = {
    PEER: Peer,
    OURS: partial(Ours, replays=False),
    REPLAYED: partial(Ours, replays=True),
    **{name: partial(Ours, replays=False, float8=kind) for name, kind in FLOAT8.items()},
    **{name: partial(Update, moments=a, masters=b) for name, (a, b) in FORMATS.items()},
    COPY: Copy,
}
