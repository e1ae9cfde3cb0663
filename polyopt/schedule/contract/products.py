"""Reads a statement as a sum of products over a box of indices, with the borders as masks on its factors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.analysis.constant_sizes import plain_statement
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    all_of,
    loads,
    may_fault,
    negation,
    op,
    substitute,
)
from polyopt.model.linear import Linear, constant_value, linear, simplify
from polyopt.model.polyhedra.affine import PARAM, Scope, tuple_map
from polyopt.model.program import Array, Program, Role
from polyopt.model.statement import Statement
from polyopt.schedule.contract.indices import (
    Terms,
    below,
    bounds_of,
    constraints_of,
    from_zero,
    index_forms,
    name_of,
    normalised,
    points_where,
)
from polyopt.schedule.data.staging import domain_of, functions_of, united, users_of
from polyopt.schedule.nest import Nest


@dataclass(frozen=True)
class Window:
    """A factor depends on a kept index `y` and a summed one, the tap, only as `step * y + dilation * tap`."""

    tap: str
    taps: int
    step: int
    dilation: int

    @property
    def least(self) -> int:
        return min(self.dilation * (self.taps - 1), 0)

    def reach(self, positions: int) -> int:
        """How many elements so many windows go over."""
        return self.step * (positions - 1) + abs(self.dilation) * (self.taps - 1) + 1

    @property
    def halo(self) -> int:
        """How many steps of the kept index the taps reach over."""
        return abs(self.dilation) * (self.taps - 1) // self.step


@dataclass(frozen=True)
class Factor:
    """Where a mask is negative, the term is left out."""

    value: Expr
    masks: tuple[Linear, ...]
    windows: Mapping[str, Window]  # by kept index
    strides: Mapping[str, int]  # in elements, along each index that it varies with


@dataclass(frozen=True)
class Product:
    """Each index runs from 0 to its extent. A point of the `kept` ones that meets the `edges` is an element.

    The `ragged` constraints give each of the `phases` of a transposed convolution its own number of taps.
    """

    update: Statement
    parts: tuple[Statement, ...]  # the update, perhaps between the start of a partial sum and its merge
    start: Statement | None  # sets every element before the update; any others that it sets are never read
    extents: Mapping[str, int]
    kept: tuple[str, ...]
    summed: tuple[str, ...]
    phases: frozenset[str]
    target: Load
    factors: tuple[Factor, ...]
    edges: tuple[Linear, ...]
    ragged: tuple[Linear, ...]

    @cached_property
    def elements(self) -> isl.Set:
        return points_where("", self.kept, [*self.box(self.kept), *self.edges])

    @cached_property
    def source(self) -> Statement:
        """Reads the factors of just the terms that the source has."""
        masks = [mask for factor in self.factors for mask in factor.masks]
        return self.reader([*self.edges, *masks], self.factors)

    def reader(self, limits: Sequence[Linear], factors: Sequence[Factor]) -> Statement:
        indices = tuple(self.extents)
        points = points_where("", indices, [*self.box(indices), *self.ragged, *limits])
        return reader(indices, points, [factor.value for factor in factors])

    def box(self, indices: Sequence[str]) -> list[Linear]:
        return [form for name in indices for form in below(Var(name), self.extents[name])]

    @cached_property
    def taps(self) -> frozenset[str]:
        return frozenset(window.tap for factor in self.factors for window in factor.windows.values())

    @property
    def is_masked(self) -> bool:
        return any(factor.masks for factor in self.factors)


def updated(update: Statement, state: Expr, factors: Sequence[Expr]) -> Expr:
    """The state after one more term, which is converted as the statement's are."""
    _, name, item = _parts(update) or (None, "add", state)
    term = op("mul", *factors)
    return op(name, state, Cast(term, state.dtype) if isinstance(item, Cast) else term)


def factors_of(statement: Statement) -> tuple[Expr, ...]:
    """The two factors, if the statement adds a product to its target or leaves it as it is."""
    parts = _parts(statement)
    item = parts and (parts[2].value if isinstance(parts[2], Cast) else parts[2])
    return item.args if isinstance(item, Op) and item.name == "mul" else ()


