"""Memory from `malloc` and `calloc` that does not outlive the region, as a temporary."""

from __future__ import annotations

import operator
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce

from pycparser import c_ast

from polyopt.frontends.c import values
from polyopt.frontends.c.assignments import Assignments
from polyopt.frontends.c.derived import Allocated
from polyopt.frontends.c.operands import START, Choice, Pointer
from polyopt.frontends.c.symbols import Kind, Node, Variable, descendants
from polyopt.model.expr import ONE, ZERO, Expr, op
from polyopt.model.linear import simplify

_FILLS_WITH_ZEROS = {"malloc": False, "calloc": True}


def allocate(lower: Assignments, name: str, call: Node) -> Pointer:
    """The `sizeof` in the size says what the elements are, and the other factors how many."""
    unit, builder = lower.unit, lower.builder
    factors = [each for size in lower.arguments(call, 1 + _FILLS_WITH_ZEROS[name]) for each in _factors(size)]
    measures = [each for each in factors if isinstance(each, c_ast.UnaryOp) and each.op == "sizeof"]
    measured = lower.static_type(measures[0].expr) if len(measures) == 1 else None
    if measured is None or any(measured.pointers):
        raise unit.error(f"write the size for {name} as a count times the sizeof a number or a struct", call)
    holder, is_freed = _holder(lower, call)
    if builder.counters and not is_freed:
        raise unit.error(f"in a loop, the memory from {name} must be freed later in the same block", call)
    counts = [each for each in factors if each is not measures[0]]
    axes = measured.extents if not counts else (None, *measured.extents)
    extents = [_extent(lower, each, name) for each in (*counts, *measured.extents)]
    element = replace(measured.subscripted(measured.rank), qualifiers=frozenset())
    ctype = replace(element, extents=axes or (None,), pointers=(False,) * max(len(axes), 1))
    # A helper that allocates is inlined once for each call of it, and each has memory of its own.
    earlier = {each.root for each in lower.bindings.arrays if each.root.declaration is call}
    variable = lower.variables.setdefault((call, len(earlier)), Allocated(holder, ctype, Kind.LOCAL, call))
    rows = lower.bindings.plan.row_lengths.get(variable, ()) if ctype.rank == 1 else ()
    shape = _rows(lower, extents[: len(counts)], rows) if counts or not axes else []
    lower.begin(variable, shape=(*shape, *extents[len(counts) :]))
    if _FILLS_WITH_ZEROS[name]:
        _clear(lower, variable, call)
    return Pointer(variable, (START,), is_void=True)


def free(lower: Assignments, call: Node) -> None:
    (argument,) = lower.arguments(call, 1)
    address = lower.as_address(lower.operand(argument), call)
    options = address.options.values() if isinstance(address, Choice) else [address]
    if not all(each.is_null or isinstance(each.variable, Allocated) for each in options):
        raise lower.unit.error("only memory that was allocated in the region can be freed in it", call)


def _factors(node: Node) -> list[Node]:
    is_product = isinstance(node, c_ast.BinaryOp) and node.op == "*"
    return [*_factors(node.left), *_factors(node.right)] if is_product else [node]


def _extent(lower: Assignments, node: Node | None, name: str) -> Expr:
    extent = node and lower.extent(node)
    if extent is None:
        raise lower.unit.error(f"the size for {name} may depend only on sizes", node)
    lower.builder.require(
        op("ge", extent, ZERO), f"the size for {name} is negative", lower.unit.location(node)
    )
    return extent


def _rows(lower: Assignments, factors: list[Expr], lengths: tuple[Expr, ...]) -> list[Expr]:
    """The lengths of the rows that subscripts show are taken out of the count, if they are factors of it."""
    rest, columns = list(map(simplify, factors)), list(map(simplify, lengths))
    if all(rest.count(each) >= columns.count(each) for each in columns):
        for each in columns:
            rest.remove(each)
    else:
        columns = []
    count = simplify(reduce(operator.mul, rest) if rest else ONE)
    return [lower.builder.affine(count) or count, *columns]


def _holder(lower: Assignments, call: Node) -> tuple[str, bool]:
    """The name of the pointer that takes the memory, and whether its block goes straight on to free that."""
    position = lower.unit.position(call)
    name = next(name for name, span in lower.unit.definitions.items() if position in span)
    for block in descendants(lower.unit.function(name).body):
        statements = list(block) if isinstance(block, c_ast.Compound) else []
        for number, node in enumerate(statements):
            value = node.init if isinstance(node, c_ast.Decl) else getattr(node, "rvalue", None)
            pointer = lower.variables.get(getattr(node, "lvalue", node))
            if pointer and call in (value, getattr(value, "expr", None)):
                for later in statements[number + 1 :]:
                    if getattr(getattr(later, "name", None), "name", None) == "free":
                        if pointer in lower.flow.mentioned(later):
                            return pointer.name, True
                    elif pointer in lower.flow.written(later) or any(
                        isinstance(each, c_ast.Continue | c_ast.Goto | c_ast.Break) for each in _jumps(later)
                    ):
                        break
                return pointer.name, False
    return "heap", False


def _jumps(node: Node) -> list[Node]:
    """The statements in it but those of its loops, and every goto."""
    if isinstance(node, c_ast.For | c_ast.While | c_ast.DoWhile):
        return [each for each in descendants(node) if isinstance(each, c_ast.Goto)]
    return [node, *(each for child in node for each in _jumps(child))]


def _clear(lower: Assignments, variable: Variable, call: Node) -> None:
    if variable.type.struct:
        raise lower.unit.error("calloc of structs is not supported: use malloc, and set the members", call)
    array = lower.bindings.arrays[variable]
    with ExitStack() as stack:
        loops = (
            lower.builder.loop(f"{array.name}_{n}", ZERO, extent) for n, extent in enumerate(array.shape)
        )
        element = array.at(*map(stack.enter_context, loops))
        lower.emit(element, values.constant(0, values.INT), call, f"{array.name}_clear")
