"""Keeps in 64 bits the integers that count under a condition and serve as subscripts, as in `y[count++]`.

Signed overflow is taken not to happen in a subscript. Such a counter then needs no conversion at each use,
and the passes for filters and merges know it for what it is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import COMPARISONS, Cast, Checked, Const, Expr, Load, Op, cast, op, rewrite, walk
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement


def with_wide_counters(program: Program) -> Program:
    pairs = [pair for each in program.statements for pair in zip(each.targets, each.values, strict=True)]
    copies = {(target, value) for target, value in pairs if isinstance(value, Load)}  # `k++` makes one
    steps = [(target, _stepped(value)) for target, value in pairs if _stepped(value) != value]
    counted = {(counter, old) for counter, old in steps if counter == old or (old, counter) in copies}
    nodes = walk(*(expr for each in program.statements for expr in each.expressions)) if counted else ()
    subscripts = (node.index for node in nodes if isinstance(node, Checked))
    used = {
        _stepped(node.value) for node in walk(*subscripts) if isinstance(node, Cast) and node.dtype is INDEX
    }
    wide = {
        each: Load(each.array, (), INDEX)
        for pair in counted
        for each in pair
        if not used.isdisjoint(pair)
        and isinstance(each, Load)
        and not any(part.children for part in pair)
        and each.dtype in (DType.INT32, DType.UINT64)
        if program.arrays[each.array].role is Role.TEMPORARY
    }
    if not wide:
        return program
    narrowed: dict[Expr, Expr] = {Cast(new, old.dtype): new for old, new in wide.items()}

    def widened(value: Expr) -> Expr:
        if value in narrowed:
            return narrowed[value]
        if isinstance(value, Op) and _stepped(value) in narrowed:
            return op(value.name, *map(widened, value.args))
        return cast(value, INDEX)

    def rule(node: Expr) -> Expr:
        match node:
            case Load() if node in wide:
                return Cast(wide[node], node.dtype)
            case Cast(value) if node.dtype is INDEX and value.dtype.is_integer:
                return widened(value)
            case Op(name, args) if name in COMPARISONS and args[0].dtype is DType.INT32:
                return op(name, *map(widened, args)) if any(each in narrowed for each in args) else node
        return node

    def rewritten(statement: Statement) -> Statement:
        values = [rewrite(each, rule) for each in statement.values]
        return replace(
            statement,
            targets=tuple(wide.get(each) or _with_subscripts(each, rule) for each in statement.targets),
            values=tuple(
                widened(v) if t in wide else v for t, v in zip(statement.targets, values, strict=True)
            ),
            guard=rewrite(statement.guard, rule),
        )

    arrays = {each.array: replace(program.arrays[each.array], dtype=INDEX) for each in wide}
    statements = tuple(map(rewritten, program.statements))
    return replace(program, arrays={**program.arrays, **arrays}, statements=statements)


def _with_subscripts(element: Load, rule: Callable[[Expr], Expr]) -> Load:
    return element.with_children(tuple(rewrite(index, rule) for index in element.indices))


def _stepped(value: Expr) -> Expr:
    """What a constant is added to."""
    while isinstance(value, Op) and value.name in ("add", "sub") and isinstance(value.args[1], Const):
        value = value.args[0]
    return value
