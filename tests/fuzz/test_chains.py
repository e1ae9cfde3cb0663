"""Random chains of products, in random spellings and groupings, beside plain Python."""

import random

import numpy as np

import polyopt as po
from polyopt.schedule.data.chains import find_chain
from polyopt.schedule.data.staging import Place
from tests.beside import printed
from tests.fuzz.effort import over_seeds
from tests.fuzz.programs import Arithmetic, Case

SIZE = 5


def random_source(random):
    """A sum of products into `A`, perhaps by way of a partial sum in `T`."""
    pick = random.choice

    def nest(indices, target, factors):
        lines = []
        for depth, name in enumerate(indices):
            stop = pick(["m", "n", "n", "3", *(f"{other} + 1" for other in indices[:depth][-1:])])
            lines.append(f"{'    ' * depth}for {name} in range({pick('0001')}, {stop}):")
        random.shuffle(factors)
        return [*lines, f"{'    ' * len(indices)}{target} {pick(['+=', '+=', '-='])} {' * '.join(factors)}"]

    def operands(indices):
        matrices = (f"B[{pick(indices)}, {name}]" for name in indices[1:])
        return [
            *matrices,
            pick([f"W[{indices[0]}]", f"W[{indices[0]}]", f"V[{indices[0]}]", f"-W[{indices[0]}]", "2"]),
        ]

    lines, indices = [], random.sample("ijk", random.randint(2, 3))
    factors = operands(indices)
    if random.random() < 0.6:
        lines += [f"T = np.{pick(['zeros'] * 5 + ['ones'])}(({SIZE}, {SIZE}), A.dtype)"]
        inner = random.sample("ijk", 3)
        lines += nest(inner, "T[i, j]", operands(inner))
        lines += ["W[1] = 3"] * (random.random() < 0.1)
        factors.append(f"T[{pick(indices)}, {pick(indices)}]")
    lines += nest(indices, pick([f"A[0, {pick(indices)}]", f"V[{pick(indices)}]", "A[1, 1]"]), factors)
    return "\n    ".join(["def case(A, B, V, W, P, m, n):", *lines]) + "\n"


def random_grouping(random, numbers):
    if len(numbers) == 1:
        return numbers[0]
    cut = random.randrange(1, len(numbers))
    return random_grouping(random, numbers[:cut]), random_grouping(random, numbers[cut:])


def trial(random):
    """Whether the step was accepted. Small whole numbers give one answer in any order."""
    case = Case(random_source(random), Arithmetic(random.choice(["int32", "float64"]), False))
    schedule = po.Schedule(case.program())
    last = schedule.nest.program.statements[-1]
    loops = schedule.nest.paths[last.name][: random.choice([0, 0, 0, 1])]
    if not (chain := find_chain(Place(schedule.nest, loops), last)):
        return False
    grouping = random_grouping(random, random.sample(range(len(chain.factors)), len(chain.factors)))
    try:
        schedule = schedule.reassociate(last.name, grouping, *loops)
    except po.ScheduleError:
        return False
    generator = np.random.default_rng(random.randrange(1000))
    candidate = printed(schedule) if random.random() < 0.8 else po.compile(schedule)
    for m, n, odd in (0, 3, np.inf), (3, 1, np.inf), (4, 5, 0), (5, 4, np.nan), (4, 4, -np.inf):
        shapes = [(SIZE, SIZE)] * 2 + [SIZE] * 2
        arrays = [generator.integers(-3, 4, shape).astype(case.arithmetic.dtype) for shape in shapes]
        if arrays[0].dtype.kind == "f":
            random.choice(arrays[1:]).flat[random.randrange(SIZE)] = odd
        got, rest = [array.copy() for array in arrays], (np.zeros(1, np.int64), m, n)
        with np.errstate(invalid="ignore"):
            case.function()(*arrays, *rest)
            candidate(*got, *rest)
        np.testing.assert_equal(got, arrays, err_msg=f"{case.source}{schedule.script} at {m}, {n}")
    return True


def test_random_chains():
    accepted = []

    @over_seeds(20, 10)
    def run(seed):
        accepted.append(trial(random.Random(seed)))

    run()
    assert any(accepted)
