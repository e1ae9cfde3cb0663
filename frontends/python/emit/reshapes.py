"""`reshape`: the same elements, in row-major order, under another shape.

NumPy gives a view where the strides allow it, and otherwise a copy. That shows only if the result is assigned
to, or is used after its source has changed. Until a pass finds that it is, the result is a deferred value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product as pairs

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.extents import have_one_product, held, product, unravelled
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.layouts import Run, are_usually_even, stays_a_view
from polyopt.frontends.python.emit.shapes import shape_from
from polyopt.frontends.python.emit.stores import store
from polyopt.frontends.python.values.digits import digits_of, flattened
from polyopt.frontends.python.values.tensors import Tensor, Value, axis
from polyopt.model.expr import FALSE, ONE, TRUE, ZERO, Const, Expr, const, negation, op, select
from polyopt.model.linear import simplify

RESHAPED = "reshaped"  # the last part of the site of such a deferred value
_INFERRED = const(-1)
_MISMATCH = "cannot reshape an array into a shape that has another number of elements"
_NO_VIEW = "this shape needs a copy of the array: use reshape"


@dataclass(frozen=True)
class _Group:
    """Axes of the source, and the axes of the result that hold the same elements."""

    old: Sequence[int]
    new: Sequence[int]


def reshaped(out: Emitter, value: Tensor, spec: Value, copy: bool | None = None) -> Tensor:
    """`value.reshape(spec, copy=copy)`."""
    shape = [_extent(out, each) for each in (spec if isinstance(spec, tuple) else (spec,))]
    if shape.count(_INFERRED) > 1:
        raise SourceError("only one extent of a shape can be -1")
    groups = _matched(out, value.shape, shape)
    if _splits_merged_axes(value, groups):
        value = _in_memory(out, value)
    result = _regrouped(out, value, shape, groups)
    if copy:
        return out.orders.in_row_major(result.read())
    runs = [
        Run(group.old, [product(out, (shape[n] for n in group.new[k:])) for k in range(1, len(group.new))])
        for group in groups
        if len(group.old) > 1
    ]
    return _view_or_copy(out, value, result, runs, may_copy=copy is None)


def ravelled(out: Emitter, value: Tensor) -> Tensor:
    """As `ravel`, which copies an array that has gaps even where `reshape` would not."""
    return _if_dense(out, value, in_one_axis(out, value))


def contiguous(out: Emitter, value: Tensor) -> Tensor:
    return _if_dense(out, out.orders.in_row_major(value), value)


def in_one_axis(out: Emitter, value: Tensor) -> Tensor:
    """As `.flat`, which reaches the array's own elements whatever its strides."""
    return _regrouped(out, value, [product(out, value.shape)], [_Group(_proper(value.shape), [0])])


def _if_dense(out: Emitter, value: Tensor, result: Tensor) -> Tensor:
    return _view_or_copy(out, value, result, [Run(_proper(value.shape), is_dense=True)])


def _extent(out: Emitter, value: Value) -> Expr:
    return _INFERRED if as_index(out, value, "an extent") == _INFERRED else shape_from(out, value)[0]


def _proper(shape: Sequence[Expr]) -> list[int]:
    return [n for n, extent in enumerate(shape) if extent != ONE]