def _parts(statement: Statement) -> tuple[Expr, str, Expr] | None:
    """When it updates, with which operator, and by what."""
    if len(statement.targets) != 1 or statement.declared_accesses is not None:
        return None
    (state,), (value,), condition = statement.targets, statement.values, statement.guard
    while isinstance(value, Select) and state in (value.then, value.otherwise):
        is_then = value.otherwise == state
        condition = all_of(condition, value.condition if is_then else negation(value.condition))
        value = value.then if is_then else value.otherwise
    match value:
        case Op("add" | "sub" as name, (first, item)) if first == state:
            pass
        case Op("add" as name, (item, second)) if second == state:
            pass
        case _:
            return None
    while isinstance(item, Select) and any(map(_is_zero, (item.then, item.otherwise))):
        is_then = _is_zero(item.otherwise)
        condition = all_of(condition, item.condition if is_then else negation(item.condition))
        item = item.then if is_then else item.otherwise
    return condition, name, item


def _is_zero(value: Expr) -> bool:
    return isinstance(value, Const) and value.value == 0


def product_of(nest: Nest, statement: Statement) -> Product:
    """Raises a ScheduleError that says why, if the statement is none."""
    return nest.memory.recall("product", (nest.program, statement), lambda: _product(nest, statement))


def _product(nest: Nest, update: Statement) -> Product:
    program, terms = nest.program, terms_of(plain_statement(update))
    parts: tuple[Statement, ...] = (update,)
    if outer := _outer_sum(nest, update, terms):
        parts, terms = outer
    live = _live(program, parts[-1])
    if (
        live is not None
        and not (
            wanted := _places(terms.target, terms.indices, terms.points).intersect_range(live)
        ).is_empty()
    ):
        terms = replace(terms, points=wanted.domain())
    terms = normalised(terms, program.names)
    kept = tuple(name for name in terms.indices if name in terms.target.variables)
    summed = tuple(name for name in terms.indices if name not in kept)
    if not kept or not summed:
        raise ScheduleError("it needs a loop that it sums over, and another over elements of its target")
    start = _start(nest, parts[-1])
    elements = start and _elements(terms, kept, start, live)
    if elements is None:
        start, elements = None, _projected(terms.points, terms.indices, kept)
    bounds = {**terms.bounds, **bounds_of(elements, kept)}
    terms = from_zero(terms, bounds)
    shift = tuple_map(elements, (Scope("", kept).value(Var(name) - bounds[name][0]) for name in kept))
    extents = {name: high - low + 1 for name, (low, high) in bounds.items()}
    box = [form for name in terms.indices for form in below(Var(name), extents[name])]
    own_box = points_where("", kept, (form for name in kept for form in below(Var(name), extents[name])))
    edges = constraints_of(shift.range().gist(own_box), kept)
    if edges is None or not _places(terms.target, kept, shift.range()).is_injective():
        raise ScheduleError(f"the elements of {terms.target.array} that it updates do not form a box")
    borders = constraints_of(terms.points.gist(points_where("", terms.indices, box + edges)), terms.indices)
    if borders is None:
        raise ScheduleError("the terms that it skips are not those beyond a border")
    ragged = [
        b for b in borders if _variables(b) & terms.phases and _variables(b) <= {*terms.phases, *summed}
    ]
    masks: list[list[Linear]] = [[], []]
    for border in (each for each in borders if each not in ragged):
        owners = [n for n, factor in enumerate(terms.factors) if _variables(border) <= factor.variables]
        if not owners:
            raise ScheduleError("one of its bounds involves the indices of both factors")
        masks[owners[0]].append(border)
    positions = [name for name in kept if name not in terms.phases]
    factors = tuple(
        Factor(value, tuple(own), _windows(value, own, positions, extents), strides_of(program, value))
        for value, own in zip(terms.factors, masks, strict=True)
    )
    phases = terms.phases.intersection(kept)
    return Product(
        update, parts, start, extents, kept, summed, phases, terms.target, factors, (*edges,), (*ragged,)
    )


def terms_of(update: Statement) -> Terms:
    parts, factors = _parts(update), factors_of(update)
    if parts is None or not factors or update.targets[0].dtype.is_complex:
        raise ScheduleError("it does not add a product of two real factors to its target")
    scope, points = Scope("", update.iterators), update.domain.reset_tuple_id().drop_unused_params()
    bounds_of(points, update.iterators)
    runs = scope.where(parts[0])
    if runs is None:
        raise ScheduleError("data decides which terms it adds")
    points = points.intersect(runs).coalesce()
    if points.is_empty():
        raise ScheduleError("it never adds a term")
    (target,) = update.targets
    if may_fault(target, *factors) or any(load.array == target.array for load in loads(*factors)):
        raise ScheduleError("a factor or a subscript could fail, or reads the target")
    if not all(each.variables <= set(update.iterators) for each in (target, *factors)):
        raise ScheduleError("its subscripts depend on sizes; specialize them first")
    return Terms(update.iterators, points, target, factors)


