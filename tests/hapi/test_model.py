import contextlib

import numpy as np
import pytest

import oarlock as paddle
from oarlock import callbacks, nn
from support.real_paddle import plain


def trained(paddle, options):
    rng, events = np.random.default_rng(0), []
    rows = np.float32(rng.normal(size=(11, 2)))

    class Points(paddle.io.Dataset):
        def __getitem__(self, index):
            return rows[index], np.int64([rows[index, 0] > 0])

        def __len__(self):
            return len(rows)

    class Spy(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs):
            events.append([dict(logs), self.model._optimizer.get_lr()])

        def on_eval_end(self, logs):
            events.append(dict(logs))

    network = paddle.nn.Linear(2, 3)
    network.weight.set_value(np.float32(rng.normal(size=(2, 3))))
    options = eval(f"dict({options})", {"paddle": paddle, **vars(paddle.callbacks)})
    optimizer = paddle.optimizer.Momentum(options.pop("rate", 0.1), 0.5, network.parameters())
    model = paddle.Model(network)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 2)))
    model.fit(
        Points(), Points(), 4, verbose=0, callbacks=[Spy(), *options.pop("more", [])], **options
    )
    batch = [rows[:3]], [np.zeros((3, 1), "int64")]
    return (
        events,
        model.evaluate(Points(), 6, verbose=0),
        model.predict(Points(), 6, verbose=0),
        model.predict(Points(), 6, stack_outputs=True, verbose=0),
        model.train_batch(*batch),
        model.eval_batch(*batch),
    )


@pytest.mark.parametrize(
    "options",
    [
        "epochs=3, eval_freq=2, rate=paddle.optimizer.lr.StepDecay(0.2, 2, 0.5)",
        "epochs=2, accumulate_grad_batches=2, shuffle=False",
        "epochs=2, drop_last=True",
        "epochs=3, num_iters=2",
        "epochs=6, more=[EarlyStopping(patience=2, min_delta=5)]",
    ],
)
def test_fit_matches_paddle(same_as_paddle, options):
    same_as_paddle(trained, options, rtol=1e-4)


def logged_to_visualdl(paddle):
    import sys
    from types import SimpleNamespace

    events = []

    def writer(folder):
        events.append(folder)
        return SimpleNamespace(
            add_scalar=lambda tag, value, step: events.append([tag, step, float(value)]),
            close=lambda: events.append("closed"),
        )

    rows = np.float32(np.random.default_rng(0).normal(size=(6, 2)))
    data = paddle.io.TensorDataset([paddle.to_tensor(x) for x in (rows, np.int64(rows[:, :1] > 0))])
    network = paddle.nn.Linear(2, 3)
    network.weight.set_value(rows[:3].T.copy())
    model, optimizer = paddle.Model(network), paddle.optimizer.SGD(0.1, network.parameters())
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 2)))
    sys.modules["visualdl"] = SimpleNamespace(LogWriter=writer)
    try:
        log = paddle.callbacks.VisualDL
        model.fit(data, data, 4, epochs=2, shuffle=False, verbose=0, callbacks=log("fitted"))
        model.evaluate(data, 4, verbose=0, callbacks=log("evaluated"))
    finally:
        del sys.modules["visualdl"]
    assert len(events) == 25
    return events


def test_visualdl_gets_what_paddle_gives_it(same_as_paddle):
    same_as_paddle(logged_to_visualdl, rtol=1e-4)


def test_num_iters_counts_training_batches_across_epochs():
    events = trained(paddle, "num_iters=5")[0]
    assert [each[0]["step"] for each in events if isinstance(each, list)] == [0, 1, 2, 0, 1]


def test_a_stream_trains_on_its_last_accumulated_batches():
    rows = np.float32([[1, 2], [3, -1], [-2, 1]])

    class Stream(paddle.io.IterableDataset):
        def __iter__(self):
            return ((row, np.float32([1])) for row in rows)

    network = nn.Linear(2, 1, nn.initializer.Constant(0.5), bias_attr=False)
    model = paddle.Model(network)
    model.prepare(paddle.optimizer.SGD(0.01, network.parameters()), nn.MSELoss())
    model.fit(Stream(), epochs=2, verbose=0, accumulate_grad_batches=2)
    weight = np.full(2, 0.5)
    for x in [rows[:2], rows[2:]] * 2:
        weight -= 0.01 * 2 * (x @ weight - 1) @ x
    np.testing.assert_allclose(network.weight.numpy()[:, 0], weight, rtol=1e-5)


class Rows(paddle.io.Dataset):
    def __init__(self):
        self.read = []

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.read.append(index)
        return np.ones(1, "float32"), np.ones(1, "float32")


