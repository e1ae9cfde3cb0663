"""Check each benchmark's result, then time polyopt beside its peers."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import json
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks import BENCHMARKS, GROUPS, chart, peers, select
from benchmarks.checkout import Checkout
from benchmarks.measure import Method, call_overhead, compile_peers, measure
from benchmarks.ratios import CC, LABELS, RIVALS, beside_jit, format_ratio, speedup
from benchmarks.report import report
from benchmarks.timing import warm_up
from polyopt.runtime.pool.cpus import usable_cores
from polyopt.target import Target
from polyopt.tools.timing import format_seconds

FORMAT = 2


def main(argv: list[str] | None = None) -> int:
    options = _options(argv)
    folder = Path(options.output)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("small.json" if options.small else "results.json")
    results = _earlier_results(path, options)
    if options.prepare:
        _compile_peers(options, _method(options))
        return 0
    if not options.report:
        _run(options, results, path)
    path.with_suffix(".md").write_text(report(results, BENCHMARKS), encoding="utf-8")
    has_chart = chart.draw(results, path.with_suffix(".svg"))
    names = [benchmark.name for benchmark in options.benchmarks]
    print(report(results, names))
    print(f"Wrote {path}, and beside it the tables{' and the chart' * has_chart}.", file=sys.stderr)
    records = (results["benchmarks"][name] for name in names if name in results["benchmarks"])
    ours = (record["times"].get(name, {}) for record in records for name in ("polyopt", "one-thread", *CC))
    return int(any(entry.get("error") for entry in ours))


def _options(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"benchmarks, or groups: core (the 30), {', '.join(GROUPS)}; default all")
    add("--peers", default=",".join(peers.PEERS), help="some of %(default)s, or none")
    add("--threads", type=int, default=min(usable_cores(), 2), help="default %(default)s")
    add("--small", action="store_true", help="tiny sizes, to try the suite out")
    add("--seconds", type=float, help="the time given to each contestant; default 0.2, or 0.01 with --small")
    add(
        "--stop-after",
        type=float,
        default=1.5,
        metavar="N",
        help="stop a peer at N times the best compiler's time; default %(default)s, inf for never",
    )
    add("--against", metavar="FOLDER", help="another checkout of polyopt to time, as in PYTHONPATH")
    add("--prepare", action="store_true", help="measure nothing: only compile the peers, for a later run")
    add("--output", default="benchmarks/results", metavar="FOLDER", help="default %(default)s")
    add("--fresh", action="store_true", help="forget earlier results; by default new ones are merged in")
    add("--report", action="store_true", help="measure nothing: only report the stored results")
    options = parser.parse_args(argv)
    try:
        options.benchmarks = select(*options.names)
    except KeyError as error:
        parser.error(f"there is no {error}; the benchmarks are {', '.join(BENCHMARKS)}")
    asked = set(options.peers.split(",")) - {"none"}
    if not asked <= set(peers.PEERS):
        parser.error(f"the peers are {', '.join(peers.PEERS)}")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if not options.stop_after >= 1:
        parser.error("--stop-after must be at least 1")
    if options.against and not Path(options.against.split(os.pathsep)[0], "polyopt", "__init__.py").exists():
        parser.error(f"--against: there is no checkout of polyopt in {options.against}")
    options.peers = [peer for peer in peers.PEERS if peer in asked]
    return options


def _earlier_results(path: Path, options: argparse.Namespace) -> dict[str, Any]:
    """What is stored, if it was measured in the same way."""
    machine = {"cpu": _cpu_name(), "cores": usable_cores(), "system": platform.system()}
    method = {"format": FORMAT, "machine": machine, "threads": options.threads, "small": options.small}
    stored = json.loads(path.read_text()) if path.exists() and not options.fresh else {}
    if stored.get("format") == FORMAT and (options.report or method.items() <= stored.items()):
        return stored
    return {**method, "versions": {}, "benchmarks": {}}


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1].strip() if found else Target().cpu


def _method(options: argparse.Namespace) -> Method:
    present = []
    for peer in options.peers:
        if peer in RIVALS and not any(getattr(benchmark, peer) for benchmark in options.benchmarks):
            continue  # it is slow to import
        if reason := peers.why_absent(peer):
            print(f"Skipping {peer}: {reason}.", file=sys.stderr)
        else:
            present.append(peer)
            peers.load(peer)
    seconds = options.seconds or (0.01 if options.small else 0.2)
    against = Checkout(options.against) if options.against else None
    return Method(present, options.threads, options.small, seconds, options.stop_after, against)


def _compile_peers(options: argparse.Namespace, method: Method) -> None:
    """On all cores, before anything is timed. A peer that crashes here is reported when it is timed."""
    names = [benchmark.name for benchmark in options.benchmarks]
    work = functools.partial(_compile_peers_of, dataclasses.replace(method, against=None))
    with (
        contextlib.suppress(BrokenExecutor),
        ProcessPoolExecutor(min(usable_cores(), len(names)), multiprocessing.get_context("fork")) as pool,
    ):
        list(tqdm(pool.map(work, names), "compiling the peers", len(names), leave=False, disable=None))


def _compile_peers_of(method: Method, name: str) -> None:
    compile_peers(BENCHMARKS[name], method)


def _run(options: argparse.Namespace, results: dict[str, Any], path: Path) -> None:
    method = _method(options)
    results["versions"] |= {peer: peers.version(peer) for peer in method.peers}
    _compile_peers(options, method)
    warm_up()
    with contextlib.ExitStack() as stack:
        if method.against:
            stack.callback(method.against.close)
            try:
                results["versions"]["against"] = method.against.ask("location")
            except RuntimeError:
                sys.exit(f"--against: the polyopt in {options.against} does not start.")
        progress = tqdm(options.benchmarks, leave=False, disable=None)
        for benchmark in progress:
            progress.set_description(benchmark.name)
            record = measure(benchmark, method, progress.set_postfix_str)
            earlier = results["benchmarks"].get(benchmark.name)
            if earlier and earlier["sizes"] == record["sizes"]:
                record["times"] = earlier["times"] | record["times"]
            results["benchmarks"][benchmark.name] = record
            path.write_text(json.dumps(results, indent=1))
            progress.write(f"{benchmark.name}: {_summary(record)}", file=sys.stderr)
    results["call_seconds"] = call_overhead()
    path.write_text(json.dumps(results, indent=1))


def _summary(record: dict[str, Any]) -> str:
    ours = record["times"]["polyopt"]
    if ours["error"]:
        return f"FAILED: {ours['error']}"
    ratios = (
        f"{format_ratio(r)} x {label}" for peer, label in LABELS.items() if (r := speedup(record, peer))
    )
    builds = (f"{build} at {format_ratio(r)}" for build in CC if (r := beside_jit(record, build)))
    return ", ".join([format_seconds(ours["seconds"]), *ratios, *builds])


if __name__ == "__main__":
    sys.exit(main())
