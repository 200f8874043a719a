"""Takes toolkits' models through their life cycles, and prints the table of stages.

Results are kept in build/compat/toolkits, with each run's log. Real Paddle's are used again, so
delete that folder after changing how a model is run.
"""

import argparse
import importlib
import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np

from compat.offline import CACHE
from compat.toolkits.processes import FRAMEWORKS, Failure

_ROOT = CACHE / "toolkits"
_CHECKOUTS = {"ocr": "PaddleOCR", "detection": "PaddleDetection", "classification": "PaddleClas"}
_TOLERANCE = 1e-3


def life_cycles(name, checkout):
    """Each toolkit's module lists its models' life cycles."""
    return importlib.import_module(f"compat.toolkits.{name}").life_cycles(checkout, _ROOT / name)


def outcome_of(cycle, framework, stage):
    path = cycle.folder(framework, stage) / "outcome.json"
    return json.loads(path.read_text()) if path.exists() else None


def run_stage(cycle, framework, stage):
    folder, start = cycle.folder(framework, stage), time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        outcome = {"numbers": cycle.run(framework, stage)}
    except Failure as failure:
        outcome = {"cause": str(failure)}
    (folder / "outcome.json").write_text(json.dumps(outcome))
    said = outcome.get("cause") or outcome["numbers"][:3]
    print(
        f"{cycle.model} {stage}, {framework}, {time.monotonic() - start:.0f} s: {said}", flush=True
    )


def cause_of_failure(cycle, framework, stage):
    """None if the stage passed. Oarlock's numbers must be Paddle's, where both have one start."""
    ours, theirs = (outcome_of(cycle, each, stage) for each in (framework, "paddle"))
    if ours is None or "cause" in ours:
        return ours["cause"] if ours else "not run"
    if stage in cycle.compared and theirs and "numbers" in theirs:
        got, want = ours["numbers"], theirs["numbers"]
        if len(got) != len(want):
            return f"{len(got)} numbers, and Paddle gives {len(want)}"
        if (
            error := np.max(np.abs(np.subtract(got, want)) / np.maximum(np.abs(want), 1))
        ) > _TOLERANCE:
            return f"it differs from Paddle by {error:.1e}"
    return None


def report(cycles, stages):
    """Print a Markdown table for each kind of life cycle, and count Oarlock's failures."""
    causes, heading, failures = [], None, 0
    for cycle in cycles:
        shown = [stage for stage in cycle.stages if not stages or stage in stages]
        if shown != heading:
            print("\n| Oarlock / Paddle |", " | ".join(heading := shown), "|")
            print("|---" * (len(shown) + 1) + "|")
        cells = []
        for stage in shown:
            found = {each: cause_of_failure(cycle, each, stage) for each in reversed(FRAMEWORKS)}
            cells.append(" / ".join("no" if cause else "yes" for cause in found.values()))
            causes += [f"{cycle.model} {stage}, {who}: {why}" for who, why in found.items() if why]
            failures += bool(found["oarlock"])
        print("|", " | ".join([cycle.model, *cells]), "|")
    print("", *causes, f"{failures} failed. The logs are in {_ROOT}", sep="\n")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, repository in _CHECKOUTS.items():
        parser.add_argument(f"--{name}", type=Path, help=f"the folder of a {repository} checkout")
    parser.add_argument("--formers", action="store_true", help="the package PaddleFormers")
    parser.add_argument("--models", nargs="+", default=[""], help="parts of models' names")
    parser.add_argument("--stages", nargs="+", help="run only these")
    parser.add_argument("--only", choices=FRAMEWORKS, help="run this framework alone, and anew")
    parser.add_argument("--report", action="store_true", help="show the last results, and run none")
    arguments = parser.parse_args()
    checkouts = {name: path.resolve() for name in _CHECKOUTS if (path := getattr(arguments, name))}
    checkouts |= {"formers": None} if arguments.formers else {}
    cycles = [
        cycle
        for name, checkout in checkouts.items()
        for cycle in life_cycles(name, checkout)
        if any(part in cycle.model for part in arguments.models)
    ]
    if not cycles:
        parser.error("name a toolkit, and models that it has")
    for cycle in [] if arguments.report else cycles:
        for stage in [each for each in cycle.stages if each in (arguments.stages or cycle.stages)]:
            for framework in [arguments.only] if arguments.only else FRAMEWORKS:
                if (
                    framework == "oarlock"
                    or arguments.only
                    or not outcome_of(cycle, framework, stage)
                ):
                    run_stage(cycle, framework, stage)
    return int(bool(report(cycles, arguments.stages)))


if __name__ == "__main__":
    sys.exit(main())
