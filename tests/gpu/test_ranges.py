"""An id out of range is an error at the next read. It stops nothing, and nothing waits for it."""

import io
import threading

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.core import deferred_errors
from support.simulated_device import simulated_device
from support.strict_device import never_waiting

F = paddle.nn.functional
NAMES = {"paddle": paddle, "F": F, "ops": paddle.ops}
# Each takes `x`, which is [4, 4], and `i`, which is four ids.
CALLS = """
F.embedding(i, x)
F.embedding(i.astype("int32"), x, padding_idx=1)
F.cross_entropy(x, i)
F.cross_entropy(x, i, ignore_index=1, reduction="none")
F.cross_entropy(x, i, weight=x[0].detach(), label_smoothing=0.1)
F.cross_entropy(x.astype("bfloat16"), i).astype("float32")
F.cross_entropy(x, i, use_softmax=False)
F.softmax_with_cross_entropy(x, i[:, None])
F.nll_loss(x, i, x[0].detach())
F.one_hot(i, 4) * x
F.dice_loss(x, i[:, None])
F.multi_margin_loss(x, i)
F.multi_label_margin_loss(x, i.expand([4, 4]))
F.margin_cross_entropy(x, i)
F.max_unpool1d(x[None, :, :2], i[2:].expand([1, 4, 2]), 2)
F.gather_tree(i.expand([2, 1, 4]), i.expand([2, 1, 4])).astype("float32") * x
paddle.gather(x, i, axis=1)
paddle.gather_nd(x, paddle.stack([i * 0, i], 1))
paddle.index_select(x, i)
paddle.index_sample(x, i[:, None])
paddle.take(x[0], i)
paddle.take_along_axis(x, i[None], 1)
paddle.put_along_axis(x, i[:, None], 1.0, 1)
paddle.put_along_axis(x, i[:, None], 1.0, 1, reduce="add")
paddle.scatter(x, i, x)
paddle.scatter_nd_add(x, i[:, None], x)
paddle.index_add(x, i, 1, x)
paddle.index_put(x, [i], x * 2, accumulate=True)
paddle.multiplex([x, x, x, x], i[:, None])
paddle.shard_index(i[:, None], 4, 2, 0).astype("float32") * x
paddle.incubate.nn.functional.fused_rotary_position_embedding(x[None, :, None], sin=x, cos=x, position_ids=i[None])[0]
x[i]
x[None, ..., i]
x[i * 0, i]
x[:2].T[i, ::-1]
stored(x * 1, i, x)
"""  # noqa: E501


def stored(x, i, value):
    x[:, i] = value * 2
    return x


@pytest.fixture(autouse=True)
def deferring(monkeypatch):
    monkeypatch.setattr(deferred_errors, "CHECKED_AT_ONCE", ())
    monkeypatch.setattr(deferred_errors, "_ledgers", {})


def operands(last):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (4, 4)).astype("float32")
    return paddle.to_tensor(values, stop_gradient=False), paddle.to_tensor([2, 0, 1, last])


def differentiated(call, x, i):
    result = eval(call, NAMES | {"x": x, "i": i, "stored": stored})
    result.sum().backward()
    return result, x.grad


@pytest.mark.parametrize("call", CALLS.strip().splitlines())
def test_every_op_that_takes_ids(call, monkeypatch):
    for bad in (4, -5, 1 << 30):
        x, i = operands(bad)
        with never_waiting():
            result, _ = differentiated(call, x, i)
        with pytest.raises((IndexError, ValueError), match=rf"{bad}\b"):
            result.numpy()

    found = [each.numpy() for each in differentiated(call, *operands(3))]
    monkeypatch.setattr(deferred_errors, "CHECKED_AT_ONCE", ("cpu",))
    with paddle.device.device_guard("cpu"):
        for ours, wanted in zip(found, differentiated(call, *operands(3)), strict=True):
            np.testing.assert_allclose(ours, wanted, rtol=1e-2 if "bfloat" in call else 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("paddle.index_fill(x, i, 0, 1.0)", "index 4 is out of bounds"),
        ("paddle.masked_scatter(x, x > 0, x[0])", "more than the 4 values"),
        ("F.binary_cross_entropy(x * 9, x)", "between 0 and 1"),
        ("F.gaussian_nll_loss(x, x, -x)", "negative"),
        ("F.ctc_loss(x[:, None], i[None, 2:], i[3:], i[:1])", "labels must be between 0 and 3"),
        ("F.rnnt_loss(x[None, None], i[None, 1:], i[2:3], i[3:] - 1)", "between 0 and 3, got 4"),
    ],
)
def test_other_checks_of_values(call, message):
    result, _ = differentiated(call, *operands(4))
    with pytest.raises((IndexError, ValueError), match=message):
        result.numpy()


