"""Finds the definition in a text that Python compiles to a given code object, by compiling it again."""

from __future__ import annotations
import __future__

import ast
import copy
import operator
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from types import CodeType
from typing import Any

from polyopt.frontends.python.source.bytecode import is_same_code, nested_code

AnyDefinition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FUTURES = reduce(
    operator.or_, (getattr(__future__, name).compiler_flag for name in __future__.all_feature_names)
)
_PYTEST = "@pytest_ar"  # the global by which rewritten assertions reach the module that rewrote them
_MARKER = ".marker"  # no source can spell this parameter
# The field of each node that is renamed from `__x` to `_Class__x` inside a class.
_PRIVATE = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.Attribute: "attr",
    ast.FunctionDef: "name",
    ast.alias: "asname",
}


@dataclass(frozen=True)
class _Found:
    node: AnyDefinition
    line: int  # as `co_firstlineno` counts, from the first decorator
    statement: int  # the top-level statement that holds it
    owner: str  # the class that it is in


@dataclass(frozen=True)
class _Compilation:
    """One way in which a text may have been compiled."""

    text: str
    futures: int  # a notebook carries these from cell to cell
    optimise: int  # as for `python -O`
    rewriter: tuple[Any, str, Any] | None  # pytest's module, the path and pytest's configuration
    statement: int | None = None  # a notebook compiles each alone, and calls then compile differently
    lambda_number: int | None = None  # the other lambdas on this one's line are marked


def definition_in(text: str, code: CodeType, namespace: dict[str, Any]) -> AnyDefinition | None:
    """The definition as Python reads it, or None. It may have moved, so long as it does the same."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they were given when Python compiled it
        named = _definitions(text).get(code.co_name, [])
        for plain in _compilations(text, code, namespace):
            for number, found in sorted(enumerate(named), key=lambda n: abs(n[1].line - code.co_firstlineno)):
                for setup in plain, replace(plain, statement=found.statement):
                    compiled = _compiled(setup).get((code.co_name, found.line), [])
                    if not any(is_same_code(code, each) for each in compiled):
                        continue
                    if sum(other.line == found.line for other in named) > 1:
                        marked = _compiled(replace(setup, lambda_number=number))[code.co_name, found.line]
                        own = next((each for each in marked if _MARKER not in each.co_varnames), None)
                        if own is None or not is_same_code(code, own):
                            continue
                    return _as_compiled(found, setup)
    return None


def _compilations(text: str, code: CodeType, namespace: dict[str, Any]) -> Iterator[_Compilation]:
    rewriter = None
    if _PYTEST in namespace and any(_PYTEST in each.co_names for each in nested_code(code)):
        rewriter = namespace[_PYTEST], code.co_filename, getattr(namespace.get("__loader__"), "config", None)
    # A pickled function may come from a process with the other setting.
    for optimise in (1, 0) if sys.flags.optimize else (0, 1):
        yield _Compilation(text, code.co_flags & _FUTURES, optimise, rewriter)


@lru_cache(maxsize=16)
def _tree(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[str, list[_Found]]:
    definitions: dict[str, list[_Found]] = {}
    for name, found in _walk(_tree(text)):
        definitions.setdefault(name, []).append(found)
    return definitions


def _walk(tree: ast.Module) -> Iterator[tuple[str, _Found]]:
    for number, statement in enumerate(tree.body):
        pending: list[tuple[ast.AST, str]] = [(statement, "")]
        while pending:
            node, owner = pending.pop()
            if isinstance(node, ast.Lambda):
                yield "<lambda>", _Found(node, node.lineno, number, owner)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                line = min(each.lineno for each in (node, *node.decorator_list))
                yield node.name, _Found(node, line, number, owner)
            for child in ast.iter_child_nodes(node):
                is_member = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
                pending.append((child, node.name if is_member else owner))  # type: ignore[attr-defined]


@lru_cache(maxsize=32)
def _compiled(setup: _Compilation) -> dict[tuple[str, int], list[CodeType]]:
    """The functions by name and first line, each before those inside it."""
    flags = setup.futures | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        module = compile(_input(setup), "", "exec", flags, dont_inherit=True, optimize=setup.optimise)
    except (SyntaxError, ValueError):
        return {}
    compiled: dict[tuple[str, int], list[CodeType]] = {}
    for code in nested_code(module):
        compiled.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return compiled


def _input(setup: _Compilation) -> str | ast.Module:
    if setup.rewriter is None and setup.lambda_number is None:
        if setup.statement is None:
            return setup.text
        return ast.Module([_tree(setup.text).body[setup.statement]], [])
    tree = ast.parse(setup.text)  # a copy that may be changed
    if setup.lambda_number is not None:
        _mark_other_lambdas(tree, setup.lambda_number)
    chosen = None if setup.statement is None else tree.body[setup.statement]
    if setup.rewriter:
        module, path, configuration = setup.rewriter
        module.rewrite_asserts(tree, setup.text.encode(), path, configuration)
    return ast.Module([chosen], []) if chosen else tree


def _mark_other_lambdas(tree: ast.Module, number: int) -> None:
    """Give an extra parameter to every other lambda on a lambda's line, but for those in its body."""
    lambdas = [found.node for _, found in _walk(tree) if isinstance(found.node, ast.Lambda)]
    chosen = lambdas[number]
    spared = {chosen, *ast.walk(chosen.body)}
    for other in lambdas:
        if other.lineno == chosen.lineno and other not in spared:
            other.args.kwonlyargs.append(ast.copy_location(ast.arg(_MARKER), other))
            other.args.kw_defaults.append(None)


def _as_compiled(found: _Found, setup: _Compilation) -> AnyDefinition:
    """With what the compiler does before it makes code: `-O`, and the renaming of private names."""
    prefix = found.owner.lstrip("_")
    drops_asserts = bool(setup.optimise) and not setup.rewriter
    uses_debug = any(isinstance(node, ast.Name) and node.id == "__debug__" for node in ast.walk(found.node))
    if not (prefix or drops_asserts or uses_debug):
        return found.node

    class Compiler(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.Assert) and drops_asserts:
                return ast.copy_location(ast.Pass(), node)
            if isinstance(node, ast.Name) and node.id == "__debug__":
                return ast.copy_location(ast.Constant(not setup.optimise), node)
            name = getattr(node, field := _PRIVATE.get(type(node), ""), None) or ""
            if prefix and name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{prefix}{name}")
            return self.generic_visit(node)

    definition = copy.deepcopy(found.node)
    Compiler().generic_visit(definition)
    return definition
