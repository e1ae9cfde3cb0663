"""Random nests with slow values that depend on only some of their loops, beside plain Python."""

import random

import numpy as np

import polyopt as po
from tests.frontends.python.agreement import defined

SLOW = (
    "np.cos({})",
    "math.exp(-abs({}))",
    "np.tanh({} / 7)",
    "a[int(abs({}) / 3.7) % len(a)]",
    "math.sqrt({})",
)


def source(rng):
    names, lines, indent = [], ["def f(a, x, y):"], " "

    def value(variables, depth=2):
        if not depth or rng.random() < 0.2:
            variable = rng.choice(variables)
            return rng.choice([variable, variable, f"a[{variable}]", *names[-2:]])
        if rng.random() < 0.6:
            return rng.choice(SLOW).format(value(variables, depth - 1))
        return f"({value(variables, depth - 1)} {rng.choice('+*')} {value(variables, depth - 1)})"

    for depth, variable in enumerate("ijk"):
        start = rng.choice(["0", "0", "1", *"ij"[:depth]])
        lines.append(
            f"{indent}for {variable} in range({start}, x.shape[{depth}], {rng.choice([1, 1, 1, 2])}):"
        )
        indent += " "
        for _ in range(rng.randrange(3) if depth else 0):
            variables = [variable, *rng.sample("ijk"[: depth + 1], 1)]
            name = rng.choice(names) if names and rng.random() < 0.2 else f"t{len(names)}"
            lines.append(f"{indent}{name} = 1.0 * {value(variables)}")
            names.append(name)
    test = rng.choice(["", "", "", "if x[i, j, k] > 0.5: ", "if k > j: "])
    target = rng.choice(["y[i, j, k] =", "y[i, j, k] =", "y[i, j, 0] +=", "y[0, j, k] +="])
    lines.append(f"{indent}{test}{target} x[i, j, k] * {value(['k', rng.choice('ijk')])} + {value(['k'])}")
    lines += [f"{indent}a[k] += 0.125"] * (rng.random() < 0.1)
    return "\n".join(lines)


def trial(rng: random.Random) -> bool:
    """Gives whether it made a table."""
    text, numbers = source(rng), np.random.default_rng(0)
    function = defined(text)
    kernel = po.kernel(function)
    for shape in (17, 18, 37), (rng.choice([0, 1, 5]), 3, rng.choice([1, 19])):
        theirs = numbers.random(40), numbers.random(shape), np.zeros(shape)
        ours = [array.copy() for array in theirs]
        try:
            function(*theirs)
        except ValueError:  # the root of a negative number
            return False
        kernel(*ours)
        np.testing.assert_allclose(ours[2], theirs[2], 1e-9, 1e-9, err_msg=text)
    return "precompute" in kernel.schedule_for(theirs[0], *np.zeros((2, 17, 18, 37))).script


def test_tables_agree_with_python():
    assert any([trial(random.Random(seed)) for seed in range(2)])  # noqa: C419
