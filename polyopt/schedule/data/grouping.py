"""Statement grouping: the statements of an iteration become one, which keeps their scalars to itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import groupby, starmap
from math import prod
from operator import or_

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.reductions import accumulations, plain_update
from polyopt.model.body import Body, Controlled, Group, Outcome, Run, Step, run_of
from polyopt.model.expr import TRUE, Checked, Const, Expr, Load, Select, Var, loads, negation, walk
from polyopt.model.linear import constant_value
from polyopt.model.polyhedra.affine import IN, set_expr, tuple_map
from polyopt.model.polyhedra.points import Points
from polyopt.model.program import Array, Role, fresh_name
from polyopt.model.statement import Conditional, Control, ControlKind, Hole, Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.arguments import Misuse
from polyopt.schedule.data.copies import LONGEST, constant_tables, copy_count, written_out
from polyopt.schedule.data.staging import domain_of, require_rewritable
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest

LARGEST_LOCAL_ARRAY = 1024  # elements


def group(nest: Nest, loop: LoopRef, unroll: bool = False) -> Nest:
    """Make one statement of each run of statements directly inside `loop`. It has the name of the first.

        for i in range(n):                 for i in range(n):
            t[i] = A[i] * A[i]      ->         t = A[i] * A[i]
            if i > 0:                          if i > 0:
                B[i] = t[i] + 1                    B[i] = t + 1

    Later steps move the group as a whole, and cannot see its conditions or the temporaries that only it
    uses. So they take no longer for a hundred statements than for one. With `unroll`, short loops of constant
    bounds join the run too, as a copy of their statements for each iteration.
    """
    found = find_loop(nest, loop)
    if not isinstance(unroll, bool):
        raise Misuse(f"unroll must be True or False, not {unroll!r}")
    path, program = (*nest.outer_loops(found), found), nest.program
    taken = {*program.names, *(each.name for each in nest.loops)}
    if unroll and copy_count(nest, found.body) > limits.MAX_STATEMENTS:
        raise ScheduleError(
            f"the loops inside {found.name} must be serial and as the source has them, with at most "
            f"{LONGEST} iterations each and {limits.MAX_STATEMENTS} statements in all"
        )
    tables = constant_tables(nest, found) if unroll else {}
    statements, dropped = dict(program.by_name), set[str]()

    def position(outer: Loop, statement: Statement) -> isl.PwAff:
        own = outer.positions.get(statement.name)
        return statement.scope.value(Var(statement.iterators[path.index(outer)])) if own is None else own

    def members_of(item: Node) -> list[Statement]:
        """Empty for one that must stay on its own."""
        own = [program.by_name[name] for name in item.statements]
        if (isinstance(item, Loop) and not unroll) or not all(_may_join(nest, each) for each in own):
            return []
        require_rewritable(nest, own)
        own = written_out(nest, item, tables, taken) if isinstance(item, Loop) else own
        return [] if any(map(_is_search, own)) else own

    def place(members: Sequence[Statement]) -> list[object]:
        """Equal for the statements whose instances line up."""
        return [(s.iterators, [str(position(x, s).reset_tuple_id(IN)) for x in path]) for s in members[:1]]

    nodes: list[Node] = []
    parts = {item: members_of(item) for item in tree.items(found.body)}
    for _, items in groupby(parts, lambda item: place(parts[item])):
        run = list(items)
        members = [member for item in run for member in parts[item]]
        replaced = {name for item in run for name in item.statements}
        grouping = _Grouping(nest, members, replaced, taken) if len(members) > 1 else None
        if grouping and (whole := grouping.statement([position(each, members[0]) for each in path])):
            statements[whole.name] = whole
            dropped |= grouping.private
            run = [Leaf(whole.name)]
        nodes += run
    if nodes == list(parts):
        raise ScheduleError(
            f"{found.name} has no neighbouring statements that have the same loops and write something that "
            "outlasts an iteration"
        )
    order = tree.replace_node(
        nest.order, found.body, tree.sequence(nodes), lambda outer, name: position(outer, statements[name])
    )
    kept = [statements[name] for name in order.statements]
    if unread := {entry.array for entry in loads(*tables)}.difference(*map(_arrays_read, kept)):
        kept = [each for each in kept if each.pinned or not each.arrays_written <= unread]
        dropped |= unread.difference(*(each.arrays_written for each in kept))
        order = tree.restrict(order, {each.name for each in kept})
    arrays = {name: array for name, array in program.arrays.items() if name not in dropped}
    return nest.with_program(replace(program, arrays=arrays, statements=tuple(kept), order=order))


def _arrays_read(statement: Statement) -> set[str]:
    subscripts = (index for target in statement.targets for index in target.indices)
    return {element.array for element in loads(statement.guard, *statement.values, *subscripts)}


def _may_join(nest: Nest, statement: Statement) -> bool:
    if statement.name in nest.rare | nest.copies or run_of(statement):
        return False
    arrays = (nest.program.arrays[element.array] for element in loads(*statement.expressions))
    return all(array.role is not Role.RESIZABLE for array in arrays)


def _is_search(statement: Statement) -> bool:
    """Whether it is a reduction over the loops that a group could not be, such as an argmax."""
    if statement.reduction is None or statement.targets[0].variables.issuperset(statement.iterators):
        return False
    return plain_update(statement.targets[0].array, statement.targets, statement.values) is None


class _Grouping:
    """The body refers to each element that it shares by a placeholder, which the `Run` borrows."""

    def __init__(self, nest: Nest, members: Sequence[Statement], replaced: set[str], taken: set[str]) -> None:
        self._program, self._members, self._taken = nest.program, members, taken
        self._variables = [Var(name) for name in members[0].iterators]
        self._points = reduce(or_, (member.points for member in members))
        self._written = frozenset().union(*(member.arrays_written for member in members))
        self._temporaries: list[Array] = []
        self._inside: dict[Expr, Expr] = {}  # each expression as the body has it
        self._placeholders: dict[Load, str] = {}
        self._local_arrays: dict[str, list[int]] = {}  # with the axes that they keep
        self.private: set[str] = set()
        uses: dict[str, list[Load]] = {}
        for element in loads(*(expr for member in members for expr in member.expressions)):
            uses.setdefault(element.array, []).append(element)
        others = (expr for s in nest.program.statements if s.name not in replaced for expr in s.expressions)
        shared = {element.array for element in loads(*others)}
        for name, elements in uses.items():
            if name not in shared and self._program.arrays[name].role is Role.TEMPORARY:
                self._privatise(self._program.arrays[name], elements)

    def statement(self, positions: Sequence[isl.PwAff]) -> Statement | None:
        first, *others = members = self._members
        domain = domain_of(first.name, first.iterators, self._points.value)
        times = tuple_map(domain, positions)
        shared = (t for member in members for t in member.targets if t.array not in self.private)
        targets = tuple(dict.fromkeys(map(self._reference, shared)))
        if not (targets and times.is_injective() and domain.is_subset(times.domain())):
            return None
        body = _scoped(tuple(self._steps(members, self._points)), self._temporaries)
        used = self._where_used()
        aliases = *first.aliases, *(name for each in others for name in (each.name, *each.aliases))
        run = Run(
            Group(body.steps, body.temporaries, tuple(members)),
            first.iterators,
            tuple(self._variables),
            tuple(self._placeholders.values()),
            tuple(Conditional(used.get(each, TRUE), each) for each in self._placeholders),
        )
        return replace(
            first,
            domain=domain,
            targets=targets,
            values=tuple(Outcome(run, n, target.dtype) for n, target in enumerate(targets)),
            guard=TRUE,
            reduction=accumulations(members, targets, ()) if any(map(self._accumulates, members)) else None,
            aliases=tuple(dict.fromkeys(aliases)),
            pinned=any(member.pinned for member in members),
        )

    def _accumulates(self, member: Statement) -> bool:
        return member.reduction is not None and member.targets[0].array not in self.private

    def _privatise(self, array: Array, elements: Sequence[Load]) -> None:
        """Makes it the body's own, if no two instances share an element."""
        axes = [set(axis) for axis in zip(*(element.indices for element in elements), strict=True)]
        own = [{variable} for variable in self._variables]
        if not all(each in axes for each in own) and not self._is_unshared(array):
            return
        rest = [n for n, axis in enumerate(axes) if axis not in own]
        if all(isinstance(index, Const) for n in rest for index in axes[n]):
            for element in elements:
                parts = [str(getattr(element.indices[n], "value", "")) for n in rest if len(elements) > 1]
                name = fresh_name("_".join([array.name, *parts]).replace("-", "m"), self._taken)
                self._taken.add(name := name if parts else array.name)
                self._temporaries.append(Array(name, array.dtype, (), Role.TEMPORARY, values=array.values))
                self._inside[element] = self._temporaries[-1].at()
        else:
            shape = tuple(array.shape[n - array.expanded] for n in rest if n >= array.expanded)
            size = prod(constant_value(extent) or LARGEST_LOCAL_ARRAY + 1 for extent in shape)
            if len(shape) < len(rest) or size > LARGEST_LOCAL_ARRAY:
                return
            self._temporaries.append(Array(array.name, array.dtype, shape, Role.TEMPORARY))
            self._local_arrays[array.name] = rest
        self.private.add(array.name)

    def _is_unshared(self, array: Array) -> bool:
        """Expansion gives a scalar no subscript for a loop in which only one iteration sets it."""
        if array.shape:
            return False
        accesses = (each for member in self._members for each in member.accesses if each.array == array.name)
        touched = [each.relation.reset_tuple_id(IN) for each in accesses]
        return bool(touched) and bool(reduce(isl.Map.union, touched).is_injective())

    def _reference(self, element: Load) -> Load:
        """From outside, a subscript that reads what the group writes may be anywhere on its axis."""

        def subscript(axis: int, index: Expr) -> Expr:
            if not any(read.array in self._written or read.array in self.private for read in loads(index)):
                return index
            assert isinstance(index, Checked)
            return Checked(Hole(axis), index.extent, False, element.array)

        return element.with_children(tuple(subscript(*each) for each in enumerate(element.indices)))

    def _in_body(self, node: Expr) -> Expr:
        if node not in self._inside:
            if not isinstance(node, Load):
                new = node.with_children(tuple(map(self._in_body, node.children)))
            elif node.array in self._local_arrays:
                kept = (node.indices[n] for n in self._local_arrays[node.array])
                new = node.with_children(tuple(map(self._in_body, kept)))
            else:
                reference = self._reference(node)
                name = self._placeholders.setdefault(reference, f"${len(self._placeholders)}")
                indices = () if reference == node else tuple(map(self._in_body, node.indices))
                new = Load(name, indices, node.dtype)
            self._inside[node] = new
        return self._inside[node]

    def _where_used(self) -> Mapping[Load, Expr]:
        """A reference may leave its array in the instances that do not evaluate it."""
        found = dict.fromkeys(self._placeholders, self._points - self._points)
        for member in self._members:
            has_choices = any(isinstance(node, Select) for node in walk(*member.expressions))
            for access in member.accesses:
                if access.reference and (reference := self._reference(access.reference)) in found:
                    found[reference] |= Points.of(access.relation.domain()) if has_choices else member.points
        condition = cache(lambda points: self._condition(points, self._points))
        return {reference: condition(points) for reference, points in found.items() if reference.indices}

    def _condition(self, points: Points, known: Points) -> Expr:
        if known <= points:
            return TRUE
        holds = set_expr(points.value.gist(known.value), self._variables)
        fails = negation(set_expr((known - points).value.gist(known.value), self._variables))
        return min(holds, fails, key=lambda condition: condition.size)

    def _steps(self, members: Sequence[Statement], known: Points) -> Iterator[Step]:
        """Neighbours share a branch if they have one guard, or the domain of one holds the others'."""
        while members:
            if known <= members[0].points:
                if (guard := members[0].guard) == TRUE:
                    yield self._assignment(members[0])
                    members = members[1:]
                    continue
                then = _under(members, guard)
                is_steady = _tested(guard).isdisjoint(target.array for target in then[-1].targets)
                otherwise = _under(members[len(then) :], negation(guard)) if is_steady else []
                sides = (tuple(self._steps(side, known)) for side in (then, otherwise))
                yield _branch(members[0], self._in_body(guard), *sides)
                members = members[len(then) + len(otherwise) :]
                continue
            count, points = 1, members[0].points
            for member in members[1:]:
                if known <= member.points or not (member.points <= points or points <= member.points):
                    break
                count, points = count + 1, points | member.points
            stop = count
            while stop < len(members) and (members[stop].points & points).is_empty:
                stop += 1
            inside = tuple(self._steps(members[:count], points))
            is_else = any(known - points <= member.points for member in members[count:stop])
            outside = tuple(self._steps(members[count:stop], known - points)) if is_else else ()
            yield _branch(members[0], self._condition(points, known), inside, outside)
            members = members[stop if is_else else count :]

    def _assignment(self, member: Statement) -> Statement:
        new = member.rewritten(self._in_body)
        is_shared = self._accumulates(member)
        update = plain_update(member.targets[0].array, member.targets, member.values) if is_shared else None
        return replace(new, reduction=update)


