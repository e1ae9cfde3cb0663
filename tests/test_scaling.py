"""Work grows about linearly with the length of a program. It is counted, and never timed."""

import cProfile
import pstats

import numpy as np
import pytest

import polyopt as po
from benchmarks.scaling import SHAPES, load
from polyopt.model.budgets import work
from tests.beside import numbers

CEILING = 10**9


def effort(make_program):
    """isl's operations and Python's calls, from the source to the loops."""
    profile = cProfile.Profile()
    with work.budget(CEILING):
        profile.runcall(lambda: po.auto(make_program()).lowered())
        return work._spent(CEILING, 100), pstats.Stats(profile).total_calls


def assert_linear(effort_at):
    short, long = effort_at(12), effort_at(36)
    assert max(np.divide(long, short)) < 5.5  # three if it is linear, and nine if it is quadratic


@pytest.fixture(autouse=True)
def without_a_deadline(monkeypatch):
    monkeypatch.setenv("POLYOPT_COMPILE_SECONDS", "1000")


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("shape", SHAPES)
def test_python(shape, tmp_path):
    def effort_at(count):
        (folder := tmp_path / str(count)).mkdir()
        kernel = po.kernel(load(SHAPES[shape](count), folder))
        return effort(lambda: kernel.program(numbers(3, 3), numbers(3, 3)))

    assert_linear(effort_at)


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("t", "for (int i = 1; i < n; i++) {x}[i] = {y}[i - 1] + {k};"),
        ("i", "{{ double x = {x}[i] * {k}; {y}[i] += x * x; }}"),
        ("i", "if (A[i] < {k}) {x}[i] += {k}; else"),
    ],
    ids=["time loop", "scalars", "else if"],
)
def test_c(head, line, tmp_path):
    def effort_at(count):
        body = "\n".join(line.format(x="AB"[k % 2], y="BA"[k % 2], k=k) for k in range(count))
        loop = f"for (int {head} = 0; {head} < n; {head}++) {{\n{body};\n}}"
        (path := tmp_path / f"long{count}.c").write_text(
            f"void f(int n, double A[n], double B[n]) {{ {loop} }}"
        )
        return effort(lambda: po.from_c(path))

    assert_linear(effort_at)


@pytest.mark.parametrize("shape", ["elifs_on_data", "elifs_on_remainder"])
def test_long_chains_take_the_right_branch(shape, tmp_path):
    function = load(SHAPES[shape](19), tmp_path)
    A = np.arange(-2.0, 23.0)[np.arange(67 * 67).reshape(67, 67) % 25]
    A[3, 5] = np.nan
    actual, expected = numbers(67, 67), numbers(67, 67)
    po.kernel(function)(A, actual)
    function(A, expected)
    np.testing.assert_equal(actual, expected)


def test_a_long_stencil_of_slices_runs_on_arguments_that_overlap(tmp_path):
    """Each operation may broadcast in the source-order form, and that must not multiply the cases."""
    terms = " + ".join(f"{'AB'[k % 2]}[{k}:{k - 12}, {11 - k}:{-1 - k}]" for k in range(12))
    function = load(f"def f(A, B):\n    B[6:-6, 6:-6] = {terms}\n", tmp_path)
    actual, expected = numbers(17, 15), numbers(17, 15)
    with work.budget(1_000_000):
        po.kernel(function)(actual, actual)
    function(expected, expected)
    np.testing.assert_allclose(actual, expected)
