"""The parts of `make bench-gpu`. With `DEVICE=cpu` that command runs them all together."""

import pytest
import torch

import oarlock as paddle
from benchmarks.gpu import contenders, report
from benchmarks.gpu.contenders import COPY, FORMATS, OURS, PEER
from benchmarks.gpu.heats import Figures, Heat
from benchmarks.gpu.workloads import FULL, TINY
from support.fusing import flags

GPT = "GPT-2 small"


@pytest.mark.parametrize(("name", "millions"), [("ResNet-50", 25.557), (GPT, 124.476)])
def test_both_sides_train_the_published_model(name, millions):
    with torch.device("meta"), paddle.device.device_guard("meta"):
        theirs, ours = FULL[name].in_torch(torch), FULL[name].in_paddle(paddle)
    counts = (
        sum(each.numel() for each in theirs.parameters()),
        sum(int(each.size) for each in ours.parameters() if not each.stop_gradient),
    )
    assert counts[0] == counts[1] == pytest.approx(millions * 1e6, abs=1000)


def test_the_bytes_of_an_update_are_counted():
    with flags(use_triton_kernels=False):
        update = contenders.Update(TINY[GPT], "float32", "float32")
    weights = update.step.__self__._parameter_list
    # Gradient 3 x 2, weight 2 x 2, master and moments 3 x 2 x 4. Norms have no master, but 4 bytes.
    expected = sum(each.size * (34 if each.dtype.itemsize == 2 else 36) + 16 for each in weights)
    assert update.moved_bytes == expected


def test_figures_are_judged_and_gaps_are_owned_up_to():
    update = next(iter(FORMATS))
    results = {
        (GPT, PEER): Figures(first_step=40, peak_bytes=10, turns=[0.012]),
        (GPT, OURS): Figures(first_step=30, peak_bytes=6, turns=[0.01], remarks=["fell back"]),
        (GPT, update): Figures(moved_bytes=9, turns=[1]),
        (GPT, COPY): Figures(moved_bytes=5, turns=[0.5]),
        (report.LARGE_BATCH, OURS): Figures(turns=[0.1], failure="a loss of nan"),
    }
    text = "\n".join(report.report(FULL, results))
    for expected in (
        *("1.200 | at least 1.1: met", "0.600 | at most 0.7: met", "0.900 | at least 0.8: met"),
        *("0.750 | at most 0.5: **missed**", "second | not measured", "fell back", "of nan"),
    ):
        assert expected in text


@pytest.mark.on_request
def test_a_contender_fails_alone(device):
    broken, sound = Figures(), Figures()
    Heat(paddle.get_device(), 2, 0.01).run([(None, COPY, broken), (TINY[GPT], COPY, sound)], 100)
    assert "AttributeError" in broken.failure and len(sound.turns) == 2
