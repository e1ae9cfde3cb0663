"""Which code a call gets for its sizes, how often that is compiled, and that all of it is right."""

import copy

import numpy as np
import pytest

import polyopt as po
import polyopt.compiled
from polyopt.auto import driver
from polyopt.model.expr import Var, may_fault
from polyopt.model.tree import top_loops
from polyopt.runtime.call import size_classes

RANDOM = np.random.default_rng(0)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The programs that code is generated for."""
    made, generate = [], polyopt.compiled.generate
    monkeypatch.setenv("POLYOPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(polyopt.compiled, "generate", lambda *a: made.append(a[0].program) or generate(*a))
    return made


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(size_classes, "LEAST_WORK", 0)


def whole(*shape):
    """Numbers whose sums and products are exact."""
    return RANDOM.integers(-9, 10, shape).astype(float)


def agrees(kernel, function, *args):
    """Run both on these very arrays, since a copy would have other strides."""
    before = copy.deepcopy(args)
    expected = function(*args), copy.deepcopy(args)
    for _ in range(2):  # the second call is the native entry's
        for array, old in zip(args, before, strict=True):
            if isinstance(array, np.ndarray) and array.flags.writeable:
                array[...] = old
        np.testing.assert_equal((kernel(*args), args), expected)


def is_native(kernel, *args):
    return any(entry(*args) is not NotImplemented for entry in kernel.specialised(args).entries)


def gains(picture, factors):
    return picture * factors


def negative(picture):
    return 255 - picture


def test_the_first_call_compiles_once_and_for_its_short_extents(compilations):
    kernel, args = po.kernel(gains), (whole(100, 90, 3), whole(3))
    agrees(kernel, gains, *args)
    agrees(kernel, gains, whole(150, 70, 3), whole(3))
    (program,) = compilations
    assert program.arrays["picture"].known_strides[1:] == (3, 1)
    assert is_native(kernel, *args)
    schedule = kernel.schedule_for(*args)
    assert str(po.Schedule(schedule.program).apply(schedule.script)) == str(schedule)
    assert "3" not in str(po.Schedule(kernel.program(*args)))


def test_tiny_calls_share_the_general_code_and_a_large_one_leaves_it(compilations):
    kernel = po.kernel(gains)
    for n in range(6):
        agrees(kernel, gains, whole(2, n), whole(n))
    assert len(compilations) == 1
    assert not is_native(kernel, whole(10_000, 3), whole(3))
    agrees(kernel, gains, whole(10_000, 3), whole(3))
    assert len(compilations) == 2
    assert is_native(kernel, whole(2, 4), whole(4))


def test_sizes_that_keep_changing_stop_compiling(compilations, monkeypatch):
    kernel = po.kernel(gains)
    for n in range(1, 40):
        agrees(kernel, gains, whole(50_000 // n, n), whole(n))
    assert len(compilations) == 2
    monkeypatch.setattr(size_classes, "LEAST_WORK", 0)
    monkeypatch.setattr(size_classes, "MOST_VARIANTS", 2)
    kernel = po.kernel(lambda picture, factors: picture * factors)
    for n in range(1, 40):
        agrees(kernel, gains, whole(20, n), whole(n))
        assert is_native(kernel, whole(20, n), whole(n))
    assert len(compilations) == 2 + 3


def test_a_later_process_neither_parses_nor_compiles(compilations, monkeypatch):
    calls = [(whole(2, 2), whole(2)), (whole(9000, 3), whole(3)), (whole(3, 1), whole(5))]
    kernel = po.kernel(gains)
    for args in calls:
        kernel(*args)
    compilations.clear()
    monkeypatch.setattr(polyopt.compiled.Compiled, "_source", None)
    kernel = po.kernel(gains)
    for args in *calls[::-1], (whole(20_000, 3), whole(3)):
        agrees(kernel, gains, *args)
    assert not compilations


def test_long_extents_count_only_if_the_optimiser_asks(compilations, monkeypatch):
    def asking(plan):
        answers.append((plan.typical(top_loops(plan.nest.order)[0]), plan.typical_value(Var("picture_dim0"))))

    answers = []
    monkeypatch.setattr(size_classes, "LEAST_WORK", 0)
    kernel = po.kernel(negative)
    for n in 20, 1000, 100_000:
        kernel(whole(n))
    assert len(compilations) == 1
    monkeypatch.setattr(driver, "privatise_work_arrays", asking)
    kernel = po.kernel(lambda picture: picture + 1)
    for n in 20, 90, 1000, 2000, 30:
        kernel(whole(n))
    assert answers == [(20, 20), (1000, 1000)]


def test_a_script_gets_no_variants(compilations):
    kernel = po.kernel(gains, schedule='split("j", 2)')
    for n in 3, 4:
        agrees(kernel, gains, whole(30_000, n), whole(n))
    assert len(compilations) == 1


def test_a_compiled_program_gets_variants_and_fills_any_output(compilations, eager):
    compiled = po.compile(po.kernel(gains).program(whole(2, 2), whole(2)))
    picture, factors = whole(50, 3), whole(3)
    for out in whole(50, 3), whole(50, 4)[:, :3], whole(3, 50).T, picture.copy()[::-1]:
        for _ in range(2):
            out[...] = 0
            assert compiled(picture, factors, out=out) is out
            np.testing.assert_array_equal(out, picture * factors)
    assert compilations[1].arrays["result"].known_strides == (3, 1)


def test_errors_speak_of_the_source(eager):
    def total(A, x):
        s = 0.0
        for i in range(len(x)):
            s += A[i, int(x[i])]
        return s

    kernel = po.kernel(total)
    assert kernel(np.ones((3, 2)), np.zeros(3)) == 3
    with pytest.raises(IndexError, match="size 2"):
        kernel(np.ones((3, 2)), np.full(3, 2.0))
    with pytest.raises(IndexError, match="size 2"):
        kernel(np.ones((2, 2)), np.zeros(3))


def decimated(a, taps, step, start, out):
    for i in range(len(out)):
        for j in range(len(taps)):
            out[i] += taps[j] * a[start + step * i + j]


def test_a_fixed_step_needs_no_tests_unless_the_subscripts_wrap_round(compilations):
    def is_checked():
        return any(may_fault(*each.expressions) for each in compilations[-1].statements)

    kernel, a, taps = po.kernel(decimated), whole(20_007), whole(5)
    agrees(kernel, decimated, a, taps, 2, 1, whole(10_000))
    assert len(compilations) == 1 and not is_checked()
    agrees(kernel, decimated, a, taps, 2, -3, whole(10_000))
    with pytest.raises(IndexError):
        kernel(a, taps, 2, 5, whole(10_000))
    with pytest.raises((IndexError, OverflowError)):
        kernel(a, taps, 2, 2**63 - 1, whole(10_000))
    compilations.clear()
    agrees(kernel, decimated, whole(60_000), taps, 3, -3, whole(15_000))
    assert len(compilations) == 1 and is_checked()


def test_a_fixed_step_keeps_the_ends_of_a_view_and_of_a_table(eager):
    def sliced(a, step, start, out):
        middle = a[5:30]
        for i in range(len(out)):
            out[i] = middle[start + step * i]

    def signs(a, period):
        for i in range(len(a)):
            a[i] *= (1.0, -1.0, 2.0)[i % period - 1]

    agrees(po.kernel(sliced), sliced, np.arange(50.0), 2, -1, whole(10))
    with pytest.raises(IndexError):
        po.kernel(sliced)(whole(50), 2, 9, whole(10))
    agrees(po.kernel(signs), signs, np.ones(20), 3)


def views(*shape):
    """Of this shape, with gaps along each axis in turn, and in other orders."""
    yield whole(*shape)
    for axis, n in enumerate(shape):
        wider = whole(*shape[:axis], 2 * n + 1, *shape[axis + 1 :])
        yield wider[(slice(None),) * axis + (slice(1, n + 1),)]
        yield np.flip(whole(*shape), axis)
    yield np.asfortranarray(whole(*shape))
    yield np.broadcast_to(whole(shape[-1]), shape)


@pytest.mark.parametrize("function", [negative, lambda picture: picture * picture[0, 0]])
def test_views_stay_right(function, eager):
    kernel = po.kernel(function)
    for shape in (5, 19, 3), (1, 7, 3), (7, 1, 3), (4, 5, 1):
        for view in views(*shape):
            agrees(kernel, function, view)


def copy_corner(A, B, m, n):
    for i in range(m):
        for j in range(n):
            B[i, j] = A[i, j]


def doubled(A):
    A *= 2


def running_total(A):
    s = 0.0
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            s = A[i, j] - s
    return s


def counted(A, counts):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            counts[int(A[i, j])] += 1


def two_nests(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            A[i, j] += 1
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            B[i, j] -= A[i, j]


CUBE, TABLE = whole(4, 18, 19), whole(18, 19)
COLLAPSES = {
    "elementwise": (negative, [CUBE], 1),
    "fortran": (doubled, [np.asfortranarray(CUBE)], 1),
    "sum": (lambda A: A.sum(), [CUBE], 1),
    "planes": (lambda A: A - A.max(axis=(1, 2), keepdims=True), [CUBE], 2),
    "broadcast": (lambda A, B: A + B, [CUBE, TABLE], 2),
    "rows": (lambda A: A.sum(axis=2), [CUBE], 2),
    "recurrence": (running_total, [TABLE], 1),
    "recurrence in fortran order": (running_total, [np.asfortranarray(TABLE)], 2),
    "histogram": (counted, [TABLE, whole(10)], 1),
    "whole rows": (copy_corner, [TABLE, whole(20, 19), 17, 19], 1),
    "part rows": (copy_corner, [TABLE, whole(18, 19), 17, 18], 2),
    "no rows": (copy_corner, [TABLE, whole(18, 19), -2, -19], None),
    "two nests": (two_nests, [TABLE, whole(18, 19)], 1),
    "unequal nests": (two_nests, [TABLE, whole(17, 19)], 2),
    "transposed": (lambda A: A + A.T, [whole(18, 18)], 2),
    "shifted": (lambda A: A[1:] - A[:-1], [TABLE], 2),
    "position": (lambda A: A.argmax(), [TABLE], 2),
}


@pytest.mark.parametrize(("function", "args", "depth"), COLLAPSES.values(), ids=COLLAPSES)
def test_axes_are_collapsed_only_where_every_reference_allows(function, args, depth, compilations):
    agrees(po.kernel(function), function, *args)
    assert depth in (None, max(len(each.iterators) for each in compilations[-1].statements))


def test_strict_results_are_the_same_in_every_variant(eager):
    def sums(A, B):
        return A @ B, A.sum(axis=1), A.sum()

    A, B = RANDOM.standard_normal((37, 5)), RANDOM.standard_normal((5, 3))
    kernel = po.kernel(sums, strict_fp=True)
    np.testing.assert_equal(kernel(A, B), po.kernel(sums, schedule="", strict_fp=True)(A, B))


def test_a_size_whose_quotient_is_a_short_inner_loop_is_compiled_in():
    @po.kernel
    def group_sums(x):
        return x.reshape(len(x), 32, x.shape[1] // 32).sum(2)

    for channels in 128, 160:
        x = np.arange(900.0 * channels).reshape(900, channels)
        assert np.array_equal(group_sums(x), group_sums.py_func(x))
        assert f"range({channels // 32})" in str(group_sums.schedule_for(x))
