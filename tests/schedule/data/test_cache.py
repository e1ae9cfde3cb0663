import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of, workspace


def gemm(alpha, A, B, C):
    m, depth = A.shape
    for i in range(m):
        for j in range(B.shape[1]):
            for k in range(depth):
                C[i, j] += alpha * A[i, k] * B[k, j]


def eliminate(A):
    n = len(A)
    for k in range(n):
        for i in range(k + 1, n):
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]


def gram(A, C):
    for i in range(len(A)):
        for j in range(i + 1):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * A[j, k]


def through_scratch(A, W, row):
    for r in range(len(A)):
        for p in range(len(row)):
            row[p] = 0
            for q in range(len(row)):
                row[p] += A[r, q] * W[q, p]
        for p in range(len(row)):
            A[r, p] = row[p]


def cross(A, B):
    for i in range(1, A.shape[0] - 1):
        for j in range(1, A.shape[1] - 1):
            B[i, j] = A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1]


GEMMS = [
    (2.0, numbers(m, p), numbers(p, n), numbers(m, n))
    for m, n, p in [(7, 9, 5), (1, 1, 1), (0, 3, 2), (3, 2, 0), (13, 17, 9)]
]
SQUARES = [(numbers(n, n, dtype=np.int64),) for n in (6, 0, 1, 2, 5)]


def tiled_gemm(**options):
    return schedule_of(gemm, *GEMMS[0], **options).tile({"j": 8, "k": 4, "i": 6})


def test_packed_panels(golden):
    s = tiled_gemm().split("j_inner", 4).reorder("j_inner_outer", "k_inner", "i_inner", "j_inner_inner")
    s = s.cache("B", at="k_outer", layout=["j_inner_outer", "k_inner", "j_inner_inner"])
    s = s.precompute("alpha * A[i, k]", at="i_outer", layout=["k_inner", "i_inner"])
    golden("packed_panels", str(s))
    s = s.reorder("B_cache_load.k_inner", "B_cache_load.j_inner_outer").vectorize(
        "B_cache_load.j_inner_inner"
    )
    assert_same(gemm, s.vectorize("j_inner_inner").parallel("i_outer"), *GEMMS)


@pytest.mark.parametrize(
    "step",
    [
        'cache("B")',
        'cache("B", layout=["j_outer", "k_outer", "k_inner", "j_inner"])',
        'cache("A", at="j_inner", name="panel")',
        'cache("C", at="i_outer", layout=["j_inner", "i_inner"])',
        'cache("C", at="j_outer").parallel("j_outer")',
        'cache("C", at="k_inner")',
        'cache("B", at="k_outer").cache("B_cache", at="i_inner")',
        'precompute("A[i][k]*alpha", at="i_outer")',
        'precompute("alpha * B[k, j]")',
        'precompute("alpha * A[i, k] * B[k, j]", at="j_inner")',
    ],
)
def test_results_of_a_product(step):
    assert_same(gemm, tiled_gemm().apply(step), *GEMMS)


def test_cached_accumulator(golden):
    golden("cached_accumulator", str(schedule_of(gemm, *GEMMS[0]).reorder("k", "j").cache("C", at="i")))


def test_a_copy_is_as_large_as_one_iteration_needs():
    s = schedule_of(gemm, *GEMMS[0]).tile({"j": 128, "k": 256, "i": 64}).cache("B", at="k_outer")
    assert workspace(s, 1.0, numbers(1, 600), numbers(600, 700), numbers(1, 700)) == 256 * 128 * 8


def test_one_reference_of_a_written_array():
    s = schedule_of(eliminate, *SQUARES[0]).tile({"j": 2, "i": 3})
    s = s.precompute("A[k, j]", at="j_outer", layout=["j_inner"]).precompute("A[i, k]", at="k")
    assert_same(eliminate, s.parallel("S0.j_outer"), *SQUARES)


def test_a_value_that_changes_before_its_use():
    s = schedule_of(eliminate, *SQUARES[0])
    with pytest.raises(po.IllegalTransform, match="A_pre_load would read it before that write") as refusal:
        s.precompute("A[k, j]")
    witness = refusal.value.witness
    assert (witness.source, witness.sink) == (("S0", (0, 1, 2)), ("S0", (1, 2, 2)))
    assert (witness.array, witness.element, witness.params) == ("A", (1, 2), {"n": 3})


def test_the_accumulator_is_not_an_operand():
    with pytest.raises(po.IllegalTransform, match=r"C\[0, 0\]"):
        schedule_of(gemm, *GEMMS[0]).precompute("C[i, j]", at="j")
    s = schedule_of(gemm, *GEMMS[0]).precompute("C[i, j]", at="k")
    assert_same(gemm, s, *GEMMS)
    assert not s.is_legal('parallel("k")')


def test_triangular_footprints_are_convex():
    calls = [(numbers(n, p), numbers(n, n)) for n, p in [(7, 3), (0, 2), (9, 5)]]
    s = schedule_of(gram, *calls[0]).tile({"j": 4, "k": 2, "i": 3})
    s = s.precompute("A[j, k]", at="k_outer", layout=["k_inner", "j_inner"])
    s = s.precompute("A[i, k]", at="i_outer", layout=["k_inner", "i_inner"])
    for name in "A_pre_load", "A_pre_2_load":
        (piece,) = s.nest.program.domains[name].get_basic_sets()
        assert "exists" not in str(piece) and "floor" not in str(piece)
    assert_same(gram, s, *calls)


