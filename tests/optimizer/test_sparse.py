import math

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.optimizer import SGD, Adagrad, Adam, AdamW, Lamb, Momentum
from support.graphs import building
from support.memory import largest_allocation_in
from support.training import floats, parameter, scaled_step

IDS = [[1, 1, 3], [0, 3, 3], [2, 2, 2]]


def trained(make_optimizer, sparse, dtype="float32", before_step=lambda table: None):
    table = parameter(np.linspace(-1, 1, 15).reshape(5, 3), dtype)
    optimizer = make_optimizer([table])
    for ids in IDS:
        rows = F.embedding(paddle.to_tensor(ids), table, sparse=sparse)
        (rows.astype("float32") ** 2).sum().backward()
        assert table.grad._data.is_sparse == sparse
        before_step(table)
        optimizer.step()
        optimizer.clear_grad()
    return floats(table)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "make",
    [
        lambda ps: SGD(0.1, ps, grad_clip=nn.ClipGradByValue(0.5)),
        lambda ps: SGD(0.1, ps, weight_decay=0.1, grad_clip=nn.ClipGradByNorm(0.5)),
        lambda ps: Momentum(0.1, parameters=ps, multi_precision=True),
        lambda ps: Adagrad(0.1, parameters=ps),
        lambda ps: Lamb(0.1, parameters=ps),
        lambda ps: AdamW(0.1, parameters=ps, grad_clip=nn.ClipGradByGlobalNorm(0.5)),
    ],
)
def test_a_sparse_gradient_trains_as_a_dense_one_does(make, dtype):
    np.testing.assert_allclose(trained(make, True, dtype), trained(make, False, dtype), atol=1e-3)


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_the_clipping_functions_reach_a_sparse_gradient(clip):
    def run(sparse):
        return trained(lambda ps: SGD(0.1, ps), sparse, before_step=lambda table: clip(table, 0.5))

    np.testing.assert_allclose(run(True), run(False), atol=1e-6)


def test_lazy_adam_moves_only_the_rows_of_each_step():
    table = parameter(np.zeros([4, 1]))
    optimizer = Adam(1.0, parameters=[table], lazy_mode=True)
    for ids in ([1, 1], [3]):
        F.embedding(paddle.to_tensor(ids), table, sparse=True).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    second_step = (0.1 / 0.19) / math.sqrt(0.001 / 0.001999)
    np.testing.assert_allclose(table.flatten(), [0, -1, 0, -second_step], rtol=1e-4)


def test_rows_are_merged_before_the_norm_and_stay_sparse():
    table = parameter(np.zeros([4, 1]))
    F.embedding(paddle.to_tensor([1, 1, 3]), table, sparse=True).sum().backward()
    assert float(nn.utils.clip_grad_norm_(table, 1.0)) == pytest.approx(math.sqrt(5))
    assert table.grad._data.is_sparse


@pytest.mark.parametrize("unscales_first", [False, True])
def test_a_scaler_unscales_and_skips_sparse_gradients(unscales_first):
    table = parameter(np.zeros([3, 1]), "float16")
    optimizer = SGD(1.0, [table], multi_precision=True)
    scaler = paddle.amp.GradScaler(init_loss_scaling=80000.0)
    for _ in range(2):
        rows = F.embedding(paddle.to_tensor([1, 1]), table, sparse=True)
        loss = rows.astype("float32").sum()
        if unscales_first:
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            loss = rows.detach().sum() + parameter([0.0]).sum()
        scaled_step(scaler, optimizer, loss)
    assert floats(table).flatten().tolist() == [0, -2, 0]


def test_a_gradient_does_not_follow_the_ids_that_it_came_from():
    table, ids = parameter(np.zeros([4, 1])), paddle.to_tensor([0, 0])
    for rows in ([0, 1], [2, 3]):
        ids.set_value(rows)
        F.embedding(ids, table, sparse=True).sum().backward()
    SGD(1.0, [table]).step()
    assert table.flatten().tolist() == [-1] * 4


