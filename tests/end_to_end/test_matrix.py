"""Each two features together, against the same training in float64.

OARLOCK_MATRIX_SEED chooses other cells and data.
"""

import itertools
import math
import os
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import inference, nn, optimizer, static
from oarlock.core import names
from oarlock.distributed.fleet.utils import recompute
from support import exact_training as exact
from support.capturing import captured, on_least_budget
from support.exact_training import DECAY, EPSILON, FIRST, SECOND
from support.fusing import EPSILON as SPACING
from support.fusing import as_array, flags
from support.graphs import building
from support.pairwise import covering

SEED = int(os.environ.get("OARLOCK_MATRIX_SEED", "0"))
STEPS, OVERFLOWING_STEP, RESUMED_STEP = 5, 1, 3
# The ids of each step's batches, where sizes vary. The last is also that of a request.
SHAPES = [(exact.BATCH, exact.LENGTH), (17, 2)]
# A predictor plans a size at its third run.
REQUESTS = 3
# The gap from 1 to the next number, for int8's and int4's second moments.
SPACING = SPACING | {"int8": 2.0**-3, "int4": 2.0**-1, "residual": 2.0**-15, "float8": 2.0**-2}

ADAM = {"beta1": FIRST, "beta2": SECOND, "epsilon": EPSILON}
OPTIMIZERS = {
    "SGD": {},
    "Momentum": {"momentum": FIRST},
    "Adam": ADAM,
    "AdamW": ADAM | {"weight_decay": DECAY},
    "lazy Adam": ADAM | {"lazy_mode": True},
    "Adagrad": {"epsilon": EPSILON},
    "RMSProp": {"rho": SECOND, "epsilon": EPSILON**2},
    "Adadelta": {"rho": SECOND, "epsilon": EPSILON**2},
    "Adamax": ADAM,
    "Lamb": ADAM | {"lamb_weight_decay": DECAY},
    "ASGD": {"batch_num": exact.HISTORY},
}
CLIPS = {
    "value": nn.ClipGradByValue,
    "norm": nn.ClipGradByNorm,
    "global norm": nn.ClipGradByGlobalNorm,
}


class Cell(NamedTuple):
    dtype: str
    level: str
    optimizer: str
    moments: str
    masters: str
    float8: str | None
    mode: str
    has_budget: bool
    clip: str | None
    sparse: bool
    accumulates: bool
    recomputes: bool
    resumes: bool
    fuses: bool
    varies: bool
    reloads: bool
    serves: bool

    def __str__(self):
        switches = [name for name, value in self._asdict().items() if value is True]
        return "-".join([*(each for each in self if isinstance(each, str)), *switches])


def can_meet(dtype, level, optimizer, moments, masters, float8):
    takes_moments = optimizer in ("Momentum", "Adam", "AdamW", "lazy Adam")
    return (
        (dtype == "float32") == (level == "O0")
        and (moments == "float32" or takes_moments)
        and (optimizer, moments) != ("lazy Adam", "float16")
        and (masters == "float32" or level == "O2")
        and (float8 is None or level != "O0")
    )


def cells():
    constrained = itertools.product(
        ["float32", "float16", "bfloat16"],
        ["O0", "OD", "O1", "O2"],
        OPTIMIZERS,
        ["float32", "float16", "bfloat16", "int8", "int4"],
        ["float32", "residual", "stochastic"],
        [None, "tensor", "block"],
    )
    modes = ["eager", "static", "captured model", "captured step"]
    groups = [
        [each for each in constrained if can_meet(*each)],
        [*itertools.product(modes, [False]), *itertools.product(modes[2:], [True])],
        [(each,) for each in (None, *CLIPS)],
        *[[(False,), (True,)]] * 8,
    ]
    return [Cell(*each) for each in covering(groups, SEED)]


def specs_of(cell):
    """Those of a batch's ids and labels."""
    shape = [None, None] if cell.varies else SHAPES[0]
    return [static.InputSpec(shape, "int64"), static.InputSpec(shape[:1], "int64")]


class Classifier(nn.Layer):
    def __init__(self, cell):
        super().__init__()
        width, self.recomputes = exact.WIDTH, cell.recomputes
        self.table = nn.Embedding(exact.ROWS, width, sparse=cell.sparse)
        self.block = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.Tanh())
        self.head = nn.Linear(width, exact.CLASSES)

    def forward(self, ids):
        x = self.table(ids).mean(1)
        return self.head(x + (recompute(self.block, x) if self.recomputes else self.block(x)))


