"""Evaluates Python expressions to values."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.blocks import both, either
from polyopt.frontends.builder import within_limits
from polyopt.frontends.numpy.promotion import PYTHON_BOOL
from polyopt.frontends.python import advice, library, list_library
from polyopt.frontends.python.emit.cells import Stores
from polyopt.frontends.python.emit.generators import Generator
from polyopt.frontends.python.emit.records import Records, copied, part, read_field
from polyopt.frontends.python.emit.selections import Selection, compacted, elementwise, named
from polyopt.frontends.python.emit.stores import Pending, computed
from polyopt.frontends.python.fingerprints import is_table
from polyopt.frontends.python.functions import records
from polyopt.frontends.python.functions.elementwise import operate
from polyopt.frontends.python.functions.grids import SUBSCRIPTED
from polyopt.frontends.python.functions.introspection import items_of
from polyopt.frontends.python.functions.iteration import with_ranges_as_arrays
from polyopt.frontends.python.functions.products import matmul
from polyopt.frontends.python.functions.selections import subscript
from polyopt.frontends.python.inputs import Inputs
from polyopt.frontends.python.interpreter.constants import attribute_of, check_items, constant
from polyopt.frontends.python.interpreter.inline_limits import check_inline_limits
from polyopt.frontends.python.interpreter.variables import Binding, Variables, either_view
from polyopt.frontends.python.source.function import MISSING, Source, captured
from polyopt.frontends.python.values.arithmetic import one_of, truth
from polyopt.frontends.python.values.named_tuples import NamedItems, unnamed
from polyopt.frontends.python.values.optionals import are_alike
from polyopt.frontends.python.values.tensors import (
    Container,
    FixedList,
    Site,
    Tensor,
    Value,
    describe,
    is_number,
    is_scalar,
    python_number,
    tensor,
)
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import FALSE, TRUE, Const, Expr, loads, negation, select
from polyopt.model.random_states import random_api

OPERATORS: dict[type, tuple[Callable[..., Any], np.ufunc]] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.LShift: (operator.lshift, np.left_shift),
    ast.RShift: (operator.rshift, np.right_shift),
    ast.USub: (operator.neg, np.negative),
    ast.UAdd: (operator.pos, np.positive),
    ast.Invert: (operator.invert, np.invert),
    ast.Lt: (operator.lt, np.less),
    ast.LtE: (operator.le, np.less_equal),
    ast.Gt: (operator.gt, np.greater),
    ast.GtE: (operator.ge, np.greater_equal),
    ast.Eq: (operator.eq, np.equal),
    ast.NotEq: (operator.ne, np.not_equal),
}


@dataclass
class Frame:
    """One call of a function. `path` tells it from other calls, and `outer` is where it was defined."""

    source: Source
    path: Site
    local_names: frozenset[str]
    outer: Frame | None = None
    bindings: dict[str, Binding] = field(default_factory=dict)
    open_loops: int = 0
    jump_flags: list[str] = field(default_factory=list)  # the variables that record a jump from here


@dataclass(frozen=True)
class Held:
    """A value in a dictionary, or a default. Like a variable's, it may need memory if its operands change."""

    binding: Binding


class NoChoice(SourceError):
    """Two values that no one expression can choose between."""


@dataclass(frozen=True, eq=False)
class Message:
    """An f-string, which serves only for an exception. That shows it as it is written."""

    text: str
    description = "an f-string"

    def __eq__(self, other: object = None) -> NoReturn:
        raise SourceError("an f-string can only be the message of an exception")

    __bool__ = __eq__


