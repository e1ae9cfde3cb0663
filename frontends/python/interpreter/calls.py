"""Calls of everything but the functions that are inlined, and the arguments of any call."""

from __future__ import annotations

import ast
import inspect
from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from polyopt import limits
from polyopt.errors import SourceError
from polyopt.frontends.python import advice, library
from polyopt.frontends.python.functions import records, vectorised
from polyopt.frontends.python.functions.elementwise import folded
from polyopt.frontends.python.interpreter.constants import constant
from polyopt.frontends.python.interpreter.expressions import Evaluator
from polyopt.frontends.python.interpreter.inline_limits import too_many_calls
from polyopt.frontends.python.source.function import MISSING
from polyopt.frontends.python.source.numba_names import is_vectorised, thread_count
from polyopt.frontends.python.values.named_tuples import NamedItems, fields_of, stand_in
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    describe,
)
from polyopt.model.budgets.work import check_time


class Caller(Evaluator):
    _calls = 0

    @abstractmethod
    def call_source(self, node: ast.Call, function: Value) -> Value:
        """Inline a call that takes statements, or give MISSING if it is not one."""

    def attribute(self, owner: Value, name: str) -> Value:
        is_replace = isinstance(owner, NamedItems) and name == "_replace"
        return partial(_replaced, owner) if is_replace else super().attribute(owner, name)

    def _on_call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        if is_vectorised(function):
            return vectorised.call(self.out, function, *self.arguments(node))
        if (result := self.call_source(node, function)) is not MISSING:
            self._calls += 1
            if self._calls > limits.MAX_INLINED_CALLS:
                raise too_many_calls(None)
            check_time()
            return result
        if fields_of(function):
            return _named_tuple(function, *self.arguments(node))
        if isinstance(function, partial) and function.func is _replaced:
            return function(*self.arguments(node))
        if isinstance(getattr(function, "__self__", None), str):  # as in `mode.lower()`
            positional, keywords = self.arguments(node)
            if not any(isinstance(value, Tensor) for value in (*positional, *keywords.values())):
                return constant(folded(partial(function, **keywords), positional), function.__name__)
        if function is thread_count:
            return thread_count()
        is_for_records = function is np.recarray or isinstance(function, records.Copy)
        if library.knows(function) or is_for_records:
            positional, keywords = self.arguments(node, True)
            positional = [self.library_argument(function, value) for value in positional]
            if (result := records.call(self.out, function, positional, keywords)) is not None:
                return result
            if not is_for_records:
                return library.call(self.out, function, ast.unparse(node.func), positional, keywords)
        raise SourceError(advice.for_call(function, ast.unparse(node.func)))

    def library_argument(self, function: Value, value: Value) -> Value:
        return value

    def arguments(
        self, node: ast.Call, keeps_selections: bool = False
    ) -> tuple[list[Value], dict[str, Value]]:
        values = self.operands([*node.args, *(keyword.value for keyword in node.keywords)], keeps_selections)
        positional, keywords = len(values) - len(node.keywords), {}
        for keyword, value in zip(node.keywords, values[positional:], strict=True):
            if keyword.arg is None and not isinstance(value, dict):
                raise SourceError(f"only a dictionary can be unpacked with `**`, not {describe(value)}")
            for name, item in value.items() if keyword.arg is None else [(keyword.arg, value)]:
                if name in keywords:
                    raise SourceError(f"this call gives {name} twice")
                keywords[name] = item if keyword.arg else self.with_tables(constant(item, name))
        return values[:positional], keywords


def _named_tuple(kind: Any, positional: list[Value], keywords: dict[str, Value]) -> Value:
    if "_fields" not in vars(next(each for each in kind.__mro__ if "__new__" in vars(each))):
        raise SourceError(f"{kind.__name__} has a __new__ of its own: use a plain named tuple")
    bound = library.bind_arguments(inspect.signature(kind), kind.__name__, positional, keywords)
    bound.apply_defaults()
    return stand_in(kind)(constant(value, name) for name, value in bound.arguments.items())


def _replaced(items: NamedItems, positional: list[Value], keywords: dict[str, Value]) -> Value:
    return _named_tuple(
        items.kind, positional, dict(zip(fields_of(items.kind), items, strict=True)) | keywords
    )
