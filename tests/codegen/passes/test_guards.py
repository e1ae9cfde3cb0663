import pytest

from polyopt.codegen import ir
from polyopt.codegen.passes.guards import hoist_guards
from tests.beside import assert_same, numbers, schedule_of


def skips_zeros(A, B):
    for i in range(len(B)):
        for j in range(B.shape[1]):
            if A[i] != 0:
                B[i, j] += A[i]


def changes_its_guard(A, B):
    for i in range(len(B)):
        for j in range(B.shape[1]):
            if A[i] > 0:
                A[i] -= abs(B[i, j])


@pytest.mark.parametrize("script", ["", 'vectorize("i", 4)'])
@pytest.mark.parametrize("function", [skips_zeros, changes_its_guard])
def test_only_a_guard_that_cannot_change_leaves_its_loop(function, script):
    calls = [(numbers(7), numbers(7, 5)), (numbers(0), numbers(7, 0))]
    s = schedule_of(function, *calls[0]).apply(script)
    body = hoist_guards(s.lowered()[1].body)
    *_, inner = (node for node in ir.nodes(body) if isinstance(node, ir.For))
    assert isinstance(inner.body[0], ir.Assign) == (function is skips_zeros)
    assert_same(function, s, *calls)
