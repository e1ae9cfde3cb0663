"""Writes the statements of machine IR."""

from __future__ import annotations

from functools import partial

from polyopt.codegen import ir
from polyopt.codegen.lanes import is_cheaper_than_a_branch, only_compresses, only_uses_registers
from polyopt.codegen.llvm import blocks
from polyopt.codegen.llvm.builder import Value, constant
from polyopt.codegen.llvm.exits import Exit
from polyopt.codegen.llvm.expressions import Evaluator
from polyopt.codegen.llvm.routine import Routine, stored_dtype
from polyopt.codegen.llvm.tasks import BEGIN, END, THREAD, ParallelTask, Task
from polyopt.codegen.llvm.workspace import ALIGNMENT, allocated_together
from polyopt.model.budgets.work import check_time
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import Const, Expr, Load, Op
from polyopt.model.program import Array


class StatementWriter:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._code = routine.code
        self._workspace = routine.module.workspace
        self._evaluator = Evaluator(routine)
        self._value = self._evaluator.value
        self._stack_arrays: dict[Array, str] = {}
        self._exits: list[Exit] = []  # of the enclosing `While`s

    def block(self, block: ir.Block) -> None:
        pieces = [(block, False)] if self._evaluator.mask else self._routine.module.outliner.pieces(block)
        for piece, is_outlined in pieces:
            if is_outlined:
                task = Task(self._routine, piece)
                if self._workspace.on_heap:
                    task.heap = task.capture_pointer(self._routine.heap)
                if self._workspace.late:
                    task.records = task.capture_pointer(self._routine.records)
                StatementWriter(task).sequence(piece)
                task.call()
            else:
                self.sequence(piece)

    def sequence(self, block: ir.Block) -> None:
        end = next((n + 1 for n, node in enumerate(block) if node.may_break), len(block))
        reached = (node for node in block[:end] if isinstance(node, ir.Assign | ir.If))
        always = (expr for node in reached for expr in ir.own_expressions(node))
        with self._evaluator.certainly_evaluating(always):
            for node in block[:end]:
                self._evaluator.forget_values()
                match node:
                    case ir.Assign():
                        self._assign(node)
                    case ir.If():
                        self._if(node)
                    case ir.For():
                        self._for(node)
                    case ir.While():
                        self._while(node)
                    case ir.Break():
                        self._exits[-1].leave(self._evaluator.mask.on if self._evaluator.mask else None)
                    case ir.Let():
                        self.iteration(node, self._value(node.value))
                    case ir.Allocate():
                        self._allocate(node)
                    case ir.Resize(Load(name, extents), keeps):
                        array = self._routine.arrays[name]
                        blocks.resize(self._routine, array, list(map(self._value, extents)), keeps)
                    case ir.Prefetch():
                        self._prefetch(node)
                    case ir.Call():
                        self._call(node)
                    case _:
                        raise AssertionError(f"{node} is not machine IR")
            if end and block[end - 1].may_break and self._exits[-1].is_masked:
                self._after_masked_break(block[end:])
            elif block[end:]:
                self.sequence(block[end:])

    def _after_masked_break(self, rest: ir.Block) -> None:
        code, evaluator, way_out = self._code, self._evaluator, self._exits[-1]
        if not way_out.is_whole(evaluator.mask and evaluator.mask.on):
            self._under(evaluator.within_mask(way_out.staying()), rest)
            return
        # One test for the end of the loop serves several breaks with only arithmetic between them.
        following = next((n for n, node in enumerate(rest) if node.may_break), None)
        is_tested = following is None or not all(map(only_uses_registers, ir.nodes(rest[: following + 1])))
        if is_tested:
            way_out.leave_unless(code.any(way_out.staying()))
        with evaluator.masked(way_out.staying(), has_a_lane=is_tested):
            self.sequence(rest)

    def _assign(self, node: ir.Assign) -> None:
        check_time()
        evaluator = self._evaluator
        values = list(map(self._value, node.values))
        stores = [
            (target, evaluator.access(target, max(target.lanes, value.lanes)), value)
            for target, value in zip(node.targets, values, strict=True)
            if isinstance(target, Load)
        ]
        if stores:
            evaluator.store_all(stores)
        for target, value in zip(node.targets, values, strict=True):
            if isinstance(target, ir.Register):
                evaluator.write(target, value, target not in node.unmasked)

    def _if(self, node: ir.If) -> None:
        code, evaluator = self._code, self._evaluator
        condition = self._value(node.condition)
        if node.hint is ir.Hint.ERRATIC and not evaluator.mask and not node.otherwise:
            with evaluator.masked(condition, has_a_lane=False):
                self.block(node.then)
            return
        if node.hint is ir.Hint.USUAL and condition.lanes == 1:
            rare, usual = (partial(self.block, side) for side in (node.otherwise, node.then))
            code.either(code.negation(condition), rare, usual, is_rare=True)
            return
        if condition.lanes == 1:
            code.either(
                condition,
                lambda: self.block(node.then),
                lambda: self.block(node.otherwise),
                _is_divisibility(node.condition),
            )
            return
        for side, block in (condition, node.then), (code.negation(condition), node.otherwise):
            self._under(evaluator.within_mask(side), block)

    def _under(self, on: Value, block: ir.Block) -> None:
        is_filter = self._routine.module.target.has("avx512vl") and all(map(only_compresses, block))
        if is_filter or is_cheaper_than_a_branch(block):
            with self._evaluator.masked(on, has_a_lane=False):
                self.block(block)
        else:
            with self._code.when(self._code.any(on)), self._evaluator.masked(on, has_a_lane=True):
                self.block(block)

    def _for(self, node: ir.For) -> None:
        start, stop = self._value(node.start), self._value(node.stop)
        if ir.is_parallel(node) and not self._routine.is_parallel and not self._evaluator.mask:
            self._parallel(node, start, stop)
            return
        with self._routine.meter.loop(node, (start, stop, node.step), self._value) as index:
            self.iteration(node, index)

    def _while(self, node: ir.While) -> None:
        start, stop = self._value(node.start), None if node.stop is None else self._value(node.stop)
        code, evaluator = self._code, self._evaluator
        if node.lanes == 1:
            self._exits.append(way_out := Exit(code))
            with self._routine.meter.loop(
                node, (start, stop, node.step), self._value, way_out.label
            ) as index:
                self.iteration(node, index)
        else:
            tests = (n.condition for n in ir.nodes(node.body) if isinstance(n, ir.If) and ir.is_masked(n))
            with code.masks_in_pieces(min(map(evaluator.register_lanes, tests))):
                entering = evaluator.mask.on if evaluator.mask else constant(1, BOOL, node.lanes)
                self._exits.append(way_out := Exit(code, entering))
                with (
                    self._routine.meter.loop(
                        node, (start, stop, node.step), self._value, way_out.label
                    ) as index,
                    evaluator.masked(way_out.staying(), has_a_lane=True),
                ):
                    self.iteration(node, index)
        self._exits.pop()

    def iteration(self, loop: ir.For | ir.While | ir.Let, index: Value) -> None:
        variables = self._routine.variables
        shadowed = variables.get(loop.variable)
        variables[loop.variable] = index
        self.block(loop.body)
        del variables[loop.variable]
        if shadowed:
            variables[loop.variable] = shadowed

    def _parallel(self, loop: ir.For, start: Value, stop: Value) -> None:
        code = self._code
        low, high = (start, stop) if loop.step > 0 else (stop, start)
        is_worthwhile, grains = self._value(loop.worth_threads), self._value(loop.grains)
        with code.when(code.compare("slt", low, high)):
            span = code.binary("sub", code.binary("sub", high, low), 1)
            count = code.binary("add", code.binary("udiv", span, abs(loop.step)), 1)
            task = ParallelTask(self._routine, loop)
            thread_bytes = self._workspace.thread_bytes(loop)
            if self._workspace.on_heap:
                own = task.code.binary("mul", task.capture(self._value(thread_bytes)), THREAD)
                task.heap = task.code.offset(task.capture_pointer(self._routine.heap), own)
            if self._workspace.late:
                row = self._workspace.records_per_thread * self._workspace.record_bytes
                records = task.capture_pointer(self._routine.records)
                task.records = task.code.offset(records, task.code.binary("mul", THREAD, row))
            first = task.capture(start) if start.text.startswith("%") else start
            with task.meter.loop(loop, (BEGIN, END, 1), Evaluator(task).value) as number:
                index = task.code.binary("add nsw", task.code.binary("mul nsw", number, loop.step), first)
                StatementWriter(task).iteration(loop, index)
            task.fork(count, is_worthwhile, grains)

    def _allocate(self, node: ir.Allocate) -> None:
        routine = self._routine
        arrays, body = allocated_together(node)
        unused = routine.heap, routine.records
        for array in arrays:
            routine.arrays[array.name] = array
            if array in self._workspace.stack_bytes:
                routine.addresses[array.name] = self._on_stack(array)
            elif array in self._workspace.late:
                extents = [self._value(each) for each in ir.own_expressions(ir.Allocate(array, ()))]
                routine.addresses[array.name] = blocks.allocate(routine, array, extents)
            else:
                routine.addresses[array.name] = routine.heap
                routine.heap = self._code.offset(routine.heap, self._value(self._workspace.heap_bytes(array)))
        if (routine.heap, routine.records) != unused:
            # LLVM believes that different arrays never meet, but another may just have used this space.
            self._code.do('fence syncscope("singlethread") seq_cst')
        self.block(body)
        routine.heap, routine.records = unused

    def _on_stack(self, array: Array) -> str:
        if array not in self._stack_arrays:
            if array.shape:
                alloca = f"alloca [{self._workspace.stack_bytes[array]} x i8], align {ALIGNMENT}"
                self._stack_arrays[array] = self._code.let(alloca, at_entry=True)
            else:
                self._stack_arrays[array] = self._code.variable(
                    Value("zeroinitializer", stored_dtype(array.dtype))
                )
        return self._stack_arrays[array]

    def _prefetch(self, node: ir.Prefetch) -> None:
        pointer = self._evaluator.access(node.element).pointer
        self._code.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 3, i32 1)")

    def _call(self, node: ir.Call) -> None:
        code = self._code
        arguments = []
        for operand in node.operands:
            pointers = [self._evaluator.access(element).pointer for element in operand]
            first, *neighbours = (Value(code.pure(f"ptrtoint ptr {at} to i64"), INDEX) for at in pointers)
            distances = (code.binary("sub", neighbour, first) for neighbour in neighbours)
            itemsize = operand[0].dtype.itemsize
            arguments += [f"ptr {pointers[0]}", *(str(code.binary("sdiv", d, itemsize)) for d in distances)]
        kinds = ", ".join(argument.split()[0] for argument in arguments)
        code.definitions[node.symbol] = f'declare void @"{node.symbol}"({kinds})'
        code.do(f'call void @"{node.symbol}"({", ".join(arguments)})')


def _is_divisibility(condition: Expr) -> bool:
    """It seldom holds. Unless told so, LLVM may choose without a branch, and so wait for each division."""
    match condition:
        case Op("eq", (ir.Inline("mod", (_, _)), Const(0))):
            return True
    return False
