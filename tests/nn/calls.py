"""Calls of every layer and function, by their inputs. `support/differential.py` explains them."""

# ruff: noqa: E501

# Real Paddle runs these too.
LIKE_PADDLE = {
    "x=normal(5, 4), y=normal(5, 4), z=normal(4)": """
        CELU(0.5)(x); SELU()(x); SELU(1.5, 2.0)(x); RReLU(0.1, 0.3).eval()(x); LogSigmoid()(x)
        ThresholdedReLU(0.5, -2.0)(x); Hardtanh(-0.5, 2.0)(x); Hardshrink(1.0)(x); Softsign()(x)
        Softshrink(1.0)(x); Tanhshrink()(x); F.softmax_(x * 2, 0); F.hardtanh_(x * 2)
        F.thresholded_relu_(x * 2); F.tanh_(x * 2); F.logsigmoid(x)
        F.cosine_similarity(x, y); F.cosine_similarity(x, z, -1); F.pairwise_distance(x, z, 1.0)
        utils.weight_norm(Linear(4, 3))(x); utils.weight_norm(Linear(4, 3), dim=None)(x)
        utils.weight_norm(Linear(4, 3), 'bias')(x); utils.spectral_norm(Linear(4, 3))(x)
        utils.remove_weight_norm(utils.weight_norm(Linear(4, 3), dim=1))(x)
        utils.spectral_norm(Linear(4, 3), dim=0).eval()(x); SpectralNorm([5, 4], 1, 2)(x.detach())
    """,
    "x=normal(2, 4, 5)": """
        Conv1DTranspose(4, 2, 3)(x); Conv1DTranspose(4, 6, 3, 2, 1, 1, 2)(x)
        Conv1DTranspose(5, 2, 3, 2, [1, 2], dilation=2, data_format='NLC')(x)
        Conv1DTranspose(4, 2, 4, 3, 'SAME')(x); Conv1DTranspose(4, 2, 3, 2)(x, [12])
        utils.weight_norm(Conv1D(4, 2, 3), dim=2)(x); utils.weight_norm(Conv1DTranspose(4, 2, 3))(x)
        Upsample([8], mode='linear')(x); Upsample([3], None, 'linear', True, 0, 'NWC')(x)
        Upsample(None, 1.7, 'linear', align_mode=1)(x); Upsample([3], mode='area')(x)
        Softmax2D()(x)
    """,
    "x=normal(2, 4, 5, 3), g=normal(2, 3, 2, 2), t=normal(2, 2, 3), _s=[7, 4]": """
        Conv2DTranspose(4, 2, 3)(x); Conv2DTranspose(4, 4, (3, 2), 2, [1, 0], [1, 0], groups=4)(x)
        Conv2DTranspose(3, 2, 3, 2, 'SAME', data_format='NHWC')(x)
        Conv2DTranspose(4, 2, 3, 2, [1, 0, 2, 1], 1, 2, 2, bias_attr=False)(x)
        Conv2DTranspose(4, 2, 3, 2, 1)(x, [10, 5]); Conv2DTranspose(4, 2, 2, 3, 'VALID')(x, None)
        Conv2DTranspose(4, 2, 2, 3, 'SAME')(x); Conv2DTranspose(4, 2, 3, 2, 'SAME', 1)(x)
        utils.spectral_norm(Conv2DTranspose(4, 2, 2), n_power_iterations=2)(x)
        Upsample([7, 2])(x); Upsample(None, 2)(x); Upsample(None, [1.7, 0.7])(x)
        Upsample(None, 1.5, data_format='NHWC')(x); Upsample(None, 1.5, recompute_scale_factor=True)(x)
        Upsample([7, 2], mode='bilinear')(x); Upsample([7, 2], None, 'bilinear', True)(x)
        Upsample([7, 2], None, 'bilinear', False, 1)(x); Upsample(None, 1.5, 'bilinear')(x)
        Upsample(None, 1.5, 'bilinear', True)(x); Upsample(None, [1.5, 0.7], 'bilinear', False, 1)(x)
        Upsample([1, 1], mode='bilinear')(x); Upsample([1, 4], None, 'bilinear', True)(x)
        Upsample(None, 1.1, 'bilinear')(x); Upsample(None, [1.1, 2], 'bilinear')(x)
        Upsample(None, 1.1, 'bicubic')(x); Upsample(None, [1.3, 2])(x[:, :, :3])
        Upsample([7, 2], mode='bicubic')(x); Upsample(None, 1.5, 'bicubic', True, 0, 'NHWC')(x)
        Upsample(None, 1.5, 'BICUBIC')(x); Upsample([1, 1], mode='bicubic')(x)
        Upsample([3, 2], mode='area')(x)
        UpsamplingNearest2D([6, 4])(x); UpsamplingBilinear2D(None, 2)(x)
        F.interpolate(x, _s, mode='bilinear'); F.upsample(x, [_s[0], 5]); F.interpolate(x, x.shape[1:3])
        F.interpolate(x, scale_factor=T([2.0, 1.5])); F.interpolate(x, [2, 2], None, 'bilinear', antialias=True)
        F.grid_sample(x, g / 2); F.grid_sample(x, g, 'nearest', 'border')
        F.grid_sample(x, g, padding_mode='reflection', align_corners=False)
        F.grid_sample(x, g / 2, padding_mode='border', align_corners=False)
        F.grid_sample(x, g, 'nearest', 'reflection'); F.affine_grid(t, [2, 1, 3, 4])
        F.affine_grid(t, [2, 1, 3, 1], False); F.affine_grid(t, T([2, 1, 3, 2], 'int32'))
        Unfold(2)(x); Unfold([3, 2], [1, 2], [1, 0], [2, 1])(x); F.unfold(x, 2, 1, [1, 0, 2, 1])
        Fold([4, 6], 2)(x.flatten(2)); Fold([3, 6], 2, [2, 1], [1, 0, 1, 0], 1)(x.flatten(2))
        F.fold(x.flatten(2), [4, 8], [2, 1], 2, 1)
        PixelShuffle(2)(x); PixelShuffle(2, 'NHWC')(x.transpose([0, 2, 3, 1]))
        PixelUnshuffle(2)(x[:, :, :4, :2]); PixelUnshuffle(2, 'NHWC')(x[:, :, :4])
        ChannelShuffle(2)(x); ChannelShuffle(2, 'NHWC')(x.transpose([0, 2, 3, 1]))
        F.temporal_shift(x, 2); F.temporal_shift(x, 2, 0.4, None, 'NHWC'); Maxout(2)(x)
        Maxout(3, -1)(x); Softmax2D()(x); Flatten(0, 2)(x)
    """,
    "x=normal(2, 2, 3, 4, 3), g=normal(2, 2, 1, 2, 3), t=normal(2, 3, 4)": """
        Conv3DTranspose(2, 3, 2, 2, [1, 0, 1], 1)(x); Conv3DTranspose(3, 2, 2, data_format='NDHWC')(x)
        Upsample([4, 2, 5])(x); Upsample([4, 2, 5], mode='trilinear')(x)
        Upsample(None, 1.5, 'trilinear', True)(x); Upsample([4, 2, 5], None, 'trilinear', False, 1, 'NDHWC')(x)
        Upsample([2, 2, 2], mode='area')(x); F.grid_sample(x, g / 2); F.affine_grid(t, [2, 1, 2, 3, 2], False)
    """,
    "x=ids(5, 2, 3), tokens=ids(9, 4, 2, 3), parents=ids(3, 4, 2, 3)": """
        F.sequence_mask(x); F.sequence_mask(x, 3, 'bool'); F.sequence_mask(x, T(6), 'int32')
        F.gather_tree(tokens, parents)
    """,
    "q=normal(2, 3, 2, 4), k=normal(2, 3, 2, 4), v=normal(2, 3, 2, 4)": """
        F.flash_attention.flash_attention(q / 2, k / 2, v)[0]
        F.flash_attention.flash_attention(q / 2, k / 2, v, 0.5, True, True, training=False)
    """,
}
