"""Whether a program looks like a layer of a network, whose code gains much by knowing every size."""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import Expr, Load, Op, Select, loads, walk
from polyopt.model.polyhedra.affine import size_names
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement

LEAST_LOOPS = 4  # channels in and out, positions and taps
PIXEL_LOOPS = 3  # images, rows and columns


def has_convolution(program: Program) -> bool:
    """It goes by subscripts alone, which may be spread over several statements, so it proves nothing."""
    products = [
        (statement, node)
        for statement in program.statements
        if len(statement.iterators) >= LEAST_LOOPS - 1 and _may_be_summed(statement)
        for node in walk(*statement.values)
        if isinstance(node, Op) and node.name == "mul" and _has_two_sources(node)
    ]
    if not products:
        return False
    if any(_has_pixels(statement, *node.args) for statement, node in products):
        return True
    deep = [each for each in program.statements if len(each.iterators) >= LEAST_LOOPS]
    windows = {element.array for each in deep for element in _windows(each)}
    read = (program.arrays[name] for name in frozenset().union(*(s.arrays_read for s in program.statements)))
    weights = (array.name for array in read if array.rank >= 3 and array.role is Role.ARGUMENT)
    return any(windows - {name} for name in weights)


def _may_be_summed(statement: Statement) -> bool:
    """Whether it is an update, or names a term."""
    return any(not target.indices or target in loads(*statement.values) for target in statement.targets)


def _has_two_sources(product: Op) -> bool:
    one, other = ({element.array for element in loads(factor)} for factor in product.args)
    return bool(one - other and other - one)


def _has_pixels(statement: Statement, *factors: Expr) -> bool:
    """Whether it is a convolution with a window of one pixel."""
    one, other = (factor.variables.intersection(statement.iterators) for factor in factors)
    fewer, more = sorted((len(one - other), len(other - one)))
    return bool(one & other) and fewer >= 1 and more >= PIXEL_LOOPS


def _windows(statement: Statement) -> Iterator[Load]:
    for element in loads(*statement.expressions):
        moving = (len(index.variables.intersection(statement.iterators)) for index in element.indices)
        if len(element.indices) > 1 and max(moving) > 1:
            yield element


def placing_sizes(program: Program) -> tuple[str, ...]:
    """All the sizes but the integer arguments that are only operands of arithmetic on data."""
    exprs = [extent for array in program.arrays.values() for extent in array.shape]
    exprs += program.derived.values()
    found = set(program.sizes) - {parameter.name for parameter in program.parameters}
    for statement in program.statements:
        found.update(size_names(statement.domain.drop_unused_params()))
        exprs += (statement.guard, *loads(*statement.expressions))
        exprs += (node.condition for node in walk(*statement.values) if isinstance(node, Select))
        exprs += (
            statement.values if any(target.dtype in (BOOL, INDEX) for target in statement.targets) else ()
        )
    found.update(*(expr.variables for expr in exprs))
    return tuple(name for name in program.sizes if name in found)
