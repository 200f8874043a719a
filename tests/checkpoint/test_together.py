"""The files of one save change together, and a save beside a running thread loads again."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn, static
from oarlock.checkpoint import files
from oarlock.distributed.sharding import save_group_sharded_model
from support.graphs import building

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


# Each writer puts a number in every one of its files, and each reader gives the numbers it finds.


def layer_of(number):
    class Shifted(nn.Linear):
        def forward(self, x):
            return paddle.concat([super().forward(x), x * number], axis=1)

    with paddle.utils.unique_name.guard():
        return Shifted(1, 1, nn.initializer.Constant(number), bias_attr=False)


def optimizer_of(layer, number):
    optimizer = paddle.optimizer.Momentum(0.0, parameters=layer.parameters())
    (layer.weight * number).backward()
    optimizer.step()
    return optimizer


def write_jit(folder, number):
    paddle.jit.save(layer_of(number), folder / "model", [static.InputSpec([1, 1])])


def write_inference(folder, number):
    with building():
        result = layer_of(number)(x := static.data("x", [1, 1]))
        static.Executor().run(static.default_startup_program())
        static.save_inference_model(folder / "model", [x], [result])


def read_exported(folder):
    return set(paddle.jit.load(folder / "model")(paddle.ones([1, 1])).flatten().tolist())


def write_static(folder, number):
    with building():
        layer_of(number)(static.data("x", [1, 1]))
        static.create_global_var([1], number, "float32", persistable=True)
        static.Executor().run(static.default_startup_program())
        static.save(static.default_main_program(), folder / "model")


def read_static(folder):
    first, second = static.load_program_state(folder / "model").values()
    return {first.item(), second.item()}


def model_of(number):
    model = paddle.Model(layer := layer_of(number))
    model.prepare(optimizer_of(layer, number), amp_configs={"init_loss_scaling": number})
    return model


def read_model(folder):
    (model := model_of(9.0)).load(folder / "model")
    (velocity,) = model._optimizer.state_dict().values()
    return {x.item() for x in (model.network.weight, velocity, model._scaler.state_dict()["scale"])}


def write_sharded(folder, number):
    save_group_sharded_model(layer := layer_of(number), folder, optimizer_of(layer, number))


def read_sharded(folder):
    states = [paddle.load(folder / name) for name in ("model.pdmodel", "model.pdopt")]
    return {each.item() for state in states for each in state.values()}


SAVES = {
    "jit": (write_jit, read_exported),
    "inference": (write_inference, read_exported),
    "static": (write_static, read_static),
    "model": (lambda folder, number: model_of(number).save(folder / "model"), read_model),
    "sharded": (write_sharded, read_sharded),
}
every_save = pytest.mark.parametrize("write, read", SAVES.values(), ids=SAVES)


@contextlib.contextmanager
def before_each(names, action):
    """Calls `action` ahead of each call to one of these functions of `os`."""

    def preceded(function):
        def call(*args, **kwargs):
            action()
            return function(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(os, name, preceded(getattr(os, name)))
        yield


def contents_of(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def no_links(*args):
    raise OSError(errno.EPERM, "this file system has no links")


@every_save
@pytest.mark.parametrize("is_first", [False, True])
def test_a_failure_at_any_point_leaves_one_whole_save(write, read, is_first, tmp_path):
    if not is_first:
        write(tmp_path, 1.0)
    before = contents_of(tmp_path)
    for point in itertools.count():
        calls = itertools.count()

        def fail(point=point, calls=calls):
            if next(calls) == point:
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            with before_each(["replace", "chmod", "fsync"], fail):
                write(tmp_path, 2.0)
        except OSError:
            assert contents_of(tmp_path) == before
            continue
        # Only a folder that cannot be synced is passed over. Start again, to try the later points.
        assert read(tmp_path) == {2}
        if next(calls) <= point:
            break
        for each in tmp_path.iterdir():
            each.unlink()
        for name, contents in before.items():
            (tmp_path / name).write_bytes(contents)
    assert point > 6


@every_save
@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_any_point_leaves_one_whole_save(write, read, has_links, tmp_path, monkeypatch):
    """A copy of the folder is what a process that was killed at that moment would leave."""
    folder, remains = tmp_path / "live", []
    if not has_links:
        monkeypatch.setattr(os, "link", no_links)

    def copy():
        remains.append(tmp_path / str(len(remains)))
        shutil.copytree(folder, remains[-1], copy_function=shutil.copyfile)

    write(folder, 1.0)
    with before_each(["replace", "unlink"], copy):
        write(folder, 2.0)
    found = [read(each) for each in remains]
    assert found == [{1}] * found.count({1}) + [{2}] * found.count({2})
    assert found[0] == {1} and found[-1] == {2}
    write(worst := remains[found.index({2}) - 1], 3.0)
    assert read(worst) == {3}
    assert contents_of(worst).keys() == contents_of(folder).keys()


def killed_between_renames(tmp_path):
    """A folder in which `model.a` is the new file, and `model.b` the old one."""
    live, count = tmp_path / "live", itertools.count()
    files.save_together(f"{live}/model", {".a": 1, ".b": 1})
    with before_each(["replace"], lambda: shutil.copytree(live, tmp_path / str(next(count)))):
        files.save_together(f"{live}/model", {".a": 2, ".b": 2})
    return tmp_path / "1"


def test_files_that_are_written_after_a_kill_are_the_ones_read(tmp_path):
    folder = killed_between_renames(tmp_path)
    (link := tmp_path / "latest").symlink_to(folder / "model.a")
    assert paddle.load(link) == 1
    paddle.save(7, tmp_path / "by hand")
    os.replace(tmp_path / "by hand", folder / "model.a")
    assert paddle.load(link) == 7
    paddle.save(2, folder / "model.a")
    assert [paddle.load(folder / name) for name in ("model.a", "model.b")] == [2, 1]


@pytest.mark.parametrize("presses, expected", [(1, {2}), (2, {1})])
def test_ctrl_c_waits_for_the_renames_and_a_second_undoes_them(
    presses, expected, tmp_path, request
):
    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    write_jit(tmp_path, 1.0)
    left = [*range(presses)]

    def press():
        if left:
            left.pop()
            signal.raise_signal(signal.SIGINT)

    with before_each(["replace"], press), pytest.raises(KeyboardInterrupt):
        write_jit(tmp_path, 2.0)
    assert read_exported(tmp_path) == expected
    assert sorted(contents_of(tmp_path)) == ["model.json", "model.pdiparams"]


@contextlib.contextmanager
def beside(*works):
    stop, errors = threading.Event(), []

    def repeat(work):
        try:
            while not stop.is_set():
                work()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[each]) for each in works]
    for each in threads:
        each.start()
    try:
        yield
    finally:
        stop.set()
        for each in threads:
            each.join()
    assert not errors


def test_a_reader_among_several_writers_gets_one_save(tmp_path):
    def writer(number):
        states = {".pdparams": {"a": number}, ".pdopt": {"b": number}}
        return lambda: files.save_together(f"{tmp_path}/model", states)

    writer(0)()
    with beside(writer(1), writer(2)):
        for _ in range(200):
            state = static.load_program_state(tmp_path / "model")
            assert state["a"] == state["b"]
    assert sorted(contents_of(tmp_path)) == ["model.pdopt", "model.pdparams"]


@pytest.mark.parametrize("options", [{"protocol": 2}, {}, {"safetensors": True}, None], ids=str)
def test_a_save_during_training_loads_again(options, tmp_path):
    state, path = {"w": paddle.zeros([1 << 20]), "b": paddle.zeros([1 << 18])}, tmp_path / "state"
    with beside(lambda: [each.add_(paddle.to_tensor(0.37)) for each in state.values()]):
        for _ in range(3):
            if options is None:
                dist.save_state_dict(state, path)
                dist.load_state_dict(found := {}, path)
            else:
                paddle.save(state, path, **options)
                found = paddle.load(path, safetensors="safetensors" in options)
            assert all(
                0 <= found[key].min() <= found[key].max() <= state[key].max() for key in state
            )


@every_save
def test_no_file_names_its_authors_folders(write, read, tmp_path):
    write(tmp_path, 1.0)
    for folder in (Path(__file__).parent, Path(paddle.__file__).parent, tmp_path):
        assert not any(os.fsencode(folder) in each for each in contents_of(tmp_path).values())
