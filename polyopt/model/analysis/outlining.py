"""Makes one statement of each header and all that it controls, so that the tree has only affine loops.

    for row in range(m):                              for row in range(m):
        let p = starts[row], q = starts[row + 1]          y[row] = run(body, starts[row], ..., x[*], y[row])
        for at in range(p, q):                ->
            y[row] += x[at]

In the body, the loop over `at` is an affine part, with `row`, `p` and `q` for sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby
from weakref import WeakKeyDictionary

from polyopt.model import tree
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.analysis.bounds import in_bounds, steering_sizes
from polyopt.model.analysis.chunks import chunk_of
from polyopt.model.analysis.conditions import InRange
from polyopt.model.analysis.dynamic_values import dynamic_axes, dynamic_variables
from polyopt.model.analysis.reductions import accumulations, plain_update
from polyopt.model.analysis.segments import segments_of
from polyopt.model.body import AffinePart, Body, Controlled, Outcome, Run, Step, affine_parts
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Checked,
    Expr,
    Guarded,
    Load,
    Op,
    Var,
    all_of,
    const,
    loads,
    op,
    operands,
    rewrite,
    walk,
)
from polyopt.model.polyhedra.affine import (
    PARAM,
    SET,
    Scope,
    context_for,
    isl_name,
    set_expr,
    size_names,
    size_set,
)
from polyopt.model.program import VARYING, Array, Program, Role, fresh_name
from polyopt.model.statement import OPERANDS, Hole, Statement
from polyopt.model.tree import Leaf, Loop, Node

_OUTLINED: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()
_MODEST_SIZE = 2**32  # a variable that sizes up to this keep in range is at most a small multiple of them


def outlined(program: Program) -> Program:
    """The same program with no headers in its tree."""
    if not program.has_control:
        return program
    if program not in _OUTLINED:
        _OUTLINED[program] = _Outliner(program).program()
    return _OUTLINED[program]


def levels(program: Program) -> Iterator[Program]:
    """The outlined program, and then each affine part inside it in the same way."""
    yield (outermost := outlined(program))
    for statement in outermost.statements:
        for part in affine_parts(statement):
            yield from levels(part.program)


@dataclass(frozen=True)
class _Place:
    """What holds at some place in a body."""

    variables: tuple[str, ...]
    dynamic: tuple[str, ...]  # those that headers have bound
    facts: tuple[Expr, ...]


class _Outliner:
    def __init__(self, source: Program) -> None:
        self._source = source
        self._users: dict[str, set[str]] = defaultdict(set)  # of each temporary
        own = {n for n, a in source.arrays.items() if a.role in (Role.TEMPORARY, Role.RESIZABLE)} - {
            *source.made
        }
        for statement in source.statements:
            for element in loads(*_operands(statement)):
                if element.array in own:
                    self._users[element.array].add(statement.name)
        self._statements: dict[str, Statement] = {}
        self._arrays = {n: self._outside(a) for n, a in source.arrays.items() if n not in own}
        self._shared: set[str] = set()  # the temporaries that a body uses but does not own
        self._owned: set[str] = set()

    def program(self) -> Program:
        source = self._source
        order = self._affine(source.order, ())
        self._arrays |= {n: self._outside(source.arrays[n]) for n in self._users if n not in self._owned}
        for name in sorted(self._shared):
            self._privatise(name)
        names = [*(name for name in source.arrays if name in self._arrays), *self._arrays]
        arrays = {name: self._arrays[name] for name in names}
        return replace(source, arrays=arrays, statements=tuple(self._statements.values()), order=order)

    def _outside(self, array: Array) -> Array:
        """A resizable array can outlast the variables in its shape."""
        if array.role is not Role.RESIZABLE:
            return array
        sizes = self._source.sizes
        return replace(array, shape=tuple(e if e.variables.issubset(sizes) else VARYING for e in array.shape))

    def _affine(self, node: Node, around: tuple[Loop, ...]) -> Node:
        nodes: list[Node] = []
        for first, *others in self._groups(node):
            if isinstance(first, Loop):
                nodes.append(first.around(self._affine(first.body, (*around, first))))
                continue
            statement = self._source.by_name[first.statements[0]]
            if statement.control:
                statement = self._with_body(statement, [first, *others], around)
            self._statements[statement.name] = statement
            nodes.append(first)
        return tree.sequence(nodes)

    def _groups(self, node: Node) -> list[list[Node]]:
        """The siblings, each header together with the loops that stand for its bodies."""
        groups: list[list[Node]] = []
        for item in tree.items(node):
            if isinstance(item, Loop) and item.header:
                groups[-1].append(item)
            else:
                groups.append([item])
        return groups

    # The view from outside

    def _with_body(self, header: Statement, group: list[Node], around: tuple[Loop, ...]) -> Statement:
        source = self._source
        members = [replace(header, guard=TRUE), *(source.by_name[name] for name in _names(group)[1:])]
        tested = {element.array for element in loads(header.guard)}
        own = self._only_in(group, self._users.keys() - tested, around[-1] if around else None)
        self._owned |= own
        known = set_expr(header.domain, [Var(name) for name in header.iterators])
        body = self._body(tree.sequence(group), own, _Place(header.iterators, (), (known,)))

        uses: dict[str, dict[Load, bool]] = defaultdict(dict)  # and whether each is written
        for member in members:
            for element in loads(*_operands(member)):
                if element.array not in own:
                    is_written = element in member.targets or uses[element.array].get(element, False)
                    uses[element.array][element] = is_written
        borrowed = tuple(name for name in uses if source.arrays[name].role is Role.TEMPORARY)
        self._shared.update(borrowed)
        references: dict[Load, bool] = {}
        for name in (*borrowed, *(name for name in uses if name not in borrowed)):
            for alike in [list(uses[name])] if name in borrowed else ([each] for each in uses[name]):
                reference = self._reference(alike, members)
                references[reference] = references.get(reference) or any(map(uses[name].get, alike))
        targets = [each for each, is_written in references.items() if is_written] or [self._unused(header)]
        segments = (
            segments_of(source, members, around[-1], references) if around and header.guard == TRUE else ()
        )
        run = Run(
            body, header.iterators, tuple(map(Var, header.iterators)), borrowed, tuple(references), segments
        )
        values = tuple(Outcome(run, n, target.dtype) for n, target in enumerate(targets))
        reduction = accumulations(members, targets, {[*references][each.position].array for each in segments})
        return replace(header, targets=tuple(targets), values=values, reduction=reduction, control=None)

    def _reference(self, elements: Sequence[Load], members: Sequence[Statement]) -> Load:
        """One that covers them all. It has a subscript where they share one that no run changes."""
        array, fixed = (
            self._outside(self._source.arrays[elements[0].array]),
            {*members[0].iterators, *self._source.sizes},
        )

        def subscript(axis: int) -> Expr:
            index, *others = dict.fromkeys(element.indices[axis] for element in elements)
            if others or isinstance(index, Checked) or not index.variables <= fixed:
                is_written = array.name in self._source.arrays_written
                chunk = chunk_of(self._source, members, elements, axis) if is_written else ()
                return Checked(Hole(axis, chunk), array.shape[axis], False, array.name)
            return index

        return array.at(*map(subscript, range(array.rank)))

    def _unused(self, header: Statement) -> Load:
        """A target for a body that changes nothing, but may raise or never end."""
        name = fresh_name(f"{header.name}_done", self._source.names)
        self._arrays[name] = Array(name, BOOL, (), Role.TEMPORARY, expanded=len(header.iterators))
        return self._arrays[name].at(*map(Var, header.iterators))

    def _privatise(self, name: str) -> None:
        """A body may leave an element as it was, so only its declaration shows where an array is new."""
        users = [each for each in self._statements.values() if name in _arrays_of(each)]
        shared = tree.shared_loops(*(self._source.paths[each.name] for each in users))
        leading = tuple(Var(loop.name) for loop in shared if name in loop.locals)
        self._arrays[name] = replace(self._arrays[name], expanded=len(leading))

        def rule(node: Expr) -> Expr:
            is_ours = isinstance(node, Load) and node.array == name
            return node.with_children((*leading, *node.children)) if is_ours else node

        for each in users if leading else ():
            self._statements[each.name] = each.rewritten(lambda expr: rewrite(expr, rule))

    def _only_in(
        self, nodes: Iterable[Node], temporaries: Iterable[str], loop: Loop | None = None
    ) -> set[str]:
        """The temporaries that nothing else uses, and that no iteration of `loop` hands to another."""
        inside = set(_names(nodes))
        found = {name for name in temporaries if self._users[name] <= inside}
        return found if loop is None else found & loop.locals

    # The view from inside

    def _body(self, node: Node, temporaries: set[str], place: _Place) -> Body:
        left = set(temporaries)

        def taken(nodes: Sequence[Node], loop: Loop | None = None) -> set[str]:
            found = self._only_in(nodes, left, loop)
            left.difference_update(found)
            return found

        steps: list[Step] = []
        for run in self._runs(node):
            statement = self._source.by_name[run[0].statements[0]]
            if any(isinstance(item, Loop) and not item.header for item in run):
                own = taken(run)
                left.update(name for name in own if self._source.arrays[name].role is Role.RESIZABLE)
                steps.append(self._part(tree.sequence(run), own, place))
            elif statement.control is None or not statement.control.facts:
                steps.append(self._checked(statement))
            else:
                control, bodies = statement.control, []
                bound = (control.variable,) if control.variable else ()
                for side, facts in enumerate(control.facts):
                    name = control.loop_name(side)
                    loop = next((each for each in run if isinstance(each, Loop) and each.name == name), None)
                    inside = _Place(
                        (*place.variables, *bound), (*place.dynamic, *bound), (*place.facts, facts)
                    )
                    own = taken([loop], loop if control.repeats else None) if loop else set()
                    bodies.append(self._body(loop.body, own, inside) if loop else Body(()))
                steps.append(Controlled(self._checked(replace(statement, guard=TRUE)), tuple(bodies)))
        return Body(
            tuple(steps), tuple(array for array in self._source.arrays.values() if array.name in left)
        )

    def _runs(self, node: Node) -> Iterator[list[Node]]:
        """The siblings, step by step. Neighbouring loops make one part, with the statements beside them."""
        source = self._source

        has_varying_extents = any(VARYING in array.shape for array in source.arrays.values())

        def is_affine(group: list[Node]) -> bool:
            """Only its tests keep a varying extent, so no nest may move in front of one."""
            first = source.by_name[group[0].statements[0]]
            is_test = first.pinned and isinstance(first.values[0], Guarded) if first.values else False
            return isinstance(group[0], Loop) or not (first.control or (is_test and has_varying_extents))

        def stays_out(item: Node) -> bool:
            """A test of its own costs less than a second copy of the nests."""
            return isinstance(item, Leaf) and bool(self._doubtful(source.by_name[item.statement]))

        for affine, groups in groupby(self._groups(node), is_affine):
            if not affine:
                yield from groups
                continue
            items = [item for (item,) in groups]
            loops = [n for n, item in enumerate(items) if isinstance(item, Loop)]
            first = last = len(items)
            if loops:
                first = 1 + max((n for n in range(loops[0]) if stays_out(items[n])), default=-1)
                last -= len(list(dropwhile(lambda item: not stays_out(item), items[loops[-1] :])))
            yield from ([item] for item in items[:first])
            yield from [items[first:last]] if loops else []
            yield from ([item] for item in items[last:])

    def _doubtful(self, statement: Statement) -> dict[Load, list[int]]:
        """The axes of its references that data may take out of range."""
        source = self._source
        found: dict[Load, list[int]] = {}
        variables = dynamic_variables(source, statement)
        for element in loads(*_operands(statement)):
            for axis in dynamic_axes(source, element, variables):
                index, extent = element.indices[axis], source.arrays[element.array].shape[axis]
                inside = statement.scope.where(all_of(op("ge", index, ZERO), op("lt", index, extent)))
                if inside is None or not statement.domain.intersect_params(source.context).is_subset(inside):
                    found.setdefault(element, []).append(axis)
        return found

    def _checked(self, statement: Statement) -> Statement:
        source, tested = self._source, {}
        for element, axes in self._doubtful(statement).items():
            array, indices = source.arrays[element.array], list(element.indices)
            for axis in axes:
                wraps = source.wraps_negative
                indices[axis] = Checked(
                    indices[axis], array.shape[axis], wraps, array.name, statement.location
                )
            tested[element] = indices

        def rule(node: Expr) -> Expr:
            # The subscripts of an element may hold others, so each is matched before those have changed.
            children = tuple(tested.get(node, node.children)) if isinstance(node, Load) else node.children
            return node.with_children(tuple(map(visit, children))) if children else node

        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node not in done:
                done[node] = rule(node)
            return done[node]

        statement = statement.rewritten(visit) if tested else statement
        arrays = [target.array for target in statement.targets[:1] if not statement.control]
        return (
            replace(statement, reduction=plain_update(arrays[0], statement.targets, statement.values))
            if arrays
            else statement
        )

    def _part(self, node: Node, own: set[str], place: _Place) -> AffinePart:
        source = self._source
        members = [source.by_name[name] for name in node.statements]
        written = {target.array for member in members for target in member.targets}
        used = {name for member in members for name in _arrays_of(member)}

        def seen_from_inside(array: Array) -> Array:
            if array.name in own or array.name == OPERANDS or array.role is Role.RESIZABLE:
                return array
            return replace(array, role=Role.ARGUMENT if array.rank or array.name in written else Role.SCALAR)

        facts = (term for fact in (set_expr(source.context), *place.facts) for term in operands(fact, "and"))
        shell = Program(
            source.name,
            (),
            {name: seen_from_inside(array) for name, array in source.arrays.items() if name in used},
            (*source.sizes, *place.variables),
            (),
            tree.Sequence(()),
            conditions=tuple(dict.fromkeys(facts)),
            wraps_negative=source.wraps_negative,
            has_open_extents=source.has_open_extents,
            location=source.location,
        )
        general = program = _filled(shell, members, node, len(place.variables))
        named = {name for each in members for expr in each.expressions for name in expr.variables}
        named.update(name for each in general.statements for name in size_names(each.domain))
        expected = [
            each
            for each in source.expectations
            if each.variables <= set(shell.sizes)
            and not each.variables.isdisjoint(named & set(place.dynamic))
        ]
        if expected:
            hopeful = replace(shell, conditions=(*shell.conditions, *expected))
            program = _filled(
                hopeful, [_settled_by(each, expected) for each in members], node, len(place.variables)
            )
        program = replace(program, expectations=source.expectations)
        first = next((each for each in members if each.control or not each.pinned), members[0])
        return AffinePart(first.name, program, all_of(*expected, _test(program, place.dynamic)), general)


def _names(nodes: Iterable[Node]) -> list[str]:
    return [name for node in nodes for name in node.statements]


def _operands(statement: Statement) -> tuple[Expr, ...]:
    """A header's targets only stand for its use of the values."""
    return (statement.guard, *statement.values) if statement.control else statement.expressions


