"""Each order and machine primitive: the nest that it gives, and that nest's results."""

import inspect

import islpy as isl
import pytest

import polyopt as po
from tests.schedule import nests
from tests.schedule.nests import AVX2, assert_same_results, refused, schedule_of

CASES = {
    "split": (nests.scale, 'split("j", 4)'),
    "split_strided": (nests.every_third, 'split("i", 2)'),
    "split_descending": (nests.back_substitution, 'split("i", 4)'),
    "tile": (nests.scale, 'tile({"j": 4, "i": 2})'),
    "tile_imperfect": (nests.product, 'tile({"i": 4, "j": 4, "k": 2})'),
    "tile_triangular": (nests.elimination, 'tile({"k": 4, "i": 4, "j": 4})'),
    "reorder": (nests.paths, 'reorder("j", "i")'),
    "reorder_imperfect": (nests.product, 'reorder("k", "j")'),
    "skew": (nests.antidiagonal, 'skew("j", "i").reorder("j", "i")'),
    "shift": (nests.looks_ahead, 'shift("j", 2).fuse("i", "j")'),
    "shift_by_size": (nests.scale, 'shift("j", "i - n")'),
    "reverse": (nests.antidiagonal, 'reverse("j")'),
    "wavefront": (nests.paths, 'wavefront("i", "j")'),
    "wavefront_of_tiles": (nests.paths, 'tile({"i": 4, "j": 4}).wavefront("i_outer", "j_outer")'),
    "wavefront_descending": (nests.antidiagonal, 'reverse("j").wavefront("i", "j")'),
    "fuse": (nests.two_passes, 'fuse("i", "j")'),
    "fuse_past_another": (nests.three_passes, 'fuse("i", "k")'),
    "distribute": (nests.running_total, 'distribute("i")'),
    "distribute_groups": (nests.feeds_back, 'distribute("i", [["S1"], ["S0"]])'),
    "reorder_statements": (nests.feeds_back, 'reorder_statements("B", "C")'),
    "partition": (nests.scale, 'partition("j", "i").reverse("S0_hi.j")'),
    "partition_descending": (nests.back_substitution, 'partition("i", "n // 2")'),
    "partition_reduction": (
        nests.product,
        'partition("k", "i // 4 * 4").reorder_statements("S1_hi", "S1_lo")',
    ),
    "affine": (nests.paths, 'affine("{ S0[i, j] -> [d, i] : d = i + j }")'),
    "affine_sequence": (nests.two_passes, 'affine("{ S0[i] -> [x = i, 0]; S1[j] -> [x = j + 1, 1] }")'),
    "affine_of_one_statement": (nests.product, 'affine("{ S1[i, j, k] -> [i, -k, j] }")'),
    "reindex": (nests.scale, 'skew("j", "i").reindex("{ S0[i, j] -> [i, d = i + j] }")'),
    "reindex_argmax": (
        nests.column_of_largest,
        'reindex("{ S1[i, j] -> [i, k = -j] }").vectorize("k", 2)',
    ),
    "parallel": (nests.product, 'parallel("i")'),
    "parallel_collapsed": (nests.total, 'parallel("i", "j")'),
    "parallel_argmax": (nests.column_of_largest, 'parallel("i")'),
    "vectorize": (nests.scale, 'vectorize("j")'),
    "vectorize_outer": (nests.product, 'vectorize("j", 4)'),
    "vectorize_reduction": (nests.product, 'vectorize("k", 4)'),
    "vectorize_distant": (nests.distance_four, 'vectorize("i", 4)'),
    "vectorize_anti": (nests.shift_down, 'vectorize("i", 4)'),
    "unroll": (nests.scale, 'split("j", 3).unroll("j_inner")'),
    "unroll_and_jam": (nests.product, 'unroll_and_jam("i", 2)'),
    "prefetch": (nests.product, 'prefetch("B", "k", 2)'),
    "marks_are_kept": (nests.scale, 'parallel("i").vectorize("j", 2).tile({"i": 4, "j": 4})'),
}


