"""Results to stdout and messages to stderr, in colour on a terminal."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from polyopt.errors import IllegalTransform, ScheduleError, SourceError

JSON_FORMAT = 1
_STYLES = {
    "bold": "1",
    "dim": "2",
    "red": "1;31",
    "green": "32",
    "yellow": "33",
    "keyword": "35",
    "number": "36",
}
_TOKENS = re.compile(
    r"(?P<yellow>(?:\#|//) (?:parallel|vector|unrolled|tensorized|prefetch).*|\#pragma.*)"
    r"|(?P<dim>\# .*|/\*.*?\*/)"
    r"|(?P<keyword>\b(?:def|for|in|if|elif|else|and|or|not|return|import|as|assert|const|static|void)\b)"
    r"|(?P<number>(?<![\w.])\d[\d.]*(?:e[-+]?\d+)?)"
)


def styled(text: str, style: str, stream: TextIO | None = None) -> str:
    """Follows the conventions NO_COLOR and FORCE_COLOR."""
    is_terminal = (stream or sys.stdout).isatty() and os.environ.get("TERM") != "dumb"
    if os.environ.get("NO_COLOR") or not (is_terminal or os.environ.get("FORCE_COLOR")):
        return text
    return f"\033[{_STYLES[style]}m{text}\033[0m"


def highlighted(code: str) -> str:
    """Python or C."""
    return _TOKENS.sub(lambda token: styled(token[0], token.lastgroup or ""), code)


def message(text: str) -> None:
    sys.stdout.flush()
    print(styled(text, "dim", sys.stderr), file=sys.stderr)


def columns(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def print_json(**fields: Any) -> None:
    print(json.dumps({"format": JSON_FORMAT, **fields}, indent=2, default=dataclasses.asdict))


def print_error(error: BaseException, as_json: bool = False) -> None:
    text = str(error) or "not enough memory"
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    if as_json:
        print_json(error={"type": type(error).__name__, "message": text, **_details(error)})
    sys.stdout.flush()
    print(f"{styled('error:', 'red', sys.stderr)} {text}", file=sys.stderr)


def _details(error: BaseException) -> dict[str, Any]:
    if isinstance(error, IllegalTransform):
        return {"witness": error.witness, "repair": error.repair}
    if isinstance(error, ScheduleError):
        return {"valid_names": error.valid_names}
    return {"file": error.file, "line": error.line} if isinstance(error, SourceError) else {}
