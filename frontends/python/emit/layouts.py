"""Where NumPy would keep the elements of a view, which decides whether a reshape of it is a view too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.extents import have_one_product, held, is_unit
from polyopt.frontends.python.values.digits import without_digits
from polyopt.frontends.python.values.python_numbers import unmarked
from polyopt.frontends.python.values.tensors import Tensor, axis, memory
from polyopt.model.analysis.conditions import byte_stride, dense_byte_stride
from polyopt.model.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Slot,
    Var,
    all_of,
    any_of,
    const,
    negation,
    op,
    replace_nodes,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role

_UNKNOWN_ORDER = (
    "this array has the order in memory of a transposed one, so NumPy may reshape it to a copy, and what is "
    "assigned would be lost: make it with np.empty(shape) and fill it, or call .copy() on the reshaped array"
)
_PERMUTED = (
    "the axes of {0} are permuted in memory. NumPy keeps that order in what is computed from it, which "
    "decides whether this reshape is a view: pass np.ascontiguousarray({0}), or call .copy() on the result"
)


@dataclass(frozen=True)
class Run:
    """Axes whose elements must be evenly spaced, except across a `cut`: a number of elements in a row."""

    axes: Sequence[int]
    cuts: Sequence[Expr] = ()
    is_dense: bool = False  # the elements must be adjacent too


def stays_a_view(out: Emitter, view: Tensor, runs: Sequence[Run]) -> Expr:
    """The affine condition under which all the runs hold. An optimistic pass assumes the usual answer."""
    exact = simplify(all_of(*(_holds(out, view, run) for run in runs)))
    if isinstance(exact, Const):
        return exact
    is_of_sizes, condition = out.builder.is_of_sizes(exact), _as_flag(out, exact)
    arrays = [out.builder.arrays[load.array] for load in memory(view.expr)]
    if out.general or not is_of_sizes or any(array.unit_axis is None for array in arrays):
        return condition
    is_usual = are_usually_even(out, view, runs)
    out.builder.assume(condition if is_usual else negation(condition))
    return TRUE if is_usual else FALSE


def are_usually_even(out: Emitter, view: Tensor, runs: Sequence[Run]) -> bool:
    """Whether the runs hold for arguments that have no gaps, and no extent of 1."""
    for load in memory(view.expr):
        array = out.builder.arrays[load.array]
        dense = partial(dense_byte_stride, array, shape=out.shapes.get(array.name, array.shape))
        for run in runs:
            strides = [_stride(load, n, dense) for n in run.axes]
            rows = [[stride, view.shape[n]] for stride, n in zip(strides, run.axes, strict=True)]
            rows += [[const(view.dtype.itemsize)]] * run.is_dense
            if not all(have_one_product(out, [s], row) for s, row in zip(strides, rows[1:], strict=False)):
                return False
    return True


def is_in_memory_order(out: Emitter, view: Tensor) -> Expr:
    """The affine condition that row-major order goes forwards through memory."""
    axes = [(_actual_stride(out, view.expr, n), op("le", e, ONE)) for n, e in enumerate(view.shape)]
    pairs = combinations([*axes, (ZERO, FALSE)], 2)
    holds = all_of(*(any_of(op("ge", a, b), is_short, is_other) for (a, is_short), (b, is_other) in pairs))
    return _as_flag(out, simplify(holds))


def _as_flag(out: Emitter, condition: Expr) -> Expr:
    flag = select(condition, ONE, ZERO)
    return simplify(
        op("eq", out.builder.opaque(flag) if out.builder.is_of_sizes(flag) else held(out, flag), ONE)
    )


def _holds(out: Emitter, view: Tensor, run: Run) -> Expr:
    """As in NumPy, an axis of one element has no stride to speak of."""
    extents = [view.shape[n] for n in run.axes]
    strides = [_actual_stride(out, view.expr, n) for n in run.axes]

    def conditions() -> Iterator[Expr]:
        for a, b in combinations(range(len(extents) + run.is_dense), 2):
            row = [const(view.dtype.itemsize)] if b == len(extents) else [strides[b], extents[b]]
            if not have_one_product(out, [strides[a]], row):
                yield any_of(
                    op("eq", strides[a], math.prod(row, start=ONE)),
                    *(is_unit(extent) for extent in (extents[a], *extents[b : b + 1])),
                    *(negation(is_unit(extent)) for extent in extents[a + 1 : b]),
                    *(op("eq", math.prod(extents[b:], start=ONE), cut) for cut in run.cuts),
                )

    return any_of(all_of(*conditions()), *(op("eq", extent, ZERO) for extent in extents))


def _actual_stride(out: Emitter, view: Expr, number: int) -> Expr:
    if isinstance(view, Select):
        return select(view.condition, *(_actual_stride(out, side, number) for side in view.children[1:]))
    (load,) = memory(view)
    return _stride(load, number, partial(_own_stride, out, out.builder.arrays[load.array]))


def _own_stride(out: Emitter, array: Array, number: int) -> Expr:
    if array.role is not Role.ARGUMENT:
        if array.name in out.orders.transposed:
            raise SourceError(_UNKNOWN_ORDER)
        if models := out.orders.models.get(array.name):
            is_plain = any_of(*(_has_falling_strides(out, model) for model in models))
            out.require(_as_flag(out, simplify(is_plain)), _PERMUTED.format(models[0].name))
        return dense_byte_stride(array, number, out.shapes.get(array.name, array.shape))
    builder, stride = out.builder, byte_stride(array, number)
    name = next((name for name, value in builder.derived.items() if value == stride), None)
    if name is None:
        name = builder.size(builder.fresh(f"{array.name}_stride{number}")).name
        builder.derived[name] = stride
    return Var(name)


def _has_falling_strides(out: Emitter, argument: Array) -> Expr:
    """Whether NumPy gives C's order to what is computed from it. An axis that does not move has no say."""
    shape = out.shapes.get(argument.name, argument.shape)
    axes = [(op("abs", _own_stride(out, argument, n)), op("le", e, ONE)) for n, e in enumerate(shape)]
    pairs = combinations(axes, 2)
    return all_of(*(any_of(op("ge", a, b), op("eq", a, ZERO), one, other) for (a, one), (b, other) in pairs))


def _stride(view: Load, number: int, own: Callable[[int], Expr]) -> Expr:
    """In bytes, along an axis of the view. `own` gives those of the array."""
    steps = enumerate(steps_along(view, number))
    return simplify(sum((step * own(n) for n, step in steps if step != ZERO), ZERO))


def steps_along(view: Load, number: int) -> tuple[Expr, ...]:
    """How far each subscript moves from a view's first element to the next along one of its axes."""

    def step(index: Expr) -> Expr:
        # Where the view begins does not matter.
        corner = {node: ZERO for node in walk(index) if isinstance(node, Slot | Checked)}
        index = without_digits(index, Expr.__eq__)
        first, second = (simplify(replace_nodes(index, {**corner, axis(number): at})) for at in (ZERO, ONE))
        return simplify(with_total_divisions(second - first))

    return tuple(step(index) if axis(number) in walk(index) else ZERO for index in view.indices)


def with_total_divisions(index: Expr) -> Expr:
    """An empty array may have rows of no elements."""

    def rule(node: Expr) -> Expr:
        match node:
            case Op("floordiv" | "mod" as name, (position, length)) if not isinstance(length, Const):
                return ZERO if position == ZERO else op(name, position, op("max", length, ONE))
        return node

    return rewrite(unmarked(index), rule)
