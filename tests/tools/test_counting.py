import islpy as isl
import numpy as np
import pytest

import polyopt as po
from benchmarks import BENCHMARKS
from polyopt.tools.points import count_points


@pytest.mark.parametrize(
    "text",
    [
        "{ [i] : 1 = 0 }",
        "{ [] }",
        "{ [i, j, k] : 0 <= k < j < i < 23 }",
        "{ [i, j] : -5 <= i < 40 and 0 <= j < 2i and (i + j) mod 3 = 0 }",
        "{ [i, j] : 0 <= i, j < 20 and (i < 3 or j > 2i or i = j) }",
        "{ [i, j] : 0 <= i < 50 and j = floor(i / 7) }",
        "{ [x] : exists a, b : x = 5a + 7b and 0 <= a, b < 9 }",
    ],
)
def test_points_as_isl_counts_them(text):
    assert count_points(isl.Set(text)) == isl.Set(text).count_val().to_python()


def test_large_sets_are_exact():
    assert count_points(isl.Set("{ [i, j, k] : 0 <= i, j, k < 10000000 }")) == 10**21
    assert count_points(isl.Set("{ [i, j, k] : 0 <= k < j < i < 1000 }")) == 1000 * 999 * 998 // 6


def test_lu_has_its_textbook_count():
    n = 100
    counts = po.counts(BENCHMARKS["lu"].program(), {"n": n})
    assert counts.exact
    assert counts.operations["div float64"] == n * (n - 1) // 2
    assert counts.flops == (4 * n**3 - 3 * n**2 - n) // 6
    footprint = counts.footprints["A"]
    assert (footprint.touched, footprint.written, footprint.bytes) == (n * n, n * (n - 1), 8 * n * n)


def test_a_schedule_counts_its_copies():
    s = po.Schedule(BENCHMARKS["mvt"].program()).cache("u", at="S0.i")
    assert po.counts(s, 10).instances["u_cache_load"] == 100


def test_a_branch_on_data_gives_upper_bounds():
    def halve(A):
        for i in range(len(A)):
            if A[i] > 0:
                A[i] /= 2

    counts = po.counts(po.kernel(halve).program(np.ones(1)), 7)
    assert not counts.exact and counts.operations["div float64"] == 7


def test_every_size_must_be_given():
    with pytest.raises(po.ArgumentError, match="the counts of atax need a value for n"):
        po.counts(BENCHMARKS["atax"].program(), {"m": 3})
