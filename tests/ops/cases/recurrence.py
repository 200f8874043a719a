import torch

from ops.harness import Case, normal


def gru_by_steps(x, h, w, u, b, lengths):
    state, outputs = h[0], []
    for time, row in enumerate(x):
        is_active = (time < lengths)[:, None]
        new = torch.gru_cell(row, state, w, u, b, b)
        outputs.append(new * is_active)
        state = new.where(is_active, state)
    return torch.stack(outputs), state[None]


CASES = [
    Case(
        "ops.rnn(x, [h], [w, u, b, b], lengths, 'GRU')",
        reference=gru_by_steps,
        x=normal(4, 3, 5),
        h=normal(1, 3, 2),
        w=normal(6, 5),
        u=normal(6, 2),
        b=normal(6),
        lengths=[2, 0, 3],
    )
]
