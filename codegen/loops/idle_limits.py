"""Drops limits that no iteration can reach, such as `abs(i - j) <= sys.maxsize`.

isl's integers have no end, so it would keep one as the bound `j < i + 2**63`, which overflows.
"""

from __future__ import annotations

import re
from dataclasses import replace

from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Var, all_of, const, op
from polyopt.model.polyhedra.affine import size_set
from polyopt.model.program import Program, Role

LARGEST_EXTENT = 2**62
_HUGE = re.compile(r"\d{19}")


def without_idle_limits(program: Program) -> Program:
    limited = {s.name for s in program.statements if _HUGE.search(str(s.domain))}
    if not limited:
        return program
    extents = {e for array in program.arrays.values() if array.role is Role.ARGUMENT for e in array.shape}
    sizes = list(map(Var, program.sizes))
    possible = size_set(
        all_of(
            *(op("ge", size, const(INDEX.lowest)) for size in sizes),
            *(op("le", size, const(LARGEST_EXTENT if size in extents else INDEX.highest)) for size in sizes),
        )
    )
    assert possible is not None
    statements = (
        replace(s, domain=s.domain.gist_params(possible)) if s.name in limited else s
        for s in program.statements
    )
    return replace(program, statements=tuple(statements))
