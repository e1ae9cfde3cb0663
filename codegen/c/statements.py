"""The body of a function as C statements with OpenMP pragmas."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from polyopt.codegen import ir
from polyopt.codegen.c.code import Code
from polyopt.codegen.c.expressions import PRODUCT, SUM, ExpressionPrinter
from polyopt.codegen.c.faults import Status, status_of
from polyopt.codegen.c.simd import with_accumulators
from polyopt.codegen.c.storage import GrowingBuffer, HeapBuffer, is_small
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import TRUE, Const, Expr, Load, Op, Var, const, loads, op, rewrite, walk
from polyopt.model.linear import constant_value, interval, linear, simplify
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

_LONGEST_TERM = 30
_COMPOUND = {"add": "+=", "sub": "-=", "mul": "*=", "div": "/="}


class BodyWriter:
    """Writes statements, and notes what must be declared before them."""

    def __init__(self, function: ir.Function, printer: ExpressionPrinter) -> None:
        body, program = function.body, function.program
        self._sizes = program.sizes
        self._growing: dict[str, GrowingBuffer] = {}
        self._code = Code(printer.names, printer.constants)
        self._function = function
        self.buffers: list[HeapBuffer] = []
        self.faults: set[Status] = set()
        self._printer = printer
        self._names = printer.names
        self._type_name = printer.helpers.type_name
        self._in_parallel = False
        self._iteration_end: str | None = None
        self._register_uses = _register_uses(body)

    def write(self) -> list[str]:
        body = self._function.body
        results = [self._function.arrays[name] for name in self._function.program.made]
        with self._braces() if results else nullcontext():
            for array in results:
                self._allocate_late(array, body)
            self._scope(body, self._register_uses)
            for array in results:
                self._hand_over(array)
        return self._code.lines()

    def _line(self, text: str) -> None:
        self._code.line(text)

    def _braces(self, head: str = "") -> AbstractContextManager[None]:
        return self._code.braces(head)

    def _scope(self, block: ir.Block, registers: Iterable[ir.Register]) -> None:
        """Writes a block, after declaring the registers that are not private to a parallel loop in it."""
        private = {register for loop in self._parallel_loops(block) for register in self._private_to(loop)}
        for register in registers:
            if register not in private:
                self._declare(register.name, f"{self._type_name(register.dtype)} {{}} = 0;", block)
        self._block(block)

    def _parallel_loops(self, block: ir.Block) -> Iterator[ir.For]:
        for node in () if self._in_parallel else block:
            if isinstance(node, ir.For) and node.kind is LoopKind.PARALLEL:
                yield node
            else:
                for inner in ir.inner_blocks(node):
                    yield from self._parallel_loops(inner)

    def _private_to(self, loop: ir.For) -> list[ir.Register]:
        uses = _register_uses(loop.body)
        return [register for register, count in uses.items() if count == self._register_uses[register]]

    def _declare(self, name: str, template: str, scope: ir.Block) -> None:
        self._line(template.replace("{}", self._names[name], 1))
        if not _is_read(name, scope):
            self._line(f"(void){self._names[name]};")

    def _block(self, block: ir.Block) -> None:
        for place, node in enumerate(block, 1):
            self._statement(node, is_alone=len(block) == 1, is_last=place == len(block))

    def _statement(self, node: ir.Stmt, is_alone: bool, is_last: bool) -> None:
        """One that declares something needs braces, unless those round it will do."""
        match node:
            case ir.Assign():
                self._assign(node)
            case ir.If():
                self._if(node)
            case ir.For(step=1, kind=LoopKind.SERIAL) if constant_value(node.stop - node.start) == 1:
                with nullcontext() if is_alone else self._braces():
                    self._only_iteration(node)
            case ir.For():
                self._for(node)
            case ir.While():
                self._while(node)
            case ir.Break():
                self._line("break;")
            case ir.Let():
                with nullcontext() if is_last else self._braces():
                    self._let(node)
            case ir.Allocate():
                with nullcontext() if is_last else self._braces():
                    self._allocate(node)
            case ir.Resize():
                self._resize(node)
            case ir.Call():
                self._call(node)
            case ir.Stop():
                self._stop(status_of(node.fault.kind))

    def _stop(self, status: Status) -> None:
        if self._printer.helpers.embedded:  # it is out of memory, and too late to run the source's loops
            self._line("__builtin_abort();")
            return
        self.faults.add(status)
        if self._in_parallel:  # no jump may leave a parallel loop
            self._iteration_end = self._iteration_end or self._names.fresh("next")
            self._line("#pragma omp atomic write")
        self._line(f"{self._names['$status']} = {status.identifier};")
        self._line(f"goto {self._iteration_end or self._names['$done']};")

    def _assign(self, node: ir.Assign) -> None:
        show = self._printer.value
        if not node.targets:  # a statement with no body is the user's macro or function
            self._line(f"{self._names[node.statement]}({', '.join(map(self._printer.index, node.values))});")
            return
        if len(node.targets) == 1:
            target, value = node.targets[0], node.values[0]
            match value:
                case Op(name, (left, right)) if name in _COMPOUND and left == target and left.dtype.is_float:
                    self._line(f"{show(target)} {_COMPOUND[name]} {show(right)};")
                case _:
                    self._line(f"{show(target)} = {show(value)};")
            return
        with self._braces():
            values = [self._saved(value, f"$new{n}") for n, value in enumerate(node.values)]
            targets = [self._with_saved_subscripts(target, n) for n, target in enumerate(node.targets)]
            for target, value in zip(targets, values, strict=True):
                self._line(f"{show(target)} = {show(value)};")

    def _with_saved_subscripts(self, target: Expr, number: int) -> Expr:
        indices = [
            self._saved(index, f"$at{number}_{axis}") if loads(index) or _registers([index]) else index
            for axis, index in enumerate(target.children)
        ]
        return target.with_children(tuple(indices))

    def _saved(self, value: Expr, name: str) -> Expr:
        spelled = self._type_name(value.dtype)
        self._line(f"const {spelled} {self._names[name]} = {self._printer.value(value)};")
        return ir.Register(name, value.dtype)

    def _if(self, node: ir.If) -> None:
        with self._braces(f"if ({self._printer.value(node.condition)})"):
            self._block(node.then)
        if node.otherwise:
            with self._braces("else"):
                self._block(node.otherwise)

    def _for(self, loop: ir.For) -> None:
        if loop.kind is LoopKind.PARALLEL and not self._in_parallel:
            self._parallel_for(loop)
        elif loop.kind is LoopKind.VECTOR:
            self._vector_for(loop)
        else:
            if loop.kind is LoopKind.UNROLLED and constant_value(loop.stop - loop.start) is not None:
                self._line(f"#pragma GCC unroll {loop.width}")
            self._serial_for(loop)

    def _only_iteration(self, loop: ir.For) -> None:
        self._note_range(loop)
        if ir.uses_variable(loop.body, loop.variable):
            value = self._printer.index(loop.start)
            self._line(f"const {self._type_name(INDEX)} {self._names[loop.variable]} = {value};")
        self._block(loop.body)

    def _let(self, node: ir.Let) -> None:
        self._printer.ranges.pop(Var(node.variable), None)
        if ir.uses_variable(node.body, node.variable):  # its tests are statements of their own
            value = self._printer.value(node.value)
            self._line(f"const {self._type_name(INDEX)} {self._names[node.variable]} = {value};")
        self._block(node.body)

    def _while(self, loop: ir.While) -> None:
        condition, body = ir.as_source_while(loop) or (None, loop.body)
        head = "for (;;)" if condition == TRUE else condition and f"while ({self._printer.value(condition)})"
        with self._braces(head or self._header(loop)):
            self._block(body)

    def _note_range(self, loop: ir.For | ir.While) -> None:
        """A variable that is never negative can be divided by C's own operators."""
        ranges = self._printer.ranges
        least = loop.start if loop.step > 0 else loop.stop and loop.stop + 1
        ranges[Var(loop.variable)] = interval(least, ranges)[0] if least else -math.inf, math.inf

    def _serial_for(self, loop: ir.For) -> None:
        with self._braces(self._header(loop)):
            self._block(loop.body)

    def _header(self, loop: ir.For | ir.While) -> str:
        self._note_range(loop)
        name, size = self._names[loop.variable], abs(loop.step)
        sign, comparison = ("+", "<") if loop.step > 0 else ("-", ">")
        stop = loop.stop
        if stop and linear(stop).constant * loop.step == size and (loop.step < 0 or stop.variables):
            stop, comparison = simplify(stop - loop.step // size), comparison + "="
        start, step = self._printer.index(loop.start), sign * 2 if size == 1 else f" {sign}= {size}"
        test = f" {name} {comparison} {self._printer.operand(stop, SUM)}" if stop else ""
        return f"for ({self._type_name(INDEX)} {name} = {start};{test}; {name}{step})"

    def _parallel_for(self, loop: ir.For) -> None:
        assert not loop.partials, "partial results are lowered before C is written"
        private = self._private_to(loop)
        assigned = (node.targets for node in ir.nodes(loop.body) if isinstance(node, ir.Assign))
        written = {target for targets in assigned for target in targets if isinstance(target, ir.Register)}
        pragma = "#pragma omp parallel for"
        if copied := sorted(self._names[register.name] for register in written.difference(private)):
            pragma += f" firstprivate({', '.join(copied)})"
        if _is_uneven(loop):
            pragma += " schedule(dynamic)"
        if isinstance(loop.worth_threads, Const):
            pragma += "" if loop.worth_threads.value else " if (0)"
        else:
            worth = self._names.fresh("worth_threads")
            self._line(
                f"const int {worth} = {self._printer.index(*self._with_counts_named(loop.worth_threads))};"
            )
            self._line(f"(void){worth};")
            pragma += f" if ({worth})"
        self._line(pragma)
        self._in_parallel = True
        with self._braces(self._header(loop)):
            self._scope(loop.body, private)
            if self._iteration_end:
                self._line(f"{self._iteration_end}:;")
        may_fault, self._in_parallel, self._iteration_end = self._iteration_end, False, None
        if may_fault:
            self._line(f"if ({self._names['$status']}) goto {self._names['$done']};")

    def _with_counts_named(self, *estimates: Expr) -> list[Expr]:
        """An estimate of work is a product of trip counts, each of which is a `max` with zero."""
        counts: dict[Expr, Expr] = {}

        def named(node: Expr) -> Expr:
            is_count = isinstance(node, Op) and node.name == "max" and node.size > 3
            if (is_count or (node.dtype is INDEX and node.size > _LONGEST_TERM)) and node not in counts:
                name = self._names.fresh("trips" if is_count else "term")
                self._names.bind(f"${name}", name)
                counts[node] = Var(f"${name}")
                self._line(f"const {self._type_name(INDEX)} {name} = {self._printer.index(node)};")
            return counts.get(node, node)

        return [rewrite(estimate, named) for estimate in estimates]

    def _vector_for(self, loop: ir.For) -> None:
        may_fault = any(isinstance(node, ir.Stop) for node in ir.nodes(loop.body))
        has_buffers = any(isinstance(n, ir.Allocate) and n.array.shape for n in ir.nodes(loop.body))
        has_threads = any(self._parallel_loops(loop.body))
        rewritten = None if may_fault or has_buffers or has_threads else with_accumulators(loop)
        if rewritten is None:
            self._serial_for(loop)
            return
        loop, accumulators = rewritten
        if not accumulators:
            self._line("#pragma omp simd")
            self._serial_for(loop)
            return
        # An empty loop must not touch its accumulators' elements.
        runs = op("lt" if loop.step > 0 else "gt", loop.start, loop.stop)
        with self._braces(f"if ({self._printer.index(runs)})"):
            clauses = ""
            for each in accumulators:
                name, spelled = self._names[each.register.name], self._type_name(each.register.dtype)
                self._line(f"{spelled} {name} = {self._printer.value(each.identity)};")
                clauses += f" reduction({each.operator}: {name})"
            self._line(f"#pragma omp simd{clauses}")
            self._serial_for(loop)
            self._block(tuple(each.merge for each in accumulators))

    def _allocate(self, node: ir.Allocate) -> None:
        array, spelled = node.array, self._type_name(node.array.dtype)
        self._printer.arrays = {**self._printer.arrays, array.name: array}
        self._printer.nested.discard(array.name)
        if not array.shape and (value := self._first_value(node)):
            self._declare(array.name, f"{spelled} {{}} = {value};", node.body[1:])
            self._block(node.body[1:])
            return
        if not array.shape:
            self._declare(array.name, f"{spelled} {{}} = 0;", node.body)
        elif ir.is_allocated_late(array, self._sizes):
            self._allocate_late(array, node.body)
        elif is_small(array):
            self._printer.nested.add(array.name)
            extents = "".join(f"[{constant_value(extent)}]" for extent in array.shape)
            zero = "{" * array.rank + "0" + "}" * array.rank
            self._declare(array.name, f"{spelled} {{}}{extents} = {zero};", node.body)
        else:
            buffer = HeapBuffer(self._names.fresh(f"{array.name}_memory"), array, self._in_parallel)
            self.buffers.append(buffer)
            self._declare(array.name, f"{spelled} *restrict {{}} = {buffer.start(self._printer)};", node.body)
        self._block(node.body)

    def _first_value(self, node: ir.Allocate) -> str | None:
        """Of a scalar that is set at once."""
        match node.body:
            case (ir.Assign((Load(name),), (value,)), *_) if name == node.array.name and self._is_plain(
                value
            ):
                return None if name in {each.array for each in loads(value)} else self._printer.value(value)
        return None

    def _is_plain(self, value: Expr) -> bool:
        return True

    def _allocate_late(self, array: Array, scope: ir.Block) -> None:
        buffer = GrowingBuffer(self._names.fresh(f"{array.name}_memory"), array, self._in_parallel)
        self.buffers.append(buffer)
        self._growing[array.name] = buffer
        spelled = self._type_name(array.dtype)
        if array.role is not Role.RESIZABLE:
            self._reserve(buffer, array.shape)
            self._declare(array.name, f"{spelled} *restrict {{}} = {buffer.data};", scope)
            return
        self._declare(array.name, f"{spelled} *{{}} = 0;", ())
        for axis in range(array.rank):
            self._declare(ir.extent(array.name, axis).name, f"{self._type_name(INDEX)} {{}} = 0;", ())

    def _reserve(self, buffer: GrowingBuffer, extents: Iterable[Expr]) -> None:
        with self._braces(f"if (!{buffer.reservation(self._printer, extents)})"):
            self._stop(Status.OUT_OF_MEMORY)

    def _resize(self, node: ir.Resize) -> None:
        buffer = self._growing[node.end.array]
        extents = [ir.extent(node.end.array, axis) for axis in range(buffer.array.rank)]
        for extent, value in zip(extents, node.end.indices, strict=True):
            self._line(f"{self._printer.value(extent)} = {self._printer.value(value)};")
        self._reserve(buffer, extents)
        self._line(f"{self._names[node.end.array]} = {buffer.data};")

    def _hand_over(self, result: Array) -> None:
        self._line(f"*{self._names[f'${result.name}.data']} = {self._names[result.name]};")
        self._line(f"{self._growing[result.name].data} = 0;")
        for axis in range(result.rank):
            extent = self._printer.value(ir.extent(result.name, axis))
            self._line(f"{self._names[f'${result.name}.shape']}[{axis}] = {extent};")

    def _call(self, node: ir.Call) -> None:
        arguments = []
        for first, *neighbours in node.operands:
            arguments.append(f"(void *)&{self._printer.value(first)}")
            arguments += [
                self._printer.operand(self._distance(first, other), PRODUCT) for other in neighbours
            ]
        self._line(f"{node.symbol}({', '.join(arguments)});")

    def _distance(self, first: Load, second: Load) -> Expr:
        axes = zip(first.indices, second.indices, self._printer.strides(first.array), strict=True)
        return simplify(sum((simplify(other - one) * stride for one, other, stride in axes), start=const(0)))


def _registers(expressions: Iterable[Expr]) -> list[ir.Register]:
    return [node for node in walk(*expressions) if isinstance(node, ir.Register)]


def _register_uses(block: ir.Block) -> Counter[ir.Register]:
    return Counter(register for node in ir.nodes(block) for register in _registers(ir.own_expressions(node)))


def _is_read(name: str, block: ir.Block) -> bool:
    """Of an array or a register."""
    for node in ir.nodes(block):
        roots = ir.own_expressions(node)
        if isinstance(node, ir.Assign):
            roots = (*node.values, *(index for target in node.targets for index in target.children))
        if any(each.array == name for each in loads(*roots)) or any(
            x.name == name for x in _registers(roots)
        ):
            return True
    return False


def _is_uneven(loop: ir.For) -> bool:
    """Whether iterations differ in length, and are long enough to be handed out one at a time."""
    inner = [node for node in ir.nodes(loop.body) if isinstance(node, ir.For | ir.While)]
    spans = (simplify(each.stop - each.start) for each in inner if each.stop)
    differs = not loop.is_static or any(loop.variable in span.variables for span in spans)
    return differs and any(each.loop_count > 1 for each in inner)
