"""The smallest example of a violation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product

import islpy as isl

from polyopt.errors import Witness
from polyopt.model.analysis.conflicts import Conflict, conflicts
from polyopt.model.body import run_of
from polyopt.model.polyhedra.affine import PARAM, SET, about_sizes_of, size_names
from polyopt.model.program import Program
from polyopt.model.statement import Statement
from polyopt.schedule.diagnostics.members import accessors
from polyopt.schedule.legality.violation import Violation
from polyopt.schedule.nest import Nest

_KINDS = {"flow": (True, False), "anti": (False, True), "output": (True, True)}  # which side writes

Makers = tuple[Statement | None, Statement | None]  # of the two accesses; see `accessors`


@dataclass(frozen=True)
class Example:
    """A point of a set, and the sizes at which it exists."""

    sizes: dict[str, int]
    point: tuple[int, ...]


def smallest_example(points: isl.Set, program: Program) -> Example:
    """The first point of a set that is not empty, at the sizes with the least sum."""
    names = size_names(points)
    points = points.flatten()
    likely = points.intersect_params(about_sizes_of(points, program.context))
    if not likely.is_empty():
        points = likely
    points = points.move_dims(SET, 0, PARAM, 0, len(names))
    variables = [f"x{n}" for n in range(points.dim(SET))]
    sizes = variables[: len(names)]
    ranked = isl.Map(
        f"{{ [{', '.join(variables)}] -> [{', '.join([' + '.join(['0', *sizes]), *variables])}] }}"
    )
    points = points.reset_tuple_id().apply(ranked)
    natural = points
    for n in range(len(sizes)):
        natural = natural.lower_bound_val(SET, n + 1, isl.Val("0"))
    try:
        least = natural.lexmin()
    except isl.Error:  # a domain that was given as text may be unbounded below
        least = natural
    point = (points if least.is_empty() else least).sample_point()
    values = [int(point.get_coordinate_val(SET, n + 1).to_python()) for n in range(len(variables))]
    found = dict(zip(names, values, strict=False))
    in_order = {name: found[name] for name in program.sizes if name in found}
    return Example(in_order | found, tuple(values[len(names) :]))


def find_witness(nest: Nest, violation: Violation) -> tuple[Witness, Makers]:
    """Two instances at fault and the element that they share, in the source program's terms."""
    first, second, source = violation.first, violation.second, nest.source or nest.program
    conflict, makers, triples = next(_shared_elements(nest, violation))
    example = smallest_example(triples, nest.program)
    cuts = len(first.iterators), len(first.iterators) + len(second.iterators)
    array = _source_array(conflict.array, makers[0] or first, source)
    added = nest.program.arrays[conflict.array].expanded if array in source.arrays else 0
    added -= source.arrays[array].expanded if array in source.arrays else 0
    witness = Witness(
        (nest.origins.get(first.name, first.name), example.point[: cuts[0]]),
        (nest.origins.get(second.name, second.name), example.point[cuts[0] : cuts[1]]),
        array,
        example.point[cuts[1] + max(added, 0) :],
        conflict.kind,
        example.sizes,
    )
    return witness, makers


def _shared_elements(nest: Nest, violation: Violation) -> Iterator[tuple[Conflict, Makers, isl.Set]]:
    """For each conflict at fault, flow first, the set of (first instance, second instance, element)."""
    first, second, given = violation.first, violation.second, violation.conflict
    candidates = [c for c in conflicts(first, second) if c.reducing == violation.reducing]
    candidates.sort(key=lambda conflict: list(_KINDS).index(conflict.kind))
    if given:  # a body counts as reading what it may write, so the source may have another kind
        has_body = run_of(first) or run_of(second)
        candidates = [given, *(each for each in candidates if has_body and each.array == given.array)]
    choices = [
        (conflict, one, other)
        for conflict in candidates
        for one, other in product(
            accessors(nest, conflict.first, conflict.array, _KINDS[conflict.kind][0]),
            accessors(nest, conflict.second, conflict.array, _KINDS[conflict.kind][1]),
        )
    ]
    choices.sort(key=lambda choice: (choice[1][0] is None) + (choice[2][0] is None))
    for conflict, (earlier, ones), (later, others) in choices:
        pairs = violation.pairs.intersect(conflict.relation)
        parts = [
            pairs.domain_map().apply_range(one).intersect(pairs.range_map().apply_range(other)).wrap()
            for one in ones
            for other in others
        ]
        triples = reduce(isl.Set.union, parts)
        if not triples.is_empty():
            yield conflict, (earlier, later), triples


def _source_array(name: str, statement: Statement, source: Program) -> str:
    """The further copies of a variable `t` are called `t_2`, `t_3` and so on, but not in the user's text."""
    stem = re.sub(r"_\d+$", "", name)
    words = re.findall(r"\w+", statement.location.text) if statement.location else []
    is_copy = name not in source.arrays or (stem in words and name not in words)
    return stem if is_copy and stem in source.arrays else name
