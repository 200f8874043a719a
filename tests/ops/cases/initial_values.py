import torch

from ops.harness import Case, normal, uniform


def cut_normal_quantile(x):
    normal = torch.distributions.Normal(1.0, 2.0)
    low, high = normal.cdf(torch.tensor([-1.0, 4.0]))
    return normal.icdf(low + x * (high - low))


def gram_schmidt(x):
    rows = []
    for row in x:
        row = row - sum((row @ done) * done for done in rows)
        rows.append(row / row.norm())
    return torch.stack(rows)


CASES = [
    Case(
        "ops.truncated_normal_quantile(x, 1.0, 2.0, -1.0, 4.0)",
        x=uniform(0, 1, 8),
        reference=cut_normal_quantile,
    ),
    Case("ops.orthonormalize(x)", x=normal(3, 5), reference=gram_schmidt),
]
