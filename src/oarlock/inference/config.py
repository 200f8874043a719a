"""`Config`: which model a predictor runs, where, and in what precision."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import torch

from oarlock.amp.casting import op_names
from oarlock.core.backends import GPU
from oarlock.core.dtypes import dtype_label
from oarlock.core.errors import checked_integer, warn_of_fallback
from oarlock.core.places import CPUPlace, CUDAPlace, CustomPlace, Place, torch_device
from oarlock.exchange import model_paths
from oarlock.inference.enums import PrecisionType, half_type
from oarlock.inference.hints import Hints
from oarlock.inference.narrowing import Narrowing
from oarlock.inference.sources import Source

PathLike = str | os.PathLike[str]


class Settings(NamedTuple):
    """All of a `Config` that a predictor depends on. None is no change."""

    source: Source
    device: torch.device
    threads: int | None
    narrowing: Narrowing | None


class Config(Hints):
    """Takes what `set_model` does, or another `Config` to copy, or nothing.

    A predictor runs on the CPU, in the dtypes that its model was saved with, unless told otherwise.
    Whichever engine a switch names, it runs on our compiler.
    """

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(
        self, model: Config | PathLike | None = None, params_file: PathLike | None = None, /
    ) -> None:
        super().__init__()
        self._source = Source()
        self._place: Place = CPUPlace()
        self._threads: int | None = None
        # By the engine that it was asked of, since turning that off withdraws it. The last counts.
        self._precisions: dict[str, PrecisionType] = {}
        self._black = self._white = self._bfloat16_ops = frozenset[str]()
        self._has_half_io = False
        if isinstance(model, Config):
            vars(self).update(copy.deepcopy(vars(model)))
        elif model is not None:
            self.set_model(model, params_file)

    # The model

    def set_model(self, model: PathLike, params_file: PathLike | None = None, /) -> None:
        """Takes a model's two files, or a folder and a prefix inside it, or one of: a prefix, the
        program's file, a folder that holds one model."""
        model = os.fspath(model)
        if params_file is None:
            self._source = Source(folder=model)
        elif os.path.isdir(model):
            self._source = Source(*model_paths(os.path.join(model, params_file)))
        else:
            self._source = Source(model, os.fspath(params_file))

    def set_prog_file(self, path: PathLike) -> None:
        self._source = self._source._replace(program=os.fspath(path), buffers=None)

    def set_params_file(self, path: PathLike) -> None:
        self._source = self._source._replace(weights=os.fspath(path), buffers=None)

    def set_model_buffer(
        self, prog_buffer: bytes | str, prog_size: int, params_buffer: bytes | str, params_size: int
    ) -> None:
        """Takes the contents of the two files, and their lengths."""
        buffers = (_leading(prog_buffer, prog_size), _leading(params_buffer, params_size))
        self._source = Source(buffers=buffers)

    def model_dir(self) -> str:
        return self._source.folder

    def prog_file(self) -> str:
        return self._source.program

    def params_file(self) -> str:
        return self._source.weights

    def model_from_memory(self) -> bool:
        return self._source.buffers is not None

    # Devices and threads

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        """With no GPU it stays on the CPU, as Paddle does, and warns."""
        place = CUDAPlace(device_id) if GPU.count() else CPUPlace()
        self._ask("device", precision_mode)
        self._place, self._hints["memory_pool_mb"] = place, memory_pool_init_size_mb
        if not self.use_gpu():
            warn_of_fallback("PyTorch sees no GPU here, so the predictor will run on the CPU")

    def enable_custom_device(
        self, device_type: str, device_id: int = 0, precision: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Runs on `'mps'` or `'intel_gpu'`."""
        place = CustomPlace(device_type, device_id)
        self._ask("device", precision)
        self._place = place

    def disable_gpu(self) -> None:
        if not self._place.is_custom_place():
            self._place = CPUPlace()
            self._ask("device", PrecisionType.Float32)
        self._ask("tensorrt", PrecisionType.Float32)
        self._hints["tensorrt"] = False

    def use_gpu(self) -> bool:
        return self._place.is_gpu_place()

    def gpu_device_id(self) -> int:
        return self._place.gpu_device_id() if self.use_gpu() else 0

    def enable_xpu(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Oarlock does not run on Kunlun hardware")

    def enable_ipu(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Oarlock does not run on Graphcore hardware")

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        """How many threads each run uses, up to the number of cores. By default, the caller's."""
        self._threads = max(checked_integer("threads", threads, at_least=0), 1)

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or torch.get_num_threads()

    # Precision

    def _ask(self, engine: str, precision: PrecisionType) -> None:
        is_half = half_type(precision) is not None
        self._precisions.pop(engine, None)
        if is_half:
            self._precisions[engine] = precision

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """Only `precision_mode` has an effect."""
        self._ask("tensorrt", precision_mode)
        self._hints["tensorrt"] = True

    def tensorrt_precision_mode(self) -> PrecisionType:
        return self._precisions.get("tensorrt", PrecisionType.Float32)

    def exp_specify_tensorrt_subgraph_precision(
        self, fp16: Sequence[str], int8: Sequence[str], bfloat16: Sequence[str]
    ) -> None:
        if fp16 or int8 or bfloat16:
            raise NotImplementedError(
                "there are no TensorRT subgraphs here: list ops in exp_enable_mixed_precision_ops "
                "or exp_disable_mixed_precision_ops"
            )

    def enable_openvino_engine(
        self, inference_precision: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Only the precision has an effect."""
        self._ask("openvino", inference_precision)
        self._hints["openvino"] = True

    def enable_onednn_bfloat16(self) -> None:
        self._ask("onednn", PrecisionType.Bfloat16)
        self._hints["onednn"] = True

    def enable_onednn_int8(self, *args: Any, **kwargs: Any) -> None:
        """Refused, as int8 always is."""
        self._ask("onednn", PrecisionType.Int8)

    def disable_onednn(self) -> None:
        self._ask("onednn", PrecisionType.Float32)
        self._hints["onednn"] = False

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16
    enable_mkldnn_int8 = enable_onednn_int8
    disable_mkldnn = disable_onednn

    def set_bfloat16_op(self, ops: Iterable[str]) -> None:
        """Limits `enable_onednn_bfloat16` to the ops of these names."""
        self._bfloat16_ops = op_names(ops)

    def exp_disable_mixed_precision_ops(self, ops: Iterable[str]) -> None:
        """Keeps the ops of these names in float32."""
        self._black = op_names(ops)

    def exp_enable_mixed_precision_ops(self, ops: Iterable[str]) -> None:
        """Runs the ops of these names in half precision, whatever they are given."""
        self._white = op_names(ops)

    def enable_low_precision_io(self, x: bool = True) -> None:
        """With a half precision, float32 inputs and outputs become half too."""
        self._has_half_io = bool(x)

    # As a whole

    def settings(self) -> Settings:
        narrowing = None
        if self._precisions:
            engine, precision = next(reversed(self._precisions.items()))
            only = self._bfloat16_ops if engine == "onednn" else ()
            narrowing = Narrowing.of(precision, self._white, self._black, self._has_half_io, only)
        return Settings(self._source, torch_device(self._place), self._threads, narrowing)

    def summary(self) -> str:
        """A table of what has an effect, and of the hints that were given."""
        source, _, _, narrowing = self.settings()
        rows = {
            "model": "in memory" if source.buffers else source.program or source.folder,
            "weights": source.weights,
            "device": self._place,
            "threads": self.cpu_math_library_num_threads(),
            "precision": dtype_label(narrowing.policy.half) if narrowing else "as saved",
        } | {f"hint: {key}": value for key, value in self._hints.items()}
        width = max(map(len, rows))
        return "".join(f"{key:{width}}  {value}\n" for key, value in rows.items() if value != "")

    def to_native_config(self) -> SimpleNamespace:
        """The main settings, as attributes."""
        return SimpleNamespace(
            model_dir=self.model_dir(),
            prog_file=self.prog_file(),
            param_file=self.params_file(),
            use_gpu=self.use_gpu(),
            device=self.gpu_device_id(),
        )


def _leading(buffer: bytes | str, size: int) -> bytes:
    data = buffer.encode() if isinstance(buffer, str) else bytes(memoryview(buffer))
    if checked_integer("a buffer's size", size, at_least=0) > len(data):
        raise ValueError(f"a buffer has {len(data)} bytes, but its size is given as {size}")
    return data[:size]
