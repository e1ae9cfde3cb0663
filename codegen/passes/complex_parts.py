"""Splits each complex number into its real and imaginary parts, so that later passes see only real ones.

    y[i] = z * x[i]      ->      y[2 * i], y[2 * i + 1] = (z_real * x[2 * i] - z_imag * x[2 * i + 1], ...)

The caller's arrays stay interleaved, and vectors are taken apart in registers. A temporary becomes an array
for each part, so a register tile reads its packed operands with no shuffles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.frame import WithAxisOfParts
from polyopt.codegen.passes.complex_functions import FUNCTIONS, MEASURES, Pair, compare_magnitude, multiply
from polyopt.codegen.passes.shared_values import with_shared_values
from polyopt.model.analysis.reductions import operator_reduction
from polyopt.model.expr import (
    Cast,
    Expr,
    Guarded,
    Load,
    Op,
    Select,
    Slot,
    cast,
    const,
    fill,
    loads,
    op,
    parts,
    rewrite,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.program import VARYING, Array, Program, Role, fresh_name
from polyopt.model.statement import Reduction

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def split_complex(function: ir.Function, backend: Backend) -> ir.Function:
    is_complex = any(array.dtype.is_complex for array in function.arrays.values()) or any(
        node.dtype.is_complex for node in walk(*ir.expressions(function.body))
    )
    if not is_complex:
        return function
    # The last extent of a resizable array will count parts.
    resizable = (a for a in function.arrays.values() if a.role is Role.RESIZABLE and a.dtype.is_complex)
    lengths = {each.name: each // 2 for each in (ir.extent(a.name, a.rank - 1) for a in resizable)}

    def halved(node: ir.Stmt) -> ir.Block:
        has_own = bool(ir.own_expressions(node))
        return (ir.map_own_expressions(node, partial(substitute, values=lengths)) if has_own else node,)

    body = ir.rewrite_nodes(function.body, halved) if lengths else function.body
    body = ir.rewrite_nodes(body, _Splitter(function, backend).node)
    return replace(function, program=with_real_parameters(function.program), body=body)


def with_real_parameters(program: Program) -> Program:
    """The program's interface as a back end sees it. Its statements are left as they are."""
    split = {name: real_arrays(array, program) for name, array in program.arrays.items()}
    parameters = (
        replace(each, name=name)
        for each in program.parameters
        for name in ([array.name for array in split[each.name]] if each.name in split else [each.name])
    )
    arrays = {array.name: array for some in split.values() for array in some}
    return replace(program, parameters=tuple(parameters), arrays=arrays)


def real_arrays(array: Array, program: Program) -> tuple[Array, ...]:
    if not array.dtype.is_complex:
        return (array,)
    real = replace(array, dtype=array.dtype.real)
    if array.role in (Role.TEMPORARY, Role.SCALAR):
        names = (fresh_name(f"{array.name}_{part}", program.names) for part in ("real", "imag"))
        return tuple(replace(real, name=name) for name in names)
    strides, axis = tuple(2 * step for step in array.strides), array.contiguous_axis
    if axis is None:
        shape, strides = (*array.shape, const(2)), strides and (*strides, 0)
        whole = WithAxisOfParts(array.name, real.dtype, shape, array.role, flat=array.flat, strides=strides)
        return (
            replace(whole, record=array.record, offset=array.offset, has_row_pointers=array.has_row_pointers),
        )
    extents = list(array.shape)
    if extents[axis] not in (VARYING, ir.extent(array.name, axis)):
        extents[axis] = simplify(extents[axis] * 2)
    return (replace(real, shape=tuple(extents), strides=strides),)


