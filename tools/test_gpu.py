"""Runs tests/gpu on one device, in several processes and a limited time, and writes one file.

Each process is a pytest that has this module as a plug-in, and takes the next test that no other
has claimed. One that crashes, hangs or leaves the GPU unusable is replaced, and the rest go on.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[1]
# The most telling come first. A test takes the place of the longest of these that is in its name.
ORDER = (
    *("test_training", "test_triton_step", "test_triton_loss", "test_triton_programs"),
    *("test_replay", "test_modes", "test_op_cases.py::test_float32", "test_nccl", "tests/gpu/"),
    *("test_op_cases.py::test_half", "test_op_cases.py::test_as_a_static_graph"),
    "test_triton_compiles",  # It needs no GPU.
)
_FOLDER = "OARLOCK_TEST_CLAIMS"
_MOST_PROCESSES, _SECONDS_FOR_A_TEST, _SECONDS_BETWEEN_REPORTS = 12, 150, 5
_MOST_FAILURES_IN_FULL, _LONGEST_FAILURE = 100, 3000
_RUNNING, _UNREACHED = "cut short", "not reached"

# In each pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool:
    folder, items = Path(os.environ[_FOLDER]), sorted(session.items, key=_place)
    _write(folder / "tests.json", [each.nodeid for each in items])
    for number, item in enumerate(items):
        try:
            (folder / f"{number}.claim").touch(exist_ok=False)
        except FileExistsError:
            continue
        _write(folder / f"{number}.json", [_RUNNING, str(os.getpid())])
        faulthandler.dump_traceback_later(_SECONDS_FOR_A_TEST, exit=True, file=sys.__stdout__)
        _reports.clear()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        faulthandler.cancel_dump_traceback_later()
        worst = min(_reports, key=lambda each: (not each.failed, not each.skipped))
        _write(folder / f"{number}.json", [worst.outcome, worst.longreprtext])
        if worst.failed and _is_gpu_lost():
            break
    return True


_reports: list[pytest.TestReport] = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        name = report.nodeid.replace("/", " ")
        _write(Path(os.environ[_FOLDER], f"{name}.error"), [report.nodeid, report.longreprtext])


def _place(item: pytest.Item) -> int:
    found = [each for each in ORDER if each in item.nodeid.partition("[")[0]]
    return ORDER.index(max(found, key=len)) if found else len(ORDER)


def _is_gpu_lost() -> bool:
    try:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def _write(path: Path, contents: Any) -> None:
    temporary = path.with_suffix(f".{os.getpid()}")
    temporary.write_text(json.dumps(contents))
    temporary.replace(path)


# In the process that starts them


class Run:
    """The pytests of one run, and the folder in which they note what they did."""

    def __init__(self, folder: Path, device: str, arguments: Sequence[str]) -> None:
        self._folder, self._device, self._arguments = folder, device, arguments
        self._logs: dict[subprocess.Popen[bytes], Path] = {}

    def start(self) -> subprocess.Popen[bytes]:
        log = self._folder / f"{len(self._logs)}.log"
        variables = {_FOLDER: str(self._folder), "OARLOCK_TEST_DEVICE": self._device}
        variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
        options = ["-q", "--tb=short", "--capture=sys", "-p", "no:cacheprovider"]
        command = [sys.executable, "-m", "pytest", *options, "-p", "tools.test_gpu"]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, *self._arguments],
                cwd=ROOT,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
            )
        self._logs[process] = log
        return process

    def running(self) -> list[subprocess.Popen[bytes]]:
        return [each for each in self._logs if each.poll() is None]

    def outcomes(self) -> dict[str, list[str]]:
        """By test, its outcome and what is known of a failure."""
        ended = {str(x.pid): log for x, log in self._logs.items() if x.poll() is not None}
        errors = (json.loads(each.read_text()) for each in sorted(self._folder.glob("*.error")))
        found = {name: ["failed", text] for name, text in errors}
        for number, name in enumerate(self._read("tests", [])):
            outcome, text = self._read(number, [_UNREACHED, ""])
            if outcome == _RUNNING and text in ended:
                outcome, text = "failed", f"Its process ended.\n{ended[text].read_text('latin-1')}"
            found[name] = [outcome, text]
        if not found and ended:
            return {"pytest": ["failed", next(iter(ended.values())).read_text("latin-1")]}
        return found

    def _read(self, name: object, default: Any) -> Any:
        path = self._folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else default


def report(outcomes: dict[str, list[str]]) -> Iterator[str]:
    kinds = ("passed", "failed", "skipped", _RUNNING, _UNREACHED)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, (outcome, _) in outcomes.items():
        for group in ("All", name.partition("::")[0]):
            counts[group][outcome] += 1
    yield f"| Tests | {' | '.join(kinds)} |\n|{'---|' * (1 + len(kinds))}"
    for group, count in counts.items():
        yield f"| {group} | {' | '.join(str(count[each]) for each in kinds)} |"
    failures = [(name, text) for name, (outcome, text) in outcomes.items() if outcome == "failed"]
    for at, (name, text) in enumerate(failures):
        shown = _around_error(text, _LONGEST_FAILURE if at < _MOST_FAILURES_IN_FULL else 300)
        yield f"\n`{name}` failed:\n\n```text\n{shown.strip()}\n```"
    for name, (outcome, _) in outcomes.items():
        if outcome == _RUNNING:
            yield f"\n`{name}` was cut short."


def _around_error(text: str, length: int) -> str:
    """The end of the traceback and the start of the message, which pytest marks with an E."""
    at = text.find("\nE ")
    return text[-length:] if at < 0 else text[max(at - length // 2, 0) : at + length // 2]


def main(arguments: list[str] | None = None) -> int:
    from benchmarks.race import CORES

    parser = argparse.ArgumentParser(description=__doc__, epilog="pytest gets other arguments.")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--tests", default="tests/gpu", help="a file or a folder")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for the whole run")
    parser.add_argument("--processes", type=int, default=min(CORES, _MOST_PROCESSES))
    parser.add_argument("--output", type=Path, default=Path("build/test-gpu.md"))
    options, others = parser.parse_known_args(arguments)
    start = time.monotonic()
    hardware = _described(options.device, parser)

    def written(outcomes: dict[str, list[str]]) -> str:
        lines = f"{hardware}, in {time.monotonic() - start:.0f} s.\n", *report(outcomes), ""
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text(text := "\n".join(lines))
        return text

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        run, left_at_last_start = Run(Path(folder), options.device, [options.tests, *others]), None
        try:
            for _ in range(options.processes):
                run.start()
            while (time_left := start + options.seconds - time.monotonic()) > 0:
                running = run.running()
                written(outcomes := run.outcomes())
                left = sum(each == _UNREACHED for each, _ in outcomes.values())
                # Processes are replaced only while they get somewhere.
                if len(running) < options.processes and left not in (0, left_at_last_start):
                    left_at_last_start = left
                    running += [run.start() for _ in range(options.processes - len(running))]
                if not running:
                    break
                with contextlib.suppress(subprocess.TimeoutExpired):
                    running[0].wait(min(_SECONDS_BETWEEN_REPORTS, time_left))
        finally:
            outcomes = run.outcomes()
            for each in run.running():
                each.kill()
                each.wait()
            print(written(outcomes), f"This is in {options.output}.", sep="\n")
    return int({each for each, _ in outcomes.values()} - {"skipped"} != {"passed"})


def _described(device: str, parser: argparse.ArgumentParser) -> str:
    from importlib.metadata import distributions

    import oarlock as paddle

    try:
        is_gpu = paddle.set_device(device).is_gpu_place()
    except ValueError as error:
        parser.error(str(error))
    names = ("torch", "triton", "llvmlite")
    found = [f"{x.name} {x.version}" for name in names for x in distributions(name=name)]
    return f"{paddle.device.get_device_name() if is_gpu else device}, with {', '.join(found)}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
