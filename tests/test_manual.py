"""The API reference is complete, and the recipes in CONTRIBUTING.md work."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.auto import nest_walk, strategy
from polyopt.schedule import schedule
from polyopt.schedule.loops import reordering
from tests.test_docs import script_of

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


def test_the_reference_has_every_public_name_and_no_other():
    assert set(re.findall(r"`po\.(\w+)", REFERENCE)) == set(po.__all__)
    assert [name for name in dir(po.Schedule) if name[0] != "_" and f"`{name}`" not in REFERENCE] == []


def test_the_reference_names_the_real_parameters():
    for name, text in re.findall(r"`po\.(\w+)\((.*?)\)`", REFERENCE):
        documented = [part.partition("=")[0].strip(" *") for part in text.split(",")]
        assert documented == list(inspect.signature(getattr(po, name)).parameters), name


@pytest.fixture
def namespace():
    names = vars(reordering) | vars(strategy)
    exec(script_of(ROOT / "CONTRIBUTING.md"), names)
    return names


def test_the_recipe_for_a_strategy(monkeypatch, namespace):
    monkeypatch.setattr(nest_walk, "STRATEGIES", (namespace["split_in_strips"], *nest_walk.STRATEGIES))

    @po.kernel
    def double(x):
        for i in range(len(x)):
            x[i] *= 2

    x = np.ones(65)
    s = po.auto(double.program(x))
    assert re.findall(r"(\w+)\(", s.script) == ["split", "parallel", "vectorize"]
    po.compile(s)(x)
    assert (x == 2).all()


def test_the_recipe_for_a_primitive(monkeypatch, namespace):
    monkeypatch.setattr(schedule, "_PRIMITIVES", dict(schedule._PRIMITIVES))
    monkeypatch.setattr(po.Schedule, "interleave", schedule.primitive(namespace["interleave"]), raising=False)

    @po.kernel
    def running_sum(x):
        for i in range(2, len(x)):
            x[i] += x[i - 2]

    x = np.ones(7)
    s = po.Schedule(running_sum.program(x))
    assert s.interleave("i", 2).loops == ("i_inner", "i_outer")
    po.compile(s.apply('interleave("i", 2)'))(x)
    assert x.tolist() == [1, 1, 2, 2, 3, 3, 4]
    with pytest.raises(po.IllegalTransform, match=r'interleave\("i", 3\) would change the result'):
        s.interleave("i", 3)
