"""Runs the compatibility checks, and prints the counts and each failure.

Real Paddle's runs are kept in build/compat. Delete that folder after changing how a model is run.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections import defaultdict

from compat.catalogue import MODELS
from compat.offline import CACHE

_TRAINERS = [f"trainer.{half}_{level}" for half in ("bf16", "fp16") for level in ("O1", "O2")]
_OARLOCK_RUN = ("-m", "oarlock", "run")
# Models share a process, which saves importing their library again, until memory matters more.
_MODELS_PER_PROCESS = 8
_EXPORT_CHECKS = ("from Paddle", "reloaded", "to Paddle", "to ONNX")


def python(*words):
    with open(CACHE / "log.txt", "a") as log:
        subprocess.run([sys.executable, *words], stdout=log, stderr=log)


def run_models(keys):
    for start in range(0, len(keys), _MODELS_PER_PROCESS):
        group = keys[start : start + _MODELS_PER_PROCESS]
        print(*group, flush=True)
        if new := [key for key in group if not (CACHE / f"{key}.reference").exists()]:
            python("-m", "compat.worker", *new)
        python(*_OARLOCK_RUN, "-m", "compat.worker", *group)


def run_exports(keys):
    for stage in ("write", "exchange", "read"):
        print(stage, flush=True)
        python(*_OARLOCK_RUN * (stage == "exchange"), "-m", "compat.exporter", stage, *keys)


def run_trainers():
    print(*_TRAINERS, flush=True)
    for key in _TRAINERS:
        shutil.rmtree(CACHE / key, ignore_errors=True)
    python(*_OARLOCK_RUN, "-m", "compat.trainer", CACHE)
    python(*_OARLOCK_RUN, "-m", "compat.trainer", CACHE, "resume")


def verdicts_on(key):
    if (path := CACHE / f"{key}.verdicts").exists():
        return json.loads(path.read_text())
    is_theirs = key in MODELS and not (CACHE / f"{key}.reference").exists()
    return {"runs": (False, f"{'real Paddle' if is_theirs else 'Oarlock'} did not finish")}


def export_verdicts_on(key):
    path = CACHE / f"{key}.exchanged"
    found = json.loads(path.read_text()) if path.exists() else {}
    return {check: found.get(check, (False, "it did not finish")) for check in _EXPORT_CHECKS}


def report(keys, verdicts_on, verbose):
    passes, failures = defaultdict(lambda: defaultdict(list)), 0
    for key in keys:
        for check, (passed, detail) in verdicts_on(key).items():
            passes[key.partition(".")[0]][check].append(passed)
            failures += not passed
            if verbose or not passed:
                print(f"{'ok    ' if passed else 'FAILED'} {key} {check}: {detail}")
    for library, checks in passes.items():
        print(f"{library}:", ", ".join(f"{name} {sum(x)}/{len(x)}" for name, x in checks.items()))
    print(f"{failures} failed. The output of the runs is in {CACHE / 'log.txt'}")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only what has one of these in its name")
    parser.add_argument("--verbose", action="store_true", help="show the figures of passes too")
    parser.add_argument("--report", action="store_true", help="show the last results, and run none")
    parser.add_argument(
        "--export", action="store_true", help="exchange model files, and train none"
    )
    arguments = parser.parse_args()
    known = MODELS if arguments.export else (*MODELS, *_TRAINERS)
    keys = [key for key in known if any(x in key for x in arguments.names or [""])]
    if not keys:
        parser.error(f"nothing is named like {arguments.names}")
    if not arguments.report:
        CACHE.mkdir(parents=True, exist_ok=True)
        suffix = "exchanged" if arguments.export else "verdicts"
        for stale in ("log.txt", *(f"{key}.{suffix}" for key in keys)):
            (CACHE / stale).unlink(missing_ok=True)
        (run_exports if arguments.export else run_models)([key for key in keys if key in MODELS])
        if set(keys) & set(_TRAINERS):
            run_trainers()
    verdicts = export_verdicts_on if arguments.export else verdicts_on
    return int(bool(report(keys, verdicts, arguments.verbose)))


if __name__ == "__main__":
    sys.exit(main())
