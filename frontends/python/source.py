"""Finds the syntax tree of a function, and the values that it captures."""

from __future__ import annotations

import ast
import builtins
import dis
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from polyopt import limits
from polyopt.errors import Location, SourceError

Definition = ast.FunctionDef | ast.Lambda
MISSING = object()


@dataclass(frozen=True, eq=False)
class Source:
    function: FunctionType
    definition: Definition
    lines: list[str]

    def location(self, node: ast.stmt | ast.expr | ast.arg) -> Location:
        text = self.lines[node.lineno - 1].rstrip("\r\n")
        column = len(text.encode()[: node.col_offset].decode(errors="ignore"))
        return Location(self.function.__code__.co_filename, node.lineno, column, text)


def plain_function(value: Any) -> FunctionType | None:
    """The Python function that a value is, or that it was compiled from."""
    value = getattr(value, "py_func", value) if callable(value) else value
    return value if isinstance(value, FunctionType) else None


def captured(function: FunctionType, name: str) -> Any:
    """What a name that is not local means in the function, or MISSING."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name not in cells:
        return function.__globals__.get(name, vars(builtins).get(name, MISSING))
    try:
        return cells[name].cell_contents
    except ValueError:
        return MISSING


def source_of(value: Any) -> Source:
    function = plain_function(value)
    if function is None:
        raise SourceError(f"a kernel must be a plain Python function, not {type(value).__name__}")
    code = function.__code__
    place = Location(code.co_filename, code.co_firstlineno)
    for is_second_try in False, True:
        if is_second_try:
            linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__)
        if definition := _definition("".join(lines), code, place):
            return Source(function, definition, lines)
    if not lines:
        raise SourceError(
            f"the source of {code.co_name} cannot be found: define it in a file or a notebook cell", place
        )
    raise SourceError(f"the file has changed since {code.co_name} was defined: import it again", place)


def _definition(text: str, code: CodeType, place: Location) -> Definition | None:
    if len(text) > limits.MAX_SOURCE_BYTES:
        raise SourceError(f"the file is larger than {limits.MAX_SOURCE_BYTES} bytes", place)
    definitions, compiled = _index(text)
    key = (code.co_name, code.co_firstlineno)
    if not any(_same_code(code, other) for other in compiled.get(key, ())):
        return None
    found = definitions.get(key, [])
    if len(found) > 1:
        raise SourceError("there are several lambdas on this line: give each a line of its own", place)
    if not found or isinstance(found[0], ast.AsyncFunctionDef):
        raise SourceError(f"{code.co_name} is not a plain function", place)
    return found[0]


@lru_cache(maxsize=16)
def _index(
    text: str,
) -> tuple[
    dict[tuple[str, int], list[Definition | ast.AsyncFunctionDef]], dict[tuple[str, int], list[CodeType]]
]:
    """The functions of a file by name and first line, parsed and compiled."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            module = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}, {}
    definitions: dict[tuple[str, int], list[Definition | ast.AsyncFunctionDef]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            definitions[node.name, min(each.lineno for each in (node, *node.decorator_list))] = [node]
        elif isinstance(node, ast.Lambda):
            definitions.setdefault(("<lambda>", node.lineno), []).append(node)
    compiled: dict[tuple[str, int], list[CodeType]] = {}
    for code in nested_code(module):
        compiled.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return definitions, compiled


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _same_code(running: CodeType, from_file: CodeType) -> bool:
    if any(name.startswith("@") for name in (*running.co_varnames, *running.co_names)):
        return True  # pytest has rewritten its assertions
    return _gist(running) == _gist(from_file)


def _gist(code: CodeType) -> list[object]:
    """The names, constants and operators in order. How calls compile depends on the rest of the file."""
    return [
        (step.opname.partition("_")[0], step.argrepr.replace("NULL + ", "").replace(" + NULL", ""))
        if step.opcode not in dis.hasname
        else step.argval
        for each in nested_code(code)
        for step in dis.get_instructions(each)
        if step.opname.startswith(("LOAD", "STORE", "BINARY", "INPLACE", "UNARY", "COMPARE"))
        and not isinstance(step.argval, CodeType | frozenset)
    ]


def body_of(definition: Definition) -> list[ast.stmt]:
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)]
    return definition.body


def assigned_names(statements: list[ast.stmt]) -> list[str]:
    """The names that the statements bind, leaving out those of inner scopes."""
    names: list[str] = []
    pending: list[ast.AST] = list(reversed(statements))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            pending += reversed(list(ast.iter_child_nodes(node)))
    return list(dict.fromkeys(names))
