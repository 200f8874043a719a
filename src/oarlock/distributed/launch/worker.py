"""Gives a launched process Paddle's environment variables, and then becomes its command.

It runs as a plain script, so it imports nothing of Oarlock's.
"""

import os
import sys

_SOURCES = {
    "PADDLE_TRAINER_ID": "RANK",
    "PADDLE_TRAINERS_NUM": "WORLD_SIZE",
    "PADDLE_LOCAL_RANK": "LOCAL_RANK",
    "PADDLE_RANK_IN_NODE": "LOCAL_RANK",
    "PADDLE_LOCAL_SIZE": "LOCAL_WORLD_SIZE",
}


def paddles_variables() -> dict[str, str]:
    return {name: os.environ[source] for name, source in _SOURCES.items()}


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | paddles_variables())
