"""Fine-tunes a pretrained GPT-2 on a text file, and reports the memory that training took."""

from __future__ import annotations

import argparse
import json
import math
import re
import statistics
import sys
import sysconfig
import time
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from tokenizers import Tokenizer

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn

DEFAULT_MODEL = "distilbert/distilgpt2"
WARMUP_SHARE = 0.1
VALIDATION_SHARE, VALIDATION_TOKENS = 0.1, 2048
CHARACTERS_PER_PIECE = 1 << 16
# A model with other values would load without complaint, and compute something else.
FIXED_SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Config:
    """The entries of config.json that shape the model. One that is absent has GPT-2's value."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_head: int = 12
    n_layer: int = 12
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5


class Attention(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.n_head
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        heads = self.c_attn(x).reshape([0, 0, 3, self.heads, -1])
        attended = F.scaled_dot_product_attention(*heads.unbind(2), is_causal=True)
        return self.c_proj(attended.flatten(2))


class FeedForward(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        inner = config.n_inner or 4 * config.n_embd
        self.c_fc = nn.Linear(config.n_embd, inner)
        self.c_proj = nn.Linear(inner, config.n_embd)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate=True))


class Block(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.mlp = FeedForward(config)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Layer):
    """GPT-2 without dropout. Sublayers have the names that their weights are published under."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.Sequential(*(Block(config) for _ in range(config.n_layer)))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def forward(self, ids: paddle.Tensor) -> paddle.Tensor:
        x = self.wte(ids) + self.wpe(paddle.arange(ids.shape[1]))
        return paddle.matmul(self.ln_f(self.h(x)), self.wte.weight, transpose_y=True)


def model_file(source: str, name: str) -> Path:
    """A file of the model `source`, which is a folder or a name on Hugging Face."""
    if Path(source).is_dir():
        if not (path := Path(source, name)).is_file():
            raise ValueError(f"the folder {source} has no {name}")
        return path
    try:
        return Path(hf_hub_download(source, name))
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{source} is not a folder, and Hugging Face did not supply its {name}: {error}"
        ) from error


def load_config(source: str) -> Config:
    path = model_file(source, "config.json")
    try:
        settings = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from error
    for key, value in FIXED_SETTINGS.items():
        if settings.get(key, value) != value:
            raise ValueError(f"{source} has {key} {settings[key]!r}; only {value!r} is supported")
    names = {each.name for each in fields(Config)}
    return Config(**{key: value for key, value in settings.items() if key in names})


