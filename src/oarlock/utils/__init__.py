"""Small tools."""

from oarlock.utils import unique_name

__all__ = ["unique_name"]
