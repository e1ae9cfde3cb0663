"""The trials of a search, and the JSON Lines file that keeps them. docs/tuning.md gives the format."""

from __future__ import annotations

import hashlib
import json
import math
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from polyopt.errors import Error
from polyopt.model.program import Program, Role
from polyopt.schedule.schedule import Schedule

FORMAT = 1
_OPENING = b'{"format": '  # of every line


@dataclass(frozen=True)
class Trial:
    """One candidate. If its status is "ok" it has its best time, and auto's best in turns with it."""

    script: str
    parameters: Mapping[str, Any]
    status: str
    seconds: float | None = None
    auto_seconds: float | None = None
    reason: str = ""

    @property
    def speedup(self) -> float | None:
        return self.auto_seconds / self.seconds if self.seconds and self.auto_seconds else None


def setting_of(as_written: Schedule, sizes: Mapping[str, int], threads: int) -> dict[str, Any]:
    """All that must be equal for two times to be comparable."""
    program, target = as_written.program, as_written.target
    caches = [target.l1_bytes, target.l2_bytes, target.l3_bytes]
    return {
        "program": program.name,
        "source": _source_digest(program),
        "sizes": dict(sizes),
        "threads": threads,
        "strict_fp": as_written.strict_fp,
        "machine": {"cpu": target.cpu, "vector_bytes": target.vector_bytes, "cache_bytes": caches},
    }


def _source_digest(program: Program) -> str:
    """It covers only the user's text and types, so moving the file or upgrading polyopt leaves it equal."""
    with suppress(Error):
        program = program.stepwise() if program.stepwise else program  # it has a statement for more lines
    arrays = (array for array in program.arrays.values() if array.role is not Role.TEMPORARY)
    types = sorted([array.name, str(array.dtype), array.rank, array.contiguous_axis] for array in arrays)
    lines = {" ".join(each.location.text.split()) for each in program.statements if each.location}
    return _digest([types, sorted(lines)])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Log:
    """Lines are only ever added. With no path, nothing is kept."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise Error(f"log must be the path of a file, not {path!r}")
        self._path = None if path is None else Path(path)
        self.settings: dict[str, dict[str, Any]] = {}
        self.trials: dict[str, list[Trial]] = {}
        self._id = ""
        if self._path is not None:
            self._read(self._path)

    def resume(self, setting: Mapping[str, Any]) -> list[Trial]:
        """The earlier trials in this setting, to which new ones will belong."""
        self._id = _digest(setting)
        if self._id not in self.settings:
            if self.settings:
                others = (
                    [key for key in setting if setting[key] != s.get(key)] for s in self.settings.values()
                )
                differences = min(others, key=len)
                warnings.warn(
                    f"the trials in {self._path} differ from this search in {', '.join(differences)}; "
                    "they are kept, but not used",
                    stacklevel=4,
                )
            self.write("setting", setting)
        return self.trials.get(self._id, [])

    def add(self, trial: Trial, kind: str = "trial") -> None:
        self.write(kind, asdict(trial))

    def write(self, kind: str, fields: Mapping[str, Any]) -> None:
        if self._path is None:
            return
        line = json.dumps({"format": FORMAT, "kind": kind, "setting": self._id, **fields}).encode() + b"\n"
        try:
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
        except OSError as error:
            raise Error(f"cannot write the log {self._path}: {error.strerror}") from None

    def _read(self, path: Path) -> None:
        try:
            with path.open("a+b") as file:  # a path that cannot be written should fail before the search
                file.seek(0)
                lines = file.read().splitlines()
        except OSError as error:
            raise Error(f"cannot use {path} as the log: {error.strerror}") from None
        damaged = [n for n, line in enumerate(lines, 1) if line.strip() and not self._load(line)]
        are_torn = (_is_torn(lines[n - 1]) for n in damaged)
        if not (self.settings or self.trials or all(are_torn)):
            raise Error(f"{path} is not a tuning log, so it was left alone; choose another file")
        if damaged:
            numbers = ", ".join(map(str, damaged))
            warnings.warn(f"{path}: skipped what is incomplete or damaged, on line {numbers}", stacklevel=4)

    def _load(self, line: bytes) -> bool:
        try:
            record = json.loads(line)
        except ValueError:
            return False
        match record:
            case {"format": int(version), "kind": _} if version > FORMAT:
                raise Error(
                    f"{self._path} has log format {version}, and this polyopt reads up to {FORMAT}; "
                    "upgrade it, or choose another file"
                )
            case {"format": 1, "kind": "setting", "setting": str(key)}:
                self.settings[key] = record
            case {"format": 1, "kind": "trial", "setting": str(key)} if trial := _trial(record):
                self.trials.setdefault(key, []).append(trial)
            case _:
                return (
                    isinstance(record, dict)
                    and record.get("kind", "trial") != "trial"
                    and "setting" in record
                )
        return True


def _is_torn(line: bytes) -> bool:
    return _OPENING.startswith(line) or (line.startswith(_OPENING) and not line.endswith(b"}"))


def _trial(record: Mapping[str, Any]) -> Trial | None:
    match record:
        case {"script": str(script), "parameters": dict(parameters), "status": str(status)}:
            if status != "ok":
                return Trial(script, parameters, status, reason=str(record.get("reason", "")))
            own, auto = record.get("seconds"), record.get("auto_seconds")
            if all(isinstance(time, int | float) and 0 < time < math.inf for time in (own, auto)):
                return Trial(script, parameters, status, own, auto)
    return None
