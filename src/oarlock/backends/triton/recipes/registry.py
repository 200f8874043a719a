"""The table of this back end's own recipes."""

from oarlock.fusion.recipes.registry import Recipes

RECIPES = Recipes()
recipe, gradients_of = RECIPES.of, RECIPES.of_backward
