"""The order of our calls to CUDA's graphs, with `torch.cuda` replaced. `test_replay.py` has the
rest, and on a GPU runs the real ones."""

import contextlib
import itertools
import threading
import warnings
from types import SimpleNamespace

import pytest
import torch

from oarlock.backends.triton import replay


class Cuda:
    """Notes each call. A capture is on the stream that is current."""

    def __init__(self):
        self.log, self.mode, self.fails = [], 0, False
        self.current, self.graph_pool_handle = self.Stream(None, "main"), itertools.count().__next__
        cuda = self

        class CUDAGraph:
            def capture_begin(self, pool=None, capture_error_mode="global"):
                cuda.log.append(f"begin on {cuda.current.name} in {pool}, {capture_error_mode}")

            def capture_end(self):
                cuda.log.append("end")
                fails, cuda.fails = cuda.fails, False
                if fails:
                    raise RuntimeError("the capture was invalidated")

            def replay(self):
                cuda.log.append(f"replay on {cuda.current.name}")

        self.CUDAGraph = CUDAGraph

    def Stream(self, device, name="side"):
        return SimpleNamespace(
            name=name, wait_stream=lambda x: self.log.append(f"{name} after {x.name}")
        )

    def current_stream(self, device):
        return self.current

    def device(self, device):
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def stream(self, stream):
        usual, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = usual

    def get_sync_debug_mode(self):
        return self.mode

    def set_sync_debug_mode(self, mode):
        self.mode = mode


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    monkeypatch.setattr(replay, "torch", SimpleNamespace(cuda=cuda, zeros=torch.zeros))
    monkeypatch.setattr(
        replay, "stop_allocating_to_pool", lambda _, x: cuda.log.append(f"stop {x}")
    )
    monkeypatch.setattr(replay, "drop_cublas_workspaces", lambda: cuda.log.append("no workspace"))
    return cuda


@pytest.fixture
def graphs(cuda):
    return replay.CudaGraphs(torch.device("cpu"))


def begun(cuda):
    return [each.split(",")[0] for each in cuda.log if each.startswith(("begin", "stop"))]


def test_a_capture_is_aside_and_a_replay_follows_the_last_on_any_stream(cuda, graphs):
    launch = graphs.capture(lambda: cuda.log.append("kernel"))
    with cuda.stream(cuda.Stream(None, "user's")), graphs.turn():
        launch()
    assert cuda.log == [
        *("side after main", "no workspace", "begin on side in 0, thread_local", "kernel", "end"),
        *("no workspace", "main after side", "user's after main", "replay on user's"),
    ]


def test_graphs_share_a_pool_while_one_of_them_lives(cuda, graphs):
    kept = [graphs.capture(list), graphs.capture(list)]
    kept.clear()
    graphs.capture(list)
    assert begun(cuda) == ["begin on side in 0", "begin on side in 0", "begin on side in 1"]


def test_a_ruined_capture_is_cleaned_up_and_its_pool_is_left(cuda, graphs):
    _kept, cuda.fails = graphs.capture(list), True
    with pytest.raises(RuntimeError, match="invalidated"):
        graphs.capture(list)
    graphs.capture(list)
    assert begun(cuda)[2:] == ["stop 0", "begin on side in None", "begin on side in 1"]
    assert cuda.current.name == "main"


def test_a_rehearsal_hears_of_its_own_waits_and_passes_other_warnings_on(cuda, graphs):
    def wait():
        warnings.warn("called a synchronizing CUDA operation (Triggered at ...)", stacklevel=1)

    waits = []
    with pytest.warns(UserWarning) as told, graphs.rehearsal(lambda: waits.append(cuda.mode)):
        wait()
        other = threading.Thread(target=wait)
        other.start()
        other.join()
        warnings.warn("something else", stacklevel=1)
    assert (waits, cuda.mode) == ([1], 0)
    assert [str(each.message) for each in told] == ["something else"]
