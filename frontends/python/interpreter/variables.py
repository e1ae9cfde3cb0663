"""Local variables: which assignments reach a use, and which variables need memory.

A variable that one assignment reaches is simply that value, if the value is a constant, integer arithmetic
on sizes and loop variables, or an array. Where several reach one use, they all write one temporary.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import is_

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import Kinds
from polyopt.frontends.python.emit.cells import Cell, Stores
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.hash_tables import Table
from polyopt.frontends.python.emit.lists import List, changeable
from polyopt.frontends.python.emit.resizable import ResizableCell
from polyopt.frontends.python.emit.selections import Selection, named
from polyopt.frontends.python.emit.stores import Pending, computed
from polyopt.frontends.python.functions.iteration import Iteration, bounds_of, range_of
from polyopt.frontends.python.interpreter.array_variables import ArrayVariables
from polyopt.frontends.python.interpreter.definite_assignment import DefiniteAssignment
from polyopt.frontends.python.interpreter.list_variables import ListVariables
from polyopt.frontends.python.library import Method
from polyopt.frontends.python.values.arithmetic import one_of
from polyopt.frontends.python.values.optionals import Maybe, are_alike, as_maybe, variable_of
from polyopt.frontends.python.values.python_numbers import simplified
from polyopt.frontends.python.values.tensors import (
    Accuracy,
    FixedList,
    Range,
    Site,
    Tensor,
    TupleIterator,
    Value,
    by_type,
    describe,
    is_array,
    is_number,
    is_scalar,
    joined_kinds,
    tensor,
    typed,
)
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Const, Expr, const, loads, select

_MAX_SUBSTITUTED_NODES = 64
TRADED: Site = ()  # stands for the trades that gave a name its array, since they can write no temporary


@dataclass(frozen=True, eq=False)
class Bound:
    """A known value, and the assignments (usually one) that gave it."""

    value: Value
    sites: tuple[Site, ...]


@dataclass(frozen=True, eq=False)
class Phi:
    """One of several bindings, by the path taken."""

    options: tuple[Binding, ...]


@dataclass(eq=False)
class LoopPhi:
    """At the head of a loop that assigns to the name: the binding `before`, or the last iteration's."""

    before: Binding
    is_used: bool = False
    after: Binding = None


Binding = Bound | Phi | LoopPhi | tuple["Binding", ...] | None


