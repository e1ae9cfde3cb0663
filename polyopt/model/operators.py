"""The table of operators: one row for each, with all that front ends, analyses and back ends know of it.

The operands of an operator have one type, which is also the result's unless it is a predicate, or joins or
parts a complex number. Integers wrap round. A front end finds a row by its spelling, and applies it with
`definitions.apply`. One that `rounds` is never applied to halves: `op` widens them, and rounds the result.

A new function is a row and nothing else. It needs a `definition`, or a function of libm:

- Compiled code has the definition, which vectorises (`codegen.passes.definitions`). Without one it calls
  `row.c[0] + dtype.libm_suffix` in libm, a lane at a time.
- Printed Python has the row's `numpy[0]`, else the definition, else its name in `math` or `scipy`.
- A row takes complex operands if it is in `ON_COMPLEX`, and `codegen.passes.complex_functions` has a formula.

`faults.fault_tests(node)` gives the conditions under which a node stops the kernel.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any

from polyopt.model.dtypes import BOOL, DType

Group = enum.Enum("Group", "ARITHMETIC DIVISION EXTREMUM BITWISE COMPARISON FLOAT_TEST FUNCTION COMPLEX")
SLOW = 8  # the cost of a division or a function, where an addition costs 1


@dataclass(frozen=True)
class Precondition:
    """On integers, the kernel stops unless `comparison(last operand, 0)` holds. `kind` is a `Failure`'s."""

    comparison: str
    kind: str
    message: str


@dataclass(frozen=True)
class Operator:
    name: str
    arity: int
    group: Group
    kinds: str = "biuf"  # the operand types that it takes, by `DType.kind`
    cost: int = 1
    is_exact: bool = True  # every implementation gives the same bits
    # Spellings. Of several, the first is the one to print.
    numpy: tuple[str, ...] = ()  # ufuncs
    scipy: str = ""  # a ufunc of scipy.special
    math: str = ""  # a function of Python's math module
    c: tuple[str, ...] = ()  # libm's functions on double, or the macros of <math.h> that test a float
    # Meaning.
    definition: str = ""  # a formula of x, y and z in other operators: see `definitions`
    is_inlined: bool = False  # front ends expand it, so analyses see the formula and back ends never the name
    on_integers: str = ""  # the formula that replaces it for integers and bools
    on_bools: str = ""  # and for bools, if that differs
    image: tuple[float, float] | None = None  # bounds on any result that is not NaN
    # Faults.
    precondition: Precondition | None = None
    domain: tuple[float, float] | None = None  # outside it `math` raises ValueError
    raises_on_nan: bool = False  # `math` raises ValueError if numbers give NaN
    overflows: bool = False  # `math` raises OverflowError if finite operands give infinity

    @property
    def is_predicate(self) -> bool:
        return self.group in (Group.COMPARISON, Group.FLOAT_TEST)

    @property
    def rounds(self) -> bool:
        """Whether its result on floats may need more digits than the operands have."""
        only_chooses = self.group is Group.EXTREMUM or self.name in ("neg", "abs", "copysign")
        return not (self.is_predicate or only_chooses)

    def result_type(self, operands: DType) -> DType:
        if self.group is Group.COMPLEX:
            return {"complex": operands.complex, "real": operands.real, "imag": operands.real}.get(
                self.name, operands
            )
        return BOOL if self.is_predicate else operands


def _row(name: str, arity: int, group: Group, numpy: str = "", c: str = "", **fields: Any) -> Operator:
    """Several spellings are separated by spaces."""
    return Operator(name, arity, group, numpy=tuple(numpy.split()), c=tuple(c.split()), **fields)


def _function(name: str, arity: int = 1, **fields: Any) -> Operator:
    """A function of floats."""
    usual: dict[str, Any] = {"kinds": "f", "cost": SLOW, "is_exact": False}
    return _row(name, arity, Group.FUNCTION, **usual | fields)


def _libm(name: str, arity: int = 1, **fields: Any) -> Operator:
    """A function of C's <math.h>, which has the same name in NumPy and `math` unless the row says not."""
    return _function(name, arity, **{"numpy": name, "math": name, "c": name} | fields)


