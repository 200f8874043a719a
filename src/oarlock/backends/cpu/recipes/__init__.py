"""Recipes that are tiled for a CPU's caches, or that call its kernels."""

from oarlock.backends.cpu.recipes import attention, convolution, heads, lookup, resampling, step  # noqa: F401
from oarlock.backends.cpu.recipes.registry import RECIPES

__all__ = ["RECIPES"]