def test_two_tables_whose_rows_are_added_do_not_share_a_gradient():
    tables = [parameter(np.zeros([2, 1])) for _ in range(2)]
    first, second = (F.embedding(paddle.to_tensor([1]), each, sparse=True) for each in tables)
    scaled_step(paddle.amp.GradScaler(), SGD(1.0, tables), ((first + second) * 2).sum())
    assert [float(each[1]) for each in tables] == [-2, -2]


def sparse_gradient(table, ids):
    F.embedding(paddle.to_tensor(ids), table, sparse=True).astype("float32").sum().backward()
    return table.grad


def test_selected_rows_match_paddle(same_as_paddle):
    def rows(paddle):
        table, clip = paddle.nn.Embedding(5, 2, sparse=True), paddle.nn.clip
        (table(paddle.to_tensor([3, 1, 1])) * paddle.to_tensor([[1.0], [2], [4]])).sum().backward()
        grad = table.weight.grad
        merged = clip.merge_selected_rows(grad)
        found = []
        for x in (grad, merged):
            handle = x.get_selected_rows()
            found += [x.is_selected_rows(), x.is_dense(), x.rows(), handle.height()]
            found += [clip.get_tensor_from_selected_rows(x), np.array(handle.get_tensor())]
        return found

    same_as_paddle(rows)


@pytest.mark.parametrize("name", ["merge_selected_rows", "get_tensor_from_selected_rows"])
def test_a_dense_tensor_has_no_selected_rows(name):
    with pytest.raises(TypeError, match="sparse gradient"):
        getattr(nn.clip, name)(paddle.ones([2, 2]))


