"""Supplies what a file leaves out: a function round a bare region, and the declarations that a region lacks.

They go in as tokens, so the rest of the front end reads ordinary C. Code that is embedded tests them all.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from pycparser import c_ast

from polyopt.frontends.c import Assume, calls, library
from polyopt.frontends.c.liveness import contains, target_of
from polyopt.frontends.c.preprocessor.lexer import Token, tokens_of
from polyopt.frontends.c.preprocessor.macros import expansion
from polyopt.frontends.c.preprocessor.source import Pragma, Source
from polyopt.frontends.c.regions import Region, marked_regions, token_span
from polyopt.frontends.c.symbols import Node, descendants
from polyopt.frontends.c.syntax import KEYWORDS, Syntax
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.usage import Usage, undeclared
from polyopt.model.dtypes import DType
from polyopt.model.program import fresh_name

# Pluto's users call these in bounds, and its output defines them.
BOUND_MACROS = {
    "min(x, y)": "((x) < (y) ? (x) : (y))",
    "max(x, y)": "((x) > (y) ? (x) : (y))",
    "floord(n, d)": "((n) < 0 ? -((-(n) + (d) - 1) / (d)) : (n) / (d))",
    "ceild(n, d)": "((n) < 0 ? -(-(n) / (d)) : ((n) + (d) - 1) / (d))",
}
LONGEST_CONSTANT = 33  # a macro with a larger value is no better as a constant than as a size


def completed(preprocess: Callable[[Mapping[str, str], Collection[str]], Source], level: Assume) -> Unit:
    """`preprocess` takes further macros, and the names of those that regions are not to expand."""
    unit, is_bare = _enclosed(preprocess({}, ()))
    if not is_bare and (level is Assume.BARE or not any(map(unit.marker, range(len(unit.tokens))))):
        return unit
    macros = _bound_macros(unit) if is_bare or level is Assume.SIZES else {}
    if macros:
        unit, _ = _enclosed(preprocess(macros, ()))
    sizes = _open_sizes(unit) if level is Assume.SIZES else {}
    if sizes:
        unit, _ = _enclosed(preprocess(macros, sizes))
    unit.source.assumed.macros = macros
    return _declared(unit, sizes, level in (Assume.EMBEDDED, Assume.SIZES))


def _tokens(text: str, source: Source, start: int) -> list[Token]:
    return [Token(each.kind, each.value, source.path, start) for each in tokens_of(text)]


def _enclosed(source: Source) -> tuple[Unit, bool]:
    """Statements at file scope get a function, and markers if they have none."""
    syntax = Syntax(source)
    spans = dict(syntax.top_level())
    start = next((n for span in spans if (n := _first_statement(syntax, span)) is not None), None)
    if start is None or _has_own_regions(syntax, spans):
        return Unit(source), False
    tokens = source.tokens
    markers = [n for n in range(start, len(tokens)) if syntax.marker(n)]
    ends = map(syntax.after, syntax.level(start, len(tokens)))
    stop = next(end for end in ends if end > markers[-1]) if markers else len(tokens)
    stem = re.sub(r"\W|^(?=\d)", "_", os.path.basename(source.path).removesuffix(".c"), flags=re.ASCII)
    name = fresh_name(stem or "region", {*KEYWORDS, *library.FUNCTIONS, *(each.value for each in tokens)})
    before = tokens[start].start - (not markers)
    after = tokens[stop - 1].start if markers else len(source.texts[source.path])
    head, tail = _tokens(f"void {name}(void) {{", source, before), _tokens("}", source, after)
    for place, added, word in () if markers else ((len(head), head, "scop"), (0, tail, "endscop")):
        added.insert(place, sign := Token("other", "#", source.path, added[0].start))
        source.pragmas[sign] = Pragma((word,), None)
    source.insert(stop, tail)
    source.insert(start, head)
    source.assumed.is_bare = True
    return Unit(source), True


def _has_own_regions(syntax: Syntax, spans: Mapping[range, str | None]) -> bool:
    """Then what looks like statements at file scope is more likely the work of unknown macros."""
    outer = list(syntax.level(0, len(syntax.tokens)))
    inner = (
        n for span, name in spans.items() if name and syntax.value(span[0]) not in ("for", "if") for n in span
    )
    return not any(map(syntax.marker, outer)) and any(
        syntax.marker(n) or syntax.value(n) == "for" for n in inner
    )


def _first_statement(syntax: Syntax, span: range) -> int | None:
    """From where the span is code that belongs in a function, if it is."""
    level = list(syntax.level(span.start, span.stop))
    first = next(
        (n for n in level if syntax.tokens[n] not in syntax.source.pragmas or syntax.marker(n)), span.stop
    )
    is_assignment = syntax.is_name(first) and syntax.value(first + 1) in ("=", "+=", "-=", "*=", "[")
    is_code = any(syntax.marker(n) or syntax.value(n) in ("for", "while", "if") for n in level)
    if is_assignment and not is_code:  # or else an old-style declaration of an int
        rest = list(syntax.level(first, len(syntax.tokens)))
        is_code = any(syntax.value(n) == "for" for n in rest) and not any(map(syntax.marker, rest))
    return next(filter(syntax.marker, level), first) if is_code else None


def _bound_macros(unit: Unit) -> dict[str, str]:
    statements = (node for region in marked_regions(unit) for node in region.statements)
    called = {
        getattr(node.name, "name", "")
        for node in descendants(*statements)
        if isinstance(node, c_ast.FuncCall)
    }
    called -= {*unit.definitions, *unit.declarations}
    return {head: body for head, body in BOUND_MACROS.items() if head.partition("(")[0] in called}


def _open_sizes(unit: Unit) -> dict[str, str]:
    """The regions' macros that stand for a large integer or an integer variable, with what they give."""
    source, found, closed = unit.source, dict[str, str](), set[str]()
    for region in marked_regions(unit):
        span = token_span(unit, region)
        macros, fixed = (
            source.macros_before(span.start),
            {unit.position(n) for n in _needing_constants(region)},
        )
        variables = {
            each.name
            for node in descendants(*region.statements)
            if (each := unit.symbols.variables.get(node))
            and each.is_scalar
            and each.type.dtype in (DType.INT32, DType.INT64)
        }
        variables -= {getattr(target_of(node), "name", "") for node in descendants(*region.statements)}
        variables -= {node.name for node in descendants(*region.statements) if isinstance(node, c_ast.Decl)}
        for use in (use for use in source.uses if use.start in span):
            names = {name for name in use.names if name in macros and macros[name].parameters is None}
            if not fixed.isdisjoint(range(use.start, use.stop)):
                closed |= names
            for name in names - source.given:
                text = expansion(name, macros) if macros[name].body is not None else ""
                number = re.fullmatch(r"(?:\( )*([1-9]\d{0,9})[lL]{0,2}(?: \))*", text)
                is_size = text in variables or (number and int(number[1]) > LONGEST_CONSTANT)
                if not is_size or text == name or found.setdefault(name, text) != text:
                    closed.add(name)
    return {name: text for name, text in found.items() if name not in closed}


