"""Puts the closed forms into the code, and makes affine the subscripts, conditions and lets that then are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, repeat

from polyopt.errors import Location
from polyopt.frontends.blocks import Assign, Block, For, If, Region, assignments, both, conjuncts, header
from polyopt.frontends.builder import Builder
from polyopt.frontends.inductions.evolution import (
    Evolution,
    Known,
    Values,
    after_branch,
    arrays_written,
    candidates,
    despite,
    is_let,
    outside,
    within,
)
from polyopt.frontends.inductions.integers import Arithmetic, Place, in_type, is_modest
from polyopt.frontends.let_scopes import with_short_scopes
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    COMPARISONS,
    TRUE,
    ZERO,
    Checked,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    cast,
    const,
    loads,
    negation,
    op,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import SET, Scope, isl_name
from polyopt.model.program import Array, Role, fresh_name
from polyopt.model.statement import OPERANDS, Control, ControlKind


def close_inductions(builder: Builder, arithmetic: Arithmetic) -> bool:
    """Call it before `build`. If it gives True, the program needs a fallback that was made without it."""
    wanted = candidates(builder.code, builder.arrays)
    if not wanted:
        return False
    blocks = with_short_scopes(builder.code, builder.arrays) if builder.lets else builder.code
    top, region = Region((), Scope().universe()), builder.region
    substitution = _Substitution(builder, Evolution(builder.arrays, wanted), blocks)
    closed, _ = substitution.blocks(blocks, {}, _Context(Place(builder, arithmetic, top)))
    builder.region = region
    if substitution.is_changed:
        builder.code = _without_unread(closed, substitution.added)
    return substitution.is_changed


@dataclass(frozen=True)
class _Context:
    place: Place
    lets: Mapping[str, Expr] = field(default_factory=dict)  # those that have become affine
    narrowings: tuple[Callable[[Region], Region], ...] = ()  # from a region as written to what it is now
    closed: frozenset[Load] = frozenset()  # by the loops round here
    locals: tuple[set[str], ...] = ()  # of those loops

    def region(self, written: Region) -> Region:
        return reduce(lambda region, narrow: narrow(region), self.narrowings, written)

    def at(self, region: Region) -> _Context:
        return replace(self, place=replace(self.place, region=region))

    def inside_new(self, let: For) -> _Context:
        """Inside a let that the source does not have."""
        depth = len(self.place.region.iterators)

        def extended(region: Region) -> Region:
            points = region.points.insert_dims(SET, depth, 1).set_dim_name(SET, depth, isl_name(let.name))
            return replace(
                region,
                iterators=(*region.iterators[:depth], let.name, *region.iterators[depth:]),
                points=points,
            )

        return replace(self, place=within(self.place, let), narrowings=(*self.narrowings, extended))

    def where(self, condition: Expr) -> _Context:
        """Under a condition that used to depend on data."""
        narrowings = (*self.narrowings, lambda region: region.where(condition))
        return self if condition == TRUE else replace(self, narrowings=narrowings)


class _Substitution:
    def __init__(self, builder: Builder, evolution: Evolution, blocks: list[Block]) -> None:
        self._builder, self._evolution = builder, evolution
        self._names = {step.name for step in assignments(blocks)}
        self.added: set[str] = set()  # statements
        self.is_changed = False

    def blocks(
        self, blocks: Sequence[Block], values: Values, context: _Context
    ) -> tuple[list[Block], Values]:
        result: list[Block] = []
        for block in blocks:
            if isinstance(block, Assign):
                result.append(self._step(block, values, context))
                values = self._evolution.after_step(_with_lets(block, context.lets), values)
                continue
            rule = self._branch if isinstance(block, If) else self._let if is_let(block) else self._loop
            new, values = rule(block, values, context)  # type: ignore[arg-type]
            result += new
        return result, values

    def _step(self, step: Assign, values: Values, context: _Context) -> Assign:
        step = replace(_with_lets(step, context.lets), region=context.region(step.region))
        place = replace(context.place, region=step.region)
        closed = (self._closed(t, values, place) if t.indices else t for t in step.targets)
        targets = tuple(target for target in closed if isinstance(target, Load))
        return replace(
            step, targets=targets, values=tuple(self._closed(v, values, place) for v in step.values)
        )

    def _closed(self, expr: Expr, values: Values, place: Place) -> Expr:
        if not any(each in values and values[each].is_closed for each in loads(expr)):
            return expr
        self.is_changed = True
        done: dict[tuple[Expr, Expr | None], Expr] = {}

        def visit(node: Expr, axis: Expr | None = None) -> Expr:
            """`axis` is the extent of the array's axis, if the node is a whole subscript."""
            if (node, axis) in done:
                return done[node, axis]
            shape = self._builder.arrays[node.array].shape if isinstance(node, Load) else ()
            if isinstance(node, Load) and node in values and values[node].is_closed:
                new = _as_value(values[node], node, place)
            elif (children := tuple(map(visit, node.children, chain(shape, repeat(None))))) == node.children:
                new = node
            else:
                new = _affine_if_possible(node.with_children(children), place, axis)
            return done.setdefault((node, axis), new)

        return visit(expr)

    def _branch(self, branch: If, values: Values, context: _Context) -> tuple[list[Block], Values]:
        region, affine = context.region(branch.region), substitute(branch.affine, context.lets)
        place = replace(context.place, region=region.where(affine))
        written = substitute(branch.data, context.lets)
        data = self._closed(written, values, place)
        gained: Expr = TRUE
        if data != written and not place.is_dynamic:
            terms = conjuncts(data)
            gained = all_of(*(term for term in terms if place.is_affine(term)))
            data = reduce(both, [TRUE, *(term for term in terms if not place.is_affine(term))])
        affine = all_of(affine, gained)
        not_taken = negation(affine) if data == TRUE else TRUE
        inside = context.where(gained).at(region.where(affine))
        otherwise = context.where(TRUE if branch.data == TRUE else not_taken).at(region.where(not_taken))
        then, after_then = self.blocks(branch.then, values, inside)
        others, after_others = self.blocks(branch.otherwise, values, otherwise)
        new = replace(branch, region=region, affine=affine, data=data, then=then, otherwise=others)
        return [new], after_branch(new, after_then, after_others)

    def _let(self, let: For, values: Values, context: _Context) -> tuple[list[Block], Values]:
        assert let.header
        head = self._step(let.header, values, context)
        place = replace(context.place, region=head.region)
        shapes = (extent for array in self._builder.arrays.values() for extent in array.shape)
        is_free = not let.locals and all(let.name not in extent.variables for extent in shapes)
        is_new = is_free and head.values != let.header.values
        exact = place.exact(head.values[0]) if is_new else None
        if (value := exact and place.affine(exact)) is None:
            new, inside = self._entered(let, head, context)
            body, values = self.blocks(let.body, values, inside)
            return [replace(new, body=body)], outside(values, let.name)
        self._builder.expectations = [e for e in self._builder.expectations if let.name not in e.variables]
        equal = op("eq", Var(let.name), value)
        narrowings = (*context.narrowings, lambda region: region.where(equal).without(let.name))
        return self.blocks(
            let.body, values, replace(context, lets={**context.lets, let.name: value}, narrowings=narrowings)
        )

    def _entered(self, loop: For, head: Assign | None, context: _Context) -> tuple[For, _Context]:
        new = replace(loop, bounds=substitute(loop.bounds, context.lets), header=head, locals={*loop.locals})
        return new, replace(context, place=within(context.place, new), locals=(*context.locals, new.locals))

    def _loop(self, loop: For, values: Values, context: _Context) -> tuple[list[Block], Values]:
        place, before = context.place, list[Block]()
        location = next((step.location for step in assignments(loop.body)), None)

        def statement(target: Load, value: Expr, name: str) -> Assign:
            self._names.add(name := fresh_name(name, self._names))
            self.added.add(name)
            return Assign(name, place.region, (target,), (value,), location)

        lets: list[For] = []

        def saved(cell: Load) -> Known:
            known = values.get(cell)
            value = _as_value(known, cell, place) if known and known.is_closed else cell
            name = self._builder.fresh(f"{cell.array}_start")
            if self._builder.wraps_negative and not lets and _is_cursor(cell, loop):
                lets.append(self._new_let(name, value, place.region, location))
                return Known(Var(name))
            copy = self._builder.declare(Array(name, cell.dtype, (), Role.TEMPORARY)).at()
            for names in context.locals:
                names.add(name)
            before.append(statement(copy, value, name))
            return Known(cast(copy, INDEX))

        solution = self._evolution.solution(_loop_with_lets(loop, context.lets), values, place, saved)
        head = loop.header and self._step(loop.header, values, context)
        for let in lets:
            context = context.inside_new(let)
            place = context.place
        new, inside = self._entered(loop, head, context)
        kept = despite(values, arrays_written(loop.body))
        inside = replace(inside, closed=context.closed.union(solution.heads))
        body, _ = self.blocks(loop.body, kept | solution.heads, inside)
        still_read = context.closed.union(_all_reads(body))
        for cell in (each for each in solution.heads if each not in still_read):
            body = self._stored_apart(body, cell, inside.locals)
        after = [
            statement(cell, _as_value(final, cell, place), f"{cell.array}_final")
            for cell, final in solution.finals.items()
            if cell not in context.closed
        ]
        code: list[Block] = [replace(new, body=body), *after]
        values = kept | solution.finals
        for let in lets:
            code, values = [replace(let, body=code)], outside(values, let.name)
        return [*before, *code], values

    def _stored_apart(self, blocks: list[Block], cell: Load, scopes: Sequence[set[str]]) -> list[Block]:
        """The stores that nothing reads any more keep their names, but no longer tie iterations together."""

        def moved(step: Assign) -> Assign:
            if cell not in step.targets:
                return step
            own = Array(self._builder.fresh(f"{cell.array}_next"), cell.dtype, (), Role.TEMPORARY)
            self._builder.declare(own)
            for names in scopes:
                names.add(own.name)
            targets = tuple(own.at() if target == cell else target for target in step.targets)
            return replace(step, targets=targets, aliases=(*step.aliases, cell.array))

        return _with_steps(blocks, lambda step: [moved(step)])

    def _new_let(self, name: str, value: Expr, region: Region, location: Location | None) -> For:
        self._builder.declare(Array(OPERANDS, INDEX, (const(2),), Role.TEMPORARY))
        self._builder.reserve(name)
        self._builder.lets.add(name)
        self._names.add(statement := fresh_name(f"{name}_let", self._names))
        return For(
            name,
            False,
            TRUE,
            header(statement, region, [value], location, Control(ControlKind.LET, name, facts=(TRUE,))),
        )


