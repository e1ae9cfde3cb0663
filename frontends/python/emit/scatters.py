"""Assignments through masks and arrays of subscripts. Nothing that a mask selects is compacted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import expanded_key, is_index_array, key_parts, subscripted
from polyopt.frontends.python.emit.selections import Selection, compacted, is_mask
from polyopt.frontends.python.emit.shapes import broadcast_to, permuted, same_extent, with_unit_axes
from polyopt.frontends.python.emit.stores import computed, items_as, safe_to_read, store
from polyopt.frontends.python.values.python_numbers import PythonCast, coerced
from polyopt.frontends.python.values.tensors import Tensor, Value, axes, is_scalar, memory, tensor, typed
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, TRUE, ZERO, any_of, cast, const, op, select


@dataclass(frozen=True)
class Scatter:
    """The elements of `view` at which `mask` holds. The mask's axes are the view's first.

    NumPy has one axis for them, at `position`. With `may_repeat`, the view can have an element many times.
    """

    view: Tensor
    mask: Tensor | None = None
    position: int = 0
    may_repeat: bool = True

    @property
    def reads(self) -> frozenset[str]:
        return self.view.reads | (self.mask.reads if self.mask else frozenset())


def target(out: Emitter, base: Tensor, key: Value) -> Tensor | Scatter:
    """What `base[key] = ...` assigns to."""
    parts, mask = list(key_parts(key)), None
    first = next((part for part in parts if isinstance(part, Selection)), None)
    if first and all(is_scalar(part) or _is_position(part, first.mask) for part in parts):
        mask = _apart(out, base, first.mask)
        parts = [
            part.filled(const(0, part.values.dtype)) if isinstance(part, Selection) else part
            for part in parts
        ]
    parts = [compacted(out, part) for part in parts]
    parts = [tensor(part) if isinstance(part, tuple) else part for part in parts]
    if sum(map(is_mask, parts)) == 1 and not any(is_index_array(part) for part in parts if not is_mask(part)):
        return _masked(out, base, parts)
    if not any(map(is_index_array, parts)):
        return subscripted(out, base, tuple(parts))
    parts = [_apart(out, base, part) if isinstance(part, Tensor) else part for part in parts]
    return Scatter(replace(subscripted(out, base, tuple(parts)), is_view=True), mask)


def _is_position(part: Value, mask: Tensor) -> bool:
    if not isinstance(part, Selection):
        return False
    return part.has_mask(mask) and part.values.dtype.is_integer and not part.item_shape


def _apart(out: Emitter, base: Tensor, value: Tensor) -> Tensor:
    """A value that assignments to the base leave as it is."""
    written = [load.array for load in memory(base.expr)]
    return out.to_temporary(value, "staged") if out.may_overlap(value.reads, written) else value


def _masked(out: Emitter, base: Tensor, parts: list[Value]) -> Scatter:
    at = next(n for n, part in enumerate(parts) if is_mask(part))
    mask, marker = parts[at].read(), slice(None)
    key = (*parts[:at], *[marker] * mask.rank, *parts[at + 1 :])
    kept = [item for item in expanded_key(key, base.rank) if item is None or isinstance(item, slice)]
    first = next(n for n, item in enumerate(kept) if item is marker)
    view = subscripted(out, base, key)
    own = range(first, first + mask.rank)
    view = permuted(view, [*own, *(n for n in range(view.rank) if n not in own)])
    for extents in zip(view.shape, mask.shape, strict=False):
        same_extent(out, *extents, "a mask must have the shape of its array")
    advanced = [n for n, part in enumerate(parts) if n == at or is_scalar(part)]
    return Scatter(view, mask, first if advanced[-1] - advanced[0] < len(advanced) else 0, may_repeat=False)


def aligned(out: Emitter, scatter: Scatter, value: Value) -> Value:
    """The right-hand side with the axes of the view. It must be evaluated only under the mask."""
    view, mask = scatter.view, scatter.mask
    if mask is None:
        return computed(out, value)
    rank = view.rank - mask.rank + 1
    is_alike = isinstance(value, Selection) and value.has_mask(mask) and len(value.item_shape) == rank - 1
    if is_alike and scatter.position == 0:
        return value.values
    if is_scalar(value := computed(out, value)):
        return value
    items = tensor(value)
    items = with_unit_axes(items, range(rank - items.rank))
    items = broadcast_to(out, items, items.shape[-rank:])
    items = permuted(items, [scatter.position, *(n for n in range(rank) if n != scatter.position)])
    item = axes(view.rank)[mask.rank :]
    number = ZERO if items.shape[0] == ONE else _ordinals(out, mask, items).expr
    return items.viewed([number, *item], [*mask.shape, *items.shape[1:]]).read()


def _ordinals(out: Emitter, mask: Tensor, items: Tensor) -> Tensor:
    """For each selected element, the number of the item that it takes."""
    count, ordinals = (
        out.to_temporary(typed(ZERO), "selected").expr,
        out.allocate("ordinal", INDEX, mask.shape),
    )
    length = items.shape[0]
    is_one = op("eq", length, ONE)
    with out.nest(mask.shape, over=[mask.expr]) as position:
        values = [select(is_one, ZERO, count), count + cast(mask.at(position), INDEX)]
        out.emit([ordinals.at(position), count], values, "count")
    fits = any_of(is_one, op("eq", count, length))
    out.check(fits, "the mask selects another number of items than are assigned")
    return ordinals


def assign(out: Emitter, scatter: Scatter, value: Value) -> None:
    """The value is `aligned`. Of the items for one element, the last is kept."""
    view, mask = scatter.view, scatter.mask
    if mask is None:
        store(out, view, value, may_repeat=True)
        return
    source = tensor(items_as(view.dtype, value))
    source = typed(coerced(source, view.dtype), source.shape)
    if isinstance(source.expr, PythonCast) and not source.shape:
        source = out.to_temporary(source, "filling")  # it must fit even if the mask selects nothing
    source = broadcast_to(out, source, view.shape)
    if not scatter.may_repeat:
        store(out, view, typed(select(mask.expr, source.expr, view.expr), view.shape))
        return
    filled = typed(select(mask.expr, source.expr, const(0, view.dtype)), view.shape)
    if (staged := safe_to_read(out, filled, view, may_repeat=True)) is not filled:
        source = staged
    emit_each(out, scatter, source)


def emit_each(out: Emitter, scatter: Scatter, source: Tensor) -> None:
    """One statement, which reads each item of the source just before it stores it."""
    view, mask = scatter.view, scatter.mask
    with (
        out.nest(view.shape, over=[view.expr, source.expr]) as position,
        out.builder.condition(out.resolved(mask.at(position)) if mask else TRUE, out.location),
    ):
        out.emit([view.at(position)], [source.at(position)])
