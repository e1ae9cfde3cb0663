"""What one pass over a region tells the next about its loops and the functions that it calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from polyopt.frontends.c.liveness import Liveness
from polyopt.frontends.c.structured import Loop
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.model.expr import Expr


@dataclass(frozen=True)
class Body:
    """A function or a region without its jumps. A `return` assigns to `result`."""

    statements: list[Node]
    result: Variable | None
    has_several_returns: bool


@dataclass
class Lessons:
    is_embedded: bool
    bodies: dict[Node, Body] = field(default_factory=dict)
    live_after: dict[Loop, set[Variable]] = field(default_factory=dict)
    escaped: set[Variable] = field(default_factory=set)
    # Guesses that were wrong: that a variable is an induction, or, with None, that the bounds do not change.
    mistakes: set[tuple[Loop, Variable | None]] = field(default_factory=set)
    steering: set[str] = field(default_factory=set)  # the sizes that inductions use
    gaps: set[Expr] = field(default_factory=set)  # the steps of counters that sizes give
    sweeps: dict[Node, tuple[Expr, list[Variable]]] = field(default_factory=dict)  # their lengths and arrays
    rows: dict[Node, list[Expr]] = field(default_factory=dict)  # the extents of those that cover whole rows
    # Stored scripts name the statements of code that has only plain `for` loops, so each keeps its number.
    keeps_statements: bool = False
    has_control: bool = False
    needs_fallback: bool = False  # whether a bound is read early, which is right only if nothing overlaps it

    def study(self, flow: Liveness, statements: Sequence[Node], live: set[Variable]) -> None:
        """`live` may be read after the statements."""
        self.escaped |= flow.escaped(*statements)
        self.live_after |= flow.live_after_loops(statements, live)
