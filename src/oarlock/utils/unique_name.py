"""The counters behind generated names such as `linear_0.w_0`."""

from oarlock.core.names import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
