"""A benchmark's loops as a person would write them in C, for the C compilers.

It goes by the Python text and uses nothing of polyopt, so the C is also an independent answer. Arrays are
`restrict` and their extents are constants, which is more than polyopt is told.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

_PRELUDE = """#include <stdint.h>
#include <stdlib.h>
#include <tgmath.h>
#undef I
#define min(a, b) ((b) < (a) ? (b) : (a))
#define max(a, b) ((b) > (a) ? (b) : (a))
#define abs(a) _Generic((a), float: fabsf, double: fabs, default: labs)(a)
#define mod(a, b) ((a) % (b) < 0 ? (a) % (b) + (b) : (a) % (b))
"""
_SYMBOLS = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.And: "&&", ast.Or: "||"},
    **{ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
}
_FUNCTIONS = {"abs", "erf", "exp", "log", "rint", "sqrt"}


def c_type(dtype: Any) -> str:
    name = np.dtype(dtype).name
    return {"float32": "float", "float64": "double"}.get(name, f"{name}_t")


def c_source(function: Callable[..., Any], args: Sequence[Any]) -> str:
    """A C file that defines `kernel`, for arguments like these. A Python int is an `int`.

    Raises NotImplementedError for what is more than loops over elements, such as a slice.
    """
    (definition,) = ast.parse(inspect.getsource(function)).body
    values = {parameter.arg: value for parameter, value in zip(definition.args.args, args, strict=True)}
    # Arrays that trade names cannot be `restrict`.
    stored = (node for node in ast.walk(definition) if isinstance(getattr(node, "ctx", None), ast.Store))
    assigned = {node.id for node in stored if isinstance(node, ast.Name)}
    parameters = ", ".join(_parameter(name, value, name not in assigned) for name, value in values.items())
    body = _Translator(values).block(
        definition.body[ast.get_docstring(definition) is not None :], set(values)
    )
    return "\n".join([_PRELUDE, f"void kernel({parameters}) {{", *body, "}", ""])


def _parameter(name: str, value: Any, is_restrict: bool) -> str:
    if isinstance(value, np.ndarray):
        return f"{c_type(value.dtype)} {name}[{'restrict ' * is_restrict}{']['.join(map(str, value.shape))}]"
    return f"{'int' if isinstance(value, int) else c_type(type(value))} {name}"


class _Translator:
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        # A Python float takes on the type of the data.
        self._suffix = "f" * any(getattr(value, "dtype", None) == np.float32 for value in values.values())

    def block(self, statements: list[ast.stmt], outer: set[str]) -> list[str]:
        declared, allocated = set(outer), []
        lines = [line for node in statements for line in self._statement(node, declared, allocated)]
        return [f"    {line}" for line in lines + [f"free({name});" for name in allocated]]

    def _statement(self, node: ast.stmt, declared: set[str], allocated: list[str]) -> Iterator[str]:
        match node:
            case ast.For(ast.Name(i), ast.Call(args=bounds), body):
                texts = [self._text(bound) for bound in bounds]
                start, stop, step = (["0"] * (len(texts) == 1) + texts + ["1"])[:3]
                test, advance = ">" if step.startswith("-") else "<", f" += {step}"
                yield f"for (int {i} = {start}; {i} {test} {stop}; {i}{advance}) {{"
                yield from [*self.block(body, declared), "}"]
            case ast.If(test, body, otherwise):
                yield from [f"if ({self._text(test)}) {{", *self.block(body, declared), "}"]
                if otherwise:
                    yield from ["else {", *self.block(otherwise, declared), "}"]
            case ast.AugAssign(target, operator, value) if type(operator) in _SYMBOLS:
                yield f"{self._text(target)} {_SYMBOLS[type(operator)]}= {self._text(value)};"
            case ast.Assign([ast.Tuple(names)], ast.Attribute(ast.Name(array), "shape")):
                sizes = zip(names, self._values[array].shape, strict=True)
                yield f"const int {', '.join(f'{name.id} = {size}' for name, size in sizes)};"
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(attr="empty" | "zeros")) as call):
                allocated.append(name)
                yield self._allocation(name, call)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                held = [ast.Name(f"held_{node.lineno}_{k}") for k in range(len(values))]
                for target, value in [*zip(held, values, strict=True), *zip(targets, held, strict=True)]:
                    yield from self._statement(ast.Assign([target], value), declared, allocated)
            case ast.Assign(targets, value):
                for target in targets:
                    is_new = isinstance(target, ast.Name) and target.id not in declared
                    declared.add(self._text(target))
                    yield f"{'__auto_type ' * is_new}{self._text(target)} = {self._text(value)};"
            case _:
                raise NotImplementedError(f"no C for: {ast.unparse(node)}")

    def _allocation(self, name: str, call: ast.Call) -> str:
        shape, dtype = call.args
        first, *others = map(self._text, shape.elts if isinstance(shape, ast.Tuple) else [shape])
        element = c_type(self._values[dtype.value.id].dtype if dtype.attr == "dtype" else dtype.attr)
        rows = "".join(f"[{extent}]" for extent in others)
        size = f"sizeof({element}[{first}]{rows})"
        memory = f"calloc(1, {size})" if call.func.attr == "zeros" else f"malloc({size})"
        return f"{element} (*restrict {name}){rows} = {memory};"

    def _operand(self, node: ast.expr) -> str:
        is_compound = isinstance(node, ast.BinOp | ast.BoolOp | ast.Compare | ast.IfExp)
        return f"({self._text(node)})" if is_compound else self._text(node)

    def _text(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return name
            case ast.Constant(value):
                return repr(value) + self._suffix * isinstance(value, float)
            case ast.Attribute(attr="inf"):
                return "INFINITY" if self._suffix else "(double)INFINITY"
            case ast.Attribute(attr="pi"):
                return repr(np.pi)
            case ast.Call(ast.Name("len"), [ast.Name(array)]):
                return str(len(self._values[array]))
            case ast.Subscript(ast.Attribute(ast.Name(array), "shape"), ast.Constant(axis)):
                return str(self._values[array].shape[axis])
            case ast.Subscript(ast.Name(array), index):
                indices = index.elts if isinstance(index, ast.Tuple) else [index]
                return array + "".join(f"[{self._text(each)}]" for each in indices)
            case ast.UnaryOp(ast.USub(), value):
                return f"-{self._operand(value)}"
            case ast.BinOp(ast.Constant(left), ast.Div(), ast.Constant(right)):
                return self._text(ast.Constant(left / right))
            case ast.BinOp(base, ast.Pow(), ast.Constant(2 | 3 as count)):
                return " * ".join([self._operand(base)] * count)
            case ast.BinOp(left, ast.Pow() | ast.Mod() as op, right):
                return (
                    f"{'pow' if isinstance(op, ast.Pow) else 'mod'}({self._text(left)}, {self._text(right)})"
                )
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
                return f"{self._operand(left)} {_SYMBOLS[type(op)]} {self._operand(right)}"
            case ast.Compare(left, [first, second], [middle, right]):
                both = [ast.Compare(left, [first], [middle]), ast.Compare(middle, [second], [right])]
                return self._text(ast.BoolOp(ast.And(), both))
            case ast.BoolOp(op, values):
                return f" {_SYMBOLS[type(op)]} ".join(map(self._operand, values))
            case ast.IfExp(test, then, otherwise):
                return f"{self._operand(test)} ? {self._operand(then)} : {self._operand(otherwise)}"
            case ast.Call(ast.Attribute(attr=name), [value]) if name in np.sctypeDict:
                return f"({c_type(name)}){self._operand(value)}"
            case ast.Call(ast.Attribute(ast.Name("math"), "floor"), [value]):
                return f"(int)floor({self._text(value)})"
            case ast.Call(ast.Name("min" | "max" as name), args):
                return functools.reduce(lambda a, b: f"{name}({a}, {b})", map(self._text, args))
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [value]) if name in _FUNCTIONS:
                return f"{name}({self._text(value)})"
        raise NotImplementedError(f"no C for: {ast.unparse(node)}")
