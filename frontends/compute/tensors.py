"""Sizes, axes, inputs and computed tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.compute.nodes import (
    Axis,
    Definition,
    Read,
    Result,
    Source,
    State,
    axes_in,
    in_loop_order,
    states_in,
    walk_deep,
)
from polyopt.frontends.compute.places import here, mistake
from polyopt.frontends.compute.promotion import Typed
from polyopt.frontends.compute.values import (
    LoneSize,
    Operand,
    Value,
    checked_name,
    counted,
    describe,
    element_type,
    parts,
    typed,
    weak,
)
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Const, Expr, Slot, Var, cast, walk
from polyopt.model.linear import simplify
from polyopt.model.program import Requirement


class DefaultName(str):
    """A name that the user did not choose."""


_ARRAY, _SCALAR, _COMPUTED = map(DefaultName, "XxT")


class Tensor(Operand):
    """An input or a computed array. `T[i, j]` is an element; with no dimensions, `T` itself is one."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each fixed extent, and an expression for each other."""
        return tuple(n.value if isinstance(n, Const) else weak(n) for n in self.source.shape)

    @property
    def ndim(self) -> int:
        return len(self.source.shape)

    def __getitem__(self, subscripts: Any) -> Value:
        given = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        if len(given) != self.ndim:
            raise mistake(f"{self._rank()}, but is given {counted(len(given), 'subscript')}")
        return Value(Typed(Read(self.source, tuple(map(self._subscript, given)), here())))

    def _subscript(self, subscript: Any) -> Expr:
        if subscript is None or subscript is ... or isinstance(subscript, slice):
            raise mistake(f"{self.name} cannot be sliced: a definition reads one element at a time")
        index = typed(subscript).expr
        if not index.dtype.is_integer:
            raise mistake(f'a subscript of {self.name} is a {index.dtype}; convert it with .astype("int64")')
        return cast(index, INDEX)

    def _rank(self) -> str:
        return f"{self.name} has {counted(self.ndim, 'dimension')}"

    def as_typed(self) -> Typed:
        if self.ndim:
            raise mistake(
                f"{self._rank()}, so it needs subscripts: a definition works on one element at a time"
            )
        return self[()].as_typed()

    def __eq__(self, other: object) -> Any:
        return self is other if self.ndim and isinstance(other, Tensor) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self is not other if self.ndim and isinstance(other, Tensor) else super().__ne__(other)

    __hash__ = object.__hash__

    def __setitem__(self, subscripts: Any, value: Any) -> NoReturn:
        raise mistake(f"{self.name} cannot be assigned to; define a new tensor with po.compute")

    def __iter__(self) -> NoReturn:
        raise mistake(f"{self.name} is one tensor, so it cannot be unpacked or looped over")

    def __repr__(self) -> str:
        return f"<Tensor {self.name}: {self.dtype}[{', '.join(map(repr, self.shape))}]>"


def sizes(names: str) -> Any:
    """Symbolic sizes: `m, n = po.sizes("m n")`. Sizes of the same name are the same size."""
    if not isinstance(names, str) or not (words := names.replace(",", " ").split()):
        raise mistake('sizes takes a string of names, such as "m n"')
    found = tuple(weak(Var(checked_name(word))) for word in words)
    return found if len(found) > 1 else LoneSize(found[0].as_typed())


def placeholder(shape: Any, dtype: Any = "float32", name: str = _ARRAY) -> Tensor:
    """An input array. Its shape may mix ints, sizes and expressions of sizes."""
    return Tensor(Source(checked_name(name), element_type(dtype), extents(shape), here()))


def scalar(dtype: Any = "float32", name: str = _SCALAR) -> Tensor:
    """An input that is a single number."""
    return Tensor(Source(checked_name(name), element_type(dtype), (), here(), by_value=True))


def reduce_axis(extent: Any, name: str = "k") -> Value:
    """An axis to reduce over: `range(extent)`, or `range(lo, hi)` given a pair.

    The range may depend on other axes, as in `po.reduce_axis((0, i + 1))`.
    """
    bounds = [index_expression(bound, "the range of an axis") for bound in parts(extent)]
    if len(bounds) not in (1, 2):
        raise mistake(f"reduce_axis takes an extent or a pair (lo, hi), not {len(bounds)} values")
    return weak(Axis.new(checked_name(name), bounds[0] if len(bounds) == 2 else ZERO, bounds[-1], True))