class Variables:
    """The memory of one pass's variables."""

    def __init__(self, out: Emitter) -> None:
        self.out = out
        self.assigned: dict[Site, Kinds] = {}
        self.accuracy: dict[Site, Accuracy] = {}
        self.definite = DefiniteAssignment(out)
        # Constants that are stored after an assignment's own statement, which may then still be a reduction.
        self.trailing_stores: Stores = []
        self._scalars: dict[Site, Cell] = {}
        self._unnamed_sizes: dict[str, str] = {}
        self.arrays = ArrayVariables(out)
        self.lists = ListVariables(out, self.arrays.copies)
        # The array that each binding had where it was first read, and the scopes round that place.
        self._read: dict[Binding, tuple[Tensor, tuple[object, ...]]] = {}

    def extent(self, argument: str, axis: int) -> Expr:
        """Declare the size of an argument's axis."""
        default = f"{argument}_dim{axis}"
        users = self.out.facts.size_names.get(default)
        name = self.out.builder.fresh(users or default, is_users=users is not None)
        if users is None:
            self._unnamed_sizes[name] = default
        return self.out.builder.size(name)

    def name_size(self, size: str, name: str) -> None:
        """`n = len(A)` names that size in the next pass."""
        facts = self.out.facts
        is_free = name not in (*facts.size_names.values(), *self.out.builder.arrays, *self.out.builder.sizes)
        if size in self._unnamed_sizes and is_free and name.strip("_"):
            facts.learn(facts.size_names, self._unnamed_sizes[size], name)

    def clear_unset(self) -> None:
        """Give a value to each scalar that some path reads before assigning it."""
        facts = self.out.facts
        for web in dict.fromkeys(facts.webs[site] for site in facts.unset):
            if web in facts.kinds:
                cell = self._scalar_cell(web, facts.kinds[web])
                dtype, kinds = next(iter(by_type(facts.kinds[web]).items()))
                zero = Tensor(const(0, dtype), kinds)
                targets, values = zip(cell.store(zero), *cell.record(zero), strict=True)
                self.out.emit(targets, values, name=f"{_name(web)}_unset")

    def bind(self, site: Site, value: Value, stores: Stores, is_lazy: bool) -> Binding:
        """The binding that an assignment makes. The last item of `site` is the variable's name."""
        if self.out.facts.optional and (variable := variable_of(site)) in self.out.facts.optional:
            value = as_maybe(value, self.out.facts.optional[variable])
        if isinstance(value, Method):
            raise SourceError("a method cannot be kept in a variable: call it where it is named")
        if isinstance(value, TupleIterator):
            raise SourceError("an iterator cannot be kept in a variable: write it in the `for` itself")
        if isinstance(value, List | FixedList) and value.site:
            self.lists.note_name(value.site, site)
        if isinstance(value, List):
            is_shared = site in self.out.facts.webs
            return Bound((self.lists.store if is_shared else self.lists.named)(site, value), (site,))
        value = bounds_of(value) or value
        if isinstance(value, tuple):
            *place, name = site
            return type(value)(
                self.bind((*place, n, name), item, stores, is_lazy) for n, item in enumerate(value)
            )
        if isinstance(value, Selection) and (value.is_named or site not in self.out.facts.webs):
            value = named(self.out, value, site, _name(site))
        if isinstance(value, Pending) and not (value.shape and site in self.out.facts.webs):
            value = computed(self.out, value, "" if site in self.out.facts.webs else _name(site))
            is_lazy = True
        if is_scalar(value):
            value = self._bind_scalar(site, value, stores, is_lazy)
        elif isinstance(value, Tensor) and site not in self.out.facts.webs:
            value = self.arrays.named(site, value)
        elif isinstance(value, Tensor | Pending | Selection) and site in self.out.facts.webs:
            value = self.arrays.store(site, value)
        return Bound(value, (site,))

    def _bind_scalar(self, site: Site, value: Value, stores: Stores, is_lazy: bool) -> Value:
        scalar, web = tensor(value).read(), self.out.facts.webs.get(site)
        self.assigned[site] = joined_kinds(self.assigned.get(site, ()), scalar.kinds)
        if (
            not (is_number(value) or scalar.is_mixed)
            and scalar.dtype is INDEX
            and self.out.builder.is_affine(scalar.expr)
        ):
            value = scalar = replace(scalar, expr=simplified(scalar.expr))
        if web is not None:
            cell = self._scalar_cell(web, scalar.kinds)
            if accuracy := scalar.accuracy_in(cell.dtype):
                self.accuracy[web] = max(accuracy, self.accuracy.get(web, accuracy))
        elif is_substituted(value):
            return value
        elif is_lazy:
            return self.out.defer(scalar, site, _name(site))
        else:
            cell = self.out.cell(site, _name(site), scalar.kinds, scalar.accuracy)
        stores.append(cell.store(scalar))
        record = cell.record(scalar, self.definite.is_known)
        is_update = len(record) == 1 and isinstance(record[0][1], Const)
        (self.trailing_stores if is_update else stores).extend(record)
        if is_substituted(value):
            return value
        if (
            cell.dtype.is_inexact
            and cell.dtype is not scalar.dtype
            and scalar.dtype.real.bits >= cell.dtype.real.bits
        ):
            return self.out.defer(scalar, site, _name(site))  # the variable has only the rounded value
        return cell.holding(scalar)

    def _scalar_cell(self, web: Site, kinds_so_far: Kinds) -> Cell:
        if web not in self._scalars:
            facts = self.out.facts
            kinds, accuracy = facts.kinds.get(web, kinds_so_far), facts.accuracy.get(web, Accuracy.EXACT)
            self._scalars[web] = self.out.cell(web, _name(web), kinds, accuracy)
        return self._scalars[web]

    def value(self, binding: Binding, name: str) -> Value:
        """What a use of the name gives."""
        if isinstance(binding, Range):
            return range_of(self.out, *(self.value(item, name) for item in binding))
        if isinstance(binding, tuple):
            return type(binding)(self.value(item, name) for item in binding)
        if isinstance(binding, Bound):
            self.out.use(binding.value)
            return self._as_read(binding.value)
        if binding in self._read and self.out.builder.is_within(self._read[binding][1]):
            if isinstance(binding, LoopPhi) and not binding.is_used:
                list(_sources(binding, set(), marks_used=True))
            return self._as_read(self._read[binding][0])
        if isinstance(binding, LoopPhi) and binding.before is not None and not self._may_differ(binding):
            binding.is_used = True  # `A += B` assigns to A, yet most often leaves it the same array
            return self.value(binding.before, name)
        value = self._shared_value(binding, name)
        if self.arrays.cell_of(value):
            self.note_read(binding, value)
        return value

    def note_read(self, binding: Binding, array: Tensor) -> None:
        self._read[binding] = array, self.out.builder.scopes

    def resizable_cell(self, binding: Binding) -> ResizableCell | None:
        """The one that holds the name's array on every path."""
        sources = _sources(binding, set())
        cells = {self.arrays.cell_of(each.value) if isinstance(each, Bound) else None for each in sources}
        return cells.pop() if len(cells) == 1 else None

    def shapes(self, binding: Binding) -> list[tuple[Expr, ...] | None]:
        """Those that a resizable array may have, with None for any that is not known."""
        if binding in self._read and (
            isinstance(binding, LoopPhi) or self.out.builder.is_within(self._read[binding][1])
        ):
            return [self._read[binding][0].shape]
        if isinstance(binding, Phi):
            return [shape for option in dict.fromkeys(binding.options) for shape in self.shapes(option)]
        return [binding.value.shape if isinstance(binding, Bound) and is_array(binding.value) else None]

    def _as_read(self, value: Value) -> Value:
        cell = self.arrays.cell_of(value)
        return cell.with_shape(*value.shape) if cell else value

    def _may_differ(self, binding: Binding) -> bool:
        """Whether it holds a number, or an array whose shape changes."""
        values = (source.value for source in _sources(binding, set()) if isinstance(source, Bound))
        return any(is_scalar(value) or self.arrays.cell_of(value) for value in values)

    def _shared_value(self, binding: Binding, name: str) -> Value:
        """Have all the assignments that reach here write one temporary, and read that."""
        sources = list(_sources(binding, set(), marks_used=True))
        found = [source for source in sources if isinstance(source, Bound)]
        self._give_memory(sources)
        self._look_for_none(sources)
        if any(isinstance(source, tuple) for source in sources):
            raise SourceError(f"{name} is a tuple of one length on some paths, and something else on others")
        if not found:
            return self._from_last_iteration(binding, name)
        values = [_as_array(source.value) for source in found]
        sites = [site for source in found for site in source.sites]
        if all(isinstance(value, List) for value in values):
            return self.lists.shared(sites, values, None in sources)
        if not all(map(is_scalar, values)) and not all(map(is_array, values)):
            if all(value is values[0] for value in values) and not isinstance(values[0], Iteration | slice):
                return values[0]
            if any(isinstance(value, Table | dict | frozenset) for value in values):
                raise SourceError(
                    f"{name} must be one dictionary or set on all paths: make it once, and change it with "
                    "`clear` and `update`"
                )
            sorts = " or ".join(dict.fromkeys(map(describe, values)))
            raise SourceError(
                f"{name} differs with the path taken ({sorts}), which only numbers, arrays and lists can: "
                "move the code that uses it into each branch, or keep a flag beside it"
            )
        facts = self.out.facts
        if TRADED in sites:
            facts.avoid_copies()
            raise SourceError(f"{name} trades its array, and also gets a new one: assign `{name}[:] = ...`")
        facts.unite(sites)
        if is_array(values[0]):
            if None in sources:
                facts.learn(facts.carried, sites[0], True)
            return self.arrays.read(facts.webs[sites[0]]) or values[0]
        if None in sources:
            facts.learn(facts.unset, sites[0], True)
        kinds = joined_kinds(*(tensor(value).kinds for value in values))
        return self._scalar_cell(facts.webs[sites[0]], kinds).value

    def _give_memory(self, bindings: Iterable[Binding]) -> None:
        """To a list that differs in length from path to path."""
        for each in bindings:
            if isinstance(each, FixedList) and each.site:
                changeable(self.out, each)

    def holds_list(self, binding: Binding) -> bool:
        return any(
            isinstance(each, Bound) and isinstance(each.value, List) for each in _sources(binding, set())
        )

    def _look_for_none(self, sources: list[Binding]) -> None:
        """Ends the pass if some give None, and others numbers or arrays."""
        facts = self.out.facts
        plain = [each for each in sources if isinstance(each, Bound) and each.sites]
        if any(each.value is None for each in plain) or any(isinstance(each, Maybe) for each in sources):
            filler = next((found for each in sources if (found := _filler(each)) is not None), None)
            variables = {variable_of(each.sites[0]) for each in plain} - facts.optional.keys()
            if variables and filler is not None:
                facts.optional |= dict.fromkeys(variables, filler)
                facts.start_over()

    def _from_last_iteration(self, binding: Binding, name: str) -> Value:
        """A read whose only assignment is further down the loop, where an earlier pass may have seen it."""
        facts = self.out.facts
        webs = [
            facts.webs[site] for site in facts.unset if site[-1] == name and facts.webs[site] in facts.kinds
        ]
        if binding is None or len(set(webs)) > 1 or self.out.is_reached_at_once():
            raise SourceError(f"{name} is read before it is assigned")
        return self._scalar_cell(webs[0] if webs else (name,), frozenset({0})).value

    def at_loop_head(self, before: Binding) -> Binding:
        return type(before)(map(self.at_loop_head, before)) if isinstance(before, tuple) else LoopPhi(before)

    def at_loop_exit(self, head: Binding, end: Binding, name: str) -> Binding:
        """The binding after a loop, given those at the top and the bottom of its body."""
        if isinstance(head, tuple):
            if isinstance(end, tuple) and are_alike(head, end):
                return type(head)(self.at_loop_exit(*pair, name) for pair in zip(head, end, strict=True))
            self._give_memory([head])
            raise SourceError(
                f"{name} is a tuple before this loop, and must stay one of that length and class"
            )
        assert isinstance(head, LoopPhi)
        if end is head:
            if head.is_used and head.before is None:
                raise SourceError(f"{name} is read before it is assigned")
            return head.before
        if isinstance(end, tuple) and head.before is None and not head.is_used:
            return type(end)(self.at_loop_exit(LoopPhi(None), item, name) for item in end)
        head.after = end
        if head.is_used:
            self._shared_value(head, name)
        return Phi((head.before, end))

    def escaped(self, binding: Binding) -> Binding:
        """A binding from a block that has ended. A value that rests on its variables needs memory."""
        if isinstance(binding, tuple):
            items = type(binding)(map(self.escaped, binding))
            return binding if all(map(is_, items, binding)) else items
        value = _as_array(binding.value) if isinstance(binding, Bound) else None
        has_ended = isinstance(value, List) and not value.is_in_scope()
        has_ended |= isinstance(value, Tensor) and not self.out.is_in_scope(value)
        return Phi((binding,)) if has_ended else binding

    def joined(self, condition: Expr | None, then: Binding, otherwise: Binding, is_return: bool) -> Binding:
        """The binding after an `if`. Its condition is given if it can still be evaluated."""
        if then is otherwise:
            return then
        if isinstance(then, tuple) and isinstance(otherwise, tuple) and are_alike(then, otherwise):
            pairs = zip(then, otherwise, strict=True)
            return type(then)(self.joined(condition, *pair, is_return) for pair in pairs)
        only = otherwise if then is None else then if otherwise is None else None
        if isinstance(only, tuple) or (isinstance(only, Bound) and not _is_stored_scalar(only.value)):
            return only
        if (
            isinstance(then, Bound)
            and isinstance(otherwise, Bound)
            and _are_one_view(then.value, otherwise.value)
        ):
            return Bound(then.value, then.sites + otherwise.sites)
        if condition is not None and isinstance(then, Bound) and isinstance(otherwise, Bound):
            chosen = self._chosen(condition, then.value, otherwise.value, is_return)
            if chosen is not None:
                return Bound(chosen, then.sites + otherwise.sites)
        return Phi((then, otherwise))

    def _chosen(self, condition: Expr, then: Value, otherwise: Value, is_return: bool) -> Tensor | None:
        is_affine = self.out.builder.is_affine(condition)
        if is_scalar(then) and is_scalar(otherwise):
            chosen = one_of(partial(select, condition), tensor(then), tensor(otherwise))
            return chosen if is_return or (is_affine and is_substituted(chosen)) else None
        return either_view(condition, then, otherwise) if is_affine else None


