"""The native tests of sizes agree with Python's exact arithmetic, or else reject."""

import ctypes
import itertools

import pytest

from polyopt.model.expr import Var, const, op, select
from polyopt.model.linear import evaluate
from polyopt.runtime.call.native_checks import DECLARATIONS, Checks
from polyopt.runtime.jit.loader import compile_object, load_object
from polyopt.target import Target

a, b = Var("a"), Var("b")
BINARY = (
    "add sub mul floordiv mod truncdiv truncmod min max minimum maximum and or xor shl shr lt le gt ge eq ne"
)
EXPRESSIONS = {
    **{name: op(name, a, b) for name in BINARY.split()},
    **{name: op(name, a) for name in ("neg", "abs", "invert")},
    "not": op("invert", op("lt", a, b)),
    "select": select(op("lt", a, b), a, const(7)),
}
VALUES = [-(2**63), -(2**32), -7, -1, 0, 1, 3, 62, 64, 2**32, 2**63 - 1]


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_arithmetic_is_exact_or_rejected(name):
    checks = Checks()
    checks.define(a, "%a")
    checks.define(b, "%b")
    checks.do(f"store i64 {checks.value(EXPRESSIONS[name])}, ptr %result")
    body = "\n".join([*checks.lines, "ret i8 1", "reject:", "ret i8 0"])
    text = f"{DECLARATIONS}\ndefine i8 @f(i64 %a, i64 %b, ptr %result) {{\n{body}\n}}"
    library = load_object(compile_object(text, Target(), optimise=False), ["f"])
    word = ctypes.c_int64
    function = ctypes.CFUNCTYPE(ctypes.c_bool, word, word, ctypes.POINTER(word))(library.address("f"))
    result = word()
    for x, y in itertools.product(VALUES, repeat=2):
        if function(x, y, result):
            assert result.value == evaluate(EXPRESSIONS[name], {"a": x, "b": y}), (x, y)
        else:
            assert not (abs(x) < 10 and 0 < y < 10), "ordinary sizes must be accepted"
