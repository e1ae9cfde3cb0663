import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, printed, schedule_of, workspace


def blur(A, B):
    m, n = B.shape
    T = np.empty((m + 2, n))
    for y in range(m + 2):
        for x in range(n):
            T[y, x] = A[y, x] + A[y, x + 1] + A[y, x + 2]
    for i in range(m):
        for j in range(n):
            B[i, j] = T[i, j] + T[i + 1, j] + T[i + 2, j]


def images(m, n):
    return numbers(m + 2, n + 2), numbers(m, n)


IMAGES = [images(*shape) for shape in [(7, 5), (1, 1), (0, 3), (3, 0), (9, 13)]]


def clobbered(A, B):
    n = len(A)
    T = np.empty(n)
    for i in range(n):
        T[i] = A[i]
    for j in range(n):
        A[j] = 0
    for k in range(n):
        B[k] = T[k]


@pytest.mark.parametrize(
    ("name", "script", "scratch"),
    [
        ("inline", 'inline("T")', 0),
        ("registers", 'compute_at("T", "j")', 3 * 8),
        ("rows", 'compute_at("T", "i")', 3 * 4096 * 8),
        ("rolling", 'compute_at("T", "i", slide=True)', 3 * 4096 * 8),
        ("tiles", 'tile({"i": 4, "j": 512}).compute_at("T", "j_outer")', 6 * 512 * 8),
    ],
)
def test_blur(golden, name, script, scratch):
    s = schedule_of(blur, *IMAGES[0]).apply(script)
    golden(f"blur_{name}", str(s))
    assert_same(blur, s, *IMAGES)
    assert workspace(s, *images(100, 4096)) == scratch


@pytest.mark.parametrize(
    "script",
    [
        'compute_at("T", "i").parallel("i").vectorize("x")',
        'split("i", 4).compute_at("T", "i_inner", slide=True).parallel("i_outer")',
        'reverse("i").compute_at("T", "i", slide=True)',
        'split("i", 3).compute_at("T", "i_outer", slide=True)',
        'reorder("j", "i").compute_at("T", "i", slide=True).vectorize("j")',
        'tile({"y": 2, "x": 3}).compute_at("T", "i")',
        'split("i", 3).compute_at("T", "i_outer").compute_at("T", "j")',
        'compute_at("T", "j").compute_at("T", "i")',
        'compute_at("T", "i").inline("T")',
    ],
)
def test_further_steps(script):
    assert_same(blur, schedule_of(blur, *IMAGES[0]).apply(script), *IMAGES)


@pytest.mark.parametrize(("slide", "rows"), [(False, 3 * 7), (True, 7 + 2)])
def test_sliding_computes_each_element_once(slide, rows):
    class Counting(np.ndarray):
        reads = 0

        def __getitem__(self, index):
            Counting.reads += 1
            return super().__getitem__(index)

    A, B = images(7, 5)
    printed(schedule_of(blur, A, B).compute_at("T", "i", slide=slide))(A.view(Counting), B)
    assert Counting.reads == rows * 5 * 3


def test_a_rolling_buffer_ties_the_iterations_together():
    assert not schedule_of(blur, *IMAGES[0]).compute_at("T", "i", slide=True).is_legal('parallel("i")')


@pytest.mark.parametrize("script", ['compute_at("T", "j")', 'compute_at("T", "j", slide=True)'])
def test_a_reduction_and_its_scalars_move_together(script):
    def differences(A, B):
        n = len(A)
        T = np.empty(n)
        for i in range(n):
            total = 1.0
            for k in range(A.shape[1]):
                total += A[i, k]
            T[i] = 2 * total
        for j in range(1, n):
            B[j] = T[j] - T[j - 1]

    calls = [(numbers(m, n), numbers(m)) for m, n in [(6, 3), (1, 2), (4, 0)]]
    s = schedule_of(differences, *calls[0]).apply(script)
    assert_same(differences, s, *calls)
    assert workspace(s, numbers(5000, 2), numbers(5000)) == 2 * 8


def test_inside_a_time_loop():
    def smooth(A):
        n = len(A)
        T = np.empty(n)
        for t in range(3):
            for i in range(n):
                T[i] = 2 * A[i] + t
            for j in range(1, n):
                A[j] = T[j] + T[j - 1]

    s = schedule_of(smooth, numbers(6))
    assert_same(smooth, s.compute_at("T", "j", slide=True), (numbers(6),), (numbers(1),))
    with pytest.raises(po.IllegalTransform, match="S0 would move to the other side of that write") as refusal:
        s.compute_at("T", "j")
    assert (refusal.value.witness.source, refusal.value.witness.sink) == (("S0", (0, 1)), ("S1", (0, 1)))


@pytest.mark.parametrize("step", ['inline("T")', 'compute_at("T", "k")'])
def test_an_input_that_is_overwritten(step):
    with pytest.raises(
        po.IllegalTransform, match=r"S0\(i=0\) reads A\[0\], and later S1\(j=0\) over"
    ) as refusal:
        schedule_of(clobbered, numbers(3), numbers(3)).apply(step)
    assert refusal.value.witness.params == {"n": 1}


def test_an_unfinished_value():
    def twice(A, B):
        T = np.zeros(len(A))
        for i in range(len(A)):
            B[i] = T[i]
            T[i] += A[i]

    with pytest.raises(po.IllegalTransform, match="would be finished before S1 reads it"):
        schedule_of(twice, numbers(3), numbers(3)).compute_at("T", "S1.i")


def test_inline_chooses_among_several_writes():
    def bordered(A, B):
        n = len(A)
        T = np.zeros(n + 2)
        for i in range(n):
            T[i + 1] = A[i] * i
        for j in range(n):
            B[j] = T[j] + T[j + 2]

    s = schedule_of(bordered, numbers(3), numbers(3)).inline("T")
    assert "T" not in s.nest.program.arrays
    assert_same(bordered, s, *[(numbers(n), numbers(n)) for n in (0, 1, 2, 7)])


def test_an_inlined_argument_is_still_written():
    def staged(A, T, B):
        for i in range(len(A)):
            T[i + 1] = A[i] + 1
        for j in range(len(A)):
            B[j] = T[j]

    call = numbers(4), numbers(5), numbers(4)
    assert_same(staged, schedule_of(staged, *call).inline("T"), call)


def test_inline_can_make_and_unmake_a_reduction():
    def hidden(A, out):
        for i in range(len(A)):
            t = out[0] + A[i]
            out[0] = t

    def feedback(A, out):
        for i in range(len(A)):
            t = out[0] * A[i]
            out[0] += t

    call = numbers(9), numbers(1) + 9
    assert_same(hidden, schedule_of(hidden, *call).inline("t").vectorize("i"), call)
    assert not schedule_of(feedback, *call).inline("t").is_legal('reverse("i")')


def test_refusals():
    def scan(A, B):
        n = len(A)
        T = np.zeros(n)
        for i in range(1, n):
            T[i] = T[i - 1] + A[i]
        for j in range(n):
            B[j] = T[j]

    s = schedule_of(scan, numbers(3), numbers(3))
    for step, message in [
        ('inline("A")', "A is an input"),
        ('inline("B")', "nothing reads the values that are written to B"),
        ('inline("T")', "S1 updates T in place"),
        ('compute_at("B", "j")', "B is not a temporary"),
        ('compute_at("T", "j")', "S1 is a recurrence"),
        ('compute_at("T", "S1.i")', "T is read by 'S2' outside the loop 'S1.i'"),
        ('compute_at("T", "j", slide="j")', "slide is True or False"),
    ]:
        with pytest.raises(po.ScheduleError, match=message):
            s.apply(step)
