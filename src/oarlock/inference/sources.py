"""Finds and reads the model that a `Config` names."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import NamedTuple

from oarlock.exchange import Model, model_paths, parse_model, read_model


class Source(NamedTuple):
    """Two files, or a folder or a prefix, or the contents of two files."""

    program: str = ""
    weights: str = ""
    folder: str = ""
    buffers: tuple[bytes, bytes] | None = None

    def read(self) -> Model:
        if self.buffers is not None:
            program, weights = map(io.BytesIO, self.buffers)
            model = parse_model(program, weights, "the model's buffer", "the weights' buffer")
        else:
            model = read_model(*self._paths())
        return model.with_names()

    def _paths(self) -> tuple[str, str]:
        if self.program:
            return self.program, self.weights or os.path.splitext(self.program)[0] + ".pdiparams"
        if not self.folder:
            raise ValueError("the Config names no model: call set_model or set_model_buffer")
        if os.path.isfile(self.folder):
            return Source(self.folder)._paths()
        # A prefix may also be the name of a folder beside it.
        as_prefix = model_paths(self.folder)
        if os.path.isfile(as_prefix[0]) or not os.path.isdir(self.folder):
            return as_prefix
        return _only_model_in(Path(self.folder))


def _only_model_in(folder: Path) -> tuple[str, str]:
    if (folder / "__model__").is_file():
        return str(folder / "__model__"), str(folder / "__params__")
    if (folder / "__model__.json").is_file():
        return model_paths(str(folder / "__model__"))
    pairs = (model_paths(str(each.with_suffix(""))) for each in sorted(folder.glob("*.pdiparams")))
    found = [pair for pair in pairs if os.path.isfile(pair[0])]
    if len(found) != 1:
        names = [os.path.basename(program) for program, _ in found]
        raise ValueError(
            f"{folder} holds {f'the models {names}' if found else 'no model'}: give Config the "
            "path of a .json or .pdmodel file, and that of its .pdiparams"
        )
    return found[0]
