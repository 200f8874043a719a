"""A few bytes cannot take all the memory or time, or crash the process."""

import functools
import io
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

import oarlock as paddle


class Call:
    """Pickles as `function(*arguments)`, which is then given the state if there is one."""

    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


def array(shape, dtype, contents):
    function, arguments, _ = np.empty(0).__reduce__()
    return Call(function, *arguments, state=(1, shape, dtype, False, contents))


def nested(depth, wrap=lambda inner: [inner]):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), 0)


def loaded(contents):
    return paddle.load(io.BytesIO(contents), return_numpy=True)


HUGE = 1 << 33
OBJECTS_THAT_CLAIM_TO_BE_NUMBERS = Call(
    np.dtype, "O8", False, True, state=(3, "|", None, None, None, -1, -1, 0)
)
FIELD_OUTSIDE_ITS_RECORD = Call(
    np.dtype, "V4", False, True, state=(3, "|", None, ("a",), {"a": (np.dtype("f4"), 99)}, 4, 1, 16)
)
REFUSED = {
    "long bytes": (pickle.BINBYTES8 + struct.pack("<Q", HUGE), "declares 8,589,934,592 bytes"),
    "long bytearray": (pickle.BYTEARRAY8 + struct.pack("<Q", HUGE), "declares"),
    "long frame": (pickle.FRAME + struct.pack("<Q", HUGE), "declares"),
    "far memo": (pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 1 << 30), "truncated"),
    "deep key": (b"})" + pickle.TUPLE1 * 1_000_000 + b"Ns.", "nested more than 100"),
    "deep list": (nested(101), "nested more than 100"),
    "own member": (b"]q\x00h\x00a.", "holds itself"),
    "doubling lists": (nested(60, lambda inner: [inner, inner]), "expands to more than"),
    "doubling tuples": (nested(60, lambda inner: (inner, inner)), "expands to more than"),
    "counted bytes": (Call(bytearray, HUGE), "a bytearray is made of a int"),
    "listed range": (Call(list, range(HUGE)), "a list is made of a range"),
    "range as an item": (Call(dict, [range(HUGE)]), "damaged"),
    "absent objects": (array((HUGE,), np.dtype(object), []), "has 0 objects"),
    "absent numbers": (array((HUGE,), np.dtype("f4"), b""), "damaged"),
    "bytes as pointers": (array((1,), OBJECTS_THAT_CLAIM_TO_BE_NUMBERS, b"\1" * 8), "damaged"),
    "stray field": (array((1,), FIELD_OUTSIDE_ITS_RECORD, b"1234"), "damaged"),
    "changed function": (b"c_codecs\nencode\n}b.", "changes a class"),
    "odd name table": ({"StructuredToParameterName@@": 1}, "damaged"),
    "absent slice": ({"UnpackBigParamInfor@@": {"w": {"slices": ["a"]}}}, "damaged"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_in_little_memory(name):
    described, words = REFUSED[name]
    contents = described if isinstance(described, bytes) else pickle.dumps(described, 4)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"cannot load the buffer: .*{words}"):
            loaded(contents)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "leaf", [lambda: paddle.ones([1]), lambda: {1}, lambda: np.zeros(1, [("a", "f4", 2)])]
)
def test_the_deepest_nest_that_saves_also_loads(leaf, protocol):
    def saved(depth):
        nest = functools.reduce(lambda inner, _: (inner,), range(depth), [leaf()])
        paddle.save(nest, buffer := io.BytesIO(), protocol)
        return buffer.getvalue()

    assert isinstance(loaded(saved(95)), tuple)
    with pytest.raises(ValueError, match=r"cannot save.*nested more than"):
        saved(100)


DTYPES = [
    *["?", ">i2", "c16", "U3", "S2", "V3", "O", "M8[ns]", ">m8[5s]", "M8"],
    [("a", "u1"), ("b", ">f4", (2, 3)), (("title", "c"), "O")],
    np.dtype([("a", "u1"), ("b", [("c", "f8")])], align=True),
    np.dtype("f4", metadata={"unit": "m"}),
]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrays_load_as_numpy_would_load_them(dtype, protocol):
    contents = pickle.dumps({"arrays": [np.zeros((2, 3), dtype).T, np.zeros(0, dtype)]}, protocol)
    for ours, theirs in zip(*(f(contents)["arrays"] for f in (loaded, pickle.loads)), strict=True):
        assert ours.dtype.__reduce__() == theirs.dtype.__reduce__()
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_shared_values_and_a_long_range_are_ordinary():
    state = {"grid": [[0] * 500] * 500, "indices": range(HUGE), "empty": np.str_("")}
    assert loaded(pickle.dumps(state)) == state
