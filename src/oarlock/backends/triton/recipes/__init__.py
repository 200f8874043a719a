"""Recipes that call a GPU's libraries, or kernels of this back end."""

from oarlock.backends.triton.recipes import (  # noqa: F401
    convolution,
    dropout,
    float8,
    group_norms,
    heads,
    lookup,
    products,
    step,
)
from oarlock.backends.triton.recipes.registry import RECIPES

__all__ = ["RECIPES"]
