"""Gathers the definitions behind some outputs into a Program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from polyopt import limits
from polyopt.errors import SourceError
from polyopt.frontends.builder import Builder
from polyopt.frontends.compute.nests import NestWriter, StatementFields
from polyopt.frontends.compute.nodes import Axis, Definition, Read, Source, walk_deep
from polyopt.frontends.compute.places import here, mistake
from polyopt.frontends.compute.reference import Reference, fixing_extents
from polyopt.frontends.compute.tensors import DefaultName, Tensor
from polyopt.frontends.compute.values import Value, checked_name, describe, parts, typed
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import reading
from polyopt.model.expr import ZERO, Expr, Var, op
from polyopt.model.program import Array, Parameter, Program, Role

DEFAULT_NAME = "compute"


@locked
def program(inputs: Any, outputs: Any, name: str = DEFAULT_NAME) -> Program:
    """The Program that takes `inputs` (placeholders, scalars and sizes) and returns `outputs`.

    A size that is neither listed nor fixed by the shape of an input becomes a keyword argument.
    """
    with reading(name, None):
        return _assembled(inputs, outputs, name)


def _assembled(inputs: Any, outputs: Any, name: str) -> Program:
    arguments, results = _inputs(inputs), _outputs(outputs)
    given = [source for source in arguments if isinstance(source, Source)]
    computed = _computed(given, results)
    definitions = list({source.definition: source for source in computed}.values())
    if len(definitions) > limits.MAX_STATEMENTS:
        raise SourceError(
            f"there are more than {limits.MAX_STATEMENTS} statements",
            definitions[limits.MAX_STATEMENTS].location,
        )
    builder = Builder()
    for size in _sizes(arguments, computed):
        builder.size(size)
    fixed = {size for size, *_ in fixing_extents(arguments)} | {*arguments}
    keywords = [Parameter(size, keyword_only=True) for size in builder.sizes if size not in fixed]
    arrays: dict[Source, Array] = {}
    # Where names collide, one that the user chose is kept before one that we did.
    for source in sorted(
        dict.fromkeys([*given, *results, *computed]), key=lambda s: type(s.name) is DefaultName
    ):
        arrays[source] = _declare(builder, source, is_result=source in results)
    fields = _write(builder, arrays, computed)
    parameters = [Parameter(each if isinstance(each, str) else arrays[each].name) for each in arguments]
    built = builder.build(
        checked_name(name),
        parameters + keywords,
        results=tuple(arrays[source].name for source in results),
        returns_tuple=len(results) > 1,
        requirements=tuple({each.condition: each for each in reversed(builder.requirements)}.values())[::-1],
        declares_scalar_types=True,
        names_results=True,
        is_anonymous=name == DEFAULT_NAME,
        reference=Reference(
            computed, {p.name: each for p, each in zip(parameters, arguments, strict=True)}, results
        ),
        location=here(),
    )
    statements = (replace(statement, **vars(fields[statement.name])) for statement in built.statements)
    return replace(built, statements=tuple(statements))


def _inputs(inputs: Any) -> list[Source | str]:
    found: list[Source | str] = []
    for each in parts(inputs):
        if isinstance(each, Value) and type(size := typed(each).expr) is Var:
            found.append(size.name)
        elif not isinstance(each, Tensor):
            raise mistake(f"an input must be a placeholder, a scalar or a size, not {describe(each)}")
        elif each.source.definition is not None:
            raise mistake(f"{each.name} is computed, so it cannot be an input")
        else:
            found.append(each.source)
        if found[-1] in found[:-1]:
            raise mistake(f"the input {each.name if isinstance(each, Tensor) else each} is listed twice")
    return found


def _outputs(outputs: Any) -> list[Source]:
    found: list[Source] = []
    for each in parts(outputs):
        if not isinstance(each, Tensor):
            raise mistake(f"an output must be a tensor made by po.compute or po.ops, not {describe(each)}")
        if each.source.definition is None:
            raise mistake(f"{each.name} is an input, so it cannot be an output; copy it with po.compute")
        if each.source in found:
            raise mistake(f"the output {each.name} is listed twice")
        found.append(each.source)
    if not found:
        raise mistake("a program needs at least one output")
    return found


def _computed(inputs: Sequence[Source], outputs: Sequence[Source]) -> list[Source]:
    """The tensors that the outputs depend on, in the order in which they were defined."""
    place: dict[Source, tuple[int, int]] = {}
    pending = list(outputs)
    while pending:
        source = pending.pop()
        if source.definition is None or source in place:
            continue
        place[source] = source.definition.serial, source.position
        for node in walk_deep(source.definition.values[source.position]):
            if isinstance(node, Read):
                if node.source.definition is None and node.source not in inputs:
                    reason = (
                        f"{source.name} reads {node.source.name}, which is not among the program's inputs"
                    )
                    raise SourceError(f"{reason}; list it in po.program([...], ...)", node.location)
                pending.append(node.source)
    return sorted(place, key=place.__getitem__)


def _sizes(arguments: Sequence[Source | str], computed: Sequence[Source]) -> list[str]:
    roots: list[Expr] = []
    for each in (*arguments, *computed):
        roots += [Var(each)] if isinstance(each, str) else each.shape
        if isinstance(each, Source) and each.definition is not None:
            roots.append(each.definition.values[each.position])
            roots += (requirement.condition for requirement in each.definition.requirements)
    return [node.name for node in walk_deep(*roots) if isinstance(node, Var) and not isinstance(node, Axis)]


def _declare(builder: Builder, source: Source, is_result: bool) -> Array:
    shape = tuple(builder.affine(extent, source.location) or extent for extent in source.shape)
    if source.definition is None:
        role = Role.SCALAR if source.by_value else Role.ARGUMENT
    else:
        role = Role.OUTPUT if is_result else Role.TEMPORARY
    array = builder.declare(Array(builder.fresh(str(source.name)), source.dtype, shape, role))
    if source.definition is not None:
        for axis, extent in enumerate(shape):
            if not builder.holds(valid := op("ge", extent, ZERO)):
                builder.require(
                    valid, f"axis {axis} of {array.name} would have a negative extent", source.location
                )
    return array


def _write(
    builder: Builder, arrays: dict[Source, Array], computed: Sequence[Source]
) -> dict[str, StatementFields]:
    wanted: dict[Definition, dict[int, Array]] = defaultdict(dict)
    for source in computed:
        assert source.definition is not None
        wanted[source.definition][source.position] = arrays[source]
    fields: dict[str, StatementFields] = {}
    for definition, outputs in wanted.items():
        for each in definition.requirements:
            builder.require(each.condition, each.message, each.location)
        fields |= NestWriter(builder, arrays, definition, outputs).write()
    return fields
