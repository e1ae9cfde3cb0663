"""The memory of a recursion: its arguments, its result, and the variables of the calls that wait.

Only numbers are stored. A range is its bounds, and a view is its place in an array that outlives the calls.
Any other array is copied, which is right if it has no second name, or if nothing changes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice
from typing import NoReturn

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import element
from polyopt.frontends.python.emit.lists import GrowingList, List, learn, learn_item, new_list, start_again
from polyopt.frontends.python.functions.iteration import Iteration, bounds_of, range_of
from polyopt.frontends.python.interpreter.array_variables import ArrayVariables
from polyopt.frontends.python.kernels import stacks
from polyopt.frontends.python.values.tensors import (
    Site,
    Tensor,
    Value,
    axis,
    describe,
    is_scalar,
    memory,
    python_number,
    whole,
)
from polyopt.limits import MAX_RECURSION_DEPTH
from polyopt.model.dtypes import DType
from polyopt.model.expr import ONE, ZERO, Load, const, fill, op, walk
from polyopt.model.linear import simplify
from polyopt.model.program import VARYING

START, END = 0, -1  # the step that begins a call, and what follows the outermost call
_ADVICE = "make arrays and lists before the recursion, pass them on unchanged, and let subscripts vary"


@dataclass(frozen=True)
class _Range:
    step: int | None  # if it is constant


@dataclass(frozen=True)
class _View:
    array: str
    is_sliced: tuple[bool, ...]  # for each axis of the array; the others have one subscript


@dataclass(frozen=True)
class _Constant:
    value: object


@dataclass(frozen=True)
class _Copied:
    place: Site
    dtype: DType
    rank: int


@dataclass
class _Pile:
    """The elements of the arrays that one variable has held. `copies` are the arrays made from them."""

    name: str
    items: List
    sources: set[str] = field(default_factory=set)
    copies: dict[str, int] = field(default_factory=dict)  # each with the time when it was filled
    is_shared: bool = False


@dataclass
class _Arrays:
    """What the records of one recursion know of arrays."""

    lasting: frozenset[str]
    piles: dict[Site, _Pile] = field(default_factory=dict)
    holders: dict[str, _Pile] = field(default_factory=dict)  # of the arrays stored for the current call


Form = _Range | _View | _Copied | _Constant | tuple[type, tuple["Form", ...]] | None  # None for a number


class _Record:
    """Named values of fixed forms: a stack of them, or else only the latest."""

    def __init__(self, out: Emitter, site: Site, is_stack: bool, arrays: _Arrays) -> None:
        self._out, self._site, self._arrays = out, site, arrays
        for place in [each for each in out.facts.lists if each[:-1] == (*site, "pile")]:
            arrays.piles[place] = _Pile("", new_list(out, place))
        learn(out, site, False, grows=is_stack)
        out.facts.list_names.setdefault(site, str(site[-1]))
        self.items = self._new()
        self.forms: list[Form] | None = None
        self._count = 0

    def _new(self) -> List:
        return new_list(self._out, self._site, ZERO if self._out.facts.lists[self._site].grows else ONE)

    def put(self, names: Sequence[str], values: Sequence[Value]) -> None:
        numbers: list[Value] = []
        pairs = enumerate(zip(names, values, strict=True))
        forms = [self._form(name, (n,), value, numbers) for n, (name, value) in pairs]
        for n, pair in enumerate(zip(forms, self.forms or forms, strict=True)):
            self._match(names[n], (n,), *pair)
        self.forms, self._count = forms, len(numbers)
        if not numbers:
            return
        learn_item(self._out, self._site, tuple(numbers))
        if not self.items.arrays:
            self.items = self._new()  # the facts have changed, so this serves only to go on with the pass
        if isinstance(self.items, GrowingList):
            self.items.append(tuple(numbers))
        else:
            self.items.set(0, tuple(numbers))

    def take(self) -> tuple[Value, ...]:
        if self.forms is None:
            raise SourceError("this recursion never ends: return without a further call on some path")
        items = self.items
        numbers = iter(
            () if not self._count else items.pop(False) if isinstance(items, GrowingList) else items.item(0)
        )
        return tuple(self._value(form, numbers) for form in self.forms)

    def _match(self, name: str, path: tuple[int, ...], one: Form, other: Form) -> None:
        if isinstance(one, _View) and isinstance(other, _View) and one != other:
            self._start_copying(path)
        elif isinstance(one, tuple) and isinstance(other, tuple) and len(one[1]) == len(other[1]):
            for n, pair in enumerate(zip(one[1], other[1], strict=True)):
                self._match(name, (*path, n), *pair)
        elif one != other:
            raise SourceError(
                f"{name} differs in its sort or type between recursive calls: make it a number, a tuple "
                "of one length or an array of one type in all"
            )

    def _start_copying(self, path: tuple[int, ...]) -> NoReturn:
        learn(self._out, (*self._site, "pile", path), grows=True)
        self._out.facts.list_names[(*self._site, "pile", path)] = "elements"
        del self._out.facts.lists[self._site]  # it will hold other numbers
        start_again()

    def _copied(self, name: str, place: Site, value: Tensor, numbers: list[Value]) -> _Copied:
        pile, holders = self._arrays.piles[place], self._arrays.holders
        pile.name = name
        for source in (load.array for load in memory(value.expr)) if value.is_view else ():
            pile.sources.add(source)
            if source in holders:
                pile.is_shared = holders[source].is_shared = True
            holders[source] = pile
        self._out.inline(stacks.push, pile.items, value)
        numbers += map(python_number, value.shape)
        return _Copied(place, value.dtype, value.rank)

    def _form(self, name: str, path: tuple[int, ...], value: Value, numbers: list[Value]) -> Form:
        if isinstance(value, tuple):
            return type(value), tuple(
                self._form(name, (*path, n), item, numbers) for n, item in enumerate(value)
            )
        if is_scalar(value):
            numbers.append(value)
            return None
        if bounds := bounds_of(value):
            step = bounds[2] if isinstance(bounds[2], int) else None
            numbers += bounds[:2] if step else bounds
            return _Range(step)
        if isinstance(value, Tensor) and value.rank:
            if not value.is_view and value.origin and value.origin.site:
                self._out.materialise(value.origin)
                start_again()
            if (place := (*self._site, "pile", path)) in self._arrays.piles:
                return self._copied(name, place, value, numbers)
            return self._view(value, numbers) or self._start_copying(path)
        if value is None or callable(value) or isinstance(value, str | Enum | np.dtype):
            return _Constant(value)
        raise SourceError(f"{name} is {describe(value)} that cannot outlast a recursive call: {_ADVICE}")

    def _view(self, value: Tensor, numbers: list[Value]) -> _View | None:
        if not (value.is_view and isinstance(value.expr, Load) and value.expr.array in self._arrays.lasting):
            return None
        sliced: list[bool] = []
        for index in value.expr.indices:
            first, number = simplify(fill(index, (ZERO,) * value.rank)), sum(sliced)
            sliced.append(number < value.rank and axis(number) in walk(index))
            if simplify(index - first - (axis(number) if sliced[-1] else ZERO)) != ZERO:
                return None
            numbers += map(python_number, (first, first + value.shape[number]) if sliced[-1] else (first,))
        return _View(value.expr.array, tuple(sliced)) if sum(sliced) == value.rank else None

    def _value(self, form: Form, numbers: Iterator[Value]) -> Value:
        match form:
            case None:
                return next(numbers)
            case _Constant(value):
                return value
            case _Range(step):
                return range_of(self._out, next(numbers), next(numbers), step or next(numbers))
            case _Copied(place, dtype, rank):
                pile = self._arrays.piles[place]
                made = self._out.inline(stacks.pop, pile.items, tuple(islice(numbers, rank)), dtype.numpy)
                pile.copies |= dict.fromkeys(made.reads, self._out.time)
                return made
            case _View(array, is_sliced):
                key = tuple(slice(next(numbers), next(numbers)) if s else next(numbers) for s in is_sliced)
                return element(self._out, whole(self._out.builder.arrays[array]), key)
        return form[0]([self._value(part, numbers) for part in form[1]])


class CallStack:
    """Step n goes on after the nth call in the source. `reached` lists those that can run, so far."""

    def __init__(self, out: Emitter, variables: ArrayVariables, site: Site, calls: int) -> None:
        self._out, self._variables = out, variables
        self._start, self._older = out.time, frozenset(out.builder.arrays)
        self._arrays = _Arrays(
            frozenset(n for n, array in out.builder.arrays.items() if VARYING not in array.shape)
        )
        self._arguments = _Record(out, (*site, "argument"), False, self._arrays)
        self._result = _Record(out, (*site, "returned"), False, self._arrays)
        self._waiting = _Record(out, (*site, "waiting"), True, self._arrays)
        self._saved = {n: _Record(out, (*site, n, "saved"), True, self._arrays) for n in range(1, calls + 1)}
        self.reached = [START]
        self._waiting.put([""], [END])

    def call(self, names: Sequence[str], *values: Value) -> int:
        self._arguments.put(names, values)
        self._arrays.holders.clear()
        return START

    def arguments(self) -> tuple[Value, ...]:
        return self._arguments.take()

    def save(self, step: int, names: Sequence[str], *values: Value) -> None:
        is_shallow = op("lt", self._waiting.items.length, const(MAX_RECURSION_DEPTH))
        self._out.check(is_shallow, f"calls are nested {MAX_RECURSION_DEPTH} deep", "builtins:RecursionError")
        self._saved[step].put(names, values)
        self._waiting.put([""], [step])
        if step not in self.reached:
            self.reached.append(step)

    def restore(self, step: int) -> tuple[Value, ...]:
        return self._saved[step].take()

    def give(self, value: Value) -> Value:
        """Returns from a call, and gives the step that waits for it."""
        self._result.put(["the result"], [value])
        self._arrays.holders.clear()
        return self._waiting.take()[0]

    def result(self) -> Value:
        return self._result.take()[0]

    def finish(self) -> Value:
        """The outermost call's result. Refuses a change of an array that has a copy for a second name."""
        out, piles = self._out, self._arrays.piles.values()
        shared = set(self._older)
        for _ in piles:
            shared.update(*(pile.copies for pile in piles if pile.is_shared or pile.sources & shared))
        for pile in piles:
            since = pile.copies | dict.fromkeys(pile.sources & self._older, self._start)
            if any(array in shared and out.written_since(time, [array]) for array, time in since.items()):
                raise SourceError(
                    f"{pile.name} is changed in place while recursive calls share it: {_ADVICE}"
                )
        start, result = out.time, self.result()
        originals = sorted(self._older & {source for pile in piles for source in pile.sources})
        copies = [
            array
            for pile in piles
            for array, time in pile.copies.items()
            if time > start and pile.sources & shared
        ]
        why = "this recursion may return an array that it was given, and one of them is changed: use .copy()"
        for original in originals if copies else ():
            self._variables.copies.note_copy([original], copies, why)
        return result


def as_sequence(value: Value) -> Value:
    """A reversed range is a range."""
    return replace(value, is_iterator=False) if isinstance(value, Iteration) else value
