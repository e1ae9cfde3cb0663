"""Pickles Programs, and functions by value with the source text that the Python front end needs."""

from __future__ import annotations

import io
import marshal
import pickle
from dataclasses import fields
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any

import cloudpickle

from polyopt.errors import Error
from polyopt.model.program import Program
from polyopt.model.texts import keep, possible_texts


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return _code_with_source, (MAGIC_NUMBER, marshal.dumps(value), tuple(possible_texts(value)))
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


def _code_with_source(version: bytes, marshalled: bytes, texts: tuple[str, ...]) -> CodeType:
    if version != MAGIC_NUMBER:
        raise Error("this function was pickled by another version of Python, whose bytecode is different")
    code: CodeType = marshal.loads(marshalled)
    keep(code, *texts)
    return code
