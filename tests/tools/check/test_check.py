"""`po.check` passes right code, and fails wrong code however small the mistake."""

import math
from dataclasses import replace

import numpy as np
import pytest

import polyopt as po
from benchmarks import BENCHMARKS
from polyopt.model.expr import Var, const, op
from tests.hard_cases import overlapping

SQUARE = np.ones((2, 2))


def matmul(A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in range(m):
        for j in range(n):
            for k in range(depth):
                C[i, j] += A[i, k] * B[k, j]


def program(function, *args):
    return po.kernel(function).program(*args)


def against(reference, dtype=np.float64):
    """A product that claims another function for its source."""
    return po.Schedule(replace(program(matmul, *[SQUARE.astype(dtype)] * 3), reference=reference))


def test_sizes_cross_every_tile_and_leave_remainders():
    s = po.Schedule(program(matmul, SQUARE, SQUARE, SQUARE)).tile({"i": 24, "j": 1000}).vectorize("k", 16)
    small, large = po.check(s).comparisons
    assert (small.reference, large.reference) == (
        "the source in plain Python",
        "the source compiled as written",
    )
    for name, tile in {"m": 24, "n": 1000, "depth": 16}.items():
        assert large.sizes[name] > tile and large.sizes[name] % tile
    assert len(set(large.sizes.values())) == 3


def test_tiles_too_large_to_cross_together_are_crossed_in_turn():
    report = po.check(po.Schedule(program(matmul, SQUARE, SQUARE, SQUARE)).tile(dict.fromkeys("ijk", 2048)))
    assert not report.notes
    assert all(max(each.sizes[size] for each in report.comparisons) > 2048 for size in ("m", "n", "depth"))


def test_a_parallel_loop_gets_enough_work_to_use_threads():
    report = po.check(po.Schedule(program(matmul, SQUARE, SQUARE, SQUARE)).parallel("i"))
    assert math.prod(report.comparisons[-1].sizes.values()) > 10**6


def test_given_sizes_are_kept_and_an_uncrossed_tile_is_mentioned():
    s = po.Schedule(program(matmul, SQUARE, SQUARE, SQUARE)).split("i", 64)
    assert po.check(s, sizes={"n": 3}).comparisons[-1].sizes["n"] == 3
    report = po.check(s, sizes=5)
    assert report.comparisons[0].sizes == {"m": 5, "depth": 5, "n": 5}
    assert "note: these sizes stay within one tile of i (64)" in str(report)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_one_missing_term_is_found(dtype):
    def lacks_a_term(A, B, C):
        C += A @ B
        C[-1, -1] -= A[-1, -1] * B[-1, -1]

    with pytest.raises(po.CheckFailed, match=r"1 of 40000 elements of C differ; the first: C\[199, 199\] is"):
        s = against(lacks_a_term, dtype)
        po.check(
            s,
            *(
                np.random.default_rng(n).uniform(1, 9, shape).astype(dtype)
                for n, shape in enumerate([(200, 30), (30, 200), (200, 200)])
            ),
        )
    with pytest.raises(po.CheckFailed, match="does not match the source in plain Python on random data at"):
        po.check(s)


def test_a_large_element_does_not_hide_a_small_one():
    def slightly_off(A, B, C):
        C += A @ B
        C[1, 0] *= 1 + 1e-9

    args = np.array([[1e20, 1e20], [1, 1]]), SQUARE, np.zeros((2, 2))
    with pytest.raises(po.CheckFailed, match=r"C\[1, 0\] is 2.0, but should be 2.000000002"):
        po.check(against(slightly_off), *args)
    assert po.check(against(slightly_off), *args, rtol=1e-6).comparisons[0].rtol == 1e-6


def test_nan_in_place_of_a_number_fails():
    def with_nan(A, B, C):
        C += A @ B
        C[0, 1] = np.nan

    with pytest.raises(po.CheckFailed, match=r"C\[0, 1\] is 3.0, but should be nan"):
        po.check(against(with_nan), SQUARE, SQUARE, SQUARE.copy())


def test_cancellation_does_not_fail_a_reassociated_sum():
    def total(A):
        s = np.float32(0)
        for i in range(len(A)):
            s += A[i]
        return s

    a = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    a -= a.mean() - 1e-4
    report = po.check(po.Schedule(program(total, a)).vectorize("i", 8), a)
    assert report.comparisons[0].error > 0


def test_results_that_are_all_nan_prove_nothing():
    def hopeless(A):
        for i in range(len(A)):
            A[i] = np.sqrt(-1 - A[i] * A[i])

    with pytest.raises(po.CheckFailed, match="all NaN, which proves nothing"):
        po.check(po.Schedule(program(hopeless, np.ones(1))))


@pytest.mark.parametrize("name", ["cholesky", "lu", "gramschmidt", "durbin", "trisolv"])
def test_factorisations_pass(name):
    s = po.Schedule(BENCHMARKS[name].program())
    assert po.check(s).comparisons[0].error < 1e-6
    assert po.check(s, sizes=150).comparisons[0].error < 1e-6


def test_data_suits_subscripts_and_divisors():
    def gather(table, at, divisors, out):
        for i in range(len(out)):
            out[i] = table[at[i]] // divisors[i]

    ints = np.ones(1, np.int16)
    assert (
        po.check(po.Schedule(program(gather, ints, ints, ints, ints)), sizes=1000).comparisons[0].error == 0
    )


def test_arguments_keep_their_values_and_their_overlap():
    a = np.arange(6)
    report = po.check(po.kernel(overlapping), a[1:], a[:-1])
    assert a.tolist() == list(range(6))
    assert "the schedule was not put to the test" in report.notes[0]


def test_a_specialised_schedule_is_checked_at_its_own_sizes():
    s = po.Schedule(program(matmul, SQUARE, SQUARE, SQUARE)).specialize(m=4, depth=70).split("k", 8)
    assert po.check(s).comparisons[0].sizes.items() >= {"m": 4, "depth": 70}.items()


def test_sizes_that_optimised_code_does_not_take_are_checked_with_a_note():
    p = program(matmul, *[SQUARE.astype(int)] * 3)
    s = po.Schedule(replace(p, conditions=(op("le", Var("n"), const(5)),)))
    assert not po.check(s).notes
    report = po.check(s, sizes={"n": 6})
    assert report.comparisons[0].error == 0
    assert "the schedule was not put to the test" in report.notes[0]


def test_strict_fp_is_compared_bit_for_bit():
    s = po.Schedule(program(matmul, SQUARE, SQUARE, SQUARE), strict_fp=True).reorder("k", "j").vectorize("j")
    exact = po.check(s).comparisons[-1]
    assert (exact.reference, exact.rtol, exact.error) == ("the source compiled as written", 0, 0)


def test_a_bound_such_as_n_minus_w_still_crosses_its_tile():
    def correlate(x, w, y):
        for i in range(len(x) - len(w) + 1):
            for k in range(len(w)):
                y[i] += x[i + k] * w[k]

    report = po.check(po.Schedule(program(correlate, *np.ones((3, 1)))).tile({"i": 32, "k": 32}))
    assert not report.notes


def test_a_compute_definition_with_a_free_size():
    n, height = po.sizes("n height")
    A = po.placeholder((2 * n,), "float32", name="A")
    B = po.compute((height, n), lambda y, x: A[2 * x + 1] * y, name="B")
    assert set(po.check(po.program([A], [B])).comparisons[0].sizes) == {"n", "height"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sizes": {"rows": 3}}, "matmul has no size rows; its sizes are m, depth"),
        ({"sizes": {"m": 2.5}}, "m must be a whole number"),
        (
            {"sizes": {"depth": 9, "B_dim0": 2, "m": 1, "n": 1}},
            "no sizes were found at which matmul can run with depth=9",
        ),
        ({"sizes": 0}, "nothing runs"),
        ({"sizes": "big"}, "sizes must be a number or a mapping"),
        ({"rtol": -1}, "rtol must be a number from 0 up to 1"),
        ({"seed": -1}, "seed must be a whole number"),
    ],
)
def test_mistakes(keywords, message):
    with pytest.raises(po.Error, match=message):
        po.check(against(matmul), **keywords)
