"""C's preprocessor. Headers that are not found, such as the system's, are skipped.

Where a condition rests on a macro that is not known, the macro is taken to be undefined. The doubt is then
recorded on all that the conditional could change, and matters only if that is used.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice, pairwise

from polyopt.errors import SourceError
from polyopt.frontends.c.preprocessor import system_macros
from polyopt.frontends.c.preprocessor.if_expressions import Word, outcomes
from polyopt.frontends.c.preprocessor.lexer import Token, scan, spelled, tokens_of
from polyopt.frontends.c.preprocessor.macro_table import MacroTable
from polyopt.frontends.c.preprocessor.macros import DIRECTIVE, Budget, Expander, definition
from polyopt.frontends.c.preprocessor.source import Doubt, MacroSpan, Pragma, Source
from polyopt.frontends.c.system import plain_char
from polyopt.frontends.files import read_source

MAX_INCLUDE_DEPTH = 40
MAX_INCLUDES = 2000
_COST_OF_DIRECTIVE = 8  # in tokens
OPENING = ("if", "ifdef", "ifndef")
CONDITIONAL = (*OPENING, "elif", "elifdef", "elifndef", "else", "endif")


def preprocess(
    path: str,
    defines: Mapping[str, object],
    undefines: Iterable[str],
    include_dirs: list[str],
    triple: str,
    kept: Collection[str] = (),
) -> Source:
    """Inside regions, the macros that are `kept` stay as names."""
    source = Source({path: read_source(path)}, plain_char(triple), given=frozenset(map(str, defines)))
    known = MacroTable(source, triple)
    known.is_conditional = True
    for name, value in defines.items():
        if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", str(name)):
            raise SourceError(f"cannot define {name!r}: it is not a macro's name")
        body = 1 if value is None or value is True else 0 if value is False else value
        try:
            macro = definition(tokens_of(f"{name} {body}"))
        except ValueError as error:
            raise SourceError(f"cannot define {name}: {error}") from None
        known.set(macro.name, macro)
    for name in undefines:
        if not str(name).isidentifier():
            raise SourceError(f"cannot undefine {name!r}: it is not a macro's name")
        known.deny(name)
    known.is_conditional = False
    _Preprocessor(source, known, include_dirs, kept).run()
    return source


def directive_of(line: list[Token]) -> str | None:
    return None if line[0].value != "#" else "" if line[1].kind == "newline" else line[1].value


@dataclass
class _Group:
    """A conditional that is open, with the flags of `MacroTable` outside it."""

    stretch: MacroSpan
    opening: list[Token]
    outside: tuple[bool, bool, Doubt | None]
    is_settled: bool  # whether no later branch can be the compiler's
    is_taken: bool = False
    has_else: bool = False


class _Preprocessor:
    def __init__(
        self, source: Source, known: MacroTable, include_dirs: list[str], kept: Collection[str]
    ) -> None:
        self._kept, self._is_in_region = kept, False
        self._source = source
        self._known = known
        self._folders = include_dirs
        self._budget = Budget()
        self._text = Expander(self._read(source.path, ()), known.macros, self._budget, self._note)
        self._groups: list[_Group] = []
        self._directive: Token | None = None  # the one that is being obeyed
        self._includes = 0
        self._once: set[str] = set()
        self._guards: dict[str, str] = {}  # of each file, the macro that makes it empty
        self._line_shifts: dict[str, int] = {}
        self._counter = count()

    def run(self) -> None:
        source, text = self._source, self._text
        tokens = iter(text)
        try:
            for token in tokens:
                origin = text.origin
                if token.value == "_Pragma":
                    self._pragma(_pragma_operand(tokens), origin, None)
                elif token is origin:
                    source.tokens.append(token)
                else:
                    source.tokens.append(
                        Token(token.kind, token.value, origin.source, origin.start, True, True)
                    )
                if source.uses and source.uses[-1].place is origin:
                    source.uses[-1].stop = len(source.tokens)
        except ValueError as error:
            raise source.error(str(error), self._place) from None

    @property
    def _place(self) -> Token:
        return self._directive or self._text.origin

    def _stretch(self, place: Token) -> MacroSpan:
        position = len(self._source.tokens)
        return MacroSpan(place, position, position, len(self._source.changes))

    def _note(self, token: Token) -> Token | None:
        name, known, uses = token.value, self._known, self._source.uses
        if self._is_in_region and name in self._kept:
            return Token("name", name, token.source, token.start, token.is_spaced, is_painted=True)
        if name not in known.macros and name not in known.code_doubts:
            return None
        if not uses or uses[-1].place is not self._text.origin or uses[-1].stop < len(self._source.tokens):
            uses.append(self._stretch(self._text.origin))
        uses[-1].names.add(name)
        uses[-1].doubt = uses[-1].doubt or known.code_doubts.get(name)
        return self._built_in(token)

    def _built_in(self, token: Token) -> Token | None:
        if token.value == "__LINE__":
            place = self._place
            return Token("number", str(self._source.line_of(place) + self._line_shifts.get(place.source, 0)))
        if token.value == "__FILE__":
            return Token("string", f'"{os.path.basename(self._place.source)}"')
        return Token("number", str(next(self._counter))) if token.value == "__COUNTER__" else None

    def _lines(self, file: str) -> list[list[Token]]:
        source = self._source
        if file not in source.lines:
            tokens = list(islice(scan(source.texts[file], file), self._budget.left + 1))
            ends = [n + 1 for n, token in enumerate(tokens) if token.kind == "newline"]
            source.lines[file] = [tokens[start:end] for start, end in pairwise([0, *ends]) if end > start + 1]
            self._directive = next((each for each in tokens[-2:] if each.kind == "unterminated"), tokens[-1])
            if self._directive.kind == "unterminated":
                raise ValueError("this comment never ends")
            self._budget.spend(len(tokens))
        else:
            self._budget.spend(sum(map(len, source.lines[file])))
        self._directive = None
        return source.lines[file]

    def _read(self, file: str, including: tuple[str, ...]) -> Iterator[list[Token]]:
        """The lines of code that are to be expanded. Directives are obeyed as they are reached."""
        lines, groups, outer = self._lines(file), self._groups, len(self._groups)
        for number, line in enumerate(lines):
            name = directive_of(line)
            if name is None:
                self._note_code(line[:-1])
                if self._known.is_active:
                    yield line[:-1]
                continue
            yield [DIRECTIVE]
            self._directive = line[0]
            self._budget.spend(_COST_OF_DIRECTIVE)
            if name in CONDITIONAL and name not in OPENING and len(groups) == outer:
                raise ValueError(f"this #{name} has no #if")
            if name in OPENING:
                self._open(line, _is_guard(lines[number : number + 3]))
            if name == "endif":
                group = self._close()
                if group.stretch.is_guard and group.opening is lines[0] and line is lines[-1]:
                    self._guards[file] = lines[1][2].value
            elif name in CONDITIONAL:
                self._branch(name, line[2:-1])
            elif name in ("include", "include_next"):
                yield from self._include(line, (*including, file))
            else:
                self._obey(name, line)
            self._directive = None
        if len(groups) > outer:
            opening = groups[-1].opening
            raise self._source.error(f"unterminated {spelled(opening[:-1])}", opening[0])

    def _note_code(self, tokens: list[Token]) -> None:
        if self._groups:
            self._groups[-1].stretch.code += [token.value for token in tokens]

    def _open(self, line: list[Token], is_guard: bool) -> None:
        known, stretch = self._known, self._stretch(line[0])
        stretch.is_guard = is_guard
        is_dead = not known.is_active and not known.doubt
        self._groups.append(
            _Group(stretch, line, (known.is_active, known.is_conditional, known.doubt), is_dead)
        )
        if known.is_active:
            self._source.conditionals.append(stretch)

    def _close(self) -> _Group:
        group, known = self._groups.pop(), self._known
        known.is_active, known.is_conditional, known.doubt = group.outside
        group.stretch.stop = len(self._source.tokens)
        if self._groups:
            self._budget.spend(len(group.stretch.code) // 16)
            self._groups[-1].stretch.code += group.stretch.code
        return group

    def _branch(self, name: str, tokens: list[Token]) -> None:
        group, known = self._groups[-1], self._known
        stretch, (is_active, is_conditional, outer_doubt) = group.stretch, group.outside
        if group.has_else:
            raise ValueError(f"this #{name} comes after #else")
        group.has_else = name == "else"
        stretch.is_guard &= name in OPENING
        known.is_active, known.doubt = False, None
        known.is_conditional = is_conditional or not stretch.is_guard
        if group.is_settled or not is_active:
            known.doubt = None if group.is_settled else outer_doubt
            return
        holds, doubt = True, None
        if name != "else":
            if name.endswith("def"):
                tokens = [*tokens_of("!defined" if name.endswith("ndef") else "defined"), *tokens[:1]]
            holds, doubt = self._condition(tokens, stretch.names)
            if not group.is_taken:
                stretch.tests.append(spelled(tokens) if holds else f"!({spelled(tokens)})")
        if stretch.is_guard:
            doubt = None
        stretch.doubt = stretch.doubt or doubt
        known.is_active = holds and not group.is_taken
        known.doubt = (outer_doubt or stretch.doubt) if holds or doubt else None
        group.is_taken |= holds
        group.is_settled = holds and not doubt

    def _condition(self, tokens: list[Token], names: set[str]) -> tuple[bool, Doubt | None]:
        """The outcome, which is a guess if there is a doubt. Adds the names that it rests on to `names`."""
        known, place = self._known, self._place
        hidden: list[Doubt] = []  # about macros that are expanded

        def note(token: Token) -> Token | None:
            names.add(token.value)
            macro = known.macros.get(token.value)
            if macro and macro.body is not None and (doubt := known.doubt_about(token.value, place)):
                hidden.append(doubt)
            return self._built_in(token)

        self._budget.spend(2 * len(tokens))
        expander = Expander([tokens], known.macros, self._budget, note)
        guessed: list[Word] = []
        possible: list[Word] = []
        doubts: list[Doubt] = []
        for token in expander:
            if token.value == "(" and doubts and possible[-1] == ():  # as in `__has_builtin(x)`
                _until_closed(expander)
                continue
            guess, choices, doubt = self._operand(token, expander, names)
            guessed.append(guess)
            possible.append(choices if doubt else guess)
            doubts += filter(None, [doubt])
        is_signed = self._source.char.is_signed
        found = outcomes(possible, is_signed, self._budget)
        if len(found) == 1:
            return found.pop(), next(iter(hidden), None)
        try:
            return True in outcomes(guessed, is_signed, self._budget), doubts[0]
        except ValueError:  # it divides by a macro that is not known
            return False, doubts[0]

    def _operand(self, token: Token, rest: Expander, names: set[str]) -> tuple[Word, Word, Doubt | None]:
        """A guess at a token of a condition and, where there is a doubt, all that it may be."""
        known, name, place = self._known, token.value, self._place
        if token.kind != "name":
            return name, name, None
        if name in ("defined", "__has_include"):
            first = rest.unexpanded()
            inside = [] if first is None else _until_closed(rest) if first.value == "(" else [first]
            if name == "__has_include":
                return self._has_include(inside)
            if len(inside) != 1 or inside[0].kind != "name":
                raise ValueError("this condition is malformed: it needs the name of a macro")
            name = inside[0].value
            names.add(name)
            return str(int(name in known.macros)), ("0", "1"), known.doubt_about(name, place)
        macro, doubt = known.macros.get(name), known.doubt_about(name, place)
        if doubt or macro is None or macro.body is not None:
            return (macro and macro.values[:1]) or "0", (), doubt
        if len(macro.values) != 1:
            reason = f"cannot tell the value of {name}, which is up to the compiler and its headers"
            doubt = Doubt(f"{reason}. Settle it with -D{name}{'(x)' * name.startswith('__has')}=...", place)
        return macro.values[:1] or "0", macro.values, doubt

    def _has_include(self, tokens: list[Token]) -> tuple[Word, Word, Doubt | None]:
        name, path = self._find(tokens)
        is_found = path is not None or (
            name in system_macros.HEADERS and system_macros.HEADERS[name].is_everywhere
        )
        reason = f"cannot tell whether __has_include finds {name} among the system's headers"
        doubt = Doubt(f"{reason}. Settle it with -I, or with '-D__has_include(x)=0'", self._place)
        is_local = tokens[0].kind == "string" and name not in system_macros.HEADERS
        return str(int(is_found)), ("0", "1"), None if is_found or is_local else doubt

    def _find(self, tokens: list[Token], is_next: bool = False) -> tuple[str, str | None]:
        """The name of a header, and its path if it is found."""
        if tokens and tokens[0].kind == "name":
            tokens = self._expanded(tokens)
        found = re.match(r'"([^"\0]+)"|<([^>\0]+)>', spelled(tokens))
        if not found:
            raise ValueError('#include needs a "file" or a <file>')
        name, file = found[1] or found[2], self._place.source
        folders = [os.path.dirname(file)] * bool(found[1] and not is_next) + self._folders
        paths = [os.path.realpath(os.path.join(folder, name)) for folder in folders or [os.devnull]]
        if is_next and (own := os.path.realpath(file)) in paths:
            paths = paths[paths.index(own) + 1 :]
        return name, next(filter(os.path.isfile, paths), None)

    def _expanded(self, tokens: list[Token]) -> list[Token]:
        def note(token: Token) -> None:
            if doubt := self._known.code_doubts.get(token.value):
                raise self._source.error(doubt.reason, doubt.place)

        return list(Expander([tokens], self._known.macros, self._budget, note))

    def _include(self, line: list[Token], including: tuple[str, ...]) -> Iterator[list[Token]]:
        known, source = self._known, self._source
        if not known.is_active and not known.doubt:
            if line[2].value != "<":
                self._note_code(tokens_of(";"))
            return
        name, path = self._find(line[2:-1], line[1].value == "include_next")
        beside = os.path.realpath(os.path.join(os.path.dirname(source.path), name))
        if (
            path is None
            and name not in system_macros.HEADERS
            and line[1].value == "include"
            and os.path.isfile(beside)
        ):
            path = beside  # the compiler must have been given its folder, or it would stop here
        if path is None:
            source.missing_headers += [name] * known.is_active
            known.skip_header(name)
            return
        relative = os.path.relpath(path)
        file = path if relative.startswith("..") else relative
        if file in self._once or self._guards.get(file) in known.macros:
            return
        if not known.is_active and (file in self._guards or file in including):
            return  # what it may define is in doubt already
        self._includes += 1
        if len(including) > MAX_INCLUDE_DEPTH:
            raise ValueError(f"#include is nested more than {MAX_INCLUDE_DEPTH} deep")
        if self._includes > MAX_INCLUDES:
            raise ValueError(f"more than {MAX_INCLUDES} files are included")
        if file not in source.texts:
            source.texts[file] = read_source(path)
        yield from self._read(file, including)

    def _obey(self, name: str, line: list[Token]) -> None:
        known, tokens = self._known, line[2:-1]
        is_named = bool(tokens) and tokens[0].kind == "name"
        if name == "define" and (known.is_active or (known.doubt and is_named)):
            macro = definition(tokens)
            known.set(macro.name, macro)
        elif name in ("define", "undef") and is_named:
            known.set(tokens[0].value, None)
        elif name == "pragma":
            text, start = self._source.texts[line[0].source], line[0].start
            while start and text[start - 1] in " \t":
                start -= 1
            self._pragma(tokens, line[0], (start, line[-1].start + len(line[-1].value)))
        elif not known.is_active or name in ("", "warning", "ident", "sccs"):
            return
        elif name == "line" or name.isdecimal():
            number = spelled(self._expanded(tokens)[:1]) if name == "line" else name
            if not (number.isdecimal() and len(number) < 20):
                raise ValueError("this #line is malformed")
            self._line_shifts[line[0].source] = int(number) - self._source.line_of(line[-1]) - 1
        elif name != "error":
            raise ValueError(
                "this #undef is malformed"
                if name == "undef"
                else f"#{name} is not a directive that polyopt knows"
            )
        elif not known.doubt:  # otherwise the compiler takes another branch, or none of this matters
            raise ValueError(f"#error {spelled(tokens)}")

    def _pragma(self, tokens: list[Token], place: Token, line: tuple[int, int] | None) -> None:
        known, words = self._known, tuple(token.value for token in tokens)
        if words[:1] in (("push_macro",), ("pop_macro",)):
            if found := re.fullmatch(r'\("([\w$]+)"\)', "".join(words[1:])):
                known.push(found[1], place) if words[0] == "push_macro" else known.pop(found[1])
            elif known.is_active:
                raise ValueError(f'this #pragma is malformed: write {words[0]}("NAME")')
            return
        if words in (("scop",), ("endscop",)):
            self._note_code(tokens_of(";"))
            self._is_in_region = words == ("scop",) if known.is_active else self._is_in_region
        if words == ("once",):
            self._guards.setdefault(place.source, "")
            self._once.update([place.source] * known.is_active)
        elif known.is_active:
            sign = Token("other", "#", place.source, place.start, is_expanded=line is None)
            self._source.pragmas[sign] = Pragma(words, line)
            self._source.tokens.append(sign)


def _is_guard(lines: list[list[Token]]) -> bool:
    """Whether they are `#ifndef X`, `#define X` and more, as at the top of a header."""
    if len(lines) < 3 or directive_of(lines[1]) != "define" or directive_of(lines[2]) in CONDITIONAL[3:]:
        return False
    test, name = "".join(token.value for token in lines[0][1:-1]), lines[1][2].value
    body = [token.value for token in lines[1][3:-1]]
    is_flag = not body or (body == ["1"] and re.search(r"_(H|INCLUDED)_*$", name) is not None)
    return is_flag and test in (f"ifndef{name}", f"if!defined{name}", f"if!defined({name})")


def _until_closed(rest: Expander) -> list[Token]:
    """The tokens before the parenthesis that closes one that has been read."""
    tokens: list[Token] = []
    depth = 1
    while token := rest.unexpanded():
        depth += (token.value == "(") - (token.value == ")")
        if not depth:
            return tokens
        tokens.append(token)
    raise ValueError("this condition is malformed: a ( is never closed")


def _pragma_operand(rest: Iterator[Token]) -> list[Token]:
    tokens = list(islice(rest, 3))
    if [token.kind if n == 1 else token.value for n, token in enumerate(tokens)] != ["(", "string", ")"]:
        raise ValueError("_Pragma needs a string in parentheses")
    return tokens_of(re.sub(r'\\([\\"])', r"\1", tokens[1].value.partition('"')[2][:-1]))
