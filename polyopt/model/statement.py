"""Statements, and the array elements that each of their instances touches."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import inf

import islpy as isl

from polyopt.errors import Location
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Unfollowed,
    Var,
    loads,
    walk,
)
from polyopt.model.linear import Interval
from polyopt.model.polyhedra.affine import IN, OUT, Scope, isl_name, tuple_map
from polyopt.model.polyhedra.points import Points

MOST_PERIODIC_CHOICES = 8
OPERANDS = (
    "$operands"  # the array that a header writes its values to, so that it is a statement like any other
)

ControlKind = enum.Enum("ControlKind", "LET LOOP BRANCH BREAK")


@dataclass(frozen=True)
class Control:
    """Makes a statement a `break`, or the header of the loops that follow it in the tree and name it.

    A LET names its one value `variable`, and its loop has that one iteration. A LOOP counts from its first
    value, up to a second if it has one, until a BREAK leaves it. A BRANCH has a loop of one iteration for
    each side. The domains inside cover all that data may choose.
    """

    kind: ControlKind
    variable: str = ""
    step: int = 1
    facts: tuple[Expr, ...] = ()  # for each of its loops, an affine condition that holds inside

    @property
    def repeats(self) -> bool:
        return self.kind is ControlKind.LOOP

    def loop_name(self, side: int) -> str:
        return self.variable or ("$then", "$else")[side]


@dataclass(frozen=True)
class Reduction:
    """Says that a statement folds items into its targets, the state, in a way that may be regrouped.

    A partial result starts from `identity` and is updated by the statement itself. With n targets, `merge`
    joins the state in `Slot`s 0 to n-1 with a partial result of later items in `Slot`s n to 2n-1.
    """

    name: str  # for messages: "sum", "maximum", ...
    identity: tuple[Expr, ...]
    merge: tuple[Expr, ...]
    # Whether the statement's instances may run in any order.
    commutative: bool
    # Joins two partial results whose items interleave, as in the lanes of a vector; None if nothing can.
    # Unless the reduction is commutative, this holds only for items that differ in `interleaves_along`.
    merge_interleaved: tuple[Expr, ...] | None
    # Whether regrouping leaves every bit of the result as it was, so that strict_fp allows it.
    exact: bool
    interleaves_along: tuple[str, ...] = ()
    # For a statement with a body: the commutative reduction into each target that the body only accumulates.
    parts: tuple[Reduction | None, ...] = ()


@dataclass(frozen=True, eq=False)
class Hole(Expr):
    """In a reference of a `Run`, whichever subscript the body uses on this axis.

    With a `chunk`, a start and a length, it is known to lie in that.
    """

    axis: int
    chunk: tuple[Expr, ...] = ()
    dtype = INDEX

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.chunk

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Hole(self.axis, children)

    def _key(self) -> tuple[object, ...]:
        return self.axis, self.chunk


@dataclass(frozen=True, eq=False)
class Conditional(Expr):
    """A reference of a `Run`, which the body can touch only where the affine `condition` holds."""

    condition: Expr
    element: Load

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.element.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.condition, self.element

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Conditional(children[0], children[1]) if isinstance(children[1], Load) else children[1]

    def _key(self) -> tuple[object, ...]:
        return self.children


@dataclass(frozen=True, eq=False)
class Access:
    """The elements that one reference in a statement may touch: a map from instances to elements."""

    array: str
    relation: isl.Map
    is_write: bool
    reference: Load | None = None  # None in a statement that has no body
    exact: bool = True  # False if a subscript is over-approximated
    certain: bool = True  # False if it depends on data whether the access happens

    @property
    def is_unfollowed(self) -> bool:
        return any(
            isinstance(index, Unfollowed) for index in (self.reference.indices if self.reference else ())
        )

    @cached_property
    def constant_subscripts(self) -> dict[int, int]:
        """By axis, the subscripts that are plain numbers."""
        indices = self.reference.indices if self.reference else ()
        return {axis: index.value for axis, index in enumerate(indices) if isinstance(index, Const)}

    @cached_property
    def pattern(self) -> str:
        """The relation without the statement's name: equal for statements that touch elements alike."""
        return str(self.relation.reset_tuple_id(IN))

    @cached_property
    def box(self) -> list[Interval]:
        """For each axis, constant bounds on the subscript at any sizes."""
        elements = self.relation.range()

        def bounds(axis: int) -> Interval:
            low, high = elements.dim_min_val(axis), elements.dim_max_val(axis)
            return low.to_python() if low.is_int() else -inf, high.to_python() if high.is_int() else inf

        fixed = self.constant_subscripts
        return [(fixed[n], fixed[n]) if n in fixed else bounds(n) for n in range(self.relation.dim(OUT))]


