"""A function of plain IR as the text of a Python module."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from polyopt.codegen import ir
from polyopt.codegen.python.comments import Comment, remarks
from polyopt.codegen.python.conventions import own_names, returned
from polyopt.codegen.python.definitions import defined_in, with_definitions
from polyopt.codegen.python.expressions import INFIX, Printer, holds_numpy_scalar, is_variable, may_be_counter
from polyopt.codegen.python.layout import INDENT, fitted
from polyopt.codegen.python.names import Names
from polyopt.codegen.python.prologue import prologue, signature, tuple_text
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import TRUE, ZERO, Cast, Expr, Load, Op, Select, Var, const, loads, negation
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role

_MAX_NESTED_LOOPS = 20  # CPython compiles no more in one function
_CHECKED_COPY = "# For unusual bounds: the same loops as written, with each subscript checked"


def emit_python(function: ir.Function) -> str:
    """A module with one function, which has the program's name, arguments and results."""
    program = function.program
    function = replace(function, body=with_definitions(function))
    parameters = [*(parameter.name for parameter in program.parameters), *own_names(program.convention)]
    names = Names([program.name, *parameters, *function.arrays, *program.names, *defined_in(function.body)])
    printer = Printer(names, function.arrays)
    body = _BodyWriter(function, names, printer).lines()
    lines = _indented([*prologue(program, names, printer), *body])
    definition = "\n".join(fitted([signature(program, names, printer), *lines]))
    return "\n\n\n".join([*names.preamble(), definition]) + "\n"


def _indented(lines: Iterable[str]) -> list[str]:
    return [" " * INDENT + line for line in list(lines) or ["pass"]]


def _commented(line: str, comment: str) -> str:
    return f"{line}  # {' '.join(comment.split())}" if comment else line


