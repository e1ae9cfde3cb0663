"""A change of basis: statements get new iterators, and every instance runs when it did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import redirected
from polyopt.model.analysis.reductions import with_reductions
from polyopt.model.analysis.summation import Summation
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, Load, Op, Var, loads, substitute
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import IN, OUT, SET, Scope, isl_name, tuple_map, user_name, value_expr
from polyopt.model.polyhedra.lexopt import as_function
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Node
from polyopt.schedule.data.staging import domain_of
from polyopt.schedule.loops.affine import statement_maps
from polyopt.schedule.nest import Nest


def reindex(nest: Nest, isl_map_text: str) -> Nest:
    """Give the statements that a map mentions new iterators, which its output tuple names.

    The order stays. A loop that runs over a new iterator, up or down, takes its name.
    `reindex("{ S[i, gap] -> [i, j = i + gap] }")`, after `skew("gap", "i")`:

        for i in range(n):                   for i in range(n):
            for gap in range(i, n):    ->        for j in range(i, n):
                S(i, gap - i)                        S(i, j)
    """
    maps = statement_maps(nest, isl_map_text, "{ S0[i, gap] -> [i, j = i + gap] }")
    changes = {statement.name: _Change(nest, statement, new) for statement, new in maps.items()}
    statements = tuple(changes[s.name].new if s.name in changes else s for s in nest.program.statements)
    program = replace(nest.program, statements=statements, order=_loops(nest, nest.order, changes, set()))
    return nest.with_program(_with_plain_expansions(_with_new_keys(program, changes), changes))


class _Change:
    """A statement in its `new` iterators."""

    def __init__(self, nest: Nest, old: Statement, change: isl.Map) -> None:
        if old.declared_accesses is not None:
            raise ScheduleError(f"{old.name} has no body to rewrite")
        self._old, names = old, _names(nest, old, change)
        self._scope, self._variables = Scope(old.name, names), [Var(name) for name in names]
        change = change.flatten_range().set_tuple_name(OUT, isl_name(old.name))
        change = change.intersect_range(self._scope.universe())
        exact = change.intersect_domain(old.domain)
        if not exact.is_injective():
            raise ScheduleError(f"the map gives the same iterators to different instances of {old.name}")
        self._domain = domain_of(old.name, names, plainly(exact.range()))
        self._inverse = as_function(exact.reverse())
        self._values = {name: self._expr(self._inverse.get_pw_aff(n)) for n, name in enumerate(old.iterators)}
        self._change = change
        self.new = replace(old, iterators=names, domain=self._domain).rewritten(self._rewritten)

    def _expr(self, value: isl.PwAff) -> Expr:
        same = (v for v in self._variables if self._domain.is_subset(value.eq_set(self._scope.value(v))))
        return next(same, None) or value_expr(value.gist(self._domain), self._variables)

    def of(self, value: isl.PwAff) -> Expr:
        """A function of the old iterators, in the new."""
        return self._expr(value.pullback_pw_multi_aff(self._inverse))

    def _rewritten(self, expr: Expr) -> Expr:
        def index(old: Expr) -> Expr:
            new, value = simplify(substitute(old, self._values)), self._old.scope.value(old)
            if value is None or all(isinstance(atom, Var) for atom in linear(new).terms):
                return new
            return min(new, self.of(value), key=lambda each: each.size)

        def visit(node: Expr) -> Expr:
            if node not in done:
                is_affine = node.dtype is INDEX and self._old.scope.value(node) is not None
                if is_affine and node in subscripts:
                    done[node] = index(node)
                elif isinstance(node, Var):
                    done[node] = self._values.get(node.name, node)
                else:
                    done[node] = self._tidied(node.with_children(tuple(map(visit, node.children))))
            return done[node]

        done: dict[Expr, Expr] = {}
        subscripts = {each for load in loads(expr) for each in load.indices}
        return visit(expr)

    def _tidied(self, node: Expr) -> Expr:
        if isinstance(node, Summation):
            summed = len(self._old.iterators) - node.axes
            first = _first_involving(self._change, summed, node.axes)
            return replace(
                node, axes=max(len(self._variables) - first, 1), length=substitute(node.length, self._values)
            )
        is_sum = isinstance(node, Op) and node.name in ("add", "sub") and node.dtype is INDEX
        return linear(node).expr() if is_sum and self._scope.value(node) is not None else node


def _first_involving(change: isl.Map, start: int, count: int) -> int:
    """The first new iterator that depends on some of the old ones."""
    total = change.dim(OUT)
    heads = (change.project_out(OUT, n + 1, total - n - 1) for n in range(total))
    return next((n for n, head in enumerate(heads) if head.involves_dims(IN, start, count)), total)


def _names(nest: Nest, statement: Statement, change: isl.Map) -> tuple[str, ...]:
    change, names = change.flatten_range(), []
    for n in range(change.dim(OUT)):
        if change.has_dim_name(OUT, n):
            names.append(user_name(change.get_dim_name(OUT, n).rstrip("'")))
            continue
        value = change.project_out(OUT, n + 1, change.dim(OUT) - n - 1).project_out(OUT, 0, n)
        values = ((i, isl.Map.from_pw_aff(statement.scope.value(Var(i)))) for i in statement.iterators)
        names.append(next((i for i, own in values if value.reset_tuple_id(OUT).is_subset(own)), ""))
    for n, name in enumerate(names):
        if not name.isidentifier() or name in (*names[:n], *nest.program.arrays, *nest.program.sizes):
            raise ScheduleError(
                f"the new iterator number {n} of {statement.name} needs a name of its own, as in j = i + 1"
            )
    return tuple(names)


def plainly(points: isl.Set) -> isl.Set:
    """The set without divisions of its variables, if it needs none, as a union of whole tiles does not."""
    hull = points.remove_divs().coalesce()
    if hull.is_subset(points):
        return hull.remove_redundancies()
    for n in range(points.dim(SET)):
        variable = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(points.get_space()), SET, n)
        last = points.dim_max(n).gist_params(points.params()).insert_domain(points.get_space())
        alone = points.eliminate(SET, n + 1, points.dim(SET) - n - 1).eliminate(SET, 0, n)
        hull = hull.intersect(variable.le_set(last) if points.get_stride(n).is_one() else alone)
    return hull.coalesce() if hull.is_equal(points) else points.coalesce()


def _loops(nest: Nest, node: Node, changes: Mapping[str, _Change], outer: set[str]) -> Node:
    if isinstance(node, Leaf) or changes.keys().isdisjoint(node.statements):
        return node
    if isinstance(node, tree.Sequence):
        return tree.sequence(_loops(nest, child, changes, outer) for child in node.children)
    values = {name: changes[name].of(node.positions[name]) for name in node.statements if name in changes}
    if len(values) == len(node.statements) and len(set(values.values())) == 1:
        form = linear(values[node.statements[0]])
        match list(form.terms.items()), form.constant:
            case [(Var(name) as variable, 1 | -1 as sign)], 0 if name not in (*outer, *nest.program.sizes):
                inner = {loop.name for loop, _ in tree.loops(node.body)}
                node = replace(node, descending=node.descending != (sign < 0))
                node, values = (
                    node if name in inner else replace(node, name=name),
                    dict.fromkeys(values, variable),
                )
    positions = {name: changes[name].new.scope.value(value) for name, value in values.items()}
    body = _loops(nest, node.body, changes, outer | {node.name})
    return replace(node, positions={**node.positions, **positions}, body=body)


def _with_new_keys(program: Program, changes: Mapping[str, _Change]) -> Program:
    """An argmax names the iterators that settle its ties, so it must be recognised again."""
    keyed = {
        s.name for s in program.statements if s.reduction and s.reduction.interleaves_along
    } & changes.keys()
    if not keyed:
        return program
    unmarked = tuple(replace(s, reduction=None) if s.name in keyed else s for s in program.statements)
    marked = with_reductions(replace(program, statements=unmarked)).by_name
    statements = (replace(s, reduction=marked[s.name].reduction) if s.name in keyed else s for s in unmarked)
    return replace(program, statements=tuple(statements))


def _with_plain_expansions(program: Program, changes: Mapping[str, _Change]) -> Program:
    """A temporary that has a copy for each value of some old iterators gets one for each of the new."""
    for array in program.arrays.values():
        if array.role is not Role.TEMPORARY or not array.expanded:
            continue
        users = [s for s in program.statements if array.name in s.arrays_read | s.arrays_written]
        elements = {e for s in users for e in loads(*s.expressions) if e.array == array.name}
        leading = {element.indices[: array.expanded] for element in elements}
        if len(leading) != 1 or not all(s.name in changes for s in users):
            continue
        old = leading.pop()
        names = [i for i in users[0].iterators if any(i in index.variables for index in old)]
        new = tuple(map(Var, names))
        if new != old and _is_renaming(users, old, new):
            moved = {e: Load(e.array, (*new, *e.indices[array.expanded :]), e.dtype) for e in elements}
            program = replace(
                program,
                arrays={**program.arrays, array.name: replace(array, expanded=len(new))},
                statements=tuple(redirected(s, dict(moved)) if s in users else s for s in program.statements),
            )
    return program


def _is_renaming(users: list[Statement], old: tuple[Expr, ...], new: tuple[Expr, ...]) -> bool:
    """Whether the old subscripts and the new determine each other."""
    pairs = None
    for user in users:
        before, after = ([user.scope.value(index) for index in side] for side in (old, new))
        if any(value is None for value in before):
            return False
        own = tuple_map(user.domain, before).reverse().apply_range(tuple_map(user.domain, after))
        pairs = own if pairs is None else pairs.union(own)
    return pairs is not None and bool(pairs.is_bijective())
