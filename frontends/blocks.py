"""Structured code (assignments, loops, branches), and how it flattens into guarded statements."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import islpy as isl

from polyopt.errors import Location
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    Load,
    Op,
    Select,
    all_of,
    any_of,
    const,
    loads,
    negation,
    precondition,
    rewrite,
    select,
    walk,
)
from polyopt.model.polyhedra.affine import SET, Scope, isl_name
from polyopt.model.statement import OPERANDS, Control, ControlKind, Statement
from polyopt.model.tree import Leaf, Loop, Node, sequence

LONG_CHAIN = 16  # branches; liveness analysis follows the flags of no more


@dataclass(frozen=True)
class Region:
    """The values that the enclosing loops' variables take at some place in the code."""

    iterators: tuple[str, ...]
    points: isl.Set
    residues: int = 0  # how many values of remainders `else` has ruled out, with no division for each

    @cached_property
    def scope(self) -> Scope:
        return Scope("", self.iterators)

    def extended(self, names: Sequence[str]) -> Region:
        """With further variables, which take any value."""
        points = self.points.add_dims(SET, len(names))
        for position, name in enumerate(names, len(self.iterators)):
            points = points.set_dim_name(SET, position, isl_name(name))
        return Region((*self.iterators, *names), points, self.residues)

    def without(self, name: str) -> Region:
        """Without a variable that limits none of the others."""
        points = self.points.project_out(SET, self.iterators.index(name), 1)
        return Region(tuple(each for each in self.iterators if each != name), points, self.residues)

    def where(self, condition: Expr) -> Region:
        """The part in which an affine condition holds."""
        points = self.points
        for conjunct in conjuncts(condition):
            points = points.intersect(self.scope.where(conjunct))
        return replace(self, points=points.coalesce())


@dataclass(frozen=True)
class Assign:
    name: str
    region: Region
    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    location: Location | None
    aliases: tuple[str, ...] = ()
    control: Control | None = None
    pinned: bool = False

    @property
    def reads(self) -> list[Load]:
        return loads(*self.values, *(index for target in self.targets for index in target.indices))


@dataclass(frozen=True)
class For:
    """A loop. One with a `header` may be left early, or has the one iteration of a `let`."""

    name: str
    descending: bool
    bounds: Expr  # the condition on its variable
    header: Assign | None = None
    body: list[Block] = field(default_factory=list)
    locals: set[str] = field(default_factory=set)  # the temporaries that begin their lives inside it


@dataclass(frozen=True)
class If:
    """The condition is `affine and data`. The regions of the statements inside already reflect `affine`."""

    region: Region
    affine: Expr
    data: Expr
    location: Location | None
    then: list[Block] = field(default_factory=list)
    otherwise: list[Block] = field(default_factory=list)


Block = Assign | For | If


def header(
    name: str, region: Region, values: Sequence[Expr], location: Location | None, control: Control
) -> Assign:
    targets = tuple(Load(OPERANDS, (const(n),), value.dtype) for n, value in enumerate(values))
    return Assign(name, region, targets, tuple(values), location, control=control, pinned=True)


def both(first: Expr, second: Expr) -> Expr:
    """`first and second`, which evaluates `second` only if need be."""
    if _needs_protection(second, first):
        return select(first, second, FALSE)
    return all_of(first, rewrite(second, _eager))


def either(first: Expr, second: Expr) -> Expr:
    """`first or second`, which evaluates `second` only if need be."""
    if _needs_protection(second, first):
        return select(first, TRUE, second)
    return any_of(first, rewrite(second, _eager))


def _eager(node: Expr) -> Expr:
    match node:
        case Select(first, second, Const(False)) if node.dtype is BOOL:
            return all_of(first, second)
        case Select(first, Const(True), second) if node.dtype is BOOL:
            return any_of(first, second)
    return node


def _needs_protection(later: Expr, earlier: Expr) -> bool:
    """Whether `later` may fault although `earlier` did not."""
    evaluated = set(_always_evaluated(earlier))
    return any(_may_fault(node) and node not in evaluated for node in walk(later))


def _always_evaluated(expr: Expr) -> Iterator[Expr]:
    yield expr
    for child in (expr.condition,) if isinstance(expr, Select) else expr.children:
        yield from _always_evaluated(child)


