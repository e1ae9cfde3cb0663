"""Writes statements into the builder, and keeps track of what they overwrite and assume."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any

import islpy as isl

from polyopt.errors import Location, SourceError
from polyopt.frontends.builder import Builder
from polyopt.frontends.lets import affine_with_lets
from polyopt.frontends.numpy.promotion import Kinds
from polyopt.frontends.python.emit.cells import Cell
from polyopt.frontends.python.emit.facts import Facts
from polyopt.frontends.python.emit.orders import Orders
from polyopt.frontends.python.emit.parts import whole_elements
from polyopt.frontends.python.values.digits import unflattened, without_digits
from polyopt.frontends.python.values.python_numbers import unmarked
from polyopt.frontends.python.values.tensors import (
    Accuracy,
    Origin,
    Site,
    Tensor,
    axis,
    is_cheap,
    typed,
    whole,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Failure,
    Load,
    Proven,
    Select,
    Var,
    all_of,
    const,
    loads,
    negation,
    op,
    replace_nodes,
    rewrite,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, PARAM, value_expr
from polyopt.model.program import VARYING, Array, Role
from polyopt.model.resizing import Resize, resizing

_LARGE_SIZE = 1000
_MAX_DEFERRED_DEPTH = 40
_MAX_DEFERRED_NODES = 1000


@dataclass
class OpenLoop:
    start_time: int
    variable: Var
    start: Expr
    stop: Expr
    step: int
    older_arrays: int  # how many there were before the loop
    scopes: tuple[object, ...]  # of its body
    end_time: int = 0
    exits: list[int] = field(default_factory=list)  # when it may be left
    used: list[Origin] = field(default_factory=list)  # named before the loop and used in it


@dataclass(frozen=True)
class Access:
    time: int
    array: str
    is_write: bool
    scopes: tuple[object, ...] = ()  # of a write


class Emitter:
    """The output of one pass. `time` counts the writes so far, and so orders reads and writes.

    An optimistic pass assumes that slices are not clamped, that no extent of 1 is broadcast and that
    arguments do not overlap. A `general` one, which makes the fallback, assumes none of it.
    """

    inline: Callable[..., Any]  # the interpreter's: runs a library kernel here, on these arguments
    looped_over: Callable[[Tensor], Tensor]  # from `ArrayVariables`: a view that outlasts a new assignment
    generator: Callable[[Any], Any]  # from `Inputs`: a module's own generator of random numbers

    def __init__(self, builder: Builder, facts: Facts, general: bool) -> None:
        self.builder = builder
        self.facts = facts
        self.general = general
        self.location: Location | None = None
        self.in_library = False  # the names here are not the user's
        self.time = 0
        self.loops: list[OpenLoop] = []
        self.accesses: list[Access] = []
        self.only_ways_on: set[object] = set()  # the scopes of branches whose other side raises or leaves
        self.assumed_no_overlap = False
        self.shapes: dict[str, tuple[Expr, ...]] = {}  # of the temporaries, as NumPy would make them
        self.products: dict[Expr, Expr] = {}  # the extents that each variable is the product of
        self.orders = Orders(builder.arrays)
        # For a mask that has been compacted by: how many items it selects, when, and in which scopes.
        self.counts: dict[Tensor, tuple[Expr, int, tuple[object, ...], int]] = {}
        self._last_write: dict[str, int] = {}
        self._number: str | None = None
        self._in_use: dict[Origin, None] = {}  # by the current statement
        self._deferred: list[Origin] = []
        self._lets: dict[Expr, tuple[Var, int, int]] = {}  # each with its time, and the loops round it

    def next_statement(self) -> None:
        """What is emitted from here on belongs to another statement of the source."""
        self._number, self._in_use = None, {}

    def emit(self, targets: Sequence[Expr], values: Sequence[Expr], part: str = "", name: str = "") -> None:
        """Assign to elements of views. A `part` of a source statement is named like S3_init."""
        targets = [self.resolved(target) for target in targets]
        choice = next((target for target in targets if isinstance(target, Select)), None)
        if choice is not None:
            for _ in self.cases(choice.condition):
                self.emit(targets, values, part)
            return
        elements, values = whole_elements(targets, [self.resolved(value) for value in values])
        aliases: list[str] = []
        if not name:
            self._number = self._number or self.builder.next_name()
            name, aliases = (f"{self._number}_{part}", [self._number]) if part else (self._number, [])
        self.builder.assign(elements, values, self.location, name, aliases)
        self.accesses += [Access(self.time, load.array, False) for load in loads(*values)]
        for element in elements:
            self.note_write(element.array)
            self.accesses.append(Access(self.time, element.array, True, self.builder.scopes))

    def let(self, value: Expr, name: str, facts: Callable[[Var], Expr] = lambda variable: TRUE) -> Expr:
        """Any int64 as an affine one, to the end of the block. `facts` gives what it is sure to meet."""
        if (affine := self.builder.affine(value, self.location)) is not None:
            return affine
        value = self.resolved(value)
        arrays = [load.array for load in loads(value)]
        if value in self._lets:
            variable, time, depth = self._lets[value]
            is_current = not arrays or (depth == len(self.loops) and not self.written_since(time, arrays))
            if is_current and variable.name in self.builder.dynamic and self.builder.holds(facts(variable)):
                return variable
        source = value.value.dtype if isinstance(value, Cast) else INDEX
        is_narrow = not source.is_float and source.itemsize < INDEX.itemsize
        ends = [("ge", source.lowest), ("le", source.highest)] if is_narrow else []

        def known(variable: Var) -> Expr:
            return all_of(facts(variable), *(op(test, variable, const(end)) for test, end in ends))

        variable = self.builder.let(name, value, known, self.location)
        self.accesses += [Access(self.time, array, False) for array in arrays]
        self._lets[value] = variable, self.time, len(self.loops)
        return variable

    def affine(self, value: Expr, name: str) -> Expr:
        """As `let`, but a sum stays one, so that `(c + 1) * w` is seen to be `w` past `c * w`."""
        return affine_with_lets(self.builder, value, name, self.let, self.location)

    def check(self, condition: Expr, message: str, kind: str = "") -> None:
        """The source raises an exception here unless the condition holds, which may depend on data."""
        condition = self.resolved(condition)
        self.builder.check(condition, Failure(kind, message, self.location))
        self.accesses += [Access(self.time, load.array, False) for load in loads(condition)]

    def cases(self, condition: Expr) -> Iterator[bool]:
        """Gives True under the condition, and then False under its opposite."""
        with self.builder.condition(condition, self.location) as branch:
            yield True
        with self.builder.otherwise(branch):
            yield False

    def resolved(self, expr: Expr) -> Expr:
        """The expression with each subscript affine or checked, and without selects that are decided here."""
        return rewrite(without_digits(expr, self.are_equal), self._resolve)

    def are_equal(self, one: Expr, other: Expr) -> bool:
        return one == other or self.builder.holds(op("eq", one, other))

    def _subscript(self, array: Array, number: int, index: Expr) -> Expr:
        """One that is neither checked nor affine comes from a view, whose extents the call has tested."""
        if isinstance(index, Checked):
            return index
        found = self.builder.subscript(array, number, index, self.location)
        is_tested = not (
            self.general or self.builder.dynamic or any(isinstance(n, Load | Checked) for n in walk(index))
        )
        if isinstance(found, Checked) and is_tested:
            return Proven(unmarked(found.index), found.extent, False, found.array, found.location)
        return found

    def _resolve(self, node: Expr) -> Expr:
        if isinstance(node, Load):
            array = self.builder.arrays[node.array]
            return node.with_children(
                tuple(self._subscript(array, *each) for each in enumerate(node.indices))
            )
        if not isinstance(node, Select) or not self.builder.is_affine(node.condition):
            return node
        if isinstance(settled := simplify(node.condition), Const):
            return select(settled, node.then, node.otherwise)
        if loads(node) and self.builder.holds(node.condition):
            return node.then
        return node.otherwise if loads(node) and self.builder.holds(negation(node.condition)) else node

    @contextmanager
    def nest(
        self, shape: Sequence[Expr], starts: Sequence[Expr] = (), over: Sequence[Expr] = (), first: int = 0
    ) -> Iterator[tuple[Expr, ...]]:
        """Loops over the positions in a shape. Each loop's variable begins at its entry in `starts`.

        An axis gets several if the elements that they run `over` flatten it. Theirs count from `first`.
        """
        with ExitStack() as stack:

            def loop(extent: Expr, start: Expr = ZERO) -> Expr:
                if extent == const(1):
                    return ZERO
                opened = self.builder.loop(self.loop_name(), start, start + extent, 1, self.location)
                return stack.enter_context(opened) - start

            yield tuple(
                unflattened(axis(n), extent, over, loop, self.are_equal) or loop(extent, start)
                for n, (extent, start) in enumerate(
                    zip(shape, starts or [ZERO] * len(shape), strict=True), first
                )
            )

    def loop_name(self, avoiding: Iterable[str] = ()) -> str:
        taken = {*self.builder.region.iterators, *self.builder.arrays, *self.builder.sizes, *avoiding}
        return next(name for name in chain("ijklpq", (f"i{n}" for n in count(6))) if name not in taken)

    def allocate(self, name: str, dtype: DType, shape: Sequence[Expr], is_users: bool = False) -> Tensor:
        """A new temporary. Where its shape varies with a loop, it has room for the largest."""
        is_users &= not self.in_library
        array = self.builder.temporary(name, dtype, [self._largest(extent) for extent in shape], is_users)
        self.shapes[array.name] = tuple(shape)
        if array.name in self.facts.handed_over and shape:
            array = self.builder.declare(replace(array, role=Role.RESIZABLE))
            self.resize(array, array.shape, Resize.KEEP)
        return replace(whole(array), shape=tuple(shape))

    def resizable(self, name: str, dtype: DType, rank: int, is_users: bool = False) -> Array:
        array = self.builder.temporary(name, dtype, [VARYING] * rank, is_users and not self.in_library)
        return self.builder.declare(replace(array, role=Role.RESIZABLE))

    def resize(self, array: Array, shape: Sequence[Expr], how: Resize) -> None:
        """Unless it renews the array, no element changes."""
        target = resizing(array, [self._not_negative(extent) for extent in shape], how)
        self.builder.assign(
            [target], [const(0, array.dtype)], self.location, f"{array.name}_resize", pinned=True
        )
        if how is Resize.RENEW:
            self.note_write(array.name)

    def _not_negative(self, extent: Expr) -> Expr:
        """A count that is read from memory never is. The test of any other extent may come too late."""
        is_safe = loads(extent) or self.builder.holds(op("ge", extent, ZERO))
        return extent if is_safe else op("max", extent, ZERO)

    def is_in_scope(self, value: Tensor) -> bool:
        """Whether no `let` has ended that the value, or the shape of an array that it reads, rests on."""
        builder = self.builder
        extents = (extent for name in value.reads for extent in builder.arrays[name].shape)
        used = value.expr.variables.union(*(extent.variables for extent in (*value.shape, *extents)))
        return (used & builder.lets).issubset(builder.dynamic)

    def cell(self, key: Site, name: str, kinds: Kinds, accuracy: Accuracy, is_users: bool = True) -> Cell:
        def allocate(suffix: str, dtype: DType) -> Expr:
            return self.allocate(name + suffix, dtype, (), is_users and not suffix).expr

        return Cell(self.facts, key, kinds, accuracy, allocate)

    def _largest(self, extent: Expr) -> Expr:
        region = self.builder.region
        if extent.variables.isdisjoint(region.iterators):
            return extent
        taken = isl.Map.from_pw_aff(region.scope.value(extent)).intersect_domain(region.points)
        if not self.builder.is_dynamic(extent):
            return op("max", value_expr(taken.range().dim_max(0)), ZERO)
        # It is made anew for each value of the variables that data decides, and of those outside them.
        sources = (self.builder.dynamic[name] for name in extent.variables & self.builder.dynamic.keys())
        kept = region.iterators[: 1 + max(map(region.iterators.index, sources))]
        if extent.variables.isdisjoint(region.iterators[len(kept) :]):
            return extent
        taken = taken.project_out(IN, len(kept), len(region.iterators) - len(kept))
        return op("max", value_expr(taken.dim_max(0), [Var(name) for name in kept]), ZERO)

    def to_temporary(self, value: Tensor, name: str, is_users: bool = False) -> Tensor:
        """The value computed now, into a new temporary."""
        copy = self.allocate(name, value.dtype, value.shape, is_users)
        self.orders.note(copy, value)
        with self.nest(value.shape, over=[value.expr]) as position:
            self.emit([copy.at(position)], [value.at(position)], "" if is_users else "stage")
        return copy if value.shape else Tensor(copy.expr, value.kinds)

    def with_fixed_subscripts(self, view: Tensor) -> Tensor:
        """A view such as `A[k]` with its subscripts saved, so that it stays that row when `k` changes."""
        saved = {
            node: replace(node, index=self.to_temporary(typed(node), "position").expr)
            for node in walk(view.expr)
            if isinstance(node, Checked) and loads(node)
        }
        return replace(view, expr=replace_nodes(view.expr, saved))

    def note_write(self, array: str) -> None:
        self.time += 1
        self._last_write[array] = self.time

    def may_share(self, one: str, other: str) -> bool:
        """Whether two arrays may be in the same memory."""
        arrays = (self.builder.arrays.get(name) for name in (one, other))
        if one == other or not all(array and array.role is Role.ARGUMENT for array in arrays):
            return one == other
        self.assumed_no_overlap = True
        return self.general

    def may_overlap(self, ones: Iterable[str], others: Iterable[str]) -> bool:
        return any(self.may_share(one, other) for other in others for one in ones)

    def written_since(self, time: int, arrays: Iterable[str]) -> bool:
        return time < self.time and self.may_overlap(
            arrays, (array for array, when in self._last_write.items() if when > time)
        )

    def defer(self, value: Tensor, site: Site, name: str, is_users: bool = True) -> Tensor:
        """A value for later use. It is recomputed at each use, unless an earlier pass materialised it."""
        if self.needs_memory(site, value.expr):
            if value.shape or not value.is_mixed:
                return self.to_temporary(value, name, is_users)
            cell = self.cell(site, name, value.kinds, value.accuracy, is_users)
            targets, values = zip(cell.store(value), *cell.record(value), strict=True)
            self.emit(targets, values, "" if is_users else "stage")
            return cell.holding(value)
        return replace(value, origin=self.origin(site, value.expr))

    def needs_memory(self, site: Site, expr: Expr) -> bool:
        is_large = expr.depth > _MAX_DEFERRED_DEPTH or expr.size > _MAX_DEFERRED_NODES
        return is_large or site in self.facts.materialised

    def origin(self, site: Site, expr: Expr) -> Origin:
        """Records that a value is deferred from here."""
        reads = frozenset(load.array for load in loads(expr))
        parts = tuple(part for part in self._in_use if part.reads <= reads)
        self._deferred.append(Origin(site, self.time, reads, len(self.loops), is_cheap(expr), parts))
        return self._deferred[-1]

    def use(self, value: object) -> None:
        """Note a use of a deferred value. It needs memory if it is stale, or costly and used repeatedly."""
        if not isinstance(origin := getattr(value, "origin", None), Origin):
            return
        origin.uses += 1
        self._in_use[origin] = None
        repeats = len(self.loops) > origin.loop_depth
        if repeats:
            self.loops[origin.loop_depth].used.append(origin)
        if not origin.is_cheap and (repeats or origin.uses > 1):
            origin.needs_memory = True
        self.check_unchanged(value)

    def check_unchanged(self, value: object) -> None:
        for item in value if isinstance(value, tuple) else ():
            self.check_unchanged(item)
        origin = getattr(value, "origin", None)
        if isinstance(origin, Origin) and self.written_since(origin.time, origin.reads):
            self.materialise(origin)

    def materialise(self, origin: Origin) -> None:
        """Have the next pass compute a deferred value into a temporary where it is defined."""
        origin.needs_memory = True
        self.facts.learn(self.facts.materialised, origin.site, True)

    def materialise_costly_values(self, all_at_once: bool) -> None:
        """Innermost values go first: once they have memory, those built on them may be cheap."""
        affected: set[Origin] = set()
        for origin in self._deferred:
            waits = not all_at_once and not affected.isdisjoint(origin.parts)
            if origin.needs_memory and not waits:
                self.facts.learn(self.facts.materialised, origin.site_if_costly or origin.site, True)
            if origin.needs_memory or waits:
                affected.add(origin)

    @contextmanager
    def source_loop(
        self, name: str, start: Expr, stop: Expr | None, step: int, may_break: bool = False
    ) -> Iterator[Var]:
        """A loop of the user's. A write anywhere in it comes before a use in its next iteration."""
        with self.builder.loop(name, start, stop, step, self.location, may_break) as variable:
            end, older = stop or const(INDEX.highest), len(self.builder.arrays)
            self.loops.append(OpenLoop(self.time, variable, start, end, step, older, self.builder.scopes))
            yield variable
        self.loops[-1].end_time = self.time
        for origin in self.loops.pop().used:
            if self.written_since(origin.time, origin.reads):
                self.materialise(origin)

    def in_first_iteration(self, expr: Expr) -> Expr:
        for loop in reversed(self.loops):
            expr = substitute(expr, {loop.variable.name: loop.start})
        return simplify(expr)

    def is_first_iteration(self) -> Expr:
        return all_of(*(op("eq", loop.variable, loop.start) for loop in self.loops))

    def is_reached_at_once(self) -> bool:
        """Whether, whatever the data, a call that gets here does so in the first iteration of every loop."""
        first = self.is_first_iteration()
        if self.builder.depends_on_data or not self.builder.is_affine(first):
            return False
        region = self.builder.region
        return bool(region.points.params().is_subset(region.where(first).points.params()))

    def writable(self, value: Tensor) -> Tensor:
        """A view to assign to. A deferred array that is assigned to gets memory in the next pass."""
        if value.is_view:
            return value
        if value.origin is not None and value.origin.site:
            self.materialise(value.origin)
        elif not self.facts.changed:
            raise SourceError(
                "this array cannot be assigned to: pass it as an argument, or make a local copy"
            )
        return self.allocate("discarded", value.dtype, value.shape)

    def require(self, condition: Expr, message: str, kind: str = "") -> None:
        """The source raises an exception unless the condition holds."""
        builder = self.builder
        if builder.depends_on_data and (self.general or simplify(condition) == FALSE):
            builder.require_here(condition, message, self.location, kind)
        elif (builder.conditions or builder.depends_on_data) and not builder.is_dynamic(condition):
            builder.assume(condition)  # it may fail only by an assumption or on a path that is not taken
        elif simplify(condition) == FALSE and self._is_always_reached():
            raise SourceError(message.replace("{", "").replace("}", ""))
        else:
            builder.require(condition, message, self.location, kind)

    def _is_always_reached(self) -> bool:
        return (
            not (self.general or self.builder.depends_on_data)
            and self.builder.region.points.plain_is_universe()
        )

    def try_assume(self, condition: Expr) -> bool:
        """Whether an affine condition may be relied on. An optimistic pass assumes one that is likely."""
        if self.builder.holds(condition):
            return True
        if self.general or not self.is_likely(condition):
            return False
        self.builder.assume(condition)
        return True

    def assume_blocks_begin_within(self, start: Expr, extent: Expr) -> None:
        """In `A[i : i + 32]` for `i` in `range(0, n, 32)`, only the end is clamped if A has `n` rows."""
        for loop in self.loops:
            if loop.step > 1 and start == loop.variable and not self.builder.holds(op("le", start, extent)):
                is_inside = op("le", loop.stop, extent)
                if self.builder.is_of_sizes(is_inside) and self.builder.is_affine(is_inside):
                    self.try_assume(is_inside)

    def is_likely(self, condition: Expr) -> bool:
        """Whether an affine condition holds throughout for some large sizes, whatever their remainders."""
        region = self.builder.region
        if self.builder.is_dynamic(condition):
            return False
        violated = region.where(negation(condition)).points.params()
        sizes = region.points.params().subtract(violated)
        for n in range(sizes.dim(PARAM)):
            sizes = sizes.lower_bound_val(PARAM, n, isl.Val(_LARGE_SIZE))
        return not sizes.is_empty() and not _is_periodic(violated, sizes)


def _is_periodic(violated: isl.Set, satisfied: isl.Set) -> bool:
    """Whether sizes that break a condition lie between sizes that meet it, as for a last, short block."""
    return not satisfied.remove_divs().intersect(violated).is_empty()
