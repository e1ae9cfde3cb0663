"""The tuning log. tune_log_1.jsonl was written in format 1, and must always load: never rewrite it."""

import json
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.tune.log import Log, Trial, setting_of

SAMPLE = Path(__file__).with_name("tune_log_1.jsonl").read_bytes()
SETTING = json.loads(SAMPLE.splitlines()[0])
SETTING = {key: value for key, value in SETTING.items() if key not in ("format", "kind", "setting")}
NEW = Trial('reverse("i")', {"n": 1}, "ok", 0.5, 1.0)


@po.kernel
def double(x):
    for i in range(len(x)):
        x[i] *= 2


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(SAMPLE)
    return tmp_path / "log.jsonl"


def test_format_1_loads_whole(path):
    trials = Log(path).resume(SETTING)
    assert [(t.parameters, t.status) for t in trials] == [
        ({"n": 0}, "refused"),
        ({"n": 4}, "ok"),
        ({"n": 8}, "ok"),
    ]
    s = po.Schedule(double.program(np.ones(2)))
    assert s.apply(trials[1].script).loops == ("i_outer", "i_inner")
    assert trials[1].speedup == trials[1].auto_seconds / trials[1].seconds
    here = setting_of(s, SETTING["sizes"], SETTING["threads"])
    assert here | {"machine": SETTING["machine"]} == SETTING
    assert path.read_bytes() == SAMPLE


def test_other_types_are_another_source():
    s = po.Schedule(double.program(np.ones(2, np.float32)))
    assert setting_of(s, {}, 1)["source"] != SETTING["source"]


@pytest.mark.parametrize("kept", [3, 60])
def test_a_torn_last_line_costs_only_itself(path, kept):
    torn = SAMPLE + SAMPLE.splitlines()[2][:kept]
    path.write_bytes(torn)
    with pytest.warns(UserWarning, match=f"incomplete or damaged, on line {len(torn.splitlines())}$"):
        log = Log(path)
    earlier = log.resume(SETTING)
    log.add(NEW)
    with pytest.warns(UserWarning, match="incomplete or damaged"):
        assert Log(path).resume(SETTING) == [*earlier, NEW]
    assert len(earlier) == 3 and path.read_bytes().startswith(torn)


def test_a_torn_first_line(path):
    path.write_bytes(SAMPLE[:40])
    with pytest.warns(UserWarning, match="on line 1$"):
        assert Log(path).resume(SETTING) == []


@pytest.mark.parametrize("change", [{"program": "other"}, {"machine": {"cpu": "other"}}, {"sizes": {"n": 1}}])
def test_another_setting_shares_the_file_but_not_the_trials(path, change):
    log = Log(path)
    with pytest.warns(UserWarning, match=f"differ from this search in {next(iter(change))}; they are kept"):
        assert log.resume(SETTING | change) == []
    log.add(NEW)
    assert Log(path).resume(SETTING | change) == [NEW]
    assert len(Log(path).resume(SETTING)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"import polyopt\n", "is not a tuning log"),
        (b'{"format": 1, "program": "f"}\n', "is not a tuning log"),
        (b"\xff\x00", "is not a tuning log"),
        (SAMPLE + b'{"format": 2, "kind": "trial"}\n', "has log format 2, and this polyopt reads up to 1"),
    ],
    ids=["text", "json", "binary", "newer"],
)
def test_other_files_are_left_alone(path, content, message):
    path.write_bytes(content)
    with pytest.raises(po.Error, match=message):
        Log(path)
    assert path.read_bytes() == content
