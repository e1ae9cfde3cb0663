"""Each hard case as written, under the automatic schedule, and under what its docstring names."""

import numpy as np
import pytest

import polyopt as po
from tests import hard_cases as cases
from tests.c_runner import compile_c, needs_gcc

SCRIPTS = {
    cases.tile_tail: [f'split("i", 3).split("i_inner", {n})' for n in (2, 8)],
    cases.sum_with_start: [
        'vectorize("k")',
        'parallel("k")',
        'split("k", 8).parallel("k_outer").vectorize("k_inner")',
    ],
    cases.argmax_like_numpy: ['split("k", 2).unroll("k_inner")'],
    cases.python_max: ['vectorize("k")', 'parallel("k")'],
    cases.past_two_gibibytes: ['vectorize("i", 2)', 'unroll("i")'],
    cases.overlapping: ['vectorize("i")', 'reverse("i")'],
    cases.row_sums: ['tile({"i": 2, "k": 2})', 'reorder("k", "i").vectorize("S1.i")', 'vectorize("k")'],
    cases.last_value: ['parallel("i")', 'reverse("i")', 'vectorize("i", 2)'],
    cases.wraps_to_the_end: ['vectorize("i")'],
    cases.modulo_below_zero: ['vectorize("i")', 'unroll("i")'],
    cases.needs_skew: ['skew("i", "t").tile({"t": 2, "i": 2})'],
    cases.long_recurrence: ['unroll("r")'],
    cases.row_major_wavefront: ['reorder("j", "i")', 'wavefront("i", "j")'],
}
AUTO = None
RUNS = [
    pytest.param(function, make, script, id=f"{function.__name__}-{n}-{'auto' if script is AUTO else script}")
    for n, (function, make) in enumerate(cases.CASES)
    for script in ("", AUTO, *SCRIPTS.get(function, ()))
]


def schedule_of(function):
    make = next(make for each, make in cases.CASES if each is function)
    return po.Schedule(po.kernel(function).program(*make()))


def outcome(function, arguments):
    """The result, and the arguments afterwards. Of a huge array, only the start of each row."""
    result = function(*arguments)
    return result, [each[:, :8] if np.size(each) > 2**20 else each for each in arguments]


@pytest.mark.parametrize(("function", "make", "script"), RUNS)
def test_gives_what_python_gives(function, make, script, monkeypatch):
    monkeypatch.setattr("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
    kernel = po.kernel(function, schedule=script, threads=2)
    np.testing.assert_equal(outcome(kernel, make()), outcome(function, make()))


@needs_gcc
def test_modulo_in_emitted_c():
    A, B = np.arange(8), cases.zeros(4)
    compile_c(schedule_of(cases.modulo_below_zero))(A, B)
    assert list(B) == [7, 4, 5, 6]


def test_fusing_with_a_maximum_is_refused():
    with pytest.raises(po.IllegalTransform, match=r"writes m, and later S2\(j=0\) reads it") as caught:
        schedule_of(cases.subtract_max).fuse("i", "j")
    assert caught.value.witness.array == "m"


def test_fusing_a_backwards_read_is_refused():
    with pytest.raises(po.IllegalTransform) as caught:
        schedule_of(cases.reads_backwards).fuse("i", "j")
    witness = caught.value.witness
    (_, (i,)), (_, (j,)) = witness.source, witness.sink
    assert (witness.array, witness.element) == ("T", (i,))
    assert i == 3 - j > j


def test_tiling_is_refused_with_the_skew_that_allows_it():
    with pytest.raises(po.IllegalTransform) as caught:
        schedule_of(cases.needs_skew).tile({"t": 2, "i": 2})
    assert caught.value.repair == 'skew("i", "t").tile({"t": 2, "i": 2})'
    assert caught.value.repair in str(caught.value)


def test_unrolled_code_grows_linearly():
    schedule = schedule_of(cases.long_recurrence)
    half, whole = (schedule.split("r", n).unroll("r_inner").emit("llvm").count("\n") for n in (150, 300))
    assert 300 < whole < 2.2 * half


def test_unrolling_without_end_is_refused():
    def very_long_recurrence(x):
        for r in range(65536):
            x = (x * x + x) % 1009
        return x

    with pytest.raises(po.ScheduleError, match="would make 65536 statements, past the limit of 1024"):
        po.Schedule(po.kernel(very_long_recurrence).program(2)).unroll("r")
