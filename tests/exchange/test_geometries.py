"""Random windows, resizings and indices at unknown sizes, through a file in each direction."""

import random
import re

import numpy as np
import pytest

import oarlock as paddle
from exchange.running import export_call, run_model
from ops.harness import evaluate
from ops.test_cases import assert_close
from support.real_paddle import RealPaddleError

LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
MODES = {1: ["linear"], 2: ["bilinear", "bicubic", "nearest", "area"], 3: ["trilinear"]}
BOUNDS = ("", "1", "-2", "99", "-99", "n", "n - 4")


def drawn_call(draw, rank, layout):
    def some(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    def flag():
        return draw.random() < 0.5

    def item():
        bounds = ":".join(draw.choices(BOUNDS, k=2))
        return draw.choice([bounds, f"{bounds}:2", "::-1", "0", "-1", "n", "-n", "None", ":"])

    padding = draw.choice([some(0, 1), some(0, 1) + some(0, 1), "SAME", "VALID"])
    window, where = f"{some(2, 3)}, {some(1, 2, 3)}, {padding!r}", f"data_format={layout!r}"
    gaps = 1 if padding == "SAME" else some(1, 2)
    geometry = f"stride={some(1, 2)}, padding={padding!r}, dilation={gaps}, groups=2, {where}"
    mode = draw.choice(MODES[rank])
    corners = f"align_corners={flag()}, align_mode={int(flag())}, " * ("l" in mode or "c" in mode)
    sizes = [f"size={some(1, 4, 15)}", f"scale_factor={some(0.5, 0.7, 1.5, 2.0)}"]
    sizes += [f"size=[paddle.shape(x)[2] + n] * {rank}"]
    resizing = f"{draw.choice(sizes)}, mode={mode!r}, {corners}{where.replace('L', 'W')}"
    first = "x" if layout[1] == "C" else "x.moveaxis(-1, 1)"
    index = ", ".join(item() for _ in range(rank + 1))
    pad_mode = draw.choice(["constant", "reflect", "replicate", "circular"])
    return draw.choice(
        [
            f"F.conv{rank}d(x, w, {geometry})",
            f"F.conv{rank}d_transpose(x, w, {geometry})",
            f"F.max_pool{rank}d({first}, {window}, ceil_mode={flag() and padding != 'VALID'})",
            f"F.avg_pool{rank}d({first}, {window}, exclusive={flag()})",
            f"F.adaptive_{draw.choice(['avg', 'max'])}_pool{rank}d({first}, {some(1, 2, 3, 5)})",
            f"F.interpolate(x, {resizing})",
            f"F.pad(x, {some(0, 1, 2) + some(0, 1, 2)}, {pad_mode!r}, 1.5, {where})",
            f"F.group_norm(F.batch_norm(x, v, v * v, v, v, {where}), 2, 1e-5, v, v, {where})",
            f"x[{index}]",
            f"x[:, {draw.choice(['i', 'i, i', 'i[None]', '..., i', 'i, None, -1'])}]",
            f"paddle.static.setitem(x * 1, np.s_[{index}], 2.5)",
        ]
    )


def drawn_case(seed):
    draw, normal = random.Random(seed), np.random.default_rng(seed).standard_normal
    rank, is_last = draw.choice([1, 2, 2, 3]), draw.random() < 0.3
    cells = [draw.randrange(7, 12) for _ in range(rank)]
    shape, unknown = ([3, *n, 4] if is_last else [3, 4, *n] for n in (cells, [-1] * rank))
    arrays = {"x": normal(shape, "float32"), "w": normal([4, 2, *[3] * rank], "float32")}
    arrays |= {"v": normal(4, "float32"), "n": np.array(2), "i": np.int64([2, -1, 0])}
    call = drawn_call(draw, rank, LAYOUTS[rank][is_last])
    used = {name: each for name, each in arrays.items() if re.search(rf"\b{name}\b", call)}
    return call, used, {"x": [-1, *unknown[1:]]}


def assert_eagers(found, call, arrays):
    ((_, expected),), _ = evaluate(paddle, call, arrays, [])
    assert_close(found[0][1], expected, 1e-4, call)


@pytest.mark.parametrize("seed", range(90))
def test_what_we_write_means_the_same_in_paddle(seed, tmp_path, real_paddle):
    (call, arrays, shapes), prefix = drawn_case(seed), str(tmp_path / "model")
    export_call(paddle, call, arrays, prefix, slice(None), True, shapes)
    assert_eagers(run_model(paddle, prefix, arrays), call, arrays)
    assert_eagers(real_paddle(run_model, prefix, arrays), call, arrays)


@pytest.mark.parametrize("seed", range(50))
def test_what_paddle_writes_means_the_same_here(seed, tmp_path, real_paddle):
    (call, arrays, shapes), prefix = drawn_case(seed), str(tmp_path / "model")
    try:
        real_paddle(export_call, call, arrays, prefix, slice(None), True, shapes)
        assert_eagers(real_paddle(run_model, prefix, arrays), call, arrays)
    except (RealPaddleError, AssertionError):
        pytest.skip("Paddle's own export of it fails, or differs from its eager result")
    assert_eagers(run_model(paddle, prefix, arrays), call, arrays)
