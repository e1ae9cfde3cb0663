"""How long a program's loops are, as expressions of its sizes. They are estimates, and prove nothing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import islpy as isl

from polyopt.model.analysis.dynamic_values import dynamic_variables
from polyopt.model.expr import ONE, ZERO, Checked, Const, Expr, Op, Var, const, loads, op, walk
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import SET, value_expr
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement

_LARGEST_SAMPLE = 40  # nodes
_MOST_NESTS = 6  # that a call's work is judged by
_DYNAMIC_TRIPS = const(32)  # for all the loops that data decides. Their bounds are only those of a type.


def trip_counts(statement: Statement) -> tuple[Expr, ...]:
    """The range of each iterator, with those outside it at the middle of theirs."""
    return _trip_counts(str(statement.domain.reset_tuple_id()))


@lru_cache(maxsize=256)  # the statements of a nest share a domain
def _trip_counts(domain: str) -> tuple[Expr, ...]:
    hull = isl.Set(domain).remove_divs().simple_hull()
    count = hull.dim(SET)
    samples: list[Expr] = []
    trips: list[Expr] = []
    for n in range(count):
        bounds = list(_bounds(hull.remove_dims(SET, n + 1, count - n - 1), samples))
        # Of several bounds, the shortest is most often the one that the source gave.
        low, high = (
            min((bound for side, bound in bounds if side == wanted), key=lambda e: e.size, default=ZERO)
            for wanted in (1, -1)
        )
        trips.append(simplify(high - low + 1))
        middle = simplify((low + high) // 2)
        samples.append(middle if middle.size <= _LARGEST_SAMPLE else low)
    return tuple(trips)


def _bounds(points: isl.BasicSet, samples: list[Expr]) -> Iterator[tuple[int, Expr]]:
    """The lower (1) and upper (-1) bounds on the last coordinate, at these values of the others."""
    for constraint in points.get_constraints():
        if factor := int(constraint.get_coefficient_val(SET, len(samples)).to_python()):
            rest = value_expr(isl.PwAff.from_aff(constraint.get_aff()), [*samples, ZERO])
            side = 1 if factor > 0 else -1
            bound = simplify(rest * -side // abs(factor))
            yield from ((each, bound) for each in ((1, -1) if constraint.is_equality() else (side,)))


def estimated_work(program: Program) -> Expr:
    """About how many statement instances the deepest nests have."""

    def likely_counts(statement: Statement) -> tuple[Expr, ...]:
        dynamic, counts = dynamic_variables(program, statement), trip_counts(statement)
        known = (n for name, n in zip(statement.iterators, counts, strict=True) if name not in dynamic)
        return (*known, _DYNAMIC_TRIPS) if dynamic else counts

    nests = Counter(map(likely_counts, program.statements))
    total: Expr = ZERO
    for trips in sorted(nests, key=len, reverse=True)[:_MOST_NESTS]:
        total += math.prod((simplify(op("max", trip, ZERO)) for trip in trips), start=ONE) * nests[trips]
    return total


def divided_sizes(program: Program) -> dict[str, int]:
    """The sizes that give an innermost loop such a length as `channels // 32`, and their divisors.

    A half is left out, since it is the middle of a triangle as often as not.
    """
    found: dict[str, int] = {}
    for counts in map(trip_counts, program.statements):
        for node in walk(*counts[1:][-1:]):
            match node:
                case Op("floordiv", (_, Const(parts))) if parts > 2 and len(counts[-1].variables) == 1:
                    found |= dict.fromkeys(node.variables.intersection(program.sizes), parts)
    return found


def shaping_sizes(program: Program) -> tuple[str, ...]:
    """The sizes that give better code as constants, if they are small: those of loops, rows and steps.

    A number that only counts the steps of an outermost loop is not one, nor is an offset.
    """
    arrays = [array for array in program.arrays.values() if array.role is not Role.TEMPORARY]
    extents = {name for array in arrays for extent in array.shape for name in extent.variables}
    found: set[str] = set()
    for statement in program.statements:
        for depth, trip in enumerate(trip_counts(statement)):
            found |= trip.variables if depth and len(trip.variables) == 1 else trip.variables & extents
        for node in walk(*(each.index for each in walk(*statement.expressions) if isinstance(each, Checked))):
            if isinstance(node, Op) and node.name in ("mul", "floordiv", "mod") and not loads(node):
                found.update(arg.name for arg in node.args if isinstance(arg, Var))
    for array in arrays:
        found.update(e.name for n in array.inner_axes[:-1] if isinstance(e := array.shape[n], Var))
    found |= window_sizes(program)
    return tuple(name for name in program.sizes if name in found)


def step_sizes(program: Program) -> set[str]:
    """The steps of innermost loops through flat arrays, such as BLAS's `incx`. Most often they are 1."""
    found: set[str] = set()
    for statement in (each for each in program.statements if each.iterators):
        for load in loads(*statement.expressions):
            array, last = program.arrays[load.array], load.indices[-1:]
            if array.flat and last == (ZERO,) and statement.iterators[-1] in load.indices[-2].variables:
                found.update(size.name for size in array.shape[-1:] if isinstance(size, Var))
            elif last and isinstance(last[0], Checked) and not loads(*last):
                found |= _steps(last[0].index, statement.iterators)
    return found.intersection(program.sizes)


def _steps(index: Expr, iterators: Sequence[str]) -> set[str]:
    """The factors of the innermost iterator, unless another moves by single elements."""
    products = [node for node in walk(index) if isinstance(node, Op) and node.name == "mul"]
    if not linear(index).terms.keys().isdisjoint(map(Var, iterators)):
        return set()
    factors = (arg for node in products if iterators[-1] in node.variables for arg in node.args)
    return {each.name for each in factors if isinstance(each, Var)}


def window_sizes(program: Program) -> set[str]:
    """Those that count the taps of a filter which slides over a picture, as `k` does in `A[y, x + k]`."""
    found: set[str] = set()
    for statement in (each for each in program.statements if len(each.iterators) > 2):
        placed = {name for target in statement.targets for name in target.variables}.intersection(
            statement.iterators
        )
        reads = (read for read in loads(*statement.values) if len(read.variables & placed) > 1)
        sliding = {
            name for read in reads for i in read.indices if i.variables & placed for name in i.variables
        }
        for iterator, trip in zip(statement.iterators, trip_counts(statement), strict=True):
            if iterator in sliding - placed and len(trip.variables) == 1:
                found |= trip.variables
    return found
