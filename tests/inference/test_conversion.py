import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.exchange import read_model
from oarlock.inference import PlaceType, PrecisionType, convert_to_mixed_precision
from oarlock.inference.engine import Engine
from support.serving import eager, predictor_of, saved, served, small_convnet


def converted(files, precision=PrecisionType.Half, **options):
    mixed = [each.replace("model.", "mixed.") for each in files]
    return mixed, convert_to_mixed_precision(*files, *mixed, precision, PlaceType.CPU, **options)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def half_weights(files):
    return sum(each.dtype == paddle.float16 for each in read_model(*files).state)


class Between(nn.Layer):
    """A function, between two layers that are safe in half precision."""

    def __init__(self, function):
        super().__init__()
        self.first, self.function, self.last = nn.Linear(16, 16), function, nn.Linear(16, 4)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def overflowing(x):
    large = x.scale(1000)
    return large * paddle.rsqrt((large * large).mean(-1, keepdim=True))


def cancelling(x):
    return x.scale(bias=1000).scale(bias=-1000)


def overflowing_in_a_loop(x):
    def body(count, x):
        return count + 1, overflowing(x @ paddle.eye(16))

    return paddle.static.nn.while_loop(lambda n, x: n < 3, body, [paddle.zeros([], "int64"), x])[1]


@pytest.fixture
def x(rng):
    return rng.standard_normal((8, 16), "float32")


@pytest.mark.parametrize(
    ("precision", "most"), [(PrecisionType.Half, 2e-3), (PrecisionType.Bfloat16, 2e-2)]
)
def test_weights_are_stored_narrow_and_any_size_still_runs(tmp_path, rng, precision, most):
    layer = nn.Sequential(small_convnet(), nn.Conv2D(4, 256, 3))
    files = saved(layer, tmp_path, [None, 3, None, None])
    mixed, report = converted(files, precision)
    assert report is None and os.path.getsize(mixed[1]) < 0.55 * os.path.getsize(files[1])
    predictor, x = predictor_of(mixed), rng.standard_normal((2, 3, 20, 30), "float32")
    for _ in range(3):  # The last run is fused.
        found = served(predictor, x)
        assert found.dtype == np.float32 and most / 50 < error(found, eager(layer, x)) < most


def test_inputs_and_outputs_can_be_half_and_paddle_reads_the_file(tmp_path, x, real_paddle):
    def types(paddle, prefix):
        program = paddle.jit.load(prefix).program()
        return sorted({each.dtype.name for each in program.global_block().all_parameters()})

    layer = Between(paddle.tanh)
    mixed, _ = converted(saved(layer, tmp_path, [None, 16]), keep_io_types=False)
    found = served(predictor_of(mixed), x.astype("float16"))
    assert found.dtype == np.float16 and error(found, eager(layer, x)) < 3e-3
    assert real_paddle(types, str(tmp_path / "mixed")) == ["FLOAT16"]


def test_a_file_of_paddles_still_takes_sizes_that_it_did_not_declare(tmp_path, rng, real_paddle):
    def export(paddle, prefix):
        layer = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.AdaptiveAvgPool2D(2))
        paddle.jit.save(layer, prefix, [paddle.static.InputSpec([1, 3, 10, 10])])

    real_paddle(export, str(tmp_path / "model"))
    files = [str(tmp_path / f"model.{suffix}") for suffix in ("json", "pdiparams")]
    x = rng.standard_normal((3, 3, 7, 21), "float32")
    found, expected = (served(predictor_of(each), x) for each in (converted(files)[0], files))
    assert 0 < error(found, expected) < 3e-3


