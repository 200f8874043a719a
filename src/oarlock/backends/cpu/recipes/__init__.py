"""Recipes that are tiled for a CPU's caches."""
