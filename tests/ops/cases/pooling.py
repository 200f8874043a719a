from ops.harness import Case, normal

CALLS = [
    "F.max_pool2d(x, 3, 2, 1)",
    "F.max_pool2d(x, 2, ceil_mode=True, return_mask=True)",
    "F.avg_pool2d(x, 3, 2, 'SAME', data_format='NHWC')",
    "F.avg_pool1d(x[0], 3, 2, 1, exclusive=False)",
    "F.adaptive_avg_pool2d(x, 1)",
    "F.adaptive_avg_pool2d(x, [2, 3])",
    "F.adaptive_max_pool2d(x, 2)",
]
CASES = [Case(call, x=normal(2, 3, 5, 4)) for call in CALLS]
