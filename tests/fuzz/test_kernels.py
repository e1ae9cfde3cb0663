"""Random kernels with extreme values against their own Python, and the faults that this must catch."""

from collections import Counter

import pytest

from tests.fuzz.kernels import FAMILIES, random_case
from tests.fuzz.oracle import described, trial

SEEDS = range(8)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_agree_with_python(family):
    tally = Counter()
    for seed in SEEDS:
        case = random_case(seed + 100 * list(FAMILIES).index(family), family)
        report = trial(case)
        assert not report.failure, described(case, report)
        tally += report.tally
    compared = tally["calls: the same bits"] + tally["calls: within rounding"]
    assert compared >= len(SEEDS), f"most kernels were refused, or raised: {tally}"


@pytest.mark.parametrize(
    ("part", "fault", "family", "failure"),
    [
        (
            "frontends.python.passes.number_checks._Checker._overflows",
            lambda *args: False,
            "growth",
            "wrong result",
        ),
        ("frontends.python.passes.number_checks._LOW_BITS_ONLY", frozenset(), "hashing", "must run"),
        ("frontends.python.passes.number_checks._may_raise", lambda *args: False, "formula", "no error"),
        (
            "frontends.python.interpreter.definite_assignment.DefiniteAssignment.read",
            lambda *args: None,
            "unassigned",
            "no error",
        ),
        ("codegen.lower.accurate_sums", lambda function, in_c: function.body, "long", "wrong result"),
    ],
    ids=["overflow", "masks", "math errors", "unassigned", "long sums"],
)
def test_catches_a_planted_fault(monkeypatch, part, fault, family, failure):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")  # faulty code must not outlive the test
    monkeypatch.setattr(f"polyopt.{part}", fault)
    assert any(trial(random_case(seed, family, "as written")).failure == failure for seed in range(200))
