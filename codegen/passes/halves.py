"""Leaves float16 and bfloat16 only in memory and in conversions, so that later passes see float32.

    m = max(m, x[i])      ->      m32 = max(m32, float32(x[i]))

The model has the rounding of arithmetic on halves written out. The operators that are left on them, such as
comparisons and extrema, give the same in float32. A scalar temporary is kept as the float32 of its value.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    Cast,
    Const,
    Expr,
    Guarded,
    Load,
    Op,
    Select,
    Slot,
    cast,
    const,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.operators import OPERATORS
from polyopt.model.statement import Reduction

SINGLE = DType.FLOAT32


def widen_halves(function: ir.Function, backend: Backend) -> ir.Block:
    body = function.body
    if not any(node.dtype.is_half for node in walk(*ir.expressions(body))):
        return body
    allocated = [node.array for node in ir.nodes(body) if isinstance(node, ir.Allocate)]
    scalars = {array.name for array in allocated if array.dtype.is_half}
    scalars -= {array.name for array in allocated if array.rank}
    scalars -= ir.arrays_in(node for node in ir.nodes(body) if isinstance(node, ir.Call))
    return ir.rewrite_nodes(body, _Widener(scalars).node)


def fits_half(value: Expr, half: DType, known: Collection[Expr] = ()) -> bool:
    """Whether a float32 is sure to convert to the half unchanged, as those that are `known` do."""
    match value:
        case _ if value in known:
            return True
        case Cast(source):
            return source.dtype is half
        case Const(number):
            return bool(number != number or const(number, half).value == number)
        case Op(name, args) if name in OPERATORS and not OPERATORS[name].rounds:
            return all(fits_half(arg, half, known) for arg in args)
        case Select(_, then, otherwise):
            return fits_half(then, half, known) and fits_half(otherwise, half, known)
    return False


class _Widener:
    def __init__(self, scalars: Collection[str]) -> None:
        self._scalars = scalars
        self._wide_forms: dict[Expr, Expr] = {}  # of the halves that are float32s, converted with no rounding

    def node(self, node: ir.Stmt) -> ir.Block:
        match node:
            case ir.Allocate(array, body) if array.name in self._scalars:
                return (ir.Allocate(replace(array, dtype=SINGLE), body),)
            case ir.Assign():
                return (self._assignment(node),)
            case ir.Prefetch(element) if element.array in self._scalars:
                return ()
            case ir.For(partials=partials) if partials:
                assignments = (each for each in ir.nodes(node.body) if isinstance(each, ir.Assign))
                targets = {each.statement: each.targets for each in assignments if each.reduction}
                node = replace(node, partials=tuple(self._partial(each, targets) for each in partials))
        return (ir.map_own_expressions(node, self._expression),)

    def _assignment(self, node: ir.Assign) -> ir.Assign:
        changed = (self._wide_forms.get(each, each) for each in map(self._expression, node.targets))
        targets = tuple(changed)
        reduction = node.reduction and self._reduction(node.reduction, targets)
        return replace(node, targets=targets, values=self._values(node.values, targets), reduction=reduction)

    def _values(self, values: Sequence[Expr], targets: Sequence[Expr]) -> tuple[Expr, ...]:
        pairs = zip(map(self._expression, values), targets, strict=True)
        return tuple(value if value.dtype is target.dtype else self._wide(value) for value, target in pairs)

    def _partial(self, partial: ir.Partial, targets: dict[str, tuple[Expr, ...]]) -> ir.Partial:
        state = next(
            (targets[name] for name in partial.statements if name in targets), partial.reduction.identity
        )
        return replace(partial, reduction=self._reduction(partial.reduction, state))

    def _reduction(self, reduction: Reduction, state: Sequence[Expr]) -> Reduction:
        """With the types that its state now has."""
        if not any(node.dtype.is_half for node in walk(*reduction.identity, *reduction.merge)):
            return reduction
        pairs = enumerate(2 * [*zip(reduction.identity, state, strict=True)])
        slots = {Slot(n, old.dtype): self._narrow(Slot(n, new.dtype), old.dtype) for n, (old, new) in pairs}

        def changed(templates: Sequence[Expr]) -> tuple[Expr, ...]:
            return self._values([replace_nodes(template, slots) for template in templates], state)

        interleaved = reduction.merge_interleaved and changed(reduction.merge_interleaved)
        identity, merge = changed(reduction.identity), changed(reduction.merge)
        return replace(reduction, identity=identity, merge=merge, merge_interleaved=interleaved)

    def _expression(self, expr: Expr) -> Expr:
        return rewrite(expr, self._rule)

    def _rule(self, node: Expr) -> Expr:
        match node:
            case Load(name) if name in self._scalars:
                return self._narrow(Load(name, (), SINGLE), node.dtype)
            case Op(name, args, dtype) if args[0].dtype.is_half:
                assert not OPERATORS[name].rounds, node
                return self._narrow(Op(name, tuple(map(self._wide, args)), dtype.working), dtype)
            case Cast(value, dtype) if value.dtype.is_half:
                return self._wide(value) if dtype is SINGLE else node.with_children((self._wide(value),))
        return node

    def _narrow(self, wide: Expr, dtype: DType) -> Expr:
        """For a value that the type holds exactly."""
        narrow = cast(wide, dtype)
        if narrow is not wide:
            self._wide_forms[narrow] = wide
        return narrow

    def _wide(self, half: Expr) -> Expr:
        match half:
            case _ if half in self._wide_forms:
                return self._wide_forms[half]
            case Cast(value) if value.dtype is SINGLE and fits_half(value, half.dtype):
                return value
            case Select(condition, then, otherwise):
                return half.with_children((condition, self._wide(then), self._wide(otherwise)))
            case Guarded(holds, value):
                return half.with_children((holds, self._wide(value)))
        return cast(half, SINGLE)