def test_the_lists_decide(tmp_path, x):
    layer = Between(cancelling)
    files = saved(layer, tmp_path, [None, 16])

    def error_with(**lists):
        return error(served(predictor_of(converted(files, **lists)[0]), x), eager(layer, x))

    assert error_with(black_list={"pd_op.scale"}) < 3e-3 < 0.05 < error_with()
    files = saved(layer := Between(lambda x: x.scale(20).exp().log1p()), tmp_path, [None, 16])
    assert error_with(black_list={"exp"}) < 3e-3
    assert not np.isfinite(error_with(black_list={"scale"}, white_list={"exp"}))


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (overflowing, "forward_overflow"),
        (overflowing_in_a_loop, "forward_overflow"),
        (cancelling, "precision_loss"),
    ],
)
def test_samples_keep_only_the_ops_that_need_float32(tmp_path, x, function, kind):
    layer = Between(function)
    mixed, report = converted(saved(layer, tmp_path, [None, 16]), sample_inputs=[[x], {"x": x[:2]}])
    (plain,), predictor = report.plain_errors.values(), predictor_of(mixed)
    measured = max(error(served(predictor, each), eager(layer, each)) for each in (x, x[:2]))
    assert plain > 0.05 and report.error == pytest.approx(measured, rel=0.01) and measured < 3e-3
    assert half_weights(mixed) == 4 and 0 < len(report.kept) <= 6
    assert (report.findings[0].kind, os.path.basename(report.findings[0].file)) == (
        kind,
        "test_conversion.py",
    )
    assert report.kept[0] in str(report)


def test_samples_run_on_the_cpu_whatever_the_current_device(tmp_path, x):
    files = saved(Between(lambda h: h + paddle.ones_like(h) + paddle.ones([1])), tmp_path, [4, 16])
    with paddle.device.device_guard("meta"):
        _, report = converted(files, sample_inputs=[[x[:4]]])
    assert 0 < report.error < 3e-3


def test_a_healthy_model_keeps_nothing(tmp_path, x):
    _, report = converted(saved(Between(paddle.tanh), tmp_path, [None, 16]), sample_inputs=[[x]])
    assert (report.kept, report.findings) == ([], []) and 0 < report.error < 3e-3


def test_a_tight_tolerance_is_met_or_reported(tmp_path, x):
    layer = Between(paddle.tanh)
    files = saved(layer, tmp_path, [None, 16])
    mixed, report = converted(files, sample_inputs=[[x]], tolerance=1e-6)
    assert report.error <= 1e-6 and error(served(predictor_of(mixed), x), eager(layer, x)) < 1e-6
    with pytest.warns(OarlockWarning, match="above the tolerance"):
        converted(files, keep_io_types=False, sample_inputs=[[x]], tolerance=1e-6)


def test_a_model_that_overflows_by_itself_is_named(tmp_path, x):
    files = saved(Between(lambda h: (h.abs() * 1e3).exp()), tmp_path, [None, 16])
    with pytest.warns(OarlockWarning, match="even before it is converted"):
        converted(files, sample_inputs=[[x]])


def test_a_weight_beyond_the_range_stays_wide_without_samples(tmp_path, x):
    layer = nn.Linear(16, 4)
    layer.weight.set_value(layer.weight * 1e6)
    mixed, _ = converted(saved(layer, tmp_path, [None, 16]))
    assert error(served(predictor_of(mixed), x), eager(layer, x)) < 1e-3


def test_bad_arguments_write_nothing(tmp_path, x):
    files = saved(Between(paddle.tanh), tmp_path, [None, 16])
    for options, kind, message in [
        ({"precision": PrecisionType.Int8}, NotImplementedError, "int8"),
        ({"precision": PrecisionType.Float32}, ValueError, "Half or"),
        ({"sample_inputs": [x]}, ValueError, r"a list or a dict of \['x'\]"),
        ({"sample_inputs": [[x[:, :3]]]}, ValueError, r"has shape \[8, 3\]"),
        ({"tolerance": 0.1}, ValueError, "needs sample_inputs"),
    ]:
        with pytest.raises(kind, match=message):
            converted(files, **options)
    assert not list(tmp_path.glob("mixed*"))


def test_samples_never_set_the_shared_generator_back(tmp_path, x, monkeypatch):
    class Noisy(nn.Layer):
        def forward(self, x):
            return x + paddle.rand(paddle.shape(x))

    def run(self, *arguments, run=Engine.run):
        theirs.append(pool.submit(lambda: float(paddle.rand([], "float64"))).result())
        return run(self, *arguments)

    files, theirs = saved(Noisy(), tmp_path, list(x.shape)), []
    halves = tmp_path / "half.json", tmp_path / "half.pdiparams"
    monkeypatch.setattr(Engine, "run", run)
    with ThreadPoolExecutor(1) as pool:
        report = convert_to_mixed_precision(
            *files, *halves, PrecisionType.Half, PlaceType.CPU, sample_inputs=[[x]]
        )
    assert report.error < 0.01 and len(set(theirs)) == len(theirs) > 1
