"""The loop IR of a statement that has a body."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from polyopt.codegen import ir
from polyopt.codegen.storage.allocation import with_temporaries
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.analysis.bounds import with_bounds_checks
from polyopt.model.body import AffinePart, Body, Controlled, Run, Scheduled, Step
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    COMPARISONS,
    TRUE,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Var,
    all_of,
    any_of,
    const,
    loads,
    may_fault,
    negation,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.program import Program, fresh_name
from polyopt.model.statement import Conditional, ControlKind, Hole, Statement
from polyopt.model.tree import Node

BuildLoops = Callable[[Program, Node, Mapping[str, Scheduled]], ir.Block]


class BodyBuilder:
    """`inner` has the schedules of the affine parts. Temporaries get names that `taken` lacks."""

    def __init__(self, build: BuildLoops, inner: Mapping[str, Scheduled], taken: Collection[str]) -> None:
        self._build_loops, self._inner, self._taken = build, inner, set(taken)
        self._in_body: set[str] = set()  # the names of its temporaries so far
        self._blocks: dict[Body, ir.Block] = {}  # isl may place a statement several times

    def run(self, run: Run, variables: Collection[str], depth: int) -> ir.Block:
        """The run's operands are already in terms of the `variables` of the `depth` loops round it."""
        if run.body not in self._blocks:
            self._in_body = set(_temporaries(run.body)).union(run.borrowed)
            self._blocks[run.body] = self._body(run.body)
        block = self._blocks[run.body]
        arrays = _fresh_names(block, self._taken, variables)
        binding = _Binding(arrays, dict(zip(run.borrowed, run.references, strict=False)), depth)
        values = dict(zip(run.parameters, run.values, strict=True))
        return binding.block(block, values, frozenset({*self._taken, *variables}))

    def fresh(self, wanted: str) -> str:
        """A name for another temporary."""
        self._taken.add(name := fresh_name(wanted, self._taken))
        return name

    def _build(self, program: Program, order: Node, inner: Mapping[str, Scheduled]) -> ir.Block:
        """Each affine part names its temporaries without regard to the others."""
        block = self._build_loops(program, order, inner)
        arrays = _fresh_names(block, self._in_body, self._taken)
        return (
            _Binding(arrays, {}, 0).block(block, {}, frozenset())
            if list(arrays) != list(arrays.values())
            else block
        )

    def _body(self, body: Body) -> ir.Block:
        return with_temporaries(
            tuple(node for step in body.steps for node in self._step(step)), body.temporaries
        )

    def _step(self, step: Step) -> ir.Block:
        if isinstance(step, Controlled):
            return tuple(self._controlled(step))
        if isinstance(step, Statement):
            if step.control:
                return (ir.Break(),)
            step = step.rewritten(partial(settled, step))
            return (ir.Assign(step.targets, step.values, step.name, step.reduction, step.location),)
        return self._part(step)

    def _controlled(self, step: Controlled) -> Iterator[ir.Stmt]:
        control, (first, *others) = step.header.control, step.header.values
        body, *otherwise = map(self._body, step.bodies)
        assert control
        if control.kind is ControlKind.LET:
            yield ir.Let(control.variable, first, body, step.header.name)
        elif control.kind is ControlKind.LOOP:
            stop = others[0] if others else None
            yield ir.While(control.variable, first, stop, control.step, body, statement=step.header.name)
        elif body[-1:] == (ir.Break(),):
            yield from (ir.If(first, body), *otherwise[0])
        else:
            yield ir.If(first, body, otherwise[0])

    def _part(self, part: AffinePart) -> ir.Block:
        if scheduled := self._inner.get(part.name):
            block = self._build(scheduled.program, scheduled.order, scheduled.inner)
        else:
            block = self._build(part.program, part.program.order, {})
        if part.test == TRUE:
            return block
        checked = with_bounds_checks(part.general)
        general = ir.rewrite_nodes(self._build(checked, checked.order, {}), self._without_overflow)
        return (ir.If(part.test, block, general, part.name),)

    def _without_overflow(self, node: ir.Stmt) -> Iterator[ir.Stmt]:
        """isl turns a test such as `i // 4 < k` or `i % 3 == 0` into bounds, which data can overflow."""
        if not isinstance(node, ir.For) or not (abs(node.step) > 1 or _has_product(node.start, node.stop)):
            yield node
            return
        start, stop = self.fresh(f"{node.variable}_start"), self.fresh(f"{node.variable}_stop")
        overshoot = const(node.step - (1 if node.step > 0 else -1))
        last = Raising("add", (_tested(node.stop), overshoot), INDEX)
        loop = replace(node, start=Var(start), stop=Var(stop) - overshoot)
        yield ir.Let(start, _tested(node.start), (ir.Let(stop, last, (loop,)),))


