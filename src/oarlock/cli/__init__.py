"""The `oarlock` command."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from oarlock.cli import check, info, inspection, models
from oarlock.compat.alias import pass_to_children
from oarlock.core import tally

_RUN_USAGE = "oarlock run [--report] (SCRIPT | -m MODULE) [ARGS ...]"


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    # What follows `run` belongs to Python and the script, whatever it looks like.
    reports = words[1:2] == ["--report"]
    rest = words[1 + reports :]
    if words[:1] == ["run"] and rest and rest[0] not in ("-h", "--help"):
        return _run(rest, reports)
    arguments = vars(_parser().parse_args(words))
    name, command = arguments.pop("name"), arguments.pop("command")
    try:
        return command(**arguments)
    except (ImportError, OSError, ValueError) as error:
        print(f"oarlock {name}: {error}", file=sys.stderr)
        return 2


def _run(words: list[str], reports: bool) -> int:
    """Becomes a new Python, so that the script starts exactly as `python` would start it."""
    pass_to_children()
    if reports:
        os.environ[tally.SWITCH] = "1"
    command = [sys.executable, *words]
    if os.name == "posix":
        os.execv(sys.executable, command)
    return subprocess.call(command)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("oarlock", description="Runs and examines Paddle code.")
    commands = parser.add_subparsers(dest="name", required=True)

    def add(name: str, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, usage=usage)

    running = add("run", "run a script or a module, with Oarlock as `paddle`", _RUN_USAGE)
    running.add_argument(
        "--report",
        action="store_true",
        help="say at exit what ran in half, what was captured, and what fell back and why",
    )
    running.add_argument("script", metavar="SCRIPT")

    checking = add("check", "list the Paddle names that code uses and Oarlock lacks")
    checking.add_argument("paths", metavar="PATH", type=Path, nargs="+")
    checking.set_defaults(command=check.report)

    add("info", "show versions, devices and the kernels in use").set_defaults(command=info.report)

    inspecting = add("inspect", "verify a checkpoint and list its contents, or describe a model")
    inspecting.add_argument("file", metavar="FILE", type=Path)
    inspecting.set_defaults(command=inspection.report)

    converting = add("convert", "write a saved model, Paddle's or ours, as ONNX")
    option = converting.add_argument
    option("model", metavar="MODEL", type=Path, help="a .json or .pdmodel file, or its prefix")
    option("out", metavar="OUT.onnx", type=Path)
    option("--weights", type=Path, help="the .pdiparams file, if it has another name")
    option(
        "--shape",
        dest="shapes",
        metavar="N,3,48,320",
        type=models.shape,
        action="append",
        help="a shape that an input must take, with names for unknown sizes; once for each input",
    )
    option("--opset", type=int, help="17 by default, or a later one if the model needs it")
    option("--no-check", dest="check", action="store_false", help="do not try it in ONNX Runtime")
    converting.set_defaults(command=models.convert)
    return parser
