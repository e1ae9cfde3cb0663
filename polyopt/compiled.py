"""`compile`: from a Schedule or a Program to a function that can be called."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from polyopt.auto.driver import Options, optimise
from polyopt.errors import Error, ScheduleError
from polyopt.model.body import statement_count
from polyopt.model.budgets.compilation import compilation
from polyopt.model.budgets.lock import COMPILING
from polyopt.model.budgets.work import OverBudget, deep_recursion, reading, step_seconds
from polyopt.model.convention import Convention, Signature
from polyopt.model.program import Program
from polyopt.model.signature import ArrayType
from polyopt.runtime import cache
from polyopt.runtime.call.adapter import adapted, flattened, nested
from polyopt.runtime.call.binder import Call, Layouts, bind_names
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.keywords import Positions
from polyopt.runtime.call.size_classes import MOST_SHAPES, Classifier, Guard, SizeClass
from polyopt.runtime.call.tensor_calls import tensor_entry
from polyopt.runtime.call.torch_tensors import is_tensor
from polyopt.runtime.digest import digest
from polyopt.runtime.jit.executable import Code, Executable, check_runnable, generate
from polyopt.runtime.jit.fallback import Fallback
from polyopt.runtime.pool.cpus import usable_cores
from polyopt.runtime.pool.limits import check_threads, default_threads
from polyopt.schedule.bodies import nests
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

_LEAST_SECONDS = 3.0  # for the passes, which a simpler schedule would need too
_MOST_STORED = MOST_SHAPES + 8  # variants of one program


def compile(s: Schedule | Program, threads: int | None = None, strict_fp: bool = False) -> Compiled:
    """Make a function that runs a Schedule, or a Program under the automatic schedule.

    `threads` defaults to `POLYOPT_NUM_THREADS`, `OMP_NUM_THREADS`, or else the cores that the process may
    use. With `strict_fp` the result has the same bits as the program as written, and a schedule that
    reassociates is refused.
    """
    if not isinstance(s, Schedule | Program):
        hint = ": call its .program(...) with example arguments" if hasattr(s, "py_func") else ""
        raise Error(f"compile takes a Schedule or a Program, not {type(s).__name__}{hint}")
    check_threads(threads)
    program = _program_of(s)
    if program.has_opaque_statements:
        raise Error(f"{program.name} cannot be compiled: statements that come from isl text have no bodies")
    with compilation(), COMPILING:
        if isinstance(s, Schedule):
            check_runnable(s.target)
            s = s.with_strict_fp() if strict_fp else s
            strict_fp = s.strict_fp
            key = digest(
                program, [(each.program, each.order) for _, each in nests(s.nest)], s.target, strict_fp
            )
        else:
            key = digest(program, Target(), bool(strict_fp))
        subject = s
        compiled = Compiled(lambda: subject, key, threads, bool(strict_fp))
        compiled.load_general_code()
        return compiled


@dataclass(frozen=True)
class _Variant:
    """The calls of a class of sizes whose arguments have these layouts, and otherwise the program's own."""

    sizes: SizeClass = field(default_factory=SizeClass)
    layouts: Layouts = ()


@dataclass(frozen=True)
class _Record:
    """What the disk cache has for a program: how to check and classify a call, and the code made so far."""

    contract: Contract
    classifier: Classifier
    convention: Convention | None  # without its signature
    codes: dict[_Variant, Code] = field(default_factory=dict)


