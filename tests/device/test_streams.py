"""Streams, events and the loader's copies, against stand-ins that check their order."""

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.core import transfers
from oarlock.core.tensor import wrap
from oarlock.device import Event, Stream, current_stream, set_stream, stream_guard
from support.fake_streams import Race, fake_streams

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")


@pytest.fixture
def streams(monkeypatch):
    with fake_streams(monkeypatch) as fake:
        yield fake


def uploaded(*values):
    return wrap(transfers.pinned_copy(torch.tensor(values)).to("cpu", non_blocking=True))


@pytest.mark.parametrize("by_event", [False, True])
def test_a_tensor_crosses_streams_once_it_is_waited_for_and_recorded(streams, by_event):
    main, side = current_stream(), Stream(priority=1)
    with stream_guard(side):
        assert current_stream() == side != main and side.stream_base.priority == -1
        x, event = uploaded(1.0), Event()
        event.record()
    with pytest.raises(Race, match="before its copy"):
        x + 1
    main.wait_event(event) if by_event else main.wait_stream(side)
    with pytest.raises(Race, match="given away"):
        x + 1
    x._record_stream()
    assert (x + 1).item() == 2


def test_a_constant_is_sent_once_for_each_stream(streams, monkeypatch):
    monkeypatch.setattr(
        transfers, "sent", lambda x, to: transfers.pinned_copy(x).to(to, non_blocking=True)
    )

    def constant():
        return transfers.constant((1.0, 2.0), torch.float32, torch.device("cpu"))

    first = constant()
    with stream_guard(Stream()):
        assert constant().sum() == 3
    assert constant() is first


def test_the_stream_comes_back_after_an_error(streams):
    main, side = current_stream(), Stream()
    with pytest.raises(KeyError), stream_guard(side), stream_guard(None):
        raise KeyError
    assert set_stream(side) == main and current_stream() in {side}


def check_timing():
    start, end = Event(enable_timing=True), Event(enable_timing=True)
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    start.record()
    assert current_stream().record_event(end) is end
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0 and end.query()
    with pytest.raises(ValueError, match="enable_timing=True"):
        start.elapsed_time(Stream().record_event())


def test_events_time_a_device(streams):
    check_timing()


def test_on_the_cpu_streams_order_nothing_and_events_note_the_time():
    check_timing()
    stream = Stream()
    with stream_guard(stream):
        current_stream().wait_stream(stream)
    stream.synchronize()
    assert stream.query() and isinstance(stream.device, paddle.CPUPlace)
    with pytest.raises(ValueError, match="priority must be 1"):
        Stream(priority=0)
    with pytest.raises(ValueError, match="cannot use device 'gpu'"):
        paddle.device.cuda.current_stream()


def test_a_capture_does_not_drop_the_order_of_streams():
    side = Stream()

    def waits(x):
        current_stream().wait_stream(side)
        return x + 1

    with pytest.raises(Exception, match="only while recording"):
        paddle.jit.to_static(waits, full_graph=True)(paddle.ones([1]))


class Images(paddle.io.Dataset):
    """Each image is large enough for shared memory, and each label is not."""

    def __init__(self, failing=None):
        self.failing, self.image = failing, np.empty(1 << 15, "float32")

    def __len__(self):
        return 4

    def __getitem__(self, at):
        if at == self.failing:
            raise KeyError("no such image")
        self.image[:] = at  # One buffer, written again for each sample.
        return {"image": self.image, "label": np.array(at), "name": str(at)}


@pytest.mark.parametrize(
    ("options", "ahead"),
    [({}, 0), ({"num_workers": 1}, 1), ({"num_workers": 1, "use_buffer_reader": False}, 0)],
)
def test_batches_travel_beside_the_step(streams, options, ahead):
    batches, main = [], streams.current
    for at, batch in enumerate(paddle.io.DataLoader(Images(), batch_size=None, **options)):
        assert len(streams.copies) == 2 * min(at + 1 + ahead, 4)
        (copying,) = {stream for _, stream, _, _ in streams.copies.values()}
        # The step waits for its own batch alone, and a copy for no step.
        assert main.clock[copying] == 2 * (at + 1) and main not in copying.clock
        batches.append(batch)
    assert len(streams.pinned) == 8, "each array is copied once on the host"
    for at, batch in enumerate(batches):
        assert (batch["image"] == batch["label"]).all() and batch["name"] == str(at)


def test_an_error_that_was_read_ahead_waits_for_its_turn(streams):
    batches = iter(paddle.io.DataLoader(Images(failing=1), num_workers=1))
    assert next(batches)["label"].tolist() == [0]
    with pytest.raises(KeyError, match="no such image"):
        next(batches)
    assert next(batches, None) is None
