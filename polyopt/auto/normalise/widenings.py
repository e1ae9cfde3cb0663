"""Inlines the widened copies that a product of integers reads, so that it sees their narrow sources."""

from __future__ import annotations

from polyopt.auto.analysis.strides import operations, references, users
from polyopt.auto.plan import Plan
from polyopt.model.dtypes import DType
from polyopt.model.expr import may_fault
from polyopt.model.program import Role
from polyopt.schedule.data.integer_factors import Factor, integer_product

MOST_OPERATIONS = 2


def inline_widenings(plan: Plan) -> None:
    sums = (s for s in plan.nest.program.statements if s.reduction and s.targets[0].dtype.is_integer)
    for name in [statement.name for statement in sums] if plan.options.tile else ():
        plan.all_or_nothing(_inline_factors, plan, name)


def _factors(plan: Plan, name: str) -> tuple[Factor, ...]:
    product = integer_product(plan.nest.program, plan.statement(name))
    return product.factors if product else ()


def _inline_factors(plan: Plan, name: str) -> bool:
    for array in sorted(plan.statement(name).arrays_read) if _factors(plan, name) else ():
        if _is_widened_copy(plan, array) and plan.inline(array):
            plan.explain(f"{array} is inlined, so that {name} multiplies narrow integers")
    factors = _factors(plan, name)
    return bool(factors) and all(factor.narrowed(DType.INT16) for factor in factors)


def _is_widened_copy(plan: Plan, name: str) -> bool:
    array = plan.nest.program.arrays[name]
    writers = [user for user in users(plan, name) if name in user.arrays_written]
    if array.role is not Role.TEMPORARY or len(writers) != 1 or may_fault(*writers[0].expressions):
        return False
    sources = [e.dtype for e in references(writers[0]) if e.array != name]
    is_wider = any(dtype.is_integer and dtype.itemsize < array.dtype.itemsize for dtype in sources)
    return is_wider and operations(writers[0]) <= MOST_OPERATIONS
