"""The shapes and layouts of the arrays that a region is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polyopt.frontends.c import derived
from polyopt.frontends.c.assignments import Assignments
from polyopt.frontends.c.derived import Field
from polyopt.frontends.c.links import Links
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.model.expr import Expr, const
from polyopt.model.program import Array, Role

_MOST_INTERLEAVED = 16  # elements of a member; a longer one has vectors of its own


class OutsideArrays:
    def __init__(
        self, lower: Assignments, context: RegionContext, links: Links, enter: Callable[[Node], None]
    ) -> None:
        """`enter` binds the variables of an expression."""
        self._lower, self._context, self._links, self._enter = lower, context, links, enter
        self._builder, self._bindings, self._plan = lower.builder, lower.bindings, lower.bindings.plan
        self._extents: dict[tuple[Variable, int], Expr] = {}

    def enter(self, variable: Variable) -> None:
        lower, builder, node = self._lower, self._builder, variable.declaration
        name = builder.fresh(variable.name, is_users=variable.name == variable.root.name)
        builder.reserve(name)
        is_flat = derived.carrier(variable) in self._plan.row_lengths
        shape = tuple(self._extent(variable, axis, is_flat) for axis in range(variable.type.rank))
        array = Array(name, lower.element_type(variable.type, node), shape, Role.ARGUMENT)
        if isinstance(variable, Field) and variable.outer_rank:
            array = self._as_member(array, variable)
        has_row_pointers = self._bindings.is_embedded and derived.has_row_pointers(variable)
        self._bindings.arrays[variable] = builder.declare(replace(array, has_row_pointers=has_row_pointers))
        self._links.variables[name] = variable

    def own_shape(self, variable: Variable) -> list[Expr] | None:
        """That of a local array that only the region uses, if it can be a temporary."""
        rank = variable.type.rank
        if not self._bindings.is_embedded and not all(self._declared(variable, axis) for axis in range(rank)):
            return None
        return [self._extent(variable, axis, False) for axis in range(rank)]

    def _extent(self, variable: Variable, axis: int, is_flat: bool) -> Expr:
        while isinstance(variable, Field) and axis < variable.outer_rank:
            variable = variable.parent
        if (variable, axis) not in self._extents:
            extent = None if is_flat else self._declared(variable, axis)
            if extent is None:
                extent = self._builder.size(self._builder.fresh(f"{variable.name}_dim{axis}"))
                self._links.extents[extent.name] = variable, axis
            self._extents[variable, axis] = extent
        return self._extents[variable, axis]

    def _declared(self, variable: Variable, axis: int) -> Expr | None:
        """C ignores the first extent of a parameter, and embedded code asks `sizeof` for the others."""
        node, lower, context = variable.type.extents[axis], self._lower, self._context
        if node is None or variable.type.pointers[axis]:
            return None
        if any(isinstance(each, Field) for each in derived.lineage(variable)):
            count = lower.unit.symbols.integer(node)
            return None if count is None or derived.is_flexible(variable, axis, count) else const(count)
        if self._bindings.is_embedded or not context.is_pure(node):
            return None
        if context.ever_written.intersection(lower.flow.mentioned(node)):
            return None
        self._enter(node)
        return lower.extent(node)

    def _as_member(self, array: Array, variable: Field) -> Array:
        """With their places known, the members of an array of structs can share vectors."""
        carrier = derived.carrier(variable)
        array = replace(array, unit_axis=-1 if variable.member.type.rank else None)
        kin = [each for each in self._plan.needed if derived.carrier(each) is carrier]
        is_by_value = not (
            self._bindings.is_embedded or derived.is_behind_pointer(variable) or carrier.root is carrier
        )
        if (
            is_by_value
            or not self._plan.assumes
            or not all(map(self._spacing, [variable] if self._bindings.is_embedded else kin))
        ):
            return array
        offset, *steps = self._spacing(variable)
        strides = (*[0] * (array.rank - len(steps)), *(step // array.dtype.itemsize for step in steps))
        strides = strides if array.unit_axis is None else (*strides[:-1], 0)
        return replace(array, strides=strides, record=derived.spelled(carrier), offset=offset)

    def _spacing(self, variable: Variable) -> list[int]:
        """In bytes: its offset in the struct, and its strides from the last axis of the array of those."""
        layouts, dtype = self._lower.layouts, variable.type.dtype
        has_rows = self._bindings.is_embedded and derived.has_row_pointers(variable)
        if dtype is None or (has_rows and (dtype.is_complex or self._context.unit.source.assumed.is_bare)):
            return []
        offset, steps = 0, list[int]()
        while isinstance(variable, Field) and variable.outer_rank:
            inner, struct = variable.member.type, variable.parent.type.struct
            layout, size = struct and layouts.of(struct), layouts.size(inner)
            if not layout or not size or any(inner.pointers) or variable.follows:
                return []
            if inner.rank and size.bytes > _MOST_INTERLEAVED * size.alignment:
                return []
            sizes = (layouts.size(inner.subscripted(axis + 1)) for axis in range(inner.rank))
            steps = [*(each.bytes for each in sizes if each), *steps]
            offset, variable = offset + layout.offsets[variable.member], variable.parent
        whole = layouts.size(variable.type.subscripted(variable.type.rank))
        found = [offset, whole.bytes, *steps] if whole else []
        return [] if any(each % dtype.itemsize for each in found[1:]) else found

    def shape_flat_arrays(self) -> None:
        """Once every size exists, give each delinearised array its rows."""
        for variable, array in list(self._bindings.arrays.items()):
            lengths = self._plan.row_lengths.get(carrier := derived.carrier(variable))
            if lengths and array.role is Role.ARGUMENT and array.rank == 1:
                extents = [self._builder.affine(each, name=f"{carrier.name}_row") or each for each in lengths]
                strides = array.strides and (*[0] * len(extents), *array.strides)
                flat = replace(array, shape=(*array.shape, *extents), flat=True, strides=strides)
                self._bindings.arrays[variable] = self._builder.declare(flat)
