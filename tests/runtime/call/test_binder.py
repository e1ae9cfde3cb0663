"""The call boundary: any array gives the source's answer or an ArgumentError."""

import array
import ctypes
import sys

import numpy as np
import pytest

import polyopt as po
from tests.guard_pages import SIDES, guarded


def weigh(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[i, j] = 2 * A[i, j] + B[i, j] + j


def shift(target, source):
    for i in range(len(target)):
        target[i] = source[i] + 1


def first(A, n):
    for i in range(n):
        A[i] += 1


WEIGH, SHIFT, FIRST = po.kernel(weigh), po.kernel(shift), po.kernel(first)


def numbers(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def unaligned(values):
    view = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


def field(values):
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", "i4")])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "plain": lambda a: a,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 3, axis=1)[:, ::3],
    "rows apart": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "record field": field,
    "unpickled dtype": lambda a: a.view(np.dtype(a.dtype, copy=True)),
    "subclass": lambda a: a.view(type("Tagged", (np.ndarray,), {})),
}


@pytest.fixture(scope="module")
def vectorised():
    return po.compile(po.Schedule(WEIGH.program(numbers(1, 1), numbers(1, 1))).vectorize("j"))


@pytest.mark.parametrize("shape", [(5, 19), (1, 7), (7, 1), (0, 3), (3, 0)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_sources_answer(vectorised, layout, shape):
    expected = numbers(*shape)
    weigh(numbers(*shape), expected)
    for function in vectorised, WEIGH:
        for _ in range(2):  # the second call takes the native entry, if any does
            A, B = LAYOUTS[layout](numbers(*shape)), LAYOUTS[layout](numbers(*shape))
            function(A, B)
            np.testing.assert_array_equal(B, expected)


def test_broadcast_input(vectorised):
    for A in np.broadcast_to(numbers(9), (4, 9)), np.broadcast_to(numbers(4, 1), (4, 9)):
        B, expected = numbers(4, 9), numbers(4, 9)
        vectorised(A, B)
        weigh(A, expected)
        np.testing.assert_array_equal(B, expected)


@pytest.mark.parametrize("side", SIDES)
def test_a_reversed_view_stays_inside_its_memory(vectorised, side):
    A, B = (guarded(numbers(3, 13), side)[::-1, ::-1] for _ in range(2))
    expected = B.copy()
    weigh(A, expected)
    vectorised(A, B)
    np.testing.assert_array_equal(B, expected)


VIEWS = {
    "same": lambda a: (a, a),
    "ahead": lambda a: (a[1:], a[:-1]),
    "behind": lambda a: (a[:-1], a[1:]),
    "mirrored": lambda a: (a, a[::-1]),
    "one shared element": lambda a: (a[19:39], a[:20]),
    "first is the other's last": lambda a: (a[:20], a[19::-1]),
    "adjacent": lambda a: (a[20:], a[:20]),
    "interleaved": lambda a: (a[::2], a[1::2]),
    "written onto itself": lambda a: (np.lib.stride_tricks.as_strided(a, (20,), (0,)), a[20:]),
    "another dtype": lambda a: (a[1:], a.view(np.int64)[:-1]),
}


@pytest.mark.parametrize("views", VIEWS)
def test_overlapping_arguments_run_in_source_order(views):
    memory, expected = numbers(40), numbers(40)
    program = SHIFT.program(*VIEWS[views](memory))
    po.compile(po.Schedule(program).reverse("i"))(*VIEWS[views](memory))
    shift(*VIEWS[views](expected))
    np.testing.assert_array_equal(memory, expected)


def test_random_views_of_one_buffer(vectorised):
    """Sparse in the buffer, so that many pairs are apart, many interleave and many overlap."""
    rng = np.random.default_rng(0)
    for _ in range(1500):
        shape = rng.integers(1, [4, 10])
        layouts = []
        for _ in range(2):
            strides = np.array([rng.integers(-12, 13), rng.choice([1, 1, 1, -1, 0, 2])])
            reach = (shape - 1) * strides
            layouts.append(
                (8 * rng.integers(-reach[reach < 0].sum(), 80 - reach[reach > 0].sum()), 8 * strides)
            )
        memory, expected = guarded(numbers(80)), numbers(80)
        for function, buffer in (vectorised, memory), (weigh, expected):
            function(*(np.ndarray(shape, float, buffer, offset, strides) for offset, strides in layouts))
        assert memory.tolist() == expected.tolist(), (shape, layouts)


def test_rows_that_overlap_each_other(vectorised):
    memory, expected = numbers(30), numbers(30)
    vectorised(numbers(8, 20), np.lib.stride_tricks.as_strided(memory, (8, 20), (8, 8)))
    weigh(numbers(8, 20), np.lib.stride_tricks.as_strided(expected, (8, 20), (8, 8)))
    np.testing.assert_array_equal(memory, expected)


def test_interleaved_views_keep_the_optimised_code():
    memory = numbers(40)
    function = po.compile(SHIFT.program(memory, memory))
    function(memory[::2], memory[1::2])
    assert function._fallback is None


def test_a_copy_that_would_change_the_answer_is_refused():
    memory = numbers(9).astype(">f8")
    with pytest.raises(po.ArgumentError, match=r"source is unaligned or byte-swapped.*also overlaps"):
        SHIFT(memory[1:], memory[:-1])
    np.testing.assert_array_equal(memory, numbers(9))


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((numbers(2, 3).astype("f4"), numbers(2, 3)), "A must have dtype float64, not float32"),
        ((numbers(2, 3).astype("i8"), numbers(2, 3)), "A must have dtype float64, not int64"),
        ((numbers(6), numbers(2, 3)), r"A must have 2 dimensions, but its shape is \(6,\)"),
        ((numbers(2, 3), read_only(numbers(2, 3))), "B is read-only, but weigh writes to it"),
        (([[1.0]], numbers(1, 1)), r"A must be an array, not list; pass np.asarray\(A\)"),
        ((None, numbers(1, 1)), "A must be an array, not NoneType"),
        ((np.ma.array(numbers(1, 1)), numbers(1, 1)), "A is a MaskedArray"),
        ((numbers(1, 1),), r"weigh\(A, B\) is missing B"),
        ((1, 2, 3), r"weigh\(A, B\) takes 2 arguments, not 3"),
    ],
)
def test_wrong_arguments(vectorised, arguments, message):
    with pytest.raises(po.ArgumentError, match=message):
        vectorised(*arguments)


def test_a_read_only_input_is_fine():
    target = np.zeros(3)
    SHIFT(target, read_only(numbers(3)))
    assert target.tolist() == [2, 3, 4]


@pytest.mark.parametrize("n", [6, 2**40, 2**40 + 1, 2**62, sys.maxsize])
def test_an_overrun_is_refused_before_anything_is_written(n):
    A = np.zeros(5)
    FIRST(A, 0)
    with pytest.raises(IndexError) as caught:
        FIRST(A, n)
    assert isinstance(caught.value, po.ArgumentError)
    assert f"A[i] is out of bounds: it reaches index {n - 1} on axis 0 of A, which has size 5" in str(
        caught.value
    )
    assert f"test_binder.py:{first.__code__.co_firstlineno + 2}" in str(caught.value)
    assert f"n = {n}" in str(caught.value)
    assert not A.any()


def test_a_size_that_would_wrap_round_the_bounds_test():
    @po.kernel(schedule="")
    def every_fourth(A, n):
        for i in range(n):
            A[4 * i] = 1

    every_fourth(np.zeros(8), 2)
    with pytest.raises(po.ArgumentError, match="out of bounds"):
        every_fourth(np.zeros(8), 2**62 + 1)
    with pytest.raises(po.ArgumentError, match="n = 18446744073709551616 does not fit in int64"):
        every_fourth(np.zeros(8), 2**64)


@pytest.mark.parametrize("limit", [2, -1, 2**45, sys.maxsize, -sys.maxsize - 1])
def test_a_huge_limit_that_is_never_reached(limit):
    def capped(A, limit):
        for i in range(min(len(A), limit + 2)):
            A[i] = i + 1

    A, expected = np.zeros(7), np.zeros(7)
    po.kernel(capped)(A, limit)
    capped(expected, limit)
    np.testing.assert_array_equal(A, expected)


def test_negative_subscripts_wrap_once():
    @po.kernel
    def look_back(A, B, k):
        for i in range(len(B)):
            B[i] = A[i - k]

    B = np.zeros(4)
    for k in 0, 1, 4:
        look_back(numbers(4), B, k)
        np.testing.assert_array_equal(B, np.roll(numbers(4), k))
    with pytest.raises(IndexError, match=r"of A is out of bounds, with .*k = 5"):
        look_back(numbers(4), B, 5)


def test_a_guarded_access_is_an_error_only_if_it_happens():
    @po.kernel
    def next_of_positives(A, B):
        for i in range(len(A)):
            if A[i] > 0:
                B[i] = A[i + 1]

    B = np.zeros(3)
    next_of_positives(guarded(np.array([1.0, 2.0, -3.0])), B)
    assert B.tolist() == [2, -3, 0]
    with pytest.raises(IndexError, match="index 3 is out of bounds for A, on an axis of size 3"):
        next_of_positives(guarded(numbers(3)), B)


@pytest.mark.parametrize("wild", [4, -5, 2**40, -(2**63)])
def test_a_wild_subscript_raises(wild):
    @po.kernel
    def histogram(bins, counts):
        for i in range(len(bins)):
            counts[bins[i]] += 1

    counts = guarded(np.zeros(4))
    histogram(np.array([0, -1, 3]), counts)
    assert counts.tolist() == [1, 0, 0, 2]
    with pytest.raises(
        IndexError, match=rf"index {wild} is out of bounds for counts(.|\n)*counts\[bins\[i\]\]"
    ):
        histogram(np.array([0, wild]), counts)


def test_integer_division_by_zero_raises():
    @po.kernel
    def divide(A, B):
        for i in range(len(A)):
            A[i] = A[i] // B[i]

    for _ in range(2):
        with pytest.raises(
            ZeroDivisionError, match=r"test_binder.py:\d+: integer division by zero"
        ) as caught:
            divide(np.ones(3, int), np.array([1, 0, 1]))
        assert isinstance(caught.value, po.ArgumentError)


def test_a_failed_allocation_raises():
    @po.kernel(schedule="")
    def mirrored_sum(n):
        T = np.empty((n, n))
        for i in range(n):
            for j in range(n):
                T[i, j] = i - j
        total = 0.0
        for i in range(n):
            for j in range(n):
                total += T[n - 1 - j, i] * T[i, j]
        return total

    assert mirrored_sum(1500) == pytest.approx(_mirrored_sum(1500))  # 18 MB, more than a stack holds
    for n in 2**28, 2**31, 2**32:
        with pytest.raises(MemoryError, match="not enough memory"):
            mirrored_sum(n)


def _mirrored_sum(n):
    T = np.subtract.outer(np.arange(n), np.arange(n)).astype(float)
    return (T[::-1].T * T).sum()


class OnlyDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **keywords):
        return self.values.__dlpack__(**keywords)


