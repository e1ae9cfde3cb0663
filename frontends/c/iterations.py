"""What one iteration of a loop does to its integers and pointers, and how its tests depend on them.

The iteration is lowered in a trial, with a symbol for the value that each has at its start. An induction
variable ends it as its symbol plus a step that no iteration changes. Inner loops give only their last values.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pycparser import c_ast

from polyopt.frontends.c import values
from polyopt.frontends.c.branches import Branches
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.structured import Loop
from polyopt.frontends.c.symbols import Node, Variable, descendants
from polyopt.frontends.c.values import INT, Value
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Const, Expr, Op, Var, const, loads, may_fault, op, rewrite, substitute
from polyopt.model.linear import simplify

_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


@dataclass(frozen=True)
class Side:
    """One that is `fixed` has the same value in every iteration, and can be evaluated before the loop."""

    value: Value
    fixed: Node | None = None


@dataclass(frozen=True)
class Comparison:
    """The loop goes on while `left < right`, `left <= right` or `left != right`."""

    test: Node
    name: str
    left: Side
    right: Side
    needs: tuple[Expr, ...]


@dataclass
class Iteration:
    symbols: dict[Variable, Var] = field(default_factory=dict)  # also of the integers that data gives
    steps: dict[Variable, Expr] = field(default_factory=dict)
    uneven: set[Variable] = field(default_factory=set)  # whose step changes, as in a packed triangle
    lags: dict[Variable, Expr] = field(default_factory=dict)  # what the first test adds
    comparisons: list[Comparison] = field(default_factory=list)
    conditions: dict[Node, Expr] = field(default_factory=dict)  # the affine tests that nothing changes


def candidates(lower: Branches, loop: Loop, live: set[Variable]) -> list[Variable]:
    """Those that are only added to, and that steer. Any other, such as a hash, may overflow on purpose."""
    flow = lower.flow
    writes = list(flow.writes(*loop.iteration))
    odd = {variable for variable, write in writes if not _adds(lower, variable, write)}
    steering = set(
        flow.mentioned(*loop.tests, *loop.step, *_steering(loop.body, lower.lessons.keeps_statements))
    )
    found = (v for v, _ in writes if v in live and v not in odd and (v in steering or not v.is_scalar))
    return [each for each in dict.fromkeys(found) if _is_integer(each)]


def _is_integer(variable: Variable) -> bool:
    dtype = variable.cell_type
    return dtype is not None and dtype.is_integer and "volatile" not in variable.type.qualifiers


def _adds(lower: Branches, variable: Variable, write: Node) -> bool:
    if not isinstance(write, c_ast.Assignment):
        return target_of(write) is not None
    is_sum = isinstance(write.rvalue, c_ast.BinaryOp) and write.rvalue.op in ("+", "-")
    is_sum = is_sum and variable in lower.flow.mentioned(write.rvalue)
    return write.op in ("+=", "-=") or (write.op == "=" and is_sum)


def _steering(statements: Sequence[Node], only_bounds: bool) -> Iterator[Node]:
    """Bounds and subscripts. What is left out gets its closed form later, and keeps its statements."""
    for node in descendants(*statements):
        if only_bounds and not isinstance(node, Loop):
            continue
        if isinstance(node, c_ast.ArrayRef) or (isinstance(node, c_ast.UnaryOp) and node.op == "*"):
            yield node
        elif isinstance(node, Loop):
            yield from (*node.start, *node.tests)
        elif isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.PtrDecl):
            yield node


def one_iteration(
    lower: Branches, loop: Loop, moving: Sequence[Variable], written: set[Variable], escaped: set[Variable]
) -> Iteration:
    """`moving` are the candidates, and `written` all that the loop may change."""
    with lower.trial():
        found, needs = _Trial(lower, loop, moving, written, escaped).run()
    for variable, step in list(found.steps.items()):
        if lower.establishes(needs[variable]):
            found.steps[variable] = simplify(rewrite(step, lambda node: _not_negative(lower, node)))
        else:
            del found.steps[variable]
    lost = {found.symbols[each].name for each in moving if each not in found.steps}
    found.comparisons = [
        each
        for each in found.comparisons
        if all(lost.isdisjoint(side.value.expr.variables) for side in (each.left, each.right))
        and lower.flow.written(each.test) <= found.steps.keys()
    ]
    return found


def _not_negative(lower: Branches, node: Expr) -> Expr:
    """After `for (x = 0; x < w; x++) p++`, the pointer has moved by a row of `w` and not of `max(w, 0)`."""
    builder = lower.builder
    match node:
        case Op("max", (Const(0), count) | (count, Const(0))) if count.variables.issubset(builder.sizes):
            is_whole = op("ge", count, ZERO)
            if lower.bindings.plan.assumes and builder.is_affine(count) and builder.can_assume(is_whole):
                builder.assume(is_whole)
                return count
    return node


class _Trial:
    def __init__(
        self,
        lower: Branches,
        loop: Loop,
        moving: Sequence[Variable],
        written: set[Variable],
        escaped: set[Variable],
    ) -> None:
        self._lower, self._loop, self._moving, self._written = lower, loop, moving, written
        self._escaped = escaped
        self._found = Iteration()
        self._outside = {*lower.builder.region.iterators}

    def run(self) -> tuple[Iteration, dict[Variable, list[Expr]]]:
        lower, loop, found = self._lower, self._loop, self._found
        moves_in_body = not lower.flow.written(*loop.body).isdisjoint(self._moving)
        self._give_symbols(moves_in_body)
        if not loop.tests_last:
            self._tests()
        if moves_in_body:
            lower.block(loop.body)
        else:
            lower.bindings.forget(lower.flow.written(*loop.body))
        lower.block(loop.step)
        if loop.tests_last:
            self._tests()
        needs = {}
        for variable in self._moving:
            others = {found.symbols[each].name: const(0) for each in self._moving if each is not variable}
            if (step := self._change(variable)) is not None:
                needs[variable] = [n for n in lower.bindings.known[variable].needs if not lower.proves([n])]
                if self._is_invariant(step) and all(map(lower.builder.is_of_sizes, needs[variable])):
                    found.steps[variable] = step
                elif self._is_invariant(substitute(step, others)):
                    found.uneven.add(variable)
        return found, needs

    def _give_symbols(self, moves_in_body: bool) -> None:
        lower, loop, bindings = self._lower, self._loop, self._lower.bindings
        read = lower.flow.mentioned(*loop.tests, *loop.step, *(loop.body if moves_in_body else ()))
        given = [
            each
            for each in read
            if each not in self._written and _is_integer(each) and each in bindings.assignable
            if each not in bindings.known and each not in self._escaped
        ]
        bindings.forget(self._written)
        for variable in (*self._moving, *given):
            dtype = variable.cell_type
            assert dtype is not None
            self._found.symbols[variable] = symbol = lower.builder.unknown(f"${variable.name}")
            wraps = dtype is DType.UINT64 and variable in given  # it may be too large for a variable
            bindings.known[variable] = replace(values.of_index(symbol, dtype), wraps=wraps)
            is_plain = wraps or (dtype.is_signed and dtype.itemsize >= INT.itemsize)
            bindings.facts[symbol.name] = [] if is_plain else values.in_range(symbol, dtype)

    def _change(self, variable: Variable) -> Expr | None:
        value = self._lower.bindings.known.get(variable)
        if value is None or value.exact is None:
            return None
        step = simplify(value.exact - self._found.symbols[variable])
        if isinstance(step, Const):  # adding 0xFFFFFFFF to an unsigned takes one off
            half = 1 << (value.dtype.bits - 1)
            return const((step.value + half) % (2 * half) - half)
        return step

    def _is_invariant(self, expr: Expr) -> bool:
        given = (symbol.name for v, symbol in self._found.symbols.items() if v not in self._moving)
        return expr.variables <= {*self._lower.builder.sizes, *self._outside, *given}

    def _tests(self) -> None:
        """A test may become a bound only if no test before it has an effect that the bound would skip."""
        lower, may_bound = self._lower, True
        for number, test in enumerate(self._loop.tests):
            has_effects = lower.flow.has_effects(test)
            is_first = not number and not (self._loop.tests_last and self._loop.may_break)
            is_bound = may_bound and (not has_effects or (not number and self._only_moves(test)))
            if is_bound:
                self._read(test, is_first)
                if has_effects and not self._loop.tests_last:
                    self._note_lags()
            else:
                lower.condition(test)
            may_bound &= not has_effects

    def _note_lags(self) -> None:
        for variable in self._moving:
            if (lag := self._change(variable)) is not None and self._is_invariant(lag):
                self._found.lags[variable] = lag
            else:
                self._found.comparisons.clear()

    def _only_moves(self, test: Node) -> bool:
        lower = self._lower
        targets = (target for node in descendants(test) if (target := target_of(node)) is not None)
        is_plain = all(lower.variables.get(target) in self._moving for target in targets)
        return is_plain and not lower.flow.callees(test)

    def _read(self, test: Node, is_first: bool) -> None:
        lower, node = self._lower, test
        is_negated = isinstance(node, c_ast.UnaryOp) and node.op == "!"
        node = node.expr if is_negated else node
        if self._is_fixed(test):
            condition = lower.condition(test)
            is_known = self._outside.union(lower.builder.sizes) >= condition.variables
            if is_known and lower.builder.is_affine(condition):
                self._found.conditions[test] = condition
            return
        needs: list[Expr] = []
        lower.unproved = None if lower.flow.has_effects(test) else needs
        try:
            if isinstance(node, c_ast.BinaryOp) and node.op in _OPPOSITE:
                symbol, nodes = node.op, [node.left, node.right]
                pair = lower.comparable(lower.operand(node.left), lower.operand(node.right), node)
            else:
                symbol, nodes = "!=", [node, None]
                pair = lower.tested(lower.operand(node), node), values.constant(0, INT)
        finally:
            lower.unproved = None
        symbol = _OPPOSITE[symbol] if is_negated else symbol
        if symbol == "==" or not all(each.dtype.is_integer for each in pair):
            return
        sides = [
            Side(value, side if side is not None and self._is_fixed(side) else None)
            for value, side in zip(values.balanced(*pair), nodes, strict=True)
        ]
        if not all(self._is_usable(side, is_first) for side in sides):
            return
        left, right = sides[::-1] if symbol[0] == ">" else sides
        name = values.COMPARISONS[symbol.replace(">", "<")]
        self._found.comparisons.append(Comparison(test, name, left, right, tuple(needs)))

    def _is_fixed(self, node: Node) -> bool:
        flow = self._lower.flow
        return self._written.isdisjoint(flow.used(node)) and not flow.has_effects(node)

    def _is_usable(self, side: Side, is_first: bool) -> bool:
        """Only the first test is sure to be evaluated, so no other may fault before the loop."""
        value, builder = side.value, self._lower.builder
        is_safe = not may_fault(value.expr) and not any(each.indices for each in loads(value.expr))
        if value.exact is None:
            return side.fixed is not None and (is_first or is_safe)
        names = {*builder.sizes, *self._outside, *(each.name for each in self._found.symbols.values())}
        return value.expr.variables <= names and (is_first or is_safe or builder.is_of_sizes(value.exact))
