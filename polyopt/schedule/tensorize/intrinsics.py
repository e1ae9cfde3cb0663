"""Intrinsics, and the primitive that maps the tiles of a nest to one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import islpy as isl

from polyopt.codegen.passes.intrinsics import Operand, Tensorized
from polyopt.errors import Error, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import expand
from polyopt.model.analysis.reductions import with_reductions
from polyopt.model.budgets.lock import locked
from polyopt.model.expr import TRUE, ZERO, Load, may_fault
from polyopt.model.program import Program, Role
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.data.staging import Place, require_rewritable, united, users_of
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.loops.nesting import first_legal
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest
from polyopt.schedule.tensorize.dot_bodies import c_body, llvm_body
from polyopt.schedule.tensorize.dot_instructions import every_dot
from polyopt.schedule.tensorize.matching import Match, Matcher, Use
from polyopt.schedule.tensorize.register_tile import register_tile
from polyopt.schedule.tensorize.tiles import Box, boxes, only_point


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """A fixed-size program, and perhaps code that does the same. Make one with `intrinsic`."""

    program: Program
    symbol: str | None
    llvm: str | None = field(repr=False)
    c: str | None = field(repr=False)
    features: tuple[str, ...] = ()  # of which the target must have one, if there are any

    @property
    def name(self) -> str:
        """What scripts call it: the symbol, or else the program's name."""
        return self.symbol or self.program.name

    @cached_property
    def nest(self) -> Nest:
        working = expand(with_reductions(self.program))
        return Nest(working, working.order)

    @cached_property
    def boxes(self) -> list[Box]:
        return boxes(self.nest, self.nest.order, ())

    def __reduce__(self) -> tuple[object, ...]:
        return Intrinsic, (self.program, self.symbol, self.llvm, self.c, self.features)


@locked
def intrinsic(
    program: Program, llvm: str | None = None, c: str | None = None, symbol: str | None = None
) -> Intrinsic:
    """Something for `tensorize` to map tiles to. `program`, whose loops have fixed extents, is its meaning.

    With no implementation it is compiled as a register tile. Otherwise `void symbol(...)` is defined by the
    `llvm` or `c` text, or else found in the process, and is trusted. For each of the program's arguments and
    then its outputs, it takes a pointer to the first element and an int64 stride, in elements, for each axis.
    """
    if not isinstance(program, Program):
        hint = ": call its .program(...) with example arguments" if hasattr(program, "py_func") else ""
        raise Error(f"an intrinsic's meaning must be a Program, not {type(program).__name__}{hint}")
    if not all(isinstance(text, str | None) for text in (llvm, c, symbol)):
        raise Error("an intrinsic's llvm, c and symbol must be strings")
    if symbol is None and (llvm or c):
        symbol = _only_function(llvm, c)
    if symbol is not None and not (symbol.isascii() and symbol.isidentifier()):
        raise Error(f"an intrinsic's symbol must be a C identifier, and {symbol!r} is not")
    result = Intrinsic(program, symbol, llvm, c)
    try:
        _check_meaning(result)
    except ScheduleError as error:
        raise ScheduleError(f"{program.name} cannot be an intrinsic: {error}") from None
    return result


def instruction(name: str) -> Intrinsic | None:
    """The dot-product instruction of this name, if there is one."""
    return _instruction(name) if name in every_dot() else None


@cache
def _instruction(name: str) -> Intrinsic:
    dot = every_dot()[name]
    return Intrinsic(dot.program, name, llvm_body(dot), c_body(dot), dot.instruction.features)


def _only_function(llvm: str | None, c: str | None) -> str:
    pattern = (
        r'\bdefine\b(?!\s+(?:internal|private)\b)[^@]*@"?(\w+)' if llvm else r"\bvoid\s+(\w+)\s*\([^;]*?\{"
    )
    names = re.findall(pattern, llvm or c or "")
    if len(names) != 1:
        raise Error(
            f"the intrinsic's text defines {', '.join(names) or 'no function'}; name one with symbol="
        )
    return str(names[0])


