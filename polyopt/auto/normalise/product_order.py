"""Chooses the order in which to multiply out a chain of products, by dynamic programming over its subsets."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import combinations

from polyopt.auto.plan import Plan
from polyopt.model.expr import Expr, loads, substitute
from polyopt.schedule.data.chains import Chain, Link, find_chain, item_of
from polyopt.schedule.data.reassociate import Grouping
from polyopt.schedule.data.staging import Place

LONG_LOOP = 1000  # iterations, where nothing is known
ELEMENT_COST = 8  # in multiplications: to store an element of a partial product, test it and read it
UNTILED_COST = 4  # of a multiplication whose operands are not reused in registers
LEAST_GAIN = 2


def order_products(plan: Plan) -> None:
    done: set[str] = set()
    for statement in reversed(plan.nest.program.statements):
        if statement.name in done or item_of(statement) is None or not plan.nest.may_reorder(statement):
            continue
        path = plan.nest.paths[statement.name]
        chains = (find_chain(Place(plan.nest, path[:depth]), statement) for depth in range(len(path)))
        chain = next((chain for chain in chains if chain and chain.has_fixed_operands), None)
        if chain is None or len(chain.loops) < 2:
            continue
        done.update(each.name for each in chain.statements)
        # The order of three matrices depends on their sizes. Any other gain shows in the count of loops.
        has_choice = (
            len(chain.loops) - len(chain.kept) > 1
            and sum(map(bool, map(chain.indices_of, chain.factors))) > 2
        )
        if not has_choice and _better_grouping(chain, dict.fromkeys(chain.loops, LONG_LOOP)) is None:
            continue
        extents = {
            index: plan.typical(loop) or plan.extent(loop) or LONG_LOOP for index, loop in chain.loops.items()
        }
        grouping = _better_grouping(chain, extents)
        if grouping is not None and plan.reassociate(statement.name, grouping, *chain.place.loops[-1:]):
            how = f"its factors are multiplied as {grouping}" if grouping else "its sum is found only once"
            plan.explain(f"{statement.name}: {how}, which is less work")


def _better_grouping(chain: Chain, extents: Mapping[str, int]) -> Grouping | None:
    """The cheapest, if it clearly beats the source. No part may be larger than what the source holds."""

    def count(indices: Collection[str]) -> int:
        return math.prod(extents.get(index, 1) for index in indices)

    def indices_in(*exprs: Expr) -> frozenset[str]:
        return frozenset().union(*map(chain.indices_of, exprs))

    targets = (substitute(link.statement.targets[0], link.values) for link in chain.links)
    largest = max(count(indices_in(each)) for each in (*chain.factors, *targets))

    def work(operands: Sequence[frozenset[str]], kept: frozenset[str]) -> int:
        reused = (one & kept for one in operands if not one <= kept)
        is_tiled = any(one - other and other - one for one, other in combinations(reused, 2))
        return count(kept.union(*operands)) * (1 if is_tiled else UNTILED_COST)

    def work_as_written(link: Link) -> int:
        statement = link.statement
        target, *reads = (substitute(e, link.values) for e in (*statement.targets, *loads(*statement.values)))
        return work([*map(indices_in, reads)], indices_in(target))

    @cache
    def best(numbers: frozenset[int]) -> tuple[float, Grouping]:
        kept = chain.needed_outside(numbers)
        first, *others = sorted(numbers)
        if not others:
            used = chain.indices_of(chain.factors[first])
            return (0 if used == kept else work([used], kept) + ELEMENT_COST * count(kept)), first
        options = []
        for size in range(len(others)):
            for chosen in combinations(others, size):
                left = frozenset({first, *chosen})
                (one, of_left), (other, of_right) = best(left), best(numbers - left)
                sides = [chain.needed_outside(side) for side in (left, numbers - left)]
                options.append((one + other + work(sides, kept), (of_left, of_right)))
        cost, grouping = min(options, key=lambda option: option[0])
        return cost + ELEMENT_COST * count(kept) if count(kept) <= largest else math.inf, grouping

    cost, grouping = best(frozenset(range(len(chain.factors))))
    return grouping if LEAST_GAIN * cost < sum(map(work_as_written, chain.links)) else None
