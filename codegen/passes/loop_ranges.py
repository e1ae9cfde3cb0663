"""What the passes share about the iterations of a loop."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from polyopt.codegen import ir
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Guarded,
    Load,
    Op,
    Raising,
    Var,
    all_of,
    const,
    may_fault,
    op,
    operands,
    replace_nodes,
    rewrite,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, Ranges, interval, linear, simplify, step_along
from polyopt.model.tree import LoopKind

LARGEST_OFFSET = 2**56


def trip_count(loop: ir.For) -> Expr:
    span = (loop.stop - loop.start) * (1 if loop.step > 0 else -1)
    return simplify(op("max", (span + (abs(loop.step) - 1)) // abs(loop.step), ZERO))


def has_iterations(loop: ir.For | ir.While) -> Expr:
    if loop.stop is None:
        return TRUE
    return simplify(op("lt" if loop.step > 0 else "gt", loop.start, loop.stop))


def within(loop: ir.For, value: Expr) -> Expr:
    """Whether `value` lies between the loop's bounds, as one comparison for each term of a min or max."""
    if loop.step > 0:
        after = [op("ge", value, bound) for bound in operands(loop.start, "max")]
        return all_of(*after, *(op("lt", value, bound) for bound in operands(loop.stop, "min")))
    after = [op("le", value, bound) for bound in operands(loop.start, "min")]
    return all_of(*after, *(op("gt", value, bound) for bound in operands(loop.stop, "max")))


def slack(condition: Expr, variables: Collection[str] = ()) -> Linear | None:
    """A form that is at least zero exactly when an inequality between indices holds.

    If the `variables` stand in one division by a constant, that is multiplied out. Passes rearrange the form
    and test it early, so there is none if that could overflow or stop the kernel.
    """
    if not isinstance(condition, Op) or condition.name not in ("lt", "le", "gt", "ge"):
        return None
    left, right = condition.args
    if left.dtype is not INDEX or depends_on_data(condition) or may_fault(condition):
        return None
    if any(isinstance(node, Const) and abs(node.value) > LARGEST_OFFSET for node in walk(condition)):
        return None
    difference = linear(left - right if condition.name[0] == "g" else right - left)
    form = difference - Linear({}, int(condition.name[1] == "t"))
    match [atom for atom in form.terms if not isinstance(atom, Var) and atom.variables & set(variables)]:
        case [Op("floordiv", (value, Const(divisor))) as quotient] if abs(form.terms[quotient]) == 1:
            rest = form.without(quotient) * int(divisor)
            if form.terms[quotient] > 0:
                return rest + linear(value)
            return rest - linear(value) + Linear({}, divisor - 1)
    return form


def depends_on_data(expr: Expr) -> bool:
    return any(isinstance(node, Load | ir.Register) for node in walk(expr))


def is_positive(expr: Expr) -> bool:
    """Whether it is known to be, provided that nothing overflows."""
    if isinstance(expr, Const):
        return bool(expr.value > 0)
    return expr.dtype is INDEX and interval(expr, {ir.THREADS: (1, math.inf)})[0] > 0


def is_affine(element: Load) -> bool:
    inside = walk(*element.indices)
    return not any(isinstance(node, Load | ir.Register | Checked | Guarded | Raising) for node in inside)


def is_straight_line(node: ir.Stmt) -> bool:
    """Whether it is a loop that becomes straight-line code: unrolled in full, or a single vector."""
    if not isinstance(node, ir.For):
        return False
    return node.kind is LoopKind.UNROLLED or (node.kind is LoopKind.VECTOR and _fits_window(node))


def _fits_window(loop: ir.For) -> bool:
    return abs(loop.step) == 1 and loop.window is not None and loop.window[1] - loop.window[0] < loop.width


def with_constant_bounds(loop: ir.For) -> ir.For:
    """A straight-line loop over its whole width, whose body skips the iterations that it did not have."""
    variable = Var(loop.variable)
    if loop.window and _fits_window(loop):
        low, high = loop.window
        first, last = (low, high) if loop.step > 0 else (high, low)
        body = guarded(simplify(within(loop, variable), {variable: loop.window}), loop.body)
        return replace(loop, start=const(first), stop=const(last + loop.step), body=body)
    value = loop.start + variable * loop.step
    window = (0, loop.width - 1)
    inside = simplify(within(loop, value), {variable: window})
    body = guarded(inside, with_values(loop.body, {loop.variable: value}))
    return replace(loop, start=ZERO, stop=const(loop.width), step=1, window=window, body=body)