def counting(amp_configs=None):
    """Its bias goes down by one for each batch whose gradient is used."""
    model = paddle.Model(nn.Linear(1, 1))
    optimizer = paddle.optimizer.SGD(1.0, model.parameters())
    model.prepare(optimizer, lambda y, _: y.sum(), amp_configs=amp_configs)
    return model


def test_num_iters_reads_a_stream_again_and_again(capsys):
    class Stream(paddle.io.IterableDataset):
        def __iter__(self):
            return iter([Rows()[0]] * 4)

    (model := counting()).fit(Stream(), num_iters=10, accumulate_grad_batches=3)
    assert model.network.bias.item() == -10
    assert "Epoch 3\n" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="ran out 2 batches short"):
        model.fit(iter(paddle.io.DataLoader(Rows())), num_iters=10, verbose=0)
    assert model.network.bias.item() == -18


def orders_read(paddle, rows):
    class Rows(paddle.io.Dataset):
        read = []  # noqa: RUF012

        def __len__(self):
            return rows

        def __getitem__(self, index):
            self.read.append(int(index))
            return np.ones(1, "float32"), np.ones(1, "float32")

    sampler = paddle.io.DistributedBatchSampler(Rows(), 4, shuffle=True)
    model = paddle.Model(paddle.nn.Linear(1, 1))
    model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), paddle.nn.MSELoss())
    for epoch in (5, None, 2):
        if epoch is not None:
            sampler.set_epoch(epoch)
        model.fit(paddle.io.DataLoader(Rows(), batch_sampler=sampler), epochs=2, verbose=0)
    return Rows.read


def test_fit_goes_on_from_the_samplers_epoch(same_as_paddle):
    same_as_paddle(orders_read, 8)


def test_a_sampler_that_waits_to_be_told_its_epoch_is_told():
    class Rotating(paddle.io.BatchSampler):
        epoch = 3

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return iter([[self.epoch]])

    rows = Rows()
    counting().fit(paddle.io.DataLoader(rows, batch_sampler=Rotating(rows)), epochs=3, verbose=0)
    assert rows.read == [3, 4, 5]


@pytest.mark.parametrize("error", [None, KeyboardInterrupt, ValueError])
def test_a_run_that_stops_leaves_no_gradient_for_the_next(error):
    class Stop(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            self.model.stop_training = step == 5
            if error and step == 5:
                raise error

    model = counting()
    with pytest.raises(error) if error else contextlib.nullcontext():
        model.fit(Rows(), accumulate_grad_batches=4, callbacks=Stop(), verbose=0)
    model.fit(Rows(), num_iters=1, verbose=0)
    assert model.network.bias.item() == -5


def test_master_grad_is_passed_on():
    model = counting({"level": "O2", "dtype": "bfloat16", "master_grad": True})
    model.train_batch(paddle.ones([1, 1]), paddle.ones([1, 1]), update=False)
    assert model.network.weight.grad.dtype == paddle.float32


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_model_that_was_fitted_at_o2_is_exported_as_it_predicts(dtype, tmp_path):
    model, data = prepared({"level": "O2", "dtype": dtype}), points()
    model.fit(data, batch_size=8, verbose=0)
    model.save(tmp_path / "model", training=False)
    exported = paddle.jit.load(tmp_path / "model")(x := data.tensors[0])
    np.testing.assert_array_equal(exported.astype("float32"), model.predict_batch(x)[0])


@pytest.mark.parametrize("suffix", [".pdopt", ".pdscaler"])
def test_a_load_that_fails_changes_nothing(suffix, tmp_path):
    source, target = prepared("O1"), prepared("O1")
    source.fit(points(), batch_size=8, verbose=0)
    source.save(tmp_path / "model")
    paddle.save({"foreign": 1}, tmp_path / f"model{suffix}")
    before = plain(target.network.state_dict())
    with pytest.raises((ValueError, KeyError)):
        target.load(tmp_path / "model")
    np.testing.assert_equal(plain(target.network.state_dict()), before)
    assert target._optimizer.state_dict() == {}


def test_a_plateau_lowers_the_rate():
    events = trained(
        paddle, "epochs=6, more=[ReduceLROnPlateau('acc_top2', 0.5, 1, 0, 'auto', 5, 2, 0.03)]"
    )[0]
    assert [rate for _, rate in events[::4]] == [0.1, 0.1, 0.05, 0.05, 0.03, 0.03]


def prepared(amp_configs=None, width=2):
    with paddle.utils.unique_name.guard():
        network = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, width))
    model = paddle.Model(network)
    optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy(), amp_configs)
    return model


