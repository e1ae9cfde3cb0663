"""What a front end knows and assumes of the sizes, and which expressions are affine where it stands."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import islpy as isl

from polyopt.errors import Location, SourceError
from polyopt.frontends.blocks import (
    Region,
)
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Failure,
    Guarded,
    Load,
    Op,
    Select,
    Var,
    all_of,
    any_of,
    cast,
    const,
    negation,
    op,
    precondition,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.operators import OPERATORS
from polyopt.model.polyhedra.affine import Scope, set_expr, size_set
from polyopt.model.program import Requirement, fresh_name


class SizeFacts(ABC):
    """The sizes, the conditions of a call, and the current region. `Builder` adds arrays and code."""

    def __init__(self, reserved: Iterable[str]) -> None:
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
        self._known = isl.Set("{ : }")  # of the sizes
        # A region, the facts about sizes, the points that both allow, and the conditions tested on those.
        self._reached = self.region, self._known, self.region.points
        self._answers: dict[Expr, bool] = {}
        self._branches = 0  # how many that the sizes decide are open

    @abstractmethod
    def check(self, condition: Expr, failure: Failure) -> None:
        """Test as the kernel runs what no call can be tested for."""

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

    def is_dynamic(self, expr: Expr) -> bool:
        """Whether data decides the range of one of its variables, so that no call can be tested for it."""
        return not expr.variables.isdisjoint(self.dynamic)

    def expect(self, condition: Expr) -> None:
        """Note that an affine condition on `let` variables nearly always holds."""
        if condition.variables <= {*self.lets, *self.sizes} and condition not in self.expectations:
            self.expectations.append(condition)

    def require(
        self, condition: Expr, message: str, location: Location | None = None, kind: str = ""
    ) -> None:
        """Make it an error to reach the current place unless an affine condition, or one of sizes, holds."""
        if self.is_dynamic(condition):
            self.require_here(condition, message, location, kind)
            return
        on_sizes = self._whenever_reached(condition)
        if on_sizes != TRUE and all(known.condition != on_sizes for known in self.requirements):
            self.requirements.append(Requirement(on_sizes, message, location, kind))
            self.learn(on_sizes)

    def require_here(self, condition: Expr, message: str, location: Location | None, kind: str) -> None:
        """As `require`, but tested when the place is reached. Such a message has no room for the sizes."""
        text = re.sub(r": extents .*", "", message).replace("{{", "{").replace("}}", "}")
        self.check(condition, Failure(kind, text, location))

    def assume(self, condition: Expr) -> None:
        """As `require`, but a call that breaks the condition runs the program's fallback.

        Outside branches it is assumed even if no loop runs, which keeps what is known of the sizes convex.
        """
        if self.is_dynamic(condition):
            raise SourceError("this needs a shape that does not depend on data: write it as a loop")
        self.assume_throughout(condition)

    def can_assume(self, condition: Expr) -> bool:
        """Whether a call can be tested for a condition, and may meet it."""
        return not self.is_dynamic(condition) and not self.holds(negation(condition))

    def assume_throughout(self, condition: Expr) -> None:
        """As `assume`, for every value that data may give to the variables."""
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
            isinstance(node, Load | Checked | Guarded) or node.dtype.is_inexact for node in walk(expr)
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
                defined, (reason, kind) = rewrite(_is_defined(node), made_total), _why_undefined(node)
                if self.conditions and not self.depends_on_data:
                    self.assume(defined)  # only the fallback knows whether other calls get here
                elif not self.depends_on_data:
                    self.require(defined, reason, location, kind)
                elif self.dynamic:
                    self.check(defined, Failure(kind, reason, location))
        total = rewrite(expr, made_total)
        for name, known in self.derived.items():
            if known == total:
                return Var(name)
        size = self.size(self.fresh(wanted, is_users=wanted != "size"))
        self.derived[size.name] = total
        return size


def _is_implied(condition: Expr, sizes: isl.Set) -> bool:
    allowed = size_set(condition)
    return allowed is not None and bool(sizes.is_subset(allowed))


def _is_defined(node: Expr) -> Expr:
    """The condition under which an integer operator has a result. Python refuses a negative shift too."""
    match node:
        case Op("shl" | "shr", (_, Const(count))):
            return const(count >= 0, BOOL)
        case Op("shl" | "shr", (_, count)):
            return op("ge", count, const(0, count.dtype))
    return precondition(node)


def made_total(node: Expr) -> Expr:
    defined = _is_defined(node)
    return node if defined == TRUE else select(defined, node, cast(ZERO, node.dtype))


def _why_undefined(node: Expr) -> tuple[str, str]:
    needs = OPERATORS[node.name].precondition if isinstance(node, Op) else None
    return (needs.message, needs.kind) if needs else ("a negative shift count", "")
