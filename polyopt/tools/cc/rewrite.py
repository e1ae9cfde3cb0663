"""Source to source: a C file with its loop nests optimised, and every other byte as it was."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from polyopt.codegen.c.embedded import Embedded, Prelude
from polyopt.codegen.c.layout import WIDTH, indented, words
from polyopt.errors import Location, SourceError
from polyopt.frontends.c import Path, read_unit
from polyopt.frontends.c.lowering import Lowered
from polyopt.frontends.c.nest_search import NestSearch
from polyopt.frontends.c.rewritable import Piece, Rewritable
from polyopt.frontends.files import source_bytes
from polyopt.model.program import Program, fresh_name
from polyopt.schedule.schedule import Schedule
from polyopt.tools.cc.exits import exit_code
from polyopt.tools.cc.gains import require_gain, with_least_work
from polyopt.tools.cc.guards import Guards, Unguardable, spellings, visible_names
from polyopt.tools.cc.undeclared import if_as_assumed, with_open_types

_PUSH_DIAGNOSTICS = [
    "#ifdef __GNUC__",
    "#pragma GCC diagnostic push",
    '#pragma GCC diagnostic ignored "-Wunknown-pragmas"',
    '#pragma GCC diagnostic ignored "-Wpedantic"',
    '#pragma GCC diagnostic ignored "-Wuninitialized"',
    "#ifndef __clang__",
    '#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"',
    "#endif",
    "#endif",
]
_CONTINUED = " \\"
_POP_DIAGNOSTICS = ["#ifdef __GNUC__", "#pragma GCC diagnostic pop", "#endif"]


@dataclass(frozen=True)
class Rewritten:
    text: bytes
    scripts: tuple[tuple[Location, str], ...]  # of each nest that was optimised
    notes: tuple[str, ...]  # on those that were not


def rewrite_c(
    path: Path,
    scheduler: Callable[[Lowered], Sequence[Schedule]],
    function: str | None = None,
    keep_refused: bool = False,
    only_gains: bool = False,
    **flags: Any,
) -> Rewritten:
    """Rewrite each `#pragma scop` region or, in a file that has none, each loop nest that can be read.

    Of a region's schedules, the first whose conditions hold runs. With `keep_refused`, a region that cannot
    be read is a note, not an error. With `only_gains`, a nest without pragmas stays if it would be no faster.
    """
    with read_unit(path, **flags) as unit:
        source = Rewritable(unit)
        regions = source.regions(function)
        pieces: list[Piece] = []
        for region in (each for each in regions if each.is_marked):
            try:
                pieces += list(source.pieces(region))
            except SourceError as error:
                if not keep_refused:
                    raise
                source.skipped.append(error)
    edits = [(start, end, "") for region in regions for start, end in source.markers(region)]
    scripts = []
    prelude, macros = Prelude(words(unit.source.texts.values())), set[str]()
    was_read = any(region.is_marked for region in regions)

    def take(piece: Piece, is_marked: bool = False) -> None:
        nonlocal was_read
        region, was_read = piece.lowered.context.region, True
        place = unit.location(region.statements[0])
        must_gain = only_gains and not is_marked
        piece = with_least_work(piece) if must_gain else piece
        schedules = scheduler(piece.lowered)
        # A script may have asked for the program without its closed forms, and that needs other guards.
        stepwise, scheduled = piece.lowered.stepwise, schedules[-1].program
        if stepwise and scheduled.stepwise is None and scheduled is stepwise().program:
            piece = replace(piece, lowered=stepwise())
        if must_gain:
            require_gain(piece, schedules[0])
        # Neither part of a function nor an inline definition may have static functions to call.
        usable = None if unit.source.assumed.is_bare or region.is_inline else prelude
        try:
            edits.append((piece.start, piece.end, _replacement(piece, schedules, source.text, usable)))
            scripts.append((place, schedules[-1].script))
            macros.update(piece.assumptions.macros)
        except Unguardable as reason:
            if not is_marked:  # its parts may do better
                raise SourceError(str(reason)) from None
            source.skipped.append(SourceError(str(reason), place))

    for piece in pieces:
        take(piece, is_marked=True)
    for region in (each for each in regions if not each.is_marked):
        NestSearch(source, take).search(region)
    if not was_read:
        raise next(iter(source.skipped), SourceError("the file has no loop", Location(str(path), 1)))
    notes = [f"{error.location}: left as written: {error.reason}" for error in source.skipped]
    text = source.text
    if definitions := prelude.text("\n".join(replacement for _, _, replacement in edits), macros):
        edits = [(start, end, prelude.tested(replacement)) for start, end, replacement in edits]
        start = _after_opening_comments(text)
        edits.append((start, start, definitions.replace("\n", _line_end(text))))
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return Rewritten(source_bytes(unit.source.assumed.defining(text)), tuple(scripts), tuple(notes))


def _replacement(piece: Piece, schedules: Sequence[Schedule], text: str, prelude: Prelude | None) -> str:
    """The new loops behind their guards, and then the old ones for when a guard fails."""
    taken = {*piece.assumptions.macros, *visible_names(piece)}
    done = fresh_name("is_optimised" + "_" * ("is_optimised" in text), taken)
    versions: list[str] = []
    for each in schedules:
        schedule, function = each.lowered()
        program = function.program
        code = Embedded(function, spellings(piece, program), {*taken, done}, prelude, schedule.target)
        lines = _optimised(with_open_types(piece), program, code, f"{done} = 1;")
        versions += [f"if (!{done}) {{", *indented(lines), "}"] if versions else lines
    original = text[piece.start : piece.end]
    margin = re.search(r"^([ \t]*)[^\s#]|\Z", original, re.MULTILINE)
    indent = (margin and margin[1]) or ""
    end = _line_end(text[piece.start :])
    declarations, jumps = exit_code(piece.lowered.exits)
    inside = [
        f"int {done} = 0;",
        *declarations,
        *if_as_assumed(piece, versions),
        f"if (!{done}) {{",
    ]
    head = [*_comment(schedule), "{", *indented(inside)]
    placed = (line.lstrip() if _is_directive(line) else line and indent + line for line in head)
    ends_line = original.endswith(("\n", "\r"))
    tail = [indent + line for line in (*indented(["}", *jumps]), "}")]
    return end.join([*placed, original]) + end * (not ends_line) + end.join(tail) + end * ends_line


def _line_end(text: str) -> str:
    found = re.search(r"\r\n?|\n", text)
    return found[0] if found else "\n"


def _after_opening_comments(text: str) -> int:
    """The start of the line that follows a byte-order mark, a licence and the like."""
    comment = r"/\*(?:[^*]|\*(?!/))*\*/|//(?:\\\r?\n|[^\r\n])*(?<!\\)"
    found = re.match(rf"\ufeff?(?:[ \t]*(?:(?:{comment})[ \t]*)?(?:\r\n?|\n))*", text)
    return found.end() if found else 0


def _is_directive(line: str) -> bool:
    """A loop's pragma does not count: it is indented with its loop."""
    return bool(re.match(r"\s*#(?!pragma (omp|GCC unroll))", line))


