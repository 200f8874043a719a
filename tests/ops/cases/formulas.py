import numpy as np

from ops.harness import Case

CASES = [
    Case(
        "[paddle.range(0, 1, 0.1), paddle.range(0, 0.3, 0.1), paddle.range(1, 0, -0.2), "
        "paddle.range(0, 0.5, 0.1, 'float64'), paddle.range(0, 0.3, 0.1, 'float64'), "
        "paddle.range(0, 2.9999), paddle.range(0.5, 4, 1.5, 'int64')]"
    ),
    Case("paddle.range(0, end, 0.1)", end=np.float32(1), grad=False, half=False),
    Case(
        "[paddle.logspace(0, 2, 4, 2.0), paddle.range(1, 4), paddle.range(0, 1, 0.25, 'float64'), "
        "paddle.tril_indices(3, 4, -1), paddle.triu_indices(3, offset=1, dtype='int32')]"
    ),
    Case(
        "[paddle.hann_window(6), paddle.bartlett_window(5, False), paddle.blackman_window(6), "
        "paddle.hamming_window(6, True, 0.6, 0.4), paddle.kaiser_window(5, False, 4.0)]"
    ),
    Case(
        "[paddle.arange(2.5, dtype='int32'), paddle.linspace(0, 1, 3.0), x.astype('float'), "
        "x.astype('int'), paddle.pow(x, 2.0), x.frac(), x.atan2(x + 1), x[0].diag(), "
        "paddle.tensor.fill_constant([2], 'int32', 3), x.to(other=x > 0, copy=True)]",
        x=[1, 3, 5],
    ),
    Case(
        "[paddle.tensor([1, 2]), paddle.as_tensor([1.0], 'float64'), paddle.asarray([[1]]), "
        "paddle.from_numpy(np.ones(2)), paddle.FloatTensor([1, 2]), paddle.LongTensor(2, 3) * 0]"
    ),
]
