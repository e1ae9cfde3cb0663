"""The partial schedules that strip-mining makes, and a memo table of facts about them.

Successive trees share their position objects, so anything that is computed from positions is remembered by
their identity. Knowing that a position is the quotient or the remainder of another settles most questions
about tiled loops without isl.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import islpy as isl

from polyopt.model.polyhedra.affine import IN, isl_name

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Division:
    """`whole == divisor * quotient + remainder`."""

    whole: isl.PwAff
    divisor: int
    quotient: isl.PwAff
    remainder: isl.PwAff


class Memory:
    """Shared by all the schedules that derive from one, and freed with them."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Any, object]] = {}
        self._divisions: dict[int, Division] = {}

    def recall(self, question: Hashable, objects: tuple[object, ...], compute: Callable[[], T]) -> T:
        """The answer to a question about these very objects, which are kept alive so that ids stay unique."""
        key = (question, *map(id, objects))
        if key not in self._results:
            self._results[key] = compute(), objects
        answer: T = self._results[key][0]
        return answer

    def has(self, question: Hashable, objects: tuple[object, ...]) -> bool:
        return (question, *map(id, objects)) in self._results

    def divide(self, position: isl.PwAff, divisor: int) -> Division:
        def compute() -> Division:
            by = isl.Val(str(divisor))
            division = Division(position, divisor, position.scale_down_val(by).floor(), position.mod_val(by))
            self._divisions[id(division.quotient)] = self._divisions[id(division.remainder)] = division
            return division

        return self.recall(("divide", divisor), (position,), compute)

    def division_of(self, position: isl.PwAff) -> Division | None:
        """The division that this position is the quotient or the remainder of."""
        return self._divisions.get(id(position))

    def renamed(self, position: isl.PwAff, statement: str) -> isl.PwAff:
        """The same function, of another statement with the same iterators."""
        division = self.division_of(position)
        if division is not None:
            twin = self.divide(self.renamed(division.whole, statement), division.divisor)
            return twin.quotient if position is division.quotient else twin.remainder
        name = isl_name(statement)
        return self.recall(("rename", name), (position,), lambda: _with_tuple_name(position, name))


def _with_tuple_name(position: isl.PwAff, name: str) -> isl.PwAff:
    # An Id that is made directly is not the one that isl's parser makes of the same name.
    return position.set_tuple_id(IN, isl.Set(f"{{ {name}[] }}").get_tuple_id())