def _defined(name: str, arity: int, definition: str, **fields: Any) -> Operator:
    """A function that is a formula, and has the same name in NumPy unless the row says not."""
    return _function(name, arity, definition=definition, **{"numpy": name} | fields)


def _inlined(name: str, definition: str, **fields: Any) -> Operator:
    return _defined(name, 1, definition, is_inlined=True, **{"is_exact": True} | fields)


def _on_words(name: str, arity: int, definition: str, cost: int = SLOW) -> Operator:
    """A function of unsigned words, which no language spells."""
    return _row(name, arity, Group.BITWISE, definition=definition, kinds="u", cost=cost)


def _bit_length(least: int, most: int) -> str:
    """By bisection."""
    if least == most:
        return str(least)
    middle = (least + most) // 2
    return f"({_bit_length(least, middle)} if x < {1 << middle} else {_bit_length(middle + 1, most)})"


def _xorshift(value: str, count: int) -> str:
    return f"(({value}) ^ ({value}) >> {count})"


def _bit_count(bits: int) -> str:
    """Sums of 2, 4 and 8 neighbouring bits, and then a product that adds the bytes."""
    ones = (2**bits - 1) // 255
    pairs = f"(x - (x >> 1 & {0x55 * ones}))"
    fours = f"(({pairs} & {0x33 * ones}) + ({pairs} >> 2 & {0x33 * ones}))"
    return f"({fours} + ({fours} >> 4) & {0x0F * ones}) * {ones} >> {bits - 8}"


