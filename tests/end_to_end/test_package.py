import linecache
import re
import subprocess
import sys
from pathlib import Path

import pytest

import oarlock as paddle

ROOT = Path(__file__).parents[2]
PAGES = sorted(str(x.relative_to(ROOT)) for x in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_importing_loads_no_compiler_and_no_paddle():
    script = (
        "import gc, sys, oarlock; oarlock.amp; assert gc.isenabled();"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "torch" in loaded and not {"llvmlite", "paddle", "rich"} & set(loaded)


@pytest.mark.parametrize(
    "path",
    [
        "",
        "amp",
        "amp.debugging",
        "autograd",
        "device",
        "distributed",
        "distributed.fleet",
        "distributed.fleet.recompute",
        "distributed.fleet.utils",
        "distribution",
        "fft",
        "inference",
        "linalg",
        "signal",
        "incubate",
        "incubate.nn",
        "incubate.nn.functional",
        "incubate.optimizer",
        "jit",
        "nn",
        "nn.functional",
        "nn.initializer",
        "nn.utils",
        "optimizer",
        "optimizer.lr",
        "regularizer",
        "sparse",
        "sparse.nn",
        "sparse.nn.functional",
        "static",
        "static.amp",
        "static.nn",
        "base",
        "base.core",
        "framework",
        "pir",
        "pir_utils",
        "profiler",
        "utils",
        "version",
        "callbacks",
        "dataset",
        "hapi",
        "io",
        "metric",
        "reader",
        "text",
        "vision",
        "vision.datasets",
        "vision.ops",
        "vision.transforms",
    ],
)
def test_every_public_name_is_paddles(path, real_paddle):
    expression = f"paddle.{path}".rstrip(".")
    module, theirs = eval(expression), real_paddle(f"lambda paddle: dir({expression})")
    names = getattr(module, "__all__", None) or [each for each in dir(module) if each[0] != "_"]
    assert all(hasattr(module, name) for name in names)
    if path == "device":
        # Paddle's CPU build lists some names that only its GPU builds define.
        theirs += real_paddle("lambda paddle: paddle.device.__all__")
    if path == "inference":
        theirs += ["ConversionReport"]
    if path == "amp":
        theirs += ["PrecisionPlan", "diagnose"]
    if not path:
        # Paddle has a few tensor functions only as methods, or only at the top. Ours are both.
        names += [each for each in dir(paddle.Tensor) if each[0] != "_"]
        theirs += real_paddle("lambda paddle: dir(paddle.to_tensor(1.0))")
        theirs += ["from_torch", "install_as_paddle", "interop", "to_torch"]
        theirs += [
            "checkpoint",
            "cli",
            "backends",
            "compiler",
            "exchange",
            "fusion",
            "core",
            "diagnosis",
            "ir",
            "kernels",
            "ops",
        ]
    assert set(names) - set(theirs) == set()


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_manuals_links_lead_somewhere(page):
    path = ROOT / page
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists()
        assert not anchor or anchor in anchors_in(target)


@pytest.mark.parametrize("page", PAGES)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    # With no name, its functions would belong to `builtins`, which a capture trusts.
    text, scope = (ROOT / page).read_text(), {"__name__": "__main__"}
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        # Kept as a notebook keeps a cell, so that `to_static` finds the source.
        name = f"<{page} {text.index(block)}>"
        linecache.cache[name] = (len(block), None, block.splitlines(keepends=True), name)
        exec(compile(block, name, "exec"), scope)
