"""An explanation names only the loops that miss threads or vectors, and offers legal steps."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import schedule_of
from tests.frontends.python.agreement import defined


def product(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            for j in range(C.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def paths(A):
    for i in range(1, A.shape[0]):
        for j in range(1, A.shape[1]):
            A[i, j] = A[i - 1, j] + A[i, j - 1]


def total(A):
    s = 0.0
    for i in range(len(A)):
        s += A[i]
    return s


def test_an_optimised_product_has_reasons_and_needs_no_advice():
    program = po.kernel(product).program(*np.ones((3, 2, 2)))
    explanation = po.explain(program)
    assert explanation.reasons == po.auto(program).reasons != () and explanation.advice == ()
    assert explanation.reasons[0] in str(explanation)


def test_following_the_advice_leaves_none():
    s = schedule_of(product, *np.ones((3, 2, 2)))
    steps = [line.rpartition(": ")[2] for line in po.explain(s).advice]
    assert steps == ['parallel("i")', 'vectorize("j")']
    assert str(po.explain(s.apply(".".join(steps)))) == "No loop misses threads or vectors."


def test_an_obstacle_comes_with_a_way_round_it():
    s = schedule_of(paths, np.ones((2, 2)))
    first = po.explain(s).advice[0]
    assert first.startswith("i is not parallel: S0(i=1, j=1) writes A[1, 1], and later S0(i=2, j=1) reads it")
    assert "# parallel" in str(s.apply(first.partition("This is legal instead: ")[2]))


def test_one_obstacle_to_both_is_said_once():
    (line,) = po.explain(schedule_of(total, np.ones(2), strict_fp=True)).advice
    assert line.startswith("i is not parallel or vectorised") and "strict_fp" in line


def test_a_kernel_needs_arguments():
    with pytest.raises(po.Error, match=r"call its \.program"):
        po.explain(po.kernel(total))


def advice_on(text):
    return po.explain(schedule_of(defined(text), np.ones(3))).advice


def test_a_loop_that_data_ends_says_so():
    (line,) = advice_on("def f(x):\n while x[0] > 1:\n  x[0] /= 2\n")
    assert line.startswith("while at line 2 is not parallel or vectorised: data decides")


@pytest.mark.parametrize(
    "body",
    ["  if x[i] > 1:\n   return i\n return -1\n", "  if x[i] > 1:\n   out.append(i)\n return out\n"],
    ids=["a search", "a filter"],
)
def test_loops_that_get_vectors_without_a_step_miss_only_threads(body):
    f = defined("def f(x):\n out = []\n for i in range(len(x)):\n" + body)
    advice = po.explain(po.auto(po.kernel(f).program(np.ones(3)), target=po.Target.named("avx2"))).advice
    assert len(advice) == 1 and "is not parallel:" in advice[0]
