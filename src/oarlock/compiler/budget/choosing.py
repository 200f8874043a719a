"""Chooses the values to drop, cheapest for each byte first.

To drop all that is cheap can leave one long chain, which backward would compute and hold at once.
So the bytes along any chain are limited, and several limits are tried.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from oarlock.compiler.budget.ledger import Ledger, held_by
from oarlock.ir import Operation, Value

# How many ops back a move may reach for something that is kept.
_LONGEST_REACH = 32
# As shares of what is saved. The best for a chain of n equal layers is about one over root n.
_CHAIN_LIMITS = (*(1.5**-each for each in range(10, 0, -1)), math.inf)


class Move(NamedTuple):
    """Drops some values, and keeps others to compute them from. `price` is for each byte gained."""

    price: float
    dropped: dict[Value, None]
    added: dict[Value, None]


class Choice:
    """What is `kept` and what is `dropped`. Backward runs the makers of the second again."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.kept, self.kept_bytes = dict(ledger.saved), ledger.total(ledger.saved)
        self.dropped: set[Value] = set()
        # For each op that is repeated, the saved bytes on the longest chain that ends with it.
        self._chains: dict[Operation, int] = {}
        self.was_limited = False

    def copy(self) -> Choice:
        twin = Choice(self.ledger)
        twin.kept, twin.kept_bytes = dict(self.kept), self.kept_bytes
        twin.dropped, twin._chains = set(self.dropped), dict(self._chains)
        return twin

    @property
    def cost(self) -> float:
        return sum(map(self.ledger.cost, self._chains))

    def drop_hidden(self, hides: Callable[[Operation], bool]) -> None:
        """Drops each value that its readers' own kernels can compute from what is kept anyway."""
        ledger = self.ledger
        for value in list(self.kept):
            is_fused = all(x.definition.formula and not x.is_taped for x in ledger.readers(value))
            is_source = any(each in self._chains for each in value.all_used_ops())
            if not is_fused or is_source or ledger.holders[value] or not ledger.bytes(value):
                continue
            for move in itertools.islice(self._moves(value), 3):
                makers = [each.maker for each in move.dropped]
                if (
                    self._adds_little(move)
                    and all(self.dropped.isdisjoint(op.inputs) for op in makers)
                    and all(op.is_view or hides(op) for op in makers)
                ):
                    self._make(move, math.inf)
                    break

    def drop_until(self, allowed: float, limit: float, exchanges: bool) -> None:
        """Or until nothing more can go. A move changes the prices near it, so it goes in rounds.

        With `exchanges`, a value may give way to a smaller one. That is cheap, but it lengthens
        the chains that better moves would need, as along a transformer's residual sums.
        """
        order, before = itertools.count(), math.inf
        while allowed < self.kept_bytes < before:
            # At one price, the earliest goes first: it would have been kept the longest.
            listed = sorted(self.kept, key=self._order_of)
            before, queue = self.kept_bytes, [(0.0, next(order), each) for each in listed]
            while queue and self.kept_bytes > allowed:
                promised, _, value = heapq.heappop(queue)
                for move in sorted(self._moves(value), key=lambda each: each.price):
                    if not exchanges and not self._adds_little(move):
                        continue
                    if move.price > promised:
                        heapq.heappush(queue, (move.price, next(order), value))
                        break
                    if self._make(move, limit):
                        for each in move.added:
                            heapq.heappush(queue, (0.0, next(order), each))
                        break

    def _adds_little(self, move: Move) -> bool:
        freed = self.ledger.total(each for each in move.dropped if each in self.kept)
        return 8 * self.ledger.total(move.added) <= freed

    def _moves(self, value: Value) -> Iterator[Move]:
        """The ways to be rid of a value and of all that holds it, each reaching further back."""
        ledger = self.ledger
        dropped: dict[Value, None] = {}
        waiting = [value]
        while waiting:
            if (each := waiting.pop()) in self.kept and each not in dropped:
                dropped[each] = None
                waiting += ledger.holders[each]
        if not dropped or not all(map(ledger.may_drop, dropped)):
            return
        freed, cost = ledger.total(dropped), 0.0
        added: dict[Value, None] = {}
        makers, waiting = set(), list(dropped)
        for _ in range(_LONGEST_REACH):
            while waiting:
                if (op := waiting.pop().maker) in makers or op in self._chains:
                    continue
                makers.add(op)
                cost += ledger.cost(op)
                for x in op.inputs:
                    if x in self.kept or x in self.dropped or x in dropped or ledger.is_free(x):
                        continue
                    if held_by(x):  # A view is taken again, so that only whole tensors are added.
                        dropped[x] = None
                        waiting.append(x)
                    else:
                        added[x] = None
            if (gain := freed - ledger.total(added)) > 0:
                yield Move(cost / gain, dict(dropped), dict(added))
            largest = max(filter(ledger.may_drop, added), key=ledger.bytes, default=None)
            if largest is None:
                return
            dropped[largest] = added.pop(largest)
            waiting.append(largest)

    def _make(self, move: Move, limit: float) -> bool:
        """Unless a chain would then be over the limit."""
        ledger, makers = self.ledger, {each.maker for each in move.dropped}
        chains: dict[Operation, int] = {}

        def is_dropped(value: Value) -> bool:
            return value in self.dropped or value in move.dropped

        waiting = sorted((ledger.position[op], op) for op in makers)
        while waiting:
            if (op := heapq.heappop(waiting)[1]) in chains:
                continue
            sources = [each.maker for each in op.inputs if is_dropped(each)]
            behind = max((chains.get(x) or self._chains.get(x, 0) for x in sources), default=0)
            chains[op] = behind + ledger.total(x for x in op.results() if x in ledger.saved)
            if behind and chains[op] > max(limit, behind):
                self.was_limited = True
                return False
            if op in makers or chains[op] != self._chains[op]:
                for use in (use for x in op.results() if is_dropped(x) for use in x.uses):
                    if use.operation in self._chains:
                        heapq.heappush(waiting, (ledger.position[use.operation], use.operation))
        self._chains |= chains
        self.dropped.update(move.dropped)
        gone = [each for each in move.dropped if each in self.kept]
        self.kept_bytes += ledger.total(move.added) - ledger.total(gone)
        for each in gone:
            del self.kept[each]
        self.kept |= move.added
        return True

    def repeats(self) -> Iterator[tuple[Operation, list[Operation]]]:
        """Each op of the pass, with those to repeat before it: none sooner than it is needed."""
        done: set[Operation] = set()
        for reader in self.ledger.backward:
            found, waiting = [], [reader]
            while waiting:
                for each in waiting.pop().inputs:
                    if each in self.dropped and each.maker not in done:
                        done.add(each.maker)
                        found.append(each.maker)
                        waiting.append(each.maker)
            yield reader, sorted(found, key=self.ledger.position.__getitem__)

    @functools.cached_property
    def peak_bytes(self) -> int:
        """The most that the finished choice holds at once, of what is kept or computed again."""
        ops = [op for reader, repeated in self.repeats() for op in (*repeated, reader)]
        made = {op: at for at, op in enumerate(ops)}
        ends = {each: at for at, op in enumerate(ops) for each in op.inputs}
        values = [*self.kept, *(each for each in self.dropped if each.maker in made)]
        holders = (each for each in values if held_by(each))
        for holder in sorted(holders, key=self._order_of, reverse=True):
            for each in held_by(holder):
                ends[each] = max(ends.get(each, 0), ends.get(holder, 0))
        changes = [0] * (len(ops) + 1)
        for each in values:
            start = 0 if each in self.kept else made[each.maker]
            changes[start] += self.ledger.bytes(each)
            changes[max(ends.get(each, 0), start) + 1] -= self.ledger.bytes(each)
        return max(itertools.accumulate(changes))

    def _order_of(self, value: Value) -> tuple[int, bool]:
        op = value.get_defining_op()
        return (-1, False) if op is None else (self.ledger.position[op], value is op.tape)


def choices(start: Choice, allowed: float) -> Iterator[Choice]:
    """Some for each limit, from the shortest chains up. Not all get down to `allowed`."""
    for exchanges in (True, False):
        yield from _for_each_limit(start, allowed, exchanges)


def _for_each_limit(start: Choice, allowed: float, exchanges: bool) -> Iterator[Choice]:
    for share in _CHAIN_LIMITS:
        choice, limit = start.copy(), share * start.kept_bytes
        choice.drop_until(allowed, limit, exchanges)
        yield choice
        was_limited = choice.was_limited
        if choice.kept_bytes <= allowed < choice.peak_bytes:
            # Another that leaves room, within the budget, for what is computed again.
            room, choice = choice.peak_bytes - choice.kept_bytes, choice.copy()
            choice.drop_until(allowed - room, limit, exchanges)
            yield choice
        if not (was_limited or choice.was_limited):
            return
