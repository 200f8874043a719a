import abc
import importlib
import inspect

import pytest

import oarlock as paddle
from oarlock.compat import completion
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
