"""Writes the statements of a blocked product, each in loops of its own that count from 0."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import islpy as isl

from polyopt.model import tree
from polyopt.model.analysis.summation import Summation
from polyopt.model.dtypes import BOOL, DType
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
    cast,
    const,
    fill,
    loads,
    op,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, linear, simplify
from polyopt.model.polyhedra.affine import Scope
from polyopt.model.program import Array, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.contract.blocks import Blocking
from polyopt.schedule.contract.ends import Ends, simplify_subscripts
from polyopt.schedule.contract.indices import below, points_where
from polyopt.schedule.contract.products import Factor, Window, in_bounds, updated
from polyopt.schedule.data.staging import new_buffer
from polyopt.schedule.nest import Nest

CONFLICTING_BYTES = 512  # rows of a multiple of this length share few sets of a cache
Counts = Mapping[str, int]  # loops, outermost first, and how many iterations each has at most


@dataclass
class Written:
    """The new statements by their jobs."""

    clears: list[str] = field(default_factory=list)  # fill the copies with their borders' value
    packs: list[str] = field(default_factory=list)
    start: str = ""
    update: str = ""
    search: str = ""  # looks for a NaN
    repairs: list[str] = field(default_factory=list)
    store: str = ""


@dataclass
class _Axis:
    """An axis of a copy: its loop, and the subscript with which a tile reads it."""

    loop: str
    extent: int
    read: Expr
    rank: float  # outer axes have the lower


class Writer:
    def __init__(self, nest: Nest, blocking: Blocking, sums: Sequence[str], ends: Ends) -> None:
        self.nest, self.blocking, self.product, self.ends = nest, blocking, blocking.product, ends
        self.statements: dict[str, Statement] = {}
        self.arrays: list[Array] = []
        self.written = Written()
        self.skips = list(self.product.ragged)  # the constraints on terms that a tile keeps to
        product, sizes, row = self.product, blocking.sizes, blocking.row
        loops = (loop.name for loop in nest.loops)
        self.taken = {*nest.program.names, *loops, *product.extents}
        self.stem = product.target.array
        self.sums = {index: sizes[index] for index in sums}

        cut = [index for index in (*product.kept, *sums) if sizes[index] < product.extents[index]]
        self.block_of = {index: self._fresh(f"{index}_block") for index in cut}
        # A block of the result takes its terms in slices.
        self.blocks, self.slices = (
            {self.block_of[index]: blocking.count(index) for index in cut if index in indices}
            for indices in (product.kept, sums)
        )
        # Within a block an index keeps its name, and counts from the block's first value.
        plain = (i for i in product.kept if i != row and i not in blocking.columns and sizes[i] > 1)
        self.outer = {index: sizes[index] for index in sorted(plain, key=product.phases.__contains__)}
        self.local: dict[str, Expr] = {i: Var(i) if sizes[i] > 1 else const(0) for i in product.kept}
        self.local |= {index: Var(index) for index in sums}
        self.rows: dict[str, int] = {}
        self.exists: list[Linear] = []  # that a tile has any real row
        if row:
            tile = self._fresh(f"{row}_tile")
            self.outer[tile] = blocking.padded(row) // blocking.height
            self.rows, self.local[row] = {row: blocking.height}, Var(tile) * blocking.height + Var(row)
            self.exists += below(self._first(row) + Var(tile) * blocking.height, product.extents[row])
        self.exists += (form for i in self.outer if i in sizes for form in self._is_real(i))
        self.tile, self.vector, self.lane = map(self._fresh, ("column_tile", "vector", "lane"))

    def node(self) -> Node:
        blocking = self.blocking
        copies: list[Node] = []
        factors = [self._read(factor, copies) for factor in self.product.factors]
        sums = self._buffer("sums", self.product.target.dtype, len(self.blocks) + len(self.outer) + 2)
        start, update = self._tiles(sums, factors)
        columns = {index: blocking.sizes[index] for index in blocking.columns if blocking.sizes[index] > 1}
        place = sum((Var(index) * blocking.pitches[index] for index in columns), start=const(0))
        elements, total = {**self.rows, **columns}, self._sum_at(sums, place)
        real = [*self.exists, *self._is_real(*self.product.kept), *map(self._form, self.product.edges)]
        has_zeros = any(mask not in self.skips for factor in self.product.factors for mask in factor.masks)
        needs_repair = has_zeros and self.product.target.dtype.is_float
        repair = self._repair(sums, total, elements, real) if needs_repair else []
        stores = {
            target.with_children(tuple(simplify(self._placed(i)) for i in target.indices)): fill(
                self._placed(value), (total,)
            )
            for target, value in self.ends.stores.items()
        }
        self.written.store = store = self._assign("store", {**self.outer, **elements}, real, stores)
        finish = *repair, self._loops(elements, Leaf(store))
        tiles = {self.tile: blocking.column_tiles}
        if not self.slices:
            body = self._loops(self.outer, self._loops(tiles, start, update), *finish)
            return self._loops(self.blocks, *copies, body)
        first, each = (self._loops({**self.outer, **tiles}, part) for part in (start, update))
        slices = self._loops(self.slices, *copies, each)
        return self._loops(self.blocks, first, slices, self._loops(self.outer, *finish))

    def _tiles(self, sums: Array, factors: list[Expr]) -> tuple[Node, Node]:
        blocking, written = self.blocking, self.written
        inside = {**self.rows, self.vector: blocking.vectors, self.lane: blocking.lanes}
        state = self._sum_at(sums, self._column)
        written.start = self._assign("start", self._tile_loops, self._has_columns, {state: self.ends.zero})
        value = updated(self.product.update, state, factors)
        if isinstance(value, Op) and value.dtype.is_float and self._is_summation:
            length = const(math.prod(self.sums.values()))
            value = Summation(value.name, value.args, value.dtype, len(self.sums), True, length)
        limits = [*self._has_columns, *self._is_real(*self.sums)]
        limits += (linear(self._in_slice(form.expr())) for form in self.skips)
        loops = {**self._tile_loops, **self.slices, **self.sums}
        written.update = self._assign("update", loops, limits, {state: value})
        start, update = (self._loops(inside, Leaf(name)) for name in (written.start, written.update))
        return start, self._loops(self.sums, update)

    @property
    def _is_summation(self) -> bool:
        return any(isinstance(node, Summation) for node in walk(*self.product.update.values))

    @property
    def _tile_loops(self) -> Counts:
        counts = self.blocking.column_tiles, self.blocking.vectors, self.blocking.lanes
        return {
            **self.outer,
            **self.rows,
            **dict(zip((self.tile, self.vector, self.lane), counts, strict=True)),
        }

    @property
    def _in_tile(self) -> Expr:
        return Var(self.vector) * self.blocking.lanes + Var(self.lane)

    @property
    def _column(self) -> Expr:
        return Var(self.tile) * self.blocking.width + self._in_tile

    @property
    def _has_columns(self) -> list[Linear]:
        """The last block may need fewer tiles."""
        index, blocking = self.blocking.columns[0], self.blocking
        beyond = self._first(index) + (blocking.sizes[index] - self.product.extents[index])
        last = const(blocking.line - 1) - beyond * blocking.pitches[index]
        return [*self.exists, linear(last - Var(self.tile) * blocking.width)]

    def _sum_at(self, sums: Array, column: Expr) -> Load:
        row = Var(self.blocking.row) if self.blocking.row else const(0)
        return sums.at(*map(Var, (*self.blocks, *self.outer)), row, column)

    def _repair(self, sums: Array, total: Load, elements: Counts, real: list[Linear]) -> list[Node]:
        """A zero in place of a skipped term gives NaN if its other factor is infinite or NaN."""
        product, written, leading = self.product, self.written, (*self.blocks, *self.outer)
        flag = self._buffer("has_nan", BOOL, len(leading)).at(*map(Var, leading))
        reset = self._assign("trust", self.outer, self.exists, {flag: FALSE})
        state = self._sum_at(sums, self._column)
        found = op("or", flag, op("ne", state, state))
        written.search = self._assign("search", self._tile_loops, self._has_columns, {flag: found})
        searched = {name: count for name, count in self._tile_loops.items() if name not in self.outer}
        masks = [self._form(mask) for factor in product.factors for mask in factor.masks]
        masks += map(self._form, product.ragged)
        value = updated(product.update, total, [self._placed(factor.value) for factor in product.factors])
        loops = {**self.outer, **elements}
        restart = self._assign("restart", loops, real, {total: self.ends.zero}, flag)
        terms = {index: product.extents[index] for index in self.sums}
        redo = self._assign("redo", {**loops, **terms}, real + masks, {total: value}, flag)
        written.repairs = [restart, redo]
        again = self._loops(elements, Leaf(restart)), self._loops({**elements, **terms}, Leaf(redo))
        return [Leaf(reset), self._loops(searched, Leaf(written.search)), *again]

    def _read(self, factor: Factor, copies: list[Node]) -> Expr:
        """How a tile reads the factor. If that is from a copy, the loops that make it are added."""
        blocking, row = self.blocking, self.blocking.row
        if blocking.is_packed(factor) or not self._stays_in_bounds(factor):
            return self._pack(factor, copies)
        values = {index: self._value(index) for index in factor.strides}
        values |= {index: self._first(index) + self._column for index in blocking.columns}
        self.skips += factor.masks
        if row in values and (
            self.product.extents[row] % blocking.height or blocking.sizes[row] % blocking.height
        ):
            values[row] = op("min", values[row], const(self.product.extents[row] - 1))
        return simplify_subscripts(substitute(factor.value, values))

    def _stays_in_bounds(self, factor: Factor) -> bool:
        """A tile also reads it beyond the edges, and in the terms that the other factor's masks leave out."""
        reader = self.product.reader(factor.masks, [factor])
        return in_bounds(self.nest.program, reader, self.product.source) is reader

    def _pack(self, factor: Factor, copies: list[Node]) -> Load:
        blocking, product = self.blocking, self.product
        axes, values, limits = self._axes(factor)
        loops = {axis.loop: axis.extent for axis in axes}
        places: list[Expr] = [*map(Var, loops)]
        reads, whole = [axis.read for axis in axes], dict(loops)
        if blocking.is_in_panels(factor):
            (index,) = blocking.columns
            loops = whole = {self.tile: blocking.column_tiles, **loops, index: blocking.width}
            places, reads = [*map(Var, loops)], [Var(self.tile), *reads, self._in_tile]
            values[index] = self._first(index) + Var(self.tile) * blocking.width + Var(index)
            limits += below(values[index], product.extents[index])
        elif blocking.has_columns(factor):
            windows, place, read = blocking.windows(factor), linear(const(0)), self._column
            for index in blocking.columns:
                window, pitch = windows.get(index), blocking.pitches[index]
                loops[index] = blocking.span(factor, index)
                place += linear(Var(index) * pitch)
                read += _offset(window) // window.step * pitch if window else 0
            places, reads = [*places, place.expr()], [*reads, read]
            whole[self.lane] = blocking.packed_line(factor)
        leading = [*map(Var, (*self.blocks, *self.slices))]
        buffer = self._buffer(f"{_source(factor)}_packed", factor.value.dtype, len(leading) + len(places), "")
        # The taps of a window share its elements, so a limit on one of them says nothing of the copy.
        apart = factor.strides.keys() - {window.tap for window in blocking.windows(factor).values()}
        own = [form for form in product.ragged if form.expr().variables <= apart]
        limits += (linear(substitute(form.expr(), values)) for form in (*factor.masks, *own))
        copy = {buffer.at(*leading, *places): simplify(substitute(factor.value, values))}
        name = self._assign("load", {**self.slices, **loops}, limits, copy, stem=buffer.name)
        pack, border = _without_border(self.statements[name], may_be_any=not factor.masks)
        self.statements[name] = pack = in_bounds(self.nest.program, pack, product.source)
        self.written.packs.append(name)
        # No tile reads beyond the last term, or beyond the last value of a plain loop.
        plain = (i for i in loops if i in {**self.sums, **self.outer} and values.get(i) == self._value(i))
        used = [*self._is_real(*plain)]
        if whole == loops and self._domain(name, {**self.slices, **loops}, used).is_subset(pack.domain):
            copies.append(self._loops(loops, Leaf(name)))
        else:
            last = next(reversed(whole), "")
            if (
                not blocking.has_columns(factor)
                and whole.get(last, 1) * border.dtype.itemsize % CONFLICTING_BYTES == 0
            ):
                whole = {**whole, last: whole[last] + blocking.lanes}
            blank = {buffer.at(*leading, *map(Var, whole)): border}
            clear = self._assign("clear", {**self.slices, **whole}, [], blank, stem=buffer.name)
            self.written.clears.append(clear)
            # Each part is overwritten while it is still in the first cache.
            # A transposition needs the loop along its source for itself.
            shared = {first: whole[first] for first in [*whole][:-1][:1] if factor.strides.get(first) != 1}
            rests = ({k: n for k, n in each.items() if k not in shared} for each in (whole, loops))
            nests = (self._loops(rest, Leaf(each)) for rest, each in zip(rests, (clear, name), strict=True))
            copies.append(self._loops(shared, *nests))
        return buffer.at(*leading, *map(simplify, reads))

    def _axes(self, factor: Factor) -> tuple[list[_Axis], dict[str, Expr], list[Linear]]:
        """The axes of a copy but for its columns, the indices in terms of their loops, and their limits."""
        blocking, extents = self.blocking, self.product.extents
        windows = blocking.windows(factor)
        taps = {window.tap for window in windows.values()}
        axes: list[_Axis] = []
        values: dict[str, Expr] = {}
        limits: list[Linear] = []
        columns = blocking.columns if blocking.has_columns(factor) else ()
        for index in dict.fromkeys((*factor.strides, *columns)):
            if index in taps or (index in columns and blocking.is_in_panels(factor)):
                continue
            window, rank = windows.get(index), self._rank(factor, index)
            span = blocking.span(factor, index)
            own: Expr = Var(index) if index in columns or span > 1 else const(0)
            read = self.local[index]
            if window is None:
                values[index] = self._first(index) + own
                limits += below(values[index], extents[index])
            else:
                read = read * window.step + _offset(window)
                if index in columns and window.step > 1:
                    # Each phase of the step has a line of its own, so that a vector's elements are adjacent.
                    own = own * window.step + Var(window.tap)
                    axes.append(_Axis(window.tap, window.step, _offset(window) % window.step, rank))
                here = self._first(index) * window.step + own
                limits += below(here, window.reach(extents[index]))
                # Any pair of a position and a tap that has this sum reads the same.
                part = pow(window.dilation, -1, window.step)
                values[window.tap] = (here + window.least) * part
                values[index] = (here + window.least) * ((1 - part * window.dilation) // window.step)
            if index not in columns and span > 1:
                axes.append(_Axis(index, span, read, rank))
        return sorted(axes, key=lambda axis: axis.rank), values, limits

    def _rank(self, factor: Factor, index: str) -> float:
        """Vectors lie in the order of their use, and single elements in that of their source."""
        if not self.blocking.has_columns(factor):
            return -factor.strides[index]
        order = [*self.outer, *self.sums, *self.rows, *self.blocking.columns]
        return order.index(index) if index in order else -1

    def _first(self, index: str) -> Expr:
        """The first value of an index in a block."""
        return Var(self.block_of[index]) * self.blocking.sizes[index] if index in self.block_of else const(0)

    def _value(self, index: str) -> Expr:
        return self._first(index) + self.local[index]

    def _is_real(self, *indices: str) -> Iterator[Linear]:
        for index in indices:
            yield from below(self._value(index), self.product.extents[index])
            yield from below(self.local[index], self.blocking.sizes[index])

    def _placed(self, expr: Expr) -> Expr:
        """In the loops of a block. The summed indices stay as they are."""
        return simplify_subscripts(substitute(expr, {i: self._value(i) for i in self.product.kept}))

    def _in_slice(self, expr: Expr) -> Expr:
        return substitute(expr, {index: self._value(index) for index in self.local})

    def _form(self, form: Linear) -> Linear:
        return linear(self._placed(form.expr()))

    def _fresh(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def _buffer(self, name: str, dtype: DType, rank: int, stem: str | None = None) -> Array:
        self.arrays.append(
            new_buffer(self._fresh(f"{self.stem}_{name}" if stem is None else name), dtype, rank)
        )
        return self.arrays[-1]

    def _domain(self, name: str, loops: Counts, limits: Sequence[Linear]) -> isl.Set:
        counts = {**self.blocks, **loops}
        box = [form for loop, count in counts.items() for form in below(Var(loop), count)]
        return points_where(name, tuple(counts), [*box, *limits]).remove_redundancies()

    def _assign(
        self,
        job: str,
        loops: Counts,
        limits: Sequence[Linear],
        stores: Mapping[Load, Expr],
        guard: Expr = TRUE,
        stem: str = "",
    ) -> str:
        name = self._fresh(f"{stem or self.stem}_{job}")
        domain, location = self._domain(name, loops, limits), self.product.update.location
        self.statements[name] = Statement(
            name,
            (*self.blocks, *loops),
            domain,
            tuple(stores),
            tuple(stores.values()),
            guard,
            None,
            location,
            pinned=True,
        )
        return name

    def _loops(self, loops: Counts, *body: Node) -> Node:
        node = tree.sequence(body)
        for loop in reversed([*loops]):
            node = Loop(loop, {s: self.statements[s].scope.value(Var(loop)) for s in node.statements}, node)
        return node


def _offset(window: Window) -> Expr:
    """How far a tap is from the first element of its window."""
    return Var(window.tap) * window.dilation - window.least


def _source(factor: Factor) -> str:
    return next((load.array for load in loads(factor.value) if load.indices), "factor")


def _without_border(pack: Statement, may_be_any: bool) -> tuple[Statement, Expr]:
    """The statement for just the inside of a padded array, and the constant round that."""
    zero = const(0, pack.values[0].dtype)
    pieces = [each for each in _pieces(pack.values[0], pack.scope, pack.domain) if not each[1].is_empty()]
    borders = {value for value, _ in pieces if isinstance(value, Const)}
    inside = [each for each in pieces if each[0] not in borders]
    if len(inside) != 1 or len(borders) > 1 or not (may_be_any or borders <= {zero}):
        return pack, zero
    ((value, points),) = inside
    return replace(pack, values=(value,), domain=points.coalesce()), next(iter(borders), zero)


def _pieces(value: Expr, scope: Scope, points: isl.Set) -> Iterator[tuple[Expr, isl.Set]]:
    if isinstance(value, Select) and (chosen := scope.where(value.condition)) is not None:
        yield from _pieces(value.then, scope, points.intersect(chosen))
        yield from _pieces(value.otherwise, scope, points.subtract(chosen))
    elif isinstance(value, Cast) and not value.wraps:
        yield from ((cast(each, value.dtype), part) for each, part in _pieces(value.value, scope, points))
    else:
        yield value, points
