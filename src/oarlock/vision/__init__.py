"""Images: their datasets, transforms and operators."""

from oarlock.vision import datasets, ops, transforms
from oarlock.vision.images import get_image_backend, image_load, set_image_backend

__all__ = [
    "datasets",
    "get_image_backend",
    "image_load",
    "ops",
    "set_image_backend",
    "transforms",
]
