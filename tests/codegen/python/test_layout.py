"""Breaking lines keeps them within the width, and changes neither the code nor its comments."""

import ast
import re

import pytest

from polyopt.codegen.python.layout import fitted

SUM = " + ".join(f"A[i - {n}, j] * -1e-05" for n in range(9))
NAMES = ", ".join(f"name{n}" for n in range(20))
STATEMENTS = {
    "signature": [f"def f({NAMES}, *, last=-1.5):", "    pass"],
    "update": [f"B[i, j] //= ({SUM}) ** -x  # S0"],
    "target": [f"B[{SUM}, {SUM}] = x  # S0"],
    "tuples": [f"{NAMES} = {NAMES}  # S0"],
    "one element": [f"x = np.empty(({SUM},), np.float32)", f"y = A[{SUM}][()]"],
    "choice": [f"x = {SUM} if not {SUM} <= 0 and (a | b) != c << 2 or d else fail(ValueError)"],
    "branches": [f"if {SUM} == 0:", f"    assert {SUM} > 0", f"elif np.isnan({SUM}):", f"    return {NAMES}"],
    "header": [f"for i in range(max(0, {SUM}), n):  # vector, 4 lanes; sum of {NAMES}", f"    S({NAMES})"],
    "view": [f"A = A[: {SUM}].reshape({NAMES})"],
    "comment": [f"# Pack {NAMES}", "x = 1"],
}


def check(lines, width):
    before, after = "\n".join(lines), "\n".join(fitted(lines, width))
    assert max(map(len, after.splitlines())) <= width, after
    assert ast.dump(ast.parse(after)) == ast.dump(ast.parse(before))
    assert " ".join(re.findall("# (.*)", after)) == " ".join(re.findall("# (.*)", before))


@pytest.mark.parametrize("name", STATEMENTS)
def test_every_width(name):
    for width in range(36, 200):
        check(STATEMENTS[name], width)


def test_deep_brackets():
    check(["x = " + "np.float32(y + " * 150 + "z" + ")" * 150 + "  # S0"], 110)


@pytest.mark.parametrize("depth", [18, 30, 70])
def test_deep_blocks(depth):
    check([*("    " * n + "if x:" for n in range(depth)), "    " * depth + f"x = {SUM}  # S0"], 110)


def test_operands_get_a_line_each_only_if_they_must():
    assert list(fitted(["x = min(first + second, third * (fourth - 1) + fifth)  # S0"], 28)) == [
        "x = min(",
        "    first + second,",
        "    third * (fourth - 1)",
        "    + fifth,",
        ")  # S0",
    ]
