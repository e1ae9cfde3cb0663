"""What a rewritten region assumes about macros and types, which a compiler's flags could change.

These assumptions are tested where the region stands. The tests also cover an inlined function, but only if no
macro that it uses changes between its definition and the region.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from pycparser import c_ast

from polyopt.frontends.c import complex_numbers, library
from polyopt.frontends.c.layouts import declaration_of
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.preprocessor.macros import Macro, expansion
from polyopt.frontends.c.preprocessor.source import MacroSpan, Source
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.regions import token_span
from polyopt.frontends.c.symbols import CType, Kind, Node, descendants
from polyopt.frontends.c.values import Value
from polyopt.model.dtypes import DType

_SYSTEM_MACROS = frozenset(
    {"assert", "bool", *complex_numbers.MACROS, *library.FLOAT_TESTS, *library.CONSTANTS}
)
_JUMPS = ("while", "do", "break", "goto", "switch", "case", "default")
_NOT_MACROS = frozenset({"for", "if", "else", "continue", "return", "sizeof", "void", "defined", *_JUMPS})


@dataclass
class MacroAssumptions:
    macros: frozenset[str]  # all that are defined
    expansions: dict[str, str] = field(default_factory=dict)  # a use of each macro, and what it became
    conditions: list[str] = field(default_factory=list)  # for `#if`, each within those before it
    plain_names: list[str] = field(default_factory=list)  # which must not become macros
    constants: dict[str, Value] = field(default_factory=dict)  # of the system's headers
    types: dict[str, CType] = field(default_factory=dict)
    integers: set[str] = field(default_factory=set)  # names whose type `tests` cover, since it may vary
    tests: list[str] = field(default_factory=list)  # in C, of what the file does not declare
    untestable: str = ""  # a macro that matters and cannot be tested there


def macro_assumptions(context: RegionContext, start: int, end: int) -> MacroAssumptions:
    """`start` and `end` are the offsets of the region's text."""
    unit, source = context.unit, context.unit.source
    span = token_span(unit, context.region)
    spans = [span, *(unit.definitions[callee.decl.name] for callee in context.callees)]
    macros, now = source.macros_before(span.start), source.time_of(span.start)
    flagged = {change.name for change in source.changes if change.is_conditional}
    found = MacroAssumptions(frozenset(macros))
    structs = [declaration_of(unit, each) for each in context.structs if each.definition]

    def matters(stretch: MacroSpan) -> bool:
        is_inside = stretch.place.source == source.path and start <= stretch.place.start < end
        # The region is compiled under the conditionals round it, tests and all.
        encloses = stretch.start < span.start and span.stop < stretch.stop
        is_in_struct = any(each.start < stretch.start and stretch.stop < each.stop for each in structs)
        return is_inside or is_in_struct or (not encloses and any(map(stretch.meets, spans)))

    used: set[str] = set()
    for use in filter(matters, source.uses):
        changed = use.names & _changed_between(source, use.time, now)
        used |= use.names - changed
        found.untestable = min(changed & flagged, default=found.untestable)
    for group in filter(matters, source.conditionals):
        if group.code and not group.is_guard:
            found.conditions += group.tests
            found.untestable = min(
                group.names & _changed_between(source, group.time, now), default=found.untestable
            )
    # An open size stays a name in the other macros, unless a function that the region calls has its value.
    closed = {
        name: macro for name, macro in macros.items() if name in used or name not in source.assumed.values
    }
    for name in sorted(used & macros.keys()):
        if macros[name].body is not None:
            found.expansions[_sample_use(macros[name])] = expansion(_sample_use(macros[name]), closed)

    tokens = [unit.tokens[n] for each in spans for n in each]
    words = {token.value for token in tokens if token.kind == "name"}
    code = [*context.region.statements, *context.callees]
    free = {
        node.name
        for node in descendants(*code)
        if isinstance(node, c_ast.ID) and node not in unit.symbols.variables
    }
    found.constants = {
        name: library.constants(source.char)[name] for name in sorted(free & library.CONSTANTS)
    }
    system = (free - unit.definitions.keys() | {"bool"}) & _SYSTEM_MACROS
    found.untestable = min(words & system & flagged - library.CONSTANTS - {"bool"}, default=found.untestable)
    found.plain_names = sorted((words | {"float", "double"}) - macros.keys() - system - _NOT_MACROS)
    found.conditions += [
        f"defined({name})" for name in sorted(free & macros.keys()) if name in library.GENERIC
    ]
    _add_assumed(found, context, words)
    if "assert" in free:
        found.conditions.append(f"{'!' * ('NDEBUG' not in macros)}defined(NDEBUG)")

    found.types = unit.symbols.typedefs_in(*code)
    if "char" in words or any(token.kind == "character" for token in tokens):
        found.types["char"] = CType(source.char)
    if "long" in words:
        found.types["long"] = CType(DType.INT64)
    return found


