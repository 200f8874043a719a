"""Streams, the loader and the profiler on a real GPU. Elsewhere they are tested on stand-ins."""

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.device import Event, Stream, current_stream, stream_guard
from support.strict_device import never_waiting

pytestmark = pytest.mark.usefixtures("cuda")


def keep_busy(cycles=200_000_000):
    torch.cuda._sleep(cycles)


def test_one_stream_waits_for_another_and_the_host_for_neither():
    x, side = paddle.zeros([1 << 20]), Stream()
    start, end = Event(enable_timing=True), Event(enable_timing=True)
    (x.add_(0) * 1).sum().item()  # Loading a kernel would wait.
    with never_waiting():
        with stream_guard(side):
            start.record()
            keep_busy()
            x.add_(1)
            end.record()
        current_stream().wait_stream(side)
        total = (x * 1).sum()
    assert total.item() == 1 << 20 and start.elapsed_time(end) > 0 and side.query()
    assert side.cuda_stream != paddle.device.cuda.current_stream().cuda_stream


class Numbered(paddle.io.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, at):
        return np.full(1 << 20, at, "float32"), np.array(at)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_stay_whole_while_the_gpu_lags_behind(workers):
    loader, found = paddle.io.DataLoader(Numbered(), batch_size=None, num_workers=workers), []
    with never_waiting():
        for values, label in loader:
            keep_busy(20_000_000)
            found.append(paddle.stack([values.min(), values.max(), label.astype("float32")]))
    assert paddle.stack(found).tolist() == [[at] * 3 for at in range(24)]


def test_the_profiler_charges_kernels_to_their_ops(capsys):
    pytest.importorskip("rich")
    profiler = paddle.profiler
    x = paddle.randn([1024, 1024])
    with profiler.Profiler(on_trace_ready=lambda done: done.summary()) as done:
        for _ in range(10):
            (x @ x).tanh().cpu()
    (root,) = done.profiler_result.get_data().values()
    for name in ("matmul", "tanh", "memcpy"):
        times = [each.device_ns for each in root.descendants() if each.name == name]
        assert len(times) == 10 and np.median(times) > 0, name
    assert "GPU kernels" in capsys.readouterr().out
