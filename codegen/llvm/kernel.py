"""The kernel's outermost function, which owns the workspace."""

from __future__ import annotations

from polyopt.codegen.backend import llvm_backend
from polyopt.codegen.frame import FAULT_EXTENT_SLOT, FAULT_INDEX_SLOT, Fault, KernelModule
from polyopt.codegen.ir import Call, Function, nodes
from polyopt.codegen.llvm.builder import Builder, Value, constant
from polyopt.codegen.llvm.expressions import Evaluator
from polyopt.codegen.llvm.intrinsics import with_intrinsics
from polyopt.codegen.llvm.routine import FrameRoutine, Module
from polyopt.codegen.llvm.statements import StatementWriter
from polyopt.codegen.llvm.workspace import ALIGNMENT
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.target import Target

HUGE_PAGE_BYTES = 2**21
_MADV_HUGEPAGE = 14


def emit_llvm(function: Function, target: Target, symbol: str = "polyopt_kernel") -> KernelModule:
    """The LLVM module for machine IR."""
    from polyopt.codegen.lower import legal_ir  # here, so that loading cached code imports no passes

    function = legal_ir(function, llvm_backend(target))
    module = Module(function, target, symbol)
    if module.workspace.on_heap:
        body = f"@{symbol}.body"
        _define_body(module, f"internal i32 {body}(ptr %frame, ptr align {ALIGNMENT} %heap) noinline")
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
    """Allocates the workspace, calls `body` and frees it."""
    routine = FrameRoutine(module)
    code, value = routine.code, Evaluator(routine).value
    code.definitions["malloc"] = "declare ptr @malloc(i64)"
    code.definitions["free"] = "declare void @free(ptr)"
    size = value(module.workspace.block_bytes())
    is_large = code.compare("sge", size, HUGE_PAGE_BYTES)
    alignment = code.select(is_large, constant(HUGE_PAGE_BYTES, INDEX), ALIGNMENT)
    code.branch(value(module.workspace.is_countable()), "allocate", "failed")
    code.begin("allocate")
    block = code.let(f"call ptr @malloc({code.binary('add', size, alignment)})")
    code.branch(Value(code.let(f"icmp ne ptr {block}, null"), BOOL), "run", "failed")
    code.begin("run")
    heap = _aligned(code, block, alignment)
    if "linux" in module.target.triple:
        # malloc maps a large block afresh for each call. Huge pages make that 512 times fewer page faults.
        code.definitions["madvise"] = "declare i32 @madvise(ptr, i64, i32)"
        with code.when(is_large):
            code.do(f"call i32 @madvise(ptr {heap}, {size}, i32 {_MADV_HUGEPAGE})")
    status = code.let(f"call i32 {body}(ptr %frame, ptr {heap})")
    code.do(f"call void @free(ptr {block})")
    code.do(f"ret i32 {status}")
    code.begin("failed")
    code.do(f"ret {module.status(Fault('memory'))}")
    module.definitions[module.symbol] = code.text(f"i32 @{module.symbol}(ptr %frame)")


def _aligned(code: Builder, pointer: str, alignment: Value) -> str:
    address = Value(code.let(f"ptrtoint ptr {pointer} to i64"), INDEX)
    return code.offset(
        pointer, code.binary("and", code.binary("sub", 0, address), code.binary("sub", alignment, 1))
    )
