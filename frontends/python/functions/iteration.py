"""What a `for` can run over: ranges, arrays and tuples, and `enumerate`, `zip` and `reversed` of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from polyopt.errors import SourceError
from polyopt.frontends.python import advice
from polyopt.frontends.python.emit.chunks import Bound
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import element, subscripted
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.records import Records
from polyopt.frontends.python.values.digits import Digit, Packed, digits_of, unflattened
from polyopt.frontends.python.values.tensors import (
    Container,
    Range,
    Tensor,
    Value,
    axes,
    axis,
    describe,
    python_number,
    tensor,
    typed,
)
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
    counts: int = 0  # how many of the item's first parts are the variables of its loops
    digits: tuple[Expr, ...] = ()  # what the items read, with `axis(0)` for the variable

    @property
    def count(self) -> Expr:
        """The number of items, if that is not negative."""
        span = self.stop - self.start if self.step > 0 else self.start - self.stop
        return simplify((span + (abs(self.step) - 1)) // abs(self.step))

    def ordinal(self, variable: Expr) -> Expr:
        """How many items come before the one for this value."""
        return simplify((variable - self.start if self.step > 0 else self.start - variable) // abs(self.step))

    def nth(self, ordinal: Expr) -> Value:
        variable = self.start + ordinal * self.step
        return self.item(variable if isinstance(variable, Packed | Digit) else simplify(variable))


@dataclass(frozen=True)
class _Strided:
    """The items of a range whose step is not constant."""

    start: Expr
    stop: Expr
    step: Expr

    def __call__(self, ordinal: Expr) -> Value:
        return python_number(self.start + ordinal * self.step)


def bounds_of(value: Value) -> Range | None:
    """None unless it is a range."""
    if not isinstance(value, Iteration) or value.is_iterator:
        return None
    if isinstance(item := value.item, _Strided) and (value.start, value.step) == (ZERO, 1):
        return Range(map(python_number, (item.start, item.stop, item.step)))
    is_range = item is python_number
    return Range((python_number(value.start), python_number(value.stop), value.step)) if is_range else None


def iteration(out: Emitter, value: Value) -> Iteration:
    if isinstance(value, Iteration):
        return value
    if isinstance(value, tuple) and not value:
        return Iteration(ZERO, ZERO)
    if isinstance(value, tuple):
        return Iteration(ZERO, const(len(value)), 1, lambda n: element(out, value, python_number(n)))
    if isinstance(value, Container):
        items = value.steady()
        return Iteration(ZERO, items.length, 1, lambda n: items.item(python_number(n)))
    if isinstance(value, Records) and value.positions.rank:
        rows = value.positions
        return Iteration(
            ZERO,
            rows.shape[0],
            1,
            lambda n: replace(value, positions=subscripted(out, rows, python_number(n))),
        )
    if isinstance(value, str):
        raise SourceError(advice.for_text())
    if not (isinstance(value, Tensor) and value.shape):
        raise SourceError(f"cannot loop over {describe(value)}")
    array = watched(out, value)
    return Iteration(ZERO, array.shape[0], 1, lambda at: item_at(out, array, [at]), digits=(array.expr,))


def watched(out: Emitter, value: Tensor) -> Tensor:
    """An array to loop over, which stays right whatever the loop assigns to."""
    if value.is_view:
        return out.looped_over(value)
    is_watched = value.origin is not None and value.reads <= value.origin.reads
    return value if is_watched or not value.reads else out.to_temporary(value, "items")


def item_at(out: Emitter, array: Tensor, indices: Sequence[Expr]) -> Value:
    """The indices are those of a loop over the array, so digits of its position need no test."""
    out.use(array)
    if not any(isinstance(index, Packed | Digit) for index in indices):
        return element(out, array, tuple(map(python_number, indices)))
    result = array.viewed([*indices, *axes(array.rank - len(indices))], array.shape[len(indices) :])
    return result if result.shape else replace(result.read(), expr=out.resolved(result.expr))


@contextmanager
def loops_over(
    out: Emitter, items: Iteration, names: Iterator[str], stop: Expr | None, may_break: bool, is_single: bool
) -> Iterator[Expr]:
    """The loop's variable. Unless it must be a single loop, items of flattened axes get one for each axis."""
    with ExitStack() as stack:

        def loop(end: Expr | None, start: Expr = ZERO, step: int = 1) -> Expr:
            return stack.enter_context(out.source_loop(next(names), start, end, step, may_break))

        digits = () if may_break or is_single or (items.start, items.step) != (ZERO, 1) else items.digits
        yield unflattened(axis(0), items.stop, digits, loop, out.are_equal) or loop(
            stop, items.start, items.step
        )


def range_of(out: Emitter, first: Value, stop: Value = None, step: Value = 1, /) -> Iteration:
    start, end = (
        Bound(out, as_index(out, bound, "a bound of a range")).affine(name)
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
    return Iteration(ZERO, out.let(count, "count"), 1, _Strided(start, end, stride))


def with_ranges_as_arrays(out: Emitter, value: Value) -> Value:
    if type(value) is tuple:
        return tuple(with_ranges_as_arrays(out, each) for each in value)
    if not isinstance(value, Iteration) or value.is_iterator:
        return value
    count = value.count if out.try_assume(op("ge", value.count, ZERO)) else op("max", value.count, ZERO)
    return typed(tensor(value.nth(axis(0))).expr, [count])


def _enumerate(out: Emitter, iterable: Value, start: Value = 0) -> Value:
    first = as_index(out, start, "the start of enumerate")
    if isinstance(iterable, tuple):
        return tuple((python_number(first + n), item) for n, item in enumerate(iterable))
    first = out.let(first, "start")
    inner = iteration(out, iterable)

    def item(number: Expr) -> Value:
        return python_number(number), inner.nth(number - first)

    return Iteration(
        first,
        first + inner.count,
        1,
        item,
        is_iterator=True,
        counts=not digits_of(axis(0), *inner.digits),
        digits=inner.digits,
    )


def _zip(out: Emitter, first: Value, /, *others: Value, strict: Value = False) -> Value:
    if all(isinstance(each, tuple) for each in (first, *others)) and not strict:
        return tuple(zip(first, *others, strict=False))
    parts = [iteration(out, each) for each in (first, *others)]
    counts = [part.count for part in parts]
    for other in counts[1:] if strict else ():
        equal = op("eq", op("max", counts[0], ZERO), op("max", other, ZERO))
        out.require(equal, "the arguments of zip differ in length")
    count = counts[0] if strict else simplify(reduce(lambda a, b: op("min", a, b), counts))
    digits = tuple(digit for part in parts for digit in part.digits)
    return Iteration(ZERO, count, 1, lambda n: tuple(part.nth(n) for part in parts), True, digits=digits)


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
    if isinstance(value, Container):
        return python_number(value.length)
    if isinstance(value, tuple | str | dict | set | frozenset):
        return len(value)
    raise SourceError(f"{describe(value)} has no len()")


FUNCTIONS: dict[object, Callable[..., Value]] = {
    range: range_of,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    len: _length,
}