def _may_fault(node: Expr) -> bool:
    return precondition(node) != TRUE or (isinstance(node, Load) and bool(node.indices))


def conjuncts(condition: Expr) -> list[Expr]:
    """The terms of a conjunction, short-circuiting or not, from left to right."""
    match condition:
        case Op("and", (first, second)) | Select(first, second, Const(False)) if condition.dtype is BOOL:
            return conjuncts(first) + conjuncts(second)
    return [condition]


def opposite(condition: Expr) -> Expr:
    """The negation, as a conjunction if the condition is a disjunction."""
    match condition:
        case Op("or", (first, second)) | Select(first, Const(True), second) if condition.dtype is BOOL:
            return both(opposite(first), opposite(second))
    return negation(condition)


def assignments(blocks: list[Block]) -> Iterator[Assign]:
    for block in blocks:
        if isinstance(block, Assign):
            yield block
        elif isinstance(block, For):
            yield from assignments([block.header, *block.body] if block.header else block.body)
        else:
            yield from assignments(block.then + block.otherwise)


def merged(blocks: list[Block], arguments: Collection[str]) -> list[Block]:
    """The same code, with each branch on data that amounts to one assignment made into one."""
    return [_merged(block, arguments) for block in blocks if any(assignments([block]))]


def _merged(block: Block, arguments: Collection[str]) -> Block:
    if isinstance(block, Assign):
        return block
    if isinstance(block, For):
        return replace(block, body=merged(block.body, arguments))
    block = replace(block, then=merged(block.then, arguments), otherwise=merged(block.otherwise, arguments))
    if block.data == TRUE:
        return block
    return _as_selection([block]) or _with_joint_update(block, arguments)


def _as_selection(blocks: list[Block]) -> Assign | None:
    """`if c: x = a` `else: x = b` as `x = a if c else b`."""
    match blocks:
        case [Assign(pinned=False) as only]:
            return only
        case [If() as branch]:
            first, second = _as_selection(branch.then), _as_selection(branch.otherwise)
            if first and second and first.targets == second.targets:
                condition = both(branch.affine, branch.data)
                values = tuple(
                    select(condition, *pair) for pair in zip(first.values, second.values, strict=True)
                )
                aliases = (*first.aliases, second.name, *second.aliases)
                return replace(first, region=branch.region, values=values, aliases=aliases)
    return None


def _with_joint_update(branch: If, arguments: Collection[str]) -> If:
    """`if x > best: best = x; at = k` as one statement, which is how a reduction has to look."""
    steps = [block for block in branch.then if isinstance(block, Assign) and not block.pinned]
    if branch.otherwise or len(steps) < 2 or len(steps) < len(branch.then):
        return branch
    written: list[Load] = []
    for step in steps:
        if _may_overlap(step.reads, written, arguments):
            return branch
        written += step.targets
    if not _may_overlap(loads(branch.data), written, ()):
        return branch
    return replace(branch, then=[reduce(_joined, steps)])


def _may_overlap(reads: Sequence[Load], writes: Sequence[Load], arguments: Collection[str]) -> bool:
    """A caller may pass views of one array for any two `arguments` of one type."""
    return any(
        read.array == write.array
        or (read.array in arguments and write.array in arguments and read.dtype is write.dtype)
        for read in reads
        for write in writes
    )


def _joined(first: Assign, second: Assign) -> Assign:
    targets, values = first.targets + second.targets, first.values + second.values
    aliases = (*first.aliases, second.name, *second.aliases)
    return replace(first, targets=targets, values=values, aliases=aliases)


