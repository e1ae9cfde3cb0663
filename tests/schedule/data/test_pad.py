import numpy as np
import pytest

import polyopt as po
from polyopt.model.polyhedra.affine import fix_sizes
from tests.frontends.compute.running import assert_same, checker, data, printed

m, n, p = po.sizes("m n p")
k = po.reduce_axis(p, name="k")
SHAPES = [(0, 2, 3), (1, 1, 1), (4, 4, 4), (5, 3, 9)]


def product(reduce=po.sum, item=lambda a, b: a * b, dtype="float32", **options):
    A, B = po.placeholder((m, p), dtype, name="A"), po.placeholder((n, p), dtype, name="B")
    C = po.compute((m, n), lambda i, j: reduce(item(A[i, k], B[j, k]), axis=k), name="C")
    return po.Schedule(po.program([A, B], [C]), **options)


def instances(schedule, statement, **sizes):
    return fix_sizes(schedule.nest.program.domains[statement], sizes).count_val().to_python()


def assert_like_the_source(function, script, *args):
    """The arguments are views into larger arrays, whose other elements must neither matter nor change."""

    def run(kernel):
        wholes = [np.pad(a, 8, constant_values=99) if isinstance(a, np.ndarray) else a for a in args]
        views = [w[(slice(8, -8),) * w.ndim] if isinstance(w, np.ndarray) else w for w in wholes]
        result = kernel(*views)
        return (*wholes, *([] if result is None else [result]))

    schedule = po.Schedule(po.kernel(function).program(*args)).apply(script)
    for kernel in po.compile(schedule), printed(schedule):
        assert_same(run(kernel), run(function))
    return schedule


def test_golden(golden):
    golden("pad", str(product(target=po.Target.named("avx2")).pad("i", 16).pad("C.k", 4)))


@pytest.mark.parametrize(
    "script",
    [
        'pad("i", 4).pad("j", 4).pad("k", 4)',
        'tile({"i": 4, "j": 4, "k": 4}).pad("k_inner", 4)'
        '.pad("C_update.i_inner", 4).pad("C_update.j_inner", 4)',
        'reverse("k").parallel("i").pad("k", 4).pad("C.j", 4).pad("C.i", 4).vectorize("C.k")',
    ],
)
def test_every_loop_of_a_product(script):
    schedule = product().apply(script)
    assert instances(schedule, "C_update", m=5, n=3, p=9) == 8 * 4 * 12
    assert "if" not in str(schedule).partition("# C_update")[0].rpartition("\n")[2]
    check = checker(schedule)
    for rows, columns, depth in [*SHAPES, (2, 2, 0)]:
        a, b = data((rows, depth)), data((columns, depth), seed=1)
        check(a @ b.T, a, b)


@pytest.mark.parametrize(
    ("kind", "item", "dtype", "is_masked"),
    [
        ("sum", lambda a, b: (a - b) ** 2, "float32", False),
        ("prod", lambda a, b: a + b, "float64", False),
        ("max", lambda a, b: a * b, "float32", False),
        ("min", lambda a, b: a + b, "float32", False),
        ("min", lambda a, b: a + b, "int32", False),
        ("sum", lambda a, b: a * b, "int8", False),
        ("sum", lambda a, b: np.exp(a) + b, "float32", True),
        ("sum", lambda a, b: a // (b | 1), "int32", True),
        ("max", lambda a, b: abs(a * b) - 9, "float32", True),
        ("argmin", lambda a, b: a * a + b * b, "float32", True),
    ],
)
def test_a_reductions_axis_is_neutral(kind, item, dtype, is_masked):
    schedule = product(getattr(po, kind), item, dtype).pad("k", 4)
    assert instances(schedule, "C_update", m=1, n=1, p=5) == 8
    assert ("A_pad" not in str(schedule)) == is_masked
    check = checker(schedule.vectorize("C.k", 4))
    for rows, columns, depth in SHAPES:
        a, b = data((rows, depth), dtype), data((columns, depth), dtype, seed=1)
        check(getattr(np, kind)(item(a[:, None], b), axis=2), a, b)


def test_an_infinite_factor_does_not_meet_a_zero():
    def scaled(alpha, A):
        s = 0.0
        for k in range(len(A)):
            s += alpha * A[k]
        return s

    assert_like_the_source(scaled, 'pad("k", 4)', np.inf, np.ones(5))


def test_strict_fp_keeps_the_sign_of_zero():
    def dot(A, B, out):
        for k in range(len(A)):
            out[0] += A[k] * B[k]

    a, b, out = np.array([-0.0]), np.ones(1), np.array([-0.0])
    po.compile(po.Schedule(po.kernel(dot).program(a, b, out), strict_fp=True).pad("k", 4))(a, b, out)
    assert np.signbit(out[0])


def test_a_window_that_slides_over_real_data():
    def convolve(X, W, Y):
        for i in range(len(Y)):
            for k in range(len(W)):
                Y[i] += X[i + k] * W[k]

    assert_like_the_source(convolve, 'pad("k", 4).pad("S0.i", 8)', data(11), data(3), data(9))


def test_elements_that_another_nest_uses_are_left_alone():
    def halves(A, n):
        T = np.zeros(len(A))
        for i in range(n):
            t = A[i] + 1
            T[i] = t * t
            A[i] = t
        for j in range(len(A)):
            A[j] += T[j]

    assert_like_the_source(halves, 'pad("t.i", 8)', data(12, "float64"), 5)


def test_a_triangle_a_recurrence_and_a_guard():
    def triangle(A, B):
        for i in range(1, len(A)):
            B[i, 0] = B[i - 1, 0] * 0.5
            for j in range(i):
                if A[i, j] > 0:
                    B[i, 0] += A[i, j]

    for script in 'pad("i", 4)', 'pad("j", 4)':
        assert_like_the_source(triangle, script, data((7, 7)), data((7, 1)))


def test_added_iterations_never_fault():
    def gather(A, at, B):
        for i in range(len(at)):
            B[i] = A[at[i] - 9] // at[i]

    assert_like_the_source(gather, 'pad("i", 4)', np.arange(3), np.array([9, 11]), np.zeros(2, np.int64))


def test_a_whole_number_of_groups_is_left_as_it_is():
    A = po.placeholder((32,), name="A")
    schedule = po.Schedule(po.program([A], po.compute((32,), lambda i: A[i] + 1)))
    assert str(schedule.pad("i", 16)) == str(schedule)


def test_refusals():
    A = po.placeholder((p,), name="A")
    horner = po.Schedule(
        po.program([A], po.compute((), lambda: po.fold(lambda s: s * 2 + A[k], 0, k), name="H"))
    )
    with pytest.raises(po.IllegalTransform) as caught:
        horner.pad("k", 4)
    assert str(caught.value) == (
        "pad: the iterations added to 'k' cannot be made neutral: in them H_update would write H, "
        "which real iterations use, and that is not a reduction"
    )
    with pytest.raises(po.ScheduleError, match="pad: the multiple must be at least 1, not 0"):
        horner.pad("k", 0)

    def evens(A):
        for i in range(0, len(A), 2):
            A[i] = 0

    with pytest.raises(po.ScheduleError, match="the values of the loop 'i' have gaps; split it"):
        po.Schedule(po.kernel(evens).program(data(4))).pad("i", 4)
    assert_like_the_source(evens, 'split("i", 4).pad("i_inner", 4)', data(11))
