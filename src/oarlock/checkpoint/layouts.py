"""Paddle's two ways of putting tensors in a pickle.

A state dict, whose values are tensors or tensor-free dicts, holds bare arrays and a table of their
names. In anything else, a tensor is the pair (name, array). Either way bfloat16 is uint16,
and float8 is int8.

Neither can tell a user's own pair or uint16 array from a tensor. So our files also list those
arrays as literal, each by its position among all the arrays in the file. The same notes have the
provenance of an optimizer's state, which int8 arrays are float8, and where a rank's parts belong.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from oarlock.checkpoint.limits import Nests, Refused
from oarlock.core.access import read_contents
from oarlock.core.dtypes import FLOAT8_TYPES, as_dtype, dtype_label
from oarlock.core.places import torch_device
from oarlock.core.provenance import Provenance, from_rows, provenance_of, set_provenance, to_rows
from oarlock.core.sparse_tensor import SparseTensor
from oarlock.core.spread import placed_provenance
from oarlock.core.tensor import Tensor, wrap

_PLAIN_CONTAINERS = (dict, OrderedDict, list, tuple)
NAME_TABLE = "StructuredToParameterName@@"
_SPARSE = "oarlock sparse v1"
_SPLIT_TABLE = "UnpackBigParamInfor@@"
# Protocols 2 and 3 count bytes in 32 bits, so a state dict's larger arrays are cut into slices.
_LARGEST_WHOLE_BYTES = 2**30 - 1
# Joining holds one slice beside the whole array, so ours are smaller than Paddle's.
_SLICE_BYTES = 2**26


def to_stored(obj: Any, protocol: int) -> tuple[Any, dict[str, Any]]:
    """`obj` as a file holds it, with PyTorch tensors for its arrays, and the notes for them."""
    try:
        # A tensor's pair is one level more, and a set or an array is spelled with up to three.
        Nests().check([[[obj]]])
    except Refused as error:
        raise ValueError(f"cannot save this: {error}") from None
    obj = _copied(obj)
    if is_state_dict := _is_state_dict(obj):
        stored = {k: _data(v) if isinstance(v, Tensor) else _paired(v) for k, v in obj.items()}
        stored[NAME_TABLE] = {k: v.name for k, v in obj.items() if isinstance(v, Tensor)}
    else:
        stored = _paired(obj)
    originals = zip(_arrays(stored), _arrays(obj), strict=True)
    sources = {id(array): placed_provenance(original) for (array, _), (original, _) in originals}
    if is_state_dict and protocol < 4:
        _split(stored, sources)
    marked = {
        position: source
        for position, (array, _) in enumerate(_arrays(stored))
        if (source := sources.get(id(array))) and source.paths is not None
    }
    literal = [
        position
        for position, (array, in_pair) in enumerate(_arrays(stored))
        if isinstance(array, np.ndarray) and (in_pair or array.dtype == np.uint16)
    ]
    notes: dict[str, Any] = {"literal": literal}
    if marked:
        notes["provenance v1"] = [list(marked), to_rows(marked.values())]
    for position, (array, _) in enumerate(_arrays(stored)):
        if isinstance(array, torch.Tensor) and array.dtype in FLOAT8_TYPES:
            notes.setdefault(dtype_label(array.dtype), []).append(position)
        if (source := sources.get(id(array))) and source.offsets is not None:
            notes.setdefault("parts v1", []).append([position, list(source.offsets)])
    return stored, notes


def from_stored(
    stored: Any, notes: Mapping[str, Any], return_numpy: bool, keep_name_table: bool
) -> Any:
    """The object that was saved. Its tensors take over the arrays' memory."""
    literal, (positions, rows) = set(notes.get("literal", ())), notes.get("provenance v1", ((), ()))
    marked = dict(zip(positions, from_rows(rows), strict=True))
    for at, offsets in notes.get("parts v1", ()):
        marked[at] = marked.get(at, Provenance())._replace(offsets=tuple(offsets))
    kept = {id(array) for at, (array, _) in enumerate(_arrays(stored)) if at in literal}
    for array, source in [
        (x, marked[at]) for at, (x, _) in enumerate(_arrays(stored)) if at in marked
    ]:
        set_provenance(array, source)
    float8 = {at: kind for kind in FLOAT8_TYPES for at in notes.get(dtype_label(kind), ())}
    types = {id(array): float8[at] for at, (array, _) in enumerate(_arrays(stored)) if at in float8}
    is_state_dict = type(stored) in (dict, OrderedDict) and NAME_TABLE in stored
    if type(stored) in (dict, OrderedDict) and _SPLIT_TABLE in stored:
        _join(stored, types)
    if is_state_dict:
        table = stored[NAME_TABLE] if keep_name_table else stored.pop(NAME_TABLE)
        for key, name in table.items():
            if isinstance(stored.get(key), np.ndarray):
                kept.discard(id(stored[key]))
                stored[key] = (name, stored[key])
    # As in Paddle, bare arrays become tensors only in a file that has no others.
    bare_too = not is_state_dict and not any(
        in_pair and id(array) not in kept for array, in_pair in _arrays(stored)
    )

    def restored(value: Any, key: Any = None) -> Any:
        if _is_pair(value):
            name, array = value
        elif bare_too and isinstance(value, np.ndarray):
            name, array = None, value
        elif type(value) is dict and _SPARSE in value:
            return _sparse(value[_SPARSE], types, return_numpy)
        elif type(value) in (dict, OrderedDict):
            return type(value)((key, restored(each, key)) for key, each in value.items())
        else:
            return _rebuilt(value, restored) if type(value) in _PLAIN_CONTAINERS else value
        if id(array) in kept or not _has_tensor_dtype(array):
            return value
        result = array if return_numpy else _tensor(array, name, types.get(id(array)))
        source = provenance_of(array)
        if source.paths is None:
            source = source._replace(name=name, key=key if isinstance(key, str) else None)
        set_provenance(result, source)
        return result

    return restored(stored)


