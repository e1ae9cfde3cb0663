"""Which kernel stands for which function, and what a kernel can ask while it is compiled."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.values.tensors import Value, known_integer

Array = Any
Number = Any
Kernel = TypeVar("Kernel", bound=Callable[..., Value])

# By the function that each stands for, or by the name of the method.
KERNELS: dict[object, Callable[..., Value]] = {}
INTRINSICS: dict[object, Callable[..., Value]] = {}


def implements(*functions: object) -> Callable[[Kernel], Kernel]:
    """Inline the kernel for calls of these functions. A string names a method of arrays."""

    def register(kernel: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(functions, kernel))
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
