"""`static.amp.decorate`, its op lists and its guard."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.amp import AmpScaler, auto_cast
from oarlock.amp import black_list as default_black_list
from oarlock.amp import white_list as default_white_list
from oarlock.amp.casting import checked_level, half_type
from oarlock.amp.decoration import master_format, narrow
from oarlock.amp.mixed_optimizer import OptimizerWithMixedPrecision
from oarlock.core import dtypes
from oarlock.core.access import master_of, unwrap
from oarlock.core.dispatch import casting, running_in
from oarlock.core.dtypes import DTypeLike
from oarlock.core.errors import warn
from oarlock.core.mode import EAGER
from oarlock.core.precision import known_op_names
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Program, Value
from oarlock.ir.scope import Scope, global_scope
from oarlock.optimizer import Optimizer
from oarlock.optimizer.masters import encoded_master, format_of
from oarlock.static.amp.recasting import Recasting
from oarlock.static.mode import STATIC, retype

__all__ = ["AutoMixedPrecisionLists", "OptimizerWithMixedPrecision", "decorate", "fp16_guard"]


class AutoMixedPrecisionLists:
    """The ops to run in half (`white_list`) and in float32 (`black_list`): O1's, with your changes.

    An op that reads or gives a value named in `custom_black_varnames` keeps its dtypes. Names can
    be added to the two sets later, or moved between them.
    """

    def __init__(
        self,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        custom_black_varnames: Iterable[str] | None = None,
        dtype: DTypeLike = "float16",
    ) -> None:
        policy = auto_cast(True, custom_white_list, custom_black_list, dtype=dtype)._policy
        assert policy is not None
        self._custom = policy.white, policy.black
        label = dtypes.dtype_label(policy.half)
        white, black = default_white_list()[label]["O1"], default_black_list()[label]["O1"]
        self._listed_by_default = white | black
        self.white_list = white - policy.black | policy.white
        self.black_list = black - policy.white | policy.black
        self._initial = set(self.white_list), set(self.black_list)
        self.black_varnames = set(custom_black_varnames or ())

    def _changes(self) -> tuple[frozenset[str], frozenset[str]]:
        """The custom lists for `auto_cast`, after any edits to the two sets."""
        if dropped := self._listed_by_default - self.white_list - self.black_list:
            warn(f"taking {sorted(dropped)} off a default list has no effect: move it to the other")
        white, black = self.white_list - self._initial[0], self.black_list - self._initial[1]
        # The constructor has already warned of its own unknown names.
        given_white, given_black = (each & known_op_names() for each in self._custom)
        return (
            ((given_white & self.white_list) - black) | white,
            ((given_black & self.black_list) - white) | black,
        )


@contextmanager
def fp16_guard() -> Iterator[None]:
    """Marks the ops to cast, for `decorate(use_amp_guard=True)`."""
    outer, STATIC.in_fp16_guard = STATIC.in_fp16_guard, True
    try:
        yield
    finally:
        STATIC.in_fp16_guard = outer


def decorate(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: float = 2.0**16,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
    *,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
) -> OptimizerWithMixedPrecision:
    """An optimizer whose `minimize` first casts the loss's program, as `auto_cast` would have.

    At O2 it also makes half the weights that no op needs in float32. The loss is scaled under
    float16, and under bfloat16 only if `use_dynamic_loss_scaling` asks for it. The keyword-only
    arguments are older spellings of O2 (which then defaults to the guard), `use_amp_guard` and
    bfloat16.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an Optimizer, got {type(optimizer).__name__}")
    if not isinstance(amp_lists, AutoMixedPrecisionLists | None):
        raise TypeError(
            f"amp_lists must be AutoMixedPrecisionLists, got {type(amp_lists).__name__}"
        )
    level = "O2" if use_pure_fp16 else checked_level(level, ("O0", "OD", "O1", "O2"))
    half = dtypes.FROM_TORCH[half_type("bfloat16" if use_bf16 else dtype)]
    lists = amp_lists or AutoMixedPrecisionLists(dtype=half)
    white, black = lists._changes()
    policy = auto_cast(True, white, black, level, half, use_promote)._policy
    if policy is None:
        return OptimizerWithMixedPrecision(optimizer)

    scaler = None
    if half is dtypes.float16 or use_dynamic_loss_scaling:
        periods = (incr_every_n_steps, decr_every_n_nan_or_inf)
        is_dynamic = use_dynamic_loss_scaling is not False
        scaler = AmpScaler(True, init_loss_scaling, incr_ratio, decr_ratio, *periods, is_dynamic)
    is_guarded = (use_amp_guard or use_pure_fp16) if use_fp16_guard is None else use_fp16_guard

    def recasting(program: Program) -> Recasting:
        result = Recasting(program, policy, is_guarded, frozenset(lists.black_varnames))
        if is_guarded and not any(op.origin.in_fp16_guard for op in program.global_block().walk()):
            warn("only ops inside static.amp.fp16_guard are to be cast, and the program has none")
        return result

    masters = master_format(optimizer, master_weight is not False)
    return _RecastingOptimizer(optimizer, scaler, recasting, masters, master_grad)


class _RecastingOptimizer(OptimizerWithMixedPrecision):
    """Casts the loss's program before differentiating it. `masters` is the masters' format."""

    def __init__(
        self,
        optimizer: Optimizer,
        scaler: AmpScaler | None,
        recasting: Callable[[Program], Recasting],
        masters: str,
        master_grad: bool,
    ) -> None:
        super().__init__(optimizer, scaler)
        self._recasting, self._masters, self._master_grad = recasting, masters, master_grad
        self._narrowed: list[Value] = []

    def _prepared_for(self, loss: Tensor) -> Optimizer:
        recasting = self._recasting(STATIC.program)
        if recasting.policy.level == "O2":
            self._optimizer._multi_precision = self._masters != "none"
            half = dtypes.FROM_TORCH[recasting.policy.half]
            weights = recasting.weights_to_narrow()
            with casting(None):
                for weight in weights:
                    narrow(weight, half, self._masters, self._master_grad)
            self._narrowed += weights
        recasting.run()
        return self._optimizer

    def amp_init(
        self,
        place: Any,
        scope: Scope | None = None,
        test_program: Program | None = None,
        use_fp16_test: bool = False,
    ) -> None:
        """Makes half, with a master, any weight that was put into the scope in float32 after the
        startup program ran. `use_fp16_test` casts `test_program` as the training one was cast."""
        scope = global_scope() if scope is None else scope
        for weight in self._narrowed:
            stored = scope.read(weight.name)
            if stored.dtype is not weight.dtype.torch_type:
                if master_of(weight) is not None:
                    with running_in(EAGER):
                        format_ = format_of(master_of(weight))
                        master = encoded_master(wrap(stored), weight.dtype, format_)
                    scope.write(master_of(weight).name, unwrap(master))
                scope.write(weight.name, stored.to(weight.dtype.torch_type))
        if use_fp16_test and test_program is not None:
            recasting = self._recasting(test_program)
            for weight in self._narrowed:
                if (own := test_program.own(weight)) is not None:
                    retype(own, weight.ir_type)
            recasting.run()
