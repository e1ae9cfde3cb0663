"""What a code object does, in a form that can be compared and hashed."""

from __future__ import annotations

import dis
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from polyopt.errors import Location, SourceError

MAX_INSTRUCTIONS = 100_000
PADDING = frozenset({"NOP", "EXTENDED_ARG"})
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def check_size(code: CodeType) -> None:
    """Disassembly is slow, and quadratic in the number of jumps."""
    opcodes = b"".join(each.co_code[::2] for each in nested_code(code))
    if len(opcodes) - opcodes.count(0) > MAX_INSTRUCTIONS:  # zeros are room for the interpreter's caches
        raise SourceError(
            f"{code.co_name} has more than {MAX_INSTRUCTIONS} bytecode instructions: split it, or use loops",
            Location(code.co_filename, code.co_firstlineno),
        )


def is_same_code(one: CodeType, other: CodeType) -> bool:
    """Whether they run the same instructions on the same operands, down through inner functions.

    What only serves line numbers may differ: a function may have moved, and the bytecode in a `__pycache__`
    may come from another patch release of Python.
    """
    if _interface(one) != _interface(other):
        return False
    return constant_key(one) == constant_key(other) or _unpadded(one) == _unpadded(other)


def _interface(code: CodeType) -> tuple[object, ...]:
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_name, code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    return code.co_flags, parameters, names


@lru_cache(maxsize=16)
def _unpadded(code: CodeType) -> object:
    steps = [step for step in dis.get_instructions(code) if step.opname not in PADDING]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect_left(offsets, step.argval)
        if step.opcode in dis.hasconst and step.arg is not None:
            constant = code.co_consts[step.arg]
            return _unpadded(constant) if isinstance(constant, CodeType) else constant_key(constant)
        return step.arg

    return _interface(code), [(step.opname, operand(step)) for step in steps]


def constant_key(value: object) -> object:
    """Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0, and equates a NaN with itself."""
    if isinstance(value, CodeType):
        return _interface(value), value.co_code, constant_key(value.co_consts)
    if isinstance(value, tuple):
        return [constant_key(item) for item in value]
    if isinstance(value, frozenset):
        return "frozenset", sorted(repr(constant_key(item)) for item in value)
    if isinstance(value, float):
        return type(value).__name__, struct.pack("d", value)
    return type(value).__name__, hex(value) if isinstance(value, int) else repr(value)
