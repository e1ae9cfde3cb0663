"""Cuts a file's tokens into declarations and functions, without parsing them."""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.frontends.c.preprocessor.source import Source

TYPE_WORDS = frozenset(
    "char double enum float int long short signed struct union unsigned void _Bool _Complex".split()  # noqa: SIM905
)
KEYWORDS = TYPE_WORDS | frozenset(
    """auto break case const continue default do else extern for goto if inline register restrict return
    sizeof static switch typedef volatile while
    _Alignas _Alignof _Atomic _Noreturn _Static_assert _Thread_local""".split()  # noqa: SIM905
)
MARKERS = ("scop", "endscop")
CLOSING = {"(": ")", "[": "]", "{": "}"}
RESPELLED = {
    **{
        f"__{word}{end}": word
        for word in ("restrict", "inline", "const", "volatile", "signed")
        for end in ("", "__")
    },
    **dict.fromkeys(("__complex", "__complex__"), "_Complex"),
    **{f"__{part}{end}": f"(__{part}__)" for part in ("real", "imag") for end in ("", "__")},
    **{"__thread": "_Thread_local", "__extension__": "", "__forceinline": "inline"},
}
DECORATIONS = frozenset({"__attribute__", "__attribute", "__declspec", "_Alignas", "alignas"})
ASM = frozenset({"asm", "__asm", "__asm__"})
TYPEOF = frozenset({"typeof", "__typeof", "__typeof__"})


class Syntax:
    """`partner` has the position of the closing bracket for that of each opening one."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = source.tokens
        self.partner = self._match_brackets()

    def value(self, position: int) -> str:
        return self.tokens[position].value if 0 <= position < len(self.tokens) else ""

    def after(self, position: int) -> int:
        """The next position, past all that a bracket encloses."""
        return self.partner.get(position, position) + 1

    def level(self, start: int, stop: int) -> Iterator[int]:
        """The positions that no bracket from `start` on encloses."""
        while start < stop:
            yield start
            start = self.after(start)

    def after_statement(self, position: int) -> int:
        word = self.value(position)
        if self.tokens[position] in self.source.pragmas:
            return self.after_statement(position + 1)
        if word == "{":
            return self.after(position)
        if word in ("if", "for", "while", "switch"):
            end = self.after_statement(self.after(position + 1))
            return self.after_statement(end + 1) if word == "if" and self.value(end) == "else" else end
        if word == "do":
            return self.after(self.after_statement(position + 1) + 1) + 1
        ending = ":" if word == "case" or self.value(position + 1) == ":" else ";"
        end = next(n for n in self.level(position, len(self.tokens)) if self.value(n) == ending) + 1
        return self.after_statement(end) if ending == ":" else end

    def is_name(self, position: int) -> bool:
        value = self.value(position)
        is_extension = value in RESPELLED or value in DECORATIONS or value in ASM or value in TYPEOF
        return (
            bool(value) and self.tokens[position].kind == "name" and not (value in KEYWORDS or is_extension)
        )

    def marker(self, position: int) -> str | None:
        """Whether the token stands for `#pragma scop` or `#pragma endscop`."""
        pragma = self.source.pragmas.get(self.tokens[position])
        return pragma.words[0] if pragma and pragma.words and pragma.words[0] in MARKERS else None

    def top_level(self) -> Iterator[tuple[range, str | None]]:
        """The tokens of each declaration, with its name if it defines a function."""
        start = n = 0
        name, last, seen = None, "", set[str]()
        while n < len(self.tokens):
            value, end = self.value(n), self.after(n)
            if value in DECORATIONS and n + 1 in self.partner:
                n = self.after(n + 1)
                continue
            if value == "(" and "=" not in seen:
                name = self._declared(n, start) or name
                end = self._old_style_body(n) or end
            is_aggregate = last not in ("(", "[") and not seen.isdisjoint(("struct", "union", "enum"))
            is_body = value == "{" and "=" not in seen and not is_aggregate
            seen.add(value)
            if value == ";" or is_body:
                yield range(start, end), name if is_body else None
                start, name, seen = end, None, set()
            n, last = end, last if value == "#" else value
        if any(self.tokens[n] not in self.source.pragmas for n in range(start, len(self.tokens))):
            yield range(start, len(self.tokens)), None

    def _declared(self, opening: int, start: int) -> str | None:
        """The function that a parenthesis names or follows, as in `f(x)`, `(max)(x)` and `(*f(x))[3]`."""
        inside = range(opening + 1, self.partner[opening])
        if self.value(opening + 1) == "*":
            return next((self.value(n) for n in inside if self.is_name(n) and self.value(n + 1) == "("), None)
        if len(inside) == 1 and self.is_name(inside[0]) and self.value(inside.stop + 1) == "(":
            return self.value(inside[0])
        return self.value(opening - 1) if opening > start and self.is_name(opening - 1) else None

    def _old_style_body(self, opening: int) -> int | None:
        """Where the body begins, if declarations of the names in the parenthesis come before it."""
        listed = range(opening + 1, self.partner[opening])
        if not all(self.value(n) == "," if (n - opening) % 2 == 0 else self.is_name(n) for n in listed):
            return None
        names, start = {self.value(n) for n in listed[::2]}, listed.stop + 1
        for n in self.level(start, len(self.tokens)):
            if self.value(n) == "{" and self.value(n - 1) == ";":
                return n
            if self.value(n) in ("=", "{"):
                break
            if self.value(n) == ";":
                if names.isdisjoint(map(self.value, range(start, n))):
                    break
                start = n + 1
        return None

    def _match_brackets(self) -> dict[int, int]:
        partner: dict[int, int] = {}
        opened: list[int] = []
        for n, token in enumerate(self.tokens):
            if token.value in CLOSING:
                opened.append(n)
            elif token.value in CLOSING.values():
                if not opened:
                    raise self.source.error(f"this {token.value} closes nothing", token)
                if CLOSING[self.value(opened[-1])] != token.value:
                    break
                partner[opened.pop()] = n
        if opened:
            raise self.source.error(f"this {self.value(opened[-1])} is never closed", self.tokens[opened[-1]])
        return partner
