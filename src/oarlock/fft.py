"""`paddle.fft`: discrete Fourier transforms."""

from oarlock import ops as _ops  # noqa: F401 (importing it declares the ops)
from oarlock.core.declare import exported as _exported

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
globals().update(_exported(__name__, __all__))
