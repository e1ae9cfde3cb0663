"""What `restrict` does not promise: it says nothing of the pointers that are made from its own."""

from __future__ import annotations

from pycparser import c_ast

from polyopt.frontends.c.derived import Pointee
from polyopt.frontends.c.liveness import STEPS
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.symbols import Kind, Node, Variable, descendants
from polyopt.frontends.c.values import COMPARISONS
from polyopt.model.dtypes import DType
from polyopt.tools.cc.blocks import Block


def may_be_based_on(block: Block, pointer: Variable, context: RegionContext) -> bool:
    """Whether the function may have made the block's address from the pointer before the region."""
    if not _is_copied(context.region.function.body, pointer, context):
        return pointer.name in context.also_used
    memory = block.variable
    if block.depth or type(memory) is not Pointee or memory.parent is not memory.root:
        return True  # it was loaded from memory, where anything may have been stored
    sources = [memory.root]
    for source in sources:  # which grows
        is_local = source.kind is not Kind.STATIC and not context.may_have_escaped(source)
        holds_pointers = any(source.type.pointers[1:]) or (source.type.struct and source is not memory.root)
        if source is pointer or holds_pointers or (source.is_pointer and not is_local):
            return True
        writes = context.flow.writes(context.region.function.body)
        given = [
            source.initialiser,
            *(getattr(node, "rvalue", None) for each, node in writes if each is source),
        ]
        sources += (
            each for each in context.flow.mentioned(*given) if not (_is_narrow(each) or each in sources)
        )
        if any(
            isinstance(node, c_ast.FuncCall) and node.name.name not in ("malloc", "calloc")
            for node in descendants(*given)
        ):
            return True
    return False


def has_members_set(struct: Variable, context: RegionContext) -> bool:
    """Whether the function gives it, or a member that may be a pointer, a value."""
    stores = (
        node for node in descendants(context.region.function.body) if isinstance(node, c_ast.Assignment)
    )
    targets = (node.lvalue for node in stores if isinstance(node.lvalue, c_ast.StructRef | c_ast.ID))
    return struct.initialiser is not None or any(
        context.flow.mentioned(each)[:1] == [struct] for each in targets
    )


def _is_narrow(variable: Variable) -> bool:
    """Whether it cannot hold an address."""
    return variable.is_scalar and variable.type.dtype not in (DType.INT64, DType.UINT64)


def _is_copied(node: Node, pointer: Variable, context: RegionContext, is_value: bool = False) -> bool:
    """Whether it is used for more than to load, store, step or compare. `is_value` if the node is."""
    if isinstance(node, c_ast.ID):
        return is_value and context.unit.symbols.variables.get(node) is pointer
    if node in context.region.statements and not context.repeats:
        return False
    if isinstance(node, c_ast.UnaryOp) and node.op == "&":
        return pointer in context.flow.mentioned(node)
    is_load = isinstance(node, c_ast.ArrayRef | c_ast.StructRef) or getattr(node, "op", "") == "*"
    is_number = is_load and pointer.type.rank == 1 and not pointer.type.struct
    if is_number or getattr(node, "op", "") in COMPARISONS:
        is_value = False
    elif isinstance(node, c_ast.Assignment):
        return _is_copied(node.rvalue, pointer, context, True) or _is_copied(
            node.lvalue, pointer, context, is_value
        )
    elif getattr(node, "op", "") not in STEPS:
        is_value |= isinstance(node, c_ast.Decl | c_ast.FuncCall)
    return any(_is_copied(child, pointer, context, is_value) for _, child in node.children())
