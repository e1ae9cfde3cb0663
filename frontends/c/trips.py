"""The range of a loop, from its induction variables and the tests that compare them with fixed values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from polyopt.frontends.c import values
from polyopt.frontends.c.branches import Branches
from polyopt.frontends.c.iterations import Comparison, Iteration, Side
from polyopt.frontends.c.structured import Loop
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.frontends.lets import affine_with_lets
from polyopt.frontends.size_facts import made_total
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    ONE,
    TRUE,
    ZERO,
    Cast,
    Const,
    Expr,
    Failure,
    Op,
    Var,
    all_of,
    any_of,
    cast,
    const,
    loads,
    negation,
    op,
    rewrite,
    select,
    substitute,
)
from polyopt.model.linear import constant_value, linear, simplify

_PLACE = Var("$place")  # the loop's variable, until it has a name
_MOST_TRIPS = 2**62


@dataclass(frozen=True)
class Range:
    """`for place in range(start, stop, step)`, if `entered`. Without a `counter`, it counts from zero."""

    counter: Variable | None
    start: Expr
    step: int
    heads: Mapping[Variable, Expr]  # each induction variable at the start of an iteration
    stop: Expr | None = None
    entered: Expr = TRUE
    settled: frozenset[Node] = frozenset()  # the tests that all this stands for
    in_range: frozenset[Variable] = frozenset()  # the variables that do not wrap round

    def heads_at(self, place: Expr) -> dict[Variable, Expr]:
        return {v: simplify(substitute(head, {_PLACE.name: place})) for v, head in self.heads.items()}


@dataclass
class _Bound:
    """What a comparison amounts to, if the `needs` hold wherever it is made."""

    stop: Expr
    needs: list[Expr] = field(default_factory=list)
    reaches: list[Expr] = field(default_factory=list)  # without these, the loop passes its bound


class Trips:
    """`hoisted` collects the arrays from which bounds are read before the loop."""

    def __init__(self, lower: Branches, loop: Loop, iteration: Iteration, may_hoist: bool) -> None:
        self.hoisted: set[str] = set()
        self._lower, self._loop, self._iteration = lower, loop, iteration
        self._builder, self._location = lower.builder, lower.unit.location(loop)
        self._comparisons = [
            each
            for each in iteration.comparisons
            if may_hoist or not loads(each.left.value.expr, each.right.value.expr)
        ]
        # In a plain `for`, an integer that wraps round is a mistake. Elsewhere it only costs speed.
        self._is_plain = loop.is_plain and len(iteration.comparisons) + len(iteration.conditions) == len(
            loop.tests
        )
        self._given: dict[str, Expr] = {}
        self._sides: dict[Node, Value] = {}
        self._firsts = {variable: self._first(variable) for variable in iteration.steps}
        self._steps = {variable: self._with_data(_total(step)) for variable, step in iteration.steps.items()}
        self._lags = {each: self._with_data(iteration.lags.get(each, ZERO)) for each in iteration.steps}

    def range(self) -> Range:
        loop, iteration = self._loop, self._iteration
        if (counter := self._counter()) and (found := self._bounded(self._counting(counter))):
            return found
        found = self._counting(None)
        found = self._bounded(found) or self._wrapping(found)
        if not loop.tests_last:
            return found
        if found.stop is None or iteration.conditions or len(found.settled) < len(loop.tests):
            return self._counting(None)  # the last iteration would not know which tests to make
        return replace(found, stop=simplify(self.count(found.stop) + 1))

    def values_at(self, span: Range, place: Expr, is_end: bool = False) -> dict[Variable, Value]:
        """The induction variables once the tests that are bounds, such as `n--`, have been made there."""
        found = {}
        has_moved = not self._loop.tests_last and not span.settled.isdisjoint(self._loop.tests[:1])
        for variable, head in span.heads_at(place).items():
            first, lag = self._firsts[variable], self._lags[variable] if has_moved else ZERO
            is_head = lag == ZERO or (lag == self._steps[variable] and not is_end)
            is_head &= not (is_end and self._loop.tests_last)  # no test has seen that value
            wraps = not (variable in span.in_range and is_head) and (first.wraps or _may_wrap(first.dtype))
            value = values.of_index(simplify(head + lag), first.dtype)
            found[variable] = value if isinstance(value.expr, Const) else replace(value, wraps=wraps)
        return found

    def end(self, span: Range) -> Expr:
        """The place at which a test fails."""
        assert span.stop is not None
        size, sign = abs(span.step), 1 if span.step > 0 else -1
        trips = self.count(((span.stop - span.start) * sign + (size - 1)) // size)
        return simplify(select(span.entered, span.start + trips * span.step, span.start))

    def count(self, trips: Expr) -> Expr:
        return trips if self._builder.holds(op("ge", trips, ZERO)) else op("max", trips, ZERO)

    # The values before the loop

    def _first(self, variable: Variable) -> Value:
        value = self._lower.bindings.read(variable)
        if value.exact is not None and self._establish(value.needs):
            return replace(value, needs=())
        return self._lower.held(value, f"{variable.name}_first", self._loop)

    def _with_data(self, expr: Expr) -> Expr:
        """With a let for the symbol of each integer that data gives."""
        for variable, symbol in self._iteration.symbols.items():
            if variable not in self._firsts and symbol.name in expr.variables - self._given.keys():
                held = self._lower.held(self._lower.bindings.read(variable), variable.name, self._loop)
                assert held.exact is not None
                self._given[symbol.name] = held.exact
        return substitute(expr, self._given)

    def _at(self, expr: Expr, heads: Mapping[Variable, Expr]) -> Expr:
        symbols = self._iteration.symbols
        return substitute(self._with_data(expr), {symbols[v].name: head for v, head in heads.items()})

    def _fixed(self, side: Side) -> Value:
        """A side that data gives, in the type of the comparison."""
        lower, node = self._lower, side.fixed
        if node not in self._sides:
            operand = lower.operand(node)
            value = lower.comparable(operand, operand, node)[0]
            self.hoisted.update(element.array for element in loads(value.expr))
            self._sides[node] = converted(lower.held(value, "stop", node), side.value.dtype)
        return self._sides[node]

    def _affine(self, expr: Expr, name: str) -> Expr:
        def let(value: Expr, name: str) -> Expr:
            return self._lower.variable_for(value, name, self._loop)

        return affine_with_lets(self._builder, simplify(expr), name, let, self._location)

    # The loop's variable

    def _compared(self, comparisons: Iterable[Comparison]) -> list[Variable]:
        sides = [side.value.expr for each in comparisons for side in (each.left, each.right)]
        names = frozenset().union(*(side.variables for side in sides))
        return [variable for variable in self._steps if self._iteration.symbols[variable].name in names]

    def _counter(self) -> Variable | None:
        """The loop takes the values of one of its own variables, unless others would then run backwards."""
        for variable in () if self._loop.tests_last else self._compared(self._comparisons):
            step = constant_value(self._steps[variable])
            first = self._firsts[variable].exact or ZERO
            is_row = not (self._builder.is_affine(first) or self._builder.is_of_sizes(first))  # as `y * w` is
            if (step == 1 or (step and len(self._steps) == 1)) and not is_row:
                return variable
        return None

    def _counting(self, counter: Variable | None) -> Range:
        starts = {variable: first.exact or ZERO for variable, first in self._firsts.items()}
        if counter is None:
            return Range(None, ZERO, 1, {v: starts[v] + self._steps[v] * _PLACE for v in starts})
        lag, step = constant_value(self._lags[counter]) or 0, constant_value(self._steps[counter])
        assert step is not None
        start = self._affine(starts[counter] + lag, f"{counter.name}_first")
        heads = {v: starts[v] + self._steps[v] * simplify(_PLACE - start) for v in starts}
        return Range(counter, start, step, heads | {counter: _PLACE - lag})

    def _with_bounds(self, span: Range, stops: Mapping[Node, Expr]) -> Range:
        nearest = "min" if span.step > 0 else "max"
        stop = reduce(lambda one, other: op(nearest, one, other), stops.values()) if stops else None
        conditions = self._iteration.conditions if stops else {}
        settled = frozenset({*stops, *conditions})
        return replace(span, stop=stop, entered=all_of(*conditions.values()), settled=settled)

    # Bounds on integers that do not wrap round

    def _bounded(self, span: Range) -> Range | None:
        """None if an integer may wrap round or pass its bound."""
        bounds = {each: bound for each in self._comparisons if (bound := self._bound(each, span))}
        span = self._with_bounds(span, {each.test: bound.stop for each, bound in bounds.items()})
        if span.stop is None:
            return None if span.counter else span
        compared = self._compared(bounds)
        needs = [need for bound in bounds.values() for need in bound.needs]
        for variable in compared:
            first = self._firsts[variable]
            if _may_wrap(first.dtype):
                needs += values.in_range(span.heads[variable], first.dtype)
            needs += first.settled().needs
        reaches = [need for bound in bounds.values() for need in bound.reaches]
        is_sole = len(self._loop.tests) == 1 and not self._loop.may_break
        is_defined = not is_sole or any(_may_wrap(self._firsts[each].dtype) for each in compared)
        if not self._establish([*needs, *reaches * is_defined], span):
            return None
        for need in () if is_defined else reaches:
            if not self._establish([need]):
                self._builder.check(need, Failure("", self._message(), self._location))
        return replace(span, in_range=frozenset(compared))

    def _rate(self, comparison: Comparison) -> Expr | None:
        """By how much its sides close in each iteration."""
        left, right = (side.value.exact or ZERO for side in (comparison.left, comparison.right))
        form = linear(left - right)
        rate: Expr = ZERO
        for variable, step in self._steps.items():
            if (factor := form.coefficient(self._iteration.symbols[variable])) is None:
                return None
            rate += step * factor
        return simplify(rate)

    def _bound(self, comparison: Comparison, span: Range) -> _Bound | None:
        rate = self._rate(comparison)
        if rate is None or rate == ZERO:
            return None
        left, right = (
            (self._fixed(side) if side.value.exact is None else side.value).settled()
            for side in (comparison.left, comparison.right)
        )
        if left.exact is None or right.exact is None:  # a constant near the end of 64 bits
            return None
        needs = [self._at(need, span.heads) for need in (*comparison.needs, *left.needs, *right.needs)]
        slack = self._at(right.exact - left.exact - int(comparison.name == "lt"), span.heads)
        if comparison.test is not self._loop.tests[0]:
            slack, needs = _total(slack), [*map(_total, needs)]
        if not isinstance(rate, Const):
            return None if comparison.name == "ne" else self._strided(comparison, slack, rate, needs, span)
        factor = -rate.value // span.step
        rest = simplify(
            substitute(slack, {_PLACE.name: ZERO})
        )  # the comparison is rest + factor * place >= 0
        if comparison.name == "ne":
            rest = self._affine(rest * (-1 if factor > 0 else 1), "stop")
            end, size = simplify(rest // abs(factor)), abs(span.step * factor)
            is_whole = op("eq", (rest - span.start * abs(factor)) % size, ZERO)
            return _Bound(end, needs, [op("le" if span.step > 0 else "ge", span.start, end), is_whole])
        if rate.value < 0:
            return None
        rest = self._affine(rest - min(factor, 0), "stop")
        return _Bound(simplify(rest // -factor if span.step > 0 else -(rest // factor) - 1), needs)

    def _strided(
        self, comparison: Comparison, slack: Expr, rate: Expr, needs: list[Expr], span: Range
    ) -> _Bound | None:
        """For a step that sizes or data give."""
        lower, builder = self._lower, self._builder
        compared = self._compared([comparison])
        if span.counter:
            return None
        lower.lessons.gaps.add(rate)
        rate = self._affine(rate, "step")
        slack = self._affine(substitute(slack, {_PLACE.name: ZERO}), "span")
        closes, divisor = op("gt", rate, ZERO), rate
        if not lower.proves([closes]) and not self._assume([closes]):
            is_sole = len(self._loop.tests) == 1 and not self._loop.may_break
            if not is_sole or any(_may_wrap(self._firsts[each].dtype) for each in compared):
                return None
            reason = "this loop would never end: its step does not take it towards its bound"
            builder.check(any_of(closes, op("lt", slack, ZERO)), Failure("", reason, self._location))
            divisor = op("max", rate, ONE)
        needs += [
            op("le", self._steps[each], const(self._firsts[each].dtype.highest // 2))
            for each in compared
            if _may_wrap(self._firsts[each].dtype) and self._firsts[each].dtype.itemsize < INDEX.itemsize
        ]
        return _Bound(self._affine(slack // divisor + 1, "count"), needs)

    # Conditions

    def _message(self) -> str:
        compared = self._compared(self._comparisons)
        loop = f"loop {compared[0].name}" if compared else "a loop"
        return f"in the header of {loop}, an integer wraps round or passes its bound"

    def _establish(self, needs: Sequence[Expr], span: Range | None = None) -> bool:
        """Makes sure of conditions on the place, wherever a test is made, or else says that it cannot."""
        lower, builder = self._lower, self._builder
        conditions = []
        for need in dict.fromkeys(needs):
            if span is None or span.stop is None or _PLACE.name not in need.variables:
                conditions.append(need)
                continue
            conditions.append(substitute(need, {_PLACE.name: span.start}))
            if not self._only_grows(need):
                conditions.append(substitute(need, {_PLACE.name: self.end(span)}))
        affine = [builder.affine(simplify(each), self._location) for each in conditions]
        if None in affine:
            return False
        unproved = [each for each in affine if each is not None and not lower.proves([each])]
        unproved = [need for need in unproved if not self._holds_at_modest_sizes(need)]
        if not all(map(builder.can_assume, unproved)):
            return False
        if self._is_plain and not builder.depends_on_data:
            for need in unproved:
                builder.require(need, self._message(), self._location)
            return True
        return self._assume(unproved)

    def _holds_at_modest_sizes(self, need: Expr) -> bool:
        """A bound on each size is simpler than the exact condition, and the fallback takes larger ones."""
        sizes = sorted(need.variables.intersection(self._builder.sizes))
        modest = [op("le", Var(name), const(INT.highest)) for name in sizes]
        is_implied = self._lower.proves([any_of(negation(all_of(*modest)), need)])
        return is_implied and self._assume(modest)

    def _only_grows(self, need: Expr) -> bool:
        """Whether it is a lower bound on something that a step of sizes or data adds to."""
        if getattr(need, "name", "") != "ge" or self._builder.is_affine(need):
            return False
        first, second = (substitute(need.children[0], {_PLACE.name: const(n)}) for n in (0, 1))
        change = self._builder.affine(simplify(second - first), self._location)
        return change is not None and self._lower.proves([op("ge", change, ZERO)])

    def _assume(self, needs: Sequence[Expr]) -> bool:
        if needs and not (self._lower.bindings.plan.assumes and all(map(self._builder.can_assume, needs))):
            return False
        for need in needs:
            self._builder.assume(need)
        return True

    # Bounds on integers that may

    def _wrapping(self, span: Range) -> Range:
        """The trips of an unsigned counter, worked out in its own arithmetic, are right whatever wraps."""
        counts = {each.test: count for each in self._comparisons if (count := self._unsigned(each, span))}
        return self._with_bounds(span, counts)

    def _unsigned(self, comparison: Comparison, span: Range) -> Expr | None:
        compared, rate = self._compared([comparison]), self._rate(comparison)
        sides, dtype = (comparison.left, comparison.right), comparison.left.value.dtype
        if len(compared) != 1 or not isinstance(rate, Const) or not rate.value or dtype.is_signed:
            return None
        symbol = self._iteration.symbols[compared[0]]
        ascends = symbol.name in comparison.left.value.expr.variables
        moving, fixed = sides if ascends else sides[::-1]
        is_whole = self._firsts[compared[0]].dtype is dtype and _adds_to(moving.value.expr, symbol)
        if not is_whole or symbol.name in fixed.value.expr.variables:
            return None
        heads = span.heads_at(ZERO)
        low, high = (
            self._fixed(side).expr if side.value.exact is None else self._at(_total(side.value.expr), heads)
            for side in sides
        )

        def at_most(count: Expr) -> Expr:
            return op("min", count, const(_MOST_TRIPS - 1, dtype)) if dtype is DType.UINT64 else count

        if comparison.name == "ne":
            if abs(rate.value) != 1:
                return None
            trips = at_most(high - low if rate.value > 0 else low - high)
        else:
            past = rate.value - (comparison.name == "lt")  # how far beyond the bound the counter may get
            limit = high if ascends else low
            room = (
                None
                if not isinstance(limit, Const)
                else dtype.highest - limit.value
                if ascends
                else limit.value
            )
            # Stepping over the top of its type, a counter that nothing else stops would never end.
            is_sole = len(self._loop.tests) == 1 and not self._loop.may_break
            is_endless = ascends and is_sole and (rate.value == 1 or dtype is DType.UINT64)
            if rate.value < 0 or not (not past or is_endless or (room is not None and room >= past)):
                return None
            steps = at_most((high - low - int(comparison.name == "lt")) // rate.value)
            trips = select(op(comparison.name, low, high), steps + 1, const(0, dtype))
        return self._lower.variable_for(cast(trips, INDEX), "count", self._loop, (0, _MOST_TRIPS))


def _total(expr: Expr) -> Expr:
    """For what the source may never evaluate, and so must not fault before the loop."""
    return rewrite(expr, made_total)


def _adds_to(expr: Expr, symbol: Var) -> bool:
    """Whether it only adds to the symbol's variable, in that variable's type."""
    if isinstance(expr, Op) and expr.name in ("add", "sub"):
        return all(_adds_to(arg, symbol) for arg in expr.args)
    return symbol.name not in expr.variables or (isinstance(expr, Cast) and expr.value == symbol)


def _may_wrap(dtype: DType) -> bool:
    return not dtype.is_signed or dtype.itemsize < INT.itemsize
