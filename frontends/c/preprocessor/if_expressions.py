"""The arithmetic of `#if`, in which every integer is an `intmax_t` or a `uintmax_t`.

An operand may be one of several numbers, or any: `__GNUC__ >= 4` and `1 || X` have a value all the same.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from polyopt import limits
from polyopt.frontends.c.preprocessor.macros import Budget
from polyopt.model.linear import truncated_quotient

_MOST_VALUES = 512
_LEVELS = (",", "?", "||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_INTEGER = re.compile(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9][0-9]{0,30})(u?l{0,2}|l{1,2}u)", re.IGNORECASE)
_ELEMENT = re.compile(r"\\x([0-9a-fA-F]+)|\\([0-7]{1,3})|\\([^uUx])|([^\\])|(.)")
_ESCAPES = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))


def _shifted(number: int, count: int) -> int:
    """As in gcc, a negative count shifts the other way."""
    return number << min(count, 64) if count >= 0 else number >> min(-count, 64)


_COMPARISONS: dict[str, Callable[[int, int], int]] = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    "/": truncated_quotient,
    "%": lambda left, right: left - right * truncated_quotient(left, right),
    "<<": _shifted,
    ">>": lambda left, right: _shifted(left, -right),
}


@dataclass(frozen=True, slots=True)
class _Number:
    values: frozenset[int]  # empty if it may be any
    is_unsigned: bool = False

    @property
    def truths(self) -> set[bool]:
        return set(map(bool, self.values)) or {False, True}


def _number(values: Iterable[int], is_unsigned: bool = False) -> _Number:
    offset = 0 if is_unsigned else 2**63
    return _Number(frozenset((value + offset) % 2**64 - offset for value in values), is_unsigned)


Word = str | tuple[str, ...]  # a token, or the integers that it may be; none if it may be any


def outcomes(words: Sequence[Word], is_char_signed: bool, budget: Budget) -> set[bool]:
    """Whether the condition may hold, and whether it may not. Raises ValueError if it is malformed."""
    parser = _Parser(words, is_char_signed, budget)
    result = parser.expression(0, True)
    parser.expect("")
    return result.truths


class _Parser:
    """`is_live` is false in an operand that may not be evaluated, where division by zero is no error."""

    def __init__(self, words: Sequence[Word], is_char_signed: bool, budget: Budget) -> None:
        self._words = ["", *reversed(words)]
        self._is_char_signed = is_char_signed
        self._budget = budget
        self._depth = 0

    def expect(self, word: str) -> None:
        if (found := self._words.pop()) != word:
            raise _malformed(found)

    def expression(self, lowest: int, is_live: bool) -> _Number:
        self._depth += 1
        if self._depth > limits.MAX_EXPRESSION_DEPTH:
            raise ValueError(f"an expression is nested more than {limits.MAX_EXPRESSION_DEPTH} deep")
        left = self._operand(is_live)
        while isinstance(symbol := self._words[-1], str) and _PRECEDENCE.get(symbol, -1) >= lowest:
            self._words.pop()
            if symbol == "?":
                left = self._chosen(left.truths, is_live)
            elif symbol in ("&&", "||"):
                decisive, truths = symbol == "||", left.truths
                right = self.expression(_PRECEDENCE[symbol] + 1, is_live and decisive not in truths)
                left = _number(one if one == decisive else other for one in truths for other in right.truths)
            else:
                left = self._binary(symbol, left, self.expression(_PRECEDENCE[symbol] + 1, is_live), is_live)
        self._depth -= 1
        return left

    def _chosen(self, truths: set[bool], is_live: bool) -> _Number:
        then = self.expression(0, is_live and False not in truths)
        self.expect(":")
        otherwise = self.expression(_PRECEDENCE["?"], is_live and True not in truths)
        sides = [(then if truth else otherwise).values for truth in truths]
        return _number(sides[0] | sides[-1] if all(sides) else (), then.is_unsigned or otherwise.is_unsigned)

    def _binary(self, symbol: str, left: _Number, right: _Number, is_live: bool) -> _Number:
        if symbol == ",":
            return right
        if left.is_unsigned != right.is_unsigned and symbol not in ("<<", ">>"):
            left, right = _number(left.values, True), _number(right.values, True)
        count, is_undefined = len(left.values) * len(right.values), symbol in ("/", "%") and 0 in right.values
        if is_undefined and is_live and len(right.values) == 1:
            raise ValueError("this condition divides by zero")
        if is_undefined or count > _MOST_VALUES:
            left = _number((), left.is_unsigned)
        self._budget.spend(min(count, _MOST_VALUES) + 6)
        apply = _COMPARISONS.get(symbol) or _OPERATORS[symbol]
        results = (apply(one, other) for one in left.values for other in right.values)
        return _number(results, left.is_unsigned and symbol not in _COMPARISONS)

    def _operand(self, is_live: bool) -> _Number:
        word = self._words.pop()
        self._budget.spend(4 + len(word) * isinstance(word, tuple))
        if isinstance(word, tuple):
            numbers = [_integer(each) for each in word]
            values = (value for number in numbers for value in number.values)
            return _number(values, any(number.is_unsigned for number in numbers))
        if word == "(":
            inside = self.expression(0, is_live)
            self.expect(")")
            return inside
        if word not in ("+", "-", "~", "!"):
            return self._character(word) if word[1:].endswith("'") else _integer(word)
        operand = self.expression(len(_LEVELS), is_live)
        if word == "!":
            return _number(not truth for truth in operand.truths)
        values = (~each if word == "~" else -each if word == "-" else each for each in operand.values)
        return _number(values, operand.is_unsigned)

    def _character(self, word: str) -> _Number:
        prefix, _, inside = word[:-1].partition("'")
        codes: list[int] = []
        for hexadecimal, octal, escape, plain, other in _ELEMENT.findall(inside):
            text = _ESCAPES.get(escape, escape) or plain
            if other:
                raise ValueError(f"the character constant {word} is not supported")
            if text:
                codes += map(ord, text) if prefix else text.encode(errors="surrogateescape")
            else:
                codes.append(int(octal, 8) if octal else int(hexadecimal, 16))
        if not codes or (prefix and codes[1:]) or prefix not in ("", "L", "u", "U"):
            raise _malformed(word)
        size = 2 if prefix == "u" else 4 if prefix or codes[1:] else 1
        is_signed = bool(codes[1:]) or (self._is_char_signed and prefix in ("", "L"))
        value = codes[0] if prefix else int.from_bytes(bytes(code % 256 for code in codes), "big")
        raw = (value % 256**size).to_bytes(size, "big")
        return _number([int.from_bytes(raw, "big", signed=is_signed)], not is_signed)


def _integer(word: str) -> _Number:
    """Only the value of a system's macro has a sign."""
    found = _INTEGER.fullmatch(word.removeprefix("-"))
    if not found:
        raise _malformed(word)
    digits = found[1]
    value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0) * (-1 if word[0] == "-" else 1)
    if value >= 2**64:
        raise ValueError(f"{word[:40]} is too large for any integer type")
    return _number([value], "u" in found[2].lower() or value >= 2**63)


def _malformed(word: Word) -> ValueError:
    shown = ascii(word[:40]) if isinstance(word, str) else "a macro"
    return ValueError(f"this condition is malformed at {shown if word != '' else 'its end'}")
