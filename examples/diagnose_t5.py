"""Finds out why a pretrained T5 fails in float16, and checks the plan by fine-tuning with it."""

from __future__ import annotations

import argparse
import copy
import json
import math
import sys
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn

PAD, IGNORED = 0, -100
BATCHES = [
    [
        ("translate English to German: The river is wide.", "Der Fluss ist breit."),
        ("translate English to French: We row to the island.", "Nous ramons vers l'île."),
    ],
    [
        (
            "summarize: The crew left at dawn, rowed for six hours against the wind, and reached "
            "the harbour just before the storm broke.",
            "The crew beat the storm.",
        ),
        ("Answer the question. What holds an oar to a boat?", "an oarlock"),
    ],
]


@dataclass(frozen=True)
class Config:
    """The entries of config.json that shape the model. One that is absent has T5's value."""

    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_heads: int = 8
    num_layers: int = 6
    num_decoder_layers: int | None = None
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    tie_word_embeddings: bool = True


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias_attr=False)


class Norm(nn.Layer):
    """As in the usual implementation, its arithmetic is float32 already."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.weight = self.create_parameter([config.d_model])
        self.epsilon = config.layer_norm_epsilon

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = x.astype("float32")
        x = x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + self.epsilon)
        return self.weight * x.astype(self.weight.dtype)


class Attention(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, inner = config.num_heads, config.num_heads * config.d_kv
        self.q, self.k, self.v = (linear(config.d_model, inner) for _ in range(3))
        self.o = linear(inner, config.d_model)

    def forward(
        self, x: paddle.Tensor, bias: paddle.Tensor, memory: paddle.Tensor | None = None
    ) -> paddle.Tensor:
        memory = x if memory is None else memory
        q, k, v = (
            each.reshape([0, 0, self.heads, -1]).transpose([0, 2, 1, 3])
            for each in (self.q(x), self.k(memory), self.v(memory))
        )
        scores = paddle.matmul(q, k, transpose_y=True) + bias
        return self.o((F.softmax(scores) @ v).transpose([0, 2, 1, 3]).flatten(2))


class FeedForward(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.is_gated = config.feed_forward_proj == "gated-gelu"
        for name in ("wi_0", "wi_1") if self.is_gated else ("wi",):
            self.add_sublayer(name, linear(config.d_model, config.d_ff))
        self.wo = linear(config.d_ff, config.d_model)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if self.is_gated:
            return self.wo(F.gelu(self.wi_0(x), approximate=True) * self.wi_1(x))
        return self.wo(F.relu(self.wi(x)))


class Residual(nn.Layer):
    def __init__(self, config: Config, name: str, body: nn.Layer) -> None:
        super().__init__()
        self.layer_norm, self.body_name = Norm(config), name
        self.add_sublayer(name, body)

    def forward(self, x: paddle.Tensor, *others: paddle.Tensor) -> paddle.Tensor:
        update = getattr(self, self.body_name)(self.layer_norm(x), *others)
        return x + update


class Block(nn.Layer):
    def __init__(self, config: Config, is_decoder: bool) -> None:
        super().__init__()
        names = ["SelfAttention", "EncDecAttention"] if is_decoder else ["SelfAttention"]
        self.layer = nn.LayerList(Residual(config, each, Attention(config)) for each in names)
        self.layer.append(Residual(config, "DenseReluDense", FeedForward(config)))

    def forward(
        self, x: paddle.Tensor, bias: paddle.Tensor, *cross: paddle.Tensor
    ) -> paddle.Tensor:
        """In the decoder, `cross` is the source's padding mask and the encoder's output."""
        x = self.layer[0](x, bias)
        if cross:
            x = self.layer[1](x, *cross)
        return self.layer[-1](x)


class Stack(nn.Layer):
    def __init__(self, config: Config, depth: int, is_decoder: bool) -> None:
        super().__init__()
        self.config, self.is_decoder = config, is_decoder
        self.distances = nn.Embedding(config.relative_attention_num_buckets, config.num_heads)
        self.block = nn.LayerList(Block(config, is_decoder) for _ in range(depth))
        self.final_layer_norm = Norm(config)

    def buckets(self, length: int) -> np.ndarray:
        """Near distances each have a bucket, and far ones share them on a log scale."""
        ahead = np.arange(length) - np.arange(length)[:, None]
        count = self.config.relative_attention_num_buckets // (1 if self.is_decoder else 2)
        distance = np.maximum(-ahead, 0) if self.is_decoder else abs(ahead)
        near = count // 2
        span = math.log(self.config.relative_attention_max_distance / near)
        far = near + (np.log(np.maximum(distance, near) / near) / span * (count - near)).astype(int)
        bucket = np.where(distance < near, distance, np.minimum(far, count - 1))
        return bucket if self.is_decoder else bucket + count * (ahead > 0)

    def forward(
        self, x: paddle.Tensor, mask: paddle.Tensor, *cross: paddle.Tensor
    ) -> paddle.Tensor:
        buckets = paddle.to_tensor(self.buckets(x.shape[1]))
        bias = self.distances(buckets).transpose([2, 0, 1]) + mask
        for block in self.block:
            x = block(x, bias, *cross)
        return self.final_layer_norm(x)


class T5(nn.Layer):
    """T5 without dropout. Sublayers have the names that their weights are published under."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.shared = config, nn.Embedding(config.vocab_size, config.d_model)
        self.encoder = Stack(config, config.num_layers, is_decoder=False)
        self.decoder = Stack(config, config.num_decoder_layers or config.num_layers, True)
        if not config.tie_word_embeddings:
            self.lm_head = linear(config.d_model, config.vocab_size)

    def forward(self, ids: paddle.Tensor, labels: paddle.Tensor) -> paddle.Tensor:
        """The mean loss of the labels that are not ignored."""
        padding = (ids == PAD).astype("float32")[:, None, None] * -1e9
        future = paddle.full([labels.shape[1]] * 2, -1e9).triu(1)
        earlier = paddle.concat([paddle.zeros_like(labels[:, :1]), labels[:, :-1].clip(min=PAD)], 1)
        # The embedding is float32 under auto_cast, and would keep the residual stream so.
        source, target = (self.shared(x).astype(self.shared.weight.dtype) for x in (ids, earlier))
        x = self.decoder(target, future, padding, self.encoder(source, padding))
        if self.config.tie_word_embeddings:
            logits = paddle.matmul(x * x.shape[-1] ** -0.5, self.shared.weight, transpose_y=True)
        else:
            logits = self.lm_head(x)
        return F.cross_entropy(logits, labels, reduction="none")[labels != IGNORED].mean()


