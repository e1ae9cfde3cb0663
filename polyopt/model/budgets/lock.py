"""The one lock under which programs are analysed, compiled and loaded.

isl's options and its budget of operations belong to its context, so one thread's would spoil another's work.
We share islpy's default context, so that what we hand out mixes with the user's own objects. While the lock
is held it has isl's default options, and afterwards the user's again. Python's cycle collector pauses
meanwhile: a compilation keeps most of what it makes, and a full collection walks the user's whole heap.
"""

import functools
import gc
import math
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import islpy as isl

from polyopt.model.budgets.alarm import ALARM

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = [
    name[4:] for name in dir(isl.Context) if name[:4] == "get_" and hasattr(isl.Context, f"s{name[1:]}")
]


def _options_of(context: isl.Context) -> dict[str, object]:
    return {name: getattr(context, f"get_{name}")() for name in _OPTIONS}


def _set_options(options: dict[str, object]) -> None:
    context = isl.DEFAULT_CONTEXT
    for name, value in _options_of(context).items():
        if value != options[name]:
            getattr(context, f"set_{name}")(options[name])


class _Lock:
    """A re-entrant lock. `with` also swaps isl's options; `acquire` and `release` do not."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.acquire, self.release = self._lock.acquire, self._lock.release
        self._depth = self._owner = 0
        self._was_collecting = False
        self._ours = self._theirs = _options_of(isl.Context())

    @property
    def is_held(self) -> bool:
        """Whether this thread is inside a `with`."""
        return self._owner == threading.get_ident()

    def __enter__(self) -> None:
        self.acquire()
        try:
            self._depth += 1
            if self._depth == 1:
                self._owner = threading.get_ident()
                self._theirs = _options_of(isl.DEFAULT_CONTEXT)
                _set_options(self._ours)
                self._was_collecting = gc.isenabled()
                gc.disable()
        except BaseException:  # Ctrl-C
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            self._depth -= 1
            if not self._depth:
                self._owner = 0
                if self._was_collecting:
                    gc.enable()
                ALARM.set(math.inf)
                _set_options(self._theirs)
                isl.DEFAULT_CONTEXT.reset_operations()  # our work must not use up the user's `max_operations`
        finally:
            self.release()


COMPILING = _Lock()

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
