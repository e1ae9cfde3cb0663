"""The facts that one pass over a kernel leaves for the next.

Whether a value needs memory, and of which type, depends on code further down. So the kernel is lowered
repeatedly, each time with the facts found so far, until they reach a fixed point.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import Kinds, storage_type
from polyopt.frontends.python.values.tensors import Accuracy, Site, joined_kinds
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr
from polyopt.model.signature import ScalarType

Key = TypeVar("Key")
Fact = TypeVar("Fact")
Line = tuple[str, tuple[DType, ...]]  # a format, and the types of its numbers


# How the numbers of a list's item nest: None for a number, or the class of a tuple and the layouts in it.
Layout = tuple[Any, tuple["Layout", ...]] | None


@dataclass(frozen=True)
class ListFacts:
    kinds: tuple[frozenset[ScalarType], ...] = ()  # of each number in an item
    layout: Layout = None
    declared: ScalarType | None = None
    grows: bool = False  # or shrinks
    has_head: bool = False  # whether it does so in front
    row: tuple[Expr, ...] = ()  # the shape of an item that is a list or an array
    nested_lists: int = 0  # how many of those axes are lists


@dataclass
class Facts:
    changed: bool = False
    is_stepwise: bool = False  # whether counters stay as they are written: see `Program.stepwise`
    has_early_steps: bool = False  # whether a `while` is counted whose counter moves before its end
    # Values that get a temporary where they are defined. Any other is computed where it is used.
    materialised: dict[Site, bool] = field(default_factory=dict)
    # Assignments that can reach one use form a web, and share a variable. Each maps to its web's first.
    webs: dict[Site, Site] = field(default_factory=dict)
    kinds: dict[Site, Kinds] = field(default_factory=dict)  # of each web
    # Assignments to variables that some path reads before any assignment.
    unset: dict[Site, bool] = field(default_factory=dict)
    carried: dict[Site, bool] = field(default_factory=dict)  # the same for arrays
    resized: dict[Site, bool] = field(default_factory=dict)  # assignments to arrays that change shape
    extent_classes: dict[Site, int] = field(default_factory=dict)  # see `LoopExtents`
    handed_over: dict[str, bool] = field(default_factory=dict)  # temporaries that are resizable results
    # Reads that are tested for being unassigned, each with the iterations to test, and the flagged variables.
    tested: dict[Site, Expr] = field(default_factory=dict)
    flagged: dict[Site, bool] = field(default_factory=dict)
    # The accuracy of each web whose type does not hold all its values exactly.
    accuracy: dict[Site, Accuracy] = field(default_factory=dict)
    # Variables that record which type, or which array, they have on the path taken.
    tagged: dict[Site, bool] = field(default_factory=dict)
    # Tagged variables that a min or max search updates without setting the tag: see `Cell.record`.
    selections: dict[Site, bool] = field(default_factory=dict)
    # Whether some inner loop gives a sum that starts as 0.0 another type, and whether such loops have items.
    has_typed_sums: bool = False
    assumes_items: bool = False
    # The shape and the type of each sum of arrays that starts as a number: see `ArraySums`.
    array_sums: dict[Site, tuple[tuple[Expr, ...], DType]] = field(default_factory=dict)
    # For a loop that swaps arrays, the name that each name trades with.
    swaps: dict[Site, dict[str, str]] = field(default_factory=dict)
    # Whether a copy has failed to stand for a second name. Loops and branches then trade as data decides.
    avoids_copies: bool = False
    traded: dict[Site, tuple[str, ...]] = field(default_factory=dict)
    turns: dict[Site, int] = field(default_factory=dict)  # how many arrangements such a loop has
    # For a variable that is None on some paths, what stands for its value there.
    optional: dict[Site, Any] = field(default_factory=dict)
    # Conditional expressions that are read as `if` statements, and the loop that stands for each recursion.
    branching: dict[Site, bool] = field(default_factory=dict)
    looped: dict[object, Any] = field(default_factory=dict)
    # The user's name for the extent of an argument's axis.
    size_names: dict[str, str] = field(default_factory=dict)
    # The caller's generators of random numbers that the kernel seeds.
    seeded: dict[object, bool] = field(default_factory=dict)
    # The lists that have memory, by where they are made, and the user's names for any lists.
    lists: dict[Site, ListFacts] = field(default_factory=dict)
    list_names: dict[Site, str] = field(default_factory=dict)
    lines: dict[Line, bool] = field(default_factory=dict)  # that the kernel prints
    _syntax: dict[object, Any] = field(default_factory=dict)

    def syntax(self, key: object, node: Fact) -> Fact:
        """The first node made for a key. Sites hold nodes, so each pass must reuse synthetic ones."""
        first: Fact = self._syntax.setdefault(key, node)
        return first

    def learn(self, table: dict[Key, Fact], key: Key, fact: Fact) -> None:
        if key not in table:
            table[key] = fact
            self.changed = True

    def avoid_copies(self) -> None:
        """Unless that has been tried already, it ends the pass."""
        if not self.avoids_copies:
            self.avoids_copies, self.swaps = True, {}
            self.start_over()

    def start_over(self) -> NoReturn:
        """Ends the pass, and drops the facts about variables, which rest on another reading of the code."""
        self.changed = True
        self.materialised, self.webs, self.kinds, self.unset, self.tagged = {}, {}, {}, {}, {}
        self.carried, self.resized = {}, {}
        raise SourceError("the code must be read again")  # never shown, since the facts have changed

    def unite(self, sites: list[Site]) -> None:
        for site in sites:
            self.learn(self.webs, site, site)
        first, *others = dict.fromkeys(self.webs[site] for site in sites)
        if others:
            self.webs = {site: first if web in others else web for site, web in self.webs.items()}
            self.changed = True

    def settle_kinds(self, assigned: dict[Site, Kinds], accuracy: dict[Site, Accuracy]) -> None:
        """Give each web the types that this pass assigned to it."""
        kinds: dict[Site, Kinds] = {}
        for site, web in self.webs.items():
            if site in assigned:
                kinds[web] = joined_kinds(kinds.get(web, ()), assigned[site])
        self.changed |= (kinds, accuracy) != (self.kinds, self.accuracy)
        known = accuracy.keys() & kinds.keys() & self.kinds.keys()
        if any(storage_type(kinds[web]) is not storage_type(self.kinds[web]) for web in known):
            accuracy = {}  # it was measured in a type that the variable no longer has
        self.kinds, self.accuracy = kinds, accuracy
