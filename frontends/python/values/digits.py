"""A position in a flattened array, and its digits: the positions along the axes that were flattened.

    A.ravel()[k]  is  A[k // n, k % n]              x.reshape(m, n)[i, j]  is  x[i * n + j]

The two cancel. A loop over `k` therefore becomes loops over `i` and `j`, and then divides nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, ZERO, Const, Expr, Op, loads, op, rewrite, walk


@dataclass(frozen=True, eq=False)
class Packed(Op):
    """`row * length + column`, where the column is known to lie in [0, length)."""

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        if isinstance(product := children[0], Op) and product.name == "mul":
            return packed(product.args[0], product.args[1], children[1])
        return op("add", *children)

    @property
    def parts(self) -> tuple[Expr, Expr, Expr]:
        row, length = self.args[0].children
        return row, length, self.args[1]


@dataclass(frozen=True, eq=False)
class Digit(Op):
    """`position // length` or `position % length`, in an axis of `total` elements that makes `rows` rows."""

    rows: Expr = ZERO
    total: Expr = ZERO

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, args=children).cancelled(Expr.__eq__)

    def _key(self) -> tuple[object, ...]:
        return self.name, self.args, self.rows, self.total

    def cancelled(self, are_equal: Callable[[Expr, Expr], bool]) -> Expr:
        position, length = self.args
        if isinstance(position, Packed) and are_equal(position.parts[1], length):
            return position.parts[0 if self.name == "floordiv" else 2]
        return ZERO if position == ZERO else self


def packed(row: Expr, length: Expr, column: Expr) -> Expr:
    if row == ZERO:
        return column
    match row, column:
        case Digit("floordiv", args), Digit("mod", same) if args == same and args[1] == length:
            return args[0]
    return Packed("add", (op("mul", row, length), column), INDEX)


def flattened(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """How many elements come before these indices, in row-major order."""
    position: Expr = ZERO
    for index, extent in zip(indices, shape, strict=True):
        position = position if extent == ONE else packed(position, extent, index)
    return position


def divided(position: Expr, rows: Expr, length: Expr, total: Expr) -> tuple[Expr, Expr]:
    """The row and the column."""
    if ONE in (rows, length):
        return (ZERO, position) if rows == ONE else (position, ZERO)
    row, column = (Digit(name, (position, length), INDEX, rows, total) for name in ("floordiv", "mod"))
    return row.cancelled(Expr.__eq__), column.cancelled(Expr.__eq__)


def digits_of(position: Expr, *roots: Expr) -> list[Digit]:
    return [node for node in walk(*roots) if isinstance(node, Digit) and node.args[0] == position]


def unflattened(
    position: Expr,
    extent: Expr,
    roots: Sequence[Expr],
    loop: Callable[[Expr], Expr],
    are_equal: Callable[[Expr, Expr], bool],
) -> Expr | None:
    """The position in a `loop` for each digit that the roots take of it. None if they take none."""
    digit = next((each for each in digits_of(position, *roots) if are_equal(each.total, extent)), None)
    if digit is None:
        return None
    row, column = (
        unflattened(replace(digit, name=name), count, roots, loop, are_equal) or loop(count)
        for name, count in (("floordiv", digit.rows), ("mod", digit.args[1]))
    )
    return packed(row, digit.args[1], column)


def divides(expr: Expr) -> bool:
    """Whether it reads an array through flattened axes."""
    return any(isinstance(node, Digit) for load in loads(expr) for node in walk(*load.indices))


def is_regrouped(expr: Expr) -> bool:
    """Whether it reads an array through a reshape that is not affine."""
    return divides(expr) or any(
        isinstance(node, Packed) and not isinstance(node.parts[1], Const)
        for node in walk(*(index for load in loads(expr) for index in load.indices))
    )


def without_digits(expr: Expr, are_equal: Callable[[Expr, Expr], bool]) -> Expr:
    """As plain arithmetic. Lengths that are equal, though they are written differently, cancel first."""
    if not any(isinstance(node, Digit | Packed) for node in walk(expr)):
        return expr
    expr = rewrite(expr, lambda node: node.cancelled(are_equal) if isinstance(node, Digit) else node)
    return rewrite(expr, lambda n: Op(n.name, n.args, INDEX) if isinstance(n, Digit | Packed) else n)
