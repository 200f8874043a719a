"""Runs a toolkit's script under one framework, offline, and keeps its log."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from compat.offline import CACHE, SWITCHES

FRAMEWORKS = ("paddle", "oarlock")
_SECONDS = 900
_ROOT = Path(__file__).parents[2]
_EXCEPTION = re.compile(r"^(?:\[rank\d\]: )?\s*([\w.]*(?:Error|Exception|Exit)\b.*)$", re.MULTILINE)


class Failure(Exception):
    """A stage did not pass. The message is the cause."""


def run(framework, words, folder, cwd, import_paths=(), **environment):
    """What `python WORDS`, or `oarlock run WORDS`, printed. It also goes to `folder`/log.txt.

    As in a shell, a first word such as `FLAGS_x=1` sets a variable.
    """
    if str(words[0]).startswith("FLAGS_"):
        environment, words = environment | dict([words[0].split("=")]), words[1:]
    runner = ("-m", "oarlock", "run") if framework == "oarlock" else ()
    paths = (str(_ROOT), *map(str, import_paths), *filter(None, [os.environ.get("PYTHONPATH")]))
    environment = os.environ | SWITCHES | environment
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "PADDLEFORMERS_HOME": str(CACHE)}
    command = [sys.executable, *runner, *map(str, words)]
    with (folder / "log.txt").open("w") as log:
        print(*command, file=log, flush=True)
        process = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=cwd, env=environment, start_new_session=True
        )
        try:
            process.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"it took over {_SECONDS} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):  # Its loader's workers may outlive it.
                os.killpg(process.pid, signal.SIGKILL)
    printed = (folder / "log.txt").read_text(errors="replace").partition("\n")[2]
    if process.returncode:
        causes = _EXCEPTION.findall(printed) or [f"exit status {process.returncode}"]
        raise Failure(causes[-1][:200])
    return printed
