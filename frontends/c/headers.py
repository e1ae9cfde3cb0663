"""Finds the headers of a file whose -I flags are not known, as in a suite with one folder of utilities."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from polyopt.errors import SourceError
from polyopt.frontends.c import read_unit
from polyopt.frontends.c.preprocessor import system_macros

LEVELS = 4  # of folders above the file
_USUAL = ("", "include", "utilities", "common")


def nearby_folders(path: str, **flags: Any) -> dict[str, str]:
    """The nearest folder that has each missing header. Those of the compiler's variables come first."""
    missing: list[str] = []
    with suppress(SourceError), read_unit(path, **flags) as unit:
        missing = [name for name in unit.source.missing_headers if name not in system_macros.HEADERS]
    listed = (os.environ.get(name, "").split(os.pathsep) for name in ("CPATH", "C_INCLUDE_PATH"))
    above = [Path.cwd(), *Path(path).resolve().parents[: LEVELS + 1]]
    folders = [Path(each) for paths in listed for each in paths if each]
    folders += (folder / name for folder in above for name in _USUAL)
    found = {name: next((each for each in folders if os.path.isfile(each / name)), None) for name in missing}
    return {name: os.path.relpath(folder) for name, folder in found.items() if folder}
