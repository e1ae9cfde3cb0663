"""The Schedule: a program, and a chain of primitives that has been proved to keep its result."""

from __future__ import annotations

import copy
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import islpy as isl

from polyopt import limits
from polyopt.errors import Error, IllegalTransform, ScheduleError
from polyopt.model.body import statement_count
from polyopt.model.budgets.compilation import compilation
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import (
    OverBudget,
    allowance,
    budget,
    deep_recursion,
    step_seconds,
    time_limit,
    too_intricate,
)
from polyopt.model.polyhedra.affine import user_text
from polyopt.model.program import Array, Program
from polyopt.model.tree import Loop, to_isl
from polyopt.schedule.arguments import Misuse, public_errors
from polyopt.schedule.bodies import (
    WITHIN,
    Route,
    aimed_at,
    all_loop_names,
    check_bodies,
    explained_misuse,
    nest_at,
    nest_of,
    nests,
    route_of,
    routed,
    with_nest,
)
from polyopt.schedule.contract.borders import fill_border
from polyopt.schedule.contract.contract import contract
from polyopt.schedule.data.accumulators import seed_sum, store_first
from polyopt.schedule.data.cache import cache, precompute
from polyopt.schedule.data.compute_at import compute_at, inline
from polyopt.schedule.data.double_buffer import double_buffer
from polyopt.schedule.data.extrema import carry_best, note_index, speculate
from polyopt.schedule.data.grouping import group
from polyopt.schedule.data.layout import layout
from polyopt.schedule.data.narrow_product import narrow_product
from polyopt.schedule.data.online.primitive import online
from polyopt.schedule.data.pad import pad
from polyopt.schedule.data.prune import prune
from polyopt.schedule.data.reassociate import reassociate
from polyopt.schedule.data.rfactor import rfactor
from polyopt.schedule.data.scans import carry, extrapolate, scan
from polyopt.schedule.data.seeds import seed_chunks
from polyopt.schedule.data.statements import if_convert, split_read, split_targets
from polyopt.schedule.diagnostics.refusal import refusal
from polyopt.schedule.diagnostics.repairs import find_repair
from polyopt.schedule.emit import emit
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.legality.marks import settle_marks
from polyopt.schedule.legality.preservation import Unpreserved
from polyopt.schedule.legality.size_limits import check_magnitudes
from polyopt.schedule.loops import (
    fusion,
    mapping,
    partitioning,
    reindexing,
    reordering,
    rerolling,
    specialization,
)
from polyopt.schedule.loops.affine import affine
from polyopt.schedule.names import find_loop, script_name
from polyopt.schedule.nest import Nest
from polyopt.schedule.pipelines.pipeline import pipeline
from polyopt.schedule.script import Step, format_script, parse_script
from polyopt.schedule.tensorize.intrinsics import instruction, tensorize
from polyopt.target import Target

if TYPE_CHECKING:
    from polyopt.codegen.ir import Function

P = ParamSpec("P")

Rewritten = Nest | tuple[Nest, object]  # with handles, if the primitive makes loops

_PRIMITIVES: dict[str, tuple[Callable[..., Rewritten], inspect.Signature]] = {}


def primitive(
    transform: Callable[Concatenate[Nest, P], Rewritten],
) -> Callable[Concatenate[Schedule, P], Schedule]:
    """Make a method of a function from nest to nest. It records the step and has the result checked."""
    signature = inspect.signature(transform)
    _PRIMITIVES[transform.__name__] = transform, signature

    @functools.wraps(transform)
    @locked
    @public_errors()
    def method(self: Schedule, /, *args: P.args, **keywords: P.kwargs) -> Schedule:
        try:
            step = _step(transform.__name__, args, keywords, nest=self.nest)
        except Misuse:  # `within` may name a nest that a closed form has done away with
            if stepwise := self._stepwise_after([]):
                with suppress(ScheduleError):
                    return method(stepwise, *args, **keywords)
            raise
        return self.take(step)

    first, *others = signature.parameters.values()
    receiver = inspect.Parameter("self", first.kind)
    vars(method)["__signature__"] = inspect.Signature([receiver, *others], return_annotation="Schedule")
    return method


