"""The table of the CPU's own recipes."""

from oarlock.fusion.recipes.registry import Recipes

RECIPES = Recipes()
recipe, gradients_of = RECIPES.of, RECIPES.of_backward
