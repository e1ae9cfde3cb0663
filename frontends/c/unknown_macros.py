"""Refuses a region whose meaning depends on a macro that the preprocessor could only guess at."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from pycparser import c_ast

from polyopt.frontends.c import library
from polyopt.frontends.c.preprocessor.source import MacroSpan
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.regions import first_token, token_span
from polyopt.frontends.c.symbols import Kind, Node, descendants
from polyopt.frontends.c.unit import Unit


def reject_doubts(context: RegionContext) -> None:
    unit, source = context.unit, context.unit.source
    conditionals = [each for each in source.conditionals if each.doubt and each.code]
    # An empty macro does matter if it has the name of a function.
    hiding = {name: doubt for name, doubt in source.hints.items() if name in unit.definitions}
    if not (conditionals or hiding or any(use.doubt for use in source.uses)):
        return
    spans = _spans_read(context)
    doubts = chain(
        (each.doubt for each in conditionals if any(map(each.meets, spans))),
        (use.doubt for use in source.uses if use.doubt and any(_is_read(unit, use, span) for span in spans)),
        (each.doubt for each in _changing_variables(context, conditionals)),
        (hiding.get(unit.tokens[n].value) for span in spans for n in span),
        (hiding.get(name) for use in source.uses for name in use.names if any(map(use.meets, spans))),
    )
    if doubt := next(filter(None, doubts), None):
        raise source.error(doubt.reason, doubt.place)


def _is_read(unit: Unit, use: MacroSpan, span: range) -> bool:
    """Whether the use affects the span. `WIDTH` in `__attribute__((aligned(WIDTH)))` does not."""
    return use.meets(span) and not all(unit.is_ignored(n, span) for n in range(use.start - 1, use.stop + 1))


def names_read(words: list[str]) -> set[str]:
    """The names in some code, except those whose first use initialises a loop counter."""
    text = " ".join(words)
    pattern = r"\bfor \( (?:\w+ )*(\w+) = "
    counters = {found[1]: found.start(1) for found in reversed(list(re.finditer(pattern, text)))}
    first_uses = {found[0]: found.start() for found in reversed(list(re.finditer(r"\w+", text)))}
    return {name for name, position in first_uses.items() if counters.get(name) != position}


def _spans_read(context: RegionContext) -> list[range]:
    """The region, its function's head, and whatever declares or defines a name that those use."""
    unit, region = context.unit, context.region
    span, function = token_span(unit, region), unit.definitions[region.function.decl.name]
    body = next(n for n in function if unit.tokens[n].value == "{")
    declarations = {name: list(spans) for name, spans in unit.declarations.items()}
    for node in descendants(region.function.body):
        if isinstance(node, c_ast.Decl | c_ast.Typedef | c_ast.Enumerator | c_ast.Enum):
            declarations.setdefault(node.name, []).append(_local_declaration(unit, node))
    for variable, value in context.definitions.items():
        declarations[variable.name].append(_statement(unit, value))
    for callee in context.callees:
        declarations.setdefault(callee.decl.name, []).append(unit.definitions[callee.decl.name])
    spans = [range(span.start - 1, span.stop + 1), range(function.start, body + 1)]
    spans += [_statement(unit, context.returned)] if context.returned else []
    seen = set(spans)
    for each in spans:  # which grows
        found = {span for n in each for span in declarations.pop(unit.tokens[n].value, ())} - seen
        spans += found
        seen |= found
    return spans


def _statement(unit: Unit, node: Node) -> range:
    start = stop = first_token(unit, node)
    while stop < len(unit.tokens) - 1 and unit.tokens[stop].value != ";":
        stop += 1
    return range(start, stop + 1)


def _local_declaration(unit: Unit, node: Node) -> range:
    """Without the initialiser of a pointer or of a scalar that is not constant, which is not read here."""
    span, variable = _statement(unit, node), unit.symbols.variables.get(node)
    if variable is None or variable.is_constant or not (variable.is_scalar or variable.type.pointers[0]):
        return span
    signs = (n for n in range(unit.position(node), span.stop) if unit.tokens[n].value == "=")
    return range(span.start, next(signs, span.stop))


def _changing_variables(context: RegionContext, conditionals: list[MacroSpan]) -> Iterator[MacroSpan]:
    """The conditionals that may declare one of the region's names, or change its inputs or outputs."""
    unit, region, flow = context.unit, context.region, context.flow
    code = [*region.statements, *filter(None, [context.returned])]
    variables = flow.mentioned(*code)
    computed = flow.mentioned(*(value for each, value in context.definitions.items() if each in variables))
    own = {each.name for each in variables if each.kind is Kind.LOCAL and not any(each.type.pointers)}
    before = own | {each.name for each in computed}
    after = {each.name for each in context.written if each.kind is not Kind.STATIC}
    after |= own & {each.name for each in variables if not each.is_scalar}
    after |= {"return"} if context.returned else set()
    names = (node for node in descendants(*code, *context.callees) if isinstance(node, c_ast.ID))
    undeclared = {node.name for node in names if node not in unit.symbols.variables}
    undeclared -= {*unit.definitions, *library.FUNCTIONS, *library.CONSTANTS, "assert"}
    span, function = token_span(unit, region), unit.definitions[region.function.decl.name]
    for each in conditionals:
        inside = before | after if context.repeats else before if each.start < span.start else after
        if names_read(each.code) & (undeclared | inside if each.meets(function) else undeclared):
            yield each
