"""The search: its spaces, what it drops, what it returns, and its executors."""

import csv
import json
import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.tools.tune import worker
from polyopt.tools.tune.log import Log, Trial
from polyopt.tools.tune.measure import Outcome
from polyopt.tools.tune.search import Runner, Search, is_clearly_faster
from polyopt.tools.tune.space import Neighbourhood, _swaps
from tests.frontends.python.agreement import defined
from tests.scripts import run_script

FOREVER = math.inf  # no test depends on the clock


@po.kernel
def double(x):
    for i in range(len(x)):
        x[i] *= 2


@po.kernel
def transpose(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, i] = A[i, j]


def double_four(x):
    for i in range(4):
        x[i] *= 2


def records(path, kind):
    return [record for record in map(json.loads, path.read_text().splitlines()) if record["kind"] == kind]


def splits(factors, before=lambda n: None, **options):
    s = po.Schedule(double.program(np.ones(2)))

    def space(n):
        before(n)
        return s.split("i", n)

    return po.tune(s, sizes=101, budget=FOREVER, space=space, grid={"n": factors}, **options)


def test_a_search_from_auto_gives_a_script_and_resumes(tmp_path):
    A, B, log = np.random.default_rng(0).random((67, 41)), np.zeros((41, 67)), tmp_path / "log.jsonl"
    first = po.tune(transpose, A, B, budget=FOREVER, max_trials=2, log=log)
    assert not B.any() and not worker._idle
    assert [trial.status for trial in first.trials] == ["ok", "ok"]
    assert first.seconds <= first.auto_seconds
    po.kernel(schedule=first.script)(transpose.py_func)(A, B)
    np.testing.assert_array_equal(B, A.T)

    second = po.tune(transpose, A, B, budget=FOREVER, max_trials=1, log=log)
    assert second.trials[:2] == first.trials
    scripts = [record["script"] for record in records(log, "trial")]
    assert len(set(scripts) - {po.auto(second.schedule.program).script}) == len(scripts) == 3


def test_an_interrupted_sweep_resumes_and_ends_in_csv(tmp_path):
    def interrupt(n):
        if n == 8:
            raise KeyboardInterrupt

    log = tmp_path / "log.jsonl"
    with pytest.raises(KeyboardInterrupt):
        splits([4, 8], interrupt, log=log)
    assert not worker._idle
    (earlier,) = records(log, "trial")

    splits(np.array([0, 4, 8, 8]), log=log).to_csv(tmp_path / "table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(row["n"], row["status"]) for row in rows] == [("0", "refused"), ("4", "ok"), *[("8", "ok")] * 2]
    assert "the factor must be at least 1" in rows[0]["reason"]
    assert float(rows[1]["seconds"]) == earlier["seconds"]
    assert [record["parameters"]["n"] for record in records(log, "trial")] == [4, 0, 8]


def test_candidates_that_are_wrong_die_or_hang_are_dropped():
    bodies = {
        "idle": "ret void",
        "traps": "call void @llvm.trap()\n ret void",
        "spins": "br label %again\nagain:\n store volatile double 1.0, ptr %x\n br label %again",
    }
    x = np.arange(1.0, 5.0)
    p = po.kernel(double_four).program(x)

    def space(body):
        if body is None:
            return po.Schedule(p).reverse("i")
        text = f"declare void @llvm.trap()\ndefine void @{body}(ptr %x, i64 %step) {{\n {bodies[body]}\n}}"
        return po.Schedule(p).tensorize("i", po.intrinsic(p, llvm=text, symbol=body))

    result = po.tune(p, x, budget=FOREVER, timeout=2, space=space, grid={"body": [*bodies, None]})
    assert [trial.status for trial in result.trials] == ["wrong", "died", "slow", "ok"]
    assert "does not match the source" in result.trials[0].reason
    assert "stopped by a signal" in result.trials[1].reason
    assert "tensorize" not in result.script


@pytest.mark.parametrize(
    ("turns", "verdict"),
    [
        ([(0.9, 1.0)] * 9, True),
        ([(0.9, 1.0)] * 8 + [(1.5, 1.0)], True),
        ([(0.99, 1.0)] * 9, False),
        ([(0.5, 1.0)] + [(1.1, 1.0)] * 8, False),
        ([(0.9, 1.0)] * 5 + [(1.1, 1.0)] * 4, False),
        ([(0.9, 1.0)] * 8 + [(0.9, 0.8)], False),
        ([], False),
    ],
)
def test_what_counts_as_faster(turns, verdict):
    assert is_clearly_faster(tuple(turns)) == verdict


@pytest.mark.parametrize(("steady", "winner"), [(0.8, "steady"), (1.0, "auto")])
def test_the_winner_is_decided_by_new_times(steady, winner, monkeypatch):
    again = {"lucky": 1.1, "steady": steady}
    monkeypatch.setattr(Runner, "submit", lambda self, request: None)
    monkeypatch.setattr(Runner, "answer", lambda self, _, r: Outcome("ok", "", ((again[r.script], 1.0),) * 9))
    search = Search(Runner(None, None), Log(None), [], None)
    search.trials = [Trial("lucky", {}, "ok", 0.1, 1.0), Trial("steady", {}, "ok", 0.9, 1.0)]
    assert search.final("auto", 0).script == winner


def explored(speedup, trials):
    """The whole neighbourhood of a transposition, under made-up times."""
    auto = po.auto(transpose.program(np.ones((2, 2)), np.ones((2, 2))), target=po.Target.named("avx2"))
    for candidate in filter(None, Neighbourhood(auto, {}, 0).candidates(trials)):
        assert candidate.script not in (auto.script, *trials)
        gain = speedup(candidate.parameters, auto.choices)
        trials[candidate.script] = Trial(candidate.script, candidate.parameters, "ok", 1.0, gain)
        yield candidate.parameters, gain


def test_the_search_climbs():
    def speedup(parameters, defaults):
        tile_size = max(defaults, key=defaults.get)
        return parameters.get(tile_size, 0) / defaults[tile_size]

    gains = (gain for _, (_, gain) in zip(range(12), explored(speedup, {}), strict=False))
    assert 8 in gains


def test_the_search_tries_loop_orders_and_survives_names_it_does_not_know():
    old = {'split("i", 3)': Trial('split("i", 3)', {"a retired name": 5, "use tiles": "no"}, "ok", 1.0, 2.0)}
    for _, (parameters, _) in zip(range(20), explored(lambda *_: 0.5, old), strict=False):
        assert "a retired name" not in parameters
        if parameters.get("then", "").startswith("reorder("):
            return
    pytest.fail("no other order was tried")


def test_threads_as_the_executor():
    with ThreadPoolExecutor(2) as executor, pytest.warns(UserWarning, match="after 2 of the grid's 3 points"):
        result = splits([2, 3, 4], executor=executor, max_trials=2)
    assert [(t.parameters["n"], t.status) for t in result.trials] == [(2, "ok"), (3, "ok")]
    assert not worker._idle
    with pytest.raises(po.Error, match="the executor takes no more work"):
        splits([2], executor=executor)


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        local_directory=str(tmp_path),
    )
    with cluster, distributed.Client(cluster) as client:
        processes, killed = client.run(os.getpid), []

        def kill_a_busy_worker(n):
            deadline = time.monotonic() + 5
            while n > 2 and not killed and time.monotonic() < deadline:
                for address in [address for address, tasks in client.processing().items() if tasks][:1]:
                    os.kill(processes[address], signal.SIGKILL)
                    killed.append(address)
                time.sleep(0.01)

        result = splits([2, 3, 4, 5], kill_a_busy_worker, executor=client.get_executor())
        assert killed[0] not in client.nthreads()
    assert [(t.parameters["n"], t.status) for t in result.trials] == [(n, "ok") for n in (2, 3, 4, 5)]


