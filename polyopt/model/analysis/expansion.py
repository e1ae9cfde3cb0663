"""Scalar and array expansion: removes the anti and output dependences of temporaries.

The references to a temporary fall into webs, joined by the values that flow between them. Each web becomes
an array of its own, with a leading subscript for every loop whose iterations each have their own values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product

import islpy as isl

from polyopt.model.analysis.conflicts import same_iteration
from polyopt.model.analysis.dataflow import ArrayFlow, Flow, accesses_to, index_of
from polyopt.model.analysis.liveness import Liveness
from polyopt.model.budgets.alarm import now
from polyopt.model.budgets.compilation import compilation
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import Const, Expr, Load, Var, const, select
from polyopt.model.polyhedra.affine import set_expr, tuple_map, value_expr
from polyopt.model.polyhedra.lexopt import as_function
from polyopt.model.program import Array, Program, Role, fresh_name
from polyopt.model.statement import Access, Statement
from polyopt.model.tree import Loop, shared_loops

OPERATIONS_PER_ARRAY = 500_000
OPERATIONS_PER_ACCESS = 25_000
LONG_SUBSCRIPT = 10  # nodes

Site = tuple[str, Load]  # a reference in a statement; reading and writing it are one site


@dataclass(frozen=True, eq=False)
class _Edge:
    """Values flow from `source` to `sink`, between the instances that `pairs` relates."""

    source: Site
    sink: Site
    pairs: isl.Map
    flow: Flow


@dataclass(eq=False)
class _Web:
    sites: list[Site]
    edges: list[_Edge] = field(default_factory=list)
    loops: list[Loop] | None = None  # those that it is expanded along, once they are known
    name: str = ""


def expand(program: Program) -> Program:
    """The same statements in the same order, with every temporary split into webs and expanded."""
    with compilation() as current:
        expanded, skipped = _expanded(program, now() + current.spare_seconds(len(program.statements)) / 2)
        if skipped:
            # Names are no help here: many temporaries are ours, such as the flag that saves a condition.
            writers = (s for s in program.statements if not skipped.isdisjoint(s.arrays_written))
            current.settle(
                f"the values that {program.name} sets here are too intricate to follow, so the loops round "
                "them may keep their order; fewer conditions on loop variables may help",
                next((s.location for s in writers if s.location), program.location),
            )
        return expanded


def _expanded(program: Program, deadline: float) -> tuple[Program, set[str]]:
    """The new program, and the temporaries that are left as they were."""
    taken, liveness = set(program.names), Liveness(program)
    skipped: set[str] = set()
    reuses: dict[Hashable, bool] = {}
    arrays: dict[str, Array] = {}
    changes: dict[str, dict[Load, Expr]] = defaultdict(dict)
    uses: dict[str, list[Access]] = defaultdict(list)
    for statement in program.statements:
        for access in statement.accesses:
            uses[access.array].append(access)
    for array in program.arrays.values():
        arrays[array.name] = array
        is_candidate = array.role is Role.TEMPORARY and _may_be_rewritten(uses[array.name])
        if not is_candidate or _has_copied_borders(program, array.name):
            continue
        try:
            with budget(
                OPERATIONS_PER_ARRAY + OPERATIONS_PER_ACCESS * len(uses[array.name]), deadline - now()
            ):
                webs = _Webs(program, array, liveness, reuses)
                new_arrays, references = webs.named(taken), webs.references()
        except OverBudget:
            if (private := _private_scalar(program, array)) is None:
                skipped.add(array.name)
                continue
            new_arrays, references = private
        arrays |= new_arrays
        for (name, reference), new in references.items():
            if new != reference:
                changes[name][reference] = new
    if not changes:
        return program, skipped
    statements = tuple(redirected(statement, changes[statement.name]) for statement in program.statements)
    return replace(program, arrays=arrays, statements=statements), skipped


def _private_scalar(program: Program, array: Array) -> tuple[dict[str, Array], dict[Site, Expr]] | None:
    """A scalar that each iteration of some loops sets first is expanded along them, with no dataflow."""
    statements = (program.by_name[name] for name in program.paths)
    first, *others = users = [s for s in statements if array.name in s.arrays_read | s.arrays_written]
    loops = program.paths[first.name]
    if array.rank or program.has_control or not loops or array.name in first.arrays_read:
        return None
    if any(s.declared_accesses is not None or program.paths[s.name][: len(loops)] != loops for s in users):
        return None

    def iterations(statement: Statement) -> isl.Set:
        return tuple_map(statement.domain, (loop.positions[statement.name] for loop in loops)).range()

    with suppress(OverBudget), budget(OPERATIONS_PER_ARRAY):
        if all(iterations(each).is_subset(iterations(first)) for each in others):
            new = replace(array, expanded=len(loops), unit_axis=-1)
            return {array.name: new}, {(s.name, array.at()): new.at(*loop_values(s, loops)) for s in users}
    return None


def _may_be_rewritten(accesses: list[Access]) -> bool:
    """False if no element is written twice, or if there are no references that could change."""
    writes = [access for access in accesses if access.is_write and access.reference is not None]
    return len(writes) > 1 or not all(write.relation.is_injective() for write in writes)


def _has_copied_borders(program: Program, array: str) -> bool:
    """Whether one nest fills it, and later ones only copy within it, as `np.pad` does to reflect.

    That is one web with no loop round it, and isl would take long over the subscripts to find so.
    """
    first, *others = (s for s in index_of(program).users[array] if array in s.arrays_written)
    are_copies = all(isinstance(s.values[0], Load) and s.values[0].array == array for s in others)
    if not (others and are_copies and all(len(s.values) == 1 for s in others)):
        return False
    is_apart = not any(shared_loops(program.paths[first.name], program.paths[s.name]) for s in others)
    return is_apart and any(index.size > LONG_SUBSCRIPT for s in others for index in s.values[0].children)


def redirected(statement: Statement, changes: Mapping[Load, Expr]) -> Statement:
    """The statement with other references, also where one stands in the subscript of another."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr, is_new: bool = False) -> Expr:
        if isinstance(node, Load) and node in changes and not is_new:
            return visit(changes[node], is_new=True)
        if is_new:  # only the subscripts of a replacement can hold references that are still to change
            return node.with_children(tuple(visit(c, not isinstance(node, Load)) for c in node.children))
        if node not in done:
            children = tuple(map(visit, node.children))
            done[node] = node if children == node.children else node.with_children(children)
        return done[node]

    return statement.rewritten(visit) if changes else statement


