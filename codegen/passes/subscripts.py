"""Tests neighbouring subscripts that depend on data all at once, and loads neighbouring elements together.

    t[checked(k)] + t[checked(k + 1)]      ->      t[k] + t[k + 1] if 0 <= k < n - 1 else (as it was)

The usual case then has no tests for negative indices or for overflow, and its addresses share their parts.
A vector of subscripts `i + shift` is tested at its ends, and is then a plain load or store.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import depends_on_data
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    ONE,
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    any_of,
    cast,
    const,
    may_fault,
    op,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.linear import Linear, linear
from polyopt.model.program import Array

MOST_NODES = 600  # of an expression that is written twice
MOST_OFFSET = 64
MOST_STATEMENTS = 16  # that are searched for the other half of a pair


def group_subscripts(function: ir.Function, backend: Backend) -> ir.Block:
    def in_sides(node: Expr) -> Expr:
        if type(node) is not Select:
            return node
        return Select(node.condition, *(_grouped(side, function.arrays) for side in node.children[1:]))

    def rule(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.If) and ir.is_masked(node) and may_fault(node.condition):
            grouped = _grouped(rewrite(node.condition, in_sides), function.arrays)
            return (replace(node, condition=_sparing_idle_lanes(grouped)),)
        if not isinstance(node, ir.Assign) or not any(
            isinstance(n, Checked) for n in walk(*node.values, *node.targets)
        ):
            return (node,)
        values = tuple(_grouped(rewrite(value, in_sides), function.arrays) for value in node.values)
        usual = replace(node, values=values)
        indices = (index for target in node.targets for index in target.children if index.lanes > 1)
        runs = {
            i: run for i in indices if isinstance(i, Checked) and i.extent.lanes == 1 and (run := _as_run(i))
        }
        if not runs:
            return (usual,)
        plain = {index: run[0] for index, run in runs.items()}
        stores = replace(usual, targets=tuple(replace_nodes(target, plain) for target in node.targets))
        return (ir.If(any_of(*(test for run in runs.values() for test in run[1:])), (node,), (stores,)),)

    def in_block(block: ir.Block) -> ir.Block:
        inner = tuple(ir.map_blocks(node, in_block) for node in block)
        return _with_records_loaded(inner, function, numbers)

    if not any(isinstance(node, Checked) for node in walk(*ir.expressions(function.body))):
        return function.body
    numbers = count()
    return in_block(ir.rewrite_nodes(function.body, rule))


def _with_records_loaded(block: ir.Block, function: ir.Function, numbers: Iterator[int]) -> ir.Block:
    """Pairs such as `p[k, 0]` and `p[k, 1]`, in any statements, are loaded by the first that needs one."""
    result, before = list(block), dict[int, list[ir.Assign]]()
    for start in range(len(block)):
        stop, written = start, set[object]()
        while (
            stop < len(block)
            and isinstance(node := result[stop], ir.Assign)
            and stop - start < MOST_STATEMENTS
        ):
            written |= {target.array if isinstance(target, Load) else target for target in node.targets}
            stop += 1
        first = result[start]
        if not isinstance(first, ir.Assign) or first.targets[0].lanes == 1 or function.may_overlap:
            continue
        values = [
            value for node in result[start:stop] if isinstance(node, ir.Assign) for value in node.values
        ]
        own, registers = set(_certain(first.values)), dict[Expr, Expr]()
        loading = []
        for pair in _pairs(_certain(values), function.arrays):
            read = {node.array if isinstance(node, Load) else node for node in walk(pair[0])}
            if not own.isdisjoint(pair) and written.isdisjoint(read):
                name = f"{pair[0].array}$pair{next(numbers)}"
                halves = tuple(ir.Register(f"{name}.{n}", pair[0].dtype, pair[0].lanes) for n in (0, 1))
                loading.append(ir.Assign(halves, _halves(pair[0]), location=first.location))
                registers |= zip(pair, halves, strict=True)
        if loading:
            change = partial(_with_loads_replaced, replacements=registers)
            result[start:stop] = [
                replace(node, values=tuple(map(change, node.values))) if isinstance(node, ir.Assign) else node
                for node in result[start:stop]
            ]
            before[start] = loading
    return tuple(new for n, node in enumerate(result) for new in (*before.get(n, ()), node))


def _certain(roots: Iterable[Expr]) -> list[Expr]:
    """The loads that are always evaluated, but for those that are grouped already."""
    return [
        node
        for node in ir.always_evaluated(r for r in roots if not _has_fallback(r))
        if isinstance(node, Load)
    ]


def _has_fallback(root: Expr) -> bool:
    return any(isinstance(node, ir.Fallback) for node in walk(root))


def _grouped(root: Expr, arrays: Mapping[str, Array]) -> Expr:
    if root.size > MOST_NODES:
        return root
    groups: dict[tuple[Expr, Expr], dict[Checked, int]] = defaultdict(dict)
    outside: list[Expr] = []
    plain: dict[Expr, Expr] = {}
    for node in ir.always_evaluated([root]):
        if not isinstance(node, Checked) or node.extent.lanes > 1:
            continue
        if found := _as_run(node):
            plain[node], *tests = found
            outside += tests
            continue
        index = node.index
        base, offset = _split(index.value if isinstance(index, Cast) and widens(index) else index)
        if abs(offset) <= MOST_OFFSET and not may_fault(base, node.extent):
            groups[base, node.extent][node] = offset
    for (base, extent), offsets in groups.items():
        low, high = min(offsets.values()), max(offsets.values())
        if low < high:
            first = cast(base + low, INDEX)
            if base.dtype is not INDEX:  # no neighbour may wrap round
                extent = op("min", extent, const(base.dtype.highest + 1))
            room = op("max", extent - (high - low), ZERO)
            outside.append(_is_outside(first, room))
            plain |= {node: ir.Bounded(first, room) + (offset - low) for node, offset in offsets.items()}
    if not plain:
        return root
    return ir.Fallback(any_of(*outside), root, _in_pairs(replace_nodes(root, plain), arrays))


def _sparing_idle_lanes(root: Expr) -> Expr:
    """At the end of a row, the lanes that are off may be outside. Those that are on can still be a run."""
    if not isinstance(root, ir.Fallback):
        return root
    subscripts = [node for node in ir.always_evaluated([root.then]) if isinstance(node, Checked)]
    runs = [(node, run[0]) for node in subscripts if (run := _as_run(node)) and len(run) == 2]
    if len(runs) < len(subscripts) or any(node.extent.lanes > 1 for node in subscripts):
        return root
    outside = any_of(*(_is_outside(run, op("max", node.extent, ZERO)) for node, run in runs))
    return ir.Fallback(root.condition, ir.Fallback(outside, root.then, root.otherwise), root.otherwise)


def _is_outside(index: Expr, extent: Expr) -> Expr:
    return op("ge", Cast(index, DType.UINT64), Cast(extent, DType.UINT64))


def _as_run(node: Checked) -> tuple[Expr, ...] | None:
    """For `i + shift` or `(i + shift) % n` in a vector: evenly spaced lanes, and when it is not those."""
    index, extent, modulus = node.index, node.extent, None
    if isinstance(index, Op) and index.name == "mod" and index.args[1].lanes == 1:
        index, modulus = index.args
    form, lanes = _sum(index), ir.Lanes(index.lanes)
    step, rest = form.terms.get(lanes, 0), form.without(lanes)
    # With one term that may be huge, a sum that is small has not overflowed on the way.
    data = [factor for term, factor in rest.terms.items() if depends_on_data(term) or may_fault(term)]
    if not 0 < abs(step) <= MOST_OFFSET or data not in ([], [1], [-1]) or rest.expr().lanes > 1:
        return None
    low, span = min(step, 0) * (lanes.count - 1), abs(step) * (lanes.count - 1)
    first, tests = rest.expr() + low, []
    if modulus:
        tests.append(_is_outside(first + 2**61, const(2**62)))
        first, extent = first % op("max", modulus, ONE), op("min", extent, modulus)
    room = op("max", extent, const(span)) - span
    return ir.Opaque(first, INDEX) + (lanes * step - low), _is_outside(first, room), *tests


def _sum(index: Expr) -> Linear:
    """The linear form of a vector, without the tests for overflow."""
    match index.plain if isinstance(index, Raising) else index:
        case Op("add" | "sub" as name, (left, right)) if index.lanes > 1:
            one, other = _sum(left), _sum(right)
            if one.terms.keys().isdisjoint(other.terms):  # so that none cancel
                return one + other if name == "add" else one - other
    return Linear({index: 1}) if depends_on_data(index) or may_fault(index) else linear(index)


def widens(node: Cast) -> bool:
    return node.value.dtype.is_integer and node.value.dtype.itemsize < INDEX.itemsize


def _split(index: Expr) -> tuple[Expr, int]:
    """As a base and a constant."""
    match index.plain if isinstance(index, Raising) else index:
        case Op("add" | "sub" as name, (rest, Const(number))) | Op("add" as name, (Const(number), rest)):
            base, offset = _split(rest)
            return base, offset + (number if name == "add" else -number)
    return index, 0


def _in_pairs(root: Expr, arrays: Mapping[str, Array]) -> Expr:
    pairs = _pairs(ir.always_evaluated([root]), arrays)
    return _with_loads_replaced(
        root, {e: half for pair in pairs for e, half in zip(pair, _halves(pair[0]), strict=True)}
    )


def _with_loads_replaced(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """The load inside `Pairs` gives an address and not a value, so it stays."""
    kept: dict[Expr, Expr] = {node: node for node in walk(root) if isinstance(node, ir.Pairs)}
    return replace_nodes(root, {**replacements, **kept})


def _pairs(nodes: Iterable[Expr], arrays: Mapping[str, Array]) -> Iterator[tuple[Load, Load]]:
    """Gathers of adjacent elements. A lane takes as long to load two of those as one."""
    lines: dict[object, dict[int, Load]] = defaultdict(dict)
    for node in nodes:
        if isinstance(node, Load) and node.lanes & (node.lanes - 1) == 0 and ir.is_bounded(node):
            axis = arrays[node.array].contiguous_axis
            if axis is not None:
                form, others = linear(node.indices[axis]), node.indices[:axis] + node.indices[axis + 1 :]
                lines[node.array, others, frozenset(form.terms.items())][form.constant] = node
    for line in lines.values():
        for place in sorted(line):
            if place in line and place + 1 in line:
                yield line[place], line.pop(place + 1)


def _halves(first: Load) -> tuple[Expr, ...]:
    return tuple(ir.Shuffle((ir.Pairs(first),), tuple(range(n, n + first.lanes))) for n in (0, first.lanes))
