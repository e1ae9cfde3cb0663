"""Bounds that are not affine, made so with as few lets as keep their form."""

from __future__ import annotations

from collections.abc import Callable

from polyopt.errors import Location
from polyopt.frontends.builder import Builder
from polyopt.model.expr import Expr, Op, op
from polyopt.model.linear import linear, simplify


def affine_with_lets(
    builder: Builder, value: Expr, name: str, let: Callable[[Expr, str], Expr], location: Location | None
) -> Expr:
    """A sum stays one, so that `(c + 1) * w` is seen to be `w` past `c * w`.

    `let` makes any int64 affine: as it is if it can be, and otherwise by giving it a variable.
    """
    if isinstance(value, Op) and builder.affine(value, location) is None:
        if value.name in ("add", "sub", "min", "max"):
            args = (affine_with_lets(builder, arg, name, let, location) for arg in value.args)
            return simplify(op(value.name, *args))
        for moved, factor in (value.args, value.args[::-1]) if value.name == "mul" else ():
            form = linear(moved)
            if builder.is_affine(moved - factor) and form.terms and form.constant:
                pair = simplify(moved - form.constant), factor
                product = value.with_children(pair if moved is value.args[0] else pair[::-1])
                return simplify(let(product, name) + factor * form.constant)
    return let(value, name)
