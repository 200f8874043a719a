"""A failed save loses nothing, and a damaged file never loads."""

import contextlib
import errno
import io
import os
import signal
import stat
import subprocess
import sys
import time

import pytest

import oarlock as paddle

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
FORMATS = [{"protocol": 2}, {"protocol": 4}, {"safetensors": True}]


@pytest.fixture
def old_file(tmp_path):
    path = tmp_path / "model.pdparams"
    paddle.save({"step": 1}, path)
    return path


def sample_file(options):
    buffer = io.BytesIO()
    paddle.save({"weight": paddle.to_tensor([0.77, -2.0])}, buffer, **options)
    return buffer.getvalue()


def loads(contents, options):
    try:
        paddle.load(io.BytesIO(contents), safetensors="safetensors" in options)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("options", FORMATS)
def test_every_flipped_bit_is_reported(options):
    contents = sample_file(options)
    number, size = int.from_bytes(contents, "little"), len(contents)
    flipped = {bit: (number ^ (1 << bit)).to_bytes(size, "little") for bit in range(8 * size)}
    assert loads(contents, options)
    assert [bit for bit, damaged in flipped.items() if loads(damaged, options)] == []


@pytest.mark.parametrize("options", FORMATS)
def test_every_truncation_is_reported(options):
    contents = sample_file(options)
    assert [size for size in range(len(contents)) if loads(contents[:size], options)] == []


@pytest.mark.parametrize("options", FORMATS)
def test_the_report_names_the_file(tmp_path, options):
    path, contents = tmp_path / "epoch_7", sample_file(options)
    with pytest.raises(ValueError, match=r"epoch_7.*no such file"):
        paddle.load(path)
    for damaged, word in [
        (b"", "truncated"),
        (contents[:-1], "truncated"),
        (contents.replace(b"weight", b"weighs"), "damaged"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"epoch_7.*{word}"):
            paddle.load(path, safetensors="safetensors" in options)


def test_a_failure_while_pickling_leaves_the_old_file(old_file):
    with pytest.raises(TypeError, match="generator"):
        paddle.save([paddle.to_tensor([1.0]), (each for each in ())], old_file)
    assert paddle.load(old_file) == {"step": 1}
    assert list(old_file.parent.iterdir()) == [old_file]


def test_a_full_disk_leaves_the_old_file(old_file, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        paddle.save({"step": 2}, old_file)
    assert paddle.load(old_file) == {"step": 1}
    assert list(old_file.parent.iterdir()) == [old_file]


@posix_only
@pytest.mark.parametrize("options", FORMATS)
def test_running_out_of_room_in_mid_write_leaves_the_old_file(old_file, options):
    import resource

    state, limits = {"w": paddle.ones([2**20])}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            paddle.save(state, old_file, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert paddle.load(old_file) == {"step": 1}
    assert list(old_file.parent.iterdir()) == [old_file]


@posix_only
@pytest.mark.parametrize("safetensors", [False, True])
def test_a_kill_leaves_the_old_file(old_file, safetensors):
    # The disk never confirms the write, so the save is under way however late the kill comes.
    script = f"""
import os, signal, sys, oarlock
os.fsync = lambda descriptor: signal.pause()
oarlock.save(dict(w=oarlock.ones([2**23])), sys.argv[1], safetensors={safetensors})
"""

    def has_written():
        with contextlib.suppress(FileNotFoundError):
            return any(each.stat().st_size > 2**20 for each in old_file.parent.iterdir())

    with subprocess.Popen([sys.executable, "-c", script, old_file]) as child:
        try:
            while child.poll() is None and not has_written():
                time.sleep(0.002)
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    assert paddle.load(old_file) == {"step": 1}
    paddle.save({"step": 2}, old_file)
    assert paddle.load(old_file) == {"step": 2}


@posix_only
@pytest.mark.parametrize("safetensors", [False, True])
def test_links_and_permissions_are_kept(old_file, safetensors):
    link = old_file.with_name("latest")
    link.symlink_to(old_file.name)
    old_file.chmod(0o640)
    paddle.save({"w": paddle.to_tensor([2.0])}, link, safetensors=safetensors)
    assert link.is_symlink()
    assert stat.S_IMODE(old_file.stat().st_mode) == 0o640
    assert paddle.load(old_file, safetensors=safetensors)["w"].tolist() == [2.0]


@pytest.mark.parametrize("safetensors", [False, True])
def test_a_new_file_gets_its_folders_and_the_usual_permissions(tmp_path, safetensors):
    path, usual = tmp_path / "a" / "b" / ("n" * 250), tmp_path / "usual"
    paddle.save({"w": paddle.to_tensor([2.0])}, path, safetensors=safetensors)
    usual.touch()
    assert path.stat().st_mode == usual.stat().st_mode


def test_only_a_plain_file_is_replaced(tmp_path):
    for path in (tmp_path, f"{tmp_path}/new/", ""):
        with pytest.raises(ValueError, match="plain file"):
            paddle.save({}, path)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_is_not_said_to_be_missing(tmp_path):
    with pytest.raises(ValueError, match="it is a folder"):
        paddle.load(tmp_path)
