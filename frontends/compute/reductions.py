"""Reductions: NumPy's, the user's own, and ordered folds. Each is an expression that holds a `Stage`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from polyopt.frontends.compute.nodes import Axis, Read, Result, Stage, State, axes_in, serials
from polyopt.frontends.compute.places import here, mistake
from polyopt.frontends.compute.promotion import Typed, common_type, convert
from polyopt.frontends.compute.values import (
    Value,
    checked_name,
    counted,
    describe,
    element_type,
    parts,
    typed,
)
from polyopt.frontends.numpy import reductions as rules
from polyopt.frontends.numpy.axes import flat_index
from polyopt.model.analysis.reductions import Key, operator_reduction, selection
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    EXTREMA,
    PREDICATES,
    ZERO,
    Const,
    Expr,
    Op,
    Rounding,
    Slot,
    Var,
    all_of,
    cast,
    const,
    fill,
    negation,
    op,
    select,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.statement import Reduction


def sum(expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Value:
    """The sum over an axis or a tuple of them, kept in `dtype`. By default integers are summed in 64 bits.

    A sum of halves is kept in float32, and rounded at its end.
    """
    return _reduce("sum", expr, axis, dtype, name)


def prod(expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Value:
    """The product over an axis or a tuple of them, with the types of `sum`."""
    return _reduce("prod", expr, axis, dtype, name)


def max(expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Value:
    """The largest item, or NaN if there is one. An empty axis is an error."""
    return _reduce("max", expr, axis, dtype, name)


def min(expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Value:
    """The smallest item, or NaN if there is one. An empty axis is an error."""
    return _reduce("min", expr, axis, dtype, name)


def argmax(expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Value:
    """The value of the axis at the first largest item or first NaN; for several axes, the flat index."""
    return _arg_extremum("argmax", expr, axis, dtype, name)


def argmin(expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Value:
    """The value of the axis at the first smallest item or first NaN; for several axes, the flat index."""
    return _arg_extremum("argmin", expr, axis, dtype, name)


def _reduce(kind: str, expr: Any, axis: Any, dtype: Any, name: str | None) -> Value:
    item = typed(expr).expr
    result = rules.accumulator_type(kind, item.dtype) if dtype is None else element_type(dtype)
    match item:
        case Rounding(Op("mul") as product) if kind == "sum" and (result is item.dtype or result.bits > 16):
            item = product if result.is_inexact else item  # as in a product of matrices, it is not rounded
        case _:
            item = cast(item, result)
    total = reduced(kind, cast(item, rules.state_type(kind, result)), _axes(axis, kind), _stage_name(name))
    return Value(Typed(cast(total, result)))


def reduced(kind: str, item: Expr, axes: tuple[Axis, ...], name: str | None = None) -> Expr:
    """The sum, prod, max or min of `item`, in its own type."""
    if not axes:
        return item
    reduction = operator_reduction(rules.OPERATOR_OF[kind], item.dtype)
    state = Slot(0, item.dtype)
    init, step = (rules.start(kind, item.dtype),), (rules.step(kind, state, item),)
    needs_items = not rules.has_identity(kind)
    return Result(
        Stage(kind, axes, (state,), init, step, name, reduction, needs_items=needs_items, location=here()), 0
    )


def stored(value: Expr, name: str) -> Expr:
    """The value as a stage of its own, so that it is computed once however often it is used."""
    return Result(Stage("value", (), (), (value,), (), name, location=here()), 0)


def _arg_extremum(kind: str, expr: Any, axis: Any, dtype: Any, name: str | None) -> Value:
    item, axes = _item(expr, dtype), _axes(axis, kind)
    best, at = Slot(0, item.dtype), Slot(1, INDEX)
    rule = rules.selection_rule(kind)
    wins = op(rule.comparison, item, best)
    if item.dtype.is_float:  # two comparisons, and the item is evaluated once
        wins = all_of(negation(op("le" if kind == "argmax" else "ge", item, best)), op("eq", best, best))
    reduction = selection(rule, (item.dtype, INDEX), 0, [Key(1, True, tuple(a.name for a in axes))])
    first, position = (axes[0].start, axes[0]) if len(axes) == 1 else (ZERO, _flat_index(axes, kind))
    stage = Stage(
        kind,
        axes,
        state=(best, at),
        init=(reduction.identity[0], first),
        step=(select(wins, item, best), select(wins, position, at)),
        name=_stage_name(name),
        reduction=reduction,
        suffixes=("_value", ""),
        needs_items=True,
        location=here(),
    )
    return Value(Typed(Result(stage, 1)))


def _flat_index(axes: Sequence[Axis], kind: str) -> Expr:
    extents = [simplify(axis.stop - axis.start) for axis in axes]
    for axis, extent in zip(axes, extents, strict=True):
        if not axes_in(extent).isdisjoint(axes):
            raise mistake(f"{kind} has no flat index: the extent of {axis.label} varies with another axis")
    return simplify(flat_index([axis - axis.start for axis in axes], extents))


def _item(expr: Any, dtype: Any) -> Expr:
    item = typed(expr).expr
    return item if dtype is None else cast(item, element_type(dtype))


def _stage_name(name: Any) -> str | None:
    return None if name is None else checked_name(name)


def _axes(axis: Any, kind: str) -> tuple[Axis, ...]:
    axes: list[Axis] = []
    for given in parts(axis) or (None,):
        found = typed(given).expr if isinstance(given, Value) else None
        if not isinstance(found, Axis):
            raise mistake(
                f"{kind} needs axis=k, where k is a po.reduce_axis or a tuple of them, not {given!r}"
            )
        if not found.reduces:
            raise mistake(
                f"{kind} cannot reduce over {found.label}, an axis of the compute; use po.reduce_axis"
            )
        if found in axes:
            raise mistake(f"{kind} is given the axis {found.label} twice")
        for earlier in axes:
            if found in axes_in(earlier):
                raise mistake(f"the range of {earlier.label} depends on {found.label}, which must come first")
        axes.append(found)
    return tuple(axes)


class Reducer:
    """A reduction of the user's own; see `reducer`."""

    def __init__(
        self,
        function: Callable[..., Any],
        identity: Any,
        finalize: Callable[..., Any] | None,
        commutative: bool,
    ) -> None:
        self._combine, self._finalize, self._commutative = function, finalize, commutative
        self._identity = tuple(map(typed, parts(identity)))
        self._is_tuple = isinstance(identity, tuple | list)

    def __call__(self, expr: Any, axis: Any = None, dtype: Any = None, name: str | None = None) -> Any:
        """Reduce an expression, or a tuple of them, over `axis`. `dtype` gives the types of the state."""
        items, axes = tuple(map(typed, parts(expr))), _axes(axis, "a reducer")
        count = len(self._identity)
        if len(items) != count:
            raise mistake(
                f"the reducer's identity has {counted(count, 'part')}, but its item has {len(items)}; "
                "where the state and the items differ, use po.fold"
            )
        guess = [Typed(cast(item.expr, _state_type(item, self._identity[n]))) for n, item in enumerate(items)]
        dtypes, merge = _settle(self._merge, guess, _given_types(dtype, count), "combine")
        identity = tuple(map(_starting_value, self._identity, dtypes))
        state = tuple(Slot(n, each) for n, each in enumerate(dtypes))
        filling = (*state, *(cast(item.expr, each) for item, each in zip(items, dtypes, strict=True)))
        step = tuple(fill(part, filling) for part in merge)
        reduction = self._reduction(identity, merge)
        stage = Stage(
            "reduce",
            axes,
            state,
            identity,
            step,
            _stage_name(name),
            reduction,
            _numbered(count),
            location=here(),
        )
        results = _results(stage, self._is_tuple)
        return results if self._finalize is None else self._finalize(results)

    def _merge(self, state: Sequence[Typed]) -> Any:
        dtypes = [part.expr.dtype for part in state] * 2
        slots = [Typed(Slot(n, dtype)) for n, dtype in enumerate(dtypes)]
        return self._combine(
            *(_packed(half, self._is_tuple) for half in (slots[: len(state)], slots[len(state) :]))
        )

    def _reduction(self, identity: tuple[Expr, ...], merge: tuple[Expr, ...]) -> Reduction | None:
        """None, which keeps the items in order, if the merge depends on more than its two states."""
        nodes = list(walk(*identity, *merge))
        if any(isinstance(node, Result) for node in walk(*merge)):
            raise mistake("a reducer's combine cannot hold a reduction; use po.fold")
        if any(isinstance(node, Var | Read | State | Result) for node in nodes):
            return None
        exact = not any(_rounds(node, self._commutative) for node in nodes)
        interleaved = merge if self._commutative else None
        return Reduction("reduction", identity, merge, self._commutative, interleaved, exact)


