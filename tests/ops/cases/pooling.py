from ops.harness import Case, normal

CALLS = [
    "F.max_pool2d(x, 3, 2, 1)",
    "F.max_pool2d(x, 2, ceil_mode=True, return_mask=True)",
    "F.avg_pool2d(x, 3, 2, 'SAME', data_format='NHWC')",
    "F.avg_pool1d(x[0], 3, 2, 1, exclusive=False)",
    "F.adaptive_avg_pool2d(x, 1)",
    "F.adaptive_avg_pool2d(x, [2, 3])",
    "F.adaptive_max_pool2d(x, 2)",
    "F.lp_pool2d(x, 2, 2)",
    "F.fractional_max_pool2d(x, 3, random_u=0.3)",
]
CASES = [
    *(Case(call, x=normal(2, 3, 5, 4)) for call in CALLS),
    Case("F.avg_pool3d(x, 2, 1, 1)", x=normal(2, 1, 2, 3, 2)),
    Case("F.max_pool3d(x, 2, return_mask=True)", x=normal(2, 1, 2, 5, 4)),
    Case("F.max_unpool1d(x, i, 2)", x=normal(1, 2, 2), i=[[[1, 2], [0, 3]]]),
]
