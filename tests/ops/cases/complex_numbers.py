from ops.harness import Case, normal

PARTS = {"x": normal(2, 3), "y": normal(3), "half": False}


def of_complex(calls):
    return f"(lambda z: [{calls}])(paddle.complex(x, y))"


CASES = [
    Case(of_complex("z, z.real(), z.conj().imag(), z.angle(), z.abs(), z.as_real()"), **PARTS),
    Case(
        "[paddle.polar(x, y).as_real(), (x[:, 1:].clone().contiguous().as_complex() * 2j).real()]",
        **PARTS,
    ),
    Case("[x.angle(), x.conj()]", x=normal(5)),
]
