"""Says what each part of a transformed nest is for, from the structure of the program and its loops."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby
from typing import Protocol

import islpy as isl

from polyopt.codegen import ir
from polyopt.model import tree
from polyopt.model.expr import Const, loads
from polyopt.model.polyhedra.affine import IN
from polyopt.model.program import Program
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind, Node


@dataclass(frozen=True)
class Comment(ir.Assign):
    """A line of its own. It assigns nothing, so every walk over the IR passes it by."""

    text: str = ""


def remarks(loop: ir.For) -> str:
    """How a loop runs, for the end of its header."""
    kinds = {LoopKind.SERIAL: "", LoopKind.VECTOR: f"vector, {loop.width} lanes"}
    found = [kinds.get(loop.kind, loop.kind.value)]
    for partial in loop.partials:
        updates = (node for node in _assignments(loop.body) if node.statement in partial.statements)
        arrays = _listed(getattr(target, "array", "") for node in updates for target in node.targets)
        owner = "thread" if loop.kind is LoopKind.PARALLEL else "lane"
        found.append(f"partial {partial.reduction.name} of {arrays} per {owner}")
    found += (f"prefetch {array}, {distance} ahead" for array, distance in loop.prefetches)
    if loop.intrinsic is not None:
        found.append(f"tensorized: {getattr(loop.intrinsic, 'name', 'intrinsic')}")
    return "; ".join(filter(None, found))


class Described(Protocol):
    """A working program, and the tree that the function follows for it."""

    @property
    def program(self) -> Program: ...

    @property
    def order(self) -> Node: ...

    @property
    def copies(self) -> Collection[str]:
        """The statements that fill or empty a buffer."""

    @property
    def origins(self) -> Mapping[str, str]:
        """The source statement of each part of a partitioned one."""


def with_comments(function: ir.Function, nests: Iterable[Described]) -> ir.Function:
    """`nests` are the outermost one, and those in the bodies of statements."""
    parts: dict[frozenset[str], str] = {}
    paths: dict[str, tuple[Loop, ...]] = {}
    for nest in nests:
        program, copies = nest.program, nest.copies
        buffers = (statement for statement in program.statements if statement.name in copies)
        parts |= {frozenset({copy.name}): _purpose(program, copy, copies) for copy in buffers}
        parts |= _edges(program, nest.order, nest.origins)
        paths |= tree.paths(nest.order)

    def visit(block: ir.Block, said: frozenset[str]) -> Iterator[ir.Stmt]:
        above: list[str] = []
        for node in block:
            inside = ir.statements_in([node])
            texts = [text for names, text in parts.items() if inside and inside <= names and text not in said]
            if isinstance(node, ir.For) and inside and inside <= paths.keys():
                texts += filter(None, [_wavefront(node, paths[min(inside)]), _register_tile(node)])
            yield from (Comment((), (), text=text) for text in texts if text not in above)
            above, known = texts, said.union(texts)
            if isinstance(node, ir.If) and node.nest:  # the checked copy follows no schedule
                yield replace(node, then=tuple(visit(node.then, known)))
            else:
                yield ir.map_blocks(node, lambda inner: tuple(visit(inner, known)))  # noqa: B023

    return replace(function, body=tuple(visit(function.body, frozenset())))


def _assignments(block: ir.Block) -> list[ir.Assign]:
    return [node for node in ir.nodes(block) if isinstance(node, ir.Assign)]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _purpose(program: Program, copy: Statement, copies: Collection[str]) -> str:
    """In `program.arrays` a buffer comes after the arrays that it serves, which tells a load from a store."""
    written = [target.array for target in copy.targets]
    read = [load.array for load in loads(*copy.values)]
    sources = [name for name in read if name not in written and program.arrays[name].rank] or read
    target, source = _listed(written), _listed(name for name in sources if name not in written)
    writers = [
        other for other in program.statements if written[0] in other.arrays_written and other is not copy
    ]
    if written[0] in read:
        return f"Merge the partial results in {source} into {target}"
    if all(isinstance(value, Const) for value in copy.values) and writers:
        is_padding = any(other.name in copies for other in writers)
        return f"Fill the padding of {target}" if is_padding else f"Initialise {target}"
    if not read:
        return f"Compute {target} ahead of its use"
    age = list(program.arrays).index
    if age(written[0]) < max(map(age, read)):
        return f"Write {source} back to {target}"
    verb = "Pack" if all(other.name in copies for other in writers) else "Copy"
    return f"{verb} {source} into {target}"


def _edges(program: Program, order: Node, origins: Mapping[str, str]) -> Iterator[tuple[frozenset[str], str]]:
    """Where a loop is cut into pieces and only one grows with the sizes, the others are its edges."""

    def sources(node: Node) -> set[str]:
        return {origins.get(name, name) for name in node.statements}

    for body in (order, *(loop.body for loop, _ in tree.loops(order))):
        for _, run in groupby(tree.items(body), sources):
            pieces = [piece for piece in run if isinstance(piece, Loop)]
            long = [piece for piece in pieces if not _is_short(program, piece)] if pieces[1:] else []
            if len(long) == 1:
                for n, piece in enumerate(pieces):
                    end = "first" if n < pieces.index(long[0]) else "last"
                    text = (
                        f"Interior of {piece.name}"
                        if piece in long
                        else f"Edge: the {end} iterations of {piece.name}"
                    )
                    yield frozenset(piece.statements), text


def _is_short(program: Program, loop: Loop) -> bool:
    """Whether the loop's values lie within a constant distance of each other."""
    ranges = (program.domains[name].apply(isl.Map.from_pw_aff(at)) for name, at in loop.positions.items())
    distances = (isl.Map.from_domain_and_range(values, values).deltas() for values in ranges)
    return not any(each.dim_max_val(0).is_infty() for each in distances)


def _wavefront(node: ir.For, path: tuple[Loop, ...]) -> str | None:
    """A serial loop over a sum of iterators, round a loop whose iterations run together."""
    loop = next((each for each in path if each.name == node.variable), None)
    if loop is None or loop.kind is not LoopKind.SERIAL or not isinstance(loop.body, Loop):
        return None
    is_sum = all(
        sum(at.involves_dims(IN, n, 1) for n in range(at.dim(IN))) > 1 for at in loop.positions.values()
    )
    if is_sum and loop.body.kind in (LoopKind.PARALLEL, LoopKind.VECTOR):
        return f"Wavefront: for each {node.variable} in turn, the iterations of {loop.body.name} run together"
    return None


def _register_tile(node: ir.For) -> str | None:
    """Serial loops that accumulate into the same few elements, one for each point of the loops inside."""
    nest = [node]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], ir.For):
        nest.append(inner)
    tile = list(dropwhile(lambda loop: loop.kind is LoopKind.SERIAL, nest))
    is_small = all(loop.window for loop in tile)
    if (
        tile == nest
        or not is_small
        or {loop.kind for loop in tile} - {LoopKind.VECTOR} != {LoopKind.UNROLLED}
    ):
        return None
    targets = [target for update in _assignments(node.body) for target in update.targets]
    variables, axes = ({loop.variable for loop in loops} for loops in (nest, tile))
    if not targets or any(target.variables & variables != axes for target in targets):
        return None
    shape = " x ".join(str(loop.window[1] - loop.window[0] + 1) for loop in tile if loop.window)
    is_clipped = any(loop.start.variables or loop.stop.variables for loop in tile)
    arrays = _listed(getattr(target, "array", "") for target in targets)
    return f"Register tile: {shape} elements of {arrays}{', fewer at an edge' * is_clipped}"
