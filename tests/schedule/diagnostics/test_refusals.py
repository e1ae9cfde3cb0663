"""Illegal steps: the witness, the words, and the repair."""

import re

import pytest

import polyopt as po
from tests.schedule import nests
from tests.schedule.nests import assert_same_results, refused, schedule_of

# The script, and the repair for its last step.
CASES = {
    "reorder": (nests.antidiagonal, 'reorder("j", "i")', 'skew("j", "i").reorder("j", "i")'),
    "tile": (
        nests.seidel,
        'tile({"t": 2, "i": 4, "j": 4})',
        'skew("i", "t").skew("j", "t").skew("j", "i").tile({"t": 2, "i": 4, "j": 4})',
    ),
    "tile_sweeps": (
        nests.jacobi,
        'tile({"t": 2, "i": 4})',
        'shift("S1.j", 1).fuse("S0.i", "S1.j").skew("i", "t", 2).tile({"t": 2, "i": 4})',
    ),
    "skew": (nests.paths, 'skew("i", "j", -1)', None),
    "shift": (nests.paths, 'shift("j", "-2 * j")', None),
    "reverse": (nests.paths, 'reverse("i")', None),
    "wavefront": (nests.antidiagonal, 'wavefront("i", "j")', 'skew("j", "i").wavefront("i", "j")'),
    "fuse": (nests.looks_ahead, 'fuse("i", "j")', 'shift("j", 2).fuse("i", "j")'),
    "distribute": (nests.feeds_back, 'distribute("i")', 'distribute("i", [["S1"], ["S0"]])'),
    "reorder_statements": (nests.two_passes, 'reorder_statements("S1", "S0")', None),
    "partition": (nests.paths, 'partition("j", "2 * j - 2")', None),
    "affine": (nests.paths, 'affine("{ S0[i, j] -> [i, -j] }")', None),
    "parallel": (nests.running_total, 'parallel("i")', 'distribute("i").parallel("S1.i")'),
    "parallel_wavefront": (nests.paths, 'parallel("i")', 'wavefront("i", "j")'),
    "vectorize": (nests.distance_four, 'vectorize("i", 8)', 'vectorize("i", 4)'),
    "vectorize_diagonal": (nests.paths, 'vectorize("j", 4)', 'skew("i", "j").vectorize("j", 4)'),
    "vectorize_scattered": (nests.diagonal_sums, 'vectorize("i", 4)', None),
    "vectorize_argmax": (nests.column_of_largest, 'vectorize("i", 4)', None),
    "unroll_and_jam": (nests.antidiagonal, 'unroll_and_jam("i", 2)', 'skew("j", "i").unroll_and_jam("i", 2)'),
}


@pytest.mark.parametrize("name", CASES)
def test_refusal(name, golden):
    function, script, repair = CASES[name]
    schedule = schedule_of(function)
    error = refused(schedule, script)
    golden(f"refused_{name}", re.sub(r"\S*nests\.py:\d+", "FILE:LINE", str(error)) + "\n")
    assert error.repair == repair
    if repair:
        assert_same_results(schedule.apply(repair), function)


def test_witness_is_the_smallest():
    error = refused(schedule_of(nests.antidiagonal), 'reorder("j", "i")')
    witness = error.witness
    assert (witness.source, witness.sink) == (("S0", (1, 1)), ("S0", (2, 0)))
    assert (witness.array, witness.element, witness.kind) == ("A", (1, 1), "flow")
    assert witness.params == {"m": 3, "n": 3}
    assert f"nests.py:{nests.antidiagonal.__code__.co_firstlineno + 4}" in str(error)


def test_witness_speaks_of_the_source_after_other_steps():
    schedule = schedule_of(nests.paths).partition("j", 3).shift("S0_hi.j", 7).split("S0_hi.j", 2)
    witness = refused(schedule, 'parallel("j_inner")').witness
    assert (witness.source, witness.sink) == (("S0", (1, 3)), ("S0", (1, 4)))


def test_witness_hides_the_subscripts_of_expansion():
    def twice(A, B, C):
        for i in range(A.shape[0]):
            t = A[i, 0]
            B[i, 0] = t
            t = A[i, 1]
            C[i, 0] = t

    witness = refused(schedule_of(twice), 'reorder_statements("S3", "S2")').witness
    assert (witness.array, witness.element) == ("t", ())


def test_marks_are_proved_again_after_each_step():
    schedule = schedule_of(nests.antidiagonal).skew("j", "i").parallel("j")
    assert schedule.is_legal('reorder("j", "i")')
    schedule = schedule_of(nests.paths).wavefront("i", "j")
    assert "parallel loop 'j'" in str(refused(schedule, 'reorder("j", "i")'))


def test_every_instance_needs_a_time_of_its_own():
    error = refused(schedule_of(nests.scale), 'affine("{ S0[i, j] -> [i + j] }")')
    assert "gives S0(i=0, j=1) and S0(i=1, j=0) the same time when m=2, n=2" in str(error)


def test_a_strided_loop_counts_lanes_in_iterations():
    assert "one vector of 'i'" in str(refused(schedule_of(nests.every_third), 'vectorize("i", 2)'))


@pytest.mark.parametrize("script", ['vectorize("i", 2)', 'parallel("i")', 'reverse("i")'])
def test_an_accumulator_that_is_read_keeps_its_order(script):
    assert refused(schedule_of(nests.prefix_sums), script).witness.array == "B"


@pytest.mark.parametrize("script", ['vectorize("j")', 'parallel("i")', 'reverse("j")', 'reorder("j", "i")'])
def test_strict_fp_forbids_only_inexact_regrouping(script):
    assert schedule_of(nests.total, "int64", strict_fp=True).is_legal(script)
    error = refused(schedule_of(nests.total, "float64", strict_fp=True), script)
    assert "would reassociate a floating-point sum, which strict_fp forbids" in str(error)
    with pytest.raises(po.IllegalTransform, match="reassociate"):
        po.compile(schedule_of(nests.total, "float64").apply(script), strict_fp=True)


def test_an_ordered_reduction_may_be_cut_into_runs_but_not_shuffled():
    schedule = schedule_of(nests.column_of_largest)
    assert schedule.is_legal('parallel("i").vectorize("j")')
    assert not schedule.is_legal('reorder("j", "i")')
    assert not schedule.is_legal('reverse("j")')


def test_sizes_that_no_call_can_have_are_no_objection():
    def slide(A, B, C):
        for i in range(C.shape[0]):
            A[i, 0] = A[i + B.shape[1], 0]

    assert schedule_of(slide).is_legal('vectorize("i")')
