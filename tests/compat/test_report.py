import subprocess
import sys

import pytest

from oarlock.cli import main

SCRIPT = """\
import os, sys, paddle
layer, x = paddle.nn.Linear(4, 4), paddle.ones([2, 4])
optimizer = paddle.optimizer.SGD(parameters=layer.parameters())
scaler = paddle.amp.GradScaler(init_loss_scaling=1.0)

@paddle.jit.to_static
def captured(x):
    return paddle.tanh(layer(x))

@paddle.jit.to_static
def refused(x):
    return x * float(x.numpy().sum())

for step in range(3):
    with paddle.amp.auto_cast(dtype="bfloat16"):
        loss = paddle.exp(captured(x) @ layer.weight).mean()
    scaler.scale(loss * (1 if step else float("inf"))).backward(); scaler.step(optimizer)
    scaler.update(); optimizer.clear_grad()
with paddle.amp.debugging.collect_operator_stats():
    x @ layer.weight
with paddle.amp.auto_cast(custom_black_list=["matmul"], dtype="bfloat16"):
    x @ layer.weight
refused(x), refused(x)
if hasattr(os, "fork"):
    sys.stdout.flush()
    os.wait() if os.fork() else sys.exit()
sys.exit(3)
"""


def test_the_report_says_what_ran_and_how(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    command = [sys.executable, "-m", "oarlock", "run", "--report", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert done.returncode == 3, done.stderr
    _, report = done.stderr.split("Oarlock's report, rank 1 of 2\n")
    lines = [each.strip() for each in report.splitlines()]
    assert lines[:7] == [
        "In half:",
        "auto_cast at O1 in bfloat16, entered 4 times",
        "the scaler skipped 1 of 3 steps",
        "6 of 8 calls of products, convolutions and attention were in half",
        "not at train.py:20, outside auto_cast: 1",
        "not at train.py:22, kept in float32 by a list, a plan or the level: 1",
        "bfloat16 linear:3, tanh:3, matmul:3",
    ]
    assert lines[7].startswith("float32") and "exp:3" in lines[7]
    assert lines[lines.index("Captured:") :][1:3] == [
        "captured at train.py:6: 3 of 3 calls, by 1 recording",
        "refused at train.py:10: 0 of 2 calls, by 0 recordings",
    ]
    assert lines[-2] == "Fell back:"
    assert lines[-1].startswith("refused runs eagerly, as train.py:12 cannot be captured")


def test_a_report_needs_a_script(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--report"])
    assert "SCRIPT" in capsys.readouterr().err
