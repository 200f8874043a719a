"""Recipes that call a GPU's libraries, or kernels of this back end."""

from oarlock.backends.triton.recipes import convolution, dropout, heads, lookup, products, step  # noqa: F401
from oarlock.backends.triton.recipes.registry import RECIPES

__all__ = ["RECIPES"]