class _BodyWriter:
    def __init__(self, function: ir.Function, names: Names, printer: Printer) -> None:
        self._function = function
        self._names = names
        self._printer = printer
        self._is_deep = _depth(function.body) > _MAX_NESTED_LOOPS
        shapes = (array.shape for array in function.arrays.values() if array.role is Role.ARGUMENT)
        self._known_sizes = {extent: (0, math.inf) for shape in shapes for extent in shape}
        self._loops = 0  # round the current line, in the innermost `def`

    def lines(self) -> list[str]:
        program, body = self._function.program, self._function.body
        outputs = [
            array
            for array in program.arrays.values()
            if array.role is Role.OUTPUT or array.name in program.made
        ]
        results = [self._result(name) for name in program.results]
        lines = [line for array in outputs for line in self._declaration(array, body)]
        lines += self._block(body)
        if program.convention and program.convention.result is not None:
            lines.append(f"return {returned(program.convention.result, results, self._names)}")
        elif program.returns_tuple or len(results) > 1:
            lines.append(f"return {', '.join(results) if len(results) > 1 else tuple_text(results)}")
        elif results:
            lines.append(f"return {results[0]}")
        return lines

    def _result(self, name: str) -> str:
        text = self._names.user(name)
        if (fields := self._function.program.lists.get(name)) is not None:
            columns = ", ".join(f"{self._names.user(each)}.tolist()" for each in fields or [name])
            return f"[*{self._names.ours('zip')}({columns})]" if fields else columns
        for alternative in reversed(self._function.program.alternatives.get(name, ())):
            other = self._names.user(alternative.array)
            if alternative.start is not None:
                corner = ", ".join([*(f"{self._printer(index)}:" for index in alternative.start), "..."])
                rows = (tuple_text([*map(self._printer, steps)]) for steps in alternative.steps)
                strides = [f"{self._names.ours('np')}.dot({steps}, {other}.strides)" for steps in rows]
                shape = [self._printer(extent) for extent in self._function.arrays[name].shape]
                is_made = name in self._function.program.made
                extents = f"{self._names.user(name)}.shape" if is_made else tuple_text(shape)
                view = f"{other}[{corner}], {extents}, {tuple_text(strides)}"
                other = f"{self._names.ours('np')}.lib.stride_tricks.as_strided({view})"
            when = alternative.when
            text = other if when == TRUE else f"{other} if {self._printer(when)} else {text}"
        return text

    def _block(self, block: ir.Block) -> Iterator[str]:
        for node in block:
            match node:
                case Comment():
                    yield _commented("", node.text).lstrip()
                case ir.Assign():
                    branches = _as_branches(node)
                    yield from self._branches(branches, "if") if branches else self._assignment(node)
                case ir.If():
                    yield from self._branches(node, "if")
                case ir.For() | ir.While():
                    yield from self._loop(node) if self._loops < _MAX_NESTED_LOOPS else self._outlined(node)
                case ir.Break():
                    yield "break"
                case ir.Let():
                    line = f"{self._names.user(node.variable)} = {self._printer(node.value)}"
                    yield _commented(line, node.statement)
                    yield from self._block(node.body)
                case ir.Resize(end):
                    extents = ", ".join(map(self._printer, end.indices))
                    line = f"{self._names.user(end.array)}.resize({extents}, refcheck=False)"
                    yield _commented(line, node.statement)
                case ir.Allocate():
                    yield from self._declaration(node.array, node.body)
                    yield from self._block(node.body)
                case _:
                    raise AssertionError(f"not plain IR: {node}")

    def _declaration(self, array: Array, scope: ir.Block) -> Iterator[str]:
        name = self._names.user(array.name)
        if not is_variable(array):
            sizes = (ZERO,) * array.rank if array.role is Role.RESIZABLE else array.shape
            extents = [self._printer(simplify(extent, self._known_sizes)) for extent in sizes]
            shape = extents[0] if len(extents) == 1 else tuple_text(extents)
            yield f"{name} = {self._names.ours('np')}.empty({shape}, {self._printer.type_name(array.dtype)})"
        elif self._is_deep or not _is_set_before_use(array, scope):
            yield f"{name} = {self._stored(array.at(), const(0, array.dtype))}"

    def _branches(self, node: ir.If, keyword: str) -> Iterator[str]:
        if node.otherwise and not node.then:
            node = ir.If(negation(node.condition), node.otherwise)
        yield f"{keyword} {self._printer(node.condition)}:"
        yield from _indented(self._block(node.then))
        if node.nest:
            yield "else:"
            was_checking, self._printer.shows_checks = self._printer.shows_checks, True
            yield from _indented([*[_CHECKED_COPY] * (not was_checking), *self._block(node.otherwise)])
            self._printer.shows_checks = was_checking
        elif len(node.otherwise) == 1 and isinstance(node.otherwise[0], ir.If):
            yield from self._branches(node.otherwise[0], "elif")
        elif node.otherwise:
            yield "else:"
            yield from _indented(self._block(node.otherwise))

    def _loop(self, loop: ir.For | ir.While) -> Iterator[str]:
        body = loop.body
        if isinstance(loop, ir.While) and (plain := ir.as_source_while(loop)):
            condition, body = plain
            yield _commented(f"while {self._printer(condition)}:", loop.statement)
        else:
            header = f"for {self._names.user(loop.variable)} in {self._values(loop)}:"
            yield _commented(header, remarks(loop) if isinstance(loop, ir.For) else loop.statement)
        self._loops += 1
        yield from _indented(self._block(body))
        self._loops -= 1

    def _values(self, loop: ir.For | ir.While) -> str:
        bounds = [self._printer(bound) for bound in (loop.start, loop.stop) if bound is not None]
        bounds = bounds[loop.start == ZERO :] if loop.step == 1 else [*bounds, str(loop.step)]
        name = f"{self._names.ours('itertools')}.count" if loop.stop is None else self._names.ours("range")
        return f"{name}({', '.join(bounds)})"

    def _outlined(self, loop: ir.For | ir.While) -> Iterator[str]:
        inside = list(ir.nodes([loop]))
        local = {node.array.name for node in inside if isinstance(node, ir.Allocate)}
        targets = [target for node in inside if isinstance(node, ir.Assign) for target in node.targets]
        written = {load.array for load in loads(*targets)} - local
        shared = sorted(
            self._names.user(name) for name in written if is_variable(self._function.arrays[name])
        )
        name = self._names.fresh("inner_loops")
        yield f"def {name}():  # Python nests at most {_MAX_NESTED_LOOPS} loops"
        outer, self._loops = self._loops, 0
        yield from _indented([*(f"nonlocal {variable}" for variable in shared), *self._loop(loop)])
        self._loops = outer
        yield f"{name}()"

    def _assignment(self, node: ir.Assign) -> Iterator[str]:
        if not node.targets:
            yield f"{self._names.user(node.statement)}({', '.join(map(self._printer, node.values))})"
            return
        if isinstance(node.targets[0], Var):
            yield f"{self._printer(node.targets[0])} = {self._printer(node.values[0])}"
            return
        targets: list[Load] = []
        for target in node.targets:
            assert isinstance(target, Load)
            # Python reads a target's subscripts only after it has written the targets before it.
            indices = list(target.indices)
            for axis, index in enumerate(indices):
                if {load.array for load in loads(index)} & {earlier.array for earlier in targets}:
                    saved = Var(self._names.fresh("index"))
                    yield f"{saved.name} = {self._printer(index)}"
                    indices[axis] = saved
            targets.append(replace(target, indices=tuple(indices)))
        line = self._update(targets[0], node.values[0]) if len(targets) == 1 else None
        if line is None:
            values = map(self._stored, targets, node.values)
            line = f"{', '.join(map(self._printer, targets))} = {', '.join(values)}"
        yield _commented(line, node.statement)

    def _update(self, target: Load, value: Expr) -> str | None:
        """The assignment in the form `target += ...`, if it has one."""
        value = self._without_implied_cast(target, value)
        if not isinstance(value, Op) or value.name not in INFIX or value.dtype is BOOL:
            return None
        left, right = self._printer.operands(value)
        if left.source != self._printer(target):
            return None
        return f"{left.source} {INFIX[value.name][0]}= {right.source}"

    def _stored(self, target: Load, value: Expr) -> str:
        array = self._function.arrays[target.array]
        text = self._printer.text(self._without_implied_cast(target, value))
        if is_variable(array):
            needs_type = holds_numpy_scalar(array) or (array.dtype is INDEX and not may_be_counter(text))
        else:
            needs_type = text.dtype is not array.dtype and text.dtype.is_inexact and text.dtype.real.bits < 64
        return (self._printer.typed(text) if needs_type else text).source

    def _without_implied_cast(self, target: Load, value: Expr) -> Expr:
        """A store to an array converts as `Cast` does between floats, and wherever nothing is lost."""
        if not isinstance(value, Cast) or is_variable(self._function.arrays[target.array]):
            return value
        source = value.value.dtype
        is_implied = np.can_cast(source.numpy, target.dtype.numpy) or (
            source.is_float and target.dtype.is_float
        )
        return value.value if is_implied else value


