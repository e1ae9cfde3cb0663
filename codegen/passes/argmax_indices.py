"""Narrows the int64 vectors in which a loop notes where something happened, as argmax does.

    for i: if better: at = i      ->      for b: (for i: if better: near = int32(i - b));  at = b + near

Beside 32-bit data such a vector fills twice the registers, and each mask must be widened for it. So the loop
runs in stretches, notes a 32-bit offset into the stretch, and works out the int64 value after each.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments, depends_on_data
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Expr, Select, Var, cast, const, loads, op, replace_nodes, substitute, walk
from polyopt.model.linear import step_along
from polyopt.model.tree import LoopKind

STRETCH = 2**30
NARROW = DType.INT32
_NEVER = const(-1, NARROW)


def narrow_argmax_indices(block: ir.Block) -> ir.Block:
    def narrowed(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.For) or node.kind is not LoopKind.SERIAL or not 0 < node.step < STRETCH:
            return (node,)
        positions = _positions(node)
        return (_in_stretches(node, positions),) if positions else (node,)

    return ir.rewrite_nodes(block, narrowed)


def _positions(loop: ir.For) -> dict[ir.Register, Expr]:
    """The registers that are only ever given one linear function of the loop's variable, or else kept."""
    if not all(isinstance(node, ir.Assign | ir.If) for node in ir.nodes(loop.body)):
        return {}
    found = {}
    for assign in assignments(loop.body):
        for target, value in zip(assign.targets, assign.values, strict=True):
            if isinstance(target, ir.Register) and target.dtype is INDEX and target.count > 1:
                noted = _noted(target, value)
                is_linear = not depends_on_data(noted) and step_along(noted, loop.variable)
                if is_linear and _is_private(target, value, loop):
                    found[target] = noted
    is_wide = found and any(e.lanes > 1 and e.dtype.itemsize == 8 for e in loads(*ir.expressions(loop.body)))
    return {} if is_wide else found


def _is_private(register: ir.Register, value: Expr, loop: ir.For) -> bool:
    """Whether the loop has no use for the register but its one update, to `value`."""
    others = ir.expressions(loop.body)
    others.remove(register)
    others.remove(value)
    others += [value.condition] if isinstance(value, Select) else []
    return register not in walk(*others)


def _noted(register: ir.Register, value: Expr) -> Expr:
    if isinstance(value, Select) and register in (value.then, value.otherwise):
        return value.otherwise if value.then == register else value.then
    return value


def _in_stretches(loop: ir.For, positions: dict[ir.Register, Expr]) -> ir.For:
    first, length = Var(f"{loop.variable}$stretch"), STRETCH // loop.step * loop.step
    offsets = {wide: ir.Register(f"{wide.name}$offset", NARROW, wide.count) for wide in positions}
    offset = cast(Var(loop.variable) - first, NARROW)

    def noting_offsets(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.Assign):
            return (node,)
        targets, values = list(node.targets), list(node.values)
        for n, (target, value) in enumerate(zip(node.targets, node.values, strict=True)):
            if isinstance(target, ir.Register) and target in positions:
                sides = {positions[target]: offset, target: offsets[target]}
                kept = {value.condition: value.condition} if isinstance(value, Select) else {}
                targets[n], values[n] = offsets[target], replace_nodes(value, sides | kept)
        return (replace(node, targets=tuple(targets), values=tuple(values)),)

    def widened(wide: ir.Register) -> Expr:
        position = substitute(positions[wide], {loop.variable: first + cast(offsets[wide], INDEX)})
        return Select(op("ne", offsets[wide], _NEVER), position, wide)

    stop = op("min", loop.stop, first + length)
    body = (
        ir.Assign(tuple(offsets.values()), (_NEVER,) * len(offsets)),
        replace(loop, start=first, stop=stop, body=ir.rewrite_nodes(loop.body, noting_offsets)),
        ir.Assign(tuple(positions), tuple(map(widened, positions))),
    )
    return ir.For(first.name, loop.start, loop.stop, length, body)
