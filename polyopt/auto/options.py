"""The optimiser's switches, and the factors by which a search may vary its choices."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from polyopt.target import Target


@dataclass(frozen=True)
class Options:
    strict_fp: bool = False
    target: Target | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    tile: bool = True
    threads: bool = True
    fuse: bool = True
    seconds: float = math.inf  # of processor time, if it is to have less than its share of the compilation
    # Values to use in place of the optimiser's own, by the names that `Plan.choose` is given.
    choices: Mapping[str, int] = field(default_factory=dict)
