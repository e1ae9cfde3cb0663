"""Sums of products of narrow integers: the roles of their loops, and the instruction that suits them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from polyopt.auto.analysis.strides import free_loops, stride
from polyopt.auto.plan import Plan
from polyopt.model.expr import Load, loads
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.integer_factors import Factor, IntegerProduct, Narrowed, integer_product
from polyopt.schedule.data.narrow_product import PARTIAL
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.tensorize.dot_instructions import Dot, dots_of

TYPICAL_EXTENT = 1000
# A sum that is wider than int32 goes in blocks of so many terms. A power of two would make rows collide.
BLOCK_TERMS = 4096 + 256


@dataclass(frozen=True)
class Side:
    """A factor, and the loops over the result that only it varies with, outermost first."""

    number: int  # in the product
    factor: Factor
    loops: tuple[Loop, ...]


@dataclass(frozen=True)
class Roles:
    statement: Statement
    product: IntegerProduct
    iterators: dict[Loop, str]
    sums: tuple[Loop, ...]  # the last is the one that the instruction runs along
    sides: tuple[Side, Side]

    @property
    def is_wide(self) -> bool:
        return self.product.target.dtype.bits > PARTIAL.bits


@dataclass(frozen=True)
class Choice:
    """An instruction, and each side as its operand."""

    dot: Dot
    sides: tuple[Side, Side]
    operands: tuple[Narrowed, Narrowed]

    @property
    def dtypes(self) -> list[str]:
        """In the order of the statement's factors."""
        return [dtype.value for dtype in self.dot.dtypes][:: -1 if self.sides[0].number else 1]


def length(plan: Plan, handle: Loop) -> int:
    """How many iterations to expect."""
    loop = plan.loop(handle)
    return plan.extent(loop) or plan.typical(loop) or TYPICAL_EXTENT


def bound(plan: Plan, handle: Loop) -> float:
    """On the iterations at all sizes, and not only at those to tune for."""
    return most_iterations(plan.nest, plan.loop(handle)) or math.inf


def find_roles(plan: Plan, name: str, depth: int) -> Roles | None:
    """The statement's loops from `depth` inwards, if it sums products of narrow integers."""
    statement = plan.statement(name)
    if not plan.options.tile:
        return None
    if statement.reduction is None or not statement.targets[0].dtype.is_integer:
        return None
    product = plan.nest.memory.recall(
        "integer product", (statement,), lambda: integer_product(plan.nest.program, statement)
    )
    if product is None:
        return None
    free = free_loops(plan, name, depth)
    if any(loop not in free and plan.extent(loop) != 1 for loop in plan.nest.paths[name][depth:]):
        return None
    moving = [frozenset().union(*(term.value.variables for term in f.moving)) for f in product.factors]
    sums = [loop for loop, iterator in free.items() if iterator in product.factors[0].summed]
    if not sums or not all(free[loop] in each for loop in sums for each in moving):
        return None
    sums.sort(key=lambda loop: (plan.extent(loop) is None, plan.extent(loop)))
    left, right = (
        Side(n, factor, tuple(x for x, i in free.items() if i in moving[n] and i not in moving[1 - n]))
        for n, factor in enumerate(product.factors)
    )
    return Roles(statement, product, free, tuple(sums), (left, right))


def lies_along(plan: Plan, side: Side, iterator: str) -> bool:
    """Whether what the factor reads for consecutive values of the iterator is adjacent."""
    return all(
        stride(plan, element, iterator) <= 1 for element in loads(*(t.value for t in side.factor.moving))
    )


def is_in_place(plan: Plan, roles: Roles, side: Side, operand: Narrowed) -> bool:
    """Whether lanes along the sum can load the operand as it is."""
    return isinstance(operand.value, Load) and lies_along(plan, side, roles.iterators[roles.sums[-1]])


def choose_instruction(plan: Plan, roles: Roles, sides: tuple[Side, Side], broadcasts: bool) -> Choice | None:
    """The one with the most terms, and then the fewest offsets to make good.

    Without a broadcast, the first side is read where it lies, so it must be an array of the right type.
    """
    choices = []
    *outer, inner = (bound(plan, loop) for loop in roles.sums)
    most_terms = math.prod(outer) * min(inner, BLOCK_TERMS)
    for dot in dots_of(plan.target, broadcasts):
        first, second = (side.factor.narrowed(dtype) for side, dtype in zip(sides, dot.dtypes, strict=True))
        if first is None or second is None:
            continue
        # A copy pays only if several rows use it.
        is_usable = bool(sides[0].loops) or is_in_place(plan, roles, sides[1], second)
        if not broadcasts and not (is_usable and is_in_place(plan, roles, sides[0], first)):
            continue
        if not roles.is_wide or most_terms * first.magnitude * second.magnitude <= PARTIAL.highest:
            choices.append(Choice(dot, sides, (first, second)))

    def cost(choice: Choice) -> tuple[int, ...]:
        second = choice.operands[1]
        offsets = sum(operand.offset is not None for operand in choice.operands)
        if broadcasts:
            return -choice.dot.terms, offsets
        # An offset of the second side takes another pass over the first.
        return second.offset is not None, not isinstance(second.value, Load), -choice.dot.terms

    return min(choices, key=cost, default=None)
