"""What a release offered, and what it stored, still works. Each folder is as that commit wrote it."""

import json
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.tune.log import Log, setting_of
from tests.compatibility import interface, kernels

HERE = Path(__file__).parent


def each(pattern):
    return pytest.mark.parametrize(
        "path", sorted(HERE.glob(pattern)), ids=lambda p: f"{p.parent.name}/{p.name}"
    )


def assert_right(schedule, function):
    got, want = kernels.arguments(function), kernels.arguments(function)
    returned, expected = po.compile(schedule)(*got), function(*want)
    for one, other in zip(got, want, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-12)
    if expected is not None:
        np.testing.assert_allclose(returned, expected, rtol=1e-9, atol=1e-12)


@each("*/names.json")
def test_names_keep_their_parameters_in_order(path):
    now = interface.names()
    for name, parameters in json.loads(path.read_text()).items():
        assert now[name][: len(parameters)] == parameters, name


@each("*/flags.json")
def test_commands_keep_their_flags(path):
    now = interface.flags()
    for command, flags in json.loads(path.read_text()).items():
        assert set(flags) <= set(now[command]), command


@each("*/*.script")
def test_a_script_gives_the_sources_result(path):
    function = getattr(kernels, path.name.partition(".")[0])
    assert_right(po.Schedule(kernels.program(function)).apply(path.read_text()), function)


@each("*/tuning.jsonl")
def test_a_search_resumes_with_all_its_trials(path, tmp_path):
    copy = tmp_path / path.name
    copy.write_bytes(path.read_bytes())
    records = [json.loads(line) for line in path.read_text().splitlines()]
    resumed = []
    for setting in (record for record in records if record["kind"] == "setting"):
        program = kernels.program(getattr(kernels, setting["program"].replace("compute", "dense")))
        written = po.Schedule(program)
        here = setting_of(written, setting["sizes"], setting["threads"]) | {"machine": setting["machine"]}
        for trial in Log(copy).resume(here):
            assert written.is_legal(trial.script) or trial.status == "refused"
            resumed.append(trial.script)
    assert resumed == [record["script"] for record in records if record["kind"] == "trial"] != []
    assert copy.read_bytes() == path.read_bytes()
