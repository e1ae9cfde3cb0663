"""A long run of random kernels against their Python: `python -m tests.fuzz.campaign --seeds 0:20000`.

It prints each failure and goes on, even if the process died, and it ends with counts.
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from random import Random

from tests.fuzz.kernels import FAMILIES, SCHEDULES, random_case
from tests.fuzz.oracle import Report, described, trial

SEEDS_PER_PROCESS = 500
PATIENCE = 120  # seconds for one program
# The other fuzzers, with their weights beside FAMILIES. Each has a `trial` that raises on a disagreement.
# Their programs take about eight times as long.
MODULES = {
    "test_control_flow": 3.5,
    "data_shapes": 1.4,
    "views": 0.9,
    "library": 1.5,
    "test_complex_kernels": 1.2,
    "test_draws": 0.25,
    "trades": 0.45,
    "test_recursion": 0.3,
    "test_tables": 0.1,
    "test_halves": 1.0,
    "test_repeated_values": 0.2,
    "convolutions": 0.6,
    "test_integer_products": 0.4,
    "test_images": 0.4,
    "test_pipelines": 0.6,
    "test_cascades": 0.3,
    "emitted_vectors": 0.5,
    "test_inductions": 0.6,
    "test_c_loops": 0.3,
    "test_carried_values": 0.8,
    "test_large_bodies": 0.5,
    "test_directions": 0.3,
}


@dataclass(frozen=True)
class Draw:
    """A program of one of MODULES."""

    family: str
    seed: int

    def trial(self):
        report = Report(Counter({"programs": 1, f"family: {self.family}": 1}))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.filterwarnings("error", "optimising .* met an internal error")
                importlib.import_module(f"tests.fuzz.{self.family}").trial(Random(self.seed))
        except Exception:
            report.failure, report.detail = "disagreement", traceback.format_exc(-3)
        return report


def any_case(seed, family=None, schedule=None):
    weights = FAMILIES if schedule else FAMILIES | MODULES
    drawn = family or Random(f"family {seed}").choices(list(weights), list(weights.values()))[0]
    return Draw(drawn, seed) if drawn in MODULES else random_case(seed, family, schedule)


def _described(case, report):
    if isinstance(case, Draw):
        return f"seed {case.seed}: {report.failure} ({case.family})\n{report.detail}"
    return described(case, report)


def _in_worker(make_case, seed):
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    sys.set_int_max_str_digits(0)
    start = time.process_time()
    case = make_case(seed)
    report = case.trial() if isinstance(case, Draw) else trial(case)
    report.tally[f"seconds of CPU: {case.family}"] = time.process_time() - start
    faulthandler.cancel_dump_traceback_later()
    return report


def run(make_case, seeds, shown=None):
    """The counts for these seeds. They run in another process, which is replaced if it dies.

    A program is printed if it fails, or if it adds to a count whose name contains `shown`.
    """
    tally, left = Counter(), list(reversed(seeds))
    while left:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            is_alive = True
            while left and is_alive:
                seed = left.pop()
                try:
                    report = worker.submit(_in_worker, make_case, seed).result()
                except BrokenProcessPool:
                    report = Report(Counter(programs=1), "crash", f"The process died, or took {PATIENCE} s.")
                    is_alive = False
                tally.update(report.tally)
                if report.failure:
                    tally.update(["failures", f"failures: {report.failure}"])
                    print(f"{_described(make_case(seed), report)}\n", flush=True)
                elif found := [what for what in report.tally if shown and shown in what]:
                    source = getattr(make_case(seed), "source", "")
                    print(f"seed {seed}: {'; '.join(found)}\n{source}", flush=True)
    return tally


def seed_range(text):
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:1000", help="one seed, or START:STOP")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--family", choices=FAMILIES | MODULES, help="only this kind of program")
    parser.add_argument("--schedule", choices=SCHEDULES, help="only this kind of schedule")
    parser.add_argument("--show", metavar="TEXT", help="also print the programs behind counts with this text")
    options = parser.parse_args()
    os.environ["POLYOPT_CACHE_BYTES"] = "0"
    make_case = partial(any_case, family=options.family, schedule=options.schedule)
    count = options.jobs * -(-len(options.seeds) // (SEEDS_PER_PROCESS * options.jobs))
    with ThreadPoolExecutor(options.jobs) as threads:
        tallies = threads.map(
            partial(run, make_case, shown=options.show), (options.seeds[n::count] for n in range(count))
        )
        tally = sum(tallies, Counter())
    for what in sorted({"failures", *tally}):
        print(f"{tally[what]:7.0f} {what}")
    return 1 if tally["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
