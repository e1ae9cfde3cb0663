"""Builds a Program from imperative code, whatever its language.

    b = Builder()
    n = b.size("n")
    A = b.declare(Array("A", FLOAT64, (n,), Role.ARGUMENT))
    with b.loop("i", ZERO, n) as i:
        with b.condition(op("lt", b.element(A, [i]), zero)) as branch:
            b.assign([b.element(A, [i])], [zero])
        with b.otherwise(branch):
            ...
    program = b.build("clamp", (Parameter("A"),))

Short-circuiting conditions are made with `both` and `either` from `blocks`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.blocks import (
    Assign,
    Block,
    Flattener,
    For,
    If,
    Region,
    assignments,
    both,
    conjuncts,
    header,
    merged,
)
from polyopt.frontends.forks import forks
from polyopt.frontends.let_scopes import with_short_scopes
from polyopt.frontends.size_facts import SizeFacts
from polyopt.model.budgets.work import allow_for_statements
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    DIVISIONS,
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Failure,
    Load,
    Op,
    Var,
    all_of,
    any_of,
    cast,
    const,
    guarded,
    loads,
    negation,
    op,
    operands,
    walk,
)
from polyopt.model.polyhedra.affine import most_divisions
from polyopt.model.program import Array, Parameter, Program, Role, fresh_name
from polyopt.model.statement import OPERANDS, Control, ControlKind

_MAX_PIECES = 32
_MAX_REMAINDERS = 8
_NODES_OF_A_STATEMENT = 20  # each so many take as long to read as a small statement


class Builder(SizeFacts):
    """Collects declarations and code. Names that it makes up avoid the `reserved` ones."""

    def __init__(self, wraps_negative: bool = False, reserved: Iterable[str] = ()) -> None:
        super().__init__(reserved)
        self.wraps_negative = wraps_negative
        self.arrays: dict[str, Array] = {}
        self._statement_names: set[str] = set()
        self._numbered = 0
        self._blocks: list[Block] = []
        self.code = self._blocks  # a `let` goes on in a list of its own
        self._loops: list[For] = []
        self.scopes: tuple[object, ...] = ()  # one for each open loop and branch
        self.is_discarding = False

    def declare(self, array: Array) -> Array:
        """Add an array, or replace the one of that name."""
        self.arrays[array.name] = array
        self._names.add(array.name)
        for extent in array.shape if array.role is Role.ARGUMENT else ():
            if isinstance(extent, Var) and extent.name not in self.derived:
                self.learn(op("ge", extent, ZERO))
        return array

    def temporary(
        self, wanted: str, dtype: DType, shape: Sequence[Expr] = (), is_users: bool = True
    ) -> Array:
        """An array whose life begins here, so that each iteration of the loops round it has a new one."""
        array = self.declare(Array(self.fresh(wanted, is_users), dtype, tuple(shape), Role.TEMPORARY))
        for loop in self._loops:
            loop.locals.add(array.name)
        return array

    def keep_between_iterations(self, temporary: str) -> None:
        for loop in self._loops:
            loop.locals.discard(temporary)

    def share_between_iterations(self, temporary: str, depth: int) -> None:
        """Those of so many of the innermost loops."""
        for loop in self._loops[-depth:]:
            loop.locals.discard(temporary)

    def written_in_loop(self) -> set[str]:
        """The arrays that the innermost loop assigns to so far."""
        return {target.array for step in assignments(self._loops[-1].body) for target in step.targets}

    @contextmanager
    def discarding(self) -> Iterator[None]:
        """All that is built or assumed inside is thrown away, but for derived sizes."""
        outer = dict(vars(self))
        for name, state in outer.items():
            if isinstance(state, list | set | dict) and name not in ("sizes", "derived"):
                setattr(self, name, state.copy())
        self._loops, self.is_discarding = [], True
        try:
            yield
        finally:
            vars(self).update(outer)
            self._names.update(self.sizes)

    def unknown(self, name: str) -> Var:
        """While `discarding`, a variable that may have any value."""
        variable = Var(fresh_name(name, {*self.region.iterators}))
        self.region = self.region.extended([variable.name])
        self.dynamic = {**self.dynamic, variable.name: variable.name}
        self.lets.add(variable.name)
        return variable

    def is_in_scope(self, *exprs: Expr) -> bool:
        """Whether none has the variable of a loop or a let that has ended."""
        return all(expr.variables <= {*self.sizes, *self.region.iterators} for expr in exprs)

    @property
    def counters(self) -> tuple[str, ...]:
        """The variables of the loops round the current place."""
        return tuple(name for name in self.region.iterators if name not in self.lets)

    def check(self, condition: Expr, failure: Failure) -> None:
        """Stop the kernel here unless any condition holds."""
        if not self.holds(condition):
            passed = self.temporary("passed", BOOL, is_users=False).at()
            self.assign([passed], [guarded(TRUE, condition, failure)], failure.location, "test", pinned=True)

    def subscript(self, array: Array, axis: int, index: Expr, location: Location | None = None) -> Expr:
        """An integer of any type as a subscript: affine if it can be, else checked as it is used."""
        index = cast(index, INDEX)
        affine = self.affine(index, location)
        return affine or Checked(index, array.shape[axis], self.wraps_negative, array.name, location)

    def element(self, array: Array, indices: Sequence[Expr], location: Location | None = None) -> Load:
        return array.at(*(self.subscript(array, axis, index, location) for axis, index in enumerate(indices)))

    @contextmanager
    def loop(
        self,
        name: str,
        start: Expr,
        stop: Expr | None,
        step: int = 1,
        location: Location | None = None,
        may_break: bool = False,
    ) -> Iterator[Var]:
        """A loop over Python's `range(start, stop, step)`. Its variable is renamed if `name` is taken.

        If it `may_break`, it need have no stop.
        """
        if len(self.counters) >= limits.MAX_LOOP_DEPTH:
            raise SourceError(f"loops are nested more than {limits.MAX_LOOP_DEPTH} deep", location)
        if step == 0:
            raise SourceError(f"the step of loop {name} is zero", location)
        bounds = [self._bound(name, bound, location) for bound in (start, stop) if bound is not None]
        variable = Var(fresh_name(name, {*self.arrays, *self.sizes, *self.region.iterators, *self.lets}))
        self._names.add(variable.name)
        inside, head = _in_range(variable, bounds[0], bounds[1:], step), None
        if may_break:
            control = Control(ControlKind.LOOP, variable.name, step, (inside,))
            head = self._header(self.next_name(), bounds, location, control)
        block = For(variable.name, step < 0, inside, head)
        self._blocks.append(block)
        self._loops.append(block)
        with self._inside(block.body, self.region.extended([variable.name]).where(inside)):
            sources = [self.dynamic[each] for each in inside.variables & self.dynamic.keys()]
            if sources or may_break:
                source = variable.name if may_break else max(sources, key=self.region.iterators.index)
                self.dynamic, self.depends_on_data = {**self.dynamic, variable.name: source}, True
            yield variable
        self._loops.pop()

    def leave(self, location: Location | None = None) -> None:
        """`break`. The innermost loop must be one that `may_break`."""
        self._blocks.append(self._header("break", (), location, Control(ControlKind.BREAK)))

    def let(
        self, name: str, value: Expr, facts: Callable[[Var], Expr], location: Location | None = None
    ) -> Var:
        """A variable that holds any int64 from here to the end of the block, and in which code can be affine.

        `facts(variable)` is an affine condition that the value is sure to meet.
        """
        variable = Var(self.fresh(name))
        self._names.add(variable.name)
        known = facts(variable)
        control = Control(ControlKind.LET, variable.name, facts=(known,))
        block = For(
            variable.name, False, known, self._header(f"{variable.name}_let", [value], location, control)
        )
        self._blocks.append(block)
        self._blocks, self.region = block.body, self.region.extended([variable.name]).where(known)
        self.dynamic = {**self.dynamic, variable.name: variable.name}
        self.lets.add(variable.name)
        return variable

    def keep_private(self, arrays: Iterable[str], location: Location | None = None) -> None:
        """Opens a scope for as long as the arrays are used, so that each iteration round it has its own."""
        if self._loops:
            blocks = self._blocks
            self.let("scope", ZERO, lambda variable: TRUE, location)
            assert isinstance(blocks[-1], For)
            blocks[-1].locals.update(arrays)

    def _header(
        self, name: str, values: Sequence[Expr], location: Location | None, control: Control
    ) -> Assign:
        self.declare(Array(OPERANDS, INDEX, (const(2),), Role.TEMPORARY))
        return header(self._statement_name(name, values, location), self.region, values, location, control)

    def _bound(self, loop: str, bound: Expr, location: Location | None) -> Expr:
        affine = self.affine(cast(bound, INDEX), location)
        if affine is None:
            is_data = any(isinstance(node, Load) for node in walk(bound))
            fault = "depends on data" if is_data else "is not affine"
            raise SourceError(
                f"a bound of loop {loop} {fault}: a bound may use sizes, and constant multiples of "
                "the enclosing loops' variables. Loop over a fixed range and test with `if` instead",
                location,
            )
        return affine

    @contextmanager
    def condition(self, condition: Expr, location: Location | None = None) -> Iterator[If]:
        """Code that runs if a truth value holds. The result is what `otherwise` takes."""
        terms = conjuncts(self._in_scope(within_limits(condition, location), location))
        exact = [term for term in terms if self.is_affine(term)] if self._can_split(condition) else []
        affine = all_of(*exact)
        data = reduce(both, [TRUE, *(term for term in terms if term not in exact)])
        branch = If(self.region, affine, data, location)
        self._blocks.append(branch)
        with self._inside(branch.then, self.region.where(affine), branch):
            yield branch

    def _can_split(self, condition: Expr) -> bool:
        """Each remainder can double the pieces of a domain. Past a point a condition is tested as data is."""
        remainders = sum(
            isinstance(node, Op) and node.name in DIVISIONS for node in walk(condition) if not loads(node)
        )
        divisions = max(self.region.residues, most_divisions(self.region.points))
        remainders += divisions if remainders else 0
        return self.region.points.n_basic_set() <= _MAX_PIECES and remainders <= _MAX_REMAINDERS

    def otherwise(self, branch: If) -> AbstractContextManager[None]:
        """The `else` of a condition that has just been left."""
        region = _where_not(branch.region, branch.affine) if branch.data == TRUE else branch.region
        return self._inside(branch.otherwise, region, branch)

    @contextmanager
    def _inside(self, blocks: list[Block], region: Region, branch: If | None = None) -> Iterator[None]:
        outer = self._blocks, self.region, self.depends_on_data, self._branches, self.dynamic
        self._blocks, self.region, self.scopes = blocks, region, (*self.scopes, object())
        if branch is not None:
            self.depends_on_data |= branch.data != TRUE or self.is_dynamic(branch.affine)
            self._branches += not branch.affine.variables.isdisjoint(self.sizes)
        try:
            yield
        finally:
            self._blocks, self.region, self.depends_on_data, self._branches, self.dynamic = outer
            self.scopes = self.scopes[:-1]

    def is_within(self, scopes: tuple[object, ...]) -> bool:
        """Whether every path to here passes a place that had these `scopes`."""
        return self.scopes[: len(scopes)] == scopes

    def next_name(self) -> str:
        """Use up the next of S0, S1, ..."""
        self._numbered += 1
        return f"S{self._numbered - 1}"

    def assign(
        self,
        targets: Sequence[Load],
        values: Sequence[Expr],
        location: Location | None = None,
        name: str | None = None,
        aliases: Sequence[str] = (),
        pinned: bool = False,
    ) -> str:
        """`targets = values`, each cast to its target's type. A `name` uses up no number. Gives the name."""
        name = self._statement_name(name or self.next_name(), values, location)
        for target in targets:
            self._in_scope(within_limits(target, location), location)
        stored = tuple(cast(value, target.dtype) for target, value in zip(targets, values, strict=True))
        self._blocks.append(
            Assign(name, self.region, tuple(targets), stored, location, tuple(aliases), None, pinned)
        )
        return name

    def _statement_name(self, wanted: str, values: Sequence[Expr], location: Location | None) -> str:
        if len(self._statement_names) >= limits.MAX_STATEMENTS:
            raise SourceError(f"there are more than {limits.MAX_STATEMENTS} statements", location)
        allow_for_statements(1 + sum(value.size for value in values) / _NODES_OF_A_STATEMENT)
        for value in values:
            self._in_scope(within_limits(value, location), location)
        self._statement_names.add(name := fresh_name(wanted, self._statement_names))
        return name

    def _in_scope(self, expr: Expr, location: Location | None) -> Expr:
        if OPERANDS in self.arrays:
            extents = (extent for element in loads(expr) for extent in self.arrays[element.array].shape)
            if not expr.variables.union(*(e.variables for e in extents)) <= {
                *self.sizes,
                *self.region.iterators,
            }:
                raise SourceError(
                    "data decides the shape of an array here, inside a loop or a branch that has ended: "
                    "make the array before that, at its largest size",
                    location,
                )
        return expr

    def build(self, name: str, parameters: Sequence[Parameter], **fields: Any) -> Program:
        """The finished program. `fields` are any others of `Program`."""
        arguments = {array.name for array in self.arrays.values() if array.role is Role.ARGUMENT}
        flattener = Flattener(lambda name: self.temporary(name, BOOL, is_users=False).at(), arguments)
        blocks = with_short_scopes(self.code, self.arrays) if self.lets else self.code
        order = flattener.order(merged(blocks, arguments))
        statements = tuple(flattener.statements.values())
        used = {
            node.array
            for statement in statements
            for node in walk(*statement.expressions)
            if isinstance(node, Load)
        }
        arrays = {a.name: a for a in self.arrays.values() if a.role is not Role.TEMPORARY or a.name in used}
        collected: dict[str, Any] = {
            "derived": dict(self.derived),
            "requirements": tuple(self.requirements),
            "conditions": tuple(self.conditions),
            "expectations": tuple(self.expectations),
            "forks": tuple(dict.fromkeys(forks(blocks, frozenset(self.sizes)))),
            "wraps_negative": self.wraps_negative,
        }
        return Program(
            name, tuple(parameters), arrays, tuple(self.sizes), statements, order, **(collected | fields)
        )


