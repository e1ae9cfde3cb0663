"""The options that commands share."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from polyopt.errors import Error
from polyopt.model.dtypes import DType
from polyopt.runtime.pool.workers import MAX_THREADS
from polyopt.target import Target
from polyopt.tools.check.sizing import Given

FILE_HELP = "a .py, .c or .isl file; FILE:NAME picks one function or program of several"


class UsageError(Error):
    """A mistake on the command line."""


def add_shared_options(parser: argparse.ArgumentParser, files: str | None = None) -> None:
    """FILE, or with `files` as its `nargs` several, and all that `polyopt.cli.loading` reads."""
    parser.add_argument("file", metavar="FILE", nargs=files, help=FILE_HELP)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")

    source = parser.add_argument_group("program")
    source.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="[NAME=]N",
        help="the value of a size, as in n=1024 or m=8,n=16; a bare number sets all",
    )
    source.add_argument(
        "--dtype",
        default="float64",
        choices=[str(dtype) for dtype in DType],
        metavar="TYPE",
        help="the type of Python data that has no annotation (default float64)",
    )
    source.add_argument(
        "--args",
        metavar="EXPRESSION",
        help="example arguments, as Python that may use the file's names; they give the types and the data",
    )
    add_preprocessor_options(source)
    schedule = add_schedule_options(parser)
    schedule.add_argument("--threads", type=_threads, metavar="N", help="default: the cores that may be used")


def add_schedule_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    schedule = parser.add_argument_group("schedule")
    choice = schedule.add_mutually_exclusive_group()
    choice.add_argument("--schedule", metavar="SCRIPT", help="follow this script, or the one in @FILE")
    choice.add_argument("--as-written", action="store_true", help="keep the order of the source")
    schedule.add_argument("--strict-fp", action="store_true", help="keep every bit of floating-point results")
    schedule.add_argument(
        "--target", type=_target, metavar="NAME", help="host (default), sse2, avx2, avx512 or neon"
    )
    return schedule


def add_preprocessor_options(parser: argparse._ActionsContainer) -> None:
    common: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("-D", dest="defines", metavar="NAME[=VALUE]", help="define a C macro", **common)
    parser.add_argument("-U", dest="undefines", metavar="NAME", help="undefine a C macro", **common)
    parser.add_argument("-I", dest="include_dirs", metavar="DIR", help="look here for C headers", **common)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _threads(text: str) -> int:
    if not 1 <= natural(text) <= MAX_THREADS:
        raise argparse.ArgumentTypeError(f"must be from 1 to {MAX_THREADS}")
    return int(text)


def _target(name: str) -> Target:
    try:
        return Target.named(name)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def c_flags(options: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of the C front end."""
    parts = (definition.partition("=") for definition in options.defines)
    defines = {name: value if equals else "1" for name, equals, value in parts}
    return {"defines": defines} | {key: vars(options)[key] for key in ("include_dirs", "undefines", "target")}


def script(options: argparse.Namespace) -> str | None:
    """The script that was asked for: empty for the order as written, and None for the automatic one."""
    text: str | None = "" if options.as_written else options.schedule
    if text is None or not text.startswith("@"):
        return text
    try:
        return Path(text[1:]).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read the script {text[1:]}: {error.strerror}") from None


def given_sizes(options: argparse.Namespace, lengths: tuple[str, ...]) -> Given:
    """A bare number beside named sizes is for the rest of `lengths`."""
    named: dict[str, int] = {}
    for item in (item for text in options.size for item in text.split(",")):
        found = re.fullmatch(r"(?:([^=]+)=(?=-?\d)|(?=\d))(-?\d{1,12})", item.replace(" ", ""))
        if not found:
            raise UsageError(f"--size takes a whole number or NAME=NUMBER, not {item!r}")
        named[found[1] or ""] = int(found[2])
    rest = named.pop("", None)
    if rest is None or not named:
        return named or rest
    return dict.fromkeys(lengths, rest) | named
