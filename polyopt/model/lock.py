"""The one lock under which programs are analysed, compiled and loaded.

isl's options and its budget of operations belong to its context, so one thread's would spoil another's work.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

COMPILING = threading.RLock()

# A fork waits for a compilation in another thread, whose half-finished state the child could not use.
os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)


def locked(function: Callable[P, R]) -> Callable[P, R]:
    """For the public functions that use isl."""

    @functools.wraps(function)
    def holding_the_lock(*args: P.args, **keywords: P.kwargs) -> R:
        with COMPILING:
            return function(*args, **keywords)

    return holding_the_lock
