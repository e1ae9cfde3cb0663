"""Moves strided vectors through memory in groups, and rearranges them in registers.

    x[2 * lanes(4)], x[2 * lanes(4) + 1] = a, b      ->      x[lanes(8)] = shuffle(a, b)

A vector down a column takes a load or a store for each lane. If the next columns are used too, each row of
the group is one short vector, and a few shuffles transpose the rows. Likewise vectors that fill each other's
gaps, as `x[2 * i]` and `x[2 * i + 1]` do, are stored as one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend, most_interleaved
from polyopt.codegen.passes.loop_ranges import are_disjoint, assignments, is_affine
from polyopt.model.expr import Expr, Load, const, loads, replace_nodes
from polyopt.model.linear import linear, simplify
from polyopt.model.program import Array

ROW_BYTES = 16  # shuffles within this much of a register are the cheap ones
MOST_REFERENCES = 256  # in one block; the search is quadratic in them


def columns_in_group(itemsize: int) -> int:
    return ROW_BYTES // itemsize


@dataclass(frozen=True)
class Columns:
    """Vectors across the rows of an array, at consecutive places along its contiguous axis."""

    elements: tuple[Load, ...]
    axis: int

    def loaded(self) -> list[Expr]:
        size, rows = len(self.elements), self._rows()
        return _transposed([_joined(rows[first::size]) for first in range(size)])

    def stored(self, vectors: Sequence[Expr]) -> ir.Assign:
        size, rows, turned = len(self.elements), self._rows(), _transposed(vectors)
        places = (divmod(lane, size) for lane in range(len(rows)))
        parts = (
            ir.Shuffle((turned[which],), tuple(range(at * size, (at + 1) * size))) for at, which in places
        )
        return ir.Assign(tuple(rows), tuple(parts))

    def _rows(self) -> list[Expr]:
        first = self.elements[0]
        return [_run_from(first, lane, self.axis, len(self.elements)) for lane in range(first.lanes)]


@dataclass(frozen=True)
class _Interleaved:
    """Vectors along the contiguous axis, all within the step from one lane to the next."""

    elements: tuple[Load, ...]
    axis: int

    def loaded(self) -> list[Expr]:
        return list(self.elements)  # the back end shares their wide loads

    def stored(self, vectors: Sequence[Expr]) -> ir.Assign:
        return ir.Assign(self.elements, tuple(vectors))  # which the back end stores as one


Group = Columns | _Interleaved


def transpose_in_registers(function: ir.Function, backend: Backend) -> ir.Block:
    numbers = count()

    def in_block(inner: ir.Block) -> ir.Block:
        runs = [(is_straight, tuple(run)) for is_straight, run in groupby(inner, _is_straight)]
        inner = ()
        for is_straight, run in runs:
            for group in _groups(run, function.arrays, backend.vector_bytes) if is_straight else ():
                run = _in_registers(run, group, next(numbers))
            run = (
                tuple(new for n in range(len(run)) for new in under_mask(run[n], run[:n]))
                if is_straight
                else run
            )
            inner += run
        return tuple(node if ir.is_masked(node) else ir.map_blocks(node, in_block) for node in inner)

    def under_mask(node: ir.Stmt, before: ir.Block) -> ir.Block:
        """Fields are stored together there too. Those that are loaded in any case need no mask for that."""
        if not (isinstance(node, ir.If) and ir.is_masked(node)):
            return (node,)
        roots = (
            expr
            for each in (*before, node)
            if not isinstance(each, ir.Prefetch)
            for expr in ir.own_expressions(each)
        )
        certain, hoisted, then = set(ir.always_evaluated(roots)), list[ir.Stmt](), node.then
        for group in _groups(then, function.arrays, backend.vector_bytes):
            if (
                isinstance(group, _Interleaved)
                and function.arrays[group.elements[0].array].offset is not None
            ):
                then = _in_registers(then, group, next(numbers))
                loading = [
                    each for each in then if isinstance(each, ir.Assign) and each.values == group.elements
                ]
                if loading and certain.issuperset(group.elements):
                    hoisted, then = hoisted + loading, tuple(each for each in then if each is not loading[0])
        return *hoisted, replace(node, then=then)

    return in_block(function.body)


def _is_straight(node: ir.Stmt) -> bool:
    return all(isinstance(each, ir.Assign | ir.If | ir.Prefetch) for each in ir.nodes((node,)))


def _groups(block: ir.Block, arrays: Mapping[str, Array], vector_bytes: int) -> Iterator[Group]:
    """Those whose elements all exist, and which nothing else in the block disturbs."""
    roots = (expr for node in block if not isinstance(node, ir.Prefetch) for expr in ir.own_expressions(node))
    certain = [e for e in ir.always_evaluated(roots) if isinstance(e, Load) and e.lanes > 1 and is_affine(e)]
    if not 1 < len(certain) <= MOST_REFERENCES:
        return
    written = {target for assign in assignments(block) for target in assign.targets}
    overwritten = {target for node in block if isinstance(node, ir.Assign) for target in node.targets}
    for are_stored in True, False:
        chosen = (e for e in certain if (e in overwritten if are_stored else e not in written))
        for group in _neighbours(chosen, arrays, vector_bytes):
            array = group.elements[0].array
            others = (
                e for e in loads(*ir.expressions(block)) if e.array == array and e not in group.elements
            )
            rivals = [other for other in others if are_stored or other in written]
            is_useful = are_stored or isinstance(group, Columns)
            if is_useful and all(are_disjoint(e, other) for other in rivals for e in group.elements):
                yield group


def _neighbours(elements: Iterator[Load], arrays: Mapping[str, Array], vector_bytes: int) -> Iterator[Group]:
    lines: dict[object, dict[int, Load]] = defaultdict(dict)
    for element in elements:
        axis = arrays[element.array].contiguous_axis
        if axis is not None and element.lanes & (element.lanes - 1) == 0:
            forms = [linear(index) for index in element.indices]
            offsets = [form.constant for n, form in enumerate(forms) if n != axis]
            line = element.array, *offsets, *(frozenset(form.terms.items()) for form in forms)
            lines[line][forms[axis].constant] = element
    for by_place in lines.values():
        first = next(iter(by_place.values()))
        axis = arrays[first.array].contiguous_axis
        assert axis is not None
        steps = [linear(index).coefficient(ir.Lanes(first.lanes)) for index in first.indices]
        along = steps.pop(axis)
        size = columns_in_group(first.dtype.itemsize)
        is_along_row = along and all(step == 0 for step in steps)
        if (
            along
            and is_along_row
            and abs(along) <= most_interleaved(min(first.lanes, vector_bytes // first.dtype.itemsize))
        ):
            for start in sorted({at - (at - min(by_place)) % abs(along) for at in by_place}):
                run = tuple(by_place[at] for at in range(start, start + abs(along)) if at in by_place)
                yield from (_Interleaved(run, axis),) if run[1:] else ()
        elif first.lanes >= size and (
            is_along_row and abs(along) >= size if along else along == 0 and any(steps)
        ):
            yield from (Columns(run, axis) for run in _runs(by_place, size))


def _runs(by_place: Mapping[int, Load], size: int) -> Iterator[tuple[Load, ...]]:
    left = dict(by_place)
    for start in sorted(by_place):
        if all(start + n in left for n in range(size)):
            yield tuple(left.pop(start + n) for n in range(size))


def _in_registers(block: ir.Block, group: Group, number: int) -> ir.Block:
    """Load the group before its first use if that needs it, and store it after its last if it is written."""
    elements = group.elements
    registers = {
        e: ir.Register(f"{e.array}$group{number}.{n}", e.dtype, e.lanes) for n, e in enumerate(elements)
    }
    users = [n for n, node in enumerate(block) if not registers.keys().isdisjoint(_used((node,)))]
    first, stop = users[0], users[-1] + 1
    unwritten: set[Expr] = set(elements)
    needs_loading = False
    for node in block[first:stop]:
        targets = node.targets if isinstance(node, ir.Assign) else ()
        values = node.values if isinstance(node, ir.Assign) else _used((node,))
        reads = loads(*values, *(index for target in targets for index in target.children))
        needs_loading |= not unwritten.isdisjoint(reads)
        unwritten -= set(targets)

    def rule(node: ir.Stmt) -> ir.Block:
        is_hint = isinstance(node, ir.Prefetch)
        return (node if is_hint else ir.map_own_expressions(node, lambda e: replace_nodes(e, registers)),)

    vectors = tuple(registers.values())
    before = (ir.Assign(vectors, tuple(group.loaded())),) if needs_loading else ()
    after = () if unwritten else (group.stored(vectors),)
    return *block[:first], *before, *ir.rewrite_nodes(block[first:stop], rule), *after, *block[stop:]


def _used(block: ir.Block) -> list[Load]:
    return loads(
        *(
            e
            for node in ir.nodes(block)
            if not isinstance(node, ir.Prefetch)
            for e in ir.own_expressions(node)
        )
    )


def _run_from(element: Load, lane: int, axis: int, length: int) -> Load:
    """The adjacent elements that begin with one lane of a vector."""
    indices = [replace_nodes(index, {ir.Lanes(element.lanes): const(lane)}) for index in element.indices]
    indices[axis] += ir.Lanes(length)
    return element.with_children(tuple(map(simplify, indices)))


def _joined(vectors: Sequence[Expr]) -> Expr:
    """A power of two of vectors, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    halves = _joined(vectors[: len(vectors) // 2]), _joined(vectors[len(vectors) // 2 :])
    return ir.Shuffle(halves, tuple(range(2 * halves[0].lanes)))


def _transposed(vectors: Sequence[Expr]) -> list[Expr]:
    """With n vectors, transposes each n x n square of lanes: log n rounds of the perfect shuffle do that."""
    size, lanes, half = len(vectors), vectors[0].lanes, len(vectors) // 2
    zips = [
        tuple(side + at + n for at in range(start, lanes, size) for n in range(half) for side in (0, lanes))
        for start in (0, half)
    ]
    result = list(vectors)
    for _ in range(size.bit_length() - 1):
        result = [ir.Shuffle((result[n], result[n + half]), chosen) for n in range(half) for chosen in zips]
    return result
