"""Gives a launched process Paddle's environment variables, and then becomes its command.

It runs as a plain script, so it imports nothing of Oarlock's.
"""

import os
import sys

_SOURCES = {
    "PADDLE_TRAINER_ID": "RANK",
    "PADDLE_GLOBAL_RANK": "RANK",
    "PADDLE_TRAINERS_NUM": "WORLD_SIZE",
    "PADDLE_GLOBAL_SIZE": "WORLD_SIZE",
    "PADDLE_LOCAL_RANK": "LOCAL_RANK",
    "PADDLE_RANK_IN_NODE": "LOCAL_RANK",
    "PADDLE_LOCAL_SIZE": "LOCAL_WORLD_SIZE",
}


def paddles_variables() -> dict[str, str]:
    given = os.environ
    own = {name: given[source] for name, source in _SOURCES.items()}
    own["PADDLE_MASTER"] = f"{given['MASTER_ADDR']}:{given['MASTER_PORT']}"
    endpoints = given["PADDLE_TRAINER_ENDPOINTS"].split(",")
    own["PADDLE_CURRENT_ENDPOINT"] = endpoints[int(given["RANK"])]
    # A machine's only rank keeps the whole list.
    if "FLAGS_selected_gpus" in given and given["LOCAL_WORLD_SIZE"] != "1":
        gpus = given["FLAGS_selected_gpus"].split(",")
        own["FLAGS_selected_gpus"] = gpus[int(given["LOCAL_RANK"]) % len(gpus)]
    return own


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | paddles_variables())
