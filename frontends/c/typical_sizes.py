"""Guesses at a region's sizes, from what the rest of its file says. They steer tuning, and prove nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from pycparser import c_ast

from polyopt.errors import SourceError
from polyopt.frontends.c import enums, library
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.lowering import Lowered
from polyopt.frontends.c.symbols import Kind, Node, Variable, descendants, parameter_declarations
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import Value, constant
from polyopt.model.analysis.extents import trip_counts
from polyopt.model.dtypes import DType
from polyopt.model.linear import evaluate
from polyopt.model.program import Program

_MOST_FUNCTIONS = 12  # that are parsed for the sake of one name


def typical_sizes(lowered: Lowered) -> dict[str, int]:
    """The values that the file passes or assigns, or else the extents of the arrays that a size sweeps."""
    links, program = lowered.links, lowered.program
    guesses = _Guesses(lowered.context.unit, lowered.context.region.function)
    found = {
        name: guesses.of_variable(each) for name, each in links.variables.items() if name in program.sizes
    }
    found |= {name: guesses.of_extent(*place) for name, place in links.extents.items()}
    bounds: dict[str, list[int]] = {}
    for size, array, axis in _sweeps(program):
        is_plain = array in links.variables and links.variables[array].type.rank == program.arrays[array].rank
        if is_plain and (extent := guesses.of_extent(links.variables[array], axis)):
            bounds.setdefault(size, []).append(extent)
    known = {size: min(extents) for size, extents in bounds.items()}
    known |= {name: value for name, value in found.items() if value is not None}
    for name, value in program.derived.items():
        with suppress(ZeroDivisionError):
            known |= {name: evaluate(value, known)} if value.variables <= known.keys() else {}
    return known


def _sweeps(program: Program) -> Iterator[tuple[str, str, int]]:
    """Each size that alone gives a loop its length, with an array and an axis that the loop runs along."""
    for statement in program.statements:
        for iterator, trips in zip(statement.iterators, trip_counts(statement), strict=True):
            for element in filter(None, (access.reference for access in statement.accesses)):
                for axis, index in enumerate(element.indices if len(trips.variables) == 1 else ()):
                    if index.variables.intersection(statement.iterators) == {iterator}:
                        yield min(trips.variables), element.array, axis


class _Guesses:
    """Of several values the largest counts, since most of the time goes to it."""

    def __init__(self, unit: Unit, function: Node) -> None:
        self._unit = unit
        self._values: dict[Variable, int | None] = {}
        self._functions = {function: None}
        self._users = cache(self._parse_users)

    def of_extent(self, variable: Variable, axis: int) -> int | None:
        return self._of_node(variable.type.extents[axis]) if axis < variable.type.rank else None

    def of_variable(self, variable: Variable) -> int | None:
        if variable not in self._values:
            self._values[variable] = None  # for one that is defined by itself
            values = [self._of_node(node) for node in self._sources(variable)]
            # A 0 or a 1 beside a value that is not known is only where a count starts.
            least = 2 if None in values else 0
            self._values[variable] = max((v for v in values if v is not None and v >= least), default=None)
        return self._values[variable]

    def _sources(self, variable: Variable) -> Iterator[Node | None]:
        """The expressions that it may get its value from; None for a value that is not spelled out."""
        variables = self._unit.symbols.variables
        if variable.initialiser is not None:
            yield variable.initialiser
        for function in self._users(variable.name) if variable.kind is Kind.STATIC else list(self._functions):
            for node in descendants(function.body):
                is_address = isinstance(node, c_ast.UnaryOp) and node.op == "&"
                if variables.get(node.expr if is_address else target_of(node)) is variable:
                    yield node.rvalue if node.op == "=" else None
            for number, declaration in enumerate(parameter_declarations(function)):
                if declaration is variable.declaration:
                    yield from self._arguments(function.decl.name, number)

    def _arguments(self, name: str, number: int) -> Iterator[Node]:
        for node in descendants(*(caller.body for caller in self._users(name))):
            if isinstance(node, c_ast.FuncCall) and getattr(node.name, "name", None) == name and node.args:
                yield from node.args.exprs[number : number + 1]

    def _parse_users(self, name: str) -> list[Node]:
        unit, found = self._unit, []
        users = (f for f, span in unit.definitions.items() if any(unit.tokens[n].value == name for n in span))
        for user in list(users)[:_MOST_FUNCTIONS]:
            with suppress(SourceError):
                found.append(unit.function(user))
        self._functions |= dict.fromkeys(found)
        return found

    def _of_node(self, node: Node | None) -> int | None:
        if isinstance(node, c_ast.TernaryOp) and self._of_node(node.cond) is None:
            return max(filter(None, map(self._of_node, (node.iftrue, node.iffalse))), default=None)
        with suppress(ValueError, ArithmeticError):
            value = enums.folded(node, self._meaning, self._unit.source.char)
            return library.number_of(value) if value.dtype.is_integer else None
        return None

    def _meaning(self, node: Node) -> Value | DType | None:
        symbols = self._unit.symbols
        if node in symbols.types:
            return symbols.types[node].dtype
        variable = symbols.variables.get(node)
        dtype = variable.type.dtype if variable and variable.is_scalar else None
        value = self.of_variable(variable) if variable and dtype and dtype.is_integer else None
        return None if value is None or dtype is None else constant(value, dtype)