def _as_branches(node: ir.Assign) -> ir.If | None:
    """`a, b = (x, y) if c else (a, b)` reads better as an `if`."""
    choices = [value for value in node.values if isinstance(value, Select)]
    if len(choices) != len(node.targets) or len({choice.condition for choice in choices}) != 1:
        return None
    then = replace(node, values=tuple(choice.then for choice in choices))
    otherwise = replace(node, values=tuple(choice.otherwise for choice in choices))
    if otherwise.values == node.targets:
        return ir.If(choices[0].condition, (then,))
    return ir.If(choices[0].condition, (then,), (otherwise,)) if len(choices) > 1 else None


def _depth(block: ir.Block) -> int:
    inner = (
        isinstance(node, ir.For | ir.While) + _depth(body) for node in block for body in ir.inner_blocks(node)
    )
    return max(inner, default=0)


def _is_set_before_use(variable: Array, scope: ir.Block) -> bool:
    """Whether the variable is surely assigned before anything reads it. An output is read at the end."""
    is_set = _sets_first(variable.at(), scope)
    return variable.role is not Role.OUTPUT if is_set is None else is_set


def _sets_first(element: Load, block: ir.Block) -> bool | None:
    """False if the block may read it before assigning it. Otherwise True if it surely assigns it, or None."""
    for node in (node for node in block if element.array in node.arrays):
        if isinstance(node, ir.Assign):
            subscripts = (index for target in node.targets for index in target.children)
            return element not in loads(*node.values, *subscripts)
        else:
            found = [_sets_first(element, inner) for inner in ir.inner_blocks(node)]
            if False in found or element in loads(*ir.own_expressions(node)):
                return False
            if all(found) and not isinstance(node, ir.For | ir.While):
                return True
    return None
