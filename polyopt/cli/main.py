"""The `polyopt` command. Each subcommand is a module with a docstring, `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from polyopt.cli.options import UsageError
from polyopt.cli.output import message, print_error
from polyopt.cli.pluto_flags import spelled_out
from polyopt.errors import Error, FallbackWarning

COMMANDS = ("show", "deps", "check", "bench", "cc", "polycc", "tune", "plot", "build", "cache")
REFUSED, BAD_USAGE, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["polycc"]:  # whose every failure is a 1
        return _run(list(spelled_out(arguments)), bad_usage=REFUSED)
    return _run(arguments, BAD_USAGE)


def _run(arguments: Sequence[str], bad_usage: int) -> int:
    try:
        options = _parser().parse_args(arguments)
    except SystemExit as stop:
        return bad_usage if stop.code else 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FallbackWarning)
            warnings.showwarning = lambda warning, *_: message(f"warning: {warning}")
            code = int(options.run(options) or 0)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError, MemoryError) as error:
        print_error(error, getattr(options, "json", False))
        return bad_usage if isinstance(error, UsageError) else REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="polyopt",
        description="A polyhedral loop-nest optimiser for Python, C and isl text.",
        epilog="Exit status: 0 on success, 1 on a refusal or a failed check, 2 on bad usage.",
    )
    parser.add_argument("--version", action="version", version=f"polyopt {version('polyopt')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"polyopt.cli.{name}")
        description = (module.__doc__ or "").strip()
        command = commands.add_parser(name, help=description.partition("\n")[0], description=description)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
