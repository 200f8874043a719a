from ops.harness import Case, normal

X = normal(2, 3, 4)

CASES = [
    Case(
        "[x.reshape([0, -1]), x.reshape(4, 6), x.reshape(s), x.reshape([s[0], -1])]", x=X, s=[8, 3]
    ),
    Case("[x.view([6, 4]), x.view(2, -1), x.view_as(x.flatten())]", x=X),
    Case("x.view('int32')", x=X, grad=False, half=False),
    Case("[x.flatten(), x.flatten(1), x.flatten(0, -2), x.sum().flatten()]", x=X),
    Case("x.unflatten(-1, [2, -1])", x=X),
    Case("[x.squeeze(), x.squeeze(0), x.squeeze([1, -1])]", x=normal(1, 3, 1)),
    Case("[x.unsqueeze(-1), x.unsqueeze([1, 0]), x.unsqueeze([0, -1, 2])]", x=X),
    Case("[x.transpose([2, 0, 1]), x.transpose(0, -1), x.permute(1, 2, 0), x.T, x.mT]", x=X),
    Case("[x.t(), x[0].t(), x.T.contiguous()]", x=normal(2, 3)),
    Case("[x.moveaxis(0, -1), x.moveaxis([0, 1], [2, 0])]", x=X),
    Case("[x.diagonal(), x.diagonal(1, -1, 1)]", x=X),
    Case("[*x.unbind(1), *x.unstack(-1, 4)]", x=X),
]
