"""The wrapper in which a static graph's `decorate` returns an optimizer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from oarlock import ops
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.optimizer import Optimizer

if TYPE_CHECKING:
    from oarlock.amp.grad_scaler import AmpScaler


class OptimizerWithMixedPrecision:
    """Minimizes by itself, with its own `scaler` if it has one, or through a `GradScaler`.

    Its other attributes are those of the optimizer inside.
    """

    def __init__(self, optimizer: Optimizer, scaler: AmpScaler | None = None) -> None:
        if scaler is not None:
            check_skippable(optimizer)
        self._optimizer, self._scaler = optimizer, scaler
        self._scaled_loss: Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def _prepared_for(self, loss: Tensor) -> Optimizer:
        """The optimizer inside, once `loss`'s program is ready to be differentiated."""
        return self._optimizer

    def backward(
        self, loss: Tensor, startup_program: Any = None, *args: Any, **kwargs: Any
    ) -> list[tuple[Tensor, Tensor]]:
        """Records the backward pass of the scaled loss."""
        with active_mode().resuming(loss, startup_program):
            optimizer = self._prepared_for(loss)
            self._scaled_loss = loss if self._scaler is None else self._scaler.scale(loss)
            return optimizer.backward(self._scaled_loss, startup_program, *args, **kwargs)

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """Records the step for the gradients that `backward` gave."""
        pairs = self._optimizer._checked_pairs(params_grads)
        if self._scaler is None or not pairs:
            return self._optimizer.apply_gradients(pairs)
        with active_mode().resuming(pairs[0][1]) as recorded:
            self._scaler._apply_gradients(self._optimizer, pairs)
        return recorded

    def minimize(
        self, loss: Tensor, startup_program: Any = None, *args: Any, **kwargs: Any
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`backward`, then `apply_gradients`."""
        warn_of_own_minimize(self._optimizer)
        pairs = self.backward(loss, startup_program, *args, **kwargs)
        with active_mode().resuming(loss, startup_program):
            return self.apply_gradients(pairs), pairs

    def get_loss_scaling(self) -> Tensor:
        """The loss scale, as a value to fetch."""
        return ops.ones([1], "float32") if self._scaler is None else self._scaler._loss_scale.tensor

    def get_scaled_loss(self) -> Tensor | None:
        """What the latest `backward` differentiated, or None before the first."""
        return self._scaled_loss

    def amp_init(
        self, place: Any, scope: Any = None, test_program: Any = None, use_fp16_test: bool = False
    ) -> None:
        """Nothing is left to do: the startup program casts the weights, and a test program that
        expects float32 ones reads them widened. `static.amp.decorate`'s wrapper does more."""
        if use_fp16_test:
            raise ValueError(
                "use_fp16_test needs static.amp.decorate; record under auto_cast instead"
            )


def overrides(optimizer: Any, *methods: str) -> bool:
    """Whether going straight to the optimizer's own pass would bypass somebody's code.

    It would not for a wrapper that only passes these methods on.
    """
    return any(
        getattr(getattr(optimizer, name, None), "__func__", None) is not getattr(Optimizer, name)
        for name in methods
    )


def check_skippable(optimizer: Any) -> None:
    """A static graph skips a step inside the optimizer's own pass, so no other code can run."""
    if overrides(optimizer, "apply_gradients"):
        raise NotImplementedError(
            f"a static graph's loss scaler would bypass {type(optimizer).__name__}'s own "
            "apply_gradients: use bfloat16, which needs no scaler, or train in eager mode"
        )


def warn_of_own_minimize(optimizer: Any) -> None:
    """For callers that record the backward pass and the step themselves."""
    if overrides(optimizer, "minimize"):
        warn(f"{type(optimizer).__name__}'s own minimize is not called under static AMP")