def _copied(value: Any) -> Any:
    """The same values in new containers, which no other thread changes while they are written."""
    if isinstance(value, SparseTensor):
        return {_SPARSE: value.parts()}
    return _rebuilt(value, _copied) if isinstance(value, _PLAIN_CONTAINERS) else value


def _is_state_dict(obj: Any) -> bool:
    return isinstance(obj, dict) and all(
        isinstance(value, Tensor) or (isinstance(value, dict) and not _holds_tensors(value))
        for value in obj.values()
    )


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, Tensor) or any(map(_holds_tensors, _children(value)))


def _data(tensor: Tensor) -> torch.Tensor:
    data = read_contents(tensor).detach()
    return data.to_dense() if data.is_sparse else data


def _paired(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.name, _data(value)
    return _rebuilt(value, _paired) if isinstance(value, _PLAIN_CONTAINERS) else value


def _rebuilt(container: Any, convert: Callable[[Any], Any]) -> Any:
    """A plain container of the same kind, with each value converted. Paddle refuses subclasses."""
    if isinstance(container, dict):
        kind = OrderedDict if isinstance(container, OrderedDict) else dict
        return kind((key, convert(value)) for key, value in [*container.items()])
    return (list if isinstance(container, list) else tuple)(map(convert, container))


def _children(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _is_pair(value: Any) -> bool:
    return (
        type(value) is tuple
        and len(value) == 2
        and isinstance(value[0], str)
        and isinstance(value[1], np.ndarray)
    )


def _arrays(stored: Any) -> Iterator[tuple[Any, bool]]:
    """Each array in the order of the file, and whether it is the second half of a pair."""
    if _is_pair(stored):
        yield stored[1], True
    elif isinstance(stored, np.ndarray | torch.Tensor | Tensor):
        yield stored, False
    else:
        yield from itertools.chain.from_iterable(map(_arrays, _children(stored)))


def _split(stored: dict[Any, Any], sources: dict[int, Provenance]) -> None:
    table = {}
    for key, data in list(stored.items()):
        if isinstance(data, torch.Tensor) and data.nbytes > _LARGEST_WHOLE_BYTES:
            slices = stored.pop(key).reshape(-1).split(_SLICE_BYTES // data.itemsize)
            named = {f"{key}@@.{index}": each for index, each in enumerate(slices)}
            table[key] = {"OriginShape": tuple(data.shape), "slices": list(named)}
            stored.update(named)
            sources |= dict.fromkeys(map(id, slices), sources.pop(id(data)))
    if table:
        stored[_SPLIT_TABLE] = table


def _join(stored: dict[Any, Any], types: dict[int, torch.dtype]) -> None:
    for key, entry in stored.pop(_SPLIT_TABLE).items():
        slices = [stored.pop(name) for name in reversed(entry["slices"])]
        whole, filled = np.empty(sum(each.size for each in slices), slices[0].dtype), 0
        source = provenance_of(slices[0])
        kind, *_ = [types.pop(id(each), None) for each in slices]
        # Each slice is freed once it is copied, so the array is never held twice.
        while slices:
            start, filled = filled, filled + slices[-1].size
            whole[start:filled] = slices.pop()
        stored[key] = whole.reshape(entry["OriginShape"])
        set_provenance(stored[key], source)
        if kind is not None:
            types[id(stored[key])] = kind
    # Optimizer state may be matched by position, and only the name table still has the order.
    for key in stored.get(NAME_TABLE, {}):
        stored[key] = stored.pop(key)


def _sparse(parts: Any, types: dict[int, torch.dtype], return_numpy: bool) -> Any:
    *arrays, shape, is_csr = parts
    places, values = (_tensor(array, None, types.get(id(array))) for _, array in arrays)
    tensor = SparseTensor.from_parts(places, values, shape, is_csr)
    return tensor.numpy() if return_numpy else tensor


def _has_tensor_dtype(array: npt.NDArray[Any]) -> bool:
    try:
        as_dtype(array.dtype)
    except TypeError:
        return False
    return True


def _tensor(array: npt.NDArray[Any], name: str | None, kind: torch.dtype | None) -> Tensor:
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "ALIGNED", "WRITEABLE"])
    data = torch.from_numpy(array).view(kind or as_dtype(array.dtype).torch_type)
    tensor = wrap(data.to(torch_device()))
    if name:
        tensor.name = name
    return tensor
