"""`Model`: the loops that train, evaluate and apply a network."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import amp, distributed, io, jit, nn, ops
from oarlock.autograd import no_grad
from oarlock.checkpoint.atomic import reading_together
from oarlock.checkpoint.files import read_state, save_together
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.errors import checked_integer, checked_number, warn
from oarlock.core.interrupts import Uninterrupted
from oarlock.core.provenance import note_weights
from oarlock.core.tensor import Tensor
from oarlock.hapi.callbacks import (
    Callback,
    EarlyStopping,
    LRScheduler,
    ModelCheckpoint,
    ProgBarLogger,
)
from oarlock.hapi.describing import summary
from oarlock.metric import Metric
from oarlock.ops.conversion import checked_value
from oarlock.static.input_spec import InputSpec

_CASTING_OPTIONS = ("level", "dtype", "custom_white_list", "custom_black_list")


class Model:
    """A network with its optimizer, loss and metrics, run eagerly in one process.

    A batch is the network's inputs and then the labels. `inputs` or `labels`, lists of `InputSpec`,
    say how many there are of each; by default the arguments of `forward` do.
    """

    def __init__(self, network: nn.Layer, inputs: Any = None, labels: Any = None) -> None:
        if active_mode().is_recording:
            raise RuntimeError("Model needs eager mode; for a graph, give it a to_static network")
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in _argument_names(network) if name in inputs]
        self.network = network
        self.mode = "train"
        self.stop_training = False
        self._inputs, self._labels = _listed(inputs), _listed(labels)
        self._latest_inputs: list[InputSpec] = []
        self.prepare()

    def prepare(
        self,
        optimizer: Any = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Sets what training uses. `loss` and each metric take the outputs and then the labels.

        `amp_configs` is a level, or a dict of 'level', 'dtype', the custom lists of `auto_cast`,
        `decorate`'s 'master_grad' and the arguments of `GradScaler`.
        """
        if loss is not None and not callable(loss):
            raise TypeError(f"loss must be a layer or a function, got {loss!r}")
        if not all(isinstance(each, Metric) for each in _listed(metrics)):
            raise TypeError(f"metrics must be instances of metric.Metric, got {metrics!r}")
        options = (
            amp_configs if isinstance(amp_configs, Mapping) else {"level": amp_configs or "O0"}
        )
        casting = {"level": "O1", "dtype": "float16", **options}
        master_grad = casting.pop("master_grad", False)
        scaling = {name: casting.pop(name) for name in [*casting] if name not in _CASTING_OPTIONS}
        amp.auto_cast(**casting)  # Refuses bad options now, and not at the first batch.
        is_scaled = casting["level"] != "O0" and casting["dtype"] == "float16"
        scaler = amp.GradScaler(is_scaled, **scaling)
        if casting["level"] == "O2":
            amp.decorate(self.network, optimizer, "O2", casting["dtype"], master_grad=master_grad)
        self._optimizer, self._loss, self._metrics = optimizer, loss, _listed(metrics)
        self._casting, self._scaler = casting, scaler

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """The network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """`paddle.summary` of the network."""
        return summary(self.network, input_size or self._input_specs(), dtype)

    # One batch

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """The losses, and then each metric's result if there are metrics.

        Without `update`, the gradients stay to be added to.
        """
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("training needs an optimizer and a loss: call prepare first")
        outputs, labels, losses = self._forward("train", inputs, labels)
        self._scaler.scale(sum(losses[1:], losses[0])).backward()
        if update:
            self._update()
        return self._results(losses, outputs + labels)

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """The losses, the metrics' results, or both, according to what was prepared."""
        with no_grad():
            outputs, labels, losses = self._forward("eval", inputs, labels)
        return self._results(losses, outputs + labels)

    def predict_batch(self, inputs: Any) -> list[Any]:
        """The network's outputs, as arrays."""
        with no_grad():
            return list(map(_array, self._forward("test", inputs, None)[0]))

    def _update(self) -> None:
        with Uninterrupted():
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.clear_grad()

    def _forward(self, mode: str, inputs: Any, labels: Any) -> tuple[list[Any], ...]:
        self.mode = mode
        self.network.train() if mode == "train" else self.network.eval()
        inputs, labels = _tensors(inputs), _tensors(labels)
        self._latest_inputs = [InputSpec([None, *x.shape[1:]][: x.ndim], x.dtype) for x in inputs]
        with amp.auto_cast(**self._casting):
            outputs = _listed(self.network(*inputs))
            losses = None if self._loss is None or mode == "test" else self._loss(*outputs, *labels)
        return outputs, labels, _listed(losses)

    def _results(self, losses: list[Tensor], fields: list[Tensor]) -> Any:
        with no_grad():
            scores = [
                metric.update(*map(_array, _listed(metric.compute(*fields))))
                for metric in self._metrics
            ]
        values = list(map(_array, losses))
        return (values, scores) if values and scores else values or scores

    # Whole datasets

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: str | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callback | Sequence[Callback] | None = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Trains on a dataset or a loader, for `epochs` or else for `num_iters` batches.

        `batch_size` may be a pair, for training and for evaluation. The gradients of
        `accumulate_grad_batches` batches are added up for each update, and those left over
        for one more at the end of the epoch. A run that is stopped, or fails, drops those that
        it has not used.
        """
        if train_data is None:
            raise ValueError("fit needs train_data")
        if distributed.get_world_size() > 1:
            raise RuntimeError("Model.fit runs in one process; for several, use DataParallel")
        checked_integer("accumulate_grad_batches", accumulate_grad_batches, at_least=1)
        checked_number("eval_freq", eval_freq, at_least=1)
        if num_iters is not None:
            checked_integer("num_iters", num_iters, at_least=1)
        sizes = _listed(batch_size)
        loader = _loader(train_data, sizes[0], num_workers, shuffle, drop_last)
        eval_loader = None if eval_data is None else _loader(eval_data, sizes[-1], num_workers)
        steps, left, passes = _length(loader), num_iters, None if num_iters else epochs
        if num_iters is not None and steps:
            passes = -(-num_iters // steps)
        listeners = self._listeners(
            callbacks, log_freq, verbose, passes, steps, save_dir, save_freq
        )

        def updates_after(batches: int) -> bool:
            return batches % accumulate_grad_batches == 0 or batches in (steps, left)

        def train(step: int, inputs: list[Any], labels: list[Any]) -> Any:
            return self.train_batch(inputs, labels, updates_after(step + 1))

        self.stop_training, logs = False, dict[str, Any]()
        _tell(listeners, "on_train_begin", None)
        try:
            for epoch in itertools.count() if num_iters else range(epochs):
                _tell(listeners, "on_epoch_begin", epoch, None)
                shuffled_as = _sampler_epoch(loader)
                logs = self._run("train", train, itertools.islice(loader, left), listeners)
                done = logs.get("step", -1) + 1
                # A stream has no length, so its last batch is known only afterwards.
                if not (updates_after(done) or self.stop_training):
                    self._update()
                _tell(listeners, "on_epoch_end", epoch, logs)
                if left is not None:
                    left -= done
                if eval_loader is not None and epoch % eval_freq == 0:
                    logs = self._evaluate(eval_loader, listeners, None)
                if self.stop_training or left == 0 or (left is None and epoch + 1 == epochs):
                    break
                if left is not None and not done:
                    warn(f"the data ran out {left} batches short of num_iters={num_iters}")
                    break
                # Ours moves on by itself, and one that the user has set is theirs.
                if shuffled_as is not None and shuffled_as == _sampler_epoch(loader):
                    loader.batch_sampler.set_epoch(shuffled_as + 1)
        finally:
            if self._optimizer is not None:
                self._optimizer.clear_grad()
        _tell(listeners, "on_train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callback | Sequence[Callback] | None = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Each metric over the data, and under 'loss' the loss of the last batch."""
        listeners = self._listeners(callbacks, log_freq, verbose)
        logs = self._evaluate(_loader(eval_data, batch_size, num_workers), listeners, num_iters)
        return {name: logs[name] for name in self._logged_names() if name in logs}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callback | Sequence[Callback] | None = None,
    ) -> list[Any]:
        """For each of the network's outputs, a tuple of its batches, or one array of them all."""
        loader, batches = _loader(test_data, batch_size, num_workers), []
        listeners = self._listeners(callbacks, 1, verbose)
        _tell(listeners, "on_predict_begin", {"steps": _length(loader)})
        logs = self._run(
            "predict", lambda _, x, labels: batches.append(self.predict_batch(x)), loader, listeners
        )
        _tell(listeners, "on_predict_end", logs)
        outputs = list(zip(*batches, strict=True))
        return [np.concatenate(each) for each in outputs] if stack_outputs else outputs

    def _evaluate(self, loader: Any, listeners: list[Callback], most: int | None) -> dict[str, Any]:
        steps = min(filter(None, (_length(loader), most)), default=None)
        _tell(listeners, "on_eval_begin", {"steps": steps, "metrics": self._logged_names()})
        batches = itertools.islice(loader, most)
        logs = self._run("eval", lambda _, *batch: self.eval_batch(*batch), batches, listeners)
        _tell(listeners, "on_eval_end", logs)
        return logs

    def _run(
        self, stage: str, run: Callable[..., Any], batches: Iterable[Any], listeners: list[Callback]
    ) -> dict[str, Any]:
        logs: dict[str, Any] = {}
        for metric in self._metrics:
            metric.reset()
        for step, batch in enumerate(batches):
            fields = list(batch.values()) if isinstance(batch, Mapping) else _listed(batch)
            count = self._input_count(len(fields), has_labels=stage != "predict")
            _tell(listeners, f"on_{stage}_batch_begin", step, logs)
            results = run(step, fields[:count], fields[count:])
            if stage != "predict":
                logs.update(self._logged(results))
            logs.update(step=step, batch_size=len(fields[0]))
            _tell(listeners, f"on_{stage}_batch_end", step, logs)
            if stage == "train" and self.stop_training:
                break
        return logs

    def _input_count(self, fields: int, has_labels: bool) -> int:
        if self._inputs:
            return len(self._inputs)
        if has_labels and self._labels:
            return fields - len(self._labels)
        arguments = inspect.signature(self.network.forward).parameters
        names = _argument_names(self.network)
        required = sum(arguments[name].default is inspect.Parameter.empty for name in names)
        return max(required, min(len(names) or fields, fields - has_labels), 1)

    def _logged_names(self) -> list[str]:
        names = [name for metric in self._metrics for name in _listed(metric.name())]
        return names if self._loss is None else ["loss", *names]

    def _logged(self, results: Any) -> dict[str, Any]:
        values = [value for metric in self._metrics for value in _listed(metric.accumulate())]
        if self._loss is not None:
            losses = results[0] if self._metrics else results
            values.insert(0, [float(each.mean()) for each in losses])
        return dict(zip(self._logged_names(), values, strict=False))

    def _listeners(
        self,
        given: Any,
        log_freq: int,
        verbose: int,
        epochs: int | None = None,
        steps: int | None = None,
        save_dir: str | None = None,
        save_freq: int = 1,
    ) -> list[Callback]:
        """The given callbacks, among the usual ones that they do not replace."""
        given = _listed(given)

        def lacking(*usual: Callback) -> list[Callback]:
            return [x for x in usual if not any(isinstance(each, type(x)) for each in given)]

        listeners = [
            *lacking(ProgBarLogger(log_freq, verbose)),
            *given,
            *lacking(ModelCheckpoint(save_freq, save_dir), LRScheduler()),
        ]
        params = {"batch_size": None, "epochs": epochs, "steps": steps, "verbose": verbose}
        for each in listeners:
            each.set_model(self)
            each.set_params({**params, "metrics": self._logged_names()})
            if isinstance(each, EarlyStopping):
                each.save_dir = save_dir
        return listeners

    # Files

    def save(self, path: str, training: bool = True) -> None:
        """Writes `<path>.pdparams`, `.pdopt` and `.pdscaler`, or else as `jit.save` does."""
        if not os.path.basename(path):
            raise ValueError(f"path must end in a name for the files, got {path!r}")
        if training:
            parts = {".pdparams": self.network, **self._training_parts()}
            save_together(os.fspath(path), {key: each.state_dict() for key, each in parts.items()})
            return
        # Only O2 has made the weights half, and they need the casts that they were trained with.
        is_half = self._casting["level"] == "O2"
        with amp.auto_cast(**self._casting) if is_half else contextlib.nullcontext():
            jit.save(self.network, path, self._input_specs())

    def load(self, path: str, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Reads what `save` wrote. `skip_mismatch` passes over missing or misshapen weights."""
        prefix = os.fspath(path).removesuffix(".pdparams")
        parts = {} if reset_optimizer else self._training_parts()
        with reading_together([prefix + each for each in (".pdparams", *parts)]) as (first, *rest):
            saved, own = read_state(first, f"{prefix}.pdparams"), self.network.state_dict()
            states = {x: read_state(f, prefix + x) for x, f in zip(parts, rest, strict=True) if f}
        unfit = [key for key in own if key not in saved or [*saved[key].shape] != own[key].shape]
        if unfit:
            problem = f"{prefix}.pdparams lacks {unfit}, or has them in other shapes"
            if not skip_mismatch:
                raise ValueError(f"{problem}; pass skip_mismatch=True to load the rest")
            warn(problem)
        weights = {x: own[x] if x in unfit else checked_value(own[x], saved[x]) for x in own}
        if ".pdscaler" in states:
            copy.deepcopy(self._scaler).load_state_dict(states[".pdscaler"])
        # Now only the optimizer can refuse, so it goes first, but knows the weights' saved names.
        note_weights((key, own[key], weights[key]) for key in own)
        for suffix, state in states.items():
            parts[suffix].load_state_dict(state)
        self.network.set_state_dict(weights)

    def _training_parts(self) -> dict[str, Any]:
        parts = {".pdopt": self._optimizer, ".pdscaler": self._scaler.is_enable() and self._scaler}
        return {suffix: part for suffix, part in parts.items() if part}

    def _input_specs(self) -> list[InputSpec]:
        if not (self._inputs or self._latest_inputs):
            raise RuntimeError("the inputs' shapes are unknown: give Model its inputs, or run it")
        return self._inputs or self._latest_inputs


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _tensors(values: Any) -> list[Tensor]:
    return [each if isinstance(each, Tensor) else ops.to_tensor(each) for each in _listed(values)]


def _array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.astype("float32") if value.dtype.torch_type in HALF_TYPES else value).numpy()


def _argument_names(network: nn.Layer) -> list[str]:
    arguments = inspect.signature(network.forward).parameters.values()
    return [each.name for each in arguments if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _loader(
    data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False
) -> Any:
    if not isinstance(data, io.Dataset):
        return data
    if isinstance(data, io.IterableDataset):
        batching: dict[str, Any] = {"batch_size": batch_size, "drop_last": drop_last}
    else:
        # This sampler's order depends on the epoch alone, so a run can be repeated.
        sampler = io.DistributedBatchSampler(data, batch_size, 1, 0, shuffle, drop_last)
        batching = {"batch_sampler": sampler}
    return io.DataLoader(data, num_workers=num_workers, **batching)


def _sampler_epoch(loader: Any) -> int | None:
    sampler = getattr(loader, "batch_sampler", None)
    return getattr(sampler, "epoch", None) if hasattr(sampler, "set_epoch") else None


def _length(loader: Any) -> int | None:
    with contextlib.suppress(TypeError):
        return len(loader)
    return None


def _tell(listeners: list[Callback], event: str, *args: Any) -> None:
    for each in listeners:
        getattr(each, event)(*args)
