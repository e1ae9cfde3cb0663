"""Runs a large body without masks, in the vectors whose lanes agree on each test of the loop's variable.

    vector x < n:                       for x0 in range(0, n, 8):
        if x == 1 or y < x:     ->          if x0 + 8 <= n and no test changes from x0 to x0 + 7:
            ...                                 vector x in range(x0, x0 + 8): if y < x0: ...
                                            else:
                                                for x in range(x0, min(x0 + 8, n)): the body as it was

Walls, inlets and diagonals may lie anywhere, so this needs no interior. It makes two copies of the body, as
any vector loop with a remainder has. The same test shows that no subscript wraps round or leaves its array.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import LARGEST_OFFSET, depends_on_data, guarded
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Guarded,
    Op,
    Raising,
    Select,
    Var,
    all_of,
    any_of,
    const,
    may_fault,
    negation,
    op,
    precondition,
    rewrite,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import linear, step_along
from polyopt.model.tree import LoopKind

FEWEST_STATEMENTS = 16  # in a smaller body, masks cost less than the tests and the scalar iterations
MOST_TESTS = 64
WIDEST_BORDER = 16
LONGEST_STEP = 2**20


def separate_uniform_vectors(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, lambda node: (_separated(node) or node,))


def _separated(loop: ir.Stmt) -> ir.For | None:
    if not (isinstance(loop, ir.For) and loop.kind is LoopKind.VECTOR and loop.independent):
        return None
    width = 1 << loop.width.bit_length() - 1
    is_short = loop.window is not None and loop.window[1] - loop.window[0] < 4 * width
    if loop.step != 1 or loop.loop_count > 1 or not loop.is_static or width < 2 or is_short:
        return None
    if len(loop.statements) < FEWEST_STATEMENTS:
        return None
    first = Var(f"{loop.variable}$uniform")
    uniform = _Uniform(loop.variable, first, width)
    body = ir.rewrite_nodes(loop.body, uniform.folded)
    if not 0 < len(uniform.conditions) <= MOST_TESTS or any(isinstance(n, ir.Resize) for n in ir.nodes(body)):
        return None
    strip = replace(loop, start=first, window=None)
    vector = replace(strip, stop=first + width, width=width, body=body)
    stop = op("min", first + width, loop.stop)
    plain = tuple(node for node in loop.body if not isinstance(node, ir.Prefetch))
    scalar = replace(strip, stop=stop, body=plain, kind=LoopKind.SERIAL, width=0, partials=())
    is_safe = all_of(*(op("gt", divisor, ZERO) for divisor in uniform.divisors))
    is_uniform = all_of(op("le", first + width, loop.stop), *uniform.conditions)
    choice = ir.If(select(is_safe, is_uniform, FALSE), (vector,), (scalar,))
    return ir.For(first.name, loop.start, loop.stop, width, (choice,), level=loop.level)


class _Uniform:
    """Simplifies a body for the vector that starts at `first`, and collects the conditions for doing so."""

    def __init__(self, variable: str, first: Var, width: int) -> None:
        self._variable, self._ends = variable, [first, first + (width - 1)]
        self.conditions: dict[Expr, None] = {}
        self.divisors: dict[Expr, None] = {}  # the conditions are tested only if these are positive

    def folded(self, node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.Prefetch):
            return (node,)
        node = ir.map_own_expressions(node, lambda expr: rewrite(expr, self._rule))
        if isinstance(node, ir.If) and node.condition in (TRUE, FALSE):
            return guarded(node.condition, node.then, node.otherwise)
        return (node,)

    def _rule(self, node: Expr) -> Expr:
        match node:
            case Select(condition, then, otherwise):
                return select(condition, then, otherwise)
            case Op("invert", (Const() as only,)) if only in (TRUE, FALSE):
                return negation(only)
            case Op("and" | "or" as name, args) if (TRUE in args or FALSE in args) and not may_fault(node):
                return all_of(*args) if name == "and" else any_of(*args)
            case _ if self._variable not in node.variables or depends_on_data(node):
                return node
            case Op() if _is_test(node, self._variable):
                return self._outcome(node)
            case Op("mod" | "truncmod", (value, period)) if node.dtype is INDEX and period.variables:
                return self._unwrapped(value, period) or node
            case Cast(value) if (
                node.dtype is INDEX and value.dtype is DType.INT32 and (wide := _widened(value))
            ):
                return self._between(wide, const(value.dtype.lowest), const(value.dtype.highest)) or node
            case Checked(index, extent, wraps) if (
                type(node) is Checked and self._variable not in extent.variables
            ):
                # An index that counts from the end would send every vector to the scalars.
                is_forward = not wraps or min(linear(index).terms.values(), default=0) > 0
                return (self._between(index, ZERO, extent) if is_forward else None) or node
        return node

    def _at_ends(self, expr: Expr) -> list[Expr]:
        return [substitute(expr, {self._variable: end}) for end in self._ends]

    def _outcome(self, test: Op) -> Expr:
        if test.name in ("eq", "ne"):
            sides = (all_of(*self._at_ends(op(name, *test.args))) for name in ("lt", "gt"))
            self.conditions[any_of(*sides)] = None
            return TRUE if test.name == "ne" else FALSE
        ends = self._at_ends(test)
        self.conditions[any_of(all_of(*ends), all_of(*map(negation, ends)))] = None
        return ends[0]

    def _unwrapped(self, value: Expr, period: Expr) -> Expr | None:
        """`(x + 1) % n` and `(x + n - 1) % n` wrap only at the ends of a row."""
        if self._variable in period.variables or may_fault(value, period):
            return None
        forms = linear(value), linear(value) - linear(period)
        near = next((form for form in forms if form.terms == {Var(self._variable): 1}), None)
        if near is None or abs(near.constant) > WIDEST_BORDER:
            return None
        self.conditions[op("le", period, const(LARGEST_OFFSET))] = None
        return self._between(near.expr(), ZERO, period)

    def _between(self, value: Expr, low: Expr, stop: Expr) -> Expr | None:
        """The value, on condition that it is in range. It must step evenly, and be safe to evaluate early."""
        step = step_along(value, self._variable)
        if not step or abs(step) > LONGEST_STEP:
            return None
        parts = list(walk(value, stop))
        divisors = [p.args[1] for p in parts if isinstance(p, Op) and precondition(p) != TRUE]
        if any(isinstance(part, Checked | Guarded | Raising) for part in parts) or may_fault(*divisors):
            return None
        if any(divisor.dtype is not INDEX for divisor in divisors):
            return None
        self.divisors |= dict.fromkeys(divisors)
        inside = all_of(op("ge", value, low), op("lt", value, stop))
        self.conditions[all_of(*self._at_ends(inside))] = None
        return value


def _widened(value: Expr) -> Expr | None:
    """A sum of indices that is taken in a narrower type, in int64. The two are equal where it fits."""
    match value:
        case Const(number):
            return const(number)
        case Cast(inner) if inner.dtype is INDEX:
            return inner
        case Op("add" | "sub" as name, (left, right)):
            first, second = _widened(left), _widened(right)
            return op(name, first, second) if first and second else None
    return None


def _is_test(node: Expr, variable: str) -> bool:
    """Whether it compares indices whose difference steps evenly with the variable."""
    if not (isinstance(node, Op) and node.name in COMPARISONS and node.args[0].dtype is INDEX):
        return False
    if variable not in node.variables or depends_on_data(node) or may_fault(node):
        return False
    # It is now evaluated early, and its sides must not wrap round within a vector.
    forms = [linear(side) for side in node.args]
    is_modest = all(abs(form.constant) <= LARGEST_OFFSET for form in forms)
    terms = [term for form in forms for term in form.terms.items()]
    return is_modest and all(isinstance(atom, Var) and abs(factor) <= 2 for atom, factor in terms)
