"""The optimiser: chooses a schedule from the public primitives. `nest_walk.py` lists the strategies."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from polyopt import limits
from polyopt.auto.cascades import run_cascades_online
from polyopt.auto.directed.walk import follow_directions
from polyopt.auto.nest_walk import optimise_region
from polyopt.auto.normalise.borders import cut_wide_borders
from polyopt.auto.normalise.coordinates import restore_coordinates
from polyopt.auto.normalise.grid_copies import swap_grids
from polyopt.auto.normalise.inlining import prepare_producers
from polyopt.auto.normalise.large_bodies import group_large_bodies
from polyopt.auto.normalise.occupancy import drop_unread
from polyopt.auto.normalise.pipelines import schedule_pipelines
from polyopt.auto.normalise.privatisation import privatise_work_arrays
from polyopt.auto.normalise.product_order import order_products
from polyopt.auto.normalise.tables import tabulate_repeated_values
from polyopt.auto.normalise.unrolled_loops import reroll_loops
from polyopt.auto.normalise.updates import normalise_updates
from polyopt.auto.normalise.widenings import inline_widenings
from polyopt.auto.plan import Options, Plan, Threads
from polyopt.auto.slabs import run_in_slabs
from polyopt.auto.strategies.convolutions import contract_convolutions
from polyopt.auto.strategies.resampling import tabulate_coordinates
from polyopt.auto.strategy import Region
from polyopt.errors import Error
from polyopt.model.body import affine_parts
from polyopt.model.budgets.compilation import Compilation, compilation, compile_seconds
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.program import Program
from polyopt.model.tree import Loop, LoopKind, top_loops
from polyopt.runtime.pool.limits import check_threads
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

__all__ = ["Options", "auto", "optimise"]

OPERATIONS_PER_SECOND = 1_200_000


def auto(
    program: Program,
    strict_fp: bool = False,
    target: Target | None = None,
    sizes: Mapping[str, int] | None = None,
    threads: int | None = None,
) -> Schedule:
    """The optimiser's schedule for a program. Its `.script` says what was done, and can be edited.

    `sizes` and `threads` are typical values to tune for; the result is right at any others.
    """
    check_threads(threads)
    return optimise(program, Options(strict_fp=strict_fp, target=target, sizes=sizes or {}, cores=threads))


@locked
def optimise(program: Program, options: Options) -> Schedule:
    """`auto`, with all its switches."""
    with compilation():
        as_written = Schedule(program, options.strict_fp, options.target)
        _check_sizes(program, options.sizes)
        return _optimised(as_written, options)


def _optimised(as_written: Schedule, options: Options) -> Schedule:
    plan = Plan(as_written, options)
    with compilation() as current:
        seconds = min(options.seconds, current.spare_seconds(share=0.6))
        operations = int(min(max(compile_seconds(), limits.COMPILE_SECONDS), 1000) * OPERATIONS_PER_SECOND)
        try:
            with budget(operations, seconds):
                _optimise_nest(plan)
        except OverBudget:
            _give_up(
                current,
                plan,
                "took too long",
                "split it into smaller kernels, or raise POLYOPT_COMPILE_SECONDS",
            )
        except Exception as error:  # every step so far was proved legal, so a fault here need only cost speed
            _give_up(current, plan, f"met an internal error ({error!r})", "please report this")
    schedule = plan.result()
    untiled = replace(options, tile=False, fuse=False, directions=None)
    if schedule.steps:
        schedule.simpler = cache(
            lambda: as_written if options == untiled else _optimised(as_written, untiled)
        )
    return schedule


def _optimise_nest(plan: Plan) -> None:
    group_large_bodies(plan)
    if plan.options.directions:
        follow_directions(plan, plan.options.directions)
        _optimise_parts(plan)
        return
    drop_unread(plan)
    run_cascades_online(plan)
    normalise_updates(plan)
    inline_widenings(plan)
    plan.finished |= (done := contract_convolutions(plan))
    if not done:  # these would take its blocks for the source's own tiles and work arrays
        reroll_loops(plan)
        restore_coordinates(plan)
        order_products(plan)
        swap_grids(plan)
        privatise_work_arrays(plan)
    run_in_slabs(plan)
    tabulate_coordinates(plan)
    tabulate_repeated_values(plan)
    schedule_pipelines(plan)
    if plan.finished.issuperset(plan.nest.paths):
        return
    prepare_producers(plan)
    if not done:
        cut_wide_borders(plan)
    threads = Threads.FREE if plan.options.threads else Threads.TAKEN
    _optimise_the_rest(plan, top_loops(plan.nest.order), threads)
    plan.finish()
    _optimise_parts(plan)


def _optimise_parts(plan: Plan) -> None:
    for part, kinds in _mappings_round_parts(plan).items():
        if LoopKind.VECTOR not in kinds:
            with plan.inside_part(part, has_threads=LoopKind.PARALLEL not in kinds) as inner:
                _optimise_nest(inner)


def _optimise_the_rest(plan: Plan, loops: Sequence[Loop], threads: Threads) -> None:
    """A loop round finished statements stays as it is."""
    optimise_region(plan, Region([x for x in loops if plan.finished.isdisjoint(x.statements)], threads))
    for loop in loops:
        if not (plan.finished.isdisjoint(loop.statements) or plan.finished.issuperset(loop.statements)):
            _optimise_the_rest(
                plan, plan.inside(loop), threads if loop.kind is LoopKind.SERIAL else Threads.TAKEN
            )


def _mappings_round_parts(plan: Plan) -> dict[str, set[LoopKind]]:
    """How the loops round each affine part of a body run."""
    found: dict[str, set[LoopKind]] = {}
    for name, path in plan.nest.paths.items() if plan.nest.inner else ():
        for part in affine_parts(plan.statement(name)):
            found.setdefault(part.name, set()).update(loop.kind for loop in path)
    return found


def _give_up(current: Compilation, plan: Plan, problem: str, advice: str) -> None:
    program = plan.schedule.program
    message = f"optimising {program.name} {problem}, so part of it runs as written; {advice}"
    plan.explain(message)
    current.settle(message, program.location)


def _check_sizes(program: Program, sizes: Mapping[str, int]) -> None:
    if not isinstance(sizes, Mapping):
        raise Error(f'sizes must be a mapping such as {{"n": 1024}}, not {sizes!r}')
    for name, value in sizes.items():
        if name not in program.sizes:
            raise Error(f"{program.name} has no size {name!r}; its sizes are {', '.join(program.sizes)}")
        if not isinstance(value, numbers.Integral):
            raise Error(f"the size {name} must be an integer, not {value!r}")
