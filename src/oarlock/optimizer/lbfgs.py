"""Limited-memory BFGS, on all the parameters as one vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch

from oarlock import ops
from oarlock.autograd import enable_grad
from oarlock.core.access import master_of, read_contents, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_number, warn
from oarlock.core.spread import groups_sharing
from oarlock.core.tensor import Tensor, wrap
from oarlock.nn.clip import ClipGradBase
from oarlock.nn.masters import finest
from oarlock.ops.conversion import host_tensor
from oarlock.optimizer.groups import Parameters
from oarlock.optimizer.line_search import Trial, strong_wolfe
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Optimizer
from oarlock.optimizer.state import arithmetic_type
from oarlock.optimizer.state_dicts.writing import SCHEDULER

# A step with less curvature than this would spoil the estimate of the Hessian.
_LEAST_CURVATURE = 1e-10
_HISTORIES = ("old_yk", "old_sk", "ro")
_COUNTS = ("func_evals", "n_iter")
_KEYS = (*_COUNTS, "d", "alpha", *_HISTORIES, "H_diag", "prev_flat_grad", "prev_loss")


class LBFGS(Optimizer):
    """A quasi-Newton method for whole batches. Each `step` makes up to `max_iter` iterations.

    A step ends early after `max_eval` calls of its closure, once no gradient exceeds
    `tolerance_grad`, or once the loss or the weights change by less than `tolerance_change`.
    `line_search_fn` is None, for steps of a fixed length, or `'strong_wolfe'`. The history takes
    `2 * history_size` copies of the parameters. As in Paddle, nothing is decayed or clipped.
    """

    _can_be_sharded = False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(
                f"line_search_fn must be None or 'strong_wolfe', got {line_search_fn!r}"
            )
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        if weight_decay or grad_clip is not None:
            warn("LBFGS applies no weight_decay or grad_clip, as in Paddle: add a term to the loss")
        self.max_iter = max_iter
        self.max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size = int(checked_number("history_size", history_size, at_least=1))
        self.line_search_fn = line_search_fn
        # Under Paddle's keys. Its tensors are replaced, and never written to.
        self._memory: dict[str, Any] = {}

    @property
    def learning_rate(self) -> float:
        return self.get_lr()

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.set_lr(value)

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """`closure` clears the gradients, computes the loss, calls `backward`, and returns the
        loss. Its first result is returned."""
        active_mode().frozen("a step of LBFGS")
        if groups_sharing(self._parameter_list):
            raise NotImplementedError("LBFGS needs all of each weight and gradient in one process")
        with enable_grad():
            first_loss = closure()
        memory = self._memory = self._memory or self._first_memory()
        last_evaluation = memory["func_evals"] + self.max_eval
        memory["func_evals"] += 1
        loss, grad = float(first_loss.detach()), self._flat_gradient()
        if grad.abs().max() <= self.tolerance_grad:
            return first_loss
        weights = self._flat([finest(x.detach(), master_of(x)) for x in self._parameter_list])
        for iteration in range(1, self.max_iter + 1):
            direction, step = self._direction(grad), self.get_lr()
            if not memory["n_iter"]:
                step *= min(1.0, 1 / float(grad.abs().sum()))
            memory.update(n_iter=memory["n_iter"] + 1, d=direction, alpha=step)
            memory.update(prev_flat_grad=grad, prev_loss=loss)
            found = Trial(0.0, loss, float(grad @ direction), grad)
            if found.slope > -self.tolerance_change:
                break
            evaluate = functools.partial(self._trial, closure, weights, direction)
            if self.line_search_fn is not None:
                resolution = self.tolerance_change / float(direction.abs().max())
                found = strong_wolfe(evaluate, found, step, resolution)
                step = memory["alpha"] = found.step
            elif iteration < self.max_iter:  # The next step begins with the last evaluation.
                found = evaluate(step)
            weights = weights + step * direction
            self._set_weights(weights)
            change, loss, grad = abs(found.loss - loss), found.loss, found.grad
            if (
                memory["func_evals"] >= last_evaluation
                or grad.abs().max() <= self.tolerance_grad
                or (step * direction).abs().max() <= self.tolerance_change
                or change < self.tolerance_change
            ):
                break
        return first_loss

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Any = None,
        no_grad_set: Any = None,
    ) -> NoReturn:
        """Not for this optimizer, which has to compute the loss again."""
        self._update()

    def _update(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("LBFGS computes the loss several times: call step(closure)")

    def _first_memory(self) -> dict[str, Any]:
        histories: dict[str, Any] = {key: [] for key in _HISTORIES}
        return dict.fromkeys(_KEYS) | dict.fromkeys(_COUNTS, 0) | histories

    def _direction(self, grad: torch.Tensor) -> torch.Tensor:
        """Adds the last iteration to the history, and then makes the two-loop recursion."""
        memory = self._memory
        if not memory["n_iter"]:
            memory["H_diag"] = grad.new_ones(())
            return -grad
        turn, move = grad - memory["prev_flat_grad"], memory["d"] * memory["alpha"]
        if (curvature := turn @ move) > _LEAST_CURVATURE:
            for key, newest in zip(_HISTORIES, (turn, move, 1 / curvature), strict=True):
                memory[key] = [*memory[key], newest][-self.history_size :]
            memory["H_diag"] = curvature / (turn @ turn)
        history = list(zip(*(memory[key] for key in _HISTORIES), strict=True))
        direction, shares = -grad, []
        for turn, move, inverse in reversed(history):
            shares.append(move @ direction * inverse)
            direction -= turn * shares[-1]
        direction *= memory["H_diag"]
        for (turn, move, inverse), share in zip(history, reversed(shares), strict=True):
            direction += move * (share - turn @ direction * inverse)
        memory["al"] = shares[::-1] + [None] * (self.history_size - len(shares))
        return direction

    def _trial(
        self,
        closure: Callable[[], Tensor],
        weights: torch.Tensor,
        direction: torch.Tensor,
        step: float,
    ) -> Trial:
        self._set_weights(weights + step * direction)
        with enable_grad():
            loss = float(closure().detach())
        self._memory["func_evals"] += 1
        grad = self._flat_gradient()
        return Trial(step, loss, float(grad @ direction), grad)

    def _like_weights(self, data: torch.Tensor) -> torch.Tensor:
        parameters = self._parameter_list
        dtype = functools.reduce(torch.promote_types, map(arithmetic_type, parameters))
        return data.detach().to(unwrap(parameters[0]).device, dtype, copy=True)

    def _flat(self, tensors: list[Tensor]) -> torch.Tensor:
        return self._like_weights(torch.cat([unwrap(each).detach().flatten() for each in tensors]))

    def _flat_gradient(self) -> torch.Tensor:
        return self._flat(
            [
                ops.zeros_like(x) if x.stop_gradient or x.grad is None else ops.to_dense(x.grad)
                for x in self._parameter_list
            ]
        )

    def _set_weights(self, weights: torch.Tensor) -> None:
        parameters = self._parameter_list
        parts = weights.split([math.prod(each.shape) for each in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            if not parameter.stop_gradient:
                parameter.set_value(values := wrap(part.reshape(tuple(parameter.shape))))
                # That passes over the master of each element that half holds exactly.
                if self._settle_master(parameter) == "float32":
                    master_of(parameter).set_value(values)

    def state_dict(self) -> dict[str, Any]:
        """The counts, the history and the last direction, under `'state'`."""

        def public(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(public, value)]
            return wrap(value) if isinstance(value, torch.Tensor) else value

        state = {key: public(each) for key, each in self._memory.items() if each is not None}
        if isinstance(self._learning_rate, LRScheduler):
            return {"state": state, SCHEDULER: self._learning_rate.state_dict()}
        return {"state": state}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in a state dict. If it does not fit, says why and changes nothing."""
        saved = state_dict.get("state") if isinstance(state_dict, Mapping) else None
        if not isinstance(saved, Mapping):
            raise ValueError("this is not the state of LBFGS, which is a dict with the key 'state'")
        size = sum(math.prod(each.shape) for each in self._parameter_list)

        def fitted(key: str, value: Any, count: int) -> torch.Tensor:
            data = read_contents(value if isinstance(value, Tensor) else host_tensor(value))
            if data.numel() != count:
                raise ValueError(f"{key} has {data.numel()} elements, but {count} are needed here")
            return self._like_weights(data).reshape(-1 if count == size else ())

        memory = self._first_memory() | {key: int(saved.get(key, 0)) for key in _COUNTS}
        if memory["n_iter"]:
            if missing := [key for key in _KEYS if saved.get(key) is None]:
                raise ValueError(f"the state dict lacks {missing}")
            if len({len(saved[key]) for key in _HISTORIES}) > 1:
                raise ValueError(f"{list(_HISTORIES)} must be of one length")
            for key, count in zip(_HISTORIES, (size, size, 1), strict=True):
                memory[key] = [fitted(key, each, count) for each in saved[key]]
            for key, count in (("d", size), ("prev_flat_grad", size), ("H_diag", 1)):
                memory[key] = fitted(key, saved[key], count)
            memory |= {key: float(saved[key]) for key in ("alpha", "prev_loss")}
        if isinstance(self._learning_rate, LRScheduler) and SCHEDULER in state_dict:
            self._learning_rate.set_state_dict(state_dict[SCHEDULER])
        self._memory = memory

    load_state_dict = set_state_dict