def index_expression(value: Any, what: str) -> Expr:
    """An integer that is known before the loop that it bounds starts."""
    expr = typed(value).expr
    if any(isinstance(node, Read | Result | State | Slot) for node in walk(expr)):
        raise mistake(f"{what} cannot depend on data; use po.sizes, or a fixed range and po.where")
    if not expr.dtype.is_integer or any(node.dtype.is_inexact for node in walk(expr)):
        raise mistake(f"{what} must be computed in integers; divide with //")
    return simplify(cast(expr, INDEX))


def extents(shape: Any) -> tuple[Expr, ...]:
    found = tuple(index_expression(extent, "a shape") for extent in parts(shape))
    for extent in found:
        if axes_in(extent):
            raise mistake("a shape cannot depend on an axis")
        if isinstance(extent, Const) and extent.value < 0:
            raise mistake(f"a shape cannot have the negative extent {extent.value}")
    return found


def compute(shape: Any, function: Callable[..., Any], name: str | Sequence[str] = _COMPUTED) -> Any:
    """The tensor whose element `[i, j, ...]` is `function(i, j, ...)`; the loops take those names.

    A function that gives a tuple defines as many tensors, in one nest, and `name` may then be a tuple too.
    """
    stops = extents(shape)
    labels = _axis_names(function, len(stops))
    axes = tuple(Axis.new(label, ZERO, stop, False) for label, stop in zip(labels, stops, strict=True))
    body = function(*map(weak, axes))
    values = tuple(typed(value).expr for value in parts(body))
    names = tuple(map(checked_name, parts(name)))
    if isinstance(name, str) and len(values) > 1:
        names = tuple(f"{name}{position}" for position in range(len(values)))
    if len(names) != len(values):
        raise mistake(f"compute is given {counted(len(names), 'name')} for {counted(len(values), 'value')}")
    tensors = define(names, axes, values)
    return tensors if isinstance(body, tuple | list) else tensors[0]


def define(
    names: tuple[str, ...],
    axes: tuple[Axis, ...],
    values: tuple[Expr, ...],
    requirements: tuple[Requirement, ...] = (),
    pinned: bool = False,
) -> tuple[Tensor, ...]:
    """The tensors of a new definition. Its loops nest in the order in which the axes were made."""
    definition = Definition(names, axes, values, here(), requirements, pinned)
    _check_closed(definition)
    shape = tuple(axis.stop for axis in axes)
    return tuple(
        Tensor(Source(name, value.dtype, shape, definition.location, definition, position))
        for position, (name, value) in enumerate(zip(names, values, strict=True))
    )


def _check_closed(definition: Definition) -> None:
    name = definition.names[0]
    if states_in(*definition.values):
        raise mistake(f"{name} uses the state of a fold outside that fold's step")
    for axis in in_loop_order(axes_in(*definition.values) - set(definition.axes)):
        reads = (node for node in walk_deep(*definition.values) if isinstance(node, Read))
        location = next((read.location for read in reads if axis in axes_in(read)), definition.location)
        if not axis.reduces:
            raise SourceError(f"{name} uses the axis {axis.label} of another compute", location)
        raise SourceError(
            f"{name} uses the reduce axis {axis.label} outside any reduction over it; "
            f"reduce it, as in po.sum(..., axis={axis.label})",
            location,
        )


def default_axis_names(rank: int) -> list[str]:
    return list("ijkl"[:rank]) if rank <= 4 else [f"i{position}" for position in range(rank)]


def _axis_names(function: Callable[..., Any], rank: int) -> list[str]:
    if not callable(function):
        raise mistake(
            f"compute takes a function of the axes, such as lambda i: ..., not {describe(function)}"
        )
    try:
        signature = inspect.signature(function)
    except ValueError:
        return default_axis_names(rank)
    try:
        bound = signature.bind(*range(rank)).arguments
    except TypeError:
        taken = ", ".join(signature.parameters)
        raise mistake(
            f"the shape has {counted(rank, 'dimension')}, but the function takes ({taken})"
        ) from None
    named = [name for name, position in bound.items() if isinstance(position, int)]
    return named + ([f"i{position}" for position in range(len(named), rank)])
