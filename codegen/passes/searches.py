"""Skips, a vector at a time, the iterations of a search in which nothing happens.

    for i in range(n):                  p = the first i with x[i] > level, found in vectors
        if x[i] > level:        ->      for i in range(p, n):
            at = i;  break                  if x[i] > level:  at = i;  break

The vectors only look: they write nothing and raise nothing. Where a lane would leave or fault, or a vector
would reach outside its array, the loop goes on as it was written.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.inductions import always_breaks, inductions
from polyopt.codegen.passes.loop_ranges import (
    depends_on_data,
    guarded,
    has_iterations,
    trip_count,
    with_values,
)
from polyopt.codegen.passes.read_ahead import can_read_ahead, first_lane, open_ended
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    DIVISIONS,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Cast,
    Checked,
    Expr,
    Guarded,
    Load,
    Op,
    Raising,
    Select,
    Var,
    any_of,
    cast,
    const,
    loads,
    may_fault,
    negation,
    op,
    precondition,
    replace_nodes,
    rewrite,
    select,
    walk,
)
from polyopt.model.faults import fault_tests
from polyopt.model.linear import simplify, step_along
from polyopt.model.program import Role

FEWEST_LANES, MOST_LANES = 4, 32
MOST_NODES = 400  # of the test, which is written twice more
MOST_STEP = 4  # between the elements of neighbouring lanes
_NUMBER = Var("$iteration")  # counted from 0


class _NotASearch(Exception):
    pass


def skip_in_searches(function: ir.Function, backend: Backend) -> ir.Block:
    def in_block(block: ir.Block) -> ir.Block:
        return tuple(new for node in block for new in visit(node))

    def visit(node: ir.Stmt) -> ir.Block:
        if node.is_static or ir.is_masked(node):
            return (node,)
        if not isinstance(node, ir.While) or node.loop_count > 1:
            return (ir.map_blocks(node, in_block),)
        try:
            rest = _Search(node, function).skipping(backend)
        except _NotASearch:
            return (node,)
        # Many a search ends at once, so its first iteration comes before any vector.
        first = with_values(node.body, {node.variable: node.start})
        once = ir.While(f"{node.variable}$once", ZERO, None, 1, (*first, *rest, ir.Break()))
        return guarded(has_iterations(node), (once,))

    return in_block(function.body)


class _Search:
    """Runs one iteration on symbols, as far as it only computes scalars."""

    def __init__(self, loop: ir.While, function: ir.Function) -> None:
        self._loop, self._function = loop, function
        self._events: list[Expr] = []  # the conditions under which it does more
        self._subscripts: dict[Expr, Expr] = {}  # those that need a test, inner ones first, and their extents
        self._going: Expr = TRUE  # that no test of a variable has left the loop: later loads may need that
        self._read_first: set[Expr] = set()
        self._written: set[Expr] = set()
        self._private = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
        self._steps = {c: step for c, step in inductions(loop.body).items() if c.array not in self._private}
        values: dict[Expr, Expr] = {Var(loop.variable): loop.start + _NUMBER * loop.step}
        values |= {cell: cell + cast(_NUMBER, cell.dtype) * step for cell, step in self._steps.items()}
        self._run(loop.body, values, TRUE)
        if not self._read_first.isdisjoint(self._written):
            raise _NotASearch

    def _run(self, block: ir.Block, values: dict[Expr, Expr], reached: Expr) -> None:
        for node in block:
            match node:
                case ir.Assign(targets, new) if all(self._may_skip(target, reached) for target in targets):
                    values |= zip(targets, [self._value(each, values, reached) for each in new], strict=True)
                    self._written.update(targets)
                case ir.If():
                    self._branch(node, values, reached)
                case ir.Let(variable, value, body) if not depends_on_data(value) and not may_fault(value):
                    values[Var(variable)] = self._value(value, values, reached)
                    self._run(body, values, reached)
                case ir.Allocate(array, body) if not array.shape:
                    self._run(body, values, reached)
                case _:
                    raise _NotASearch

    def _branch(self, node: ir.If, values: dict[Expr, Expr], reached: Expr) -> None:
        holds, then, otherwise = self._value(node.condition, values, reached), node.then, node.otherwise
        if always_breaks(otherwise):
            holds, then, otherwise = negation(holds), otherwise, then
        if always_breaks(then):
            self._note(holds, reached)
            if not is_data_only(node.condition):
                self._going = select(self._going, negation(select(reached, holds, FALSE)), FALSE)
            self._run(otherwise, values, reached)
            return
        one, other = dict(values), dict(values)
        self._run(then, one, select(reached, holds, FALSE))
        self._run(otherwise, other, select(reached, negation(holds), FALSE))
        for cell in one.keys() & other.keys():
            values[cell] = one[cell] if one[cell] == other[cell] else select(holds, one[cell], other[cell])

    def _note(self, event: Expr, reached: Expr) -> None:
        self._events.append(select(self._going, select(reached, event, FALSE), FALSE))

    def _may_skip(self, target: Expr, reached: Expr) -> bool:
        """Whether a later iteration makes up for the write."""
        if not isinstance(target, Load) or target.indices:
            return False
        is_shared = self._function.may_overlap and self._function.arrays[target.array].role is Role.ARGUMENT
        return target.array in self._private or (reached == TRUE and not is_shared)

    def _value(self, expr: Expr, values: dict[Expr, Expr], reached: Expr) -> Expr:
        """The value in iteration `_NUMBER`, where nothing faults. What may is noted as an event."""
        if expr.lanes > 1 or not _can_be_tested_apart(expr):
            raise _NotASearch
        self._read_first.update(element for element in loads(expr) if element not in values)

        def rule(node: Expr) -> Expr:
            if isinstance(node, Checked):
                if _reads_arrays(node) and (reached, self._going) != (TRUE, TRUE):
                    raise _NotASearch  # its test is made in any case
                other = self._subscripts.get(node.index, node.extent)
                self._subscripts[node.index] = op("min", node.extent, other)
                return node.index
            plain = node.plain if isinstance(node, Raising) else node
            for test, _ in (*fault_tests(node), *fault_tests(plain)):
                self._note(test, reached)
            if (holds := precondition(plain)) != TRUE:
                *others, last = plain.children
                return plain.with_children((*others, ir.Blend(holds, last, const(1, last.dtype))))
            return node.value if isinstance(node, Guarded) else values.get(node, plain)

        result = rewrite(expr, rule)
        if result.size > MOST_NODES:
            raise _NotASearch
        return result

    def skipping(self, backend: Backend) -> ir.Block:
        """The loop after its first iteration."""
        loop, event = self._loop, any_of(*self._events)
        lanes = self._lanes(event, backend)
        open_arrays = open_ended(self._function, backend)
        if not can_read_ahead(event, open_arrays):
            raise _NotASearch
        trips = None if loop.stop is None else trip_count(ir.For("", loop.start, loop.stop, loop.step, ()))
        block, resumed = Var(f"{loop.variable}$vector"), Var(f"{loop.variable}$resumed")
        skipped, found = (ir.Register(f"{loop.variable}${name}", INDEX) for name in ("skipped", "found"))
        first = block if trips is None else op("min", block, trips - lanes)
        vector: ir.Block = (
            *(ir.If(test, (ir.Break(),)) for test in self._outside(first, lanes)),
            *first_lane(found, event, _NUMBER.name, first, lanes, open_arrays),
            ir.Assign((skipped,), (first + found,)),
            ir.If(op("lt", found, const(lanes)), (ir.Break(),)),
        )
        # The last iteration that is skipped runs after all, if it leaves something behind.
        kept = (cell for cell in loads(*self._written) if cell.array not in self._private)
        count = skipped if all(cell in self._steps for cell in kept) else op("max", skipped - 1, ZERO)
        steps = (
            ir.Assign((cell,), (cell + cast(count, cell.dtype) * step,)) for cell, step in self._steps.items()
        )
        # The vectors look at the first iteration again, so that one of them covers a row of their length.
        undone = (ir.Assign((cell,), (cell - step,)) for cell, step in self._steps.items())
        search: ir.Block = (
            *undone,
            ir.Assign((skipped,), (ZERO,)),
            ir.While(block.name, ZERO, trips, lanes, vector),
            *steps,
            ir.Assign((skipped,), (count,)),
        )
        search = guarded(TRUE if trips is None else simplify(op("ge", trips, const(lanes))), search)
        rest = ir.Let(resumed.name, loop.start + skipped * loop.step, (replace(loop, start=resumed),))
        return ir.Assign((skipped,), (ONE,)), *search, rest

    def _lanes(self, event: Expr, backend: Backend) -> int:
        moving = [node for node in walk(event, *self._subscripts) if _NUMBER.name in node.variables]
        elements = [node for node in moving if isinstance(node, Load)]
        for element in elements:
            axis = self._function.arrays[element.array].contiguous_axis
            steps = [step_along(index, _NUMBER.name) for index in element.indices]
            if any(step is None or abs(step) > MOST_STEP * (n == axis) for n, step in enumerate(steps)):
                raise _NotASearch
        divides = any(isinstance(n, Op) and n.name in DIVISIONS and n.dtype.is_integer for n in moving)
        is_slow = divides and not backend.converts_int64
        if (
            is_slow
            or _NUMBER.name not in event.variables
            or event.size > MOST_NODES
            or not (elements or divides)
        ):
            raise _NotASearch
        itemsize = max((element.dtype.itemsize for element in elements), default=INDEX.itemsize)
        return min(max(backend.vector_bytes // itemsize, FEWEST_LANES), MOST_LANES)

    def _outside(self, first: Expr, lanes: int) -> list[Expr]:
        """Tests, to be made in order, for a subscript that is not in range in all these iterations."""
        tests = []
        for index, extent in self._subscripts.items():
            step = step_along(index, _NUMBER.name)
            if step is None or abs(step) > MOST_STEP or _NUMBER.name in extent.variables:
                raise _NotASearch
            lowest = _at(index, first + (lanes - 1 if step < 0 else 0))
            room = op("max", simplify(extent) - abs(step) * (lanes - 1), ZERO)
            tests.append(op("ge", Cast(lowest, DType.UINT64), Cast(room, DType.UINT64)))
        return tests


def _at(expr: Expr, number: Expr) -> Expr:
    return replace_nodes(expr, {_NUMBER: number})


def _reads_arrays(expr: Expr) -> bool:
    return any(element.indices for element in loads(expr))


def _can_be_tested_apart(expr: Expr) -> bool:
    """Whether no load needs a test other than a `Checked`, and no test needs the choices round it."""
    subscripts = (index for element in loads(expr) for index in element.indices)
    choices = (node for node in walk(expr) if isinstance(node, Select) and not is_data_only(node.condition))
    sides = (side for node in choices for side in node.children[1:])
    if any(may_fault(index) and not isinstance(index, Checked) for index in subscripts):
        return False
    return not any(may_fault(side) and _reads_arrays(side) for side in sides)
