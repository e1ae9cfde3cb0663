"""Gives the statements of a pipeline one spelling of index arithmetic, with no test that must pass."""

from __future__ import annotations

from functools import reduce

import islpy as isl

from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    ONE,
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    Var,
    all_of,
    const,
    loads,
    op,
    rewrite,
    select,
)
from polyopt.model.polyhedra.affine import SET, Scope, size_set, tuple_map, value_expr
from polyopt.model.polyhedra.lexopt import as_function
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.schedule.nest import Nest
from polyopt.schedule.pipelines.indices import (
    SHORT_INDEX,
    Span,
    Unsupported,
    at,
    index_graph,
    is_index,
)


class Spellings:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.program = nest, nest.program
        facts = (*(each.condition for each in self.program.requirements), *self.program.conditions)
        self.facts = [fact for fact in map(size_set, dict.fromkeys(facts)) if fact is not None]

    def prepared(self, name: str) -> Statement:
        """The statement with one spelling of index arithmetic, and no tests of subscripts that need none."""
        statement = self.program.by_name[name]
        if (
            (statement.pinned and not self._is_all_read(statement))
            or statement.declared_accesses is not None
            or not statement.targets
        ):
            raise Unsupported(f"{name} must run as it is")
        if len(statement.iterators) != len(self.nest.paths[name]):
            raise Unsupported(f"the loops of {name} have been changed")
        arguments = (a for a in self.program.arrays.values() if a.role is Role.ARGUMENT)
        extents = {extent.name for a in arguments for extent in a.shape if isinstance(extent, Var)}

        def rule(node: Expr) -> Expr:
            if isinstance(node, Checked) and not loads(node.index):
                return self._unchecked(statement, node)
            if isinstance(node, Load):
                return node.with_children(tuple(self._shortened(statement, index) for index in node.indices))
            if isinstance(node, Op) and type(node) is not Op:
                node = Op(node.name, node.args, node.dtype)
            return _plain(node, extents)

        def tidied(expr: Expr) -> Expr:
            return at(rewrite(expr, rule), {})

        return statement.rewritten(tidied)

    def _is_all_read(self, statement: Statement) -> bool:
        reads = (s.reads.range() for s in self.program.statements if s is not statement)
        read = reduce(isl.UnionSet.union, reads, isl.UnionSet("{ }"))
        own = (
            a
            for a in statement.accesses
            if a.is_write and self.program.arrays[a.array].role is Role.TEMPORARY
        )
        needed = (a.relation.range().intersect_params(self.program.context) for a in own)
        return all(isl.UnionSet.from_set(each).is_subset(read) for each in needed)

    def _unchecked(self, statement: Statement, checked: Checked) -> Expr:
        def rule(node: Expr) -> Expr:
            plain = node.plain if isinstance(node, Raising) and node.name == "mod" else node
            if isinstance(plain, Op) and plain.name == "mod" and not is_index(plain):
                sizes = self.values(statement, plain.args[1])
                if sizes is not None and sizes.upper_bound_val(SET, 0, isl.Val(0)).is_empty():
                    return plain.args[0] % op("max", plain.args[1], ONE)
            return node

        index = rewrite(checked.index, rule)
        inside = Scope("", ("$v",)).where(Span(ZERO, checked.extent - 1).contains(Var("$v")))
        wrapped = select(op("lt", index, ZERO), index + checked.extent, index)
        for option in (index, wrapped)[: 1 + checked.wraps]:
            graph = self._graph(statement, option)
            if inside is not None and graph is not None and graph.range().is_subset(inside):
                return option
        raise Unsupported(f"a subscript of {checked.array} in {statement.name} is not affine")

    def _shortened(self, statement: Statement, index: Expr) -> Expr:
        """A reflection, say, is a plain subscript along one row or column of the border."""
        moving = index.variables.intersection(statement.iterators)
        graph = self._graph(statement, index) if index.size > SHORT_INDEX and len(moving) == 1 else None
        if graph is None or not graph.is_single_valued():
            return index
        plain = value_expr(as_function(graph).get_pw_aff(0), [Var(min(moving))])
        return plain if plain.size < index.size and is_index(plain) else index

    def values(self, statement: Statement, index: Expr) -> isl.Set | None:
        """What an index can be in a statement."""
        graph = self._graph(statement, index)
        return None if graph is None else graph.range()

    def _graph(self, statement: Statement, index: Expr) -> isl.Map | None:
        names = [name for name in statement.iterators if name in index.variables] or statement.iterators[:1]
        if not is_index(index) or not names:
            return None
        points = tuple_map(statement.domain, (statement.scope.value(Var(name)) for name in names)).range()
        return index_graph(index, names, self.at_possible_sizes(points))

    def at_possible_sizes(self, points: isl.Set) -> isl.Set:
        return reduce(isl.Set.intersect_params, (self.program.context, *self.facts), points).coalesce()


def _plain(node: Expr, extents: set[str]) -> Expr:
    """One spelling for what index arithmetic has several of."""
    match node:
        case Cast(value) if value.dtype is node.dtype:
            return value
        case Select(Const() as condition, then, otherwise):
            return select(condition, then, otherwise)
        case Select(first, second, Const(False)) if is_index(node) and node.dtype is BOOL:
            return all_of(first, second)
        case Op(name, (left, right)) if left.dtype is INDEX and is_index(left):
            number = int(right.value) if isinstance(right, Const) else -1
            if name in ("minimum", "maximum") and is_index(right):
                return op(name[:3], left, right)
            if name in ("shr", "shl") and number in range(8):
                return left // (1 << number) if name == "shr" else left * (1 << number)
            if name == "and" and number in (1, 3, 7):
                return left % (number + 1)
            if name in ("ge", "le") and number in (INDEX.highest, INDEX.lowest) and left.variables <= extents:
                return const((name == "le") == (number > 0), BOOL)
    return node
