import math

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.optimizer import SGD, Adam, AdamW, Momentum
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
    scaler = paddle.amp.GradScaler(init_loss_scaling=40000.0)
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
