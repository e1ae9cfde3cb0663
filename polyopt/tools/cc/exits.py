"""The C that makes the jumps out of a rewritten region, once its new loops have said which."""

from __future__ import annotations

from pycparser import c_ast

from polyopt.codegen.c.layout import indented
from polyopt.frontends.c.region_exits import RegionExits
from polyopt.frontends.c.symbols import Node
from polyopt.model.dtypes import INDEX
from polyopt.tools.cc.number_types import source_type


def exit_code(exits: RegionExits) -> tuple[list[str], list[str]]:
    """Declarations for before the new loops, and statements for after the old ones."""
    if exits.exit is None:
        return [], []
    types = ("void *" if v.is_pointer else f"{source_type(v.cell_type or INDEX)} " for v in exits.variables)
    declarations = [f"{kind}{each.name} = 0;" for kind, each in zip(types, exits.variables, strict=True)]
    jumps = []
    for number, node in enumerate(exits.ways_out, 1):
        # A compiler would otherwise warn that the function may end without a result.
        is_sure = exits.always_jumps and number == len(exits.ways_out)
        jumps += [f"(void){exits.exit.name};"] * (is_sure and number == 1)
        jumps.append(f"if ({exits.exit.name} == {number}) " * (not is_sure) + _jump(node, exits))
    return declarations, ["else {", *indented(jumps), "}"]


def _jump(node: Node, exits: RegionExits) -> str:
    if isinstance(node, c_ast.Return):
        return f"return {exits.result.name};" if exits.result else "return;"
    if isinstance(node, c_ast.Goto):
        return f"goto {node.name};"
    return "break;" if isinstance(node, c_ast.Break) else "continue;"