def _needing_constants(region: Region) -> Iterator[Node]:
    """The literals that are affine, or allowed at all, only as literals."""
    for node in descendants(*region.statements):
        roots: list[Node] = []
        match node:
            case c_ast.For():
                factors = (each for each in descendants(node.init, node.cond) if _is_product(each))
                roots = [node.next, *factors, *_divisors(node.init, node.cond)]
            case c_ast.ArrayRef():
                roots = list(_divisors(node.subscript))
            case c_ast.If():
                roots = [each.right for each in descendants(node.cond) if getattr(each, "op", "") == "%"]
            case c_ast.Case():
                roots = [node.expr]
            case c_ast.Decl() | c_ast.Typename():
                roots = [node.type]
        yield from (each for each in descendants(*roots) if isinstance(each, c_ast.Constant))


def _is_product(node: Node) -> bool:
    return isinstance(node, c_ast.BinaryOp) and node.op == "*" and contains(c_ast.ID, node)


def _divisors(*roots: Node) -> Iterator[Node]:
    operators = (node for node in descendants(*roots) if isinstance(node, c_ast.BinaryOp))
    return (node.right for node in operators if node.op in ("/", "%", "<<", ">>", "&"))


def _declared(unit: Unit, sizes: Mapping[str, str], is_embedded: bool) -> Unit:
    source, regions = unit.source, marked_regions(unit)
    assumed = source.assumed
    usages = undeclared(unit, [node for region in regions for node in region.statements])
    for name in sizes.keys() & usages.keys():
        usages[name].is_integer = True
    # Embedded code cannot take the address of what may be a macro, as it would that of a global.
    values = [
        n
        for n, u in usages.items()
        if is_embedded and not (u.rank or u.is_written) and (u.is_integer or n.isupper())
    ]
    counters = [name for name, usage in usages.items() if usage.is_counter and not is_embedded]
    # Only an unsigned int, or a `sizeof`, tells an int from a long.
    is_wide = not any(_tells_widths(unit, region) for region in regions)
    assumed.values = {name: sizes.get(name, name) for name in values}
    assumed.wide = {name for name in values if usages[name].is_integer and is_wide}
    assumed.types = {
        name: ("int" if usage.is_integer else "double") + "[]" * usage.rank
        for name, usage in usages.items()
        if name not in sizes and not usage.is_counter
    }
    assumed.arrays = {name: usage.rank for name, usage in usages.items() if usage.rank}
    assumed.functions = {} if is_embedded else _unknown_functions(unit, regions)
    if not usages:
        return unit

    def declarations(names: Iterable[str]) -> str:
        return " ".join(
            _declaration(name, usages[name], name in assumed.wide, sizes.get(name)) for name in names
        )

    edits = [(token_span(unit, region).start - 1, declarations(values)) for region in regions]
    others = sorted(
        usages.keys() - {*values, *counters},
        key=lambda name: (usages[name].rank > 0, list(usages).index(name)),
    )
    first = unit.definitions[regions[0].function.decl.name]
    edits.append((first.start, declarations(others)))
    if counters:
        edits.append((next(n for n in first if unit.tokens[n].value == "{") + 1, declarations(counters)))
    for position, text in sorted(edits, reverse=True):
        source.insert(position, _tokens(text, source, unit.tokens[position].start))
    return Unit(source)


