"""C identifiers for names that may be reserved, non-ASCII or internal."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from polyopt.model.operators import BY_C
from polyopt.model.program import fresh_name

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do double else
enum extern false float for goto if inline int long nullptr register restrict return short signed sizeof
static static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile
while defined"""
_CALLED = "malloc calloc realloc free size_t omp_get_max_threads omp_get_thread_num"
_RESERVED = frozenset({*_KEYWORDS.split(), *_CALLED.split(), *BY_C, *(f"{name}f" for name in BY_C)})
# Our helpers, and the macros and types of the headers that we include or of the compiler itself.
_RESERVED_PATTERN = re.compile(
    r"po_\w*|POLYOPT_\w*|u?int\d+_t|U?INT\w*_(MIN|MAX|WIDTH)|(M|FP|HUGE|MATH|EXIT|FD|MB|SIG|SNAN)_\w+"
    r"|(SIZE|RAND|PTRDIFF|WCHAR|WINT)_(MIN|MAX|WIDTH)|(BIG|LITTLE|PDP)_ENDIAN|BYTE_ORDER|NFDBITS|MAXFLOAT"
    r"|W(NOHANG|UNTRACED|STOPPED|EXITED|CONTINUED|NOWAIT)|NAN|INFINITY|NULL|math_errhandling|linux|unix|i386"
)
# A variable may hide one of these, but a function may not be named like one.
_LIBRARY = re.compile(
    r"(c?(abs|exp|log|pow|sqrt|a?(sin|cos|tan)h?)|[jy][01n]|[lt]?gamma|exp(2|10|m1)|log(2|10|1p|b)|erfc?|cbrt"
    r"|l?l?(rint|round)|floor|ceil|trunc|hypot|atan2|sincos|f(abs|dim|ma|max|min|mod)|frexp|ldexp|modf|ilogb"
    r"|nan|nearbyint|next(after|toward)|rem(ainder|quo)|drem|scalbl?n?|significand|finite|copysign|conj"
    r"|c(arg|imag|proj|real))[fl]?|l?l?(abs|div)|main|(s|init|set)?(rand|random|state)|[delmnjs]rand48|p?select"
    r"|(c|re|v|aligned_)alloc|alloca|abort|_?exit|atexit|system|qsort|bsearch|(get|put|set|unset)env|r?index"
    r"|ato(f|i|l|ll)|(str|mem)(n?(cpy|cat|cmp|len|dup)|set|move|r?chr|str|c?spn|to\w+)|b(cmp|copy|zero)|ffs"
    r"|v?(f|s|sn)?(printf|scanf)|f?put(c|s|char)|fwrite|fork|exec[lv][ep]?|to(lower|upper|ascii)|[efg]cvt"
    r"|is(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit|normal)|realpath"
    r"|u(int|long|short)|\w+_t|omp_\w+"
)


class Names:
    """Gives each name one C identifier, its own where C allows that."""

    def __init__(self, wanted: Iterable[str], avoided: Iterable[str] = ()) -> None:
        """`wanted` get the first choice, and no identifier is one of `avoided`."""
        self._taken = {*_RESERVED, *avoided}
        self._given: dict[str, str] = {}
        for name in sorted(wanted, key=lambda name: _identifier(name) != name or name in self._taken):
            self[name]

    def __getitem__(self, name: str) -> str:
        if name not in self._given:
            self._given[name] = self.fresh(name)
        return self._given[name]

    @property
    def identifiers(self) -> frozenset[str]:
        return frozenset(self._taken)

    def is_taken(self, identifier: str) -> bool:
        return identifier in self._taken

    def copy(self) -> Names:
        """For another function with the same parameters."""
        other = Names((), self._taken)
        other._given = dict(self._given)
        return other

    @contextmanager
    def renamed(self, name: str) -> Iterator[None]:
        """Gives the name another identifier for a while."""
        outer, self._given[name] = self[name], self.fresh(name)
        yield
        self._given[name] = outer

    def bind(self, name: str, identifier: str) -> None:
        """Make `name` stand for something that is already declared."""
        self._given[name] = identifier
        self._taken.add(identifier)

    def fresh(self, wanted: str) -> str:
        """An identifier that nothing else has."""
        plain = _identifier(wanted)
        identifier = fresh_name(f"{plain}_" if plain in self._taken else plain, self._taken)
        self._taken.add(identifier)
        return identifier


def function_name(name: str) -> str:
    """The symbol for a program of this name."""
    plain = _identifier(name)
    return f"{plain}_kernel" if plain in _RESERVED or _LIBRARY.fullmatch(plain) else plain


def _identifier(name: str) -> str:
    plain = re.sub(r"\W+", "_", "".join(map(_ascii, name)), flags=re.ASCII).lstrip("_")
    if not plain or plain[0].isdigit() or _RESERVED_PATTERN.fullmatch(plain):
        return f"v_{plain}".rstrip("_")
    return plain


def _ascii(character: str) -> str:
    """A Greek letter by its name, an accented one without the accent, anything else by its number."""
    base = unicodedata.normalize("NFKD", character)[0]
    if base.isascii():
        return base
    words = unicodedata.name(base, "").split()
    if words[:1] == ["GREEK"]:
        return words[-1].title() if base.isupper() else words[-1].lower()
    return f"u{ord(character):04x}"