def _comment(schedule: Schedule) -> list[str]:
    script = schedule.script.replace("*/", "* /").replace("/*", "/ *").replace(").", "). ")
    text = f"/* Optimised by polyopt: {script or 'as written'} */"
    return [line.replace("). ", ").") for line in textwrap.wrap(text, WIDTH, subsequent_indent="   ")]


def _optimised(piece: Piece, program: Program, code: Embedded, on_success: str) -> list[str]:
    guards = Guards(piece, program, code.printer)
    body = guards.around(code.statements(on_success))
    definitions = [*(f"#define {name}{value}" for name, value in guards.macros.items()), *code.macros(body)]
    defined = dict.fromkeys(re.findall(r"^#define (\w+)", "\n".join(definitions), re.MULTILINE))
    plain = " && ".join(f"!defined({name})" for name in piece.assumptions.plain_names)
    wrapped = textwrap.wrap(f"{code.condition} && {plain}", WIDTH - 14, break_long_words=False)
    conditions = dict.fromkeys(piece.assumptions.conditions)
    return [
        *(
            f"{'    ' if n else '#if '}{line}{_CONTINUED * (n + 1 < len(wrapped))}"
            for n, line in enumerate(wrapped)
        ),
        *(f"#if {condition}" for condition in conditions),
        *_PUSH_DIAGNOSTICS,
        *definitions,
        *body,
        *(f"#undef {name}" for name in defined),
        *_POP_DIAGNOSTICS,
        *["#endif"] * (len(conditions) + 1),
    ]
