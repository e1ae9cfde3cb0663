"""What a `for` can run over: ranges, arrays and tuples, and `enumerate`, `zip` and `reversed` of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import element, subscripted
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.records import Records
from polyopt.frontends.python.values.tensors import Tensor, Value, describe, python_number
from polyopt.model.expr import ZERO, Const, Expr, const, op, select
from polyopt.model.linear import simplify


@dataclass(frozen=True)
class Iteration:
    """Gives `item(v)` for each v in `range(start, stop, step)`."""

    start: Expr
    stop: Expr
    step: int = 1
    item: Callable[[Expr], Value] = python_number
    is_iterator: bool = False  # Python would use it up in the first loop over it
    counts: bool = False  # the item, or its first part, is the loop's variable itself

    @property
    def count(self) -> Expr:
        """The number of items, if that is not negative."""
        span = self.stop - self.start if self.step > 0 else self.start - self.stop
        return simplify((span + (abs(self.step) - 1)) // abs(self.step))

    def ordinal(self, variable: Expr) -> Expr:
        """How many items come before the one for this value."""
        return simplify((variable - self.start if self.step > 0 else self.start - variable) // abs(self.step))

    def nth(self, ordinal: Expr) -> Value:
        return self.item(simplify(self.start + ordinal * self.step))


def iteration(out: Emitter, value: Value) -> Iteration:
    if isinstance(value, Iteration):
        return value
    if isinstance(value, tuple):
        return Iteration(ZERO, const(len(value)), 1, lambda n: element(out, value, python_number(n)))
    if isinstance(value, Records) and value.positions.rank:
        rows = value.positions
        return Iteration(
            ZERO,
            rows.shape[0],
            1,
            lambda n: replace(value, positions=subscripted(out, rows, python_number(n))),
        )
    if not (isinstance(value, Tensor) and value.shape):
        raise SourceError(f"cannot loop over {describe(value)}")
    if value.is_view:
        array = out.with_fixed_subscripts(value)
    else:
        is_watched = value.origin is not None and value.reads <= value.origin.reads
        array = value if is_watched or not value.reads else out.to_temporary(value, "items")

    def item(position: Expr) -> Value:
        out.use(array)
        return element(out, array, python_number(position))

    return Iteration(ZERO, array.shape[0], 1, item)


def range_of(out: Emitter, first: Value, stop: Value = None, step: Value = 1, /) -> Iteration:
    start, end = (
        out.affine(as_index(out, bound, "a bound of a range"), name)
        for bound, name in zip((0, first) if stop is None else (first, stop), ("start", "stop"), strict=True)
    )
    stride = out.let(as_index(out, step, "the step of a range"), "step")
    if stride == ZERO:
        raise SourceError("the step of a range cannot be zero")
    if isinstance(stride, Const):
        return Iteration(start, end, stride.value, counts=True)
    # Its items are not affine, so the loop counts them.
    if out.try_assume(op("gt", stride, ZERO)):
        count = (end - start - 1) // stride + 1
    else:
        out.require(op("ne", stride, ZERO), "the step of a range cannot be zero")
        count = select(op("gt", stride, ZERO), (end - start - 1) // stride + 1, ZERO)
        count = select(op("lt", stride, ZERO), (end - start + 1) // stride + 1, count)
    return Iteration(ZERO, out.let(count, "count"), 1, lambda n: python_number(start + n * stride))


def _enumerate(out: Emitter, iterable: Value, start: Value = 0) -> Value:
    first = as_index(out, start, "the start of enumerate")
    if isinstance(iterable, tuple):
        return tuple((python_number(first + n), item) for n, item in enumerate(iterable))
    first = out.let(first, "start")
    inner = iteration(out, iterable)

    def item(number: Expr) -> Value:
        return python_number(number), inner.nth(number - first)

    return Iteration(first, first + inner.count, 1, item, is_iterator=True, counts=True)


def _zip(out: Emitter, first: Value, /, *others: Value, strict: Value = False) -> Value:
    if all(isinstance(each, tuple) for each in (first, *others)) and not strict:
        return tuple(zip(first, *others, strict=False))
    parts = [iteration(out, each) for each in (first, *others)]
    counts = [part.count for part in parts]
    for other in counts[1:] if strict else ():
        equal = op("eq", op("max", counts[0], ZERO), op("max", other, ZERO))
        out.require(equal, "the arguments of zip differ in length")
    count = counts[0] if strict else simplify(reduce(lambda a, b: op("min", a, b), counts))
    return Iteration(ZERO, count, 1, lambda n: tuple(part.nth(n) for part in parts), is_iterator=True)


def _reversed(out: Emitter, sequence: Value, /) -> Value:
    if isinstance(sequence, tuple):
        return tuple(reversed(sequence))
    inner = iteration(out, sequence)
    last = simplify(inner.start + (inner.count - 1) * inner.step)
    stop = inner.start - 1 if inner.step > 0 else inner.start + 1
    return replace(inner, start=last, stop=stop, step=-inner.step, is_iterator=True)


def _length(out: Emitter, value: Value, /) -> Value:
    if isinstance(value, Iteration):
        return python_number(simplify(op("max", value.count, ZERO)))
    if isinstance(value, Tensor) and value.shape:
        return python_number(value.shape[0])
    if isinstance(value, tuple | str):
        return len(value)
    raise SourceError(f"{describe(value)} has no len()")


FUNCTIONS: dict[object, Callable[..., Value]] = {
    range: range_of,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    len: _length,
}
