"""Which extents of the arrays that a loop resizes stay equal, or stay as they were before it.

Extents that are equal before the loop are taken to stay so, and get one variable. Where the end of the body
does not bear that out, their class is split for the next pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from polyopt.frontends.python.interpreter.variables import Binding, LoopPhi, Variables
from polyopt.frontends.python.values.tensors import Site
from polyopt.model.expr import Expr
from polyopt.model.linear import simplify

_STEADY, _VARYING = 0, 1  # the classes that an extent starts in; the first axis is the one that varies
Member = tuple[str, int]  # a name and an axis


class LoopExtents:
    """Make it at the top of the body."""

    def __init__(self, variables: Variables, site: Site, heads: Mapping[str, Binding]) -> None:
        self._variables, self._site = variables, site
        self._labels = variables.out.facts.extent_classes
        self._classes: dict[tuple[int, Expr | Member], dict[Member, Expr]] = defaultdict(dict)
        self._cells: dict[str, object] = {}
        for name, head in heads.items():
            if not isinstance(head, LoopPhi) or (cell := variables.resizable_cell(head.before)) is None:
                continue
            self._cells[name] = cell
            shapes, shape = variables.shapes(head.before), []
            for axis in range(cell.array.rank):
                before = _only([each[axis] if each else None for each in shapes])
                label = self._labels.get((*site, name, axis), _STEADY if axis else _VARYING)
                members = self._classes[label, before or (name, axis)]
                steady = (
                    before
                    if label == _STEADY and before and variables.out.builder.is_affine(before)
                    else None
                )
                members[name, axis] = steady or next(iter(members.values()), None) or cell.extent(axis)
                shape.append(members[name, axis])
            variables.note_read(head, cell.with_shape(*shape))

    def check(self, ends: Mapping[str, Binding]) -> None:
        for (label, before), members in self._classes.items():
            parts: dict[Expr | Member, list[Member]] = defaultdict(list)
            for name, axis in members:
                is_kept = self._variables.resizable_cell(ends[name]) is self._cells[name]
                shapes = self._variables.shapes(ends[name]) if is_kept else []
                after = _only([each[axis] if each else None for each in shapes])
                parts[after or (name, axis)].append((name, axis))
            is_steady = label == _STEADY and any(simplify(each) == before for each in members.values())
            for extent, part in parts.items():
                if extent != before if is_steady else len(parts) > 1:
                    fresh = 1 + max(self._labels.values(), default=_VARYING)
                    self._labels.update({(*self._site, *member): fresh for member in part})
                    self._variables.out.facts.changed = True


def _only(extents: list[Expr | None]) -> Expr | None:
    """The extent that all paths have, if that is known."""
    found = {simplify(each) if isinstance(each, Expr) else None for each in extents}
    return found.pop() if len(found) == 1 else None
