"""Python's and NumPy's generators of random numbers, known without importing `numpy.random`."""

from __future__ import annotations

import enum
import sys


class RandomApi(enum.Enum):
    """A set of methods. Its value is the module and the class that have them."""

    LEGACY = "numpy.random", "RandomState"
    GENERATOR = "numpy.random", "Generator"
    PYTHON = "random", "Random"


def random_api(value: object) -> RandomApi | None:
    """Of a generator of random numbers. A subclass may draw in its own way, and so is none."""
    return _KNOWN.get(type(value)) or _look_up(type(value))


_KNOWN: dict[type, RandomApi] = {}


def _look_up(kind: type) -> RandomApi | None:
    for api in RandomApi:
        if kind is getattr(sys.modules.get(api.value[0]), api.value[1], None):
            return _KNOWN.setdefault(kind, api)
    return None