@pytest.mark.parametrize("name", CASES)
def test_nest(name, golden):
    function, script = CASES[name]
    schedule = schedule_of(function, target=AVX2).apply(script)
    assert schedule.script == script
    golden(name, f"# {script}\n{schedule}")


@pytest.mark.parametrize("name", CASES)
def test_results(name):
    function, script = CASES[name]
    assert_same_results(schedule_of(function).apply(script), function)


@pytest.mark.parametrize("name", [name for name in CASES if hasattr(po.Schedule, name)])
def test_method_shows_before_and_after(name):
    method = getattr(po.Schedule, name)
    assert "->" in method.__doc__
    assert next(iter(inspect.signature(method).parameters)) == "self"


@pytest.mark.parametrize(
    ("function", "script", "message"),
    [
        (nests.scale, 'split("i", 0)', "split: the factor must be at least 1, not 0"),
        (nests.scale, 'split("i", 2.5)', "split: the factor must be an integer, not 2.5"),
        (nests.scale, 'split("i", 99999999999999999999)', "must be at most 2147483647"),
        (nests.scale, 'split("i", 99999).split("i_outer", 99999)', "'i_outer_outer' multiply to more than"),
        (nests.scale, 'skew("j", "i", 99999).skew("i", "j", 99999)', "the loop 'i' multiply to more than"),
        (nests.scale, ".".join(f'split("i{"_inner" * n}", 2)' for n in range(47)), "the limit of 48 loops"),
        (nests.scale, 'tile(["i", "j"])', "tile: give a size for each loop"),
        (nests.scale, "tile({})", "tile: name at least 1 loop, not 0"),
        (nests.scale, 'tile({"i": -4})', "tile: the size for 'i' must be at least 1, not -4"),
        (nests.two_passes, 'reorder("j", "i")', "the loops 'j' and 'i' do not lie one inside another"),
        (nests.scale, 'reorder("i", "S0.i")', "reorder: the loop 'S0.i' is named twice"),
        (nests.product, 'skew("j", "k")', "S0 is inside 'j' but not inside 'k'; distribute 'j' first"),
        (nests.scale, 'shift("i", "q")', "'q' in 'q' is no size, and no loop round S0; use i, j, m, n"),
        (nests.scale, 'wavefront("j", "i")', "wavefront: name the outermost loop, 'i', first"),
        (nests.scale, 'fuse("i", "j")', "the loops 'i' and 'j' are not siblings"),
        (nests.two_passes, 'parallel("i").vectorize("j").fuse("i", "j")', "marked in different ways"),
        (nests.feeds_back, 'distribute("i", ["S1"])', "must name each statement in 'i' once: S0, S1"),
        (nests.scale, 'reorder_statements("S0", "S7")', "there is no statement 'S7'; the statements are S0"),
        (nests.scale, 'partition("j", "i * n")', "partition: 'i * n' is not affine"),
        (nests.scale, 'partition("j", "n / 2")', "`n / 2` is not an index expression"),
        (nests.scale, 'partition("j", "n +")', "'n +' is not an expression"),
        (nests.scale, 'affine("{ S0[i] -> [i] }")', "S0 has the iterators [i, j], but the map gives it 1"),
        (nests.scale, 'affine("{ S0[i, j] -> [i * j] }")', "as an affine map, such as"),
        (nests.scale, 'affine("{ S0[i, j] -> [i, j] : j > 0 }")', "gives no time to some instances of S0"),
        (nests.scale, 'affine("{ S0[i, j] -> [i, x] }")', "gives more than one time"),
        (nests.scale, 'affine("[q] -> { S0[i, j] -> [i + q, j] }")', "there is no size 'q'"),
        (nests.scale, 'reindex("{ S0[i, j] -> [d = i + j] }")', "the same iterators to different instances"),
        (nests.scale, 'reindex("{ S0[i, j] -> [i, i + j] }")', "number 1 of S0 needs a name of its own"),
        (nests.product, 'parallel("i", "k")', "the loop 'j' lies between the loops to collapse"),
        (nests.product, 'parallel("j", "k")', "'j' holds more than 'k', so they cannot be collapsed"),
        (nests.scale, 'parallel("j").vectorize("j")', "the loop 'j' is already parallel"),
        (nests.scale, 'vectorize("i").parallel("j")', "'j' cannot lie inside the vector loop 'i'"),
        (nests.scale, 'vectorize("j", 1000)', "the width must be at most 256, not 1000"),
        (nests.scale, 'unroll("j")', "the unrolled loop 'j' needs a constant bound on its length; split it"),
        (nests.scale, 'unroll_and_jam("i", 64).unroll_and_jam("j", 64)', "past the limit of 1024"),
        (nests.scale, 'prefetch("B", "j")', "the loop 'j' does not use an array 'B'; it uses A, C"),
    ],
)
def test_request_that_makes_no_sense(function, script, message):
    assert message in str(refused(schedule_of(function), script, po.ScheduleError))


