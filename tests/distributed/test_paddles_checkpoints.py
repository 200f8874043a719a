import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import oarlock as paddle
from oarlock import distributed
from support.real_paddle import plain

_HEADS = "num_heads=4, num_key_value_groups = 2"
_REVERSED = {"aoa_config_reverse": True}
_CONVERSIONS = [
    (["a^T -> x", "x -> y", "x^T -> z", "b -> _"], {}),
    (["a -> a", "a -> x"], {}),
    (["a -> x, y, axis=1", "y, b -> z, axis=1"], {}),
    (["a -> x, dtype='float16'", "cube -> y, permute='[2,0,1]'", "cube^T -> z"], {}),
    ([f"a -> q, k, v, fused_qkv, {_HEADS}"], {}),
    ([f"a -> q, k, v, fused_qkv_old, {_HEADS}"], {}),
    ([f"a^T, b^T, b^T -> x, fused_qkv, {_HEADS}, axis=0"], {}),
    (["a -> m.gate_proj.weight, m.up_proj.weight, fused_ffn", "b^T, b^T -> y, fused_ffn"], {}),
    (["l.$LAYER_ID.w^T -> m.$LAYER_ID.w", "absent.$LAYER_ID.w -> n.$LAYER_ID.w"], {}),
    (["l.*.w -> x, axis=0"], {}),
    (["x^T -> a", "y, z -> b, axis=1", "m.$LAYER_ID.w -> l.$LAYER_ID.w", "_ -> cube"], _REVERSED),
]


def converted(paddle, statements, options):
    import importlib

    shapes = {"a": [2, 16], "b": [2, 4], "cube": [2, 3, 4]}
    shapes |= {f"l.{at}.w": [1, 2] for at in (10, 2, 0)}
    rng = np.random.default_rng(0)
    tensors = {key: paddle.to_tensor(rng.normal(size=x), "float32") for key, x in shapes.items()}
    module = importlib.import_module(
        f"{paddle.__name__}.distributed.flex_checkpoint.dcp.full_param"
    )
    weights = paddle.distributed.build_sharded_state_dict(tensors)
    return dict(module.full_param(weights, {"aoa_statements": statements} | options))


@pytest.mark.parametrize(("statements", "options"), _CONVERSIONS)
def test_a_conversion_is_paddles(real_paddle, statements, options):
    got = plain(converted(paddle, statements, options))
    np.testing.assert_equal(got, want := real_paddle(converted, statements, options))
    assert [each.dtype for each in got.values()] == [want[key].dtype for key in got]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("missing -> x", "no tensor named missing"),
        ("a -> x, y", "needs the option axis"),
        ("a -> x, y, z, axis=1", r"does not fit shapes \[\[2, 16\]\]"),
        ("a -> x, axes=1", "unknown option axes"),
        ("a x", "not of the form"),
    ],
)
def test_a_bad_statement_is_named(statement, message):
    with pytest.raises(ValueError, match=message):
        converted(paddle, [statement], {})


def test_safetensors_files_load_through_a_conversion_or_not_at_all(tmp_path):
    weight, bias = np.arange(6.0).reshape(3, 2), np.ones(3, "float32")
    safetensors.numpy.save_file({"w": weight}, tmp_path / "one.safetensors")
    safetensors.numpy.save_file({"bias": bias}, tmp_path / "two.safetensors")
    layer = paddle.nn.Linear(2, 3)

    def load(statement):
        options = {"aoa_config": {"aoa_statements": [statement]}, "safetensors": True}
        distributed.load_state_dict(layer.sharded_state_dict(), tmp_path, **options)

    for statement, message in [("w -> weight", "has shape"), ("w -> _", "nothing for weight")]:
        with pytest.raises(ValueError, match=message):
            load(statement)
    assert not layer.bias.any()
    load("w^T -> weight")
    np.testing.assert_equal(plain(layer.parameters()), [weight.T, bias])


