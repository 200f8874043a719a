"""The keywords and argument orders that Paddle 3.3 has from PyTorch."""

from ops.harness import Case, normal

CASES = [
    Case(
        "[paddle.add(input=x, other=y, alpha=2), x.sub(y, alpha=3), "
        "paddle.cat(tensors=[x, y], dim=1), x.view(size=[6]), "
        "x.sum(1, True), x.mean(dim=1), x.var(dim=1, correction=2), x.flatten(start_dim=0), "
        "x.softmax(), x[None].softmax(), x.softmax(dim=0), x.topk(2, dim=1).values, "
        "paddle.transpose(x, dim0=0, dim1=1), *x.median(dim=0), paddle.norm(x, ord=1, dim=1)]",
        x=normal(2, 3),
        y=normal(2, 3),
    ),
    Case(
        "[x.index_select(1, i[0]), x.gather(dim=1, index=i), x.scatter(1, i, y), "
        "paddle.scatter(x, dim=1, index=i, value=2.0), x.index_add(1, i[0], y, alpha=2), "
        "x.clone().scatter_(1, i, y, 'add')]",
        x=normal(2, 3),
        y=normal(2, 2),
        i=[[2, 0], [0, 1]],
    ),
    Case(
        "[x.div(y, rounding_mode='trunc'), x.div(y, rounding_mode='floor'), x.ge(y), x.mul(y), "
        "paddle.searchsorted(x, y, side='right', sorter=x.argsort())]",
        x=[7, -7, 2],
        y=[2, 2, -3],
    ),
]
