"""Writes new statements and loops from formulas, in the coordinates of blocks."""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.model import tree
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, ZERO, Expr, Load, Var, all_of, const, op, substitute
from polyopt.model.program import Array, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.online.cascade import Cascade
from polyopt.schedule.data.online.points import Points, as_domain, where, without
from polyopt.schedule.data.staging import new_buffer


class Axis:
    """A variable that is cut into blocks: it is `size * block + within`."""

    def __init__(self, cascade: Cascade, name: str, size: int) -> None:
        stem = name.rstrip("0123456789_") or name
        self.name, self.block, self.within = name, cascade.fresh(f"{stem}_block"), cascade.fresh(f"{stem}_in")
        self.value = Var(self.block) * size + Var(self.within)
        self.range = where(all_of(op("ge", Var(self.within), ZERO), op("lt", Var(self.within), const(size))))
        self._link = self.range.intersect(where(op("eq", Var(name), self.value)))

    def cut(self, points: Points) -> Points:
        return without(points.intersect(self._link), [self.name])


class Writer:
    """The iterators of a statement are those of the place, and then the ones that it is given."""

    def __init__(self, cascade: Cascade, lanes: int, items: int) -> None:
        self.cascade = cascade
        cascade.taken |= {loop.name for loop in cascade.place.loops}
        self.lane = Axis(cascade, cascade.lane, lanes) if cascade.lane else None
        self.item = Axis(cascade, cascade.item, items)
        self.batch = tuple(name for name in cascade.rows if name != cascade.lane)
        # The loops round a block of rows, and that across it.
        self.rows = (*self.batch, self.lane.block) if self.lane else self.batch
        self.lanes = (self.lane.within,) if self.lane else ()
        self.statements: dict[str, Statement] = {}
        self.arrays: list[Array] = []
        self._names = {*cascade.nest.program.names, *(loop.name for loop in cascade.nest.loops)}

    def fresh(self, wanted: str) -> str:
        self._names |= self.cascade.taken
        self._names.add(name := fresh_name(wanted, self._names))
        return name

    def buffer(self, name: str, dtype: DType, indices: Sequence[str]) -> Load:
        subscripts = (*self.cascade.outer, *indices)
        self.arrays.append(new_buffer(self.fresh(name), dtype, len(subscripts)))
        return self.arrays[-1].at(*map(Var, subscripts))

    def in_blocks(self, points: Points) -> Points:
        """The same rows, each as a block and a lane."""
        return self.lane.cut(points) if self.lane else points

    def whole(self, points: Points) -> Points:
        """All lanes of a block, if any of them is among the points."""
        return without(self.lane.cut(points), self.lanes).intersect(self.lane.range) if self.lane else points

    def assign(
        self, name: str, loops: Sequence[str], points: Points, target: Load, value: Expr, guard: Expr = TRUE
    ) -> Leaf:
        """`points` has blocks of rows if the loops do. Its items are cut here."""
        name, iterators = self.fresh(name), (*self.cascade.outer, *loops)
        axes = [axis for axis in (self.lane, self.item) if axis and axis.block in loops]
        if self.item in axes:
            points = without(self.item.cut(points), {self.item.within} - set(loops))
        values = {axis.name: axis.value for axis in axes}
        location = self.cascade.seed.location
        statement = Statement(
            name, iterators, as_domain(points, name, iterators), (target,), (value,), guard, None, location
        )
        self.statements[name] = statement.rewritten(lambda expr: substitute(expr, values))
        return Leaf(name)

    def loops(self, names: Sequence[str], *body: Node) -> Node:
        """A nest, without the statements that have no instances."""
        node = tree.sequence(body)
        node = tree.restrict(
            node, {name for name in node.statements if not self.statements[name].domain.is_empty()}
        )
        for name in reversed(names) if node.statements else ():
            node = Loop(
                name, {each: self.statements[each].scope.value(Var(name)) for each in node.statements}, node
            )
        return node

    def nest(
        self,
        name: str,
        outer: Sequence[str],
        own: Sequence[str],
        points: Points,
        target: Load,
        value: Expr,
        guard: Expr = TRUE,
    ) -> Node:
        """One statement, inside its own loops."""
        return self.loops(own, self.assign(name, (*outer, *own), points, target, value, guard))
