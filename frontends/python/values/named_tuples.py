"""Named tuples. Each class has a stand-in that is made from an iterable, as other tuples of values are."""

from __future__ import annotations

from collections import namedtuple
from functools import lru_cache
from typing import Any, ClassVar

from polyopt.errors import SourceError
from polyopt.frontends.python.values.tensors import FixedList, Value

_FIELD = type(vars(namedtuple("Example", "x"))["x"])


class NamedItems(tuple[Value, ...]):
    kind: ClassVar[Any]  # the user's class

    def field(self, name: str) -> Value:
        if name == "_fields":
            return fields_of(self.kind)
        if not isinstance(getattr(self.kind, name, None), _FIELD):
            raise SourceError(
                f"{name} is not a field of {self.kind.__name__}({', '.join(fields_of(self.kind))}): "
                "write a method or a property as a function that takes the tuple"
            )
        return self[fields_of(self.kind).index(name)]


@lru_cache(maxsize=256)
def stand_in(kind: type) -> type[tuple[Value, ...]]:
    return type(kind.__name__, (NamedItems,), {"kind": kind}) if fields_of(kind) else tuple


def fields_of(kind: object) -> tuple[str, ...]:
    """The names in a class of named tuples. Anything else has none."""
    return getattr(kind, "_fields", ()) if isinstance(kind, type) and issubclass(kind, tuple) else ()


def unnamed(items: tuple[Value, ...]) -> type[tuple[Value, ...]]:
    """The type of a slice or a sum."""
    return FixedList if isinstance(items, FixedList) else tuple
