"""Printing text that holds the user's own names, whatever the locale."""

from __future__ import annotations

import sys


def writable(text: object) -> str:
    """The text, with an escape for each character that standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return str(text).encode(encoding, "backslashreplace").decode(encoding)