def guarded(condition: Expr, then: ir.Block, otherwise: ir.Block = ()) -> ir.Block:
    if condition in (TRUE, FALSE):
        return then if condition == TRUE else otherwise
    return (ir.If(condition, then, otherwise),) if then or otherwise else ()


def binding(variable: str, value: Expr, body: ir.Block) -> ir.Block:
    """A loop of one iteration names a value, and keeps it out of the bounds and subscripts inside it."""
    return (ir.For(variable, value, value + 1, 1, body),)


def with_values(block: ir.Block, values: Mapping[str, Expr]) -> ir.Block:
    """The block with variables replaced, and its subscripts, bounds and affine conditions simplified."""

    def tidy(node: Expr) -> Expr:
        if not isinstance(node, Load):
            return node
        return node.with_children(tuple(_simplified(index) or simplify(index) for index in node.indices))

    def rule(node: ir.Stmt) -> ir.Block:
        def change(expr: Expr) -> Expr:
            if expr.variables.isdisjoint(values):
                return expr
            expr = substitute(expr, values)
            is_index = isinstance(node, ir.For | ir.While | ir.If) and not depends_on_data(expr)
            return simplify(expr) if is_index else rewrite(expr, tidy)

        changed = ir.map_own_expressions(node, change)
        if isinstance(changed, ir.If):
            return guarded(changed.condition, changed.then, changed.otherwise)
        return (changed,)

    return ir.rewrite_nodes(block, rule)


@lru_cache(maxsize=1 << 12)  # the copies of an unrolled body share most subscripts
def _simplified(index: Expr) -> Expr | None:
    """None if it may fault, since equal tests can have different places in the source."""
    return None if may_fault(index) else simplify(index)


def varying_in(loop: ir.For | ir.While) -> set[str]:
    """The variable of the loop, those that are bound inside it, and the extents that it changes."""
    ends = (node.end for node in ir.nodes(loop.body) if isinstance(node, ir.Resize))
    extents = (ir.extent(end.array, axis).name for end in ends for axis in range(len(end.indices)))
    return {*ir.variables_bound((loop,)), *extents}


def is_fixed(element: Expr, varying: set[str]) -> bool:
    """Whether a reference is to one element for as long as only the `varying` variables change."""
    return element.variables.isdisjoint(varying) and not any(map(depends_on_data, element.children))


def assignments(block: ir.Block) -> list[ir.Assign]:
    return [node for node in ir.nodes(block) if isinstance(node, ir.Assign)]


def with_state_moved(block: ir.Block, statements: Collection[str], places: Mapping[Any, Expr]) -> ir.Block:
    """Each of the statements, and its guard, with its own targets in other places.

    Any other use of such an element runs only at times when the reduction does not, and stays as it is.
    """

    def moved(node: ir.Stmt) -> ir.Stmt:
        if isinstance(node, ir.Allocate):
            return ir.map_blocks(node, in_block)
        owners = (assign for assign in assignments((node,)) if assign.statement in statements)
        own = {target: places[target] for assign in owners for target in assign.targets if target in places}
        return ir.map_own_expressions(ir.map_blocks(node, in_block), lambda expr: replace_nodes(expr, own))

    def in_block(inner: ir.Block) -> ir.Block:
        return tuple(node if node.statements.isdisjoint(statements) else moved(node) for node in inner)

    return in_block(block)


def are_disjoint(one: Load, other: Load) -> bool:
    """Whether two references to one array are sure to have no element in common."""

    def differ(left: Expr, right: Expr) -> bool:
        # Either may be in any lane, so the right side's lanes are a variable of their own.
        vectors = [node for node in walk(left, right) if isinstance(node, ir.Lanes)]
        twins = {lanes: Var(f"$lane{lanes.count}") for lanes in vectors}
        ranges: Ranges = {
            node: (0, lanes.count - 1) for lanes, twin in twins.items() for node in (lanes, twin)
        }
        apart = left - replace_nodes(right, twins)
        low, high = interval(apart, ranges)
        period = math.gcd(*linear(apart).terms.values()) or 1
        return low > 0 or high < 0 or linear(apart).constant % period != 0

    return any(map(differ, one.indices, other.indices))


def is_monotonic(bound: Expr, variable: str) -> bool:
    if step_along(bound, variable) is not None:
        return True
    match [atom for atom in linear(bound).terms if variable in atom.variables]:
        case [Op("floordiv", (value, Const()))]:
            return is_monotonic(value, variable)
    return False
