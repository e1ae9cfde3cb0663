"""Draw the iteration space before and after: points, dependences, tiles, and the order of execution.

If a step of --schedule is refused, the picture shows what it would do, with the offending arrows in red.
"""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path

from polyopt.cli.loading import load
from polyopt.cli.options import UsageError, add_shared_options
from polyopt.cli.output import message, print_json
from polyopt.errors import Error, IllegalTransform
from polyopt.frontends.c import Assume
from polyopt.schedule.bodies import routed
from polyopt.schedule.schedule import read_steps
from polyopt.tools.plot.spaces import Window

_FORMATS = (".svg", ".png", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", dest="output", required=True, metavar="OUT", help="a .svg, .png or .pdf file")
    parser.add_argument(
        "--axes",
        metavar="ROW,COLUMN",
        help="two loop variables of the source (default: the outer two of the deepest statement)",
    )
    add_shared_options(parser)


def run(options: argparse.Namespace) -> None:
    if Path(options.output).suffix.lower() not in _FORMATS:
        raise UsageError(f"{options.output} must end in {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}")
    if not importlib.util.find_spec("matplotlib"):
        raise Error("plot needs matplotlib, which comes with polyopt's `plot` extra: pip install matplotlib")
    from polyopt.tools.plot.drawing import draw

    subject = load(options.file, options, Assume.NAMES)
    axes = options.axes and options.axes.replace(" ", "").split(",")
    schedule = subject.schedule if subject.script is None else subject.as_written
    for step in read_steps(subject.script or "", subject.intrinsics):
        try:
            schedule = schedule.take(step)
        except IllegalTransform as refusal:
            if refusal.witness is not None:
                window = Window(subject.program, subject.sizes, axes, routed(schedule.nest, step)[0])
                draw(window, [window.source_space(), window.refused_space(schedule, step)], options.output)
                message(f"wrote {options.output}, which shows the refused step")
            raise
    window = Window(subject.program, subject.sizes, axes)
    before = window.source_space()
    draw(window, [before, window.scheduled_space(schedule)] if schedule.script else [before], options.output)
    if options.json:
        print_json(**subject.heading(), script=schedule.script, output=options.output, sizes=window.sizes)
    else:
        message(f"wrote {options.output}")