def test_selected_rows_in_a_static_graph(graph):
    table = nn.Embedding(5, 1, sparse=True)
    loss = table(graph.input(np.array([3, 1, 1]))).sum()
    ((_, grad),) = paddle.static.append_backward(loss)
    merged = nn.clip.merge_selected_rows(grad.cast("float16"))
    rows = nn.clip.get_tensor_from_selected_rows(merged)
    assert [each.is_selected_row_type() for each in (grad, merged, rows)] == [True, True, False]
    assert graph.start().lists(rows, merged.to_dense()) == [[[2], [1]], [[0], [2], [0], [1], [0]]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("order", ["sd", "ds", "ss"])
def test_gradients_accumulate_whether_sparse_or_dense(order, dtype):
    table = parameter(np.zeros([3, 1]), dtype)
    for kind, ids in zip(order, ([0, 1, 1], [1, 2]), strict=True):
        F.embedding(paddle.to_tensor(ids), table, sparse=kind == "s").sum().backward()
    assert table.grad.is_selected_rows() == (order == "ss")
    SGD(1.0, [table]).step()
    assert table.flatten().tolist() == [-1, -3, -1]


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("clip", [nn.ClipGradByValue, nn.ClipGradByNorm, nn.ClipGradByGlobalNorm])
def test_sparse_and_dense_twins_agree_under_a_scaler(level, clip):
    def run(sparse):
        paddle.seed(0)
        model = nn.Sequential(nn.Embedding(5, 4, sparse=sparse), nn.Linear(4, 2))
        optimizer = Momentum(0.1, parameters=model.parameters(), grad_clip=clip(0.2))
        paddle.amp.decorate(model, optimizer, level)
        scaler = paddle.amp.GradScaler(init_loss_scaling=1024.0)
        for ids in IDS:
            with paddle.amp.auto_cast(level=level):
                loss = model(paddle.to_tensor(ids)).square().mean()
            scaled_step(scaler, optimizer, loss)
        return floats(model[0].weight)

    np.testing.assert_allclose(run(True), run(False), atol=1e-3)


@pytest.mark.parametrize("passes", [1, 2])
def test_two_large_half_entries_for_one_row_put_no_infinity_in_a_weight(passes):
    table = parameter(np.zeros([2, 1]), "float16")
    for _ in range(passes):
        rows = F.embedding(paddle.to_tensor([1] * (2 // passes)), table, sparse=True)
        (rows.astype("float32") * 40000).sum().backward()
    SGD(2.0**-10, [table]).step()
    assert table.flatten().tolist() == [0, -78.125]


@pytest.mark.parametrize("kind", [Adam, AdamW])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.5, 0.1)])
def test_adams_first_sparse_step_is_the_rate(kind, lazy, betas):
    table = parameter(np.zeros([2, 1]))
    sparse_gradient(table, [1])
    kind(1.0, *betas, parameters=[table], lazy_mode=lazy).step()
    np.testing.assert_allclose(table.flatten(), [0, -1], rtol=1e-4)


@pytest.mark.parametrize("moments", ["bfloat16", "int8", "int4"])
def test_a_lazy_step_leaves_every_bit_of_other_rows(moments, rng):
    table = parameter(rng.standard_normal([1000, 5]), "bfloat16")
    optimizer = AdamW(
        0.1, parameters=[table], lazy_mode=True, moment_dtype=moments, master_weights="residual"
    )

    def rows_after(ids):
        sparse_gradient(table, ids)
        optimizer.step()
        optimizer.clear_grad()
        state = [each for each in optimizer._state.find(table).tensors() if each.ndim == 2]
        return np.hstack([floats(each) for each in (table, table._master, *state)])

    before, after = rows_after(list(range(1000))), rows_after([7, 500, 7])
    assert np.flatnonzero((before != after).any(1)).tolist() == [7, 500]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_sparse_step_allocates_nothing_as_large_as_the_table(lazy):
    table = parameter(np.zeros([1 << 16, 8]))
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = Adam(parameters=[table], lazy_mode=lazy, grad_clip=clip)

    def step():
        sparse_gradient(table, [1, 2, 2])
        optimizer.step()
        optimizer.clear_grad()

    step()
    assert largest_allocation_in(step) < 1024


def test_a_float16_table_is_read_twice_in_one_pass_in_both_modes():
    def loss_of(table, ids):
        return sum(F.embedding(ids, table, sparse=True).astype("float32").sum() for _ in range(2))

    table = parameter(np.zeros([3, 1]), "float16")
    loss_of(table, paddle.to_tensor([2, 0, 2])).backward()
    with building() as graph:
        recorded = paddle.create_parameter([3, 1], "float16")
        loss = loss_of(recorded, graph.input(np.array([2, 0, 2])))
        ((_, grad),) = paddle.static.append_backward(loss)
        assert grad.is_selected_row_type() and grad.dtype is table.grad.dtype is paddle.float32
        assert graph.start().lists(grad.to_dense()) == [[[2], [0], [4]]] == [table.grad.tolist()]


@pytest.mark.parametrize("bounds", [(1.0, 0.5), (-0.5, -1.0)])
@pytest.mark.parametrize("is_the_weights_own", [False, True])
@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "Momentum", "Adam", "RMSProp", "Adadelta"])
def test_a_clip_that_leaves_out_zero_moves_unread_rows_too(kind, is_the_weights_own, bounds):
    tables, clip = [], paddle.nn.ClipGradByValue(*bounds)
    for sparse in (False, True):
        table = paddle.nn.Embedding(3, 2, sparse=sparse)
        table.weight.set_value(paddle.zeros([3, 2]))
        paddle.nn.clip.set_gradient_clip(clip, table.parameters() if is_the_weights_own else [])
        optimizer = getattr(paddle.optimizer, kind)(
            1.0, parameters=table.parameters(), grad_clip=None if is_the_weights_own else clip
        )
        table(paddle.to_tensor([0, 0])).sum().backward()
        optimizer.step()
        tables.append(table.weight.numpy())
    assert tables[0].all()
    np.testing.assert_allclose(*tables, rtol=1e-6)
