import pytest

import oarlock as paddle
from oarlock.cli import main

PROJECT = """\
import paddle as pd
import paddle.nn.functional as F
from paddle import nn, sparse
from paddle.amp.auto_cast import amp_state, no_state
from . import paddle as local

raise SystemExit("this must never run")
init = nn.initializer

def build(F, x: pd.Tensor):
    F.shadowed(local.anything, pd.zeros([1]).shape, pd.float32.name)
    return init.Oar(), nn.Linear(1, 1), pd.distributed.ProcessMesh()

pd.Tensor.patched = F.rowing
if TYPE_CHECKING:
    from paddle._typing import Size2
"""


def test_check_lists_missing_names_with_their_lines(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"a/model.py": PROJECT, "env/x.py": PROJECT, "env/pyvenv.cfg": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main(["check", "."]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "a/model.py:3: paddle.sparse",
        "a/model.py:4: paddle.amp.auto_cast.no_state",
        "a/model.py:12: paddle.distributed.ProcessMesh (out of scope: it imports, and raises when "
        "used)",
        "a/model.py:12: paddle.nn.initializer.Oar",
        "a/model.py:14: paddle.nn.functional.rowing",
        "files checked: 1 of 1; names lacking: 5",
    ]


def test_check_passes_only_what_it_could_read(tmp_path, capsys):
    (tmp_path / "good.py").write_text("import paddle\npaddle.nn.Linear")
    assert main(["check", str(tmp_path)]) == 0
    (tmp_path / "old.py").write_text("print 'hello'")
    assert main(["check", str(tmp_path)]) == 1
    assert "old.py: not checked" in capsys.readouterr().err
    assert main(["check", str(tmp_path / "absent")]) == 2


@pytest.mark.parametrize("safetensors", [False, True])
def test_inspect_lists_and_verifies(tmp_path, capsys, safetensors):
    file = tmp_path / "model"
    state = {"w": paddle.full([50, 4], 3.0, "bfloat16"), "b\x1b": paddle.to_tensor([float("nan")])}
    paddle.save(state, file, safetensors=safetensors)
    assert main(["inspect", str(file)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "w        bfloat16 [50, 4]",
        r"'b\x1b'  float32 [1]  1 not finite",
        "2 tensors, 201 elements, 404 bytes",
        "The checksum is verified.",
    ]
    file.write_bytes(file.read_bytes().replace(b"@@@@", b"@@@A", 1))
    assert main(["inspect", str(file)]) == 2
    assert "damaged" in capsys.readouterr().err


def test_inspect_says_that_paddles_file_has_no_checksum(tmp_path, capsys, real_paddle):
    file = str(tmp_path / "run.pdopt")
    real_paddle("lambda p, f: p.save({'runs': [{'m': p.ones([2])}], 'step': 3}, f)", file)
    assert main(["inspect", file]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["runs/0/m  float32 [2]", "step      3"] and "no checksum" in lines[-1]


def test_info_follows_the_machine(capsys, plain_kernels):
    assert main(["info"]) == 0
    rows = dict(line.split("  ", 1) for line in capsys.readouterr().out.splitlines())
    assert rows["Oarlock"].strip() == paddle.__version__
    assert rows["CPU kernels"].strip() == "PyTorch's"
