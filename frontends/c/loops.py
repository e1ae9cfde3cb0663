"""The header of a `for` loop as a counter and a range."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from pycparser import c_ast

from polyopt.errors import SourceError
from polyopt.frontends.blocks import conjuncts
from polyopt.frontends.c import values
from polyopt.frontends.c.expressions import Expressions
from polyopt.frontends.c.liveness import STEPS, target_of
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.model.expr import ZERO, Const, Expr, Op, Var, all_of, op, select, substitute
from polyopt.model.linear import linear, simplify

COUNTER = Var("$counter")
_AFFINE = "may use only sizes and the counters of enclosing loops"


@dataclass(frozen=True)
class Header:
    """`for counter in range(start, stop, step)`, if `entered`. Wherever the condition is tested, `needs` must
    hold of `COUNTER` for the C loop to mean that."""

    counter: Variable
    start: Expr
    stop: Expr
    step: int
    entered: Expr
    needs: tuple[Expr, ...]

    def needs_at(self, value: Expr) -> list[Expr]:
        return [substitute(need, {COUNTER.name: value}) for need in self.needs]

    @property
    def final(self) -> Expr:
        """The counter's value after the loop."""
        size, sign = abs(self.step), 1 if self.step > 0 else -1
        trips = op("max", ((self.stop - self.start) * sign + (size - 1)) // size, ZERO)
        return simplify(select(self.entered, self.start + trips * self.step, self.start))


def with_step_last(loop: Node) -> tuple[Node, int]:
    """`for (i = n; i-- > 0;)` as `for (i = n; i > 0; i--)`, and how far the body lags the test."""
    match loop:
        case c_ast.For(next=None, cond=c_ast.BinaryOp(left=c_ast.UnaryOp(op="p--") as step) as test):
            plain = c_ast.BinaryOp(test.op, step.expr, test.right, test.coord)
            return c_ast.For(loop.init, plain, step, loop.stmt, loop.coord), -1
    return loop, 0


def counter_of(lower: Expressions, loop: Node) -> Variable:
    target = None if loop.next is None else target_of(loop.next)
    if not isinstance(target, c_ast.ID) or loop.cond is None:
        reason = (
            "a for loop needs a condition and one counter with a constant step, as in (i = 0; i < n; i++)"
        )
        raise lower.unit.error(reason, loop)
    counter = lower.variable(target)
    if not lower.number_type(counter.type, target).is_integer:
        raise lower.unit.error(f"the counter {counter.name} must be an integer", target)
    for variable, write in lower.flow.writes(loop.stmt):
        if variable is counter:
            raise lower.unit.error(f"the counter {counter.name} is changed inside its loop", write)
    return counter


def read_header(lower: Expressions, loop: Node, counter: Variable, first: values.Value | None) -> Header:
    """`first` is the counter's value on entry. What the loop assigns must be forgotten already."""
    dtype = counter.type.dtype
    assert dtype is not None
    needs: list[Expr] = []
    lower.unproved, lower.may_assign = needs, False
    start = None if first is None else lower.exact(first)
    if start is None:
        raise lower.unit.error(f"the first value of {counter.name} {_AFFINE}", loop.init or loop)
    lower.bindings.known[counter] = values.of_index(COUNTER, dtype)
    step = _step(lower, loop.next)
    terms = conjuncts(lower.condition(loop.cond))
    lower.unproved, lower.may_assign = None, True
    del lower.bindings.known[counter]
    if not all(map(lower.builder.is_affine, terms)):
        raise _not_affine(lower, loop, counter)
    stops = [_stop(term, step, start, needs) for term in terms if COUNTER.name in term.variables]
    if not stops or None in stops:
        direction, symbol = ("up", "<") if step > 0 else ("down", ">")
        reason = f"{counter.name} counts {direction}, so the condition must be like {counter.name} {symbol} n"
        raise lower.unit.error(reason, loop.cond)
    if dtype.itemsize < 4 or not dtype.is_signed:
        needs += values.in_range(COUNTER, dtype)[: 2 if dtype.itemsize < 4 else 1]
    stop = reduce(lambda one, other: op("min" if step > 0 else "max", one, other), filter(None, stops))
    entered = all_of(*(term for term in terms if COUNTER.name not in term.variables))
    return Header(counter, start, stop, step, entered, tuple(dict.fromkeys(needs)))


def _not_affine(lower: Expressions, loop: Node, counter: Variable) -> SourceError:
    advice = "Loop over a fixed range and test with `if` instead"
    return lower.unit.error(
        f"the condition of loop {counter.name} {_AFFINE}, and be affine. {advice}", loop.cond
    )


def _step(lower: Expressions, node: Node) -> int:
    if isinstance(node, c_ast.UnaryOp):
        return 1 if STEPS[node.op] == "+" else -1
    value = lower.value(node.rvalue)
    if node.op != "=":
        value = lower.number(node.op[:-1], lower.value(node.lvalue), value, node)
    step = None if value.exact is None else simplify(value.exact - COUNTER)
    if not isinstance(step, Const) or not step.value:
        raise lower.unit.error("the step of a loop must be a constant other than zero", node)
    return int(step.value)


def _stop(term: Expr, step: int, start: Expr, needs: list[Expr]) -> Expr | None:
    """The bound at which a comparison turns false as the counter moves on, if it does."""
    if not isinstance(term, Op) or term.name not in ("lt", "le", "gt", "ge", "ne"):
        return None
    left, right = term.args if term.name in ("lt", "le", "ne") else term.args[::-1]
    slack = linear(right - left - int(term.name in ("lt", "gt")))  # the comparison is slack >= 0
    factor, rest = slack.coefficient(COUNTER), slack.without(COUNTER).expr()
    if term.name == "ne" and factor in (1, -1):
        end = simplify(rest * -factor)
        needs += [op("le" if step > 0 else "ge", start, end), op("eq", (end - start) % abs(step), ZERO)]
        return end
    if term.name == "ne" or not factor or factor * step > 0:
        return None
    return simplify(rest // -factor + 1 if step > 0 else -(rest // factor) - 1)
