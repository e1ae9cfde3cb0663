"""The primitive that runs a chain of stencils by rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.linear import constant_value
from polyopt.model.tree import Loop, Node
from polyopt.schedule.arguments import Misuse, integer
from polyopt.schedule.data.staging import rebuilt
from polyopt.schedule.names import find_statements, unknown
from polyopt.schedule.nest import Nest
from polyopt.schedule.pipelines.formulas import Formula
from polyopt.schedule.pipelines.indices import Unsupported
from polyopt.schedule.pipelines.loops import Loops
from polyopt.schedule.pipelines.pictures import LONGEST_SHORT_AXIS, Pictures
from polyopt.schedule.pipelines.stages import Stages


class PipelineLoops(NamedTuple):
    strips: tuple[Loop, ...]  # with any loops over planes round it; they are for the threads
    interiors: tuple[Loop, ...]  # along the rows, without the borders; they are for vectors


def pipeline(
    nest: Nest,
    first: str | None = None,
    last: str | None = None,
    store: Sequence[str] | None = None,
    rows: int = 64,
    columns: int | None = None,
    separate: bool = False,
) -> tuple[Nest, PipelineLoops]:
    """Run the nests from that of statement `first` to that of `last` together, row by row.

    The stages in `store` get rolling buffers, and the others are inlined. By default the source's own
    temporaries are stored. A strip has `rows` rows, and is cut in tiles if `columns` is given. Each computes
    its overlap again, so they are independent. Borders run apart. With `separate`, a window whose weights
    allow it first becomes a vertical pass and a horizontal one. `pipeline()`:

        for i in range(m):                          for strip in range((m + 62) // 64):
            for j in range(n):                          for step in range(64 * strip - 1, ...):
                T[i, j] = 2 * A[i, j]                       for x in range(n):
        for i in range(m - 1):              ->                  T[(step + 1) % 2, x] = 2 * A[step + 1, x]
            for j in range(n):                              if step >= 64 * strip:
                B[i, j] = T[i, j] + T[i + 1, j]                 for x in range(n):
                                                                    B[step, x] = T[step % 2, x] + ...
    """
    rows = integer(rows, "the number of rows", least=1, most=2**20)
    columns = None if columns is None else integer(columns, "the number of columns", least=1, most=2**20)
    if not isinstance(separate, bool):
        raise Misuse(f"separate is True or False, not {separate!r}")
    items = tree.items(nest.order)
    start, stop = _place(nest, first, 0), _place(nest, last, -1) + 1
    if start >= stop:
        raise Misuse(f"{first!r} comes after {last!r}" if items else "the program has no statements")
    before, inside = without_preparations(nest, items[start:stop])
    pictures = pictures_of(nest, inside).separated if separate else pictures_of(nest, inside)
    loops = Loops(stages_of(pictures, _stored(pictures, store), columns is not None), rows, columns)
    if len(loops.statements) + len(nest.paths) - len(pictures.statements) > limits.MAX_STATEMENTS:
        raise ScheduleError(f"this would make more than the limit of {limits.MAX_STATEMENTS} statements")
    order = tree.sequence([*items[:start], *before, loops.outer[0], *items[stop:]])
    kept = tuple(s for s in nest.program.statements if s.name not in pictures.statements)
    rest = replace(nest, program=replace(nest.program, statements=kept))
    program = rebuilt(rest, order, loops.statements.values(), loops.buffers)
    strips = tuple(loops.outer[: len(pictures.batch) + 1])
    return nest.with_program(program), PipelineLoops(strips, tuple(loops.interiors))


def _place(nest: Nest, statement: str | None, end: int) -> int:
    items = tree.items(nest.order)
    if statement is None:
        return end % len(items) if items else end
    name = find_statements(nest, statement)[end].name
    return next(n for n, item in enumerate(items) if name in item.statements)


def without_preparations(nest: Nest, nests: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The nests that only fill scalars, weights or tables and can run first, and the others."""
    before: list[Node] = []
    inside: list[Node] = []
    read: set[str] = set()
    written: set[str] = set()
    for node in nests:
        statements = [nest.program.by_name[name] for name in node.statements]
        reads = {name for s in statements for name in s.arrays_read}
        writes = {name for s in statements for name in s.arrays_written}
        is_free = written.isdisjoint(reads | writes) and read.isdisjoint(writes)
        if (
            is_free
            and not any(is_picture(nest, name) for name in writes)
            and not any(s.pinned for s in statements)
        ):
            before.append(node)
        else:
            inside.append(node)
            read, written = read | reads, written | writes
    return before, inside


def is_picture(nest: Nest, array: str) -> bool:
    extents = nest.program.arrays[array].shape
    return sum((constant_value(e) or LONGEST_SHORT_AXIS + 1) > LONGEST_SHORT_AXIS for e in extents) > 1


def pictures_of(nest: Nest, nests: Sequence[Node]) -> Pictures:
    if nest.inner or nest.rare or nest.program.has_control:
        raise Unsupported("the program has loops that data decides")
    if not nests:
        raise Unsupported("none of the statements writes a picture, which has two long axes")
    return nest.memory.recall("pictures", (nest.program, nest.order, *nests), lambda: Pictures(nest, nests))


def stages_of(pictures: Pictures, stored: Collection[Formula], has_tiles: bool) -> Stages:
    question = "stages", frozenset(stored), has_tiles
    return pictures.nest.memory.recall(question, (pictures,), lambda: Stages(pictures, stored, has_tiles))


def _stored(pictures: Pictures, store: Sequence[str] | None) -> set[Formula]:
    stages = pictures.stages
    if store is None:
        arrays = pictures.nest.program.arrays
        store = [name for name in stages if name in arrays and arrays[name].shape]
    if not isinstance(store, list | tuple):
        raise Misuse(f"store is a list of the names of stages, not {store!r}")
    for name in store:
        if not isinstance(name, str) or name not in stages:
            raise unknown(f"there is no stage {name!r} that can be stored", "stages", stages, str(name))
    return {stages[name] for name in store} | pictures.required.intersection(stages.values())
