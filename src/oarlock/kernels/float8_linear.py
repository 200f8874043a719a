"""A float8 linear layer in eager mode. Large ones on a CPU run the recipes that programs do.

Backward keeps the input's codes, and the weight itself, which the model holds anyway.
"""

from __future__ import annotations

from typing import Any

import torch

from oarlock.kernels import scaled_product
from oarlock.kernels.float8 import RECIPES, Scaled, quantized
from oarlock.kernels.products import can_run_tuned

# PyTorch converts float8 an element at a time, so generated code soon repays compiling it.
FEWEST_TUNED = 1 << 15


def linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    is_transposed: bool,
    recipe: str,
    dtype: torch.dtype,
    is_seed: bool,
) -> torch.Tensor:
    if torch.is_grad_enabled():
        return _Linear.apply(x, weight, bias, is_transposed, recipe, dtype, is_seed)
    if _is_tuned(x, weight):
        return _tuned("linear", x, weight, bias, is_transposed, recipe, dtype, is_seed)
    scalings = RECIPES[recipe]
    left = quantized(_rows(x), scalings.seed if is_seed else scalings.input)
    right = quantized(weight.mT if is_transposed else weight, scalings.weight)
    result = scaled_product.multiply(left, right, bias, dtype)
    return result.view(*x.shape[:-1], result.size(1)).detach()


def wants_turned_codes(device: torch.device, recipe: str) -> bool:
    """A GPU's instructions read the saved input along its tokens."""
    return scaled_product.has_instructions(device, bool(RECIPES[recipe].input.tile))


def saved_input(x: torch.Tensor, recipe: str, is_turned: bool) -> list[torch.Tensor]:
    if _is_tuned(x):
        return _tuned("saved_input", x.detach(), recipe, is_turned)
    codes, scales, _ = quantized(_rows(x.detach()), RECIPES[recipe].input.transposed)
    return [codes.mT.contiguous() if is_turned else codes, scales]


class WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        seed: torch.Tensor,
        codes: torch.Tensor,
        scales: torch.Tensor,
        weight: torch.Tensor,
        is_transposed: bool,
        recipe: str,
        is_turned: bool,
    ) -> torch.Tensor:
        if _is_tuned(seed, codes):
            settings = is_transposed, recipe, is_turned
            return _tuned("weight_gradient", seed, codes, scales, weight, *settings)
        x = Scaled(codes.mT if is_turned else codes, scales, RECIPES[recipe].input.transposed)
        g = quantized(_rows(seed), RECIPES[recipe].seed.transposed)
        left, right = (g, x) if is_transposed else (x, g)
        return scaled_product.multiply(left.transposed, right, None, weight.dtype).detach()

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        raise NotImplementedError(
            "the gradient of a float8 layer's weight cannot be differentiated, as the layer's "
            "input was not kept: put the layer in auto_cast's float8_exclude"
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, *settings: Any) -> torch.Tensor:
        ctx.is_transposed, ctx.recipe = settings[:2]
        ctx.dtypes = x.dtype, None if bias is None else bias.dtype
        ctx.is_turned = wants_turned_codes(x.device, ctx.recipe)
        kept = saved_input(x, ctx.recipe, ctx.is_turned) if ctx.needs_input_grad[1] else ()
        ctx.save_for_backward(weight, *kept)
        return linear(x, weight, bias, *settings)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        (seed,), (weight, *kept), gradients = seeds, ctx.saved_tensors, list[Any]([None] * 7)
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad[:3]
        if wants_x:
            settings = not ctx.is_transposed, ctx.recipe, ctx.dtypes[0], True
            gradients[0] = linear(seed, weight, None, *settings)
        if wants_weight:
            operands = seed, *kept, weight
            gradients[1] = WeightGradient.apply(
                *operands, ctx.is_transposed, ctx.recipe, ctx.is_turned
            )
        if wants_bias:
            gradients[2] = _rows(seed).sum(0).to(ctx.dtypes[1])
        return tuple(gradients)


def _rows(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(x.shape[:-1].numel(), x.size(-1))


def _is_tuned(*operands: torch.Tensor) -> bool:
    sizes = [each.numel() for each in operands]
    return all(sizes) and max(sizes) >= FEWEST_TUNED and can_run_tuned(*operands)


def _tuned(name: str, *arguments: Any) -> Any:
    from oarlock.backends.cpu.eager_float8 import run_recipe

    return run_recipe(name, *arguments)
