"""The transitive closure of a graph that grows, with sets of nodes as bit masks."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from operator import or_

from polyopt.model.analysis.pairs import bits


class Reachability:
    def __init__(self, count: int) -> None:
        self._reached = [1 << n for n in range(count)]

    def has(self, source: int, sinks: int) -> bool:
        return not sinks & ~self._reached[source]

    def add(self, source: int, sinks: int) -> None:
        if new := sinks & ~self._reached[source]:
            onward, bit = reduce(or_, (self._reached[n] for n in bits(new))), 1 << source
            self._reached = [mask | onward if mask & bit else mask for mask in self._reached]

    def components(self) -> list[list[int]]:
        """The strongly connected components, in topological order, and otherwise lowest first."""
        members: dict[int, list[int]] = defaultdict(list)  # nodes of one component reach the same nodes
        for n, mask in enumerate(self._reached):
            members[mask].append(n)
        later = {nodes[0]: mask & ~sum(1 << n for n in nodes) for mask, nodes in members.items()}
        found = []
        while later:
            waiting = reduce(or_, later.values())
            ready = next(n for n in later if not waiting >> n & 1)
            found.append(members[self._reached[ready]])
            del later[ready]
        return found
