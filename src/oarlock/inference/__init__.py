"""`paddle.inference`: serves saved models, and converts them to half precision."""

from oarlock.inference.config import Config
from oarlock.inference.conversion import ConversionReport, convert_to_mixed_precision
from oarlock.inference.enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from oarlock.inference.handles import Tensor
from oarlock.inference.hints import XpuConfig
from oarlock.inference.predictor import Predictor, PredictorPool, create_predictor
from oarlock.inference.versions import get_trt_compile_version, get_trt_runtime_version, get_version

__all__ = [
    "Config",
    "ConversionReport",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]
