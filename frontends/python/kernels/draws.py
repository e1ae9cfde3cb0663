"""What the kernels in `distributions` are made of: uniform and normal numbers, and tests of parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from polyopt.errors import ConstantValue, SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.generators import BITS, MULTIPLIER, Generator, advanced
from polyopt.frontends.python.emit.shapes import broadcast, broadcast_to, shape_from
from polyopt.frontends.python.functions.elementwise import as_type
from polyopt.frontends.python.kernels.registry import intrinsic
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    converted,
    describe,
    is_number,
    python_number,
    tensor,
    typed,
)
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import ZERO, Const, Expr, Failure, Slot, all_of, cast, const, guarded, op, walk
from polyopt.model.linear import simplify
from polyopt.model.random_states import RandomApi

_DOUBLE = DType.FLOAT64


def _shape(out: Emitter, size: Value) -> tuple[Expr, ...]:
    return () if size is None else shape_from(out, size)


def _result(expr: Expr, shape: Sequence[Expr]) -> Value:
    """NumPy gives one number as Python's own."""
    return typed(expr, shape) if shape else python_number(expr)


def _float_type(dtype: Value) -> DType:
    if not (found := element_type(dtype)).is_float:
        raise SourceError(f"random floats are float32 or float64, not {found}")
    return found


def _fraction(bits: Expr, count: int, dtype: DType, plus: int = 0) -> Expr:
    """The first `count` bits, in [0, 1). With `plus` 1, in (0, 1]."""
    whole = cast(op("shr", bits, const(64 - count, BITS)) + plus, INDEX if count > 30 else DType.INT32)
    return cast(whole, dtype) * const(2.0**-count, dtype)


@intrinsic
def unit(out: Emitter, rng: Generator, size: Value = None, dtype: Value = np.float64) -> Value:
    """Uniform in [0, 1), at as many points as the type has there evenly spaced."""
    shape, real = _shape(out, size), _float_type(dtype)
    return _result(
        cast(_fraction(rng.bits(len(shape)), real.significand_bits, real), real if shape else _DOUBLE), shape
    )


@intrinsic
def positive_unit(out: Emitter, rng: Generator, size: Value = None) -> Value:
    """Uniform in (0, 1], so that it has a logarithm."""
    shape = _shape(out, size)
    return typed(_fraction(rng.bits(len(shape)), 53, _DOUBLE, plus=1), shape)


@intrinsic
def gaussian(out: Emitter, rng: Generator, size: Value = None, dtype: Value = np.float64) -> Value:
    """By Box and Muller's method, which has no branch. The angle is from the next state of an LCG."""
    shape, real = _shape(out, size), _float_type(dtype)
    bits = rng.bits(len(shape))
    radius = op("sqrt", op("log", _fraction(bits, 53, real, plus=1)) * const(-2, real))
    turn = cast(cast(advanced(const(0, BITS), bits, MULTIPLIER), INDEX), real)
    value = radius * op("sin", turn * const(math.pi * 2.0**-64, real))
    return _result(cast(value, real if shape else _DOUBLE), shape)


@intrinsic
def between(
    out: Emitter, rng: Generator, low: Value, high: Value, size: Value, dtype: Value, has_end: Value = False
) -> Value:
    """Uniform integers. The chances of two of n values differ by at most n / 2^64 of either."""
    if not isinstance(has_end, bool):
        raise SourceError("endpoint must be True or False, written out")
    wanted = element_type(dtype)
    if wanted.is_inexact:
        raise SourceError(f"random integers cannot be of type {wanted}")
    low, high = (int(x) if is_number(x) else x for x in (low, high))
    if isinstance(high, int) and not has_end:  # 2**63 is no int64, but the last value is
        high, has_end = high - 1, True
    shape, wide = _shape(out, size_for(out, size, low, high)), BITS if wanted is BITS else INDEX
    first, end = (converted(_spread(out, bound, shape), wide) for bound in (low, high))
    span = _tested(out, cast(end - first + int(has_end), BITS), _in_order(first, end, has_end), "low >= high")
    if wanted is not wide:
        most = const(wanted.highest + (not has_end))
        fits = all_of(_in_order(const(wanted.lowest), first, True), _in_order(end, most, True))
        span = _tested(out, span, fits, f"low or high is out of bounds for {wanted}")
    bits = rng.bits(len(shape))
    if isinstance(span, Const) and span.value.bit_count() <= 1:
        offset = op("shr", bits, const(65 - (span.value or 2**64).bit_length(), BITS))
    elif isinstance(span, Const):  # the bound only tells the analysis of ranges
        offset = op("min", op("mulhi", bits, span), span - 1)
    else:
        offset = op("mulhi", bits, span)
    value = first + cast(offset, wide)
    is_pythons = dtype is int and not shape
    return python_number(value) if is_pythons else typed(cast(value, wanted), shape)