def _is_cursor(cell: Load, loop: For) -> bool:
    """Whether an innermost loop stores at it. Under a let, one test rules out subscripts that wrap round."""
    steps = [block for block in loop.body if isinstance(block, Assign)]
    subscripts = (index for step in steps for target in step.targets for index in target.indices)
    return cell.dtype is INDEX and len(steps) == len(loop.body) and cell in loads(*subscripts)


def _as_value(known: Known, cell: Load, place: Place) -> Expr:
    value = in_type(place.settled(known.value), cell.dtype)
    return place.arithmetic.tested(value) if known.is_tested else value


def _affine_if_possible(node: Expr, place: Place, axis: Expr | None) -> Expr:
    """For a node whose operands have just been given closed forms."""
    if type(node) is Checked:
        index = _subscript(node, place)
        if isinstance(index, Checked) or node.extent == axis:
            return index
        # A call tests affine subscripts against whole arrays, but not against slices or tables.
        is_inside = place.establishes(all_of(op("ge", index, ZERO), op("lt", index, node.extent)))
        return index if is_inside else node
    if not (isinstance(node, Op) and node.name in COMPARISONS and node.args[0].dtype.is_integer):
        return node
    if loads(node) or all(each.dtype is INDEX for each in walk(*node.args)):
        return node
    left, right = ((side := place.exact(arg)) and place.affine(side) for arg in node.args)
    return op(node.name, left, right) if left and right else node


