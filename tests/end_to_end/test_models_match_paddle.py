"""The benchmarks' models, trained for 20 steps in float32 here and in real Paddle."""

import numpy as np
import pytest

import oarlock
from benchmarks import paddle_api
from support.real_paddle import plain


def twenty_steps(paddle, workload, weights):
    """The losses, and the gradients of the first and the last step."""
    from benchmarks import paddle_api, workloads

    training = paddle_api.Training(paddle, workload, "float32")
    training.model.set_state_dict(weights)
    trained = [each for each in training.model.parameters() if not each.stop_gradient]
    losses, gradients = [], []
    for step in range(20):
        # A quarter of a batch keeps the test quick.
        batch = [each[: len(each) // 4] for each in workloads.batch(workload, step % 4)]
        loss = training.loss(*map(training.tensor, batch))
        loss.backward()
        losses.append(loss.item())
        if step in (0, 19):
            gradients.append(np.concatenate([each.grad.numpy().ravel() for each in trained]))
        training.optimizer.step()
        training.optimizer.clear_grad()
    return np.array(losses), *gradients


def distances(run, reference):
    """The largest relative difference in loss, and each gradient's relative to its norm."""
    gradients = zip(run[1:], reference[1:], strict=True)
    return np.array(
        [
            np.abs(run[0] / reference[0] - 1).max(),
            *(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in gradients),
        ]
    )


@pytest.mark.parametrize("workload", ["gpt", "resnet", "mlp"])
def test_losses_and_gradients(workload, real_paddle, rng):
    weights = plain(paddle_api.MODELS[workload](oarlock).state_dict())
    theirs = real_paddle(twenty_steps, workload, weights)
    ours = distances(twenty_steps(oarlock, workload, weights), theirs)
    allowed = np.full(3, 1e-4)
    if (ours > allowed).any():
        # Adam and ReLU amplify rounding, so Paddle's own sensitivity to it sets the limit.
        for _ in range(3):
            nudged = {
                key: np.nextafter(each, each * rng.choice(np.float32([0, 2]), each.shape))
                for key, each in weights.items()
            }
            noise = distances(real_paddle(twenty_steps, workload, nudged), theirs)
            allowed = np.maximum(allowed, 2 * noise)
    assert theirs[0][-1] < theirs[0][3]
    assert (ours <= allowed).all() and allowed[0] < 1e-2