def loop_values(statement: Statement, loops: Iterable[Loop]) -> tuple[Expr, ...]:
    """The value of each loop, in terms of the statement's iterators."""
    iterators = [Var(name) for name in statement.iterators]
    return tuple(value_expr(loop.positions[statement.name], iterators) for loop in loops)


class _Webs:
    """The webs of one temporary.

    A value that escapes the loop that wrote it would prevent expansion along that loop. Such an edge is left
    out of the webs, and its reader gets the subscript of the last iteration that writes.
    """

    def __init__(
        self, program: Program, array: Array, liveness: Liveness, reuses: dict[Hashable, bool]
    ) -> None:
        self._program, self._array, self._index = program, array, index_of(program)
        self._reuses = reuses  # the answers of `_reuses_elements`, which many scalars have in common
        self._web_of: dict[Site, _Web] = {}
        self._escapes: list[_Edge] = []
        flows = ArrayFlow(program, array.name)
        for statement in self._index.users[array.name]:
            for access in statement.accesses:
                if access.array == array.name and access.reference is not None:
                    site = statement.name, access.reference
                    self._web_of.setdefault(site, _Web([site]))
        for writer in flows.writers:
            first, *others = self._targets(writer.name)
            for other in others:
                self._join(first, other)
        for flow in liveness.needed(flows.of_reads):
            assert flow.access.reference is not None
            for source, pairs in flow.sources.items():
                self._add(
                    _Edge(self._targets(source)[0], (flow.statement.name, flow.access.reference), pairs, flow)
                )
        self._join_needless_escapes()

    def _targets(self, name: str) -> list[Site]:
        targets = self._program.by_name[name].targets
        return [(name, target) for target in targets if target.array == self._array.name]

    def _join(self, one: Site, other: Site) -> _Web:
        small, large = sorted((self._web_of[one], self._web_of[other]), key=lambda web: len(web.sites))
        if small is not large:
            large.sites += small.sites
            large.edges += small.edges
            self._web_of |= dict.fromkeys(small.sites, large)
        large.loops = None
        return large

    def _add(self, edge: _Edge) -> None:
        can_redirect = edge.flow.access.exact and edge.sink[1] not in edge.flow.statement.targets
        if can_redirect and self._leaves(edge, self._program.paths[edge.source[0]]):
            self._escapes.append(edge)
        else:
            self._join(edge.source, edge.sink).edges.append(edge)

    def _leaves(self, edge: _Edge, loops: Iterable[Loop]) -> bool:
        return any(edge.sink[0] not in loop.positions for loop in loops)

    def _join_needless_escapes(self) -> None:
        while needless := [
            e for e in self._escapes if not self._leaves(e, self._loops(self._web_of[e.source]))
        ]:
            self._escapes = [edge for edge in self._escapes if edge not in needless]
            for edge in needless:
                self._join(edge.source, edge.sink).edges.append(edge)

    def _loops(self, web: _Web) -> list[Loop]:
        if web.loops is None:
            web.loops = []
            for loop in shared_loops(*(self._program.paths[name] for name, _ in web.sites)):
                stays = (_stays_in(edge, loop, self._program.context) for edge in web.edges)
                if self._reuses_elements(web, web.loops, loop) and all(stays):
                    web.loops.append(loop)
        return web.loops

    def _reuses_elements(self, web: _Web, expanded: list[Loop], loop: Loop) -> bool:
        """Whether two iterations of `loop` write one element, despite a subscript for each of `expanded`."""
        writes = [(self._program.by_name[name], reference) for name, reference in web.sites]
        writes = [(statement, reference) for statement, reference in writes if reference in statement.targets]
        if not all(self._index.is_plain(statement) for statement, _ in writes):
            return self._writes_twice(web, expanded, loop)
        key = (
            frozenset((statement.points, reference.indices) for statement, reference in writes),
            loop,
            *expanded,
        )
        if key not in self._reuses:
            self._reuses[key] = self._writes_twice(web, expanded, loop)
        return self._reuses[key]

    def _writes_twice(self, web: _Web, expanded: list[Loop], loop: Loop) -> bool:
        iterations = []
        for statement, relation in self._writes(web):
            outer = tuple_map(statement.domain, (outer.positions[statement.name] for outer in expanded))
            element = outer.flat_range_product(relation)
            iterations.append(isl.Map.from_pw_aff(loop.positions[statement.name]).apply_domain(element))
        return bool(iterations) and not reduce(isl.Map.union, iterations).is_single_valued()

    def named(self, taken: set[str]) -> dict[str, Array]:
        """Name each web that is written, and give its array."""
        arrays: dict[str, Array] = {}
        latest: list[_Web] = []  # those in the latest array
        for (name, reference), web in self._web_of.items():
            if web.name or reference not in self._program.by_name[name].targets:
                continue
            if latest and all(self._can_share(web, other) for other in latest):
                web.name = latest[0].name
                latest.append(web)
                continue
            web.name, latest = fresh_name(self._array.name, taken) if arrays else self._array.name, [web]
            taken.add(web.name)
            expanded = self._array.expanded + len(self._loops(web))
            arrays[web.name] = replace(self._array, name=web.name, expanded=expanded, unit_axis=-1)
        return arrays

    def _can_share(self, one: _Web, other: _Web) -> bool:
        """Whether two webs write disjoint elements, as `T[2 * i]` and `T[2 * i + 1]` do."""
        references = [reference for web in (one, other) for _, reference in web.sites]
        axes = zip(*(reference.indices for reference in references), strict=True)
        constants = (set(axis) for axis in axes if all(isinstance(index, Const) for index in axis))
        if not self._array.shape or any(len(values) > 1 for values in constants):
            return False  # they are different rows, and each shrinks to its own
        return self._loops(one) == self._loops(other) and all(
            first.range().is_disjoint(second.range())
            for (_, first), (_, second) in product(self._writes(one), self._writes(other))
        )

    def _writes(self, web: _Web) -> Iterator[tuple[Statement, isl.Map]]:
        for name, reference in web.sites:
            statement = self._program.by_name[name]
            for write in accesses_to(statement, self._array.name, True):
                if write.reference == reference:
                    yield statement, write.relation

    def references(self) -> dict[Site, Expr]:
        """What each site becomes. One that no write reaches has no defined value, and reads as zero."""
        new: dict[Site, Expr] = {}
        for (name, reference), web in self._web_of.items():
            statement, loops = self._program.by_name[name], self._loops(web)
            is_plain = self._index.is_plain(statement)
            leading = [Var(loop.name) for loop in loops] if is_plain else loop_values(statement, loops)
            element = Load(web.name, (*leading, *reference.indices), reference.dtype)
            new[name, reference] = element if web.name else const(0, reference.dtype)
        escapes: dict[tuple[Site, _Web], list[_Edge]] = defaultdict(list)
        for edge in self._escapes:
            escapes[edge.sink, self._web_of[edge.source]].append(edge)
        for (site, web), edges in escapes.items():
            new[site] = self._last_value(web, edges, otherwise=new[site])
        return new

    def _last_value(self, web: _Web, edges: list[_Edge], otherwise: Expr) -> Expr:
        reader, reference = edges[0].flow.statement, edges[0].sink[1]
        iterators = [Var(name) for name in reader.iterators]
        pieces = []
        for edge in edges:
            positions = (loop.positions[edge.source[0]] for loop in self._loops(web))
            pieces.append(edge.pairs.reverse().apply_range(tuple_map(edge.pairs.domain(), positions)))
        iteration = as_function(reduce(isl.Map.union, pieces).coalesce())
        leading = (value_expr(iteration.get_pw_aff(n), iterators) for n in range(len(self._loops(web))))
        element = Load(web.name, (*leading, *reference.indices), reference.dtype)
        return select(set_expr(iteration.domain().gist(reader.domain), iterators), element, otherwise)


def _stays_in(edge: _Edge, loop: Loop, context: isl.Set) -> bool:
    """Whether each value is read in the iteration that wrote it. Two slices may only be assumed equal."""
    if edge.flow.is_local:
        return True
    within = same_iteration(edge.pairs, (loop,), edge.source[0], edge.sink[0])
    return bool(edge.pairs.is_subset(within) or edge.pairs.intersect_params(context).is_subset(within))
