"""Decides what a backward pass keeps from the forward one, and has it compute the rest again."""

from oarlock.compiler.budget.passes import Budget, BudgetError, keep_within

__all__ = ["Budget", "BudgetError", "keep_within"]