def _flattened(values: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(part for value in values for part in (parts(value) if value.dtype.is_complex else (value,)))


class _Splitter:
    """Rewrites expressions from the leaves up, leaving each complex one as `complex(real, imag)`."""

    def __init__(self, function: ir.Function, backend: Backend) -> None:
        self._function = function
        self._has_vectors = bool(backend.vector_bytes)
        self._has_fma = backend.has_fma and not (function.strict_fp or backend.may_contract)
        self._numbers = count()
        loops = (node for node in ir.nodes(function.body) if isinstance(node, ir.For))
        self._in_partials = {name for loop in loops for each in loop.partials for name in each.statements}

    def node(self, node: ir.Stmt) -> ir.Block:
        match node:
            case ir.Allocate(array, body):
                for part in real_arrays(array, self._function.program):
                    body = (ir.Allocate(part, body),)
                return body
            case ir.Prefetch(element) if element.dtype.is_complex:
                firsts = {e.array: e for e in reversed(parts(self._split(element))) if isinstance(e, Load)}
                return tuple(map(ir.Prefetch, firsts.values()))
            case ir.Resize(end) if end.dtype.is_complex:
                return (
                    replace(
                        node, end=self._elements(end.with_children(tuple(map(self._split, end.indices))))[0]
                    ),
                )
            case ir.For(partials=partials) if partials:
                split = (replace(each, reduction=self._reduction(each.reduction)) for each in partials)
                return (replace(node, partials=tuple(split)),)
        if not any(each.dtype.is_complex for each in walk(*ir.own_expressions(node))):
            return (node,)
        steps = (
            self._assignments(node)
            if isinstance(node, ir.Assign)
            else (ir.map_own_expressions(node, self._split),)
        )
        return tuple(new for step in steps for new in with_shared_values(step, self._numbers))

    def _assignments(self, node: ir.Assign) -> ir.Block:
        targets, values = (_flattened([*map(self._split, side)]) for side in (node.targets, node.values))
        reduction = node.reduction and self._reduction(node.reduction)
        if not (reduction and reduction.name == "sum" and len(node.targets) == 1 < len(targets)):
            # A store to `z.real` leaves the other part alone.
            changed = [pair for pair in zip(targets, values, strict=True) if reduction or pair[0] != pair[1]]
            targets, values = zip(*changed, strict=True) if changed else (targets, values)
            return (replace(node, targets=targets, values=values, reduction=reduction),)
        values = self._fused(node.targets[0], node.values[0]) or values
        # The parts are two sums, unless the item may be the very element that they update.
        written = {target.array for target in targets if isinstance(target, Load)}
        others = {element.array for element in loads(*values, *targets) if element not in targets}
        may_meet = self._function.may_overlap or not written.isdisjoint(others)
        if may_meet and node.statement not in self._in_partials:
            return (replace(node, targets=targets, values=values, reduction=reduction),)
        pairs = zip(targets, values, strict=True)
        return tuple(replace(node, targets=(t,), values=(v,), reduction=reduction) for t, v in pairs)

    def _fused(self, target: Expr, value: Expr) -> Pair | None:
        """A term of a matrix product is four multiply-adds. A sum of z * conj(z) is left to be real."""
        match value:
            case Op("add" | "sub" as name, (state, Op("mul", (x, y)))) if state == target:
                if self._has_fma and x.variables != y.variables:
                    (real, imag), (a, b), (c, d) = (parts(self._split(each)) for each in (state, x, y))
                    a, b, minus_b = (a, b, -b) if name == "add" else (-a, -b, b)
                    real, imag = ir.muladd(a, c, real), ir.muladd(a, d, imag)
                    return Pair(ir.muladd(minus_b, d, real), ir.muladd(b, c, imag))
        return None

    def _reduction(self, whole: Reduction) -> Reduction:
        """That of each part of a sum. Any other has all the parts of its targets as its state."""
        if not any(value.dtype.is_complex for value in whole.identity):
            return whole
        if whole.name == "sum":
            return operator_reduction("add", whole.identity[0].dtype.real)
        identity = _flattened(whole.identity)
        slots = (Slot(n, value.dtype) for n, value in enumerate(2 * identity))
        state = tuple(
            op("complex", next(slots), next(slots)) if value.dtype.is_complex else next(slots)
            for value in 2 * whole.identity
        )

        def split(templates: Sequence[Expr]) -> tuple[Expr, ...]:
            return _flattened([self._split(fill(template, state)) for template in templates])

        interleaved = whole.merge_interleaved and split(whole.merge_interleaved)
        return replace(whole, identity=identity, merge=split(whole.merge), merge_interleaved=interleaved)

    def _split(self, expr: Expr) -> Expr:
        return rewrite(expr, self._rule)

    def _rule(self, node: Expr) -> Expr:
        match node:
            case Op(name, args) if args[0].dtype.is_complex:
                pairs = [Pair(*parts(arg)) for arg in args]
                if name in MEASURES:
                    return MEASURES[name](*pairs)
                formula = partial(multiply, has_fma=self._has_fma) if name == "mul" else FUNCTIONS[name]
                return op("complex", *formula(*pairs))
            case Op(name, (Op("hypot", z), bound)) if name in _MIRRORED and self._is_threshold(bound):
                return compare_magnitude(name, Pair(*z), bound)
            case Op(name, (bound, Op("hypot", z))) if name in _MIRRORED and self._is_threshold(bound):
                return compare_magnitude(_MIRRORED[name], Pair(*z), bound)
            case _ if not node.dtype.is_complex:
                return node
            case Load():
                return op("complex", *self._elements(node))
            case Cast(value, dtype) if value.dtype.is_complex:
                return op("complex", *(cast(part, dtype.real) for part in parts(value)))
            case Select(condition, then, otherwise):
                sides = zip(parts(then), parts(otherwise), strict=True)
                return op("complex", *(node.with_children((condition, *pair)) for pair in sides))
            case Guarded(holds, value):
                return op("complex", *(node.with_children((holds, part)) for part in parts(value)))
        return node

    def _is_threshold(self, bound: Expr) -> bool:
        arrays = self._function.arrays
        return self._has_vectors and all(
            read.array in arrays and arrays[read.array].role is Role.SCALAR for read in loads(bound)
        )

    def _elements(self, element: Load) -> list[Load]:
        array, indices = self._function.arrays[element.array], element.indices
        planes, axis = real_arrays(array, self._function.program), array.contiguous_axis
        if len(planes) == 2:
            return [plane.at(*indices) for plane in planes]
        if axis is None:
            return [planes[0].at(*indices, const(part)) for part in (0, 1)]
        return [
            planes[0].at(*indices[:axis], indices[axis] * 2 + part, *indices[axis + 1 :]) for part in (0, 1)
        ]
