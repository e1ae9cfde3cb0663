"""Lines of C, in which a value gets a variable only if it needs one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from polyopt.codegen.c.layout import INDENT, broken
from polyopt.codegen.c.names import Names
from polyopt.codegen.lanes import scoped

ANYTHING = "*"
_MARK = re.compile("\0(\\d+)\1")
_WORD = re.compile(r"\w+")
_VARIABLE = re.compile(r"\b(?!po_|__builtin_|(?:long|unsigned|int|float|double)\b)[A-Za-z_]\w*")
_WHOLE_LOAD = re.compile(r"po_load_([fiu]\d+x\d+)")
_LONGEST_OPERAND = 72
_FARTHEST_USE = 200  # lines


@dataclass
class _Line:
    depth: int
    text: str
    type_name: str = ""  # if it is a value
    writes: str = ""
    is_repeated: bool = False


class Code:
    """`let` gives a mark that stands for a value. `lines` puts the value there, or the name of a constant."""

    def __init__(self, names: Names, constants: Container[str] = ()) -> None:
        """Values that depend only on `constants` are shared between statements."""
        self._constants = constants
        self._lasting: dict[Hashable, str] = {}
        self._names = names
        self._lines: list[_Line] = []
        self._depth = 0
        self._known: dict[Any, str] = {}
        self._variables = (names.fresh(name) for n in count() if not names.is_taken(name := f"t{n}"))

    def let(self, type_name: str, text: str) -> str:
        """The value that an expression has now."""
        if _MARK.fullmatch(text):
            return text
        is_lasting = all(word in self._constants for word in _VARIABLE.findall(text))
        known = self._lasting if is_lasting else self._known
        if (type_name, text) not in known:
            known[type_name, text] = f"\0{len(self._lines)}\1"
            self._lines.append(_Line(self._depth, text, type_name))
        return known[type_name, text]

    def shared(self, key: Hashable, make: Callable[[], str]) -> str:
        """What `make` gave for this key, if that is still in scope."""
        if key not in self._lasting:
            self._lasting[key] = make()
        return self._lasting[key]

    def line(self, text: str, writes: str = ANYTHING, is_repeated: bool = False) -> None:
        """A statement. No value moves past one that `writes` what it reads, or into the head of a loop."""
        self._lines.append(_Line(self._depth, text, "", writes, is_repeated))
        if writes == ANYTHING:
            self._known.clear()
        elif writes:
            self._known = {key: mark for key, mark in self._known.items() if writes not in _words(key[1])}

    def variable(self, type_name: str, rest: str = "") -> str:
        name = next(self._variables)
        self.line(f"{type_name} {name}{rest};", writes=name)
        return name

    @contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        if head == "else":
            self._lines.pop()
            head = "} else"
        self.line(f"{head} {{".lstrip(), is_repeated=head.startswith(("for", "while")))
        self._depth += 1
        with scoped(self._lasting):
            yield
        self._depth -= 1
        self.line("}")

    def lines(self) -> list[str]:
        uses: dict[int, list[int]] = defaultdict(list)  # the last first
        for number in reversed(range(len(self._lines))):
            if not self._lines[number].type_name or number in uses:
                for mark in _MARK.findall(self._lines[number].text):
                    uses[int(mark)].append(number)
        spelled: dict[int, str] = {}
        result: list[str] = []
        for number, line in enumerate(self._lines):
            if line.type_name and number not in uses:
                continue
            text = _MARK.sub(lambda found: _operand(found, spelled[int(found[1])]), line.text)
            if line.type_name:
                if self._can_move(text, number, uses[number]):
                    spelled[number] = text
                    continue
                spelled[number] = next(self._variables)
                if (load := _WHOLE_LOAD.match(line.text)) and len(uses[number]) > 1 and _is_call(text):
                    text = f"po_keep_{load[1]}({text})"
                text = f"const {line.type_name} {spelled[number]} = {text};"
            result += [INDENT * line.depth + part for part in broken(text)]
        return result

    def _can_move(self, text: str, number: int, uses: list[int]) -> bool:
        last = self._lines[uses[0]]
        is_whole = not last.type_name and len(_MARK.findall(last.text)) == 1
        is_short = len(text) <= _LONGEST_OPERAND or is_whole
        if not (_WORD.fullmatch(text) or (len(uses) == 1 and is_short)):
            return False
        if uses[0] - number > _FARTHEST_USE or last.is_repeated:
            return False
        read = {ANYTHING, *_words(text)}
        return not any(line.writes in read for line in self._lines[number + 1 : uses[0]])


@lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))


def _is_call(text: str) -> bool:
    """Whether it binds as tightly as one."""
    while (shorter := re.sub(r"\([^()\[\]]*\)|\[[^()\[\]]*\]", "@", text)) != text:
        text = shorter
    return bool(re.fullmatch(r"[\w.]+@*|@", text))


def _operand(mark: re.Match[str], text: str) -> str:
    """In parentheses, unless it stands alone or binds as tightly as a call."""
    before, after = mark.string[: mark.start()], mark.string[mark.end() :]
    opens = not before or before.endswith(("(", "[", "{", ", ", " = ", "return "))
    if opens and after[:1] in ("", ")", "]", "}", ",", ";"):
        return text
    return text if _is_call(text) else f"({text})"
