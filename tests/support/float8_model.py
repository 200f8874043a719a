"""The float8 recipes in float64 NumPy, from their description. It shares no code with ours."""

import math

import numpy as np

# Bits after the point, the least normal exponent, and the largest number.
E4M3, E5M2 = (3, -6, 448.0), (2, -14, 57344.0)


def rounded(x, format_):
    bits, lowest, _ = format_
    step = 2.0 ** (np.maximum(np.frexp(x)[1] - 1, lowest) - bits)
    return np.rint(x / step) * step


def scaled(x, format_, rows=None, columns=None):
    """`x` as float8 holds it, with a scale for each tile."""
    result = np.zeros_like(x, np.float64)
    rows, columns = rows or len(x) or 1, columns or x.shape[1] or 1
    for top in range(0, len(x), rows):
        for left in range(0, x.shape[1], columns):
            at = np.s_[top : top + rows, left : left + columns]
            if peak := np.abs(x[at]).max():
                scale = 2.0 ** math.ceil(math.log2(float(peak) / format_[2]))
                result[at] = rounded(x[at].astype(np.float64) / scale, format_) * scale
    return result


def linear(recipe, x, weight, bias, seed):
    """The result, and the gradients of `x`, the weight and the bias."""
    count = math.prod(x.shape[:-1])
    rows, g = x.reshape(count, x.shape[-1]), seed.reshape(count, seed.shape[-1])
    side, of_seed = (128, E4M3) if recipe == "block" else (None, E5M2)
    along, down = ((1, side), (side, 1)) if side else ((), ())
    matrix = scaled(weight, E4M3, side, side)
    return [
        (scaled(rows, E4M3, *along) @ matrix + bias).reshape(seed.shape),
        (scaled(g, of_seed, *along) @ matrix.T).reshape(x.shape),
        scaled(rows, E4M3, *down).T @ scaled(g, of_seed, *down),
        g.sum(0, np.float64),
    ]