def within_limits(expr: Expr, location: Location | None) -> Expr:
    """The expression, unless it is too large. Call it on the parts of a long chain as the chain grows."""
    if expr.depth > limits.MAX_EXPRESSION_DEPTH:
        raise SourceError(f"an expression is nested more than {limits.MAX_EXPRESSION_DEPTH} deep", location)
    if expr.size > limits.MAX_EXPRESSION_NODES:
        raise SourceError(f"an expression has more than {limits.MAX_EXPRESSION_NODES} parts", location)
    return expr


def _where_not(region: Region, condition: Expr) -> Region:
    """isl's complements of `x % n == 0`, `x % n == 1`, ... have a division each. Inequalities share one."""
    match condition:
        case Op("eq", (Op("mod" | "truncmod", (_, Const(divisor))) as remainder, Const() as value)):
            if divisor > _MAX_REMAINDERS:
                others = region.where(any_of(op("lt", remainder, value), op("gt", remainder, value)))
                return replace(others, residues=region.residues + 1)
    return region.where(negation(condition))


def _in_range(variable: Var, start: Expr, stops: Sequence[Expr], step: int) -> Expr:
    """Each candidate of a `max` or `min` is a bound of its own, which keeps the set convex."""
    reached, before, latest, earliest = ("ge", "lt", "max", "min") if step > 0 else ("le", "gt", "min", "max")
    return all_of(
        *(op(reached, variable, bound) for bound in operands(start, latest)),
        *(op(before, variable, bound) for stop in stops for bound in operands(stop, earliest)),
        op("eq", (variable - start) % abs(step), ZERO) if abs(step) > 1 else TRUE,
    )