class Schedule:
    """An order in which to run a program. It is immutable: each primitive returns a new one, or raises.

    `Schedule(program)` is the program as written. With `strict_fp`, a step that would change any bit of a
    floating-point result is refused. `target` is the machine, by default this one.
    """

    @locked
    def __init__(self, program: Program, strict_fp: bool = False, target: Target | None = None) -> None:
        if not isinstance(program, Program):
            hint = ": call its .program(...) with example arguments" if hasattr(program, "py_func") else ""
            raise Error(f"Schedule takes a Program, not {type(program).__name__}{hint}")
        if not isinstance(target, Target | None):
            raise Error(f'target must be a Target, such as Target.named("avx2"), not {target!r}')
        self._program = program
        self._route: Route = ()  # to its nest, if that is inside another schedule's
        self.nest = nest_of(program, bool(strict_fp), target or Target())
        self.steps: tuple[Step, ...] = ()
        self.handles: Any = ()  # to the loops that the last step made
        # What the optimiser says of a schedule that it made: why, and the numbers that it chose.
        self.reasons: tuple[str, ...] = ()
        self.choices: Mapping[str, int] = {}
        self.consulted: frozenset[str] = frozenset()  # the sizes whose typical values it asked for
        # What to run instead if this order is too intricate to turn into loops.
        self.simpler: Callable[[], Schedule] | None = None

    split = primitive(reordering.split)
    tile = primitive(reordering.tile)
    reorder = primitive(reordering.reorder)
    skew = primitive(reordering.skew)
    shift = primitive(reordering.shift)
    reverse = primitive(reordering.reverse)
    wavefront = primitive(reordering.wavefront)
    fuse = primitive(fusion.fuse)
    distribute = primitive(fusion.distribute)
    reorder_statements = primitive(fusion.reorder_statements)
    partition = primitive(partitioning.partition)
    affine = primitive(affine)
    reindex = primitive(reindexing.reindex)
    reroll = primitive(rerolling.reroll)

    parallel = primitive(mapping.parallel)
    vectorize = primitive(mapping.vectorize)
    unroll = primitive(mapping.unroll)
    unroll_and_jam = primitive(mapping.unroll_and_jam)
    prefetch = primitive(mapping.prefetch)
    tensorize = primitive(tensorize)

    cache = primitive(cache)
    precompute = primitive(precompute)
    contract = primitive(contract)
    fill_border = primitive(fill_border)
    compute_at = primitive(compute_at)
    inline = primitive(inline)
    pipeline = primitive(pipeline)
    pad = primitive(pad)
    layout = primitive(layout)
    prune = primitive(prune)
    double_buffer = primitive(double_buffer)
    rfactor = primitive(rfactor)
    reassociate = primitive(reassociate)
    narrow_product = primitive(narrow_product)
    online = primitive(online)
    seed_sum = primitive(seed_sum)
    store_first = primitive(store_first)
    carry_best = primitive(carry_best)
    note_index = primitive(note_index)
    scan = primitive(scan)
    carry = primitive(carry)
    extrapolate = primitive(extrapolate)
    seed_chunks = primitive(seed_chunks)
    speculate = primitive(speculate)
    split_targets = primitive(split_targets)
    split_read = primitive(split_read)
    if_convert = primitive(if_convert)
    group = primitive(group)
    specialize = primitive(specialization.specialize)

    @property
    def program(self) -> Program:
        """The source program."""
        return self._program

    @property
    def is_inner(self) -> bool:
        """Whether it is one that `inside` gave."""
        return bool(self._route)

    @property
    def strict_fp(self) -> bool:
        return self.nest.strict_fp

    @property
    def target(self) -> Target:
        return self.nest.target

    @property
    @locked
    def loops(self) -> tuple[str, ...]:
        """A name for each loop, in the order printed."""
        return tuple(all_loop_names(self.nest).values())

    @locked
    @public_errors()
    def loop(self, name: LoopRef) -> Loop:
        """A handle to a loop. Later steps take it in place of a name, whatever the loop is called by then."""
        route = route_of(self.nest, [name])
        with explained_misuse(self.nest, route, [name]):
            return find_loop(nest_at(self.nest, route), name)

    @property
    def script(self) -> str:
        """The steps so far, as text that `apply` takes."""
        return format_script(self.steps)

    @property
    @locked
    def tree(self) -> isl.Schedule:
        """The order as an isl schedule tree, with a mark that names each loop."""
        return to_isl(self.nest.order, self.nest.program.domains)

    @property
    @locked
    def inner_trees(self) -> dict[str, isl.Schedule]:
        """The same for each nest inside a loop that data decides, by the name that `within` takes."""
        return {route[-1]: to_isl(n.order, n.program.domains) for route, n in nests(self.nest) if route}

    @locked
    def apply(self, script: str, intrinsics: Mapping[str, object] | None = None) -> Schedule:
        """Take the steps of a script. `intrinsics` holds those that its `tensorize` steps name."""
        steps = read_steps(script, intrinsics)
        try:
            with time_limit(step_seconds(statement_count(self.nest.program) + len(steps))):
                return functools.reduce(Schedule.take, steps, self)
        except OverBudget:
            raise ScheduleError(
                "the steps of this script take too long to check; use fewer, or raise POLYOPT_COMPILE_SECONDS"
            ) from None

    @locked
    def is_legal(self, script: str, intrinsics: Mapping[str, object] | None = None) -> bool:
        """Whether `apply` would accept every step. It raises only if the script cannot be read."""
        steps = read_steps(script, intrinsics)
        return self._nest_after(steps) is not None or self._stepwise_after(steps) is not None

    @locked
    def emit(self, form: str = "loops") -> str:
        """The scheduled program as "loops" (Python), "c", "llvm", "asm" or "isl"."""
        with compilation(), deep_recursion(self.program.name, self.program.location):
            return emit(self.nest, form, lambda: self.lowered()[1])

    def __str__(self) -> str:
        return self.emit("loops")

    def _repr_markdown_(self) -> str:
        steps = "\n#   .".join(map(str, self.steps)) or "as written"
        return f"```python\n# {steps}\n{self}```"

    def __repr__(self) -> str:
        return f"<Schedule of {self.program.name}: {self.script or 'as written'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _replay, (self.program, self.script, self.strict_fp, self.target, self.intrinsics)

    def __copy__(self) -> Schedule:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def intrinsics(self) -> dict[str, object]:
        arguments = (value for step in self.steps for value in (*step.args, *step.keywords.values()))
        return {value.name: value for value in arguments if hasattr(value, "name")}

    def lowered(self, arrays: Mapping[str, Array] | None = None) -> tuple[Schedule, Function]:
        """Plain IR, with other layouts for some `arrays`, and the schedule that it follows."""
        program = self.nest.program
        with compilation() as current:
            count = statement_count(program)
            seconds = step_seconds(count) if self.simpler is None else current.spare_seconds(count, 0.7)
            # A failure is remembered like a success, since it takes far longer.
            outcome = self.nest.memory.recall(
                (
                    "plain IR",
                    self.simpler is None,
                    *sorted((a.name, a.unit_axis) for a in (arrays or {}).values()),
                ),
                (program, self.nest.order, *self.nest.inner.values()),
                lambda: self._plain_ir(
                    replace(program, arrays={**program.arrays, **arrays}) if arrays else program, seconds
                ),
            )
            if not isinstance(outcome, Error):
                return self, outcome
            if self.simpler is None:
                raise copy.copy(outcome)
            current.settle(f"{str(outcome).partition(';')[0]}, so a simpler one is used", program.location)
            return self.simpler().lowered(arrays)

    def _plain_ir(self, program: Program, seconds: float) -> Function | Error:
        from polyopt.codegen.lower import plain_ir

        try:
            with budget(allowance(statement_count(program)), seconds):
                return plain_ir(program, self.nest.order, self.strict_fp, self.nest.inner)
        except ScheduleError as error:
            return error.with_traceback(None)
        except OverBudget:
            if not self.steps:
                return too_intricate(program.name, program.location)
            return ScheduleError(
                f"the schedule of {program.name} is too intricate to turn into loops; "
                "tile, skew or fuse fewer loops"
            )

    def with_strict_fp(self) -> Schedule:
        """The same steps under strict_fp. Raises IllegalTransform at the first that reassociates."""
        if self.strict_fp:
            return self
        return functools.reduce(Schedule.take, self.steps, Schedule(self.program, True, self.target))

    @locked
    def attempt(self, name: str, /, *args: Any, **keywords: Any) -> Schedule | None:
        """The schedule after one more step, or None if it is refused. A mistake in the call still raises."""
        return self._attempt(_step(name, args, keywords, nest=self.nest))

    def _attempt(self, step: Step) -> Schedule | None:
        route, inner_step = routed(self.nest, step)
        if route:
            inner = self.inside(route)._attempt(inner_step)  # noqa: SLF001
            return inner and self.with_inside(route, inner)
        try:
            with self._step_budget():
                nest, handles = self._rewritten(step)
                return None if find_violation(nest, self.nest) else self._after(step, nest, handles)
        except Misuse:
            raise
        except (ScheduleError, OverBudget):
            return None

    @locked
    def take(self, step: Step) -> Schedule:
        try:
            return self._take(step)
        except ScheduleError:
            if stepwise := self._stepwise_after([step]):
                return stepwise
            raise

    def _stepwise_after(self, steps: Sequence[Step]) -> Schedule | None:
        """The steps so far and these, if the program takes them all without its closed forms."""
        if self.program.stepwise and not self.is_inner:
            with suppress(Error):
                start = Schedule(self.program.stepwise(), self.strict_fp, self.target)
                return functools.reduce(Schedule.take, (*self.steps, *steps), start)
        return None

    def _take(self, step: Step) -> Schedule:
        try:
            with public_errors(), self._step_budget():
                route, inner_step = routed(self.nest, step)
                with explained_misuse(self.nest, route, (*step.args, *inner_step.keywords.values())):
                    taken = self.inside(route)._proved(inner_step) if route else self._proved(step)  # noqa: SLF001
                return self.with_inside(route, taken) if route else taken
        except OverBudget:
            raise ScheduleError(
                f"{step.name}: the subscripts and bounds are too intricate for this step"
            ) from None

    def inside(self, route: Route) -> Schedule:
        """A schedule, with no steps yet, of the nest in a body."""
        inner = copy.copy(self)
        inner.nest, inner.steps, inner.simpler = nest_at(self.nest, route), (), None
        inner._program, inner._route = inner.nest.program, route  # noqa: SLF001
        return inner

    def with_inside(self, route: Route, inner: Schedule) -> Schedule:
        """This schedule after the steps of one that `inside` gave."""
        schedule = copy.copy(self)
        named = (aimed_at(step, route) for step in inner.steps)
        schedule.nest, schedule.steps = with_nest(self.nest, route, inner.nest), (*self.steps, *named)
        schedule.handles, schedule.simpler = inner.handles, None
        return schedule

    def _step_budget(self) -> AbstractContextManager[None]:
        count = len(self.nest.paths)
        return budget(allowance(count), step_seconds(count))

    def _proved(self, step: Step) -> Schedule:
        try:
            nest, handles = self._rewritten(step)
        except Unpreserved as error:
            raise refusal(error.nest, aimed_at(step, self._route), error.violation, None) from None
        except ScheduleError as error:
            if not isinstance(error, IllegalTransform) and not str(error).startswith(step.name):
                error.args = (f"{step.name}: {error}",)
            raise
        violation = find_violation(nest, self.nest)
        if violation is None:
            return self._after(step, nest, handles)
        repair = None
        with suppress(OverBudget), budget(allowance(len(nest.paths)) // 2, limits.SECONDS_PER_STEP / 2):
            repair = find_repair(self.nest, _positional(step), violation, self._nest_after)
        repair = repair and [aimed_at(each, self._route) for each in repair]
        raise refusal(nest, aimed_at(step, self._route), violation, repair)

    def _nest_after(self, steps: list[Step]) -> Nest | None:
        schedule: Schedule | None = self
        with suppress(Misuse):
            for step in steps:
                schedule = schedule and Schedule._attempt(schedule, step)
            return schedule.nest if schedule else None
        return None

    def candidate(self, step: Step) -> Nest:
        """The nest that a step is for, as it would be afterwards. It is not yet proved legal."""
        route, step = routed(self.nest, step)
        return self.inside(route)._rewritten(step)[0]  # noqa: SLF001

    def _rewritten(self, step: Step) -> tuple[Nest, object]:
        result = _PRIMITIVES[step.name][0](self.nest, *step.args, **step.keywords)
        nest, handles = (result, ()) if isinstance(result, Nest) else result
        check_magnitudes(nest, self.nest)
        check_bodies(step.name, nest, self.nest, bool(self._route))
        return settle_marks(nest, self.nest), handles

    def _after(self, step: Step, nest: Nest, handles: object) -> Schedule:
        schedule = copy.copy(self)
        schedule.nest, schedule.steps, schedule.simpler = nest, (*self.steps, step), None
        schedule.handles = handles
        return schedule


def _replay(
    program: Program, script: str, strict_fp: bool, target: Target, intrinsics: Mapping[str, object]
) -> Schedule:
    return Schedule(program, strict_fp, target).apply(script, intrinsics)


def read_steps(script: str, intrinsics: Mapping[str, object] | None) -> list[Step]:
    return [_step(step.name, step.args, step.keywords, intrinsics) for step in parse_script(script)]


def _step(
    name: str,
    args: tuple[Any, ...],
    keywords: Mapping[str, Any],
    intrinsics: Mapping[str, object] | None = None,
    nest: Nest | None = None,
) -> Step:
    """A call as it is recorded: with literal arguments, but for an intrinsic. Handles are named in `nest`."""
    if name not in _PRIMITIVES:
        raise ScheduleError(
            f"there is no primitive {name!r}; the primitives are {', '.join(_PRIMITIVES)}", _PRIMITIVES
        )
    _, signature = _PRIMITIVES[name]
    keywords = dict(keywords)
    within = keywords.pop(WITHIN, None)
    if nest is not None and (route := route_of(nest, (*args, *keywords.values()), within)):
        nest, within = nest_at(nest, route), route[-1]
    parameters = list(signature.parameters.values())[1:]
    try:
        signature.bind(None, *args, **keywords)
    except TypeError as error:
        usage = ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
        raise ScheduleError(f"{name}: {error}; it is called as {name}({usage})") from None

    def recorded(parameter: str, value: Any) -> Any:
        is_intrinsic = parameter == "intrinsic"
        return _find_intrinsic(value, intrinsics or {}) if is_intrinsic else _as_literal(value, nest)

    names = [parameter.name for parameter in parameters] + [""] * len(args)
    positional = tuple(map(recorded, names, args))
    named = {key: recorded(key, value) for key, value in keywords.items()}
    return Step(name, positional, named if within is None else {**named, WITHIN: within})


def _positional(step: Step) -> Step:
    bound = _PRIMITIVES[step.name][1].bind(None, *step.args, **step.keywords)
    return Step(step.name, bound.args[1:], bound.kwargs)


def _find_intrinsic(value: object, intrinsics: Mapping[str, object]) -> object:
    if isinstance(value, str) and value not in intrinsics:
        if built_in := instruction(value):
            return built_in
        raise ScheduleError(
            f'the intrinsic {value!r} is not known: pass it as apply(script, intrinsics={{"{value}": ...}})',
            intrinsics,
        )
    return intrinsics[value] if isinstance(value, str) else value


def _as_literal(value: Any, nest: Nest | None) -> Any:
    """A private copy that a script can hold. Tensors and axes go by their names, isl objects as text."""
    if isinstance(value, str | bool | None):
        return value
    if isinstance(value, Loop) and nest is not None:
        return script_name(nest, value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Mapping):
        return {_as_literal(key, nest): _as_literal(item, nest) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_as_literal(item, nest) for item in value)
    if isinstance(value, isl.Schedule):
        return user_text(value.get_map().intersect_domain(value.get_domain()))
    if isinstance(value, isl.UnionMap | isl.Map | isl.BasicMap):
        return user_text(value)
    return getattr(value, "name", value)
