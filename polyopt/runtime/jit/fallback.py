"""The calls that optimised code cannot take: they are refused, or run in source order with every check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from polyopt.model.analysis import bounds
from polyopt.model.budgets.compilation import compilation
from polyopt.model.budgets.work import allowance, deep_recursion, reading
from polyopt.model.linear import evaluate
from polyopt.model.program import Program
from polyopt.runtime.cache import cached
from polyopt.runtime.call.binder import Call
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.faults import OutOfBounds, located
from polyopt.runtime.call.sizes import describe
from polyopt.runtime.digest import digest
from polyopt.runtime.jit.executable import Code, Executable, generate
from polyopt.target import Target


class Fallback:
    """The source-order form of a program. It is compiled when a call first needs it."""

    def __init__(self, program: Program, strict_fp: bool, threads: int) -> None:
        self._program = program.fallback() if program.fallback else program
        self._strict_fp = strict_fp
        self._threads = threads
        self._contract = Contract.of(self._program)
        self._steering = sorted(bounds.steering_sizes(self._program).intersection(self._program.sizes))
        with reading(program.name, program.location, len(program.statements)):
            self._overruns = bounds.overruns(self._program)
        self._checked = lru_cache(maxsize=64)(self._check_bounds)
        self._executable = lru_cache(maxsize=8)(self._load)

    def prepare(self, values: Mapping[str, Any]) -> tuple[Executable, Call]:
        """The code for a call. Raises if the call is sure to leave an array."""
        call = Call(self._contract, values)
        return self._executable(self._checked(tuple(call.sizes.items()))), call

    def _check_bounds(self, items: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
        """Returns the sizes that are too large to be variables."""
        program, sizes = self._program, dict(items)
        with reading(program.name, program.location):
            for overrun in *self._overruns, *bounds.overruns(bounds.with_affine_subscripts(program, sizes)):
                if evaluate(overrun.happens, sizes):
                    raise self._refusal(overrun, sizes)
            huge = (name for name in self._steering if abs(sizes[name]) > bounds.LARGEST_VARIABLE_SIZE)
            return tuple((name, sizes[name]) for name in huge)

    def _refusal(self, overrun: bounds.Overrun, sizes: Mapping[str, int]) -> OutOfBounds:
        from polyopt.codegen.python import expression_text

        array, reference = self._program.arrays[overrun.access.array], overrun.access.reference
        assert reference is not None
        extent = evaluate(array.shape[overrun.axis], sizes)
        message = (
            f"{expression_text(reference)} is out of bounds: it reaches index "
            f"{overrun.subscript_at(sizes, extent)} on axis {overrun.axis} of {array.name}, which has size "
            f"{extent}{describe(sizes, overrun.happens.variables)}"
        )
        return OutOfBounds(located(message, overrun.statement.location))

    def _load(self, huge: tuple[tuple[str, int], ...]) -> Executable:
        from polyopt.codegen.lower import plain_ir

        def build() -> Code:
            program = bounds.with_bounds_checks(self._program, dict(huge))
            count = len(program.statements)
            with reading(program.name, program.location, count, allowance(count)):
                function = replace(plain_ir(program, program.order, self._strict_fp), may_overlap=True)
            return generate(function, Target(), self._contract, types=None)

        with compilation() as current, deep_recursion(self._program.name, self._program.location):
            key = digest("fallback", self._program, huge, self._strict_fp, Target())
            return Executable(cached(key, build, lambda: not current.fallbacks), self._threads)
