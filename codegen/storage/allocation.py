"""Storage for temporaries, decided once the order is fixed.

Each temporary is allocated inside the innermost loop whose iterations share none of its elements, as the
bounding box of what one such iteration touches. An axis along which only a few elements are live at a time
is then folded. What is left is a scalar, a row, a tile or a rolling buffer, private to its thread.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby
from math import prod

import islpy as isl

from polyopt.codegen.ir import Allocate, Block, For, If, Stmt, arrays_in, inner_blocks, map_blocks
from polyopt.codegen.storage.folding import Uses, foldings, touched_by_iteration
from polyopt.codegen.storage.scopes import in_scopes
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.expr import ZERO, Const, Expr, Load, Slot, Var, const, fill, op, rewrite
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, OUT, SET, value_expr
from polyopt.model.polyhedra.lexopt import as_function, extreme
from polyopt.model.program import Array, Program, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node

MOST_PARTS = 32
MANY_BUFFERS = 32
FARTHEST_BOUND = 1024
LARGEST_FIXED_BOX = 2**20  # elements


@dataclass(frozen=True)
class _Axis:
    """Subscript `source`, less `offset`, in which `Slot(n)` is the value of enclosing loop n."""

    source: int
    extent: Expr
    offset: Expr = ZERO
    is_folded: bool = False


@dataclass(frozen=True)
class _Buffer:
    array: Array
    loops: tuple[Loop, ...]  # each iteration of these has a buffer of its own
    axes: tuple[_Axis, ...]


class Storage:
    """Where each temporary of a scheduled program lives."""

    def __init__(self, program: Program, order: Node) -> None:
        paths = tree.paths(order)
        uses: dict[str, Uses] = {}
        context = _without_far_bounds(program.context)
        self._buffers = _declared_buffers(program, paths)
        for name, path in paths.items():
            for access in program.by_name[name].accesses:
                if program.arrays[access.array].role is Role.TEMPORARY and access.array not in self._buffers:
                    uses.setdefault(access.array, Uses()).add(name, path, access, context)
        self._later_parts: dict[tuple[str, str], str] = {}  # by array and statement, the buffer's name
        taken = {*program.names, *(loop.name for path in paths.values() for loop in path)}
        for name, use in uses.items():
            array = program.arrays[name]
            first, *others = _parts(use) if array.expanded else [use]
            self._buffers[name] = _buffer(array, first)
            for part in others:
                taken.add(own := fresh_name(name, taken))
                self._buffers[own] = _buffer(replace(array, name=own), part)
                self._later_parts |= {(name, statement): own for statement in part.paths}

    def relocate(self, expr: Expr, statement: Statement) -> Expr:
        """An expression of the statement, with its references to temporaries as they are stored."""
        iterators = [Var(name) for name in statement.iterators]

        def stored(node: Expr) -> Expr:
            if not isinstance(node, Load) or node.array not in self._buffers:
                return node
            buffer = self._buffers[self._later_parts.get((node.array, statement.name), node.array)]
            here: tuple[Expr, ...] = ()
            if any(not isinstance(axis.offset, Const) for axis in buffer.axes):
                # A reference that no instance evaluates may stand outside the buffer's loops.
                positions = [loop.positions.get(statement.name) for loop in buffer.loops]
                here = tuple(ZERO if p is None else value_expr(p, iterators) for p in positions)
            return buffer.array.at(*(_subscript(axis, node, here) for axis in buffer.axes))

        return rewrite(expr, stored)

    @property
    def names(self) -> Collection[str]:
        return self._buffers.keys()

    def allocate(self, body: Block) -> Block:
        return _with_buffers(body, list(self._buffers.values()))


def with_temporaries(block: Block, arrays: Sequence[Array]) -> Block:
    """The block with storage for these arrays, whole, from the first use of each to the last."""
    stored = (replace(array, shape=tuple(map(_not_negative, array.shape))) for array in arrays)
    return _with_buffers(block, [_Buffer(array, (), ()) for array in stored])


def _with_buffers(body: Block, buffers: list[_Buffer]) -> Block:
    buffers = buffers[::-1]
    if len(buffers) > MANY_BUFFERS:
        # Each link of a chain overlaps the next. Every other one first makes the nesting logarithmic.
        ranked = sorted(enumerate(buffers, 1), key=lambda pair: pair[0] & -pair[0])
        return _all_allocated(body, [buffer for _, buffer in ranked])
    return reduce(_allocated, buffers, body)


def _declared_buffers(program: Program, paths: Mapping[str, tuple[Loop, ...]]) -> dict[str, _Buffer]:
    """The temporaries that need no analysis, since their loops are still those that they were sized for."""
    found: dict[str, _Buffer] = {}
    for array in (array for array in program.arrays.values() if array.is_buffer):
        users = [
            s for s in map(program.by_name.get, paths) if s and array.name in s.arrays_read | s.arrays_written
        ]
        loops = tree.shared_loops(*(paths[s.name] for s in users))[: array.expanded]
        leading = (
            (loop_values(s, loops), access.reference)
            for s in users
            for access in s.accesses
            if access.array == array.name
        )
        if users and all(element and element.indices[: array.expanded] == own for own, element in leading):
            shape = tuple(map(_not_negative, array.shape))
            axes = tuple(_Axis(n, extent) for n, extent in enumerate(shape, array.expanded))
            found[array.name] = _Buffer(replace(array, shape=shape, expanded=0), loops, axes)
    return found


def _without_far_bounds(context: isl.Set) -> isl.Set:
    """That a size is an int32, say, must not make a buffer of that constant length."""
    near = isl.Set.universe(context.get_space())
    for constraint in (
        each for piece in context.remove_divs().get_basic_sets() for each in piece.get_constraints()
    ):
        if constraint.is_equality() or constraint.get_constant_val().to_python() <= FARTHEST_BOUND:
            near = near.add_constraint(constraint)
    return context if near.is_equal(context.remove_divs()) or context.n_basic_set() != 1 else near


def _subscript(axis: _Axis, reference: Load, here: tuple[Expr, ...]) -> Expr:
    index = reference.indices[axis.source]
    return index % axis.extent if axis.is_folded else index - fill(axis.offset, here)


def _parts(uses: Uses) -> list[Uses]:
    """Groups of statements that share no element, as after `partition`, if that takes less memory."""
    depth = len(tree.shared_loops(*uses.paths.values()))
    if uses.checked_axes or all(len(path) == depth for path in uses.paths.values()):
        return [uses]
    groups: list[tuple[set[str], isl.Set]] = []
    for name, relation in uses.elements.items():
        names, elements = {name}, relation.range()
        if elements.is_empty() or len(groups) > MOST_PARTS:
            return [uses]
        for group in [group for group in groups if not group[1].is_disjoint(elements)]:
            groups = [other for other in groups if other is not group]
            names, elements = names | group[0], elements.union(group[1]).coalesce()
        groups.append((names, elements))
    if len(groups) == 1:
        return [uses]
    parts = [uses.of(names) for names, _ in groups]
    private = len(_private_loops(uses))

    def is_smaller(part: Uses) -> bool:
        loops = _private_loops(part)
        return len(loops) > private or touched_by_iteration(part, loops).is_single_valued()

    return parts if sum(not is_smaller(part) for part in parts) <= 1 else [uses]


def _buffer(array: Array, uses: Uses) -> _Buffer:
    loops = _private_loops(uses) if array.rank else ()
    axes: list[_Axis] = []
    if array.rank:
        touched = touched_by_iteration(uses, loops)
        needed = _independent_axes(touched, uses.checked_axes)
        found = {n: _axis(array, n, touched, n in uses.checked_axes) for n in needed}
        found = _no_larger_than_declared(array, found)
        candidates = {n: axis.extent for n, axis in found.items() if n not in uses.checked_axes}
        for source, modulus in foldings(uses, loops, candidates).items():
            found[source] = _Axis(source, const(modulus), is_folded=True)
        axes = [axis for n, axis in found.items() if axis.extent != const(1) or n in uses.checked_axes]
    stored = replace(array, shape=tuple(axis.extent for axis in axes), expanded=0, unit_axis=-1)
    return _Buffer(stored, loops, tuple(axes))


def _no_larger_than_declared(array: Array, axes: dict[int, _Axis]) -> dict[int, _Axis]:
    """A large box of constant extents may only say how large the sizes can be, as when they are uint16."""
    fixed = {n: axis.extent.value for n, axis in axes.items() if isinstance(axis.extent, Const)}
    if prod(fixed.values()) <= LARGEST_FIXED_BOX:
        return axes
    declared = {n: array.shape[n - array.expanded] for n in fixed if n >= array.expanded}
    return axes | {
        n: _Axis(n, _not_negative(extent))
        for n, extent in declared.items()
        if isinstance(axes[n].offset, Const) and not isinstance(extent, Const)
    }


def _private_loops(uses: Uses) -> tuple[Loop, ...]:
    """The outer loops in which each element belongs to a single iteration."""
    shared = tree.shared_loops(*uses.paths.values())
    for depth, loop in enumerate(shared):
        if not touched_by_iteration(uses, (loop,)).is_injective():
            return shared[:depth]
    return shared


def _independent_axes(touched: isl.Map, checked: set[int]) -> list[int]:
    """The axes that are left when each one that the loops and the other axes determine has been dropped."""
    distances = touched.reverse().apply_range(touched).deltas()
    axes = list(range(touched.dim(OUT)))
    for axis in [n for n in axes if n not in checked]:
        level = distances
        for other in axes:
            level = level if other == axis else level.fix_val(SET, other, isl.Val(0))
        if level.lower_bound_val(SET, axis, isl.Val(1)).is_empty():
            axes.remove(axis)
    return axes


def _axis(array: Array, source: int, touched: isl.Map, is_checked: bool) -> _Axis:
    declared = array.shape[source - array.expanded] if source >= array.expanded else None
    if is_checked and declared is not None:
        return _Axis(source, _not_negative(declared))
    along = touched.project_out(OUT, source + 1, array.rank - source - 1).project_out(OUT, 0, source)
    window = _window(along)
    if window and not (isinstance(declared, Const) and declared.value <= window[1]):
        return _Axis(source, const(window[1]), window[0])
    if declared is not None:
        return _Axis(source, _not_negative(declared))
    values = along.range()
    least = values.dim_min_val(0)
    offset = const(least.to_python()) if least.is_int() else _extreme("min", values.dim_min(0))
    return _Axis(source, _not_negative(_extreme("max", values.dim_max(0)) + 1 - offset), offset)


def _window(along: isl.Map) -> tuple[Expr, int] | None:
    """The offset and the length of a window of constant length that holds what each iteration touches.

    The least element touched is piecewise at the edges. One of its pieces, or a constant, usually serves
    throughout, and keeps subscripts linear.
    """
    spread = along.reverse().apply_range(along).deltas().dim_max_val(0)
    if not spread.is_int():
        return None
    length = spread.to_python() + 1
    slots = [Slot(n, ZERO.dtype) for n in range(along.dim(IN))]

    def from_origin(origin: isl.PwAff) -> tuple[Expr, int] | None:
        offsets = along.apply_domain(isl.Map.from_pw_aff(origin)).deltas()
        least, most = offsets.dim_min_val(0), offsets.dim_max_val(0)
        if not (least.is_int() and most.is_int()) or most.to_python() - least.to_python() >= 2 * length:
            return None
        return value_expr(origin, slots) + least.to_python(), most.to_python() - least.to_python() + 1

    along = along.reset_tuple_id(OUT)
    constant = from_origin(isl.PwAff.zero_on_domain(isl.LocalSpace.from_space(along.get_space().domain())))
    if constant and (constant[1] == length or not slots):
        return constant
    least = as_function(extreme(along, greatest=False)).get_pw_aff(0)
    windows = [constant, *(from_origin(isl.PwAff.from_aff(aff)) for _, aff in least.get_pieces())]
    return min(filter(None, windows), key=lambda w: w[1], default=(value_expr(least, slots), length))


def _extreme(name: str, bound: isl.PwAff) -> Expr:
    """The least or greatest of the pieces of a bound, which is a bound for all sizes.

    It has none if `specialize` has left nothing to run.
    """
    pieces = [value_expr(isl.PwAff.from_aff(aff)) for _, aff in bound.coalesce().get_pieces()]
    return reduce(lambda left, right: op(name, left, right), pieces or [ZERO])


def _not_negative(extent: Expr) -> Expr:
    return simplify(op("max", simplify(extent), ZERO))


def _iterates_over(node: Stmt, buffer: _Buffer) -> bool:
    """Whether the node uses the buffer only inside loops whose iterations each have their own."""
    if isinstance(node, For):
        return node.level <= len(buffer.loops)
    name = buffer.array.name
    users = [inner for block in inner_blocks(node) for inner in block if name in inner.arrays]
    is_tested = isinstance(node, If) and name in arrays_in((If(node.condition, ()),))
    return bool(users) and not is_tested and all(_iterates_over(user, buffer) for user in users)


def _all_allocated(block: Block, buffers: Sequence[_Buffer]) -> Block:
    """As `_allocated` does for each in turn, but the nodes are rebuilt only once."""
    users: dict[str, list[int]] = defaultdict(list)
    for n, node in enumerate(block):
        for name in node.arrays:
            users[name].append(n)
    inside: dict[int, list[_Buffer]] = defaultdict(list)
    spans = []
    for buffer in buffers:
        places = users[buffer.array.name]
        descends = {_iterates_over(block[n], buffer) for n in places}
        if descends == {False}:
            spans.append((buffer.array, places[0], places[-1]))
        elif descends == {True}:
            for n in places:
                inside[n].append(buffer)
        elif descends:
            return reduce(_allocated, buffers, block)
    nodes = list(block)
    for n, own in inside.items():
        nodes[n] = map_blocks(block[n], partial(_all_allocated, buffers=own))
    return in_scopes(nodes, spans)


def _allocated(block: Block, buffer: _Buffer) -> Block:
    """Put an Allocate round each run of nodes that uses the buffer in one iteration of its loops.

    isl may have cut a loop in pieces, and dropped the loop from a piece that has one iteration.
    """
    name = buffer.array.name

    def runs() -> Iterator[Stmt]:
        for descend, group in groupby(block, lambda n: name in n.arrays and _iterates_over(n, buffer)):
            run = tuple(group)
            users = [n for n, node in enumerate(run) if name in node.arrays]
            if descend or (len(users) == 1 and isinstance(run[users[0]], Allocate)):
                yield from (map_blocks(node, lambda inner: _allocated(inner, buffer)) for node in run)
            elif users:
                first, last = users[0], users[-1] + 1
                yield from (*run[:first], Allocate(buffer.array, run[first:last]), *run[last:])
            else:
                yield from run

    users = [node for node in block if name in node.arrays]
    if len(users) == 1 and isinstance(only := users[0], Allocate):
        return tuple(replace(only, body=_allocated(only.body, buffer)) if n is only else n for n in block)
    return tuple(runs()) if users else block
