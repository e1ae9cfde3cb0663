"""The memory of a name whose array differs in shape from path to path, or from iteration to iteration."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.selections import Selection, compact_into, compacted
from polyopt.frontends.python.emit.stores import Pending, computed, store
from polyopt.frontends.python.values.tensors import Tensor, axis, whole
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ZERO, Expr, all_of, const, loads, op
from polyopt.model.resizing import Resize


def is_length(least: Expr, length: Expr) -> Expr:
    """What holds of the length of an array that is in memory."""
    return all_of(op("ge", length, least), op("le", length, const(LARGEST_OPTIMISED_SIZE)))


class ResizableCell:
    """A resizable array, and a scalar for each extent. `latest` is the array as it was last read or set."""

    def __init__(self, out: Emitter, name: str, dtype: DType, rank: int) -> None:
        self._out = out
        self.array = out.resizable(name, dtype, rank, is_users=True)
        self.extents = [out.builder.temporary(f"{name}_dim{n}", INDEX, (), False).at() for n in range(rank)]
        self.latest = whole(self.array)
        out.builder.keep_private([self.array.name, *(each.array for each in self.extents)], out.location)

    def extent(self, number: int) -> Expr:
        held = self.extents[number]
        return self._out.let(held, held.array, partial(is_length, ZERO))

    def with_shape(self, *shape: Expr) -> Tensor:
        self._out.shapes[self.array.name] = shape
        self.latest = replace(whole(self.array), shape=shape)
        return self.latest

    def assign(self, value: Tensor | Pending | Selection) -> Tensor:
        """Gives the array afterwards."""
        out = self._out
        if isinstance(value, Selection):
            return self._compacted(value)
        if self.array.name not in value.reads:
            store(out, self._resized(value.shape, Resize.RENEW), value)
        elif self._begins_with_itself(value):
            target = self._resized(value.shape, Resize.KEEP)
            if isinstance(value, Pending):
                value.write(target, "")
        elif isinstance(value, Tensor) and self._has_extents(value.shape):
            store(out, self.with_shape(*value.shape), value)
        else:
            self.assign(
                computed(out, value) if isinstance(value, Pending) else out.to_temporary(value, "staged")
            )
        return self.latest

    def _has_extents(self, shape: tuple[Expr, ...], first: int = 0) -> bool:
        return all(map(self._out.are_equal, self.latest.shape[first:], shape[first:]))

    def _begins_with_itself(self, value: Tensor | Pending) -> bool:
        """As in `a = a[:count]` and `a = np.concatenate((a, b))`, which need not copy `a`."""
        first, *others = value.parts if isinstance(value, Pending) and value.parts else [value]
        is_read_again = any(self.array.name in each.reads for each in others)
        is_prefix = isinstance(first, Tensor) and first.expr == self.latest.expr
        return is_prefix and self._has_extents(first.shape, 0 if is_read_again else 1)

    def _compacted(self, selection: Selection) -> Tensor:
        """In place, if each item is read before its place is written."""
        out, name = self._out, self.array.name
        shape = (selection.most_items(out), *selection.item_shape)
        if name not in selection.reads:
            out.resize(self.array, shape, Resize.RENEW)
        elif not (
            selection.mask.rank == 1
            and all(load == self.latest.expr for load in loads(selection.values.expr) if load.array == name)
            and all(load.indices[0] == axis(0) for load in loads(selection.mask.expr) if load.array == name)
            and self._has_extents(shape, 1)
        ):
            return self.assign(compacted(out, selection))
        return self._resized(compact_into(out, selection, self.with_shape(*shape)).shape, Resize.KEEP)

    def _resized(self, shape: tuple[Expr, ...], how: Resize) -> Tensor:
        self._out.resize(self.array, shape, how)
        self._out.emit(self.extents, shape, name=f"{self.array.name}_shape")
        return self.with_shape(*shape)