def test_a_script_with_no_main_guard_runs_once_and_shows_no_bar_off_a_terminal(tmp_path):
    script = """
        import sys
        import numpy as np
        import polyopt as po

        sys.stderr = sys.stdout
        print("started")

        @po.kernel(schedule='reverse("i")')
        def double(x):
            for i in range(len(x)):
                x[i] *= 2

        (trial,) = po.tune(double, np.ones(9), budget=1e4, max_trials=1).trials
        print(trial.script, trial.status)
    """
    assert run_script(tmp_path, script) == 'started\nreverse("i") ok'


def test_the_command(tmp_path, capsys):
    source = tmp_path / "scale.py"
    source.write_text("def scale(x):\n    for i in range(len(x)):\n        x[i] *= 2\n")
    assert main(["tune", str(source), "--size", "99", "--budget", "0", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["trials"], result["speedup"], list(result["sizes"].values())) == ([], 1, [99])
    assert "vectorize" in result["script"]
    assert main(["tune", str(source), "--budget", "soon"]) == 2
    assert "'soon' is not a number of seconds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "budget must be a number of seconds"),
        ({"timeout": 0}, "timeout must be a positive number"),
        ({"max_trials": 1.5}, "max_trials must be a whole number"),
        ({"grid": {"n": [1]}}, "give both"),
        ({"space": print, "grid": {"n": 4}}, r"grid\['n'\] must be a list of values"),
        ({"space": lambda n: None, "grid": {"size": [4]}}, "space cannot be called with the grid's names"),
        ({"executor": 2}, "executor must be a concurrent.futures.Executor"),
        ({"log": "."}, "cannot use . as the log"),
        ({"sizes": {"q": 3}}, "double has no size q"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(po.Error, match=message):
        po.tune(double, np.ones(3), **options)


def test_arguments_on_which_no_schedule_runs():
    A = np.ones((3, 3))
    with pytest.raises(po.ArgumentError, match="nothing can be tuned on these arguments: they overlap"):
        po.tune(transpose, A, A.T)
    with pytest.raises(po.Error, match="not Kernel without example arguments"):
        po.tune(transpose)


def test_loops_inside_a_while_are_interchanged_too():
    text = "def f(A):\n while A[0, 0] < 2:\n  for i in range(len(A)):\n   for j in range(A.shape[1]):\n"
    s = po.Schedule(po.kernel(defined(text + "    A[i, j] += 1\n")).program(np.ones((2, 2))))
    assert list(_swaps(s)) == ['reorder("j", "i", within="S1")']
