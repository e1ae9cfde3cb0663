"""What each C variable is in the program: a size, an array, a temporary, or a value that is simply known."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import islpy as isl

from polyopt.frontends.builder import Builder
from polyopt.frontends.c.operands import Aim, Operand
from polyopt.frontends.c.symbols import Node, Struct, Variable
from polyopt.frontends.c.values import Value
from polyopt.frontends.delinearize import Use
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Array

__all__ = ["Bindings", "Operand", "Plan"]


@dataclass
class Plan:
    """What can be decided only once the whole region has been seen. It is lowered again if that changes."""

    # Integers that are read where their value is not known, so that every assignment must really happen.
    stored: set[Variable] = field(default_factory=set)
    # Integers from outside that no bound, subscript or affine condition uses, and so need not be sizes.
    plain: set[Variable] = field(default_factory=set)
    row_lengths: dict[Variable, tuple[Expr, ...]] = field(default_factory=dict)
    assumes: bool = True  # False for the fallback, which may take nothing for granted
    is_stepwise: bool = False  # see `Program.stepwise`

    # The rest begin as hopeful guesses. `revision` counts the times that one has proved wrong.
    revision: int = 0
    settled: int = 0  # what it was when this pass began
    needed: dict[Variable, None] = field(default_factory=dict)  # the derived variables from outside
    indexed: set[Variable] = field(default_factory=set)  # pointers to more than one struct
    # Members that are assigned, and variables that are through a pointer. Their values are never known.
    indirect: set[Variable] = field(default_factory=set)
    displaced: dict[Variable, bool] = field(default_factory=dict)  # whether a pointer's offset may not be 0
    bases: dict[Variable, Variable] = field(default_factory=dict)  # for `end`, the array that it is in
    aims: list[Aim | None] = field(default_factory=lambda: [None])  # by number; the first is null
    late_aims: set[tuple[Variable, int]] = field(default_factory=set)  # that an earlier iteration may give

    @property
    def is_revised(self) -> bool:
        """Whether this pass will be thrown away."""
        return self.revision != self.settled

    def note(self, found: set[Variable], variable: Variable) -> None:
        self.revision += variable not in found
        found.add(variable)


class Bindings:
    def __init__(self, builder: Builder, plan: Plan) -> None:
        self.builder = builder
        self.plan = plan
        self.known: dict[Variable, Value] = {}  # a pointer's value is its offset
        self.arrays: dict[Variable, Array] = {}
        self.assignable: dict[Variable, str] = {}  # scalars, with the name that their temporary should have
        self.loaded: set[Variable] = set()
        self.flat_uses: dict[Variable, list[Use | None]] = {}  # None for one that depends on data
        self.facts: dict[str, list[Expr]] = {}  # the range that its C type gives to a size or a counter
        self.aims: dict[Variable, set[int]] = {}  # the numbers of all that a pointer may point into
        self.guessed: set[Variable] = set()  # the pointers that were read where that number is not known
        self.rows: dict[Variable, tuple[Value, ...]] = {}  # of a pointer to rows that lie in a flat array
        self.outside: set[Variable] = set()  # the declared variables that are the caller's
        self.enter: Callable[[Variable], None] = lambda variable: None  # binds one of `plan.needed`
        self.is_embedded = False
        # For each pointer to a struct, sets of sizes at which the source is sure to follow it.
        self.followed: dict[Variable, list[isl.Set]] = {}
        self.strays: list[Node] = []  # the expressions that follow a null pointer
        self.wide: set[str] = set()  # the sizes that may not fit in an int
        self.flattened: set[Variable] = set()  # the matrices that a pointer may run through, from row to row
        self.tested: set[Variable] = set()  # the pointers from Python that are taken not to be null
        self.measured: set[Struct] = set()  # whose size matters
        self.distinct: list[tuple[Variable, Variable, Node]] = []  # taken to differ, and the comparison
        self.copies_in_place = False  # whether a struct is copied as if no two arguments overlapped

    def declare_scalar(self, variable: Variable, name: str = "") -> None:
        """Begin a new lifetime of a scalar that the region may assign."""
        self.assignable[variable] = name or variable.name
        self.arrays.pop(variable, None)
        self.known.pop(variable, None)

    def cell(self, variable: Variable) -> Load:
        if variable not in self.arrays:
            assert variable.cell_type is not None
            name = self.assignable.get(variable, variable.name)
            is_users = variable.is_scalar and variable.root is variable
            self.arrays[variable] = self.builder.temporary(name, variable.cell_type, is_users=is_users)
        return self.arrays[variable].at()

    def existing_cell(self, variable: Variable) -> Array | None:
        return self.arrays.get(variable) if variable.cell_type else None

    def release(self, variable: Variable, cell: Array | None = None) -> Array | None:
        """Takes its cell from a variable, and gives it this one, or else a new one when it needs one."""
        if (old := self.existing_cell(variable)) is not None:
            del self.arrays[variable]
        if cell is not None:
            self.arrays[variable] = cell
        return old

    def read(self, variable: Variable) -> Value:
        if variable in self.known:
            return self.known[variable]
        self.loaded.add(variable)
        return Value(self.cell(variable))

    def forget(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            if variable in self.assignable:
                self.known.pop(variable, None)
