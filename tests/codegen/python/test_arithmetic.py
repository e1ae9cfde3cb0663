"""Printed expressions give what the model defines, with however few casts they are printed."""

import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from polyopt.codegen import ir
from polyopt.codegen.python import emit_python, expression_text
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import COMPARISONS, Cast, Checked, Const, Load, Select, Var, const, op
from polyopt.model.operators import OPERATORS as ROWS
from polyopt.model.operators import Group, Operator
from polyopt.model.program import Array, Parameter, Program, Role
from polyopt.model.tree import Sequence

F32, F64 = DType.FLOAT32, DType.FLOAT64
INTEGERS = [0, 1, -1, 2, 7, -7, 100, 255, 2**31 - 1, -(2**31), 2**62 + 1]
FLOATS = [0.0, -0.0, 0.1, -2.5, 0.5, 3.0, 300.7, 1e30, -1e300, math.inf, math.nan]
SHARED = [
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "min",
    "max",
    "minimum",
    "maximum",
    "floordiv",
    "mod",
    "truncmod",
]
REAL_TYPES = [dtype for dtype in DType if not dtype.is_complex]
OPERATORS = {
    "b": ["and", "or", "xor", "invert"],
    "i": [*SHARED, "and", "or", "xor", "invert", "shl", "shr", "truncdiv"],
    "f": [*SHARED, "div", "fmax", "sqrt", "floor", "copysign"],
}
MEANINGS = {
    **{
        name: getattr(operator, name)
        for name in (*COMPARISONS, *SHARED[:5], "floordiv", "mod", "xor", "invert")
    },
    **{name: getattr(np, name) for name in ("minimum", "maximum", "fmax", "sqrt", "floor", "copysign")},
    **{"and": operator.and_, "or": operator.or_, "shl": operator.lshift, "shr": operator.rshift},
    **{"min": min, "max": max, "div": operator.truediv, "truncmod": np.fmod},
    "truncdiv": lambda a, b: const(math.trunc(Fraction(int(a), int(b))), DType.of(a.dtype)).value,
}


def run(target, value, arrays, variables=()):
    """Store each variable, then `value`, in a printed function."""
    declared = {
        name: Array(name, DType.of(a.dtype), (const(1),), Role.ARGUMENT) for name, a in arrays.items()
    }
    parameters = (*map(Parameter, arrays), Parameter("n"))
    body = (ir.Assign((target,), (value,)),)
    for variable, start in variables:
        body = (ir.Allocate(variable, (ir.Assign((variable.at(),), (start,)), *body)),)
    text = emit_python(ir.Function(Program("f", parameters, declared, ("n",), (), Sequence(())), body))
    namespace = {}
    exec(text, namespace)
    namespace["f"](*arrays.values(), 300)
    return text


def result(value):
    out = np.zeros(1, value.dtype.numpy)
    with np.errstate(all="ignore"):
        run(Load("out", (const(0),), value.dtype), value, {"out": out})
    return out[0]


