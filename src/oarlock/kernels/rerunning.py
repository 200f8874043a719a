"""Gradients by running a plain function again, for a node whose own backward will not do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def rerun_gradients(
    function: Callable[..., torch.Tensor], arguments: Sequence[Any], seed: torch.Tensor
) -> list[torch.Tensor | None]:
    """One for each argument, or None if it needs none. In grad mode they can be differentiated."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # Without aliases, hooks would fire again, and an argument that another was computed from
        # would be counted twice.
        aliases = {
            at: each.view_as(each)
            for at, each in enumerate(arguments)
            if isinstance(each, torch.Tensor) and each.requires_grad
        }
        result = function(*(aliases.get(at, each) for at, each in enumerate(arguments)))
        found = torch.autograd.grad(result, [*aliases.values()], seed, create_graph=is_recorded)
    return [*map(dict(zip(aliases, found, strict=True)).get, range(len(arguments)))]
