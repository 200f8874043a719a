"""`paddle.incubate`: what Paddle has not yet moved into its main packages."""

from oarlock.incubate import nn, optimizer
from oarlock.incubate.operators import softmax_mask_fuse, softmax_mask_fuse_upper_triangle
from oarlock.incubate.optimizer import ModelAverage

__all__ = [
    "ModelAverage",
    "nn",
    "optimizer",
    "softmax_mask_fuse",
    "softmax_mask_fuse_upper_triangle",
]
