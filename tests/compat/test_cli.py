import itertools

import pytest

import oarlock as paddle
from oarlock.cli import main
from oarlock.cli.check.attributes import may_have
from oarlock.core.errors import OarlockWarning

PROJECT = """\
import paddle as pd
import paddle.nn.functional as F
from paddle import nn, keel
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
pd.Tensor.row, pd.distributed.rpc.init_rpc
"""


def test_check_lists_missing_names_with_their_lines(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"a/model.py": PROJECT, "env/x.py": PROJECT, "env/pyvenv.cfg": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main(["check", "."]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "Used, and lacking:",
        "a/model.py:12: paddle.distributed.ProcessMesh (out of scope: it imports, and raises when "
        "used)",
        "a/model.py:17: paddle.Tensor.row",
        "a/model.py:17: paddle.distributed.rpc",
        "Lacking in Paddle too:",
        "a/model.py:3: paddle.keel",
        "a/model.py:4: paddle.amp.auto_cast.no_state",
        "a/model.py:12: paddle.nn.initializer.Oar",
        "a/model.py:14: paddle.nn.functional.rowing",
        "files checked: 1 of 1; names lacking: 7",
    ]


HARMLESS = """\
import paddle
from paddle.distributed import ProcessMesh
try:
    from paddle.base import core
except ImportError:
    from paddle.keel import core
try:
    from paddle.nn import Oar
except ImportError:
    Oar = None
if hasattr(paddle, "rowing"):
    paddle.rowing.start(core.VarDesc)
"""


def test_check_passes_what_would_not_fail(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text(HARMLESS)
    assert main(["check", "a.py"]) == 0
    assert capsys.readouterr().out.splitlines()[:-1] == [
        "Imported but never used, which is harmless:",
        "a.py:2: paddle.distributed.ProcessMesh",
        "Lacking, but the code allows for that:",
        "a.py:6: paddle.keel",
        "a.py:8: paddle.nn.Oar",
        "a.py:12: paddle.rowing",
    ]
    (tmp_path / "a.py").write_text(HARMLESS + "__all__ = ['ProcessMesh']")
    assert main(["check", "a.py"]) == 1
    assert "a.py:2: paddle.distributed.ProcessMesh (out of scope" in capsys.readouterr().out


# Each line that ends in a comment is to be reported so, and no other.
TYPED = """\
import numpy as np, paddle
from paddle import nn

class Block(nn.Layer):
    def __init__(self, wide):
        super().__init__()
        self.conv, self.act = None, nn.ReLU()
        self.norm = nn.BatchNorm2D(2)
        self.either = nn.Linear(1, 1) if wide else Block(True)
        self.register_buffer(name="steps", tensor=paddle.ones([1]))
        self.gain = self.create_parameter([1])

    def forward(self, x: paddle.Tensor, other, model: nn.Layer):
        x.row(), other.row(), model.backbone, self.either.row  # Tensor.row
        self.norm._epsilon, self.norm._oar  # BatchNorm2D._oar
        self.steps, self.training, self.from_another_file, self._oar  # Layer._oar
        self.gain.optimize_attr, self.gain.oar, self.gain.tagged  # Parameter.oar
        y = (2 * paddle.concat([x, x]).reshape([-1])[1:] + other).mean()
        y.numpy().tobytes(), ("%s" % y).upper(), y.row_()  # Tensor.row_
        for name, weight in self.named_parameters():
            name.upper(), weight.oar  # Parameter.oar
        while other:
            y.tobytes()
            y = np.ones(1)
        z = paddle.ones([1])
        if other:
            z = z.tolist()
        z.append(1), [x.upper() for x in other]
        if isinstance(x, np.ndarray):
            x.tobytes()

class Stack(Block):
    def __init__(self):
        for at in range(2):
            self.add_sublayer(f"stage{at}", Block(True))
        self.stage1

class Decayed(paddle.optimizer.RMSProp):
    def step(self):
        self._rho, self._param_groups, super().row()  # RMSProp.row

nn.Linear(1, 1)(paddle.ones([1])).row  # Tensor.row
nn.Sequential(("head", nn.ReLU())).head, paddle.static.data("x", [1]).get_defining_op()
predictor = paddle.inference.create_predictor(paddle.inference.Config())
predictor.get_input_handle("x").copy_from_cpu(0), predictor.row  # Predictor.row
"""


def test_check_finds_missing_attributes_where_it_knows_the_type(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text(TYPED)
    (tmp_path / "b.py").write_text("class Mixin:\n    from_another_file = 1\nweight.tagged = True")
    assert main(["check", "."]) == 1
    lines = enumerate(TYPED.splitlines(), 1)
    expected = [f"a.py:{at}: {line.partition('# ')[2]}" for at, line in lines if "# " in line]
    assert capsys.readouterr().out.splitlines()[1:-1] == expected


def test_check_knows_every_attribute_that_our_objects_have():
    weights, checked = paddle.nn.Linear(1, 1).parameters(), 0
    for module in (paddle.nn, paddle.nn.initializer, paddle.optimizer, paddle.optimizer.lr):
        options = {"parameters": weights} if module is paddle.optimizer else {}
        kinds = [
            x for x in (getattr(module, name) for name in module.__all__) if isinstance(x, type)
        ]
        for kind, count in itertools.product(kinds, range(4)):
            try:
                made = kind(*[2] * count, **options)
            except (TypeError, ValueError, AttributeError, NotImplementedError, OarlockWarning):
                continue
            checked += 1
            assert [name for name in vars(made) if not may_have(kind, name)] == [], kind
    assert checked > 200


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