def model_file(source: str, name: str) -> Path:
    return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))


def load_model(source: str) -> T5:
    settings = json.loads(model_file(source, "config.json").read_bytes())
    config = Config(**{x.name: settings[x.name] for x in fields(Config) if x.name in settings})
    if settings.get("model_type") != "t5" or config.feed_forward_proj not in ("relu", "gated-gelu"):
        raise ValueError(f"{source} is not a T5 with a relu or gated-gelu feed-forward")
    model = T5(config)
    stored = paddle.load(model_file(source, "model.safetensors"), safetensors=True)
    matrices = {f"{path}.weight" for path, x in model.named_sublayers() if isinstance(x, nn.Linear)}
    for path, weight in model.state_dict().items():
        key = path.replace("distances", "block.0.layer.0.SelfAttention.relative_attention_bias")
        if key not in stored:
            raise ValueError(f"the weights of {source} lack {key}")
        # PyTorch keeps a linear layer's weight as [out, in].
        weight.set_value(stored[key].T if path in matrices else stored[key])
    return model


def load_batches(source: str) -> list[list[paddle.Tensor]]:
    tokenizer = Tokenizer.from_buffer(model_file(source, "tokenizer.json").read_bytes())

    def padded(texts: tuple[str, ...], filler: int) -> paddle.Tensor:
        rows = [tokenizer.encode(each).ids for each in texts]
        return paddle.to_tensor([x + [filler] * (max(map(len, rows)) - len(x)) for x in rows])

    return [[*map(padded, zip(*pairs, strict=True), (PAD, IGNORED))] for pairs in BATCHES]


def fine_tuned(
    model: T5, batches: list[list[paddle.Tensor]], steps: int, scale: float, **mixed: object
) -> list[float]:
    """The loss at each step, for a copy of the model. `mixed` are the settings for auto_cast."""
    model = copy.deepcopy(model)
    optimizer = paddle.optimizer.AdamW(1e-4, parameters=model.parameters())
    if mixed:
        paddle.amp.decorate(model, optimizer, **mixed)
    scaler, losses = paddle.amp.GradScaler(bool(mixed), init_loss_scaling=scale), []
    for step in range(steps):
        with paddle.amp.auto_cast(bool(mixed), **mixed):
            loss = model(*batches[step % len(batches)])
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google/flan-t5-small", help="or a folder")
    parser.add_argument("--dtype", choices=["float16", "bfloat16"], default="float16")
    parser.add_argument("--level", choices=["O1", "O2"], default="O2")
    parser.add_argument("--steps", type=int, default=6, help="of fine-tuning, to check the plan")
    parser.add_argument("--output", type=Path, default=Path("diagnosis"), help="a folder")
    options = parser.parse_args()
    try:
        model, batches = load_model(options.model), load_batches(options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {options.model}: {error}")

    mixed = {"dtype": options.dtype, "level": options.level}
    report = paddle.amp.diagnose(model, [lambda b=b: model(*b) for b in batches], **mixed)
    print(report)
    report.save_html(options.output / "report.html")
    report.plan.save(options.output / "plan.json")
    print(f"\nWrote report.html and plan.json in {options.output}.\n")

    if report.verified and options.steps > 0:
        runs = {"float32": {}, options.dtype: mixed, "with the plan": mixed | {"plan": report.plan}}
        scale = math.sqrt(math.prod(report.loss_scale_with_plan))
        for name, settings in runs.items():
            losses = fine_tuned(model, batches, options.steps, scale, **settings)
            print(f"{name:>13} loss:", *(f"{each:6.3f}" for each in losses))


if __name__ == "__main__":
    main()
