import numpy as np
import pytest

import polyopt as po
from polyopt.model.body import group_of
from tests.beside import assert_same, numbers, schedule_of
from tests.frontends.python.agreement import defined

VECTORS = [(numbers(n), numbers(n + 1)[1:]) for n in (19, 0, 1, 2)]


def edges(A, B):
    for i in range(len(A)):
        x = A[i]
        if i > 0:
            x += A[i - 1]
        else:
            x *= 2
        if i + 1 < len(A):
            B[i + 1] = x * x


def test_a_group_keeps_its_scalars_and_conditions_to_itself():
    s = schedule_of(edges, *VECTORS[0]).group("i")
    (whole,) = s.nest.program.statements
    assert whole.arrays_read | whole.arrays_written == {"A", "B"} == set(s.nest.program.arrays)
    assert str(s).count(" if ") == 2 and "else:" in str(s)
    assert_same(edges, s.vectorize(f"{whole.aliases[-1]}.i", 4), *VECTORS)
    assert_same(edges, s.partition("i", 1), *VECTORS)


def test_a_group_touches_only_what_its_conditions_allow():
    (whole,) = schedule_of(edges, *VECTORS[0]).group("i").nest.program.statements
    for access in whole.accesses:
        assert access.relation.range().dim_min_val(0).to_python() == (access.array == "B")


def test_a_group_is_still_a_sum_and_an_argmax_stays_outside():
    def summary(A, B):
        total, best, at = 0.0, -9.0, 0
        for i in range(len(A)):
            x = A[i] * B[i]
            total += x
            if x > best:
                best, at = x, i
        return total, at

    s = schedule_of(summary, *VECTORS[0]).group("i")
    assert len(s.loop("i").statements) == 2
    assert_same(summary, s.vectorize("i", 4), *VECTORS)
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        schedule_of(summary, *VECTORS[0], strict_fp=True).group("i").vectorize("i")


def test_refusals():
    def running(A, B):
        for i in range(1, len(A)):
            x = B[i - 1] + A[i]
            B[i] = x * 2

    s = schedule_of(running, *VECTORS[0]).group("i")
    with pytest.raises(po.IllegalTransform, match=r"may write B\[1\]"):
        s.parallel("i")
    with pytest.raises(po.ScheduleError, match="no neighbouring statements"):
        s.group("i")
    with pytest.raises(po.ScheduleError, match="take it before `group`"):
        s.cache("A")


def test_auto_schedules_a_large_body_as_one_statement():
    steps = "".join(
        f"            v{n + 1} = (v{n} * 3 + v{n // 2}) % 17\n"
        + f"            if x == {n} or y == x: v{n + 1} = A[y - 1, x]\n" * (n % 16 == 0)
        for n in range(60)
    )
    function = defined(
        "def f(A, B):\n    for y in range(1, len(A)):\n        for x in range(A.shape[1]):\n"
        f"            v0 = A[y, x]\n{steps}            B[y, x] = v60\n"
    )
    calls = [(numbers(*shape), np.zeros(shape)) for shape in ((21, 67), (2, 1), (1, 5))]
    s = po.auto(po.kernel(function).program(*calls[0]))
    assert all(map(group_of, s.nest.program.statements))
    assert "vectorize" in s.script and "parallel" in s.script
    assert_same(function, s, *calls)


NEIGHBOURS = """
static const int down[4] = {0, 1, 0, -1}, right[4] = {1, 0, -1, 0};
void f(int m, int n, double A[m][n], double B[m][n]) {
  for (int y = 1; y < m - 1; y++)
    for (int x = 1; x < n; x++) {
      double near[4], total = 0;
      for (int k = 0; k < 4; k++) near[k] = x + right[k] < n ? A[y + down[k]][x + right[k]] : 7;
      for (int k = 3; k >= 0; k--) total = 2 * total + near[k] * (k + right[k]);
      B[y][x] = total;
    }
}"""


def test_auto_writes_out_a_loop_over_a_table_of_neighbours(tmp_path):
    (tmp_path / "f.c").write_text(NEIGHBOURS)
    program = po.from_c(tmp_path / "f.c")
    s = po.auto(program)
    assert s.script.startswith('group("x", unroll=True)') and "vectorize" in s.script
    assert "right" not in str(s) and "np.empty" not in str(s)
    compiled = po.compile(s)
    for m, n in (5, 37), (3, 2), (1, 5), (4, 65):
        A, B = numbers(m, n), np.zeros((m, n))
        compiled(m, n, A, B)
        wide = np.pad(A, ((0, 0), (0, 1)), constant_values=7)
        expected = wide[1:-1, 2:] + 2 * A[2:, 1:] + 4 * A[1:-1, :-1] + 24 * A[:-2, 1:]
        np.testing.assert_equal(B[1:-1, 1:], expected)
    with pytest.raises(po.ScheduleError, match="at most 32 iterations"):
        po.Schedule(program).group("y", unroll=True)
