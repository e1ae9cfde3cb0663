"""Classes of floating-point expressions that may have the same value, at some time or other.

This is congruence closure with subscripts and time left out. An array is in the class of whatever is assigned
to it, and a choice is in the class of what it may choose.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from polyopt.codegen.ir import Assign
from polyopt.model.expr import EXTREMA, Cast, Const, Expr, Guarded, Load, Op, Select, loads, walk


def _passed_on(node: Expr) -> tuple[Expr, ...]:
    """The operands whose value the node may have, up to its sign and its type."""
    match node:
        case Select(_, then, otherwise):
            return then, otherwise
        case Guarded(_, value):
            return (value,)
        case Cast(value) if value.dtype.is_float:
            return (value,)
        case Op(name, args) if name in EXTREMA or name in ("neg", "abs"):
            return args
    return ()


class ValueClasses:
    def __init__(self, roots: Sequence[Expr], assigns: Sequence[Assign]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        floats = [node for node in walk(*roots) if node.dtype.is_float]
        writes = [pair for each in assigns for pair in zip(each.targets, each.values, strict=False)]
        writers = Counter(self._storage(target) for target, _ in writes)
        # The elements of a table of coefficients are told apart, unless some subscript varies.
        indexed = {e.array for e in loads(*roots) if not all(isinstance(i, Const) for i in e.indices)}
        for node in floats:
            if isinstance(node, Load):
                self._join(node, node.array if node.array in indexed else node)
            elif isinstance(node, Const):
                self._join(node, repr(abs(node.value)))
            elif isinstance(node, Cast) and not node.value.dtype.is_float:
                self._join(node, "$integer")
            for source in _passed_on(node):
                if not isinstance(source, Const):
                    self._join(node, source)
        for target, value in writes:
            # A constant that only starts a variable off would join it to every other that starts there.
            if value.dtype.is_float and (writers[self._storage(target)] == 1 or not isinstance(value, Const)):
                self._join(target, value)
        self._close([node for node in floats if isinstance(node, Op) and not _passed_on(node)])

    def of(self, node: Hashable) -> Hashable:
        path = []
        while node in self._parents:
            path.append(node)
            node = self._parents[node]
        self._parents.update(dict.fromkeys(path, node))
        return node

    def form(self, node: Op) -> Hashable:
        """What is the same for one operator on operands of the same classes."""
        args = tuple(map(self.of, node.args))
        return node.name, node.dtype, frozenset(args) if node.name in ("add", "mul") else args

    @staticmethod
    def _storage(target: Expr) -> Hashable:
        return target.array if isinstance(target, Load) else target

    def _join(self, one: Hashable, other: Hashable) -> bool:
        one, other = self.of(one), self.of(other)
        if one != other:
            self._parents[one] = other
        return one != other

    def _close(self, operations: list[Op]) -> None:
        operations.sort(key=lambda node: node.depth)
        has_changed = True
        while has_changed:
            has_changed = False
            alike: defaultdict[Hashable, list[Op]] = defaultdict(list)
            for node in operations:
                same = alike[self.form(node)]
                same.append(node)
                has_changed |= self._join(node, same[0])
