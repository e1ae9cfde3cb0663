"""The conditions under which an expression stops the kernel."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable

from polyopt.codegen.ir import THREADS
from polyopt.model import faults
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    DIVISIONS,
    FALSE,
    TRUE,
    Checked,
    Const,
    Expr,
    Guarded,
    Op,
    Raising,
    Select,
    all_of,
    any_of,
    const,
    loads,
    negation,
    op,
)
from polyopt.model.linear import interval


class Status(enum.IntEnum):
    """What an emitted function returns when it does not return 0."""

    BAD_SIZES = 1
    BAD_SUBSCRIPT = 2
    DIVISION_BY_ZERO = 3
    NEGATIVE_POWER = 4
    OUT_OF_MEMORY = 5
    BAD_POINTERS = 6  # only an object file tests them
    OVERFLOW = 7
    BAD_VALUE = 8
    UNASSIGNED = 9

    @property
    def identifier(self) -> str:
        return f"POLYOPT_{self.name}"


STATUSES = {
    "subscript": Status.BAD_SUBSCRIPT,
    "division": Status.DIVISION_BY_ZERO,
    "pole": Status.DIVISION_BY_ZERO,
    "power": Status.NEGATIVE_POWER,
    "memory": Status.OUT_OF_MEMORY,
    "overflow": Status.OVERFLOW,
    "value": Status.BAD_VALUE,
    "unassigned": Status.UNASSIGNED,
    "": Status.BAD_VALUE,
}


def fault_tests(expressions: Iterable[Expr]) -> dict[Expr, Status]:
    """Operands come first, so each test is safe to evaluate once those before it were false."""
    tests: dict[Expr, Status] = {}
    seen: set[tuple[Expr, Expr]] = set()

    def visit(expr: Expr, reached: Expr) -> None:
        if (expr, reached) in seen:
            return
        seen.add((expr, reached))
        if isinstance(expr, Select):
            visit(expr.condition, reached)
            visit(expr.then, all_of(reached, expr.condition))
            visit(expr.otherwise, all_of(reached, negation(expr.condition)))
            return
        if isinstance(expr, Guarded | Raising):
            before, after = (expr.holds, expr.value) if isinstance(expr, Guarded) else (expr.plain, TRUE)
            visit(before, reached)
            for test, failure in faults.fault_tests(expr):
                tests[all_of(reached, test)] = STATUSES[failure.kind]
            visit(after, reached)
            return
        for child in expr.children:
            visit(child, reached)
        if fault := _own_fault(expr):
            tests[all_of(reached, fault[0])] = fault[1]

    for expr in expressions:
        visit(expr, TRUE)
    return {test: status for test, status in tests.items() if test != FALSE}


def is_positive(expr: Expr) -> bool:
    if isinstance(expr, Const):
        return bool(expr.value > 0)
    return expr.dtype is INDEX and interval(expr, {THREADS: (1, math.inf)})[0] > 0


def _own_fault(expr: Expr) -> tuple[Expr, Status] | None:
    match expr:
        case Checked(index, extent, wraps):
            lowest = -extent if wraps else const(0)
            return any_of(op("lt", index, lowest), op("ge", index, extent)), Status.BAD_SUBSCRIPT
        case Op(name, (_, divisor)) if name in DIVISIONS and expr.dtype.is_integer:
            if isinstance(divisor, Const):
                return FALSE if divisor.value else TRUE, Status.DIVISION_BY_ZERO
            if not loads(divisor) and is_positive(divisor):
                return None
            return op("eq", divisor, const(0, expr.dtype)), Status.DIVISION_BY_ZERO
        case Op("pow", (_, exponent)) if expr.dtype.is_signed:
            if isinstance(exponent, Const):
                return TRUE if exponent.value < 0 else FALSE, Status.NEGATIVE_POWER
            return op("lt", exponent, const(0, expr.dtype)), Status.NEGATIVE_POWER
    return None