def _declaration(name: str, usage: Usage, is_wide: bool, value: str | None) -> str:
    """An extent that is a name of nothing is as long as the array's own."""
    declarator = f"(*{name}){'[po_extent]' * (usage.rank - 1)}" if usage.rank else name
    is_long = is_wide or re.search(r"\b\d+[lL]", value or "")
    kind = "long" if is_long else "int" if usage.is_integer else "double"
    return f"{kind} {declarator}{f' = {value}' if value else ''};"


def _tells_widths(unit: Unit, region: Region) -> bool:
    for node in descendants(*region.statements):
        if isinstance(node, c_ast.StructRef) or getattr(node, "op", "") == "sizeof":
            return True
        if isinstance(node, c_ast.ID) and node.name.startswith(("UINT", "__builtin_bswap32")):
            return True
        variable = unit.symbols.variables.get(node)
        ctype = variable.type if variable else unit.symbols.types.get(node)
        if (ctype and ctype.dtype is DType.UINT32) or (
            isinstance(node, c_ast.Constant) and ("unsigned" in node.type or "x" in node.value.lower())
        ):
            return True
        if isinstance(node, c_ast.FuncCall) and getattr(node.name, "name", "") in unit.definitions:
            callee = unit.symbols.types[unit.function(node.name.name)]
            if callee.dtype is DType.UINT32:
                return True
    return False


def _unknown_functions(unit: Unit, regions: list[Region]) -> dict[str, int]:
    nodes = (
        n for region in regions for n in descendants(*region.statements) if isinstance(n, c_ast.FuncCall)
    )
    found = {call.name.name: len(list(call.args or ())) for call in nodes if isinstance(call.name, c_ast.ID)}
    known = {*library.PROCEDURES, *library.HINTS, *unit.definitions, "assert"}
    known |= {name for name in found if calls.arity(name) is not None}
    return {
        name: arity
        for name, arity in found.items()
        if arity and name not in known and not name.startswith("__")
    }
