"""Lays vectors along the members of structs, where neighbouring members get the same arithmetic.

    vector i:  v[2 * i] *= s;  v[2 * i + 1] *= s      ->      vector j < 2 * n:  v[j] *= s

That needs no shuffles. If only some members are stored, vectors as long as a cache line store them under a
mask; where those do not fit, each struct gets a short vector of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import are_disjoint, guarded, is_affine, trip_count, with_values
from polyopt.codegen.passes.stencil_rows import LINE_BYTES
from polyopt.model.expr import (
    ZERO,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    const,
    loads,
    may_fault,
    op,
    replace_nodes,
    rewrite,
    substitute,
    walk,
)
from polyopt.model.linear import constant_value, linear, simplify
from polyopt.model.operators import OPERATORS
from polyopt.model.tree import LoopKind

_MEMBER = Var("$member")
_LEAST_BYTES = 16  # of a short vector; with fewer, long vectors pay for their shuffles
_MOST_COST = 4  # of the arithmetic on one member, for the same reason
_UNROLLED = 4
_MOST_LANES = 16


def vectorize_member_runs(function: ir.Function, backend: Backend) -> ir.Block:
    members = {name for name, array in function.program.arrays.items() if array.offset is not None}

    def rule(node: ir.Stmt) -> ir.Block:
        if not (isinstance(node, ir.For) and node.kind is LoopKind.VECTOR and node.step == 1):
            return (node,)
        runs = [] if node.partials else _runs(node, members)
        if runs and node.independent and all(_is_whole(run, count, node.variable) for run, count in runs):
            return _as_one_run(node, runs, backend) or (node,)
        if len(runs) == 1 and backend.vector_bytes == LINE_BYTES and (lines := _line_by_line(node, *runs[0])):
            return lines
        is_short = all(count * run.targets[0].dtype.itemsize >= _LEAST_BYTES for run, count in runs)
        is_light = all(_cost(run.values[0]) <= _MOST_COST for run, _ in runs)
        return _struct_by_struct(node, runs, backend) if runs and is_short and is_light else (node,)

    return ir.rewrite_nodes(function.body, rule) if members else function.body


def _runs(loop: ir.For, members: set[str]) -> list[tuple[ir.Assign, int]]:
    """The body as statements on `_MEMBER`, each with the number of members that it stands for; or none."""
    found: list[list[ir.Assign]] = []
    for node in _unrolled(loop.body):
        if not (isinstance(node, ir.Assign) and len(node.targets) == 1):
            return []
        (target,) = node.targets
        if not (isinstance(target, Load) and target.array in members):
            return []
        if found and _general([*found[-1], node]):
            found[-1].append(node)
        else:
            found.append([node])
    general = [(_general(run), len(run)) for run in found]
    return [(each, count) for each, count in general if each] if all(len(run) > 1 for run in found) else []


def _unrolled(block: ir.Block) -> list[ir.Stmt]:
    """Without its hints, and with a loop over an array in the struct written out."""
    found: list[ir.Stmt] = []
    for node in block:
        if isinstance(node, ir.For) and node.kind is LoopKind.UNROLLED:
            start, stop = constant_value(node.start), constant_value(node.stop)
            if start is not None and stop is not None:
                copies = (
                    with_values(node.body, {node.variable: const(n)}) for n in range(start, stop, node.step)
                )
                found += (each for copy in copies for each in _unrolled(copy))
                continue
        found += [] if isinstance(node, ir.Prefetch) else [node]
    return found


def _general(run: Sequence[ir.Assign]) -> ir.Assign | None:
    """One statement for them all, if they differ only by a step from member to member and are independent."""
    for number, later in enumerate(run):
        for stored in (each.targets[0] for each in run[:number]):
            assert isinstance(stored, Load)
            rivals = (each for each in loads(*later.values) if each.array == stored.array)
            if not all(are_disjoint(stored, each) for each in rivals):
                return None
    target, value = (_merged([getattr(each, side)[0] for each in run]) for side in ("targets", "values"))
    if target is None or value is None or _MEMBER.name not in target.variables:
        return None
    return replace(run[0], targets=(target,), values=(value,), reduction=None)


def _merged(exprs: Sequence[Expr]) -> Expr | None:
    first = exprs[0]
    if all(each == first for each in exprs):
        return first if all(map(is_affine, loads(first))) else None
    if isinstance(first, Load):
        is_run = (
            is_affine(first)
            and all(
                isinstance(each, Load)
                and (each.array, each.indices[:-1]) == (first.array, first.indices[:-1])
                and constant_value(each.indices[-1] - first.indices[-1]) == number
                for number, each in enumerate(exprs)
            )
            if first.indices
            else False
        )
        return first.with_children((*first.indices[:-1], first.indices[-1] + _MEMBER)) if is_run else None
    count = len(first.children)
    if not count or any(len(each.children) != count for each in exprs):
        return None
    if any([c.dtype for c in each.children] != [c.dtype for c in first.children] for each in exprs):
        return None
    if any(type(each) is not type(first) or each.with_children(first.children) != first for each in exprs):
        return None
    children = [_merged([each.children[n] for each in exprs]) for n in range(count)]
    return None if None in children else first.with_children(tuple(filter(None, children)))


def _cost(value: Expr) -> int:
    subscripts = set(walk(*(index for element in loads(value) for index in element.indices)))
    operators = (node for node in walk(value) if isinstance(node, Op) and node not in subscripts)
    return sum(OPERATORS[node.name].cost if node.name in OPERATORS else 1 for node in operators)


def _is_whole(run: ir.Assign, count: int, variable: str) -> bool:
    """Whether the members of one iteration end where those of the next begin, in every array."""

    def without_steps(node: Expr) -> Expr:
        if not (isinstance(node, Load) and node.indices):
            return node
        form = linear(node.indices[-1])
        is_even = form.coefficient(_MEMBER) == 1 and form.coefficient(Var(variable)) == count
        rest = form.without(_MEMBER).without(Var(variable)).expr()
        return node.with_children((*node.indices[:-1], rest)) if is_even else node

    left = (rewrite(each, without_steps).variables for each in (*run.targets, *run.values))
    return all(names.isdisjoint((variable, _MEMBER.name)) for names in left)


def _as_one_run(loop: ir.For, runs: Sequence[tuple[ir.Assign, int]], backend: Backend) -> ir.Block:
    statements = tuple(run for run, _ in runs)
    targets = {target for run in statements for target in run.targets if isinstance(target, Load)}
    written = {target.array for target in targets}
    used = {each for each in loads(*ir.expressions(statements)) if each.array in written}
    if len({count for _, count in runs}) > 1 or len(used) > len(written):
        return ()
    count, place = runs[0][1], Var(f"{loop.variable}$member")
    body = with_values(statements, {loop.variable: ZERO, _MEMBER.name: place})
    start, stop = (simplify(end * count) for end in (loop.start, loop.stop))
    width = 2 * backend.vector_bytes // max(each.dtype.itemsize for each in loads(*ir.expressions(body)))
    return (
        replace(
            loop,
            variable=place.name,
            start=start,
            stop=stop,
            body=body,
            width=width,
            window=None,
            prefetches=(),
        ),
    )


def _line_by_line(loop: ir.For, run: ir.Assign, count: int) -> ir.Block:
    """For structs that divide a line. Between the ends, every load and store of the target's is aligned."""
    (target,), (value,) = run.targets, run.values
    assert isinstance(target, Load)
    lanes, size = (
        LINE_BYTES // target.dtype.itemsize,
        linear(target.indices[-1]).coefficient(Var(loop.variable)) or 0,
    )
    own = [each for each in loads(value) if each.array == target.array]
    ahead = {each: constant_value(each.indices[-1] - target.indices[-1]) for each in own}
    fits = count < size <= lanes <= _MOST_LANES and lanes % size == 0 and _is_whole(run, size, loop.variable)
    if not (fits and loop.independent) or may_fault(value) or _cost(value) > _MOST_COST:
        return ()
    if any(
        n is None or not 0 <= n < size or each.indices[:-1] != target.indices[:-1]
        for each, n in ahead.items()
    ):
        return ()
    first, line, lane = Var(f"{loop.variable}$first"), Var(f"{loop.variable}$line"), ir.Lanes(lanes)
    start, stop = (simplify(end * size) for end in (loop.start, loop.stop))

    def at(expr: Expr, place: Expr) -> Expr:
        return rewrite(substitute(expr, {loop.variable: ZERO, _MEMBER.name: place}), _tidied)

    is_member = op("lt", op("and", first + lane, const(size - 1)), const(count))
    is_inside = all_of(is_member, op("ge", line + lane, start), op("lt", line + lane, stop))
    edge = ir.If(
        is_inside, (replace(run, targets=(at(target, line + lane),), values=(at(value, line + lane),)),)
    )
    # Each line is loaded once, an iteration early: a second load would wait for the store before it.
    here, following, result = (
        ir.Register(f"{target.array}${name}", target.dtype, lanes) for name in ("line", "next", "new")
    )
    shifted = {
        at(each, line + lane): ir.Slide((here, following), tuple(range(n, n + lanes))) if n else here
        for each, n in ahead.items()
    }
    whole = (
        ir.Assign((following,), (at(target, line + lanes + lane),)),
        ir.Assign((result,), (replace_nodes(at(value, line + lane), shifted),)),
        ir.If(
            is_member,
            (replace(run, targets=(at(target, line + lane),), values=(result,)),),
            hint=ir.Hint.ERRATIC,
        ),
        ir.Assign((here,), (following,)),
    )
    twice = (*whole, *with_values(whole, {line.name: line + lanes}))
    last = first + op("max", stop - size - lanes - first, ZERO) // (2 * lanes) * (2 * lanes)
    body = (
        ir.For(line.name, first - lanes, first, lanes, (edge,)),
        ir.If(
            op("lt", first, last),
            (
                ir.Assign((here,), (at(target, first + lane),)),
                ir.For(line.name, first, last, 2 * lanes, twice),
            ),
        ),
        ir.For(line.name, last, stop, lanes, (edge,)),
    )
    skipped = -ir.Address(target.array, at(target, start).children) % LINE_BYTES // target.dtype.itemsize
    return guarded(
        op("lt", start, stop), (ir.For(first.name, start + skipped, start + skipped + 1, 1, body),)
    )


def _tidied(node: Expr) -> Expr:
    return node.with_children(tuple(map(simplify, node.indices))) if isinstance(node, Load) else node


def _struct_by_struct(loop: ir.For, runs: Sequence[tuple[ir.Assign, int]], backend: Backend) -> ir.Block:
    body: list[ir.Stmt] = []
    for run, count in runs:
        done = 0
        while done < count:
            lanes = min(
                1 << (count - done).bit_length() - 1, backend.vector_bytes // run.targets[0].dtype.itemsize
            )
            place = const(done) + ir.Lanes(lanes) if lanes > 1 else const(done)
            body += with_values((run,), {_MEMBER.name: place})
            done += lanes
    serial = replace(loop, kind=LoopKind.SERIAL, width=0, window=None, prefetches=(), body=tuple(body))
    middle = simplify(loop.start + trip_count(loop) // _UNROLLED * _UNROLLED)
    copies = (with_values(serial.body, {loop.variable: Var(loop.variable) + n}) for n in range(_UNROLLED))
    unrolled = replace(
        serial, stop=middle, step=_UNROLLED, body=tuple(node for copy in copies for node in copy)
    )
    return unrolled, replace(serial, start=middle)
