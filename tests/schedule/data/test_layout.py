import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def transpose(A, B):
    m, n = A.shape
    T = np.empty((m, n))
    for i in range(m):
        for j in range(n):
            T[i, j] = A[i, j] + 1
    for y in range(n):
        for x in range(m):
            B[y, x] = T[x, y]


def neighbours(A, B):
    T = np.empty(len(A))
    for i in range(len(A)):
        T[i] = 2 * A[i]
        if i >= 2:
            B[i] = T[i] - T[i - 2]


CALLS = [(numbers(m, n), numbers(n, m)) for m, n in [(5, 9), (0, 2), (1, 1), (4, 4)]]


def test_blocked(golden):
    golden(
        "blocked",
        str(schedule_of(transpose, *CALLS[0]).layout("T", "{ [i, j] -> [floor(j / 4), i, j mod 4] }")),
    )


@pytest.mark.parametrize(
    "text",
    [
        "{ T[i, j] -> T[j, i] }",
        "{ [i, j] -> [floor(j / 4), i, j mod 4] }",
        "{ [i, j] -> [i + j, -j] }",
        "{ [i, j] -> [n - 1 - j, i] }",
    ],
)
def test_results(text):
    assert_same(transpose, schedule_of(transpose, *CALLS[0]).layout("T", text), *CALLS)


def test_elements_may_share_a_place_while_they_are_not_live_together():
    calls = [(numbers(n), numbers(n)) for n in (11, 0, 2, 3)]
    s = schedule_of(neighbours, *calls[0])
    assert_same(neighbours, s.layout("T", "{ [i] -> [i mod 3] }"), *calls)
    with pytest.raises(po.IllegalTransform, match="one would replace the other") as refusal:
        s.layout("T", "{ [i] -> [i mod 2] }")
    assert (refusal.value.witness.source, refusal.value.witness.sink) == (("S0", (2,)), ("S1", (2,)))


def test_sharing_a_place_between_threads():
    def doubled(A):
        T = np.empty(len(A))
        for i in range(len(A)):
            T[i] = A[i]
            A[i] += T[i]

    with pytest.raises(po.IllegalTransform, match="parallel loop 'i'"):
        schedule_of(doubled, numbers(3)).parallel("i").layout("T", "{ [i] -> [0] }")


@pytest.mark.parametrize(
    ("array", "text", "message"),
    [
        ("A", "{ [i, j] -> [j, i] }", "A is not a temporary"),
        ("T", "[j, i]", "cannot read .* as an affine map"),
        ("T", "{ [i] -> [i] }", "takes 1 subscripts, but T has 2"),
        ("T", "[q] -> { [i, j] -> [i + q, j] }", "'q' is not a size"),
        ("T", "{ [i, j] -> [i, k] }", "each element one place"),
        ("T", "{ [i, j] -> [i, j] : i < j }", "no place to some elements"),
    ],
)
def test_refusals(array, text, message):
    with pytest.raises(po.ScheduleError, match=message):
        schedule_of(transpose, *CALLS[0]).layout(array, text)
