"""Pointers: their arithmetic, comparisons and casts.

A pointer is a place in one of the program's arrays. A variable that holds one is some integers: its offset,
and its `parts`, which give the array and the row. So it steps in a loop as any integer does.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce
from typing import TypeVar

from polyopt.frontends.c import derived, values
from polyopt.frontends.c.bindings import Bindings
from polyopt.frontends.c.derived import Field, Pointee, View, shown
from polyopt.frontends.c.layouts import Layouts
from polyopt.frontends.c.liveness import Liveness
from polyopt.frontends.c.offsets import divided, widened
from polyopt.frontends.c.operands import START, Address, Choice, Operand, Pointer, Record, is_zero
from polyopt.frontends.c.symbols import CType, Kind, Node, Variable
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ZERO, Const, Expr, all_of, any_of, const, negation, op
from polyopt.model.linear import simplify

T = TypeVar("T")
_NO, _YES = values.constant(0, INT), values.constant(1, INT)


class Pointers(ABC):
    def __init__(self, unit: Unit, bindings: Bindings) -> None:
        self.unit = unit
        self.bindings = bindings
        self.builder = bindings.builder
        self.flow = Liveness(unit)
        self.variables = unit.symbols.variables
        self.layouts = Layouts(unit)

    @abstractmethod
    def operand(self, node: Node) -> Operand: ...

    @abstractmethod
    def number(self, symbol: str, left: Value, right: Value, node: Node) -> Value: ...

    @abstractmethod
    def only_if(self, condition: Expr) -> AbstractContextManager[None]: ...

    def value(self, node: Node) -> Value:
        return self.as_number(self.operand(node), node)

    def as_number(self, operand: Operand, node: Node) -> Value:
        if isinstance(operand, Record):
            raise self.unit.error("a struct is used as a number here", node)
        if not isinstance(operand, Value):
            name = shown(operand.variable) if isinstance(operand, Pointer) else "this"
            raise self.unit.error(f"{name} is used as a pointer here, not as a number", node)
        return operand

    def as_address(self, operand: Operand, node: Node) -> Address:
        if isinstance(operand, Value | Record):
            raise self.unit.error("this is neither an array nor a pointer", node)
        return operand

    def number_type(self, ctype: CType, node: Node) -> DType:
        if ctype.rank:
            raise self.unit.error("a pointer is not supported here", node)
        return self.element_type(ctype, node)

    def element_type(self, ctype: CType, node: Node) -> DType:
        self.check_supported(ctype, node)
        if ctype.dtype is None:
            raise self.unit.error(f"a {ctype.description} is not supported here", node)
        return ctype.dtype

    def check_supported(self, ctype: CType, node: Node) -> None:
        if ctype.struct and ctype.struct.is_union:
            raise self.unit.error(
                "a union is not supported: copy its member to a variable before the region", node
            )
        if not (ctype.dtype or ctype.struct or (ctype.is_void and ctype.rank)):
            reason = f"the type {ctype.description} is not supported{self.unit.header_hint()}"
            raise self.unit.error(reason, node)
        if "volatile" in ctype.qualifiers:
            raise self.unit.error("accesses to volatile data cannot be reordered", node)

    def proves(self, needs: Sequence[Expr]) -> bool:
        """Whether conditions hold here, given the ranges of the variables' types."""
        if not needs:
            return True
        names = {*all_of(*needs).variables, *self.bindings.facts.keys() & self.builder.sizes}
        facts = all_of(*(fact for name in sorted(names) for fact in self.bindings.facts.get(name, ())))
        return self.builder.holds(any_of(negation(facts), all_of(*needs)))

    def establishes(self, needs: Sequence[Expr]) -> bool:
        """That a size fits in 32 bits, as `int last = n - 1` needs, is left for each call to test."""
        unproved = [need for need in needs if not self.proves([need])]
        is_likely = all(
            self.builder.is_affine(need)
            and not self.builder.is_dynamic(need)
            and values.is_about_huge_sizes(need)
            for need in unproved
        )
        if unproved and not (is_likely and self.bindings.plan.assumes):
            return False
        for need in unproved:
            self.builder.assume(need)
        return True

    def request(self, variable: Variable, node: Node) -> None:
        """Bind a derived variable from outside. The next pass does that before the region."""
        bindings = self.bindings
        if any(variable in each for each in (bindings.known, bindings.arrays, bindings.assignable)):
            return
        if variable.root not in bindings.outside or (variable.root is variable and variable.cell_type):
            raise self.unit.error(f"{shown(variable)} has no value here", node)
        if variable in bindings.plan.needed and not bindings.plan.is_revised:
            raise self.unit.error(f"{shown(variable)} has no value here", node)
        if not isinstance(variable, derived.Equality):
            self._reject_two_types(variable, node)
        bindings.plan.revision += variable not in bindings.plan.needed
        bindings.plan.needed[variable] = None
        bindings.enter(variable)

    def _reject_two_types(self, variable: Variable, node: Node) -> None:
        ours = _lenses(variable)
        for other in (each for each in self.bindings.plan.needed if not isinstance(each, derived.Equality)):
            for memory, lens in _lenses(other).items():
                if ours.get(memory, lens) is not lens:
                    names = " and ".join(
                        sorted(derived.type_name(each.type) for each in (lens, ours[memory]))
                    )
                    raise self.unit.error(f"{shown(memory)} is used as both {names}", node)

    # Variables that hold pointers

    def null(self, ctype: CType, node: Node) -> Pointer:
        return Pointer(derived.nowhere(Variable("null", ctype, Kind.LOCAL, node), ctype), (START,))

    def numbered(self, address: Address) -> Choice[Pointer]:
        if isinstance(address, Choice):
            return address
        aims = self.bindings.plan.aims
        if address.aim not in aims:
            aims.append(address.aim)
        number = aims.index(address.aim)
        return Choice(values.constant(number, INDEX), {number: address})

    def held_by(self, variable: Variable, node: Node) -> Address:
        """Where a pointer variable points now."""
        bindings, (which, *rows) = self.bindings, derived.parts(variable)
        numbers, number = bindings.aims[variable], bindings.known.get(which)
        if number is None or not isinstance(number.exact, Const):
            bindings.guessed.add(variable)
        else:
            numbers = {number.exact.value}
        is_still = variable not in bindings.known and not bindings.plan.displaced.setdefault(variable, False)

        def pointer(number: int) -> Pointer:
            if (aim := bindings.plan.aims[number]) is None:
                return self.null(variable.type, node)
            offset = START if is_still or aim.is_single else bindings.read(variable)
            found = Pointer(
                aim.variable, (*map(bindings.read, rows[: aim.depth - 1]), offset), (), aim.is_single
            )
            is_cut = _rank(found) < variable.type.rank
            is_void = variable.type.is_void and not aim.variable.type.is_void
            return replace(found, rows=bindings.rows.get(variable, ()) if is_cut else (), is_void=is_void)

        if len(numbers) < 2:
            return pointer(min(numbers, default=0))
        return self._narrowed(Choice(bindings.read(which), {each: pointer(each) for each in sorted(numbers)}))

    def _narrowed(self, choice: Choice[Pointer]) -> Address:
        """Without the options that cannot be taken here."""
        if choice.number.exact is not None:
            possible = [n for n in choice.options if not self.builder.holds(negation(is_taken(choice, n)))]
            choice = Choice(choice.number, {n: choice.options[n] for n in possible or [min(choice.options)]})
        return choice if len(choice.options) > 1 else choice.options[min(choice.options)]

    def picked(self, choice: Choice[T], lower: Callable[[T], Operand], node: Node) -> Operand:
        """What `lower` gives for the option that is taken."""
        result: Operand | None = None
        for number, option in reversed(choice.options.items()):
            with self.only_if(is_taken(choice, number)):
                operand = lower(option)
            result = (
                operand if result is None else self.chosen(is_taken(choice, number), operand, result, node)
            )
        assert result is not None
        return result

    def chosen(self, condition: Expr, then: Operand, otherwise: Operand, node: Node) -> Operand:
        if isinstance(then, Value) and isinstance(otherwise, Value):
            return values.chosen(condition, then, otherwise, self.builder.is_affine(condition))
        if isinstance(then, Record) and isinstance(otherwise, Record):
            pairs = ((n, item, otherwise.items[n]) for n, item in then.items.items() if n in otherwise.items)
            return Record(then.type, {n: self.chosen(condition, one, other, node) for n, one, other in pairs})

        def pick(one: Value, other: Value) -> Value:
            is_affine = self.builder.is_affine(condition)
            return one if values.are_equal(one, other) else values.chosen(condition, one, other, is_affine)

        first, second = (self.numbered(self._or_null(side, node)) for side in (then, otherwise))
        if isinstance(condition, Const):
            return self._narrowed(first if condition.value else second)
        options = second.options | first.options
        for number in first.options.keys() & second.options.keys():
            indices = map(pick, first.options[number].indices, second.options[number].indices)
            options[number] = replace(options[number], indices=tuple(indices))
        return self._narrowed(Choice(pick(first.number, second.number), dict(sorted(options.items()))))

    def _or_null(self, operand: Operand, node: Node) -> Address:
        if isinstance(operand, Value) and operand.dtype.is_integer and is_zero(operand):
            return self.null(CType(None, "void", (None,), (True,)), node)
        if isinstance(operand, Value):
            raise self.unit.error("a number is used as a pointer here", node)
        return self.as_address(operand, node)

    # Arithmetic

    def binary(self, symbol: str, left: Operand, right: Operand, node: Node) -> Operand:
        if isinstance(left, Record | Value) and isinstance(right, Record | Value):
            return self.number(symbol, self.as_number(left, node), self.as_number(right, node), node)
        if symbol == "+" and isinstance(left, Value):
            left, right = right, left
        if symbol == "-" and not isinstance(left, Value) and not isinstance(right, Value):
            return self._difference(self.as_address(left, node), self.as_address(right, node), node)
        if symbol not in ("+", "-") or isinstance(left, Value) or not isinstance(right, Value):
            raise self.unit.error("only an integer may be added to or subtracted from a pointer", node)
        if right.dtype.is_inexact:
            raise self.unit.error("a subscript must be an integer", node)
        count = widened(right, self.bindings.wide)
        return each_of(self.as_address(left, node), lambda pointer: self._moved(pointer, symbol, count, node))

    def _moved(self, pointer: Pointer, symbol: str, count: Value, node: Node) -> Pointer:
        if is_zero(count):
            return pointer
        if pointer.is_single:
            name = shown(pointer.variable)
            raise self.unit.error(f"a pointer to {name} cannot be moved or subscripted: it is no array", node)
        if pointer.is_void:
            raise self.unit.error("a void * cannot be moved: cast it to the type of its elements", node)
        count = reduce(lambda one, other: values.arithmetic("*", one, other), pointer.rows, count)
        is_first = is_zero(pointer.offset) and symbol == "+"
        offset = count if is_first else values.arithmetic(symbol, pointer.offset, count)
        return replace(pointer, indices=(*pointer.indices[:-1], offset))

    def _difference(self, left: Address, right: Address, node: Node) -> Value:
        count = self.number("-", *self._offsets(left, right, node), node)
        for length in left.rows if isinstance(left, Pointer) else ():
            count = self.number("/", count, length, node)
        return count

    # Comparisons

    def tested(self, operand: Operand, node: Node) -> Value:
        """A number that is zero if the operand is."""
        if isinstance(operand, Value | Record):
            return self.as_number(operand, node)
        is_null = _holds(self._equal(operand, self._or_null(_NO, node), node))
        return values.of_truth(negation(is_null), self.builder.is_affine(is_null))

    def comparable(self, left: Operand, right: Operand, node: Node) -> tuple[Value, Value]:
        """Two numbers that compare as the operands of a comparison do."""
        if isinstance(left, Record | Value) and isinstance(right, Record | Value):
            return self.as_number(left, node), self.as_number(right, node)
        one, other = self._or_null(left, node), self._or_null(right, node)
        is_plain = (
            isinstance(one, Pointer) and isinstance(other, Pointer) and one.aim and one.aim == other.aim
        )
        if is_plain or getattr(node, "op", "") not in ("==", "!="):
            return self._offsets(one, other, node)
        return self._equal(one, other, node), _YES

    def _equal(self, left: Address, right: Address, node: Node) -> Value:
        if isinstance(left, Choice):
            return self.as_number(self.picked(left, lambda each: self._equal(each, right, node), node), node)
        if isinstance(right, Choice):
            return self._equal(right, left, node)
        if left.is_null or right.is_null:
            return self._is_null(right if left.is_null else left, node)
        is_apart = left.variable is not right.variable
        if is_apart and any(each.variable.is_constant for each in (left, right)):
            raise self.unit.error("the address of a constant cannot be compared here", node)
        sides = [each for each in (left, right) if self._is_callers(each.variable)]
        if is_apart and (len(sides) < 2 or not any(derived.is_behind_pointer(s.variable) for s in sides)):
            return _NO
        if is_apart and all(len(s.indices) == 1 and is_zero(s.offset) and not s.is_single for s in sides):
            if self.bindings.is_embedded:
                return self._flag(derived.equality(left.variable, right.variable), node)
            self.bindings.distinct.append((left.variable, right.variable, node))
            return _NO
        one, other = self._offsets(left, right, node)
        is_exact = one.exact is not None and other.exact is not None and not (one.needs or other.needs)
        condition = op("eq", *(each.exact if is_exact and each.exact else each.expr for each in (one, other)))
        return values.of_truth(condition, self.builder.is_affine(condition))

    def _is_callers(self, memory: Variable) -> bool:
        return memory.root in self.bindings.outside

    def _is_null(self, pointer: Pointer, node: Node) -> Value:
        """No array that Python passes is."""
        memory, depth = pointer.variable, len(pointer.indices)
        if pointer.is_null:
            return _YES
        is_loaded = not pointer.is_single and memory.type.pointers[depth - 1]
        if not (is_loaded and self._is_callers(memory)):
            return _NO
        if not self.bindings.is_embedded:
            self.bindings.tested.add(memory)
            return _NO
        if depth > 1:
            raise self.unit.error(f"a row of {shown(memory)} cannot be tested for null", node)
        return self._flag(derived.equality(memory.parent if isinstance(memory, View) else memory, None), node)

    def _flag(self, variable: Variable, node: Node) -> Value:
        self.request(variable, node)
        return self.bindings.read(variable)

    def _offsets(self, left: Address, right: Address, node: Node) -> tuple[Value, Value]:
        """Of two pointers into one array. One that may be null is not, or C could not order it."""
        left, right = not_null(left), not_null(right)
        if isinstance(left, Choice) or isinstance(right, Choice):
            raise self.unit.error(
                "a pointer that may be in one of several arrays cannot be compared here", node
            )
        if left.is_null or right.is_null:
            return left.offset, right.offset
        if left.variable is not right.variable:
            self._join(left, right, node)
        elif left.aim != right.aim or not all(map(values.are_equal, left.indices[:-1], right.indices[:-1])):
            raise self.unit.error("these pointers may be in different rows: compare their subscripts", node)
        return left.offset, right.offset

    def _join(self, one: Pointer, other: Pointer, node: Node) -> None:
        """From the next pass on, one of two pointers from outside is an offset from the other."""

        def priority(pointer: Pointer) -> tuple[bool, bool, int, int]:
            memory = pointer.variable
            holder = memory.parent if isinstance(memory, Pointee) else memory
            member = holder.member if isinstance(holder, Field) else None
            members = holder.parent.type.struct if isinstance(holder, Field) else None
            is_still = self.bindings.is_embedded and isinstance(pointer.offset.exact, Const)
            rank = members.members.index(member) if members and member else 0
            return isinstance(memory, Pointee), is_still, self.unit.position(memory.declaration), rank

        base, end = (each.variable for each in sorted((one, other), key=priority))
        is_possible = type(end) is Pointee and not isinstance(base, View) and self._is_callers(base)
        is_alike = base.type.has_elements_of(end.type) and base.type.pointers[1:] == end.type.pointers[1:]
        if not (is_possible and is_alike and len(one.indices) == len(other.indices) == 1) or one.is_single:
            raise self.unit.error(f"{shown(base)} and {shown(end)} do not point into the same array", node)
        plan = self.bindings.plan
        while base in plan.bases:
            base = plan.bases[base]
        if end not in plan.bases and end is not base:
            plan.bases = {each: base if old is end else old for each, old in plan.bases.items()} | {end: base}
            plan.revision += 1

    # Casts

    def as_type(self, operand: Operand, ctype: CType, node: Node) -> Operand:
        """A cast, or the conversion of what is assigned, passed or returned."""
        self.check_supported(ctype, node)
        if ctype.is_pointer:
            cast = each_of(self._or_null(operand, node), lambda pointer: self._cast(pointer, ctype, node))
            if isinstance(cast, Choice) and any(
                self.bindings.plan.aims[n] != p.aim for n, p in cast.options.items()
            ):
                return self.picked(cast, lambda pointer: pointer, node)
            return cast
        if ctype.struct or ctype.rank:
            if not isinstance(operand, Record) or not operand.type.has_elements_of(ctype):
                raise self.unit.error(f"a {ctype.description} is given a value of another type", node)
            return operand
        if ctype.dtype is DType.BOOL:
            operand = self.tested(operand, node)
        return converted(self.as_number(operand, node), self.number_type(ctype, node))

    def _cast(self, pointer: Pointer, ctype: CType, node: Node) -> Pointer:
        if pointer.is_null:
            return self.null(ctype, node)
        if ctype.is_void and ctype.rank == 1:
            return replace(pointer, is_void=not pointer.variable.type.is_void)
        was_void, inner = pointer.is_void, ctype.pointers[1:]
        pointer = replace(pointer, rows=(), is_void=False)
        while _rank(pointer) > 1 and not pointer.target.type.is_pointer and _rank(pointer) > ctype.rank:
            pointer = Pointer(pointer.variable, (*pointer.target.indices, START))
            self.bindings.flattened.add(pointer.variable)
        if len(pointer.indices) > 1 and all(map(is_zero, pointer.indices[:-1])) and not pointer.is_single:
            self.bindings.flattened.add(pointer.variable)  # as by `&A[0][0]`
        if not pointer.variable.type.has_elements_of(ctype):
            pointer = self._viewed(pointer, ctype, node)
        if pointer.target.type.pointers == inner:
            self._require_same_rows(pointer, ctype, node, was_void)
            return pointer
        lengths = [widened(self.value(each)) for each in ctype.extents[1:] if each is not None]
        is_flat = _rank(pointer) == 1 and not any(inner) and len(lengths) == len(inner)
        if not is_flat or any(each.exact is None for each in lengths):
            raise self.unit.error(f"a pointer into {shown(pointer.variable)} cannot be given this type", node)
        return replace(pointer, rows=tuple(lengths))

    def _require_same_rows(self, pointer: Pointer, ctype: CType, node: Node, was_void: bool) -> None:
        """Without a cast, C has required it."""
        has_cast = any(
            word == "to_type"
            for each in (node, getattr(node, "init", None))
            if each
            for word, _ in each.children()
        )
        array = self.bindings.arrays.get(pointer.variable)
        axes = enumerate(zip(ctype.extents[1:], ctype.pointers[1:], strict=True), len(pointer.target.indices))
        for axis, (extent, is_pointer) in axes if has_cast or was_void else ():
            wanted = None if is_pointer or extent is None else self.value(extent).exact
            reason = f"the rows of {shown(pointer.variable)} are cast to another length"
            if wanted is not None and array is not None and self.builder.is_of_sizes(wanted):
                self.builder.require(op("eq", array.shape[axis], wanted), reason, self.unit.location(node))
            elif not is_pointer:
                raise self.unit.error(f"{reason}, which is not supported", node)

    def _viewed(self, pointer: Pointer, ctype: CType, node: Node) -> Pointer:
        """The same address in an array of other elements. Only one type may be loaded and stored."""
        memory, element = pointer.variable, ctype.subscripted(ctype.rank)
        is_whole = isinstance(memory, Pointee) or memory.root is memory
        is_whole &= memory.type.rank == 1 and not pointer.is_single and self._is_callers(memory)
        is_named = not ctype.struct or (ctype.struct.is_global and ctype.struct.name)
        if not (is_whole and is_named) or any(ctype.pointers[1:]):
            reason = f"{shown(memory)} cannot be read as {derived.type_name(ctype) or 'another struct'}"
            raise self.unit.error(
                f"{reason}: only a flat array from outside can be cast to another type", node
            )
        offset = pointer.offset
        if not is_zero(offset):
            old, new = (self.element_bytes(each, node) for each in (memory.type, element))
            offset = values.arithmetic("*", offset, values.constant(old, INDEX))
            factors: list[Expr] = []
            exact = offset.exact and divided(offset.exact, new, self.builder.is_of_sizes, factors)
            if new > 1 and (exact is None or not self.establishes(offset.needs)):
                reason = f"this offset into {shown(memory)} may not be a whole number of the new elements"
                raise self.unit.error(reason, node)
            for factor in factors:
                whole = op("eq", (self.builder.affine(factor) or factor) % new, ZERO)
                reason = f"an offset into {shown(memory)} is not a multiple of {new} bytes"
                self.builder.require(whole, reason, self.unit.location(node))
            offset = offset if new == 1 or exact is None else values.of_index(exact, INDEX)
        return Pointer(derived.view(memory, element), (offset,))

    def element_bytes(self, ctype: CType, node: Node) -> int:
        size = self.layouts.size(ctype.subscripted(ctype.rank))
        if size is None and not ctype.is_void:
            reason = f"the size of {derived.type_name(ctype) or 'this struct'} is not known"
            raise self.unit.error(
                f"{reason}: it is packed or aligned, or has a bit-field or an unknown type", node
            )
        self.bindings.measured.update(filter(None, [ctype.struct]))
        return size.bytes if size else 1


def is_taken(choice: Choice[T], number: int) -> Expr:
    return op("eq", choice.number.exact or choice.number.expr, const(number))


def each_of(address: Pointer | Choice[Pointer], change: Callable[[Pointer], T]) -> T | Choice[T]:
    if isinstance(address, Choice):
        return Choice(address.number, {number: change(each) for number, each in address.options.items()})
    return change(address)


def not_null(address: Address) -> Address:
    if isinstance(address, Pointer):
        return address
    options = {number: each for number, each in address.options.items() if number}
    return Choice(address.number, options) if len(options) > 1 else options[min(options)]


def _holds(truth: Value) -> Expr:
    value = truth.exact or truth.expr
    return simplify(op("ne", value, const(0, value.dtype))) if truth.exact else op("ne", value, const(0, INT))


def _lenses(variable: Variable) -> dict[Variable, Variable]:
    """What each array on the way to it is used as: itself, or a view."""
    line = list(derived.lineage(variable))
    return {each: each for each in line} | {each.parent: each for each in line if isinstance(each, View)}


def _rank(pointer: Pointer) -> int:
    """That of its type, but for `rows`."""
    return pointer.target.type.rank + 1
