"""Runs in vectors a loop that stores the items which pass a test, one after another.

    for i in range(n):                      for i in range(0, n, 8):
        if x[i] > 0:                ->          mask = x[i + lanes] > 0
            found[k] = i                        found[k + lanes] = compressed(i + lanes, mask)
            k += 1                              k += count(mask)

A vector that is short, or might reach past an end of `found`, runs as it was written. If the guarded
statements are a scatter instead, a vector of tests skips the iterations in which none holds.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.loop_ranges import is_affine, with_values
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    FALSE,
    ONE,
    TRUE,
    Checked,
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
    op,
    replace_nodes,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import constant_value, linear, simplify, step_along
from polyopt.model.program import VARYING
from polyopt.model.tree import LoopKind

MOST_NODES = 2000  # of a value, once the scalars in it are written out
MOST_STEP = 4  # between the elements that neighbouring lanes test


class _NotAFilter(Exception):
    pass


@dataclass
class _Output:
    """What an iteration does with one counter, if `when` holds."""

    when: Expr
    stores: list[tuple[Load, Expr]] = field(default_factory=list)
    resizes: list[ir.Resize] = field(default_factory=list)
    extents: set[Expr] = field(default_factory=set)  # that the counter is tested against
    is_counted: bool = False
    lead: int = 0  # 1 if the counter steps before the stores


def vectorize_filters(function: ir.Function, backend: Backend) -> ir.Block:
    numbers = count()

    def rule(node: ir.Stmt) -> ir.Block:
        if not (isinstance(node, ir.For) and node.kind is LoopKind.SERIAL and node.step == 1):
            return (node,)
        trips = constant_value(node.stop - node.start)
        if node.loop_count > 1 or not node.is_static or (trips is not None and trips < 32):
            return (node,)
        loop = _Loop(node, function, backend, next(numbers))
        if any(expr.lanes > 1 for expr in ir.expressions(node.body)):
            return (node,)
        try:
            return (loop.compressing(),)
        except _NotAFilter:
            return (loop.skipping() or node,)

    return ir.rewrite_nodes(function.body, rule)


class _Loop:
    def __init__(self, loop: ir.For, function: ir.Function, backend: Backend, number: int) -> None:
        self._loop, self._function, self._backend, self._number = loop, function, backend, number
        self._first = Var(f"{loop.variable}$first")
        self._outputs: dict[Load, _Output] = {}  # by their counters
        self._values: dict[Expr, Expr] = {}  # of the private scalars
        self._stored: set[str] = set()  # the arrays and counters that the iteration has written so far
        self._read: set[Load] = set()
        self._risky: dict[Expr, None] = {}  # scalars and conditions that may fault, where they are reached

    @cached_property
    def _targets(self) -> list[Expr]:
        return [t for node in ir.nodes(self._loop.body) if isinstance(node, ir.Assign) for t in node.targets]

    @cached_property
    def _private(self) -> set[Expr]:
        body = self._loop.body
        local = {node.array.name for node in ir.nodes(body) if isinstance(node, ir.Allocate)}
        found: set[Expr] = {
            t for t in self._targets if isinstance(t, Load) and t.array in local and not t.indices
        }
        if registers := [target for target in self._targets if isinstance(target, ir.Register)]:
            inside, everywhere = _mentions(body), _mentions(self._function.body)
            found.update(each for each in registers if inside[each] == everywhere[each])
        return found

    @cached_property
    def _counters(self) -> set[Expr]:
        return {t for t in self._targets if t not in self._private and isinstance(t, Load) and not t.indices}

    def _lanes(self, *exprs: Expr) -> int:
        widest = max(4, *(each.dtype.itemsize for each in (*exprs, *loads(*exprs))))
        return max(self._backend.vector_bytes // widest, 4)

    def _in_lanes(self, block: ir.Block, lanes: int) -> ir.Block:
        return with_values(block, {self._loop.variable: self._first + ir.Lanes(lanes)})

    def _in_strips(self, lanes: int, body: ir.Block) -> ir.For:
        return ir.For(
            self._first.name, self._loop.start, self._loop.stop, lanes, body, level=self._loop.level
        )

    def _as_written(self, lanes: int) -> ir.For:
        return replace(
            self._loop, start=self._first, stop=op("min", self._first + lanes, self._loop.stop), window=None
        )

    def skipping(self) -> ir.For | None:
        body = self._loop.body
        tests = [node.condition for node in body if isinstance(node, ir.If) and not node.otherwise]
        written = {target.array for target in self._targets if isinstance(target, Load)}
        is_scatter = any(isinstance(index, Checked) for target in self._targets for index in walk(target))
        if len(tests) < len(body) or not is_scatter or may_fault(*tests) or not all(map(is_data_only, tests)):
            return None
        if any(isinstance(node, ir.Register) for node in walk(*tests)) or not all(
            element.array not in written and self._is_dense(element) for element in loads(*tests)
        ):
            return None
        holds = any_of(*tests)
        if self._loop.variable not in holds.variables:
            return None
        lanes = min(self._backend.vector_bytes // max(each.dtype.itemsize for each in loads(holds)), 16)
        busy = ir.Register(f"busy${self._number}", BOOL)
        test = ir.Assign((busy,), (op("lt", ir.FirstLane(holds), const(lanes)),))
        is_whole = op("le", self._first + lanes, self._loop.stop)
        looked = ir.If(is_whole, self._in_lanes((test,), lanes), (ir.Assign((busy,), (TRUE,)),))
        return (
            self._in_strips(lanes, (looked, ir.If(busy, (self._as_written(lanes),)))) if lanes > 1 else None
        )

    def _is_dense(self, element: Load) -> bool:
        variable, array = self._loop.variable, self._function.arrays[element.array]
        steps = [step_along(index, variable) for index in element.indices]
        is_near = (
            step is not None and abs(step) <= (MOST_STEP if n == array.contiguous_axis else 0)
            for n, step in enumerate(steps)
        )
        return is_affine(element) and all(is_near)

    def compressing(self) -> ir.For:
        if not self._counters or any(counter.dtype is not INDEX for counter in self._counters):
            raise _NotAFilter
        self._run(self._loop.body, TRUE)
        outputs = self._outputs.items()
        if self._counters != self._outputs.keys() or not all(o.is_counted and o.stores for _, o in outputs):
            raise _NotAFilter
        lanes = self._lanes(
            *(value for _, o in outputs for pair in ((o.when, o.when), *o.stores) for value in pair[1:])
        )
        fits = [op("le", self._first + lanes, self._loop.stop), *self._in_place()]
        reads: list[ir.Stmt] = []
        writes: list[ir.Stmt] = []
        for number, (counter, output) in enumerate(outputs):
            name = f"${self._number}${number}"
            mask, taken = ir.Register(f"mask{name}", BOOL, lanes), ir.Register(f"taken{name}", INDEX)
            items = [ir.Register(f"item{name}${n}", t.dtype, lanes) for n, (t, _) in enumerate(output.stores)]
            values = tuple(select(output.when, value, const(0, value.dtype)) for _, value in output.stores)
            reads.append(ir.Assign((mask, *items), (output.when, *values)))
            if output.extents:
                fits += [op("ge", counter, const(-output.lead))]
                fits += (op("le", counter, e - (lanes + output.lead)) for e in output.extents)
            room = {counter: counter + (lanes - 1)}
            writes += (
                replace(each, end=each.end.with_children((replace_nodes(each.end.indices[0], room),)))
                for each in output.resizes
            )
            places = {counter: counter + output.lead + ir.Lanes(lanes)}
            targets = tuple(replace_nodes(target, places) for target, _ in output.stores)
            if output.when == TRUE:
                writes += ir.Assign(targets, tuple(items)), ir.Assign((counter,), (counter + lanes,))
                continue
            store = ir.Assign(targets, tuple(ir.Compressed(item, mask) for item in items))
            writes.append(ir.Assign((taken,), (ir.LanesOn(mask),)))
            # An array that has just been given room for a whole vector needs no mask.
            has_room = {t.array for t, _ in output.stores} <= {each.end.array for each in output.resizes}
            writes.append(store if has_room else ir.If(op("lt", ir.Lanes(lanes), taken), (store,)))
            writes.append(ir.Assign((counter,), (counter + taken,)))
        vector = (*self._in_lanes((*self._for_faults(reads, lanes), *reads), lanes), *writes)
        return self._in_strips(lanes, (ir.If(all_of(*fits), vector, (self._as_written(lanes),)),))

    def _for_faults(self, reads: list[ir.Stmt], lanes: int) -> Iterator[ir.Stmt]:
        """A value faults even in the iterations that do not store it."""
        evaluated = set(ir.always_evaluated(ir.expressions(reads)))
        for number, value in enumerate(self._risky):
            if value not in evaluated:
                yield ir.Assign(
                    (ir.Register(f"tried${self._number}${number}", value.dtype, lanes),), (value,)
                )

    def _note_faults(self, expr: Expr, value: Expr, reached: Expr) -> None:
        if may_fault(expr):
            self._risky[select(reached, value, const(0, value.dtype))] = None

    def _in_place(self) -> list[Expr]:
        """An array may be compacted into itself while its counter does not run ahead of the loop."""
        owners: dict[str, set[Load]] = defaultdict(set)
        places: set[Expr] = set()
        for counter, output in self._outputs.items():
            for target, _ in output.stores:
                owners[target.array].add(counter)
                places.add(_tidied(replace_nodes(target, {counter: Var(self._loop.variable)})))
        read_again = [element for element in self._read if element.array in owners]
        if any(len(each) > 1 for each in owners.values()) or not places.issuperset(map(_tidied, read_again)):
            raise _NotAFilter
        counters = (counter for each in read_again for counter in owners[each.array])
        return [op("le", counter, self._first - self._outputs[counter].lead) for counter in counters]

    def _run(self, block: ir.Block, reached: Expr) -> None:
        for node in block:
            match node:
                case ir.Assign(targets, values):
                    self._assign(targets, values, reached)
                case ir.If(condition, then, otherwise):
                    holds = self._value(condition)
                    self._note_faults(condition, holds, reached)
                    for side, inner in (holds, then), (negation(holds), otherwise):
                        self._run(inner, side if reached == TRUE else select(reached, side, FALSE))
                case ir.Allocate(array, body) if not array.shape:
                    self._run(body, reached)
                case ir.Resize(end, True) if len(end.indices) == 1:
                    self._output(end, reached).resizes.append(node)
                case ir.Prefetch():
                    pass
                case _:
                    raise _NotAFilter

    def _assign(self, targets: tuple[Expr, ...], values: tuple[Expr, ...], reached: Expr) -> None:
        pairs = list(zip(targets, values, strict=True))
        known = {t: self._value(value) for t, value in pairs if t not in self._counters}
        for target, value in known.items():
            if target in self._private:
                self._note_faults(dict(pairs)[target], value, reached)
                old = self._values.get(target, const(0, value.dtype))
                self._values[target] = select(reached, value, old)
            elif isinstance(target, Load):
                output = self._output(target, reached, is_store=True)
                output.stores.append((self._unchecked(target, output), value))
            else:
                raise _NotAFilter
        for target, value in pairs:
            if target in self._counters:
                step = value.plain if isinstance(value, Raising) else value
                if not (isinstance(step, Op) and step.name == "add" and set(step.args) == {target, ONE}):
                    raise _NotAFilter
                self._output(target, reached).is_counted = True
        self._stored.update(t.array for t in targets if isinstance(t, Load) and t not in self._private)

    def _output(self, element: Expr, reached: Expr, is_store: bool = False) -> _Output:
        """That of the one counter in the element. It steps once, after all its stores or before them all."""
        counters = [each for each in loads(element) if each in self._counters]
        if len(counters) != 1:
            raise _NotAFilter
        output = self._outputs.setdefault(counters[0], _Output(reached))
        if counters[0].array in self._stored:
            if not is_store or output.resizes or (output.stores and not output.lead):
                raise _NotAFilter
            output.lead = 1
        if output.when != reached:
            raise _NotAFilter
        return output

    def _unchecked(self, target: Load, output: _Output) -> Load:
        def rule(node: Expr) -> Expr:
            if not (isinstance(node, Checked) and node.index in self._counters):
                return node
            output.extents.update({node.extent} - {VARYING})
            return node.index

        plain = rewrite(target, rule)
        atoms = [atom for index in plain.children for atom in linear(index).terms]
        others = [*(atom for atom in atoms if atom not in self._counters), *output.extents]
        is_moving = any(self._loop.variable in each.variables or each.lanes > 1 for each in others)
        is_varying = any(isinstance(node, Load | ir.Register) for node in walk(*others))
        # Two stores that may meet would change their order.
        earlier = (each for each, _ in output.stores if each.array == target.array)
        if (
            is_moving
            or is_varying
            or may_fault(plain)
            or not all(self._is_apart(plain, each) for each in earlier)
        ):
            raise _NotAFilter
        assert isinstance(plain, Load)
        return plain

    def _is_apart(self, one: Expr, other: Expr) -> bool:
        """As the two parts of a complex number are, or two columns."""
        for index, second in zip(one.children, other.children, strict=True):
            step = sum(abs(c) for atom, c in linear(index).terms.items() if atom in self._counters)
            if (gap := constant_value(index - second)) and (not step or gap % step):
                return True
        return False

    def _value(self, expr: Expr) -> Expr:
        for node in walk(expr):
            is_unset = (node in self._private and node not in self._values) or node in self._counters
            if is_unset or (isinstance(node, Load) and node.array in self._stored):
                raise _NotAFilter
        value = replace_nodes(expr, self._values)
        self._read.update(loads(value))
        if value.size > MOST_NODES:
            raise _NotAFilter
        return value


def _tidied(element: Expr) -> Expr:
    return element.with_children(tuple(map(simplify, element.children)))


def _mentions(block: ir.Block) -> Counter[Expr]:
    return Counter(
        node for expr in ir.expressions(block) for node in walk(expr) if isinstance(node, ir.Register)
    )
