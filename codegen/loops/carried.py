"""What passes between the iterations of a parallel or vector loop."""

from __future__ import annotations

from itertools import combinations_with_replacement

from polyopt.codegen.ir import Partial
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.program import Program
from polyopt.model.statement import Reduction
from polyopt.model.tree import Loop, LoopKind


def carried_by(program: Program, path: tuple[Loop, ...]) -> tuple[tuple[Partial, ...], bool]:
    """The reductions that the last loop of `path` carries, and whether it carries nothing else."""
    *outer, loop = path
    inside = [program.by_name[name] for name in loop.statements]
    is_parallel = loop.kind is LoopKind.PARALLEL  # then it was proved to carry nothing else
    accumulating: dict[tuple[str, Reduction], dict[str, None]] = {}
    independent = True
    for first, second in combinations_with_replacement(inside, 2):
        if is_parallel and not (first.reduction and second.reduction):
            continue
        for conflict in conflicts(first, second):
            if not conflict.reducing and (is_parallel or not independent):
                continue
            pairs = same_iteration(conflict.relation, outer, first.name, second.name)
            if pairs.is_subset(loop.positions[first.name].eq_map(loop.positions[second.name])):
                continue
            if conflict.reducing and first.reduction:
                group = accumulating.setdefault((first.targets[0].array, first.reduction), {})
                group |= dict.fromkeys((first.name, second.name))
            else:
                independent = False
    partials = (Partial(tuple(names), reduction) for (_, reduction), names in accumulating.items())
    return tuple(partials), independent
