import numpy as np

from ops.harness import Case, integers, normal, uniform

SPECIAL = np.float32([np.nan, np.inf, -np.inf, -0.0, 0, -2])
POSITIVE = uniform(0.5, 3, 2, 3)

CASES = [
    Case("[x.digamma(), x.gammaln(), x.polygamma(1), (x + 1).multigammaln(3)]", x=POSITIVE),
    Case("[x.i0(), x.i0e(), x.i1(), x.i1e(), x.sinc(), x.stanh(0.5, 2.0)]", x=normal(2, 3)),
    Case("[x.deg2rad(), x.rad2deg(), x.sgn(), x.negative(), paddle.positive(x)]", x=normal(4)),
    Case("[x.isposinf(), x.isneginf(), x.isreal(), x.signbit()]", x=SPECIAL, grad=False),
    Case(
        "[x.fmax(y), x.fmin(y), x.logaddexp(y), x.hypot(y), x.copysign(y), x.copysign(-1.0)]",
        x=normal(2, 3),
        y=normal(3),
    ),
    Case("[x.fmax(y), y.fmin(x)]", x=np.float32([np.nan, 1, 2]), y=np.float32([0, np.nan, 2])),
    Case("x.heaviside(y)", x=np.float32([-1, 0, 2]), y=normal(2, 3)),
    Case("[x.gammainc(y), x.gammaincc(y)]", x=POSITIVE, y=POSITIVE, grad=("y",)),
    Case("[x.ldexp(n), x.ldexp(y)]", x=normal(2, 3), y=normal(3), n=integers(-2, 3, 3)),
    Case("[*x.frexp(), x.nextafter(-x)]", x=np.float32([0, 0.3, -5, 96]), grad=False, half=False),
    Case(
        "[x.gcd(y), x.lcm(y), x.copysign(y), x.heaviside(y), x.ldexp(y), x.deg2rad(), x.isin(y)]",
        x=[[0, 12, -18], [7, -4, 3]],
        y=[3, -4, 0],
    ),
    Case(
        "[x.bitwise_right_shift(y, False), x.bitwise_left_shift(y, False), x.bitwise_invert()]",
        x=np.int8([-8, 100, -1, -128]),
        y=np.int8([1, 2, 0, 7]),
    ),
]
