"""Calls of every layer and function, by their inputs. `support/differential.py` explains them."""

# ruff: noqa: E501

# Real Paddle runs these too.
LIKE_PADDLE = {
    "x=normal(5, 4)": """
        Linear(4, 3)(x); Linear(4, 3, bias_attr=False)(x); Identity(1, a=2)(x); ReLU()(x)
        ReLU6()(x); LeakyReLU(0.2)(x); ELU(0.5)(x); GELU()(x); GELU(True)(x); Silu()(x); Swish()(x)
        Sigmoid()(x); Tanh()(x); Hardswish()(x); Hardsigmoid()(x); Softplus(2, 3)(x); Mish()(x)
        Softmax()(x); Softmax(0)(x); LogSoftmax()(x); GLU()(x); PReLU()(x); PReLU(4)(x)
        BatchNorm1D(4)(x); LayerNorm(4)(x); GroupNorm(1, 4)(x); F.hardsigmoid(x, 0.2, 0.4)
        F.softmax(x, dtype='float64').cast(x.dtype); F.normalize(x); F.normalize(x, 1, 0)
        F.relu_(x * 2); F.silu(x * 2, inplace=True); F.pad(x, [1, 0, 2, 3], value=2.0)
        F.pad(x, [1, 2]); F.pad(x, [1, 0, 2, 3], pad_from_left_axis=False)
        F.dropout(x, 0.25, training=False, mode='downscale_in_infer')
        Dropout(0.25, mode='downscale_in_infer').eval()(x)
    """,
    # Labels that are computed from the input, as in mutual learning, pass no gradient back to it.
    "x=normal(3, 4)": """
        F.kl_div(x, F.softmax(x * 2)); F.kl_div(x, x * 2, log_target=True)
        F.cross_entropy(x, F.softmax(x * 2), soft_label=True); F.label_smooth(x, x[:1])
        F.cross_entropy(x, F.softmax(x * 2), x[0].exp(), soft_label=True)
        F.binary_cross_entropy(F.sigmoid(x), F.sigmoid(x * 2)); F.nll_loss(x, T([0, 1, 3]), x[0].exp())
        F.binary_cross_entropy_with_logits(x, F.sigmoid(x * 2), pos_weight=x.exp())
        F.binary_cross_entropy(F.sigmoid(x), x * 2)
        F.hardshrink(x - x.detach() + 0.5)
        F.sigmoid_focal_loss(x, F.sigmoid(x * 2)); F.log_loss(F.sigmoid(x[:, :1]), x[:, 1:2])
    """,
    # Windows that overhang the whole input.
    "x=normal(2, 2, 3, 4)": """
        AvgPool2D(7)(x); AvgPool2D(7, exclusive=False)(x); MaxPool2D([5, 2], return_mask=True)(x)
        AvgPool2D(7, 4, 1, exclusive=False)(x); MaxPool2D(6, 3, ceil_mode=True)(x)
    """,
    "x=normal(3, 4, 7)": """
        Conv1D(4, 2, 3, 2, 1)(x)
        Conv1D(7, 2, 3, padding=2, padding_mode='reflect', data_format='NLC')(x)
        BatchNorm1D(4, 0.7, 0.1)(x); BatchNorm1D(7, data_format='NLC')(x); InstanceNorm1D(4)(x)
        LayerNorm([4, 7], 5e-4)(x); LayerNorm(7, weight_attr=False)(x); LayerNorm(7, bias=False)(x)
        MaxPool1D(2)(x); MaxPool1D(3, 2, 1, True)(x); MaxPool1D(2, ceil_mode=True)(x)
        MaxPool1D(3, 1, 2)(x); F.max_pool1d(x, 2, 2, 1, ceil_mode=True).clip(-9)
        MaxPool1D(2, 2, 0, True, True)(x); MaxPool1D(2, 2, 'SAME')(x); AvgPool1D(3, 2, 1)(x)
        AvgPool1D(3, 2, 1, False)(x); AvgPool1D(3, 3, [2, 1], False, True)(x)
        AvgPool1D(2, 2, 'SAME', False)(x); AdaptiveAvgPool1D(3)(x); AdaptiveMaxPool1D(3, True)(x)
        Pad1D([1, 2], 'replicate')(x); Pad1D(1, data_format='NLC')(x)
    """,
    "x=normal(2, 4, 7, 4)": """
        Conv2D(4, 6, 3, 2, 1, groups=2)(x); Conv2D(4, 2, (3, 2), padding='SAME', bias=False)(x)
        Conv2D(4, 2, 3, padding=2, dilation=2, padding_mode='circular', data_format='NHWC')(x)
        Conv2D(4, 2, 3, padding=1, padding_mode='replicate')(x); Flatten()(x); Flatten(0, 2)(x)
        BatchNorm2D(4)(x); BatchNorm2D(4).eval()(x); BatchNorm2D(4, data_format='NHWC')(x)
        BatchNorm2D(4, data_format='NHWC').eval()(x); BatchNorm2D(4, use_global_stats=True)(x)
        BatchNorm2D(4, use_global_stats=True).eval()(x); BatchNorm2D(4, use_global_stats=False)(x)
        BatchNorm2D(4, weight_attr=False, bias_attr=False)(x)
        BatchNorm2D(4, weight_attr=False, bias_attr=False).eval()(x); BatchNorm(4, 'relu')(x)
        BatchNorm(4, 'relu').eval()(x); BatchNorm(4, is_test=True)(x)
        BatchNorm(4, is_test=True).eval()(x); BatchNorm(4, trainable_statistics=True)(x)
        BatchNorm(4, 'hard_sigmoid')(x); BatchNorm(4, 'hard_swish')(x); GroupNorm(2, 4)(x)
        GroupNorm(2, 4, data_format='NHWC')(x); InstanceNorm2D(4, 0.1)(x)
        PReLU(4, data_format='NHWC')(x); MaxPool2D(3, 2, 1)(x)
        MaxPool2D((3, 2), (2, 1), [1, 0], True)(x); MaxPool2D(2, 2, [0, 1, 1, 0])(x)
        MaxPool2D(3, 2, 'SAME', data_format='NHWC')(x); MaxPool2D(2, 2, 0, True, True)(x)
        MaxPool2D(3, 2, [[0, 0], [0, 0], [1, 2], [0, 1]])(x); MaxPool2D(3, 1, 'VALID')(x)
        AvgPool2D(2)(x); AvgPool2D(3, 2, 1)(x); AvgPool2D(3, 2, 1, True)(x)
        AvgPool2D(3, 2, 1, True, False)(x); AvgPool2D(3, 2, 'SAME', data_format='NHWC')(x)
        AvgPool2D(3, 2, 1, divisor_override=2)(x); AdaptiveAvgPool2D(1)(x)
        AdaptiveAvgPool2D((3, None))(x); AdaptiveAvgPool2D(3, 'NHWC')(x)
        AdaptiveMaxPool2D((3, 2))(x); AdaptiveMaxPool2D(3, True)(x)
        Pad2D([1, 0, 2, 1], 'reflect')(x); Pad2D([1, 0, 2, 1], value=3.0, data_format='NHWC')(x)
        Dropout2D().eval()(x)
    """,
    "x=normal(2, 4, 3, 5, 4)": """
        Conv3D(4, 2, 2, padding=1)(x); BatchNorm3D(4)(x); BatchNorm3D(4, data_format='NDHWC')(x)
        InstanceNorm3D(4)(x); F.pad(x, [1, 0, 2, 1, 0, 1], 'circular'); Dropout3D().eval()(x)
    """,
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
        F.conv2d(x[:, :3], g, t[:1, :, :1].unsqueeze(3))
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
    "x=normal(5, 4), y=normal(5, 4), z=normal(5, 4), p=uniform(5, 4), _p=uniform(5, 4), "
    "_s=signs(5, 4), _w=uniform(4), c=ids(4, 5)": """
        MSELoss('sum')(x, y); L1Loss('none')(x, y); SmoothL1Loss('sum', 2.0, False)(x, y)
        BCELoss(_w)(p, _p); BCEWithLogitsLoss(_w, 'sum', _w)(x, _p); KLDivLoss('batchmean')(x, _p)
        NLLLoss(_w, 1)(x, c); CrossEntropyLoss(_w, 1)(x, c); Embedding(4, 2, 1)(c)
        MarginRankingLoss(0.5, 'sum')(x, y, _s); MarginRankingLoss(reduction='none')(x, y, _s)
        SoftMarginLoss()(x, _s); SoftMarginLoss('none')(x, _s.astype('int32'))
        HingeEmbeddingLoss(2.0)(x, _s); HingeEmbeddingLoss(reduction='none')(x, _s)
        CosineEmbeddingLoss(-0.2)(x, y, _s[:, 0]); CosineEmbeddingLoss(0, 'none')(x[0], y[0], T([1]))
        TripletMarginLoss()(x, y, z); TripletMarginLoss(2.0, 1.0, 1e-3, True, 'none')(x, y, z)
        TripletMarginWithDistanceLoss()(x, y, z)
        F.triplet_margin_with_distance_loss(x, y, z, lambda a, b: (a - b).abs().sum(1), 0.5, True, 'sum')
        MultiMarginLoss()(x, c); MultiMarginLoss(2, 0.5, _w, 'none')(x, c)
        MultiLabelMarginLoss('none')(x[:3], T([[3, 0, -1, 1], [0, 1, 2, 3], [-1, 2, 2, 2]]))
        MultiLabelMarginLoss()(x[:2], T([[1, 1, -1, 0], [2, -1, -1, -1]]))
        MultiLabelSoftMarginLoss()(x, _p); MultiLabelSoftMarginLoss(_w, 'none')(x, _p)
        PoissonNLLLoss()(x, _p); PoissonNLLLoss(False, True, 0.1, 'none')(p, _p * 4)
        GaussianNLLLoss()(x, y, _p); GaussianNLLLoss(True, 0.5, 'none')(x, y, _p[:, 0])
        F.sigmoid_focal_loss(x, _p); F.sigmoid_focal_loss(x, (_s + 1) / 2, _w[:1], 0.4, 1.5, 'mean')
        F.sigmoid_focal_loss(x, _p, gamma=0.0, reduction='none'); F.square_error_cost(x, y)
        F.log_loss(p[:, :1], _p[:, :1], 0.01); F.dice_loss(p, c.unsqueeze(1), 0.1)
        F.npair_loss(x, y, c, 0.1); F.label_smooth(p); F.label_smooth(p, _w.unsqueeze(0), 0.25)
        F.softmax_with_cross_entropy(x, c.unsqueeze(1), ignore_index=1, return_softmax=True)
        F.softmax_with_cross_entropy(x, F.softmax(_p, 0), True, axis=0)
        F.cross_entropy(input=x, target=c)
        HSigmoidLoss(4, 4)(x, c); HSigmoidLoss(4, 6, bias_attr=False)(x, c + 1)
        HSigmoidLoss(4, 3, is_custom=True)(x[:2], c[:2], T([[0, 2, -1], [0, 1, 2]]), T([[1, 0, -1], [0, 0, 1]]))
        F.adaptive_log_softmax_with_loss(x, c + 1, y.T[:, :4], [[z[:4, :2], z[:2, :2]], [p.T[:, :1], p[:1, :2]]], [2, 4, 6], _w)
        Bilinear(4, 4, 3)(x, y); Bilinear(4, 2, 1, bias_attr=False)(x, y[:, :2])
        CosineSimilarity(0, 0.1)(x, y); CosineSimilarity(dim=-1)(x, y[:1]); Unflatten(1, [-1, 2])(x)
        PairwiseDistance(3.0, 0.1, True)(x, y); AlphaDropout().eval()(x); F.dropout1d(x, training=False)
        F.softmax(input=x, dim=0); LayerNorm(4, eps=1e-3)(x); Softshrink(lambd=1.0)(input=x)
        F.normalize(x, dim=0, eps=1e-9); F.layer_norm(input=x, normalized_shape=[4], eps=1e-3)
    """,
    "x=normal(6, 3, 4), j=normal(2, 4, 3, 4), labels=np.int32([[1, 1, 0], [2, 3, 1], [3, 0, 0]]), "
    "times=[6, 4, 5], counts=[2, 3, 1]": """
        CTCLoss()(x, labels, times, counts); CTCLoss(0, 'sum', True)(x, labels, times, counts, True)
        CTCLoss(3, 'none')(x, labels % 3, times, counts); CTCLoss(0, 'none')(x, labels, times - 2, counts)
        RNNTLoss()(F.log_softmax(j), labels[:2, :2], T([4, 3], 'int32'), T([2, 1], 'int32'))
        RNNTLoss(3, 0.5, 'none')(F.log_softmax(j), labels[:2, :2] % 3, T([4, 1], 'int32'), T([1, 2], 'int32'))
    """,
    "x=normal(2, 3, 7), p=uniform(2, 3, 7), _n=[1, 2]": """
        LPPool1D(2, 3)(x); LPPool1D(3, 3, 2, 1, True)(p); LPPool1D(1, 2, data_format='NLC')(x)
        LPPool1D(float('inf'), 2)(x); LPPool1D(2, 2, 2, True)(x); LPPool1D(-1.5, 2, 2, 'SAME')(p)
        MaxUnPool1D(2)(*F.max_pool1d(x, 2, return_mask=True))
        MaxUnPool1D(3, 2, 1, output_size=[2, 3, 8])(*F.max_pool1d(x, 3, 2, 1, True))
        ZeroPad1D(1)(x); ConstantPad1D([1, 2], 3.0, 'NLC')(x); ReflectionPad1D([2, 1])(x)
        ReplicationPad1D(2, 'NLC')(x); CircularPad1D([9, 1])(x); Pad1D(_n.astype('int32'), 'reflect')(x)
        F.pad(x, [_n[0], 2]); F.pad(x, [-1, 2], value=T(3.0)); ZeroPad2D(1)(x)
        LocalResponseNorm(2, 0.5, 0.6, 2.0)(x); LocalResponseNorm(3, 0.5, data_format='NLC')(x)
        F.instance_norm(x, T([1.0] * 3), T([2.0] * 3)); BatchNorm(3, 'hard_swish')(x)
    """,
    "x=normal(2, 2, 7, 5), p=uniform(2, 2, 7, 5), _s=[3, 2]": """
        LPPool2D(2, [3, 2], 2, 1, True)(p); LPPool2D(4, 2, data_format='NHWC')(x)
        MaxUnPool2D(2)(*F.max_pool2d(x[:, :, :6, :4], 2, return_mask=True))
        MaxUnPool2D(3, 2, [1, 0])(*F.max_pool2d(x, 3, 2, [1, 0], True), [8, 5])
        FractionalMaxPool2D([5, 3], random_u=0.3)(x); FractionalMaxPool2D(3, 2, 0.8, True)(x)
        FractionalMaxPool2D([2, None], None, 0.9, True)(x); FractionalMaxPool2D([4, 2], [1, 3], 0.5)(x)
        ZeroPad2D([1, 0, 2, 1], 'NHWC')(x); ConstantPad2D(1, -1.0)(x); ReflectionPad2D([1, 0, 2, 1])(x)
        ReplicationPad2D(1)(x); CircularPad2D([1, 0, 2, 1], 'NHWC')(x); F.zeropad2d(x, [1, 0, 2, 1])
        LocalResponseNorm(4, 0.5, data_format='NHWC')(x); FeatureAlphaDropout().eval()(x)
        F.adaptive_avg_pool2d(x, _s); F.adaptive_avg_pool2d(x, [_s[1], 3]); F.avg_pool2d(x, np.array([2, 3]))
        F.adaptive_max_pool2d(input=x, output_size=2, return_indices=True); Conv2d(2, 1, np.array([2, 1]))(input=x)
    """,
    "x=normal(1, 2, 4, 5, 3)": """
        MaxPool3D(2)(x); MaxPool3D(3, 2, 1, True)(x); MaxPool3D(2, 2, 0, True, True)(x)
        MaxPool3D([2, 3, 2], 2, 'SAME', data_format='NDHWC')(x); MaxPool3D(2, 1, [0, 1, 1, 0, 0, 1])(x)
        AvgPool3D(2)(x); AvgPool3D(3, 2, 1, True)(x); AvgPool3D(3, 2, 1, False, False)(x)
        AvgPool3D(4, 2, 1)(x); AvgPool3D(2, 2, 'SAME', data_format='NDHWC')(x)
        AvgPool3D(2, divisor_override=3)(x); AdaptiveAvgPool3D([3, None, 2])(x)
        AdaptiveAvgPool3D(1, 'NDHWC')(x); AdaptiveMaxPool3D([3, 2, None], True)(x)
        MaxUnPool3D(2)(*F.max_pool3d(x[..., :4, :2], 2, return_mask=True))
        FractionalMaxPool3D([3, 2, 2], None, 0.4, True)(x); FractionalMaxPool3D(2, 2, 0.6)(x)
        Pad3D([1, 0, 2, 1, 0, 1], 'reflect')(x); ZeroPad3D(1, 'NDHWC')(x); ConstantPad3D(1, 2.0)(x)
        ReflectionPad3D(1)(x); ReplicationPad3D([1, 0, 2, 1, 0, 1], 'NDHWC')(x); CircularPad3D(1)(x)
        LocalResponseNorm(3, 0.5)(x)
    """,
}


