"""The C front end. pycparser is imported only when a C file is read."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import reading
from polyopt.model.program import Program
from polyopt.target import Target

if TYPE_CHECKING:
    from polyopt.frontends.c.preprocessor.source import Assumed
    from polyopt.frontends.c.unit import Unit

Path = str | os.PathLike[str]
TOO_DEEP = f"statements or expressions are nested more than {limits.MAX_EXPRESSION_DEPTH} deep"


class Assume(enum.Enum):
    """What may be supplied that a file leaves out. Each level includes those before it."""

    BARE = enum.auto()  # all that a bare region lacks
    NAMES = enum.auto()  # also a name that a marked region in a function lacks
    EMBEDDED = enum.auto()  # the same for code that goes back in the file, and can test what was assumed
    SIZES = enum.auto()  # and that a macro for a long loop may have any value


@locked
def from_c(
    path: Path,
    function: str | None = None,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[Path] = (),
    undefines: Iterable[str] = (),
    target: Target | None = None,
) -> Program:
    """The `#pragma scop` region of a C file, or else a function's body, as a Program.

    `function` chooses among several; `f_2` is the second region of `f`. `defines`, `include_dirs` and
    `undefines` are a compiler's -D, -I and -U. `target` decides the sign of `char` and the predefined macros.
    The program takes the function's parameters, then the other variables that the region uses from outside.
    A bare region has no function and no declarations; a warning says what was assumed of its names.
    """
    flags = {"defines": defines, "include_dirs": include_dirs, "undefines": undefines, "target": target}
    program, assumed = read_c(path, function, **flags)
    if description := assumed.description():
        warnings.warn(f"{os.fspath(path)} has a bare region: assuming {description}", stacklevel=3)
    return program


@locked
def read_c(path: Path, function: str | None, **flags: Any) -> tuple[Program, Assumed]:
    from polyopt.frontends.c.lowering import lower_region
    from polyopt.frontends.c.regions import find_region

    with read_unit(path, **flags) as unit:
        program, assumed = lower_region(unit, find_region(unit, function)).program, unit.source.assumed
    return replace(
        program, unknown_functions=tuple(assumed.functions), stepwise=None
    ) if assumed.functions else program, assumed


def c_names(path: Path, **flags: Any) -> list[str]:
    """What `from_c` can be asked for: the file's regions or, if it has none, its functions with loops."""
    from polyopt.frontends.c.regions import region_names

    with read_unit(path, **flags) as unit:
        return region_names(unit)


@contextmanager
def read_unit(
    path: Path,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[Path] = (),
    undefines: Iterable[str] = (),
    target: Target | None = None,
    assume: Assume = Assume.BARE,
) -> Iterator[Unit]:
    """The preprocessed file. The limits on time and nesting also cover the body of the `with`."""
    from polyopt.frontends.c.assumed import completed
    from polyopt.frontends.c.preprocessor.directives import preprocess

    if not isinstance(path, str | os.PathLike):
        raise SourceError(f"expected the path of a C file, not {type(path).__name__}")
    if not isinstance(defines or {}, Mapping):
        raise SourceError('defines must map names to values, as in {"N": 100}')
    if not isinstance(target, Target | None):
        raise SourceError(f'target must be a Target, such as Target.named("neon"), not {target!r}')
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    names = [undefines] if isinstance(undefines, str) else list(undefines)
    file, triple = os.fspath(path), (target or Target.host()).triple
    searched = [os.fspath(each) for each in folders]
    try:
        with reading(os.path.basename(file), Location(file, 1)):
            yield completed(
                lambda more, kept: preprocess(
                    file, {**more, **(defines or {})}, names, searched, triple, kept
                ),
                assume,
            )
    except RecursionError:
        raise SourceError(TOO_DEEP, Location(file, 1)) from None
