"""What `save` takes, `load` gives back with none of its code run, or else `save` warns."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import io
import os
import pathlib
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.core.errors import OarlockWarning

RAN = []


class Stage(enum.Enum):
    WARM, PAIR = 1, (2, "b")

    @classmethod
    def _missing_(cls, value):
        RAN.append("_missing_")


class Parts(enum.IntFlag):
    HEAD, BODY = 1, 2


@dataclasses.dataclass
class Watched:
    rate: object = 0.1

    def __new__(cls, *args):
        RAN.append("__new__")
        return super().__new__(cls)

    def __setattr__(self, name, value):
        RAN.append("__setattr__")
        super().__setattr__(name, value)

    def append(self, *args):
        RAN.append("append")

    extend = add = __setitem__ = __call__ = append


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    first: object
    second: object = None


@dataclasses.dataclass(slots=True)
class Slotted:
    size: int


@dataclasses.dataclass
class Restoring:
    size: int = 1

    def __setstate__(self, state):
        RAN.append("__setstate__")
        vars(self).update(state)


class Trainer:
    class Phase(enum.StrEnum):
        FIT = "fit"

    class Inner:
        @dataclasses.dataclass
        class Options:
            depth: int


VALUES = [
    *(paddle.bfloat16, torch.float16, paddle.CPUPlace(), paddle.ones([1]).place),
    *(collections.deque([0.5, [1]], 20), collections.deque(), {Stage.WARM: {Frozen(1)}}),
    *(pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a"), types.SimpleNamespace(a=1)),
    argparse.Namespace(out=pathlib.Path("/x"), dtype=paddle.float16, inner=Watched(Stage.PAIR)),
    *(Parts.HEAD | Parts.BODY, Parts(0), Frozen(Frozen(1), "a"), Slotted(3), Watched, Stage),
    Frozen(Trainer.Phase.FIT, Trainer.Inner.Options(2)),
]


def saved(value, protocol=4):
    paddle.save({"w": paddle.ones([1]), "extra": value}, buffer := io.BytesIO(), protocol)
    return buffer.getvalue()


def loaded(contents, **options):
    return paddle.load(io.BytesIO(contents), **options)


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_settings_come_back_and_none_of_their_code_runs(value, protocol):
    RAN.clear()
    for contents in (saved(value, protocol), pickle.dumps({"extra": value}, protocol)):
        found = loaded(contents)["extra"]
        assert (found, type(found), repr(found)) == (value, type(value), repr(value))
    assert RAN == []


def test_a_place_is_restored_on_a_machine_that_lacks_it():
    place = object.__new__(paddle.CUDAPlace)
    place._device = torch.device("cuda", 7)
    assert loaded(saved(place))["extra"].get_device_id() == 7


def test_another_systems_path_can_be_named():
    other = "PosixPath" if os.name == "nt" else "WindowsPath"
    assert loaded(f"cpathlib\n{other}\n(Va\nVb\ntR.".encode()).parts == ("a", "b")


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "value, name",
    [
        (datetime.date(2020, 1, 2), "datetime.date"),
        (Frozen([Restoring()]), f"{__name__}.Restoring"),
        (Frozen(Trainer.Phase.FIT, Trainer), f"{__name__}.Trainer"),
        (Trainer.Inner, f"{__name__}.Trainer.Inner"),
    ],
)
def test_anything_else_warns_and_loads_once_it_is_allowed(value, name, protocol, monkeypatch):
    RAN.clear()
    with pytest.warns(OarlockWarning, match=f"`load` will refuse.*{name}.*OARLOCK_ALLOWED_CLASSES"):
        contents = saved(value, protocol)
    with pytest.raises(ValueError, match=rf"allowed_classes=\['{name}'\]"):
        loaded(contents)
    assert RAN == []
    assert loaded(contents, allowed_classes=[name])["extra"] == value
    monkeypatch.setenv("OARLOCK_ALLOWED_CLASSES", f"other.Class, {name}")
    assert loaded(saved(value, protocol))["extra"] == value


def test_a_record_that_holds_itself_warns():
    looped = argparse.Namespace()
    looped.me = looped
    with pytest.warns(OarlockWarning, match="holds itself"):
        contents = saved(looped)
    found = loaded(contents, allowed_classes=[argparse.Namespace])["extra"]
    assert found.me is found


def test_no_module_is_imported(tmp_path, monkeypatch):
    (tmp_path / "unseen.py").write_text("import enum\nclass Mode(enum.Enum):\n    A = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"unseen\.Mode"):
        loaded(b"cunseen\nMode\nK\x01\x85R.")
    assert "unseen" not in sys.modules


WATCHED, STAGE = (f"c{__name__}\n{name}\n".encode() for name in ("Watched", "Stage"))
BLANK, CHANGE = WATCHED + b")\x81", b"}Vrate\nK\x05sb."
MISUSES = {
    "class called": WATCHED + b")R.",
    "class instantiated": b"(" + WATCHED + b"o.",
    "object called": BLANK + b")R.",
    "appended to": BLANK + b"Na.",
    "extended": BLANK + b"(Ne.",
    "item set": BLANK + b"NNs.",
    "items set": BLANK + b"(NNu.",
    "added to": BLANK + b"(N\x90.",
    "class changed": WATCHED + CHANGE,
    "member changed": STAGE + b"K\x01\x85R" + CHANGE,
    "dtype changed": b"coarlock.core.dtypes\nfloat16\nN}V_label\nVx\ns\x86b.",
    "no such member": STAGE + b"K\x09\x85R.",
    "method taken": b"cbuiltins\ngetattr\n" + WATCHED + b"Vappend\n\x86R.",
    "attribute taken": b"cbuiltins\ngetattr\n" + BLANK + b"V__class__\n\x86R.",
    "doubling": pickle.dumps(functools.reduce(lambda x, _: Frozen(x, x), range(60), 0)),
}


@pytest.mark.parametrize("name", MISUSES)
def test_a_file_can_do_nothing_else_with_them(name):
    RAN.clear()
    with pytest.raises(ValueError, match="cannot load the buffer"):
        loaded(MISUSES[name])
    assert (RAN, Watched.rate, repr(paddle.float16)) == ([], 0.1, "paddle.float16")


@pytest.mark.parametrize(
    "function",
    [eval, exec, getattr, __import__, os.system, subprocess.Popen, functools.partial, np.load],
)
def test_no_message_suggests_allowing_what_runs_things(function):
    class Call:
        def __reduce__(self):
            return function, ("1", {"data": np.ones(1)})

    with pytest.warns(OarlockWarning, match="would run") as said:
        contents = saved(Call())
    with pytest.raises(ValueError, match="would run") as refused:
        loaded(contents)
    assert "allow" not in f"{said[0].message} {refused.value}".lower()


@pytest.mark.parametrize("protocol", [2, 4])
def test_paddles_nested_static_state_and_its_dtypes_are_read(real_paddle, tmp_path, protocol):
    def write(paddle, path, protocol, names):
        dtypes = [getattr(paddle, name) for name in names]
        older = [paddle.base.framework.convert_to_proto_type(each) for each in dtypes]
        main, startup = paddle.static.Program(), paddle.static.Program()
        paddle.enable_static()
        try:
            with paddle.static.program_guard(main, startup):
                paddle.static.nn.fc(paddle.static.data("x", [None, 4]), 2)
            paddle.static.Executor().run(startup)
            paddle.save({"model": main.state_dict(), "dtypes": dtypes}, path, protocol)
            paddle.save(older, path + ".older")
            return {name: np.array(each) for name, each in main.state_dict().items()}
        finally:
            paddle.disable_static()

    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16"]
    names += ["float32", "float64", "complex64", "complex128"]
    expected = real_paddle(write, path := str(tmp_path / "nested"), protocol, names)
    assert b"eval" in pathlib.Path(path).read_bytes()
    state = paddle.load(path)
    np.testing.assert_equal({key: x.numpy() for key, x in state["model"].items()}, expected)
    assert state["dtypes"] == paddle.load(path + ".older") == [getattr(paddle, x) for x in names]
