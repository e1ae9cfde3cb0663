import re

import numpy as np
import pytest

import polyopt as po


def gather(a, index, out):
    for i in range(len(out)):
        out[i] = np.exp(a[index[i]])


@pytest.fixture
def dump(monkeypatch, capsys):
    schedule = po.Schedule(po.kernel(gather).program(np.zeros(4), np.zeros(4, int), np.zeros(4)))
    schedule = schedule.vectorize("i", 4)

    def run(names, form="llvm"):
        monkeypatch.setenv("POLYOPT_DUMP_IR", names)
        schedule.emit(form)
        printed = capsys.readouterr()
        assert not printed.out
        return dict(re.findall(r"^# gather for \w+, after (\w+)(.*?)(?=^# |\Z)", printed.err, re.M | re.S))

    return run


def test_nothing_is_printed_unless_asked(dump):
    assert dump("") == {}


def test_every_pass_that_runs_is_shown_in_order(dump):
    stages = dump("all")
    assert (next(iter(stages)), list(stages)[-1]) == ("input", "expand_elementary")
    assert "# vector 4" in stages["input"] and "lanes(4)" in stages["vectorize"]
    assert stages["unroll"] == ": unchanged\n"
    assert "check[subscript]" in stages["lower_faults"]
    assert re.search(r"def exp.\d\(a: float64 x 4\):", stages["expand_elementary"])
    assert "hoist_checks" not in stages


def test_only_the_named_passes_are_shown(dump):
    stages = dump("hoist_checks, guard_scales", "c")
    assert list(stages) == ["guard_scales", "hoist_checks"]
    assert "for i in range(" in stages["guard_scales"] and "stop('subscript')" in stages["hoist_checks"]


def test_an_unknown_name_is_refused(dump):
    with pytest.raises(
        po.Error, match=r"POLYOPT_DUMP_IR must be all, or some of .*vectorize.*; not vectorise"
    ):
        dump("vectorise")