def _filled_below(count: int) -> str:
    """With x ORed with its shifts by up to twice this, less one."""
    inner = _filled_below(count // 2) if count > 1 else "x"
    return f"({inner} | {inner} >> {count})"


_SCRAMBLED = f"{_xorshift('x', 30)} * 0xBF58476D1CE4E5B9"
_LOW = 2**32 - 1
_XH, _XL, _YH, _YL = "(x >> 32)", f"(x & {_LOW})", "(y >> 32)", f"(y & {_LOW})"
_CROSS = f"({_XH} * {_YL} + ({_XL} * {_YL} >> 32))"
_NONZERO = Precondition("ne", "division", "integer division by zero")
_NOT_NEGATIVE = Precondition("ge", "power", "an integer cannot be raised to a negative power")
_BELOW_ONE = math.nextafter(1, 0)
_FINITE, _UNIT, _ANGLES = (-DType.FLOAT64.largest, DType.FLOAT64.largest), (-1, 1), (-4, 4)
_POSITIVE, _FROM_ZERO = (math.ulp(0), math.inf), (0, math.inf)

# fmt: off
_ROWS = (
    _row("add", 2, Group.ARITHMETIC, "add", on_bools="x or y"),
    _row("sub", 2, Group.ARITHMETIC, "subtract", kinds="iuf"),
    _row("mul", 2, Group.ARITHMETIC, "multiply", on_bools="x and y"),
    _row("neg", 1, Group.ARITHMETIC, "negative", kinds="iuf"),
    _row("abs", 1, Group.ARITHMETIC, "absolute fabs", c="fabs", math="fabs"),
    _row("div", 2, Group.ARITHMETIC, "divide", kinds="f", cost=SLOW, on_integers="truncdiv(x, y)"),
    _row("pow", 2, Group.ARITHMETIC, "power float_power", c="pow", math="pow", kinds="iuf", cost=SLOW,
         is_exact=False, precondition=_NOT_NEGATIVE, overflows=True),
    # Python's // and %, and C's / and % or fmod.
    _row("floordiv", 2, Group.DIVISION, "floor_divide", kinds="iuf", precondition=_NONZERO),
    _row("mod", 2, Group.DIVISION, "remainder", kinds="iuf", precondition=_NONZERO),
    _row("truncdiv", 2, Group.DIVISION, kinds="iuf", precondition=_NONZERO),
    _row("truncmod", 2, Group.DIVISION, "fmod", c="fmod", math="fmod", kinds="iuf", precondition=_NONZERO,
         raises_on_nan=True),
    # max(x, y) is Python's: y if y > x else x. maximum is NumPy's: NaN wins. fmax is C's: NaN loses.
    _row("min", 2, Group.EXTREMUM, on_bools="x and y"),
    _row("max", 2, Group.EXTREMUM, on_bools="x or y"),
    _row("minimum", 2, Group.EXTREMUM, "minimum", on_bools="x and y"),
    _row("maximum", 2, Group.EXTREMUM, "maximum", on_bools="x or y"),
    _row("fmin", 2, Group.EXTREMUM, "fmin", c="fmin", on_integers="minimum(x, y)"),
    _row("fmax", 2, Group.EXTREMUM, "fmax", c="fmax", on_integers="maximum(x, y)"),
    # These are logical on bools, and never short-circuit. A shift by the width or more shifts every bit out.
    *(_row(name, 2, Group.BITWISE, f"bitwise_{name}", kinds="biu") for name in ("and", "or", "xor")),
    _row("invert", 1, Group.BITWISE, "invert", kinds="biu"),
    _row("shl", 2, Group.BITWISE, "left_shift", kinds="iu"),
    _row("shr", 2, Group.BITWISE, "right_shift", kinds="iu"),
    _row("lt", 2, Group.COMPARISON, "less"),
    _row("le", 2, Group.COMPARISON, "less_equal"),
    _row("gt", 2, Group.COMPARISON, "greater"),
    _row("ge", 2, Group.COMPARISON, "greater_equal"),
    _row("eq", 2, Group.COMPARISON, "equal"),
    _row("ne", 2, Group.COMPARISON, "not_equal"),
    _row("isnan", 1, Group.FLOAT_TEST, "isnan", c="isnan", math="isnan", on_integers="False"),
    _row("isinf", 1, Group.FLOAT_TEST, "isinf", c="isinf", math="isinf", on_integers="False"),
    _row("isfinite", 1, Group.FLOAT_TEST, "isfinite", c="isfinite", math="isfinite", on_integers="True"),
    _row("signbit", 1, Group.FLOAT_TEST, "signbit", c="signbit", on_integers="x < 0"),
    # rint rounds halves to even, and round away from zero. `math.floor` and its like give integers.
    *(_libm(name, math="", is_exact=True, on_integers="x") for name in ("floor", "ceil", "trunc")),
    _libm("rint", math="", c="rint nearbyint", is_exact=True),
    _libm("round", numpy="", math="", is_exact=True),
    _libm("copysign", 2, is_exact=True),
    _libm("fma", 3, numpy="", is_exact=True, raises_on_nan=True, overflows=True),
    _libm("sqrt", is_exact=True, domain=_FROM_ZERO),
    _libm("cbrt"),
    _libm("hypot", 2, image=_FROM_ZERO),
    *(_libm(name, image=_FROM_ZERO, overflows=True) for name in ("exp", "exp2", "cosh")),
    *(_libm(name, overflows=True) for name in ("expm1", "sinh")),
    *(_libm(name, domain=_POSITIVE) for name in ("log", "log2", "log10")),
    _libm("log1p", domain=(-_BELOW_ONE, math.inf)),
    *(_libm(name, domain=_FINITE, image=_UNIT) for name in ("sin", "cos")),
    _libm("tan", domain=_FINITE),
    _libm("tanh", image=_UNIT),
    _libm("asin", numpy="arcsin", domain=_UNIT, image=_ANGLES),
    _libm("acos", numpy="arccos", domain=_UNIT, image=_ANGLES),
    _libm("atan", numpy="arctan", image=_ANGLES),
    _libm("atan2", 2, numpy="arctan2", image=_ANGLES),
    _libm("asinh", numpy="arcsinh"),
    _libm("acosh", numpy="arccosh", domain=(1, math.inf)),
    _libm("atanh", numpy="arctanh", domain=(-_BELOW_ONE, _BELOW_ONE)),
    _libm("erf", numpy="", scipy="erf", image=_UNIT),
    _libm("erfc", numpy="", scipy="erfc", image=_FROM_ZERO),
    _libm("tgamma", numpy="", scipy="gamma", math="gamma", overflows=True),
    _libm("lgamma", numpy="", scipy="gammaln", overflows=True),
    _defined("logaddexp", 2, f"x + {math.log(2)} if x == y else maximum(x, y) + log1p(exp(-abs(x - y)))"),
    _defined("logaddexp2", 2,
             f"x + 1 if x == y else maximum(x, y) + {math.log2(math.e)} * log1p(exp2(-abs(x - y)))"),
    _defined("heaviside", 2, "0 if x < 0 else 1 if x > 0 else y if x == 0 else x", cost=3, is_exact=True),
    _defined("fdim", 2, "0 if x <= y else x - y", numpy="", c="fdim", cost=2, is_exact=True),
    _defined("xlogy", 2, "0 if x == 0 and y == y else x * log(y)", numpy="", scipy="xlogy"),
    _defined("xlog1py", 2, "0 if x == 0 and y == y else x * log1p(y)", numpy="", scipy="xlog1py"),
    # Near 1/2 the logarithm's argument would round to 1. From 1/4 on, 2 * x - 1 is exact.
    _defined("logit", 1, "log(x / (1 - x)) if x < 0.25 else 2 * atanh(2 * x - 1)", numpy="", scipy="logit"),
    _row("complex", 2, Group.COMPLEX, kinds="f", cost=0),
    *(_row(name, 1, Group.COMPLEX, kinds="c", cost=0) for name in ("real", "imag")),
    _row("conj", 1, Group.COMPLEX, "conjugate", kinds="c"),
    # Python's own `/` divides both parts, where NumPy's multiplies them by a reciprocal.
    _row("python_div", 2, Group.COMPLEX, kinds="c", cost=SLOW),
    _inlined("positive", "x", kinds="iuf"),
    # For random numbers: a step of a counter, SplitMix64's mixer, and the high half of a product.
    _on_words("advance", 3, "x + y * z", cost=1),
    _on_words("splitmix", 1, _xorshift(f"{_xorshift(_SCRAMBLED, 27)} * 0x94D049BB133111EB", 31)),
    _on_words("mulhi", 2, f"{_XH} * {_YH} + ({_CROSS} >> 32) + ({_XL} * {_YH} + ({_CROSS} & {_LOW}) >> 32)"),
    *(_on_words(f"bit_count{bits}", 1, _bit_count(bits)) for bits in (32, 64)),
    _on_words("fill_below", 1, _filled_below(32)),  # sets every bit below the highest that is set
    # Of an int64 that is not negative. It is the number of steps in a binary search, and serves in sizes.
    _row("bit_length", 1, Group.BITWISE, definition=_bit_length(0, 63), kinds="i", cost=SLOW, image=(0, 63)),
    _inlined("square", "x * x", kinds="iuf"),
    _inlined("reciprocal", "1 / x", kinds="iuf"),
    _inlined("sign", "1 if x > 0 else -1 if x < 0 else x if isnan(x) else 0", kinds="iuf"),
    _inlined("radians", f"x * ({math.pi} / 180)", numpy="deg2rad radians", math="radians"),
    _inlined("degrees", f"x * (180 / {math.pi})", numpy="rad2deg degrees", math="degrees"),
    _inlined("expit", "1 / (1 + exp(-x))", numpy="", scipy="expit", is_exact=False),
)
# fmt: on


class _Table(dict[str, Operator]):
    def __missing__(self, name: str) -> Operator:
        """`f/2` is a pure function of two floats, of which nothing more is known."""
        if "/" not in name:
            raise KeyError(name)
        return _function(name, int(name.partition("/")[2]))


OPERATORS = _Table({row.name: row for row in _ROWS})
ON_COMPLEX = frozenset(
    """add sub mul neg div pow eq ne isnan isinf isfinite rint sqrt exp exp2 expm1 log log2 log10 log1p
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh real imag conj python_div""".split()  # noqa: SIM905
)
BY_UFUNC = {name: row for row in _ROWS for name in (*row.numpy, row.scipy) if name}  # by `ufunc.__name__`
BY_MATH = {row.math: row for row in _ROWS if hasattr(math, row.math)}
BY_C = {name: row for row in _ROWS for name in row.c}


def names_in(*groups: Group) -> frozenset[str]:
    """The operators of these groups that have no definition, which every back end translates itself."""
    rows = (row for row in _ROWS if row.group in groups and row.group is not Group.COMPLEX)
    return frozenset(row.name for row in rows if not row.definition)
