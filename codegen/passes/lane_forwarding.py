"""Hands values from lane to lane in registers, in a loop whose vectors run along anti-diagonals.

    for j: D[lanes, j - lanes] = f(D[lanes - 1, j - lanes])      ->      for j: r = f(shuffle(r, D[-1, j]))

Such a vector takes a load or a store for each lane. But most lanes were touched a step or two before, and
many stores are overwritten as soon. All references to an array differ by constants, so a few steps can be
simulated to see which. What still goes through memory is transposed, a group of steps at a time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.loop_ranges import guarded, has_iterations, is_affine, with_values
from polyopt.codegen.passes.steady_state import GROUP
from polyopt.codegen.passes.transposes import Columns, columns_in_group
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    Expr,
    Load,
    Var,
    all_of,
    any_of,
    const,
    loads,
    may_fault,
    negation,
    op,
    replace_nodes,
    select,
)
from polyopt.model.linear import linear, simplify
from polyopt.model.program import Array
from polyopt.model.tree import LoopKind

MOST_REFERENCES = 64

Address = tuple[int, ...]
Source = tuple[int, int]  # an access by its number, and how many steps ago it was made


@dataclass(frozen=True)
class _Access:
    place: int  # of its statement in the body
    element: Load
    is_store: bool


def forward_between_lanes(function: ir.Function, backend: Backend) -> ir.Block:
    numbers = count()

    def rule(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.For) or node.kind is not LoopKind.SERIAL or node.step != 1:
            return (node,)
        trips = linear(node.stop - node.start)
        if not trips.terms or any(factor % GROUP for factor in (trips.constant, *trips.terms.values())):
            return (node,)
        body = list(_if_converted(node.body, numbers))
        assigns = [each for each in body if isinstance(each, ir.Assign)]
        streams = len(assigns) == len(body) and list(_streams(node, assigns, function.arrays, numbers))
        return _rewritten(node, assigns, streams) if streams else (node,)

    def in_block(block: ir.Block) -> ir.Block:
        """Under a mask, the lanes that are off have no elements to hand on."""
        inner = (node if ir.is_masked(node) else ir.map_blocks(node, in_block) for node in block)
        return tuple(new for node in inner for new in rule(node))

    return in_block(function.body)


def _if_converted(block: ir.Block, numbers: Iterator[int]) -> Iterator[ir.Stmt]:
    """A store that data decides writes the old value back. The model counts it as made in any case."""
    for node in block:
        is_on_data = isinstance(node, ir.If) and ir.is_masked(node) and is_data_only(node.condition)
        if not isinstance(node, ir.If) or not is_on_data or may_fault(*ir.expressions((node,))):
            yield node
            continue
        mask = ir.Register(f"$mask{next(numbers)}", BOOL, node.condition.lanes)
        sides = [list(_if_converted(side, numbers)) for side in (node.then, node.otherwise)]
        if not all(isinstance(inner, ir.Assign) for side in sides for inner in side):
            yield node
            continue
        yield ir.Assign((mask,), (node.condition,))
        for side, is_on in zip(sides, (mask, negation(mask)), strict=True):
            for inner in side:
                assert isinstance(inner, ir.Assign)
                pairs = zip(inner.values, inner.targets, strict=True)
                yield replace(inner, values=tuple(ir.Blend(is_on, new, old) for new, old in pairs))


def _streams(
    loop: ir.For, body: Sequence[ir.Assign], arrays: Mapping[str, Array], numbers: Iterator[int]
) -> Iterator[_Stream]:
    """One for each array whose references all move together, in lanes that are not adjacent."""
    found: dict[str, list[_Access]] = defaultdict(list)
    for place, assign in enumerate(body):
        subscripts = (index for target in assign.targets for index in target.children)
        stored = (target for target in assign.targets if isinstance(target, Load))
        for is_store, elements in (False, loads(*assign.values, *subscripts)), (True, stored):
            for element in elements:
                found[element.array].append(_Access(place, element, is_store))
    certain = set(ir.always_evaluated(ir.expressions(body)))
    for name, accesses in found.items():
        elements = [access.element for access in accesses]
        if len(elements) > MOST_REFERENCES or not all(e in certain and is_affine(e) for e in elements):
            continue
        forms = {tuple(frozenset(linear(index).terms.items()) for index in e.indices) for e in elements}
        first, axis = elements[0], arrays[name].contiguous_axis
        across, along = (_steps(first, atom) for atom in (ir.Lanes(first.lanes), Var(loop.variable)))
        if len(forms) > 1 or across is None or along is None or not any(across) or not any(along):
            continue
        is_written = any(access.is_store for access in accesses)
        if _along_row(across, axis) != 1 and (is_written or _along_row(across, axis) != -1):
            yield _Stream(f"{name}$lanes{next(numbers)}", loop, accesses, across, along, axis)


def _steps(element: Load, atom: Expr) -> Address | None:
    steps = [linear(index).coefficient(atom) for index in element.indices]
    return None if None in steps else tuple(step or 0 for step in steps)


def _along_row(steps: Address, axis: int | None) -> int:
    """The step along the contiguous axis, if that is the only one."""
    return 0 if axis is None or any(step for n, step in enumerate(steps) if n != axis) else steps[axis]


class _Stream:
    """The accesses to one array. Memory is read only where nothing was stored in the last `GROUP` steps."""

    def __init__(
        self,
        name: str,
        loop: ir.For,
        accesses: list[_Access],
        across: Address,
        along: Address,
        axis: int | None,
    ) -> None:
        self._name, self._loop, self.accesses, self._axis = name, loop, accesses, axis
        self._lanes = range(accesses[0].element.lanes)
        self._few = max(len(self._lanes) // 4, 1)  # lanes that are moved one by one
        self._direction = _along_row(along, axis)
        # For each load, where its lanes come from. For each store, how soon its lanes are overwritten.
        self._sources: dict[int, dict[Source, dict[int, int]]] = {}
        self._overwritten: dict[int, dict[int, int]] = defaultdict(dict)
        self._simulate(across, along)
        self._whole = [n for n in range(len(accesses)) if len(self._in_memory(n)) > self._few]
        stores = [n for n in self._whole if accesses[n].is_store]
        may_wait = len(stores) < 2 and not any(self._overwritten[n] for n in stores)
        is_across_rows = abs(self._direction) == 1 and not _along_row(across, axis)
        self._grouped = (
            self._whole if may_wait and is_across_rows and len(self._lanes).bit_count() == 1 else []
        )
        columns = min(columns_in_group(accesses[0].element.dtype.itemsize), len(self._lanes), GROUP)
        self.group = columns if self._grouped else 1

    def _simulate(self, across: Address, along: Address) -> None:
        origins = [[linear(index).constant for index in each.element.indices] for each in self.accesses]
        # The accesses that hold each element's present value, from its last store on.
        holders: dict[Address, list[tuple[int, int, int]]] = defaultdict(list)
        for age in range(GROUP, -1, -1):
            for number, access in enumerate(self.accesses):
                terms = list(zip(origins[number], across, along, strict=True))
                places = [tuple(c + lane * u - age * v for c, u, v in terms) for lane in self._lanes]
                if not access.is_store and not age:
                    self._sources[number] = self._cover([holders[place] for place in places])
                for lane, place in enumerate(places):
                    if access.is_store:
                        for other, then, its_lane in holders.pop(place, ())[:1]:
                            if self.accesses[other].is_store:
                                self._overwritten[other][its_lane] = then - age
                    holders[place].append((number, age, lane))

    def _cover(self, holders: Sequence[list[tuple[int, int, int]]]) -> dict[Source, dict[int, int]]:
        """Few vectors that hold the lanes between them, the unshuffled and the recent first."""
        wanted = [lane for lane in self._lanes if holders[lane]]
        if len(self._lanes) - len(wanted) > self._few:
            wanted = [lane for lane in wanted if self.accesses[holders[lane][0][0]].is_store]
        chosen: dict[Source, dict[int, int]] = {}
        while wanted:
            offers: dict[Source, dict[int, int]] = defaultdict(dict)
            for lane in wanted:
                for number, age, its_lane in holders[lane]:
                    offers[number, age][lane] = its_lane
            best = max(
                offers, key=lambda s: (len(offers[s]), all(a == b for a, b in offers[s].items()), -s[1])
            )
            chosen[best] = offers[best]
            wanted = [lane for lane in wanted if lane not in chosen[best]]
        return chosen

    def _in_memory(self, number: int) -> list[int]:
        """The lanes of an access that registers cannot serve."""
        if self.accesses[number].is_store:
            return [lane for lane in self._lanes if lane not in self._overwritten[number]]
        return [lane for lane in self._lanes if not any(lane in s for s in self._sources[number].values())]

    def register(self, number: int, age: int = 0) -> ir.Register:
        return ir.Register(f"{self._name}.{number}.{age}", self.accesses[0].element.dtype, len(self._lanes))

    def _column(self, number: int, step: int) -> ir.Register:
        return replace(self.register(number), name=f"{self._name}.{number}.step{step}")

    def _element(self, number: int, step: Expr, lane: int | None = None) -> Load:
        element = self.accesses[number].element
        values: dict[Expr, Expr] = {Var(self._loop.variable): step}
        values |= {} if lane is None else {ir.Lanes(element.lanes): const(lane)}
        return element.with_children(tuple(simplify(replace_nodes(i, values)) for i in element.indices))

    def _mask(self, lanes: Sequence[int]) -> Expr:
        every = ir.Lanes(len(self._lanes))
        if len(lanes) <= max(lanes) - min(lanes):
            return any_of(*(op("eq", every, const(lane)) for lane in lanes))
        return all_of(op("ge", every, const(min(lanes))), op("le", every, const(max(lanes))))

    def load(self, number: int, step: int) -> ir.Assign:
        """In step `step` of a group."""
        now, width = Var(self._loop.variable) + step, len(self._lanes)
        missing = [] if number in self._whole else self._in_memory(number)
        parts: list[tuple[Sequence[int], Expr]] = []
        if number in self._whole:
            whole = self._column(number, step) if number in self._grouped else self._element(number, now)
            parts.append((self._lanes, whole))
        for source, lanes in self._sources[number].items():
            # The other lanes keep the shift, so that the shuffle is a rotation, or shifts a scalar in.
            shift = next(own - lane for lane, own in lanes.items())
            chosen = [lanes.get(lane, (lane + shift) % width) for lane in self._lanes]
            vectors: tuple[Expr, ...] = (self.register(*source),)
            if missing and not parts:
                vectors += (self._element(number, now, missing[0]),)
                chosen[missing.pop(0)] += width
            is_same = chosen == list(self._lanes)
            parts.append((list(lanes), vectors[0] if is_same else ir.Shuffle(vectors, tuple(chosen))))
        parts += (([lane], self._element(number, now, lane)) for lane in missing)
        (_, value), *others = parts
        for which, part in others:
            value = ir.Blend(self._mask(which), part, value)
        return ir.Assign((self.register(number),), (value,))

    def store(self, number: int, step: int) -> ir.Block:
        now, vector = Var(self._loop.variable) + step, self.register(number)
        if number not in self._whole:
            return self._lanes_stored(number, 0, now, self._in_memory(number))
        target = self._column(number, step) if number in self._grouped else self._element(number, now)
        return (ir.Assign((target,), (vector,)),)

    def _lanes_stored(self, number: int, age: int, step: Expr, lanes: Sequence[int]) -> ir.Block:
        values = tuple(ir.Shuffle((self.register(number, age),), (lane,)) for lane in lanes)
        return (
            (ir.Assign(tuple(self._element(number, step, lane) for lane in lanes), values),) if lanes else ()
        )

    def transposed(self, steps: range, is_store: bool) -> Iterator[ir.Assign]:
        """The loads before a group of steps, or the stores after it."""
        for number in self._grouped:
            for first in steps[:: self.group] if self.accesses[number].is_store == is_store else ():
                assert self._axis is not None
                run = range(first, first + self.group)[:: self._direction]
                now = Var(self._loop.variable)
                columns = Columns(tuple(self._element(number, now + step) for step in run), self._axis)
                vectors = tuple(self._column(number, step) for step in run)
                yield columns.stored(vectors) if is_store else ir.Assign(vectors, tuple(columns.loaded()))

    def _uses(self) -> Iterator[tuple[int, int, int]]:
        """Each access, age and lane that a load takes."""
        for sources in self._sources.values():
            yield from ((*source, lane) for source, lanes in sources.items() for lane in lanes.values())

    def history(self) -> list[Source]:
        """The earlier vectors that stay in registers."""
        ages = [(number, age) for number, age, _ in self._uses()]
        ages += [(n, age) for n, lanes in self._overwritten.items() for age in lanes.values()]
        return sorted({(number, younger) for number, age in ages for younger in range(1, age + 1)})

    def filled(self) -> Iterator[ir.Assign]:
        """The history of the first step. Only the lanes that will be used are sure to exist."""
        for number, age in self.history():
            lanes = sorted({lane for n, older, lane in self._uses() if n == number and older >= age})
            value: Expr = const(0, self.accesses[number].element.dtype)
            if lanes:
                value = select(self._mask(lanes), self._element(number, self._loop.start - age), value)
            yield ir.Assign((self.register(number, age),), (value,))

    def flushed(self) -> Iterator[ir.Stmt]:
        """The stores that were left to steps after the last."""
        for number, age in self.history():
            if number not in self._whole:
                lanes = [lane for lane, soon in sorted(self._overwritten[number].items()) if soon >= age]
                yield from self._lanes_stored(number, age, self._loop.stop - age, lanes)


def _rewritten(loop: ir.For, body: Sequence[ir.Assign], streams: Sequence[_Stream]) -> ir.Block:
    steps = range(max(stream.group for stream in streams))
    history = [(stream, number, age) for stream in streams for number, age in stream.history()]
    aged = ir.Assign(
        tuple(stream.register(number, age) for stream, number, age in history),
        tuple(stream.register(number, age - 1) for stream, number, age in history),
    )
    new: list[ir.Stmt] = [load for stream in streams for load in stream.transposed(steps, is_store=False)]
    for step in steps:
        for place, assign in enumerate(body):
            own = [
                (s, n, access)
                for s in streams
                for n, access in enumerate(s.accesses)
                if access.place == place
            ]
            read, written = (
                {access.element: s.register(n) for s, n, access in own if access.is_store == is_store}
                for is_store in (False, True)
            )
            targets = tuple(replace_nodes(t, written if t in written else read) for t in assign.targets)
            values = tuple(replace_nodes(value, read) for value in assign.values)
            new += (s.load(n, step) for s, n, access in own if not access.is_store)
            later = {loop.variable: Var(loop.variable) + step}
            new += with_values((replace(assign, targets=targets, values=values),), later)
            new += (store for s, n, access in own if access.is_store for store in s.store(n, step))
        new += [aged] if history else []
    new += (store for stream in streams for store in stream.transposed(steps, is_store=True))
    before = (load for stream in streams for load in stream.filled())
    after = (store for stream in streams for store in stream.flushed())
    return guarded(has_iterations(loop), (*before, replace(loop, step=len(steps), body=tuple(new)), *after))
