"""Makes the sum in a store to `A[(i + shift[k]) % n]` raise where it would wrap round, as NumPy warns.

Different `i` are then sure to store to different elements, so that they can run at once.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.model.analysis.rotations import rotation
from polyopt.model.expr import Checked, Expr, Op, Raising, replace_nodes
from polyopt.model.program import Program
from polyopt.model.statement import Statement


def with_exact_rotations(program: Program) -> Program:
    statements = tuple(map(_with_exact_sums, program.statements))
    return program if statements == program.statements else replace(program, statements=statements)


def _with_exact_sums(statement: Statement) -> Statement:
    exact: dict[Expr, Expr] = {}
    for index in (index for target in statement.targets for index in target.indices):
        if isinstance(index, Checked) and (found := rotation(index)):
            total = found[0]
            if isinstance(total, Op) and total is not index.index:
                raising = Raising(total.name, total.args, total.dtype, location=statement.location)
                exact[index] = replace_nodes(index, {total: raising})
    return statement.rewritten(lambda expr: replace_nodes(expr, exact)) if exact else statement
