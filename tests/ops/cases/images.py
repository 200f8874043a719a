from ops.harness import Case, normal, uniform

CALLS = [
    "F.interpolate(x, scale_factor=2)",
    "F.interpolate(x, [3, 5], mode='bilinear', align_mode=1)",
    "F.interpolate(x, [3, 5], mode='bicubic')",
    "F.interpolate(x, [3, 1], mode='area')",
    "F.interpolate(x[:, 0], [3], mode='linear', data_format='NCW')",
    "F.interpolate(x.unsqueeze(1), [3, 5, 2], mode='trilinear')",
    "F.unfold(x, 2, paddings=1)",
    "F.fold(x.flatten(2), [3, 5], 2)",
    "F.pixel_shuffle(x, 2)",
    "F.pixel_unshuffle(x, 2)",
    "F.channel_shuffle(x, 2)",
    "F.temporal_shift(x, 2)",
]
CASES = [
    *(Case(call, x=normal(2, 4, 2, 4)) for call in CALLS),
    Case("F.conv2d_transpose(x, w, stride=2)", x=normal(2, 2, 3, 2), w=normal(2, 3, 2, 2)),
    Case("F.conv3d_transpose(x, w)", x=normal(1, 2, 2, 3, 2), w=normal(2, 1, 2, 2, 1)),
    Case("F.affine_grid(x, [2, 1, 3, 2])", x=normal(2, 2, 3)),
    # PyTorch has no second derivative of this. `tests/nn` checks the first.
    Case("F.grid_sample(x, g)", x=normal(2, 2, 3, 4), g=uniform(-1, 1, 2, 3, 2, 2), grad=False),
]
