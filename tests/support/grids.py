"""A small language model, whole or cut among ranks, and its training under any arrangement."""

import functools

import numpy as np
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.core import names
from oarlock.distributed import fleet
from oarlock.distributed.fleet import meta_parallel as mpu
from oarlock.distributed.fleet.utils import sequence_parallel_utils as sp
from support.replicas import Run

BATCH, LENGTH, WORDS, WIDTH, HIDDEN = 8, 4, 320, 64, 256


def arranged(dp=1, sharding=1, mp=1, **others):
    strategy = fleet.DistributedStrategy()
    degrees = {"dp_degree": dp, "sharding_degree": sharding, "mp_degree": mp}
    strategy.hybrid_configs = degrees | others
    fleet.init(is_collective=True, strategy=strategy)
    return fleet.get_hybrid_communicate_group()


class Speller(nn.Layer):
    """`cut` is None, 'tensor' or 'sequence'. Its head is cut by hand, as model libraries do it."""

    def __init__(self, cut):
        super().__init__()
        self.cut, ranks = cut, fleet.get_hybrid_communicate_group().get_model_parallel_world_size()
        table, up, down = nn.Embedding, nn.Linear, nn.Linear
        if cut:
            up, down = mpu.ColumnParallelLinear, mpu.RowParallelLinear
            if cut == "sequence":
                up, down = sp.ColumnSequenceParallelLinear, sp.RowSequenceParallelLinear
            table = mpu.VocabParallelEmbedding
            up = functools.partial(up, has_bias=True, gather_output=False)
            down = functools.partial(down, input_is_parallel=True)
        self.table, self.norm = table(WORDS, WIDTH), nn.LayerNorm(WIDTH)
        self.up, self.down = up(WIDTH, HIDDEN), down(HIDDEN, WIDTH)
        self.head = self.create_parameter([WIDTH, WORDS // ranks if cut else WORDS])
        self.head.is_distributed, self.head.split_axis = bool(cut), 1
        self.losses = mpu.ParallelCrossEntropy() if cut else nn.CrossEntropyLoss(reduction="none")
        self.recomputes = False
        for each in self.norm.parameters() if cut == "sequence" else ():
            sp.mark_as_sequence_parallel_parameter(each)

    def block(self, x):
        return x + self.down(paddle.tanh(self.up(self.norm(x))))

    def forward(self, ids, labels):
        x = self.table(ids).flatten(0, 1)
        x = sp.ScatterOp.apply(x) if self.cut == "sequence" else x
        x = fleet.utils.recompute(self.block, x) if self.recomputes else self.block(x)
        x = sp.GatherOp.apply(x) if self.cut == "sequence" else x
        if self.cut:
            x = dist.collective._c_identity(x, self.up.model_parallel_group)
        return self.losses(x @ self.head, labels.reshape([-1, 1])).astype("float32").mean()


@functools.cache
def first_weights():
    rng, shapes = np.random.default_rng(0), Speller(None).state_dict()
    return {key: rng.normal(0, 0.2, x.shape).astype("float32") for key, x in shapes.items()}


def own_part(whole, parameter):
    group = fleet.get_hybrid_communicate_group().get_model_parallel_group()
    is_cut = parameter.is_distributed
    return np.split(whole, group.nranks, parameter.split_axis)[group.rank] if is_cut else whole


class GridRun(Run):
    """`how` is 'alone' (on the joined batch), 'fleet', or a level of `group_sharded_parallel`."""

    def __init__(
        self, how, half=None, cut="tensor", kind="AdamW", level="O2", float8=None, has_hooks=True
    ):
        self.how, self.half, self.level, self.float8 = how, half, level, float8
        self.grid = grid = fleet.get_hybrid_communicate_group()
        is_cut = how != "alone" and grid.get_model_parallel_world_size() > 1
        with names.guard():
            self.model = self.net = Speller(cut if is_cut else None)
        for key, each in self.net.named_parameters():
            # Only the first rank that has a part starts from the values that a lone run has.
            is_first = grid.replicas.rank == 0 and (each.is_distributed or not dist.get_rank())
            if how == "alone" or is_first:
                each.set_value(own_part(first_weights()[key], each))
        self.schedule = paddle.optimizer.lr.ExponentialDecay(0.01 if kind == "AdamW" else 1.0, 0.9)
        self.optimizer = getattr(paddle.optimizer, kind)(
            self.schedule, parameters=self.net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5)
        )
        if half:
            paddle.amp.decorate(self.net, self.optimizer, level, half)
        self.scaler = paddle.amp.GradScaler(half == "float16", init_loss_scaling=256)
        for _ in range(2 * has_hooks):  # Trainers register them again for each run.
            sp.register_sequence_parallel_allreduce_hooks(self.net, 1, False)
        if how == "fleet":
            self.model = fleet.distributed_model(self.net)
            self.optimizer = fleet.distributed_optimizer(self.optimizer)
            self.scaler = fleet.distributed_scaler(self.scaler)
        elif how != "alone":
            self.model, self.optimizer, self.scaler = dist.sharding.group_sharded_parallel(
                mpu.TensorParallel(self.net, grid),
                self.optimizer,
                how,
                self.scaler,
                grid.get_sharding_parallel_group(),
                segment_size=0,
                dp_group=grid.get_data_parallel_group(),
            )

    def batch(self, step):
        arrays, replicas = (
            np.random.default_rng(step).integers(WORDS, size=(2, BATCH, LENGTH)),
            self.grid.replicas,
        )
        arrays[1, :, 0] = -100
        if self.how != "alone":
            arrays = np.split(arrays, replicas.nranks, 1)[replicas.rank]
        return [*map(paddle.to_tensor, arrays)]

    def loss(self, ids, labels):
        options = {"level": self.level, "dtype": self.half or "float16"}
        options |= {"float8": self.float8} if self.float8 else {}
        with paddle.amp.auto_cast(bool(self.half), **options):
            return self.model(ids, labels)

    def weights(self):
        whole = dict(self.net.full())
        return torch.cat([whole[key]._data.double().flatten() for key in sorted(whole)])


def error_of(run, alone):
    """How far apart the two runs' weights are, over how far the lone one's have come."""
    start = np.concatenate([x.ravel() for _, x in sorted(first_weights().items())])
    expected = alone.weights()
    return float((run.weights() - expected).norm() / (expected - torch.from_numpy(start)).norm())
