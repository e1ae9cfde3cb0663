"""A program that calls a function of which only the name is known can be looked at, but not compiled."""

from __future__ import annotations

from polyopt.codegen.backend import Backend
from polyopt.codegen.ir import Function
from polyopt.errors import SourceError


def refuse_unknown_functions(function: Function, backend: Backend) -> Function:
    names = ", ".join(function.program.unknown_functions)
    raise SourceError(
        f"cannot compile a call of {names}: put its definition in the file", function.program.location
    )
