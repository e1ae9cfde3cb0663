"""Which temporaries NumPy may keep in another order than C's. It gives a result the order of its operands."""

from __future__ import annotations

from collections.abc import Mapping

from polyopt.frontends.python.values.tensors import Tensor
from polyopt.model.expr import Expr, Load, Slot, loads, walk
from polyopt.model.program import Array, Role


class Orders:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        self.transposed: set[str] = set()
        self.models: dict[str, list[Array]] = {}  # for a temporary, the arguments whose order it would take
        self._row_major: set[tuple[Expr, tuple[Expr, ...]]] = set()
        self.is_modelled = False  # whether an array has been made in Fortran's order, or `like` one

    def note(self, temporary: Tensor, value: Tensor | None = None) -> None:
        """A new temporary holds the value. With None, it holds nothing yet."""
        is_plain = not self.is_modelled if value is None else self.is_row_major(value)
        if temporary.rank > 1 and not is_plain:
            self.transposed |= temporary.reads
        elif value is not None and (value.expr, value.shape) not in self._row_major:
            whole = [load.array for load in loads(value.expr) if len(self.axes_of(load)) == value.rank]
            found = [self._models_of(self._arrays[name], value.rank) for name in whole]
            if all(found):  # one operand that is sure to have C's order settles it
                self.models |= {name: [a for some in found for a in some] for name in temporary.reads}

    def _models_of(self, array: Array, rank: int) -> list[Array]:
        """The code for an argument knows only which axis is adjacent, and not the order of the others."""
        if array.role is not Role.ARGUMENT:
            return self.models.get(array.name, [])
        return [array] * (rank > (1 if array.contiguous_axis is None else 2))

    def in_row_major(self, value: Tensor) -> Tensor:
        """The value, noted to have C's order whatever its operands have."""
        self._row_major.add((value.expr, value.shape))
        return value

    def is_row_major(self, value: Tensor) -> bool:
        if (value.expr, value.shape) in self._row_major:
            return True
        # Where the operands disagree, C's order wins.
        found = [order for load in loads(value.expr) if len(order := self.axes_of(load)) > 1]
        if any(order == list(range(value.rank)) for order in found) and not self.is_modelled:
            return True
        return not self.is_modelled and all(order == sorted(order) for order in found)

    def axes_of(self, load: Load) -> list[int]:
        """The axes of the value that move through the array, from the longest step to the shortest."""
        slots = (node.position for index in load.indices for node in walk(index) if isinstance(node, Slot))
        order, array = list(dict.fromkeys(slots)), self._arrays[load.array]
        if array.name in self.transposed:
            return sorted(order, reverse=True)
        return order if array.contiguous_axis in (None, array.rank - 1) else order[::-1]
