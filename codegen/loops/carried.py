"""What passes between the iterations of a parallel or vector loop."""

from __future__ import annotations

from collections import defaultdict

from polyopt.codegen.ir import Assign, Block, Partial, nodes, own_expressions
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.analysis.pairs import bits, pair_classes
from polyopt.model.analysis.reductions import plain_update
from polyopt.model.expr import loads
from polyopt.model.polyhedra.affine import context_for, order_map
from polyopt.model.program import Program
from polyopt.model.statement import Reduction
from polyopt.model.tree import Loop, LoopKind


def carried_by(program: Program, path: tuple[Loop, ...]) -> tuple[list[tuple[str, Partial]], bool]:
    """The reductions that the last loop of `path` carries, with their arrays, and whether that is all."""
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
            if not all(access.exact for access in first.accesses):  # a stride may be known not to be zero
                pairs = pairs.intersect_params(context_for(pairs.wrap(), program.context))
            if pairs.is_subset(order_map(loop.positions[first.name], loop.positions[second.name], 0)):
                continue
            if conflict.reducing and first.reduction:
                part = first.reduction_into(conflict.array)
                state = (conflict.array, part) if part else (first.targets[0].array, first.reduction)
                for n, mask in each.members:
                    accumulating[state] |= mask | 1 << n
            else:
                independent = False
    partials = [
        (array, Partial(tuple(loop.statements[n] for n in bits(mask)), reduction))
        for (array, reduction), mask in accumulating.items()
    ]
    return partials, independent


def with_inner_updates(partial: Partial, array: str, body: Block) -> Partial | None:
    """The reduction of statements with bodies, as that of the assignments inside them.

    None if the schedule of a nest in there has made some other use of the array.
    """
    names = []
    for node in nodes(body):
        if any(element.array == array for element in loads(*own_expressions(node))):
            if (
                not isinstance(node, Assign)
                or plain_update(array, node.targets, node.values) != partial.reduction
            ):
                return None
            names.append(node.statement)
    return Partial(tuple(dict.fromkeys(names)), partial.reduction) if names else None
