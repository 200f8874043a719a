"""Writes a file of each stored format, and says what using each gives. For `check_promises.sh`.

    python tools/stored_files.py write | record | compare

A release writes the files in the current folder, and records what it makes of them. A later one
must make the same of them. So this file uses only what the first release documents.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn, profiler, static
from oarlock.amp import debugging

RECORD = Path("recorded.pickle")
FORMATS = [
    (moments, masters)
    for moments in ("float32", "float16", "bfloat16", "int8", "int4")
    for masters in ("float32", "residual", "stochastic")
]
IMAGES = np.random.default_rng(0).standard_normal((6, 3, 16, 16), np.float32)


def network() -> Any:
    paddle.seed(0)
    features = nn.Conv2D(3, 16, 3, 2, 1), nn.BatchNorm2D(16), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(1024, 96), nn.LayerNorm(96), nn.Linear(96, 4))


class Run:
    def __init__(self, moments: str, masters: str, is_sharded: bool = False) -> None:
        self.model, self.scaler = network(), paddle.amp.GradScaler(init_loss_scaling=64)
        self.optimizer = paddle.optimizer.AdamW(
            paddle.optimizer.lr.StepDecay(1e-3, 2),
            parameters=self.model.parameters(),
            moment_dtype=moments,
            master_weights=masters,
        )
        paddle.amp.decorate(self.model, self.optimizer, "O2")
        if is_sharded:
            shard = dist.sharding.group_sharded_parallel
            self.model, self.optimizer, self.scaler = shard(
                self.model, self.optimizer, "os", self.scaler
            )

    def losses(self) -> list[float]:
        losses = []
        for _ in range(3):
            with paddle.amp.auto_cast(level="O2"):
                loss = self.model(paddle.to_tensor(IMAGES)).astype("float32").square().mean()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.clear_grad()
            losses.append(float(loss))
        return losses

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scaler")}

    def resumed(self, state: dict[str, Any]) -> dict[str, Any]:
        self.model.set_state_dict(state["model"])
        self.optimizer.set_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        return {"state": dict(leaves(self.state())), "computed": self.losses()}


def leaves(nest: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(nest, dict):
        for key, value in nest.items():
            yield from leaves(value, f"{path}/{key}")
    else:
        yield path, nest.astype("float64").numpy() if isinstance(nest, paddle.Tensor) else nest


def write_sharded() -> None:
    dist.init_parallel_env()
    (run := Run("int8", "residual", is_sharded=True)).losses()
    dist.save_state_dict(run.state(), "sharded")


def write() -> None:
    for moments, masters in FORMATS:
        with paddle.utils.unique_name.guard():
            (run := Run(moments, masters)).losses()
        paddle.save(run.state(), f"{moments}_{masters}.pdckpt")
    model, x = network(), paddle.to_tensor(IMAGES)
    paddle.save(model.state_dict(), "weights.safetensors", safetensors=True)
    paddle.jit.save(model, "layer", [static.InputSpec([None, 3, 16, 16])])

    main, startup = static.Program(), static.Program()
    with paddle.pir_utils.IrGuard(), static.program_guard(main, startup):
        (graph := network()).eval()
        scores = graph(images := static.data("images", [-1, 3, 16, 16]))
    (executor := static.Executor()).run(startup)
    static.save_inference_model("graph", [images], [scores], executor, program=main)

    report = paddle.amp.diagnose(model, lambda: (model(x * 3e4) * 9e4).mean(), "float16", "O2")
    report.plan.save("plan.json")
    for folder, is_half in [("full", False), ("half", True)]:
        mode = debugging.DebugMode.CHECK_ALL
        debugging.enable_tensor_checker(debugging.TensorCheckerConfig(True, mode, folder))
        with paddle.amp.auto_cast(is_half):
            model(x * 3e4)
        debugging.disable_tensor_checker()
    with profiler.Profiler(on_trace_ready=lambda done: done.export("trace.json")):
        model(x)
    dist.spawn(write_sharded, nprocs=2)


def used() -> Iterator[tuple[str, Any]]:
    """What is under "computed" may differ by rounding, and the rest not at all."""
    for moments, masters in FORMATS:
        with paddle.utils.unique_name.guard():
            name = f"{moments}_{masters}.pdckpt"
            yield name, Run(moments, masters).resumed(paddle.load(name))
    with paddle.utils.unique_name.guard():
        dist.load_state_dict(state := dict[str, Any](), "sharded")
        yield "sharded", Run("int8", "residual").resumed(state)
    yield "safetensors", paddle.load("weights.safetensors", safetensors=True)

    layer, x = paddle.jit.load("layer"), paddle.to_tensor(IMAGES)
    yield "layer", {"weights": dict(enumerate(layer.parameters())), "computed": layer(x)}
    program, (feed,), fetches = static.load_inference_model("graph", executor := static.Executor())
    yield "graph", {"computed": executor.run(program, {feed: IMAGES}, fetches)}

    plan = paddle.amp.PrecisionPlan.load("plan.json")
    paddle.amp.decorate(model := network(), level="O2", plan=plan)
    with paddle.amp.auto_cast(level="O2", plan=plan):
        scores = model(x * 3e4)
    yield "plan", {"dtypes": [str(each.dtype) for each in model.parameters()], "computed": scores}
    debugging.compare_accuracy("full", "half", "table.csv", dump_all_tensors=True)
    yield "dumps", Path("table.csv").read_text()
    (events,) = profiler.load_profiler_result("trace.json").get_data().values()
    yield "trace", [*spans(events)]


def spans(event: Any) -> Iterator[tuple[str, int, int]]:
    yield event.name, event.start_ns, event.end_ns
    for each in event.children_node:
        yield from spans(each)


def record() -> None:
    RECORD.write_bytes(pickle.dumps(dict(leaves(dict(used())))))


def compare() -> None:
    recorded, found = pickle.loads(RECORD.read_bytes()), dict(leaves(dict(used())))
    for path, value in recorded.items():
        if path.endswith("/computed"):
            np.testing.assert_allclose(found[path], value, rtol=0.02, equal_nan=False, err_msg=path)
        else:
            np.testing.assert_equal(found[path], value, path)
    print(f"All {len(recorded)} entries are as the release read them.")


if __name__ == "__main__":
    {"write": write, "record": record, "compare": compare}[sys.argv[1]]()
