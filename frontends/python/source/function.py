"""Finds the syntax tree of a function, and the values that it captures."""

from __future__ import annotations

import ast
import inspect
import io
import weakref
from dataclasses import dataclass
from operator import attrgetter
from types import CellType, CodeType, FunctionType
from typing import Any

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.python.source.bytecode import check_size
from polyopt.frontends.python.source.numba_names import is_vectorised
from polyopt.frontends.python.source.recompile import definition_in
from polyopt.model.texts import keep, possible_texts

Definition = ast.FunctionDef | ast.Lambda
MISSING = object()

# By the id of a living code object. Every pass over a function must see the same nodes.
_FOUND: dict[int, tuple[Definition, list[str]]] = {}


@dataclass(frozen=True, eq=False)
class Source:
    function: FunctionType
    definition: Definition
    lines: list[str]
    call_site: Location | None = None  # a library kernel's code is all placed at the user's call

    def location(self, node: ast.stmt | ast.expr | ast.arg) -> Location:
        if self.call_site:
            return self.call_site
        text = self.lines[node.lineno - 1].rstrip("\r\n")
        column = len(text.encode()[: node.col_offset].decode(errors="ignore"))
        return Location(self.function.__code__.co_filename, node.lineno, column, text)


def plain_function(value: Any) -> FunctionType | None:
    """The Python function that a value is, or that it was compiled from."""
    # Any other wrapper may have copied `py_func` from a kernel, and do more than call it.
    if type(value).__module__.partition(".")[0] in ("polyopt", "numba"):
        value = getattr(attrgetter("_dispatcher")(value) if is_vectorised(value) else value, "py_func", value)
    return value if isinstance(value, FunctionType) else None


def signature_of(function: FunctionType) -> inspect.Signature:
    """How calls bind, whatever `__wrapped__` or `__signature__` claim. It has no annotations."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare)


def builtins_of(function: FunctionType) -> dict[str, Any]:
    builtins: dict[str, Any] = attrgetter("__builtins__")(function)
    return builtins


def captured(function: FunctionType, name: str) -> Any:
    """What a name that is not local means in the function, or MISSING."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name not in cells:
        return function.__globals__.get(name, builtins_of(function).get(name, MISSING))
    return cell_contents(cells[name])


def cell_contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING


def source_of(value: Any) -> Source:
    """The definition that compiles to the very code that the function holds."""
    function = plain_function(value)
    if function is None:
        raise SourceError(f"a kernel must be a plain Python function, not {type(value).__name__}")
    code = function.__code__
    if id(code) not in _FOUND:
        _FOUND[id(code)] = _search(code, function.__globals__)
        weakref.finalize(code, _FOUND.pop, id(code), None)
    return Source(function, *_FOUND[id(code)])


def _search(code: CodeType, namespace: dict[str, Any]) -> tuple[Definition, list[str]]:
    check_size(code)
    name, place = code.co_name, Location(code.co_filename, code.co_firstlineno)
    reason = f"the source of {name} cannot be found: define it in a file or a notebook cell"
    for text in possible_texts(code, namespace):
        if len(text) > limits.MAX_SOURCE_BYTES:
            reason = f"the file is larger than {limits.MAX_SOURCE_BYTES} bytes"
            continue
        try:
            definition = definition_in(text, code, namespace)
        except RecursionError:
            raise SourceError("the code is nested too deeply", place) from None
        if isinstance(definition, ast.AsyncFunctionDef):
            raise SourceError(f"{name} is not a plain function", place)
        if definition:
            keep(code, text)
            return definition, io.StringIO(text, newline=None).readlines()
        reason = (
            f"the file has changed since {name} was defined: import it again. If it has not, then its "
            f"__pycache__ is stale, or a tool has rewritten the code of {name}"
        )
    raise SourceError(reason, place)


def body_of(definition: Definition) -> list[ast.stmt]:
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)]
    return definition.body


def parameter_names(definition: Definition) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)]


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
