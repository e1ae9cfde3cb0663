"""NumPy's reductions. Each is a statement that starts the result and one that updates it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy import reductions as rules
from polyopt.frontends.numpy.axes import flat_index
from polyopt.frontends.numpy.elementwise import squared_magnitude
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import element
from polyopt.frontends.python.emit.reshapes import in_one_axis
from polyopt.frontends.python.emit.shapes import axis_number, axis_numbers, broadcast, permuted
from polyopt.frontends.python.emit.stores import Pending, computed
from polyopt.frontends.python.functions.elementwise import as_type, extremum, operate, stored_in_out
from polyopt.frontends.python.values.arithmetic import apply, truth
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    is_array,
    known_integer,
    python_number,
    tensor,
    typed,
)
from polyopt.model import definitions
from polyopt.model.analysis.summation import summation
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import ONE, ZERO, Expr, all_of, any_of, cast, op

_TEMPORARIES = {"sum": "total", "prod": "product", "max": "largest", "min": "smallest"}


def reduction(
    out: Emitter,
    kind: str,
    items: Tensor,
    reduced: Sequence[int],
    keepdims: bool = False,
    name: str = "",
    in_order: bool = False,
) -> Value:
    """The items combined along some axes, giving their own type. Python's own take them `in_order`."""
    if not in_order and (wide := rules.state_type(kind, items.dtype)) is not items.dtype:
        return rounded_to(
            out, items.dtype, reduction(out, kind, as_type(wide, items), reduced, keepdims, name)
        )
    dtype, operation = items.dtype, rules.OPERATOR_OF[kind]
    kept = [n for n in range(items.rank) if n not in reduced]

    def write(target: Tensor, update: str) -> None:
        over = [permuted(items, [*kept, *sorted(reduced)]).expr]
        with out.nest([items.shape[n] for n in kept], over=over) as outer:
            state = target.at(_interleaved(outer, [ZERO] * len(reduced), reduced) if keepdims else outer)
            if not update:
                out.emit([state], [rules.start(kind, dtype)], "init")
            extents, depth = [items.shape[n] for n in sorted(reduced)], len(out.builder.region.iterators)
            with out.nest(extents, over=over, first=len(kept)) as inner:
                item = items.at(_interleaved(outer, inner, reduced))
                value = definitions.apply(update or operation, state, item)
                if not in_order:
                    value = summation(value, out.builder.region.iterators[depth:], extents)
                out.emit([state], [value], "update")

    shape = _result_shape(items, reduced, keepdims)
    is_sum = kind == "sum" and dtype is not BOOL and not dtype.is_half
    return Pending(name or _TEMPORARIES[kind], dtype, shape, items.reads, write, is_sum)


def rounded_to(out: Emitter, dtype: DType, result: Value) -> Value:
    """What was computed in the type's `working` one, as that type."""
    return as_type(dtype, computed(out, result)) if dtype.is_half else result


def _interleaved(outer: Sequence[Expr], inner: Sequence[Expr], reduced: Sequence[int]) -> list[Expr]:
    kept_positions, reduced_positions = iter(outer), iter(inner)
    return [
        next(reduced_positions if n in reduced else kept_positions) for n in range(len(outer) + len(inner))
    ]


def _result_shape(items: Tensor, reduced: Sequence[int], keepdims: bool) -> tuple[Expr, ...]:
    return tuple(
        ONE if n in reduced else e for n, e in enumerate(items.shape) if keepdims or n not in reduced
    )


def _flag(value: Value) -> bool:
    return bool(known_integer(value, "keepdims"))


def _accumulate(
    kind: str,
    emitter: Emitter,
    /,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
) -> Value:
    items = _in_accumulator_type(kind, a, dtype)
    result = reduction(emitter, kind, items, axis_numbers(axis, items.rank), _flag(keepdims))
    return stored_in_out(emitter, result, out)


def _in_accumulator_type(kind: str, a: Value, dtype: Value) -> Tensor:
    items = tensor(a)
    return as_type(rules.accumulator_type(kind, items.dtype) if dtype is None else element_type(dtype), items)


def _require_items(out: Emitter, items: Tensor, reduced: Sequence[int], what: str) -> None:
    for n in reduced:
        out.require(op("gt", items.shape[n], ZERO), f"the {what} of an empty array is not defined")


