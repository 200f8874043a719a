"""`paddle.amp`: automatic mixed precision."""

from oarlock.amp.casting import (
    amp_guard,
    auto_cast,
    black_list,
    is_bfloat16_supported,
    is_float16_supported,
    white_list,
)
from oarlock.amp.decoration import decorate
from oarlock.amp.grad_scaler import AmpScaler, GradScaler

amp_decorate = decorate

__all__ = [
    "AmpScaler",
    "GradScaler",
    "amp_decorate",
    "amp_guard",
    "auto_cast",
    "black_list",
    "decorate",
    "is_bfloat16_supported",
    "is_float16_supported",
    "white_list",
]
