"""Tensor parallelism and `fleet`: real jobs, which run `on_grids/`, and what needs no job."""

import numpy as np
import pytest
from distributed.test_jobs import CHECKS, HERE, LAUNCH, assert_checks_pass, started

import oarlock as paddle
from oarlock.distributed import fleet
from oarlock.distributed.fleet.meta_parallel import RNGStatesTracker
from oarlock.distributed.fleet.strategy import topology_of

# Every check passes at either size. Four ranks run only those in which more than two could matter.
CHOSEN = {
    2: "not under_sharding",
    4: "(equals and SGD) or overflow or (other_layout and float16) or recompute or under_sharding"
    " or rounded_once or eagerly",
}


@pytest.mark.parametrize("ranks", CHOSEN)
def test_a_job(ranks, tmp_path):
    checks = [HERE / "on_grids" if each == HERE / "on_ranks" else each for each in CHECKS]
    command = [*LAUNCH, f"--nproc_per_node={ranks}", *checks, "-k", CHOSEN[ranks]]
    with started(command, JOB_FOLDER=tmp_path) as job:
        assert_checks_pass(job, ranks)


def test_the_model_axis_is_the_fastest_unless_the_order_says_otherwise():
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"sharding_degree": 2, "mp_degree": 2}
    grid = topology_of(strategy, 8)
    firsts = [grid.get_comm_list(each)[0] for each in ("model", "sharding", "data")]
    assert firsts == [[0, 1], [0, 2], [0, 4]]
    strategy.hybrid_configs = {"order": ["mp", "pp", "dp", "sharding"]}
    assert topology_of(strategy, 8).get_comm_list("model")[0] == [0, 4]


def described_grid(paddle):
    grid = paddle.distributed.fleet.CommunicateTopology(
        axes := ["sharding", "pipe", "data", "model"], [2, 1, 3, 4]
    )
    return [
        [grid.get_comm_list(each) for each in axes],
        [grid.get_axis_list(each, grid.get_dim(each) - 1) for each in axes],
        sorted(grid.get_fused_ranks(["data", "sharding"])),
        [list(grid.get_coord(17)), grid.get_rank_from_stage(17, data=2), grid.world_size()],
        paddle.distributed.fleet.DistributedStrategy().hybrid_parallel_order,
    ]


def test_ranks_are_arranged_as_paddles(real_paddle):
    assert described_grid(paddle) == real_paddle(described_grid)


class Noisy(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.tracker, self.recomputes = RNGStatesTracker(), False
        self.reseed()

    def reseed(self):
        paddle.seed(1)
        self.tracker.reset()
        self.tracker.add("own", 2)
        self.tracker.add("other", 3)

    def block(self, x):
        dropout = paddle.nn.functional.dropout
        x = dropout(x.sin(), 0.2)
        with self.tracker.rng_state("own"):
            x = dropout(x.exp(), 0.3) + 1
            with self.tracker.rng_state("other"):
                x = x * paddle.rand(x.shape)
                with self.tracker.rng_state("own"):
                    x = x + paddle.rand(x.shape)
            x = dropout(x.square(), 0.1)
        return dropout(x.cos(), 0.2)

    def forward(self, x):
        return fleet.utils.recompute(self.block, x) if self.recomputes else self.block(x)

    def outcome(self):
        self.reseed()
        x, found = paddle.linspace(0, 1, 20000), []
        x.stop_gradient = False
        for _ in range(2):
            (y := self(x)).sum().backward()
            found += [y.numpy(), x.grad.numpy()]
        states = [*self.tracker.get_states_tracker().values(), paddle.get_rng_state()]
        return found, [each.tolist() for (each,) in states]


@pytest.mark.parametrize(("recomputes", "captures"), [(True, False), (False, True), (True, True)])
def test_streams_give_eager_modes_draws(recomputes, captures):
    layer = Noisy()
    expected, states = layer.outcome()
    layer.recomputes = recomputes
    found = (paddle.jit.to_static(layer, full_graph=True) if captures else layer).outcome()
    np.testing.assert_allclose(found[0], expected, atol=2e-3)
    assert found[1] == states


def test_a_static_graph_draws_from_a_stream_and_can_be_exported(tmp_path):
    layer, x = Noisy(), np.linspace(0, 1, 50, dtype="float32")
    expected = layer(paddle.to_tensor(x)).numpy()
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        y = layer(fed := paddle.static.data("x", [50]))
        layer.reseed()
        (found,) = (executor := paddle.static.Executor()).run(feed={"x": x}, fetch_list=[y])
        paddle.static.save_inference_model(str(tmp_path / "model"), [fed], [y], executor)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dropout_by_a_streams_name_under_paddles_paths():
    from oarlock.distributed.fleet.layers.mpu import random
    from oarlock.distributed.fleet.meta_parallel.parallel_layers.random import dropout

    random.model_parallel_random_seed(5)
    found = dropout(x := paddle.ones([50]), 0.5, rng_name=random.MODEL_PARALLEL_RNG)
    paddle.seed(6)
    assert found.tolist() == paddle.nn.functional.dropout(x, 0.5).tolist() and x.all()
    assert dropout(x, 0.25, training=False, mode="downscale_in_infer").tolist() == [0.75] * 50


@pytest.mark.parametrize("is_captured", [False, True])
def test_attentions_dropout_draws_from_the_stream_that_it_names(is_captured):
    from oarlock.distributed.fleet.layers.mpu import random
    from oarlock.nn.functional.flash_attention import flash_attn_qkvpacked

    def attend(qkv, rng_name=""):
        return flash_attn_qkvpacked(qkv, 0.5, rng_name=rng_name)[0]

    qkv = paddle.randn([2, 9, 3, 2, 8])
    named = paddle.jit.to_static(attend, full_graph=True) if is_captured else attend
    random.model_parallel_random_seed(5)
    found, after = named(qkv, random.MODEL_PARALLEL_RNG), paddle.rand([3])
    paddle.seed(5)
    assert after.tolist() == paddle.rand([3]).tolist()
    paddle.seed(6)
    np.testing.assert_allclose(found, attend(qkv), atol=1e-5)
    random.model_parallel_random_seed(5)
    raw = paddle._C_ops.flash_attn(
        *qkv.unbind(2), None, None, 0.5, False, False, False, random.MODEL_PARALLEL_RNG
    )
    np.testing.assert_allclose(raw[0], found, atol=1e-5)
    with pytest.raises(ValueError, match="no stream named 'other'"):
        attend(qkv, "other")


def test_streams_resume_from_a_file_and_survive_errors(tmp_path):
    layer, x = Noisy(), paddle.ones([50])
    paddle.save(layer.tracker.get_states_tracker(), str(tmp_path / "streams"))
    expected = layer(x).tolist()
    paddle.seed(1)
    layer.tracker.set_states_tracker(paddle.load(str(tmp_path / "streams"), return_numpy=True))
    with pytest.raises(ValueError, match="not a state"):
        layer.tracker.set_states_tracker({"own": paddle.get_rng_state(), "other": [np.ones(3)]})
    with pytest.raises(ValueError, match="no stream named"), layer.tracker.rng_state("own"):
        layer.tracker.rng_state("third").__enter__()
    assert layer(x).tolist() == expected
