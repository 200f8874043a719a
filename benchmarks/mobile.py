"""ResNet, MobileNetV3, and networks shaped as PP-OCRv5's text detector and reader are in training.

Each is written once, in the names of `vocabulary`, which `v` stands for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from benchmarks import workloads as w

# A block's window, inner and outer channels and stride, and whether it excites and uses hardswish.
_MOBILENET_BLOCKS = (
    (3, 16, 16, 1, False, False),
    (3, 64, 24, 2, False, False),
    (3, 72, 24, 1, False, False),
    (5, 72, 40, 2, True, False),
    *[(5, 120, 40, 1, True, False)] * 2,
    (3, 240, 80, 2, False, True),
    (3, 200, 80, 1, False, True),
    *[(3, 184, 80, 1, False, True)] * 2,
    (3, 480, 112, 1, True, True),
    (3, 672, 112, 1, True, True),
    (5, 672, 160, 2, True, True),
    *[(5, 960, 160, 1, True, True)] * 2,
)
# For each stage, each block's window, channels and stride, and whether it excites.
_DETECTOR_STAGES = (
    ((3, 32, 1, False), (3, 48, 2, False), (3, 48, 1, False)),
    ((3, 96, 2, False), (3, 96, 1, False)),
    ((3, 192, 2, False), *[(5, 192, 1, False)] * 4),
    ((5, 384, 2, True), (5, 384, 1, True), *[(5, 384, 1, False)] * 2),
)
_READER_STAGES = (
    ((3, 32, 1, False), *[(3, 64, 1, False)] * 2),
    ((3, 128, (2, 1), False), (3, 128, 1, False)),
    ((3, 240, (1, 2), False), *[(5, 240, 1, False)] * 4),
    ((5, 480, (2, 1), True), (5, 480, 1, True), (5, 480, (2, 1), False), (5, 480, 1, False)),
)
_BRANCHES, _STEM = 4, 16


def _normed(
    v: Any, inputs: int, outputs: int, window: Any, stride: Any = 1, groups: int = 1
) -> Any:
    padding = window // 2 if isinstance(window, int) else tuple(each // 2 for each in window)
    convolve = v.Conv(inputs, outputs, window, stride, padding, groups=groups, bias=False)
    return v.nn.Sequential(convolve, v.BatchNorm(outputs))


def _residual(v: Any, *layers: Any) -> Any:
    class Residual(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.body = v.nn.Sequential(*layers)

        def forward(self, x: Any) -> Any:
            return x + self.body(x)

    return Residual()


def _excitation(v: Any, channels: int, inner: int) -> Any:
    class Excitation(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            squeeze, excite = v.Conv(channels, inner, 1), v.Conv(inner, channels, 1)
            self.gate = v.nn.Sequential(squeeze, v.nn.ReLU(), excite, v.nn.Hardsigmoid())

        def forward(self, x: Any) -> Any:
            return x * self.gate(v.F.adaptive_avg_pool2d(x, 1))

    return Excitation()


def resnet(v: Any, stages: Sequence[int]) -> Any:
    """With bottlenecks, so many in each stage. ResNet-50 has 3, 4, 6 and 3."""
    nn = v.nn

    class Bottleneck(v.Layer):
        def __init__(self, inputs: int, inner: int, stride: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                *(_normed(v, inputs, inner, 1), nn.ReLU()),
                *(_normed(v, inner, inner, 3, stride), nn.ReLU()),
                _normed(v, inner, 4 * inner, 1),
            )
            fits = inputs == 4 * inner
            self.shortcut = nn.Identity() if fits else _normed(v, inputs, 4 * inner, 1, stride)

        def forward(self, x: Any) -> Any:
            return v.F.relu(self.body(x) + self.shortcut(x))

    blocks, inputs = [], 64
    for stage, count in enumerate(stages):
        for at in range(count):
            blocks.append(Bottleneck(inputs, 64 << stage, 2 if stage and not at else 1))
            inputs = 256 << stage

    class ResNet(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.stem, self.body = _normed(v, 3, 64, 7, 2), nn.Sequential(*blocks)
            self.head = nn.Sequential(nn.Flatten(), nn.Linear(inputs, w.MOBILENET_CLASSES))

        def forward(self, x: Any) -> Any:
            x = self.body(v.F.max_pool2d(v.F.relu(self.stem(x)), 3, 2, 1))
            return self.head(v.F.adaptive_avg_pool2d(x, 1))

    return ResNet()


def mobilenet(v: Any) -> Any:
    """The large one, without its dropout."""
    nn, inputs = v.nn, _STEM
    layers = [_normed(v, 3, inputs, 3, 2), nn.Hardswish()]
    for window, inner, outputs, stride, excites, is_hard in _MOBILENET_BLOCKS:
        activation = nn.Hardswish if is_hard else nn.ReLU
        block = [_normed(v, inputs, inner, 1), activation()] if inner != inputs else []
        block += [_normed(v, inner, inner, window, stride, inner), activation()]
        block += [_excitation(v, inner, -(-inner // 32) * 8)] if excites else []
        block += [_normed(v, inner, outputs, 1)]
        layers += [_residual(v, *block)] if (inputs, stride) == (outputs, 1) else block
        inputs = outputs

    class MobileNet(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.body = nn.Sequential(*layers, _normed(v, inputs, 960, 1), nn.Hardswish())
            hidden, last = nn.Linear(960, 1280), nn.Linear(1280, w.MOBILENET_CLASSES)
            self.head = nn.Sequential(nn.Flatten(), hidden, nn.Hardswish(), last)

        def forward(self, x: Any) -> Any:
            return self.head(v.F.adaptive_avg_pool2d(self.body(x), 1))

        def loss(self, logits: Any, labels: Any) -> Any:
            return v.F.cross_entropy(logits, labels)

    return MobileNet()


def _stages(v: Any, stages: Any) -> list[Any]:
    """PP-LCNetV3. Each convolution trains as parallel branches, which export folds into one."""

    class Affine(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.scale, self.shift = v.number(1.0), v.number(0.0)

        def forward(self, x: Any) -> Any:
            return self.scale * x + self.shift

    class Branches(v.Layer):
        def __init__(
            self, inputs: int, outputs: int, window: int, stride: Any, groups: int
        ) -> None:
            super().__init__()
            windows = [1] * (window > 1) + [window] * _BRANCHES
            branches = [v.BatchNorm(inputs)] if (inputs, stride) == (outputs, 1) else []
            branches += [_normed(v, inputs, outputs, each, stride, groups) for each in windows]
            self.branches = v.List(branches)
            activation = () if stride == 2 else (v.nn.Hardswish(), Affine())
            self.end = v.nn.Sequential(Affine(), *activation)

        def forward(self, x: Any) -> Any:
            return self.end(sum(each(x) for each in self.branches))

    built, inputs = [], _STEM
    for stage in stages:
        layers = [] if built else [_normed(v, 3, _STEM, 3, 2)]
        for window, outputs, stride, excites in stage:
            layers += [Branches(inputs, inputs, window, stride, inputs)]
            layers += [_excitation(v, inputs, inputs // 4)] if excites else []
            layers += [Branches(inputs, outputs, 1, 1, 1)]
            inputs = outputs
        built.append(v.nn.Sequential(*layers))
    return built


def detector(v: Any) -> Any:
    """A feature pyramid, and the two heads of differentiable binarisation."""
    nn, F, width = v.nn, v.F, 96

    def excited(inputs: int, outputs: int, window: int) -> Any:
        convolve = v.Conv(inputs, outputs, window, 1, window // 2, bias=False)
        return nn.Sequential(convolve, _residual(v, _excitation(v, outputs, outputs // 4)))

    def head() -> Any:
        inner = width // 4
        doubled = v.ConvTranspose(inner, inner, 2, 2), v.BatchNorm(inner), nn.ReLU()
        last = v.ConvTranspose(inner, 1, 2, 2), nn.Sigmoid()
        return nn.Sequential(_normed(v, width, inner, 3), nn.ReLU(), *doubled, *last)

    class Detector(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.stages = v.List(_stages(v, _DETECTOR_STAGES))
            self.sides = v.List(
                nn.Sequential(v.Conv(stage[-1][1], narrow, 1), excited(narrow, width, 1))
                for stage, narrow in zip(_DETECTOR_STAGES, (12, 18, 42, 360), strict=True)
            )
            self.exits = v.List(excited(width, width // 4, 3) for _ in _DETECTOR_STAGES)
            self.text, self.threshold = head(), head()

        def forward(self, x: Any) -> Any:
            levels = []
            for stage, side in zip(self.stages, self.sides, strict=True):
                x = stage(x)
                levels.append(side(x))
            for at in reversed(range(len(levels) - 1)):
                levels[at] = levels[at] + F.interpolate(levels[at + 1], scale_factor=2)
            maps = [layer(level) for layer, level in zip(self.exits, levels, strict=True)]
            maps[1:] = [F.interpolate(maps[at], scale_factor=2**at) for at in range(1, len(maps))]
            joined = v.join(maps[::-1])
            return self.text(joined), self.threshold(joined)

        def loss(self, maps: Any, truth: Any) -> Any:
            def dice(guess: Any) -> Any:
                return 1 - 2 * (guess * truth).mean() / (guess.mean() + truth.mean())

            text, threshold = maps
            binary = F.sigmoid(50 * (text - threshold))
            return 5 * dice(text) + dice(binary) + 10 * (threshold - truth).abs().mean()

    return Detector()


def reader(v: Any) -> Any:
    """Two blocks of attention over the columns, and the CTC head. It has no second, guiding
    head."""
    nn, width, heads, channels = v.nn, 120, 8, _READER_STAGES[-1][-1][1]

    class Swish(v.Layer):
        def forward(self, x: Any) -> Any:
            return v.F.silu(x)

    class Attention(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

        def forward(self, x: Any) -> Any:
            qkv = self.qkv(x).reshape([*x.shape[:2], 3, heads, -1])
            query, key, value = v.permute(qkv, [2, 0, 3, 1, 4]).unbind(0)
            scores = (query * (width // heads) ** -0.5) @ v.permute(key, [0, 1, 3, 2])
            return self.out(v.permute(v.F.softmax(scores, -1) @ value, [0, 2, 1, 3]).flatten(2))

    def block() -> Any:
        attend = _residual(v, nn.LayerNorm(width), Attention())
        mix = nn.LayerNorm(width), nn.Linear(width, 2 * width), Swish(), nn.Linear(2 * width, width)
        return nn.Sequential(attend, _residual(v, *mix))

    def narrowing(inputs: int) -> Any:
        first, second = (
            _normed(v, inputs, channels // 8, (1, 3)),
            _normed(v, channels // 8, width, 1),
        )
        return nn.Sequential(first, Swish(), second, Swish())

    class Reader(v.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.body, self.entry = nn.Sequential(*_stages(v, _READER_STAGES)), narrowing(channels)
            self.blocks = nn.Sequential(block(), block(), nn.LayerNorm(width))
            self.widening = nn.Sequential(_normed(v, width, channels, 1), Swish())
            self.exit, self.head = narrowing(2 * channels), nn.Linear(width, w.READER_CHARACTERS)

        def forward(self, x: Any) -> Any:
            x = v.F.adaptive_avg_pool2d(self.body(x), [1, x.shape[-1] // 8])
            columns = self.blocks(v.permute(self.entry(x).flatten(2), [0, 2, 1]))
            mixed = self.widening(v.permute(columns, [0, 2, 1]).unsqueeze(2))
            return self.head(v.permute(self.exit(v.join([x, mixed])).flatten(2), [0, 2, 1]))

        def loss(self, logits: Any, labels: Any) -> Any:
            return v.ctc_loss(logits, labels)

    return Reader()


NETWORKS = {"mobilenet": mobilenet, "detector": detector, "reader": reader}
