"""Names that Paddle code often imports without using. They import, and raise when they are used."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from oarlock.compat import catalogue

_FLEET = "distributed.fleet"
_PIPELINE = "LayerDesc LocalSharedLayerDesc PipelineLayer SharedLayerDesc"
_EXTENSIONS = "BuildExtension CUDAExtension CUDA_HOME CppExtension load setup"

# By feature, then by module.
_TABLE = {
    "pipeline parallelism": {
        f"{_FLEET}.meta_parallel": f"{_PIPELINE} PipelineParallel",
        f"{_FLEET}.meta_parallel.parallel_layers": _PIPELINE,
        f"{_FLEET}.model": "PipelineParallel",
    },
    "Paddle's own machinery for sharding": {
        "distributed.communication.reduce": "_get_reduce_op",
        f"{_FLEET}.meta_parallel.sharding.group_sharded_optimizer_stage2": (
            "GroupShardedOptimizerStage2"
        ),
    },
    "expert parallelism": {f"{_FLEET}.base.topology": "EPHybridCommunicateGroup"},
    "automatic parallelism": {
        "distributed": (
            "Partial ProcessMesh Replicate Shard ShardingStage1 ShardingStage2 ShardingStage3 "
            "Strategy reshard shard_dataloader shard_optimizer shard_scaler shard_tensor to_static"
        ),
        f"{_FLEET}.auto": "Strategy create_mesh get_mesh recompute shard_op shard_tensor",
    },
    "fused decoding": {
        "incubate.nn.functional": (
            "block_multihead_attention masked_multihead_attention "
            "variable_length_memory_efficient_attention"
        ),
    },
    "C++ operators": {
        "base.core.eager": "_run_custom_op",
        "utils.cpp_extension": f"{_EXTENSIONS} load_op_meta_info_and_register_op",
        "utils.cpp_extension.cpp_extension": _EXTENSIONS,
        "utils.cpp_extension.extension_utils": (
            "_import_module_from_library _jit_compile load_op_meta_info_and_register_op"
        ),
    },
    "quantisation": {
        "nn.quant": "llm_int8_linear weight_dequantize weight_only_linear weight_quantize",
        "nn.quant.format": "ConvertibleQuantedLayer",
        "quantization": "PTQ QAT QuantConfig",
        "static.quantization": "PostTrainingQuantization",
    },
    "audio": {
        "audio.datasets": "ESC50 TESS",
        "audio.features": "LogMelSpectrogram MFCC MelSpectrogram Spectrogram",
        "audio.functional": "get_window mel_frequencies",
    },
}

# The feature that each name belongs to.
FEATURES = {
    f"{module}.{name}": feature
    for feature, modules in _TABLE.items()
    for module, names in modules.items()
    for name in names.split()
}
# Libraries use these only when their user asks, and their fall-backs for a missing one are seldom
# run. So even a probe finds them.
OPTED_INTO = frozenset(
    path for path, feature in FEATURES.items() if feature.endswith(("parallelism", "sharding"))
)
# The feature of any other name, by the module that Paddle defines it in.
_PACKAGES = {
    "audio": "audio",
    "distributed.auto_parallel": "automatic parallelism",
    f"{_FLEET}.meta_parallel.parallel_layers.pp_layers": "pipeline parallelism",
    f"{_FLEET}.meta_parallel.pipeline_parallel": "pipeline parallelism",
    f"{_FLEET}.meta_parallel.pp_utils": "pipeline parallelism",
    "incubate.distributed.models.moe": "expert parallelism",
    "distributed.ps": "parameter servers",
    "nn.quant": "quantisation",
    "quantization": "quantisation",
    "utils.cpp_extension": "C++ operators",
}


@functools.cache
def stand_in(path: str) -> OutOfScope:
    """The stand-in for `paddle.<path>`."""
    home = catalogue.home(path) or path
    by_package = (each for package, each in _PACKAGES.items() if home.startswith(f"{package}."))
    is_data = path not in FEATURES and catalogue.is_data(home)
    kind = _Data if is_data else OutOfScope
    return kind(path, FEATURES.get(path) or next(by_package, None))


class OutOfScope:
    """Stands for a class or a function. Nothing is an instance of it, and nothing can become one.

    It is not itself a class, since its metaclass would clash with that of a second base.
    """

    def __init__(self, path: str, feature: str | None) -> None:
        self.__name__ = self.__qualname__ = path.rpartition(".")[2]
        self._reason = f"Oarlock lacks paddle.{path}"
        self._reason += f": it does not support {feature}" if feature else ""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(self._reason)

    def __bool__(self) -> bool:
        """Code that asks `if CUDA_HOME:` learns that there is none."""
        return False

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(vars(self).get("_reason", name))

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (type(self.__name__, (), {"__new__": staticmethod(self)}),)

    def __instancecheck__(self, other: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __or__(self, other: object) -> object:
        """For annotations, such as `Config | None`."""
        return other

    __ror__ = __or__

    def __repr__(self) -> str:
        return f"<{self._reason}>"


class _Data(OutOfScope):
    """Stands for a number, a string or a table, about which any answer could be wrong."""

    __bool__ = __eq__ = __iter__ = __getitem__ = __str__ = OutOfScope.__call__
    __hash__ = OutOfScope.__hash__
