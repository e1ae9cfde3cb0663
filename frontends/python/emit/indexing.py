"""Subscripts: integers, slices, `None`, `...` and arrays of integers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.integers import as_index, widened
from polyopt.frontends.python.emit.shapes import broadcast
from polyopt.frontends.python.emit.slices import from_the_end, sliced
from polyopt.frontends.python.values.tensors import (
    FixedList,
    Tensor,
    Value,
    axis,
    is_scalar,
    known_integer,
    lookup_table,
    tensor,
)
from polyopt.frontends.python.values.unions import one_of_many
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    ONE,
    ZERO,
    Checked,
    Const,
    Expr,
    Failure,
    Load,
    Op,
    Select,
    Var,
    all_of,
    const,
    guarded,
    loads,
    op,
    rewrite,
    walk,
)
from polyopt.model.linear import linear, simplify
from polyopt.model.program import VARYING

_MOST_AFFINE_NODES = 32


class Flat(Tensor):
    """`array.flat`. A slice of it can be assigned to, but reading one gives a copy."""


def subscripted(out: Emitter, base: Tensor, key: Value) -> Tensor:
    """`base[key]`. It is a view if `base` is one, even for a single element, unless the key has an array."""
    if not base.is_array:
        raise SourceError("a scalar cannot be subscripted")
    items = expanded_key(key, base.rank)
    arrays = [n for n, item in enumerate(items) if is_index_array(item)]
    gathered = dict(zip(arrays, broadcast(out, [items[n] for n in arrays]), strict=True)) if arrays else {}
    gather_at = _gather_position(key, items) if arrays else 0
    gather_shape = gathered[arrays[0]].shape if arrays else ()
    is_element = not arrays and not any(item is None or isinstance(item, slice) for item in items)
    indices: list[Expr] = []
    shape: list[Expr] = []
    for n, item in enumerate(items):
        if item is None:
            shape.append(ONE)
        elif isinstance(item, slice):
            start, step, length = sliced(out, item, base.shape[len(indices)])
            position = axis(len(shape) + (len(gather_shape) if len(shape) >= gather_at else 0))
            indices.append(start + position * step)
            shape.append(length)
        elif n in gathered:
            index = gathered[n].at([axis(gather_at + m) for m in range(len(gather_shape))])
            index = widened(out, index)
            is_inside = _stays_inside(out, gathered[n], base.shape[len(indices)])
            indices.append(index if is_inside else _checked(out, base, len(indices), index))
        else:
            indices.append(_position(out, base, len(indices), as_index(out, item, "a subscript"), is_element))
    shape[gather_at:gather_at] = gather_shape
    result = base.viewed(indices, shape)
    if not base.is_view and any(isinstance(index, Checked) for index in indices):
        result = _with_unused_tested(out, base, indices, result)
    return result.read() if arrays else result


def _with_unused_tested(out: Emitter, base: Tensor, indices: list[Expr], result: Tensor) -> Tensor:
    """An array with no memory, such as `np.ones(n)`, may not use its subscripts. They must be in range."""
    used = set(walk(base.expr))
    tests = (
        all_of(op("ge", index.index, ZERO - index.extent), op("lt", index.index, index.extent))
        for n, index in enumerate(indices)
        if isinstance(index, Checked) and axis(n) not in used
    )
    failure = Failure("subscript", "a subscript is out of bounds", out.location)
    return replace(result, expr=guarded(result.expr, all_of(*tests), failure))


def _stays_inside(out: Emitter, indices: Tensor, extent: Expr) -> bool:
    """Whether they are affine, as those from `np.arange` are, and need no test."""
    if indices.dtype is not INDEX or indices.reads or indices.expr.size > _MOST_AFFINE_NODES:
        return False
    with out.nest(indices.shape) as position:
        index = simplify(indices.at(position))
        is_plain = not any(isinstance(node, Select) for node in walk(index)) and out.builder.is_affine(index)
        return is_plain and out.try_assume(all_of(op("ge", index, ZERO), op("lt", index, extent)))


def is_index_array(item: Value) -> bool:
    if not isinstance(item, tuple) and not (isinstance(item, Tensor) and item.shape):
        return False
    if tensor(item).dtype is BOOL:
        raise SourceError("a mask cannot be combined with these subscripts: use np.nonzero(mask)")
    if not tensor(item).dtype.is_integer:
        raise SourceError("an array that is used as a subscript must hold integers")
    return True


def _gather_position(key: Value, items: list[Value]) -> int:
    """NumPy puts the axes of index arrays where they stand if they are adjacent, and otherwise first."""

    def integers(among: Value) -> list[int]:
        return [
            n for n, item in enumerate(among) if not (item is None or item is ... or isinstance(item, slice))
        ]

    written = integers(key_parts(key))
    return integers(items)[0] if written[-1] - written[0] < len(written) else 0


def key_parts(key: Value) -> tuple[Value, ...]:
    """A list is one array of subscripts, where a tuple has a subscript for each axis."""
    return key if isinstance(key, tuple) and not isinstance(key, FixedList) else (key,)


def expanded_key(key: Value, rank: int) -> list[Value]:
    """The key with one item for each axis, besides any `None`."""
    items = [item.read() if isinstance(item, Tensor) else item for item in key_parts(key)]
    given = sum(item is not None and item is not ... for item in items)
    if given > rank:
        raise SourceError(f"too many subscripts: {given} for an array of {rank} dimension{'s' * (rank != 1)}")
    ellipses = [n for n, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise SourceError("a subscript can have only one `...`")
    at = ellipses[0] if ellipses else len(items)
    return items[:at] + [slice(None)] * (rank - given) + items[at + 1 :]


def _checked(out: Emitter, base: Tensor, number: int, index: Expr) -> Expr:
    return Checked(index, base.shape[number], True, _array_name(base), out.location)


def _array_name(base: Tensor) -> str:
    return next((load.array for load in loads(base.expr)), "a constant")


def _is_whole_axis(out: Emitter, base: Tensor, number: int) -> bool:
    """Whether the axis is one of an array's own, so that the array's bounds are its bounds."""
    if not (base.is_view and isinstance(base.expr, Load)):
        return False
    extents = out.builder.arrays[base.expr.array].shape
    return (axis(number), base.shape[number]) in zip(base.expr.indices, extents, strict=True)


def _position(out: Emitter, base: Tensor, number: int, written: Expr, is_element: bool = True) -> Expr:
    """Where an integer subscript points, counting a negative one from the end.

    An element's bounds are tested with its access. A row may never be accessed, so it is tested here.
    """
    builder, extent = out.builder, base.shape[number]
    _assume_one_period(out, written)
    index = builder.affine(rewrite(written, _as_parity), out.location)
    if index is None:
        return _checked(out, base, number, written)
    is_forward = op("ge", index, ZERO)
    # The body that holds it tests a subscript that data moves.
    stays_plain = builder.holds(is_forward) or builder.is_dynamic(index) or out.is_likely(is_forward)
    is_whole = is_element and _is_whole_axis(out, base, number)
    if stays_plain and is_whole:
        return index
    in_range = all_of(op("ge", index + extent, ZERO), op("lt", index, extent))
    is_unbounded = any(VARYING in builder.arrays[name].shape for name in base.reads)
    if not builder.depends_on_data and not is_unbounded:
        if not is_whole or not builder.holds(op("ge", index + extent, ZERO)):
            out.require(in_range, f"a subscript of {_array_name(base)} is out of bounds", "subscript")
    elif not out.try_assume(in_range):
        return _checked(out, base, number, index)
    return index if out.try_assume(is_forward) else from_the_end(out, index, extent)


def _assume_one_period(out: Emitter, index: Expr) -> None:
    """`(i - k) % n` is affine if the window of `k`, a loop inside that of `i`, is no longer than the axis."""
    match index:
        case Op("mod", (value, period)) if period.variables and out.builder.is_affine(value - period):
            loops = [Var(name) for name in out.builder.region.iterators if name in value.variables]
            slides = len(loops) == 2 and all(linear(value).terms.get(loop) in (1, -1) for loop in loops)
            if slides and out.builder.holds(all_of(op("le", ZERO, loops[0]), op("lt", loops[0], period))):
                out.try_assume(all_of(op("le", -period, value), op("lt", value, period * 2)))


def _as_parity(node: Expr) -> Expr:
    """`t & 1` and `t & 1 ^ 1` as remainders, which are affine."""
    match node:
        case Op("and", (value, Const(1)) | (Const(1), value), DType.INT64):
            return value % 2
        case Op("xor", (Op("mod", (value, Const(2))), Const(1)) | (Const(1), Op("mod", (value, Const(2))))):
            return (value + 1) % 2
    return node


def element(out: Emitter, base: Value, key: Value) -> Value:
    """`base[key]` as a value, for an array or a tuple."""
    if isinstance(base, tuple):
        return _tuple_item(out, base, key)
    result = subscripted(out, tensor(base), key)
    has_ellipsis = any(item is ... for item in key_parts(key))
    if not result.shape and not has_ellipsis:
        # It may go into a condition, where each subscript must be affine or checked already.
        indices = (index for load in loads(result.expr) for index in load.indices)
        is_ready = all(isinstance(index, Checked) or out.builder.is_affine(index) for index in indices)
        return result.read() if is_ready else replace(result.read(), expr=out.resolved(result.expr))
    return result.read() if isinstance(base, Flat) else result


def _tuple_item(out: Emitter, items: tuple[Value, ...], key: Value) -> Value:
    if isinstance(key, slice):
        parts = (key.start, key.stop, key.step)
        bounds = (part if part is None else known_integer(part, "a slice of a tuple") for part in parts)
        return type(items)(items[slice(*bounds)])
    index = as_index(out, key, "the subscript of a tuple")
    if not (simplest := simplify(index)).variables and not loads(simplest):
        number = known_integer(key, "the subscript of a tuple")
        if not -len(items) <= number < len(items):
            raise SourceError(f"index {number} is out of range for a tuple of {len(items)}")
        return items[number]
    position = _position(out, Tensor(ZERO, frozenset(), (const(len(items)),)), 0, index)
    return _chosen(position, items)


def _chosen(position: Expr, items: tuple[Value, ...]) -> Value:
    """The item at a position that is known only at the call. Python numbers stay Python numbers."""
    if items and all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        return type(items[0])(_chosen(position, column) for column in zip(*items, strict=True))
    if not items or not all(map(is_scalar, items)):
        raise SourceError("only a tuple of numbers can have a subscript that is not constant")
    return one_of_many(partial(lookup_table, position), [tensor(item) for item in items])
