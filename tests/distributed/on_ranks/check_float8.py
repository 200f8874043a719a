"""Each rank scales its own operands, so float8 adds no message."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from support.replicas import Run, assert_same_on_all_ranks, flattened


class Float8Run(Run):
    def __init__(self, how, recipe):
        super().__init__(how, "float16")
        self.recipe = recipe

    def loss(self, ids, labels):
        with paddle.amp.auto_cast(level="O2", float8=self.recipe):
            return nn.functional.cross_entropy(self.model(ids), labels)


@pytest.mark.parametrize("recipe", ["tensor", "block"])
def test_float8_gradients_are_the_mean_of_each_shares(recipe, size):
    def gradient(run, batch):
        run.optimizer.clear_grad()
        run.loss(*batch).backward()
        return flattened([run.net.hidden.weight.grad])

    run, alone, in_half = (
        Float8Run("replicated", recipe),
        Float8Run("alone", recipe),
        Run("alone", "float16"),
    )
    shares = list(zip(*(each.split(size) for each in alone.batch(0)), strict=True))
    expected, unrounded = (
        sum(gradient(x, each) for each in shares) / size for x in (alone, in_half)
    )
    assert (gradient(run, run.batch(0)) - expected).norm() < (unrounded - expected).norm() / 20


@pytest.mark.parametrize(("how", "recipe"), [("replicated", "block"), ("sharded", "tensor")])
def test_float8_steps_agree_and_one_ranks_overflow_stops_all(how, recipe, rank):
    run, eager = Float8Run(how, recipe), Float8Run("replicated", recipe)
    start, captured = run.weights(), paddle.jit.to_static(run.step, full_graph=True)
    for step in range(3):
        factor = paddle.to_tensor(np.inf if step == 1 and rank == 1 else 1.0)
        captured(*run.batch(step), factor)
        eager.step(*eager.batch(step), factor)
        assert run.scaler.last_step_skipped == eager.scaler.last_step_skipped == (step == 1)
    assert_same_on_all_ranks(run.weights())
    assert (run.weights() - eager.weights()).norm() < 0.1 * (eager.weights() - start).norm()


def test_float8_tensors_are_broadcast_gathered_and_saved(rank, size, folder):
    def codes(of):
        return paddle.full([3], 1.5 + of, "float8_e4m3fn")

    layer, gathered = nn.Linear(2, 2), []
    layer.register_buffer("codes", codes(rank))
    paddle.DataParallel(layer)
    assert layer.codes.tolist() == [1.5] * 3
    dist.all_gather(gathered, codes(rank))
    assert [each.tolist() for each in gathered] == [codes(of).tolist() for of in range(size)]
    dist.save_state_dict({"codes": layer.codes}, folder)
    dist.load_state_dict(state := {"codes": codes(4)}, folder)
    assert state["codes"].tolist() == [1.5] * 3
