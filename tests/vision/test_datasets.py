import gzip
import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

import oarlock as paddle
from oarlock.vision import datasets

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 3072), "uint8")


def write_idx(path, array):
    header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes(), 1))


def write_archive(path, batches):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, batch in batches.items():
            contents, member = pickle.dumps(batch), tarfile.TarInfo(f"cifar/{name}")
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Small files, where Paddle would have downloaded the real ones."""
    monkeypatch.setenv("HOME", str(tmp_path))
    root = tmp_path / ".cache/paddle/dataset"
    for folder in ("mnist", "cifar"):
        (root / folder).mkdir(parents=True)
    write_idx(root / "mnist/train-images-idx3-ubyte.gz", PIXELS[:, :784].reshape(-1, 28, 28))
    write_idx(root / "mnist/train-labels-idx1-ubyte.gz", PIXELS[:, 0] % 10)
    names = ["data_batch_2", "test_batch", "data_batch_1"]
    write_archive(
        root / "cifar/cifar-10-python.tar.gz",
        {name: {b"data": PIXELS[i : i + 2], b"labels": [i, 9]} for i, name in enumerate(names)},
    )
    batch = {b"data": PIXELS[:2], b"fine_labels": [70, 99], b"coarse_labels": [1, 2]}
    write_archive(root / "cifar/cifar-100-python.tar.gz", {"train": batch})
    return root


def test_standard_datasets_match_paddle(same_as_paddle, cache):
    def run(paddle, root):
        datasets = paddle.vision.datasets
        digits = [f"{root}/mnist/train-{each}-ubyte.gz" for each in ("images-idx3", "labels-idx1")]
        ten, hundred = (f"{root}/cifar/cifar-{each}-python.tar.gz" for each in (10, 100))
        sets = [
            datasets.MNIST(*digits, download=False),
            datasets.FashionMNIST(*digits, backend="cv2", download=False),
            datasets.MNIST(*digits, "train", paddle.vision.transforms.ToTensor(), False),
            datasets.Cifar10(ten, download=False),
            datasets.Cifar10(ten, "test", backend="cv2", download=False),
            datasets.Cifar100(hundred, download=False),
        ]
        return [
            (len(each), type(each[1][0]).__name__, np.array(each[1][0]), each[0][1])
            for each in sets
        ]

    same_as_paddle(run, str(cache))


def test_the_older_readers_find_paddles_cache(cache):
    first, second = paddle.batch(paddle.dataset.mnist.train(), 64)()
    assert (len(first), len(second)) == (64, 36)
    pixels, label = first[1]
    assert (pixels.dtype, type(label), label) == (np.float32, int, PIXELS[1, 0] % 10)
    np.testing.assert_allclose(pixels, PIXELS[1, :784] / 127.5 - 1, atol=1e-6)
    samples = list(paddle.reader.firstn(paddle.dataset.cifar.test10(cycle=True), 3)())
    assert [label for _, label in samples] == [1, 9, 1]
    np.testing.assert_allclose(samples[0][0], PIXELS[1] / 255, atol=1e-6)


def test_a_missing_or_damaged_file_is_named(cache):
    with pytest.raises(FileNotFoundError, match=r"t10k-images.*does not download"):
        datasets.MNIST(mode="test")
    for path, dataset in [
        (cache / "mnist/train-images-idx3-ubyte.gz", datasets.MNIST),
        (cache / "cifar/cifar-10-python.tar.gz", datasets.Cifar10),
    ]:
        path.write_bytes(path.read_bytes()[:-2000])
        with pytest.raises(ValueError, match=f"{path.name} is not a whole"):
            dataset()


def test_an_archive_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_archive(tmp_path / "archive", {"data_batch_1": MakesFolder()})
    with pytest.raises(ValueError, match="mkdir"):
        datasets.Cifar10(tmp_path / "archive")
    assert not (tmp_path / "made").exists()


def test_folders_match_paddle(same_as_paddle, tmp_path):
    for index, name in enumerate(["dog/b.png", "dog/a.BMP", "cat/deep/c.png", "cat/d.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[index, :6].reshape(2, 3)).save(tmp_path / name)
    (tmp_path / "dog/notes.txt").touch()

    def run(paddle, root):
        labelled = paddle.vision.datasets.DatasetFolder(root, transform=np.array)
        plain = paddle.vision.datasets.ImageFolder(root, len, [".png"])
        return (
            labelled.classes,
            labelled.samples,
            labelled.targets,
            labelled[2],
            plain.samples,
            plain[0],
        )

    same_as_paddle(run, str(tmp_path))
    chosen = datasets.ImageFolder(tmp_path, is_valid_file=lambda path: path.endswith(".txt"))
    assert chosen.samples == [str(tmp_path / "dog/notes.txt")]


def test_readers_match_paddle(same_as_paddle):
    def run(paddle):
        import random

        tools = paddle.reader
        random.seed(0)
        numbers, pairs = (lambda: iter(range(7))), (lambda: iter([(1, 2), (3, 4)]))
        readers = [
            paddle.batch(tools.shuffle(numbers, 4), 3, drop_last=True),
            tools.chain(tools.firstn(numbers, 2), tools.cache(pairs)),
            tools.compose(numbers, pairs, check_alignment=False),
            tools.buffered(tools.map_readers(max, numbers, numbers), 2),
            tools.xmap_readers(str, numbers, 2, 2, order=True),
        ]
        return [list(each()) for each in readers * 2]

    same_as_paddle(run)


def test_a_reader_in_a_thread_passes_its_error_on():
    with pytest.raises(ZeroDivisionError):
        list(paddle.reader.buffered(lambda: (1 / each for each in (1, 0)), 2)())
    with pytest.raises(paddle.reader.ComposeNotAligned):
        list(paddle.reader.compose(lambda: [1], list)())
