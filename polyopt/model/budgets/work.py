"""Bounds on the work that isl may do, so that no input hangs the compiler.

isl counts an operation for each allocation and each pivot, and fails every call once the count reaches a
ceiling. The count does not depend on the speed of the machine. But operations on large problems are slow, so
the stages of a compilation also have a time, which `alarm.py` enforces.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import islpy as isl

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.model.budgets.alarm import ALARM, now
from polyopt.model.budgets.compilation import compile_seconds
from polyopt.model.budgets.lock import COMPILING

_FRAMES_PER_TEMPORARY = 6
_PRECISION = 32  # a budget inside another may be this fraction too generous
# isl 0.28 fails on a few valid problems with strides: in lexicographic optima, and in merging pieces.
_DEFECTS = "involves some of the domain dimensions", "isl_coalesce.c"


class OverBudget(Exception):
    """isl ran past the operations or the time that it was allowed, or cannot solve the problem at all."""


def is_isl_defect(error: Exception) -> bool:
    return isinstance(error, isl.Error) and any(sign in str(error) for sign in _DEFECTS)


@contextmanager
def budget(operations: int, seconds: float = math.inf) -> Iterator[None]:
    """Bound the work of the isl calls inside, which also counts against any enclosing budget."""
    context = isl.DEFAULT_CONTEXT
    with time_limit(seconds):
        outer = context.get_max_operations()
        is_abandoned = False
        try:
            if outer:
                ceiling = min(outer, _spent(outer, operations // _PRECISION + 1) + operations)
            else:
                context.reset_operations()
                ceiling = operations
            context.set_max_operations(ceiling)
            try:
                yield
            except Exception as error:  # islpy reports running out in many ways
                if _has_reached(ceiling) or is_isl_defect(error):
                    raise OverBudget from error
                raise
        except GeneratorExit:
            is_abandoned = True
            raise
        finally:
            if not is_abandoned:
                context.set_max_operations(outer)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Bound the processor time inside. A late result is discarded, since isl may have aborted part of it."""
    # Ctrl-C during a call of isl that then fails is raised on the way into `__exit__`, and leaves this
    # generator suspended. So it holds nothing, and does nothing when collected: the lock's holder cleans up.
    with nullcontext() if COMPILING.is_held else COMPILING:
        outer = ALARM.deadline
        deadline = now() + seconds
        is_abandoned = False
        try:
            if deadline < outer:
                ALARM.set(deadline)
            if ALARM.has_expired():
                raise OverBudget
            yield
            check_time()
        except OverBudget:
            raise
        except Exception as error:
            if ALARM.has_expired():
                raise OverBudget from error
            raise
        except GeneratorExit:
            is_abandoned = True
            raise
        finally:
            if deadline < outer and not is_abandoned:
                ALARM.set(outer)


def seconds_left() -> float:
    return ALARM.deadline - now()


def check_time() -> None:
    """For long work that does not call isl. It only reads the flag that the alarm sets."""
    if ALARM.deadline < math.inf and isl.DEFAULT_CONTEXT.aborted():
        raise OverBudget


def step_seconds(statements: int) -> float:
    """The time for a mandatory step."""
    return max(limits.SECONDS_PER_STEP, compile_seconds()) + limits.SECONDS_PER_STATEMENT * statements


def allowance(statements: int) -> int:
    """The operations for one step of the work on a program."""
    return limits.OPERATIONS_PER_STEP + limits.OPERATIONS_PER_STATEMENT * statements


def too_intricate(name: str, location: Location | None) -> SourceError:
    return SourceError(
        f"the loop bounds, conditions and subscripts of {name} are too intricate to compile; "
        "use fewer divisions, remainders and conditions on loop variables, or split it into smaller kernels",
        location,
    )


@contextmanager
def reading(name: str, location: Location | None, statements: int = 0, operations: int = 0) -> Iterator[None]:
    """The budget for work on a program as it is written. Exceeding it is the user's error."""
    try:
        with budget(operations or limits.OPERATIONS_TO_READ, step_seconds(statements)):
            yield
    except OverBudget:
        raise too_intricate(name, location) from None


def allow_for_statements(count: float) -> None:
    """Extend the current deadline by the time for `count` more statements."""
    if ALARM.deadline < math.inf:
        check_time()
        ALARM.postpone(limits.SECONDS_PER_STATEMENT * count)


@contextmanager
def deep_recursion(name: str, location: Location | None) -> Iterator[None]:
    """A higher recursion limit for code generation, whose trees nest one level for each live temporary."""
    with COMPILING:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_PER_TEMPORARY * limits.MAX_STATEMENTS)
        try:
            yield
        except RecursionError:
            raise SourceError(f"{name} has too many variables in use at once", location) from None
        finally:
            sys.setrecursionlimit(limit)


def _spent(ceiling: int, tolerance: int) -> int:
    """The operations so far, rounded up. isl has no getter for them, so they are found by bisection."""
    low, high = 0, ceiling
    while high - low > tolerance:
        middle = (low + high) // 2
        low, high = (middle, high) if _has_reached(middle) else (low, middle)
    return high


def _has_reached(count: int) -> bool:
    """Whether isl has done `count` operations. This sets its ceiling to `count`."""
    isl.DEFAULT_CONTEXT.set_max_operations(count)
    try:
        isl.Val.zero(isl.DEFAULT_CONTEXT)
    except isl.Error:
        return True
    return False
