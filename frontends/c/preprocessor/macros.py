"""Macros and their expansion, as in section 6.10.3 of the C standard and with gcc's extensions.

A malformed definition or use is a ValueError, to which the caller adds the place.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from polyopt import limits
from polyopt.frontends.c.preprocessor.lexer import Token, spelled, tokens_of

MAX_TOKEN_LENGTH = 65_536
MAX_CALL_DEPTH = 200
_COST_OF_EXPANDING = 4  # in tokens
_NAME = r"(?:[^\W\d]|\$)[\w$]*"
_PARAMETERS = re.compile(rf"(?:{_NAME} , )*(?:{_NAME}|(?:{_NAME} )?\.\.\.)|")

DIRECTIVE = Token("directive", "")  # stands where a directive interrupts the text


@dataclass(frozen=True, eq=False, slots=True)
class Macro:
    """A system's macro may have no `body`: it then stays in the code, and in `#if` is one of `values`."""

    name: str
    body: tuple[Token, ...] | None
    parameters: tuple[str, ...] | None = None
    is_variadic: bool = False
    values: tuple[str, ...] = ()


def definition(tokens: list[Token]) -> Macro:
    """From what follows `#define`."""
    if not tokens or tokens[0].kind != "name" or tokens[0].value == "defined":
        raise ValueError("this #define is malformed: it needs a name")
    name, words = tokens[0].value, [token.value for token in tokens]
    macro = Macro(name, tuple(tokens[1:]))
    if words[1:2] == ["("] and not tokens[1].is_spaced:
        close = words.index(")") if ")" in words else 0
        listed = words[2:close]
        names = [word for word in listed if word not in (",", "...")]
        is_variadic = listed[-1:] == ["..."]
        names += ["__VA_ARGS__"] * (is_variadic and listed[-2:-1] in ([], [","]))
        if not close or not _PARAMETERS.fullmatch(" ".join(listed)) or len(set(names)) < len(names):
            raise ValueError(f"the parameters of macro {name} are malformed")
        macro, words = Macro(name, tuple(tokens[close + 1 :]), tuple(names), is_variadic), words[close:]
        quotable = {*names, "__VA_OPT__"}
        if any(
            word == "#" and after not in quotable for word, after in zip(words, [*words[1:], ""], strict=True)
        ):
            raise ValueError(f"macro {name} is malformed: a parameter must follow #")
    if "##" in (*words[1:2], words[-1]):
        raise ValueError(f"macro {name} is malformed: ## needs a token on each side")
    return macro


class Budget:
    """Counts the tokens that are read or made, also those that come to nothing."""

    def __init__(self) -> None:
        self.left = limits.MAX_EXPANDED_TOKENS

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise ValueError(
                f"the text and its macros expand to more than {limits.MAX_EXPANDED_TOKENS} tokens"
            )


