"""Print the transformed loop nests."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from polyopt.cli.loading import Subject, load
from polyopt.cli.options import add_shared_options
from polyopt.cli.output import highlighted, print_json, styled
from polyopt.frontends.c import Assume
from polyopt.schedule.emit import FORMS
from polyopt.schedule.schedule import Schedule
from polyopt.schedule.script import parse_script
from polyopt.tools.explain import analyse_loops, explain

_COMMENTS = {"c": "//", "llvm": ";"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    forms = (*FORMS, "script")
    parser.add_argument(
        "--emit", choices=forms, default="loops", help="what to print (default: loops, as Python)"
    )
    parser.add_argument("--steps", action="store_true", help="print the nest after each primitive")
    parser.add_argument(
        "--explain", action="store_true", help="say why, and what keeps a loop from threads or vectors"
    )
    add_shared_options(parser)


def run(options: argparse.Namespace) -> None:
    subject = load(options.file, options, Assume.NAMES)
    if options.json:
        _print_as_json(subject, options)
        return
    mark = _COMMENTS.get(options.emit, "#")
    schedules = _stages(subject) if options.steps else [("", subject.schedule)]
    for n, (title, schedule) in enumerate(schedules):
        if title:
            print("\n" * bool(n) + styled(f"{mark} {f'step {n}: ' * bool(n)}{title}", "bold"))
        text = _text(schedule, options.emit).rstrip("\n")
        print(highlighted(text) if options.emit in ("loops", "c") else text)
    if options.explain:
        print(
            "\n" + "\n".join(f"{mark} {line}".rstrip() for line in str(explain(subject.schedule)).split("\n"))
        )


def _text(schedule: Schedule, form: str) -> str:
    return schedule.script if form == "script" else schedule.emit(form)


def _stages(subject: Subject) -> Iterator[tuple[str, Schedule]]:
    """One at a time, so that the steps before a refused one are still shown."""
    schedule = subject.as_written
    yield "as written", schedule
    for step in subject.schedule.steps if subject.script is None else parse_script(subject.script):
        is_text = subject.script is not None
        schedule = schedule.apply(str(step), subject.intrinsics) if is_text else schedule.take(step)
        yield str(step), schedule


def _print_as_json(subject: Subject, options: argparse.Namespace) -> None:
    schedule = subject.schedule
    fields = {"script": schedule.script, "emit": options.emit, "text": _text(schedule, options.emit)}
    result = {**subject.heading(), **fields, "loops": schedule.loops}
    if options.steps:
        result["steps"] = [{"step": title, "text": _text(s, options.emit)} for title, s in _stages(subject)]
    if options.explain:
        result["explanation"] = {**vars(explain(schedule)), "loops": analyse_loops(schedule)}
    print_json(**result)
