"""How many cores the schedules can keep busy: `python -m benchmarks.tasks [NAME ...] [CORES ...]`.

Nothing is timed. The tasks of each parallel loop are counted in the loop IR, at the benchmark's sizes, and
dealt out to the cores. A loop ends when its last task does, and code outside such loops has one core.
"""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import polyopt as po
from benchmarks import select
from benchmarks.registry import Benchmark
from polyopt.codegen import ir
from polyopt.codegen.backend import llvm_backend
from polyopt.codegen.passes.loop_ranges import depends_on_data
from polyopt.codegen.passes.threads import prepare_threads
from polyopt.model.expr import Expr, walk
from polyopt.model.linear import evaluate
from polyopt.model.tree import LoopKind
from polyopt.runtime.call.binder import bind_names

CORES = (8, 32, 128)
SAMPLED_STEPS, SAMPLED_TASKS = 12, 48  # of a loop round parallel ones, and of a parallel loop
BUSY = 0.5  # the share of the cores' time that counts as keeping them busy


class Work(NamedTuple):
    total: float  # operations
    span: float  # those of the core that finishes last


def busy_share(benchmark: Benchmark, cores: int) -> float:
    arguments = benchmark.arguments()
    compiled = po.kernel(benchmark.function, threads=cores).specialised(arguments)
    schedule, function = compiled.schedule_for(*arguments).lowered()
    _, call = compiled.prepare(bind_names(compiled.contract, arguments, {}))
    sizes = {**call.sizes, ir.THREADS.name: cores}
    work = _work(prepare_threads(function, llvm_backend(schedule.target)), sizes, cores)
    return work.total / (cores * work.span)


def _work(block: ir.Block, values: Mapping[str, int], cores: int) -> Work:
    parts = [_work_of(node, values, cores) for node in block]
    return Work(sum(part.total for part in parts), sum(part.span for part in parts))


def _work_of(node: ir.Stmt, values: Mapping[str, int], cores: int) -> Work:
    if isinstance(node, ir.Assign):
        return Work(*[_operations(node.values)] * 2)
    if isinstance(node, ir.If):
        if depends_on_data(node.condition):  # the side with the usual case is the one that has threads
            sides = [_work(side, values, cores) for side in (node.then, node.otherwise) if side]
            return max(sides, key=lambda side: (side.total / max(side.span, 1), side.total))
        is_known = node.condition.variables <= values.keys()
        return _work(
            node.otherwise if is_known and not evaluate(node.condition, values) else node.then, values, cores
        )
    if not isinstance(node, ir.For):
        return _work(tuple(each for block in ir.inner_blocks(node) for each in block), values, cores)
    steps = range(evaluate(node.start, values), evaluate(node.stop, values), node.step)
    is_parallel, has_threads = ir.is_parallel(node), any(map(ir.is_parallel, ir.nodes(node.body)))
    count = min(len(steps), SAMPLED_TASKS if is_parallel else SAMPLED_STEPS if has_threads else 1)
    if not count:
        return Work(0, 0)
    # Multiples of the golden ratio fall evenly, and in step with no pattern of a collapsed loop.
    places = (
        range(count)
        if count == len(steps)
        else [int((0.5 + n * 0.618034) % 1 * len(steps)) for n in range(count)]
    )
    samples = [_work(node.body, {**values, node.variable: steps[place]}, cores) for place in places]
    scale = len(steps) / count / (min(node.width, len(steps), 16) if node.kind is LoopKind.VECTOR else 1)
    total, span = (scale * sum(part) for part in zip(*samples, strict=True))
    if is_parallel and total and evaluate(node.worth_threads, values):
        tasks = round(len(steps) * sum(sample.total > 0 for sample in samples) / count)
        longest = max(sample.total for sample in samples)
        span = max(total / tasks * math.ceil(tasks / cores), longest)
    return Work(total, span)


@cache
def _operations(values: tuple[Expr, ...]) -> int:
    return sum(map(depends_on_data, walk(*values))) + 1


def main(words: list[str]) -> None:
    counts = [int(word) for word in words if word.isdecimal()] or CORES
    chosen = select(*(word for word in words if not word.isdecimal()))
    print(f"| kernel | {' | '.join(f'{cores} cores' for cores in counts)} |\n|---{'|--:' * len(counts)}|")
    rows = []
    for benchmark in (each for each in chosen if not each.definition and each.group != "matmul"):
        rows.append([busy_share(benchmark, cores) for cores in counts])
        print(f"| {benchmark.name} | {' | '.join(f'{share:.0%}' for share in rows[-1])} |", flush=True)
    columns = list(zip(*rows, strict=True))
    print(f"| median | {' | '.join(f'{statistics.median(column):.0%}' for column in columns)} |")
    busy = (f"{sum(share >= BUSY for share in column)} of {len(column)}" for column in columns)
    print(f"| at least {BUSY:.0%} | {' | '.join(busy)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