def _check_meaning(meaning: Intrinsic) -> None:
    if not meaning.program.statements:
        raise ScheduleError("it does nothing")
    for box in meaning.boxes:
        statement = box.statement
        if (
            statement.declared_accesses is not None
            or statement.guard != TRUE
            or may_fault(*statement.expressions)
        ):
            raise ScheduleError(f"{statement.name} must be a plain assignment with affine subscripts")
        if box.partial_loop() is not None:
            raise ScheduleError(f"the loops round {statement.name} must have fixed extents")


def tensorize(nest: Nest, loop: LoopRef, intrinsic: Intrinsic) -> Nest:
    """Replace the nest from `loop` inwards by an intrinsic, which it must match in every tile.

    The loops may be in any order that gives the same result, and each operand may be any block of an array.
    An intrinsic with an implementation is called; the printed nest keeps the loops, as its meaning. One
    without becomes a register tile. `tensorize("i", mma)`:

        for i in range(4):                        for k in range(16):  # tensorized: mma
            for j in range(8):            ->          for i in range(4):  # unrolled
                for k in range(16):                       for j in range(8):  # vector, 8 lanes
                    C[i, j] += A[i, k] * B[k, j]              C[i, j] += A[i, k] * B[k, j]
    """
    if not isinstance(intrinsic, Intrinsic):
        raise ScheduleError(
            f"the intrinsic must be made by po.intrinsic, not be a {type(intrinsic).__name__}"
        )
    if intrinsic.symbol and any(array.dtype.is_complex for array in intrinsic.nest.program.arrays.values()):
        raise ScheduleError("an intrinsic with an implementation cannot take complex arrays: use real ones")
    if intrinsic.features and not any(map(nest.target.has, intrinsic.features)):
        raise ScheduleError(
            f"{intrinsic.name} needs {' or '.join(intrinsic.features)}, which the target lacks; "
            "a schedule from auto is for one target, so ask it again"
        )
    found = find_loop(nest, loop)
    require_rewritable(nest, Place(nest, (found,)).statements)
    outer = nest.outer_loops(found)
    plain = _unmarked(found)
    nest = nest.with_node(found, plain)
    try:
        tiles = boxes(nest, plain, outer)
        match = Matcher(intrinsic.boxes, intrinsic.nest.program.arrays, tiles).match()
        if intrinsic.symbol is None:
            return _as_register_tile(nest, plain, tiles, Tensorized(intrinsic.name))
        _check_operands(nest, plain, match, intrinsic)
        _check_order(nest, plain, match, intrinsic)
        return _as_call(nest, plain, match, intrinsic)
    except ScheduleError as error:
        raise ScheduleError(
            f"the nest from {loop!r} inwards does not match {intrinsic.name}: {error}"
        ) from None


def _unmarked(node: Node) -> Node:
    if isinstance(node, Loop):
        return replace(node, kind=LoopKind.SERIAL, width=0, prefetches=(), body=_unmarked(node.body))
    return node if isinstance(node, Leaf) else tree.sequence(map(_unmarked, node.children))


def _as_register_tile(nest: Nest, old: Node, tiles: Sequence[Box], mark: Tensorized) -> Nest:
    """Where dependences forbid that arrangement, the loops stay as they are."""

    def marked(node: Node) -> Node:
        return tree.sequence(
            replace(n, intrinsic=mark) if isinstance(n, Loop) else n for n in tree.items(node)
        )

    return first_legal(nest, old, [marked(register_tile(nest, tiles)), marked(old)])


def _as_call(nest: Nest, top: Node, match: Match, intrinsic: Intrinsic) -> Nest:
    # A loop of one iteration leaves no trace in the generated code, so it cannot carry the mark.
    while not any(top in pairing.box.loops for pairing in match.pairings):
        if not isinstance(top, Loop):
            raise ScheduleError("its outer loops have a single iteration; name a loop that has several")
        top = top.body
    assert isinstance(top, Loop)
    depth, program = len(nest.outer_loops(top)), intrinsic.program
    names = [parameter.name for parameter in program.parameters if parameter.name in program.arrays]
    names += [name for name in program.results if name not in names]
    operands = tuple(_operand(nest, depth, name, match.uses_of(name), program) for name in names)
    mark = Tensorized(
        intrinsic.name, intrinsic.symbol, intrinsic.llvm, intrinsic.c, operands, bool(intrinsic.features)
    )
    return nest.with_node(top, replace(top, intrinsic=mark))


