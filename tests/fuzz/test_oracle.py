"""The oracle of the kernel fuzzer: what it must catch, and what it must let pass.

Each kernel is stood in for by Python that has the fault, or that takes a liberty which the rules allow.
"""

import os
from functools import partial

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import defined
from tests.fuzz import campaign, oracle
from tests.fuzz.kernels import Case, random_case

LONG = np.full(1_000_000, 0.7, np.float32)
SUM = "s = 0.0\n for i in range(len(a)):\n  s += a[i]\n return s"
FUSED = "np.float32(float(a[0]) * float(a[0]) - float(a[-1]))"
CANCELS = np.float32([1.1, np.float32(1.1) * np.float32(1.1)])


def error(kind):
    return type("Raised", (po.ArgumentError, kind), {})("at run time")


@pytest.fixture
def judged(monkeypatch):
    def judge(source, stand_in, data, family="formula", strict_fp=False):
        kernel = defined(f"def f(a):\n {stand_in}\n", error=error, po=po)
        monkeypatch.setattr(oracle, "_compiled", lambda *args: kernel)
        calls = ((np.asarray(data),),)
        return oracle.trial(Case(family, f"def f(a):\n {source}\n", calls, "auto", strict_fp, 0))

    return judge


@pytest.mark.parametrize(
    ("source", "stand_in", "data", "failure"),
    [
        ("return int(a[0]) ** 4", "return a[0] ** 4", [100_000], "wrong result"),
        ("return a[0]", "return float(a[0])", [2**53 + 1], "wrong result"),
        ("return a - a", "return -(a - a)", [1.0], "wrong result"),
        ("return a + a", "return np.float64(a + a)", np.float32([1, 2]), "wrong result"),
        ("a[0] = a[-1]", "a[-1] = a[0]", [1, 2], "wrong result"),
        ("return np.sqrt(a * 3 - 1)", "return np.sqrt(1 - a * 3)", [1.0], "wrong result"),
        ("return np.exp(a)", "return np.exp(a) * (1 + 1e-14)", [1.0], "wrong result"),
        ("return a.mean()", "return a.cumsum()[-1] / len(a)", LONG, "wrong result"),
        (
            "return a.var()",
            "return (a * a).mean() - a.mean() ** 2",
            np.float32([1e3, 1e3 + 0.1]),
            "wrong result",
        ),
        ("return a.prod()", "return a[::2].prod() * a[1::2].prod()", [2, 0.5] * 2000, "wrong result"),
        (SUM, "return a[1:].sum()", [1e-9, 1.0, 2.0], "wrong result"),
        ("return np.floor(np.exp(a))", "return np.floor(np.exp(a)) + (a > 0)", [0.0, 1.0], "wrong result"),
        ("return a[1:]", "return a[1:].copy()", [1, 2], "wrong result"),
        ("return int(a[0])", "return 0", [np.nan], "no error"),
        ("if a[0] > 1:\n  t = 1\n return t", "return 0", [0], "no error"),
        ("a[0] = int(a[0]) + 100", "a += 100", np.uint8([200]), "no error"),
        ("return int(a[0])", "raise error(OverflowError)", [np.nan], "wrong error"),
        ("return int(a[0])", "raise po.ArgumentError('no class')", [np.nan], "wrong error"),
        ("return int(a[0])", "raise ValueError('not ours')", [np.nan], "crash"),
    ],
)
def test_catches(judged, source, stand_in, data, failure):
    assert judged(source, stand_in, data).failure == failure


@pytest.mark.parametrize(
    ("source", "stand_in", "data", "verdict"),
    [
        ("return a[0] * a[0] - a[-1]", f"return {FUSED}", CANCELS, "within rounding"),
        ("return a[0] * a[0] - a[-1] == 0", f"return {FUSED} == 0", CANCELS, "undecided: a jump"),
        ("return a[0] * 2 - a[0]", "return a[0]", [1e308], "undecided: a product that overflows"),
        (SUM, "return a[0] + a[2] + a[1]", [1e20, 1.0, -1e20], "within rounding"),
        ("return a.mean()", "return np.float32(a.mean(dtype=float))", LONG, "within rounding"),
        ("return np.exp(a) - 1", "return np.nextafter(np.exp(a), 0) - 1", [1e-12], "within rounding"),
        ("return a[1:]", "return np.broadcast_to(a[1:].copy(), 1)", [1, 2], "the same bits"),
        ("return int(a[0]) + int(a[-1])", "raise error(OverflowError)", [np.nan, np.inf], "both raise, at"),
        ("return int(a[0]) ** 4", "raise error(OverflowError)", [100_000], "only the kernel raises, past 64"),
        ("return int(a[0]) ** 4", "raise error(OverflowError)", [10], "only the kernel raises: at run time"),
    ],
)
def test_lets_pass(judged, source, stand_in, data, verdict):
    report = judged(source, stand_in, data)
    assert not report.failure, report.detail
    assert any(each.startswith(f"calls: {verdict}") for each in report.tally), report.tally


def test_strict_fp_allows_no_fusion(judged):
    assert judged("return a[0] * a[0] - a[-1]", f"return {FUSED}", CANCELS, strict_fp=True).failure


def test_a_masked_hash_must_run(judged):
    report = judged("return int(a[0]) ** 4 & 255", "raise error(OverflowError)", [100_000], "hashing")
    assert report.failure == "must run"


def test_a_failing_call_is_cut_down(judged):
    assert judged("return a + 0", "return abs(a)", [1, 2, 3, -4, 5]).arguments[0].tolist() == [-4]


def _case_or_death(parent, seed):
    if seed == 1 and os.getpid() != parent:
        os._exit(1)
    return random_case(seed, "hashing", "as written")


def test_a_campaign_reports_what_another_fuzzer_raises(monkeypatch):
    case = campaign.any_case(1, "trades")
    assert not case.trial().failure
    monkeypatch.setattr(po, "kernel", lambda function, schedule: lambda *args: (0, 0, 0))
    assert "def f(" in case.trial().detail


def test_a_campaign_outlives_a_process(capsys):
    tally = campaign.run(partial(_case_or_death, os.getpid()), range(1, 3))
    assert (tally["programs"], tally["programs run"], tally["failures: crash"]) == (2, 1, 1)
    assert capsys.readouterr().out.startswith("seed 1: crash")
