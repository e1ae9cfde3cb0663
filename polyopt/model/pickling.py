"""Pickles functions by value, with the source text that the Python front end needs."""

from __future__ import annotations

import io
import marshal
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any

import cloudpickle

from polyopt.errors import Error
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


def _code_with_source(version: bytes, marshalled: bytes, texts: tuple[str, ...]) -> CodeType:
    if version != MAGIC_NUMBER:
        raise Error("this function was pickled by another version of Python, whose bytecode is different")
    code: CodeType = marshal.loads(marshalled)
    keep(code, *texts)
    return code