def _operand(nest: Nest, depth: int, name: str, uses: Sequence[Use], program: Program) -> Operand:
    """Any reference will do that moves along each axis of the operand on its own, if any reference does."""
    corners = [only_point(use.pairing.pattern.origin(use.wanted.indices).range()) or () for use in uses]
    steps = [[step or () for step in use.pairing.pattern.steps(use.wanted.indices)] for use in uses]
    axes = range(program.arrays[name].rank)
    moving = {a for a in axes if len({c[a] for c in corners}) > 1 or any(s[a] for row in steps for s in row)}
    for use, corner, row in zip(uses, corners, steps, strict=True):
        box = use.pairing.box
        probes = {
            axis: (nest.paths[box.statement.name].index(box.loops[number]) - depth, step[axis])
            for number, step in zip(use.pairing.loops, row, strict=True)
            for axis in axes
            if step[axis] and sum(map(bool, step)) == 1
        }
        if probes.keys() == moving:
            is_written = name in program.arrays_written
            return Operand(box.statement.name, use.path, corner, tuple(map(probes.get, axes)), is_written)
    raise ScheduleError(
        f"the strides of {name} are unknown, since the intrinsic has no loop along each of its axes"
    )


def _check_operands(nest: Nest, node: Node, match: Match, intrinsic: Intrinsic) -> None:
    """The implementation takes its operands to be apart, and leaves nothing in its temporaries."""
    meaning = intrinsic.nest.program
    footprints: dict[str, tuple[str, isl.Map]] = {}
    for name, array in meaning.arrays.items():
        uses = [use for use in match.uses_of(name) if isinstance(use.found, Load)]
        if array.role is Role.SCALAR or not uses:
            continue
        assert isinstance(uses[0].found, Load)
        actual = nest.program.arrays[uses[0].found.array]
        footprints[name] = actual.name, united(use.pairing.box.footprint(use.found.children) for use in uses)
        is_private = all(s.name in node.statements for s in users_of(nest.program.statements, actual.name))
        if array.role is Role.TEMPORARY and not (actual.role is Role.TEMPORARY and is_private):
            raise ScheduleError(
                f"{actual.name} is needed outside the nest, but the intrinsic keeps {name} to itself"
            )
    for name in sorted(meaning.arrays_written):
        actual_name, written = footprints[name]
        for other, (other_actual, elements) in footprints.items():
            if other != name and other_actual == actual_name and not written.is_disjoint(elements):
                raise ScheduleError(f"the operands {name} and {other} would overlap in {actual_name}")


def _check_order(nest: Nest, node: Node, match: Match, intrinsic: Intrinsic) -> None:
    """The tile's order of instances must be a legal one for the intrinsic's own program."""
    pairings = {pairing.box.statement.name: pairing for pairing in match.pairings}

    def translated(part: Node) -> Node:
        if isinstance(part, Leaf):
            return Leaf(pairings[part.statement].pattern.statement.name)
        if not isinstance(part, Loop):
            return tree.sequence(map(translated, part.children))
        positions = {}
        for pairing in (pairings[name] for name in part.statements):
            own = dict(
                zip((pairing.box.loops[n] for n in pairing.loops), pairing.pattern.offsets, strict=True)
            )
            statement = pairing.pattern.statement
            positions[statement.name] = own[part] if part in own else statement.scope.value(ZERO)
        return replace(part, positions=positions, body=translated(part.body))

    written = replace(intrinsic.nest, strict_fp=nest.strict_fp)
    if violation := find_violation(replace(written, order=translated(node)), written):
        raise ScheduleError(
            f"the intrinsic runs {violation.second.name} in an order that gives another result"
        )
