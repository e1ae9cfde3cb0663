"""The benchmarks are right under `auto`, compiled and printed, and their peers compute the same."""

import json

import numpy as np
import pytest

import polyopt as po
from benchmarks import BENCHMARKS, peers, select
from benchmarks.__main__ import main
from benchmarks.measure import SMALL_SAMPLE_SLACK, difference, results_of
from tests.beside import printed

# Products and convolutions differ only in their order, type and sizes: a few will do.
SAMPLED = {
    "matmul": ("float32-odd-t2",),
    "convolutions": ("nchw-3-32-224-k3s2", "nhwc-64-depthwise-112-k3s2"),
}
NAMES = [name for name, b in BENCHMARKS.items() if name.endswith(SAMPLED.get(b.group, ""))]


def expected_of(benchmark, **sizes):
    args = benchmark.arguments(small=True, **sizes)
    benchmark.function(*args)
    return args


def slack_of(benchmark):
    """A small sample is noisy. The seed makes it the same in each run."""
    np.random.seed(0)
    return SMALL_SAMPLE_SLACK * benchmark.draws


def test_the_core_has_thirty():
    assert len(select("core")) == 30


@pytest.mark.sweep(one_in=5)
@pytest.mark.parametrize("name", NAMES)
def test_polyopt_matches_plain_python(name):
    benchmark = BENCHMARKS[name]
    slack, args, expected = slack_of(benchmark), benchmark.arguments(small=True), expected_of(benchmark)
    assert difference(args, expected, slack)
    compiled = benchmark.compile(threads=2)
    compiled(*args)
    assert difference(args, expected, slack, benchmark.levels) is None
    if not benchmark.has_rival:
        assert_the_printed_nest_fits_the_page_and_is_right(benchmark, compiled)


# The small sizes lie within one block or tile, so some kernels run past one too.
LARGER = {
    "gemm": {"n": 131},
    **{name: {"n": 67} for name in ("cholesky", "lu", "floyd-warshall", "nussinov")},
    "trisolv": {"n": 131},
    "jacobi-2d": {"steps": 19, "n": 67},
    "seidel-2d": {"n": 67},
}


def assert_the_printed_nest_fits_the_page_and_is_right(benchmark, compiled):
    if benchmark.definition:
        schedule = po.auto(benchmark.program())
    else:
        schedule = compiled.specialised(benchmark.arguments(small=True)).schedule
    assert max(map(len, str(schedule).splitlines())) <= 110
    for sizes in [{}, LARGER[benchmark.name]] if benchmark.name in LARGER else [{}]:
        slack, args = slack_of(benchmark), benchmark.arguments(small=True, **sizes)
        if benchmark.definition:
            inputs = args[: -len(schedule.program.results)]
            results = printed(schedule)(*inputs)
            args = (*inputs, *(results if isinstance(results, tuple) else [results]))
        else:
            printed(schedule)(*args)
        assert difference(args, expected_of(benchmark, **sizes), slack) is None


@pytest.mark.parametrize("peer", ["gcc", "numpy", "torch", "halide"])
def test_peers_match_plain_python(peer):
    if reason := peers.why_absent(peer):
        pytest.skip(reason)
    for benchmark in {BENCHMARKS[name].function: BENCHMARKS[name] for name in reversed(NAMES)}.values():
        args = benchmark.arguments(small=True)
        for contestant in peers.contestants(peer, benchmark, args, 1):
            results = results_of(benchmark, peer, args, contestant.bound_to(args)(*args))
            assert difference(results, expected_of(benchmark), 0, benchmark.levels) is None, benchmark.name


def test_polly_takes_on_the_loops():
    if reason := peers.why_absent("polly"):
        pytest.skip(reason)
    benchmark = BENCHMARKS["doitgen"]
    assert next(peers.contestants("polly", benchmark, benchmark.arguments(), 2)).note != peers.NOT_FIRED


def test_one_wrong_element_is_reported():
    right = np.ones((50, 50))
    wrong = right.copy()
    wrong[3, 4] += 1e-8
    assert difference([1.5, wrong], [1.5, right]).startswith("argument 1: 1 wrong, such as (3, 4)")


def test_runs_are_merged(tmp_path, capsys):
    common = ["--small", "--output", str(tmp_path)]
    assert main(["mvt", "--peers", "gcc,numpy,cc", *common]) == 0
    assert main(["mvt", "trisolv", "--peers", "none", *common]) == 0
    records = json.loads((tmp_path / "small.json").read_text())["benchmarks"]
    assert {"polyopt", "numpy"} <= records["mvt"]["times"].keys() and "trisolv" in records
    report = capsys.readouterr().out
    assert "a call on tiny arrays" in report
    assert ("the output of cc, gcc, x the JIT" in report) == (peers.why_absent("gcc") is None)
    assert (tmp_path / "small.svg").exists() == (peers.why_absent("gcc") is None)
