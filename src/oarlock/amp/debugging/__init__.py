"""`paddle.amp.debugging`: checks for NaN and inf, counts ops by dtype, and compares runs."""

from oarlock.amp.debugging.checker import (
    TensorCheckerConfig,
    disable_tensor_checker,
    enable_tensor_checker,
)
from oarlock.amp.debugging.checks import check_layer_numerics, check_numerics
from oarlock.amp.debugging.comparison import compare_accuracy
from oarlock.amp.debugging.statistics import (
    collect_operator_stats,
    disable_operator_stats_collection,
    enable_operator_stats_collection,
)
from oarlock.core.numerics import DebugMode

__all__ = [
    "DebugMode",
    "TensorCheckerConfig",
    "check_layer_numerics",
    "check_numerics",
    "collect_operator_stats",
    "compare_accuracy",
    "disable_operator_stats_collection",
    "disable_tensor_checker",
    "enable_operator_stats_collection",
    "enable_tensor_checker",
]