def train_on(paddle, start, end):
    """Two steps. A checkpoint has the weights, the moments and the generator's state."""
    layer, generator = paddle.nn.Linear(3, 2), paddle.base.core.default_cpu_generator()
    layer.weight.set_value(np.eye(3, 2, dtype="float32"))
    optimizer = paddle.optimizer.AdamW(0.1, parameters=layer.parameters())
    block = paddle.static.default_main_program().global_block()
    optimizer._create_accumulators(block, layer.parameters())
    weights = layer.sharded_state_dict()
    state = weights | optimizer.sharded_state_dict(weights)
    if start:
        assert set(paddle.load(f"{start}/0.metadata").state_dict_metadata) == set(state)
        paddle.distributed.load_state_dict(state, start)
        generator.set_state(paddle.load(f"{start}/random", return_numpy=True)["state"])
    for _ in range(2):
        layer(paddle.ones([1, 3])).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    paddle.distributed.save_state_dict(weights | optimizer.sharded_state_dict(weights), end)
    paddle.save({"state": generator.get_state()}, f"{end}/random")
    return layer.weight, paddle.rand([3])


def test_each_framework_continues_the_others_run(real_paddle, tmp_path):
    ours, theirs, *ends = (str(tmp_path / each) for each in "abcdef")
    _, draws = plain(train_on(paddle, None, ours))
    real_paddle(train_on, None, theirs)
    expected, _ = real_paddle(train_on, theirs, ends[0])
    np.testing.assert_allclose(real_paddle(train_on, ours, ends[1])[0], expected, atol=1e-6)
    np.testing.assert_equal(plain(train_on(paddle, ours, ends[2]))[1], draws)
    first, again = (plain(train_on(paddle, theirs, ends[3])) for _ in range(2))
    np.testing.assert_allclose(first[0], expected, atol=1e-6)
    np.testing.assert_equal(first[1], again[1])


def test_pieces_are_joined_and_a_gap_is_an_error(tmp_path):
    def part(values, start):
        return {"w": distributed.ShardedWeight("w", paddle.to_tensor(values), (2,), (4,), (start,))}

    distributed.save_state_dict(part([1.0, 2.0], 0), tmp_path)
    with pytest.raises(ValueError, match="only part of w"):
        distributed.load_state_dict({"w": paddle.zeros([4])}, tmp_path)
    whole = distributed.build_sharded_state_dict({"w": paddle.arange(4.0)})
    distributed.save_state_dict(whole, tmp_path)
    distributed.load_state_dict(loaded := part([0.0, 0.0], 2), tmp_path)
    assert loaded["w"].local_tensor.tolist() == [2, 3]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["0.metadata", "0_0.distcp"]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_save_over_the_latest_can_stop_anywhere(tmp_path, monkeypatch, has_links):
    def save(value):
        weights = distributed.build_sharded_state_dict({"w": paddle.full([2], value)})
        distributed.save_state_dict(weights, tmp_path)

    def loading_first(change):
        def watched(*args, **options):
            distributed.load_state_dict(state := {"w": paddle.zeros([2])}, tmp_path)
            seen.append(state["w"].tolist())
            return change(*args, **options)

        return watched

    def no_link(*paths):
        raise PermissionError

    seen = []
    save(1.0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "link", os.link if has_links else no_link)
        for owner, name in ((Path, "unlink"), (Path, "replace"), (os, "link")):
            patch.setattr(owner, name, loading_first(getattr(owner, name)))
        save(2.0)
    assert seen == sorted(seen) and {*map(tuple, seen)} == {(1, 1), (2, 2)}
    assert sorted(each.name for each in tmp_path.iterdir()) == ["0.metadata", "0_0.distcp"]


def test_a_reversed_statement_undoes_its_permutation(tmp_path):
    cube = paddle.arange(8.0).reshape([2, 2, 2])
    saved = distributed.build_sharded_state_dict({"y": cube.transpose([2, 0, 1])})
    distributed.save_state_dict(saved, tmp_path)
    config = {"aoa_statements": ["x -> y, permute='[2,0,1]'"]} | _REVERSED
    distributed.load_state_dict(
        state := {"x": paddle.zeros_like(cube)}, tmp_path, aoa_config=config
    )
    assert state["x"].equal_all(cube)


def test_a_flattened_piece_takes_its_own_range(tmp_path):
    whole = distributed.build_sharded_state_dict({"w": paddle.arange(12.0).reshape([4, 3])})
    distributed.save_state_dict(whole, tmp_path)
    part = distributed.ShardedWeight(
        "w", paddle.zeros([3]), (2, 3), (4, 3), (2, 0), True, slice(1, 4)
    )
    distributed.load_state_dict({"w": part}, tmp_path)
    assert part.local_tensor.tolist() == [7, 8, 9]
