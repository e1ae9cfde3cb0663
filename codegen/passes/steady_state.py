"""Separates the steady state of a skewed vector, in which every lane is at work, from its two ramps.

    for j: (vector l: if 0 <= j - l < n: S)      ->      scalar ramp;  for j: (vector l: S);  scalar ramp

The steady state takes whole groups of steps, which is what `forward_between_lanes` looks for. Statements
that run only at the ends of the rows are left to the ramps.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    binding,
    depends_on_data,
    guarded,
    is_straight_line,
    slack,
    with_constant_bounds,
)
from polyopt.codegen.passes.unroll import unroll
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    may_fault,
    negation,
    op,
    operands,
    select,
)
from polyopt.model.linear import Linear, compare_with_zero, linear, simplify
from polyopt.model.tree import LoopKind

GROUP = 8  # steps
LONGEST_RAMP = 32  # steps that are given up to decide one test


def separate_steady_state(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, lambda node: _separated(node) or (node,))


def _separated(steps: ir.Stmt) -> ir.Block:
    match steps:
        case ir.For(kind=LoopKind.SERIAL, step=1, body=(ir.For(kind=LoopKind.VECTOR) as vector,)):
            if not is_straight_line(vector) or not vector.is_static or not _is_skewed(steps, vector):
                return ()
        case _:
            return ()
    vector = with_constant_bounds(vector)
    facts = _Facts(steps, vector)
    full = replace(vector, body=facts.assumed_in(unroll(vector.body)))
    start, stop, fixed = [steps.start], [steps.stop], list(facts.fixed)
    for form in facts.at_worst_lane():
        factor = form.coefficient(Var(steps.variable))
        if factor is None:
            return ()
        limit = form.without(Var(steps.variable)).expr() // max(abs(factor), 1)
        if factor:
            (start if factor > 0 else stop).append(-limit if factor > 0 else limit + 1)
        else:
            fixed.append(compare_with_zero("ge", limit))
    first, groups = Var(f"{steps.variable}$steady"), Var(f"{steps.variable}$groups")
    begins = select(all_of(*fixed), op("min", reduce(partial(op, "max"), start), steps.stop), steps.stop)
    count = op("max", reduce(partial(op, "min"), stop) - first, ZERO) // GROUP
    ramp, end = ir.rewrite_nodes(steps.body, _rolled), first + groups * GROUP
    parts = (
        replace(steps, stop=first, body=ramp),
        replace(steps, start=first, stop=end, body=(full,)),
        replace(steps, start=end, body=ramp),
    )
    return binding(first.name, simplify(begins), binding(groups.name, simplify(count), parts))


def _is_skewed(steps: ir.For, vector: ir.For) -> bool:
    """Whether the lanes lag behind each other along a subscript that is written."""
    targets = (t for assign in assignments(vector.body) for t in assign.targets if isinstance(t, Load))
    forms = (linear(index).terms for target in targets for index in target.indices)
    return any(form.get(Var(steps.variable), 0) * form.get(Var(vector.variable), 0) < 0 for form in forms)


def _rolled(node: ir.Stmt) -> ir.Block:
    is_marked = isinstance(node, ir.For) and node.kind is not LoopKind.SERIAL
    return (
        (replace(node, kind=LoopKind.SERIAL, partials=()),)
        if isinstance(node, ir.For) and is_marked
        else (node,)
    )


def _is_equation(term: Expr) -> bool:
    is_index = isinstance(term, Op) and term.name == "eq" and term.args[0].dtype is INDEX
    return is_index and not depends_on_data(term) and not may_fault(term)


class _Facts:
    """Linear forms that are taken to be at least zero in every lane."""

    def __init__(self, steps: ir.For, vector: ir.For) -> None:
        assert vector.window
        self._moving = {steps.variable, vector.variable}
        self.fixed: list[Expr] = []  # other conditions, the same in every step and lane
        self._lane, self._window = Var(vector.variable), vector.window
        self._constants: dict[frozenset[tuple[Expr, int]], int] = {}

    def assumed_in(self, block: ir.Block) -> ir.Block:
        """The block without the tests that the facts decide, after adding what that takes."""
        return tuple(new for node in block for new in self._assumed(node))

    def _assumed(self, node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.If):
            return (node if isinstance(node, ir.For) else ir.map_blocks(node, self.assumed_in),)
        terms = operands(node.condition, "and")
        rare = [t for t in terms if _is_equation(t) and t.variables.isdisjoint(self._moving)]
        if rare:  # such as the test for the first row
            self.fixed.append(negation(all_of(*rare)))
            return self.assumed_in(node.otherwise)
        condition = all_of(*(self._decided(term, not node.otherwise) for term in terms))
        then = () if condition == FALSE else self.assumed_in(node.then)
        return guarded(condition, then, () if condition == TRUE else self.assumed_in(node.otherwise))

    def _decided(self, term: Expr, may_be_new: bool) -> Expr:
        """A test that is parallel to a fact has one outcome far enough from that fact's edge."""
        if _is_equation(term):
            sides = (slack(op(name, *term.children), self._moving) for name in ("gt", "lt"))
            return FALSE if any(form and self._tightened(form) for form in sides) else term
        form = slack(term, self._moving)
        if form is None or form.coefficient(self._lane) is None:
            return term
        if self._tightened(form):
            return TRUE
        if self._tightened(Linear({}, -1) - form):
            return FALSE
        if may_be_new:
            self._constants[frozenset(form.terms.items())] = form.constant
        return TRUE if may_be_new else term

    def _tightened(self, form: Linear) -> bool:
        terms = frozenset(form.terms.items())
        # With constant sizes, the test for one end of a row is parallel to the fact about the other.
        is_near = terms in self._constants and self._constants[terms] - form.constant <= LONGEST_RAMP
        if is_near:
            self._constants[terms] = min(self._constants[terms], form.constant)
        return is_near

    def at_worst_lane(self) -> list[Linear]:
        forms = []
        for terms, constant in self._constants.items():
            form = Linear(dict(sorted(terms, key=repr)), constant)
            factor = form.coefficient(self._lane) or 0
            forms.append(form.without(self._lane) + Linear({}, min(factor * end for end in self._window)))
        return forms