class OnlyInterface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


class OnAnotherDevice:
    def __dlpack__(self, **keywords):
        raise BufferError("the tensor is on a GPU")


@pytest.mark.parametrize(
    "foreign", [memoryview, OnlyDLPack, OnlyInterface, lambda a: (ctypes.c_double * len(a)).from_buffer(a)]
)
def test_arrays_of_other_libraries_are_used_in_place(foreign):
    target = np.zeros(3)
    is_read_only = foreign is OnlyDLPack and not np.from_dlpack(target).flags.writeable  # in older NumPy
    SHIFT(target if is_read_only else foreign(target), foreign(numbers(3)))
    assert target.tolist() == [2, 3, 4]


def test_the_standard_librarys_buffers():
    target = array.array("q", [0, 0])
    SHIFT(target, b"ab")
    assert target.tolist() == [98, 99]
    with pytest.raises(po.ArgumentError, match="target is read-only"):
        SHIFT(b"ab", b"cd")


def test_an_array_outside_main_memory_is_refused():
    with pytest.raises(po.ArgumentError, match=r"source cannot be viewed as an array in main memory: .*GPU"):
        SHIFT(np.zeros(3), OnAnotherDevice())


def test_zero_dimensional_arrays():
    @po.kernel
    def total(A, scale, result):
        for i in range(len(A)):
            result[()] += scale[()] * A[i]

    result = np.array(1.0)
    for expected in 13, 25:
        total(numbers(3), np.array(2.0), result)
        assert result == expected
