"""Trains a reader of digits on images that it draws, exports it, and serves it in two ways.

The predictor runs a copy that is converted to half precision. ONNX Runtime runs the float32 model.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import inference, nn

# Five rows of three dots for each digit.
FONT = """
### .#. ### ### #.# ### ### ### ### ###
#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#
#.# .#. ### ### ### ### ### .#. ### ###
#.# .#. #.. ..# ..# ..# #.# .#. #.# ..#
### ### ### ### ..# ### ### .#. ### ###
"""
DOTS = np.array(
    [[[x == "#" for x in part] for part in line.split()] for line in FONT.split("\n")[1:-1]]
)
HEIGHT, DOT, PITCH, STRIDE = 16, 2, 12, 4
BLANK, BATCH, MOST_DIGITS = 10, 32, 5


def draw(digits: Sequence[int], rng: np.random.Generator, room: int = 0) -> np.ndarray:
    """A noisy [1, HEIGHT, width] image, with room for at least `room` digits."""
    image, left = np.zeros((HEIGHT, PITCH * max(room, len(digits)) + STRIDE)), 0
    for digit in digits:
        glyph = np.kron(DOTS[:, digit], np.ones((DOT, DOT))) * rng.uniform(0.7, 1)
        top, left = rng.integers(1, 6), left + rng.integers(3, 7)
        image[top : top + 5 * DOT, left : left + 3 * DOT] = glyph
        left += 3 * DOT
    return (image + rng.normal(0, 0.1, image.shape)).astype("float32")[None]


class Reader(nn.Layer):
    """Scores each digit, and a blank, at every fourth column of an image of any width."""

    def __init__(self) -> None:
        super().__init__()

        def stage(before: int, after: int, stride: int) -> nn.Layer:
            convolution = nn.Conv2D(before, after, 3, stride, padding=1, bias_attr=False)
            return nn.Sequential(convolution, nn.BatchNorm2D(after), nn.ReLU())

        self.features = nn.Sequential(stage(1, 16, 2), stage(16, 32, 2), stage(32, 32, 1))
        self.head = nn.Linear(32 * HEIGHT // STRIDE, BLANK + 1)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.features(image).flatten(1, 2).transpose([0, 2, 1]))


def trained(steps: int, rng: np.random.Generator) -> Reader:
    reader = Reader()
    rate = paddle.optimizer.lr.CosineAnnealingDecay(1e-2, steps)
    optimizer = paddle.optimizer.AdamW(rate, parameters=reader.parameters())
    for step in range(1, steps + 1):
        labels = rng.integers(10, size=(BATCH, MOST_DIGITS), dtype="int32")
        lengths = rng.integers(1, MOST_DIGITS + 1, size=BATCH)
        images = [
            draw(x[:count], rng, MOST_DIGITS) for x, count in zip(labels, lengths, strict=True)
        ]
        scores = reader(paddle.to_tensor(np.stack(images))).transpose([1, 0, 2])
        columns = paddle.full([BATCH], scores.shape[0], "int64")
        loss = F.ctc_loss(
            scores, paddle.to_tensor(labels), columns, paddle.to_tensor(lengths), BLANK
        )
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    reader.eval()
    return reader


def exported(
    reader: Reader, folder: Path, rng: np.random.Generator
) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Writes the model's files, and returns a function for each engine that serves them."""
    spec = [paddle.static.InputSpec([None, 1, HEIGHT, None], "float32", "image")]
    paddle.jit.save(reader, str(folder / "reader"), spec)
    paddle.onnx.export(reader, str(folder / "reader"), spec)

    half_files = folder / "half.json", folder / "half.pdiparams"
    report = inference.convert_to_mixed_precision(
        folder / "reader.json",
        folder / "reader.pdiparams",
        *half_files,
        inference.PrecisionType.Half,
        inference.PlaceType.CPU,
        sample_inputs=[[draw(rng.permutation(10), rng)[None]] for _ in range(2)],
    )
    print(report)

    predictor = inference.create_predictor(inference.Config(*half_files))
    session = onnxruntime.InferenceSession(
        folder / "reader.onnx", providers=["CPUExecutionProvider"]
    )
    return {
        "the predictor, in float16": lambda images: predictor.run([images])[0].numpy(),
        "ONNX Runtime": lambda images: session.run(None, {"image": images})[0],
    }


def decoded(scores: np.ndarray) -> str:
    """The best class of each column, without repeats, and then without blanks."""
    return "".join(str(x) for x, _ in itertools.groupby(scores.argmax(-1)) if x != BLANK)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", default="3141592653", help="the digits to draw and read")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--folder", type=Path, help="where to keep the models")
    arguments = parser.parse_args(argv)
    if not arguments.text.isdecimal() or arguments.steps < 1:
        parser.error("--text takes digits, and --steps a positive number")

    paddle.seed(0)
    rng = np.random.default_rng(0)
    reader = trained(arguments.steps, rng)
    with tempfile.TemporaryDirectory() as scratch:
        engines = exported(reader, arguments.folder or Path(scratch), rng)
    image = draw([*map(int, arguments.text)], rng)
    print(*("".join("#" if x > 0.4 else " " for x in row) for row in image[0, ::DOT]), sep="\n")
    for name, scores_of in engines.items():
        print(f"Read by {name}: {decoded(scores_of(image[None])[0])}")


if __name__ == "__main__":
    main()
