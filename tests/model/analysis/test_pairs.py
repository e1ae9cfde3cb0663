"""A class of pairs must answer as each of its pairs would."""

import random

import pytest

import polyopt as po
from benchmarks.scaling import load
from polyopt.auto.analysis.dependence_graph import carries, components
from polyopt.auto.plan import Options, Plan
from polyopt.codegen.loops.carried import carried_by
from polyopt.model import tree
from polyopt.model.analysis import pairs
from polyopt.model.analysis.reachability import Reachability
from tests.beside import numbers

ELEMENTS = ["A[i, j]"] * 4 + ["B[i, j]"] * 4 + ["A[i, j - 1]", "B[i - 1, j]", "B[0, j]", "A[i, 0]", "B[0, 1]"]


def random_source(seed):
    draw = random.Random(seed)
    elements = draw.sample(ELEMENTS, 4)
    lines = ["def f(A, B):", "    for i in range(1, len(A)):"]
    for _ in range(2):
        lines.append("        for j in range(1, len(A)):")
        for _ in range(draw.randint(2, 5)):
            test = draw.choice(["", "", "", f"if j == {draw.randint(1, 4)}: "])
            value = draw.choice([*elements, "2.0", "2.0"])
            lines.append(
                f"            {test}{draw.choice(elements)} {draw.choice(['=', '+=', '+='])} {value}"
            )
    return "\n".join(lines)


def answers(program):
    schedule = po.Schedule(program)
    plan = Plan(schedule, Options())
    first, second = schedule.loops[1:]
    steps = [
        f'fuse("{first}", "{second}")',
        'distribute("i")',
        f'fuse("{first}", "{second}").reorder("j", "i")',
    ]
    for name in schedule.loops:
        steps += [
            f'parallel("{name}")',
            f'reverse("{name}")',
            f'vectorize("{name}", 4)',
            f'distribute("{name}")',
        ]
    found = [schedule.is_legal(step) for step in steps]
    for loop, outer in tree.loops(plan.nest.order):
        partials, is_independent = carried_by(plan.nest.program, (*outer, loop))
        found += [carries(plan, loop), components(plan, loop), is_independent, set(partials)]
    return found


@pytest.mark.parametrize("seed", range(12))
def test_classes_answer_as_their_pairs_do(seed, tmp_path, monkeypatch):
    program = po.kernel(load(random_source(seed), tmp_path)).program(numbers(3, 3), numbers(3, 3))
    monkeypatch.setattr(pairs, "FEW", 0)
    by_classes = answers(program)
    monkeypatch.setattr(pairs, "FEW", 1000)
    assert by_classes == answers(program)


def test_components_come_in_topological_order():
    graph = Reachability(5)
    for source, sink in (2, 0), (1, 2), (4, 3), (2, 1):
        graph.add(source, 1 << sink)
    assert graph.components() == [[1, 2], [0], [4], [3]]
