"""Finding the kernels, programs and functions in a user's Python file."""

from __future__ import annotations

import contextlib
import linecache
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polyopt.cli.options import UsageError
from polyopt.compiled import Compiled
from polyopt.errors import Error, Location, SourceError
from polyopt.kernel import Kernel
from polyopt.model.program import Program
from polyopt.schedule.schedule import Schedule

_MODULE_NAME = "__polyopt_file__"


def run_file(path: str) -> dict[str, Any]:
    """The file's globals. It runs as an import would, and what it prints is a message, not a result."""
    module = types.ModuleType(_MODULE_NAME)
    module.__file__ = path
    sys.modules[_MODULE_NAME] = module
    sys.path.insert(0, str(Path(path).resolve().parent))
    argv, sys.argv = sys.argv, [path]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        column = max((error.offset or 1) - 1, 0)
        raise SourceError(
            error.msg, Location(error.filename or path, error.lineno or 1, column, error.text or "")
        ) from None
    except (Exception, SystemExit) as error:
        if isinstance(error, Error):
            raise
        raise SourceError(
            f"running the file raised {type(error).__name__}: {error}", _place(error, path)
        ) from None
    finally:
        sys.argv = argv
    return vars(module)


def arguments(expression: str, namespace: dict[str, Any]) -> tuple[Any, ...]:
    """The value of `--args`. Anything but a tuple is the only argument."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            value = eval(expression.strip(), {"np": np, **namespace})
    except Exception as error:
        raise UsageError(f"--args raised {type(error).__name__}: {error}") from None
    return value if type(value) is tuple else (value,)


def _place(error: BaseException, path: str) -> Location | None:
    lines = [
        line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path
    ]
    return Location(path, lines[-1], 0, linecache.getline(path, lines[-1]).strip()) if lines else None


def find(path: str, namespace: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    """What `name` means. With no name: the kernels and programs, else the schedules, else the functions."""
    kinds: list[Callable[[Any], bool]] = [
        lambda value: isinstance(value, Program) or (isinstance(value, Kernel) and _is_own(value.py_func)),
        lambda value: isinstance(value, Schedule | Compiled),
        _is_own,
    ]
    public = {key: value for key, value in namespace.items() if not key.startswith("_") and key != "main"}
    groups = [{key: value for key, value in public.items() if is_kind(value)} for is_kind in kinds]
    if name is None and any(groups):
        return next(filter(None, groups))
    if name is None:
        raise UsageError(f"{path} defines no function, kernel or program")
    if not isinstance(namespace.get(name), Kernel | Program | Schedule | Compiled | types.FunctionType):
        choices = ", ".join(key for group in groups for key in group) or "none"
        raise UsageError(f"{path} has no function or program {name}; it has {choices}")
    return {name: namespace[name]}


def _is_own(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__module__ == _MODULE_NAME
