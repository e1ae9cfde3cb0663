"""The memory of array variables that several assignments reach. Each web of them copies into one array."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations

import islpy as isl

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.resizable import ResizableCell
from polyopt.frontends.python.emit.selections import Selection
from polyopt.frontends.python.emit.stores import Pending, store
from polyopt.frontends.python.interpreter.aliases import Aliases
from polyopt.frontends.python.values.tensors import Origin, Site, Tensor, memory
from polyopt.model.expr import Checked, Const, Expr, Var, op, select, walk
from polyopt.model.polyhedra.affine import set_expr
from polyopt.model.program import Role
from polyopt.model.resizing import Resize

_OWN = (Role.TEMPORARY, Role.RESIZABLE)


@dataclass(eq=False)
class _Copy:
    """Memory was copied where Python would only have given it a second name."""

    sides: tuple[frozenset[str], frozenset[str]]
    since: int
    error: SourceError
    time: int
    scopes: tuple[object, ...]
    site: Site = ()
    until: float = math.inf  # when one of the two names was sure to be given something else


class ArrayVariables:
    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._cells: dict[Site, Tensor] = {}
        self._scopes: dict[Site, tuple[object, ...]] = {}  # where each was allocated
        self._reached: dict[Site, isl.Set] = {}  # the sizes for which each has been assigned
        self.resizable: dict[str, ResizableCell] = {}  # by the name of the array
        self._copies: list[_Copy] = []
        self._created: dict[str, int] = {}  # when each array last began its life
        self.aliases = Aliases(out, self._created)
        self._rebinding: set[int] = set()  # the times of writes that stand for a new array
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
                self.note_created(value.reads)
            return value
        if site in out.facts.materialised:
            start = out.time
            copy = out.to_temporary(value, name, is_users=True)
            self.note_rebinding(start)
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
        self.note_rebound([array], start)
        self.aliases.note(cell, value if isinstance(value, Tensor) and value.is_view else None)
        if isinstance(value, Tensor) and value.is_view:
            self._note_copy(site, value, cell)
        elif isinstance(value, Tensor) and value.origin:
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

    def note_created(self, arrays: Iterable[str]) -> None:
        self._created |= dict.fromkeys(arrays, self._out.time)

    def note_rebound(self, arrays: list[str], start: int) -> None:
        """The writes since `start` have made a variable's memory stand for another array or list."""
        self._out.note_write(identity(arrays[0]))
        self.note_rebinding(start)
        self.note_created(arrays)
        name = arrays[0]
        links = [c for c in self._copies if c.until == math.inf and name in c.sides[0] | c.sides[1]]
        ended = [copy for copy in links if copy.scopes == self._out.builder.scopes]
        for one, other in combinations(links, 2):
            if one in ended or other in ended:  # their other sides are still aliases of each other
                sides = one.sides[name in one.sides[0]], other.sides[name in other.sides[0]]
                self._copies.append(replace(other, sides=sides, since=max(one.since, other.since)))
        for copy in ended:
            copy.since, copy.until = copy.time, start

    def note_rebinding(self, start: int) -> None:
        self._rebinding.update(range(start + 1, self._out.time + 1))

    def _note_copy(self, site: Site, source: Tensor, copy: Tensor) -> None:
        name = site[-1]
        why = (
            f"{name} names different arrays on different paths, and one of them is changed in place while it "
            f"has two names: assign `{name}[:] = ...`, or use .copy()"
        )
        for load in memory(source.expr):
            self.note_copy([load.array], copy.reads, why)
            self._copies[-1].site = site

    def note_end(self, call: Site) -> None:
        """What stands between a `return` and the end of its function does not run after it."""
        for copy in self._copies:
            path, statement = copy.site[: len(call)], next(iter(copy.site[len(call) :]), None)
            if path == call and isinstance(statement, ast.Return) and copy.since == copy.time:
                copy.since = self._out.time

    def note_copy(self, originals: list[str], copies: Iterable[str], why: str) -> None:
        out, original = self._out, originals[0]
        first_access = next((access.time for access in out.accesses if access.array == original), out.time)
        born = self._created.get(original, first_access) if out.builder.arrays[original].role in _OWN else -1
        since = next((loop.start_time for loop in out.loops if loop.start_time >= born), out.time)
        self._copies.append(
            _Copy(
                (frozenset(originals), frozenset(copies)),
                since,
                SourceError(why, out.location),
                out.time,
                out.builder.scopes,
            )
        )

    def check_copies(self, returned: Iterable[str]) -> None:
        """Refuses a copy that stands for an alias if one of the two is changed while the other is in use."""
        seen = {*returned, *(name for name, a in self._out.builder.arrays.items() if a.role not in _OWN)}
        for copy in self._copies:
            later = [access for access in self._out.accesses if copy.since <= access.time <= copy.until]
            changed = {
                t.array for t in later if t.is_write and t.time > copy.since and t.time not in self._rebinding
            }
            in_use = {t.array for t in self._out.accesses if t.time >= copy.since and not t.is_write} | seen
            if any(one & changed and other & in_use for one, other in (copy.sides, copy.sides[::-1])):
                self._out.facts.avoid_copies()
                raise copy.error


def identity(array: str) -> str:
    """A pseudo-array that is written when the variable is rebound, but not when its elements change."""
    return f"which {array}"
