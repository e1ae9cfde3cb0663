"""Names that pass their arrays round in a loop. Each arrangement gets its own code, so none is copied."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.shapes import assume_one_shape
from polyopt.frontends.python.interpreter.variables import Binding, Bound, LoopPhi, Variables, either_view
from polyopt.frontends.python.values.tensors import Tensor, is_array
from polyopt.model.expr import Expr, const, op

Arrangement = dict[str, Tensor]


class Rotation:
    """`swaps` gives each name the one whose array it takes. The `turns` begin as in `bindings`."""

    def __init__(
        self, variables: Variables, loop: ast.AST, swaps: dict[str, str], bindings: Mapping[str, Binding]
    ) -> None:
        self._out = out = variables.out
        self._arrays = {name: out.writable(variables.value(bindings.get(name), name)) for name in swaps}
        for name, other in swaps.items():
            if self._arrays[name].rank > 1 or _depth(loop) < 3:  # a flat grid's length must stay unused
                assume_one_shape(out, self._arrays[name], self._arrays[other])
        self.turns = [{name: self._arrays[held] for name, held in turn.items()} for turn in _turns(swaps)]
        self._arrangements = list(self.turns)  # a `break` in the middle of a swap adds another

    def check(self, bindings: Mapping[str, Binding], turn: Arrangement) -> None:
        if any(array_key(bindings[name]) != array_key(Bound(array, ())) for name, array in turn.items()):
            raise SourceError(f"{' and '.join(turn)} must be swapped exactly once in each iteration")

    def number(self, bindings: Mapping[str, Binding]) -> int:
        """That of the arrangement in these bindings."""
        known = {array_key(Bound(array, ())): array for array in self._arrays.values()}
        held = {name: known[key] for name in self._arrays if (key := array_key(bindings[name])) in known}
        if len(held) < len(self._arrays):
            raise SourceError(f"{' and '.join(self._arrays)} must only trade their arrays in this loop")
        if held not in self._arrangements:
            self._arrangements.append(held)
        return self._arrangements.index(held)

    @property
    def count(self) -> int:
        return len(self._arrangements)

    def chosen(self, number: Expr) -> dict[str, Binding]:
        """The bindings in the arrangement with an affine number."""
        return {name: self._choice(name, number) for name in self._arrays}

    def _choice(self, name: str, number: Expr) -> Binding:
        own = self._arrays[name]
        view: Tensor | None = None
        for n, other in reversed(list(enumerate(each[name] for each in self._arrangements))):
            pairs = zip(own.shape, other.shape, strict=False)
            if own.rank == other.rank and all(self._out.builder.holds(op("eq", *pair)) for pair in pairs):
                other = replace(other, shape=own.shape)
            view = other if view is None else either_view(op("eq", number, const(n)), other, view)
            if view is None:
                raise SourceError(f"{name} can be swapped only with an array of the same type and rank")
        return Bound(view, ())


def array_key(binding: Binding) -> object:
    """A key that identifies the array which a binding names; None if it is not one array."""
    while isinstance(binding, LoopPhi):
        binding = binding.before
    if not (isinstance(binding, Bound) and is_array(binding.value)):
        return None
    return binding.value.expr, binding.value.shape, binding.value.origin


def _depth(node: ast.AST) -> int:
    """Of the loops that nest in it."""
    return isinstance(node, ast.For | ast.While) + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _turns(swaps: dict[str, str]) -> list[dict[str, str]]:
    """For each iteration until they are all back, the name whose first array each name holds."""
    turns = [{name: name for name in swaps}]
    while (turn := {name: turns[-1][other] for name, other in swaps.items()}) != turns[0]:
        turns.append(turn)
    return turns


def find_swaps(heads: dict[str, Binding], ends: dict[str, Binding]) -> dict[str, str]:
    """The names that pass their arrays round in twos or threes, each with the one that it takes from."""
    arrays = [name for name, head in heads.items() if array_key(head) is not None and ends[name] is not head]
    holders = [(array_key(heads[name]), name) for name in arrays]
    taken = {
        name: other
        for name in arrays
        for array, other in holders
        if array == array_key(ends[name]) and name != other
    }
    return {
        name: other
        for name, other in taken.items()
        if name in (taken.get(other), taken.get(taken.get(other, "")))
    }