@dataclass(frozen=True, eq=False)
class Statement:
    """`if guard: targets = values`, for each point of `domain`.

    All values and subscripts are evaluated before any target is written; targets are written left to right.
    Conditions that are affine belong in the domain, so the guard is only what depends on data. Every
    subscript is quasi-affine or `Checked`.
    """

    name: str
    iterators: tuple[str, ...]
    domain: isl.Set
    targets: tuple[Load, ...] = ()
    values: tuple[Expr, ...] = ()
    guard: Expr = TRUE
    reduction: Reduction | None = None
    location: Location | None = None
    aliases: tuple[str, ...] = ()  # other names by which a schedule may refer to it
    pinned: bool = False  # its instances run even if nothing reads what they write
    declared_accesses: tuple[Access, ...] | None = None  # in place of a body, for isl text
    control: Control | None = None

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.name, self.iterators)

    @cached_property
    def points(self) -> Points:
        return Points.of(self.domain)

    @property
    def is_jump(self) -> bool:
        """Whether it is a `break` or the test of a branch. No step or dependence names those."""
        return bool(self.control and self.control.kind in (ControlKind.BRANCH, ControlKind.BREAK))

    def position_in(self, loop: str) -> isl.PwAff:
        """The value of a loop round it in the source. The side of a branch has no variable."""
        return self.scope.value(Var(loop) if loop in self.iterators else ZERO)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.guard, *self.values, *self.targets

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """Reads, then writes. A write that may leave an element as it was also counts as a read of it."""
        if self.declared_accesses is not None:
            return self.declared_accesses
        certain = self.guard == TRUE
        reads = _ReadCollector(self.scope, self.expressions)
        reads.visit(self.guard, self.domain, True)
        for expr in (*self.values, *(index for target in self.targets for index in target.indices)):
            reads.visit(expr, self.domain, certain)
        writes = [
            _access(self.scope, target, reads.limited.get(target, self.domain), True, certain)
            for target in self.targets
        ]
        for target, write in zip(self.targets, writes, strict=True):
            if not (write.exact and certain):
                reads.record(target, reads.limited.get(target, self.domain), False)
        return (*reads.accesses(), *writes)

    @cached_property
    def reads(self) -> isl.UnionMap:
        return union_map(access.relation for access in self.accesses if not access.is_write)

    @cached_property
    def writes(self) -> isl.UnionMap:
        return union_map(access.relation for access in self.accesses if access.is_write)

    @cached_property
    def arrays_read(self) -> frozenset[str]:
        return frozenset(access.array for access in self.accesses if not access.is_write)

    @cached_property
    def arrays_written(self) -> frozenset[str]:
        return frozenset(access.array for access in self.accesses if access.is_write)

    def accumulates(self, access: Access) -> bool:
        """Whether the access is to the state of this statement's reduction."""
        if self.reduction is None or access.reference not in self.targets:
            return False
        return not self.reduction.parts or self.reduction_into(access.array) is not None

    def reduction_into(self, array: str) -> Reduction | None:
        """The reduction whose whole state is in this array."""
        parts = (self.reduction.parts or (self.reduction,)) if self.reduction else ()
        pairs = zip(self.targets, parts, strict=True) if len(parts) == len(self.targets) else ()
        return next((part for target, part in pairs if target.array == array), None)

    def rewritten(self, change: Callable[[Expr], Expr]) -> Statement:
        """The statement with `change` applied to its guard, its values and its targets."""
        targets = tuple(target for target in map(change, self.targets) if isinstance(target, Load))
        assert len(targets) == len(self.targets)
        values = tuple(map(change, self.values))
        return replace(self, targets=targets, values=values, guard=change(self.guard))

    def __repr__(self) -> str:
        return f"<Statement {self.name}[{', '.join(self.iterators)}]>"


def union_map(maps: Iterable[isl.Map]) -> isl.UnionMap:
    return reduce(isl.UnionMap.add_map, maps, isl.UnionMap("{ }"))


