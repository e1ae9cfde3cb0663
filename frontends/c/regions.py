"""The parts of a file that become programs: `#pragma scop` regions, or else the bodies of functions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pycparser import c_ast

from polyopt.errors import Location, SourceError
from polyopt.frontends.c.symbols import Node
from polyopt.frontends.c.unit import Unit
from polyopt.model.program import fresh_name

_HARMLESS_OPENMP = (("omp", "parallel", "for"), ("omp", "simd"))


@dataclass(frozen=True)
class Region:
    """Statements `start` to `stop` of the last node of `path`, which leads down from the function's body."""

    name: str
    function: Node
    path: tuple[Node, ...]
    start: int
    stop: int
    tokens: range | None = None  # of a statement that has no braces round it, and so no block of its own

    @property
    def is_inline(self) -> bool:
        """Whether it is in an inline definition, which may call no static function."""
        return "inline" in self.function.decl.funcspec and "static" not in self.function.decl.storage

    @property
    def block(self) -> list[Node]:
        return self.path[-1].block_items or []

    @property
    def statements(self) -> list[Node]:
        return self.block[self.start : self.stop]

    @property
    def is_marked(self) -> bool:
        return self.start > 0 and isinstance(self.block[self.start - 1], c_ast.Pragma)

    @property
    def before(self) -> list[Node]:
        """The statements that are sure to have run, from the start of the function."""
        pairs = zip(self.path, self.path[1:], strict=False)
        outer = [
            node
            for parent, child in pairs
            if isinstance(parent, c_ast.Compound)
            for node in parent.block_items[: parent.block_items.index(child)]
        ]
        return [node for node in (*outer, *self.block[: self.start]) if not isinstance(node, c_ast.Pragma)]


def marked_regions(unit: Unit) -> list[Region]:
    """Several in one function are named `f_1`, `f_2`, ..."""
    regions = []
    for name, span in unit.definitions.items():
        if any(unit.marker(position) for position in span):
            function = unit.function(name)
            found = list(_marked(unit, (function.body,)))
            for number, (path, start, stop) in enumerate(found, 1):
                own = fresh_name(f"{name}_{number}", unit.definitions) if found[1:] else name
                regions.append(Region(own, function, path, start, stop))
    return regions


def body_region(unit: Unit, name: str) -> Region:
    function = unit.function(name)
    return Region(name, function, (function.body,), 0, len(function.body.block_items or ()))


def functions_with_loops(unit: Unit) -> list[str]:
    """Those of the file itself, not of its headers."""
    own = {
        name: span
        for name, span in unit.definitions.items()
        if unit.tokens[span[-1]].source == unit.source.path
    }
    return [name for name, span in own.items() if any(unit.tokens[n].value in ("for", "while") for n in span)]


def region_names(unit: Unit) -> list[str]:
    names = [region.name for region in marked_regions(unit)] or functions_with_loops(unit)
    return [name for name in names if name != "main" or len(names) == 1 or marked_regions(unit)]


def find_region(unit: Unit, name: str | None) -> Region:
    names, path = region_names(unit) or list(unit.definitions), unit.source.path
    if not names or (name and name not in (*names, *unit.definitions)):
        for each in unit.source.conditionals:
            if each.doubt and (name or "for") in each.code:
                raise unit.source.error(each.doubt.reason, each.doubt.place)
    if not names:
        raise next(
            iter(unit.failures.values()), SourceError("the file defines no function", Location(path, 1))
        )
    if name is None and len(names) > 1:
        raise SourceError(f"{path} has several loop nests; choose one of {', '.join(names)}")
    name = names[0] if name is None else name
    for region in marked_regions(unit):
        if region.name == name:
            return region
    if name not in unit.definitions:
        raise SourceError(f"{path} has no function {name!r}; choose one of {', '.join(names)}")
    return body_region(unit, name)


def first_token(unit: Unit, statement: Node) -> int:
    position = unit.position(statement)
    if isinstance(statement, c_ast.Pragma):
        return position
    while unit.tokens[position - 1].value not in (";", "{", "}") and not unit.marker(position - 1):
        position -= 1
    return position


def token_span(unit: Unit, region: Region) -> range:
    """The region's tokens, with any pragmas that come just before its first statement."""
    if region.tokens is not None:
        return region.tokens
    if region.stop < len(region.block):
        stop = first_token(unit, region.block[region.stop])
    elif len(region.path) > 1:
        stop = unit.syntax.partner[unit.position(region.path[-1])]
    else:
        stop = unit.definitions[region.function.decl.name][-1]
    return range(first_token(unit, region.statements[0]) if region.statements else stop, stop)


def reject_thread_pragmas(unit: Unit, span: range) -> None:
    """A loop that is merely marked parallel means the same without the mark. Other OpenMP does not."""
    for position in span:
        words = getattr(unit.source.pragmas.get(unit.tokens[position]), "words", ())
        is_harmless = any(words[: len(start)] == start for start in _HARMLESS_OPENMP)
        if words[:1] == ("omp",) and not is_harmless:
            reason = f"#pragma {' '.join(words[:2])} is not supported in a region: write the serial loops"
            raise SourceError(reason, unit.place(position))


def _marked(unit: Unit, path: tuple[Node, ...]) -> Iterator[tuple[tuple[Node, ...], int, int]]:
    opened = None
    for number, node in enumerate(path[-1]):
        if not isinstance(node, c_ast.Pragma):
            for inner in _marked(unit, (*path, node)):
                if opened is not None:
                    raise unit.error("regions cannot be nested", inner[0][-1].block_items[inner[1] - 1])
                yield inner
        elif not isinstance(path[-1], c_ast.Compound):
            raise unit.error(f"put braces round the block that holds this #pragma {node.string}", node)
        elif node.string.strip() == "scop":
            if opened is not None:
                raise unit.error("regions cannot be nested", node)
            opened = number
        elif opened is None:
            raise unit.error("this #pragma endscop has no #pragma scop in the same block", node)
        else:
            yield path, opened + 1, number
            opened = None
    if opened is not None:
        reason = "this #pragma scop has no #pragma endscop in the same block"
        raise unit.error(reason, path[-1].block_items[opened])
