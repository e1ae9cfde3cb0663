"""Chooses how `contract` lays out a product: the way its vectors run, its register tile and its blocks.

Each candidate gets an estimate in cycles, for a core that does two multiply-adds and two loads in each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from polyopt.schedule.contract.blocks import Blocking
from polyopt.schedule.contract.products import Factor, Product
from polyopt.target import Target

LINE = 64  # bytes
LATENCY = 4  # of a multiply-add
TALLEST_TILE, WIDEST_TILE = 14, 8  # rows and vectors
OVERLAPPED = 64  # multiply-adds
MOST_POINTERS = 7
MOST_UNROLLED = 100  # multiply-adds
WAYS, PAGE = 8, 4096  # rows that are whole pages apart share a set of the first cache
# Cycles: to start a short loop, a tile or a block; to bring a line from the second cache, from beyond it or
# from another core;
# to copy a vector, to transpose one, and to move one element by itself.
LOOP, TILE, BLOCK = 2, 20, 300
NEAR, FAR, SHARING = 2.5, 4, 100
COPY, TRANSPOSE, SINGLE = 1.5, 6, 3
RUN = 2  # lines that are wasted, or waited for, at the ends of a run of memory


@dataclass(frozen=True)
class Chooser:
    product: Product
    stores: Mapping[str, int]  # the result's strides
    target: Target
    cores: int
    _orders: dict[object, str] = field(default_factory=dict)

    def best(self) -> Blocking:
        tiles = sorted(((self._tile_cycles(each), each) for each in self._tiles()), key=lambda pair: pair[0])
        best, least = tiles[0][1], math.inf
        tried: dict[object, int] = {}
        for bound, blocking in tiles:
            if bound / self.cores > least:
                break
            family = blocking.columns, blocking.row, blocking.unfolded
            tried[family] = tried.get(family, 0) + 1
            if tried[family] <= 4:
                cycles, cut = self._cut(blocking)
                best, least = (cut, cycles) if cycles < least else (best, least)
        return best

    def _tiles(self) -> Iterator[Blocking]:
        product, lanes = self.product, self.target.lanes(self.product.target.dtype.itemsize)
        whole = product.extents
        free = sorted(
            (i for i in product.kept if i not in product.phases), key=lambda i: -self.stores.get(i, 0)
        )
        sides = {index: tuple(index in factor.strides for factor in product.factors) for index in free}
        for last in free:
            alike = [index for index in free[: free.index(last) + 1] if sides[index] == sides[last]]
            taps = tuple(f.windows[last].tap for f in product.factors if last in f.windows)
            for columns in (tuple(alike[n:]) for n in range(len(alike))):
                others = [
                    index for index in free[::-1] if index not in columns and sides[index] != sides[last]
                ]
                for unfolded in dict.fromkeys(((), taps if columns[1:] else ())):
                    for row in [*others, None] if others else [*(i for i in free if i not in columns), None]:
                        plain = Blocking(product, row, 1, columns, 1, lanes, whole, unfolded)
                        yield from self._shapes(plain)

    def _shapes(self, plain: Blocking) -> Iterator[Blocking]:
        """For each width, the heights that waste least of the rows and of the registers."""
        extent = plain.sizes[plain.row] if plain.row else 1
        for vectors in range(1, min(WIDEST_TILE, plain.column_tiles) + 1):
            is_shared = any(plain.has_columns(f) and plain.row not in f.strides for f in self.product.factors)
            spare = self.target.vector_registers - (vectors if is_shared and plain.row else 1) - 1
            most = min(spare // vectors, TALLEST_TILE, extent)
            even = next((n for n in range(most, 0, -1) if extent % n == 0), 1)
            heights = {even, -(-extent // -(-extent // most)), -(-most // 2)} if most else ()
            yield from (replace(plain, height=height, vectors=vectors) for height in sorted(heights))

    def _cut(self, blocking: Blocking) -> tuple[float, Blocking]:
        """Makes the blocks smaller, one index at a time, and keeps the best on the way."""
        best = current = self._cycles(blocking), blocking
        worse = 0
        while worse < 3:
            smaller = [each for index in current[1].sizes for each in self._smaller(current[1], index)]
            if not smaller:
                break
            current = min(((self._cycles(each), each) for each in smaller), key=lambda pair: pair[0])
            best, worse = (current, 0) if current[0] < best[0] else (best, worse + 1)
        return best

    def _smaller(self, blocking: Blocking, index: str) -> Iterator[Blocking]:
        size, extent = blocking.sizes[index], self.product.extents[index]
        unit = blocking.height if index == blocking.row else 1
        unit = blocking.width if (index,) == blocking.columns else unit
        unit = blocking.lanes if index in self.product.summed and size > 2 * blocking.lanes else unit
        count = -(-extent // size)
        wanted = (-(-extent // (n * unit)) * unit for n in (2 * count, count + self.cores))
        for new in dict.fromkeys(wanted) if index not in self.product.phases | self.product.taps else ():
            if new < size:
                yield replace(blocking, sizes={**blocking.sizes, index: new})

    def _tile_cycles(self, blocking: Blocking) -> float:
        """For the sums of one slice of a block, if all that they read were in the first cache."""
        product, count = self.product, blocking.height * blocking.vectors
        reads = 0.0
        for factor in product.factors:
            across = blocking.vectors if blocking.has_columns(factor) else 1
            is_unaligned = blocking.columns[-1] in blocking.windows(factor)
            is_unaligned |= blocking.has_columns(factor) and not blocking.is_packed(factor)
            reads += across * (blocking.height if blocking.row in factor.strides else 1) * (1 + is_unaligned)
        if blocking.row and product.extents[blocking.row] % blocking.height:
            reads += 2 * max(blocking.height - MOST_POINTERS, 0)  # each row is clamped, and has an address
        # The chains of a short sum overlap with those of the next tile.
        latency = LATENCY / (2 if self._terms(blocking) * count < OVERLAPPED else 1)
        term = max(count / 2, reads / 2, latency) + reads / 16 + 0.25
        return self._tile_count(blocking) * (self._terms(blocking) * term + count + TILE)

    def _terms(self, blocking: Blocking) -> int:
        return math.prod(blocking.sizes[index] for index in self.product.summed)

    def _tile_count(self, blocking: Blocking) -> int:
        others = (blocking.padded(index) for index in self.product.kept if index not in blocking.columns)
        return math.prod(others) // blocking.height * blocking.column_tiles

    def _cycles(self, blocking: Blocking) -> float:
        product, itemsize = self.product, self.product.target.dtype.itemsize
        sums, packing, held = self._tile_cycles(blocking), 0.0, 0
        for factor in product.factors:
            cycles, size = self._operand(blocking, factor)
            packing += cycles
            held += size if blocking.is_packed(factor) else 0
            sums = max(sums, self._streaming(blocking, factor, size))
        slices = math.prod(product.extents[index] / blocking.sizes[index] for index in product.summed)
        tiles = self._tile_count(blocking) if slices > 1 else blocking.column_tiles
        partial = tiles * blocking.height * blocking.width * itemsize
        sums += partial / LINE * 2 * NEAR if slices > 1 else 0
        # Copies that outgrow their share of the second cache are fetched again for each tile.
        crowding = max((held + partial) / (self.target.l2_bytes * 0.3) - 1, 0)
        near = 0.03 * min(held / self.target.l1_bytes, 1) if self._terms(blocking) < 64 else 0
        each = ((sums + packing + BLOCK) * slices + self._storing(blocking)) * (1 + crowding / 8 + near)
        count = math.prod(map(blocking.count, product.kept))
        shares = math.prod(product.extents[index] / blocking.sizes[index] for index in product.kept)
        # A core may be late or slow, so smaller blocks even out better than whole turns say.
        turns = (shares / self.cores + 3 * -(-count // self.cores)) / 4 + 0.1 * (self.cores > 1)
        return turns * each

    def _fetching(
        self, strides: Mapping[str, int], spans: Mapping[str, int], itemsize: int, waste: int = RUN
    ) -> float:
        """The cycles to bring a box of an array from afar. Each run of memory takes a while to start."""
        run, runs = 1, 1
        for index in sorted(spans, key=strides.__getitem__):
            if runs == 1 and strides[index] <= max(run, LINE // itemsize):
                run += (spans[index] - 1) * strides[index]
            else:
                runs *= spans[index]
        return runs * (run * itemsize / LINE + waste) * FAR

    def _operand(self, blocking: Blocking, factor: Factor) -> tuple[float, int]:
        """The cycles that a slice takes to fetch and copy a factor, and the bytes of what its tiles read."""
        lines, lanes, itemsize = blocking.packed_lines(factor), blocking.lanes, factor.value.dtype.itemsize
        fetching = self._fetching(factor.strides, {i: blocking.sizes[i] for i in factor.strides}, itemsize)
        if blocking.has_columns(factor):
            inner, size = blocking.columns[-1], lines * blocking.packed_line(factor)
            runs = lines * math.prod(blocking.span(factor, index) for index in blocking.columns[:-1])
        else:
            inner, size = min(factor.strides, key=factor.strides.__getitem__), lines
            runs = size // blocking.span(factor, inner)
        if not blocking.is_packed(factor):
            # The sums hide the wait, unless they take strides that the hardware does not foresee.
            along = (
                0 if blocking.has_columns(factor) else factor.strides.get(self._innermost_sum(blocking), 0)
            )
            return fetching * (2 if along * itemsize >= PAGE // 2 else 0.5), size * itemsize
        span, step = blocking.span(factor, inner), factor.strides.get(inner, 0)
        width = min(lanes, 1 << span.bit_length() - 1)
        each = (
            -(-span // width) * (COPY * max(step, 1) if step <= 4 else TRANSPOSE * len(blocking.columns))
            + LOOP
        )
        clearing = 0 if blocking.is_in_panels(factor) else size / lanes
        is_used_once = blocking.is_in_panels(factor) and factor.strides.keys() >= set(self.product.kept)
        if is_used_once and size * itemsize > self.target.l1_bytes * 0.7:
            clearing += size * itemsize / LINE * 2 * NEAR  # no long sums hide the writes to the second cache
        return fetching + runs * each + clearing, size * itemsize

    def _streaming(self, blocking: Blocking, factor: Factor, size: int) -> float:
        """The cycles in which the second cache can supply the tiles of a slice with a factor."""
        itemsize, terms = factor.value.dtype.itemsize, self._tile_count(blocking) * self._terms(blocking)
        if blocking.has_columns(factor) and not blocking.is_packed(factor):
            return 0
        if blocking.has_columns(factor):
            vectors = blocking.vectors * (blocking.height if blocking.row in factor.strides else 1)
            lines = vectors * self.target.vector_bytes / LINE
            for index, window in blocking.windows(factor).items():
                if index == blocking.row:
                    lines *= window.reach(blocking.height) / (blocking.height * window.taps)
                elif index == blocking.columns[-1]:
                    is_shared = self._innermost_sum(blocking) in self.product.taps
                    lines = (lines + 1) * (window.step / window.taps if is_shared else 1)
            return terms * lines * NEAR if size > self.target.l1_bytes * 0.7 else 0
        step = factor.strides.get(blocking.row or "", 0) * itemsize
        ways = WAYS * (1 if step % PAGE == 0 else 2)
        if step and step % (PAGE // 2) == 0 and blocking.height > ways and not blocking.is_packed(factor):
            return terms * blocking.height * NEAR
        along = factor.strides.get(self._innermost_sum(blocking), 0) * itemsize
        lines = min(blocking.height, blocking.height * step / LINE + 1)
        return terms * max(lines * NEAR, 3 * FAR) if along >= LINE else 0

    def _innermost_sum(self, blocking: Blocking) -> str:
        key = blocking.columns, blocking.unfolded
        if key not in self._orders:
            self._orders[key] = order_of_sums(blocking)[0][-1]
        return self._orders[key]

    def _storing(self, blocking: Blocking) -> float:
        inner, sizes = blocking.columns[-1], {index: blocking.sizes[index] for index in self.stores}
        count, step, length = math.prod(sizes.values()), self.stores[inner], sizes[inner]
        fetching = self._fetching(self.stores, sizes, self.product.target.dtype.itemsize, 3 * RUN) / 2
        if any(blocking.count(i) > 1 and sizes[i] * self.stores[i] < blocking.lanes for i in sizes):
            fetching += count * SHARING / blocking.lanes  # two threads write to each line
        if step > 4:
            return fetching + count * SINGLE * (
                2 if step * self.product.target.dtype.itemsize % PAGE == 0 else 1
            )
        width = min(blocking.lanes, 1 << length.bit_length() - 1)
        return fetching + count / length * (-(-length // width) * COPY * step + LOOP)


def order_of_sums(blocking: Blocking) -> tuple[list[str], int]:
    """The summed indices, outermost first, and how many of the last to unroll."""
    product = blocking.product
    # A copy of vectors takes any order, so single elements decide; those that are read in place, first.
    guide = min(product.factors, key=lambda each: (blocking.has_columns(each), blocking.is_packed(each)))
    uneven = {name for form in product.ragged for name in form.expr().variables}
    order = sorted(product.summed, key=lambda index: (index not in uneven, -guide.strides.get(index, 0)))
    windows = [
        (index, each) for factor in product.factors for index, each in blocking.windows(factor).items()
    ]
    along = [each.tap for index, each in windows if index in blocking.columns and each.tap not in uneven]
    # The taps of a window along the columns share cache lines.
    if blocking.is_packed(guide):
        order.sort(key=along.__contains__)
    # Rows that share elements between taps would keep them in registers, of which none are free.
    rolled = uneven | {each.tap for index, each in windows if index == blocking.row}
    copies, count = blocking.height * blocking.vectors, 0
    for index in reversed(order):
        copies *= blocking.sizes[index]
        if (
            index in rolled
            or copies > MOST_UNROLLED
            or product.extents[index] > 7
            or blocking.count(index) > 1
        ):
            break
        count += 1
    return order, count
