"""What the back ends that translate vectors ask of machine IR: how lanes lie, and what needs a branch."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from polyopt.codegen import ir
from polyopt.model.expr import Expr, Load, Op, Select, loads, walk
from polyopt.model.linear import Linear, linear
from polyopt.model.operators import OPERATORS, Group
from polyopt.model.program import Array

_SMALL = 2**20  # a step between lanes below this cannot overflow 32 bits
_MOST_UNGUARDED_NODES = 24


@contextmanager
def scoped(table: dict[Any, Any]) -> Iterator[None]:
    """On exit, drops the keys that were added meanwhile."""
    size = len(table)
    yield
    while len(table) > size:
        table.popitem()


def distance(element: Load, other: Load, array: Array) -> int | None:
    """How many elements further along its contiguous axis the other is, if that is all the difference."""
    axis = array.contiguous_axis
    if other.array != element.array or axis is None:
        return None
    if any(n != axis and index != other.indices[n] for n, index in enumerate(element.indices)):
        return None
    apart = linear(other.indices[axis]) - linear(element.indices[axis])
    return None if apart.terms else apart.constant


class Ramp(NamedTuple):
    first: Expr
    step: int


def as_ramp(expr: Expr) -> Ramp | None:
    """`expr` as `first + step * Lanes`, if it is a scalar or a modest sum of loop variables and sizes."""
    if expr.lanes == 1:
        return Ramp(expr, 0)
    form, lanes = linear(expr), ir.Lanes(expr.lanes)
    rest = form.without(lanes)
    if _is_modest(form) and all(atom.lanes == 1 for atom in rest.terms):
        return Ramp(rest.expr(), form.terms.get(lanes, 0))
    return None


def scaled_ramp(expr: Expr) -> tuple[Ramp, Expr] | None:
    """`expr` as a ramp times a scalar."""
    if isinstance(expr, Op) and expr.name == "mul":
        factor, vector = sorted(expr.args, key=lambda arg: arg.lanes)
        if factor.lanes == 1 and (ramp := as_ramp(vector)):
            return ramp, factor
    return None


def _is_modest(form: Linear) -> bool:
    are_small = all(abs(c) < _SMALL and is_index_arithmetic(atom) for atom, c in form.terms.items())
    return are_small and abs(form.constant) < _SMALL**2


def may_stop(node: Expr) -> bool:
    return isinstance(node, ir.Check) or (isinstance(node, ir.Inline) and node.may_stop)


@lru_cache(maxsize=1 << 12)
def is_index_arithmetic(expr: Expr) -> bool:
    """Whether it depends on no data, and cannot fault."""
    if isinstance(expr, Load | ir.Register | ir.Opaque | ir.Bounded) or may_stop(expr):
        return False
    return all(map(is_index_arithmetic, expr.children))


def _is_long(name: str) -> bool:
    """Whether the operator takes many instructions."""
    row = OPERATORS.get(name)
    return row is not None and (not row.is_exact or row.group is Group.DIVISION)


def is_lazy(choice: Select, evaluated: Container[Expr], certain: Container[Load]) -> bool:
    """Whether a side might fault, or is worth a branch. The `certain` elements are known to exist."""
    seen: set[Expr] = set()
    stack = [choice.then, choice.otherwise]
    while stack:
        node = stack.pop()
        if node in seen or node in evaluated:
            continue
        seen.add(node)
        stack += node.children
        if may_stop(node) or (isinstance(node, Load) and node.indices and node not in certain):
            return True
        is_costly = isinstance(node, Op | ir.Inline) and node.dtype.is_float and _is_long(node.name)
        if is_costly and choice.condition.lanes == 1:
            return True
    return False


def only_uses_registers(node: ir.Stmt) -> bool:
    is_simple = isinstance(node, ir.Assign | ir.If | ir.Break)
    return is_simple and not any(element.indices for element in loads(*ir.own_expressions(node)))


def only_compresses(node: ir.Stmt) -> bool:
    """Whether a filter keeps any item of a vector is as hard to predict as its data."""
    return isinstance(node, ir.Assign) and all(isinstance(value, ir.Compressed) for value in node.values)


def is_cheaper_than_a_branch(block: ir.Block, is_blended: Callable[[Expr], bool] = lambda _: False) -> bool:
    """Whether it only blends a little into registers, as a running maximum does at unpredictable times."""
    if not all(isinstance(node, ir.Assign | ir.Break) for node in block):
        return False
    targets = [target for node in block if isinstance(node, ir.Assign) for target in node.targets]
    is_small = sum(1 for _ in walk(*ir.expressions(block))) <= _MOST_UNGUARDED_NODES * (
        1 + any(map(is_blended, targets))
    )
    return is_small and all(isinstance(target, ir.Register) or is_blended(target) for target in targets)
