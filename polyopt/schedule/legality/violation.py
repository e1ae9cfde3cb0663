"""What the legality check finds when it refuses a nest."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import islpy as isl

from polyopt.model.analysis.conflicts import Conflict
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop


class Fault(enum.Enum):
    REVERSED = enum.auto()  # the pairs run the wrong way round
    CONCURRENT = enum.auto()  # they run in different threads or lanes
    SIMULTANEOUS = enum.auto()  # different instances of one statement have the same time
    REASSOCIATED = enum.auto()  # a reduction is regrouped under strict_fp
    EXPOSED = enum.auto()  # an accumulator is used while its partial results are private
    SCATTERED = enum.auto()  # the lanes of a vector accumulate into different elements
    INTERLEAVED = enum.auto()  # the lanes' partial results cannot be merged


@dataclass(frozen=True, eq=False)
class Violation:
    """`pairs` relates instances of `first` to instances of `second` that the reference order runs later."""

    fault: Fault
    first: Statement
    second: Statement
    pairs: isl.Map
    loop: Loop | None  # the loop of the new tree that is to blame, unless it is the order of siblings
    reducing: bool = False
    conflict: Conflict | None = None  # given if not just any conflict between the pairs is at fault
    consequence: str = ""  # what would go wrong, where a data primitive is to blame
