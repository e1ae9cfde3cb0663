"""The passes that both back ends share: fault tests, definitions and elementary functions."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import backend, lower
from polyopt.codegen.c.faults import Status
from polyopt.codegen.llvm import emit_llvm
from polyopt.codegen.passes.elementary import UNFUSED
from polyopt.model import operators
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Raising, op
from polyopt.target import Target
from tests.c_runner import Stopped, compile_c, needs_gcc
from tests.codegen.c.test_operators import TRAP_UNDEFINED, compile_elementwise
from tests.codegen.llvm.test_operators import table, tabulate

REAL = DType.FLOAT64
ROWS = {
    # It uses its operands many times, an elementary function, and one that only libm has.
    "softly": (REAL, "max(x, y) + log1p(exp(-abs(x - y)))", np.logaddexp),
    # The division is shared, and must stay behind its test.
    "shares": (
        DType.INT32,
        "0 if y == 0 else floordiv(x, y) * floordiv(x, y)",
        lambda x, y: np.where(y == 0, 0, (x // np.where(y == 0, 1, y)) ** 2),
    ),
}


@pytest.mark.parametrize("lanes", [1, 4, pytest.param("c", marks=needs_gcc)])
@pytest.mark.parametrize("name", ROWS)
def test_a_new_row_needs_only_its_definition(monkeypatch, name, lanes):
    dtype, formula, reference = ROWS[name]
    row = operators.Operator(name, 2, operators.Group.FUNCTION, definition=formula)
    monkeypatch.setitem(operators.OPERATORS, name, row)
    x, y = np.array([[-7, 0, 3, 50, 9], [2, 0, 3, -4, 0]], dtype.numpy)
    formulas = [lambda a, b: op(name, op(name, a, b), b)]
    if lanes == "c":
        (got,) = compile_elementwise(dtype, formulas)(x, y)
    else:
        (got,) = tabulate(dtype, formulas, x, y, lanes, "host")
    np.testing.assert_allclose(got, reference(reference(x, y), y), rtol=1e-14)


@needs_gcc
@pytest.mark.parametrize("dtype", [DType.FLOAT32, REAL], ids=str)
def test_c_can_translate_the_elementary_functions(monkeypatch, dtype):
    """Without fused multiply-add on either side, they give the same bits."""
    inlining = replace(backend.C, inlines_math=True, has_fma=False)
    monkeypatch.setattr(
        "polyopt.codegen.c.function.portable_ir",
        lambda function: lower.portable_ir(replace(function, strict_fp=False), inlining),
    )
    monkeypatch.setattr(
        "polyopt.codegen.llvm.kernel.llvm_backend",
        lambda target: replace(backend.llvm_backend(target), has_fma=False, has_pick=False),
    )
    x = np.array([*np.random.default_rng(0).uniform(-9, 9, 400), 0, 1e7, np.inf, np.nan], dtype.numpy)
    formulas = [lambda a, _, name=name: op(name, a) for name in UNFUSED]
    expected = tabulate(dtype, formulas, x, x, 4, "host")
    np.testing.assert_array_equal(compile_elementwise(dtype, formulas)(x, x), expected)


@pytest.mark.parametrize(
    ("dtype", "step"),
    [(REAL, lambda x, _: Raising("sin", (x,), REAL)), (INDEX, lambda x, y: Raising("mul", (x, y), INDEX))],
)
def test_nested_expansions_grow_linearly(dtype, step):
    def lines(depth):
        kernel = table(dtype, [lambda x, y: reduce(step, [y] * depth, x)], 1)
        return emit_llvm(kernel, Target()).text.count("\n")

    assert lines(60) < 2.1 * lines(30)


@pytest.mark.parametrize("in_c", [False, pytest.param(True, marks=needs_gcc)])
def test_faults_come_in_the_order_of_python(in_c):
    def divide(a, index, by, out):
        for k in range(len(out)):
            out[index[k] + 1] = a[index[k]] // by[k] if by[k] != 1 else 0

    def outcome(index, by):
        try:
            run(np.arange(3), np.array([index]), np.array([by]), np.zeros(1, int))
        except Stopped as stopped:
            return {Status.BAD_SUBSCRIPT: IndexError, Status.DIVISION_BY_ZERO: ZeroDivisionError}[
                stopped.status
            ]
        except po.Error as error:
            return IndexError if isinstance(error, IndexError) else ZeroDivisionError
        return None

    schedule = po.Schedule(po.kernel(divide).program(*np.zeros((4, 3), int)))
    run = compile_c(schedule, openmp=False, flags=TRAP_UNDEFINED) if in_c else po.compile(schedule)
    assert outcome(7, 0) is IndexError  # the operand before the division
    assert outcome(2, 0) is ZeroDivisionError  # the value before the target
    assert outcome(2, 1) is IndexError
    assert outcome(-4, 2) is IndexError
    assert outcome(-1, 2) is outcome(-2, 1) is None
