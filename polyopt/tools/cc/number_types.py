"""The user's complex numbers and halves, which generated code knows only as their parts and their bits."""

from __future__ import annotations

from collections.abc import Mapping

from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.passes.complex_parts import real_arrays
from polyopt.frontends.c.symbols import Variable
from polyopt.model.dtypes import DType
from polyopt.model.program import Array, Program, Role

_BITS = "po_half_bits"


def source_type(dtype: DType) -> str:
    """How the user's C, with no header, spells a type."""
    if dtype.is_complex:
        return f"{dtype.real.c_name} _Complex"
    return "_Float16" if dtype.is_half else Helpers(embedded=True).type_name(dtype)


def as_parts(
    spellings: Mapping[str, str], program: Program, variables: Mapping[str, Variable]
) -> tuple[dict[str, str], list[str]]:
    """The spellings of the back end's arrays, given the program's, and the declarations that they use."""
    found: dict[str, str] = {}
    declarations: list[str] = []
    for name, text in spellings.items():
        array = program.arrays[name]
        if array.dtype.is_complex and array.role is Role.SCALAR:
            real, imag = real_arrays(array, program)
            found |= {real.name: f"(__real__ {text})", imag.name: f"(__imag__ {text})"}
        elif array.dtype.is_complex or array.dtype.is_half:
            pointer = f"po_{'bits' if array.dtype.is_half else 'parts'}{len(declarations)}"
            declarations.append(_declaration(pointer, text, array, variables[name]))
            found[name] = pointer if array.rank or array.dtype.is_complex else f"(*{pointer})"
        else:
            found[name] = text
    if any(program.arrays[name].dtype.is_half for name in spellings):
        declarations.insert(0, f"typedef unsigned short __attribute__((may_alias)) {_BITS};")
    return found, declarations


def _declaration(pointer: str, text: str, array: Array, variable: Variable) -> str:
    element = _BITS if array.dtype.is_half else array.dtype.real.c_name
    declarator, rank = f"*const {pointer}", 1 if array.flat else array.rank
    for axis in range(1, rank):
        row = text + "[0]" * axis
        if variable.type.pointers[axis]:
            declarator = f"*{declarator}"
        else:
            factor = "2 * " * (array.dtype.is_complex and axis == rank - 1)
            declarator = f"({declarator})[{factor}(sizeof {row} / sizeof {row}[0])]"
    return f"{element} {declarator} __attribute__((unused)) = (void *){'&' * (not array.rank)}{text};"
