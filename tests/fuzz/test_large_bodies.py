"""Random bodies of scalars, local arrays and branches, which are grouped, against plain Python."""

import copy
import random
import warnings
from unittest import mock

import numpy as np

import polyopt as po
from tests.beside import printed
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds
from tests.fuzz.steps import random_step
from tests.guard_pages import SIDES, guarded

STEPS = {"split": 1, "tile": 1, "reorder": 2, "reverse": 1, "skew": 1, "partition": 2, "reindex": 0.5}
STEPS |= {"parallel": 3, "vectorize": 4, "unroll_and_jam": 1, "inline": 1, "cache": 1, "fuse": 1, "group": 1}
PLACES = ["x == 0", "x < 3", "x == n - 1", "x > y", "x == 9", "y == 1", "y != x", "2 * x >= n", "x % 3 == 0"]


def large_body(draw):
    """The source of a kernel. It steps between the two planes of G, and makes and uses a temporary T."""
    known = ["a", "b", "c"]

    def operand():
        elements = ["G[t % 2, y, x]", "G[t % 2, y - 1, x]", "A[y, x]", "A[y, min(x + 1, n - 1)]", "w[x]"]
        rare = ["(A[y, x - 1] if x > 0 else a)", "w[int(b) % n]", "x", "L[1]", "L[int(a) % 3]", "T[y - 1, x]"]
        wrapped = ["A[y, (x + 1) % n]", "w[(x + n - 2) % n]", "A[(y + 1) % m, x - 1]", "w[(x + y) % n]"]
        return draw.choice(known * 3 + elements + (rare + wrapped) * is_wild)

    def value():
        a, b = operand(), operand()
        return draw.choice([f"({a} + {b}) % 11", f"({a} * 3 - {b}) % 7", f"float(max({a}, {b}))"])

    def condition():
        a, b = draw.sample(PLACES, 2)
        return draw.choice(
            [a, a, f"{a} or {b}", f"{a} and {b}", f"{operand()} > 3", f"{a} or {operand()} > 5"]
        )

    def block(count, depth):
        lines = []
        for _ in range(count):
            if depth < 2 and draw.random() < 0.2:
                lines += [f"if {condition()}:", *block(draw.randint(1, 3), depth + 1)]
                lines += ["else:", *block(draw.randint(1, 3), depth + 1)] * (draw.random() < 0.5)
                continue
            if has_loops and draw.random() < 0.3:
                step = draw.choice(["range(3)", "range(2, -1, -1)", "range(1, 3)"])
                near = draw.choice(
                    ["G[t % 2, y - 1, (x + STEPS[k]) % n]", "w[x - STEPS[k] % 2]", "STEPS[2 - k]"]
                )
                lines += [f"for k in {step}:", f"    L[k] = ({near} + {operand()}) % 5"]
                lines += [f"    if x + k < n: {draw.choice(known)} += L[k] * A[y, x + k] % 3"]
                continue
            usual = [f"{draw.choice(known)} = {value()}"] * 8 + [f"G[(t + 1) % 2, y, x] = {value()}"] * 2
            lines.append(draw.choice([*usual, "a, b = b, a", *(each.format(value()) for each in effects)]))
        return [f"    {line}" for line in lines]

    is_wild = draw.random() < 0.6
    has_loops = is_wild and draw.random() < 0.5
    effects = [
        *["s += {}", "sums[y] += {}", "sums[int(c) % m] += {}", "T[y, x] = {}", "L[2] = {}", "A[y, x] = {}"],
        *["L[int(c) % 3] = {}", "if x + 1 < n: B[y, x + 1] = {}", "best = max(best, {})", "last = {}"],
        *["if x > 0: B[y, x] = (B[y, x - 1] + {}) % 5", "if c > best: best, at = c, x"],
    ]
    effects = draw.sample(effects, draw.choice([0, 1, 1, 2, 3]))
    lines = [
        *["m, n = A.shape", "T, L, s, best, at, last = A + 1, np.zeros(3), 0.0, 0.0, 0, 0.0"],
        *["STEPS = np.empty(3, np.int64)", "STEPS[0], STEPS[1], STEPS[2] = 1, 0, -1"] * has_loops,
        *["for t in range(steps):", "  for y in range(1, m):", "   for x in range(n):"],
        *["    a = G[t % 2, y, x]", "    b = A[y, x]", "    c = w[x]"],
        *["    L[0] = a", "    L[1] = b", "    L[2] = c"] * is_wild,
        *block(draw.randint(3, 9), 0),
        "    G[(t + 1) % 2, y, x] = (a + 2 * b + 3 * c) % 13",
        "return s, best, at, last" + ", T.sum()" * (draw.random() < 0.3),
    ]
    return "def f(steps, G, A, B, w, sums):\n" + "".join(f"    {line}\n" for line in lines)


def scheduled(draw, program):
    if draw.random() < 0.5:
        with mock.patch("polyopt.auto.normalise.large_bodies.LARGE_BODY", 2):
            schedule = po.auto(program)
        assert po.Schedule(program).apply(schedule.script).loops == schedule.loops
        return schedule
    schedule = po.Schedule(program).group("x", unroll=True)
    for _ in range(draw.randint(0, 5)):
        try:
            step = random_step(draw, schedule, STEPS)
            schedule = schedule.apply(str(step)) if step else schedule
        except po.ScheduleError as error:
            assert str(error)
    return schedule


def trial(draw):
    function, rng = defined(source := large_body(draw)), np.random.default_rng(draw.getrandbits(32))

    def arguments(steps, m, n):
        return [steps, *(rng.integers(0, 9, s).astype(float) for s in ((2, m, n), (m, n), (m, n), n, m))]

    with (
        warnings.catch_warnings(),
        mock.patch("polyopt.codegen.passes.uniform_tests.FEWEST_STATEMENTS", 2),
        mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0),
    ):
        warnings.simplefilter("error", po.FallbackWarning)
        schedule = scheduled(draw, po.kernel(function).program(*arguments(2, 3, 4)))
        candidates = printed(schedule), po.compile(schedule, threads=2)
        for sizes in (3, 5, 37), (1, 2, 1), (2, 1, 3), (2, 19, 17):
            given = arguments(*sizes)
            expected = copy.deepcopy(given)
            result = function(*expected)
            for candidate in candidates:
                side = draw.choice(SIDES)
                actual = [given[0], *(guarded(array, side) for array in given[1:])]
                message = f"{sizes}, {schedule.script}:\n{source}"
                np.testing.assert_equal((candidate(*actual), actual), (result, expected), message)


@over_seeds(quick=2, one_in=40)
def test_grouped_bodies_agree_with_python(seed):
    trial(random.Random(seed))
