"""Names that trade their arrays. Each arrangement gets its own code, so none is copied.

Where a loop makes the same trade in each iteration, its counter gives the arrangement. Otherwise a variable
holds its number. That second way is taken only in a kernel where copies would not do.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.facts import Facts
from polyopt.frontends.python.emit.shapes import assume_one_shape
from polyopt.frontends.python.emit.stores import on_one_side
from polyopt.frontends.python.interpreter.variables import (
    TRADED,
    Binding,
    Bound,
    LoopPhi,
    Phi,
    Variables,
    either_view,
)
from polyopt.frontends.python.values.tensors import Site, Tensor, is_array
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Expr, Select, all_of, const, op, select

Arrangement = dict[str, Tensor]
_MOST_ARRANGEMENTS = 12


class Arrangements:
    """The ways in which some names have been seen to hold arrays. `known` views are never taken apart."""

    def __init__(self, variables: Variables, names: Iterable[str], known: Iterable[Tensor] = ()) -> None:
        self._variables, self._out = variables, variables.out
        self.names, self._known = list(names), list(known)
        self.found: list[Arrangement] = []

    def number(self, bindings: Mapping[str, Binding]) -> Expr:
        """That of the arrangement in these bindings, which may be a choice among several."""
        views = {name: self._variables.value(bindings.get(name), name) for name in self.names}
        if not all(map(is_array, views.values())):
            raise SourceError(f"{' and '.join(self.names)} must only trade their arrays here")
        return self._number({name: self._out.writable(view) for name, view in views.items()})

    def _number(self, views: Arrangement) -> Expr:
        matches = {
            name: next((k for k in self._known if self._is_same(k, v)), None) for name, v in views.items()
        }
        for name, view in views.items():
            if matches[name] is None and isinstance(view.expr, Select):
                condition = view.expr.condition
                sides = (
                    {n: matches[n] or on_one_side(v, condition, holds) for n, v in views.items()}
                    for holds in (True, False)
                )
                return select(condition, *map(self._number, sides))
        held = {name: matches[name] or self._new(view) for name, view in views.items()}
        if held not in self.found:
            self.add(held)
        return const(self.found.index(held))

    def add(self, arrangement: Arrangement) -> None:
        if len(self.found) == _MOST_ARRANGEMENTS:
            raise SourceError(
                f"{', '.join(self.names)} can hold their arrays in more than {_MOST_ARRANGEMENTS} ways: "
                "keep them as the rows of one array, and trade the rows' numbers"
            )
        self.found.append(arrangement)

    def _new(self, view: Tensor) -> Tensor:
        return view

    def _is_same(self, one: Tensor, other: Tensor) -> bool:
        return one.expr == other.expr and self._have_one_shape(one, other)

    def _have_one_shape(self, one: Tensor, other: Tensor) -> bool:
        pairs = zip(one.shape, other.shape, strict=False)
        return one.rank == other.rank and all(
            a == b or self._out.builder.holds(op("eq", a, b)) for a, b in pairs
        )

    def current(self, variable: Expr, count: int) -> Expr:
        """The number that a variable holds, as an affine one."""
        return self._out.let(variable, "turn", lambda n: all_of(op("ge", n, ZERO), op("lt", n, const(count))))

    def chosen(self, number: Expr) -> dict[str, Binding]:
        """The bindings in the arrangement with an affine number."""
        return {name: self._choice(name, number) for name in self.names}

    def _choice(self, name: str, number: Expr) -> Binding:
        own = self.found[0][name]
        view: Tensor | None = None
        for n, other in reversed(list(enumerate(each[name] for each in self.found))):
            other = replace(other, shape=own.shape) if self._have_one_shape(own, other) else other
            view = other if view is None else either_view(op("eq", number, const(n)), other, view)
            if view is None:
                self._out.facts.avoid_copies()
                raise SourceError(f"{name} can be swapped only with an array of the same type and rank")
        return Bound(view, (TRADED,))


class Rotation(Arrangements):
    """Of a loop. The first `period` arrangements follow each other; if that is None, data decides."""

    def __init__(
        self, variables: Variables, loop: ast.AST, site: Site, bindings: Mapping[str, Binding]
    ) -> None:
        out = variables.out
        swaps, traded = out.facts.swaps.get(site, {}), out.facts.traded.get(site, ())
        arrays = {name: out.writable(variables.value(bindings.get(name), name)) for name in swaps or traded}
        super().__init__(variables, arrays, arrays.values())
        for name, other in swaps.items():
            if arrays[name].rank > 1 or _depth(loop) < 3:  # a flat grid's length must stay unused
                assume_one_shape(out, arrays[name], arrays[other])
        self.add(arrays)
        while swaps and (turn := {name: self.found[-1][other] for name, other in swaps.items()}) != arrays:
            self.add(turn)
        self.period = None if traded else len(self.found)

    def _new(self, view: Tensor) -> Tensor:
        raise SourceError(
            f"an array with two names is changed in place, so {' and '.join(self.names)} must only trade "
            "their arrays in this loop: assign to `[:]`, or use .copy()"
        )

    def check(self, bindings: Mapping[str, Binding], turn: Arrangement) -> None:
        if turn and self.number(bindings) != const(self.found.index(turn)):
            raise SourceError(f"{' and '.join(turn)} must be swapped exactly once in each iteration")


class Choice:
    """Of a branch, after which names hold different arrays by the side that was taken."""

    def __init__(self, variables: Variables, site: Site, before: Mapping[str, Binding]) -> None:
        self._out, self._site = variables.out, site
        names = self._out.facts.traded.get(site, ())
        known = (view for name in names if (view := _array(before.get(name))) and view.is_view)
        self._ways = Arrangements(variables, names, known)
        self._older = set(self._out.builder.arrays) if self._out.facts.avoids_copies else set()
        self._number = self._out.allocate("turn", INDEX, ()).expr if self._ways.names else None

    def record(self, bindings: Mapping[str, Binding]) -> None:
        """At the end of a side."""
        if self._number is not None:
            self._out.emit([self._number], [self._ways.number(bindings)], name="turn")

    def joined(self, bindings: Mapping[str, Binding], *sides: Mapping[str, Binding]) -> dict[str, Binding]:
        """What to use in place of the `bindings` that were joined from the sides' own."""
        if self._number is not None:
            return self._ways.chosen(self._ways.current(self._number, len(self._ways.found)))
        merged = (name for name, each in bindings.items() if self._older and isinstance(each, Phi))
        merged = (n for n in merged if not any(_is_copy(self._out.facts, side.get(n)) for side in sides))
        if names := tuple(
            name for name in merged if self._can_choose(*(_array(side.get(name)) for side in sides))
        ):
            self._out.facts.traded[self._site] = names
            self._out.facts.start_over()
        return {}

    def _can_choose(self, *views: Tensor | None) -> bool:
        usable = (view and view.is_view and not view.origin and view.reads <= self._older for view in views)
        return all(usable) and len({(view.dtype, view.rank) for view in views if view}) == 1