class Flattener:
    """Turns blocks into `statements` and their order. `new_flag` gives the scalar that saves a condition."""

    def __init__(self, new_flag: Callable[[str], Load], arguments: Collection[str]) -> None:
        self._arguments = arguments
        self._new_flag = new_flag
        self._flags: list[str] = []
        self.statements: dict[str, Statement] = {}

    def order(self, blocks: list[Block], guard: Expr = TRUE, keeps_branches: bool = False) -> Node:
        """Branches stay as they are in the body of a header, outside its affine loops."""
        nodes = []
        for block in blocks:
            if isinstance(block, Assign):
                nodes += self._statement(block, guard)
            elif isinstance(block, For):
                nodes += self._loop(block, guard)
            elif keeps_branches:
                nodes += self._kept_branch(block)
            else:
                nodes += self._branch(block, guard)
        return sequence(nodes)

    def _statement(self, step: Assign, guard: Expr) -> list[Node]:
        if step.region.points.is_empty():
            return []
        iterators = step.region.iterators
        points = step.region.points.set_tuple_name(isl_name(step.name))
        domain = Scope(step.name, iterators).universe().intersect(points)
        details = step.location, step.aliases, step.pinned, None, step.control
        self.statements[step.name] = Statement(
            step.name, iterators, domain, step.targets, step.values, guard, None, *details
        )
        return [Leaf(step.name)]

    def _loop(self, loop: For, guard: Expr) -> list[Node]:
        head = self._statement(loop.header, guard) if loop.header else []
        earlier = len(self._flags)
        body = self.order(loop.body, TRUE, True) if loop.header else self.order(loop.body, guard)
        details = {"descending": loop.descending, "locals": frozenset({*loop.locals, *self._flags[earlier:]})}
        return head + self._around(body, loop.name, loop.header, **details)

    def _around(self, body: Node, name: str, head: Assign | None, **details: Any) -> list[Node]:
        positions = {each: self.statements[each].position_in(name) for each in body.statements}
        return [Loop(name, positions, body, header=head.name if head else "", **details)] if positions else []

    def _flag(self, name: str) -> Load:
        self._flags.append((flag := self._new_flag(name)).array)
        return flag

    def _test_name(self, branch: If) -> str:
        name = f"{next(assignments([branch])).name}_if"
        while name in self.statements:
            name += "_if"
        return name

    def _kept_branch(self, branch: If) -> list[Node]:
        facts = branch.affine, negation(branch.affine) if branch.data == TRUE else TRUE
        control, condition = Control(ControlKind.BRANCH, facts=facts), both(branch.affine, branch.data)
        head = header(self._test_name(branch), branch.region, [condition], branch.location, control)
        nodes = self._statement(head, TRUE)
        for side, blocks in enumerate((branch.then, branch.otherwise)):
            nodes += self._around(self.order(blocks, TRUE, True), control.loop_name(side), head)
        return nodes

    def _branch(self, branch: If, guard: Expr, in_long_chain: bool = False) -> list[Node]:
        if branch.data == TRUE:
            return [self.order(branch.then + branch.otherwise, guard)]
        nodes: list[Node] = []
        link = _next_link(branch)
        in_long_chain = in_long_chain or _links(branch) > LONG_CHAIN
        data, taken = branch.data, both(guard, branch.data)
        not_taken: Expr | None = None
        if _must_be_saved(branch, self._arguments):
            data = flag = self._flag("taken")
            name = self._test_name(branch)
            save = Assign(name, branch.region.where(branch.affine), (flag,), (taken,), branch.location)
            if in_long_chain and link and branch.affine == TRUE:
                # Otherwise each branch would test the flags of all those before it.
                not_taken = passed_by = self._flag("passed")
                passed = both(guard, negation(branch.data))
                save = replace(save, targets=(flag, passed_by), values=(taken, passed))
            nodes += self._statement(save, TRUE)
            taken = flag
        not_taken = not_taken or both(guard, negation(select(branch.affine, data, FALSE)))
        nodes.append(self.order(branch.then, taken))
        if link:
            return nodes + self._branch(link, not_taken, in_long_chain)
        return [*nodes, self.order(branch.otherwise, not_taken)]


def _next_link(branch: If) -> If | None:
    """The `elif` that follows a branch."""
    match branch.otherwise:
        case [If() as link]:
            return link
    return None


def _links(branch: If | None) -> int:
    count = 0
    while branch:
        count, branch = count + 1, _next_link(branch)
    return count


def _must_be_saved(branch: If, arguments: Collection[str]) -> bool:
    """Whether the condition would be evaluated by several statements, or again after it has changed."""
    steps = list(assignments([branch]))
    if len(steps) != 1:
        return bool(steps)
    repeats = len(steps[0].region.iterators) > len(branch.region.iterators)
    return repeats and _may_overlap(loads(branch.data), steps[0].targets, arguments)
