"""Broadcasting, and the operations that rearrange axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from polyopt.errors import SourceError
from polyopt.frontends.numpy.axes import normalised_axes
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.values.digits import divides
from polyopt.frontends.python.values.tensors import Tensor, Value, axis, is_slow, known_integer, tensor
from polyopt.model.expr import ONE, ZERO, Const, Expr, Var, any_of, loads, op, select, substitute
from polyopt.model.linear import constant_value, simplify

_MISMATCH = "operands could not be broadcast together"


def _mismatch(reason: str, one: Expr, other: Expr) -> str:
    """The message, with the extents if they can be named."""
    names = [
        f"{{{e.name}}}" if isinstance(e, Var) else e.value for e in (one, other) if isinstance(e, Var | Const)
    ]
    return f"{reason}: extents {names[0]} and {names[1]}" if len(names) == 2 else reason


def same_extent(out: Emitter, one: Expr, other: Expr, reason: str) -> Expr:
    out.require(op("eq", one, other), _mismatch(reason, one, other))
    return other if isinstance(other, Const) else one


def _assumes_equal(out: Emitter, one: Expr, other: Expr) -> bool:
    """An optimistic pass assumes that two extents are equal, unless they differ by a constant."""
    if out.are_equal(one, other):
        return True
    if out.general or constant_value(one - other) is not None:
        return False
    if out.builder.is_dynamic(op("eq", one, other)):
        # Such as the last chunks of two arrays, which are as long as each other if the arrays are.
        ours, theirs = one.variables - other.variables, other.variables - one.variables
        if len(ours) == len(theirs) == 1 and ours | theirs <= {*out.builder.sizes}:
            a, b = Var(*ours), Var(*theirs)
            if out.are_equal(substitute(one, {a.name: b}), other) and _assumes_equal(out, a, b):
                return True
        out.builder.expect(op("eq", one, other))
        return False
    out.builder.assume(op("eq", one, other))
    return True


def assume_one_shape(out: Emitter, one: Tensor, other: Tensor) -> None:
    """For swapped buffers. With one shape, the even and the odd steps have the same tiles."""
    for extents in zip(one.shape, other.shape, strict=True) if one.rank == other.rank else ():
        _assumes_equal(out, *extents)


def _common_extent(out: Emitter, one: Expr, other: Expr) -> Expr:
    if ONE in (one, other):
        return other if one == ONE else one
    if _assumes_equal(out, one, other):
        return other if isinstance(other, Const) else one
    fit = any_of(op("eq", one, other), op("eq", one, ONE), op("eq", other, ONE))
    out.require(fit, _mismatch(_MISMATCH, one, other))
    common = simplify(select(op("eq", one, ONE), other, one))
    if not out.builder.is_dynamic(common) or not common.variables <= {*out.builder.lets, *out.builder.sizes}:
        return out.builder.opaque(common)
    length = out.builder.let("length", common, lambda length: op("ge", length, ZERO), out.location)
    out.builder.expect(op("eq", length, one))
    return length


def broadcast(out: Emitter, values: Sequence[Value]) -> list[Tensor]:
    """The operands of an element-wise operation, all with one shape."""
    operands = [tensor(value) for value in values]
    rank = max(operand.rank for operand in operands)
    shape = [
        reduce(lambda a, b: _common_extent(out, a, b), (x.shape[n] for x in operands if x.rank >= -n))
        for n in range(-rank, 0)
    ]
    return [_stretched(out, operand, shape, False) for operand in operands]


def broadcast_to(out: Emitter, value: Tensor, shape: Sequence[Expr]) -> Tensor:
    while value.rank > len(shape):
        same_extent(out, value.shape[0], ONE, "the value has more axes than its target")
        value = value.viewed((ZERO, *map(axis, range(value.rank - 1))), value.shape[1:])
    return _stretched(out, value, shape, True)


def _stretched(out: Emitter, value: Tensor, shape: Sequence[Expr], checks: bool) -> Tensor:
    padded = (ONE,) * (len(shape) - value.rank) + value.shape
    if any(own == ONE != wanted for own, wanted in zip(padded, shape, strict=True)):
        value = reused(out, value)
    return spread(out, value, shape, checks).read()


def spread(out: Emitter, value: Tensor, shape: Sequence[Expr], checks: bool) -> Tensor:
    """A view of the value with each axis of one element repeated. It `checks` that the other axes fit."""
    skipped = len(shape) - value.rank
    indices: list[Expr] = []
    for n, (own, wanted) in enumerate(zip(value.shape, shape[skipped:], strict=True), skipped):
        if own == ONE or _assumes_equal(out, own, wanted):
            indices.append(ZERO if own == ONE else axis(n))
            continue
        if checks:
            out.require(any_of(op("eq", own, wanted), op("eq", own, ONE)), _mismatch(_MISMATCH, own, wanted))
        if out.general and out.builder.is_of_sizes(own):
            # Not affine, on purpose: each `min` would double the pieces of the subscript in isl.
            indices.append(axis(n) * out.builder.opaque(select(op("eq", own, ONE), ZERO, ONE)))
        else:
            indices.append(op("min", axis(n), own - 1))
    return value.viewed(indices, shape)


def reused(out: Emitter, value: Tensor) -> Tensor:
    """Materialise a costly array whose elements are about to be read many times."""
    if value.rank > 1 and divides(value.expr):  # a copy needs no divisions
        return _copied_once(out, value)
    if not (value.shape and is_slow(value.expr)):
        return value
    if value.origin is None:
        return out.to_temporary(value, "shared")
    out.materialise(value.origin)
    return value


def _copied_once(out: Emitter, value: Tensor) -> Tensor:
    moving = out.orders.axes_of(loads(value.expr)[0])
    proper = [n for n in dict.fromkeys([*moving, *range(value.rank)]) if value.shape[n] != ONE]
    if len(proper) < 2:
        return value
    indices = [axis(proper.index(n)) if n in proper else ZERO for n in range(value.rank)]
    copy = out.to_temporary(value.viewed(indices, [value.shape[n] for n in proper]), "shared")
    return copy.viewed([axis(n) for n in proper], value.shape)


def shape_from(out: Emitter, spec: Value) -> tuple[Expr, ...]:
    shape = []
    for value in spec if isinstance(spec, tuple) else (spec,):
        extent = out.affine(as_index(out, value, "an extent"), "extent")
        out.require(op("ge", extent, ZERO), "negative dimensions are not allowed")
        shape.append(extent)
    return tuple(shape)


def axis_number(value: Value, rank: int) -> int:
    return axis_numbers((value,), rank)[0]


def axis_numbers(spec: Value, rank: int) -> list[int]:
    """What `axis=` selects."""
    values = spec if isinstance(spec, tuple) else (spec,)
    return normalised_axes(
        None if spec is None else (known_integer(each, "an axis") for each in values), rank
    )


def permuted(value: Tensor, order: Sequence[int]) -> Tensor:
    """Axis n of the result is axis `order[n]` of the value."""
    if len(order) != value.rank:
        raise SourceError(f"expected {value.rank} axes, not {len(order)}")
    return value.viewed([axis(order.index(n)) for n in range(value.rank)], [value.shape[n] for n in order])


def with_unit_axes(value: Tensor, added: Sequence[int]) -> Tensor:
    """The value with an axis of extent 1 at each of these positions in the result."""
    old = [n for n in range(value.rank + len(added)) if n not in added]
    shape = [value.shape[old.index(n)] if n in old else ONE for n in range(value.rank + len(added))]
    return value.viewed([axis(n) for n in old], shape)
