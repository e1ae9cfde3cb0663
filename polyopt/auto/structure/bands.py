"""Writes a schedule tree as an `affine` step, for orders that no simpler primitive gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from polyopt.auto.analysis.strides import position
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.expr import Const, Expr, Op, Var
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node


def reordered(
    plan: Plan, old: Loop, new: Node, wanted: Sequence[str] = (), values: Mapping[Loop, Expr] | None = None
) -> list[Loop]:
    """Run the statements of a loop in the order of another tree. Returns the `wanted` loops, or else all.

    It does nothing if that is illegal, or if one of them is constant, since `affine` then makes no loop.
    `values` spells the positions of some loops, which isl would take apart if they had a min or a max.
    """
    for outer in reversed(plan.nest.outer_loops(old)):
        new = outer.around(new)
    maps = [_map_text(plan, name, time, values or {}) for name, time in _times(new, ())]

    def steps() -> list[Loop]:
        made = {loop.name: loop for loop in reversed(plan.affine(f"{{ {'; '.join(maps)} }}") or ())}
        return [made[name] for name in wanted or made] if made.keys() >= set(wanted) else []

    return plan.all_or_nothing(steps)


def _times(node: Node, outer: tuple[Loop | int, ...]) -> Iterator[tuple[str, tuple[Loop | int, ...]]]:
    if isinstance(node, tree.Leaf):
        yield node.statement, outer
    elif isinstance(node, Loop):
        yield from _times(node.body, (*outer, node))
    else:
        for place, child in enumerate(node.children):
            yield from _times(child, (*outer, place))


def _map_text(plan: Plan, name: str, time: tuple[Loop | int, ...], spelled: Mapping[Loop, Expr]) -> str:
    statement = plan.statement(name)
    labels = {step.name for step in time if isinstance(step, Loop)}
    # An iterator that gives its name to a loop with another value is primed, to keep the two apart.
    values = {
        step: spelled.get(step) or position(plan, step, statement) for step in time if isinstance(step, Loop)
    }
    plain = {loop.name for loop, value in values.items() if value == Var(loop.name)}
    spelling = {i: isl_name(i) + "'" * (i in labels - plain) for i in statement.iterators}

    def coordinate(step: Loop | int) -> str:
        if isinstance(step, int):
            return str(step)
        text = _text(simplify(-values[step] if step.descending else values[step]), spelling)
        return text if step.name in plain else f"{isl_name(step.name)} = {text}"

    return f"{isl_name(name)}[{', '.join(spelling.values())}] -> [{', '.join(map(coordinate, time))}]"


def iterator_map(statement: Statement, new: Mapping[str, Expr]) -> str:
    """A statement's part of a `reindex` step."""
    spelling = {name: isl_name(name) for name in statement.iterators}
    values = (
        spelling.get(name) or f"{isl_name(name)} = {_text(value, spelling)}" for name, value in new.items()
    )
    return f"{isl_name(statement.name)}[{', '.join(spelling.values())}] -> [{', '.join(values)}]"


def can_be_spelled(value: Expr) -> bool:
    """Whether an affine expression has only what `reordered` can write."""
    return all(
        isinstance(atom, Var)
        or (
            isinstance(atom, Op)
            and (atom.name in ("min", "max") or (atom.name in ("floordiv", "mod") and _has_divisor(atom)))
            and all(map(can_be_spelled, atom.args))
        )
        for atom in linear(value).terms
    )


def _has_divisor(division: Op) -> bool:
    return isinstance(division.args[1], Const) and division.args[1].value > 0


def _text(expr: Expr, spelling: dict[str, str]) -> str:
    def atom_text(atom: Expr) -> str:
        if isinstance(atom, Var):
            return spelling.get(atom.name) or isl_name(atom.name)
        if isinstance(atom, Op) and atom.name in ("min", "max"):
            return f"{atom.name}({', '.join(_text(arg, spelling) for arg in atom.args)})"
        assert isinstance(atom, Op) and atom.name in ("floordiv", "mod") and isinstance(atom.args[1], Const)
        value, divisor = _text(atom.args[0], spelling), atom.args[1].value
        value = value if isinstance(atom.args[0], Var) else f"({value})"
        return f"floor({value}/{divisor})" if atom.name == "floordiv" else f"({value} mod {divisor})"

    form = linear(expr)
    terms = [f"{'' if abs(c) == 1 else f'{abs(c)}*'}{atom_text(atom)}" for atom, c in form.terms.items()]
    signed = [f"{'-' if c < 0 else '+'} {term}" for term, c in zip(terms, form.terms.values(), strict=True)]
    signed += (
        [f"{'-' if form.constant < 0 else '+'} {abs(form.constant)}"] if form.constant or not terms else []
    )
    text = " ".join(signed)
    return text[2:] if text.startswith("+") else f"-{text[2:]}"
