"""Every operator of emitted C against NumPy or Python, on the values where C's own would differ."""

import itertools
import math

import numpy as np
import pytest

from polyopt.codegen.c.faults import Status
from polyopt.codegen.lower import plain_ir
from polyopt.frontends.builder import Builder
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import COMPARISONS, DIVISIONS, MATH, ZERO, Cast, const, op, select
from polyopt.model.program import Array, Parameter, Role
from tests.c_runner import Stopped, compile_c, needs_gcc

pytestmark = needs_gcc
REAL_TYPES = [dtype for dtype in DType if not (dtype.is_complex or dtype.is_half)]
TRAP_UNDEFINED = ("-O1", "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error")


def samples(dtype):
    if dtype is BOOL:
        return [False, True]
    if dtype.is_float:
        edges = [127.9, 128, -128.9, 255.5, 256, 2.0**31, -(2.0**31), 2.0**63, -(2.0**63), 2.0**64]
        return [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -7, 3, math.inf, -math.inf, math.nan, *edges]
    bits = 8 * dtype.itemsize
    near = [0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, bits + 1, dtype.lowest + 1, dtype.highest - 1]
    return [value for value in (*near, dtype.lowest, dtype.highest) if dtype.lowest <= value]


def compile_elementwise(dtype, formulas):
    """A function of two arrays that gives one array for each formula of their elements."""
    b = Builder()
    n = b.size("n")
    inputs = [b.declare(Array(name, dtype, (n,), Role.ARGUMENT)) for name in "ab"]
    with b.loop("i", ZERO, n) as i:
        for number, formula in enumerate(formulas):
            value = formula(*(array.at(i) for array in inputs))
            b.assign([b.declare(Array(f"r{number}", value.dtype, (n,), Role.OUTPUT)).at(i)], [value])
    results = tuple(f"r{number}" for number in range(len(formulas)))
    program = b.build("apply", [Parameter("a"), Parameter("b")], results=results, returns_tuple=True)
    return compile_c(plain_ir(program, program.order, True), openmp=False, flags=TRAP_UNDEFINED)


def saturated(values, dtype):
    if not (values.dtype.kind == "f" and dtype.is_integer):
        return values.astype(dtype.numpy)
    clipped = (0 if x != x else min(max(x, dtype.lowest), dtype.highest) for x in values.tolist())
    return np.array([int(x) for x in clipped], dtype.numpy)


def cases(dtype):
    """name: (formula, NumPy's answer)."""
    binary = {name: getattr(np.ndarray, f"__{name}__") for name in COMPARISONS}
    binary |= {"min": lambda a, b: np.where(b < a, b, a), "max": lambda a, b: np.where(b > a, b, a)}
    binary |= {"add": np.add, "mul": np.multiply, "minimum": np.minimum, "maximum": np.maximum}
    binary |= {"fmin": np.fmin, "fmax": np.fmax}
    unary, found = {"abs": np.abs}, {}
    divisions = {"floordiv": np.floor_divide, "mod": np.mod, "truncmod": np.fmod}
    if dtype is not BOOL:
        binary["sub"], unary["neg"] = np.subtract, np.negative
    if dtype.is_float:
        binary |= divisions | {"div": np.divide, "copysign": np.copysign}
        exact = ("isnan", "isinf", "isfinite", "signbit", "sqrt", "floor", "ceil", "trunc", "rint")
        unary |= {name: getattr(np, name) for name in exact}
    else:
        binary |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
        unary["invert"] = np.invert
    if dtype.is_integer:
        binary |= {"shl": np.left_shift, "shr": np.right_shift}
        zero = const(0, dtype)
        divisions["truncdiv"] = lambda a, b: (a - np.fmod(a, b)) // b
        for name, answer in divisions.items():  # NumPy gives 0 for a zero divisor
            found[name] = (lambda a, b, name=name: select(op("ne", b, zero), op(name, a, b), zero), answer)
            found[f"{name} 3"] = (
                lambda a, b, name=name: op(name, a, const(3, dtype)),
                lambda a, b, answer=answer: answer(a, np.full_like(a, 3)),
            )
        found["pow"] = (lambda a, b: op("pow", a, op("max", b, zero)), lambda a, b: a ** np.maximum(b, 0))
    found |= {name: (lambda a, b, name=name: op(name, a, b), answer) for name, answer in binary.items()}
    found |= {name: (lambda a, b, n=name: op(n, a), lambda a, b, f=f: f(a)) for name, f in unary.items()}
    for to in REAL_TYPES:
        found[f"to {to}"] = (lambda a, b, to=to: Cast(a, to), lambda a, b, to=to: saturated(a, to))
    for value in samples(dtype)[-12:]:
        found[f"{value!r}"] = (
            lambda a, b, v=value: const(v, dtype),
            lambda a, b, v=value: np.full_like(a, v),
        )
    return found


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_operators_match_numpy(dtype):
    a, b = np.array(list(itertools.product(samples(dtype), repeat=2)), dtype.numpy).T.copy()
    table = cases(dtype)
    results = compile_elementwise(dtype, [formula for formula, _ in table.values()])(a, b)
    for (name, (_, answer)), result in zip(table.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = answer(a, b)
        np.testing.assert_array_equal(result, expected, err_msg=name, strict=True)
        if dtype.is_float and name in ("min", "max", "mod", "floordiv", "neg"):
            assert (np.signbit(result) == np.signbit(expected))[expected == 0].all(), name


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64], ids=str)
def test_math_functions(dtype):
    arity = {"atan2": 2, "hypot": 2, "copysign": 2, "pow": 2, "fma": 3}
    own = {"rint": round, "round": round, "fma": lambda a, b, c: a * b + c}
    own |= {"tgamma": math.gamma, "cbrt": np.cbrt, "exp2": np.exp2}
    names = sorted(MATH - {"acosh"} | {"pow"})
    formulas = [lambda a, b, name=name: op(name, *(a, b, a)[: arity.get(name, 1)]) for name in names]
    results = compile_elementwise(dtype, formulas)(*np.array([[0.75], [1.5]], dtype.numpy))
    for name, result in zip(names, results, strict=True):
        expected = (own.get(name) or getattr(math, name))(*(0.75, 1.5, 0.75)[: arity.get(name, 1)])
        assert result[0] == pytest.approx(expected, rel=1e-6), name


@pytest.mark.parametrize("name", [*sorted(DIVISIONS), "pow"])
def test_undefined_integer_operations_stop_the_kernel(name):
    f = compile_elementwise(DType.INT32, [lambda a, b: op(name, a, b)])
    with pytest.raises(Stopped) as stopped:
        f(np.int32([5, 5, 5]), np.int32([1, 0, -1]))
    assert stopped.value.status is (Status.NEGATIVE_POWER if name == "pow" else Status.DIVISION_BY_ZERO)
