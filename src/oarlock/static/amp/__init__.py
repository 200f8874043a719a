"""`paddle.static.amp`: mixed precision for a program that was recorded in float32."""

from oarlock.static.amp import decorator
from oarlock.static.amp.decorator import AutoMixedPrecisionLists, decorate, fp16_guard

CustomOpLists = AutoMixedPrecisionLists

__all__ = ["AutoMixedPrecisionLists", "CustomOpLists", "decorate", "decorator", "fp16_guard"]