def _arrays_of(statement: Statement) -> set[str]:
    return {element.array for element in loads(*statement.expressions)}


def _settled_by(statement: Statement, conditions: Sequence[Expr]) -> Statement:
    """The statement without the choices that the conditions decide."""
    narrowed = replace(
        statement, domain=statement.domain.intersect(statement.scope.where(all_of(*conditions)))
    )
    return statement.rewritten(lambda expr: settled(narrowed, expr))


def _filled(shell: Program, members: Sequence[Statement], node: Node, outer: int) -> Program:
    """The shell with these statements, whose first iterators become sizes."""

    def inner(statement: Statement) -> Statement:
        points = statement.domain
        for n, name in enumerate(statement.iterators[:outer]):
            points = points.set_dim_name(SET, n, isl_name(name))
        points = points.move_dims(PARAM, points.dim(PARAM), SET, 0, outer)
        if shell.context.is_empty():  # it is never reached, and a gist would take away every bound
            points = points.subtract(points)
        else:
            points = points.gist_params(context_for(points, shell.context))
        points = points.drop_unused_params()
        iterators = statement.iterators[outer:]
        named = Scope(statement.name, iterators).universe()
        domain = named.intersect(points.set_tuple_name(isl_name(statement.name)))
        return replace(statement, iterators=iterators, domain=domain)

    statements = {each.name: inner(each) for each in members}

    def placed(item: Node) -> Node:
        if not isinstance(item, Loop):
            return item if isinstance(item, Leaf) else tree.sequence(map(placed, item.children))
        inside = (statements[name] for name in item.statements)
        positions = {each.name: each.position_in(item.name) for each in inside}
        return replace(item, positions=positions, body=placed(item.body), identity=tree.new_identity())

    return replace(shell, statements=tuple(statements.values()), order=placed(node))


def _test(program: Program, dynamic: tuple[str, ...]) -> Expr:
    """A condition under which the `dynamic` sizes take no access out of its array, and overflow no bound."""
    safe, known = all_of(*in_bounds(program, dynamic)), program.context
    reached, *others = (each.domain.params() for each in program.statements if each.iterators)
    if safe != TRUE and (points := size_set(safe)) is not None and all(map(reached.is_equal, others)):
        # Where no loop has an iteration, either version will do, and that often leaves a convex set.
        points = points.intersect(reached).intersect(known).coalesce()
        if points.n_basic_set() == 1:
            safe = set_expr(points.gist(known))
            has_arithmetic = any(isinstance(node, Op) and node.dtype is not BOOL for node in walk(safe))
            known = known if has_arithmetic else points  # which could wrap round
    largest = const(_MODEST_SIZE)
    for size in (Var(name) for name in size_names(known) if name not in dynamic):
        known = known.intersect(size_set(all_of(op("ge", size, -largest), op("le", size, largest))))
    ranges = (InRange(name).condition for name in dynamic if name in steering_sizes(program))
    return all_of(*(each for each in ranges if not known.is_subset(size_set(each))), safe)