class Training:
    def __init__(self, cell, weights):
        self.cell, self.model = cell, Classifier(cell)
        for parameter, values in zip(self.model.parameters(), weights, strict=True):
            parameter.set_value(values.astype("float32"))
        self.schedule = optimizer.lr.ExponentialDecay(exact.RATES[cell.optimizer], exact.RATE_DECAY)
        self.optimizer = getattr(optimizer, cell.optimizer.removeprefix("lazy "))(
            self.schedule,
            parameters=self.model.parameters(),
            grad_clip=cell.clip and CLIPS[cell.clip](exact.LIMITS[cell.clip]),
            master_weights=cell.masters,
            **OPTIMIZERS[cell.optimizer],
            **({} if cell.moments == "float32" else {"moment_dtype": cell.moments}),
        )
        if cell.level == "O2":
            paddle.amp.decorate(self.model, self.optimizer, "O2", cell.dtype)
        self.scaler = paddle.amp.GradScaler(
            cell.dtype == "float16", 1024.0, incr_every_n_steps=2, decr_every_n_nan_or_inf=1
        )
        self.prepare()

    def prepare(self):
        capture = on_least_budget if self.cell.has_budget else captured
        batches = [specs_of(self.cell) for _ in range(1 + self.cell.accumulates)]
        if self.cell.mode == "captured model":
            specs = batches[0][:1] if self.cell.varies else None
            self.model.forward = capture(self.model.forward, input_spec=specs)
        if self.cell.mode == "captured step":
            specs = [batches, static.InputSpec([])] if self.cell.varies else None
            self.update = capture(self.update, input_spec=specs)

    def casting(self):
        cell = self.cell
        return paddle.amp.auto_cast(level=cell.level, dtype=cell.dtype, float8=cell.float8)

    def losses(self, batches, boost):
        for ids, labels in batches:
            with self.casting():
                loss = nn.functional.cross_entropy(self.model(ids), labels)
            yield loss.astype("float32") * boost / len(batches)

    def update(self, batches, boost):
        total = 0.0
        for loss in self.losses(batches, boost):
            self.scaler.scale(loss).backward()
            total = total + loss.detach()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        return total

    def step(self, batches, boost):
        tensors = [[*map(paddle.to_tensor, each)] for each in batches]
        return self.update(tensors, paddle.to_tensor(boost, "float32"))

    def save(self, path):
        paddle.save([each.state_dict() for each in (self.model, self.optimizer, self.scaler)], path)

    def load(self, path):
        model, state, scale = paddle.load(path)
        self.model.set_state_dict(model)
        self.optimizer.set_state_dict(state)
        self.scaler.load_state_dict(scale)

    def export(self, prefix):
        with self.casting():
            paddle.jit.save(self.model, prefix, specs_of(self.cell)[:1])


class StaticTraining(Training):
    """A graph accumulates by adding the losses of its batches."""

    def prepare(self):
        self.names = [(f"ids{at}", f"labels{at}") for at in range(1 + self.cell.accumulates)]
        specs = specs_of(self.cell)
        batches = [
            [static.data(name, x.shape, x.dtype) for name, x in zip(pair, specs, strict=True)]
            for pair in self.names
        ]
        hook = self.model.register_forward_post_hook(lambda _, *ends: setattr(self, "ends", ends))
        self.loss = sum(self.losses(batches, static.data("boost", [])))
        hook.remove()
        self.scaler.minimize(self.optimizer, self.scaler.scale(self.loss))
        static.Executor().run(static.default_startup_program())

    def step(self, batches, boost):
        feed = dict(zip(itertools.chain(*self.names), itertools.chain(*batches), strict=True))
        return static.Executor().run(feed=feed | {"boost": boost}, fetch_list=[self.loss])[0]

    def export(self, prefix):
        (ids,), logits = self.ends
        static.save_inference_model(prefix, [ids], [logits], static.Executor())


@contextmanager
def training(cell, weights):
    with names.guard(), building() if cell.mode == "static" else nullcontext():
        yield (StaticTraining if cell.mode == "static" else Training)(cell, weights)


def trained(cell, weights, steps, path, stops=()):
    """The losses of the steps that are not skipped, and the last weights. A run without `stops`
    also exports the model, if the cell asks for that."""
    losses = []
    for start, stop in itertools.pairwise([0, *stops, len(steps)]):
        with training(cell, exact.first_weights(start) if start else weights) as run:
            if start:
                run.load(path)
            for batches, overflows in steps[start:stop]:
                loss = float(run.step(batches, 1e6 if overflows else 1.0))
                run.schedule.step()
                assert run.scaler.last_step_skipped == overflows
                losses += [] if overflows else [loss]
            run.save(path)
            if not stops and (cell.reloads or cell.serves):
                run.export(f"{path}_model")
    return losses, [as_array(each) for each in paddle.load(path)[0].values()]


def answers(cell, prefix, requests):
    """The logits for all `requests`, from each way in which the cell runs its exported model."""
    if cell.reloads and cell.mode == "static":
        with building() as graph:
            program, (name,), fetches = static.load_inference_model(prefix, graph.executor)
            found = [
                graph.executor.run(program, {name: ids}, fetches, return_numpy=False)[0]
                for ids in requests
            ]
        yield found
    elif cell.reloads:
        model = paddle.jit.load(prefix)
        yield [model(paddle.to_tensor(ids)) for ids in requests]
    if cell.serves:
        predictor = inference.create_predictor(inference.Config(prefix))
        yield [predictor.run([ids])[0] for ids in requests]


