"""Paddle's old, deep and private paths, as re-exports. All are relative to the top package.

A module or a name that really exists always wins over these tables.
"""

from __future__ import annotations

_FLEET = "distributed.fleet"
_FLEX = "distributed.flex_checkpoint.dcp"


def _each(package: str, modules: str, *sources: str) -> dict[str, tuple[str, ...]]:
    return {f"{package}.{module}": sources for module in modules.split()}


# A module of Paddle's, and the modules of ours in which its names are looked for.
SOURCES: dict[str, tuple[str, ...]] = {
    "_C_ops": (),
    "_legacy_C_ops": (),
    "common_ops_import": ("base.data_feeder", "base.layer_helper", "framework", "base"),
    "core": ("base.core",),
    **_each("amp", "auto_cast", "amp", "amp.casting"),
    **_each("autograd", "autograd backward_mode saved_tensors_hooks", "autograd"),
    **_each("base", "backward compiler executor", "static"),
    **_each("base", "framework", "framework", "base", "static"),
    **_each("base", "initializer", "nn.initializer"),
    **_each("base", "libpaddle", "base.core"),
    **_each("base", "param_attr", "base"),
    **_each("base", "unique_name", "utils.unique_name"),
    **_each("base.dygraph", "base", "base.dygraph"),
    **_each("distributed", "collective", "distributed.communication.group", f"{_FLEET}.mp_ops"),
    **_each("distributed", "communication parallel", "distributed"),
    **_each(
        "distributed.communication",
        "all_gather all_reduce all_to_all broadcast gather group recv reduce reduce_scatter "
        "scatter send",
        "distributed",
    ),
    **_each("distributed.communication", "stream", "distributed.stream"),
    **_each(
        "distribution",
        "bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli dirichlet "
        "distribution exponential exponential_family gamma geometric gumbel independent kl laplace "
        "lognormal multinomial multivariate_normal normal poisson student_t "
        "transformed_distribution uniform",
        "distribution",
    ),
    **_each(_FLEX, "full_param sharded_weight", "checkpoint.sharded_weights"),
    **_each(_FLEX, "metadata", "checkpoint.piece_records"),
    **_each(f"{_FLEET}.base", "distributed_strategy", _FLEET),
    **_each(f"{_FLEET}.layers.mpu", "mp_layers", f"{_FLEET}.mp_layers"),
    **_each(f"{_FLEET}.layers.mpu", "mp_ops", f"{_FLEET}.mp_ops"),
    **_each(f"{_FLEET}.layers.mpu", "random", f"{_FLEET}.trackers"),
    **_each(
        f"{_FLEET}.meta_optimizers.dygraph_optimizer",
        "dygraph_sharding_optimizer hybrid_parallel_optimizer",
        f"{_FLEET}.optimizers",
    ),
    **_each(f"{_FLEET}.meta_parallel.sharding", "group_sharded_utils", f"{_FLEET}.optimizers"),
    **_each("framework", "core", "base.core"),
    **_each("framework", "dtype framework random", ""),
    **_each("framework", "io", "framework"),
    **_each("framework", "recall_error", "base.recall_error"),
    **_each("hapi", "dynamic_flops model_summary", ""),
    **_each("incubate.nn", "layer", "incubate.nn"),
    **_each("incubate.nn.layer", "fused_dropout_add fused_linear fused_transformer", "incubate.nn"),
    **_each(
        "incubate.nn.functional", "fused_matmul_bias fused_transformer", "incubate.nn.functional"
    ),
    **_each("io", "dataloader reader", "io", "io.collate"),
    **_each("io.dataloader", "batch_sampler dataset sampler", "io"),
    **_each("io.dataloader", "collate", "io.collate"),
    **_each("io.dataloader", "dataloader_iter", "io.loader", "io.collate"),
    **_each("io.dataloader", "worker", "io", "io.workers"),
    **_each("jit", "api marker", "jit"),
    **_each("metric", "metrics", "metric"),
    **_each("nn", "decode layer loss modules parameter", "nn"),
    **_each("nn.modules", "container module", "nn"),
    **_each(
        "nn.layer",
        "activation common container conv distance layers loss norm pooling rnn transformer vision",
        "nn",
    ),
    **_each(
        "nn.functional",
        "activation common conv distance extension input loss norm pooling vision",
        "nn.functional",
    ),
    **_each(
        "nn.initializer",
        "assign bilinear constant dirac initializer kaiming normal orthogonal uniform xavier",
        "nn.initializer",
    ),
    **_each(
        "nn.utils",
        "clip_grad_norm_ clip_grad_value_ spectral_norm_hook transform_parameters weight_norm_hook",
        "nn.utils",
    ),
    **_each(
        "optimizer",
        "adadelta adagrad adam adamax adamw lamb momentum nadam optimizer radam rmsprop sgd",
        "optimizer",
    ),
    **_each("static", "input io", "static"),
    **_each("static.nn", "common control_flow", "static.nn"),
    **_each(
        "tensor", "attribute creation logic manipulation math ops random search stat", "tensor"
    ),
    **_each("tensor", "array einsum", "tensor", ""),
    **_each("tensor", "linalg", "linalg", "tensor"),
    **_each("text", "viterbi_decode", "text"),
    **_each("utils", "install_check lazy_import", "utils"),
    "vision": ("vision.transforms", "vision.datasets", "vision.models"),
    **_each("vision", "datasets models"),
    **_each("vision.datasets", "cifar mnist", "vision.datasets"),
    **_each("vision", "image", "vision"),
    **_each("vision.transforms", "functional transforms", "vision.transforms"),
}

# A name of Paddle's, and what it is called here.
RENAMED: dict[str, str] = {
    "base.core.eager.Tensor": "Tensor",
    "paddle": "",
    "base.core.AmpLevel": "base.tracer.AmpLevel",
    "base.core.GeneratorState": "core.generator_state.GeneratorState",
    "base.core._has_grad": "is_grad_enabled",
    "base.Variable": "pir.Value",
    "base.in_dygraph_mode": "in_dynamic_mode",
    "distributed.communication.group.Group": "core.processes.Group",
    "distributed.communication.group._get_global_group": "distributed.get_group",
    "distributed.parallel.parallel_helper._is_parallel_ctx_initialized": (
        "distributed.is_initialized"
    ),
    "framework.Block": "ir.Block",
    "framework._dygraph_tracer": "base.tracer._dygraph_tracer",
    "jit.marker.unified": "jit.api._unified",
    "framework.EagerParamBase": "core.parameter.Parameter",
    "framework.LayerHelper": "base.layer_helper.LayerHelper",
    "framework.Parameter": "core.parameter.Parameter",
    "framework.Variable": "pir.Value",
    "framework._current_expected_place_": "framework._current_expected_place",
    "framework.random._manual_program_seed": "seed",
    "framework.in_dygraph_mode": "in_dynamic_mode",
    "nn.layer.conv._ConvNd": "nn.layers.conv._ConvNd",
    "nn.layer.norm._BatchNormBase": "nn.layers.norm._BatchNormBase",
    "nn.layer.rnn.RNNBase": "nn.layers.recurrent.RNNBase",
    "nn.layer.layers.in_declarative_mode": "base.dygraph.in_to_static_mode",
    "pir.core.convert_np_dtype_to_dtype_": "framework.convert_np_dtype_to_dtype_",
    "nn.layer.transformer._convert_attention_mask": (
        "nn.layers.transformer._convert_attention_mask"
    ),
    "nn.layer.transformer._convert_param_attr_to_list": (
        "nn.layers.transformer._convert_param_attr_to_list"
    ),
}
