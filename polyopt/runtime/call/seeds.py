"""The hidden seeds of a kernel that draws random numbers. Each call takes one number from each generator."""

from __future__ import annotations

import importlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from polyopt.model.convention import ENTROPY

_fixed: ContextVar[random.Random | None] = ContextVar("fixed seeds", default=None)


def shared_generator(name: str) -> Any:
    """What `Place.generator` names."""
    return random.SystemRandom() if name == ENTROPY else importlib.import_module(name)


def draw_seed(generator: Any) -> int:
    """`random()` is the one method that every generator has, and the quickest."""
    return int((_fixed.get() or generator).random() * 2**53)


def reseed(result: Any, generator: Any, seed: Any) -> Any:
    """Does what the kernel's own `generator.seed(seed)` would have done, unless `seed` is negative."""
    if seed >= 0 and _fixed.get() is None:
        generator.seed(int(seed))
    return result


@contextmanager
def fixed_seeds(seed: int) -> Iterator[None]:
    """Calls inside take their seeds from this one, and leave their generators as they were."""
    token = _fixed.set(random.Random(int(seed)))
    try:
        yield
    finally:
        _fixed.reset(token)
