"""Follows the values of integer scalars through code, as expressions of the loops' variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyopt.frontends.blocks import Assign, Block, For, If, assignments
from polyopt.frontends.inductions.integers import RING, Place, chosen, congruent, in_type, is_modest
from polyopt.frontends.inductions.series import DONE, LONGEST_TRIANGLE, Counter, solved
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Expr,
    Load,
    Op,
    Var,
    const,
    is_draw,
    loads,
    may_fault,
    op,
    replace_nodes,
    substitute,
    walk,
)
from polyopt.model.linear import linear
from polyopt.model.program import Array, Role
from polyopt.model.statement import ControlKind

_MOST_NODES = 256
_UNKNOWN = Var("$unknown")


@dataclass(frozen=True)
class Known:
    """A scalar is `value`, wrapped to its type."""

    value: Expr
    is_closed: bool = False  # whether it rests on the closed form of a loop
    is_tested: bool = False  # whether overflow is an error

    def joined(self, value: Expr, others: Iterable[Known]) -> Known:
        """Another value, which was computed from this and others."""
        parts = [self, *others]
        return Known(value, any(each.is_closed for each in parts), any(each.is_tested for each in parts))


Values = dict[Load, Known]


@dataclass(frozen=True)
class Solution:
    """The scalars of a loop that have closed forms: at the top of each iteration, and after the last."""

    heads: Values
    finals: Values


def candidates(blocks: list[Block], arrays: Mapping[str, Array]) -> set[Load]:
    """The integer scalars that a loop may step by arithmetic, and reads for more than that."""
    found: set[Load] = set()
    for loop in _loops(blocks):
        steps = list(assignments(loop.body))
        pairs = (pair for step in steps for pair in zip(step.targets, step.values, strict=True))
        stepped = {target for target, _ in pairs if is_variable(target, arrays)} - found
        if stepped:
            found |= stepped.intersection(_reads(loop.body))
    return found


def is_variable(element: Load, arrays: Mapping[str, Array]) -> bool:
    return not element.indices and element.dtype.is_integer and arrays[element.array].role is Role.TEMPORARY


def _loops(blocks: Sequence[Block]) -> Iterator[For]:
    """The outermost that always run to their ends."""
    for block in blocks:
        if isinstance(block, For) and not block.header:
            yield block
        elif not isinstance(block, Assign):
            yield from _loops(block.body if isinstance(block, For) else block.then + block.otherwise)


def _reads(blocks: Sequence[Block]) -> Iterator[Load]:
    """But for those by which a scalar updates itself."""
    for block in blocks:
        if isinstance(block, Assign):
            yield from loads(*(index for target in block.targets for index in target.indices))
            for target, value in zip(block.targets, block.values, strict=True):
                yield from (element for element in loads(value) if element != target)
        elif isinstance(block, For):
            yield from _reads([block.header, *block.body] if block.header else block.body)
        else:
            yield from loads(block.data)
            yield from _reads(block.then + block.otherwise)


def arrays_written(blocks: list[Block]) -> set[str]:
    return {target.array for step in assignments(blocks) for target in step.targets}


def is_let(loop: For) -> bool:
    return bool(loop.header and loop.header.control and loop.header.control.kind is ControlKind.LET)


def despite(values: Values, written: Collection[str]) -> Values:
    """What is still known once some arrays have been written."""
    return {
        cell: known
        for cell, known in values.items()
        if cell.array not in written and not _reads_any(known.value, written)
    }


def _reads_any(expr: Expr, arrays: Collection[str]) -> bool:
    return any(element.array in arrays for element in loads(expr))


def outside(values: Values, variable: str) -> Values:
    return {cell: known for cell, known in values.items() if variable not in known.value.variables}


def after_branch(branch: If, then: Values, otherwise: Values) -> Values:
    joined: Values = {}
    if branch.affine == TRUE and branch.data == TRUE:
        return then
    for cell, known in then.items():
        if (other := otherwise.get(cell)) is None:
            continue
        if known is other:
            joined[cell] = known
        elif branch.data == TRUE or linear(known.value) == linear(other.value):
            value = chosen(branch.affine, known.value, other.value)
            if value.size <= _MOST_NODES:
                joined[cell] = known.joined(value, [other])
    return joined


class Evolution:
    """Says what code does to the known values. It changes no code."""

    def __init__(self, arrays: Mapping[str, Array], wanted: Collection[Load]) -> None:
        self._arrays, self._wanted = arrays, wanted
        self._read: set[str] = set()  # the variables in the values that have been read

    def after_step(self, step: Assign, values: Values) -> Values:
        written = {target.array for target in step.targets}
        new = {
            target: known
            for target, value in zip(step.targets, step.values, strict=True)
            if is_variable(target, self._arrays) and (known := _evaluated(value, target, values))
        }
        kept = {cell: known for cell, known in new.items() if not _reads_any(known.value, written)}
        return despite(values, written) | kept

    def after(self, blocks: Sequence[Block], values: Values, place: Place) -> Values:
        for block in blocks:
            if isinstance(block, Assign):
                self._note(block.reads, values)
                values = self.after_step(block, values)
            elif isinstance(block, If):
                self._note(loads(block.data), values)
                inside = replace(place, region=place.region.where(block.affine))
                then, otherwise = (
                    self.after(block.then, values, inside),
                    self.after(block.otherwise, values, place),
                )
                values = after_branch(block, then, otherwise)
            elif is_let(block):
                assert block.header
                self._note(block.header.reads, values)
                values = outside(self.after(block.body, values, within(place, block)), block.name)
            else:
                finals = self.solution(block, values, place, lambda cell: Known(_UNKNOWN)).finals
                values = despite(values, arrays_written([block])) | outside(finals, _UNKNOWN.name)
        return values

    def _note(self, elements: Iterable[Load], values: Values) -> None:
        self._read.update(
            name for each in elements if each in values for name in values[each].value.variables
        )

    def solution(self, loop: For, values: Values, place: Place, saved: Callable[[Load], Known]) -> Solution:
        """`saved(scalar)` stands for its value before the loop, where that is not known."""
        written = arrays_written(loop.body)
        counter = None if loop.header else Counter.of(loop)
        symbols = {
            cell: Var(f"${loop.name}${cell.array}")
            for cell in sorted(self._wanted, key=lambda cell: cell.array)
            if cell.array in written
        }
        if not counter or not symbols or any(self._arrays[a].role is Role.RESIZABLE for a in written):
            return Solution({}, {})
        self._read -= {symbol.name for symbol in symbols.values()}
        at_top = despite(values, written) | {cell: Known(symbol) for cell, symbol in symbols.items()}
        ends = self.after(loop.body, at_top, within(place, loop))
        trips = place.settled(counter.trips)
        pending = {
            cell: ends[cell]
            for cell, symbol in symbols.items()
            if cell in ends and symbol.name in self._read and not _reads_any(ends[cell].value, written)
        }
        forms: Values = {}  # in terms of DONE
        while cell := next((c for c in pending if not _waits(c, pending[c], symbols, forms)), None):
            end, symbol = pending.pop(cell), symbols[cell]
            used = [other for other in forms if symbols[other].name in end.value.variables]
            following = substitute(end.value, {symbols[other].name: forms[other].value for other in used})
            following = counter.by_number(congruent(following, cell.dtype.bits))
            is_carried = symbol.name in following.variables
            if not is_carried and any(element.indices for element in loads(following)):
                continue  # whether to load an element again or to keep it is the optimiser's choice
            form = solved(symbol, symbol, following, lambda: _is_short(place, trips))
            if form is None or form.size > _MOST_NODES or (cell.dtype is INDEX and not is_modest(form)):
                continue
            first = values.get(cell)
            self._note([cell], values)
            if first is None or _reads_any(first.value, written):
                first = saved(cell)
            form = linear(substitute(form, {symbol.name: first.value})).expr()
            forms[cell] = Known(form, True).joined(form, [end, first, *(forms[other] for other in used)])
        heads = {cell: replace(form, value=counter.by_variable(form.value)) for cell, form in forms.items()}
        finals = {cell: replace(form, value=_last(form.value, trips, place)) for cell, form in forms.items()}
        return Solution(heads, finals)


def within(place: Place, loop: For) -> Place:
    region = place.region.extended([loop.name]).where(loop.bounds)
    return replace(place, region=region, is_dynamic=place.is_dynamic or loop.header is not None)


def _waits(cell: Load, end: Known, symbols: Mapping[Load, Var], forms: Values) -> bool:
    """Whether its recurrence rests on another that has not been solved."""
    unsolved = (symbol for other, symbol in symbols.items() if other != cell and other not in forms)
    return any(symbol.name in end.value.variables for symbol in unsolved)


def _is_short(place: Place, trips: Expr) -> bool:
    return place.establishes(op("le", trips, const(LONGEST_TRIANGLE)))


def _last(form: Expr, trips: Expr, place: Place) -> Expr:
    """An element that only the loop reads may not exist if it has no iterations."""
    last = linear(place.settled(substitute(form, {DONE.name: trips}))).expr()
    if not any(element.indices for element in loads(last)):
        return last
    first = linear(substitute(form, {DONE.name: ZERO})).expr()
    return place.settled(chosen(op("gt", trips, ZERO), last, place.settled(first)))


def _evaluated(value: Expr, target: Load, values: Values) -> Known | None:
    """The value that a scalar is given, if it can be computed again later."""
    read = loads(value)
    is_update = target in read
    if value.size > _MOST_NODES or any(each.indices and not is_update for each in read) or may_fault(value):
        return None
    nodes = list(walk(value))
    if any(node.dtype.is_inexact or is_draw(node) for node in nodes):
        return None
    sources = [values[each] for each in read if each in values]
    inlined = replace_nodes(
        value, {each: in_type(values[each].value, each.dtype) for each in read if each in values}
    )
    result = congruent(inlined, target.dtype.bits)
    arithmetic = [node for node in nodes if isinstance(node, Op) and node.dtype.is_integer]
    known = Known(result, is_tested=any(type(node) is not Op for node in arithmetic)).joined(result, sources)
    # Arithmetic that wraps round must not join any that is tested.
    may_wrap = any(type(node) is Op and node.name in RING for node in arithmetic) and bool(loads(result))
    is_mixed = known.is_tested and (may_wrap or target.dtype is not INDEX)
    is_huge = result.size > _MOST_NODES or (target.dtype is INDEX and not is_modest(result))
    return None if is_mixed or is_huge else known
