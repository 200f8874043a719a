from ops.harness import Case, normal

CASES = [
    Case("F.pad(x, [1, 0, 2, 1], value=0.5)", x=normal(2, 3)),
    Case("F.pad(x, [1, 0, 2, 1], 'reflect', data_format='NHWC')", x=normal(2, 3, 4, 2)),
]
