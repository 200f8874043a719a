"""What is asked of PyTorch for each kind of accelerator, with stand-ins for its device modules."""

import pytest
import torch

import oarlock as paddle
from oarlock.core import places
from oarlock.device import memory


class Accelerators:
    """Stands in for `torch.cuda` or `torch.xpu`. Its generators are the CPU's kind."""

    def __init__(self, count):
        self.default_generators = [torch.Generator().manual_seed(at) for at in range(count)]
        self.calls = []
        self.peaks = {"allocated": 70, "reserved": 90}

    def is_available(self):
        return bool(self.default_generators)

    is_initialized = is_available

    def init(self):
        pass

    def device_count(self):
        return len(self.default_generators)

    def set_device(self, device):
        self.calls.append(f"set {device}")

    def synchronize(self, device):
        self.calls.append(f"wait {device}")

    def memory_allocated(self, device):
        return 10 + device.index

    def max_memory_allocated(self, device):
        return self.peaks["allocated"]

    def max_memory_reserved(self, device):
        return self.peaks["reserved"]

    def reset_peak_memory_stats(self, device):
        self.peaks = {"allocated": 10, "reserved": 20}


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(places, "_current", None)
    monkeypatch.setattr(memory, "_earlier_peaks", {})
    monkeypatch.delenv("LOCAL_RANK", raising=False)

    def equip(**counts):
        for kind in ("cuda", "xpu", "mps"):
            monkeypatch.setattr(torch, kind, Accelerators(counts.get(kind, 0)))

    return equip


@pytest.mark.parametrize(
    ("counts", "default", "custom"),
    [
        ({}, "cpu", []),
        ({"cuda": 2, "xpu": 1}, "gpu:0", ["intel_gpu"]),
        ({"xpu": 2}, "intel_gpu:0", ["intel_gpu"]),
        ({"mps": 1}, "mps:0", ["mps"]),
    ],
)
def test_an_accelerator_is_the_default(machine, counts, default, custom):
    machine(**counts)
    assert paddle.get_device() == default
    assert repr(paddle.set_device(default)) == f"Place({default})"
    assert paddle.device.get_all_custom_device_type() == custom
    assert paddle.is_compiled_with_custom_device("mps") == ("mps" in counts)
    assert paddle.is_compiled_with_cuda() == ("cuda" in counts)
    assert paddle.device.device_count() == next(iter(counts.values()), 0)
    assert not paddle.is_compiled_with_xpu()


def test_a_name_without_an_index_is_this_process_s_device(machine, monkeypatch):
    machine(cuda=4)
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert paddle.set_device("gpu") == paddle.CUDAPlace(2)
    with paddle.device.device_guard("gpu:3"):
        assert places.torch_device("gpu") == torch.device("cuda", 3)
        paddle.device.cuda.synchronize()
    paddle.device.cuda.synchronize(1)
    assert torch.cuda.calls == [
        *("set cuda:2", "set cuda:3", "wait cuda:3", "set cuda:2", "wait cuda:1")
    ]


@pytest.mark.parametrize(
    ("selected", "rank", "index"), [("3", "1", 3), ("2,1", None, 2), ("2,1", "1", 1), ("", "5", 1)]
)
def test_a_process_has_one_gpu_however_it_asks(machine, monkeypatch, selected, rank, index):
    machine(cuda=4)
    monkeypatch.setenv("FLAGS_selected_gpus", selected)
    if rank is not None:
        monkeypatch.setenv("PADDLE_LOCAL_RANK", rank)
    assert paddle.get_device() == f"gpu:{index}" and torch.cuda.calls == [f"set cuda:{index}"]
    assert paddle.distributed.ParallelEnv().dev_id == index
    paddle.set_device("gpu:0")
    places.move_to_own_device()
    assert paddle.get_device() == f"gpu:{index}"
    paddle.set_device("cpu")
    places.move_to_own_device()
    assert paddle.get_device() == "cpu"


@pytest.mark.parametrize(("selected", "words"), [("2", "sees only"), ("a", "must list numbers")])
def test_a_selected_gpu_must_exist(machine, monkeypatch, selected, words):
    machine(cuda=2)
    monkeypatch.setenv("FLAGS_selected_gpus", selected)
    with pytest.raises(ValueError, match=words):
        paddle.get_device()


def test_xpu_means_kunlun_in_a_name_and_intel_in_pytorch_s_device(machine):
    machine(xpu=2)
    for ask in (lambda: paddle.set_device("xpu:1"), lambda: paddle.XPUPlace(1)):
        with pytest.raises(ValueError, match=r"Kunlun.*intel_gpu"):
            ask()
    place = paddle.set_device(torch.device("xpu", 1))
    assert place == paddle.CustomPlace("intel_gpu", 1) and not place.is_gpu_place()
    assert (place.custom_device_type(), place.custom_device_id()) == ("intel_gpu", 1)


def test_a_missing_device_is_named_beside_those_present(machine):
    machine(mps=1)
    for ask in (paddle.ones([1], device="cpu").cuda, paddle.device.cuda.max_memory_allocated):
        with pytest.raises(ValueError, match=r"'gpu'.*only cpu, mps:0"):
            ask()
    with pytest.raises(ValueError, match="'cpu' is not"):
        paddle.device.memory_allocated("cpu")
    with pytest.raises(ValueError, match="npu"):
        paddle.CustomPlace("npu", 0)
    with pytest.raises(NotImplementedError, match="get_device_name for 'mps:0'"):
        paddle.device.get_device_name()


def test_each_peak_is_reset_alone(machine):
    machine(cuda=2)
    cuda = paddle.device.cuda
    assert [cuda.memory_allocated(each) for each in (None, 1, "gpu:1")] == [10, 11, 11]
    cuda.reset_max_memory_allocated()
    assert (cuda.max_memory_allocated(), cuda.max_memory_reserved()) == (10, 90)
    cuda.reset_max_memory_reserved()
    assert (cuda.max_memory_allocated(), cuda.max_memory_reserved()) == (10, 20)


def test_each_gpu_has_a_generator_of_its_own(machine):
    machine(cuda=2)

    def draw():
        return [torch.rand(2, generator=each).tolist() for each in torch.cuda.default_generators]

    states = paddle.get_cuda_rng_state()
    first = draw()
    with pytest.raises(ValueError, match="2 states"):
        paddle.set_cuda_rng_state(states[:1])
    paddle.set_rng_state(states)
    assert draw() == first and len(paddle.get_rng_state("cpu")) == 1


def test_the_answers_without_an_accelerator_are_paddle_s(same_as_paddle):
    def run(paddle):
        device = paddle.device
        paddle.set_cuda_rng_state(paddle.get_cuda_rng_state())
        return [
            *(device.get_all_device_type(), device.get_all_custom_device_type()),
            *(device.get_available_device(), device.get_available_custom_device()),
            *(device.device_count(), device.cuda.device_count(), device.get_cudnn_version()),
            *(paddle.get_cuda_rng_state(), paddle.is_compiled_with_custom_device("npu")),
            *(paddle.get_device(paddle.ones([1])), paddle.ones([1]).place.is_custom_place()),
        ]

    if paddle.device.device_count():
        pytest.skip("the reference is a CPU build")
    same_as_paddle(run)
