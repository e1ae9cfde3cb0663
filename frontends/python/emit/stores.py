"""Assignments to arrays. As in NumPy, the whole right-hand side is read before anything is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.frontends.blocks import Region
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.selections import compacted
from polyopt.frontends.python.emit.shapes import broadcast_to
from polyopt.frontends.python.values.digits import is_regrouped
from polyopt.frontends.python.values.python_numbers import stored
from polyopt.frontends.python.values.tensors import Tensor, Value, addressing, axis, memory, tensor, typed
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    FALSE,
    ZERO,
    Expr,
    Load,
    Select,
    Slot,
    Var,
    all_of,
    fill,
    loads,
    may_fault,
    op,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import IN, OUT


@dataclass(frozen=True)
class Pending:
    """An array that takes statements of its own, such as a matrix product, and has no memory yet.

    `write(target, "")` computes it into a view. One that `is_sum` also takes "add" or "sub", to update one.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    reads: frozenset[str]
    write: Callable[[Tensor, str], None]
    is_sum: bool = False
    parts: tuple[Tensor, ...] = ()  # if it is these, one after another along the first axis


def computed(out: Emitter, value: Value, users_name: str = "") -> Value:
    """The value, computed into a temporary if it is pending or a selection."""
    if not isinstance(value, Pending):
        return compacted(out, value, users_name)
    result = out.allocate(users_name or value.name, value.dtype, value.shape, bool(users_name))
    out.orders.note(result)
    value.write(result, "")
    return result if result.shape else result.read()


def writes_directly(out: Emitter, target: Tensor, value: Value, update: str = "") -> bool:
    """Compute a pending value straight into its target, if that gives the same result."""
    if not isinstance(value, Pending) or (update and not value.is_sum):
        return False
    if (value.dtype, len(value.shape)) != (target.dtype, target.rank) or is_regrouped(target.expr):
        return False
    if out.may_overlap([*value.reads, *addressing(target)], _written(target)):
        return False
    equal = [op("eq", *extents) for extents in zip(target.shape, value.shape, strict=True)]
    if not all(map(out.builder.holds, equal)):
        if out.general or FALSE in map(simplify, equal) or any(map(out.builder.is_dynamic, equal)):
            return False
        for condition in equal:
            out.builder.assume(condition)
    value.write(target, update)
    return True


def store(out: Emitter, target: Tensor, value: Value, may_repeat: bool = False) -> None:
    """`target[...] = value`. The target `may_repeat` an element if it has arrays of subscripts."""
    if not may_repeat and writes_directly(out, target, value):
        return
    if target.shape and isinstance(choice := target.expr, Select):
        source = tensor(computed(out, value))
        for holds in out.cases(choice.condition):
            side, items = (on_one_side(each, choice.condition, holds) for each in (target, source))
            store(out, side, items, may_repeat)
        return
    if target.shape and out.may_overlap(addressing(target), _written(target)):
        target = out.with_fixed_subscripts(target)
    source = tensor(items_as(target.dtype, computed(out, value)))
    source = broadcast_to(out, typed(stored(source, target.dtype), source.shape), target.shape)
    source = safe_to_read(out, source, target, may_repeat)
    with out.nest(target.shape, _starts(out, target), [target.expr, source.expr]) as position:
        out.emit([target.at(position)], [source.at(position)])


def items_as(dtype: DType, value: Value) -> Value:
    """NumPy converts the items of a tuple or a list one by one, as it would store them."""
    if not isinstance(value, tuple):
        return value
    items = (tensor(items_as(dtype, item)) for item in value)
    return tuple(typed(stored(item, dtype), item.shape) for item in items)


def on_one_side(value: Tensor, condition: Expr, holds: bool) -> Tensor:
    def choose(node: Expr) -> Expr:
        if isinstance(node, Select) and node.condition == condition:
            return node.then if holds else node.otherwise
        return node

    return replace(
        value, expr=rewrite(value.expr, choose), shape=tuple(rewrite(e, choose) for e in value.shape)
    )


def _written(target: Tensor) -> list[str]:
    return [load.array for load in memory(target.expr)]


def _starts(out: Emitter, target: Tensor) -> list[Expr]:
    """The first value of each loop, so that `A[1:] = ...` writes `A[i]` and not `A[i + 1]`."""
    starts: list[Expr] = [ZERO] * target.rank
    for form in map(linear, memory(target.expr)[0].indices):
        for n in range(target.rank):
            if form.coefficient(axis(n)) == 1 and not _slots(rest := form.without(axis(n)).expr()):
                starts[n] = rest if out.builder.is_affine(rest) else ZERO
    return starts


def _slots(expr: Expr) -> list[int]:
    return sorted(node.position for node in walk(expr) if isinstance(node, Slot))


def safe_to_read(out: Emitter, source: Tensor, target: Tensor, may_repeat: bool = False) -> Tensor:
    """The source, with whatever the loops would overwrite too early copied beforehand."""
    if not target.shape:
        return source
    clobbered = [
        read
        for read in loads(source.expr)
        if any(
            (may_repeat or read != write) and _is_clobbered(out, read, write, target.shape)
            for write in memory(target.expr)
        )
    ]
    if not clobbered:
        return source
    is_conditional = any(
        isinstance(node, Select) and not _slots(node.condition) for node in walk(source.expr)
    )
    if is_conditional or any(len(_slots(read)) == target.rank or may_fault(read) for read in clobbered):
        return out.to_temporary(source, "staged")
    copies = {read: _copy_of(out, read, target.shape) for read in clobbered}
    return replace(source, expr=replace_nodes(source.expr, copies))


def _copy_of(out: Emitter, read: Load, shape: Sequence[Expr]) -> Expr:
    """Copy a read into a temporary that has only the axes which the read depends on."""
    used = _slots(read)
    packed = fill(read, tuple(axis(used.index(n)) if n in used else ZERO for n in range(len(shape))))
    copy = out.to_temporary(typed(packed, [shape[n] for n in used]), f"{read.array}_old")
    return copy.at([axis(n) for n in used])


def _is_clobbered(out: Emitter, read: Load, write: Load, shape: Sequence[Expr]) -> bool:
    """Whether the loops over `shape` may write an element, and read it at a later position."""
    if not out.may_share(read.array, write.array):
        return False
    if read.array != write.array:
        return True
    outer = out.builder.region
    position = tuple(Var(f"axis {n}") for n in range(len(shape)))
    region = outer.extended([variable.name for variable in position])
    region = region.where(
        all_of(*(all_of(op("ge", p, ZERO), op("lt", p, e)) for p, e in zip(position, shape, strict=True)))
    )
    pairs = isl.Map.lex_lt(region.points.get_space())
    for n in range(len(outer.iterators)):
        pairs = pairs.equate(IN, n, OUT, n)
    pairs = pairs.intersect_domain(region.points).intersect_range(region.points)
    for written, wanted in zip(write.indices, read.indices, strict=True):
        if (equal := _equal_subscripts(region, fill(written, position), fill(wanted, position))) is not None:
            pairs = pairs.intersect(equal)
    return not pairs.is_empty()


def _equal_subscripts(region: Region, written: Expr, wanted: Expr) -> isl.Map | None:
    first, second = region.scope.value(written), region.scope.value(wanted)
    return None if first is None or second is None else first.eq_map(second)