def _outer_sum(nest: Nest, update: Statement, terms: Terms) -> tuple[tuple[Statement, ...], Terms] | None:
    """If the update makes partial sums from zero that are only added up, its terms are those of the total."""
    array, start = nest.program.arrays[terms.target.array], _start(nest, update)
    others = [user for user in users_of(nest.program.statements, array.name) if user not in (start, update)]
    if array.role is not Role.TEMPORARY or not start or not _is_zero(start.values[0]) or len(others) != 1:
        return None
    (merge,) = others
    condition, name, item = _parts(merge) or (FALSE, "", FALSE)
    if condition != TRUE or name != "add" or not isinstance(item, Load) or item.array != array.name:
        return None
    if (
        not is_plain(nest, merge)
        or array.name in merge.arrays_written
        or nest.rank[merge.name] < nest.rank[update.name]
    ):
        return None
    read = tuple_map(merge.domain, map(merge.scope.value, item.indices))
    written = _places(terms.target, terms.indices, terms.points)
    is_set = read.range().is_subset(start.accesses[-1].relation.range().reset_tuple_id())
    if not (is_set and read.is_injective() and written.range().is_subset(read.range())):
        return None
    instance = functions_of(written.apply_range(read.reverse()).drop_unused_params(), terms.indices)
    values = dict(zip(merge.iterators, instance, strict=True))
    target = merge.targets[0].with_children(
        tuple(simplify(substitute(i, values)) for i in merge.targets[0].indices)
    )
    return (
        ((start, update, merge), replace(terms, target=target))
        if target.variables <= set(terms.indices)
        else None
    )


def _live(program: Program, update: Statement) -> isl.Set | None:
    """The elements of a temporary that other statements read, if they are a box, as after a crop."""
    array = program.arrays[update.targets[0].array]
    others = (access for each in program.statements if each is not update for access in each.accesses)
    reads = [each.relation.range() for each in others if each.array == array.name and not each.is_write]
    if array.role is not Role.TEMPORARY or not reads:
        return None
    live = united(reads).reset_tuple_id().drop_unused_params()
    if live.dim(PARAM):
        return None
    constraints = constraints_of(live, [f"x{n}" for n in range(array.rank)])
    return live if constraints and all(len(form.terms) == 1 for form in constraints) else None


def _start(nest: Nest, update: Statement) -> Statement | None:
    """The last statement before the update that writes its array, if it plainly sets each element once."""
    earlier = (nest.program.by_name[name] for name in reversed([*nest.paths][: nest.rank[update.name]]))
    start = next((each for each in earlier if update.targets[0].array in each.arrays_written), None)
    if start is None or not is_plain(nest, start) or not start.accesses[-1].certain:
        return None
    return start if start.accesses[-1].relation.is_injective() else None


def is_plain(nest: Nest, statement: Statement) -> bool:
    """Whether it is an assignment of the source that cannot fail, at constant sizes."""
    if len(statement.targets) != 1 or statement.declared_accesses is not None or statement.pinned:
        return False
    if statement.name in nest.copies or statement.name in nest.rare:
        return False
    return not may_fault(*statement.expressions) and statement.domain.drop_unused_params().is_bounded()


def _places(target: Load, kept: Sequence[str], points: isl.Set) -> isl.Map:
    return tuple_map(points, map(Scope("", kept).value, target.indices))


def _elements(terms: Terms, kept: tuple[str, ...], start: Statement, live: isl.Set | None) -> isl.Set | None:
    """The values of the kept indices for all that `start` sets, which may be more than get a term."""
    digits: list[Linear] = []
    for form in map(linear, terms.target.indices):
        for atom in sorted(form.terms, key=lambda atom: abs(form.terms[atom]))[:-1]:
            for name in atom.variables:
                digits += below(Var(name) - terms.bounds[name][0], terms.extent(name))
    written = start.accesses[-1].relation.range().reset_tuple_id().drop_unused_params()
    written = written if live is None else written.intersect(live)
    places = _places(terms.target, kept, points_where("", kept, digits)).intersect_range(written)
    is_covered = written.is_subset(places.range()) and places.is_injective()
    has_all = is_covered and _projected(terms.points, terms.indices, kept).is_subset(places.domain())
    return places.domain() if has_all else None


