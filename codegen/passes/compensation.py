"""Kahan's summation: what an addition to a long sum rounds away is kept, and added to the next item.

    s += x      ->      y = e + x;  t = s + y;  s, e = t, y - (t - s)

The sum itself is always up to date, so nothing is left to do after its loop. The operations depend only on
the order of the items, so under strict_fp every schedule gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from polyopt.codegen.backend import Backend
from polyopt.codegen.ir import Allocate, Assign, Block, For, Function, Stmt, map_blocks, nodes, rewrite_nodes
from polyopt.codegen.passes.loop_ranges import assignments, guarded
from polyopt.codegen.passes.sum_blocks import SummedLoops, in_blocks, is_invariant, summed_loops, updates
from polyopt.model.analysis.summation import Summation
from polyopt.model.expr import ZERO, Expr, Load, Var, any_of, const, op, select
from polyopt.model.linear import Interval, Linear, interval, linear, simplify
from polyopt.model.program import Array, Program, Role
from polyopt.model.tree import LoopKind

LONG_CONTRACTION = 8192

Place = Callable[[Load], Load]  # from an element to its rounding error


def accurate_sums(function: Function, backend: Backend) -> Block:
    body = function.body
    summed = summed_loops(body)
    if not summed:
        return body
    if function.strict_fp:
        body = _with_long_contractions(body, _has_long_contraction(function.program))
    else:
        body = in_blocks(body, summed, backend)
    return _Compensator(replace(function, body=body), summed).block(body)


def _has_long_contraction(program: Program) -> Expr:
    sums = (value for each in program.statements for value in each.values if isinstance(value, Summation))
    lengths = [each.length for each in sums if each.length.variables.issubset(program.sizes)]
    return simplify(any_of(*(op("gt", length, const(LONG_CONTRACTION)) for length in lengths)))


def _with_long_contractions(block: Block, is_long: Expr) -> Block:
    """Without blocks only compensation helps a contraction. That is slow, so it has a nest of its own."""

    def as_any_sum(node: Stmt) -> Block:
        match node:
            case Assign(_, (Summation() as value,)):
                return (replace(node, values=(replace(value, is_contraction=False),)),)
            case For(kind=LoopKind.UNROLLED):
                return (replace(node, kind=LoopKind.SERIAL),)
        return (node,)

    def versions(node: Stmt) -> Block:
        if not isinstance(node, For):
            return (map_blocks(node, lambda inner: _with_long_contractions(inner, is_long)),)
        if not any(update.value.is_contraction for update in updates(node.body)):
            return (node,)
        return guarded(is_long, rewrite_nodes((node,), as_any_sum), (node,))

    return tuple(new for node in block for new in versions(node))


class _Compensator:
    def __init__(self, function: Function, summed: SummedLoops) -> None:
        self._arrays = function.arrays
        self._summed = summed
        self._numbers = count()

    def block(self, block: Block) -> Block:
        return tuple(new for node in block for new in self._node(node))

    def _node(self, node: Stmt) -> Block:
        if isinstance(node, For) and node.kind is not LoopKind.PARALLEL:
            local = {inner.array.name for inner in nodes(node.body) if isinstance(inner, Allocate)}
            for update in updates(node.body):
                if node.variable in self._summed[update.assign.statement] and not update.value.is_contraction:
                    family = _with_copies(update.target.array, node)
                    if family - local:
                        return self.block(self._compensated(node, sorted(family), local))
        return (map_blocks(node, self.block),)

    def _compensated(self, loop: For, family: list[str], local: set[str]) -> Block:
        errors: dict[str, Array] = {}
        places: dict[str, Place] = {}
        for name in family:
            array = replace(self._arrays[name], name=f"{name}$error{next(self._numbers)}")
            if name in local:
                errors[name], places[name] = array, partial(_same_element, array)
            else:
                errors[name], places[name] = _box(array, name, loop, family)
        changed: set[str] = set()

        def rule(node: Stmt) -> Block:
            if isinstance(node, Assign):
                new = _with_errors(node, places)
                changed.update([node.statement] * (new is not node))
                return (new,)
            if isinstance(node, Allocate) and node.array.name in errors:
                return (replace(node, body=(Allocate(errors[node.array.name], node.body),)),)
            if isinstance(node, For) and any(changed.intersection(p.statements) for p in node.partials):
                return (replace(node, kind=LoopKind.SERIAL, partials=()),)
            return (node,)

        result = rewrite_nodes((loop,), rule)
        for name in family:
            if name not in local:
                result = (Allocate(errors[name], (*_cleared(errors[name]), *result)),)
        return result


def _same_element(array: Array, element: Load) -> Load:
    return array.at(*element.indices)


def _copy(assign: Assign) -> tuple[Load, Load] | None:
    match assign:
        case Assign((Load() as target,), (Load() as source,)):
            return target, source
    return None


def _with_copies(array: str, loop: For) -> set[str]:
    """The array, and those that its sums are copied to and back from, as `cache` does."""
    copies = {(pair[0].array, pair[1].array) for pair in map(_copy, assignments(loop.body)) if pair}
    family = {array}
    while more := {one for one, other in copies if other in family and (other, one) in copies} - family:
        family |= more
    return family


def _with_errors(assign: Assign, places: dict[str, Place]) -> Assign:
    owned = [target for target in assign.targets if isinstance(target, Load) and target.array in places]
    if not owned:
        return assign
    errors = tuple(places[target.array](target) for target in owned)
    values: tuple[Expr, ...] = tuple(const(0, error.dtype) for error in errors)
    update, copy = next(updates((assign,)), None), _copy(assign)
    if update:
        state, item = update.value.args
        addend = op(update.value.name, errors[0], item)
        total = op("add", state, addend)
        added = op("sub", total, state)
        # After an infinity the error would be NaN.
        values = (total, select(op("isfinite", added), op("sub", addend, added), values[0]))
        return replace(assign, targets=(state, *errors), values=values)
    if copy and copy[1].array in places:
        values = (places[copy[1].array](copy[1]),)
    return replace(assign, targets=(*assign.targets, *errors), values=(*assign.values, *values))


def _box(like: Array, array: str, loop: For, family: list[str]) -> tuple[Array, Place]:
    """Room for the errors of the elements that the loop writes, and little more."""
    elements = [t for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load)]
    elements += [pair[1] for pair in map(_copy, assignments(loop.body)) if pair and pair[0].array in family]
    axes = zip(*(element.indices for element in elements if element.array == array), strict=True)
    ranges = {
        axis: _range(indices, loop) or (ZERO, extent)
        for axis, (indices, extent) in enumerate(zip(axes, like.shape, strict=True))
        if len(set(indices)) > 1 or not is_invariant(indices[0], loop)
    }
    errors = Array(like.name, like.dtype, tuple(extent for _, extent in ranges.values()), Role.TEMPORARY)
    return errors, lambda e: errors.at(*(simplify(e.indices[n] - first) for n, (first, _) in ranges.items()))


def _range(indices: tuple[Expr, ...], loop: For) -> tuple[Expr, Expr] | None:
    """The first value and the extent of subscripts that stay within a constant distance of it."""
    loops = [node for node in nodes((loop,)) if isinstance(node, For)]
    unbounded = {node.variable for node in loops if not node.window}
    windows: dict[Expr, Interval] = {}
    for node in loops:
        if node.window and node.variable not in unbounded:
            low, high = windows.get(Var(node.variable), node.window)
            windows[Var(node.variable)] = min(low, node.window[0]), max(high, node.window[1])
    fixed = Linear({a: c for a, c in linear(indices[0]).terms.items() if is_invariant(a, loop)})
    lows, highs = zip(*(interval((linear(index) - fixed).expr(), windows) for index in indices), strict=True)
    if max(highs) - min(lows) > 2**16:
        return None
    return fixed.expr() + int(min(lows)), const(max(highs) - min(lows) + 1)


def _cleared(array: Array) -> Block:
    indices = [Var(f"{array.name}$index{axis}") for axis in range(array.rank)]
    block: Block = (Assign((array.at(*indices),), (const(0, array.dtype),)),)
    for index, extent in reversed(list(zip(indices, array.shape, strict=True))):
        block = (For(index.name, ZERO, extent, 1, block),)
    return block
