"""Run the transformed program beside the original, and compare the results.

Data is made at sizes that cross every tile and leave remainders, unless --size or --args says otherwise.
"""

from __future__ import annotations

import argparse

from polyopt.cli.loading import load
from polyopt.cli.options import add_shared_options, natural
from polyopt.cli.output import message, print_json, styled
from polyopt.tools.check.driver import Checker, Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=natural, default=0, metavar="N", help="for the data (default 0)")
    parser.add_argument(
        "--rtol", type=float, metavar="X", help="a relative tolerance (default: what rounding explains)"
    )
    add_shared_options(parser)


def run(options: argparse.Namespace) -> None:
    subject = load(options.file, options)
    checker = Checker(subject.compile(), subject.sizes, options.seed, options.rtol)
    report = checker.on_arguments(subject.args) if subject.args else checker.on_samples()
    if options.json:
        print_json(**subject.heading(), script=subject.schedule.script, **vars(report))
    else:
        print_report(subject.program.name, report)


def print_report(name: str, report: Report) -> None:
    for comparison in report.comparisons:
        print(f"{styled('ok', 'green')}: {name} {comparison}")
    for note in report.notes:
        message(f"note: {note}")
