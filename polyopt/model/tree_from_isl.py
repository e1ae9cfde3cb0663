"""A schedule tree from isl's flat form, in which a map gives each instance a tuple of times."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyopt.model.expr import Var
from polyopt.model.polyhedra.affine import OUT, user_name
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node, sequence


@dataclass(frozen=True, eq=False)
class _Time:
    """One coordinate of a statement's time."""

    value: isl.PwAff
    label: str | None  # its name in the output tuple
    constant: int | None
    iterator: tuple[str, int] | None  # the iterator that it equals, and whether with the sign 1 or -1


def tree_from_times(times: Mapping[Statement, isl.Map], taken: Collection[str] = ()) -> Node:
    """The tree that runs instances in the lexicographic order of their times.

    Each map must give exactly one time to every instance. Short tuples are padded with zeros, and statements
    with equal times run in the order given. A coordinate that is constant becomes a sequence. Any other is
    a loop, named by the output tuple or by the iterator that it equals, and not by a name that is `taken`.
    """
    depth = max((time.dim(OUT) for time in times.values()), default=0)
    rows = {statement.name: _coordinates(statement, time, depth) for statement, time in times.items()}
    return _subtree(rows, 0, frozenset(taken))


def _coordinates(statement: Statement, time: isl.Map, depth: int) -> list[_Time]:
    time = time.flatten_range()
    function = (
        time if time.is_single_valued() else time.intersect_domain(statement.domain)
    ).as_pw_multi_aff()
    zero = isl.PwAff.zero_on_domain(isl.LocalSpace.from_space(statement.domain.get_space()))
    row = []
    for n in range(time.dim(OUT)):
        value = function.get_pw_aff(n).gist(statement.domain).coalesce()
        label = user_name(time.get_dim_name(OUT, n)) if time.has_dim_name(OUT, n) else None
        row.append(_Time(value, label, _constant(value), _iterator(statement, value)))
    return row + [_Time(zero, None, 0, None)] * (depth - len(row))


def _constant(value: isl.PwAff) -> int | None:
    if not value.is_cst():
        return None
    found = {int(piece.get_constant_val().to_python()) for _, piece in value.get_pieces()} or {0}
    return found.pop() if len(found) == 1 else None


def _iterator(statement: Statement, value: isl.PwAff) -> tuple[str, int] | None:
    for name in statement.iterators:
        for sign in (1, -1):
            if statement.domain.is_subset(value.eq_set(statement.scope.value(Var(name) * sign))):
                return name, sign
    return None


def _subtree(rows: Mapping[str, Sequence[_Time]], depth: int, taken: frozenset[str]) -> Node:
    column = {name: row[depth] for name, row in rows.items() if depth < len(row)}
    if not column:
        return sequence(map(Leaf, rows))
    if all(time.constant is not None for time in column.values()):
        groups: dict[int, dict[str, Sequence[_Time]]] = {}
        for name, time in column.items():
            groups.setdefault(time.constant or 0, {})[name] = rows[name]
        return sequence(_subtree(groups[value], depth + 1, taken) for value in sorted(groups))

    varying = [time for time in column.values() if time.constant is None]
    labels = [time.label for time in varying if time.label]
    iterators = [time.iterator for time in varying if time.iterator]
    descending = not labels and len(iterators) == len(varying) and all(sign < 0 for _, sign in iterators)
    names = labels or [name for name, sign in iterators if sign > 0 or descending] or [f"c{depth}"]
    name = fresh_name(names[0], taken)
    positions = {name: time.value.neg() if descending else time.value for name, time in column.items()}
    return Loop(name, positions, _subtree(rows, depth + 1, taken | {name}), descending)