def either_view(condition: Expr, then: Value, otherwise: Value) -> Tensor | None:
    """One of two views, by an affine condition; None if they are not views of one type and rank."""
    if not all(
        isinstance(value, Tensor) and value.is_view and not value.origin for value in (then, otherwise)
    ):
        return None
    if (then.dtype, then.rank) != (otherwise.dtype, otherwise.rank):
        return None
    shape = tuple(
        a if a == b else select(condition, a, b) for a, b in zip(then.shape, otherwise.shape, strict=True)
    )
    return Tensor(select(condition, then.expr, otherwise.expr), then.kinds, shape, is_view=True)


def _are_one_view(one: Value, other: Value) -> bool:
    return (
        all(isinstance(each, Tensor) and each.is_view and not each.origin for each in (one, other))
        and one == other
    )


def is_substituted(value: Value) -> bool:
    if not isinstance(value, Tensor):
        return is_number(value)
    return not value.dtype.is_inexact and value.expr.size <= _MAX_SUBSTITUTED_NODES and not loads(value.expr)


def _as_array(value: Value) -> Value:
    """A selection as an array of its type, for a pass that only learns that it needs memory."""
    return value.stand_in if isinstance(value, Selection) else value


def _filler(binding: Binding) -> Value:
    """Zeros and empty arrays in the structure of a binding. None if it holds anything else."""
    first = next((each for each in _sources(binding, set()) if each is not None), None)
    if isinstance(first, Maybe):
        return _filler(first.content)
    if isinstance(first, tuple):
        items = type(first)(map(_filler, first))
        return None if any(item is None for item in items) else items
    if isinstance(first, Bound) and isinstance(array := _as_array(first.value), Tensor) and array.rank:
        return typed(const(0, array.dtype), (const(0),) * array.rank)
    return 0 if isinstance(first, Bound) and is_scalar(first.value) else None


def _is_stored_scalar(value: Value) -> bool:
    return is_scalar(value) and not is_substituted(value)


def _name(site: Site) -> str:
    return str(site[-1])


def _sources(binding: Binding, seen: set[object], marks_used: bool = False) -> Iterator[Binding]:
    """The assignments that may have made a binding, with None if a path has none."""
    if not isinstance(binding, Phi | LoopPhi):
        yield binding
    elif binding not in seen:
        seen.add(binding)
        if isinstance(binding, LoopPhi):
            binding.is_used |= marks_used
        options = binding.options if isinstance(binding, Phi) else (binding.before, binding.after or binding)
        for option in options:
            yield from _sources(option, seen, marks_used)
