"""What a program's names stand for in the C round it."""

from __future__ import annotations

from dataclasses import dataclass, field

import islpy as isl

from polyopt.frontends.c.operands import Aim
from polyopt.frontends.c.symbols import Struct, Variable
from polyopt.model.expr import Expr


@dataclass(frozen=True)
class Moved:
    """A pointer that the code after the region reads. The program leaves its offset and parts in `homes`."""

    pointer: Variable
    homes: dict[Variable, str]
    aims: dict[int, Aim | None]


@dataclass
class Links:
    variables: dict[str, Variable] = field(default_factory=dict)  # sizes, scalars and arrays
    extents: dict[str, tuple[Variable, int]] = field(default_factory=dict)  # sizes that are an array's extent
    constants: dict[Variable, int] = field(default_factory=dict)  # whose values were taken for granted
    used: list[Variable] = field(default_factory=list)  # the declared variables
    derived: list[Variable] = field(default_factory=list)  # and those that are reached through them
    moved: list[Moved] = field(default_factory=list)
    # For an array that begins before its pointer does, what was added to each first subscript.
    origins: dict[str, Expr] = field(default_factory=dict)
    followed: dict[Variable, list[isl.Set]] = field(default_factory=dict)  # as in `Bindings`
    measured: set[Struct] = field(default_factory=set)
    flattened: set[Variable] = field(default_factory=set)
    tested: set[Variable] = field(default_factory=set)
