"""Scheduled programs as C, compiled by gcc with every warning an error."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.names import Names, function_name
from tests.c_runner import STRICT_FLAGS, Stopped, compile_c, load_c, needs_gcc

pytestmark = needs_gcc
RANDOM = np.random.default_rng(0)


def whole(*shape):
    """Floats whose sums are exact in any order."""
    return RANDOM.integers(-5, 5, shape).astype(float)


def scheduled(function, arguments, script, strict_fp=False):
    return po.Schedule(po.kernel(function).program(*arguments), strict_fp).apply(script)


def matmul(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def total(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i]
    return s


def gather(x, at, y):
    for i in range(len(y)):
        y[i] = x[at[i]] if at[i] != 99 else 0.0


def mirrored(A):
    for i in range(A.shape[0]):
        row = np.empty(A.shape[1])
        for j in range(A.shape[1]):
            row[j] = A[i, j]
        for k in range(A.shape[1]):
            A[i, k] = row[A.shape[1] - 1 - k]


def swap(x, at):
    for i in range(len(x)):
        at[0], x[at[0]] = i, x[i] + at[0]


def test_the_text_of_a_tiled_product(golden):
    script = 'tile({"i": 32, "j": 32}).reorder("k", "j_inner").vectorize("j_inner", 8)'
    golden("c_matmul", scheduled(matmul, [whole(2, 2)] * 3, script).emit("c"))


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize(
    "script", [None, 'parallel("k")', 'vectorize("k")', 'split("j", 4).unroll("j_inner").reverse("i")']
)
def test_products(script, openmp):
    program = po.kernel(matmul).program(*[whole(2, 2)] * 3)
    f = compile_c(po.auto(program) if script is None else po.Schedule(program).apply(script), openmp)
    for m, n, depth in (0, 3, 1), (1, 1, 1), (5, 4, 0), (67, 131, 33):
        A, B, C = whole(m, depth), whole(depth, n), whole(m, n)
        expected = C + A @ B
        f(A, B, C)
        np.testing.assert_array_equal(C, expected)
    with pytest.raises(Stopped, match="BAD_SIZES"):
        f(whole(2, 3), whole(2, 2), whole(2, 2))


def test_a_sum_in_lanes_and_threads():
    s = scheduled(total, [whole(1)], 'split("i", 100).parallel("i_outer").vectorize("i_inner")')
    assert "#pragma omp simd reduction(+:" in s.emit("c")
    f = compile_c(s)
    for n in 0, 1, 101, 200_003:
        x = whole(n)
        assert f(x) == x.sum()


def test_a_loop_that_is_only_right_in_lockstep_is_not_marked_simd():
    def shift(x):
        for i in range(len(x) - 1):
            x[i] = x[i + 1]

    assert "omp simd" not in scheduled(shift, [whole(1)], 'vectorize("i")').emit("c")


@pytest.mark.parametrize("script", ["", 'parallel("i")', 'vectorize("i")'])
def test_subscripts_are_checked_only_where_they_are_used(script):
    x, y = np.arange(4.0), np.zeros(3)
    f = compile_c(scheduled(gather, [x, np.array([0]), y], script))
    f(x, np.array([-1, 99, 2]), y)
    assert y.tolist() == [3, 0, 2]
    for wild in 4, -5, 2**40:
        with pytest.raises(Stopped) as stopped:
            f(x, np.array([0, wild, 0]), y)
        assert stopped.value.status is Status.BAD_SUBSCRIPT


def test_each_thread_has_its_own_row_on_the_heap():
    f = compile_c(scheduled(mirrored, [whole(1, 1)], 'parallel("i")'))
    for shape in (0, 0), (301, 257), (2, 1_200_000):  # the last row is larger than a stack
        A = whole(*shape)
        expected = A[:, ::-1].copy()
        f(A)
        np.testing.assert_array_equal(A, expected)


def test_several_targets():
    ours, theirs = ([np.arange(5.0), np.array([3])] for _ in range(2))
    compile_c(scheduled(swap, ours, ""))(*ours)
    swap(*theirs)
    np.testing.assert_equal(ours, theirs)


def test_strict_fp_turns_off_fused_multiply_add():
    def residual(x, y):
        for i in range(len(x)):
            y[i] = x[i] * x[i] - y[i]

    x = RANDOM.random(50)
    y = x * x
    flags = ("-O2", "-ffp-contract=fast", *(["-mfma"] if po.Target().has("fma") else []))
    compile_c(scheduled(residual, [x, y], "", strict_fp=True), flags=flags)(x, y)
    assert not y.any()


def test_names_that_c_reserves():
    def exp(double, NAN, größe, po_min, free):
        for int64_t in range(len(double)):
            for α in range(2):
                free[int64_t] += min(double[int64_t], NAN) + größe * po_min[α]

    ours = [whole(3), 1.0, 2.0, whole(2), whole(3)]
    theirs = [np.copy(each) for each in ours]
    compile_c(scheduled(exp, ours, ""))(*ours)
    exp(*theirs)
    np.testing.assert_array_equal(ours[-1], theirs[-1])
    assert [function_name(name) for name in ("main", "y1", "blur")] == ["main_kernel", "y1_kernel", "blur"]


def test_a_plain_name_is_never_taken_by_a_respelled_one():
    names = Names(["é", "e", "$e", "int", "int_"])
    assert [names[each] for each in ("e", "int_", "é", "$e", "int")] == ["e", "int_", "e_", "e__2", "int__2"]


def test_statements_without_bodies_are_calls():
    text = po.Schedule(po.from_isl("[n] -> { S[i] : 0 <= i < n }")).reverse("i").emit("c")
    record = "int n; void S(int64_t i) { n = 10 * n + i; } int run(void) { kernel(4); return n; }"
    assert load_c(text + record, STRICT_FLAGS).run() == 3210


def test_a_temporary_that_only_some_pieces_of_a_loop_read_gives_no_warning():
    def late_reader(x, y, m):
        T = np.zeros(46)
        for i in range(len(x) - 1):
            for j in range(i, len(x) - 1):
                if i + m < len(x):
                    T[j + 6] = x[j]
        for i in range(len(x)):
            y[i] += T[i + 6]

    x, y = np.arange(5.0), np.zeros(5)
    compile_c(scheduled(late_reader, [x, y, 1], 'shift("S2.i", 6).fuse("S0.i", "S2.i")'))(x, y, 1)
    assert y.tolist() == [0, 1, 2, 3, 0]


def test_variables_that_are_only_compared_with_themselves_give_no_warning():
    def same(x, y):
        T = np.zeros(2, np.int64)
        for i in range(len(x)):
            t = T[i % 2] = x[i]
            y[i] = (t > t) + 2 * (T[i % 2] == T[i % 2])

    x, y = np.arange(3), np.zeros(3, np.int64)
    compile_c(po.Schedule(po.kernel(same).program(x, y)))(x, y)
    assert y.tolist() == [2, 2, 2]