def _rounds(node: Expr, commutative: bool) -> bool:
    """Whether regrouping may change a bit. Another order may also choose between 0.0 and -0.0."""
    if not node.dtype.is_inexact or not node.children:
        return False
    return commutative or (isinstance(node, Op) and node.name not in EXTREMA | PREDICATES)


def reducer(
    combine: Callable[..., Any],
    identity: Any,
    finalize: Callable[..., Any] | None = None,
    commutative: bool = False,
) -> Reducer:
    """A reduction that is called like `sum`, on an expression or a tuple of them.

    `combine(state, item)` is declared associative, and `identity` neutral for it. Unless it is also
    `commutative`, only schedules that keep the order of the items are legal. `finalize(state)` gives the
    result. A part of the state that nobody reads takes no array.
    """
    if not callable(combine) or not (finalize is None or callable(finalize)):
        raise mistake("a reducer's combine and finalize must be functions")
    return Reducer(combine, identity, finalize, bool(commutative))


def fold(step: Callable[..., Any], init: Any, axis: Any = None, name: str | None = None) -> Any:
    """The state after `state = step(state)` at each point of `axis` in order, starting from `init`.

    The state is a value or a tuple. `step` may use the axis, and may subscript a tensor with the state.
    """
    if not callable(step):
        raise mistake(f"fold takes a function of the state, not {describe(step)}")
    axes, is_tuple = _axes(axis, "fold"), isinstance(init, tuple | list)
    starts = tuple(map(typed, parts(init)))
    for used in axes_in(*(start.expr for start in starts)).intersection(axes):
        raise mistake(f"the initial value of a fold cannot use its axis {used.label}")
    numbers = [next(serials) for _ in starts]

    def trace(state: Sequence[Typed]) -> Any:
        named = [Typed(State(n, part.expr.dtype), part.weak) for n, part in zip(numbers, state, strict=True)]
        return step(_packed(named, is_tuple))

    dtypes, steps = _settle(trace, starts, None, "step")
    state = tuple(State(n, dtype) for n, dtype in zip(numbers, dtypes, strict=True))
    first = tuple(map(convert, starts, dtypes))
    stage = Stage(
        "fold", axes, state, first, steps, _stage_name(name), None, _numbered(len(state)), location=here()
    )
    return _results(stage, is_tuple)


