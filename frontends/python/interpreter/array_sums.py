"""Sums of arrays that start as a number, as that of the built-in `sum` does.

    total = 0                           total = np.full(x[:n].shape, 0, x.dtype)
    for i in range(m):          ->      for i in range(m):
        total += x[i : i + n]               total += x[i : i + n]

The first term gives the shape and the type. One pass finds them, and the next starts with such an array.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from polyopt.frontends.python.emit.stores import Pending
from polyopt.frontends.python.interpreter.branches import Brancher
from polyopt.frontends.python.interpreter.expressions import Frame
from polyopt.frontends.python.interpreter.variables import Bound, Variables
from polyopt.frontends.python.values.python_numbers import stored
from polyopt.frontends.python.values.tensors import Site, Tensor, Value, is_scalar, tensor, typed
from polyopt.model.dtypes import DType
from polyopt.model.expr import ONE, ZERO, Expr, const, op, substitute
from polyopt.model.linear import simplify

_OPERATORS = ast.Add | ast.Sub | ast.Mult
_EMPTY = "this sum of arrays has no terms, so it would stay a number: start it with np.zeros, in a loop"


@dataclass(frozen=True)
class _Sum:
    key: Site
    start: Value
    operator: ast.operator
    depth: int  # how many loops are round the start


class ArraySums(Brancher):
    def __init__(self, variables: Variables, frame: Frame) -> None:
        super().__init__(variables, frame)
        self._sums: dict[Site, _Sum] = {}  # by term, until that is first evaluated
        self._met: Counter[Site] = Counter()  # a loop that is written out meets a sum again
        self._summing: set[Site] = set()  # the loops from the start of a sum of arrays to its term

    def start_sums(self, node: ast.For, names: Sequence[str], count: Expr) -> None:
        """Before a loop that assigns to these names."""
        for name in names:
            binding = self.frame.bindings.get(name)
            if isinstance(binding, Bound) and is_scalar(binding.value):
                self._start(node, name, binding)
        if (site := self.site(node, "sum")) in self._summing:
            self._summing.remove(site)
            self.out.require(op("gt", count, ZERO), _EMPTY)

    def _start(self, node: ast.For, name: str, binding: Bound) -> None:
        out, found = self.out, next(_updates(node, name), None)
        if found is None or tensor(binding.value).is_mixed:
            return
        loops, update, operator, term = found
        if _mentions(node, name) > _mentions(update, name) or _mentions(term, name):
            return
        if any(isinstance(part, ast.Break | ast.Continue | ast.Return) for part in ast.walk(node)):
            return
        self._met[site := self.site(term, "sum")] += 1
        key = (*self.frame.path, term, self._met[site])
        self._sums[site] = _Sum(key, binding.value, operator, len(out.loops))
        if key not in out.facts.array_sums or _is_captured(self.frame.source.definition, name):
            return
        shape, dtype = out.facts.array_sums[key]
        known = {*out.builder.sizes, *out.builder.region.iterators, *out.builder.dynamic}
        if all(extent.variables <= known for extent in shape):
            target = out.facts.syntax((key, name), ast.copy_location(ast.Name(name, ast.Store()), node))
            start = stored(tensor(self.variables.value(binding, name)), dtype)
            self.assign([(target, typed(start, [out.affine(extent, "size") for extent in shape]))])
            self._summing.update(self.site(loop, "sum") for loop in loops)

    def note_value(self, node: ast.expr, value: Value) -> None:
        if self._sums and (total := self._sums.pop(self.site(node, "sum"), None)):
            facts, found = self.out.facts, self._first_total(total, value)
            if facts.array_sums.get(total.key) != found:
                facts.array_sums.pop(total.key, None)
                facts.array_sums |= {total.key: found} if found else {}
                facts.start_over()

    def _first_total(self, total: _Sum, term: Value) -> tuple[tuple[Expr, ...], DType] | None:
        """The shape and the type after the first term, if that is an array."""
        if not isinstance(term, Tensor | Pending) or not term.shape:
            return None
        shape = term.shape
        for loop in reversed(self.out.loops[total.depth :]):
            shape = tuple(substitute(extent, {loop.variable.name: loop.start}) for extent in shape)
        for name, value in reversed(self.out.builder.derived.items()):  # it may be declared in the loop
            shape = tuple(substitute(extent, {name: value}) for extent in shape)
        result = self.binary(total.operator, total.start, typed(const(0, term.dtype), (ONE,)))
        return tuple(map(simplify, shape)), result.dtype

    def sums_arrays(self) -> bool:
        """Whether the current call is known to have such a sum."""
        return any(key[:-2] == self.frame.path for key in self.out.facts.array_sums)


def _updates(loop: ast.For, name: str) -> Iterator[tuple[list[ast.For], ast.stmt, ast.operator, ast.expr]]:
    """Those that run in every iteration, with the loops round them, their operators and their terms."""
    for node in loop.body:
        match node:
            case ast.For():
                for inner, update, operator, term in _updates(node, name):
                    yield [loop, *inner], update, operator, term
            case ast.AugAssign(ast.Name(own), operator, term) if own == name:
                yield from [([loop], node, operator, term)] if isinstance(operator, _OPERATORS) else ()
            case ast.Assign([ast.Name(own)], ast.BinOp(left, operator, right)) if own == name:
                for state, term in (left, right), (right, left):
                    if isinstance(state, ast.Name) and state.id == name and isinstance(operator, _OPERATORS):
                        yield [loop], node, operator, term


def _mentions(node: ast.AST, name: str) -> int:
    return sum(isinstance(part, ast.Name) and part.id == name for part in ast.walk(node))


def _is_captured(function: ast.AST, name: str) -> bool:
    """An inner function could see the number before the first term."""
    inner = (part for part in ast.walk(function) if isinstance(part, ast.Lambda | ast.FunctionDef))
    return any(_mentions(part, name) for part in inner if part is not function)