def _matched(out: Emitter, old: Sequence[Expr], new: list[Expr]) -> list[_Group]:
    """The finest groups that can be told from the extents. It fills in an extent of `new` that is -1."""
    rest, groups = _Group(_proper(old), _proper(new)), []
    may_guess = not (out.general or any(map(out.builder.is_dynamic, (*old, *new))))
    for step in 1, -1:
        while found := _first_group(out, old, new, _Group(rest.old[::step], rest.new[::step]), may_guess):
            groups.append(_Group(found.old[::step], found.new[::step]))
            rest = _Group(
                [n for n in rest.old if n not in found.old], [n for n in rest.new if n not in found.new]
            )
    groups += (may_guess and _guessed(old, new, rest)) or [rest]
    if _INFERRED in new:
        for extent in new:
            if extent != _INFERRED:
                out.require(op("gt", extent, ZERO), "cannot infer an extent beside one that is 0")
    for group in groups:
        total = product(out, (old[n] for n in group.old))
        for n in (n for n in group.new if new[n] == _INFERRED):
            others = product(out, (new[k] for k in group.new if k != n))
            new[n] = held(out, simplify(total // others))
        if not have_one_product(out, (old[n] for n in group.old), (new[n] for n in group.new)):
            fits = op("eq", total, product(out, (new[n] for n in group.new)))
            if len(groups) == 1:
                out.require(fits, _MISMATCH)
            elif not may_guess:  # an empty axis in another group makes up for it
                out.require(op("eq", product(out, old), product(out, new)), _MISMATCH)
            else:
                out.builder.assume(fits)
    return groups


def _first_group(
    out: Emitter, old: Sequence[Expr], new: Sequence[Expr], rest: _Group, may_guess: bool
) -> _Group | None:
    """The fewest leading axes that have one product, if that leaves some over."""
    ours, theirs = rest.old, rest.new
    for a, b in sorted(pairs(range(1, len(ours)), range(1, len(theirs))), key=sum):
        extents = [new[n] for n in theirs[:b]]
        if _INFERRED not in extents and have_one_product(
            out, (old[n] for n in ours[:a]), extents, if_divisible=may_guess
        ):
            return _Group(ours[:a], theirs[:b])
    return None


def _guessed(old: Sequence[Expr], new: Sequence[Expr], rest: _Group) -> list[_Group]:
    """With extents that are other sizes, the intent is likely to add axes of 1 or to split off constants."""
    starts = [
        k
        for k, n in enumerate(rest.new)
        if not (k and len(rest.new) > len(rest.old) and isinstance(new[n], Const) and new[n] != _INFERRED)
    ]
    if len(starts) != len(rest.old) or len(old) == len(new):
        return []
    parts = (rest.new[a:b] for a, b in zip(starts, [*starts[1:], None], strict=False))
    groups = [_Group([n], part) for n, part in zip(rest.old, parts, strict=False)]
    for group in groups:
        wanted, own = new[group.new[0]], old[group.old[0]]
        is_other = any(wanted == old[n] != own for n in rest.old)
        if is_other or (len(group.new) == 1 and wanted != _INFERRED and isinstance(wanted, Const)):
            return []
    return groups


def _splits_merged_axes(value: Tensor, groups: Sequence[_Group]) -> bool:
    """Its loops would divide for each element, where those over the value as it is need not."""
    is_merged = any(len(g.new) > 1 and digits_of(axis(n), value.expr) for g in groups for n in g.old)
    return is_merged and bool(value.reads) and not value.is_view


def _in_memory(out: Emitter, value: Tensor) -> Tensor:
    if value.origin is None:
        return out.to_temporary(value, "flat")
    if value.origin.site and value.origin.site[-1] != RESHAPED:
        out.materialise(value.origin)
    return value


def _regrouped(out: Emitter, value: Tensor, shape: Sequence[Expr], groups: Sequence[_Group]) -> Tensor:
    indices: list[Expr] = [ZERO] * value.rank
    for group in groups:
        extents = [shape[n] for n in group.new]
        position = flattened([axis(n) for n in group.new], extents)
        total = product(out, extents) if len(group.old) > 1 else ZERO
        found = unravelled(out, position, [value.shape[n] for n in group.old], total)
        for n, index in zip(group.old, found, strict=True):
            indices[n] = index
    return value.viewed(indices, shape)


def _view_or_copy(
    out: Emitter, source: Tensor, result: Tensor, runs: Sequence[Run], may_copy: bool = True
) -> Tensor:
    """`result` is the view. NumPy makes it if the runs of `source` hold."""
    if not source.is_view or not any(run.axes for run in runs):
        return result
    site = (out.location, RESHAPED)
    if site not in out.facts.materialised and may_copy:
        # While nothing can tell it from a view, a copy is right whatever the strides.
        values, is_copied = result, (*site, "copy") in out.facts.materialised
        if is_copied:
            store(out, values := out.allocate(RESHAPED, result.dtype, result.shape), result)
        origin = out.origin(site, result.expr)
        origin.reads, origin.site_if_costly = origin.reads | values.reads, (*site, "copy")
        origin.is_cheap = is_copied or are_usually_even(out, source, runs)
        return replace(values.read(), origin=origin)
    is_view = stays_a_view(out, source, runs)
    if not may_copy:
        out.require(is_view, _NO_VIEW)
    if is_view == TRUE or not may_copy:
        return result
    copy = out.allocate(RESHAPED, result.dtype, result.shape)
    with out.builder.condition(negation(is_view), out.location):
        store(out, copy, result)
    return copy if is_view == FALSE else replace(result, expr=select(is_view, result.expr, copy.expr))