def _under(members: Sequence[Statement], guard: Expr) -> list[Statement]:
    """The statements at the start that can share one test of this guard, without it."""
    found = []
    for member in members:
        if member.guard != guard:
            break
        found.append(replace(member, guard=TRUE))
        if any(target.array in _tested(guard) for target in member.targets):
            break
    return found


def _tested(guard: Expr) -> set[str]:
    return {element.array for element in loads(guard)}


def _scoped(steps: Sequence[Step], temporaries: Sequence[Array]) -> Body:
    """A temporary that only one side of a branch uses lives there."""
    uses: dict[str, set[tuple[int, int]]] = defaultdict(set)  # steps and sides; -1 for neither side
    for n, step in enumerate(steps):
        for name in _arrays_of(step):
            uses[name].add((n, -1))
        for side, body in enumerate(step.bodies if isinstance(step, Controlled) else ()):
            for name in (name for each in body.walk() for name in _arrays_of(each)):
                uses[name].add((n, side))
    homes: dict[tuple[int, int] | None, list[Array]] = defaultdict(list)
    for array in temporaries:
        place, *others = uses[array.name] or [(0, -1)]
        homes[None if others or place[1] < 0 else place].append(array)

    def inner(n: int, step: Step) -> Step:
        if not isinstance(step, Controlled):
            return step
        sides = (_scoped(body.steps, homes[n, side]) for side, body in enumerate(step.bodies))
        return replace(step, bodies=tuple(sides))

    return Body(tuple(starmap(inner, enumerate(steps))), tuple(homes[None]))


def _arrays_of(step: Step) -> list[str]:
    own = step.header if isinstance(step, Controlled) else step
    return [element.array for element in loads(*own.expressions)] if isinstance(own, Statement) else []


def _branch(first: Statement, condition: Expr, then: tuple[Step, ...], otherwise: tuple[Step, ...]) -> Step:
    control = Control(ControlKind.BRANCH, facts=(TRUE, TRUE))
    header = replace(first, targets=(), values=(condition,), guard=TRUE, reduction=None, control=control)
    return Controlled(header, (Body(then), Body(otherwise)))
