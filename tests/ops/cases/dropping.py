from ops.harness import Case, normal

CASES = [
    Case("F.dropout(x, 0.25)", x=normal(6, 8), random=True),
    Case("F.dropout(x, axis=1, mode='downscale_in_infer')", x=normal(2, 32), random=True),
]