def _extremum(
    kind: str, emitter: Emitter, /, a: Value, axis: Value = None, out: Value = None, keepdims: Value = False
) -> Value:
    items = tensor(a)
    reduced = axis_numbers(axis, items.rank)
    _require_items(emitter, items, reduced, rules.OPERATOR_OF[kind])
    return stored_in_out(emitter, reduction(emitter, kind, items, reduced, _flag(keepdims)), out)


def _any_or_all(
    kind: str, out: Emitter, /, a: Value, axis: Value = None, *, keepdims: Value = False
) -> Value:
    items = as_type(BOOL, a)
    return reduction(out, kind, items, axis_numbers(axis, items.rank), _flag(keepdims), "found")


def _count(items: Tensor, reduced: Sequence[int]) -> Expr:
    return reduce(operator.mul, (items.shape[n] for n in reduced), ONE)


def _mean_type(a: Value, dtype: Value = None) -> DType:
    return rules.mean_type(tensor(a).dtype, None if dtype is None else element_type(dtype))


def _for_arithmetic(dtype: DType, a: Value) -> Tensor:
    return as_type(dtype.working, as_type(dtype, a))


def _squares(items: Tensor) -> Tensor:
    return typed(squared_magnitude(items.expr), items.shape)


def _average(out: Emitter, items: Tensor, reduced: Sequence[int], keepdims: bool, count: Expr) -> Tensor:
    total = computed(out, reduction(out, "sum", items, reduced, keepdims))
    return typed(op("div", total.expr, cast(count, items.dtype)), total.shape)


def _mean(
    out: Emitter, /, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False
) -> Value:
    items = _for_arithmetic(result := _mean_type(a, dtype), a)
    reduced = axis_numbers(axis, items.rank)
    return rounded_to(out, result, _average(out, items, reduced, _flag(keepdims), _count(items, reduced)))


