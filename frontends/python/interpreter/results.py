"""Writes what a kernel returns to outputs.

An `Alternative` says when the call returns something else instead: a view, or a number of another type.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.indexing import Flat
from polyopt.frontends.python.emit.layouts import steps_along, with_total_divisions
from polyopt.frontends.python.emit.lists import List, is_empty_list, is_list
from polyopt.frontends.python.emit.reshapes import RESHAPED
from polyopt.frontends.python.emit.stores import store
from polyopt.frontends.python.interpreter.variables import Variables
from polyopt.frontends.python.values.python_numbers import unmarked
from polyopt.frontends.python.values.tensors import (
    FixedList,
    Origin,
    Tensor,
    Value,
    axes,
    memory,
    tensor,
    typed,
    whole,
)
from polyopt.model.expr import FALSE, TRUE, ZERO, Expr, Load, Select, all_of, const, fill, negation, select
from polyopt.model.linear import simplify
from polyopt.model.program import VARYING, Alternative, Array, Role
from polyopt.model.resizing import Resize

# Under the condition, an array is these elements of another; or, with None, elements that cannot be named.
Alias = tuple[Expr, Load | None]


class Results:
    """Writes the returned values to outputs. `names` and `alternatives` are as in the Program."""

    def __init__(self, variables: Variables, returned: Value) -> None:
        self._names, self._out, self._builder = variables.arrays.aliases, variables.out, variables.out.builder
        self._cells = variables.arrays.resizable
        self.visible: set[str] = set()  # the arrays that the caller is given
        self._trims: dict[str, tuple[Expr, ...]] = {}
        self.lists: dict[str, tuple[str, ...]] = {}
        is_packed = isinstance(returned, tuple) and not is_empty_list(returned)
        items = returned if is_packed else () if returned is None else (returned,)
        values = [tensor(item) for item in items if not is_list(item)]
        values = [value.read() if isinstance(value, Flat) else value for value in values]
        self._materialise_shared(values)
        self._shared = self._shared_arrays(values)
        self.alternatives: dict[str, tuple[Alternative, ...]] = {}
        self._out.next_statement()
        outputs = [self._output(value) for value in values]
        others = iter(outputs)
        self.names = tuple(self._list(item) if is_list(item) else next(others) for item in items)
        for name, value in zip(outputs, values, strict=True):
            if found := tuple(self._alternatives(name, value)):
                self.alternatives[name] = found
        for name, shape in self._trims.items():
            self._out.resize(self._builder.arrays[name], shape, Resize.KEEP)

    def _materialise_shared(self, values: Sequence[Tensor]) -> None:
        """Materialise a deferred array that two results are views of."""
        origins = Counter(value.origin for value in values if value.shape and not value.is_view)
        for origin, count in origins.items():
            if origin is not None and origin.site and (count > 1 or self._may_be_shared(origin, values)):
                self._out.materialise(origin)

    def _may_be_shared(self, origin: Origin, values: Sequence[Tensor]) -> bool:
        """A reshaped array may be a view of an argument, or of another result."""
        names = {name for array in origin.reads for name in self._names.names_for(array)}
        return origin.site[-1] == RESHAPED and (
            any(self._builder.arrays[name].role is Role.ARGUMENT for name in names)
            or any(value.origin is not origin and (value.origin or value).reads & names for value in values)
        )

    def _shared_arrays(self, values: Sequence[Tensor]) -> set[str]:
        """Those that the caller can reach in a second way: as arguments, or through another result."""
        reached = Counter(
            name
            for value in values
            if value.is_view
            for name in {each for load in memory(value.expr) for each in self._names.names_for(load.array)}
        )
        arrays = self._builder.arrays
        return {name for name, count in reached.items() if count > 1 or arrays[name].role is Role.ARGUMENT}

    def _output(self, value: Tensor) -> str:
        """The array that a returned value is: itself if it is a whole one, else a new output."""
        builder = self._builder
        is_late = any(map(builder.is_dynamic, value.shape))
        if value.is_view and value.expr == whole(array := builder.arrays[memory(value.expr)[0].array]).expr:
            shape = self._cells[array.name].latest.shape if array.name in self._cells else array.shape
            if value.shape == shape:
                return self._visible(array.name)
            if is_late and value.shape[1:] == shape[1:] and array.name not in self._shared:
                self._trims[array.name] = value.shape  # as in `found[:count]`, which need not be copied
                return self._visible(array.name, is_resized=True)
        return self._copied(value, is_late)

    def _list(self, items: List | FixedList) -> str:
        items = items if isinstance(items, List) else List(self._out, (), [])
        layout, columns = items.facts.layout, items.columns() or [items.as_array()]
        is_flat = layout is None or (layout[0] is tuple and not any(layout[1]) and columns[0].rank == 1)
        if not is_flat or columns[0].rank > 1 + items.facts.nested_lists:
            raise SourceError(
                "a list that is returned must hold numbers, or plain tuples of them: use np.array"
            )
        self.visible.update(items.arrays)
        names = [self._column(typed(each.expr, each.shape)) for each in columns]
        self.lists[names[0]] = tuple(names) if layout else ()
        return names[0]

    def _column(self, value: Tensor) -> str:
        """The array of a list is handed over as it is, unless the items do not begin where it does."""
        if isinstance(value.expr, Load) and value.expr.indices == axes(value.rank):
            array = self._builder.arrays[value.expr.array]
            if array.role is Role.RESIZABLE:
                self._trims[array.name] = value.shape
                return array.name
        return self._copied(value, is_late=True)

    def _copied(self, value: Tensor, is_late: bool) -> str:
        role = Role.RESIZABLE if is_late else Role.OUTPUT
        output = self._builder.declare(Array(self._builder.fresh("result"), value.dtype, value.shape, role))
        if is_late:
            self._out.resize(output, value.shape, Resize.RENEW)
        store(self._out, whole(output), replace(value, cases=None))
        self._out.next_statement()
        return output.name

    def _visible(self, name: str, is_resized: bool = False) -> str:
        array = self._builder.arrays[name]
        self.visible.add(name)
        if array.role is Role.TEMPORARY and (is_resized or any(map(self._builder.is_dynamic, array.shape))):
            self._out.facts.learn(self._out.facts.handed_over, name, True)
        elif array.role is Role.TEMPORARY:
            self._builder.declare(replace(array, role=Role.OUTPUT))
        return name

    def _alternatives(self, output: str, value: Tensor) -> Iterator[Alternative]:
        if value.is_view:
            for when, elements in self._aliases(value.expr, TRUE):
                if elements is None or elements.array != output:
                    yield self._view(output, value.rank, when, elements)
        elif value.origin is not None and value.shape and not value.origin.site:
            yield self._view(output, value.rank, TRUE, None)  # part of an array from outside the kernel
        elif value.is_rounded and not value.shape:
            for when, part in value.parts():
                if not part.is_exact_in(value.dtype):
                    exact = self._known_after(f"{output}_{part.dtype}", _only_if(when, part.expr), True)
                    assert isinstance(exact, Load)
                    yield Alternative(self._known_after(f"{output}_is_{part.dtype}", when), exact.array)

    def _aliases(self, view: Expr, when: Expr, later: tuple[str, ...] = ()) -> Iterator[Alias]:
        """The shared memory that a view may be. The first whose condition holds counts."""
        if isinstance(view, Select):
            yield from self._aliases(view.then, all_of(when, view.condition), later)
            yield from self._aliases(view.otherwise, all_of(when, negation(view.condition)), later)
            return
        if not isinstance(view, Load):  # the real or imaginary parts
            yield from ((holds, None) for holds, _ in self._aliases(view.children[0], when, later))
            return
        if not self._shared.isdisjoint(self._names.names_for(view.array) - {view.array}):
            if view.array in later:
                self._out.facts.avoid_copies()
                raise SourceError(f"{view.array} trades its array, and also gets a new one: return a .copy()")
            for holds, source in self._names.stands_for(view.array):
                if source is None:
                    yield all_of(when, holds), None
                elif all_of(when, holds) != FALSE:
                    yield from self._aliases(
                        source.at(view.indices), all_of(when, holds), (*later, view.array)
                    )
        if view.array in self._shared:
            yield when, view

    def _view(self, output: str, rank: int, when: Expr, elements: Load | None) -> Alternative:
        flag = self._known_after(f"{output}_is_view", when)
        steps = tuple(steps_along(elements, n) for n in range(rank)) if elements else ()
        is_lost = elements is None or not self._out.is_in_scope(Tensor(elements, frozenset()))
        if (
            elements is None
            or is_lost
            or not all(self._builder.is_of_sizes(step) for row in steps for step in row)
        ):
            return Alternative(flag, output, is_read_only=True)
        array = self._builder.arrays[self._visible(elements.array)]
        shape = self._builder.arrays[output].shape
        if (elements, shape) == (whole(array).expr, array.shape) and VARYING not in shape:
            return Alternative(flag, array.name)
        corner = (simplify(with_total_divisions(fill(index, (ZERO,) * rank))) for index in elements.indices)
        start = tuple(
            self._known_after(
                f"{output}_start", index if self._builder.is_of_sizes(index) else _only_if(when, index)
            )
            for index in corner
        )
        return Alternative(flag, array.name, start, steps)

    def _known_after(self, name: str, value: Expr, is_output: bool = False) -> Expr:
        """The value in a form that the call can evaluate afterwards: of the sizes, or a new output."""
        if self._builder.is_of_sizes(value) and not is_output:
            return unmarked(value)
        output = self._builder.declare(Array(self._builder.fresh(name), value.dtype, (), Role.OUTPUT))
        self._out.emit([output.at()], [value], name=f"{output.name}_set")
        return output.at()


def _only_if(condition: Expr, value: Expr) -> Expr:
    return select(condition, value, const(0, value.dtype))
