"""What a release offered, and what it stored, still works. Each folder is as that commit wrote it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.tune.log import Log, setting_of
from tests.compatibility import counters, interface, kernels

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


@each("*/counters.json")
@pytest.mark.parametrize("name", ["blocks", "frames", "early_step", "alternate", "counters.c"])
def test_a_script_may_name_what_a_closed_form_does_away_with(path, name):
    stored, is_c = json.loads(path.read_text())[name], name.endswith(".c")
    got, want = counters.arguments(), counters.arguments()
    function = counters.alternate if is_c else getattr(counters, name)
    program = po.from_c(HERE / name) if is_c else po.kernel(function).program(*got)
    written = po.Schedule(pickle.loads(pickle.dumps(program)))
    assert setting_of(written, {}, 1)["source"] == stored["source"]  # by which a log is resumed
    assert written.is_legal(stored["script"])
    schedule = written.apply(stored["script"])
    assert schedule.script == stored["script"]
    po.compile(schedule)(*[37] * is_c, *got)
    function(*want)
    for one, other in zip(got, want, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9)


def test_so_may_a_method_and_a_kernel():
    got, want = counters.arguments(), counters.arguments()
    written = po.Schedule(po.kernel(counters.blocks).program(*got))
    po.kernel(counters.blocks, schedule=written.vectorize("j", 16, within="S2").script)(*got)
    counters.blocks(*want)
    np.testing.assert_allclose(got[1], want[1], rtol=1e-9)
    with pytest.raises(po.ScheduleError, match="is called 'S9'"):
        written.vectorize("j", 16, within="S9")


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


def test_c_keeps_the_names_of_its_statements(tmp_path):
    """Scripts name them. These are the names that 03ba341 gave."""
    (tmp_path / "f.c").write_text("""int f(int n, const int *x, int *restrict y, int *restrict z) {
      int at = 0, count = 0;
      for (int i = 0; i < n; i++) { z[at] = x[i]; at += 2; }
      for (int i = 0; i < n; i++) if (x[i] > 0) y[count++] = x[i];
      return count;
    }""")
    schedule = po.Schedule(po.from_c(tmp_path / "f.c"))
    assert list(schedule.program.by_name) == [
        "S0",
        "S1",
        "S2",
        "S3",
        "saved_if",
        "saved",
        "S4",
        "S5",
        "result",
    ]
    y, z = np.zeros((2, 99), np.int32)
    assert po.compile(schedule.apply('split("S2.i", 4)'))(40, np.arange(-20, 20, dtype=np.int32), y, z) == 19
    assert y[:20].tolist() == [*range(1, 20), 0] and z[:80:2].tolist() == [*range(-20, 20)]
