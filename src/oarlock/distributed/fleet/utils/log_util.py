"""The logger that code built on `fleet` shares."""

import logging

logger = logging.getLogger("oarlock.distributed.fleet")


def set_log_level(level: int | str) -> None:
    """By its number or its name, in either case."""
    logger.setLevel(level.upper() if isinstance(level, str) else level)