def _subscript(index: Checked, place: Place) -> Expr:
    exact = place.exact(index.index)
    assert exact is not None
    if (affine := place.affine(exact)) is None:
        is_tested = any(isinstance(node, Op) and type(node) is not Op for node in walk(index.index))
        tidy = exact if loads(exact) or not is_modest(exact) else simplify(exact)
        # The optimiser can tell subscripts apart only if none counts from the end.
        wraps = index.wraps and not (is_tested and place.is_never_negative(tidy))
        return replace(index, index=place.arithmetic.tested(tidy) if is_tested else tidy, wraps=wraps)
    is_forward = op("ge", affine, ZERO)
    is_dynamic = not affine.variables.isdisjoint(place.builder.lets)
    if is_dynamic or not (index.wraps and place.always_fails(is_forward)):
        return affine
    from_the_end = place.affine(place.settled(select(is_forward, affine, affine + index.extent)))
    return from_the_end or index


def _with_lets(step: Assign, lets: Mapping[str, Expr]) -> Assign:
    if not lets:
        return step
    control = step.control and replace(
        step.control, facts=tuple(substitute(f, lets) for f in step.control.facts)
    )
    targets = tuple(t.with_children(tuple(substitute(i, lets) for i in t.indices)) for t in step.targets)
    return replace(
        step, targets=targets, values=tuple(substitute(v, lets) for v in step.values), control=control
    )


