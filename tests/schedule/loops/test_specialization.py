import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def row_sums(A, out):
    m, n = A.shape
    for i in range(m):
        for j in range(n):
            out[i] += A[i, j]


CALL = numbers(5, 4), numbers(5)


def test_bounds_become_constants(golden):
    s = schedule_of(row_sums, *CALL)
    assert not s.is_legal('unroll("j")')
    golden("specialize", str(s.specialize(n=4).unroll("j")))
    assert_same(row_sums, s.specialize(n=4).unroll("j"), CALL, (numbers(0, 4), numbers(0)))


def test_tiles_that_divide_have_no_remainder():
    assert "min(" not in str(schedule_of(row_sums, *CALL).tile({"i": 4, "j": 2}).specialize(m=8, n=4))


def test_other_sizes_are_refused():
    compiled = po.compile(po.Schedule(po.kernel(row_sums).program(*CALL)).specialize(n=3))
    with pytest.raises(po.ArgumentError, match="specialised to n=3, but n is 4"):
        compiled(*CALL)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("specialize()", "name at least 1 size"),
        ("specialize(k=3)", "there is no size 'k'; the sizes are m, n"),
        ('specialize(n="3")', "the size n must be an integer"),
        ("specialize(n=-1)", "no call can have n=-1"),
        ("specialize(n=1).specialize(n=2)", "no call can have n=2"),
    ],
)
def test_refusals(script, message):
    with pytest.raises(po.ScheduleError, match=message):
        schedule_of(row_sums, *CALL).apply(script)