@pytest.mark.parametrize(
    ("call", "bad", "message"),
    [
        *(
            (f"paddle.multinomial(x, {options})", bad, "weights must be")
            for options in ("1", "2", "5, True")
            for bad in ([1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [0, 0, 0], [-1, -1, -1])
        ),
        ("paddle.multinomial(x, 2)", [0, 1, 0], "2 of 1 categories"),
        ("paddle.bernoulli(x)", [0, 1.5, 0], "between 0 and 1"),
        ("paddle.bernoulli(x)", [0, np.nan, 0], "between 0 and 1"),
        ("paddle.poisson(x)", [0, -1, 0], "0 or more"),
    ],
)
def test_a_draw_with_bad_parameters(call, bad, message, monkeypatch):
    x = paddle.to_tensor([[1, 0, 1], bad], "float32")
    with never_waiting():
        result = eval(call, NAMES | {"x": x})
    with pytest.raises(ValueError, match=message):
        result.numpy()
    assert np.isfinite(result.numpy()).all()
    monkeypatch.setattr(deferred_errors, "CHECKED_AT_ONCE", ("cpu",))
    with pytest.raises(ValueError, match=message):
        eval(call, NAMES | {"x": x.cpu()})


READS = {
    "item": lambda x: x.sum().item(),
    "bool": lambda x: bool(x.sum() > 0),
    "list": lambda x: x.tolist(),
    "array": np.asarray,
    "print": str,
    "cpu": lambda x: x.cpu(),
    "synchronize": lambda x: paddle.device.synchronize(),
    "save": lambda x: paddle.save({"x": x}, io.BytesIO()),
    "safetensors": lambda x: paddle.save({"x": x}, io.BytesIO(), safetensors=True),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_any_read_raises_once_and_names_the_line(read):
    x, i = operands(7)
    for ids in (i, i * 0):  # A good batch does not clear the mark.
        F.embedding(ids, x)
    with pytest.raises(ValueError, match="id 7 is out of range for a table of 4 rows") as caught:
        read(x)
    assert __file__ in caught.value.__notes__[0]
    read(x)


def test_a_check_keeps_its_cell_when_others_fill_the_page(device, monkeypatch):
    monkeypatch.setattr(deferred_errors, "_CELLS_IN_A_PAGE", 2)
    ids = torch.tensor([5], device=device)
    cells = [
        deferred_errors.cell(ids.device, range(size), IndexError, "{}") for size in (1, 2, 3, 4, 1)
    ]
    assert cells[0] is cells[4] and len({each.data_ptr() for each in cells}) == 4
    with torch.inference_mode():
        assert deferred_errors.within(ids, range(3), KeyError, "got {}").tolist() == [2]
    with pytest.raises(KeyError, match="got 5"):
        deferred_errors.raise_deferred(ids.device)


def test_a_mark_made_on_one_thread_is_read_on_another():
    x, i = operands(9)
    thread = threading.Thread(target=F.embedding, args=(i, x))
    thread.start(), thread.join()
    with pytest.raises(ValueError, match="id 9"):
        x.numpy()


def test_recompute_and_a_captured_function_report_it_too():
    x, i = operands(4)
    lookup = lambda x: paddle.gather(x, i).tanh()  # noqa: E731
    for run in (
        lambda x: paddle.distributed.fleet.utils.recompute(lookup, x),
        paddle.jit.to_static(lookup, full_graph=True),
    ):
        with pytest.raises(IndexError, match="index 4"):
            run(x).sum().backward()
            x.grad.numpy()


@pytest.mark.parametrize("is_captured", [False, True])
def test_no_batch_moves_a_norm_s_statistics_until_the_error_is_read(is_captured):
    table, norm = paddle.nn.Embedding(4, 4), paddle.nn.BatchNorm1D(4)
    (_, good), (_, bad) = operands(3), operands(4)

    def run(ids):
        return norm(table(ids)).detach()

    run = paddle.jit.to_static(run, full_graph=True) if is_captured else run
    with paddle.no_grad():
        run(good)
        before = norm._mean.numpy()
        with never_waiting():
            run(bad), run(good)
        with pytest.raises(ValueError, match="id 4"):
            paddle.device.synchronize()
        np.testing.assert_array_equal(norm._mean.numpy(), before)
        run(good)
    np.testing.assert_allclose(norm._mean.numpy(), 1.9 * before, rtol=1e-5)


def test_no_step_counts_towards_the_loss_scale_until_the_error_is_read(monkeypatch):
    monkeypatch.setattr(deferred_errors, "CHECKED_AT_ONCE", ("cpu",))
    with simulated_device():
        table = paddle.nn.Embedding(4, 4)
        optimizer = paddle.optimizer.SGD(0.1, parameters=table.parameters())
        scaler = paddle.amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2)

        def step(last_id, factor=1.0):
            scaler.scale(table(operands(last_id)[1]).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()

        step(3)
        before = scaler.state_dict()
        step(4), step(3), step(3, np.inf)
        with pytest.raises(ValueError, match="id 4"):
            table.weight.numpy()
        np.testing.assert_equal(scaler.state_dict(), before)
        step(3)
        assert scaler.state_dict()["scale"] == 16


@pytest.mark.parametrize(("factor", "change"), [(1.0, 0.5), (np.inf, 0.0)])
def test_an_overflow_skips_a_step_whose_ids_are_good(factor, change):
    table, ids = paddle.nn.Embedding(4, 4), operands(3)[1]
    optimizer, scaler = paddle.optimizer.SGD(0.5, table.parameters()), paddle.amp.GradScaler()
    before = table.weight.numpy()
    scaler.scale(table(ids).sum() * factor).backward()
    scaler.step(optimizer)
    np.testing.assert_allclose(table.weight.numpy(), before - change, atol=1e-6)
