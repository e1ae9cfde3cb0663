"""The memory of array variables that several assignments reach. Each web of them copies into one array."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import islpy as isl

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.resizable import ResizableCell
from polyopt.frontends.python.emit.selections import Selection
from polyopt.frontends.python.emit.stores import Pending, store
from polyopt.frontends.python.interpreter.aliases import Aliases
from polyopt.frontends.python.interpreter.copies import Copies, identity, two_names
from polyopt.frontends.python.values.tensors import Origin, Site, Tensor, memory
from polyopt.model.expr import Checked, Const, Expr, Var, op, select, walk
from polyopt.model.polyhedra.affine import set_expr
from polyopt.model.program import Role
from polyopt.model.resizing import Resize


class ArrayVariables:
    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._cells: dict[Site, Tensor] = {}
        self._scopes: dict[Site, tuple[object, ...]] = {}  # where each was allocated
        self._reached: dict[Site, isl.Set] = {}  # the sizes for which each has been assigned
        self.resizable: dict[str, ResizableCell] = {}  # by the name of the array
        self.copies = Copies(out)
        self.aliases = Aliases(out, self.copies.created)
        out.looped_over = self._looped_over

    def _looped_over(self, view: Tensor) -> Tensor:
        """The loop keeps its array, even if it gives the name another."""
        if not self._variables_in(view):
            return self._out.with_fixed_subscripts(view)
        return self.named((self._out.location, "items"), view)

    def _variables_in(self, view: Tensor) -> set[str]:
        return {load.array for cell in self._cells.values() for load in memory(cell.expr)} & view.reads

    def named(self, site: Site, value: Tensor) -> Tensor:
        """An array for a name that only this assignment reaches."""
        out, name = self._out, str(site[-1])
        if not value.is_view:
            if value.origin is None:
                value = out.defer(value, site, name)
            elif not value.origin.site:
                return out.with_fixed_subscripts(value)
            elif value.reads and any(isinstance(node, Checked) for node in walk(value.expr)):
                out.materialise(value.origin)  # only a view can save the `k` of `row = value[k]`
            if value.is_view:
                self.copies.note_created(value.reads)
            return value
        if site in out.facts.materialised:
            start = out.time
            copy = out.to_temporary(value, name, is_users=True)
            self.copies.note_filled(start)
            self._note_copy(site, value, copy)
            self.aliases.note(copy, value)
            return copy
        value = out.with_fixed_subscripts(value)
        if not (variables := self._variables_in(value)):
            return value
        identities = frozenset(map(identity, variables))
        return replace(value, origin=Origin(site, out.time, identities, len(out.loops), True))

    def store(self, site: Site, value: Tensor | Pending | Selection) -> Tensor:
        out, name, web = self._out, str(site[-1]), self._out.facts.webs[site]
        dtype = value.values.dtype if isinstance(value, Selection) else value.dtype
        rank = 1 + len(value.item_shape) if isinstance(value, Selection) else len(value.shape)
        if web not in self._cells:
            self._allocate(site, value)
        cell = self._cells[web]
        if (cell.dtype, cell.rank) != (dtype, rank):
            raise SourceError(
                f"{name} must keep one type and rank on all paths, but is {cell.dtype} with {cell.rank} "
                f"dimensions on one and {dtype} with {rank} here"
            )
        if not isinstance(value, Selection):
            cell = self._for_these_sizes(web, value.shape)
        start, (array,) = out.time, cell.reads
        if resizable := self.resizable.get(array):
            if value == resizable.latest:
                return resizable.latest
            cell = resizable.assign(value)
        elif value == cell:
            return cell
        elif isinstance(value, Selection) or not self._has_shape(cell, value.shape):
            self._start_resizing(web)
        else:
            if out.builder.arrays[array].role is Role.RESIZABLE and not out.builder.is_within(
                self._scopes[web]
            ):
                out.resize(out.builder.arrays[array], cell.shape, Resize.KEEP)
            store(out, cell, replace(value, shape=cell.shape))
        view = value if isinstance(value, Tensor) and value.is_view else None
        is_own_part = view is not None and all(load.array == array for load in memory(view.expr))
        self.copies.note_rebound([array], start, is_own_part)
        self.aliases.note(cell, view)
        if view and not is_own_part:
            self._note_copy(site, view, cell)
        elif isinstance(value, Tensor) and not view and value.origin:
            out.materialise(value.origin)
        return cell

    def _allocate(self, site: Site, value: Tensor | Pending | Selection) -> None:
        out, name, web = self._out, str(site[-1]), self._out.facts.webs[site]
        first = len(out.builder.arrays)
        if isinstance(value, Selection):
            cell = ResizableCell(out, name, value.values.dtype, 1 + len(value.item_shape))
        elif any(out.facts.webs[each] == web for each in out.facts.resized):
            cell = ResizableCell(out, name, value.dtype, len(value.shape))
        else:
            shape = [out.in_first_iteration(extent) for extent in value.shape]
            cell, self._cells[web] = None, out.allocate(name, value.dtype, shape, is_users=True)
        if cell:
            self._cells[web], self.resizable[cell.array.name] = cell.latest, cell
        self._scopes[web] = out.builder.scopes
        if any(out.facts.webs[each] == web for each in out.facts.carried):
            for array in list(out.builder.arrays)[first:]:
                out.builder.keep_between_iterations(array)
                self.copies.carried.add(array)

    def _for_these_sizes(self, web: Site, shape: tuple[Expr, ...]) -> Tensor:
        """The cell. In calls that reach none of the earlier assignments, it takes this shape."""
        builder, cell = self._out.builder, self._cells[web]
        here, array = builder.region.points.params(), builder.arrays[next(iter(cell.reads))]
        before = self._reached.get(web)
        self._reached[web] = here if before is None else before.union(here)
        is_plain = array.role is Role.TEMPORARY and all(map(builder.is_of_sizes, (*shape, *cell.shape)))
        if before is None or not is_plain or array.shape != cell.shape or not before.is_disjoint(here):
            return cell
        is_earlier = set_expr(before.gist_params(before.union(here).coalesce()).coalesce())
        either = tuple(
            a if a == b else select(is_earlier, a, b) for a, b in zip(cell.shape, shape, strict=True)
        )
        self._out.shapes[array.name] = builder.declare(replace(array, shape=either)).shape
        self._cells[web] = replace(cell, shape=either)
        return replace(cell, shape=shape)

    def _has_shape(self, cell: Tensor, shape: Iterable[Expr]) -> bool:
        """It is assumed where the sizes decide, and may well agree."""
        out = self._out
        for own, other in zip(cell.shape, shape, strict=True):
            if out.are_equal(own, other):
                continue
            equal = op("eq", own, other)
            is_short = {type(own), type(other)} == {Const, Var} and any(
                isinstance(each, Const) and each.value > 1 for each in (own, other)
            )
            if out.general or out.builder.is_dynamic(equal) or not out.builder.is_affine(equal):
                return False
            if not (is_short or out.is_likely(equal)):
                return False
            out.builder.assume(equal)
        return out.is_in_scope(cell)

    def _start_resizing(self, web: Site) -> None:
        self._out.facts.learn(self._out.facts.resized, web, True)
        raise SourceError("an array changes its shape")  # the facts have changed, so this only ends the pass

    def cell_of(self, value: object) -> ResizableCell | None:
        """The resizable cell that a value is the whole of."""
        is_whole = isinstance(value, Tensor) and value.is_view and value.origin is None
        return self.resizable.get(getattr(value.expr, "array", "")) if is_whole else None  # type: ignore[attr-defined]

    def read(self, web: Site) -> Tensor | None:
        """None if it has no memory yet."""
        if (cell := self._cells.get(web)) is None:
            return None
        if resizable := self.cell_of(cell):
            return resizable.with_shape(*map(resizable.extent, range(cell.rank)))
        if not self._out.is_in_scope(cell):
            self._start_resizing(web)
        return cell

    def _note_copy(self, site: Site, source: Tensor, copy: Tensor) -> None:
        for load in memory(source.expr):
            self.copies.note_copy([load.array], copy.reads, two_names(site[-1], "arrays"), site)
