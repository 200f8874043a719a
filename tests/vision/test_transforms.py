from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import oarlock as paddle
from oarlock.vision import transforms as T

# Real Paddle's environment has no OpenCV, so it borrows this one's.
LIBRARIES = str(Path(cv2.__file__).parents[1])


def transformed(paddle, kind, call, libraries):
    import random
    import sys

    from PIL import Image

    sys.path.append(libraries)
    import cv2  # noqa: F401

    sys.path.pop()
    pixels = np.random.default_rng(0).integers(0, 256, (14, 18, 3), "uint8")
    x = {
        "pillow": Image.fromarray(pixels),
        "array": pixels,
        "tensor": paddle.to_tensor(pixels.transpose(2, 0, 1) / np.float32(255)),
    }[kind]
    transforms, results = paddle.vision.transforms, []
    random.seed(0), np.random.seed(0)
    for _ in range(4):
        result = eval(call, vars(transforms.functional) | vars(transforms) | {"x": x})
        results.append([type(result).__name__, np.array(result)])
    return results


EVERY_KIND = """
    ToTensor()(x); to_tensor(x, 'HWC'); Resize(9)(x); resize(x, (20, 7), 'nearest')
    resize(x, [5, 6], 'bicubic'); CenterCrop((5, 9))(x); crop(x, 1, 2, 3, 4); Grayscale(3)(x)
    to_grayscale(x); Pad((1, 2))(x); pad(x, [1, 2, 3, 0], padding_mode='reflect')
    pad(x, 2, padding_mode='edge'); RandomHorizontalFlip()(x); RandomVerticalFlip(0.7)(x)
    RandomCrop(8, 2)(x); RandomCrop((16, 9), pad_if_needed=True)(x); RandomResizedCrop(6)(x)
    RandomResizedCrop(6, (1, 1), (0.5, 0.5))(x); RandomRotation(40)(x); rotate(x, 25, expand=True)
    rotate(x, 25, center=(3, 4)); RandomErasing(0.8)(x); BrightnessTransform(0.6)(x)
    ContrastTransform(0.6)(x); adjust_hue(x, 0.3); RandomPerspective(0.6, 0.8)(x)
    Transpose()(x); Compose([ToTensor(), Normalize([0.1, 0.2, 0.3], 0.5)])(x)
"""
CALLS = {
    "pillow": """
        ColorJitter(0.4, 0.4, 0.4, (0, 0.2))(x); RandomAffine(30, (0.2, 0.3), (0.7, 1.2), 10)(x)
        affine(x, 10, [1, 2], 0.9, [10, 20], 'bilinear', 0, (4, 5))
        pad(x, 3, (1, 2, 3)); pad(x, 3, 0, 'symmetric'); pad(x.convert('P'), 1, 0, 'edge')
        to_tensor(x.convert('L')); to_tensor(x.convert('1')); center_crop(x, 20)
        normalize(x, [1, 2, 3], [4, 5, 6], 'HWC', True); normalize(x.convert('L'), [1], [2], 'HWC')
    """,
    "array": """
        resize(x[..., :1], 9, 'area'); to_tensor(x[..., 0]); to_tensor(x * 1.0)
        pad(x, 3, (1, 2, 3)); Normalize(9, 2, 'HWC', True)(x); RandomErasing(1, value=(1, 2, 3))(x)
    """,
    "tensor": """
        ColorJitter(0.4, 0.4, 0.4, 0.4)(x); RandomAffine(30, (0.2, 0.3), (0.7, 1.2), 10)(x)
        rotate(x, 25, 'bilinear'); pad(x, 1, 0.5); erase(x, 1, 2, 3, 4, x[:, :3, :4])
    """,
}


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (kind, call.strip())
        for kind, calls in CALLS.items()
        for call in (EVERY_KIND.strip() + calls.rstrip()).replace("\n", ";").split(";")
    ],
)
def test_matches_paddle(same_as_paddle, kind, call):
    same_as_paddle(transformed, kind, call, LIBRARIES, atol=1e-5)


