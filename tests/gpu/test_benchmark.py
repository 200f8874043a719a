import pytest

from benchmarks import gpu
from oarlock.core import flags
from oarlock.core.places import device_label


@pytest.fixture(autouse=True)
def without_compilers(device, monkeypatch):
    monkeypatch.delitem(gpu.CONTENDERS, "`torch.compile`")
    monkeypatch.setattr(flags.USE_TRITON, "value", False)


def test_it_reports_every_contender_and_owns_up_to_slow_paths(device, capsys):
    gpu.main(["--device", device_label(device), "--tiny"])
    text = capsys.readouterr().out
    assert all(f"| {name} |" in text for name in (*gpu.CONTENDERS, "Copy"))
    assert "`FLAGS_use_triton_kernels` was off" in text


def test_the_bytes_of_a_step_are_counted():
    step, moved = gpu.optimizer_step(gpu.TINY, "float32", "float32")
    weights = step.__self__._parameter_list
    # Gradient 3 x 2, weight 2 x 2, master and moments 3 x 2 x 4. Norms have no master, but 4 bytes.
    expected = sum(each.size * (34 if each.dtype.itemsize == 2 else 36) + 16 for each in weights)
    assert moved == expected
