"""`paddle.signal`: short-time Fourier transforms."""

from oarlock import ops as _ops  # noqa: F401 (importing it declares the ops)
from oarlock.core.declare import exported as _exported

__all__ = ["frame", "istft", "overlap_add", "stft"]
globals().update(_exported(__name__, __all__))