PIXELS = np.random.default_rng(1).integers(0, 256, (6, 6, 3), "uint8")
KINDS = {
    "pillow": (Image.fromarray, np.asarray),
    "array": (np.copy, np.asarray),
    "tensor": (lambda x: paddle.to_tensor(x).moveaxis(2, 0), lambda x: x.moveaxis(0, 2).numpy()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_means_the_same(kind):
    make, read = KINDS[kind]
    x = make(PIXELS)
    moved = read(T.affine(x, 0, (2, 1), 1, 0, fill=7))
    np.testing.assert_array_equal(
        moved, np.pad(PIXELS, [(1, 0), (2, 0), (0, 0)], constant_values=7)[:6, :6]
    )
    assert read(T.pad(x, 1, 255))[0, 0].tolist() == [255] * 3
    grey = read(T.functional.adjust_saturation(x, 0))
    np.testing.assert_allclose(
        grey, (PIXELS @ [0.299, 0.587, 0.114])[..., None].repeat(3, 2), atol=1.1
    )
    assert read(T.erase(x, 0, 0, 2, 2, 0))[:2, :2].max() == 0
    np.testing.assert_array_equal(read(x), PIXELS)


def test_sixteen_bit_pixels_keep_their_values():
    assert T.to_tensor(Image.fromarray(np.array([[60000]], "uint16"))).item() == 60000


def test_keys_say_which_fields_to_transform():
    label, image, rest = T.CenterCrop(2, keys=("label", "image"))((3, PIXELS, "kept"))
    assert (label, image.shape, rest) == (3, (2, 2, 3), "kept")
    with pytest.raises(NotImplementedError, match="_apply_boxes"):
        T.CenterCrop(2, keys=("image", "boxes"))((PIXELS, [0, 0, 1, 1]))


def test_fixed_transforms_are_captured():
    fixed = T.Compose([T.Resize(8), T.Pad(1), T.Normalize(0.5, 0.2), lambda x: T.rotate(x, 30)])
    x = T.to_tensor(PIXELS)
    np.testing.assert_allclose(paddle.jit.to_static(lambda x: fixed(x))(x), fixed(x), atol=1e-6)


def test_a_program_refuses_a_random_transform(graph):
    with pytest.raises(RuntimeError, match="would repeat one draw"):
        T.RandomHorizontalFlip()(paddle.ones([3, 2, 2]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: T.hflip([[1]]), TypeError, "got list"),
        (lambda: T.resize(PIXELS, 3, "box"), ValueError, "interpolation must be one of"),
        (lambda: T.center_crop(PIXELS, 9), ValueError, "pad it first"),
        (lambda: T.RandomCrop(9)(PIXELS), ValueError, "cannot crop"),
        (lambda: T.Pad([1, 2, 3]), ValueError, "1, 2 or 4"),
        (lambda: T.ColorJitter(hue=0.6), ValueError, "hue must be at most 0.5"),
        (lambda: T.normalize(PIXELS, 0, 0), ValueError, "std must not be zero"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "tensor"])
@pytest.mark.parametrize(
    ("quality", "factor"),
    [("brightness", 1.6), ("contrast", 0.5), ("contrast", 1.5), ("saturation", 1.7), ("hue", 0.2)],
)
def test_floating_images_change_colour_as_8_bit_ones_do(quality, factor, kind, white, rng):
    pixels = rng.integers(0, 256, (3, 6, 3), "uint8")
    floats = (pixels / 255 * white).astype("float32" if kind == "tensor" else kind)
    if kind == "tensor":
        pixels, floats = paddle.to_tensor(pixels), paddle.to_tensor(floats)
    adjust = getattr(T.functional, f"adjust_{quality}")
    got = adjust(floats, factor)
    assert got.dtype == floats.dtype
    levels = 8 if quality == "hue" else 1.5  # An 8-bit hue is coarse.
    np.testing.assert_allclose(np.array(got) * (255 / white), adjust(pixels, factor), atol=levels)
