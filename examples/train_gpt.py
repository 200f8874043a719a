"""Trains a small byte-level GPT on a text file, in mixed precision.

The whole step is captured, from the batch to the updated weights, unless `--eager` is given.
Under `python -m oarlock.distributed.launch`, the processes share each batch.
"""

from __future__ import annotations

import argparse
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

import oarlock as paddle
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn

VOCABULARY, CONTEXT, WIDTH, HEADS, DEPTH = 256, 64, 128, 4, 3
BATCH, PEAK_RATE, WARMUP_STEPS = 24, 5e-3, 40
STEPS_PER_CHECKPOINT = 200
VALIDATION_SHARE, MOST_VALIDATION_WINDOWS = 0.1, 1024


class Block(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.query_key_value = nn.Linear(WIDTH, 3 * WIDTH)
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        heads = self.query_key_value(self.attention_norm(x)).reshape([0, 0, 3, HEADS, -1])
        attended = F.scaled_dot_product_attention(*heads.unbind(2), is_causal=True)
        x = x + self.projection(attended.flatten(2))
        return x + self.feed_forward(x)


class GPT(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.bytes = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: paddle.Tensor) -> paddle.Tensor:
        x = self.bytes(ids) + self.positions(paddle.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


class Trainer:
    """The model and everything that trains it. `formats` are the optimizer's storage options."""

    def __init__(
        self,
        dtype: str,
        level: str,
        steps: int,
        peak_rate: float = PEAK_RATE,
        master_weight: bool | None = None,
        is_captured: bool = False,
        float8: str | None = None,
        **formats: str | None,
    ) -> None:
        def rate_multiplier(step: int) -> float:
            cosine = 0.5 + 0.5 * math.cos(math.pi * min(step / steps, 1))
            return min((step + 1) / WARMUP_STEPS, 1) * (0.05 + 0.95 * cosine)

        self.step = 0
        self.model = paddle.DataParallel(GPT())
        self.schedule = paddle.optimizer.lr.LambdaDecay(peak_rate, rate_multiplier)
        matrices = {each.name for each in self.model.parameters() if each.ndim > 1}
        self.optimizer = paddle.optimizer.AdamW(
            self.schedule,
            beta2=0.99,
            parameters=self.model.parameters(),
            weight_decay=0.1,
            apply_decay_param_fun=lambda name: name in matrices,
            grad_clip=nn.ClipGradByGlobalNorm(1.0),
            **formats,
        )
        is_mixed = dtype != "float32"
        self.precision = paddle.amp.auto_cast(is_mixed, level=level, dtype=dtype, float8=float8)
        if is_mixed:
            paddle.amp.decorate(self.model, self.optimizer, level, dtype, master_weight)
        # bfloat16 has float32's range, so only float16 needs its loss scaled.
        self.scaler = paddle.amp.GradScaler(dtype == "float16", init_loss_scaling=2.0**15)
        if is_captured:
            self.update = paddle.jit.to_static(self.update, full_graph=True)

    def losses(self, windows: np.ndarray | paddle.Tensor) -> paddle.Tensor:
        """The loss of each byte of `windows` after the first, given those before it."""
        ids = paddle.to_tensor(windows, "int64")
        with self.precision:
            losses = F.cross_entropy(self.model(ids[:, :-1]), ids[:, 1:], reduction="none")
        return losses.astype("float32")

    def update(self, windows: paddle.Tensor, weight: float) -> paddle.Tensor:
        loss = self.losses(windows).mean() * weight
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        return loss.detach()

    def train_step(self, windows: np.ndarray) -> float:
        ranks = dist.get_world_size()
        own = np.array_split(windows, ranks)[dist.get_rank()]
        # Gradients are averaged over the ranks, so a larger share must count for more.
        loss = self.update(paddle.to_tensor(own), len(own) * ranks / len(windows))
        self.schedule.step()
        self.step += 1
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        return float(loss)

    def loss_scale(self) -> float:
        return self.scaler.state_dict()["scale"].item()

    @paddle.no_grad()
    def validation_loss(self, text: np.ndarray) -> float:
        starts = np.arange(0, len(text) - CONTEXT, CONTEXT)[:MOST_VALIDATION_WINDOWS]
        batches = np.array_split(starts, math.ceil(len(starts) / BATCH))
        total = sum(float(self.losses(windows_at(text, each)).sum()) for each in batches)
        return total / (len(starts) * CONTEXT)

    @paddle.no_grad()
    def sample(self, prompt: np.ndarray, length: int = 300, temperature: float = 0.7) -> str:
        ids = prompt.tolist()
        for _ in range(length):
            with self.precision:
                logits = self.model(paddle.to_tensor([ids[-CONTEXT:]]))[0, -1]
            ids.append(int(paddle.multinomial(F.softmax(logits.astype("float32") / temperature))))
        # The model can write any byte, and a terminal would obey the control codes.
        text = bytes(ids).decode(errors="replace")
        return "".join(each if each.isprintable() or each in "\n\t" else "?" for each in text)

    def save(self, path: Path) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        paddle.save(state | {"step": self.step}, path)

    def restore(self, path: Path) -> None:
        state = paddle.load(path)
        if not isinstance(state, dict) or state.keys() != {*self._parts(), "step"}:
            raise ValueError(f"{path} is not a checkpoint of this example")
        shapes = {key: each.shape for key, each in self.model.state_dict().items()}
        if shapes != {key: each.shape for key, each in state["model"].items()}:
            raise ValueError(f"{path} holds a model of another shape")
        self.model.set_state_dict(state["model"])
        self.optimizer.set_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.step = state["step"]

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}


def read_text(path: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """The text's bytes, split into a training part and a validation part."""
    if path is None:
        from pydoc_data.topics import topics

        # Several topics repeat whole paragraphs of others, which would leak into validation.
        paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
        content = "\n\n".join(paragraphs).encode()
    else:
        content = path.read_bytes()
    shortest = math.ceil((CONTEXT + 1) / VALIDATION_SHARE)
    if len(content) < shortest:
        raise ValueError(f"{path} has {len(content)} bytes, and training needs {shortest}")
    text = np.frombuffer(content, np.uint8)
    split = len(text) - math.ceil(len(text) * VALIDATION_SHARE)
    return text[:split], text[split:]


def windows_at(text: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return text[starts[:, None] + np.arange(CONTEXT + 1)]


def batch_of(text: np.ndarray, seed: int, step: int) -> np.ndarray:
    """Seeded by the step, so a resumed run sees the batches that it would have seen."""
    starts = np.random.default_rng([seed, step]).integers(len(text) - CONTEXT, size=BATCH)
    return windows_at(text, starts)


def unigram_entropy(text: np.ndarray) -> float:
    """The loss of a model that knows only how often each byte occurs."""
    shares = np.unique(text, return_counts=True)[1] / len(text)
    return float(-(shares * np.log(shares)).sum())


def fastest_half() -> str:
    """bfloat16 is at least as fast as float16 wherever it runs natively, and needs no scaler."""
    return "bfloat16" if paddle.amp.is_bfloat16_supported() else "float16"


def train(trainer: Trainer, text: np.ndarray, options: argparse.Namespace) -> list[float]:
    """Returns the seconds that each step took."""
    columns = (BarColumn(20), MofNCompleteColumn(), "{task.description}", TimeRemainingColumn())
    is_first, seconds = dist.get_rank() == 0, []
    with Progress(*columns, disable=not is_first) as progress:
        bar = progress.add_task("", total=options.steps, completed=trainer.step)
        while trainer.step < options.steps:
            started = time.perf_counter()
            loss = trainer.train_step(batch_of(text, options.seed, trainer.step))
            seconds.append(time.perf_counter() - started)
            status = f"loss {loss:.3f}  {speed_of(seconds[-50:])}"
            if trainer.scaler.is_enable():
                status += f"  loss scale {trainer.loss_scale():g}"
            progress.update(bar, advance=1, description=status)
            is_due = trainer.step % STEPS_PER_CHECKPOINT == 0 or trainer.step == options.steps
            if is_due and is_first:
                trainer.save(options.checkpoint)
    return seconds


def speed_of(seconds: list[float]) -> str:
    """By the median step, since the first ones also compile."""
    return f"{BATCH * CONTEXT / np.median(seconds):,.0f} tokens/s"


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="default: the Python language reference")
    add("--dtype", choices=["float16", "bfloat16", "float32"], help="default: the faster half")
    add("--eager", action="store_true", help="run op by op, without the compiler")
    add("--level", choices=["O1", "O2"], default="O2", help="of mixed precision; default: O2")
    add("--float8", choices=["tensor", "block"], help="the recipe for linear layers; default: none")
    add("--moment-dtype", choices=["float32", "float16", "bfloat16", "int8", "int4"])
    add("--master-weights", choices=["float32", "residual", "stochastic"])
    add("--device", help="cpu or gpu; default: a GPU if there is one")
    add("--steps", type=int, default=400, help="in all, resumed ones included; default: 400")
    add("--seed", type=int, default=0)
    add("--checkpoint", type=Path, default=Path("checkpoints/gpt.pdckpt"), help="file to write")
    add("--resume", action="store_true", help="go on from the checkpoint")
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be positive, and --seed cannot be negative")
    if options.float8 and options.dtype == "float32":
        parser.error("--float8 needs --dtype bfloat16 or float16")
    if options.checkpoint.is_dir():
        parser.error(f"--checkpoint names a file, but {options.checkpoint} is a directory")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse_options(arguments)
    try:
        training_text, validation_text = read_text(options.text)
        if options.device:
            paddle.set_device(options.device)
        if dist.init_parallel_env().nranks > BATCH:
            raise ValueError(f"a batch of {BATCH} cannot be shared among more processes")
        paddle.seed(options.seed)
        formats = {"moment_dtype": options.moment_dtype, "master_weights": options.master_weights}
        dtype = options.dtype or fastest_half()
        settings = {"is_captured": not options.eager, "float8": options.float8}
        trainer = Trainer(dtype, options.level, options.steps, **settings, **formats)
        if options.resume:
            trainer.restore(options.checkpoint)
        options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    if dist.get_rank() > 0:
        train(trainer, training_text, options)
        return
    size = sum(int(each.size) for each in trainer.model.parameters())
    precision = dtype if dtype == "float32" else f"{dtype} {options.level}"
    precision += f" with float8 by {options.float8}" if options.float8 else ""
    print(
        f"{size:,} parameters in {precision} on {paddle.get_device()}, "
        f"{'eager' if options.eager else 'captured'}, from step {trainer.step}"
    )
    if seconds := train(trainer, training_text, options):
        print(f"{len(seconds)} steps in {sum(seconds):.1f} s, at {speed_of(seconds)}")
    print(
        f"validation loss {trainer.validation_loss(validation_text):.4f} nats a byte; "
        f"unigram entropy {unigram_entropy(validation_text):.4f}"
    )
    print(f"checkpoint of step {trainer.step} in {options.checkpoint}")
    print(f"sample:\n{trainer.sample(validation_text[:16])}")


if __name__ == "__main__":
    main()
