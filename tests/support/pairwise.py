"""A few combinations of settings, in which each two that can meet do."""

import itertools
import random

CANDIDATES_PER_CELL = 100


def pairs_in(settings):
    return set(itertools.combinations(settings, 2))


def covering(groups, seed):
    """Cells that join one tuple from each of the `groups`, which do not constrain each other.

    Each cell is the best of a sample that has a missing pair.
    """
    chooser, cells = random.Random(seed), []
    starts = itertools.accumulate((len(group[0]) for group in groups), initial=0)
    groups = [
        [tuple(enumerate(row, start)) for row in group]
        for group, start in zip(groups, starts, strict=False)
    ]
    settings = [set().union(*group) for group in groups]
    missing = set().union(*map(pairs_in, itertools.chain(*groups)))
    for first, second in itertools.combinations(settings, 2):
        missing.update(itertools.product(first, second))
    while missing:
        pair = set(min(missing, key=repr))
        fitting = [
            [row for row in group if pair & own <= set(row)]
            for group, own in zip(groups, settings, strict=True)
        ]
        candidates = [sum(map(chooser.choice, fitting), ()) for _ in range(CANDIDATES_PER_CELL)]
        best = max(candidates, key=lambda each: len(pairs_in(each) & missing))
        missing -= pairs_in(best)
        cells.append(tuple(value for _, value in best))
    return cells
