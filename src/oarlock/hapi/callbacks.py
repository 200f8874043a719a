"""What `Model` calls at the start and the end of each run, epoch and batch."""

from __future__ import annotations

import math
import numbers
import os
import time
from typing import Any, TypeAlias

import numpy as np

from oarlock.core.console import writable
from oarlock.core.errors import checked_number, plain_number, warn
from oarlock.distributed import get_rank
from oarlock.optimizer import lr
from oarlock.utils import try_import

__all__ = [
    "Callback",
    "EarlyStopping",
    "LRScheduler",
    "ModelCheckpoint",
    "ProgBarLogger",
    "ReduceLROnPlateau",
    "VisualDL",
]

Logs: TypeAlias = Any


class Callback:
    """Subclasses define the methods that they need. `model` and `params` are set before a run.

    After a batch, `logs` holds 'loss', each metric so far, 'step' and 'batch_size'.
    """

    def __init__(self) -> None:
        self.model: Any = None
        self.params: dict[str, Any] = {}

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs = None) -> None: ...
    def on_train_end(self, logs: Logs = None) -> None: ...
    def on_eval_begin(self, logs: Logs = None) -> None: ...
    def on_eval_end(self, logs: Logs = None) -> None: ...
    def on_predict_begin(self, logs: Logs = None) -> None: ...
    def on_predict_end(self, logs: Logs = None) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None: ...
    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None: ...
    def on_train_batch_end(self, step: int, logs: Logs = None) -> None: ...
    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None: ...
    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None: ...
    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None: ...
    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None: ...


