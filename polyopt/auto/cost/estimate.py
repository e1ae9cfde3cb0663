"""Puts the cost of the core, of memory and of the threads together."""

from __future__ import annotations

import enum
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

from polyopt.auto.cost.core import core_cost, least_cycles
from polyopt.auto.cost.memory import BANDWIDTHS, USABLE, footprint, memory_cycles, touched_bytes
from polyopt.auto.cost.trips import trips
from polyopt.auto.plan import Plan
from polyopt.model.tree import Loop, LoopKind

FORK_AND_JOIN = 3000  # cycles
OVERLAP = 0.7  # how much of the shorter of computing and fetching is hidden behind the longer


class Limit(enum.Enum):
    """What holds a schedule up, with what is said of one that it holds up less."""

    THROUGHPUT = "needs fewer instructions"
    LATENCY = "waits less for earlier results"
    MEMORY = "waits less for memory"
    THREADS = "keeps more cores busy"


@dataclass(frozen=True)
class Cost:
    due: Mapping[Limit, float]  # the cycles that each limit adds to those before it
    least: float  # that any order could take

    @property
    def cycles(self) -> float:
        return max(sum(self.due.values()), 1)


def estimate(plan: Plan, names: Collection[str], depth: int, cores: int) -> Cost:
    """For some statements, whose loops from `depth` inwards may use so many cores."""
    paths = plan.nest.paths
    names = [name for name in names if len(paths[name]) > depth and name not in plan.nest.rare]
    memory: Counter[str] = Counter()
    for root in dict.fromkeys(paths[name][depth] for name in names):
        memory += memory_cycles(plan, root)
    bodies: dict[Loop | None, list[str]] = defaultdict(list)
    costs = {name: core_cost(plan, name) for name in names}
    counts = {name: trips(plan, name).instances for name in names}
    for name in names:
        bodies[costs[name].loop].append(name)
    due = dict.fromkeys(Limit, 0.0)
    for body in bodies.values():
        throughput = sum(costs[name].throughput * counts[name] for name in body)
        core = max(throughput, *(costs[name].latency * counts[name] for name in body))
        fetching = sum(memory[name] for name in body)
        serial = core + fetching - OVERLAP * min(core, fetching)
        total = _on_threads(plan, max(body, key=counts.__getitem__), serial, depth, cores)
        steps = 0, throughput / cores, core / cores, serial / cores, total
        for limit, (before, after) in zip(Limit, pairwise(steps), strict=True):
            due[limit] += after - before
    computing = sum(least_cycles(plan, plan.statement(name)) * counts[name] for name in names)
    return Cost(due, max(computing, _fetched_once(plan, names, depth)) / cores)


def _on_threads(plan: Plan, name: str, serial: float, depth: int, cores: int) -> float:
    """A call leaves out the threads where they would not pay."""
    counted = trips(plan, name)
    shared = [
        n for n, level in enumerate(counted.levels) if level.loop.kind is LoopKind.PARALLEL and n >= depth
    ]
    if not shared or cores == 1:
        return serial
    tasks = math.prod(counted.levels[n].trips for n in shared)
    # The waves of a wavefront differ in length, so their last rounds are half full on average.
    rounds = (
        math.ceil(tasks / cores) if float(tasks).is_integer() else max(tasks / cores + 0.5 - 0.5 / cores, 1)
    )
    forks = math.prod(level.trips for level in counted.levels[: shared[0]])
    # Each thread clears a copy of what the loop accumulates, and the copies are merged.
    statement, spans = plan.statement(name), counted.spans(shared[0])
    copied = (t for t in statement.targets if counted.levels[shared[0]].iterator not in t.variables)
    copying = 3 * sum(touched_bytes(plan, t, spans) for t in copied if statement.reduction) / BANDWIDTHS[1]
    return min(serial, serial * rounds / tasks + forks * (FORK_AND_JOIN + copying))


def _fetched_once(plan: Plan, names: list[str], depth: int) -> float:
    target = plan.target
    size = footprint(plan, names, depth)
    caches = target.l1_bytes, target.l2_bytes, target.l3_bytes // 2
    cycles = sum(size / rate for cache, rate in zip(caches, BANDWIDTHS, strict=True) if size > USABLE * cache)
    return cycles * min((trips(plan, name).executions(depth) for name in names), default=0)