def _settle(
    trace: Callable[[Sequence[Typed]], Any], state: Sequence[Typed], fixed: Sequence[DType] | None, what: str
) -> tuple[list[DType], tuple[Expr, ...]]:
    """Widen the types of a state until a step keeps them. Gives the types and the step."""
    if fixed is not None:
        state = [Typed(Slot(n, dtype)) for n, dtype in enumerate(fixed)]
    while True:
        results = tuple(map(typed, parts(trace(state))))
        if len(results) != len(state):
            raise mistake(f"the state has {counted(len(state), 'part')}, but {what} gives {len(results)}")
        wider = [
            Typed(Slot(n, common_type(old, new)), old.weak and new.weak)
            for n, (old, new) in enumerate(zip(state, results, strict=True))
        ]
        dtypes = [part.expr.dtype for part in state]
        if fixed is not None or all(
            (new.expr.dtype, new.weak) == (old.expr.dtype, old.weak)
            for old, new in zip(state, wider, strict=True)
        ):
            return dtypes, tuple(map(convert, results, dtypes))
        state = wider


def _given_types(dtype: Any, count: int) -> list[DType] | None:
    if dtype is None:
        return None
    dtypes = list(map(element_type, dtype if isinstance(dtype, tuple | list) else [dtype] * count))
    if len(dtypes) != count:
        raise mistake(f"the state has {counted(count, 'part')}, but dtype has {len(dtypes)}")
    return dtypes


def _is_infinite(value: Typed) -> bool:
    return value.weak and isinstance(value.expr, Const) and math.isinf(value.expr.value)


def _state_type(item: Typed, identity: Typed) -> DType:
    return item.expr.dtype if _is_infinite(identity) else common_type(item, identity)


def _starting_value(identity: Typed, dtype: DType) -> Expr:
    """An infinity stands for the end of an integer type."""
    if isinstance(identity.expr, Const) and _is_infinite(identity):
        return const(dtype.lowest if identity.expr.value < 0 else dtype.highest, dtype)
    return convert(identity, dtype)


def _numbered(count: int) -> tuple[str, ...]:
    return ("",) if count == 1 else tuple(f"_{n}" for n in range(count))


def _packed(values: Sequence[Typed], is_tuple: bool) -> Any:
    return tuple(map(Value, values)) if is_tuple else Value(values[0])


def _results(stage: Stage, is_tuple: bool) -> Any:
    return _packed([Typed(Result(stage, n)) for n in range(len(stage.init))], is_tuple)
