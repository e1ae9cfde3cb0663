"""Values that are None on some paths."""

from __future__ import annotations

import ast

from polyopt.frontends.python.values.named_tuples import NamedItems
from polyopt.frontends.python.values.tensors import Range, Site, Value


class Maybe(tuple[Value, ...]):
    """A flag, and a number, an array or a tuple of them that counts only if the flag is clear."""

    @property
    def is_none(self) -> Value:
        return self[0]

    @property
    def content(self) -> Value:
        return self[1]


def variable_of(site: Site) -> Site:
    """What all the assignments to one variable, or to one item of it, have in common."""
    last = max((n for n, part in enumerate(site) if isinstance(part, ast.AST)), default=len(site))
    return (*site[:last], *site[last + 1 :])


def as_maybe(value: Value, filler: Value) -> Maybe:
    """`filler` has the structure of the values that are not None."""
    return value if isinstance(value, Maybe) else Maybe((value is None, filler if value is None else value))


def are_alike(one: tuple[Value, ...], other: tuple[Value, ...]) -> bool:
    """Whether two tuples can be merged item by item."""
    special = (type(each) if isinstance(each, Maybe | NamedItems | Range) else None for each in (one, other))
    return len(one) == len(other) and len(set(special)) == 1


def holds_maybe(value: Value) -> bool:
    return isinstance(value, Maybe) or (isinstance(value, tuple) and any(map(holds_maybe, value)))


def settled(value: Value) -> Value:
    """Without those whose flags are constant."""
    if isinstance(value, Maybe) and isinstance(value.is_none, bool):
        return None if value.is_none else settled(value.content)
    return type(value)(map(settled, value)) if holds_maybe(value) else value
