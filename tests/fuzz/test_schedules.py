"""The differential fuzzer. It is quick and repeatable unless POLYOPT_FUZZ_EXAMPLES asks for a long run."""

import os
import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from polyopt.codegen.passes import vectorize
from polyopt.schedule import legality
from tests.fuzz import differential
from tests.fuzz.differential import trial_of_auto, trial_of_steps

SHARDS = 4  # separate tests, so that a long run can use several cores
REQUESTED = os.environ.get("POLYOPT_FUZZ_EXAMPLES")
EXAMPLES = int(REQUESTED or 36)


def fuzz(trial, examples, shard):
    @settings(
        max_examples=max(examples // SHARDS, 1),
        derandomize=not REQUESTED,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def run(seed):
        trial(random.Random(seed * SHARDS + shard))

    run()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_schedules(shard):
    fuzz(trial_of_steps, EXAMPLES // 3, shard)  # a trial runs about four schedules


@pytest.mark.parametrize("shard", range(SHARDS))
def test_automatic_schedules(shard):
    fuzz(trial_of_auto, EXAMPLES // 6, shard)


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
