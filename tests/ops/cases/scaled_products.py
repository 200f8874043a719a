import numpy as np
import torch

from ops.harness import Case, normal
from support import float8_model


def product(recipe, at):
    """One of the model's results. The gradients are tested with the recipes."""

    def reference(x, w, g):
        found = float8_model.linear(recipe, x.numpy(), w.numpy(), 0, g.numpy())
        return torch.from_numpy(found[at].astype(np.float32))

    return reference


OPERANDS = {"x": normal(2, 5, 4), "w": normal(4, 3), "g": normal(2, 5, 3), "grad": False}
CASES = [
    Case(call.format(recipe), reference=product(recipe, at), **OPERANDS)
    for recipe in ("tensor", "block")
    for at, call in enumerate(
        [
            "ops.float8_linear(x, w, None, False, '{0}', x.dtype)",
            "ops.float8_linear(g, w, None, True, '{0}', x.dtype, True)",
            "ops.float8_weight_gradient(g, *ops.float8_saved_input(x, '{0}'), w, False, '{0}')",
        ]
    )
]
