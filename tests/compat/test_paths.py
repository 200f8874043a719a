import abc
import contextlib
import importlib
import inspect
import random

import pytest

import oarlock as paddle
from oarlock.compat import catalogue, completion
from oarlock.compat.out_of_scope import FEATURES, OutOfScope
from oarlock.compat.paths import RENAMED, SOURCES
from tools import write_api


def absent_from(paddle, paths):
    import importlib

    def exists(path):
        module, _, name = f"paddle.{path}".rpartition(".")
        for code in (f"import paddle.{path}", f"from {module} import {name}", f"paddle.{path}"):
            try:
                exec(code, {"paddle": importlib.import_module("paddle")})
                return True
            except (AttributeError, ImportError):
                pass

    return [path for path in paths if not exists(path)]


def test_every_listed_path_is_paddles(real_paddle):
    absent = real_paddle(absent_from, [*SOURCES, *RENAMED, *FEATURES])
    # Listed once in `framework`, which here is also `base.framework`.
    assert real_paddle(absent_from, [f"base.{path}" for path in absent]) == []


def test_every_listed_path_leads_somewhere():
    for path, sources in SOURCES.items():
        module = importlib.import_module(f"oarlock.{path}")
        assert inspect.ismodule(module) and all(map(completion.resolve, sources))
    for path, ours in RENAMED.items():
        assert completion.resolve(path) is completion.resolve(ours)


def test_no_real_name_is_listed_as_out_of_scope():
    assert [path for path in FEATURES if not isinstance(completion.resolve(path), OutOfScope)] == []


def test_a_deep_path_gives_the_public_object():
    from oarlock.base.param_attr import ParamAttr
    from oarlock.nn.initializer.constant import Constant

    assert ParamAttr is paddle.ParamAttr and Constant is paddle.nn.initializer.Constant
    assert vars(paddle.nn.layer.activation)["ReLU"] is paddle.nn.ReLU
    assert paddle.framework.core.VarDesc.VarType.FP16 is paddle.float16
    assert isinstance(paddle.nn.Linear(1, 1).weight, paddle.base.framework.EagerParamBase)


def test_an_out_of_scope_name_serves_until_it_is_used():
    from oarlock.distributed.fleet.meta_parallel import PipelineLayer

    class Model(paddle.nn.Layer, abc.ABC):
        def forward(self, stage: PipelineLayer | None): ...

    class Piped(Model, PipelineLayer): ...

    assert not isinstance(Model(), PipelineLayer | int) and not issubclass(Model, PipelineLayer)
    for use in (Piped, PipelineLayer):
        with pytest.raises(NotImplementedError, match=r"lacks .*PipelineLayer.* pipeline"):
            use()
    with pytest.raises(AttributeError, match=r"lacks paddle\.distributed\.Shard"):
        _ = paddle.distributed.Shard.dim


def test_the_api_page_counts_paddles_names_and_no_placeholder(real_paddle):
    def public(paddle, owners):
        found = {owner: eval(owner, {"paddle": paddle}) for owner in owners}
        listed = {key: getattr(each, "__all__", None) or dir(each) for key, each in found.items()}
        return {key: sorted({x for x in names if x[0] != "_"}) for key, names in listed.items()}

    names = write_api.paddles_names()
    theirs = real_paddle(public, list(names))
    # Paddle adds methods to its tensors as more of it is imported.
    assert set(names.pop("paddle.Tensor")) <= set(theirs.pop("paddle.Tensor"))
    assert names == theirs
    asked = (
        "paddle.nn.Linear",
        "paddle.Tensor.sum",
        "paddle.distributed.ProcessMesh",
        "paddle.audio.features",
    )
    assert list(map(write_api.works, asked)) == [True, True, False, False]


