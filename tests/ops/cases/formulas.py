from ops.harness import Case

CASES = [
    Case(
        "[paddle.logspace(0, 2, 4, 2.0), paddle.range(1, 4), paddle.range(0, 1, 0.25, 'float64'), "
        "paddle.tril_indices(3, 4, -1), paddle.triu_indices(3, offset=1, dtype='int32')]"
    ),
    Case(
        "[paddle.hann_window(6), paddle.bartlett_window(5, False), paddle.blackman_window(6), "
        "paddle.hamming_window(6, True, 0.6, 0.4), paddle.kaiser_window(5, False, 4.0)]"
    ),
    Case(
        "[paddle.tensor([1, 2]), paddle.as_tensor([1.0], 'float64'), paddle.asarray([[1]]), "
        "paddle.from_numpy(np.ones(2)), paddle.FloatTensor([1, 2]), paddle.LongTensor(2, 3) * 0]"
    ),
]
