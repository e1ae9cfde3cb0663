"""Search for a faster schedule than the automatic one, and print its script.

Each candidate is checked, then timed. If none is clearly faster, the script is the automatic schedule's. One
that is given with --schedule is a candidate too.
"""

from __future__ import annotations

import argparse

from polyopt.cli.loading import load
from polyopt.cli.options import add_shared_options, natural, seconds
from polyopt.cli.output import message, print_json
from polyopt.tools.tune.driver import tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget", type=seconds, default=60.0, metavar="SECONDS", help="how long to search (default 60)"
    )
    parser.add_argument("--max-trials", type=natural, metavar="N", help="stop after N new trials")
    parser.add_argument(
        "--log", metavar="FILE", help="add trials to this JSON Lines file, and resume from it"
    )
    parser.add_argument("--csv", metavar="FILE", help="write the trials as a table")
    add_shared_options(parser)


def run(options: argparse.Namespace) -> None:
    subject = load(options.file, options)
    result = tune(
        subject.schedule if subject.script else subject.as_written,
        *subject.args,
        budget=options.budget,
        sizes=subject.sizes,
        log=options.log,
        threads=options.threads or subject.own_threads,
        max_trials=options.max_trials,
    )
    if options.json:
        names = "script", "parameters", "sizes", "seconds", "auto_seconds", "speedup", "trials"
        print_json(**subject.heading(), **{name: getattr(result, name) for name in names})
    else:
        message(repr(result))
        print(result.script)
    if options.csv:
        result.to_csv(options.csv)
