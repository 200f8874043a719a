"""The timers of pipeline parallelism, which trainers ask for whether or not they use it."""

from typing import NoReturn


def is_timer_initialized() -> bool:
    """False: only a pipeline starts them."""
    return False


def get_timers() -> NoReturn:
    """Raises what Paddle does until they are started, and trainers catch."""
    raise AssertionError("the timers are not started: only pipeline parallelism has them")
