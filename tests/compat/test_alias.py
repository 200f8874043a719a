import os
import subprocess
import sys
import textwrap

import pytest

SCRIPT = """
import os, sys
assert "torch" not in sys.modules and os.environ["THEIR_SITECUSTOMIZE"]
os.environ["FLAGS_call_stack_level"] = "2"

import importlib.metadata, importlib.util, multiprocessing, pickle, subprocess
found = importlib.util.find_spec("paddle")
assert found.has_location and "oarlock" not in sys.modules
import paddle.amp.auto_cast as autocast
import paddle.nn.functional as F
from paddle.amp.auto_cast import amp_state
from paddle.distributed.fleet.recompute import recompute
from paddle.nn.layer.layers import Layer
import oarlock, paddle

def framework(queue):
    queue.put(paddle.__name__)

if __name__ == "__main__":
    assert paddle is oarlock and F is oarlock.nn.functional and Layer is oarlock.nn.Layer
    assert os.path.samefile(found.origin, paddle.__file__)
    assert os.path.samefile(*found.submodule_search_locations, *paddle.__path__)
    assert autocast is paddle.amp.auto_cast and callable(recompute)
    with autocast(level="O2"):
        assert amp_state()["level"] == "O2"
    assert F.__name__ == F.__spec__.name == "oarlock.nn.functional"
    assert paddle.get_flags("FLAGS_call_stack_level") == {"FLAGS_call_stack_level": 2}
    assert importlib.util.find_spec("paddle.nn") and not importlib.util.find_spec("paddle.fluid")
    print(paddle.__version__, paddle.version.major, importlib.metadata.version("paddlepaddle"))
    for line in ("import paddle.fluid", "from paddle.nn import Oar", "paddle.nn.layer.Oar"):
        try:
            exec(line)
        except (AttributeError, ImportError) as error:
            print(type(error).__name__, str(error).rpartition(": ")[2])

    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    context.Process(target=framework, args=(queue,)).start()
    print(queue.get(timeout=120), sys.argv[1:])
    sys.exit(7)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that has another `paddle`, and a `sitecustomize` of the user's."""
    (tmp_path / "paddle").mkdir()
    (tmp_path / "paddle" / "__init__.py").write_text("is_the_other = True")
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['THEIR_SITECUSTOMIZE'] = '1'")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    options = {"cwd": tmp_path, "env": environment, "text": True, "capture_output": True}
    return lambda *words: subprocess.run([sys.executable, *words], **options)


def test_a_script_and_its_children_get_oarlock(python, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    done = python("-m", "oarlock", "run", "train.py", "--help", "-m", "two words")
    assert done.returncode == 7, done.stderr
    assert done.stdout.splitlines() == [
        "3.3.1 3 3.3.1",
        "ModuleNotFoundError Oarlock lacks paddle.fluid, and so does Paddle 3.3.1",
        "ModuleNotFoundError Oarlock lacks paddle.nn.Oar, and so does Paddle 3.3.1",
        "AttributeError Oarlock lacks paddle.nn.layer.Oar, and so does Paddle 3.3.1",
        "oarlock ['--help', '-m', 'two words']",
    ]


def test_a_module_runs_too(python, tmp_path):
    (tmp_path / "tool.py").write_text("import paddle, sys; print(paddle.__name__, sys.argv[1:])")
    assert python("-m", "oarlock", "run", "-m", "tool", "-x").stdout == "oarlock ['-x']\n"


def test_a_notebook_installs_the_alias_unless_it_has_another_paddle(python):
    cells = """
        import subprocess, sys, oarlock, paddle
        try:
            oarlock.install_as_paddle()
        except RuntimeError as error:
            print(error, paddle.is_the_other, oarlock.__version__ == "3.3.1")
        del sys.modules["paddle"]
        oarlock.install_as_paddle()
        oarlock.install_as_paddle()
        from paddle.optimizer.adamw import AdamW
        print(AdamW is oarlock.optimizer.AdamW, flush=True)
        subprocess.run([sys.executable, "-c", "import paddle; print(paddle.__name__)"])
    """
    refusal, *rest = python("-c", textwrap.dedent(cells)).stdout.splitlines()
    assert "already imported" in refusal and refusal.endswith("True False")
    assert rest == ["True", "oarlock"]
