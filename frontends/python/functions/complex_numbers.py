"""The parts of complex numbers, Python's `complex`, and `cmath`."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.elementwise import is_nonzero
from polyopt.frontends.numpy.promotion import PYTHON_INT, Kind, storage_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.functions.elementwise import call_ufunc, operate
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    converted,
    is_number,
    joined_kinds,
    known_integer,
    python_number,
    tensor,
    typed,
)
from polyopt.frontends.python.values.unions import applied
from polyopt.model import definitions
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import (
    Expr,
    Failure,
    Select,
    any_of,
    cast,
    const,
    guarded,
    negation,
    op,
    parts,
    select,
)
from polyopt.model.operators import ON_COMPLEX
from polyopt.model.signature import ScalarType

PARTS = ("real", "imag")
_COMPLEX = DType.COMPLEX128
_DOMAIN_ERROR, _RANGE_ERROR = ("value", "math domain error"), ("overflow", "math range error")
# What `cmath` raises where a finite number has no finite result.
_UNBOUNDED = dict.fromkeys(("exp", "sin", "cos", "sinh", "cosh"), _RANGE_ERROR)
_UNBOUNDED |= dict.fromkeys(("atan", "atanh"), _DOMAIN_ERROR)


def part(name: str, out: Emitter, val: Value, /) -> Value:
    """`val.real` or `val.imag`. Of a complex array it is a view."""
    if is_number(val):
        return getattr(val, name)
    whole = tensor(val)
    if not whole.is_array:
        return applied("positive", lambda operands: _part_of(name, operands[0].read()), [whole])
    if whole.dtype.is_complex:
        return _part_of(name, whole)
    return whole if name == "real" else typed(const(0, whole.dtype), whole.shape)


def _part_of(name: str, whole: Tensor) -> Tensor:
    def kind_of(kind: Kind) -> Kind:
        if isinstance(kind, int):
            return int(getattr(kind, name))
        is_pythons_bool = kind.weak and kind.dtype is BOOL
        return PYTHON_INT if is_pythons_bool else ScalarType(kind.dtype.real, kind.weak)

    def taken(number: Expr) -> Expr:
        if not number.dtype.is_complex:
            return number if name == "real" else const(0, number.dtype)
        if whole.is_view and isinstance(number, Select):
            return select(number.condition, taken(number.then), taken(number.otherwise))
        return parts(number)[PARTS.index(name)]

    kinds = joined_kinds(map(kind_of, whole.kinds))
    return replace(whole, expr=cast(taken(whole.expr), storage_type(kinds)), kinds=kinds, cases=None)


def conjugate(out: Emitter, number: Value, /) -> Value:
    """The method, which leaves a Python number one, and a real array itself."""
    if not tensor(number).dtype.is_complex:
        return number
    return operate(out, operator.methodcaller("conjugate"), np.conjugate, [number])


def _angle(out: Emitter, /, z: Value, deg: Value = False) -> Value:
    imag = part("imag", out, z) if tensor(z).dtype.is_complex else 0
    angle = call_ufunc(np.arctan2, out, imag, part("real", out, z))
    return (
        operate(out, operator.mul, np.multiply, [angle, 180 / math.pi])
        if known_integer(deg, "deg")
        else angle
    )


def _has_imaginary_part(test: np.ufunc, out: Emitter, /, x: Value) -> Value:
    return call_ufunc(test, out, part("imag", out, x), 0)


def _number(value: Value) -> Expr:
    if (scalar := tensor(value)).shape:
        raise SourceError("this function takes scalars: for an array, use NumPy's function, or x + 1j * y")
    return converted(scalar, _COMPLEX)


def _complex(out: Emitter, /, real: Value = 0, imag: Value = 0) -> Value:
    (a, b), (c, d) = parts(_number(real)), parts(_number(imag))
    has_b, has_d = (tensor(each).dtype.is_complex for each in (real, imag))
    return python_number(op("complex", a - d if has_d else a, c + b if has_b else c))


def _cmath(name: str, out: Emitter, z: Value, /) -> Value:
    number = _number(z)
    result = op(name, number)
    if name in ("log", "log10"):
        result = guarded(result, is_nonzero(number), Failure(*_DOMAIN_ERROR, out.location))
    elif name in _UNBOUNDED:
        is_fine = any_of(op("isfinite", result), negation(op("isfinite", number)))
        result = guarded(result, is_fine, Failure(*_UNBOUNDED[name], out.location))
    return python_number(result)


def _log(out: Emitter, z: Value, base: Value = None, /) -> Value:
    value = _cmath("log", out, z)
    return (
        value
        if base is None
        else operate(out, operator.truediv, np.divide, [value, _cmath("log", out, base)])
    )


def _phase(out: Emitter, z: Value, /) -> Value:
    return python_number(op("atan2", *reversed(parts(_number(z)))))


def _polar(out: Emitter, z: Value, /) -> Value:
    return python_number(definitions.apply("abs", _number(z))), _phase(out, z)


def _rect(out: Emitter, r: Value, phi: Value, /) -> Value:
    if any(tensor(each).dtype.is_complex for each in (r, phi)):
        raise SourceError("cmath.rect takes real numbers")
    radius, angle = (parts(_number(each))[0] for each in (r, phi))
    return python_number(op("complex", radius * op("cos", angle), radius * op("sin", angle)))


# Given constants alone, these run in Python.
SCALAR_FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(cmath, name): partial(_cmath, name) for name in ON_COMPLEX if hasattr(cmath, name)},
    cmath.log: _log,
    cmath.phase: _phase,
    cmath.polar: _polar,
    cmath.rect: _rect,
    complex: _complex,
}
FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.real: partial(part, "real"),
    np.imag: partial(part, "imag"),
    np.angle: _angle,
    np.iscomplex: partial(_has_imaginary_part, np.not_equal),
    np.isreal: partial(_has_imaginary_part, np.equal),
    np.iscomplexobj: lambda out, /, x: tensor(x).dtype.is_complex,
    np.isrealobj: lambda out, /, x: not tensor(x).dtype.is_complex,
}
METHODS: dict[str, Callable[..., Value]] = dict.fromkeys(("conj", "conjugate"), conjugate)
