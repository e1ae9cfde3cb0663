"""Turns a read into an array element, and finds the reads that leave their tensor."""

from __future__ import annotations

import islpy as isl

from polyopt.errors import SourceError
from polyopt.frontends.builder import Builder
from polyopt.frontends.compute.nodes import Read
from polyopt.model.expr import ZERO, Checked, Expr, Load, all_of, negation, op
from polyopt.model.linear import evaluate
from polyopt.model.polyhedra.affine import PARAM, SET, fix_sizes, size_names
from polyopt.model.program import Array, Role

_EXAMPLE_SIZE = 4


def element(builder: Builder, array: Array, indices: list[Expr], read: Read) -> Load:
    return array.at(*(_subscript(builder, array, axis, index, read) for axis, index in enumerate(indices)))


def _subscript(builder: Builder, array: Array, axis: int, index: Expr, read: Read) -> Expr:
    """A read that is out of range at all sizes is refused now; at some sizes, by the call."""
    index, extent = builder.subscript(array, axis, index, read.location), array.shape[axis]
    inside = all_of(op("ge", index, ZERO), op("lt", index, extent))
    if isinstance(index, Checked) or builder.holds(inside):
        return index
    outside = builder.region.where(negation(inside)).points
    always = builder.region.points.params().is_subset(outside.params())
    if array.role is Role.ARGUMENT and not always:
        return index
    if builder.depends_on_data:
        return Checked(index, extent, False, array.name, read.location)
    what = f"{array.name} is read out of range along axis {axis}"
    if always:
        example = _example(builder, outside, index, extent)
        raise SourceError(
            f"{what}: {example}. Guard the read with po.where, or use po.ops.pad", read.location
        )
    sizes = sorted({*size_names(outside), *extent.variables})
    when = ", ".join(f"{size} = {{{size}}}" for size in sizes)
    builder.require(inside, f"{what} when {when}", read.location, "subscript")
    return index


def _example(builder: Builder, outside: isl.Set, index: Expr, extent: Expr) -> str:
    iterators = builder.region.iterators
    sizes = dict.fromkeys(sorted({*size_names(outside), *extent.variables}), _EXAMPLE_SIZE)
    if fix_sizes(outside, sizes).is_empty():
        point = outside.sample_point()
        found = (point.get_coordinate_val(PARAM, n).to_python() for n in range(outside.dim(PARAM)))
        sizes |= zip(size_names(outside), found, strict=True)
    point = fix_sizes(outside, sizes).lexmin().sample_point()
    values = sizes | {name: point.get_coordinate_val(SET, n).to_python() for n, name in enumerate(iterators)}
    shown = [
        f"{name} = {value}" for name, value in values.items() if name in index.variables | extent.variables
    ]
    place = f"at {', '.join(shown)} " if shown else ""
    return f"{place}the subscript is {evaluate(index, values)} and the extent is {evaluate(extent, values)}"