def load_tokenizer(source: str) -> Tokenizer:
    path = model_file(source, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not a tokenizer: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load_model(source: str, config: Config) -> GPT2:
    path = model_file(source, "model.safetensors")
    stored = paddle.load(path, safetensors=True)
    weights = {key.removeprefix("transformer."): value for key, value in stored.items()}
    model = GPT2(config)
    # Some files also hold each block's causal mask, or the tied head a second time.
    needless = re.compile(r"h\.\d+\.attn\.(masked_)?bias|lm_head\.weight")
    names = {key for key in weights if not needless.fullmatch(key)}
    if unmatched := names ^ model.state_dict().keys():
        raise ValueError(f"{path} and config.json disagree on whether there is {min(unmatched)}")
    for key, weight in model.state_dict().items():
        if weight.shape != weights[key].shape:
            raise ValueError(f"{path} and config.json disagree on the shape of {key}")
    model.set_state_dict(weights)
    return model


class Trainer:
    """The model and everything that trains it."""

    def __init__(self, model: GPT2, options: argparse.Namespace) -> None:
        def rate_multiplier(step: int) -> float:
            return min((step + 1) / (WARMUP_SHARE * options.steps), 1) * (1 - step / options.steps)

        self.model = model
        self.schedule = paddle.optimizer.lr.LambdaDecay(options.rate, rate_multiplier)
        matrices = {each.name for each in model.parameters() if each.ndim > 1}
        formats = {"moment_dtype": options.moment_dtype, "master_weights": options.master_weights}
        self.optimizer = paddle.optimizer.AdamW(
            self.schedule,
            parameters=model.parameters(),
            apply_decay_param_fun=lambda name: name in matrices,
            grad_clip=nn.ClipGradByGlobalNorm(1.0),
            **{name: value for name, value in formats.items() if value},
        )
        is_mixed = options.dtype != "float32"
        self.precision = paddle.amp.auto_cast(
            is_mixed, level="O2", dtype=options.dtype, float8=options.float8
        )
        if is_mixed:
            paddle.amp.decorate(model, self.optimizer, "O2", options.dtype)
        # A run this short cannot spare the steps that it takes to come down from a high scale.
        self.scaler = paddle.amp.GradScaler(options.dtype == "float16", init_loss_scaling=2.0**10)

    def losses(self, windows: np.ndarray) -> paddle.Tensor:
        """The loss of each token of `windows` after the first, given those before it."""
        ids = paddle.to_tensor(windows, "int64")
        with self.precision:
            losses = F.cross_entropy(self.model(ids[:, :-1]), ids[:, 1:], reduction="none")
        return losses.astype("float32")

    def train_step(self, windows: np.ndarray) -> float:
        loss = self.losses(windows).mean()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        self.schedule.step()
        return float(loss)

    @paddle.no_grad()
    def validation_loss(self, windows: np.ndarray, batch: int) -> float:
        batches = np.array_split(windows, math.ceil(len(windows) / batch))
        return sum(float(self.losses(each).sum()) for each in batches) / windows[:, 1:].size


def read_text(path: Path | None) -> str:
    if path is None:
        modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
        return "".join(each.read_text("utf-8", errors="replace") for each in modules)
    try:
        return path.read_text("utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from error


def read_tokens(path: Path | None, tokenizer: Tokenizer, context: int) -> list[np.ndarray]:
    """The text's tokens, split into a training part and a validation part."""
    text = read_text(path)
    # The tokenizer needs over a hundred bytes for each character that it is given at once.
    starts = range(0, len(text), CHARACTERS_PER_PIECE)
    pieces = (tokenizer.encode(text[start : start + CHARACTERS_PER_PIECE]) for start in starts)
    tokens = np.fromiter((token for piece in pieces for token in piece.ids), np.int32)
    shortest = math.ceil((context + 1) / VALIDATION_SHARE)
    if len(tokens) < shortest:
        raise ValueError(
            f"{path or 'the standard library'} has {len(tokens)} tokens, "
            f"and training with --context {context} needs {shortest}"
        )
    return np.split(tokens, [-math.ceil(len(tokens) * VALIDATION_SHARE)])


def windows_at(tokens: np.ndarray, starts: np.ndarray, context: int) -> np.ndarray:
    return tokens[starts[:, None] + np.arange(context + 1)]


def spread_windows(tokens: np.ndarray, context: int) -> np.ndarray:
    """Evenly spaced windows that do not overlap, and predict about `VALIDATION_TOKENS` in all."""
    count = min(math.ceil(VALIDATION_TOKENS / context), (len(tokens) - 1) // context)
    return windows_at(tokens, np.arange(count) * ((len(tokens) - 1) // count), context)


def reset_peak_memory() -> bool:
    """Makes the system forget the peak that loading reached. Says whether it could: Linux can."""
    # Despite its name, this also hands the CPU's freed pages back.
    paddle.device.cuda.empty_cache()
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def peak_memory() -> float:
    """The most MiB of this process that have been resident, or NaN if the system does not say."""
    # On Linux, `getrusage` also counts the parent's memory from before `exec`.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) / 2**10
    if sys.platform == "win32":
        return math.nan
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def train(trainer: Trainer, tokens: np.ndarray, options: argparse.Namespace) -> float:
    """Returns the median seconds of a step, which the first step's compiling does not sway."""
    columns = (BarColumn(20), MofNCompleteColumn(), "{task.description}", TimeRemainingColumn())
    random, seconds = np.random.default_rng(options.seed), []
    with Progress(*columns) as progress:
        bar = progress.add_task("", total=options.steps)
        for _ in range(options.steps):
            starts = random.integers(len(tokens) - options.context, size=options.batch)
            started = time.perf_counter()
            loss = trainer.train_step(windows_at(tokens, starts, options.context))
            seconds.append(time.perf_counter() - started)
            progress.update(bar, advance=1, description=f"loss {loss:.3f}")
    return statistics.median(seconds)


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="default: the source of Python's standard library")
    add("--model", default=DEFAULT_MODEL, help="a folder or a hub name; default: %(default)s")
    add("--dtype", choices=["float32", "bfloat16", "float16"], default="bfloat16")
    add("--float8", choices=["tensor", "block"], help="the recipe for linear layers; default: none")
    add("--moment-dtype", choices=["float32", "float16", "bfloat16", "int8", "int4"])
    add("--master-weights", choices=["float32", "residual", "stochastic"])
    add("--steps", type=int, default=24, help="default: %(default)s")
    add("--batch", type=int, default=4, help="windows in a step; default: %(default)s")
    add("--context", type=int, default=64, help="tokens in a window; default: %(default)s")
    add("--rate", type=float, default=2e-4, help="the learning rate; default: %(default)s")
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    for name in ("steps", "batch", "context", "rate"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} must be positive and finite")
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    if options.master_weights and options.dtype == "float32":
        parser.error("--master-weights needs --dtype bfloat16 or float16")
    if options.float8 and options.dtype == "float32":
        parser.error("--float8 needs --dtype bfloat16 or float16")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse_options(arguments)
    source, context = options.model, options.context
    try:
        config = load_config(source)
        if context > config.n_positions:
            raise ValueError(f"--context is {context}, but {source} reads {config.n_positions}")
        training, validation = read_tokens(options.text, load_tokenizer(source), context)
        paddle.seed(options.seed)
        trainer = Trainer(load_model(source, config), options)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    size = sum(int(each.size) for each in trainer.model.parameters())
    print(f"{source}: {size:,} parameters in {options.dtype} on {paddle.get_device()}")
    held_out = spread_windows(validation, context)
    print(f"validation loss before {trainer.validation_loss(held_out, options.batch):.4f}")
    period = "while training" if reset_peak_memory() else "since the process started"
    seconds = train(trainer, training, options)
    print(f"{seconds:.2f} seconds a step; peak resident memory {peak_memory():.0f} MiB {period}")
    print(f"validation loss after {trainer.validation_loss(held_out, options.batch):.4f}")


if __name__ == "__main__":
    main()
