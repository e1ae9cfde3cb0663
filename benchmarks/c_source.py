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

_PRELUDE = """#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#define min(a, b) ((b) < (a) ? (b) : (a))
#define max(a, b) ((b) > (a) ? (b) : (a))
#define mod(a, b) ((a) % (b) < 0 ? (a) % (b) + (b) : (a) % (b))
"""
_SYMBOLS = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.And: "&&", ast.Or: "||"},
    **{ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
}
_FUNCTIONS = {"abs", "erf", "exp", "log", "rint", "sqrt"}
_RANKS = ("int32_t", "uint32_t", "int64_t", "uint64_t", "float", "double")


def c_type(dtype: Any) -> str:
    name = np.dtype(dtype).name
    return {"float32": "float", "float64": "double"}.get(name, f"{name}_t")


def _usual_conversion(*types: str) -> str:
    return max((each if each in _RANKS else _RANKS[0] for each in types), key=_RANKS.index)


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
    region = ["#pragma scop", *body, "#pragma endscop"]
    return "\n".join([_PRELUDE, f"void kernel({parameters}) {{", *region, "}", ""])


def _parameter(name: str, value: Any, is_restrict: bool) -> str:
    if isinstance(value, np.ndarray):
        return f"{c_type(value.dtype)} {name}[{'restrict ' * is_restrict}{']['.join(map(str, value.shape))}]"
    return f"{_scalar_type(value)} {name}"


def _scalar_type(value: Any) -> str:
    return "int" if isinstance(value, int) else c_type(np.asarray(value).dtype)


class _Translator:
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._types = {
            name: _scalar_type(value) for name, value in values.items()
        }  # of arrays, the element's
        # The subscripts of an array after its first, as a declaration has them.
        self._rows = {
            name: "".join(f"[{extent}]" for extent in value.shape[1:])
            for name, value in values.items()
            if isinstance(value, np.ndarray)
        }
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
                self._types[i] = "int"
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
                self._types |= {name.id: "int" for name in names}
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
                    left = self._declaration(target.id, value) if is_new else self._text(target)
                    yield f"{left} = {self._text(value)};"
            case _:
                raise NotImplementedError(f"no C for: {ast.unparse(node)}")

    def _declaration(self, name: str, value: ast.expr) -> str:
        self._types[name] = element = self._type(value)
        if isinstance(value, ast.Name) and value.id in self._rows:
            self._rows[name] = self._rows[value.id]
            return f"{element} (*{name}){self._rows[name]}"
        return f"{element} {name}"

    def _type(self, node: ast.expr) -> str:
        """C's type for the text of an expression."""
        match node:
            case ast.Name(name) | ast.Subscript(ast.Name(name)):
                return self._types[name]
            case ast.Constant(int(value)):
                return "int" if abs(value) < 2**31 else "int64_t"
            case (
                ast.Constant()
                | ast.Attribute(attr="inf")
                | ast.BinOp(ast.Constant(), ast.Div(), ast.Constant())
            ):
                return "float" if self._suffix else "double"
            case ast.Attribute(attr="pi"):
                return "double"
            case ast.Call(ast.Attribute(attr=name), [_]) if name in np.sctypeDict:
                return c_type(name)
            case ast.Call(ast.Name("min" | "max" | "abs") | ast.Attribute(attr="abs"), operands):
                return _usual_conversion(*map(self._type, operands))
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [value]) if name in _FUNCTIONS:
                return "float" if self._type(value) == "float" else "double"
            case ast.BinOp(value, ast.LShift() | ast.RShift()) | ast.UnaryOp(_, value):
                return _usual_conversion(self._type(value))
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                return _usual_conversion(self._type(left), self._type(right))
        return "int"

    def _function(self, name: str, node: ast.expr) -> str:
        """The one of its family that has the type of the call."""
        kind = self._type(node)
        if name == "abs":
            return {"float": "fabsf", "double": "fabs", "int32_t": "abs"}.get(kind, "labs")
        return name + "f" * (kind == "float")

    def _allocation(self, name: str, call: ast.Call) -> str:
        shape, dtype = call.args
        first, *others = map(self._text, shape.elts if isinstance(shape, ast.Tuple) else [shape])
        element = c_type(self._values[dtype.value.id].dtype if dtype.attr == "dtype" else dtype.attr)
        rows = "".join(f"[{extent}]" for extent in others)
        self._types[name], self._rows[name] = element, rows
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
                name = self._function("pow", node) if isinstance(op, ast.Pow) else "mod"
                return f"{name}({self._text(left)}, {self._text(right)})"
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
                return f"{self._function(name, node)}({self._text(value)})"
        raise NotImplementedError(f"no C for: {ast.unparse(node)}")