def _variance(
    out: Emitter, /, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Value:
    return rounded_to(out, _mean_type(a), _mean_square_deviation(out, a, axis, ddof, keepdims))


def _mean_square_deviation(out: Emitter, a: Value, axis: Value, ddof: Value, keepdims: Value) -> Tensor:
    items = _for_arithmetic(_mean_type(a), a)
    reduced = axis_numbers(axis, items.rank)
    count = _count(items, reduced)
    mean = _average(out, items, reduced, True, count)
    deviation = apply(np.subtract, broadcast(out, [items, mean]))
    freedom = op("max", count - lost, ZERO) if (lost := known_integer(ddof, "ddof")) else count
    return _average(out, _squares(deviation), reduced, _flag(keepdims), freedom)


def _standard_deviation(
    out: Emitter, /, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Value:
    root = apply(np.sqrt, [_mean_square_deviation(out, a, axis, ddof, keepdims)])
    return rounded_to(out, _mean_type(a), root)


def _norm(out: Emitter, /, x: Value, *, axis: Value = None, keepdims: Value = False) -> Value:
    result = rules.norm_type(tensor(x).dtype) if tensor(x).dtype.is_half else _mean_type(x)
    squares = _squares(_for_arithmetic(result, x))
    total = reduction(out, "sum", squares, axis_numbers(axis, squares.rank), _flag(keepdims))
    return rounded_to(out, result, apply(np.sqrt, [computed(out, total)]))


def _count_nonzero(out: Emitter, /, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return _accumulate("sum", out, as_type(BOOL, a), axis, keepdims=keepdims)


def _arg_extremum(
    name: str, out: Emitter, /, a: Value, axis: Value = None, *, keepdims: Value = False
) -> Value:
    """`np.argmax` or `np.argmin`."""
    items = tensor(a)
    items = as_type(DType.UINT8, items) if items.dtype is BOOL else items
    if isinstance(axis, tuple):
        raise SourceError(f"{name} takes one axis, or None")
    reduced = axis_numbers(axis, items.rank)
    _require_items(out, items, reduced, name)
    shape = _result_shape(items, reduced, False)
    extents = [items.shape[n] for n in reduced]

    def write(target: Tensor, update: str) -> None:
        values = out.allocate("best", items.dtype, shape)
        with out.nest(shape) as outer:
            best = values.at(outer)
            at = target.at(_interleaved(outer, [ZERO] * len(reduced), reduced) if _flag(keepdims) else outer)
            out.emit([best, at], [rules.start(name.removeprefix("arg"), items.dtype), ZERO], "init")
            with out.nest(extents) as inner:
                item = items.at(_interleaved(outer, inner, reduced))
                wins = rules.selection_rule(name).wins(item, best)
                with out.builder.condition(out.resolved(wins), out.location):
                    out.emit([best, at], [item, flat_index(inner, extents)], "update")

    return Pending(name, INDEX, _result_shape(items, reduced, _flag(keepdims)), items.reads, write)


def _scan(kind: str, out: Emitter, /, a: Value, axis: Value = None, dtype: Value = None) -> Value:
    items = _in_accumulator_type(kind, a, dtype)
    items = in_one_axis(out, items) if axis is None else items
    along = axis_number(0 if axis is None else axis, items.rank)

    def write(target: Tensor, update: str) -> None:
        with out.nest(items.shape) as position:
            previous = target.at([p - 1 if n == along else p for n, p in enumerate(position)])
            with out.builder.condition(op("eq", position[along], ZERO)) as branch:
                out.emit([target.at(position)], [items.at(position)], "init")
            with out.builder.otherwise(branch):
                out.emit([target.at(position)], [rules.step(kind, previous, items.at(position))], "update")

    return Pending("running", items.dtype, items.shape, items.reads, write)


def _python_extremum(
    name: str, out: Emitter, first: Value, /, *others: Value, default: Value = None
) -> Value:
    if default is not None:
        if others or not isinstance(first, tuple):
            raise SourceError(f"{name} takes a default only for a list or a tuple: test len() first")
        if not first:
            return default
    if others or isinstance(first, tuple):
        return extremum(name, out, (first, *others) if others else first)
    items = _vector(first, name)
    _require_items(out, items, [0], name)
    state = out.to_temporary(tensor(element(out, items, 0)), "largest" if name == "max" else "smallest")
    with out.nest(items.shape) as position:
        out.emit([state.expr], [definitions.apply(name, state.expr, items.at(position))], "update")
    return state


def _vector(value: Value, function: str) -> Tensor:
    if not (is_array(value) and value.rank == 1):
        raise SourceError(f"Python's {function} takes a tuple or a one-dimensional array: use np.{function}")
    return tensor(value)


def _python_sum(out: Emitter, iterable: Value, /, start: Value = 0) -> Value:
    add = partial(operate, out, operator.add, np.add)
    if isinstance(iterable, tuple):
        return reduce(lambda total, item: add([total, item]), iterable, start)
    items = tensor(iterable)
    if not items.shape:
        raise SourceError("a scalar cannot be summed")
    total = reduction(out, "sum", as_type(INDEX, items) if items.dtype is BOOL else items, [0], in_order=True)
    return total if type(start) is int and start == 0 else add([start, computed(out, total)])


def _python_any_or_all(name: str, out: Emitter, iterable: Value, /) -> Value:
    if isinstance(iterable, tuple):
        return python_number((any_of if name == "any" else all_of)(*map(truth, iterable)))
    found = _any_or_all("max" if name == "any" else "min", out, _vector(iterable, name))
    return python_number(computed(out, found).expr)


def _python_product(out: Emitter, iterable: Value, /) -> Value:
    if isinstance(iterable, tuple):
        return reduce(lambda total, item: operate(out, operator.mul, np.multiply, [total, item]), iterable, 1)
    items = _vector(iterable, "prod")
    return reduction(out, "prod", as_type(INDEX, items) if items.dtype is BOOL else items, [0], in_order=True)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.sum: partial(_accumulate, "sum"),
    np.prod: partial(_accumulate, "prod"),
    **dict.fromkeys((np.max, np.amax), partial(_extremum, "max")),
    **dict.fromkeys((np.min, np.amin), partial(_extremum, "min")),
    np.any: partial(_any_or_all, "max"),
    np.all: partial(_any_or_all, "min"),
    np.mean: _mean,
    np.var: _variance,
    np.std: _standard_deviation,
    np.linalg.norm: _norm,
    np.count_nonzero: _count_nonzero,
    np.argmax: partial(_arg_extremum, "argmax"),
    np.argmin: partial(_arg_extremum, "argmin"),
    np.cumsum: partial(_scan, "sum"),
    np.cumprod: partial(_scan, "prod"),
    max: partial(_python_extremum, "max"),
    min: partial(_python_extremum, "min"),
    sum: _python_sum,
    any: partial(_python_any_or_all, "any"),
    all: partial(_python_any_or_all, "all"),
    math.prod: _python_product,
}