class Expander:
    """Iterating gives the expanded tokens of the lines. `note` hears of each name that is looked up."""

    def __init__(
        self,
        lines: Iterable[list[Token]],
        macros: Mapping[str, Macro],
        budget: Budget,
        note: Callable[[Token], Token | None] = lambda _: None,
    ) -> None:
        self.origin = DIRECTIVE  # the token of the lines that the latest one came from
        self._lines = iter(lines)
        self._macros = macros
        self._budget = budget
        self._note = note
        self._pending: list[Token | Macro] = []  # in reverse; a macro marks the end of its expansion
        self._active: set[str] = set()
        self._depth = 0

    def __iter__(self) -> Iterator[Token]:
        while token := self.unexpanded():
            if not self._active and not self._depth:
                self.origin = token
            if token.kind == "name" and not token.is_painted:
                token = self._note(token) or token
                macro = self._macros.get(token.value)
                if macro and not token.is_painted and self._expand(macro, token):
                    continue
            if token is not DIRECTIVE:
                yield token

    def unexpanded(self) -> Token | None:
        while True:
            while self._pending:
                item = self._pending.pop()
                if isinstance(item, Token):
                    is_inside = item.value in self._active
                    return Token("name", item.value, "", 0, item.is_spaced, True, True) if is_inside else item
                self._active.remove(item.name)
            if self._depth or (line := next(self._lines, None)) is None:
                return None
            self._pending += reversed(line)

    def _expand(self, macro: Macro, name: Token) -> bool:
        if macro.body is None:
            return False
        arguments: dict[str, list[Token]] = {}
        if macro.parameters is not None:
            following = self.unexpanded()
            if following is None or following.value != "(":
                self._pending += filter(None, [following])
                return False
            arguments = self._arguments(macro, macro.parameters)
        self._budget.spend(_COST_OF_EXPANDING + len(macro.body))
        tokens = _spaced_as(name, self._substituted(macro, macro.body, arguments, {}))
        self._active.add(macro.name)
        self._pending.append(macro)
        self._pending += reversed(tokens)
        return True

    def _arguments(self, macro: Macro, names: tuple[str, ...]) -> dict[str, list[Token]]:
        """Variable arguments that are left out have no entry."""
        given: list[list[Token]] = [[]]
        depth = 0
        while (token := self.unexpanded()) and (depth or token.value != ")"):
            depth += (token.value == "(") - (token.value == ")")
            if token.value == "," and not depth and not (macro.is_variadic and len(given) == len(names)):
                given.append([])
            elif token is not DIRECTIVE:
                given[-1].append(token)
        if token is None:
            raise ValueError(f"the arguments of macro {macro.name} never end")
        self._budget.spend(len(given) + sum(map(len, given)))
        required = len(names) - macro.is_variadic
        if given == [[]] and not required:
            return {}
        if not required <= len(given) <= len(names):
            raise ValueError(f"macro {macro.name} requires {required} arguments, but is given {len(given)}")
        return dict(zip(names, given, strict=False))

    def _substituted(
        self,
        macro: Macro,
        body: tuple[Token, ...],
        arguments: dict[str, list[Token]],
        expanded: dict[str, list[Token]],
    ) -> list[Token]:
        result: list[Token] = []
        rest = macro.parameters[-1] if macro.parameters and macro.is_variadic else None
        is_pasted = is_quoted = is_left_empty = False
        n = 0
        while n < len(body):
            token, n = body[n], n + 1
            word, piece = token.value, [token]
            if word == "##" or (word == "#" and macro.parameters is not None):
                is_pasted, is_quoted = is_pasted or word == "##", word == "#"
                continue
            if rest and word == "__VA_OPT__":
                inside, n = _bracketed(body, n)
                is_present = self._argument(rest, arguments, expanded)
                piece = self._substituted(macro, inside, arguments, expanded) if is_present else []
            elif word in arguments or word == rest:
                is_raw = is_pasted or is_quoted or (n < len(body) and body[n].value == "##")
                piece = arguments.get(word, []) if is_raw else self._argument(word, arguments, expanded)
                self._budget.spend(len(piece))
                piece = _spaced_as(token, piece)
            if is_quoted:
                piece = [self._made(_quoted(piece), token)]
            if is_pasted and word == rest and body[n - 3].value == ",":
                result[-1:] = [*result[-1:], *piece] if rest in arguments else []
            elif is_pasted and piece and not is_left_empty:
                result[-1:] = self._made(result[-1].value + piece[0].value, result[-1]), *piece[1:]
            else:
                result += piece
            is_left_empty = not result or (not piece and (is_left_empty or not is_pasted))
            is_pasted = is_quoted = False
        return result

    def _argument(
        self, name: str, arguments: dict[str, list[Token]], expanded: dict[str, list[Token]]
    ) -> list[Token]:
        """An argument is expanded on its own, once."""
        if name not in expanded:
            if self._depth >= MAX_CALL_DEPTH:
                raise ValueError(f"macros are nested more than {MAX_CALL_DEPTH} deep in arguments")
            outer, self._pending = self._pending, [*reversed(arguments.get(name, []))]
            self._depth += 1
            expanded[name] = [*self]
            self._depth -= 1
            self._pending = outer
        return expanded[name]

    def _made(self, text: str, like: Token) -> Token:
        if len(text) > MAX_TOKEN_LENGTH:
            raise ValueError(f"# or ## makes a token of more than {MAX_TOKEN_LENGTH} characters")
        self._budget.spend(_COST_OF_EXPANDING + len(text) // 8)
        tokens = tokens_of(text)
        if len(tokens) != 1:
            raise ValueError(f"# or ## gives {text[:40]!r}, which is not one token")
        tokens[0].is_spaced = like.is_spaced
        return tokens[0]


def expansion(text: str, macros: Mapping[str, Macro]) -> str:
    """What a piece of text becomes under these macros."""
    return " ".join(token.value for token in Expander([tokens_of(text)], macros, Budget()))


def _spaced_as(model: Token, tokens: list[Token]) -> list[Token]:
    if not tokens or tokens[0].is_spaced == model.is_spaced:
        return tokens
    return [replace(tokens[0], is_spaced=model.is_spaced), *tokens[1:]]


def _quoted(tokens: list[Token]) -> str:
    return '"' + spelled(tokens).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _bracketed(body: tuple[Token, ...], start: int) -> tuple[tuple[Token, ...], int]:
    """What is in the parentheses after `__VA_OPT__`, and the position after them."""
    depth = 0
    for n in range(start, len(body)):
        depth += (body[n].value == "(") - (body[n].value == ")")
        if body[start].value != "(" or body[n].value == "__VA_OPT__":
            break
        if not depth:
            return body[start + 1 : n], n + 1
    raise ValueError("this macro's __VA_OPT__ is malformed")
