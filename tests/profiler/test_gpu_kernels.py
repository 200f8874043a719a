"""A GPU's events. PyTorch's real profiler runs, and its trace is given the entries of CUPTI's."""

import json
import time
from pathlib import Path

import pytest
import torch

import oarlock as paddle
from oarlock import profiler
from oarlock.core.backends import Backend
from oarlock.profiler import ProfilerTarget, SortedKeys, SummaryView

pytestmark = pytest.mark.filterwarnings("ignore:CUDA is not available")
# For each of PyTorch's ops: the launch's category, and what it runs for how many microseconds.
LAUNCHES = {
    "aten::mm": ("cuda_runtime", "kernel", "gemm[128]", 3000),
    "aten::tanh": ("cuda_driver", "kernel", "triton_tanh", 5000),
    "aten::clone": ("cuda_runtime", "gpu_memcpy", "Memcpy DtoD (Device -> Device)", 250),
}


@pytest.fixture
def done(monkeypatch, tmp_path):
    export = torch.autograd.profiler.profile.export_chrome_trace

    def with_kernels(profile, path):
        export(profile, path)
        trace = json.loads(Path(path).read_text())
        ops = [each for each in trace["traceEvents"] if each.get("name") in LAUNCHES]
        for number, op in enumerate(ops):
            launcher, kind, name, duration = LAUNCHES[op["name"]]
            args, late = {"correlation": number}, op["ts"] + 10_000 * (number + 1)
            trace["traceEvents"] += [
                op | {"cat": launcher, "name": "launch", "args": args},
                {"cat": kind, "name": name, "pid": 0, "tid": 7, "ts": late, "dur": duration}
                | {"args": args},
            ]
        Path(path).write_text(json.dumps(trace))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.autograd.profiler.profile, "export_chrome_trace", with_kernels)
    x = paddle.ones([500, 500], "float64")
    with monkeypatch.context() as patch:
        patch.setattr(Backend, "count", lambda self: 1)
        done = profiler.Profiler(targets=[ProfilerTarget.CPU, ProfilerTarget.GPU])
    with done:
        time.sleep(0.01)
        with profiler.RecordEvent("layer"):
            (x @ x).tanh()
        x.clone()
    return done


def table(done, capsys, view, **options):
    done.summary(views=view, op_detail=False, **options)
    lines = [each.split() for each in capsys.readouterr().out.splitlines() if "%" in each]
    return {each[0]: each for each in lines}


def test_a_kernels_time_goes_to_whatever_launched_it(done, capsys):
    ops = table(done, capsys, SummaryView.OperatorView, sorted_by=SortedKeys.GPUTotal)
    on_gpu = [(name, row[-1]) for name, row in ops.items()]
    assert on_gpu == [("tanh", "5.000"), ("matmul", "3.000"), ("assign", "0.250")]
    events = table(done, capsys, SummaryView.UDFView)
    assert list(events) == ["layer"] and events["layer"][-1] == "8.000"
    overview = table(done, capsys, SummaryView.OverView)
    assert overview["ProfileStep"][-1] == "8.250" and overview["Kernel"][1:3] == ["2", "8.000"]


def test_kernels_and_copies_have_tables(done, capsys):
    kernels = table(done, capsys, SummaryView.KernelView)
    assert [row[:3] for row in kernels.values()] == [
        ["triton_tanh", "1", "5.000"],
        ["gemm[128]", "1", "3.000"],
    ]
    assert list(table(done, capsys, SummaryView.MemoryManipulationView)) == ["Memcpy"]


def test_a_trace_has_a_row_for_the_stream_and_loads_again(done):
    (path,) = Path("profiler_log").iterdir()
    contents = json.loads(path.read_text())
    lanes = {each["tid"] for each in contents["traceEvents"] if each["cat"] == "Kernel"}
    assert lanes == {"gpu:0 stream 7"} and contents["otherData"]["oarlock_trace_version"] == 2
    (root,) = profiler.load_profiler_result(path).get_data().values()
    (product,) = (each for each in root.descendants() if each.name == "matmul")
    (kernel,) = product.device_node
    assert kernel.name == "gemm[128]" and kernel.duration_ns == 3_000_000
    assert product.start_ns < kernel.launch_ns < product.end_ns