class ProgBarLogger(Callback):
    """Prints the loss and the metrics every `log_freq` steps, and after the last.

    With `verbose` 1 each line replaces the one before, and with 0 nothing is printed.
    """

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        super().__init__()
        self.log_freq = checked_number("log_freq", log_freq, at_least=1)
        self.verbose = verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        epochs = self.params["epochs"]
        self._start(f"Epoch {epoch + 1}" + (f"/{epochs}" if epochs else ""), self.params["steps"])

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._start("Eval begin...", logs["steps"])

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._start("Predict begin...", logs["steps"])

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._done = step + 1
        if self._done % self.log_freq == 0 and self._done != self._steps:
            self._report(logs, end="\r" if self.verbose == 1 else "\n")

    on_eval_batch_end = on_predict_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._report(logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._report(logs)

    on_predict_end = on_eval_end

    def _start(self, title: str, steps: int | None) -> None:
        self._steps, self._done, self._started = steps, 0, time.perf_counter()
        self._print(title)

    def _report(self, logs: Logs, end: str = "\n") -> None:
        parts = [f"step {self._done}" + (f"/{self._steps}" if self._steps else "")]
        for name in filter(logs.__contains__, self.params["metrics"]):
            parts.append(f"{name}: {' '.join(f'{each:.4f}' for each in np.ravel(logs[name]))}")
        seconds = (time.perf_counter() - self._started) / max(self._done, 1)
        self._print(" - ".join([*parts, f"{seconds * 1000:.0f}ms/step"]), end)

    def _print(self, line: str, end: str = "\n") -> None:
        if self.verbose and get_rank() == 0:
            print(writable(line), end=end, flush=True)


class ModelCheckpoint(Callback):
    """Saves as `save_dir/<epoch>` every `save_freq` epochs, and as `save_dir/final`."""

    def __init__(self, save_freq: int = 1, save_dir: str | None = None) -> None:
        super().__init__()
        self.save_freq = checked_number("save_freq", save_freq, at_least=1)
        self.save_dir = save_dir

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.save_dir and epoch % self.save_freq == 0:
            self.model.save(os.path.join(self.save_dir, str(epoch)))

    def on_train_end(self, logs: Logs = None) -> None:
        if self.save_dir:
            self.model.save(os.path.join(self.save_dir, "final"))


class LRScheduler(Callback):
    """Steps the optimizer's schedule after each batch, or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        super().__init__()
        if by_step and by_epoch:
            raise ValueError("only one of by_step and by_epoch can be True")
        self.by_step = by_step
        self.by_epoch = by_epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self.by_step and (schedule := _schedule_of(self.model)):
            schedule.step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.by_epoch and (schedule := _schedule_of(self.model)):
            schedule.step()


class _Monitor(Callback):
    """Follows one value of each evaluation. In mode 'auto', higher is better for an 'acc'."""

    def __init__(
        self, monitor: str, mode: str, patience: int, min_delta: float, verbose: int
    ) -> None:
        super().__init__()
        if mode not in ("auto", "min", "max"):
            warn(f"mode should be 'auto', 'min' or 'max', so {mode!r} is taken as 'auto'")
            mode = "auto"
        self.monitor = monitor
        self.patience = checked_number("patience", patience, infinite=True)
        self.min_delta = abs(checked_number("min_delta", min_delta))
        self.verbose = verbose
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in monitor) else -1
        self._restart()

    def _restart(self, best: float | None = None) -> None:
        self.best_value = -self._sign * math.inf if best is None else best
        self._waited = 0

    def _improves(self, logs: Logs) -> bool | None:
        """Whether this evaluation is the new best. None if it lacks the value."""
        if self.monitor not in logs:
            warn(f"{type(self).__name__} monitors {self.monitor!r}, which is not in {[*logs]}")
            return None
        value = float(np.ravel(logs[self.monitor])[0])
        improves = self._sign * (value - self.best_value) > self.min_delta
        if improves:
            self._restart(value)
        return improves


class EarlyStopping(_Monitor):
    """Stops training after `patience` evaluations in a row that do not improve by `min_delta`.

    If `fit` has a `save_dir`, the best model is saved there as `best_model`.
    """

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, patience, min_delta, verbose)
        self.baseline = baseline
        self.save_best_model = save_best_model
        self.save_dir: str | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self._restart(self.baseline)

    def on_eval_end(self, logs: Logs = None) -> None:
        improves = self._improves(logs)
        if improves and self.save_best_model and self.save_dir:
            self.model.save(os.path.join(self.save_dir, "best_model"))
        if improves is False:
            self._waited += 1
            if self._waited >= self.patience:
                self.model.stop_training = True
                if self.verbose:
                    best = f"the best {self.monitor} was {self.best_value:.4f}"
                    print(writable(f"Early stopping: {best}"))


class ReduceLROnPlateau(_Monitor):
    """Multiplies a fixed learning rate by `factor` after `patience` evaluations without progress.

    It then counts again from the `cooldown`-th evaluation on.
    """

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, patience, min_delta, verbose)
        self.factor = checked_number("factor", factor, at_least=0, below=1)
        self.cooldown = math.ceil(checked_number("cooldown", cooldown))
        self.min_lr = checked_number("min_lr", min_lr, at_least=0)
        self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        if _schedule_of(self.model):
            raise ValueError("ReduceLROnPlateau needs an optimizer whose learning rate is a number")
        self._restart()
        self.cooldown_counter = 0

    def in_cooldown(self) -> bool:
        """Whether the rate was lowered too recently for an evaluation to count."""
        return self.cooldown_counter > 0

    def on_eval_end(self, logs: Logs = None) -> None:
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._improves(logs) is not False or self.in_cooldown():
            return
        self._waited += 1
        optimizer = self.model._optimizer
        if self._waited >= self.patience and optimizer.get_lr() > self.min_lr:
            optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
            self.cooldown_counter, self._waited = self.cooldown, 0
            if self.verbose:
                print(f"ReduceLROnPlateau: the learning rate is now {optimizer.get_lr()}")


class VisualDL(Callback):
    """Logs the loss and the metrics to `log_dir`, with the package `visualdl`.

    `train/<name>` goes by the count of batches, and `eval/<name>` by the epoch. Only rank 0 writes.
    """

    def __init__(self, log_dir: str) -> None:
        super().__init__()
        self.log_dir = log_dir
        self.epoch = self.train_step = 0
        self.writer: Any = None
        self._is_fitting = False

    def on_train_begin(self, logs: Logs = None) -> None:
        self.train_step, self._is_fitting = 0, True

    def on_epoch_begin(self, epoch: int | None = None, logs: Logs = None) -> None:
        self.epoch = epoch or 0

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self.train_step += 1
        self._write("train", self.train_step, logs or {})

    def on_eval_end(self, logs: Logs = None) -> None:
        self._write("eval", self.epoch, logs or {})
        if not self._is_fitting:
            self._close()

    def on_train_end(self, logs: Logs = None) -> None:
        self._is_fitting = False
        self._close()

    def _write(self, stage: str, step: int, logs: Logs) -> None:
        if get_rank() != 0:
            return
        self.writer = self.writer or try_import("visualdl").LogWriter(self.log_dir)
        for name in filter(logs.__contains__, self.params["metrics"]):
            value = logs[name][0] if isinstance(logs[name], list | tuple) else logs[name]
            if isinstance(value := plain_number(value), numbers.Number):
                self.writer.add_scalar(tag=f"{stage}/{name}", step=step, value=value)

    def _close(self) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None


def _schedule_of(model: Any) -> lr.LRScheduler | None:
    rate = getattr(model._optimizer, "_learning_rate", None)
    return rate if isinstance(rate, lr.LRScheduler) else None
