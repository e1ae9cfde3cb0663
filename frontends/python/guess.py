"""Argument types for a function that has not been called, from its annotations and its use of them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt.frontends.python.kernels.distributions import METHODS
from polyopt.frontends.python.library import is_from_library
from polyopt.frontends.python.source.function import (
    Source,
    body_of,
    captured,
    plain_function,
    signature_of,
    source_of,
)
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.random_states import RandomApi
from polyopt.model.signature import ArgumentType, ArrayType, GeneratorType, ScalarType, TupleType

_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift)
_TAKE_SIZES = {"range", "zeros", "ones", "empty", "arange", "eye", "identity"}
_TAKE_ARRAYS = {"len", "enumerate", "zip", "reversed", "size", "shape", "outer", "copy", "fill", "astype"}
_TAKE_ARRAYS |= {
    "zeros_like",
    "ones_like",
    "empty_like",
    "full_like",
    "roll",
    "flip",
    "where",
    "norm",
    "dtype",
}
_REDUCTIONS = {"sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all", "cumsum"}
_TAKE_MATRICES = {"T", "transpose", "dot", "matmul", "tril", "triu"}
_PYTHON_TYPES = {"bool": BOOL, "int": INDEX, "float": DType.FLOAT64, "complex": DType.COMPLEX128}
_MAX_HELPER_DEPTH = 4


@dataclass
class _Use:
    """What the code shows of one parameter."""

    rank: int = 0  # at least this
    likely_rank: int = 0  # if nothing shows a rank
    is_integer: bool = False
    is_flag: bool = False
    draws: bool = False  # a method of a `Generator` is called on it
    items: tuple[_Use, ...] = ()  # of the names that it is unpacked into


def guess_types(function: Any, dtype: DType) -> dict[str, ArgumentType]:
    """Annotations decide where there are any. Otherwise ranks come from subscripts, and data is `dtype`."""
    source = source_of(function)
    uses = _Uses(source, 0).parameters
    types: dict[str, ArgumentType] = {}
    annotations = source.function.__annotations__
    for name, parameter in signature_of(source.function).parameters.items():
        has_default = parameter.default is not parameter.empty
        if not has_default or isinstance(parameter.default, int | float | complex | np.generic):
            hint = type(parameter.default) if has_default else parameter.empty
            annotation = annotations.get(name, hint)
            types[name] = _guess(
                "" if annotation is parameter.empty else _text(annotation), uses[name], dtype
            )
    return types


def _text(annotation: object) -> str:
    return annotation.__name__ if type(annotation) is type else str(annotation)


def _guess(annotation: str, use: _Use, dtype: DType) -> ArgumentType:
    """An annotation is read as text: `int`, `np.float32`, `"float32[:, :]"`, `NDArray[np.uint8]`."""
    if listed := re.fullmatch(r"(?:typing\.)?[tT]uple\[(.*)\]", annotation):
        texts = [text.strip(" '") for text in re.findall(r"(?:[^,[]|\[[^]]*\]+)+", listed[1])]
        texts = [texts[0]] * (len(use.items) or 2) if texts[-1:] == ["..."] else texts
        uses = use.items if len(use.items) == len(texts) else [_Use()] * len(texts)
        return TupleType(tuple(_guess(*item, dtype) for item in zip(texts, uses, strict=True)))
    if annotation.endswith("Generator") or use.draws:
        return GeneratorType(RandomApi.GENERATOR)
    if use.items and not (annotation or use.rank or use.likely_rank):
        return TupleType(tuple(_guess("", item, dtype) for item in use.items))
    named = re.findall(rf"\b(?:{'|'.join(map(str, DType))})(?=_?\b)", annotation)
    axes = re.search(r"\[([:,\s1]+)\]", annotation)
    is_array = bool(axes) or "array" in annotation.lower()
    if annotation in _PYTHON_TYPES:
        return ScalarType(_PYTHON_TYPES[annotation], weak=True)
    if named and not is_array:
        return ScalarType(DType(named[-1]), weak=False)
    rank = axes[1].count(",") + 1 if axes else use.rank or use.likely_rank or int(is_array)
    if rank:
        is_integer = use.is_integer and not dtype.is_integer
        return ArrayType(DType(named[-1]) if named else INDEX if is_integer else dtype, rank)
    if use.is_flag:
        return ScalarType(BOOL, weak=True)
    return ScalarType(INDEX if use.is_integer or dtype.is_integer else DType.FLOAT64, weak=True)


class _Uses(ast.NodeVisitor):
    def __init__(self, source: Source, depth: int) -> None:
        self._source, self._depth = source, depth
        names = signature_of(source.function).parameters
        self.parameters = {name: _Use() for name in names}
        self._rows = {name: (name, 0) for name in names}  # a name's parameter, and how many axes are fixed
        self._values: dict[str, list[ast.expr]] = {}  # what each local is assigned
        self._integers: list[ast.expr] = []
        for statement in body_of(source.definition):
            self.visit(statement)
        self._spread_integers()

    def _row(self, node: ast.expr) -> tuple[str, int] | None:
        """The parameter that an expression is a part of, and how many axes that part lacks."""
        if isinstance(node, ast.Name):
            return self._rows.get(node.id)
        if isinstance(node, ast.Subscript) and (row := self._row(node.value)):
            items = _items(node.slice)
            dropped = sum(not isinstance(item, ast.Slice) and not _is_filler(item) for item in items)
            return row[0], row[1] + dropped - sum(map(_is_new_axis, items))
        return None

    def _has_rank(self, node: ast.expr, rank: int) -> None:
        if row := self._row(node):
            use = self.parameters[row[0]]
            use.rank = max(use.rank, row[1] + rank)

    def _is_likely(self, node: ast.expr, rank: int) -> None:
        """An array expression: some parameter in it must be an array."""
        if isinstance(node, ast.BinOp):
            for side in node.left, node.right:
                if not (isinstance(side, ast.Name) and _is_scalar_name(side.id)):
                    self._is_likely(side, rank)
        elif isinstance(node, ast.Call) and node.args and _called(node) not in _REDUCTIONS:
            self._is_likely(node.args[0], rank)
        elif isinstance(node, ast.Name) and node.id in self.parameters:
            use = self.parameters[node.id]
            use.likely_rank = max(use.likely_rank, rank)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        items = _items(node.slice)
        if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
            self._has_rank(node.value.value, _rank_for_axis(node.slice))
        elif any(_is_filler(item) and not _is_new_axis(item) for item in items):
            self._is_likely(node.value, 2)
        else:
            self._has_rank(node.value, sum(not _is_filler(item) for item in items))
        self._integers += items
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            self._note_assignment(target, node.value)
        self.generic_visit(node)

    def _note_assignment(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._note_assignment(*pair)
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Attribute) and value.attr == "shape":
            self._has_rank(value.value, len(target.elts))
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Name) and value.id in self.parameters:
            names = list(map(ast.unparse, target.elts))
            self.parameters[value.id].items = tuple(self.parameters.setdefault(n, _Use()) for n in names)
            self._rows |= {name: (name, 0) for name in names}
        elif isinstance(target, ast.Name):
            self._values.setdefault(target.id, []).append(value)
            if (row := self._row(value)) and target.id not in self.parameters:
                self._rows[target.id] = row
        elif isinstance(target, ast.Subscript):
            slices = sum(isinstance(item, ast.Slice) or _is_filler(item) for item in _items(target.slice))
            if slices:
                self._is_likely(value, slices)

    def visit_For(self, node: ast.For | ast.comprehension) -> None:
        self._note_iteration(node.target, node.iter)
        self.generic_visit(node)

    visit_comprehension = visit_For

    def _note_iteration(self, target: ast.expr, items: ast.expr) -> None:
        if isinstance(items, ast.Call) and items.args and _called(items) in ("enumerate", "zip", "reversed"):
            targets = [target] if _called(items) == "reversed" else _items(target)
            targets = targets[-1:] if _called(items) == "enumerate" else targets
            for pair in zip(targets, items.args, strict=False):
                self._note_iteration(*pair)
        elif row := self._row(items):
            self._has_rank(items, 1 + isinstance(target, ast.Tuple))
            if isinstance(target, ast.Name):
                self._rows[target.id] = row[0], row[1] + 1
                self._values.setdefault(target.id, []).append(items)

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        test = node.test.operand if isinstance(node.test, ast.UnaryOp) else node.test
        if isinstance(test, ast.Name) and test.id in self.parameters:
            self.parameters[test.id].is_flag = True
        self.generic_visit(node)

    visit_IfExp = visit_If

    def visit_BinOp(self, node: ast.BinOp | ast.AugAssign) -> None:
        sides = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.target, node.value]
        if isinstance(node.op, _BITWISE):
            self._integers += sides
        if isinstance(node.op, ast.MatMult):
            for side in sides:
                self._is_likely(side, 1 if isinstance(side, ast.Name) and side.id.islower() else 2)
        elif isinstance(node, ast.AugAssign):
            self._note_assignment(node.target, node.value)
            if any(isinstance(part, ast.MatMult) for part in ast.walk(node.value)):
                self._is_likely(node.target, 1 if ast.unparse(node.target).islower() else 2)
        self.generic_visit(node)

    visit_AugAssign = visit_BinOp

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._note_function(node.attr, [node.value])
        is_parameter = isinstance(node.value, ast.Name) and node.value.id in self.parameters
        if is_parameter and (RandomApi.GENERATOR, node.attr) in METHODS:
            self.parameters[ast.unparse(node.value)].draws = True
        self.generic_visit(node)

    def _note_function(self, name: str, operands: list[ast.expr]) -> None:
        for operand in operands if name in _TAKE_ARRAYS | _TAKE_MATRICES | _REDUCTIONS else ():
            self._is_likely(operand, 2 if name in _TAKE_MATRICES else 1)

    def visit_Call(self, node: ast.Call) -> None:
        name = _called(node)
        if name in _TAKE_SIZES:
            self._integers += node.args if name == "range" else node.args[:1]
        if name == "len" and node.args and isinstance(node.args[0], ast.Subscript):
            self._has_rank(node.args[0], 1)
        if isinstance(node.func, ast.Attribute) or len(node.args) == 1:
            self._note_function(name, node.args if name in ("dot", "matmul", "outer") else node.args[:1])
        for axis in (keyword.value for keyword in node.keywords if keyword.arg == "axis"):
            owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            for operand in *node.args[:1], *owner:
                self._is_likely(operand, max(2, *map(_rank_for_axis, _items(axis))))
        if isinstance(node.func, ast.Name) and self._depth < _MAX_HELPER_DEPTH:
            self._note_helper(node, captured(self._source.function, name))
        self.generic_visit(node)

    def _note_helper(self, node: ast.Call, value: Any) -> None:
        helper = plain_function(value)
        if helper is None or is_from_library(helper):
            return
        uses = _Uses(source_of(helper), self._depth + 1).parameters
        passed = dict(zip(uses, node.args, strict=False)) | {
            k.arg: k.value for k in node.keywords if k.arg in uses
        }
        for name, argument in passed.items():
            self._has_rank(argument, uses[name].rank)
            self._is_likely(argument, uses[name].likely_rank)
            self._integers += [argument] * uses[name].is_integer

    def _spread_integers(self) -> None:
        """Whatever an integer is computed from by integer arithmetic is an integer too."""
        while self._integers:
            match self._integers.pop():
                case ast.Name(name):
                    self._integers += self._values.pop(name, [])
                    if name in self.parameters:
                        self.parameters[name].is_integer = True
                case ast.Subscript(value=inner) | ast.UnaryOp(operand=inner):
                    self._integers.append(inner)
                case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                    self._integers += [left, right]
                case ast.Tuple(parts) | ast.Call(ast.Name("min" | "max" | "abs"), parts):
                    self._integers += parts
                case ast.Slice(lower, upper, step):
                    self._integers += filter(None, (lower, upper, step))


def _items(key: ast.expr) -> list[ast.expr]:
    return key.elts if isinstance(key, ast.Tuple) else [key]


def _is_new_axis(item: ast.expr) -> bool:
    return ast.unparse(item).rpartition(".")[2] in ("None", "newaxis")


def _is_filler(item: ast.expr) -> bool:
    return _is_new_axis(item) or (isinstance(item, ast.Constant) and item.value is ...)


def _rank_for_axis(axis: ast.expr) -> int:
    text = ast.unparse(axis)
    return max(int(text) + 1, -int(text)) if re.fullmatch(r"-?\d", text) else 1


def _called(node: ast.Call) -> str:
    return node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")


def _is_scalar_name(name: str) -> bool:
    """By the usual convention, a lower-case word such as `alpha` or `eps` is a coefficient."""
    return name.islower() and len(name) > 1
