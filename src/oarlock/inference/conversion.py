"""`convert_to_mixed_precision`: writes a half-precision copy of a saved model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.checkpoint.files import save_together
from oarlock.core.dtypes import dtype_label
from oarlock.core.errors import checked_number, warn
from oarlock.core.precision import can_keep_in_float32
from oarlock.device import device_guard
from oarlock.diagnosis.findings import Finding
from oarlock.exchange import Model, model_files, read_model
from oarlock.inference.config import PathLike
from oarlock.inference.engine import on_its_own
from oarlock.inference.enums import PlaceType, PrecisionType
from oarlock.inference.handles import as_input
from oarlock.inference.narrowing import Narrowing
from oarlock.inference.opening import opened
from oarlock.inference.search import Sample, Search
from oarlock.inference.sources import Source

# About twenty roundings of float16, and a dozen of bfloat16.
_TOLERANCES = {torch.float16: 0.01, torch.bfloat16: 0.05}
_MOST_SHOWN = 12


@dataclass(frozen=True)
class ConversionReport:
    """What the samples showed. Print it.

    An error is an output's distance from float32's, relative to its norm, on the worst sample. For
    integers it is the share of elements that differ. `plain_errors` are those with nothing `kept`.
    """

    dtype: str
    tolerance: float
    errors: dict[str, float]
    plain_errors: dict[str, float]
    # The ops and the weights that stay in float32 for the samples' sake.
    kept: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def error(self) -> float:
        """The worst that remains."""
        return max(self.errors.values())

    def __str__(self) -> str:
        lines = [f"Converted to {self.dtype}, with a tolerance of {self.tolerance:.2g}."]
        for name, error in self.errors.items():
            plain = f", and {self.plain_errors[name]:.2g} with nothing kept" if self.kept else ""
            lines.append(f"The error of {name} is {error:.2g}{plain}.")
        lines += [
            f"{x.kind.heading} at {x.op}, {x.location}: {x.explanation}" for x in self.findings
        ]
        lines += [f"Kept in float32: {each}" for each in self.kept[:_MOST_SHOWN]]
        if len(self.kept) > _MOST_SHOWN:
            lines.append(f"`kept` lists {len(self.kept) - _MOST_SHOWN} more.")
        return "\n".join(lines)


def convert_to_mixed_precision(
    model_file: PathLike,
    params_file: PathLike,
    mixed_model_file: PathLike,
    mixed_params_file: PathLike,
    mixed_precision: PrecisionType,
    backend: PlaceType,
    keep_io_types: bool = True,
    black_list: Iterable[str] = frozenset(),
    *,
    white_list: Iterable[str] = frozenset(),
    sample_inputs: Sequence[Sequence[Any] | Mapping[str, Any]] | None = None,
    tolerance: float | None = None,
) -> ConversionReport | None:
    """Writes the model with half weights, and with the casts of `auto_cast` at level O2.

    Ops named in `black_list` stay in float32, and those in `white_list` are always half. Without
    `keep_io_types`, float32 inputs and outputs become half. The result suits every `backend`.

    `sample_inputs` is a list of requests, each a list of arrays or a dict of them by name. Given
    those, it also keeps in float32 the ops that would overflow, or would put an output's error
    above `tolerance`, and returns a report. By default that is 0.01, or 0.05 in bfloat16.
    """
    if not isinstance(backend, PlaceType):
        raise TypeError(f"backend must be a PlaceType, got {backend!r}")
    narrowing = Narrowing.of(mixed_precision, white_list, black_list, not keep_io_types)
    allowed = _TOLERANCES[narrowing.policy.half]
    if tolerance is not None:
        allowed = checked_number("tolerance", tolerance, above=0)
        if sample_inputs is None:
            raise ValueError("a tolerance needs sample_inputs, on which to measure the error")
    paths = {".pdiparams": os.fspath(mixed_params_file), ".json": os.fspath(mixed_model_file)}
    if len(set(map(os.path.realpath, paths.values()))) < len(paths):
        raise ValueError("mixed_model_file and mixed_params_file must be two files")
    # The samples run on the CPU, so the tensors that the model makes must be there too.
    with on_its_own(), device_guard("cpu"):
        model, search = opened(Source(os.fspath(model_file), os.fspath(params_file)).read()), None
        if sample_inputs is not None:
            samples = _checked_samples(model, sample_inputs)
            for sample in samples:
                model = model.accepting([each.shape for each in sample])
            search = Search(model, narrowing, samples, allowed)
        narrowed = narrowing.applied_to(model, search.kept if search else ()).model
        _write({paths[suffix]: each for suffix, each in model_files(narrowed).items()})
        if search is None:
            return None
        errors = search.errors_of(read_model(paths[".json"], paths[".pdiparams"]))
    report = _report(model, search, errors, dtype_label(narrowing.policy.half), allowed)
    if report.error > allowed:
        warn(f"the converted model's error is {report.error:.2g}, above the tolerance of {allowed}")
    return report


def _checked_samples(model: Model, requests: Any) -> list[Sample]:
    names, samples, cpu = [each.name for each in model.inputs], list[Sample](), torch.device("cpu")
    expected = f"sample_inputs must be a list of requests, each a list or a dict of {names}"
    if not isinstance(requests, list | tuple) or not requests:
        raise ValueError(expected)
    for request in requests:
        if isinstance(request, Mapping) and request.keys() == set(names):
            request = [request[name] for name in names]
        if not isinstance(request, list | tuple) or len(request) != len(names):
            raise ValueError(expected)
        pairs = zip(model.inputs, request, strict=True)
        samples.append([as_input(x.name, each, x.dtype, cpu) for x, each in pairs])
    return samples


def _write(contents: Mapping[str, Any]) -> None:
    """Files that differ only in their suffix are replaced together."""
    by_prefix: dict[str, dict[str, Any]] = {}
    for path, each in contents.items():
        prefix, suffix = os.path.splitext(path)
        by_prefix.setdefault(prefix, {})[suffix] = each
    for prefix, files in by_prefix.items():
        save_together(prefix, files)


def _report(
    model: Model, search: Search, errors: Sequence[float], dtype: str, tolerance: float
) -> ConversionReport:
    kept = [
        f"{op.definition.name} at {op.location}"
        for at, op in enumerate(model.program.global_block().walk())
        if at in search.kept and can_keep_in_float32(op.definition)
    ]
    kept += [f"the weight {each.name}" for each in model.state if each.name in search.kept]
    remaining, plain = (
        dict(zip(model.output_names, each, strict=True)) for each in (errors, search.plain_errors)
    )
    return ConversionReport(dtype, tolerance, remaining, plain, kept, search.findings())
