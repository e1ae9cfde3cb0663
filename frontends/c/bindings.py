"""What each C variable is in the program: a size, an array, a temporary, or a value that is simply known."""

from __future__ import annotations

from dataclasses import dataclass, field

from polyopt.frontends.builder import Builder
from polyopt.frontends.c.symbols import Variable
from polyopt.frontends.c.values import Value
from polyopt.frontends.delinearize import Use
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Array


@dataclass
class Plan:
    """What can be decided only once the whole region has been seen. It is lowered again if that changes."""

    # Integers that are read where their value is not known, so that every assignment must really happen.
    stored: set[Variable] = field(default_factory=set)
    # Integers from outside that no bound, subscript or affine condition uses, and so need not be sizes.
    plain: set[Variable] = field(default_factory=set)
    row_lengths: dict[Variable, tuple[Expr, ...]] = field(default_factory=dict)
    assumes: bool = True  # False for the fallback, which may take nothing for granted


@dataclass(frozen=True)
class Pointer:
    """A place in an array: subscripts for its first axes, the last of which may still be added to."""

    variable: Variable
    indices: tuple[Value, ...]


Operand = Value | Pointer


class Bindings:
    def __init__(self, builder: Builder, plan: Plan) -> None:
        self.builder = builder
        self.plan = plan
        self.known: dict[Variable, Value] = {}
        self.pointers: dict[Variable, Pointer] = {}
        self.arrays: dict[Variable, Array] = {}
        self.assignable: dict[Variable, str] = {}  # scalars, with the name that their temporary should have
        self.loaded: set[Variable] = set()
        self.flat_uses: dict[Variable, list[Use | None]] = {}  # None for one that depends on data
        self.facts: dict[str, list[Expr]] = {}  # the range that its C type gives to a size or a counter

    def declare_scalar(self, variable: Variable, name: str = "") -> None:
        """Begin a new lifetime of a scalar that the region may assign."""
        self.assignable[variable] = name or variable.name
        self.arrays.pop(variable, None)
        self.known.pop(variable, None)

    def cell(self, variable: Variable) -> Load:
        if variable not in self.arrays:
            assert variable.type.dtype is not None
            self.arrays[variable] = self.builder.temporary(self.assignable[variable], variable.type.dtype)
        return self.arrays[variable].at()

    def existing_cell(self, variable: Variable) -> Array | None:
        return self.arrays.get(variable) if variable.is_scalar else None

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

    def forget(self, variables: set[Variable]) -> None:
        for variable in variables:
            self.known.pop(variable, None)
