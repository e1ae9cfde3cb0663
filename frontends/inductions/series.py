"""The closed forms of recurrences over the iterations of a loop. They hold modulo 2**64."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyopt.frontends.blocks import For, conjuncts
from polyopt.model.expr import ONE, ZERO, Const, Expr, Op, Select, Var, all_of, const, op, select, substitute
from polyopt.model.linear import Linear, linear, simplify
from polyopt.model.polyhedra.affine import Scope, set_expr, value_expr

DONE = Var("$done")  # how many iterations have run
LONGEST_TRIANGLE = 2**31  # the product in `n * (n - 1) // 2` then fits
_MOST_RUNS = 4


@dataclass(frozen=True)
class Counter:
    """`for variable in range(start, stop, step)`."""

    variable: Var
    start: Expr
    stop: Expr
    step: int

    @staticmethod
    def of(loop: For) -> Counter | None:
        variable, stride = Var(loop.name), 1
        ends: dict[str, list[Expr]] = {"ge": [], "lt": [], "le": [], "gt": []}
        for term in conjuncts(loop.bounds):
            match term:
                case Op(name, (Var(loop.name), bound)) if name in ends:
                    ends[name].append(bound)
                case Op("eq", (Op("mod", (_, Const(divisor))), Const(0))):
                    stride = divisor
                case _:
                    return None
        first, last, latest, earliest = (
            ("le", "gt", "min", "max") if loop.descending else ("ge", "lt", "max", "min")
        )
        if not ends[first] or not ends[last]:
            return None
        start = reduce(lambda one, other: op(latest, one, other), ends[first])
        stop = reduce(lambda one, other: op(earliest, one, other), ends[last])
        return Counter(variable, start, stop, -stride if loop.descending else stride)

    @property
    def done(self) -> Expr:
        """How many iterations come before the current one."""
        return simplify(self._forwards(self.variable) // abs(self.step))

    @property
    def trips(self) -> Expr:
        size = abs(self.step)
        return simplify(op("max", (self._forwards(self.stop) + (size - 1)) // size, ZERO))

    def _forwards(self, to: Expr) -> Expr:
        return to - self.start if self.step > 0 else self.start - to

    def by_number(self, expr: Expr) -> Expr:
        """An expression of the variable as one of `DONE`."""
        return substitute(expr, {self.variable.name: self.start + DONE * self.step})

    def by_variable(self, expr: Expr) -> Expr:
        """The reverse. A multiple of the step needs no division."""
        form = linear(expr)
        times = form.terms.get(DONE, 0)
        if times % self.step == 0:
            form = form.without(DONE) + linear(self.variable - self.start) * (times // self.step)
        return linear(substitute(form.expr(), {DONE.name: self.done})).expr()


def solved(head: Var, first: Expr, following: Expr, may_be_quadratic: Callable[[], bool]) -> Expr | None:
    """x after `DONE` iterations, if it starts as `first` and each takes it from `head` to `following`."""
    form = linear(following)
    factor, rest = form.coefficient(head), form.without(head)
    if factor == 1:
        total = _summed(rest, may_be_quadratic)
        return None if total is None else linear(first + total).expr()
    if factor == 0:
        return select(op("eq", DONE, ZERO), first, substitute(following, {DONE.name: DONE - 1}))
    if factor == -1 and DONE.name not in following.variables:
        return select(op("eq", DONE % 2, ZERO), first, linear(rest.expr() - first).expr())
    return None


def _summed(form: Linear, may_be_quadratic: Callable[[], bool]) -> Expr | None:
    """The sum of an expression of `DONE` over the iterations before that one."""
    fixed = Linear({atom: c for atom, c in form.terms.items() if not _varies(atom)}, form.constant)
    total = linear(DONE * fixed.expr())
    for atom, coefficient in (form - fixed).terms.items():
        part = _summed_atom(atom, may_be_quadratic)
        if part is None:
            return None
        total += linear(part) * coefficient
    return total.expr()


def _summed_atom(atom: Expr, may_be_quadratic: Callable[[], bool]) -> Expr | None:
    match atom:
        case Var() if may_be_quadratic():
            return DONE * (DONE - 1) // 2
        case Op("mul", (one, other)) if _varies(one) != _varies(other):
            varying, fixed = (one, other) if _varies(one) else (other, one)
            total = _summed(linear(varying), may_be_quadratic)
            return total and total * fixed
        case Select(condition, then, otherwise) if not _varies(condition):
            sides = [_summed(linear(side), may_be_quadratic) for side in (then, otherwise)]
            return sides[0] and sides[1] and select(condition, sides[0], sides[1])
        case Select(condition, then, otherwise) if not _varies(then) and not _varies(otherwise):
            count = _count(condition)
            return count and count * then + (DONE - count) * otherwise
    return None


def _varies(expr: Expr) -> bool:
    return DONE.name in expr.variables


def _count(condition: Expr) -> Expr | None:
    """In how many iterations before `DONE` an affine condition holds, if those form a few even runs."""
    earlier = Var("$earlier")
    scope = Scope("", (earlier.name,))
    holds = scope.where(substitute(condition, {DONE.name: earlier}))
    if holds is None:
        return None
    before = holds.intersect(scope.where(op("ge", earlier, ZERO))).intersect(
        scope.where(op("lt", earlier, DONE))
    )
    runs = before.compute_divs().coalesce().make_disjoint().get_basic_sets()
    lengths = [_length(isl.Set.from_basic_set(run), scope, earlier) for run in runs[:_MOST_RUNS]]
    if len(runs) > _MOST_RUNS or None in lengths:
        return None
    return simplify(sum(filter(None, lengths), start=ZERO))


def _length(run: isl.Set, scope: Scope, member: Var) -> Expr | None:
    """How many integers a set has, if they are evenly spaced."""
    stride = run.get_stride(0).to_python()
    first, last = (value_expr(end) for end in (run.dim_min(0), run.dim_max(0)))
    is_member = op("eq", (member - first) % stride, ZERO)
    even = scope.where(all_of(op("ge", member, first), op("le", member, last), is_member))
    if even is None or not even.intersect_params(run.params()).is_equal(run):
        return None
    return select(set_expr(run.params()), (last - first) // stride + ONE, const(0))
