"""Pointers that trade their arrays in each iteration, as the two grids of a stencil do.

They come back to where they began after a few iterations. The loop's variable then says where each points,
and each arrangement gets code of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from polyopt.frontends.c import derived, values
from polyopt.frontends.c.branches import Branches
from polyopt.frontends.c.structured import Loop
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.frontends.c.values import Value
from polyopt.model.expr import Const, Expr, const, op

Arrangement = dict[Variable, Value]  # of the pointers and their parts
_LONGEST_CYCLE = 4


def arrangements(
    lower: Branches, loop: Loop, written: set[Variable], live: set[Variable]
) -> list[Arrangement]:
    """One for each iteration of the cycle, or none. `live` are the variables that one reads first."""
    known = lower.bindings.known
    pointers = [each for each in written & live if each.is_pointer and derived.parts(each)[0] in written]
    if len(pointers) < 2 or not all(_is_settled(known.get(derived.parts(each)[0])) for each in pointers):
        return []
    variables = [each for pointer in pointers for each in (pointer, *derived.parts(pointer))]
    found = [{each: known[each] for each in variables if each in known}]
    while len(found) <= _LONGEST_CYCLE:
        with lower.trial():
            lower.bindings.forget(written)
            lower.bindings.known |= found[-1]
            if not lower.block(loop.body):
                lower.block(loop.step)
            after = {each: lower.bindings.known.get(each) for each in found[0]}
        following = {
            v: value for v, value in after.items() if value and lower.builder.is_in_scope(value.expr)
        }
        if len(following) < len(after) or not lower.flow.written(*loop.tests).isdisjoint(pointers):
            break
        if all(values.are_equal(value, found[0][each]) for each, value in following.items()):
            return found
        found.append(following)
    return []


def _is_settled(number: Value | None) -> bool:
    return number is not None and isinstance(number.exact, Const)


def in_each(
    lower: Branches, cycle: Sequence[Arrangement], done: Expr, run: Callable[[], object], node: Node
) -> None:
    """Lowers an iteration for each arrangement. `done` counts those before it."""

    def from_phase(phase: int) -> None:
        def here() -> None:
            lower.bindings.known |= cycle[phase] if cycle else {}
            run()

        if phase + 1 >= len(cycle):
            here()
        else:
            lower.if_else(_is_phase(done, phase, cycle), here, partial(from_phase, phase + 1), node)

    from_phase(0)


def after(cycle: Sequence[Arrangement], done: Expr) -> Arrangement:
    """Where they point once so many iterations have run."""
    result = dict(cycle[-1]) if cycle else {}
    for phase, arrangement in reversed(list(enumerate(cycle[:-1]))):
        for variable, value in arrangement.items():
            if not values.are_equal(value, result[variable]):
                result[variable] = values.chosen(_is_phase(done, phase, cycle), value, result[variable], True)
    return result


def _is_phase(done: Expr, phase: int, cycle: Sequence[Arrangement]) -> Expr:
    return op("eq", done % len(cycle), const(phase))
