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

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

import islpy as isl

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.blocks import (
    Assign,
    Block,
    Flattener,
    For,
    If,
    Region,
    both,
    conjuncts,
    header,
    merged,
)
from polyopt.frontends.forks import forks
from polyopt.frontends.let_scopes import with_short_scopes
from polyopt.model.budgets.work import allow_for_statements
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    DIVISIONS,
    FALSE,
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Failure,
    Load,
    Op,
    Select,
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
    precondition,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.operators import OPERATORS
from polyopt.model.polyhedra.affine import Scope, most_divisions, set_expr, size_set
from polyopt.model.program import Array, Parameter, Program, Requirement, Role, fresh_name
from polyopt.model.statement import OPERANDS, Control, ControlKind

_MAX_PIECES = 32
_MAX_REMAINDERS = 8
_NODES_OF_A_STATEMENT = 20  # each so many take as long to read as a small statement


class Builder:
    """Collects declarations and code. Names that it makes up avoid the `reserved` ones."""

    def __init__(self, wraps_negative: bool = False, reserved: Iterable[str] = ()) -> None:
        self.wraps_negative = wraps_negative
        self.arrays: dict[str, Array] = {}
        self.sizes: list[str] = []
        self.derived: dict[str, Expr] = {}
        self.requirements: list[Requirement] = []
        self.conditions: list[Expr] = []
        self.expectations: list[Expr] = []
        self.region = Region((), Scope().universe())
        # The variables whose ranges data decides, each with the last header's variable that it rests on.
        self.dynamic: dict[str, str] = {}
        self.lets: set[str] = set()  # in scope or not
        self.depends_on_data = False  # whether data decides if the current place is reached
        self._reserved = frozenset(reserved)
        self._names: set[str] = set()
        self._statement_names: set[str] = set()
        self._numbered = 0
        self._known = isl.Set("{ : }")  # of the sizes
        # A region, the facts about sizes, the points that both allow, and the conditions tested on those.
        self._reached = self.region, self._known, self.region.points
        self._answers: dict[Expr, bool] = {}
        self._branches = 0  # how many that the sizes decide are open
        self._blocks: list[Block] = []
        self._program = self._blocks  # a `let` goes on in a list of its own
        self._loops: list[For] = []
        self.scopes: tuple[object, ...] = ()  # one for each open loop and branch

    def fresh(self, wanted: str, is_users: bool = False) -> str:
        """A name that is free. The user's own name for a thing may be a reserved one."""
        if is_users and wanted not in self._names:
            return wanted
        return fresh_name(wanted, self._names | self._reserved)

    def reserve(self, name: str) -> None:
        """Keep a name for something that is declared later."""
        self._names.add(name)

    def size(self, name: str) -> Var:
        """Declare a size, unless it is one already."""
        if name not in self.sizes:
            self.sizes.append(name)
            self._names.add(name)
        return Var(name)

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

    @property
    def counters(self) -> tuple[str, ...]:
        """The variables of the loops round the current place."""
        return tuple(name for name in self.region.iterators if name not in self.lets)

    def is_dynamic(self, expr: Expr) -> bool:
        """Whether data decides the range of one of its variables, so that no call can be tested for it."""
        return not expr.variables.isdisjoint(self.dynamic)

    def check(self, condition: Expr, failure: Failure) -> None:
        """Stop the kernel here unless any condition holds."""
        if not self.holds(condition):
            passed = self.temporary("passed", BOOL, is_users=False).at()
            self.assign([passed], [guarded(TRUE, condition, failure)], failure.location, "test", pinned=True)

    def expect(self, condition: Expr) -> None:
        """Note that an affine condition on `let` variables nearly always holds."""
        if condition.variables <= {*self.lets, *self.sizes} and condition not in self.expectations:
            self.expectations.append(condition)

    def require(
        self, condition: Expr, message: str, location: Location | None = None, kind: str = ""
    ) -> None:
        """Make it an error to reach the current place unless an affine condition, or one of sizes, holds."""
        if self.is_dynamic(condition):
            # Such a message has no room for the sizes.
            text = re.sub(r": extents .*", "", message).replace("{{", "{").replace("}}", "}")
            self.check(condition, Failure(kind, text, location))
            return
        on_sizes = self._whenever_reached(condition)
        if on_sizes != TRUE and all(known.condition != on_sizes for known in self.requirements):
            self.requirements.append(Requirement(on_sizes, message, location, kind))
            self.learn(on_sizes)

    def assume(self, condition: Expr) -> None:
        """As `require`, but a call that breaks the condition runs the program's fallback.

        Outside branches it is assumed even if no loop runs, which keeps what is known of the sizes convex.
        """
        if self.is_dynamic(condition):
            raise SourceError("this needs a shape that does not depend on data: write it as a loop")
        on_sizes = self._whenever_reached(condition, exactly=self._branches > 0)
        if on_sizes == TRUE or on_sizes in self.conditions:
            return
        if (sizes := size_set(on_sizes)) is not None:
            on_sizes = set_expr(sizes)
            self.conditions = [
                earlier
                for earlier in self.conditions
                if earlier.variables != on_sizes.variables or not _is_implied(earlier, sizes)
            ]
        self.conditions.append(on_sizes)
        self.learn(on_sizes)

    def learn(self, fact: Expr) -> None:
        """Note a fact about the sizes that holds in every call."""
        sizes = size_set(fact)
        if sizes is not None and sizes.n_basic_set() == 1:
            self._known = self._known.intersect(sizes)

    def _whenever_reached(self, condition: Expr, exactly: bool = True) -> Expr:
        """A condition on sizes under which `condition` holds wherever the current place is reached."""
        if self.holds(condition):
            return TRUE
        reached = self.region.points.params()
        if not condition.variables.isdisjoint(self.region.iterators):
            violated = self.region.where(negation(condition)).points.params()
            condition = set_expr(reached.subtract(violated).coalesce().gist(reached.intersect(self._known)))
        if not exactly and condition != FALSE:
            return condition
        return any_of(negation(set_expr(reached.gist(self._known))), condition)

    def holds(self, condition: Expr) -> bool:
        """Whether a condition is affine, and true here in any call that meets the conditions so far."""
        if simplify(condition) == TRUE:
            return True
        points = self.region.scope.where(condition)
        if points is None:
            return False
        if self._reached[0] is not self.region or self._reached[1] is not self._known:
            self._reached = self.region, self._known, self.region.points.intersect_params(self._known)
            self._answers.clear()
        if condition not in self._answers:
            self._answers[condition] = bool(self._reached[2].is_subset(points))
        return self._answers[condition]

    def is_affine(self, expr: Expr) -> bool:
        scope = self.region.scope
        return (scope.where(expr) if expr.dtype is BOOL else scope.value(expr)) is not None

    def is_of_sizes(self, expr: Expr) -> bool:
        """Whether a call can compute an integer or a truth value from the sizes alone."""
        return expr.variables.isdisjoint(self.region.iterators) and not any(
            isinstance(node, Load | Checked) or node.dtype.is_inexact for node in walk(expr)
        )

    def affine(self, expr: Expr, location: Location | None = None, name: str = "size") -> Expr | None:
        """An int64 expression made affine, by giving a derived size to each part such as `m * n`; or None."""
        if self.is_affine(expr):
            return simplify(expr)
        expr = rewrite(expr, self._wrapped_once)
        if not self.is_affine(self._with_derived(expr, lambda part: Var(name))):
            return None
        return simplify(self._with_derived(expr, lambda part: self._derive(part, location, name)))

    def _wrapped_once(self, node: Expr) -> Expr:
        """A periodic neighbour, `(i + 1) % n`, is affine where it never lies more than one period away."""
        match node:
            case Op("mod" | "truncmod" as name, (value, period), dtype) if dtype is INDEX:
                if self.is_affine(node):
                    return node
                lowest = -period if name == "mod" else ZERO
                if self.holds(all_of(op("le", lowest, value), op("lt", value, period * 2))):
                    inside = select(op("lt", value, period), value, value - period)
                    if self.holds(op("ge", value, ZERO)):
                        return inside
                    below = value if self.holds(op("lt", value, period)) else inside
                    return select(op("lt", value, ZERO), value + period, below)
        return node

    def opaque(self, expr: Expr) -> Expr:
        """A piecewise expression of sizes as one derived size, so that isl does not split on its cases."""
        is_piecewise = any(
            isinstance(n, Select) or getattr(n, "name", "") in ("min", "max") for n in walk(expr)
        )
        return self._derive(expr, None, "size") if is_piecewise and self.is_of_sizes(expr) else expr

    def _with_derived(self, expr: Expr, derive: Callable[[Expr], Expr]) -> Expr:
        if isinstance(expr, Load | Checked) or self.is_affine(expr):
            return expr
        is_sum = isinstance(expr, Op) and expr.name in ("add", "sub")
        if expr.dtype is INDEX and not is_sum and self.is_of_sizes(expr):
            return derive(expr)
        return expr.with_children(tuple(self._with_derived(child, derive) for child in expr.children))

    def _derive(self, expr: Expr, location: Location | None, wanted: str) -> Expr:
        """A derived size is computed at every call, so it must not fault where the source would not."""
        if not any(isinstance(node, Select) for node in walk(expr)):
            for node in (node for node in walk(expr) if _is_defined(node) != TRUE):
                defined, (reason, kind) = rewrite(_is_defined(node), _made_total), _why_undefined(node)
                if not self.depends_on_data:
                    self.require(defined, reason, location, kind)
                elif self.dynamic:
                    self.check(defined, Failure(kind, reason, location))
        total = rewrite(expr, _made_total)
        for name, known in self.derived.items():
            if known == total:
                return Var(name)
        size = self.size(self.fresh(wanted, is_users=wanted != "size"))
        self.derived[size.name] = total
        return size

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
        blocks = with_short_scopes(self._program, self.arrays) if self.lets else self._program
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