class _ReadCollector:
    """Finds the instances in which each reference is read, following affine `Select`s exactly."""

    def __init__(self, scope: Scope, expressions: tuple[Expr, ...]) -> None:
        self._scope = scope
        choices = {node.condition for node in walk(*expressions) if isinstance(node, Select)}
        periodic = {choice for choice in choices if _has_remainders(choice) and not loads(choice)}
        # Each of those adds a division to the instances. Too many are taken to depend on data.
        # So are those of a clamped index, which have several pieces as well.
        self._unfollowed = {
            c for c in periodic if len(periodic) > MOST_PERIODIC_CHOICES or _has_clamped_remainders(c)
        }
        self._instances: dict[tuple[Load, bool], isl.Set] = {}
        self._visited: dict[tuple[Expr, int, bool], isl.Set] = {}
        self._with_choices: dict[Expr, bool] = {}
        self.limited: dict[Load, isl.Set] = {}  # the instances of each `Conditional`

    def _has_choices(self, expr: Expr) -> bool:
        """Whether it has a `Select` that decides what is read."""
        if expr not in self._with_choices:
            is_choice = isinstance(expr, Select) and bool(loads(expr.then, expr.otherwise))
            is_choice = is_choice or isinstance(expr, Conditional)
            self._with_choices[expr] = is_choice or any(map(self._has_choices, expr.children))
        return self._with_choices[expr]

    def visit(self, expr: Expr, instances: isl.Set, certain: bool) -> None:
        if (expr, id(instances), certain) in self._visited:
            return
        self._visited[expr, id(instances), certain] = instances  # kept, so that its id stays its own
        if not self._has_choices(expr):
            for load in loads(expr):
                self.record(load, instances, certain)
        elif isinstance(expr, Conditional):
            if expr.condition != TRUE:
                instances = self.where_possible(expr.condition, True, instances)
            known = self.limited.get(expr.element)
            self.limited[expr.element] = instances if known is None else known.union(instances)
            self.visit(expr.element, instances, False)
        elif isinstance(expr, Select) and expr.condition in self._unfollowed:
            self.visit(expr.then, instances, False)
            self.visit(expr.otherwise, instances, False)
        elif isinstance(expr, Select):
            self.visit(expr.condition, instances, certain)
            chosen = self._scope.where(expr.condition)
            if chosen is None:
                self.visit(expr.then, self.where_possible(expr.condition, True, instances), False)
                self.visit(expr.otherwise, self.where_possible(expr.condition, False, instances), False)
            else:
                self.visit(expr.then, instances.intersect(chosen), certain)
                self.visit(expr.otherwise, instances.subtract(chosen), certain)
        else:
            if isinstance(expr, Load):
                self.record(expr, instances, certain)
            for child in expr.children:
                self.visit(child, instances, certain)

    def where_possible(self, condition: Expr, outcome: bool, instances: isl.Set) -> isl.Set:
        """The instances in which the condition can have this outcome, going by its affine parts alone."""
        holds = self._scope.where(condition)
        if holds is not None:
            return instances.intersect(holds) if outcome else instances.subtract(holds)
        match condition, outcome:
            case Op("invert", (inner,)), _:
                return self.where_possible(inner, not outcome, instances)
            case (Op("and", (first, second)) | Select(first, second, Const(False)), True) | (
                Op("or", (first, second)) | Select(first, Const(True), second),
                False,
            ):
                return self.where_possible(second, outcome, self.where_possible(first, outcome, instances))
        return instances

    def record(self, load: Load, instances: isl.Set, certain: bool) -> None:
        known = self._instances.get((load, certain), instances)
        self._instances[load, certain] = known if known is instances else known.union(instances).coalesce()

    def accesses(self) -> list[Access]:
        def is_covered(load: Load, instances: isl.Set) -> bool:
            return (load, True) in self._instances and instances.is_subset(self._instances[load, True])

        alike: dict[object, Access] = {}

        def access(load: Load, instances: isl.Set, certain: bool) -> Access:
            axes = tuple((i.extent,) if isinstance(i, Unfollowed) else i for i in load.indices)
            if (key := (load.array, axes, id(instances), certain)) not in alike:
                alike[key] = _access(self._scope, load, instances, False, certain)
            return alike[key] if alike[key].reference is load else replace(alike[key], reference=load)

        return [
            access(load, instances, certain)
            for (load, certain), instances in self._instances.items()
            if certain or not is_covered(load, instances)
        ]


def _has_remainders(condition: Expr) -> bool:
    return any(isinstance(node, Op) and node.name in ("mod", "truncmod") for node in walk(condition))


def _has_clamped_remainders(condition: Expr) -> bool:
    values = (node.args[0] for node in walk(condition) if isinstance(node, Op) and node.name == "mod")
    return any(
        isinstance(node, Op) and node.name in ("min", "max") and node.variables for node in walk(*values)
    )


def _access(scope: Scope, reference: Load, instances: isl.Set, is_write: bool, certain: bool) -> Access:
    exact = not any(isinstance(index, Checked) for index in reference.indices)
    if exact:
        relation = tuple_map(instances, (_subscript(scope, index) for index in reference.indices))
    else:
        axes = (_subscript_map(scope, index) for index in reference.indices)
        relation = reduce(isl.Map.flat_range_product, axes, isl.Map.from_domain(instances))
    relation = relation.set_tuple_name(OUT, isl_name(reference.array))
    return Access(reference.array, relation, is_write, reference, exact, certain)


def _subscript(scope: Scope, index: Expr) -> isl.PwAff:
    value = scope.value(index)
    assert value is not None, f"a subscript must be affine or checked: {index}"
    return value


def _subscript_map(scope: Scope, index: Expr) -> isl.Map:
    if not isinstance(index, Checked):
        return isl.Map.from_pw_aff(_subscript(scope, index))
    anywhere = isl.Map.from_domain_and_range(scope.universe(), isl.Set("{ [x] : x >= 0 }"))
    extent = scope.value(index.extent)
    if extent is None:
        return anywhere
    return anywhere.intersect(isl.Map.from_pw_aff(extent).apply_range(isl.Map("{ [n] -> [x] : x < n }")))
