"""Input past a limit is refused before the work that it would take is done."""

import numpy as np
import pytest

import polyopt as po
from benchmarks.scaling import load
from polyopt import limits
from polyopt.model.budgets.work import budget
from tests.beside import numbers, schedule_of


def kernel_of(*lines, before=""):
    return before + "def f(A):\n" + "".join(f"    {line}\n" for line in lines)


def helpers(first, others, count=15):
    later = (f"def h{n}(x):\n    {others.replace('H', f'h{n - 1}')}\n" for n in range(1, count))
    return f"def h0(x):\n    {first}\n" + "".join(later)


def unrolled(depth, line):
    return kernel_of(*(f"{'    ' * n}for a{n} in (1, 2, 3, 4):" for n in range(depth)), "    " * depth + line)


CALLS, STATEMENTS, ITEMS = "more than 2000 calls", "more than 1000 statements", "more than 10000 items"
INNER = [f"def g{n}(x): return g{n - 1}(x) - g{n - 1}(x)" for n in range(1, 15)]
TOO_LARGE = {
    "sum": (kernel_of("A[0] = h14(A[1])", before=helpers("return x + 1", "return H(x) + H(x)")), CALLS),
    "nested": (kernel_of("A[0] = h14(A[1])", before=helpers("return x * x", "return H(H(x))")), CALLS),
    "stores": (kernel_of("h14(A)", before=helpers("x[0] += 1", "H(x); H(x)")), f"{CALLS}|{STATEMENTS}"),
    "inner": (kernel_of("def g0(x): return x", *INNER, "A[0] = g14(A[1])"), CALLS),
    "unrolled": (unrolled(12, "A[1:] += a0"), STATEMENTS),
    "long": (kernel_of(*["A[1] = 0"] * 1001), STATEMENTS),
    "joined": (kernel_of("t = 1, 2", *["t = t + t"] * 40), ITEMS),
    "starred": (kernel_of("t = 1, 2", *[f"t = {'*t, ' * 90}"] * 9), ITEMS),
    "paired": (kernel_of("t = 1, 2", *["t = t, t, t, t"] * 40), ITEMS),
    "captured": (kernel_of("A[0] = len(T)", before="T = 1, 2\nfor _ in range(40): T = T, T\n"), ITEMS),
    "power": (kernel_of("A[0] = 2 ** 10 ** 9"), "too large"),
    "shift": (kernel_of("A[0] = 1 << 10 ** 10"), "too large"),
    "repeated": (kernel_of("t = (0,) * 10 ** 9"), ITEMS),
    "membership": (kernel_of(f"A[0] = A[1] in {tuple(range(3000))}"), "nested more than 150"),
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_python_is_refused_with_little_work(kind, tmp_path):
    source, reason = TOO_LARGE[kind]
    with pytest.raises(po.SourceError, match=reason) as caught, budget(200_000):
        po.kernel(load(source, tmp_path)).program(numbers(3))
    assert caught.value.line


def test_calls_under_conditions_are_counted_as_they_are_read(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_INLINED_CALLS", 50)
    source = kernel_of("A[0] = h14(A[1])", before=helpers("return x", "return H(x) if x > 0 else H(-x)"))
    with pytest.raises(po.SourceError, match="more than 50 calls"):
        po.kernel(load(source, tmp_path)).program(numbers(3))


@pytest.mark.parametrize(
    "lines",
    [
        ["if A.ndim == 2: A[0] = h14(A[1])", "A[0] = 7"],
        ["A[0] = 7", "if A.ndim == 1: return", "A[0] = h14(A[1])"],
        ["A[0] = 7 if A.ndim == 1 else h14(A[1])"],
        ["for _ in (): A[0] = h14(A[1])", "A[0] = 7"],
        ["h14 = lambda x: 7", "A[0] = h14(A[1])"],
    ],
)
def test_calls_that_are_never_read_do_not_count(lines, tmp_path):
    A = np.zeros(3)
    po.kernel(load(kernel_of(*lines, before=helpers("return x", "return H(x) + H(x)")), tmp_path))(A)
    assert A[0] == 7


def names(count):
    return ", ".join(f"x{n}" for n in range(count))


ISL = {
    "statements": ("{" + "; ".join(f"S{n}[]" for n in range(30_000)) + "}", "between 1 and 1000 statements"),
    "dimensions": (f"{{ S[{names(5000)}] }}", "more than 1000 entries"),
    "sizes": (f"[{names(5000)}] -> {{ S[] }}", "more than 1000 entries"),
    "digits": (f"{{ S[i] : 0 <= i < {'9' * 900_000} }}", "more than 100 digits"),
    "power": ("{ S[i] : 0 <= i < 2^1000000000 }", "more than 100 digits"),
    "quantifiers": (f"{{ S[i] : {'exists a : ' * 60_000} i = 3 }}", "more than 20000 parts"),
}


@pytest.mark.parametrize("kind", ISL)
def test_isl_text_is_refused_before_isl_reads_it(kind):
    text, reason = ISL[kind]
    with pytest.raises(po.SourceError, match=reason), budget(1000):
        po.from_isl(text)


def test_isl_text_that_is_slow_to_read(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_TO_PARSE", 0.02)
    with pytest.raises(po.SourceError, match=r"takes isl more than 0\.02 s to read"):
        po.from_isl("{" + "; ".join(f"S{n}[{names(900)}]" for n in range(50)) + "}")


def clear(A):
    for i in range(len(A)):
        A[i] = 0


SCRIPTS = {
    "steps": ('reverse("i").' * 50_000, "limit of 10000 steps"),
    "power": ('affine("{ S0[i] -> [i + 2^1000000000] }")', "more than 100 digits"),
    "times": (f'affine("{{ S0[i] -> [{"i, " * 5000}i] }}")', "more than 1000 entries"),
    "unroll": ('split("i", 1000000).unroll("i_inner")', "limit of 1024"),
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_scripts_are_refused_with_little_work(kind):
    (script, reason), schedule = SCRIPTS[kind], schedule_of(clear, numbers(3))
    with pytest.raises(po.ScheduleError, match=reason), budget(50_000):
        schedule.apply(script)


def test_a_long_chain_of_definitions_is_refused_with_little_work():
    tensor = first = po.placeholder((8,), "float64", name="A")
    for _ in range(1001):
        tensor = (lambda before: po.compute((8,), lambda i: before[i] + 1))(tensor)
    with pytest.raises(po.SourceError, match=STATEMENTS), budget(1000):
        po.program([first], [tensor])
