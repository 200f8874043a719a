"""A few combinations of settings, in which each two that can meet do."""

import itertools
import random

CANDIDATES_PER_CELL = 40


def pairs_in(cell):
    return set(itertools.combinations(enumerate(cell), 2))


def covering(allowed, seed):
    """Some of the `allowed` tuples. Each is the best of a sample that has a missing pair."""
    chooser, cells = random.Random(seed), []
    columns = list(zip(*allowed, strict=True))
    missing = {
        ((first, a), (second, b))
        for first, second in itertools.combinations(range(len(columns)), 2)
        for a, b in set(zip(columns[first], columns[second], strict=True))
    }
    shuffled = itertools.cycle(chooser.sample(allowed, len(allowed)))
    while missing:
        (first, a), (second, b) = min(missing, key=repr)
        fitting = (each for each in shuffled if (each[first], each[second]) == (a, b))
        candidates = itertools.islice(fitting, CANDIDATES_PER_CELL)
        cells.append(max(candidates, key=lambda each: len(pairs_in(each) & missing)))
        missing -= pairs_in(cells[-1])
    return cells
