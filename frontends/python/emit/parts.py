"""Stores to the real or the imaginary parts of a complex array."""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.model.expr import Expr, Load, Op, cast, op, parts


def whole_elements(targets: Sequence[Expr], values: Sequence[Expr]) -> tuple[list[Load], list[Expr]]:
    """`z.real = x` is `z = complex(x, z.imag)`, since the model's accesses are to whole elements."""
    stores: list[tuple[Load, Expr]] = []
    for target, value in zip(targets, values, strict=True):
        if isinstance(target, Op):
            (element,), part = target.args, cast(value, target.dtype)
            real, imag = parts(next((new for old, new in reversed(stores) if old == element), element))
            value = op("complex", part, imag) if target.name == "real" else op("complex", real, part)
            target = element
        assert isinstance(target, Load)
        stores.append((target, value))
    return [target for target, _ in stores], [value for _, value in stores]