class Generator:
    """Random expressions, each with its value as worked out on NumPy scalars alone."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays, self.variables = {}, []

    def expr(self, dtype, depth):
        choice, new = self.random.random(), dtype.numpy.type
        if depth == 0 or choice < 0.1:
            return self.leaf(dtype)
        if choice < 0.35:
            source, value = self.expr(
                self.random.choice([each for each in REAL_TYPES if each is not dtype]), depth - 1
            )
            if source.dtype.is_float and dtype.is_integer:
                value = 0 if value != value else int(min(max(float(value), dtype.lowest), dtype.highest))
                return Cast(source, dtype), new(value)
            return Cast(source, dtype), value.astype(dtype.numpy)
        if choice < 0.45:
            parts, values = zip(*(self.expr(each, depth - 1) for each in (BOOL, dtype, dtype)), strict=True)
            return Select(*parts), values[1] if values[0] else values[2]
        name = self.random.choice(OPERATORS[dtype.kind.replace("u", "i")])
        if dtype is BOOL and choice < 0.8:
            name, dtype = self.random.choice(sorted(COMPARISONS)), self.random.choice(REAL_TYPES)
        count = 1 if name in ("neg", "abs", "invert", "sqrt", "floor") else 2
        args, values = zip(*(self.expr(dtype, depth - 1) for _ in range(count)), strict=True)
        if dtype.is_integer and name in ("floordiv", "mod", "truncdiv", "truncmod") and not values[1]:
            return args[0], values[0]
        return op(name, *args), new(MEANINGS[name](*values))

    def leaf(self, dtype):
        constant = const(self.random.choice(FLOATS if dtype.is_float else INTEGERS), dtype)
        value, name = dtype.numpy.type(constant.value), f"x{len(self.arrays) + len(self.variables)}"
        kind = self.random.choice(["constant", "element", "variable", "size"])
        if kind == "size" and dtype is INDEX:
            return Var("n"), np.int64(300)
        if kind == "element":
            self.arrays[name] = np.array([value])
            return Load(name, (const(0),), dtype), value
        if kind == "variable":
            self.variables.append((Array(name, dtype, (), Role.TEMPORARY), constant))
            return Load(name, (), dtype), value
        return constant, value


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("dtype", [each for each in DType if not each.is_complex], ids=str)
def test_random_expressions(dtype):
    for seed in range(500):
        generator, out = Generator(f"{dtype}{seed}"), np.zeros(1, dtype.numpy)
        with np.errstate(all="ignore"):
            value, expected = generator.expr(dtype, 1 + seed % 4)
            arrays = {**generator.arrays, "out": out}
            text = run(Load("out", (const(0),), dtype), value, arrays, generator.variables)
        np.testing.assert_array_equal(out[0], expected, err_msg=f"{text}\n{arrays}")


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("round", [2.5], 3),
        ("round", [-0.5], -1),
        ("round", [0.49999999999999994], 0),
        ("rint", [2.5], 2),
        ("fma", [1 + 2**-30, 1 - 2**-30, -1], -(2**-60)),
        ("fma", [math.inf, 1, 1], math.inf),
        ("tgamma", [5], 24),
        ("tgamma", [-0.0], -math.inf),
        ("tgamma", [-2], math.nan),
        ("tgamma", [200], math.inf),
        ("lgamma", [0], math.inf),
        ("erf", [math.inf], 1),
        ("erfc", [0], 1),
        ("atan2", [0, -1], math.pi),
        ("pow", [-8, 0.5], math.nan),
        ("div", [1, 0], math.inf),
    ],
)
def test_functions_are_those_of_c(name, args, expected):
    np.testing.assert_equal(result(op(name, *(const(arg, F64) for arg in args))), expected)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ({"numpy": ("hypot",), "definition": "x"}, 5),
        ({"definition": "sqrt(x * x + y * y)", "math": "fmod"}, 5),
        ({"math": "hypot"}, 5),
        ({"scipy": "beta"}, 1 / 60),
    ],
)
def test_a_new_row_of_the_table_prints(spelling, expected, monkeypatch):
    monkeypatch.setitem(ROWS, "new", Operator("new", 2, Group.FUNCTION, kinds="f", **spelling))
    assert result(op("new", const(3, F32), const(4, F32))) == pytest.approx(expected)


def test_arithmetic_on_sizes_wraps_round():
    assert result(Var("n") * (2**62 + 1) // 7) == 300 // 7


def test_a_check_that_numpy_would_not_make_is_printed():
    assert result(Checked(const(-1), const(5), True, "A")) == 4
    with pytest.raises(IndexError, match="index -1 is out of bounds for an axis of size 5"):
        result(Checked(const(-1), const(5), False, "A"))


i, j, n = Var("i"), Var("j"), Var("n")
x, y = Load("x", (i,), F32), Load("y", (i, j), F32)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (i - (j - n), "i - (j - n)"),
        (i - j - n, "i - j - n"),
        ((i + 1) // 4 * 4, "(i + 1) // 4 * 4"),
        (i * j + n, "i * j + n"),
        (-(i + j), "-(i + j)"),
        (op("min", op("min", i, j), n), "min(i, j, n)"),
        (op("or", op("lt", i, j), op("and", op("lt", j, n), op("eq", i, n))), "i < j or (j < n and i == n)"),
        (op("pow", -x, y), "(-x[i]) ** y[i, j]"),
        (x * const(0.1, F32), "x[i] * 0.1"),
        (Cast(x, F64) * Load("z", (i,), F64), "x[i] * z[i]"),
        (Cast(x, F64) * Const(0.1, F64), "np.float64(x[i]) * 0.1"),
        (Load("x", (Checked(Load("at", (i,), INDEX), n, False, "x"),), F32), "x[at[i]]"),
    ],
)
def test_expression_text(expr, text):
    assert expression_text(expr) == text
