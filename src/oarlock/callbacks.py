"""The callbacks of `Model`."""

from oarlock.hapi.callbacks import *  # noqa: F403
from oarlock.hapi.callbacks import __all__ as __all__
