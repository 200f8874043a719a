import numpy as np

from ops.harness import Case, integers, normal, uniform

DOMAINS = {
    "abs neg floor ceil trunc frac round sign square exp expm1": (-3, 3),
    "sin cos atan sinh cosh tanh asinh erf": (-3, 3),
    "sqrt rsqrt reciprocal log log2 log10 log1p lgamma": (0.2, 4),
    "tan asin acos atanh erfinv": (-0.9, 0.9),
    "acosh": (1.2, 4),
    "logit": (0.1, 0.9),
}
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -2])

CASES = [
    *(
        Case(f"paddle.{name}(x)", x=uniform(*domain, 2, 4))
        for names, domain in DOMAINS.items()
        for name in names.split()
    ),
    Case("[x.sqrt(), x.exp(), x.floor(), x.abs(), x.sign()]", x=integers(0, 5, 4)),
    Case("[x.isnan(), x.isinf(), x.isfinite(), x.sign()]", x=SPECIAL, grad=False),
    Case("x.abs()", x=np.float32([-1, 0, 1])),
    Case("x.round()", x=np.float32([-1.5, -0.5, 0.5, 1.5, 2.5])),
    Case("x.round(decimals=1)", x=normal(5)),
    Case("x.logit(0.25)", x=np.float32([0.1, 0.4, 0.9])),
    Case("x.nan_to_num(1.0, 2.0, -3.0)", x=SPECIAL),
    Case("x.nan_to_num()", x=SPECIAL, half=False),
]