def _decided(node: ir.Stmt) -> ir.Block:
    """At a border, the loops' variables may be constants that settle a branch."""
    if not isinstance(node, ir.If) or not any(map(_compares_constants, walk(node.condition))):
        return (node,)
    if loads(node.condition) or may_fault(node.condition) or node.may_break:
        return (node,)
    condition = rewrite(node.condition, _folded)
    if isinstance(condition, Const):
        return node.then if condition.value else node.otherwise
    return (replace(node, condition=condition),)


def _compares_constants(node: Expr) -> bool:
    is_comparison = isinstance(node, Op) and node.name in COMPARISONS
    return is_comparison and all(isinstance(side, Const) and side.dtype is INDEX for side in node.children)


def _folded(node: Expr) -> Expr:
    match node:
        case Op("and", args) if node.dtype is BOOL:
            return all_of(*args)
        case Op("or", args) if node.dtype is BOOL:
            return any_of(*args)
        case Op("invert", (inner,)) if node.dtype is BOOL:
            return negation(inner)
    return simplify(node) if _compares_constants(node) else node


def _has_product(*bounds: Expr) -> bool:
    return any(isinstance(part, Op) and part.name == "mul" for part in walk(*bounds))


def _tested(bound: Expr) -> Expr:
    def rule(part: Expr) -> Expr:
        if isinstance(part, Op) and part.name in ("add", "sub", "mul", "neg"):
            return Raising(part.name, part.args, INDEX)
        return part

    return rewrite(bound, rule)


def _temporaries(body: Body) -> Iterator[str]:
    yield from (array.name for array in body.temporaries)
    for step in body.steps:
        for inner in step.bodies if isinstance(step, Controlled) else ():
            yield from _temporaries(inner)


def _fresh_names(block: ir.Block, taken: set[str], avoided: Collection[str]) -> dict[str, str]:
    """One for each array that the block allocates. They are added to `taken`."""
    names: dict[str, str] = {}
    hidden = {*taken, *avoided, *ir.arrays_in(block)}
    for name in dict.fromkeys(node.array.name for node in ir.nodes(block) if isinstance(node, ir.Allocate)):
        names[name] = fresh_name(name, hidden) if name in taken or name in avoided else name
        taken.add(names[name])
        hidden.add(names[name])
    return names


class _Binding:
    """Puts a body's IR among the loops round it.

    `arrays` renames its own temporaries, and `references` says where those that it borrows are stored.
    """

    def __init__(self, arrays: Mapping[str, str], references: Mapping[str, Expr], depth: int) -> None:
        self._arrays, self._references, self._depth = arrays, references, depth

    def block(self, block: ir.Block, values: Mapping[str, Expr], taken: frozenset[str]) -> ir.Block:
        return tuple(new for node in block for new in _decided(self._node(node, values, taken)))

    def _node(self, node: ir.Stmt, values: Mapping[str, Expr], taken: frozenset[str]) -> ir.Stmt:
        def change(expr: Expr) -> Expr:
            return rewrite(
                expr, lambda part: values.get(part.name, part) if isinstance(part, Var) else self._moved(part)
            )

        node, inside = ir.map_own_expressions(node, change), values
        if isinstance(node, ir.Assign):
            return replace(node, instance=tuple((name, change(value)) for name, value in node.instance))
        if isinstance(node, ir.Allocate):
            node = replace(node, array=replace(node.array, name=self._arrays[node.array.name]))
        elif isinstance(node, ir.For | ir.While | ir.Let):
            name = fresh_name(node.variable, taken)
            inside, taken = {**values, node.variable: Var(name)}, taken | {name}
            node = replace(node, variable=name)
        if isinstance(node, ir.For):
            prefetches = tuple((self._stored_name(array), ahead) for array, ahead in node.prefetches)
            node = replace(node, level=node.level + self._depth, prefetches=prefetches)
        return ir.map_blocks(node, lambda inner: self.block(inner, inside, taken))

    def _stored_name(self, array: str) -> str:
        reference = self._references.get(array)
        return reference.array if isinstance(reference, Load) else self._arrays.get(array, array)

    def _moved(self, node: Expr) -> Expr:
        if not isinstance(node, Load):
            return node
        if node.array in self._arrays:
            return replace(node, array=self._arrays[node.array])
        if (reference := self._references.get(node.array)) is None:
            return node
        reference = reference.element if isinstance(reference, Conditional) else reference
        holes = (part for part in walk(reference) if isinstance(part, Checked))
        return replace_nodes(
            reference, {hole: node.indices[hole.index.axis] for hole in holes if isinstance(hole.index, Hole)}
        )