class Compiled:
    """A program as machine code. Call it as the source is called."""

    def __init__(
        self,
        make_subject: Callable[[], Schedule | Program],
        key: str | None,
        threads: int | None,
        strict_fp: bool,
        signature: Signature | None = None,
    ) -> None:
        """`make_subject` is called only when something is needed that the disk cache lacks under `key`.

        With a `signature`, the native entries take only arguments of just its types.
        """
        self._make_subject = make_subject
        self._asked_threads = threads
        self._strict_fp = strict_fp
        self.threads = default_threads() if threads is None else int(threads)
        self._cores = max(self.threads, usable_cores())  # calls on fewer threads share the code
        self._key = key and f"{key} {self._cores}"
        self._subject: Schedule | Program | None = None
        self._schedules: dict[SizeClass, Schedule] = {}
        self._is_degraded = False
        self._takes_tensors = False  # until it has met one, other calls do not pay for looking
        self._fallback: Fallback | None = None
        self._variants: dict[_Variant, Executable] = {}
        self.entries: tuple[Callable[..., Any], ...] = ()
        stored = cache.load(self._key)
        self._is_stored = stored is not None
        self._record = stored if isinstance(stored, _Record) else self._new_record(signature is not None)
        self.contract, self.work = self._record.contract, self._record.classifier.work
        self.__name__ = self.contract.name
        self.convention = self._record.convention
        if signature is None:  # programs with different conventions can share their code
            self.convention = _program_of(self._source()).convention
        elif self.convention is not None:
            self.convention = replace(self.convention, signature=signature)
        types = signature.types if signature else {}
        self.leaf_types = self.convention.leaf_types(types) if self.convention else types
        self._positions = _positions(self.contract, self.convention)
        self._takes_out = "out" not in self._positions.names and self.convention is None

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        is_plain = not keywords and len(args) == self._positions.plain_count
        arranged = args if is_plain else self._arranged(args, keywords)
        if arranged is not None:
            for entry in self.entries:
                result = entry(*arranged)
                if result is not NotImplemented:
                    return result
        values = self.bind(args, keywords)
        executable, call = self.prepare(values)
        return nested(self.convention, executable.run(call), values)

    def bind(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        return bind_names(self.contract, args, keywords, self.convention)

    def workspace_bytes(self, /, *args: Any, **keywords: Any) -> int:
        """The scratch memory that such a call needs, registers not counted. Nothing is run."""
        executable, call = self.prepare(self.bind(args, keywords))
        return executable.workspace_bytes(call)

    @property
    def schedule(self) -> Schedule:
        """The schedule of the general code, which is right at any sizes."""
        return self._schedule(SizeClass())

    def schedule_for(self, /, *args: Any, **keywords: Any) -> Schedule:
        """The schedule that such a call follows. Its program has that call's short extents compiled in."""
        call = Call(self.contract, flattened(self.convention, self.bind(args, keywords)))
        return self._schedule(self._variant_for(call).sizes if call.meets_assumptions() else SizeClass())

    def __repr__(self) -> str:
        return f"<compiled {self.__name__}({', '.join(self._positions.names)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        subject = self._source()
        if isinstance(subject, Schedule) and subject.target == Target():
            steps = subject.program, subject.script, subject.intrinsics
            return _compile_here, (*steps, self._asked_threads, self._strict_fp)
        return compile, (subject, self._asked_threads, self._strict_fp)

    def _arranged(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...] | None:
        """The call as the native entry takes it."""
        if "out" not in keywords or not self._takes_out:
            return self._positions.arrange(args, keywords)
        out = keywords["out"]
        arranged: tuple[Any, ...] | None = args
        if len(keywords) > 1 or len(args) != self._positions.plain_count:
            arranged = self._positions.arrange(args, {k: v for k, v in keywords.items() if k != "out"})
        outputs = out if type(out) is tuple else (out,)
        return arranged + outputs if arranged is not None and outputs else None

    def prepare(self, values: Mapping[str, Any]) -> tuple[Executable, Call]:
        leaves = flattened(self.convention, values)
        call = Call(self.contract, leaves)
        if not self._takes_tensors and any(map(is_tensor, leaves.values())):
            with COMPILING:
                self._takes_tensors = True
                self._make_entries()
        if call.meets_assumptions():
            executable = self._executable(self._variant_for(call))
            ours, theirs = self.contract, executable.contract
            if theirs.frame != ours.frame or theirs.conditions.on_sizes != ours.conditions.on_sizes:
                call = Call(theirs, call.values)
            if call.meets_assumptions():
                return executable, call
        if self._fallback is None:
            with COMPILING:
                program = _program_of(self._source())
                self._fallback = self._fallback or Fallback(program, self._strict_fp, self.threads)
        return self._fallback.prepare(call.values)

    def _source(self) -> Schedule | Program:
        with COMPILING:
            if self._subject is None:
                self._subject = self._make_subject()
            return self._subject

    def load_general_code(self) -> None:
        self._executable(_Variant())

    def store(self) -> None:
        """Put on disk what a later process would otherwise have to parse or compile again."""
        if not self._is_stored and not self._is_degraded:
            with COMPILING:
                cache.store(self._key, self._record)
                self._is_stored = True

    def _new_record(self, follows_ranges: bool) -> _Record:
        subject = self._source()
        convention = _program_of(subject).convention
        convention = convention and replace(convention, signature=Signature())
        with compilation(), COMPILING:
            if isinstance(subject, Schedule):
                return _Record(Contract.of(subject.nest.program, subject.program), Classifier(), convention)
            with deep_recursion(subject.name, subject.location):
                classifier = Classifier.of(subject, self._strict_fp, follows_ranges)
                return _Record(Contract.of(subject, subject), classifier, convention)

    def _least_work(self) -> int:
        count = sum(bool(each.sizes.constants or each.sizes.ranges) for each in self._variants)
        return self._record.classifier.least_work(count, has_code=bool(self._variants))

    def _variant_for(self, call: Call) -> _Variant:
        if (facts := call.facts()) is None:
            return _Variant(layouts=call.other_layouts())
        least = self._least_work()
        loaded = [(variant, each.contract) for variant, each in self._variants.items()]
        stored = [(variant, code.contract) for variant, code in list(self._record.codes.items())]
        for variant, contract in loaded + stored:
            if not variant.layouts and contract.guard.admits(facts, least):
                return variant
        return _Variant(self._record.classifier.classify(facts, least))

    def _executable(self, variant: _Variant) -> Executable:
        if variant not in self._variants:
            with COMPILING:
                if variant not in self._variants:
                    self._add(variant)
        return self._variants[variant]

    def _add(self, variant: _Variant) -> None:
        try:
            executable = Executable(self._code(variant), self.threads)
        except Error:
            if variant.sizes == SizeClass():
                raise
            executable = self._executable(_Variant())
        # Where several admit a call, the one that knows most about it comes first.
        new = ((variant, executable),)  # a new shape is the likeliest to come again
        known = (*new, *self._variants.items()) if variant.sizes.is_exact else (*self._variants.items(), *new)
        self._variants = dict(sorted(known, key=lambda item: -len(item[1].contract.guard.needs)))
        self._make_entries()

    def _make_entries(self) -> None:
        entries = (each.entry(self._least_work()) for each in dict.fromkeys(self._variants.values()))
        native = tuple(filter(None, entries))
        if self._takes_tensors:
            native += (tensor_entry(self.contract, native),)
        names = [parameter.name for parameter in self.contract.parameters]
        self.entries = (adapted(self.convention, names, native),) if self.convention else native

    def _code(self, variant: _Variant) -> Code:
        codes = self._record.codes
        if variant not in codes:
            with compilation() as current:
                codes[variant] = self._generate(variant)
                # A stage may have fallen back only because the machine was busy, so such code is not cached.
                self._is_degraded |= bool(current.fallbacks)
            if len(codes) > _MOST_STORED:
                del codes[next(iter(codes))]
            self._is_stored = False
            self.store()
        return codes[variant]

    def _schedule(self, sizes: SizeClass) -> Schedule:
        with COMPILING:
            if sizes not in self._schedules:
                subject = self._source()
                if not isinstance(subject, Schedule):
                    with compilation(), deep_recursion(subject.name, subject.location):
                        with reading(subject.name, subject.location, len(subject.statements)):
                            program = sizes.program(subject, self._strict_fp)
                        options = Options(self._strict_fp, cores=self._cores, typical=sizes.typical)
                        subject = optimise(program, options)
                self._schedules[sizes] = subject
            return self._schedules[sizes]

    def _contract(self, variant: _Variant, schedule: Schedule, lowered: Program) -> Contract:
        source = self._source()
        if isinstance(source, Schedule):
            return Contract.of(lowered, source.program)
        guard = self._record.classifier.guard(variant.sizes, schedule.consulted)
        # Other layouts have only the general code.
        return Contract.of_variant(lowered, source, Guard() if variant.layouts else guard)

    def _generate(self, variant: _Variant) -> Code:
        schedule, layouts = self._schedule(variant.sizes), variant.layouts
        program, types = schedule.nest.program, dict(self.leaf_types)
        changed = {name: program.arrays[name].with_layout(axis) for name, axis in layouts}
        types |= {name: ArrayType(a.dtype, a.rank, a.unit_axis) for name, a in changed.items()}
        with compilation() as current, deep_recursion(program.name, program.location):
            while True:
                schedule, function = schedule.lowered(changed)
                self._schedules[variant.sizes] = schedule
                contract = self._contract(variant, schedule, function.program)
                count = statement_count(function.program)
                seconds = step_seconds(count) if schedule.steps else math.inf
                if schedule.simpler is not None:
                    seconds = max(current.spare_seconds(count), _LEAST_SECONDS)
                try:
                    return generate(function, schedule.target, contract, types, seconds)
                except OverBudget:
                    reason = f"the schedule of {program.name} makes too much code to compile in time"
                    if schedule.simpler is None:
                        raise ScheduleError(
                            f"{reason}; unroll less, or raise POLYOPT_COMPILE_SECONDS"
                        ) from None
                    current.settle(f"{reason}, so a simpler one is used", program.location)
                    schedule = schedule.simpler()


def _program_of(subject: Schedule | Program) -> Program:
    return subject.program if isinstance(subject, Schedule) else subject


def _positions(contract: Contract, convention: Convention | None) -> Positions:
    if convention is not None:
        own = convention.signature
        return Positions(list(own.types), own.positional, own.defaults)
    parameters = contract.parameters
    return Positions(
        [parameter.name for parameter in parameters],
        sum(not parameter.keyword_only for parameter in parameters),
        {parameter.name: parameter.default for parameter in parameters if parameter.default is not None},
    )


def _compile_here(
    program: Program, script: str, intrinsics: Mapping[str, object], threads: int | None, strict_fp: bool
) -> Compiled:
    """Replays, for this machine, a schedule that was made for the host that pickled it."""
    return compile(Schedule(program, strict_fp).apply(script, intrinsics), threads)
