"""The optimiser: chooses a schedule from the public primitives. The strategy is in `nests.py`."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Mapping
from dataclasses import replace

from polyopt.auto.nests import optimise_region
from polyopt.auto.options import Options
from polyopt.auto.plan import OutOfTime, Plan, Threads
from polyopt.auto.producers import prepare_producers
from polyopt.auto.work_arrays import privatise_work_arrays
from polyopt.errors import Error, FallbackWarning
from polyopt.model.budget import OverBudget, budget
from polyopt.model.lock import locked
from polyopt.model.program import Program
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

__all__ = ["Options", "auto", "optimise"]

OPERATIONS_PER_SECOND = 1_500_000


def auto(
    program: Program,
    strict_fp: bool = False,
    target: Target | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Schedule:
    """The optimiser's schedule for a program. Its `.script` says what was done, and can be edited.

    `sizes` are typical values to tune for; the result is right at any size.
    """
    return optimise(program, Options(strict_fp=strict_fp, target=target, sizes=sizes or {}))


@locked
def optimise(program: Program, options: Options) -> Schedule:
    """`auto`, with all its switches."""
    as_written = Schedule(program, options.strict_fp, options.target)
    _check_sizes(program, options.sizes)
    plan = Plan(as_written, options)
    try:
        # The clock is read only between calls of isl, so a call that runs away is stopped by the count.
        with budget(1 + int(min(options.seconds, 1000) * OPERATIONS_PER_SECOND)):
            privatise_work_arrays(plan)
            prepare_producers(plan)
            threads = Threads.FREE if options.threads else Threads.TAKEN
            optimise_region(plan, plan.nest.order.statements, 0, threads)
            plan.finish()
    except (OutOfTime, OverBudget):
        _give_up(plan, f"took more than {options.seconds:g} s", "splitting it into smaller kernels may help")
    except Exception as error:  # every step so far was proved legal, so a fault here need only cost speed
        _give_up(plan, f"met an internal error ({error!r})", "please report this")
    schedule = plan.result()
    untiled = replace(options, tile=False, fuse=False)
    schedule._simpler = (lambda: as_written) if options == untiled else (lambda: optimise(program, untiled))
    return schedule


def _give_up(plan: Plan, problem: str, advice: str) -> None:
    message = f"optimising {plan.schedule.program.name} {problem}, so part of it runs as written; {advice}"
    plan.explain(message)
    warnings.warn(message, FallbackWarning, stacklevel=4)


def _check_sizes(program: Program, sizes: Mapping[str, int]) -> None:
    if not isinstance(sizes, Mapping):
        raise Error(f'sizes must be a mapping such as {{"n": 1024}}, not {sizes!r}')
    for name, value in sizes.items():
        if name not in program.sizes:
            raise Error(f"{program.name} has no size {name!r}; its sizes are {', '.join(program.sizes)}")
        if not isinstance(value, numbers.Integral):
            raise Error(f"the size {name} must be an integer, not {value!r}")
