"""Runs test functions under real Paddle, in its own environment and process.

Run as a script, this file is that process. It reads pickled calls and writes pickled results.
"""

import inspect
import os
import pickle
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
INTERPRETER = ROOT / ".venv-paddle" / "bin" / "python"


def plain(value):
    """`value` with NumPy arrays in place of either framework's tensors."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.numpy() if hasattr(value, "stop_gradient") else value


class RealPaddleError(Exception):
    """The function raised under real Paddle. The message is its traceback."""


class RealPaddle:
    """`real_paddle(function, *args)` returns `plain(function(paddle, *args))`.

    The function travels as source, so it can use its arguments, `np` and its own imports only.
    A string is taken as the source of an expression, such as a lambda.
    """

    def __init__(self):
        self._process = None

    def __call__(self, function, *args):
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [INTERPRETER, "-W", "ignore", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        if isinstance(function, str):
            name, source = "function", f"function = {function}"
        else:
            name, source = function.__name__, textwrap.dedent(inspect.getsource(function))
        pickle.dump((name, source, args), self._process.stdin)
        self._process.stdin.flush()
        failure, result = pickle.load(self._process.stdout)
        if failure:
            raise RealPaddleError(failure)
        return result

    def close(self):
        if self._process is not None:
            self._process.communicate()


def serve():
    # Paddle prints, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path[0] = str(ROOT)
    import paddle

    while sys.stdin.buffer.peek(1):
        name, source, args = pickle.load(sys.stdin.buffer)
        scope = {"np": np}
        try:
            exec(source, scope)
            with paddle.utils.unique_name.guard():
                reply = pickle.dumps((None, plain(scope[name](paddle, *args))))
        except Exception:
            reply = pickle.dumps((traceback.format_exc(), None))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    serve()
