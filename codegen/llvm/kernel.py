"""The kernel's outermost function, which owns the workspace."""

from __future__ import annotations

from collections.abc import Callable

from polyopt.codegen.backend import llvm_backend
from polyopt.codegen.frame import FAULT_EXTENT_SLOT, FAULT_INDEX_SLOT, Fault, KernelModule
from polyopt.codegen.ir import Call, Function, nodes
from polyopt.codegen.llvm import blocks
from polyopt.codegen.llvm.builder import Builder, Value, constant
from polyopt.codegen.llvm.expressions import Evaluator
from polyopt.codegen.llvm.intrinsics import with_intrinsics
from polyopt.codegen.llvm.routine import FrameRoutine, Module
from polyopt.codegen.llvm.statements import StatementWriter
from polyopt.codegen.llvm.workspace import ALIGNMENT, HUGE_PAGE_BYTES, MADV_HUGEPAGE
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.target import Target


def emit_llvm(
    function: Function, target: Target, symbol: str = "polyopt_kernel", is_interruptible: bool = False
) -> KernelModule:
    """The LLVM module for machine IR. One that `is_interruptible` runs only in a Python process."""
    from polyopt.codegen.lower import legal_ir  # here, so that loading cached code imports no passes

    function = legal_ir(function, llvm_backend(target))
    module = Module(function, target, symbol, is_interruptible)
    workspace = module.workspace
    if workspace.on_heap or workspace.late or function.program.made:
        body = f"@{symbol}.body"
        parameters = f"ptr %frame, ptr align {ALIGNMENT} %heap, ptr %records"
        _define_body(module, f"internal i32 {body}({parameters}) noinline")
        _define_owner(module, body)
    else:
        _define_body(module, f"i32 @{symbol}(ptr %frame)")
    calls = (node for node in nodes(function.body) if isinstance(node, Call))
    text = with_intrinsics(module.text(), calls)
    return KernelModule(text, symbol, module.faults, module.workspace.reported_bytes())


def _define_body(module: Module, header: str) -> None:
    routine = FrameRoutine(module)
    StatementWriter(routine).block(module.function.body)
    routine.finish_stores()
    routine.code.do("ret i32 0")
    report = routine.begin_fault_handler()
    if report:
        status, index, extent = report
        routine.code.do(f"store {index}, ptr {routine.slot(FAULT_INDEX_SLOT)}")
        routine.code.do(f"store {extent}, ptr {routine.slot(FAULT_EXTENT_SLOT)}")
        routine.code.do(f"ret {status}")
    module.definitions[header] = routine.code.text(header)


def _define_owner(module: Module, body: str) -> None:
    """Allocates the workspace, calls `body` and frees it. After a fault it also frees the results."""
    routine, workspace = FrameRoutine(module), module.workspace
    code, value = routine.code, Evaluator(routine).value
    code.definitions["malloc"] = "declare ptr @malloc(i64)"
    code.definitions["free"] = "declare void @free(ptr)"
    table = value(workspace.record_count() * workspace.record_bytes)
    size = code.binary("add", table, value(workspace.block_bytes()))
    is_large = code.compare("sge", size, HUGE_PAGE_BYTES)
    alignment = code.select(is_large, constant(HUGE_PAGE_BYTES, INDEX), ALIGNMENT)
    code.branch(value(module.workspace.is_countable()), "allocate", "failed")
    code.begin("allocate")
    block = code.let(f"call ptr @malloc({code.binary('add', size, alignment)})")
    code.branch(Value(code.let(f"icmp ne ptr {block}, null"), BOOL), "run", "failed")
    code.begin("run")
    heap = blocks.aligned(code, block, alignment)
    if "linux" in module.target.triple:
        # malloc maps a large block afresh for each call. Huge pages make that 512 times fewer page faults.
        code.definitions["madvise"] = "declare i32 @madvise(ptr, i64, i32)"
        with code.when(is_large):
            code.do(f"call i32 @madvise(ptr {heap}, {size}, i32 {MADV_HUGEPAGE})")

    def each_record(write: Callable[[Builder, str], None]) -> None:
        if workspace.late:
            with code.loop(constant(0, INDEX), table, workspace.record_bytes) as offset:
                write(code, code.offset(heap, offset))

    results = [routine.address(name) for name in module.function.program.made]
    for record in results:
        blocks.clear(code, record)
    each_record(blocks.clear)
    status = code.let(f"call i32 {body}(ptr %frame, ptr {code.offset(heap, table)}, ptr {heap})")
    each_record(blocks.free)
    with code.when(Value(code.let(f"icmp ne i32 {status}, 0"), BOOL)):
        for record in results:
            blocks.free(code, record)
    code.do(f"call void @free(ptr {block})")
    code.do(f"ret i32 {status}")
    code.begin("failed")
    code.do(f"ret {module.status(Fault('memory'))}")
    module.definitions[module.symbol] = code.text(f"i32 @{module.symbol}(ptr %frame)")