def _array(binding: Binding) -> Tensor | None:
    while isinstance(binding, LoopPhi):
        binding = binding.before
    return binding.value if isinstance(binding, Bound) and is_array(binding.value) else None


def _is_copy(facts: Facts, binding: Binding) -> bool:
    """Whether its array is the temporary that several assignments write."""
    while isinstance(binding, LoopPhi):
        binding = binding.before
    return isinstance(binding, Bound) and any(site in facts.webs for site in binding.sites)


def _key(array: Tensor) -> object:
    return array.expr, array.origin


def _depth(node: ast.AST) -> int:
    """Of the loops that nest in it."""
    return isinstance(node, ast.For | ast.While) + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def look_for_trades(
    facts: Facts, loop: Site, heads: Mapping[str, Binding], ends: Mapping[str, Binding]
) -> None:
    """Ends the pass if the bindings at the top and the bottom of a loop's body show that it trades arrays."""
    arrays = {name: array for name, head in heads.items() if (array := _array(head))}
    changed = {
        name: array for name in arrays if ends[name] is not heads[name] and (array := _array(ends[name]))
    }
    taken = {
        name: other
        for name, array in changed.items()
        for other in changed
        if name != other and (_key(array), array.shape) == (_key(arrays[other]), arrays[other].shape)
    }
    swaps = {name: other for name, other in taken.items() if name in _ancestors(taken, name)}
    holders = {_key(array): name for name, array in arrays.items()}
    sources = {name: {name} for name in arrays if ends[name] is heads[name]}
    sources |= {name: {name, *_holders(array, holders)} for name, array in changed.items()}
    sources = {name: some for name, some in sources.items() if not _is_copy(facts, heads[name])}
    while strays := [name for name, some in sources.items() if not some <= sources.keys()]:
        del sources[strays[0]]
    traded = set().union(*(sources[name] for name in changed if name in sources))
    if facts.avoids_copies and not traded <= swaps.keys():
        facts.traded[loop] = tuple(sorted(traded))
        facts.start_over()
    if swaps:
        facts.swaps[loop] = swaps
        facts.start_over()


def _holders(array: Tensor, holders: Mapping[object, str]) -> Iterator[str]:
    """The names whose first arrays it is a choice of. Any other array has the empty name."""
    if _key(array) in holders or not (array.is_view and isinstance(array.expr, Select)):
        yield holders.get(_key(array), "")
        return
    for side in array.expr.then, array.expr.otherwise:
        yield from _holders(replace(array, expr=side), holders)


def _ancestors(taken: Mapping[str, str], name: str) -> Iterator[str]:
    for _ in taken:
        yield (name := taken.get(name, ""))
