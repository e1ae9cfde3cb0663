"""Which kernel stands for which function, and what a kernel can ask while it is compiled."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.shapes import axis_numbers, broadcast, permuted, shape_from, with_unit_axes
from polyopt.frontends.python.values import arithmetic
from polyopt.frontends.python.values.tensors import (
    Value,
    describe,
    known_integer,
    python_number,
    tensor,
    typed,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ZERO, Expr, all_of, cast, op
from polyopt.model.linear import constant_value

Array = Any
Number = Any
Axis = Any
Type = Any
Kernel = TypeVar("Kernel", bound=Callable[..., Value])

# By the function that each stands for, or by the name of the method.
KERNELS: dict[object, Callable[..., Value]] = {}
EXTENSIONS: dict[object, Callable[..., Value]] = {}
INTRINSICS: dict[object, Callable[..., Value]] = {}


def implements(*functions: object) -> Callable[[Kernel], Kernel]:
    """Inline the kernel for calls of these functions. A string names a method of arrays."""

    def register(kernel: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(functions, kernel))
        return kernel

    return register


def extends(*functions: object) -> Callable[[Kernel], Kernel]:
    """Inline the kernel for calls with parameters that the front end's own versions of these lack."""

    def register(kernel: Kernel) -> Kernel:
        EXTENSIONS.update(dict.fromkeys(functions, kernel))
        return kernel

    return register


def intrinsic(handler: Callable[..., Value]) -> Callable[..., Any]:
    """A function for kernels that runs in the compiler, and is given the emitter before its arguments."""
    INTRINSICS[handler] = handler
    return handler


def is_kernel(function: Value) -> bool:
    """Whether it is a function of this package. Those that are not intrinsics are inlined."""
    return isinstance(function, FunctionType) and function.__globals__.get("__package__") == __package__


@intrinsic
def refuse(out: Emitter, reason: str) -> None:
    """Refuses the program, where `raise` would refuse only the calls that reach it."""
    raise SourceError(reason)


@intrinsic
def require_integer(out: Emitter, value: Value, what: str) -> None:
    if tensor(value).shape or not tensor(value).dtype.is_integer:
        raise SourceError(f"{what} must be an integer, not {describe(value)}: convert it with int()")


@intrinsic
def constant(out: Emitter, value: Value, what: str) -> int:
    return known_integer(value, what)


@intrinsic
def unrolled(out: Emitter, *bounds: Value) -> tuple[int, ...]:
    """A range with constant bounds, for a loop that is to be written out."""
    return tuple(range(*(known_integer(bound, "the number of repeats") for bound in bounds)))


@intrinsic
def is_tuple(out: Emitter, value: Value) -> bool:
    """Lists count as tuples."""
    return isinstance(value, tuple)


@intrinsic
def is_constant(out: Emitter, value: Value) -> bool:
    """Whether an integer is known while the kernel is compiled."""
    return constant_value(cast(tensor(value).expr, INDEX)) is not None


@intrinsic
def common_type(out: Emitter, *values: Value) -> Any:
    """As `np.result_type`, but a Python number that is known only at the call still yields to an array."""
    return arithmetic.common_type([tensor(value) for value in values]).numpy


@intrinsic
def inexact_type(out: Emitter, a: Value) -> Any:
    """What NumPy's own routines convert an array to. They do not know bfloat16 for a float."""
    dtype = arithmetic.common_type([tensor(a), tensor(1.0)])
    return (DType.FLOAT64 if dtype is DType.BFLOAT16 else dtype).numpy


@intrinsic
def working_type(out: Emitter, dtype: Value) -> Any:
    """The type in which a sum is kept: float32 for the halves."""
    return DType.of(dtype).working.numpy


@intrinsic
def is_float(out: Emitter, dtype: Value) -> bool:
    """Unlike `np.issubdtype`, it counts bfloat16."""
    return DType.of(dtype).is_float


@intrinsic
def is_inexact(out: Emitter, dtype: Value) -> bool:
    return DType.of(dtype).is_inexact


@intrinsic
def axes_of(out: Emitter, a: Value, axis: Value) -> tuple[int, ...]:
    """The axes that `axis=` selects."""
    return tuple(axis_numbers(axis, tensor(a).rank))


@intrinsic
def axes_last(out: Emitter, a: Value, axis: Value) -> Value:
    """A view with the axes that `axis=` selects at its end."""
    array = tensor(a)
    moved = axis_numbers(axis, array.rank)
    return permuted(array, [*(n for n in range(array.rank) if n not in moved), *moved])


@intrinsic
def spread(out: Emitter, a: Value, rank: int, first: int = 0, step: int = 1) -> Value:
    """A view of this rank. Its axes `first`, `first + step`, ... are those of `a`, and the rest are new."""
    own = [first % rank + n * step for n in range(tensor(a).rank)]
    return with_unit_axes(tensor(a), [n for n in range(rank) if n not in own])


@intrinsic
def broadcast_shape(out: Emitter, *shapes: Value) -> tuple[Value, ...]:
    arrays = broadcast(out, [typed(ZERO, shape_from(out, shape)) for shape in shapes])
    return tuple(map(python_number, arrays[0].shape))


@intrinsic
def opaque(out: Emitter, value: Value, stop: Value) -> Value:
    """An integer in `range(stop)`, as a parameter of the rest of the block, which is optimised on its own.

    That is far quicker than following the values of an array through every turn of the loops round it.
    """
    number, end = tensor(value).expr, tensor(stop).expr

    def is_in_range(each: Expr) -> Expr:
        return all_of(op("ge", each, ZERO), op("lt", each, end))

    assert out.builder.holds(is_in_range(number))
    return python_number(out.builder.let("first", number, is_in_range, out.location))


@intrinsic
def kept(out: Emitter, value: Value) -> Value:
    """A value that is computed here, once. A helper's variable is otherwise computed where it is used."""
    return out.to_temporary(tensor(value), "value")
