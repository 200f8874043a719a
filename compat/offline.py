"""Keeps outside code from downloading anything, or reporting its use."""

import os
import sys
from pathlib import Path

CACHE = Path(__file__).parents[1] / "build" / "compat"
SWITCHES = dict.fromkeys(
    (
        "AISTUDIO_BOS_OFFLINE",
        "HF_DATASETS_OFFLINE",
        "HF_HUB_OFFLINE",
        "HF_HUB_DISABLE_TELEMETRY",
        "NO_ALBUMENTATIONS_UPDATE",
    ),
    "1",
)


def go_offline():
    """Call it before the outside code is imported."""
    os.environ.update(SWITCHES)
    os.environ["PPNLP_HOME"] = str(CACHE / "paddlenlp")
    # PaddleNLP's usage report has no switch.
    sys.addaudithook(_refuse_connections)


def _refuse_connections(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("the compatibility checks run offline")
