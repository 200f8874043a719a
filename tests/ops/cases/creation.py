from ops.harness import Case, integers, normal

X = normal(2, 3)

CASES = [
    Case("[paddle.zeros([2, 3]), paddle.ones(2, 3), paddle.ones([], 'int32'), paddle.zeros([0])]"),
    Case("[paddle.full([2], 1), paddle.full(2, True), paddle.full([1], 2.5, 'float64')]"),
    Case("[paddle.full(s, v, 'int64'), paddle.zeros([s[0], 1])]", s=[2, 3], v=[7]),
    Case("[paddle.zeros_like(x), paddle.ones_like(x, 'int64'), paddle.full_like(x, 2.5)]", x=X),
    Case("[x.new_zeros([2]), x.new_ones([1, 2]), x.new_full([2], 3)]", x=integers(0, 2, 1)),
    Case("[paddle.empty([2], x.dtype).zero_(), paddle.empty_like(x).fill_(2)]", x=X, grad=False),
    Case("[paddle.arange(4), paddle.arange(5, 0, -2), paddle.arange(0, 1, 0.25)]"),
    Case("[paddle.arange(n), paddle.arange(1, n, dtype='float32'), paddle.arange(3, 3)]", n=3),
    Case(
        "[paddle.linspace(-1, 1, 5), paddle.linspace(0, 5, 3, 'int32'), paddle.linspace(2, 3, 1)]"
    ),
    Case("[paddle.eye(2), paddle.eye(2, 3, 'int64')]"),
    Case(
        "[x.clone().fill_diagonal_(2.0, offset) for offset in (0, 1)]", x=normal(4, 3), grad=False
    ),
    Case("x.clone().fill_diagonal_(2.0, wrap=True)", x=normal(7, 3), grad=False),
    Case("[paddle.assign(x), paddle.assign(x, paddle.zeros_like(x))]", x=X),
    Case("[paddle.assign(np.arange(3)), paddle.assign([1.5, 2.0]), paddle.assign(2.0)]"),
    Case("paddle.zeros_like(x).copy_(x)", x=X, grad=False),
    Case("[x.cast('float64'), x.astype('int32'), x.clone(), x.detach(), x.cpu()]", x=X),
    Case("[paddle.shape(x), paddle.numel(x), paddle.rank(x)]", x=X),
    Case("[x.long(), x.int(), x.bool(), x.double(), x.long().type_as(x)]", x=X, grad=False),
]
