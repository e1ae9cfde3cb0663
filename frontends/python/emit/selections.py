"""`x[mask]`, kept as its values and its mask for as long as nothing needs the items side by side."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.shapes import same_extent
from polyopt.frontends.python.values.tensors import Origin, Site, Tensor, Value, is_scalar, memory, typed
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import ZERO, Checked, Expr, all_of, const, op, select


@dataclass(frozen=True)
class Selection:
    """The items of `values` where `mask` holds, in row-major order. The mask's axes are its first.

    `values` may fault where the mask does not hold, so it must be evaluated only under the mask.
    """

    values: Tensor
    mask: Tensor
    origin: Origin | None = field(default=None, compare=False)
    is_named: bool = False  # the user has a name for it, so a second one is an alias

    @property
    def stand_in(self) -> Tensor:
        """An array of the same type and rank that reads the same."""
        return replace(
            self.filled(const(0, self.values.dtype)), shape=self.values.shape[self.mask.rank - 1 :]
        )

    def most_items(self, out: Emitter) -> Expr:
        return out.let(reduce(operator.mul, self.mask.shape), "room", lambda n: op("ge", n, ZERO))

    @property
    def item_shape(self) -> tuple[Expr, ...]:
        return self.values.shape[self.mask.rank :]

    @property
    def reads(self) -> frozenset[str]:
        return self.values.reads | self.mask.reads

    def filled(self, others: Expr) -> Tensor:
        """The values, with `others` in place of those that are not selected."""
        return typed(select(self.mask.expr, self.values.expr, others), self.values.shape)

    def has_mask(self, mask: Tensor) -> bool:
        return (self.mask.expr, self.mask.shape) == (mask.expr, mask.shape)


def is_mask(key: Value) -> bool:
    return isinstance(key, Tensor) and key.dtype is BOOL and bool(key.shape)


def selected(out: Emitter, base: Tensor, mask: Tensor) -> Selection:
    """`base[mask]`."""
    if mask.rank > base.rank:
        raise SourceError(f"a mask of {mask.rank} dimensions cannot select from an array of {base.rank}")
    for extents in zip(base.shape, mask.shape, strict=False):
        same_extent(out, *extents, "a mask must have the shape of its array")
    return Selection(typed(base.expr, (*mask.shape, *base.shape[mask.rank :])), mask.read())


def under_mask(operand: Value, mask: Tensor, item_rank: int) -> Value | None:
    """An operand of an element-wise operation on a selection, as it is before anything is selected.

    That is the values of a selection by the same mask, or whatever is the same for each item. None otherwise.
    """
    if isinstance(operand, Selection):
        return operand.values if operand.has_mask(mask) and len(operand.item_shape) == item_rank else None
    is_uniform = is_scalar(operand) or (isinstance(operand, Tensor) and operand.rank <= item_rank)
    return operand if is_uniform else None


def elementwise(out: Emitter, function: Callable[[list[Value]], Value], operands: Sequence[Value]) -> Value:
    """An element-wise function of operands that may be selections. One mask gives a selection again."""
    first = next((each for each in operands if isinstance(each, Selection)), None)
    if first is None:
        return function([compacted(out, each) for each in operands])
    whole = [
        under_mask(each, first.mask, len(first.item_shape)) if _is_data(each) else each for each in operands
    ]
    if any(new is None and old is not None for new, old in zip(whole, operands, strict=True)):
        return function([compacted(out, each) for each in operands])
    return Selection(function(whole).read(), first.mask)


def _is_data(value: Value) -> bool:
    return isinstance(value, Selection | Tensor | tuple)


def named(out: Emitter, selection: Selection, site: Site, name: str) -> Value:
    """A selection for later use. As with `Emitter.defer`, an earlier pass says whether it needs memory."""
    own = (*site, "selection")  # the array that it becomes is named at `site`, and need not be copied again
    if out.needs_memory(own, selection.stand_in.expr) or site in out.facts.webs:
        return compacted(out, selection, name)
    if selection.origin is None or name:
        origin = selection.origin if selection.is_named else out.origin(own, selection.stand_in.expr)
        return replace(selection, origin=origin, is_named=bool(name))
    return selection


def has_selection(value: Value) -> bool:
    return any(map(has_selection, value)) if isinstance(value, tuple) else isinstance(value, Selection)


def compacted(out: Emitter, value: Value, name: str = "") -> Value:
    """The value, with each selection in it as an array."""
    if not has_selection(value):
        return value
    if isinstance(value, tuple):
        return type(value)(compacted(out, item) for item in value)
    if value.origin:
        out.materialise(value.origin)
    shape = (value.most_items(out), *value.item_shape)
    items = compact_into(out, value, out.allocate(name or "selected", value.values.dtype, shape, bool(name)))
    out.shapes[memory(items.expr)[0].array] = items.shape
    return items


def compact_into(out: Emitter, selection: Selection, room: Tensor) -> Tensor:
    """The part of `room` that the items fill. Selections by one mask have one variable for their length."""
    mask, values, builder = selection.mask, selection.values, out.builder
    length, time, scopes, depth = out.counts.get(mask, (None, 0, (), 0))
    is_known = (
        depth == len(out.loops) and builder.is_within(scopes) and not out.written_since(time, mask.reads)
    )
    start, count = out.time, out.to_temporary(typed(ZERO), "count").expr
    place = Checked(count, room.shape[0], False, memory(room.expr)[0].array, out.location)
    with (
        out.nest(mask.shape, over=[mask.expr, values.expr]) as position,
        builder.condition(out.resolved(mask.at(position)), out.location),
    ):
        if not selection.item_shape:
            out.emit([room.at([place]), count], [values.at(position), count + 1], "select")
        else:
            with out.nest(selection.item_shape) as inner:
                out.emit([room.at([place, *inner])], [values.at([*position, *inner])], "select")
            out.emit([count], [count + 1], "count")
    if length is None or not is_known:
        length = out.let(count, "length", lambda n: all_of(op("ge", n, ZERO), op("le", n, room.shape[0])))
        out.counts[mask] = length, start, builder.scopes, len(out.loops)
    return replace(room, shape=(length, *room.shape[1:]))
