"""Keeps outside code from downloading anything, or reporting its use."""

import os
import sys
from pathlib import Path

CACHE = Path(__file__).parents[1] / "build" / "compat"


def go_offline():
    """Call it before the outside code is imported."""
    switches = ("AISTUDIO_BOS_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE")
    os.environ.update(dict.fromkeys((*switches, "HF_HUB_DISABLE_TELEMETRY"), "1"))
    os.environ["PPNLP_HOME"] = str(CACHE / "paddlenlp")
    # PaddleNLP's usage report has no switch.
    sys.addaudithook(_refuse_connections)


def _refuse_connections(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("the compatibility checks run offline")