def test_the_catalogue_is_paddles(real_paddle):
    rng = random.Random(0)
    modules = rng.sample(sorted(filter(None, catalogue.modules())), 150)
    names = [f"{each}.{name}" for each in modules for name in catalogue.names(each)]
    assert real_paddle(absent_from, [*modules, *rng.sample(names, 300)]) == []


def test_any_other_path_to_an_object_gives_it():
    from oarlock.distributed.fleet.fleet import Fleet
    from oarlock.nn.layer.layers import ParamAttr
    from oarlock.vision.models.resnet import get_weights_path_from_url

    assert ParamAttr is paddle.ParamAttr and Fleet is paddle.distributed.fleet.Fleet
    assert get_weights_path_from_url is paddle.utils.download.get_weights_path_from_url
    assert isinstance(paddle.distributed.fleet.fleet, Fleet)


def test_whatever_paddle_has_can_be_imported_and_subclassed():
    import oarlock.distributed.auto_parallel.intermediate.parallelize as parallelize
    from oarlock.distributed.auto_parallel.local_layer import LocalLayer
    from oarlock.distributed.ps.utils.public import OP_NAME_SCOPE

    class Local(LocalLayer, paddle.nn.Layer): ...

    for use in (Local, parallelize.parallelize_model, paddle.distributed.dtensor_from_fn):
        with pytest.raises(NotImplementedError, match=r"lacks paddle\.distributed.* automatic"):
            use()
    with pytest.raises(NotImplementedError, match="OP_NAME_SCOPE"):
        bool(OP_NAME_SCOPE)


@pytest.mark.parametrize(
    "typo",
    [
        "import oarlock.distributed.auto_paralel",
        "from oarlock.distributed.auto_parallel import local_layers",
        "from oarlock.distributed.auto_parallel.local_layer import LocalLayers",
        "import oarlock; oarlock.distributed.auto_parallel.local_layer.LocalLayers",
    ],
)
def test_a_typo_fails(typo):
    with pytest.raises((ImportError, AttributeError), match="Oarlock lacks"):
        exec(typo)


def test_a_probe_finds_only_what_works():
    from oarlock.incubate.nn.functional import masked_multihead_attention  # noqa: F401

    assert not hasattr(paddle.incubate.nn.functional, "masked_multihead_attention")
    assert getattr(paddle.incubate, "asp", None) is None
    assert importlib.util.find_spec("oarlock.incubate.asp") is None
    try:
        from oarlock.incubate.nn.functional import masked_multihead_attention as found
    except ImportError:
        found = None
    with contextlib.suppress(AttributeError):
        found = paddle.incubate.asp
    assert found is None
    with contextlib.suppress(ImportError):
        from oarlock.incubate.operators.softmax_mask_fuse import softmax_mask_fuse as found
    assert found is paddle.incubate.softmax_mask_fuse


def test_a_guard_with_no_other_way_is_no_probe():
    try:
        from oarlock.incubate.nn.functional import masked_multihead_attention
    except ImportError as error:
        raise RuntimeError("upgrade Paddle") from error
    with paddle.no_grad():
        assert (
            paddle.incubate.nn.functional.masked_multihead_attention is masked_multihead_attention
        )


def test_a_probe_finds_a_module_that_only_passes_names_on():
    module = "oarlock.distributed.fleet.meta_parallel.parallel_layers.random"
    assert importlib.util.find_spec(module) is not None


def test_a_sum_of_squares_does_not_overflow_in_half():
    assert paddle.nn.clip._squared_l2_norm(paddle.full([2], 300, "float16")).tolist() == [180_000]


def test_a_slip_in_an_import_is_told_from_a_gap():
    with pytest.raises(ImportError, match=r"so does Paddle 3.3.1. Did you mean 'functional'\?"):
        importlib.import_module("oarlock.nn.functionl")
    with pytest.raises(AttributeError, match=r"Oarlock lacks paddle.jit.json_to_pdmodel$"):
        getattr(paddle.jit, "json_to_pdmodel")  # noqa: B009
