"""Random kernels on complex numbers, beside plain Python.

The data are small Gaussian integers, and the operators keep them so, or divide them by 2. So sums are exact
in any order, and a test such as `abs(z) > 2.1` cannot go either way by rounding.
"""

import random
from contextlib import suppress

import numpy as np
import pytest

import polyopt as po
from polyopt.target import Target
from tests.beside import printed
from tests.frontends.python.agreement import defined
from tests.fuzz.steps import WEIGHTS, random_step
from tests.machine_ir import RUNNABLE

STEPS = {name: weight for name, weight in WEIGHTS.items() if name != "specialize"}
SIZES = (0, 1, 3, 7, 8, 17, 33, 70)
CONSTANTS = ("1j", "2", "-0.5", "(1 - 2j)", "w", "k", "np.complex64(2j)", "complex(k, -1)")
FORMS = (
    *("({} + {})", "({} - {})", "({} * {})", "({} * {})", "(-{})", "({} ** 2)", "({} / 2j)", "np.square({})"),
    *("{}.conjugate()", "np.conj({})", "{}.real", "{}.imag", "({}.real + 1j * {}.imag)"),
)
TESTS = ("abs({}) > 2.1", "{}.real < 0", "{} == {}", "{} != 0", "3.3 >= abs({})")
LAYOUTS = (np.copy, np.copy, np.asfortranarray, lambda array: np.repeat(array, 2, -1)[..., ::-2])


def expression(rng, leaves, depth=2, forms=FORMS):
    """Its first operand is always one of the leaves, so it has their shape."""
    if not depth:
        return rng.choice(leaves)
    form = rng.choice(forms)
    others = (rng.choice([*CONSTANTS, *leaves * 4]) for _ in range(form.count("{}") - 1))
    others = (f"({other})" if other[0] in "-12" else other for other in others)
    return form.format(expression(rng, leaves, rng.randrange(depth)), *others)


def statement(rng):
    def value(*leaves):
        return expression(rng, leaves)

    def test(*leaves):
        return expression(rng, leaves, 2, TESTS)

    start, part = rng.choice(["0", "0.0", "0j", "w"]), rng.choice(["", "", ".real", ".imag"])
    update, rows, both = rng.choice(["+=", "-=", "="]), "for i in range(n):\n", ("A[i, j]", "x[j]", "x[i]")
    nest = f"{rows} for j in range(n):\n"
    return rng.choice(
        [
            f"y[:] {update} {value('x', 'x[::-1]', 'A[:, 0 : 1].sum(1)')}",
            f"y[1:]{part} {update} {value('y[:-1]', 'x[1:]')}{part}",
            f"C[:] {update} np.where({test('A', 'B.T')}, {value('A', 'B')}, {rng.choice(CONSTANTS)})",
            f"C[:] {update} {value('A', 'A.T')} @ {value('B', 'B.T')}",
            f"y += {value('A')} @ x + x @ B",
            f"y += np.einsum('ij,ij->{rng.choice('ij')}', A, {value('B')})",
            f"total = total + {value('A', 'B')}.sum() + np.vdot(x, y)",
            f"C[{test('A')}] = {rng.choice(CONSTANTS)}",
            f"{nest}  if {test(*both)}:\n   total += {value(*both)}",
            f"{nest}  C[j, i] {update} {value(*both)}",
            f"{nest}  for m in range(n):\n   C[i, j] += {value('A[i, m]')} * {value('B[m, j]', 'B[j, m]')}",
            f"{rows} s = {start}\n for j in range(i):\n  s += {value(*both)}\n y[i] = s",
            f"{rows} y[at[i]] {update} {value('x[at[i]]', 'x[i]')}",
            f"for i in range(1, n):\n y[i] = y[i - 1] * 1j + {value('x[i]')}",
            f"{rows} z = {start}\n for t in range(9):\n  z = z * 1j + x[i] * t\n"
            "  if abs(z) > 6.5:\n   break\n y[i] = z",
            f"{rows} if x[i].real + i / 128 > best:\n"
            f"  best, total = x[i].real + i / 128, total * 0 + {value('x[i]')}",
        ]
    )


def trial(rng: random.Random) -> None:
    lines = ["n, total, best = len(x), 0, -9.0"]
    lines += "\n".join(statement(rng) for _ in range(rng.randint(1, 2))).splitlines()
    text = "def f(A, B, C, x, y, at, w, k):\n" + "".join(f" {line}\n" for line in lines) + " return total\n"
    function, n, data = defined(text), rng.choice(SIZES), np.random.default_rng(rng.getrandbits(32))
    dtype, layouts = rng.choice([np.complex64, np.complex128]), rng.choices(LAYOUTS, k=5)
    shapes = [(n, n)] * 3 + [(n,)] * 2
    values = [(data.integers(-2, 3, (*shape, 2)) @ [1, 1j]).astype(dtype) for shape in shapes]
    rest = data.integers(-n, n, n) if n else np.zeros(0, int), rng.choice([complex, dtype])(2 - 1j), 2

    def outcome(run):
        arrays = [lay_out(value.copy()) for lay_out, value in zip(layouts, values, strict=True)]
        return run(*arrays, *rest), *arrays

    def for_another_target(*args):
        target = Target.named(rng.choice(RUNNABLE[1:])) if RUNNABLE[1:] else Target()
        return po.compile(po.auto(kernel.program(*args), target=target))(*args)

    def after_random_steps(*args):
        schedule = po.Schedule(kernel.program(*args))
        for _ in range(6):
            with suppress(po.ScheduleError):
                schedule = schedule.apply(str(random_step(rng, schedule, STEPS) or ""))
        return po.compile(schedule)(*args)

    kernel = po.kernel(function, strict_fp=rng.random() < 0.2)
    runs = [
        rng.choice([kernel, kernel, for_another_target, after_random_steps]),
        *[lambda *args: printed(po.auto(kernel.program(*args)))(*args)] * (0 < n < 9),
    ]
    where = f"n = {n}, {dtype.__name__}, layouts {[*map(LAYOUTS.index, layouts)]}\n{text}"
    try:
        results = list(map(outcome, runs))
    except Exception as error:
        raise AssertionError(f"{error!r}\n{where}") from error
    for result in results:
        for got, want in zip(result, outcome(function), strict=True):
            # Only complex64 can run out of digits.
            np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max(initial=0), err_msg=where)


@pytest.mark.parametrize("seed", range(6))
def test_random_kernels(seed):
    trial(random.Random(seed))
