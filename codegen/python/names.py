"""The names of a printed module: the user's own, and the imports and helpers that it turns out to need."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable

from polyopt.model.program import fresh_name

_MODULES = {
    "itertools": "itertools",
    "math": "math",
    "fractions": "fractions",
    "ml_dtypes": "ml_dtypes",
    "np": "numpy",
    "random": "random",
    "special": "scipy.special",
}
_BUILTINS = (
    *("abs", "complex", "float", "int", "len", "max", "min", "range", "type", "zip"),
    *("AssertionError", "Exception", "MemoryError"),
    *("IndexError", "OverflowError", "UnboundLocalError", "ValueError", "ZeroDivisionError"),
)

# What the model has and Python lacks. A `$name` stands for another of our names.
_HELPERS = {
    "checked": """(index, extent, wraps=False):
    if not (-extent if wraps else 0) <= index < extent:
        raise IndexError(f"index {index} is out of bounds for an axis of size {extent}")
    return index % extent""",
    "fail": """(error):
    raise error""",
    "records": """(dtype, ndim, fields):
    made = $np.zeros($np.shape([*fields.values()][0])[:ndim], dtype)
    for path, value in fields.items():
        view = made
        for name in path:
            view = view[name]
        view[...] = value
    return made[()]""",
    "low_bits": '''(x, may_wrap):
    """A Python int as an int64. It must fit, unless only its low bits will be used."""
    return $np.int64((x + 2**63) % 2**64 - 2**63 if may_wrap else x)''',
    "saturate": '''(x, dtype):
    """Truncate towards zero, to the nearest value that the type has. NaN gives 0."""
    limits = $np.iinfo(dtype)
    return dtype($int($min($max($np.float64(x).item(), limits.min), limits.max)) if x == x else 0)''',
    "advance": """(state, *counts_and_steps):
    for n in $range(0, $len(counts_and_steps), 2):
        state = $int(state) + $int(counts_and_steps[n]) * counts_and_steps[n + 1]
    return $np.uint64(state % 2**64)""",
    "splitmix": '''(state):
    """SplitMix64's random bits for a state."""
    x = $int(state)
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return $np.uint64(x ^ x >> 31)''',
    "mulhi": """(a, b):
    return $np.uint64($int(a) * $int(b) >> 64)""",
    "printing": """(result, formats, types, order, *rows):
    for n in order:
        numbers = zip(rows[n].pop(0) if rows[n] else (), types[n])
        print(formats[n].format(*($np.dtype(name).type(x) for x, name in numbers)), end="")
    return result""",
    "reseed": """(result, generator, seed):
    if seed >= 0:
        generator.seed($int(seed))
    return result""",
    "c_divide": '''(a, b):
    """Integer division as in C: towards zero."""
    return (a - $np.fmod(a, b)) // b''',
    "c_round": '''(x):
    """Round as in C: halves go away from zero."""
    whole = $np.trunc(x)
    return whole + $np.sign(x) if $np.isfinite(x) and $abs(x - whole) >= 0.5 else whole''',
    "fma": '''(a, b, c):
    """a * b + c, rounded once."""
    rough = a * b + c
    if not $np.isfinite(rough):
        return rough
    a, b, c = ($fractions.Fraction($np.float64(x)) for x in (a, b, c))
    return $type(rough)(a * b + c)''',
    "tgamma": """(x):
    try:
        return $type(x)($math.gamma(x))
    except (OverflowError, ValueError):
        return $type(x)($np.nan if x <= -1 else $np.copysign($np.inf, x))""",
    "lgamma": """(x):
    try:
        return $type(x)($math.lgamma(x))
    except (OverflowError, ValueError):
        return $type(x)($np.inf)""",
}


def _is_usable(name: str) -> bool:
    """Python reads identifiers in normal form, so two spellings of one could meet."""
    is_normal = unicodedata.normalize("NFKC", name) == name
    return name.isidentifier() and is_normal and not keyword.iskeyword(name) and name != "__debug__"


def _usable_spelling(name: str) -> str:
    letters = (c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", name))
    spelling = "".join(letters)
    return next(s for s in (spelling, f"{spelling}_", f"_{spelling}") if _is_usable(s))


class Names:
    """A user's name changes only if Python forbids it. Where it meets one of ours, ours gives way."""

    def __init__(self, user_names: Iterable[str] = ()) -> None:
        self._taken = set(filter(_is_usable, user_names))
        self._users: dict[str, str] = {}
        self._ours: dict[str, str] = {}
        self._definitions: list[str] = []
        self._imports: list[str] = []

    def user(self, name: str) -> str:
        if name not in self._users:
            self._users[name] = name if _is_usable(name) else self.fresh(_usable_spelling(name))
        return self._users[name]

    def is_used(self, name: str) -> bool:
        return name in self._users

    def fresh(self, wanted: str) -> str:
        name = fresh_name(wanted, self._taken)
        self._taken.add(name)
        return name

    def ours(self, name: str) -> str:
        """The spelling of a module, a builtin or a helper, which `preamble` will then provide."""
        if name not in self._ours:
            self._ours[name] = self.fresh(name)
            if name in _HELPERS:
                text = re.sub(r"\$(\w+)", lambda found: self.ours(found[1]), _HELPERS[name])
                self._definitions.append(f"def {self._ours[name]}{text}")
        return self._ours[name]

    def imported(self, path: str) -> str:
        """The spelling of a class that is given as `module:name`."""
        module, _, name = path.partition(":")
        if path not in self._ours:
            alias = self._ours[path] = self.fresh(name)
            if module.startswith("__"):  # a script, which the printed module could not import
                self._definitions.append(f"class {alias}({self.ours('Exception')}):\n    pass")
            else:
                self._imports.append(f"from {module} import {name}" + f" as {alias}" * (alias != name))
        return self._ours[path]

    def preamble(self) -> list[str]:
        """The imports, then each helper."""
        imports = [
            f"from builtins import {name} as {self._ours[name]}"
            for name in _BUILTINS
            if self._ours.get(name, name) != name
        ]
        for name, module in _MODULES.items():
            if name in self._ours:
                alias = "" if self._ours[name] == module else f" as {self._ours[name]}"
                imports.append(f"import {module}{alias}")
        imports += self._imports
        return ["\n".join(imports)] * bool(imports) + self._definitions
