"""`memset`, `memcpy` and `memmove` on whole elements, as loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from functools import partial

import numpy as np
from pycparser import c_ast

from polyopt.frontends.c import values
from polyopt.frontends.c.loops import Loops
from polyopt.frontends.c.operands import Pointer
from polyopt.frontends.c.sweeps import as_rows, sweep
from polyopt.frontends.c.symbols import Node
from polyopt.frontends.c.values import Value, converted
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import ZERO, Cast, Const, Expr, Load, Op, cast, const, op, substitute
from polyopt.model.linear import simplify

NAMES = ("memset", "memcpy", "memmove")


def lower_memory_function(lower: Loops, name: str, call: Node) -> None:
    first, second, third = lower.arguments(call, 3)
    target = _Elements(lower, first)
    if name == "memset":
        value = _repeated(lower, lower.value(second), target.dtype, second)
        total = _bytes(lower, third)
        target.take_whole_rows(total)
        target.each(target.count(total, third), lambda at: lower.emit(target.at(at), value, call))
        return
    source, total = _Elements(lower, second), _bytes(lower, third)
    wider = copy(target), copy(source)
    for elements in wider:
        elements.take_whole_rows(total)
    target, source = wider if wider[0].rows == wider[1].rows else (target, source)
    if source.dtype is not target.dtype or source.rows != target.rows:
        raise lower.unit.error(f"{name} needs two pointers to elements of one type", call)
    count = target.count(total, third)

    def move(at: list[Expr]) -> None:
        lower.emit(target.at(at), Value(source.at(at)), call)

    if name == "memcpy":
        target.each(count, move)
    elif source.pointer.variable is target.pointer.variable:
        to, origin = target.pointer.indices[-1], source.pointer.indices[-1]
        directions = (partial(target.each, count, move, step) for step in (1, -1))
        lower.if_else(lower.compare("le", to, origin, call), next(directions), next(directions), call)
    elif lower.bindings.plan.assumes:  # optimised code runs only if the arrays are apart
        lower.lessons.needs_fallback = True
        target.each(count, move)
    else:
        shape = op("max", count, ZERO), *target.rows
        kept = lower.builder.temporary("moved", target.dtype, shape, is_users=False)
        target.each(count, lambda at: lower.emit(kept.at(*at), Value(source.at(at)), call))
        target.each(count, lambda at: lower.emit(target.at(at), Value(kept.at(*at)), call))


def _bytes(lower: Loops, node: Node) -> Expr:
    size = converted(lower.value(node), DType.UINT64)
    # A size that has wrapped round would be larger than memory.
    return size.exact if size.exact is not None and lower.establishes(size.needs) else cast(size.expr, INDEX)


class _Elements:
    """What an argument points to: numbers, or rows of them."""

    def __init__(self, lower: Loops, node: Node) -> None:
        self._lower, self._node = lower, node
        while isinstance(node, c_ast.Cast):  # to `void *`, say
            node = node.expr
        pointer = lower.operand(node)
        is_plain = isinstance(pointer, Pointer) and not (pointer.is_single or pointer.is_null or pointer.rows)
        if not (isinstance(pointer, Pointer) and is_plain) or any(pointer.target.type.pointers):
            raise lower.unit.error("this must point to numbers, or to rows of them", node)
        self.pointer = Pointer(
            pointer.variable, tuple(lower.held(each, "first", node) for each in pointer.indices)
        )
        self.dtype = lower.element_type(pointer.variable.type, node)
        lower.request(pointer.variable, node)
        shape, depth = lower.bindings.arrays[pointer.variable].shape, len(pointer.indices)
        self.rows = shape[depth : pointer.variable.type.rank]

    def take_whole_rows(self, total: Expr) -> None:
        """With the size of several rows, `&A[0][0]` means them all."""
        builder, pointer = self._lower.builder, self.pointer
        shape = self._lower.bindings.arrays[pointer.variable].shape
        while len(self.pointer.indices) > 1 and self.pointer.indices[-1].exact == ZERO:
            *outer, _ = self.pointer.indices
            rows = shape[len(outer) : pointer.variable.type.rank]
            size = simplify(math.prod(rows, start=const(self.dtype.itemsize)))
            if isinstance(size, Const):
                is_multiple = size.value > 0 and _divided(total, size.value) is not None
            elif self._lower.lessons.is_embedded:  # where only the compiler knows the length of a row
                is_whole = isinstance(total, Const) or (
                    builder.is_of_sizes(total) and not builder.is_affine(total)
                )
                is_multiple = is_whole and all(each.exact == ZERO for each in outer)
            else:
                lengths = [substitute(each, builder.derived) for each in rows]
                is_multiple = len(as_rows(total, lengths)) > len(lengths)
            if not is_multiple or builder.holds(op("le", total, size)):
                return
            self.pointer, self.rows = Pointer(pointer.variable, tuple(outer)), rows

    def count(self, total: Expr, node: Node) -> Expr:
        """How many of them have so many bytes."""
        lower = self._lower
        whole = _divided(total, self.dtype.itemsize)
        unit: Expr = const(self.dtype.itemsize if whole is None else 1)
        total = total if whole is None else whole
        for extent in self.rows:
            unit *= extent
        count = total // op("max", unit, const(1)) if self.rows else total // unit
        is_whole = lower.builder.affine(simplify(op("eq", count * unit, total)), lower.unit.location(node))
        if unit != const(1) and not lower.is_trial:
            if is_whole is None or not (lower.proves([is_whole]) or lower.builder.can_assume(is_whole)):
                raise lower.unit.error("the size must be a whole number of elements, or of rows", node)
            lower.builder.require(
                is_whole, "the size is not a whole number of elements", lower.unit.location(node)
            )
        return lower.variable_for(simplify(count), "count", node)

    def each(self, count: Expr, run: Callable[[list[Expr]], object], step: int = 1) -> None:
        builder, location = self._lower.builder, self._lower.unit.location(self._node)
        with ExitStack() as stack:
            if step > 0 and not self.rows:
                at, _ = stack.enter_context(
                    sweep(self._lower, self._node, builder.fresh("k"), count, location)
                )
                run([at])
                return
            ranges = [(ZERO, n) if step > 0 else (n - 1, const(-1)) for n in (count, *self.rows)]
            loops = (builder.loop(builder.fresh("k"), start, stop, step, location) for start, stop in ranges)
            run([stack.enter_context(each) for each in loops])

    def at(self, places: list[Expr]) -> Load:
        first, *others = (values.of_index(each, INDEX) for each in places)
        moved = self._lower.binary("+", self.pointer, first, self._node)
        assert isinstance(moved, Pointer)
        return self._lower.element(Pointer(moved.variable, (*moved.indices, *others)), self._node)


def _divided(total: Expr, size: int) -> Expr | None:
    """The quotient, if the form of a product or a sum shows that there is no remainder."""
    if size == 1:
        return total
    match total:
        case Const(value):
            return None if value % size else const(value // size, total.dtype)
        case Op("mul", (one, other)):
            quotients = ((_divided(factor, size), rest) for factor, rest in ((one, other), (other, one)))
            return next((quotient * rest for quotient, rest in quotients if quotient is not None), None)
        case Op("shl", (value, Const(bits))):
            return _divided(value * const(1 << bits, total.dtype), size)
        case Op("add" | "sub", terms):
            left, right = (_divided(term, size) for term in terms)
            return None if left is None or right is None else total.with_children((left, right))
    if (
        isinstance(total, Cast)
        and total.value.dtype.is_integer
        and total.value.dtype.bits <= total.dtype.bits
    ):
        inner = _divided(total.children[0], size)
        return None if inner is None else cast(inner, total.dtype)
    return None


def _repeated(lower: Loops, byte: Value, dtype: DType, node: Node) -> Value:
    """The number that has this in each of its bytes."""
    byte = converted(byte, DType.UINT8)
    if isinstance(byte.expr, Const) and (dtype is not BOOL or byte.expr.value <= 1):
        number = np.frombuffer(bytes([byte.expr.value]) * dtype.itemsize, dtype.numpy)[0].item()
        return values.constant(number, dtype)
    if not dtype.is_integer:
        raise lower.unit.error("only a constant can be the byte of these elements", node)
    ones = const(int.from_bytes(b"\x01" * dtype.itemsize, "little"), dtype)
    return lower.saved(Value(cast(byte.expr, dtype) * ones), node)
