from ops.harness import Case, normal, uniform

CALLS = [
    "F.relu(x)",
    "F.relu6(x)",
    "F.leaky_relu(x, 0.2)",
    "F.elu(x, 0.5)",
    "F.gelu(x)",
    "F.gelu(x, True)",
    "paddle.sigmoid(x)",
    "F.silu(x)",
    "F.swish(x)",
    "F.mish(x)",
    "F.hardswish(x)",
    "F.hardsigmoid(x, 0.25, 0.375)",
    "F.softplus(x, 2, 5)",
    "F.softmax(x, 0)",
    "F.log_softmax(x)",
    "F.glu(x, 1)",
]
CASES = [
    *(Case(call, x=uniform(-7, 7, 3, 4)) for call in CALLS),
    Case("F.prelu(x, w)", x=normal(2, 3, 4), w=normal(1)),
    Case("F.prelu(x, w, 'NLC')", x=normal(2, 3, 4), w=normal(4)),
]
