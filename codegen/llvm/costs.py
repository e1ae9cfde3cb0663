"""Upper bounds on the operations of machine IR, and the loops that have none, which `polls` counts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from polyopt.codegen import ir
from polyopt.model.expr import SLOW_OPERATIONS, Const, Expr, Load, Op, loads, walk
from polyopt.model.linear import linear, step_along

Loop = ir.For | ir.While

MOST_UNCOUNTED = 2**16  # operations in a loop that counts as straight-line code
_FUNCTION_COST, _CALL_COST = 16, 256
_LIGHT_ELEMENT = 40  # operations
_TILE_ROWS, _TILE_BYTES = 3, 384  # the least in a register tile
_MOST_CASES = 48  # of the `min`s and `max`s in a loop's bounds


class Costs:
    def __init__(self) -> None:
        self._known: dict[int, tuple[ir.Stmt, int, int | None]] = {}

    def of(self, block: ir.Block) -> int:
        """With one iteration of each open-ended loop."""
        return sum(map(self._of_node, block))

    def iteration(self, loop: Loop) -> int:
        return self._measured(loop)[0]

    def is_open_ended(self, node: ir.Stmt) -> bool:
        """Whether it is a loop that may run for long."""
        return isinstance(node, Loop) and self._measured(node)[1] is None

    def is_light_row(self, loop: Loop) -> bool:
        """Whether it does a little to each element of an array, whose length then bounds its time."""
        if self.iteration(loop) > _LIGHT_ELEMENT * abs(loop.step):
            return False
        elements = loads(*ir.expressions(node for node in loop.body if not isinstance(node, ir.Prefetch)))
        return any(step_along(index, loop.variable) for element in elements for index in element.indices)

    def is_register_tile(self, loop: Loop) -> bool:
        """Whether it accumulates in many vector registers, which a call would spill, along an array."""
        is_updated: dict[Expr, bool] = {}
        for node in (node for node in ir.nodes(loop.body) if isinstance(node, ir.Assign)):
            for target, value in zip(node.targets, node.values, strict=False):
                if isinstance(target, ir.Register) and target.lanes > 1:
                    is_updated[target] = is_updated.get(target, True) and target in walk(value)
        sizes = [each.lanes * each.dtype.itemsize for each in is_updated if is_updated[each]]
        instructions = sum(isinstance(node, ir.Call) and node.is_instruction for node in ir.nodes(loop.body))
        is_large = instructions >= _TILE_ROWS or (len(sizes) >= _TILE_ROWS and sum(sizes) >= _TILE_BYTES)
        if not isinstance(loop, ir.For) or not is_large:
            return False
        elements = loads(*ir.expressions(loop.body))
        return any(step_along(index, loop.variable) for element in elements for index in element.indices)

    def has_open_ended(self, block: ir.Block) -> bool:
        return any(map(self.is_open_ended, ir.nodes(block)))

    def fixed_rows(self, block: ir.Block, varying: set[str]) -> Iterator[ir.For]:
        """The open-ended light rows that the block has alike for all values of these variables."""
        for node in block:
            if ir.is_parallel(node) or not self.has_open_ended((node,)):
                continue
            if all(_is_fixed(expr, varying) for expr in ir.own_expressions(node)):
                if isinstance(node, ir.If | ir.Allocate):
                    yield from (
                        row for inner in ir.inner_blocks(node) for row in self.fixed_rows(inner, varying)
                    )
                elif (
                    isinstance(node, ir.For)
                    and self.is_light_row(node)
                    and not self.has_open_ended(node.body)
                ):
                    yield node

    def _of_node(self, node: ir.Stmt) -> int:
        own = 1 + sum(map(_cost, walk(*ir.own_expressions(node))))
        if isinstance(node, Loop):
            each, trips = self._measured(node)
            return own + each * (trips or 1)
        inside = max(map(self.of, ir.inner_blocks(node)), default=0)
        return own + inside + _CALL_COST * (isinstance(node, ir.Call) and not node.is_instruction)

    def _measured(self, loop: Loop) -> tuple[int, int | None]:
        """The cost of an iteration, and the most iterations unless the loop is open-ended."""
        if id(loop) not in self._known:  # hashing a node would walk all of it
            each, trips = 1 + self.of(loop.body), _most_trips(loop)
            self._known[id(loop)] = loop, each, int(trips) if each * trips <= MOST_UNCOUNTED else None
        return self._known[id(loop)][1:]


def _cost(node: Expr) -> int:
    if isinstance(node, ir.Inline) or (isinstance(node, Op) and node.name in SLOW_OPERATIONS):
        return _FUNCTION_COST
    return int(isinstance(node, Op | Load))


def _is_fixed(expr: Expr, varying: set[str]) -> bool:
    is_plain = not any(isinstance(node, Load | ir.Register | ir.Check) for node in walk(expr))
    return is_plain and expr.variables.isdisjoint(varying)


def _most_trips(loop: Loop) -> float:
    if loop.stop is None:
        return math.inf
    if isinstance(loop, ir.For) and loop.window:
        return (loop.window[1] - loop.window[0]) // abs(loop.step) + 1
    span = linear(loop.stop - loop.start if loop.step > 0 else loop.start - loop.stop)
    most = _upper_bound(span.terms, span.constant, iter(range(_MOST_CASES)))
    return most if most == math.inf else max(math.ceil(most / abs(loop.step)), 0)


def _upper_bound(terms: Mapping[Expr, float], constant: float, budget: Iterator[int]) -> float:
    """Of a linear form, whatever its variables are, as for `n - n // 8 * 8` or `min(n, i + 32) - i`."""
    if not terms:
        return constant
    atom = max(terms, key=lambda term: term.size)
    factor = terms[atom]

    def replaced(value: Expr, scale: float, error: float = 0) -> float:
        form, new = linear(value), {term: c for term, c in terms.items() if term is not atom}
        for term, c in form.terms.items():
            new[term] = new.get(term, 0) + c * scale
        rest = constant + form.constant * scale + error
        return _upper_bound({term: c for term, c in new.items() if c}, rest, budget)

    match atom:
        case Op("floordiv", (value, Const(divisor))) if divisor > 0:
            return replaced(value, factor / divisor, max(-factor, 0) * (divisor - 1) / divisor)
        case Op("mod", (_, Const(divisor) as period)) if divisor > 0:
            return replaced(period - 1, max(factor, 0))
        case Op("min" | "max" as name, (left, right)) if next(budget, None) is not None:
            first = replaced(left, factor)
            if (name == "min") == (factor > 0):
                return min(first, replaced(right, factor))
            return first if first == math.inf else max(first, replaced(right, factor))
    return math.inf