def assert_export_gives_float64s_logits(cell, prefix, weights, random):
    shapes = [SHAPES[0], *[SHAPES[cell.varies]] * REQUESTS]
    requests = [exact.batch(random, shape)[0] for shape in shapes]
    weights = [torch.tensor(each, dtype=torch.float64) for each in weights]
    expected = [exact.logits_of(weights, ids, cell.float8).numpy() for ids in requests]
    share = 4 * SPACING[cell.dtype] + 16 * SPACING["float32"] + float8_flips(cell)
    for found in answers(cell, prefix, requests):
        for ours, theirs in zip(map(as_array, found), expected, strict=True):
            assert ours.shape == theirs.shape
            assert np.linalg.norm(ours - theirs) <= share * np.linalg.norm(theirs)


def float8_flips(cell):
    """An operand's rounding to half sends a few of its elements to the next float8 number."""
    return math.sqrt(SPACING[cell.dtype] * SPACING["float8"]) if cell.float8 else 0


def assert_stored_as_chosen(cell, path):
    """A format that was ignored would agree with float64 all the better."""
    model, state, _ = paddle.load(path)
    is_half = cell.level == "O2"
    assert next(iter(model.values())).dtype == getattr(paddle, cell.dtype if is_half else "float32")
    assert bool(state.get("master_weights")) == (is_half and cell.masters == "float32")
    assert bool(state.get("master_residuals")) == (cell.masters == "residual")
    narrow = state.get("oarlock_formats", {}).get("moments", {}).values()
    assert {each["dtype"] for each in narrow} - {"float32"} == {cell.moments} - {"float32"}


def allowed_error(cell, first, last):
    """The norm of a weight's error: a share of how far it moved, and the rounding of its storage.

    Roundings are independent and at most half a spacing, so n of them come to about root n of that.
    """
    roundings_in_a_gradient = 256 if cell.dtype == "float32" else 16  # Float32 sums round too.
    # Clipping by value shrinks a gradient, and leaves the errors of its small elements as they
    # were.
    magnified = 2 if cell.clip == "value" and cell.dtype != "float32" else 1
    share = magnified * math.sqrt(roundings_in_a_gradient) * SPACING[cell.dtype]
    share += SPACING[cell.moments] / 2 + float8_flips(cell)
    stored = math.sqrt(STEPS) * SPACING["float32"]
    if cell.level == "O2":
        stored = SPACING[cell.dtype] * (math.sqrt(STEPS) if cell.masters == "stochastic" else 1)
    return share * np.linalg.norm(last - first) + stored / 2 * np.linalg.norm(last)


@pytest.mark.filterwarnings("ignore:memory_budget", "ignore:Paddle has no form for .*float8")
@pytest.mark.parametrize("cell", cells(), ids=str)
def test_training_follows_float64(cell, tmp_path):
    random, first = np.random.default_rng(SEED), exact.first_weights(SEED)
    steps = [
        (
            [
                exact.batch(random, SHAPES[(index + at) % 2 * cell.varies])
                for at in range(1 + cell.accumulates)
            ],
            cell.dtype == "float16" and index == OVERFLOWING_STEP,
        )
        for index in range(STEPS)
    ]
    taken = [None if overflows else batches for batches, overflows in steps]
    expected_losses, expected = exact.trained(
        first, taken, cell.optimizer, cell.clip, cell.sparse, cell.float8
    )

    with flags(fusion_min_elements=0 if cell.fuses else 1 << 30):
        losses, found = trained(cell, first, steps, tmp_path / "run")
        assert_stored_as_chosen(cell, tmp_path / "run")
        assert_export_gives_float64s_logits(cell, str(tmp_path / "run_model"), found, random)
        if cell.resumes:
            resumed = trained(cell, first, steps, tmp_path / "run", [RESUMED_STEP])
            np.testing.assert_equal(resumed, (losses, found))

    np.testing.assert_allclose(
        losses, expected_losses, 4 * SPACING[cell.dtype] + SPACING[cell.moments] / 8
    )
    for at, (start, ours, theirs) in enumerate(zip(first, found, expected, strict=True)):
        assert np.linalg.norm(ours - theirs) <= allowed_error(cell, start, theirs), at
    # The tolerance could not hide a weight that is left behind.
    for at in (0, 1, 5):
        moved = np.linalg.norm(expected[at] - first[at])
        assert allowed_error(cell, first[at], expected[at]) < moved / 2, at


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("clip", CLIPS)
def test_each_clip_makes_a_difference(name, clip):
    random, first = np.random.default_rng(SEED), exact.first_weights(SEED)
    steps = [[exact.batch(random)] for _ in range(STEPS)]
    clipped, free = (exact.trained(first, steps, name, each, False)[1][1] for each in (clip, None))
    assert np.linalg.norm(clipped - free) > 0.05 * np.linalg.norm(free - first[1])
