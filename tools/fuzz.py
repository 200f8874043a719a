"""Fuzzes a reader of our files with atheris. Each input must load, or be refused by name.

    python -m tools.fuzz READER [libFuzzer's options, such as -max_total_time=600]

The corpus, and any input that fails, are kept in `build/fuzz/READER`. To run one input again, give
its path in place of the options.
"""

from __future__ import annotations

import argparse
import dataclasses
import enum
import io
import json
import pickle
import random
import sys
import tempfile
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import atheris
import numpy as np
import torch

with atheris.instrument_imports(include=["oarlock"]):
    import oarlock as paddle
# Again, to get ahead of the finder that Oarlock installs for its public packages.
with atheris.instrument_imports(include=["oarlock"]):
    import oarlock.amp.plans.files
    import oarlock.jit
    from oarlock import exchange
    from oarlock.checkpoint import envelope

ROOT = Path(__file__).parents[1]
LIMITS = ["-max_total_time=300", "-rss_limit_mb=2048", "-malloc_limit_mb=256", "-timeout=10"]
ODD_VALUES = [None, True, -1, 0, 2**31, 2**70, 1e400, 0.5, "", "a\0", "\ud800", [], {}, [[]]]
NOTES = {"literal": [0], "provenance v1": [[1, 2], [[None, "a", {"a": "b"}], [None, "c", 0]]]}


class Reader(NamedTuple):
    read: Callable[[Path], object]
    samples: Callable[[], Iterator[bytes]]
    is_json: bool = False


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    class Stage(enum.Flag):
        WARM, COLD = 1, 2

    stage: Stage
    more: Any


class Static:
    """As real Paddle pickles a static graph's tensor."""

    def __reduce__(self) -> Any:
        return eval, ("data", {"data": np.ones(2)})


def _states() -> Iterator[Any]:
    weight = paddle.ones([2, 3], "bfloat16")
    yield {"weight": weight, "schedule": {"epoch": 3}}
    yield OrderedDict(run=[weight, (1, 2.5j)], seen={1, 2}, raw=bytearray(b"ab"), span=range(3))
    records = np.zeros(2, [("at", "M8[s]"), ("box", ">f4", 2), ("note", "O")])
    yield [records, np.array(["a", None]), np.float16(2), np.str_("b")]
    yield {"edges": paddle.eye(3).to_sparse_coo(2), "rows": paddle.eye(2).to_sparse_csr()}
    more = argparse.Namespace(dtype=paddle.float16, place=paddle.CPUPlace(), out=Path("a/b"))
    yield {"settings": Settings(Settings.Stage(3), more), "last": deque([0.5], 2), "w": Static()}


def _saved(state: Any, **options: Any) -> bytes:
    paddle.save(state, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def _pickles() -> Iterator[bytes]:
    table = {"w": {"OriginShape": (2, 2), "slices": ["a", "b"]}}
    split = {"a": np.ones(2), "b": np.ones(2), "UnpackBigParamInfor@@": table}
    yield from (pickle.dumps(split, protocol) for protocol in range(6))
    for state in _states():
        for protocol in (2, 4):
            yield (ours := _saved(state, protocol=protocol))
            yield pickle.dumps(pickle.loads(ours), protocol)


def _read_with_checksum(path: Path) -> None:
    """Gives the input a true checksum, which no fuzzer would find."""
    body = path.read_bytes()
    with path.open("wb") as file:
        envelope.write(file, 4, NOTES, [body])
    paddle.load(path)


def _bodies() -> Iterator[bytes]:
    return (pickle.dumps(pickle.loads(_saved(each)), 3)[2:-1] for each in _states())


def _safetensors() -> Iterator[bytes]:
    import safetensors.torch

    yield _saved({"w": paddle.ones([2, 3], "bfloat16"), "n": paddle.arange(2)}, safetensors=True)
    yield _kept("optimizer/with_provenance_version_1.safetensors")
    yield safetensors.torch.save({"w": torch.ones(2), "none": torch.ones(0, 2)}, {"a": "b"})


def _read_program(path: Path) -> None:
    """As each kind of model whose weights the tests keep."""
    for kind in ("jit", "static"):
        path.with_suffix(".pdiparams").write_bytes(_kept(f"{kind}/version_1.pdiparams"))
        try:
            paddle.jit.load(path.with_suffix(""))
        except ValueError as error:
            if kind == "static" or "it lacks" not in str(error):
                raise
        else:
            return


def _read_model(path: Path) -> None:
    """In either of Paddle's formats, with the weights of the samples."""
    path.with_suffix(".pdiparams").write_bytes(_kept("exchange/samples/theirs.pdiparams"))
    exchange.read_model(str(path), str(path.with_suffix(".pdiparams")))


def _read_weights(path: Path) -> None:
    exchange.read_model(str(ROOT / "tests/exchange/samples/theirs.json"), str(path))


def _samples(*names: str) -> Callable[[], Iterator[bytes]]:
    return lambda: (_kept(f"exchange/samples/{each}") for each in names)


def _kept(name: str) -> bytes:
    return (ROOT / "tests" / name).read_bytes()


READERS = {
    "checkpoint": Reader(paddle.load, _pickles),
    "checksummed": Reader(_read_with_checksum, _bodies),
    "safetensors": Reader(lambda path: paddle.load(path, safetensors=True), _safetensors),
    "program": Reader(
        _read_program, lambda: map(_kept, ["jit/version_1.json", "static/version_1.json"]), True
    ),
    "pir": Reader(_read_model, _samples("theirs.json", "ours.json"), True),
    "pdmodel": Reader(_read_model, _samples("older.pdmodel")),
    "pdiparams": Reader(_read_weights, _samples("theirs.pdiparams", "ours.pdiparams")),
    "plan": Reader(
        paddle.amp.PrecisionPlan.load, lambda: map(_kept, ["diagnosis/version_1.json"]), True
    ),
}


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def _mutated_json(contents: bytes, most_bytes: int, seed: int) -> bytes:
    """Mostly changes one value, since changing bytes seldom leaves JSON."""
    chooser = random.Random(seed)
    try:
        places = list(_places(document := json.loads(contents)))
    except (ValueError, RecursionError):
        places = []
    if not places or chooser.random() < 0.2:
        return atheris.Mutate(contents, most_bytes)
    (parent, key), (other, other_key) = chooser.choices(places, k=2)
    if chooser.random() < 0.2:
        del parent[key]
    else:
        copied = json.loads(json.dumps(other[other_key]))
        parent[key] = chooser.choice([copied, chooser.choice(ODD_VALUES)])
    return json.dumps(document).encode()[:most_bytes]


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in READERS:
        sys.exit(f"{__doc__}\nREADER is one of {', '.join(READERS)}.")
    reader, options = READERS[sys.argv[1]], sys.argv[2:]
    corpus = ROOT / "build" / "fuzz" / sys.argv[1] / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(reader.samples()):
        (corpus / f"sample_{index}").write_bytes(sample)
    if all(each.startswith("-") for each in options):
        options.append(str(corpus))
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fuzzed.json")

        def attempt(contents: bytes) -> None:
            path.write_bytes(contents)
            try:
                reader.read(path)
            except ValueError as error:
                if path.stem not in str(error):
                    raise

        arguments = [sys.argv[0], *LIMITS, f"-artifact_prefix={corpus.parent}/", *options]
        mutator = {"custom_mutator": _mutated_json} if reader.is_json else {}
        atheris.Setup(arguments, attempt, **mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
