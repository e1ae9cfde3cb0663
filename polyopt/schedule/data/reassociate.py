"""Changes the order in which a chain of products is multiplied out."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.conflicts import same_iteration
from polyopt.model.analysis.dataflow import accesses_to, elements
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.analysis.summation import Summation, summation
from polyopt.model.definitions import apply
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    any_of,
    const,
    negation,
    op,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import SET, Scope, set_expr, value_expr
from polyopt.model.program import Array, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.chains import Chain, Link, find_chain
from polyopt.schedule.data.staging import (
    Place,
    domain_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    united,
    users_of,
)
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.legality.preservation import Timeline, later_write
from polyopt.schedule.names import find_statements
from polyopt.schedule.nest import Nest

Grouping = int | Sequence["Grouping"]  # the number of a factor, or a pair of groupings

_BITS_FOR_SUMS = 32  # of the exponent's range, which the terms of all the sums together may use up


def reassociate(nest: Nest, statement: str, grouping: Grouping, at: LoopRef | None = None) -> Nest:
    """Multiply the factors of a sum in pairs, and sum each index as soon as no other factor has it.

        for i, j, k:                                    for j, k:
            y[i] += A[i, j] * B[j, k] * v[k]     ->         y_part[j] += B[j, k] * v[k]
                                                        for i, j:
        reassociate("S0", (0, (1, 2)))                      y[i] += A[i, j] * y_part[j]

    Factors are numbered from the left. A temporary that only this sum reads, and that is a sum of products
    itself, stands for its own factors. The new loops go inside `at`.

    On floats the old statements stay, and run where the new order leaves the range of floats.
    """
    place = Place.inside(nest, at)
    found = [each for each in find_statements(nest, statement) if each.name in place.body.statements]
    chain = find_chain(place, found[-1]) if found else None
    if chain is None:
        raise ScheduleError(f"{statement} is not a plain sum of products over loops inside the given one")
    require_rewritable(nest, chain.statements)
    if sorted(_numbers(grouping)) != list(range(len(chain.factors))):
        raise ScheduleError(f"the grouping must hold each number below {len(chain.factors)} once, in pairs")
    if not nest.may_reorder(chain.last):
        raise IllegalTransform(
            f"reassociate: {statement} would be rounded differently, which strict_fp forbids"
        )
    _require_same_values(chain)
    return _Rewriter(chain).rewritten(grouping)


def _numbers(grouping: object) -> Iterator[int]:
    match grouping:
        case int():
            yield grouping
        case (left, right):
            yield from (*_numbers(left), *_numbers(right))
        case _:
            raise ScheduleError(
                f"a grouping is the number of a factor, or a pair of groupings, not {grouping!r}"
            )


def _require_same_values(chain: Chain) -> None:
    """The factors will be read early, each link gives only finished sums, and the target is updated once."""
    nest, last = chain.place.nest, chain.last
    for each in chain.statements:
        if loop_values(each, nest.paths[each.name]) != tuple(map(Var, each.iterators)):
            raise ScheduleError(f"the loops round {each.name} have changed; take this step first")
    if not chain.has_fixed_operands:
        raise IllegalTransform(
            f"reassociate: a factor of {last.name} is written meanwhile; choose a loop further in"
        )
    inside = nest.paths[last.name][_first_summed(chain)].statements
    if users_of((nest.program.by_name[name] for name in inside), last.targets[0].array) != [last]:
        raise IllegalTransform(f"reassociate: {last.targets[0].array} is used before its sum is complete")
    timeline = Timeline(nest.order)
    for link in chain.links[1:]:
        assert link.reader is not None
        reader, array, first = (
            link.reader.statement,
            link.statement.targets[0].array,
            link.start or link.statement,
        )
        (read, *_), written = accesses_to(reader, array, False), elements(first, array, True)
        is_set = written.is_injective() and read.relation.range().intersect_params(
            nest.program.context
        ).is_subset(written.range())
        is_reset = link.start and later_write(
            timeline, link.statement, accesses_to(link.statement, array, False)[0], [first]
        )
        if not is_set or is_reset or later_write(timeline, reader, read, [first, link.statement]):
            raise IllegalTransform(f"reassociate: {reader.name} does not read finished sums of {array}")
        pairs = elements(link.statement, array, True).apply_range(read.relation.reverse())
        if not pairs.is_subset(same_iteration(pairs, chain.place.loops, link.statement.name, reader.name)):
            raise IllegalTransform(f"reassociate: {reader.name} reads {array} from an earlier iteration")


def _first_summed(chain: Chain) -> int:
    """The depth of the outermost loop that the last statement sums over."""
    return next(n for n, name in enumerate(chain.last.iterators) if name in chain.loops.keys() - chain.kept)


@dataclass(frozen=True)
class _Term:
    """The product of some factors, summed over the indices that only they have."""

    value: Expr
    factors: frozenset[int]


class _Rewriter:
    """Writes the new statements. Their iterators are those of the place, and then indices of the chain."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.nest, self.last = chain, chain.place.nest, chain.last
        self.outer = self.last.iterators[: len(chain.place.loops)]
        self.indices = (*self.outer, *chain.loops)
        self.stem, self.dtype = self.last.targets[0].array, self.last.targets[0].dtype
        self.taken = {
            *self.nest.program.names,
            *self.indices,
            *(x.name for x, _ in tree.loops(self.nest.order)),
        }
        self.points = self._points_of(chain.links)
        self.unsummed = set(chain.loops)
        self.statements: list[Statement] = []
        self.nests: list[Node] = []
        self.arrays: list[Array] = []
        self.parts: list[Load] = []

    def rewritten(self, grouping: Grouping) -> Nest:
        chain, place = self.chain, self.chain.place
        result = self._term(grouping).value
        is_exact = not self.dtype.is_inexact or len(chain.factors) == len(chain.links) == 1
        is_old = FALSE if is_exact else self._tests(result)
        names = {statement.name for statement in chain.statements}
        order = place.surrounding(names, tree.sequence(self.nests), None, self.statements)

        path, (target,), (update,) = tree.paths(order)[self.last.name], self.last.targets, self.last.values
        assert isinstance(update, Op)
        there = Place(replace(self.nest, order=order), path[: _first_summed(chain)])
        own = [index for index in chain.loops if index in chain.kept]
        merge = self._assign(
            f"{self.stem}_merge", own, target, op(update.name, target, result), negation(is_old)
        )
        loops = there.nest_for(merge, merge.iterators[len(there.loops) :])
        order = there.surrounding({self.last.name}, loops, None, [merge])
        if is_old == FALSE:
            order = tree.restrict(order, set(order.statements) - names)
        old = (replace(statement, guard=is_old) for statement in chain.statements)
        nest = self.nest.with_program(rebuilt(self.nest, order, [*old, *self.statements], self.arrays))
        rare = {s.name for s in self.statements if s.guard != TRUE and s is not merge}
        return nest if is_exact else replace(nest, rare=nest.rare | names | rare)

    def _term(self, grouping: Grouping) -> _Term:
        if isinstance(grouping, int):
            term = _Term(self.chain.factors[grouping], frozenset({grouping}))
            is_summed = self.chain.indices_of(term.value) != self.chain.needed_outside(term.factors)
            return self._stored(term) if is_summed else term
        left, right = map(self._term, grouping)
        return self._stored(_Term(op("mul", left.value, right.value), left.factors | right.factors))

    def _stored(self, term: _Term) -> _Term:
        is_whole = len(term.factors) == len(self.chain.factors)
        order = self._in_order(*self.last.targets[: int(is_whole)], term.value)
        used = [index for index in order if index in term.value.variables]
        needed = self.chain.needed_outside(term.factors)
        kept, summed = [i for i in used if i in needed], [i for i in used if i not in needed]
        before = self._shadow(self.unsummed)
        self.unsummed.difference_update(summed)
        if not self._shadow(used).intersect(self._shadow(self.unsummed)).is_subset(before):
            raise ScheduleError(f"the range of {' and '.join(summed)} depends on an index of another factor")
        part = self._temporary(f"{self.stem}_part", self.dtype, kept)
        self.parts.append(part)
        if not summed:
            self._add_nest(self._assign(f"{part.array}_init", kept, part, term.value))
            return _Term(part, term.factors)
        update = op("add", part, term.value)
        if any(isinstance(link.statement.values[0], Summation) for link in self.chain.links):
            update = summation(update, summed, [*map(self._extent, summed)])
        self._add_nest(
            self._assign(f"{part.array}_init", kept, part, const(-0.0, self.dtype)),
            self._assign(f"{part.array}_update", [*kept, *summed], part, update),
        )
        return _Term(part, term.factors)

    def _tests(self, result: Expr) -> Load:
        """A flag that says whether the source's order must run.

        Overflow and infinite factors leave their mark on the result, and underflow on a part. So do NaN and
        zero, which give the same in any order. A search of the factors then tells the two apart.
        """
        runs = self._shadow(())
        for link in self.chain.links:
            line = list(_with_readers(link))
            known = frozenset().union(*(value.variables for each in line for value in each.values.values()))
            instances = self._points_of(line).intersect(runs).intersect_params(self.nest.program.context)
            if not instances.is_subset(self._shadow(known)):
                raise ScheduleError(f"some of the sums that {link.statement.name} reads have no items")
        is_odd, is_old = (self._temporary(f"{self.stem}_{x}", BOOL, ()) for x in ("is_odd", "as_written"))
        iterations = united(self.chain.place.iteration(each).range() for each in self.chain.statements)
        # The source multiplies by the zero of an empty sum, which may give NaN.
        for flag, value in (is_odd, FALSE), (is_old, negation(self._condition(runs))):
            name = self._fresh(f"{flag.array}_init")
            domain = domain_of(name, self.outer, iterations)
            self.statements.append(
                Statement(name, self.outer, domain, (flag,), (value,), location=self.last.location)
            )
            self._add_nest(self.statements[-1])

        def search(flag: Load, value: Expr, test: Expr, guard: Expr = TRUE) -> None:
            self._add_nest(
                self._assign(f"{flag.array}_update", self._in_order(value), flag, op("or", flag, test), guard)
            )

        def is_below(value: Expr, limit: float) -> Expr:
            return op("lt", apply("abs", value), const(limit, self.dtype.real))

        for part in self.parts[:-1]:
            search(is_odd, part, is_below(part, self.dtype.real.smallest_normal))
        search(is_odd, result, negation(op("isfinite", result)))
        count, bits = len(self.chain.factors), self.dtype.real.exponent_bias - 1
        least, most = math.ldexp(1, -(bits // count)), math.ldexp(1, (bits - _BITS_FOR_SUMS) // count)
        for factor in self.chain.factors:
            is_tiny = all_of(is_below(factor, least), op("ne", factor, const(0, self.dtype)))
            search(
                is_old,
                factor,
                any_of(is_tiny, op("gt", apply("abs", factor), const(most, self.dtype.real))),
                is_odd,
            )
        return is_old

    def _points_of(self, links: Sequence[Link]) -> isl.Set:
        conditions = (
            substitute(set_expr(link.statement.domain, [*map(Var, link.statement.iterators)]), link.values)
            for link in links
        )
        return _where(Scope("", self.indices), all_of(*conditions))

    def _shadow(self, indices: Collection[str]) -> isl.Set:
        """The values that some indices take, with the others left free."""
        points = self.points
        for n, name in enumerate(self.indices):
            if name not in indices and name not in self.outer:
                points = points.project_out(SET, n, 1).insert_dims(SET, n, 1)
        return points

    def _condition(self, points: isl.Set) -> Expr:
        return set_expr(points, [*map(Var, self.indices)])

    def _extent(self, index: str) -> Expr:
        n = self.indices.index(index)
        return simplify(value_expr(self.points.dim_max(n)) - value_expr(self.points.dim_min(n)) + 1)

    def _in_order(self, *exprs: Expr) -> list[str]:
        """The indices, as they first appear."""
        return [node.name for node in walk(*exprs) if isinstance(node, Var) and node.name in self.chain.loops]

    def _fresh(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def _temporary(self, name: str, dtype: DType, indices: Sequence[str]) -> Load:
        self.arrays.append(new_buffer(self._fresh(name), dtype, len(self.outer) + len(indices)))
        return self.arrays[-1].at(*map(Var, (*self.outer, *indices)))

    def _assign(
        self, name: str, indices: Sequence[str], target: Load, value: Expr, guard: Expr = TRUE
    ) -> Statement:
        name, iterators = self._fresh(name), (*self.outer, *indices)
        domain = _where(Scope(name, iterators), self._condition(self._shadow(indices)))
        self.statements.append(
            Statement(name, iterators, domain, (target,), (value,), guard, None, self.last.location)
        )
        return self.statements[-1]

    def _add_nest(self, *statements: Statement) -> None:
        """Each statement has the loops of the one before it, and perhaps more."""
        node: Node = tree.sequence(())
        for depth in reversed(range(len(self.outer), len(statements[-1].iterators) + 1)):
            node = tree.sequence([*(Leaf(s.name) for s in statements if len(s.iterators) == depth), node])
            if depth > len(self.outer):
                index = statements[-1].iterators[depth - 1]
                node = Loop(
                    index,
                    {s.name: s.scope.value(Var(index)) for s in statements if s.name in node.statements},
                    node,
                )
        self.nests.append(node)


def _where(scope: Scope, condition: Expr) -> isl.Set:
    return scope.universe().intersect(scope.where(condition)).coalesce()


def _with_readers(link: Link | None) -> Iterator[Link]:
    while link:
        yield link
        link = link.reader
