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


def divides_where_it_may(A):
    for t in range(3):
        for j in range(len(A)):
            A[j] += 1
            if j < 40 * t:
                if j < len(A) // t:
                    A[j] += 1


@pytest.mark.parametrize("mark", ['unroll("b")', 'vectorize("b", 4)'])
def test_a_guard_that_may_raise_is_not_tested_for_a_whole_tile(mark):
    s = schedule_of(divides_where_it_may, numbers(11)).split("j", 4, ["a", "b"]).apply(mark)
    assert_same(divides_where_it_may, s, (numbers(11),))


def never_past_a_huge_limit(D):
    for t in range(2):
        for i in range(1, D.shape[0]):
            for j in range(1, D.shape[1]):
                D[i, j] = max(D[i - 1, j], D[i, j - 1])
                if j > t ^ (2**63 - 1):
                    D[i, j] += 1


def test_a_huge_limit_does_not_bound_the_steady_state():
    times = (f"S{n}[t, i, j] -> [t, floor((i - 1)/4), i + j, lane = (i - 1) mod 4, {n}]" for n in (0, 1))
    s = schedule_of(never_past_a_huge_limit, numbers(9, 30)).affine("{" + "; ".join(times) + "}")
    assert_same(never_past_a_huge_limit, s.vectorize("lane", 4), (numbers(9, 30),))