def _projected(points: isl.Set, indices: Sequence[str], onto: Sequence[str]) -> isl.Set:
    return tuple_map(points, (Scope("", indices).value(Var(name)) for name in onto)).range()


def _variables(form: Linear) -> set[str]:
    return set(map(name_of, form.terms))


def _windows(
    value: Expr, masks: Sequence[Linear], kept: Sequence[str], extents: Mapping[str, int]
) -> dict[str, Window]:
    forms = [*index_forms(value), *masks]
    found: dict[str, Window] = {}
    for position in map(Var, kept):
        own = [form for form in forms if position in form.terms]
        for tap in (atom for atom in own[0].terms if name_of(atom) not in kept) if own else ():
            divisor = math.gcd(own[0].terms[position], own[0].terms[tap])
            divisor *= 1 if own[0].terms[position] > 0 else -1
            step, dilation = own[0].terms[position] // divisor, own[0].terms[tap] // divisor
            is_joint = all(f.terms.get(position, 0) * dilation == f.terms.get(tap, 0) * step for f in forms)
            is_free = all(window.tap != name_of(tap) for window in found.values())
            # Windows that do not overlap gain nothing by being stored as one row.
            if is_joint and is_free and extents[name_of(tap)] > step:
                found[position.name] = Window(name_of(tap), extents[name_of(tap)], step, dilation)
    return found


def strides_of(program: Program, value: Expr) -> dict[str, int]:
    """How far the largest array in the value moves along each of the value's variables."""
    found = dict.fromkeys(sorted(value.variables), 0)
    for load in sorted(loads(value), key=lambda load: len(load.variables))[-1:]:
        for index, step in zip(load.indices, _steps(program.arrays[load.array]), strict=True):
            for name, factor in dict(_moves(index)).items():
                found[name] += factor * step
    return {name: abs(step) for name, step in found.items()}


def _moves(index: Expr) -> Iterator[tuple[str, int]]:
    for form in index_forms(index):
        yield from ((name_of(atom), factor) for atom, factor in form.terms.items())


def _steps(array: Array) -> list[int]:
    """The strides that are known, and for the others those of an array without gaps."""
    extents = [64] * array.expanded + [constant_value(extent) or 64 for extent in array.shape]
    steps, step = list(array.known_strides), 1
    for axis in array.inner_axes or sorted(range(array.rank), key=lambda n: (steps[n] != 1, -n)):
        steps[axis] = steps[axis] or step
        step = steps[axis] * extents[axis]
    return steps


def reader(indices: tuple[str, ...], points: isl.Set, values: Sequence[Expr]) -> Statement:
    """A statement that only reads these values, at these points."""
    return Statement("S", indices, domain_of("S", indices, points), (), tuple(values))


def in_bounds(program: Program, statement: Statement, source: Statement) -> Statement:
    """The statement without the instances that might read outside an array.

    An axis whose length is not a constant is known to reach only as far as the `source` reads it.
    """
    domain = statement.domain
    for access in statement.accesses:
        if not access.is_write and (array := program.arrays[access.array]).shape:
            names = [f"x{n}" for n in range(array.rank)]
            extents = zip(names[array.expanded :], _safe_extents(array, source), strict=True)
            limits = (form for name, n in extents for form in below(Var(name), n))
            outside = access.relation.subtract_range(points_where(array.name, names, limits))
            domain = domain if outside.is_empty() else domain.subtract(outside.domain()).coalesce()
    if domain is statement.domain:
        return statement
    return replace(statement, domain=domain_of(statement.name, statement.iterators, domain))


def _safe_extents(array: Array, source: Statement) -> Iterator[int]:
    reads = [each for each in source.accesses if each.array == array.name and not each.relation.is_empty()]
    for axis, extent in enumerate(map(constant_value, array.shape), array.expanded):
        if extent is None:
            last = max((each.box[axis][1] for each in reads), default=-1)
            if last == math.inf:
                raise ScheduleError(f"the shape of {array.name} must be fixed; specialize the sizes first")
            extent = int(last) + 1
        yield extent