def attention(mask, q="q", k="k", v="v", scale=0.5):
    """Attention in plain ops. `mask` is NumPy source that broadcasts to [batch, head, query, key]."""
    scores = f"paddle.einsum('bqhd,bkhd->bhqk', {q}, {k}) * {scale}"
    weights = f"F.softmax({scores} + T(np.where({mask}, 0, -1e4), 'float32'))"
    return f"paddle.einsum('bhqk,bkhd->bqhd', {weights}, {v})"


FLASH = "F.flash_attention."
SHARED = {"k": "k[:, :, [0, 0]]", "v": "v[:, :, [0, 0]]"}
# Two sequences end to end, of one and two tokens.
PACKED = "T([0, 1, 3], 'int32'), T([0, 1, 3], 'int32'), 2, 2, 0.25"
BOUNDS = "T(np.int32([{}]).reshape(1, 1, 3, -1).repeat(2, 0))"

# What real Paddle cannot run on a CPU, or gets wrong, and another way for it to get the result.
LIKE_OTHER_CALLS = {
    "q=normal(2, 3, 2, 4) / 2, k=normal(2, 3, 2, 4) / 2, v=normal(2, 3, 2, 4)": {
        FLASH + "flash_attention(q[:, 1:], k, v, causal=True, softmax_scale=0.25)[0]":
            attention("np.tri(2, 3, 1)", "q[:, 1:]", scale=0.25),
        FLASH + "flash_attention(q, k[:, :, :1], v[:, :, :1])[0]": attention("1", **SHARED),
        "F.flash_attn_qkvpacked(paddle.stack([q, k, v], 2), causal=True)[0]": attention("np.tri(3)"),
        FLASH + f"flash_attn_unpadded(q[0], k[0], v[0], {PACKED}, causal=True)[0]":
            attention("[[1, 0, 0], [0, 1, 0], [0, 1, 1]]", scale=0.25) + "[0]",
        FLASH + "flash_attn_unpadded(q[0, 1:], k[0], v[0], T([0, 1, 2]), T([0, 2, 3]), 1, 2, 0.5, 0, True)[0]":
            attention("[[1, 1, 0], [0, 0, 1]]", "q[:, 1:]") + "[0]",
        f"F.flash_attn_varlen_qkvpacked(paddle.stack([q[0], k[0], v[0]], 1), {PACKED}, varlen_padded=False)[0]":
            attention("[[1, 0, 0], [0, 1, 1], [0, 1, 1]]", scale=0.25) + "[0]",
        "F.flash_attn_varlen_qkvpacked(paddle.stack([q, k, v], 2).flatten(0, 1), T([0, 3, 5]), T([0, 3, 5]), 3, 3, 0.5)[0]":
            attention("[[[[1, 1, 1]]], [[[1, 1, 0]]]]") + ".flatten(0, 1) * T([[[1.0]]] * 5 + [[[0.0]]])",
        "F.flashmask_attention(q, k, v, window_size=(1, 0))": attention("[[1, 0, 0], [1, 1, 0], [0, 1, 1]]"),
        f"F.flashmask_attention(q, k, v, {BOUNDS.format('1, 3, 3')}, causal=True)":
            attention("[[1, 0, 0], [0, 1, 0], [0, 1, 1]]"),
        f"F.flashmask_attention(q, k, v, {BOUNDS.format('1, 2, 3, 3, 3, 3')}, causal=True)":
            attention("[[1, 0, 0], [0, 1, 0], [1, 1, 1]]"),
        f"F.flashmask_attention(q, k, v, {BOUNDS.format('2, 0, 2, 0, 3, 1')})":
            attention("[[1, 1, 0], [1, 1, 1], [0, 0, 1]]"),
        f"F.flashmask_attention(q, k, v, {BOUNDS.format('1, 2, 0, 0, 3, 3, 0, 0, 3, 3, 1, 2')})":
            attention("[[1, 1, 1], [0, 1, 0], [1, 1, 1]]"),
        "F.flashmask_attention(q, k, v, return_softmax_lse=True)[1].astype(q.dtype)":
            "paddle.logsumexp(paddle.einsum('bqhd,bkhd->bhqk', q, k) / 2, -1) + v.sum() * 0",
        "F.sparse_attention(*(x[:1].moveaxis(1, 2) for x in (q, k, v)), T([[[0, 2, 3, 5]] * 2]), "
        "T([[[0, 2, 1, 0, 1, 0]] * 2]), None, T([[1, 1, 1], [1, 1, 1], [0, 1, 1]]))":
            attention("[[1, 0, 1], [0, 1, 0], [0, 1, 0]]") + "[:1].moveaxis(1, 2)",
        "F.scaled_dot_product_attention(q, k, v, is_causal=True)": attention("np.tri(3)"),
        "BatchNorm2D(3, use_global_stats=False).eval()(q)": "BatchNorm2D(3)(q)",
        "BatchNorm(3, trainable_statistics=True).eval()(q)": "BatchNorm(3)(q)",
        "F.interpolate(q, scale_factor=0.5, mode='area')": "F.adaptive_avg_pool2d(q, [1, 2])",
        "F.rms_norm(q, [2, 4], v[0, 0], 0.1)[0]":
            "q * (q.square().mean([2, 3], True) + 0.1).rsqrt() * v[0, 0]",
        "F.rms_norm(q, [4])[1].astype(q.dtype)": "(q.detach().square().mean(3) + 1e-5).rsqrt()",
    },
    "x=normal(5, 4), y=normal(5, 4), z=normal(5, 4), p=uniform(5, 4), c=ids(4, 5)": {
        "TripletMarginWithDistanceLoss(PairwiseDistance(3.0), 0.5)(x, y, z)":
            "F.triplet_margin_loss(x, y, z, 0.5, 3.0)",
        "F.gaussian_nll_loss(x, y, p)": "((p.log() + (x - y).square() / p) / 2).mean()",
        "F.margin_cross_entropy(p, c, 1.1, 0.3, 0.2, 4.0, reduction=None)":
            "F.cross_entropy(4 * (p + F.one_hot(c, 4) * ((1.1 * p.acos() + 0.3).cos() - 0.2 - p)), "
            "c.unsqueeze(1), reduction='none')",
    },
}  # fmt: skip

# These draw random numbers, or have other state than in Paddle.
OURS_ALONE = {
    "x=normal(5, 4), c=ids(6, 5)": """
        AdaptiveLogSoftmaxWithLoss(4, 6, [2, 4], div_value=2.0, head_bias=True)(x, c)
        SpectralNorm([5, 4], 0, 3)(x); RReLU()(x); Dropout()(x); AlphaDropout(0.2)(x)
        FeatureAlphaDropout()(x); F.gumbel_softmax(x, 2.0); F.dropout1d(x)
        FractionalMaxPool2D(3)(x.unsqueeze([0, 1])); F.class_center_sample(c, 20, 8)
    """,
}
