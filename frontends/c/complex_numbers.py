"""C's arithmetic on complex numbers, and <complex.h>.

A real operand stays real, so `x * z` is two products and an infinite part spoils no other. A product of two
complex numbers is the plain formula: Annex G's recovery of infinities from NaN is left out.
"""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.model.dtypes import DType
from polyopt.model.expr import Const, Expr, cast, const, op, parts

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "python_div"}
_ELEMENTARY = "exp log sqrt pow sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
# Each function on double, and the operator that it is or the real function that <tgmath.h> makes it.
_ON_DOUBLE = {
    **{f"c{name}": name for name in _ELEMENTARY.split()},
    **{"cabs": "fabs", "carg": "carg", "creal": "real", "cimag": "imag", "conj": "conj"},
}
FUNCTIONS: dict[str, tuple[str, DType]] = {
    **{name: (operator, DType.COMPLEX128) for name, operator in _ON_DOUBLE.items()},
    **{f"{name}f": (operator, DType.COMPLEX64) for name, operator in _ON_DOUBLE.items()},
    **{"CMPLX": ("complex", DType.COMPLEX128), "CMPLXF": ("complex", DType.COMPLEX64)},
}
GENERIC = ("carg", "creal", "cimag", "conj")  # in <tgmath.h>, which also extends the real functions
MACROS = ("CMPLX", "CMPLXF")


def arithmetic(symbol: str, left: Expr, right: Expr, dtype: DType) -> Expr:
    """At least one operand is complex, and `dtype` is their common type."""
    if symbol in "+-":  # a zero of the right sign changes no part
        zeros = -0.0, 0.0 if symbol == "-" else -0.0
        left, right = (
            _with_imaginary(each, zero, dtype) for each, zero in zip((left, right), zeros, strict=True)
        )
    elif symbol == "*" and not left.dtype.is_complex:
        left, right = right, left
    if right.dtype.is_complex:
        return op(_OPERATORS[symbol], cast(left, dtype), cast(right, dtype))
    name, factor = "mul" if symbol == "*" else "div", cast(right, dtype.real)
    return op("complex", *(op(name, part, factor) for part in parts(cast(left, dtype))))


def _with_imaginary(number: Expr, zero: float, dtype: DType) -> Expr:
    if number.dtype.is_complex:
        return cast(number, dtype)
    real = cast(number, dtype.real)
    if isinstance(real, Const):
        return const(complex(real.value, zero), dtype)
    return op("complex", real, const(zero, dtype.real))


def arity(operator: str) -> int:
    return 2 if operator in ("pow", "complex") else 1


def call(operator: str, arguments: Sequence[Expr], dtype: DType) -> Expr:
    if operator == "complex":
        return op("complex", *(cast(each, dtype.real) for each in arguments))
    numbers = [cast(each, dtype) for each in arguments]
    real, imag = parts(numbers[0])
    match operator:
        case "real" | "imag":
            return real if operator == "real" else imag
        case "fabs":
            return op("hypot", real, imag)
        case "carg":
            return op("atan2", imag, real)
    return op(operator, *numbers)
