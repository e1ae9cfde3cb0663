"""Addresses the members of an array of structs as one array of numbers.

    b_x[i] += b_vx[i]      ->      b_x[4 * i] += b_x[4 * i + 2]

The passes after this then see that their vectors interleave. No element is touched that was not before.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import is_affine
from polyopt.model.expr import ONE, ZERO, Expr, Load, const, loads, rewrite
from polyopt.model.linear import simplify
from polyopt.model.program import Array


def interleave_fields(function: ir.Function, backend: Backend) -> ir.Function:
    fields = {name: array for name, array in function.program.arrays.items() if array.offset is not None}
    if not fields or any(isinstance(node, ir.Call) for node in ir.nodes(function.body)):
        return function
    used = [each for each in loads(*ir.expressions(function.body)) if each.array in fields]
    checked = {each.array for each in used if not is_affine(each)}
    groups: dict[object, list[Array]] = defaultdict(list)
    for array in sorted((fields[name] for name in {each.array for each in used}), key=_place):
        alone = array.name if array.name in checked else None  # references are compared axis by axis
        key = array.record, array.dtype, array.outer_rank, _place(array)[0] % array.dtype.itemsize, alone
        groups[key].append(array)
    # Embedded code has no other way to address a member.
    merged = [group for group in groups.values() if backend.is_embedded or group[0].name not in checked]
    bases = {array.name: group[0] for group in merged for array in group}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.array not in bases:
            return node
        array, base = fields[node.array], bases[node.array]
        outer = array.outer_rank
        place: Expr = const((_place(array)[0] - _place(base)[0]) // array.dtype.itemsize)
        for index, step in zip(node.indices[outer:], array.known_strides[outer:], strict=True):
            place += index * step
        return base.at(*node.indices[:outer], *[ZERO] * (base.rank - outer - 1), simplify(place))

    # The versions of embedded code share their parameters, and may choose other bases.
    changed = fields.values() if backend.is_embedded else (group[0] for group in merged)
    arrays = {**function.program.arrays, **{array.name: _whole(array) for array in changed}}
    body = ir.map_expressions(function.body, lambda expr: rewrite(expr, rule))
    return replace(function, program=replace(function.program, arrays=arrays), body=body)


def _place(array: Array) -> tuple[int, str]:
    return array.offset or 0, array.name


def _whole(base: Array) -> Array:
    outer = base.outer_rank
    row = simplify(base.shape[outer] * base.known_strides[outer])
    shape = (*base.shape[:outer], *[ONE] * (base.rank - outer - 1), row)
    return replace(base, shape=shape, unit_axis=-1, strides=())
