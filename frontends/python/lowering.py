"""Lowers a function, for given types of arguments, to a Program.

The interpreter runs over the function repeatedly, until a pass adds nothing to the `Facts`. The result is an
optimistic program. Its fallback, the `general` program, is lowered only when a call breaks an assumption.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from polyopt.errors import SourceError
from polyopt.frontends.builder import Builder
from polyopt.frontends.flat_arrays import with_rows
from polyopt.frontends.inductions import Arithmetic, close_inductions
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.facts import Facts, Line
from polyopt.frontends.python.emit.lists import is_empty_list
from polyopt.frontends.python.emit.selections import compacted
from polyopt.frontends.python.fingerprints import Captured, captured_objects
from polyopt.frontends.python.inputs import Inputs
from polyopt.frontends.python.interpreter.constants import constant
from polyopt.frontends.python.interpreter.printing import Log, PrintingInterpreter
from polyopt.frontends.python.interpreter.results import Results
from polyopt.frontends.python.interpreter.statements import frame_for
from polyopt.frontends.python.interpreter.variables import Variables
from polyopt.frontends.python.passes.number_checks import with_checks
from polyopt.frontends.python.passes.phases import with_affine_phases
from polyopt.frontends.python.passes.rotations import with_exact_rotations
from polyopt.frontends.python.passes.scalar_parameters import with_scalar_parameters
from polyopt.frontends.python.passes.zero_points import with_small_zero_points
from polyopt.frontends.python.source.function import Source, signature_of, source_of
from polyopt.frontends.python.values.optionals import settled
from polyopt.frontends.python.values.python_numbers import all_marked
from polyopt.frontends.python.values.tensors import Value
from polyopt.frontends.python.values.unions import without_needless_ties
from polyopt.model.budgets.work import reading
from polyopt.model.convention import Form, Literal, Packed
from polyopt.model.expr import rewrite
from polyopt.model.program import Program
from polyopt.model.signature import ArgumentType, ArrayType

_MAX_PASSES = 64
_CAREFUL_PASSES = 4  # after these, costly values are materialised all at once


def parse(function: Any, types: Mapping[str, ArgumentType]) -> Program:
    """The Program that a function is for these types. A parameter that has no type keeps its default."""
    return _lower(function, dict(types), general=False)


def _lower(
    function: Any,
    types: Mapping[str, ArgumentType],
    general: bool,
    lines: Sequence[Line] = (),
    is_stepwise: bool = False,
) -> Program:
    source = source_of(function)
    with reading(source.function.__name__, source.location(source.definition)):
        facts = Facts(lines=dict.fromkeys(lines, True), is_stepwise=is_stepwise)
        program = _fixed_point(function, source, types, general, facts)
        if general or not (facts.tagged and facts.has_typed_sums):
            return program
        # A sum is a Python number after its loop only if that is empty, which the fallback can see to.
        fewer = Facts(lines=dict.fromkeys(lines, True), is_stepwise=is_stepwise, assumes_items=True)
        with suppress(SourceError):
            plainer = _fixed_point(function, source, types, general, fewer)
            return plainer if len(fewer.tagged) < len(facts.tagged) else program
        return program


def _fixed_point(
    function: Any, source: Source, types: Mapping[str, ArgumentType], general: bool, facts: Facts
) -> Program:
    location = source.location(source.definition)
    refusal = SourceError("the types of the variables do not settle: give each a NumPy type", location)
    captured = captured_objects(function)
    for number in range(_MAX_PASSES):
        facts.changed = False
        attempt = _Pass(source, types, captured, facts, general)
        try:
            result = attempt.run()
            attempt.out.materialise_costly_values(all_at_once=number >= _CAREFUL_PASSES)
            results = None if facts.changed else attempt.results(result)
            if results is not None and not facts.changed:
                is_closed = not (general or facts.is_stepwise) and close_inductions(
                    attempt.builder, Arithmetic(all_marked)
                )
                program, limits_sizes = with_checks(attempt.finish(results, result), general, is_closed)
                if general:
                    return program
                leaves = attempt.inputs.leaf_types
                linear = [
                    name for name, kind in leaves.items() if isinstance(kind, ArrayType) and kind.is_linear
                ]
                program = with_exact_rotations(with_affine_phases(program))
                if is_closed or facts.has_early_steps:
                    program = replace(
                        program, stepwise=cache(partial(_lower, function, types, False, is_stepwise=True))
                    )
                optimistic = with_rows(program, linear, is_closed)
                assumes = is_closed or limits_sizes or program.conditions or attempt.out.assumed_no_overlap
                if optimistic is program and not assumes:
                    return program
                return replace(
                    optimistic, fallback=partial(_lower, function, types, True, tuple(facts.lines))
                )
        except SourceError as error:
            if not facts.changed:  # otherwise it may come of what this pass did not know
                raise error.placed(attempt.out.location) from None
            if number >= _MAX_PASSES - 2:  # an error that cuts passes short can keep them from settling
                refusal = error.placed(attempt.out.location)
        except RecursionError:
            raise SourceError("the code is nested too deeply", attempt.out.location) from None
    raise refusal


class _Pass:
    """One run of the interpreter over the function."""

    def __init__(
        self,
        source: Source,
        types: Mapping[str, ArgumentType],
        captured: Sequence[Captured],
        facts: Facts,
        general: bool,
    ) -> None:
        self.source, self.types = source, types
        self.signature = signature_of(source.function)
        self.frame = frame_for(source, source.definition, (), None)
        self.builder = Builder(wraps_negative=True, reserved=self.frame.local_names)
        self.out = Emitter(self.builder, facts, general)
        self.out.location = source.location(source.definition)
        self.variables = Variables(self.out)
        self.inputs = Inputs(self.out, self.variables.extent, types, captured)
        self._form: Form | None = None

    def run(self) -> Value:
        interpreter = PrintingInterpreter(self.variables, self.frame)
        interpreter.inputs = self.inputs
        loops = [node.target for node in ast.walk(self.source.definition) if isinstance(node, ast.For)]
        for name in (*self.types, *(target.id for target in loops if isinstance(target, ast.Name))):
            self.builder.reserve(name)
        arguments = {name: self._argument(p) for name, p in self.signature.parameters.items()}
        self.inputs.declare_tables()
        self.inputs.prepare_generators()
        self.variables.clear_unset()
        self._log = interpreter.log = Log(self.out)
        try:
            definition = self.out.facts.looped.get(self.source.definition, self.source.definition)
            if definition is not self.source.definition:
                self.frame.local_names |= frame_for(self.source, definition, (), None).local_names
            return settled(interpreter.run(definition, arguments))
        finally:
            self.out.facts.settle_kinds(self.variables.assigned, self.variables.accuracy)

    def results(self, returned: Value) -> Results:
        self.variables.definite.settle()
        leaves: list[Value] = []
        returned = compacted(self.out, returned)
        form = self.inputs.with_seeds(self.inputs.form(returned, leaves), leaves)
        form = self._log.with_lines(form, leaves)
        if form in (Literal(None), 0, Packed(tuple(range(len(leaves))))):
            return Results(self.variables, returned)
        self._form = form
        return Results(self.variables, tuple(leaves))

    def _argument(self, parameter: inspect.Parameter) -> Value:
        name, kind = parameter.name, self.types.get(parameter.name)
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise SourceError(f"a kernel cannot have the parameter {parameter}: name each one")
        if kind is None:
            if parameter.default is parameter.empty:
                raise SourceError(f"the type of the parameter {name} is not known")
            return constant(parameter.default, name)
        return self.inputs.argument(name)

    def finish(self, results: Results, returned: Value) -> Program:
        self.variables.arrays.copies.check(results.visible)
        definition = self.source.definition
        program = self.builder.build(
            definition.name if isinstance(definition, ast.FunctionDef) else "kernel",
            (),
            results=results.names,
            returns_tuple=self._form is not None
            or (isinstance(returned, tuple) and not is_empty_list(returned)),
            alternatives=results.alternatives,
            lists=results.lists,
            reference=self.source.function,
            location=self.source.location(definition),
        )
        plain = partial(rewrite, rule=partial(without_needless_ties, self.inputs.leaf_types.keys()))
        program = replace(program, statements=tuple(s.rewritten(plain) for s in program.statements))
        program = self.inputs.finished(program, self.signature, self._form)
        if not self.out.general:
            program = with_small_zero_points(program, self.inputs.leaf_types.keys())
        return with_scalar_parameters(program, self.inputs.leaf_types)
