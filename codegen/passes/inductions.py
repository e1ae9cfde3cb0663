"""The scalars that a `While` steps by a constant, and the counted loop that they may make of it.

while j >= 0 and a[j] > v:              for t in range(j, -1, -1):
    a[j + 1] = a[j]             ->          if not a[t] > v:  break
    j -= 1                                  a[t + 1] = a[t];  j = t - 1
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    FALSE,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    Var,
    const,
    may_fault,
    negation,
    op,
    replace_nodes,
)

# For a comparison of a counter with a bound: the way that it must move, and how far past the bound it stops.
_ENDS = {"lt": (1, 0), "le": (1, 1), "gt": (-1, 0), "ge": (-1, -1)}
LONGEST_STEP = 16  # modest values then cannot overflow
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def always_breaks(block: ir.Block) -> bool:
    last = block[-1] if block else None
    return isinstance(last, ir.Break) or (isinstance(last, ir.Let | ir.Allocate) and always_breaks(last.body))


def inductions(body: ir.Block) -> dict[Load, Const]:
    """The integer scalars that only one assignment changes, by a constant, in the iterations that go on."""
    writes = [pair for each in _going_on(body) for pair in zip(each.targets, each.values, strict=False)]
    steps: dict[Load, Const] = {}
    for target, value in writes:
        match value.plain if isinstance(value, Raising) else value:
            case Op("add" | "sub" as name, (Load(_, ()) as cell, Const() as step)) if cell == target:
                if cell.dtype.is_integer and sum(cell == other for other, _ in writes) == 1:
                    steps[cell] = step if name == "add" else const(-step.value, step.dtype)
    return steps


def _going_on(block: ir.Block) -> Iterator[ir.Assign]:
    for node in block:
        if isinstance(node, ir.Assign):
            yield node
        for inner in ir.inner_blocks(node):
            yield from () if isinstance(node, ir.If) and always_breaks(inner) else _going_on(inner)


def as_counted(loop: ir.While, is_fixed: Callable[[Expr], bool]) -> tuple[dict[str, Expr], ir.While] | None:
    """Variables to bind first, and the loop with a stop. It is the same loop only while those are modest."""
    plain = ir.as_source_while(loop)
    if plain is None:
        return None
    condition, body = plain
    updates = [node for node in body if isinstance(node, ir.Assign) and len(node.targets) == 1]
    found = {
        cell: step
        for cell, step in inductions(body).items()
        if cell.dtype is INDEX and abs(step.value) <= LONGEST_STEP
    }
    writes = Counter(target for each in assignments(body) for target in each.targets)
    steps = {c: step for c, step in found.items() if writes[c] == 1 and any(c in u.targets for u in updates)}
    for term, rest in _first_terms(condition):
        if not isinstance(term, Op) or term.name not in _ENDS:
            continue
        for name, (cell, bound) in (term.name, term.args), (_MIRRORED[term.name], term.args[::-1]):
            step, past = _ENDS[name]
            if isinstance(cell, Load) and steps.get(cell) == const(step) and is_fixed(bound):
                firsts = {each: Var(f"{loop.variable}${each.array}") for each in steps}
                stop, counter = Var(f"{loop.variable}$stop"), Var(loop.variable)
                done = (counter - firsts[cell]) * step
                values = {
                    each: counter if each == cell else firsts[each] + done * steps[each] for each in steps
                }
                tests = (ir.If(negation(rest), (ir.Break(),)),) if rest else ()
                lets: dict[str, Expr] = {first.name: each for each, first in firsts.items()}
                body = _in_closed_form((*tests, *body), values, steps)
                return lets | {stop.name: bound + past}, ir.While(
                    loop.variable, firsts[cell], stop, step, body
                )
    return None


def _first_terms(condition: Expr) -> Iterator[tuple[Expr, Expr | None]]:
    """Each term that is tested whatever the others give, and what is left without it."""
    match condition:
        case Select(first, second, otherwise) if otherwise == FALSE:
            for term, rest in _first_terms(first):
                yield term, Select(rest, second, FALSE) if rest else second
        case Op("and", (left, right)) if not may_fault(condition):
            for one, other in (left, right), (right, left):
                yield from (
                    (term, op("and", rest, other) if rest else other) for term, rest in _first_terms(one)
                )
        case _:
            yield condition, None


def _in_closed_form(block: ir.Block, values: dict[Load, Expr], steps: Mapping[Load, Expr]) -> ir.Block:
    result: list[ir.Stmt] = []
    for node in block:
        if isinstance(node, ir.Assign) and isinstance(cell := node.targets[0], Load) and cell in steps:
            values[cell] += steps[cell]
            result.append(replace(node, values=(values[cell],)))
        else:
            result += ir.map_expressions((node,), lambda expr: replace_nodes(expr, values))
    return tuple(result)