def _in_order(low: Expr, high: Expr, may_be_equal: bool) -> Expr:
    if isinstance(low, Const) and isinstance(high, Const):
        return const(low.value < high.value + may_be_equal, BOOL)
    return op("le" if may_be_equal else "lt", low, high)


def _spread(out: Emitter, value: Value, shape: Sequence[Expr]) -> Tensor:
    return broadcast_to(out, tensor(value), shape) if tensor(value).shape else tensor(value)


def _tested(out: Emitter, value: Expr, holds: Expr, message: str) -> Expr:
    """A test of sizes is made once for the call, and any other where the value is used."""
    builder, is_scalar = out.builder, not any(isinstance(node, Slot) for node in walk(holds))
    if is_scalar and builder.is_affine(holds) and (builder.holds(holds) or not builder.depends_on_data):
        out.require(simplify(holds), message, "value")
        return value
    return guarded(value, holds, Failure("value", message, out.location))


@intrinsic
def checked(out: Emitter, value: Value, is_valid: Value, message: str) -> Value:
    """A parameter as float64. Where it is not valid, the kernel raises ValueError."""
    if is_number(is_valid):
        if not is_valid:
            raise ConstantValue(message)
        return as_type(_DOUBLE, value)
    number, test = broadcast(out, [as_type(_DOUBLE, value), is_valid])
    return typed(_tested(out, number.expr, test.expr, message), number.shape)


@intrinsic
def real(out: Emitter, value: Value) -> Value:
    """As float64. One number is Python's float."""
    number = as_type(_DOUBLE, value)
    return _result(number.expr, number.shape)


@intrinsic
def size_for(out: Emitter, size: Value, *parameters: Value) -> Value:
    """The shape of the draws: `size`, to which the parameters must broadcast, or else their own."""
    shape = broadcast(out, parameters)[0].shape if size is None else shape_from(out, size)
    for parameter in parameters if size is not None else ():
        _spread(out, parameter, shape)
    return tuple(map(python_number, shape))


@intrinsic
def each(
    out: Emitter, sampler: Callable[..., Value], dtype: type, rng: Generator, size: Value, *parameters: Value
) -> Value:
    """Runs a kernel that draws one number, for each element."""
    shape = _shape(out, size_for(out, size, *parameters))
    if not shape:
        one = out.inline(sampler, rng, *parameters)
        return python_number(converted(tensor(one), element_type(dtype)))
    spread = [_spread(out, parameter, shape) for parameter in parameters]
    drawn = out.allocate("drawn", element_type(dtype), shape)
    with ExitStack() as stack:
        at = [stack.enter_context(out.source_loop(out.loop_name(), ZERO, extent, 1)) for extent in shape]
        one = out.inline(sampler, rng, *(typed(parameter.at(at)) for parameter in spread))
        out.emit([drawn.at(at)], [converted(tensor(one), drawn.dtype)])
    return drawn


@intrinsic
def set_seed(out: Emitter, rng: Generator, seed: Value) -> None:
    """With None, the seed is from the operating system."""
    if seed is None:
        rng.seed([op("shr", out.generator(None).bits(0), const(32, BITS))])
        return
    words: list[Expr] = []
    for part in seed if isinstance(seed, tuple) else (seed,):
        if isinstance(part, int) and part >= 2**63 and rng.api is not RandomApi.LEGACY:
            words += [const(part >> shift, BITS) for shift in range(0, part.bit_length() + 1, 64)]
            continue
        if (
            not (is_number(part) or isinstance(part, Tensor))
            or (word := tensor(part)).shape
            or word.dtype.is_inexact
        ):
            raise SourceError(f"a seed must be an integer or a tuple of integers, not {describe(part)}")
        value = converted(word, INDEX)
        if rng.api is RandomApi.PYTHON:
            value = op("abs", value)
        elif rng.api is RandomApi.LEGACY:
            fits = all_of(_in_order(ZERO, value, True), _in_order(value, const(2**32), False))
            value = guarded(
                value, fits, Failure("value", "a seed must be between 0 and 2**32 - 1", out.location)
            )
        elif word.dtype is not BITS:
            value = guarded(
                value,
                _in_order(ZERO, value, True),
                Failure("value", "a seed cannot be negative", out.location),
            )
        words.append(value)
    rng.seed(words)


@intrinsic
def new_generator(out: Emitter, api: str, seed: Value) -> Generator:
    if isinstance(seed, Generator) and seed.api.name == api == "GENERATOR":
        return seed
    set_seed(out, made := Generator(out, RandomApi[api]), seed)
    return made