@pytest.mark.parametrize(("dtype", "lanes"), [("float64", 4), ("float32", 8), ("uint8", 32)])
def test_default_width_fills_a_register(dtype, lanes):
    schedule = schedule_of(nests.shift_down, dtype, target=AVX2).vectorize("i")
    assert schedule.nest.order.width == lanes


def test_unrolled_length_follows_later_steps():
    schedule = schedule_of(nests.seidel).unroll("t")
    assert schedule.nest.order.width == 3
    assert schedule.split("t", 2).nest.order.width == 2


def test_unrolling_covers_bounds_that_are_looser_than_the_range():
    def sparse(A, B, C):
        n = A.shape[0]
        for i in range(n):
            for j in range(i, min(n, i + 3)):
                for k in range(n):
                    if j + 1 <= 4 * k <= j + 2:
                        A[i, j] += k + 1

    assert_same_results(schedule_of(sparse).unroll("j"), sparse)


def test_loops_that_would_miss_instances_are_never_emitted():
    def strided(A, B, C):
        for i in range(0, A.shape[0] - 5, 3):
            for j in range(5):
                for k in range(j, 5):
                    C[i, j] += A[i, k]

    schedule = schedule_of(strided).skew("j", "i", -1).skew("i", "j", -1).split("j", 3)
    try:
        assert_same_results(schedule, strided)
    except po.ScheduleError as error:  # isl 0.28 drops the first row
        assert "no correct loops could be generated for this order of S0" in str(error)


@pytest.mark.parametrize("script", ['vectorize("i", 4)', 'parallel("i")'])
def test_two_reductions_into_one_array(script, monkeypatch):
    def sum_and_maximum(A, B, C):
        for i in range(A.shape[0] - 1):
            C[0, 0] += A[i, 0]
            C[0, 1] = max(C[0, 1], A[i, 1])

    monkeypatch.setattr("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
    assert_same_results(schedule_of(sum_and_maximum).apply(script), sum_and_maximum)


def test_a_schedule_from_isl_is_checked_and_recorded():
    schedule = schedule_of(nests.seidel)
    (statement,) = schedule.program.statements
    validity = isl.UnionMap("{ }")
    for dependence in schedule.program.dependences():
        validity = validity.add_map(dependence.relation)
    constraints = isl.ScheduleConstraints.on_domain(isl.UnionSet.from_set(statement.domain))
    skewed = schedule.affine(constraints.set_validity(validity).set_proximity(validity).compute_schedule())
    assert str(schedule.apply(skewed.script)) == str(skewed)
    assert_same_results(skewed.tile(dict.fromkeys(skewed.loops, 2)), nests.seidel)
    assert schedule.affine(schedule.tree).loops == ("t", "i", "j")
