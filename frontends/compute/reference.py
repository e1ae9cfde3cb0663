"""Evaluates definitions with NumPy, for `check` to compare against. It shares nothing with the loop nests.

The axes of a compute are broadcast against each other, and a reduction takes its items in order. Both
sides of a `where` are evaluated, so subscripts are clipped; faults are the kernel's to report.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt.frontends.compute.nodes import Axis, Read, Result, Source, Stage
from polyopt.model.dtypes import DType
from polyopt.model.expr import Cast, Const, Expr, Op, Select, Slot, Var
from polyopt.model.linear import evaluate, linear
from polyopt.model.operators import OPERATORS

_BATCH = 2**14  # items at a time
_WITHOUT_UFUNC = {
    "truncdiv": lambda x, y: (x - np.fmod(x, y)) // y,
    "real": np.real,
    "imag": np.imag,
    "complex": np.vectorize(complex, otypes=[complex]),
    "min": lambda x, y: np.where(y < x, y, x),
    "max": lambda x, y: np.where(y > x, y, x),
}


def _function(operator: str) -> Any:
    row = OPERATORS[operator]
    if row.numpy:
        return getattr(np, row.numpy[0])
    if row.math:
        return np.vectorize(getattr(math, row.math), otypes=[float])
    if row.scipy:
        return getattr(importlib.import_module("scipy.special"), row.scipy)
    return _WITHOUT_UFUNC[operator]


def fixing_extents(arguments: Sequence[Source | str]) -> Iterator[tuple[str, Source, int]]:
    """Each size that follows from an extent of an input, with that input and axis."""
    known = {each for each in arguments if isinstance(each, str)}
    extents = [(s, axis) for s in arguments if isinstance(s, Source) for axis in range(len(s.shape))]
    for _ in extents:
        for source, axis in extents:
            unknown = source.shape[axis].variables - known
            if len(unknown) == 1 and linear(source.shape[axis]).coefficient(Var(size := min(unknown))):
                known.add(size)
                yield size, source, axis


@dataclass(frozen=True)
class Reference:
    """Called as the compiled program is. `computed` is in order of definition, so pickles stay shallow."""

    computed: Sequence[Source]
    parameters: Mapping[str, Source | str]
    results: Sequence[Source]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        given = dict(zip(self.parameters, args, strict=False)) | keywords
        inputs = {source: name for name, source in self.parameters.items() if isinstance(source, Source)}
        data = {source: np.asarray(given.pop(name), source.dtype.numpy) for source, name in inputs.items()}
        sizes = {name: int(value) for name, value in given.items()}
        for size, source, axis in fixing_extents(list(self.parameters.values())):
            at_zero, at_one = (evaluate(source.shape[axis], sizes | {size: n}) for n in (0, 1))
            sizes[size] = (data[source].shape[axis] - at_zero) // (at_one - at_zero)
        with np.errstate(all="ignore"):
            for source in self.computed:
                data[source] = _Evaluator(data, sizes).tensor(source)
        results = tuple(data[source][()] for source in self.results)
        return results if len(results) > 1 else results[0]


class _Evaluator:
    def __init__(self, data: Mapping[Source, Any], sizes: Mapping[str, int]) -> None:
        self._data, self._sizes = data, sizes
        self._latest: dict[Stage, tuple[list[Any], list[Any]]] = {}  # a stage's last inputs and results

    def tensor(self, source: Source) -> Any:
        assert source.definition is not None
        shape = [evaluate(extent, self._sizes) for extent in source.shape]
        grid: dict[Expr, Any] = dict(zip(source.definition.axes, np.indices(shape, sparse=True), strict=True))
        result = np.empty(shape, source.dtype.numpy)
        if result.size:
            result[...] = self._value(source.definition.values[source.position], grid, dict(grid))
        return result

    def _value(self, expr: Expr, bound: dict[Expr, Any], known: dict[Expr, Any]) -> Any:
        if expr not in known:
            args = [self._value(child, bound, known) for child in expr.children]
            known[expr] = np.asarray(self._node(expr, args, bound), expr.dtype.numpy)
        return known[expr]

    def _node(self, expr: Expr, args: list[Any], bound: dict[Expr, Any]) -> Any:
        match expr:
            case Const(value):
                return value
            case Var(name):
                return self._sizes[name]
            case Op("pow") if expr.dtype.is_signed:
                return args[0] ** np.maximum(args[1], 0)
            case Op(name):
                return _function(name)(*args)
            case Select():
                return np.where(*args)
            case Cast():
                return _convert(args[0], expr.dtype)
            case Read(source):
                array = self._data[source]
                clipped = (np.clip(index, 0, n - 1) for index, n in zip(args, array.shape, strict=True))
                return array[tuple(clipped)] if array.size else 0
        assert isinstance(expr, Result)
        return self._results(expr.stage, bound)[expr.position]

    def _results(self, stage: Stage, bound: dict[Expr, Any]) -> list[Any]:
        inputs = [bound[free] for free in (*stage.free_axes, *stage.free_states)]
        if stage not in self._latest or list(map(id, inputs)) != list(map(id, self._latest[stage][0])):
            state = [self._value(value, bound, dict(bound)) for value in stage.init]
            match stage.step:
                case (Op(name, (Slot(), item)),) if stage.kind != "reduce":
                    state = [self._accumulated(stage, _function(name), item, state[0], bound)]
                case (_, *_):
                    state = self._stepped(stage, state, bound)
            self._latest[stage] = inputs, state
        return self._latest[stage][1]

    def _stepped(self, stage: Stage, state: list[Any], bound: dict[Expr, Any]) -> list[Any]:
        for point, active in self._points(stage.axes, bound, True, ()):
            point |= zip(stage.state, state, strict=True)
            known = dict(point)
            new = [self._value(value, point, known) for value in stage.step]
            state = [np.where(active, *pair) for pair in zip(new, state, strict=True)]
        return state

    def _accumulated(
        self, stage: Stage, ufunc: np.ufunc, item: Expr, state: Any, bound: dict[Expr, Any]
    ) -> Any:
        """As `_stepped` for one of NumPy's operators, but with a batch of items at a time."""
        assert stage.reduction is not None
        grid = np.broadcast_shapes(
            *(np.shape(bound[free]) for free in (*stage.free_axes, *stage.free_states))
        )
        batch = (max(_BATCH // max(math.prod(grid), 1), 1), *[1] * len(grid))
        identity = self._value(stage.reduction.identity[0], {}, {})
        for point, active in self._points(stage.axes, bound, True, batch):
            items = np.where(active, self._value(item, point, dict(point)), identity)
            rows = np.concatenate(
                [np.broadcast_to(state, (1, *grid)), np.broadcast_to(items, (len(active), *grid))]
            )
            state = ufunc.accumulate(rows, dtype=rows.dtype)[-1] if len(rows) > 2 else ufunc(*rows)
        return state

    def _points(
        self, axes: Sequence[Axis], bound: dict[Expr, Any], active: Any, batch: tuple[int, ...]
    ) -> Iterator[tuple[dict[Expr, Any], Any]]:
        """Each point of the axes, and which elements of the grid have it in their range.

        The last axis takes its values in arrays no larger than the shape `batch`.
        """
        start, stop = (self._value(end, bound, dict(bound)) for end in (axes[0].start, axes[0].stop))
        values: Any = np.arange(start.min(), stop.max())
        if batch and len(axes) == 1:
            values = [
                values[n : n + batch[0]].reshape(-1, *batch[1:]) for n in range(0, len(values), batch[0])
            ]
        for value in values:
            point, inside = bound | {axes[0]: np.asarray(value)}, active & (start <= value) & (value < stop)
            yield from self._points(axes[1:], point, inside, batch) if axes[1:] else [(point, inside)]


def _convert(values: Any, dtype: DType) -> Any:
    if DType.of(values.dtype).is_half:
        values = values.astype(np.float32)
    if values.dtype.kind != "f" or not dtype.is_integer:
        return values.astype(dtype.numpy)
    low, high = dtype.numpy.type(dtype.lowest), dtype.numpy.type(dtype.highest)
    inside = np.where(np.isnan(values), 0, values).astype(dtype.numpy)
    return np.where(values <= float(low), low, np.where(values >= float(high), high, inside))
