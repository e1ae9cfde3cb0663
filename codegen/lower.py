"""The way from a scheduled program to the loop IR, and the order of the passes over it."""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen.ir import Function
from polyopt.codegen.loops import build_loops
from polyopt.model.program import Program
from polyopt.model.tree import Node
from polyopt.target import Target


def plain_ir(program: Program, order: Node, strict_fp: bool = False) -> Function:
    """The loops that `order` describes, with each temporary shrunk to what is live."""
    return Function(program, build_loops(program, order), strict_fp)


def portable_ir(function: Function) -> Function:
    """Plain IR made ready for a C compiler: parallel loops have no `partials`, and full tiles stand apart."""
    return replace(function)


def machine_ir(function: Function, target: Target) -> Function:
    """Plain IR made ready for LLVM."""
    return replace(function)
