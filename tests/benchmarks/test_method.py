"""The suite is fair: its marks are true, its spellings agree, and only right results count."""

import os
import time
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import BENCHMARKS, peers, select
from benchmarks.checkout import Checkout
from benchmarks.measure import SMALL_SAMPLE_SLACK, Method, measure
from benchmarks.numba_source import definition, is_marked
from benchmarks.ratios import ALL_PEERS, COMPILERS, beside_best_spelling, fastest, format_ratio, speedup
from benchmarks.report import report
from benchmarks.timing import difference

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def answer(benchmark, function=None):
    args = benchmark.arguments(small=True)
    (function or benchmark.function)(*args)
    return args


def test_loops_marked_parallel_can_run_backwards():
    for benchmark in {b.function: b for b in BENCHMARKS.values() if is_marked(b.function)}.values():
        names = {**benchmark.function.__globals__, "prange": lambda *bounds: reversed(range(*bounds))}
        exec(definition(benchmark.function, parallel=True), names)
        backwards = answer(benchmark, names["kernel"])
        assert difference(backwards, answer(benchmark), SMALL_SAMPLE_SLACK * benchmark.draws) is None, (
            benchmark.name
        )


def test_the_spellings_of_a_computation_agree():
    answers = {}
    for benchmark in select("spellings"):
        last = answer(benchmark)[-1]
        answers.setdefault(benchmark.name.split("/")[0], []).append(last[0] if last.ndim == 3 else last)
    assert [len(each) for each in answers.values()] == [4] * 8
    for name, (first, *others) in answers.items():
        assert difference(others, [first] * 3) is None, name


def measured(monkeypatch, **runs):
    """A record of mvt, with Python functions for peers."""

    def recipes(peer, *_):
        return [(peer, lambda: peers.Contestant(peer, runs[peer]))]

    monkeypatch.setattr(peers, "recipes", recipes)
    return measure(BENCHMARKS["mvt"], Method(list(runs), 1, True, 0.001, stop_after=1.5), lambda _: None)


def test_wrong_crashed_and_stopped_peers_do_not_count(monkeypatch):
    record = measured(
        monkeypatch,
        numpy=lambda *args: os._exit(3),
        polly=lambda *args: None,
        gcc=BENCHMARKS["mvt"].function,
        clang=lambda *args: time.sleep(600),
    )
    times = record["times"]
    assert "status 3" in times["numpy"]["error"] and "wrong" in times["polly"]["error"]
    assert times["polyopt"]["error"] is None and times["polyopt"]["checked_against"] == "gcc"
    assert fastest(record, *ALL_PEERS) == "gcc"
    assert format_ratio(speedup(record, "clang")).startswith(">")


def test_polyopt_fails_if_no_peer_agrees(monkeypatch):
    record = measured(monkeypatch, gcc=lambda *args: None)
    assert "no peer agrees" in record["times"]["polyopt"]["error"]


def test_numba_takes_parallel_loops_and_is_skipped_where_it_cannot_compile(monkeypatch, tmp_path):
    if reason := peers.why_absent("numba"):
        pytest.skip(reason)
    monkeypatch.setattr(peers, "CACHE", tmp_path)
    # An earlier test may have started OpenMP's threads, through PyTorch, and they do not survive the fork.
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    method = Method(["numba"], 2, True, 0.001)
    times = measure(BENCHMARKS["torus/negative"], method, lambda _: None)["times"]
    assert times["polyopt"]["checked_against"] == "numba-prange, numba"
    assert times["one-thread"]["error"] is None
    times = measure(BENCHMARKS["three-factors"], replace(method, threads=1), lambda _: None)["times"]
    assert "does not compile" in times["numba"]["note"] and times["polyopt"]["error"] is None


def test_another_checkout_is_timed_and_checked():
    root = Path(__file__).resolve().parents[2]
    other = Checkout(str(root))
    try:
        assert other.ask("location") == str(root)
        record = measure(BENCHMARKS["invert"], Method([], 1, True, 0.001, against=other), lambda _: None)
        assert speedup(record, "against") and record["times"]["against"]["compile_seconds"] > 0
        other.ask("start", "invert", True, 1)
        assert "wrong" in other.ask("finish", BENCHMARKS["invert"].arguments(small=True))
    finally:
        other.close()


def record_of(group, **seconds):
    common = {"error": None, "note": "", "compile_seconds": 0.1, "workspace_bytes": 0}
    times = {name: {"seconds": time, **common} for name, time in seconds.items()}
    return {"group": group, "argument_bytes": 1, "times": times}


def test_ratios_are_to_the_best_of_each_kernel():
    records = {
        "gemm": record_of("blas", polyopt=1, gcc=8, polly=4, numpy=0.5),
        "routes/min": record_of("spellings", polyopt=1, gcc=2, numba=3),
        "routes/if": record_of("spellings", polyopt=4, gcc=9, numba=4),
    }
    assert speedup(records["gemm"], *COMPILERS) == 4
    assert beside_best_spelling(records) == {"routes/min": 1, "routes/if": 0.25}
    results = {"machine": {"cpu": "any"}, "threads": 2, "small": True, "benchmarks": records}
    text = " ".join(report(results, records).split())
    assert "| all but matmul | 3 | 1.00 | 2.00 | 0.50 |" in text
    assert "| a spelling, x the best spelling | 2 of 32 | 0.50 | 0.25 (routes/if) |" in text
