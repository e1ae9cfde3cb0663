"""Refuses early a function whose inlining and unrolling are sure to pass a limit.

The interpreter would take long to find that out. The count here is a lower bound: it leaves out all that a
constant condition might skip.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.python.library import is_from_library
from polyopt.frontends.python.source.function import (
    Definition,
    Source,
    assigned_names,
    body_of,
    captured,
    parameter_names,
    plain_function,
    source_of,
)

_Locals = Mapping[str, ast.FunctionDef | None]  # each local name, with its function if it has only that


def too_many_calls(location: Location | None) -> SourceError:
    return SourceError(
        f"there are more than {limits.MAX_INLINED_CALLS} calls of helper functions to inline: use a loop",
        location,
    )


def check_inline_limits(source: Source) -> None:
    _Counter().function(source, source.definition, {})


class _Counter:
    def __init__(self) -> None:
        self._known: dict[Definition, Counter[str]] = {}

    def function(self, source: Source, definition: Definition, outer: _Locals) -> Counter[str]:
        if definition not in self._known:
            self._known[definition] = Counter()  # for a call of itself
            body = body_of(definition)
            names = parameter_names(definition)
            names += assigned_names([node for node in body if not isinstance(node, ast.FunctionDef)])
            functions = [node for node in body if isinstance(node, ast.FunctionDef)]
            local: dict[str, ast.FunctionDef | None] = {node.name: node for node in functions}
            if len(local) < len(functions):
                local = dict.fromkeys(local)
            self._known[definition] = self._block(source, body, {**outer, **local, **dict.fromkeys(names)})
        return self._known[definition]

    def _block(self, source: Source, statements: Sequence[ast.stmt], local: _Locals) -> Counter[str]:
        total: Counter[str] = Counter()
        for node in statements:
            if isinstance(node, ast.For):
                copies = _least_copies(node.iter)
                inside = self._block(source, node.body, local) if copies else {}
                total.update({kind: count * copies for kind, count in inside.items()})
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Return) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
                total["stores"] += isinstance(target, ast.Subscript)
                for name in _called(node.value):
                    total.update(self._call(source, name, local))
            if total["calls"] > limits.MAX_INLINED_CALLS:
                raise too_many_calls(source.location(node))
            if total["stores"] > limits.MAX_STATEMENTS:
                raise SourceError(
                    f"there are more than {limits.MAX_STATEMENTS} statements", source.location(node)
                )
            if _may_jump(node):
                break
        return total

    def _call(self, source: Source, name: str, local: _Locals) -> Counter[str]:
        if name in local:
            inner = local[name]
            return self.function(source, inner, local) + Counter(calls=1) if inner else Counter()
        helper, found = plain_function(captured(source.function, name)), None
        if helper is not None and not is_from_library(helper):
            with suppress(SourceError):  # reading the call reports it
                found = source_of(helper)
        return self.function(found, found.definition, {}) + Counter(calls=1) if found else Counter()


def _least_copies(items: ast.expr) -> int:
    """How often the body of a loop is read: once for each item of a tuple, and once for a range."""
    match items:
        case ast.Tuple(elements) | ast.List(elements):
            return sum(not isinstance(element, ast.Starred) for element in elements)
        case ast.Call(ast.Name("range")):
            return 1
    return 0


def _called(value: ast.expr) -> Iterator[str]:
    pending: list[ast.AST] = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func.id
        if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Tuple | ast.Subscript):
            pending += ast.iter_child_nodes(node)


def _may_jump(node: ast.stmt) -> bool:
    if isinstance(node, ast.If | ast.Match):
        return any(isinstance(part, ast.Return | ast.Continue | ast.Raise) for part in ast.walk(node))
    return isinstance(node, ast.Return | ast.Continue | ast.Raise)
