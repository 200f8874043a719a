import pytest
import torch

from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.kernels.dropout import draw_kept

CPU = torch.device("cpu")


@pytest.mark.parametrize("rate", [0.0, 0.001, 0.1, 0.5, 1.0])
def test_the_share_dropped_is_the_rate(rate, two_threads):
    count = 1_000_003
    dropped = int((~draw_kept([count], rate, CPU)).sum())
    assert abs(dropped - rate * count) <= 4 * (count * rate * (1 - rate)) ** 0.5


def test_draws_follow_the_seed_and_are_independent():
    first, second = (draw_kept([1 << 20], 0.5, CPU).float() * 2 - 1 for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(draw_kept([1 << 20], 0.5, CPU), first > 0)
    others = [second, *(first.roll(lag) for lag in (1, 2, 16, 64, 256, 1024, CHUNK))]
    assert all(abs(float((first * each).mean())) < 4 / 1024 for each in others)
