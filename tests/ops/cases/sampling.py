from ops.harness import Case, normal, uniform

CASES = [
    Case(call, x=normal(4, 5), p=uniform(0.2, 0.8, 4, 9), grad=False, random=True, half=half)
    for call, half in {
        "[paddle.rand([2, 3]), paddle.uniform([4], 'float64', -2, 2)]": False,
        "[paddle.randn([2, 3]), paddle.randn(2, 3), paddle.normal(1.0, 2.0, [4])]": False,
        "[paddle.randint(9, shape=[8]), paddle.randint(-3, 3, [2, 4], 'int32')]": False,
        "paddle.randperm(9)": False,
        "[paddle.rand_like(x), paddle.randn_like(x), paddle.normal(x, 2.0)]": True,
        "[x.clone().uniform_(-1, 1), x.clone().normal_(1, 2)]": True,
        "[paddle.bernoulli(p), paddle.multinomial(p, 3), paddle.multinomial(p[0], 20, True)]": True,
        "[paddle.poisson(p * 9), paddle.standard_gamma(p), paddle.randint_like(x, 9)]": True,
        "[paddle.binomial(p * 0 + 9, p), paddle.log_normal(shape=[3])]": False,
    }.items()
]
