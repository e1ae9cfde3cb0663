"""The loads and stores of machine IR, under the mask of the vector conditions around them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from polyopt.codegen import ir
from polyopt.codegen.c.expressions import Verbatim
from polyopt.codegen.c.vector_memory import Access
from polyopt.codegen.c.vectors import Value, Vectors
from polyopt.codegen.lanes import as_ramp, distance, is_index_arithmetic, scaled_ramp, scoped
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    ONE,
    ZERO,
    Cast,
    Expr,
    Load,
    Op,
    Select,
    const,
)
from polyopt.model.linear import Linear, constant_value, linear, simplify
from polyopt.model.program import Role


class Mask(NamedTuple):
    on: Value
    has_a_lane: bool  # whether some lane is known to be on


class MaskedAccesses:
    def __init__(self, vectors: Vectors, may_overlap: bool) -> None:
        self.vectors = vectors
        self.mask: Mask | None = None
        self.streams = ""  # the value of `ir.STREAMS`, where it has one
        self._code, self._printer, self._may_overlap = vectors.code, vectors.printer, may_overlap
        # The elements that are accessed whatever happens, and under which mask.
        self._certain: dict[Load, Mask | None] = {}

    def value(self, expr: Expr) -> Value:
        raise NotImplementedError

    @contextmanager
    def masked(self, on: Value, has_a_lane: bool) -> Iterator[None]:
        outer, self.mask = self.mask, Mask(on, has_a_lane)
        yield
        self.mask = outer

    def within_mask(self, condition: Value) -> Value:
        return self.vectors.binary("and", condition, self.mask.on) if self.mask else condition

    @contextmanager
    def certainly_evaluating(self, roots: Iterable[Expr]) -> Iterator[None]:
        """The elements that `roots` always access exist, so other accesses of them need no guard."""
        with scoped(self._certain):
            for node in ir.always_evaluated(roots):
                if isinstance(node, Load) and all(map(is_index_arithmetic, node.indices)):
                    self._certain.setdefault(node, self.mask)
            yield

    def _lanes_on(self, mask: Mask | None, lanes: int) -> Value | None:
        """The mask for an operation of this width. A scalar one happens if any lane is on."""
        if mask is None or (lanes == 1 and mask.has_a_lane):
            return None
        assert lanes in (1, mask.on.lanes), f"{lanes} lanes under a mask of {mask.on.lanes}"
        return self.vectors.any(mask.on) if lanes == 1 else mask.on

    def element(self, element: Load) -> Load:
        """A scalar, with what its subscripts depend on evaluated."""
        return element.with_children(tuple(map(self.index, element.indices)))

    def index(self, index: Expr) -> Expr:
        if is_index_arithmetic(index) and is_scalar(index):
            return index
        form = linear(index)
        return sum((self._atom(atom) * c for atom, c in form.terms.items()), start=ZERO) + form.constant

    def _atom(self, atom: Expr) -> Expr:
        return atom if is_index_arithmetic(atom) and is_scalar(atom) else self.value(atom).expr

    def access(self, element: Load, lanes: int = 0, after: int = 0) -> Access:
        """Evaluates the subscripts of a vector, or of the one that lies so many elements `after` it."""
        vectors, lanes = self.vectors, lanes or element.lanes
        step: Expr = ZERO
        firsts: list[Expr] = []
        scattered: list[tuple[Expr, Expr]] = []
        for index, stride in zip(element.indices, self._printer.strides(element.array), strict=True):
            form = linear(index)
            first = Linear(
                {atom: c for atom, c in form.terms.items() if atom.lanes == 1}, form.constant
            ).expr()
            for atom, coefficient in form.terms.items():
                if isinstance(atom, ir.Lanes):
                    step += stride * coefficient
                elif atom.lanes > 1 and (scaled := scaled_ramp(atom)):
                    first += scaled[0].first * scaled[1] * coefficient
                    step += scaled[1] * stride * (coefficient * scaled[0].step)
                elif atom.lanes > 1:
                    scattered.append((atom, stride * coefficient))
            firsts.append(self.index(first))
        start = self._printer.moved(element.with_children(tuple(firsts)), const(after))
        has_rows = element.array in self._printer.rows
        is_reached = self._lanes_on(self._certain.get(element, self.mask), 1) if has_rows else None
        access = Access(vectors, start, lanes, is_reached=is_reached, may_overlap=self._may_overlap)
        known = constant_value(step)
        if not scattered:
            return replace(access, step=self.index(simplify(step)) if known is None else known)
        if known == 0 and len(scattered) == 1 and scattered[0][1] == ONE:
            narrow = _without_widening(scattered[0][0])
            source = self.access(narrow) if isinstance(narrow, Load) and self._is_linear(narrow) else None
            listed = source.first if source and source.step == 1 and not source.offsets else None
            entries = self._entries(element, scattered[0][0])
            return replace(access, offsets=self.value(narrow), listed=listed, entries=entries)
        terms = [self.value(atom * scale) for atom, scale in scattered]
        return replace(
            access, offsets=vectors.total([*terms, *[self.value(ir.Lanes(lanes) * step)] * (known != 0)])
        )

    def _entries(self, element: Load, subscript: Expr) -> int:
        """How many elements it may pick from, if they all exist. A pointer of C's may have fewer."""
        array = self._printer.arrays[element.array]
        is_whole = array.role is Role.TEMPORARY or (
            array.rank > 1 and not array.flat and not array.has_row_pointers
        )
        if not isinstance(subscript, ir.Bounded) or (self._printer.helpers.embedded and not is_whole):
            return 0
        return constant_value(subscript.extent) or 0

    def _margins(self, element: Load, access: Access) -> tuple[int, int]:
        """How far below and above a strided load its neighbours read. They can then all share wide loads."""
        if not isinstance(access.step, int) or abs(access.step) < 2 or self._certain.get(element, self.mask):
            return 0, 0
        array, others = (
            self._printer.arrays[element.array],
            (x for x, mask in self._certain.items() if not mask),
        )
        distances = [0, *filter(None, (distance(element, other, array) for other in others))]
        below = -min(distances) % abs(access.step)
        return below, min(max(distances), abs(access.step) - 1 - below)

    def _from_words(self, element: Load, dtype: DType) -> Value | None:
        is_narrow = element.lanes > 1 and element.dtype.itemsize < 4 and self._is_linear(element)
        if (
            not is_narrow
            or self._certain.get(element, self.mask)
            or not all(map(is_index_arithmetic, element.indices))
        ):
            return None
        access = self.access(element)
        return access.load_from_words(dtype, self._margins(element, access))

    def _is_linear(self, element: Load) -> bool:
        """Whether its lanes lie in one block of memory, a whole number of elements apart."""
        rows = self._printer.rows.get(element.array)
        return not rows or (rows.is_contiguous and all(index.lanes == 1 for index in element.indices[:-1]))

    def _lane_by_lane(self, element: Load, lanes: int) -> list[Load]:
        def lane(index: Expr, number: int) -> Expr:
            if found := as_ramp(index):
                return self.index(simplify(found.first + found.step * number))
            return self.vectors.lane(self.value(index), number).expr

        return [element.with_children(tuple(lane(x, n) for x in element.indices)) for n in range(lanes)]

    def _load(self, element: Load) -> Value:
        vectors = self.vectors
        if element.lanes > 1 and self._is_linear(element):
            access = self.access(element)
            on = self._lanes_on(self._certain.get(element, self.mask), element.lanes)
            return access.load(on, self._margins(element, access))
        elements = (
            self._lane_by_lane(element, element.lanes) if element.lanes > 1 else [self.element(element)]
        )
        mask = (
            self._lanes_on(self._certain.get(element, self.mask), element.lanes) if element.indices else None
        )
        scalars = [
            vectors.scalar(self._guarded(each, mask and vectors.lane(mask, n)))
            for n, each in enumerate(elements)
        ]
        return vectors.vector(scalars) if element.lanes > 1 else scalars[0]

    def _pairs(self, element: Load) -> Value:
        mask = self._lanes_on(self.mask, element.lanes)
        if not self._is_linear(element):
            both = [self._load(self._printer.moved(element, const(n))) for n in (0, 1)]
        elif pairs := self.access(element).load_pairs(mask):
            return pairs
        else:
            both = [self.access(element, after=n).load(mask) for n in (0, 1)]
        return self.vectors.shuffle(both, range(2 * element.lanes))

    def _guarded(self, element: Load, on: Value | None) -> Expr:
        if not on:
            return element
        if self._is_erratic(element):
            return Verbatim(f"({self._either_place(element, on)})", element.dtype)
        return Select(on.expr, element, const(0, element.dtype))

    def _is_erratic(self, element: Load) -> bool:
        return bool(self.mask and self.mask.on.lanes == 1 and element.array not in self._printer.rows)

    def _either_place(self, element: Load, on: Value) -> str:
        """The element, or else a spare one, with no branch."""
        spelled = self._printer.helpers.type_name(element.dtype)
        return f"*({spelled} *)po_either({on.parts[0]}, &{self._printer.element(element)}, &({spelled}){{0}})"

    def stores(self, targets: Sequence[tuple[Load, Value]]) -> Callable[[], None]:
        """Evaluates the subscripts, and gives a function that stores the values."""
        places: list[Access | list[Load]] = []
        for target, value in targets:
            lanes = max(target.lanes, value.lanes)
            if lanes == 1:
                places.append([self.element(target)])
            else:
                places.append(
                    self.access(target, lanes)
                    if self._is_linear(target)
                    else self._lane_by_lane(target, lanes)
                )

        def store() -> None:
            if not self._stored_together(targets, places):
                for (target, value), place in zip(targets, places, strict=True):
                    self._store(target, place, value)

        return store

    def _stored_together(
        self, targets: Sequence[tuple[Load, Value]], places: list[Access | list[Load]]
    ) -> bool:
        """Vectors that fill each other's gaps are."""
        if len(places) < 2 or not isinstance(access := places[0], Access) or not isinstance(access.step, int):
            return False
        first, array = targets[0][0], self._printer.arrays[targets[0][0].array]
        fields = {distance(first, target, array): value for target, value in targets}
        known = {n: value for n, value in fields.items() if n is not None and 0 <= n < abs(access.step)}
        if len(known) < len(targets) or not access.can_store_fields(len(known), self.mask and self.mask.on):
            return False
        access.store_fields(known, self._lanes_on(self.mask, access.lanes))
        return True

    def is_whole_temporary(self, target: Expr) -> bool:
        """Whether it is a temporary's vector that is accessed in every lane, whatever the masks."""
        if not isinstance(target, Load) or target.lanes == 1 or self._certain.get(target, True) is not None:
            return False
        return self._printer.arrays[target.array].role is Role.TEMPORARY

    def _store(self, element: Load, place: Access | list[Load], value: Value) -> None:
        vectors = self.vectors
        if isinstance(place, Access):
            mask = self._lanes_on(self.mask, place.lanes)
            is_whole = self._certain.get(element, self.mask) is None and place.step in (1, -1)
            # Masked stores are slow. This iteration accesses every lane, so no other thread writes one.
            # A load that soon follows one waits for it, as that of a temporary may.
            is_slow = not vectors.isa.has_avx512 or self.is_whole_temporary(element)
            if mask and is_whole and is_slow and not place.offsets:
                value, mask = vectors.select(mask, value, place.load()), None
            if self.streams and not (mask or place.offsets) and place.step == 1:
                place.stream(value, self.streams)
            else:
                place.store(value, mask)
            return
        mask = self._lanes_on(self.mask, len(place))
        for number, each in enumerate(place):
            target, on = self._printer.element(each), mask and vectors.lane(mask, number)
            if on:
                is_erratic = each.indices and self._is_erratic(each)
                target = self._either_place(each, on) if is_erratic else f"if ({on.parts[0]}) {target}"
            self._code.line(f"{target} = {vectors.lane(value, number).parts[0]};")


def needs_lanes(node: Expr) -> bool:
    """Whether only vectors have the instruction."""
    if isinstance(node, Cast):
        return node.dtype.is_half or node.value.dtype.is_half
    return isinstance(node, ir.Pick) or (isinstance(node, Op) and node.name == "scale")


@lru_cache(maxsize=1 << 14)
def is_scalar(expr: Expr) -> bool:
    """Whether it is one expression of C, with no vector in it."""
    if expr.lanes > 1 or isinstance(expr, ir.Check | ir.Inline | ir.Blend | ir.Shuffle) or needs_lanes(expr):
        return False
    return not isinstance(expr, ir.LanesOn | ir.FirstLane) and all(map(is_scalar, expr.children))


def _holds(wide: DType, narrow: DType) -> bool:
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest


def _without_widening(subscript: Expr) -> Expr:
    match subscript:
        case ir.Opaque(value) | ir.Bounded(value):
            return _without_widening(value)
        case Cast(value, dtype) if value.dtype.is_integer and (dtype is INDEX or _holds(dtype, value.dtype)):
            return _without_widening(value)
    return subscript
