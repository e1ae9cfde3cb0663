"""`print`. A kernel keeps the numbers of each line on a list, and the call prints them when it returns."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.lists import List, learn, learn_item, new_list
from polyopt.frontends.python.functions.elementwise import folded
from polyopt.frontends.python.interpreter.optionals import OptionalInterpreter
from polyopt.frontends.python.values.tensors import Site, Tensor, Value, describe, is_scalar, tensor, typed
from polyopt.model.convention import Form, Printing
from polyopt.model.expr import const


class Log:
    """The lines that earlier passes found. A fallback returns what its program does, so it can add none."""

    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._order = self._list(("lines",), 0) if out.facts.lines else None
        self._lines = {
            (text, dtypes): self._list((text, dtypes), tuple(typed(const(0, each)) for each in dtypes) or 0)
            for text, dtypes in out.facts.lines
        }

    def _list(self, key: Site, example: Value) -> List:
        site = ("printed", *key)
        learn(self._out, site, False, grows=True)
        learn_item(self._out, site, example, False)
        self._out.facts.list_names[site] = "printed"
        return new_list(self._out, site)

    def add(self, text: str, numbers: Sequence[Tensor]) -> None:
        facts, key = self._out.facts, (text, tuple(each.dtype for each in numbers))
        if key in self._lines and self._order:
            if numbers:
                self._lines[key].growing().append(tuple(typed(each.expr) for each in numbers))
            self._order.growing().append([*self._lines].index(key))
        elif not self._out.general:
            facts.learn(facts.lines, key, True)
        elif not facts.changed:
            raise SourceError(
                "this `print` cannot run for these arguments: return the values, and print them"
            )

    def with_lines(self, form: Form, leaves: list[Value]) -> Form:
        if self._order is None:
            return form
        first = len(leaves)
        types = tuple(tuple(each.numpy.name for each in dtypes) for _, dtypes in self._lines)
        leaves += [self._order, *self._lines.values()]
        return Printing(form, first, tuple(text for text, _ in self._lines), types)


class PrintingInterpreter(OptionalInterpreter):
    log: Log

    def call_source(self, node: ast.Call, function: Value) -> Value:
        if function is not print:
            return super().call_source(node, function)
        options = {"sep": " ", "end": "\n"} | {
            str(each.arg): self.evaluate(each.value) for each in node.keywords
        }
        options.pop("flush", None)
        if len(options) > 2 or not all(isinstance(each, str) for each in options.values()):
            raise SourceError("`print` takes only `sep`, `end` and `flush`, as constants")
        fields = [
            part.value for each in node.args for part in _parts(each) if isinstance(part, ast.FormattedValue)
        ]
        values, numbers = iter(self.operands(fields)), list[Tensor]()
        words = ("".join(_text(part, values, numbers) for part in _parts(each)) for each in node.args)
        self.log.add(_escaped(options["sep"]).join(words) + _escaped(options["end"]), numbers)
        return None


def _parts(node: ast.expr) -> Sequence[ast.expr]:
    if isinstance(node, ast.Starred):
        raise SourceError("`*` is not supported in `print`: name each value")
    return node.values if isinstance(node, ast.JoinedStr) else [ast.FormattedValue(node, ord("s"), None)]


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _text(part: ast.expr, values: Iterator[Value], numbers: list[Tensor]) -> str:
    """As for `str.format`. The numbers that it stands for are added to `numbers`."""
    if isinstance(part, ast.Constant):
        return _escaped(str(part.value))
    assert isinstance(part, ast.FormattedValue)
    spec = _parts(part.format_spec) if part.format_spec else ()
    if not all(isinstance(each, ast.Constant) for each in spec):
        raise SourceError("the format of a printed number must be written out, as in `{x:.3f}`")
    conversion = "" if part.conversion < 0 else f"!{chr(part.conversion)}"
    field = f"{{{conversion}:{''.join(_text(each, values, numbers) for each in spec)}}}"
    return _field(field, next(values), numbers)


def _field(field: str, value: Value, numbers: list[Tensor]) -> str:
    if value is None or isinstance(value, str | np.dtype | Enum):
        return _escaped(folded(field.format, [value]))
    if type(value) is tuple and all(map(is_scalar, value)):
        return f"({', '.join(_field('{!s}', each, numbers) for each in value)}{',' * (len(value) == 1)})"
    if not is_scalar(value):
        raise SourceError(f"{describe(value)} cannot be printed in a kernel: print its numbers, or return it")
    numbers.append(tensor(value).read())
    return field
