"""Predictors: a model's inputs, outputs and runs, for one thread at a time."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, overload

from oarlock.core import tensor
from oarlock.core.errors import checked_integer
from oarlock.device.memory import empty_cache
from oarlock.inference.config import Config
from oarlock.inference.engine import Engine, on_its_own
from oarlock.inference.handles import Tensor, as_input


class Predictor:
    """Runs the model that `config` names. Later changes to `config` do not reach it."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"a predictor needs a Config, got {type(config).__name__}")
        source, device, threads, narrowing = config.settings()
        with on_its_own():
            self._engine = Engine(source.read(), device, threads, narrowing)
        self._start()

    def _start(self) -> None:
        engine = self._engine
        self._state = engine.new_state()
        self._inputs = {x.name: Tensor(x.name, x, engine.device) for x in engine.inputs}
        outputs = zip(engine.output_names, engine.outputs, strict=True)
        self._outputs = {name: Tensor(name, x, engine.device) for name, x in outputs}

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._engine.output_names)

    def get_input_handle(self, name: str) -> Tensor:
        return _named(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _named(self._outputs, name, "output")

    @overload
    def run(self) -> None: ...
    @overload
    def run(self, inputs: Sequence[Any]) -> list[tensor.Tensor]: ...
    def run(self, inputs: Sequence[Any] | None = None) -> list[tensor.Tensor] | None:
        """Runs on what the input handles hold, and fills the output handles.

        Given a list with a tensor or an array for each input, it runs on those, and also returns
        the outputs, which are the caller's to keep.
        """
        engine = self._engine
        for each in self._outputs.values():  # A request that fails must not get the last one's.
            each.contents = None
        results = engine.run(self._held() if inputs is None else self._given(inputs), self._state)
        for name, result in zip(engine.output_names, results, strict=True):
            self._outputs[name].contents = result
        return None if inputs is None else [tensor.wrap(each.clone()) for each in results]

    def _held(self) -> list[Any]:
        if missing := [name for name, each in self._inputs.items() if each.contents is None]:
            raise ValueError(f"the inputs {missing} are not set: call copy_from_cpu on each handle")
        return [each.contents for each in self._inputs.values()]

    def _given(self, inputs: Sequence[Any]) -> list[Any]:
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"run takes a list of tensors, got {type(inputs).__name__}")
        if len(inputs) != len(self._inputs):
            raise ValueError(f"the model takes {list(self._inputs)}, and got {len(inputs)} inputs")
        pairs = zip(self._engine.inputs, inputs, strict=True)
        return [as_input(x.name, each, x.dtype, self._engine.device) for x, each in pairs]

    @property
    def why_not_replayed(self) -> str | None:
        """Why the latest run, of it or of a clone, was not one CUDA graph, or None if it was."""
        return self._engine.why_not_replayed

    def clone(self) -> Predictor:
        """A predictor for another thread, on the same weights and code, with handles of its own."""
        twin = copy.copy(self)
        twin._start()
        return twin

    def clear_intermediate_tensor(self) -> None:
        """Nothing to do: a run keeps only its outputs."""

    def try_shrink_memory(self) -> int:
        """Hands back the memory that was kept for reuse. It does not count it, so returns 0."""
        empty_cache()
        return 0

    def register_output_hook(self, hook: Any) -> NoReturn:
        raise NotImplementedError(
            "a predictor fuses its ops, so has no hook for each: use amp.debugging, or jit.load"
        )

    register_input_hook = register_output_hook


def _named(handles: Mapping[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise ValueError(f"the model has no {kind} named {name!r}; it has {list(handles)}")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    """Reads the model that `config` names, and makes it ready to run."""
    return Predictor(config)


class PredictorPool:
    """A predictor and its clones, `size` in all: one for each thread."""

    def __init__(self, config: Config, size: int = 1) -> None:
        size = checked_integer("size", size, at_least=1)
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if checked_integer("index", index, at_least=0) >= len(self._predictors):
            raise IndexError(f"the pool has {len(self._predictors)} predictors, so none at {index}")
        return self._predictors[index]