def test_scratch_argument_becomes_private(golden):
    calls = [(numbers(r, n), numbers(n, n), numbers(n)) for r, n in [(5, 3), (0, 3), (1, 1), (2, 0)]]
    s = schedule_of(through_scratch, *calls[0])
    assert not s.is_legal('parallel("r")')
    golden("private_scratch", str(s.cache("row", at="r").parallel("r")))
    assert_same(through_scratch, s.cache("row", at="r").parallel("r"), *calls)
    assert_same(through_scratch, s.cache("row", at="r").reverse("r"), *calls)


def test_scratch_that_an_outer_loop_looks_at():
    def watched(A, row, out):
        for t in range(len(out)):
            for r in range(len(A) - 1, -1, -1):
                for p in range(r + 1):
                    row[p] = A[r, p] + t
            out[t] = row[0] + row[1]

    calls = [(numbers(n, n), numbers(n + 2), numbers(3)) for n in (4, 1, 0)]
    assert_same(watched, schedule_of(watched, *calls[0]).cache("row", at="r").parallel("r"), *calls)


@pytest.mark.parametrize("at", [None, "i", "j"])
def test_guarded_and_partial_writes(at):
    def clamp(A, B):
        for i in range(len(A)):
            for j in range(0, A.shape[1], 2):
                if A[i, j] > 0:
                    B[i, j] = 7
                if j + 1 < A.shape[1] and i > 1:
                    B[i, j + 1] = 9

    calls = [(numbers(m, n), numbers(m, n) + 20) for m, n in [(4, 7), (1, 1), (3, 0)]]
    assert_same(clamp, schedule_of(clamp, *calls[0]).cache("B", at=at), *calls)


def test_data_dependent_subscripts():
    def histogram(keys, counts):
        for i in range(len(keys)):
            for j in range(keys.shape[1]):
                counts[i, keys[i, j]] += 1

    call = numbers(3, 11, dtype=np.int64), numbers(3, 5)
    s = schedule_of(histogram, *call)
    assert_same(histogram, s.cache("counts", at="i").cache("keys", at="i"), call)
    assert_same(histogram, s.precompute("keys[i, j]", at="i"), call)


def test_stencil_footprint():
    calls = [(numbers(m, n), numbers(m, n)) for m, n in [(9, 11), (3, 3), (2, 8)]]
    s = schedule_of(cross, *calls[0]).tile({"i": 4, "j": 4}).cache("A", at="j_outer")
    assert s.nest.program.domains["A_cache_load"].n_basic_set() == 1
    assert_same(cross, s, *calls)


def test_a_guarded_division_is_not_hoisted():
    def divide(A, B):
        for i in range(len(A)):
            if A[i] != 0:
                B[i] = 100 // A[i]

    s = schedule_of(divide, *[numbers(3, dtype=np.int64)] * 2)
    with pytest.raises(po.ScheduleError, match="could fail, and data decides whether"):
        s.precompute("100 // A[i]")


def test_strict_fp_keeps_the_grouping():
    s = schedule_of(gemm, *GEMMS[0], strict_fp=True)
    assert_same(gemm, s.precompute("A[i, k] * alpha", at="i"), *GEMMS)
    with pytest.raises(po.IllegalTransform, match="regroups a floating-point product"):
        s.precompute("alpha * B[k, j]", at="i")


def test_text_may_leave_out_conversions():
    call = 2.0, numbers(3, 4, dtype=np.int8), numbers(4, 5, dtype=np.float32), numbers(3, 5, dtype=np.float32)
    assert_same(gemm, schedule_of(gemm, *call).precompute("alpha * A[i, k]", at="i"), call)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('cache("D")', "there is no array 'D'; the arrays are alpha, A, B, C"),
        ('cache("B", at="x")', "there is no loop 'x'"),
        ('cache("B", name="A")', "the name 'A' is taken"),
        ('cache("B", name="for")', "must be an identifier"),
        ('cache("B", at="i", layout="k")', r"a list of loops, such as \['k'\]"),
        ('cache("B", at="i", layout=3)', "a list of loops"),
        ('cache("B", at="j", layout=["i"])', "the layout loop 'i' is not inside the loop 'j'"),
        ('cache("B", at="i", layout=["k", "k"])', "names the loop 'k' twice"),
        ('cache("B", at="i", layout=["k"])', "several elements of B would share one place"),
        ('cache("C", at="i", layout=["j", "k"])', "an element of C would have several copies"),
        ('precompute("A[k, i]")', r"not part of what these statements compute:\n    S0: C\[i, j\] \+ alpha"),
        ('precompute("A[i,")', "is not an expression"),
        ('precompute("k")', "is index arithmetic"),
        ('precompute("A[i, k]", layout=["i"])', "leaves out a loop"),
    ],
)
def test_refusals(step, message):
    with pytest.raises(po.ScheduleError, match=message):
        schedule_of(gemm, *GEMMS[0]).apply(step)


def test_a_step_gives_up_past_its_budget(monkeypatch):
    schedule = tiled_gemm()
    monkeypatch.setattr("polyopt.limits.OPERATIONS_PER_STEP", 1)
    monkeypatch.setattr("polyopt.limits.OPERATIONS_PER_STATEMENT", 1)
    with pytest.raises(po.ScheduleError, match="too intricate for this step"):
        schedule.cache("B")
