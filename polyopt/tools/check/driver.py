"""`check`: run a schedule beside its source, and compare all that a caller can see."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyopt.compiled import Compiled, compile
from polyopt.errors import ArgumentError, CheckFailed, Error, Location
from polyopt.kernel import Kernel
from polyopt.model.analysis.summation import Summation
from polyopt.model.budgets.lock import COMPILING
from polyopt.model.convention import Storing
from polyopt.model.dtypes import DType
from polyopt.model.expr import Cast, Expr, is_draw, walk
from polyopt.model.linear import evaluate
from polyopt.model.program import Program, Role
from polyopt.model.signature import ArrayType, StructType
from polyopt.runtime.call.adapter import find, flattened, map_leaves
from polyopt.runtime.call.arguments import argument_type, as_array
from polyopt.runtime.call.binder import Call
from polyopt.runtime.call.seeds import fixed_seeds
from polyopt.schedule.schedule import Schedule
from polyopt.tools.check.comparison import Inconclusive, Results, Tolerance, compare
from polyopt.tools.check.coverage import Coverage
from polyopt.tools.check.meter import Meter, Reading
from polyopt.tools.check.samples import (
    DISTRIBUTIONS,
    Distribution,
    Values,
    as_dictionaries,
    call_form,
    copied,
    is_inexact,
    perturbed,
    sample,
)
from polyopt.tools.check.sizing import Given, Sizes, sizer_for, sizes_text

T = TypeVar("T")

# How many statement instances each kind of reference is given.
_PYTHON_WORK = 150_000
_MOST_PYTHON_WORK = 10 * _PYTHON_WORK  # where the data is not ours to choose, or decides the work
_COMPILED_WORK = 400_000_000
_PERTURBED_RUNS = 8
# A run on made-up data is given up after so many times the expected work, and so many statements more.
_PATIENCE, _LEAST_PATIENCE = 20, 50_000_000
_SHRINKAGE = 16  # of the sizes, after such a run
_NOT_OPTIMISED = (
    "the schedule was not put to the test: such a call runs in source order, because its arguments overlap, "
    "a subscript can be negative or out of bounds, or the schedule is for other sizes"
)

_SUMS_OF_HALVES = (
    "the results differ from plain Python's. NumPy rounds some sums of float16 and bfloat16 at every step, "
    "and a kernel only at the end. To compare with Python, give those sums dtype=np.float32"
)
PYTHON, AS_WRITTEN = "the source in plain Python", "the source compiled as written"
_AS_LISTED = [(distribution, Reading(0)) for distribution in DISTRIBUTIONS]


class _Unending(Inconclusive):
    """The source was stopped on these data."""


@dataclass(frozen=True)
class Comparison:
    """One run beside the source. `error` is the largest, relative to the largest element of its array."""

    reference: str
    sizes: Mapping[str, int]
    data: str
    rtol: float
    error: float

    def __str__(self) -> str:
        outcome = f"largest error {self.error:.1e}" if self.error else "identical"
        return f"matches {_setting(self.reference, self.sizes, self.data)}: {outcome}"


@dataclass(frozen=True, repr=False)
class Report:
    """What a check that passed has compared, and in `notes` what it could not try."""

    comparisons: tuple[Comparison, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([*map(str, self.comparisons), *(f"note: {note}" for note in self.notes)])


def check(
    s: Schedule | Program | Kernel, *args: Any, sizes: Given = None, seed: int = 0, rtol: float | None = None
) -> Report:
    """Run a schedule beside its source, and raise `CheckFailed` unless they agree.

    A Program stands for its automatic schedule, and a kernel, with `args`, for its own. `args` are not
    changed. Without them, data is made at sizes that cross every tile and leave remainders; `sizes` fixes
    some by name, or all with one number. By default each float may differ by what rounding explains;
    `rtol` sets a plain relative tolerance instead.
    """
    if isinstance(s, Kernel) and args:
        compiled = s.specialised(s.bind(args, {}))
    elif isinstance(s, Schedule | Program):
        compiled = compile(s)
    else:
        hint = " without example arguments" if isinstance(s, Kernel) else ""
        raise Error(f"check takes a Schedule or a Program, not {type(s).__name__}{hint}")
    with COMPILING:
        checker = Checker(compiled, sizes, seed, rtol)
        try:
            return checker.on_arguments(args) if args else checker.on_samples()
        except Inconclusive as reason:
            raise CheckFailed(str(reason)) from None


def _viewed(value: Any) -> Any:
    """Another library's array as NumPy's, which can be copied."""
    return as_array("an argument", value) if isinstance(argument_type("", value), ArrayType) else value


def _numeric_parts(returned: Any) -> Iterator[Any]:
    if isinstance(returned, list) and (table := _as_table(returned)) is not None:
        yield table
    elif isinstance(returned, tuple | list):
        for item in returned:
            yield from _numeric_parts(item)
    elif (array := np.asarray(returned)).dtype.names:
        yield from _numeric_parts([array[name] for name in array.dtype.names])
    elif _is_numeric(array):
        yield array


def _is_numeric(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biu" or is_inexact(array.dtype)


def _comparable(array: NDArray[Any]) -> NDArray[Any]:
    """Not all of NumPy takes bfloat16."""
    return array.astype(np.float32) if DType.find(array.dtype) is DType.BFLOAT16 else array


def _as_table(items: list[Any]) -> Any:
    """A list of numbers, or of equally long rows of them, as one array. Any other gives None."""
    first: Any = items
    while isinstance(first, list | tuple) and first:
        first = first[0]
        if isinstance(first, np.ndarray):
            return None
    with suppress(ValueError):
        if _is_numeric(table := np.array(items)):
            return table
    return None


def _setting(reference: str, sizes: Mapping[str, int], data: str) -> str:
    return f"{reference} on {data}" + f" at {sizes_text(sizes)}" * bool(sizes)


def _most_thorough(
    reading: Callable[[Distribution], Reading | None],
) -> Iterator[tuple[Distribution, Reading]]:
    """The kinds of data on which the source ends. Those that reach more of its loops come first."""
    later = []
    for distribution in DISTRIBUTIONS:
        if (read := reading(distribution)) and (read.unreached or read.error):
            later.append((distribution, read))
        elif read:
            yield distribution, read
    yield from sorted(later, key=lambda pair: (pair[1].error is not None, len(pair[1].unreached)))


class Checker:
    def __init__(self, compiled: Compiled, sizes: Given, seed: int = 0, rtol: float | None = None) -> None:
        if rtol is not None and not (isinstance(rtol, int | float) and 0 <= rtol < 1):
            raise ArgumentError(f"rtol must be a number from 0 up to 1, not {rtol!r}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ArgumentError(f"seed must be a whole number that is not negative, not {seed!r}")
        self._compiled, self._schedule = compiled, compiled.schedule
        self._program = self._schedule.program
        self._given, self._seed, self._rtol = sizes, seed, rtol
        self.sizer = sizer_for(self._schedule, sizes)
        self._meter = Meter(self._program, seed) if self._program.has_control else None
        self._unreached: list[tuple[Location, ...]] = []  # in each comparison
        self._remarks: tuple[str, ...] = ()

    @cached_property
    def as_written(self) -> Compiled:
        return compile(Schedule(self._program, strict_fp=True), threads=1)

    def bind(self, args: tuple[Any, ...]) -> tuple[Call, Values]:
        contract, convention = self._compiled.contract, self._compiled.convention
        given = self._compiled.bind(args, self.sizer.named)
        call = Call(contract, flattened(convention, given))
        if convention is not None:
            for name, kind in convention.signature.types.items():
                if isinstance(kind, StructType):
                    given[name] = as_dictionaries(convention, name, given[name])
            return call, {name: map_leaves(_viewed, given[name]) for name in convention.signature.types}
        parameters = {parameter.name for parameter in contract.parameters}
        return call, {name: value for name, value in call.values.items() if name in parameters}

    def on_arguments(self, args: tuple[Any, ...]) -> Report:
        call, values = self.bind(args)
        sizes = dict(call.sizes)
        reading = (
            self._meter.run(values, _MOST_PYTHON_WORK) if self._meter else Reading(self.sizer.work(sizes))
        )
        self._unreached.append(reading.unreached if reading else ())
        references = self._references(reading.statements if reading else math.inf, _MOST_PYTHON_WORK)
        comparisons = [self.on_values(each, sizes, values, "these arguments") for each in references]
        notes = () if call.meets_assumptions() else (_NOT_OPTIMISED,)
        return Report(tuple(comparisons), notes + self._remarks + self.unreached_notes())

    def on_samples(self) -> Report:
        coverage = Coverage(self._schedule.nest, self.sizer)
        if isinstance(self._given, int):
            rounds = [self.sizer.resolve(self._given, 0)]
        else:
            rounds = coverage.rounds(_PYTHON_WORK, _COMPILED_WORK)
        comparisons = []
        for n, sizes in enumerate(rounds):
            try:
                rounds[n], found = self.at_sizes_near(self._on_sizes, sizes)
            except Inconclusive as reason:
                if self._given is not None or isinstance(reason, _Unending):
                    raise
                rounds[n], found = self.at_sizes_near(self._on_sizes, coverage.equal_sizes(sizes))
            comparisons += found
        notes = self.notes(rounds[-1]) + self._remarks + self.unreached_notes()
        if uncrossed := coverage.uncrossed(rounds):
            notes += (f"these sizes stay within one tile of {', '.join(uncrossed)}",)
        return Report(tuple(comparisons), notes)

    def at_sizes_near(self, attempt: Callable[[Sizes], T], sizes: Sizes) -> tuple[Sizes, T]:
        """The outcome at these sizes, or else at others that the user has left open.

        Where data decides the work, it may be far more than was guessed. And nothing says how long an array
        must be if only data indexes it, or that a transform needs a power of two.
        """
        try:
            return sizes, attempt(sizes)
        except _Unending:
            shorter = self.sizer.near({size: sizes[size] // _SHRINKAGE for size in self.sizer.lengths})
            if isinstance(self._given, int) or sum(shorter.values()) >= sum(sizes.values()):
                raise
        except Inconclusive:
            is_open = self._meter and not isinstance(self._given, int)
            powers = self.sizer.with_powers_of_two(sizes) if is_open else []
            for others in *self.sizer.with_other_tables(sizes), *powers:
                with suppress(Inconclusive):
                    return others, attempt(others)
            raise
        return self.at_sizes_near(attempt, shorter)

    def _on_sizes(self, sizes: Sizes) -> list[Comparison]:
        references = self._references(self.sizer.work(sizes), _PYTHON_WORK)
        return list({str(each): each for each in (self.on_sample(r, sizes)[0] for r in references)}.values())

    def unreached_notes(self) -> tuple[str, ...]:
        """On the lines that ran in none of the comparisons so far."""
        first, *others = self._unreached or [()]
        lines = sorted({at.line for at in first if all(at in each for each in others)})
        listed = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
        return (f"no iteration of a loop reached {listed}; try other arguments",) * bool(lines)

    def notes(self, sizes: Sizes) -> tuple[str, ...]:
        assumptions = self._compiled.contract.conditions.assumptions
        return () if all(evaluate(assumption, sizes) for assumption in assumptions) else (_NOT_OPTIMISED,)

    def on_sample(self, reference: str, sizes: Sizes) -> tuple[Comparison, Values]:
        """Compare on the first kind of data that is conclusive, and return that data too."""
        if self._program.statements and not self.sizer.work(sizes):
            raise CheckFailed(
                f"nothing runs at {sizes_text(sizes) or 'any sizes'}, so there is nothing to compare"
            )
        reasons: dict[Distribution, Inconclusive] = {}

        @cache
        def reading(distribution: Distribution) -> Reading | None:
            try:
                return self._reading(
                    sample(self._program, sizes, distribution, self._seed), sizes, distribution.name
                )
            except Inconclusive as reason:
                reasons[distribution] = reason
                return None

        for must_be_finite in True, False:
            for distribution, read in _most_thorough(reading) if self._meter else _AS_LISTED:
                values = sample(self._program, sizes, distribution, self._seed)
                source = reference if read.statements <= _MOST_PYTHON_WORK else AS_WRITTEN
                try:
                    comparison = self.on_values(source, sizes, values, distribution.name, must_be_finite)
                except Inconclusive as reason:
                    reasons[distribution] = reason
                else:
                    self._unreached.append(read.unreached)
                    return comparison, values
        unending = (each for each in reasons.values() if isinstance(each, _Unending))
        first = next(unending, reasons[DISTRIBUTIONS[0]])
        raise type(first)(
            f"{first}\nNo other made-up data did better: pass your own to po.check, or give them with --args."
        )

    def _reading(self, values: Values, sizes: Sizes, data: str) -> Reading:
        """Raises Inconclusive unless the source is sure to end on the values."""
        assert self._meter
        limit = _PATIENCE * self.sizer.work(sizes) + _LEAST_PATIENCE
        reading = self._meter.run(values, _MOST_PYTHON_WORK) or self._meter.run(values, limit)
        problem = f"it has not ended after {limit:,} statements" if reading is None else reading.error
        if reading is None or isinstance(problem, OverflowError | ZeroDivisionError):  # Python may go on
            where = f" at {sizes_text(shown)}" if (shown := self.sizer.shown(sizes)) else ""
            kind = _Unending if reading is None else Inconclusive
            raise kind(f"{self._program.name} cannot be tried on {data}{where}: {problem}")
        return reading

    def _references(self, work: float, python_work: int) -> list[str]:
        if self._program.reference is None or self._draws or work > python_work:
            return [AS_WRITTEN]
        return [PYTHON, AS_WRITTEN] if self._schedule.strict_fp else [PYTHON]

    def on_values(
        self, reference: str, sizes: Sizes, values: Values, data: str, must_be_finite: bool = False
    ) -> Comparison:
        source = self._program.reference if reference == PYTHON else self.as_written
        assert source is not None
        shown = self.sizer.shown(sizes)
        tolerance = self._tolerance(reference, sizes)
        try:
            expected = self._expected(source, values, must_be_finite)
            others = self._perturbed(source, values, expected, tolerance)
            error = compare(self._actual(values), expected, tolerance, others)
        except CheckFailed as failure:
            if reference == PYTHON and self._sums_halves:
                self._remarks = (_SUMS_OF_HALVES,)
                return self.on_values(AS_WRITTEN, sizes, values, data, must_be_finite)
            verb = "could not be compared with" if isinstance(failure, Inconclusive) else "does not match"
            headline = f"{self._program.name} {verb} {_setting(reference, shown, data)}"
            raise type(failure)(f"{headline}: {failure}") from None
        return Comparison(reference, shown, data, tolerance.rtol, error)

    def _expected(self, source: Callable[..., Any], values: Values, must_be_finite: bool) -> Results:
        try:
            expected = self._results(source, copied(values))
        except Exception as error:  # a source may raise anything for data that it cannot take
            raise Inconclusive(f"the source stops with {type(error).__name__}: {error}") from None
        results = [array for array in expected.values() if array.size]
        if must_be_finite and not all(np.isfinite(array).all() for array in results):
            raise Inconclusive("some results are not finite")
        if results and all(array.dtype.kind == "f" and np.isnan(array).all() for array in results):
            raise Inconclusive("the results are all NaN, which proves nothing")
        return expected

    def _actual(self, values: Values) -> Results:
        try:
            return self._results(self._compiled, copied(values))
        except ZeroDivisionError as error:  # NumPy's integers give 0 and carry on
            raise Inconclusive(str(error)) from None
        except ArgumentError as error:
            raise CheckFailed(f"it stops where the source does not: {error}") from None

    def _perturbed(
        self, source: Callable[..., Any], values: Values, expected: Results, tolerance: Tolerance
    ) -> Iterator[Results]:
        rng = np.random.default_rng(self._seed)
        for _ in range(_PERTURBED_RUNS):
            moved = perturbed(values, tolerance.rtol, rng)
            if self._meter and not self._ends_alike(values, moved):
                raise Inconclusive("rounding alone can keep the source from ending")
            try:
                yield self._results(source, moved)
            except Exception:
                raise Inconclusive("rounding alone can make the source stop") from None
        leaves = flattened(self._program.convention, values).values()
        if self._draws or not any(is_inexact(np.asarray(value).dtype) for value in leaves):
            # Floats that come from no input cannot be perturbed. Their allowance is from the mean magnitude.
            floats = {name: a for name, a in expected.items() if a.dtype.kind in "fc" and a.size}
            yield {**expected, **{n: a + tolerance.rtol * np.abs(a).mean() for n, a in floats.items()}}

    def _ends_alike(self, values: Values, moved: Values) -> bool:
        assert self._meter
        usual = self._meter.run(values, 2**62)
        return not usual or self._meter.run(moved, 4 * usual.statements + _PYTHON_WORK) is not None

    def _results(self, function: Callable[..., Any], values: Values) -> Results:
        """What a caller sees after a call: the arguments that may be written, and what is returned."""
        program = self._program
        args, keywords = call_form(program, values)
        with warnings.catch_warnings(), np.errstate(all="ignore"), fixed_seeds(self._seed):
            warnings.simplefilter("ignore", RuntimeWarning)
            returned = function(*args, **keywords)
        arguments = (name for name, array in program.arrays.items() if array.role is Role.ARGUMENT)
        leaves = flattened(program.convention, values)
        results = {name: np.asarray(leaves[name]) for name in arguments if name in program.arrays_written}
        if program.convention and isinstance(form := program.convention.result, Storing):
            members = (place for place, _ in form.members)
            results |= {
                ".".join([at.name, *at.members]): np.array(find(program.convention, at, values))
                for at in members
            }
        parts = list(_numeric_parts(returned))
        for position, part in enumerate(parts):
            is_named = program.names_results and position < len(program.results)
            label = f"result {position}" if len(parts) > 1 else "the result"
            results[program.results[position] if is_named else label] = np.asarray(part)
        return {name: _comparable(array) for name, array in results.items()}

    @cached_property
    def _nodes(self) -> list[Expr]:
        return list(walk(*(expr for statement in self._program.statements for expr in statement.expressions)))

    @cached_property
    def _draws(self) -> bool:
        """Whether it has random numbers, which are not those of plain Python."""
        return any(map(is_draw, self._nodes))

    @cached_property
    def _halves_made(self) -> set[DType]:
        return {node.dtype for node in self._nodes if isinstance(node, Cast) and node.dtype.is_half}

    @cached_property
    def _sums_halves(self) -> bool:
        """Whether it has a sum that we round once, and that NumPy may round at each step."""
        sums = (node for node in self._nodes if isinstance(node, Summation))
        return bool(self._halves_made) and any(part.dtype.is_half for part in walk(*sums))

    def _tolerance(self, reference: str, sizes: Sizes) -> Tolerance:
        if self._rtol is not None:
            return Tolerance(self._rtol, adaptive=False)
        floats = {node.dtype.real for node in self._nodes if node.dtype.is_inexact}
        if not floats or (self._schedule.strict_fp and reference == AS_WRITTEN):
            return Tolerance(0, adaptive=False)
        visible = (a for a in self._program.arrays.values() if a.role not in (Role.TEMPORARY, Role.RESIZABLE))
        written = [a.shape for a in visible if a.name in self._program.arrays_written]
        fewest = min((math.prod(evaluate(extent, sizes) for extent in shape) for shape in written), default=1)
        # Rounding errors add up like a random walk, with a step for each operation on an element.
        steps = 64 + 4 * math.sqrt(self.sizer.work(sizes) / max(fewest, 1))
        unit = 2.0**-23 if any(dtype.bits <= 32 for dtype in floats) else 2.0**-48
        casts = (node for node in self._nodes if isinstance(node, Cast) and node.value.dtype.is_float)
        truncates = any(node.dtype.is_integer for node in casts)
        # The least difference can tip a rounding to a half, and so become a whole step of that.
        coarse = 2 * max((dtype.epsilon for dtype in self._halves_made), default=0)
        return Tolerance(unit * steps + coarse, truncates=truncates, loosest=8 * coarse)
