import numpy as np
import pytest

from polyopt.codegen.ir import For, If, Lanes
from polyopt.codegen.llvm import emit_llvm
from polyopt.codegen.passes.recurrences import carry_recurrences
from polyopt.model.expr import ZERO, Checked, Select, const, op
from polyopt.runtime.jit.loader import assembly
from polyopt.target import Target
from tests.guard_pages import SIDES, guarded
from tests.machine_ir import Compiled, argument, assign, function, i, n

x, y = argument("x", "int64"), argument("y", "int64")
row = i * 4 + Lanes(4)


def upwards(*body):
    return For("i", const(2), n, 1, body)


CARRIED = {
    "two back": upwards(assign(x.at(i), x.at(i - 1) + x.at(i - 2) * 3)),
    "downwards": For("i", n - 2, const(-1), -1, (assign(x.at(i), x.at(i) - x.at(i + 1)),)),
    "written twice": upwards(assign(x.at(i), x.at(i - 1) * 2), assign(x.at(i), x.at(i) + x.at(i - 1))),
    "written sometimes": upwards(If(op("gt", x.at(i - 1), x.at(i)), (assign(x.at(i), x.at(i - 1)),))),
    "vectors": For("i", const(1), n // 4, 1, (assign(x.at(row), x.at(row) + x.at(row - 4)),)),
}
LEFT_ALONE = {
    "also written": upwards(assign(x.at(i - 1), x.at(i - 1) + 1), assign(x.at(i), x.at(i - 1))),
    "another write": upwards(assign(x.at(n - i), y.at(i)), assign(x.at(i), x.at(i - 1))),
    "a write from data": upwards(
        assign(x.at(Checked(y.at(i) % n, n, False, "x")), i), assign(x.at(i), x.at(i - 1))
    ),
    "guarded read": For("i", ZERO, n, 1, (assign(x.at(i), Select(op("gt", i, ZERO), x.at(i - 1), i)),)),
}


@pytest.mark.parametrize("name", CARRIED)
def test_carrying_keeps_the_result(name):
    carried = carry_recurrences((CARRIED[name],))
    assert carried != (CARRIED[name],)
    before, after = Compiled(function([x], CARRIED[name])), Compiled(function([x], *carried))
    for side in SIDES:
        for size in 0, 1, 2, 3, 23:
            expected = np.random.default_rng(size).integers(0, 100, size)
            got = guarded(expected, side)
            before(size, expected), after(size, got)
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_an_element_that_may_change_or_not_exist_is_not_carried(name):
    assert carry_recurrences((LEFT_ALONE[name],)) == (LEFT_ALONE[name],)


def test_the_loop_is_left_with_a_store_and_no_load():
    target = Target.named("avx2")
    text = assembly(emit_llvm(function([x], *carry_recurrences((CARRIED["two back"],))), target).text, target)
    loop = text[text.index(".p2align", text.index("polyopt_kernel:")) :]
    assert [line.count("), %") for line in loop.splitlines() if "mov" in line and "(" in line] == [0]
