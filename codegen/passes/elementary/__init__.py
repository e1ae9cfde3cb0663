"""Replaces the elementary functions by arithmetic, which runs in vectors.

    exp(x)      ->      k = rint(x / ln 2);  r = x - k ln 2;  2^k (1 + r + r^2 / 2 + ...)

Each function reduces its argument to a short interval, where a polynomial stands in for it. A scalar goes
through the same operations as a lane, so both give the same bits. To add one, write it from `Expr` to `Expr`
and list it here. A value may be used any number of times: it is computed once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.elementary import exponentials, logarithms, powers, special, trigonometry
from polyopt.model.dtypes import DType
from polyopt.model.expr import Const, Expr, Op, Raising, rewrite, walk

Formula = Callable[..., Expr]


def _by_name(*formulas: Formula) -> dict[str, Formula]:
    return {formula.__name__: formula for formula in formulas}


UNFUSED: dict[str, Formula] = {
    **_by_name(exponentials.exp, exponentials.tanh, logarithms.log, special.erf),
    **{name: partial(trigonometry.sine, name, has_fma=False) for name in ("sin", "cos")},
}
# These rely on a multiply-add that rounds once. A machine without one calls libm.
_FUSED: dict[str, Formula] = {
    **UNFUSED,
    **_by_name(exponentials.exp2, exponentials.expm1, exponentials.sinh, exponentials.cosh),
    **_by_name(logarithms.log2, logarithms.log10, logarithms.log1p),
    **_by_name(logarithms.asinh, logarithms.acosh, logarithms.atanh),
    **_by_name(trigonometry.tan, trigonometry.asin, trigonometry.acos, trigonometry.atan, trigonometry.atan2),
    **_by_name(powers.cbrt, powers.hypot, powers.truncmod, special.erfc, special.lgamma),
    **{name: partial(trigonometry.sine, name, has_fma=True) for name in ("sin", "cos")},
    "pow": powers.power,
}


def has_functions(*roots: Expr) -> bool:
    """Whether some part is a long chain of operations, each of which waits for the last."""
    calls = (node for node in walk(*roots) if isinstance(node, Op | Raising) and node.dtype.is_float)
    return any(
        call.name in _FUSED and (call.name != "pow" or not _is_short_power(call.args[1])) for call in calls
    )


def _is_short_power(exponent: Expr) -> bool:
    return isinstance(exponent, Const) and exponent.value in (-1, 0, 0.5, 1, 2, 3, 4)


def expand_elementary(function: ir.Function, backend: Backend) -> ir.Block:
    def expanded(node: Expr) -> Expr:
        if not isinstance(node, Op) or node.dtype not in (DType.FLOAT32, DType.FLOAT64):
            return node
        name, args = node.name, node.args
        if name == "pow" and isinstance(args[1], Const):
            body = _constant_power(*ir.parameters(args[:1]), args[1].value, backend)
            if body:
                return ir.Inline(name, args[:1], body)
        if name in (_FUSED if backend.has_fma else UNFUSED):
            return ir.Inline(name, args, _body(name, ir.parameters(args), backend))
        return node

    return ir.rewrite_everywhere(function.body, expanded)


@lru_cache(maxsize=1024)
def _constant_power(x: Expr, exponent: float, backend: Backend) -> Expr | None:
    body = powers.constant_power(x, exponent, backend.has_fma)
    return body and _for_machine(body, backend)


@lru_cache(maxsize=1024)
def _body(name: str, parameters: tuple[Expr, ...], backend: Backend) -> Expr:
    if name == "erf" and backend.has_pick and parameters[0].dtype is DType.FLOAT32:
        return special.erf_in_pieces(*parameters)
    return _for_machine((_FUSED if backend.has_fma else UNFUSED)[name](*parameters), backend)


def _for_machine(body: Expr, backend: Backend) -> Expr:
    def legal(node: Expr) -> Expr:
        match node:
            case ir.Inline():
                return replace(node, body=rewrite(node.body, legal))
            case Op("muladd", (x, y, z)) if not backend.has_fma:
                return x * y + z
            case Op("scale", (value, k)) if not (backend.has_scale and node.lanes & (node.lanes - 1) == 0):
                return exponentials.scaled_in_steps(value, k)
        return node

    return rewrite(body, legal)
