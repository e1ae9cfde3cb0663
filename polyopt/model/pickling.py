"""Pickles Programs, and functions by value with the source text that the Python front end needs."""

from __future__ import annotations

import hashlib
import io
import linecache
import marshal
import pickle
from dataclasses import fields
from types import CodeType
from typing import Any

import cloudpickle

from polyopt.model.program import Program


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return _code_with_source, (marshal.dumps(value), linecache.getlines(value.co_filename))
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    """For `pickle.loads`."""
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def reduce_program(program: Program) -> tuple[Any, ...]:
    """The fallback travels as a Program, so that the front end's state can stay behind."""
    program = program.with_fallback_made()
    return _program, (dumps({field.name: getattr(program, field.name) for field in fields(program)}),)


def _program(values: bytes) -> Program:
    return Program(**pickle.loads(values))


def _code_with_source(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    file = code.co_filename
    here = linecache.getlines(file)
    if not lines or here == lines:
        return code
    if here:  # another file of the same name
        file += f" (pickled {hashlib.sha256(repr(lines).encode()).hexdigest()[:8]})"
    linecache.cache[file] = sum(map(len, lines)), None, lines, file
    return _moved(code, file)


def _moved(code: CodeType, file: str) -> CodeType:
    constants = (_moved(each, file) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(constants))
