"""The differential fuzzer of schedules, and the faults that it must catch."""

import random
from dataclasses import replace

import pytest

from polyopt.codegen.passes import vectorize
from polyopt.schedule.legality import check as legality
from polyopt.schedule.tensorize import matching
from tests.c_runner import needs_gcc
from tests.fuzz import differential
from tests.fuzz.differential import tally, trial_of_auto, trial_of_steps
from tests.fuzz.effort import over_seeds
from tests.fuzz.intrinsics import trial_of_intrinsic

SHARDS = 6  # separate tests, so that a long run can use several cores


@pytest.fixture(params=range(SHARDS))
def fuzz(request, record_property):
    """fuzz(trial, quick, one_in) runs one shard of the trials."""

    def run_shard(trial, quick, one_in):
        @over_seeds(quick, one_in * SHARDS)
        def run(seed):
            trial(random.Random(seed * SHARDS + request.param))

        tally.clear()
        run()
        record_property("tally", dict(tally))

    return run_shard


@pytest.mark.sweep(one_in=2)
def test_random_schedules(fuzz):
    fuzz(trial_of_steps, quick=2, one_in=3)  # a trial runs a little over three schedules


@pytest.mark.sweep(one_in=2)
def test_automatic_schedules(fuzz):
    fuzz(trial_of_auto, quick=2, one_in=12)


@needs_gcc
def test_intrinsics(fuzz):
    fuzz(trial_of_intrinsic, quick=2, one_in=25)


def run_until_failure(weights, **checks):
    for seed in range(100):
        trial_of_steps(random.Random(seed), weights, **checks)


@pytest.mark.parametrize(
    ("checks", "complaint"),
    [({"runs_code": False}, "an illegal step was accepted"), ({"checks_verdicts": False}, "is wrong at")],
)
def test_catches_a_check_that_overlooks_the_innermost_loop(monkeypatch, checks, complaint):
    check = legality._level_violation
    monkeypatch.setattr(legality, "_level_violation", lambda *args: check(*args[:-1], args[-1][:-1]))
    monkeypatch.setattr(differential, "_confirm_refusal", lambda *args: None)
    monkeypatch.setattr(differential, "BACK_ENDS", {"printed Python": differential.printed_python})
    with pytest.raises(AssertionError, match=complaint):
        run_until_failure({"reverse": 1}, **checks)


def test_catches_a_check_that_refuses_too_much(monkeypatch):
    monkeypatch.setattr(legality, "forward", lambda loop: 1)
    with pytest.raises(AssertionError, match="a legal step was refused"):
        run_until_failure({"split": 1}, runs_code=False)


def test_catches_a_vector_remainder_that_drops_an_iteration(monkeypatch, tmp_path):
    strips = vectorize._strips
    monkeypatch.setenv("POLYOPT_CACHE_DIR", str(tmp_path))  # faulty code must not outlive the test
    monkeypatch.setattr(
        vectorize, "_strips", lambda loop, *rest: strips(replace(loop, stop=loop.stop - loop.step), *rest)
    )
    with pytest.raises(AssertionError, match="JIT is wrong"):
        run_until_failure({"vectorize": 1}, checks_verdicts=False)


@needs_gcc
def test_catches_an_intrinsic_that_is_matched_with_other_subscripts(monkeypatch, tmp_path):
    monkeypatch.setenv("POLYOPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(matching, "_lies_along", lambda *args: True)
    with pytest.raises(AssertionError, match="JIT is wrong"):
        for seed in range(100):
            trial_of_intrinsic(random.Random(seed))
