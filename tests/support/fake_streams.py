"""Stands in for `torch.cuda`'s streams on the CPU, and fails where a GPU could race or wait.

Work is done at once. Each stream also keeps a vector clock, which says whose work it has waited
for, and each copy that does not block is stamped with the stream that it is in.
"""

import contextlib
import time

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class Race(AssertionError):
    pass


class FakeStream:
    def __init__(self, device, priority=0):
        self.device, self.priority, self.clock = device, priority, {self: 0}

    def record_event(self):
        event = FakeEvent()
        event.record(self)
        return event

    def wait_event(self, event):
        for stream, tick in event.clock.items():
            self.clock[stream] = max(tick, self.clock.get(stream, 0))

    def query(self):
        return True


class FakeEvent:
    def __init__(self, enable_timing=False):
        self.clock, self.is_done = {}, False

    def record(self, stream):
        self.clock, self.seconds = dict(stream.clock), time.perf_counter()

    def query(self):
        return self.is_done

    def synchronize(self):
        self.is_done = True

    def elapsed_time(self, other):
        assert self.is_done and other.is_done, "CUDA refuses events that are not done"
        return 1000 * (other.seconds - self.seconds)


class FakeStreams(TorchFunctionMode):
    Stream, Event = FakeStream, FakeEvent

    def __init__(self):
        super().__init__()
        self.current = FakeStream(torch.device("cpu"))
        self.copies = {}  # By address: the tensor, its stream, its tick, and the streams told of.
        self.pinned = {}

    def current_stream(self, device):
        return self.current

    def set_stream(self, stream):
        self.current = stream

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.is_pinned:
            return args[0].data_ptr() in self.pinned
        if func is torch.Tensor.to and kwargs.get("non_blocking"):
            return self._copied(args[0])
        if func.__name__ not in ("__get__", "data_ptr"):
            for each in tree_leaves(args):
                if isinstance(each, torch.Tensor) and each.data_ptr() in self.copies:
                    self._check_use(*self.copies[each.data_ptr()][1:])
        is_pinned = kwargs.pop("pin_memory", False)
        result = func(*args, **kwargs)
        if is_pinned:
            self.pinned[result.data_ptr()] = result
        return result

    def _copied(self, source):
        if source.data_ptr() not in self.pinned:
            raise Race("a copy from pageable memory blocks")
        copy, stream = source.clone(), self.current
        stream.clock[stream] += 1
        self.copies[copy.data_ptr()] = copy, stream, stream.clock[stream], {stream}
        return copy

    def _check_use(self, stream, tick, users):
        if self.current.clock.get(stream, 0) < tick:
            raise Race("a tensor is used before its copy is known to be done")
        if self.current not in users:
            raise Race("a tensor's memory could be given away while this stream uses it")


@contextlib.contextmanager
def fake_streams(monkeypatch):
    fake = FakeStreams()
    for user in ("core.transfers", "io.loader", "device.streams", "ops.private_methods"):
        monkeypatch.setattr(f"oarlock.{user}.stream_module", lambda device: fake)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda x, stream: fake.copies[x.data_ptr()][3].add(stream)
    )
    with fake:
        yield fake
