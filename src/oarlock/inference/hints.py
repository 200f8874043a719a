"""Advice to Paddle's engines. No result depends on it, so it is only remembered."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any


class XpuConfig(SimpleNamespace):
    """Settings for Kunlun hardware. Any can be set, but `Config.enable_xpu` is refused."""


class PassBuilder:
    """A list of names for Paddle's passes. Ours run whatever it holds."""

    def __init__(self) -> None:
        self._passes: list[str] = []
        self._analysis_passes: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def set_passes(self, passes: Iterable[str]) -> None:
        self._passes = list(passes)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [each for each in self._passes if each != name]

    def analysis_passes(self) -> list[str]:
        return list(self._analysis_passes)

    def append_analysis_pass(self, name: str) -> None:
        self._analysis_passes.append(name)

    def debug_string(self) -> str:
        return "\n".join(self._passes)

    def turn_on_debug(self) -> None:
        """`FLAGS_print_ir` shows what our passes made."""


def _ignored(self: Hints, *args: Any, **kwargs: Any) -> None:
    """A hint for one of Paddle's engines, which changes nothing here."""


def _setter(key: str, value: bool = True) -> Callable[..., None]:
    def method(self: Hints, *args: Any, **kwargs: Any) -> None:
        """A hint for one of Paddle's engines, which is only remembered."""
        self._hints[key] = value

    return method


def _switch(key: str) -> Callable[..., None]:
    def method(self: Hints, x: bool = True) -> None:
        """A hint for one of Paddle's engines, which is only remembered."""
        self._hints[key] = bool(x)

    return method


def _getter(key: str, default: Any = False) -> Callable[[Hints], Any]:
    def method(self: Hints) -> Any:
        """What was asked for."""
        return self._hints.get(key, default)

    return method


class Hints:
    """The methods of `Config` that change nothing."""

    def __init__(self) -> None:
        self._hints: dict[str, Any] = {}
        self._passes = PassBuilder()

    # Passes, memory and logs

    switch_ir_optim, ir_optim = _switch("ir_optim"), _getter("ir_optim", True)
    enable_new_ir, new_ir_enabled = _switch("new_ir"), _getter("new_ir")
    switch_specify_input_names, specify_input_name = _switch("by_name"), _getter("by_name")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("feeds"), _getter("feeds")
    disable_glog_info, glog_info_disabled = _setter("quiet"), _getter("quiet")
    memory_pool_init_size_mb = _getter("memory_pool_mb", 100)
    fraction_of_gpu_memory_for_pool = _getter("memory_pool_fraction", 0.0)
    enable_cinn = enable_custom_passes = enable_new_executor = set_optimization_level = _ignored
    enable_memory_optim = enable_profile = switch_ir_debug = _ignored
    enable_save_optim_model = set_optim_cache_dir = use_optimized_model = _ignored
    exp_enable_use_cutlass = exp_sparse_conv_using_buffer = _ignored

    def pass_builder(self) -> PassBuilder:
        return self._passes

    def delete_pass(self, name: str) -> None:
        self._passes.delete_pass(name)

    # Engines for CPUs

    enable_onednn = enable_mkldnn = _setter("onednn")
    onednn_enabled = mkldnn_enabled = _getter("onednn", True)
    onednn_int8_enabled = mkldnn_int8_enabled = _getter("onednn_int8")
    set_onednn_op = set_mkldnn_op = set_onednn_cache_capacity = set_mkldnn_cache_capacity = _ignored
    disable_onednn_fc_passes = disable_mkldnn_fc_passes = enable_ort_optimization = _ignored
    enable_onnxruntime, disable_onnxruntime = _setter("onnxruntime"), _setter("onnxruntime", False)
    onnxruntime_enabled, openvino_engine_enabled = _getter("onnxruntime"), _getter("openvino")

    # TensorRT

    tensorrt_engine_enabled = _getter("tensorrt")
    enable_tensorrt_dla, tensorrt_dla_enabled = _setter("dla"), _getter("dla")
    enable_tensorrt_inspector = _setter("inspector")
    tensorrt_inspector_enabled = _getter("inspector")
    enable_tensorrt_varseqlen = _setter("varseqlen")
    tensorrt_varseqlen_enabled = _getter("varseqlen")
    set_trt_dynamic_shape_info = _setter("dynamic_shape")
    tensorrt_dynamic_shape_enabled = _getter("dynamic_shape")
    # It keeps the quantising ops of a model, and a model that has any is refused as it is read.
    enable_tensorrt_explicit_quantization = _setter("explicit_quantization")
    tensorrt_explicit_quantization_enabled = _getter("explicit_quantization")
    tensorrt_optimization_level = _getter("tensorrt_level", 3)
    tuned_tensorrt_dynamic_shape = _getter("tuned")
    trt_allow_build_at_runtime = _getter("build_at_runtime")
    shape_range_info_collected = _getter("collect_shapes")
    shape_range_info_path = _getter("shapes_path", "")
    enable_tensorrt_memory_optim = mark_trt_engine_outputs = exp_disable_tensorrt_ops = _ignored
    exp_disable_tensorrt_dynamic_shape_ops = exp_disable_tensorrt_subgraph = _ignored

    def set_tensorrt_optimization_level(self, level: int) -> None:
        self._hints["tensorrt_level"] = level

    def collect_shape_range_info(self, path: str) -> None:
        """No file is written: a predictor here takes any size without one."""
        self._hints |= {"collect_shapes": True, "shapes_path": path}

    def enable_tuned_tensorrt_dynamic_shape(
        self, shape_range_info_path: str = "", allow_build_at_runtime: bool = True
    ) -> None:
        self._hints |= {"tuned": True, "shapes_path": shape_range_info_path}
        self._hints["build_at_runtime"] = allow_build_at_runtime

    # Hardware that cannot be enabled

    use_xpu, xpu_device_id = _getter("xpu"), _getter("xpu_device_id", 0)
    set_ipu_config = set_ipu_custom_info = load_ipu_config = _ignored

    def set_xpu_device_id(self, device_id: int = 0) -> None:
        self._hints["xpu_device_id"] = device_id

    def set_xpu_config(self, config: XpuConfig) -> None:
        self._hints["xpu_config"] = config

    def xpu_config(self) -> XpuConfig:
        return self._hints.get("xpu_config") or XpuConfig()