def _is_implied(condition: Expr, sizes: isl.Set) -> bool:
    allowed = size_set(condition)
    return allowed is not None and bool(sizes.is_subset(allowed))


def _in_range(variable: Var, start: Expr, stops: Sequence[Expr], step: int) -> Expr:
    """Each candidate of a `max` or `min` is a bound of its own, which keeps the set convex."""
    reached, before, latest, earliest = ("ge", "lt", "max", "min") if step > 0 else ("le", "gt", "min", "max")
    return all_of(
        *(op(reached, variable, bound) for bound in operands(start, latest)),
        *(op(before, variable, bound) for stop in stops for bound in operands(stop, earliest)),
        op("eq", (variable - start) % abs(step), ZERO) if abs(step) > 1 else TRUE,
    )


def _is_defined(node: Expr) -> Expr:
    """The condition under which an integer operator has a result. Python refuses a negative shift too."""
    match node:
        case Op("shl" | "shr", (_, Const(count))):
            return const(count >= 0, BOOL)
        case Op("shl" | "shr", (_, count)):
            return op("ge", count, const(0, count.dtype))
    return precondition(node)


def _made_total(node: Expr) -> Expr:
    defined = _is_defined(node)
    return node if defined == TRUE else select(defined, node, cast(ZERO, node.dtype))


def _why_undefined(node: Expr) -> tuple[str, str]:
    needs = OPERATORS[node.name].precondition if isinstance(node, Op) else None
    return (needs.message, needs.kind) if needs else ("a negative shift count", "")
