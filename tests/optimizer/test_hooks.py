import numpy as np
import pytest

import oarlock as paddle
from support.real_paddle import plain


def trained(paddle, kind, resumes=False, scales=False):
    class Signed(paddle.optimizer.Optimizer):
        def _create_accumulators(self, block, parameters):
            for each in parameters:
                if each.name not in self._already_create_accumulator:
                    self._already_create_accumulator.add(each.name)
                    self._add_accumulator("trend", each, fill_value=0.25)

        def _append_optimize_op(self, block, pair):
            trend = self._get_accumulator("trend", pair[0])
            paddle.assign(0.5 * trend + pair[1], trend)
            paddle.assign(pair[0] - self._create_param_lr(pair) * trend.tanh(), pair[0])

    class Slowed(paddle.optimizer.Momentum):
        def _append_optimize_op(self, block, pair):
            pair[0].optimize_attr["learning_rate"] = 1 / pair[0].ndim
            return super()._append_optimize_op(block, pair)

    class Pooled(paddle.optimizer.AdamW):
        def _add_moments_pows(self, weight):
            self._add_accumulator(self._moment2_acc_str, weight, shape=[1])

        def _append_optimize_op(self, block, pair):
            peak = self._get_accumulator_master(self._moment2_acc_str, pair[0])
            paddle.assign(peak + pair[1].square().mean(), peak)
            paddle.assign(pair[0] - self._create_param_lr(pair) * pair[1] / peak.sqrt(), pair[0])

    rng, layer = np.random.default_rng(0), paddle.nn.Linear(3, 2)
    for each in layer.parameters():
        each.set_value(rng.normal(size=each.shape).astype("float32"))
    options = {"parameters": layer.parameters(), "grad_clip": paddle.nn.ClipGradByGlobalNorm(1.0)}
    made = {"Signed": Signed, "Slowed": Slowed, "Pooled": Pooled}[kind]
    optimizer, scaler = made(0.1, weight_decay=0.1, **options), paddle.amp.GradScaler(scales, 64.0)
    for step in range(4):
        if step == 2 and resumes:
            state, optimizer = optimizer.state_dict(), made(0.1, weight_decay=0.1, **options)
            optimizer.set_state_dict(state)
        loss = layer(paddle.to_tensor(rng.normal(size=[4, 3]), "float32")).square().mean()
        for each in [loss * np.inf, loss] if scales else [loss]:
            scaler.scale(each).backward(retain_graph=True)
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
    return layer.parameters(), sorted(optimizer._accumulators)


@pytest.mark.parametrize("kind", ["Signed", "Slowed", "Pooled"])
def test_a_subclass_updates_each_parameter_as_in_paddle(real_paddle, kind):
    expected, names = real_paddle(trained, kind)
    for options in ({}, {"resumes": True}, {"scales": True}):
        weights, accumulators = plain(trained(paddle, kind, **options))
        assert accumulators == names
        for got, want in zip(weights, expected, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6)


def test_state_is_seen_under_paddles_private_names():
    layer = paddle.nn.Linear(3, 2)
    optimizer = paddle.optimizer.AdamW(parameters=layer.parameters())
    paddle.amp.decorate(layer, optimizer, "O2", "bfloat16")
    optimizer._create_accumulators(None, [layer.weight])
    name, state = layer.weight.name, optimizer.state_dict()
    assert optimizer._master_weights[name] is state["master_weights"][name]
    moment = optimizer._accumulators["moment1"][f"{name}_fp32_master_0"]
    assert moment is state[f"{name}_fp32_master_0_moment1_0"]
    assert moment is optimizer._get_accumulator_master("moment1", layer.weight)
    by_key = optimizer.sharded_state_dict(layer.sharded_state_dict())
    assert by_key["weight.moment1_0"].local_tensor is moment
    assert by_key["weight.w_0"].local_tensor is optimizer._master_weights[name]
    with pytest.raises(ValueError, match="no accumulator named 'velocity'"):
        optimizer._get_accumulator("velocity", layer.weight)


def test_rescale_grad_leaves_a_subclasss_decay_alone():
    class Passing(paddle.optimizer.Momentum):
        def _append_optimize_op(self, block, pair):
            super()._append_optimize_op(block, pair)

    weight = paddle.to_tensor([2.0], stop_gradient=False)
    (8 * weight).sum().backward()
    Passing(1.0, parameters=[weight], weight_decay=0.25, rescale_grad=0.125).step()
    assert weight.item() == 2 - (8 * 0.125 + 0.25 * 2)
