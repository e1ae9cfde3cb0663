"""What passes between the iterations of a parallel or vector loop."""

from __future__ import annotations

from collections import defaultdict

from polyopt.codegen.ir import Partial
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.analysis.pairs import bits, pair_classes
from polyopt.model.polyhedra.affine import order_map
from polyopt.model.program import Program
from polyopt.model.statement import Reduction
from polyopt.model.tree import Loop, LoopKind


def carried_by(program: Program, path: tuple[Loop, ...]) -> tuple[tuple[Partial, ...], bool]:
    """The reductions that the last loop of `path` carries, and whether it carries nothing else."""
    *outer, loop = path
    inside = [program.by_name[name] for name in loop.statements]
    is_parallel = loop.kind is LoopKind.PARALLEL  # then it was proved to carry nothing else
    accumulating: dict[tuple[str, Reduction], int] = defaultdict(int)
    independent = True
    for each in pair_classes(inside, dict.fromkeys(loop.statements, path)):
        first, second = each.first, each.second
        is_mirrored = each.array is None and loop.statements.index(second.name) < each.members[0][0]
        if is_mirrored or (is_parallel and not (first.reduction and second.reduction)):
            continue
        for conflict in conflicts(first, second):
            if each.array not in (None, conflict.array):
                continue
            if not conflict.reducing and (is_parallel or not independent):
                continue
            pairs = same_iteration(conflict.relation, outer, first.name, second.name)
            if pairs.is_subset(order_map(loop.positions[first.name], loop.positions[second.name], 0)):
                continue
            if conflict.reducing and first.reduction:
                for n, mask in each.members:
                    accumulating[first.targets[0].array, first.reduction] |= mask | 1 << n
            else:
                independent = False
    partials = (
        Partial(tuple(loop.statements[n] for n in bits(mask)), reduction)
        for (_, reduction), mask in accumulating.items()
    )
    return tuple(partials), independent