def points():
    x = paddle.randn([32, 3])
    return paddle.io.TensorDataset([x, (x[:, 0] > 0).astype("int64")])


@pytest.mark.parametrize(
    "amp_configs", [{"init_loss_scaling": 8.0}, {"level": "O2", "dtype": "bfloat16"}]
)
def test_mixed_precision_trains_and_resumes(amp_configs, tmp_path, capsys):
    data, model, resumed = points(), prepared(amp_configs), prepared(amp_configs)
    model.fit(data, batch_size=8, epochs=6, save_dir=tmp_path, save_freq=5)
    assert "Epoch 6/6\nstep 4/4 - loss: 0." in capsys.readouterr().out
    assert model.evaluate(data, 32)["acc"] > 0.9
    assert {path.stem for path in tmp_path.iterdir()} == {"0", "5", "final"}
    resumed.load(tmp_path / "final")
    for each in (model, resumed):
        each.train_batch(*data.tensors)
    np.testing.assert_array_equal(*(each.predict(data, 32)[0][0] for each in (model, resumed)))


def test_an_exported_model_takes_any_batch(tmp_path):
    model, x = prepared(), paddle.randn([5, 3])
    with pytest.raises(RuntimeError, match="shapes are unknown"):
        model.save(tmp_path / "model", training=False)
    model.predict_batch(x[:2])
    model.save(tmp_path / "model", training=False)
    np.testing.assert_allclose(paddle.jit.load(tmp_path / "model")(x), model.network(x), atol=1e-6)


def test_loading_other_shapes_must_be_asked_for(tmp_path):
    source, wider = prepared(), prepared(width=4)
    source.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"2\.weight"):
        wider.load(tmp_path / "model")
    assert not paddle.equal_all(source.network[0].weight, wider.network[0].weight)
    with pytest.warns(UserWarning, match=r"2\.weight"):
        wider.load(tmp_path / "model", skip_mismatch=True, reset_optimizer=True)
    assert paddle.equal_all(source.network[0].weight, wider.network[0].weight)


def test_early_stopping_keeps_the_best_model(tmp_path):
    stopper = callbacks.EarlyStopping("acc", min_delta=2)
    prepared().fit(points(), points(), 32, 9, save_dir=tmp_path, callbacks=stopper)
    assert {path.stem for path in tmp_path.iterdir()} == {"0", "1", "best_model", "final"}


def described(paddle):
    nn = paddle.nn
    network = nn.Sequential(
        nn.Conv2D(4, 6, 3, groups=2),
        nn.BatchNorm2D(6),
        nn.LeakyReLU(),
        nn.Conv2DTranspose(6, 2, 2, bias_attr=False),
        nn.AvgPool2D(2, 1),
        nn.AdaptiveAvgPool2D(2),
        nn.Flatten(),
        nn.Linear(8, 3),
        nn.BatchNorm1D(3),
        nn.Tanh(),
    )

    def count_tanh(layer, inputs, outputs):
        layer.total_ops += 1000

    # Paddle's `flops` needs `int` of a vector of one, which NumPy no longer allows.
    before, paddle.Tensor.__int__ = paddle.Tensor.__int__, lambda self: int(self.item())
    try:
        flops = paddle.flops(network, [2, 4, 9, 7], {nn.Tanh: count_tanh}, print_detail=True)
    finally:
        paddle.Tensor.__int__ = before
    recurrent = paddle.summary(nn.LSTM(3, 4), input=paddle.ones([1, 2, 3]))
    return flops, paddle.summary(network, (None, 4, 9, 7)), recurrent, network.training


def test_summary_and_flops_match_paddle(same_as_paddle, capsys):
    same_as_paddle(described)
    rows = [line.split("  ") for line in capsys.readouterr().out.splitlines()]
    assert ["Linear-1", "[[1, 8]]", "[1, 3]", "27"] in [
        [x.strip() for x in row if x] for row in rows
    ]


def test_a_failed_summary_leaves_the_network_as_it_was():
    network = nn.Sequential(nn.Dropout().eval(), nn.Linear(2, 2))
    with pytest.raises((ValueError, RuntimeError)):
        paddle.summary(network, (1, 3))
    assert [each.training for each in network] == [False, True]
    assert not network[0]._forward_post_hooks


def test_a_progress_bar_shows_a_bfloat16s_value(capsys):
    loss = paddle.to_tensor(1.5, "bfloat16")
    paddle.hapi.progressbar.ProgressBar(2, verbose=2).update(1, [("a", loss), ("b", [loss, 2.0])])
    assert "a: 1.5000 - b: 1.5000 2.0000" in capsys.readouterr().out
