"""The arithmetic of subscripts, which is done in 64 bits."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace

from polyopt.frontends.c import values
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Cast, Const, Expr, Op, Var, cast, const, op
from polyopt.model.linear import linear, simplify


def widened(value: Value, wide: Container[str] = ()) -> Value:
    """An integer as an offset. The `wide` sizes may not fit in an int."""
    value = values.promoted(value)
    if value.exact is None and value.dtype is INT:
        return Value(_distributed(value.expr, wide))
    if value.exact is not None and value.dtype is DType.UINT32:
        form = linear(value.exact)
        # Wrapped round, a subscript with small constants would be past the end of any array under 2 GiB.
        value = replace(value, wraps=value.wraps and abs(form.constant) >= 2**24)
    return replace(converted(value, INDEX), wraps=False)


def _distributed(expr: Expr, wide: Container[str]) -> Expr:
    """An `int` subscript does not overflow, so `first + i` can be added in 64 bits, where its step shows."""
    match expr:
        case Op("add" | "sub" | "mul" as name, args) if expr.variables:
            return op(name, *(_distributed(each, wide) for each in args))
        case Cast(Var() as variable) if variable.name not in wide:
            return variable
    return cast(expr, INDEX)


def divided(offset: Expr, size: int, is_fixed: Callable[[Expr], bool], factors: list[Expr]) -> Expr | None:
    """The exact quotient, provided that `size` divides each of the fixed `factors` that this adds."""
    form = linear(offset)
    if form.constant % size:
        return None
    total: Expr = const(form.constant // size)
    for atom, coefficient in form.terms.items():
        if coefficient % size == 0:
            total += atom * (coefficient // size)
        elif (quotient := _divided_term(atom, size, is_fixed, factors)) is None:
            return None
        else:
            total += quotient * coefficient
    return simplify(total)


def _divided_term(
    atom: Expr, size: int, is_fixed: Callable[[Expr], bool], factors: list[Expr]
) -> Expr | None:
    if isinstance(atom, Op) and atom.name == "mul":
        for one, other in atom.args[::-1], atom.args:
            needed: list[Expr] = []
            if (quotient := divided(one, size, is_fixed, needed)) is not None:
                factors += needed
                return other * quotient
    if isinstance(atom, Const) or not is_fixed(atom):
        return None
    factors.append(atom)
    return atom // size
