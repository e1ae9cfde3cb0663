"""Products whose factors a schedule has regrouped, and which keep the source's grouping as well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from polyopt.model.expr import ZERO, Expr, Op, Slot, operands


@dataclass(frozen=True, eq=False)
class Regrouped(Op):
    """`group * other`. `source` is the product as written, with slot 0 for `other` and 1... for the group."""

    source: Expr = ZERO

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, args=children)

    def _key(self) -> tuple[object, ...]:
        return self.args, self.source

    @property
    def grouped(self) -> int:
        """How many factors the group has."""
        return len(operands(self.source, "mul")) - 1


def regrouped(product: Expr, group: Expr, is_chosen: Sequence[bool]) -> Regrouped:
    """`is_chosen` says which of the product's factors are in the group: all but one."""
    chosen, numbers = iter(is_chosen), count(1)
    others: list[Expr] = []

    def template(node: Expr) -> Expr:
        if isinstance(node, Op) and node.name == "mul":
            return Op("mul", tuple(map(template, node.args)), node.dtype)
        if next(chosen):
            return Slot(next(numbers), node.dtype)
        others.append(node)
        return Slot(0, node.dtype)

    source = template(product)
    return Regrouped("mul", (group, *others), product.dtype, source)