class Evaluator(ABC):
    inputs: Inputs

    def __init__(self, variables: Variables, frame: Frame) -> None:
        self.variables = variables
        self.out = variables.out
        self.frame = frame
        self._field_owners: set[ast.expr] = set()  # records that are not kept, since a field is taken at once
        self.node: ast.expr | ast.stmt = frame.source.definition  # the innermost that is being read
        check_inline_limits(frame.source)

    @abstractmethod
    def closure(self, node: ast.Lambda | ast.FunctionDef) -> Value:
        """A function that is defined inside the kernel."""

    def site(self, node: ast.AST, name: str) -> Site:
        return (*self.frame.path, node, name)

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Errors inside that have no place yet are placed at the node."""
        outer, self.node = self.node, node
        try:
            yield
        except SourceError as error:
            if error.location is not None:
                raise
            raise error.placed(self.frame.source.location(node)) from None
        finally:
            self.node = outer

    def evaluate(self, node: ast.expr, may_be_pending: bool = False) -> Value:
        finish = self.use_of(node)
        with self.at(node):
            method = getattr(self, f"_on_{type(node).__name__.lower()}", None)
            if method is None:
                raise SourceError(advice.SYNTAX.get(type(node), "this kind of expression is not supported"))
            value = method(node)
            if isinstance(value, Tensor):
                within_limits(value.expr, None)
            elif isinstance(value, tuple):
                check_items(value)
            elif (
                isinstance(value, Records)
                and not isinstance(node, ast.Name)
                and node not in self._field_owners
            ):
                value = value.fixed(self.out)
            value = self.with_tables(value) if finish is None else finish(self.with_tables(value))
            self.note_value(node, value)
            return value if may_be_pending else computed(self.out, value)

    @abstractmethod
    def note_value(self, node: ast.expr, value: Value) -> None:
        """Called with the value of each expression."""

    def use_of(self, node: ast.expr) -> Callable[[Value], Value] | None:
        """What to do with an expression's value before `self.node` gets it."""
        return None

    def with_tables(self, value: Value) -> Value:
        if isinstance(value, tuple):
            items = list(map(self.with_tables, value))
            return value if all(map(operator.is_, items, value)) else type(value)(items)
        if random_api(value):
            return self.inputs.captured_generator(value)
        return self.inputs.table(value) if is_table(value) else self.released(value)

    def items_to_loop_over(self, node: ast.expr) -> Value:
        return self.evaluate(node)

    def uncompacted(self, node: ast.expr) -> Value:
        """As `evaluate`, but `x[mask]` stays a Selection, also in a tuple."""
        value = self.evaluate(node, may_be_pending=True)
        return computed(self.out, value) if isinstance(value, Pending) else value

    def operands(self, nodes: Sequence[ast.expr], keeps_selections: bool = False) -> list[Value]:
        """Values from left to right. A call on the right must not change one on its left."""
        values: list[Value] = []
        held = []
        last_call = next((n for n in reversed(range(1, len(nodes))) if has_call([nodes[n]])), 0)
        for n, node in enumerate(nodes):
            if isinstance(node, ast.Starred):
                values += self._unpacked(node)
                check_items(values)
                continue
            values.append(self.uncompacted(node) if keeps_selections else self.evaluate(node))
            if n < last_call:
                values[-1] = self.deferred(node, values[-1])
                held.append(values[-1])
        for value in held:
            self.out.check_unchanged(value)
        return values

    def _unpacked(self, node: ast.Starred) -> tuple[Value, ...]:
        return items_of(self.out, self.evaluate(node.value))

    def held(self, node: Any, value: Value) -> Held:
        """The value as it is now, for an object that outlasts the statement."""
        stores: Stores = []
        binding = self.variables.bind(self.site(node, "value"), value, stores, is_lazy=True)
        assert not stores
        return Held(binding)

    def released(self, value: Value) -> Value:
        return self.variables.value(value.binding, "the value") if isinstance(value, Held) else value

    def deferred(self, node: Any, value: Value) -> Value:
        """A value that must stay valid while the calls to its right run."""
        if isinstance(value, tuple):
            items = [self.deferred((node, n), item) for n, item in enumerate(value)]
            return value if all(map(operator.is_, items, value)) else type(value)(items)
        if isinstance(value, Selection):
            return named(self.out, value, self.site(node, "operand"), "")
        if not isinstance(value, Tensor) or value.is_view or value.origin or not value.reads:
            return value
        return self.out.defer(value, self.site(node, "operand"), "operand", is_users=False)

    def condition(self, node: ast.expr) -> Expr:
        """Whether an expression is true."""
        if isinstance(node, ast.BoolOp):
            is_and = isinstance(node.op, ast.And)
            result = self.condition(node.values[0])
            for operand in node.values[1:]:
                result = self._connected(is_and, result, partial(self.condition, operand))
            return result
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return negation(self.condition(node.operand))
        with self.at(node):
            holds = self.truth_of(node)
            return self.out.builder.affine(holds, self.out.location) or holds

    def truth_of(self, node: ast.expr) -> Expr:
        return truth(self.evaluate(node))

    def _connected(self, is_and: bool, first: Expr, second: Callable[[], Expr]) -> Expr:
        if first == (FALSE if is_and else TRUE):
            return first
        rest = self._only_if(first if is_and else negation(first), second)
        return within_limits((both if is_and else either)(first, rest), None)

    def _only_if(self, condition: Expr, evaluate: Callable[[], Value]) -> Value:
        start = self.out.time
        with self.out.builder.condition(condition, self.out.location):
            value = evaluate()
        if self.out.written_since(start, (load.array for load in loads(condition))):
            raise SourceError("a call here changes what its own condition reads: use an `if` statement")
        return value

    def _on_constant(self, node: ast.Constant) -> Value:
        return node.value

    def _on_joinedstr(self, node: ast.JoinedStr) -> Value:
        return Message(ast.unparse(node))

    def _on_name(self, node: ast.Name) -> Value:
        frame = self._frame_of(node.id)
        if frame is None:
            return constant(self._captured(node), node.id)
        return self.variables.value(frame.bindings.get(node.id), node.id)

    def _frame_of(self, name: str) -> Frame | None:
        frame: Frame | None = self.frame
        while frame is not None and name not in frame.local_names:
            frame = frame.outer
        return frame

    def _captured(self, node: ast.expr) -> Any:
        """The object that a dotted name from outside the function means; MISSING for anything else."""
        if isinstance(node, ast.Name) and self._frame_of(node.id) is None:
            if (value := captured(self.frame.source.function, node.id)) is MISSING:
                raise SourceError(f"the name {node.id} is not defined")
            return value
        if not isinstance(node, ast.Attribute):
            return MISSING
        owner = self._captured(node.value)
        return (
            MISSING
            if owner is MISSING or isinstance(owner, np.ndarray | complex | dict) or random_api(owner)
            else attribute_of(owner, node.attr)
        )

    def _on_attribute(self, node: ast.Attribute) -> Value:
        if (value := self._captured(node)) is not MISSING:
            return constant(value, node.attr)
        return self.attribute(self.owner_of(node), node.attr)

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Records):
            return read_field(records.attribute(owner, name))
        if isinstance(owner, Tensor | Selection | Generator | FixedList | Container) or (
            is_number(owner) and not isinstance(owner, Enum)
        ):
            return library.attribute(self.out, owner, name)
        if isinstance(owner, NamedItems):
            return owner.field(name)
        if isinstance(owner, Enum) and name in ("name", "value"):
            return constant(getattr(owner, name), name)
        is_library = isinstance(owner, ModuleType) and library.is_library_name(owner.__name__)
        if is_library or isinstance(owner, np.dtype | np.finfo | np.iinfo | str):
            return constant(attribute_of(owner, name), name)
        raise SourceError(f"the attribute {name} of {describe(owner)} is not supported")

    def owner_of(self, node: ast.Attribute) -> Value:
        self._field_owners.add(node.value)
        return self.uncompacted(node.value)

    def base_and_key(self, node: ast.Subscript, keeps_selections: bool = False) -> list[Value]:
        if isinstance(node.slice, ast.Constant):
            self._field_owners.add(node.value)
        base, key = self.operands([node.value, node.slice], keeps_selections)
        return [base, with_ranges_as_arrays(self.out, key)]

    def record_part(self, base: Records, key: Value) -> Tensor | Records:
        def nonzero(mask: Tensor) -> Value:
            return computed(self.out, library.call(self.out, np.nonzero, "np.nonzero", [mask], {}))

        return part(self.out, base, computed(self.out, key), nonzero)

    def _on_tuple(self, node: ast.Tuple) -> Value:
        return tuple(self.operands(node.elts, keeps_selections=True))

    def _on_slice(self, node: ast.Slice) -> Value:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _on_subscript(self, node: ast.Subscript) -> Value:
        return self.subscript(*self.base_and_key(node, keeps_selections=True))

    def subscript(self, base: Value, key: Value) -> Value:
        if isinstance(base, Records):
            found = self.record_part(base, key)
            if isinstance(found, Records) and not found.positions.is_view:
                return copied(self.out, found)
            return read_field(found)
        needs_memory = isinstance(base, FixedList) and base.site and (not base or _is_moving_slice(key))
        if isinstance(base, Container) or needs_memory:
            return list_library.item(self.out, base, compacted(self.out, key))
        if id(base) in SUBSCRIPTED:
            return SUBSCRIPTED[id(base)](self.out, compacted(self.out, key))
        if isinstance(base, NamedItems) and isinstance(key, slice):
            base = tuple(base)
        return subscript(self.out, base, key)

    def _on_lambda(self, node: ast.Lambda) -> Value:
        return self.closure(node)

    def _on_unaryop(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return python_number(self.condition(node))
        function = partial(operate, self.out, *OPERATORS[type(node.op)])
        return elementwise(self.out, function, [self.uncompacted(node.operand)])

    def _on_binop(self, node: ast.BinOp) -> Value:
        operands = self.operands([node.left, node.right], not isinstance(node.op, ast.MatMult))
        return elementwise(self.out, lambda sides: self.binary(node.op, *sides), operands)

    def binary(self, symbol: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(symbol, ast.MatMult):
            return matmul(self.out, left, right)
        if isinstance(left, tuple) and isinstance(right, tuple) and isinstance(symbol, ast.Add):
            return unnamed(left)(left + right)
        return operate(self.out, *OPERATORS[type(symbol)], [left, right])

    def _on_compare(self, node: ast.Compare) -> Value:
        is_elementwise = len(node.ops) == 1 and type(node.ops[0]) in OPERATORS
        left, right = self.operands([node.left, node.comparators[0]], is_elementwise)
        result = elementwise(self.out, lambda sides: self._compare(node.ops[0], *sides), [left, right])
        for symbol, operand in zip(node.ops[1:], node.comparators[1:], strict=True):
            if truth(result) == FALSE:
                break
            left, right = right, self._only_if(truth(result), partial(self.evaluate, operand))
            result = _and_or(True, result, self._compare(symbol, left, right))
        return result

    def _compare(self, symbol: ast.cmpop, left: Value, right: Value) -> Value:
        is_negated = isinstance(symbol, ast.IsNot | ast.NotIn | ast.NotEq)
        if isinstance(symbol, ast.Is | ast.IsNot):
            flag, other = (left, right) if isinstance(left, bool) else (right, left)
            if isinstance(flag, bool) and is_scalar(other) and tensor(other).kinds == {PYTHON_BOOL}:
                return self._compare(ast.NotEq() if is_negated else ast.Eq(), left, right)
            is_unique = any(side is None or isinstance(side, Enum) for side in (left, right))
            if not is_unique and any(map(_is_data, (left, right))):
                raise SourceError("`is` can only test for None: compare values with ==")
            return (left is right) != is_negated
        if isinstance(symbol, ast.In | ast.NotIn):
            if not isinstance(right, tuple):
                text = isinstance(right, str)
                raise SourceError(advice.for_text() if text else f"`in` cannot look in {describe(right)}")
            found = self._fold(either, FALSE, [(left, item) for item in right])
        elif isinstance(left, tuple) and isinstance(right, tuple) and isinstance(symbol, ast.Eq | ast.NotEq):
            pairs = list(zip(left, right, strict=False))
            found = self._fold(
                both, TRUE if (unnamed(left), len(left)) == (unnamed(right), len(right)) else FALSE, pairs
            )
        elif isinstance(symbol, ast.Eq | ast.NotEq) and not (_is_data(left) and _is_data(right)):
            return bool(left == right) != is_negated
        else:
            return operate(self.out, *OPERATORS[type(symbol)], [left, right])
        return python_number(negation(found) if is_negated else found)

    def _fold(
        self, connect: Callable[[Expr, Expr], Expr], result: Expr, pairs: list[tuple[Value, Value]]
    ) -> Expr:
        for pair in pairs:
            result = within_limits(connect(result, truth(self._compare(ast.Eq(), *pair))), None)
        return result

    def _on_boolop(self, node: ast.BoolOp) -> Value:
        is_and = isinstance(node.op, ast.And)
        result = self.evaluate(node.values[0])
        for operand in node.values[1:]:
            goes_on = truth(result) if is_and else negation(truth(result))
            if goes_on == FALSE:
                break
            result = _and_or(is_and, result, self._only_if(goes_on, partial(self.evaluate, operand)))
        return result

    def _on_ifexp(self, node: ast.IfExp) -> Value:
        condition = self.condition(node.test)
        if isinstance(condition, Const):
            return self.evaluate(node.body if condition.value else node.orelse)
        then = self._only_if(condition, partial(self.evaluate, node.body))
        otherwise = self._only_if(negation(condition), partial(self.evaluate, node.orelse))
        return self.choose(condition, then, otherwise)

    def choose(self, condition: Expr, then: Value, otherwise: Value) -> Value:
        if isinstance(then, tuple) and isinstance(otherwise, tuple) and are_alike(then, otherwise):
            return type(then)(self.choose(condition, *pair) for pair in zip(then, otherwise, strict=True))
        if is_scalar(then) and is_scalar(otherwise):
            return one_of(partial(select, condition), tensor(then), tensor(otherwise))
        if self.out.builder.is_affine(condition) and (view := either_view(condition, then, otherwise)):
            return view
        if then is otherwise:
            return then
        raise NoChoice(
            f"a kernel cannot choose between {describe(then)} and {describe(otherwise)} as it runs"
        )


def has_call(nodes: Sequence[ast.AST]) -> bool:
    """Or an assignment, which can likewise change what has been read."""
    return any(isinstance(part, ast.Call | ast.NamedExpr) for node in nodes for part in ast.walk(node))


def _is_data(value: Value) -> bool:
    return isinstance(value, Tensor | Records | Pending | tuple) or is_number(value)


def _and_or(is_and: bool, first: Value, second: Value) -> Value:
    """Python's `and` and `or` give one of their operands."""
    if isinstance(first, Container):
        raise SourceError("`and` and `or` would give this list itself: test `len(...) > 0`")
    if not isinstance(first, Tensor):
        return second
    if not is_scalar(second):
        raise SourceError(f"`and` and `or` need scalars, not {describe(second)}: for arrays use & and |")
    if first.dtype is BOOL and tensor(second).dtype is BOOL:
        return one_of(both if is_and else either, first, tensor(second))
    sides = (tensor(second), first) if is_and else (first, tensor(second))
    return one_of(partial(select, truth(first)), *sides)


def _is_moving_slice(key: Value) -> bool:
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else ()
    return any(isinstance(part, Tensor) and bool(part.expr.variables or part.reads) for part in parts)
