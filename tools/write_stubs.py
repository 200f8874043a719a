"""Writes the stubs that show declared ops to editors and mypy. `--check` only compares."""

from __future__ import annotations

import argparse
import importlib
import inspect
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import oarlock
from oarlock.core.declare import DECLARED, PUBLIC
from oarlock.core.methods import OpMethods

PACKAGE = Path(oarlock.__file__).parent
NAMESPACES = ("tensor", "linalg", "fft", "signal")
NOTICE = "# Written by tools/write_stubs.py from the op declarations. Run `make stubs`.\n"
# The linter drops whichever of these a stub does not use.
IMPORTS = """
import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch

from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, Device, DTypeLike, Number, PlaceLike, Scalar, ShapeLike
"""


class Source(str):
    """Text that `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


def as_source(annotation: Any) -> Any:
    return Source(annotation) if isinstance(annotation, str) else annotation


def definition(name: str, call: Callable[..., Any], as_method: bool = False) -> str:
    signature = inspect.signature(call)
    parameters = [
        each.replace(annotation=as_source(each.annotation))
        for each in signature.parameters.values()
    ]
    if as_method:
        parameters[0] = parameters[0].replace(name="self", annotation=inspect.Parameter.empty)
    signature = inspect.Signature(
        parameters, return_annotation=as_source(signature.return_annotation)
    )
    return f"def {name}{signature}: ...\n"


def stubs() -> Iterator[tuple[Path, str]]:
    """Each stub's path and text."""
    names = sorted(name for name in DECLARED if not name.startswith("__"))
    functions = [definition(name, DECLARED[name]) for name in names]
    yield PACKAGE / "ops" / "__init__.pyi", IMPORTS + "".join(functions)

    public = sorted(PUBLIC.items())
    methods = [f"    {definition(name, each.call, True)}" for name, each in public if each.method]
    # Comparisons give tensors, where `object`'s give bools.
    header = '# mypy: disable-error-code="override"\n'
    properties = [
        f"    @property\n    {definition(name, member.fget, True)}"
        for name, member in sorted(vars(OpMethods).items())
        if isinstance(member, property)
    ]
    body = "".join(properties + methods)
    yield PACKAGE / "core" / "methods.pyi", f"{header}{IMPORTS}class OpMethods:\n{body}"

    for namespace in NAMESPACES:
        module = importlib.import_module(f"oarlock.{namespace}")
        functions = [definition(name, getattr(module, name)) for name in sorted(module.__all__)]
        listed = f"__all__ = {sorted(module.__all__)}\n"
        yield PACKAGE / f"{namespace}.pyi", IMPORTS + listed + "".join(functions)


def tidied(path: Path, text: str) -> str:
    for command in (["check", "--fix-only"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(path)]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for path, text in stubs():
        text = tidied(path, NOTICE + text)
        if not check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is out of date: run `make stubs`")


if __name__ == "__main__":
    main()
