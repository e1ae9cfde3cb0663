"""Assignment statements: to names, elements and slices, unpacking and in place."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import check_output
from polyopt.frontends.python import list_library
from polyopt.frontends.python.emit import scatters
from polyopt.frontends.python.emit.cells import Stores
from polyopt.frontends.python.emit.indexing import element, key_parts
from polyopt.frontends.python.emit.lists import List, as_arrays, changeable, is_list
from polyopt.frontends.python.emit.records import Records, assign_records, read_field
from polyopt.frontends.python.emit.reshapes import reshaped
from polyopt.frontends.python.emit.scatters import Scatter
from polyopt.frontends.python.emit.selections import Selection, compacted, is_mask, named
from polyopt.frontends.python.emit.shapes import same_extent
from polyopt.frontends.python.emit.stores import Pending, computed, store, writes_directly
from polyopt.frontends.python.functions.complex_numbers import PARTS, part
from polyopt.frontends.python.functions.iteration import Iteration
from polyopt.frontends.python.functions.records import field_named
from polyopt.frontends.python.functions.selections import with_positions
from polyopt.frontends.python.interpreter.calls import Caller
from polyopt.frontends.python.interpreter.definite_assignment import Assigned
from polyopt.frontends.python.interpreter.expressions import Frame, has_call
from polyopt.frontends.python.interpreter.variables import Variables
from polyopt.frontends.python.source.function import parameter_names
from polyopt.frontends.python.values.python_numbers import stored
from polyopt.frontends.python.values.tensors import (
    FixedList,
    Site,
    Tensor,
    Value,
    addressing,
    describe,
    is_array,
    is_scalar,
    memory,
    tensor,
)
from polyopt.model.expr import TRUE, Expr, Var, const, op

Pair = tuple[ast.expr, Value]
_CHANGES_SUBSCRIPT = "the call on the right changes the subscript on the left: compute it first"
_UPDATES: dict[type, str] = {ast.Add: "add", ast.Sub: "sub"}


class Entry(NamedTuple):
    """An item of a list or a dictionary, as a target."""

    key: Value
    get: Callable[[Value], Value]
    set: Callable[[Value, Value], None]


class Assigner(Caller):
    def __init__(self, variables: Variables, frame: Frame) -> None:
        super().__init__(variables, frame)
        self._assigned: dict[Site, Assigned] = {}  # in each call
        self.sole_updates: set[ast.expr] = set()  # of the innermost loop

    @property
    def assigned(self) -> Assigned:
        return self._assigned[self.frame.path]

    @assigned.setter
    def assigned(self, names: Assigned) -> None:
        self._assigned[self.frame.path] = names

    def note_assignment(self, name: str, stores: Stores) -> None:
        """Record that the name is assigned. If it has a flag, that is set along with `stores`."""
        if name not in self.assigned.always:
            self.assigned = self.assigned.with_names({name})
            if (flag := self.variables.definite.assign(self.frame.path, name)) is not None:
                (stores or self.variables.trailing_stores).append((flag, const(1, flag.dtype)))

    def _on_name(self, node: ast.Name) -> Value:
        value, frame = super()._on_name(node), self._frame_of(node.id)
        if frame is not None and node.id not in self._assigned[frame.path]:
            self.variables.definite.read(frame.path, node.id, self.frame.source.location(node))
        return value

    def _only_if(self, condition: Expr, evaluate: Callable[[], Value]) -> Value:
        def under_condition() -> Value:
            with self.variables.definite.under(condition):
                return evaluate()

        return super()._only_if(condition, under_condition)

    def _run_assign(self, node: ast.Assign) -> None:
        is_simple = len(node.targets) == 1 and isinstance(node.targets[0], ast.Name | ast.Subscript)
        is_direct = is_simple and not has_call(node.targets)
        is_unpacked = len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple)
        value = (
            self.uncompacted(node.value)
            if is_unpacked
            else self.evaluate(node.value, may_be_pending=is_direct)
        )
        value = value if is_direct else self.deferred_items((node,), value)
        self.assign([(target, value) for target in node.targets])

    def _run_annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign([(node.target, self.deferred_items((node,), self.evaluate(node.value)))])

    def deferred_items(self, place: tuple[object, ...], value: Value) -> Value:
        """A value, or each in a tuple, protected from the earlier targets of the same assignment."""
        if isinstance(value, tuple):
            return type(value)(self.deferred_items((*place, n), item) for n, item in enumerate(value))
        site = (*self.frame.path, *place, "value")
        if isinstance(value, Selection):
            return named(self.out, value, site, "")
        if isinstance(value, List):
            return self.variables.lists.named(site, value)
        if is_array(value):
            return self.variables.arrays.named(site, value)
        is_loaded = isinstance(value, Tensor) and value.reads
        return self.out.defer(value.read(), site, "value", is_users=False) if is_loaded else value

    def assign(self, pairs: Sequence[Pair]) -> None:
        """Assign from left to right. Scalars that do not depend on each other make one statement."""
        stores: Stores = []
        for target, value in self._flattened(pairs):
            with self.at(target):
                if isinstance(target, ast.Name):
                    self._assign_name(target, value, stores)
                    continue
                if has_call([target]):
                    self.flush(stores)
                if isinstance(target, ast.Attribute) and target.attr == "shape":
                    self._assign_shape(target.value, value, stores)
                    continue
                view = self._view(target, stores)
                if isinstance(view, Entry):
                    self.flush(stores)
                    self.out.check_unchanged(value)
                    view.set(view.key, computed(self.out, value))
                    continue
                value = as_arrays(value)
                if isinstance(view, Records):
                    self.flush(stores)
                    self.out.check_unchanged(value)
                    assign_records(self.out, view, value)
                    continue
                if isinstance(view, Scatter):
                    self.out.check_unchanged(value)
                    scatters.assign(self.out, view, scatters.aligned(self.out, view, value))
                    continue
                written = [load.array for place, _ in stores for load in memory(place)]
                is_element = not view.shape and is_scalar(value)
                if not is_element or self.out.may_overlap(written, addressing(view)):
                    self.flush(stores)
                self.out.check_unchanged(value)
                if is_element:
                    stores.append((view.expr, stored(tensor(value), view.dtype)))
                else:
                    store(self.out, view, value)
        self.flush(stores, is_sole=all(target in self.sole_updates for target, _ in pairs))

    def flush(self, stores: Stores, is_sole: bool = False) -> None:
        """Emit the pending scalar stores as one statement, and then the trailing ones.

        With `is_sole`, each iteration sets the same tags and flags, so only the first needs to.
        """
        if stores:
            self.out.emit([target for target, _ in stores], [value for _, value in stores])
            stores.clear()
        if self.variables.trailing_stores:
            loop = self.out.loops[-1] if is_sole else None
            is_first = op("eq", loop.variable, loop.start) if loop else TRUE
            for target, _ in self.variables.trailing_stores if loop else ():
                self.out.builder.keep_between_iterations(memory(target)[0].array)
            with self.out.builder.condition(is_first, self.out.location):
                self.emit_unnumbered([], "set")

    def emit_unnumbered(self, stores: Stores, suffix: str) -> None:
        for target, value in (*stores, *self.variables.trailing_stores):
            (variable,) = memory(target)
            self.out.emit([variable], [value], name=f"{variable.array}_{suffix}")
        self.variables.trailing_stores.clear()

    def _flattened(self, pairs: Sequence[Pair]) -> Iterator[Pair]:
        for target, value in pairs:
            if isinstance(target, ast.Tuple | ast.List):
                with self.at(target):
                    unpacked = self._unpacked_into(target, value)
                yield from self._flattened(unpacked)
            else:
                yield target, value

    def _unpacked_into(self, target: ast.Tuple | ast.List, value: Value) -> list[Pair]:
        targets, value = target.elts, computed(self.out, value) if isinstance(value, Selection) else value
        if isinstance(value, List):
            self.out.check(op("eq", value.length, const(len(targets))), "wrong number of values to unpack")
            value = self.deferred_items((target,), tuple(map(value.item, range(len(targets)))))
        if isinstance(value, Tensor) and value.shape:
            same_extent(self.out, value.shape[0], const(len(targets)), "wrong number of values to unpack")
            value = self.deferred_items(
                (target,), tuple(element(self.out, value, n) for n in range(len(targets)))
            )
        if isinstance(value, Records) and not value.positions.rank:
            value = self.deferred_items((target,), tuple(read_field(value.field(n)) for n in value.names))
        if not isinstance(value, tuple):
            raise SourceError(f"cannot unpack {describe(value)}")
        for n, each in enumerate(targets):
            if isinstance(each, ast.Starred) and (end := len(value) - (len(targets) - n - 1)) >= n:
                targets = [*targets[:n], each.value, *targets[n + 1 :]]
                value = (*value[:n], FixedList(value[n:end]), *value[end:])
        if len(value) != len(targets):
            raise SourceError(
                f"cannot unpack {len(value)} value{'s' * (len(value) != 1)} into {len(targets)}"
            )
        return list(zip(targets, value, strict=True))

    def _assign_name(self, target: ast.Name, value: Value, stores: Stores) -> None:
        if isinstance(value, Iteration) and value.is_iterator:
            raise SourceError("an iterator cannot be kept in a variable: write it in the `for` itself")
        if is_array(value) or isinstance(value, Selection | List):
            self.flush(stores)
        self.out.check_unchanged(value)
        in_helper = bool(self.frame.path)
        if not in_helper and isinstance(value, Tensor) and isinstance(value.expr, Var) and not value.shape:
            self.variables.name_size(value.expr.name, target.id)
        site = self.site(target, target.id)
        self.frame.bindings[target.id] = self.variables.bind(site, value, stores, is_lazy=in_helper)
        self.note_assignment(target.id, stores)

    def _assign_shape(self, name: ast.expr, shape: Value, stores: Stores) -> None:
        """`x.shape = ...` changes the array under all its names, so it must have only this one."""
        array = self.evaluate(name)
        names = [key for key, each in self.frame.bindings.items() if getattr(each, "value", None) is array]
        is_shared = self.frame.open_loops or set(names) & {*parameter_names(self.frame.source.definition)}
        if not (isinstance(name, ast.Name) and is_array(array) and names == [name.id]) or is_shared:
            raise SourceError("the shape of this array cannot be assigned to: write `x = x.reshape(...)`")
        self._assign_name(name, reshaped(self.out, array, shape, copy=False), stores)

    def _view(self, target: ast.expr, stores: Stores) -> Tensor | Scatter | Records | Entry:
        """What a subscript target writes. The `stores` come first if its key is an array."""
        if (
            isinstance(target, ast.Attribute)
            and target.attr in PARTS
            and is_array(whole := self.evaluate(target.value))
        ):
            return self.out.writable(part(target.attr, self.out, self.out.writable(whole)))
        if isinstance(target, ast.Attribute) and isinstance(owner := self.owner_of(target), Records):
            return field_named(owner, target.attr)
        if isinstance(target, ast.Attribute) and target.attr == "flat":
            return self.out.writable(self.evaluate(target))
        if not isinstance(target, ast.Subscript):
            raise SourceError("only names, elements, slices and the fields of records can be assigned to")
        base, key = self.base_and_key(target, keeps_selections=True)
        if (entry := self.entry(base, key)) is not None:
            return entry
        if isinstance(base, Records):
            return self.record_part(base, key)
        if isinstance(base, List | FixedList):
            if isinstance(key, slice):
                raise SourceError("a slice of a list cannot be assigned to: use a loop, or an array")
            items = changeable(self.out, base)
            return Entry(key, items.item, items.set)
        base = computed(self.out, base) if isinstance(base, Selection) and base.is_named else base
        if isinstance(base, Selection):
            raise SourceError("this assigns to a copy: combine the masks, as in A[first & second]")
        if not is_array(base):
            hint = ": use an array, such as np.zeros(n)" if isinstance(base, tuple) else ""
            raise SourceError(f"cannot assign to an item of {describe(base)}{hint}")
        if any(map(_is_sequence, key_parts(key))):
            time = self.out.time
            self.flush(stores)
            if self.out.time > time:  # the key is read after them
                base, key = self.base_and_key(target, keeps_selections=True)
        if any(map(is_mask, parts := key_parts(key))) and sum(map(_is_sequence, parts)) > 1:
            key = with_positions(self.out, base, compacted(self.out, parts))
        return scatters.target(self.out, self.out.writable(base), key)

    def entry(self, base: Value, key: Value) -> Entry | None:
        """None unless the base is a dictionary."""
        return None

    def to_update(self, name: ast.Name) -> Value:
        return computed(self.out, self._on_name(name))

    def _run_augassign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            view, current = None, self.to_update(node.target)
            if is_list(current):
                list_library.update(self.out, node.op, current, self.evaluate(node.value))
                return
            if is_array(current):
                view = self.out.writable(current)
        else:
            with self.at(node.target):
                place = self._view(node.target, [])
            if isinstance(place, Scatter):
                self._update_scattered(node, place)
                return
            if isinstance(place, Entry):
                self._update_item(node, place)
                return
            view = tensor(place)
            current = view if view.shape else view.read()
        if view is not None and is_array(current):
            self._update_array(node, view)
            return
        if has_call([node.value]):
            current = self.deferred(node, current)
        start = self.out.time
        value = self.evaluate(node.value)
        self.out.check_unchanged(current)
        if view is not None and self.out.written_since(start, addressing(view)):
            raise SourceError(_CHANGES_SUBSCRIPT)
        result = self.binary(node.op, current, value)
        if view is None:
            self.assign([(node.target, result)])
        else:
            store(self.out, view, result)

    def _update_item(self, node: ast.AugAssign, place: Entry) -> None:
        held = index, current = self.deferred(
            node, (key := self.deferred((node, "key"), place.key), place.get(key))
        )
        value = self.evaluate(node.value)
        self.out.check_unchanged(held)
        place.set(index, computed(self.out, self.binary(node.op, current, value)))

    def _update_array(self, node: ast.AugAssign, view: Tensor) -> None:
        value = self._operand(node, addressing(view))
        update = _UPDATES.get(type(node.op))
        if not (update and writes_directly(self.out, view, value, update)):
            store(self.out, view, self._updated(node, view, computed(self.out, value)))

    def _update_scattered(self, node: ast.AugAssign, place: Scatter) -> None:
        """An element that is named twice is updated once."""
        value = scatters.aligned(self.out, place, self._operand(node, place.reads))
        if place.mask and isinstance(node.op, ast.MatMult):
            raise SourceError("`@=` cannot assign through a mask: write `A[mask] = A[mask] @ B`")
        result = self._updated(node, place.view.read(), value)
        scatters.assign(self.out, place, computed(self.out, result))

    def _operand(self, node: ast.AugAssign, unchanged: Iterable[str]) -> Value:
        start = self.out.time
        value = self.evaluate(node.value, may_be_pending=True)
        if self.out.written_since(start, unchanged):
            raise SourceError(_CHANGES_SUBSCRIPT)
        return value

    def _updated(self, node: ast.AugAssign, view: Tensor, value: Value) -> Value:
        result = self.binary(node.op, view, value)
        assert isinstance(result, Tensor | Pending)
        check_output(result.dtype, view.dtype, "in place")
        return result


def _is_sequence(part: Value) -> bool:
    return is_array(part) or isinstance(part, Selection | tuple)
