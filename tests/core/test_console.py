import io
import sys

import pytest

import oarlock as paddle
from oarlock.cli import main

NAME, ESCAPED = "权重", r"\u6743\u91cd"


def inspect(folder):
    paddle.save({NAME: paddle.ones([1]), "note": NAME}, folder / "file")
    assert main(["inspect", str(folder / "file")]) == 0


def check(folder):
    (folder / "script.py").write_text(f"import paddle\npaddle.{NAME}\n", encoding="utf-8")
    assert main(["check", str(folder)]) == 1


def profile(folder):
    profiler = paddle.profiler.Profiler(on_trace_ready=lambda _: None)
    with profiler, paddle.profiler.RecordEvent(NAME):
        paddle.ones([1])
    profiler.summary()


def summarise(folder):
    paddle.summary(type(NAME, (paddle.nn.Linear,), {})(1, 1), (1, 1))


@pytest.mark.parametrize("report", [inspect, check, profile, summarise])
@pytest.mark.parametrize(("encoding", "shown"), [("ascii", ESCAPED), ("utf-8", NAME)])
def test_a_name_is_escaped_only_if_it_must_be(report, encoding, shown, tmp_path, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    report(tmp_path)
    assert shown in output.buffer.getvalue().decode(encoding)
