"""What a code object does, in a form that can be compared and hashed."""

from __future__ import annotations

import dis
import struct
from bisect import bisect_left
from collections.abc import Iterator
from types import CodeType

PADDING = frozenset({"NOP", "EXTENDED_ARG"})
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def meaning(code: CodeType) -> tuple[object, ...]:
    """The parameters, the names, and every instruction with its operand, down through inner functions.

    Only what serves line numbers is left out: the bytecode in a `__pycache__` may come from another patch
    release of Python, and those differ in it.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname not in PADDING]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect_left(offsets, step.argval)
        if step.opcode in dis.hasconst and step.arg is not None:
            return constant_key(code.co_consts[step.arg])
        return step.arg

    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_name, code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    return code.co_flags, parameters, names, [(step.opname, operand(step)) for step in steps]


def constant_key(value: object) -> object:
    """Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0, and equates a NaN with itself."""
    if isinstance(value, CodeType):
        return meaning(value)
    if isinstance(value, tuple):
        return [constant_key(item) for item in value]
    if isinstance(value, frozenset):
        return "frozenset", sorted(repr(constant_key(item)) for item in value)
    if isinstance(value, float):
        return type(value).__name__, struct.pack("d", value)
    return type(value).__name__, hex(value) if isinstance(value, int) else repr(value)