def _add_assumed(found: MacroAssumptions, context: RegionContext, words: set[str]) -> None:
    """A scalar that may be a macro must be one operand, and must keep its value while the region runs."""
    assumed = context.unit.source.assumed
    values = {name: text for name, text in assumed.values.items() if name in words}
    found.plain_names = [name for name in found.plain_names if name not in values]
    found.macros |= values.keys()
    found.integers = assumed.wide & words
    stores = (target_of(node) for node in descendants(*context.region.statements, *context.callees))
    bases = context.flow.mentioned(
        *(_base(node) for node in stores if node and not isinstance(node, c_ast.ID))
    )
    stores_integers = any(each.type.dtype is None or each.type.dtype.is_integer for each in bases)
    stores_integers |= any(name.removeprefix("__builtin_") in library.PROCEDURES for name in words)
    changed = {each.name for each in context.flow.written(*context.callees)}
    out_of_reach = _names_of_locals(context)
    for name, text in values.items():
        # On its own, the builtin also holds for a variable whose first value the optimiser knows.
        is_constant = f"__builtin_choose_expr(__builtin_constant_p({name}), 1, 0)"
        is_variable = (
            text.isidentifier()
            and text not in changed
            and (name in out_of_reach or not stores_integers)
            and assumed.types.get(name) != "double"
        )
        if is_variable:
            is_constant = f'({is_constant} || !__builtin_strcmp(po_expanded({name}), "{text}"))'
        found.tests += [f"sizeof((char){name}) == 1", is_constant]
        if name in assumed.wide:
            found.tests.append(f"_Generic({name}, int: 1, long: 1, long long: 1, default: 0)")
    for name, rank in assumed.arrays.items():
        rows = (name + "[0]" * axis for axis in range(1, rank) if name in words)
        found.tests += (
            f"!__builtin_types_compatible_p(__typeof__({row}), __typeof__(&{row}[0]))" for row in rows
        )


def _names_of_locals(context: RegionContext) -> set[str]:
    """The open sizes that stand for a local variable to which nothing points."""
    flow, variables = context.flow, context.unit.symbols.variables
    escaped = flow.escaped(context.region.function)
    return {
        each.name
        for each in flow.mentioned(*context.region.statements)
        if (meant := variables.get(each.initialiser)) and meant.kind is not Kind.STATIC
        if meant not in escaped
    }


def _base(node: Node) -> Node:
    while isinstance(node, c_ast.ArrayRef):
        node = node.name
    return node


def _changed_between(source: Source, one: int, other: int) -> set[str]:
    return {change.name for change in source.changes[min(one, other) : max(one, other)]}


def _sample_use(macro: Macro) -> str:
    """Whatever is pasted to a number is still a token. These are unlike any that a body would hold."""
    if macro.parameters is None:
        return macro.name
    return f"{macro.name}({', '.join(str(90701 + n) for n in range(len(macro.parameters)))})"
