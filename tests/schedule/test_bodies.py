"""Steps, names, refusals and scripts, round and inside loops that data decides."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, printed, schedule_of
from tests.c_runner import Stopped, compile_c, needs_gcc
from tests.frontends.python import control_flow, data_shapes
from tests.frontends.python.agreement import defined


def arguments(name, size=9):
    return control_flow.KERNELS[name][1](size, np.random.default_rng(size))


def written(name):
    return schedule_of(control_flow.KERNELS[name][0], *arguments(name))


def test_a_step_finds_its_nest_and_the_script_records_it():
    s = written("sparse_rows").parallel("row").split("at", 4)
    assert s.script == 'parallel("row").split("at", 4, within="S1")'
    assert s.loops == ("i", "row", "at_outer", "at_inner") and list(s.inner_trees) == ["S1"]
    assert str(written("sparse_rows").apply(s.script)) == str(s)
    for args in (arguments("sparse_rows", n) for n in (0, 1, 9)):
        np.testing.assert_allclose(printed(s)(*args), control_flow.sparse_rows(*args))


@pytest.mark.parametrize(
    "s",
    [
        lambda: written("ranges_that_wrap"),
        lambda: schedule_of(data_shapes.selected, *data_shapes.arguments(9)),
    ],
)
def test_each_listed_name_means_one_loop(s):
    s = s()
    assert len({s.loop(name) for name in s.loops}) == len(s.loops)


@pytest.mark.parametrize(
    ("name", "script", "message"),
    [
        ("sparse_rows", 'reorder("at", "row")', "not in the same nest"),
        ("sparse_rows", 'reverse("at", within="S9")', "is called 'S9'; they are 'S1'"),
        ("counter_after_break", 'parallel("step")', "must run in order, since it may be left early, at line"),
        ("collatz", 'vectorize("while")', "data decides whether it has another iteration"),
    ],
)
def test_no_step_crosses_what_data_decides(name, script, message):
    with pytest.raises(po.ScheduleError, match=message):
        written(name).apply(script)


def test_a_witness_names_the_line_inside_the_body():
    with pytest.raises(po.IllegalTransform, match=r"S2 in S1\(i=2\) may overwrite it") as caught:
        written("insertion_sort").parallel("i")
    assert "a[j + 1] = a[j]" in str(caught.value)
    assert (caught.value.witness.array, caught.value.witness.sink) == ("a", ("S1", (2,)))


def test_a_witness_says_when_data_decides_the_element():
    f = defined("def f(x, at):\n for i in range(len(at)):\n  x[at[i]] = x[i] / 2\n")
    with pytest.raises(po.IllegalTransform, match=r"(?s)may write x.*not affine stands for its whole axis"):
        schedule_of(f, np.ones(3), np.zeros(3, int)).parallel("i")


def test_a_repair_inside_a_body_can_be_applied():
    text = "def f(A):\n while A[0, 0] < 2:\n  A[0, 0] += 1\n  for i in range(1, len(A)):\n"
    f = defined(text + "   for j in range(A.shape[1] - 1):\n    A[i, j] += A[i - 1, j + 1]\n")
    s = schedule_of(f, np.zeros((2, 2)))
    with pytest.raises(po.IllegalTransform) as caught:
        s.reorder("j", "i")
    assert "within=" in caught.value.repair
    assert_same(f, s.apply(caught.value.repair), [np.arange(35.0).reshape(5, 7)])


class Negative(Exception):
    __module__ = "__main__"


@pytest.mark.parametrize(
    ("line", "error", "status"),
    [
        ("assert v >= 0", AssertionError, "RAISED"),
        ("if v < 0: raise np.linalg.LinAlgError('no')", np.linalg.LinAlgError, "RAISED"),
        ("if v < 0: raise Negative", Exception, "RAISED"),
        ("if v < 0: raise ValueError", ValueError, "BAD_VALUE"),
    ],
)
@needs_gcc
def test_printed_code_raises_what_the_source_does(line, error, status, monkeypatch):
    monkeypatch.setattr("__main__.Negative", Negative, raising=False)
    f = defined(f"def f(x):\n for v in x:\n  {line}\n return x.sum()\n", Negative=Negative)
    s = schedule_of(f, np.ones(2))
    monkeypatch.undo()
    python, c = printed(s), compile_c(s, flags=("-O0",))
    assert python(np.ones(3)) == c(np.ones(3)) == 3
    with pytest.raises(error):
        python(np.array([1.0, -1.0]))
    with pytest.raises(Stopped, match=status):
        c(np.array([1.0, -1.0]))


def test_a_loop_round_a_body_that_scatters_cannot_be_padded():
    def clear(out, lengths):
        for i in range(len(lengths)):
            for j in range(lengths[i]):
                out[j] = i

    schedule = po.Schedule(po.kernel(clear).program(np.zeros(5), np.ones(3, int)))
    with pytest.raises(po.ScheduleError, match=r"would write out, .* data decides"):
        schedule.pad("i", 4)