def _loop_with_lets(loop: For, lets: Mapping[str, Expr]) -> For:
    """The loop's expressions, but not its regions, without the variables of some lets."""

    def changed(block: Block) -> Block:
        if isinstance(block, Assign):
            return _with_lets(block, lets)
        if isinstance(block, For):
            return _loop_with_lets(block, lets)
        sides = {"then": list(map(changed, block.then)), "otherwise": list(map(changed, block.otherwise))}
        return replace(block, affine=substitute(block.affine, lets), **sides)  # type: ignore[arg-type]

    return (
        replace(loop, bounds=substitute(loop.bounds, lets), body=list(map(changed, loop.body)))
        if lets
        else loop
    )


def _without_unread(blocks: list[Block], added: set[str]) -> list[Block]:
    """Without those of the `added` statements whose scalars nothing reads."""
    read = set(_all_reads(blocks))
    unread = {step.name for step in assignments(blocks) if step.name in added and step.targets[0] not in read}
    kept = _with_steps(blocks, lambda step: [] if step.name in unread else [step])
    return _without_unread(kept, added) if unread else blocks


def _all_reads(blocks: Sequence[Block]) -> Iterator[Load]:
    for block in blocks:
        if isinstance(block, Assign):
            yield from block.reads
        elif isinstance(block, For):
            yield from _all_reads([block.header, *block.body] if block.header else block.body)
        else:
            yield from loads(block.data)
            yield from _all_reads(block.then + block.otherwise)


def _with_steps(blocks: list[Block], change: Callable[[Assign], list[Assign]]) -> list[Block]:
    """The code with others in place of each assignment."""
    result: list[Block] = []
    for block in blocks:
        if isinstance(block, For):
            result.append(replace(block, body=_with_steps(block.body, change)))
        elif isinstance(block, If):
            then, otherwise = (_with_steps(side, change) for side in (block.then, block.otherwise))
            result.append(replace(block, then=then, otherwise=otherwise))
        else:
            result += change(block)
    return result
