"""Decides which operations on Python's numbers are tested as they run.

A test is dropped if value ranges prove that it passes. An integer may also wrap round if only its low bits
are used, as in a masked hash: sums, products and bitwise operators never carry high bits into low ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

from polyopt.frontends.python.values.python_numbers import (
    PythonCast,
    PythonOp,
    all_marked,
    unmarked,
    wrapping,
)
from polyopt.model.analysis.bounds import steering_sizes
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE, Range, Ranges
from polyopt.model.dtypes import BOOL, INDEX, DType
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
    Load,
    Op,
    Raising,
    Select,
    Var,
    all_of,
    cast,
    const,
    guarded,
    loads,
    may_fault,
    negation,
    op,
    rewrite,
    select,
    walk,
)
from polyopt.model.faults import POLE, RAISING_ON_FLOATS, RAISING_ON_INTEGERS
from polyopt.model.operators import OPERATORS
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement

# Sizes up to this let products of two indices, and sums of int32 data, go untested.
_MODEST_SIZE = 2**30
_LOW_BITS_ONLY = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "invert"})
_LARGEST_FLOAT_DEGREE = 15  # a product of this many 64-bit integers is a finite float
_LARGEST_SUM = 32  # nodes
_FLOAT = DType.FLOAT64


@dataclass(frozen=True)
class DemandedBits:
    """Only the low `bits` of an integer matter, provided that the conditions on the arguments hold."""

    bits: int = 0
    conditions: frozenset[Expr] = frozenset()

    def __or__(self, other: DemandedBits) -> DemandedBits:
        bits = max(self.bits, other.bits)
        return DemandedBits(bits, self.conditions | other.conditions) if bits <= 64 else _EXACT

    @property
    def may_wrap(self) -> Expr:
        return all_of(*sorted(self.conditions, key=repr)) if self.bits <= 64 else FALSE


_EXACT = DemandedBits(65)


def with_checks(program: Program, is_general: bool, has_closed_forms: bool = False) -> tuple[Program, bool]:
    """The program with its marks resolved, and whether that assumed a bound on the sizes."""
    parameters = {parameter.name for parameter in program.parameters}
    statements = tuple(_rewritten(s, partial(_prepared, parameters)) for s in program.statements)
    program = replace(
        program,
        statements=statements,
        arrays={n: replace(a, shape=tuple(map(unmarked, a.shape))) for n, a in program.arrays.items()},
        derived={name: unmarked(value) for name, value in program.derived.items()},
        requirements=tuple(replace(r, condition=unmarked(r.condition)) for r in program.requirements),
        conditions=tuple(map(unmarked, program.conditions)),
    )
    nodes = list(walk(*(expr for statement in statements for expr in statement.expressions)))
    if not any(isinstance(n, PythonOp | PythonCast | Raising | Guarded) or _wraps(n) for n in nodes):
        return program, False
    best = _Checker(program, 2**63 if is_general else LARGEST_OPTIMISED_SIZE, has_closed_forms)
    if best.tests and best.ranges.sizes_used and not is_general:
        best = min(best, _Checker(program, _MODEST_SIZE, has_closed_forms), key=lambda checker: checker.tests)
    program = replace(program, statements=best.statements)
    assumed = set() if is_general else best.ranges.sizes_used
    stated = assumed - steering_sizes(program) if best.largest_size == LARGEST_OPTIMISED_SIZE else assumed
    bounds = (op("le", op("abs", Var(name)), const(best.largest_size)) for name in sorted(stated))
    return replace(program, conditions=(*program.conditions, *bounds)), bool(assumed)


def _rewritten(statement: Statement, rule: partial[Expr]) -> Statement:
    changed = statement.rewritten(lambda expr: rewrite(expr, rule))
    return statement if changed.expressions == statement.expressions else changed


def _wraps(node: Expr) -> bool:
    return isinstance(node, Cast) and node.wraps


def _prepared(parameters: set[str], node: Expr) -> Expr:
    """Unmarks affine subscripts. Marks comparisons of parameters again: the simplifier dropped theirs."""
    if isinstance(node, Load):
        return node.with_children(tuple(i if isinstance(i, Checked) else unmarked(i) for i in node.indices))
    if isinstance(node, Checked):
        return node.with_children((node.index, unmarked(node.extent)))
    is_comparison = isinstance(node, Op) and node.name in COMPARISONS
    if is_comparison and node.variables & parameters and not loads(node):
        return all_marked(node)
    return node


class _Checker:
    """The statements with the tests that they need, if no size is larger than `largest_size`."""

    def __init__(self, program: Program, largest_size: int, has_closed_forms: bool) -> None:
        self.largest_size, self._has_closed_forms = largest_size, has_closed_forms
        self.ranges = Ranges(program, largest_size)
        self.tests = 0
        self._program = program
        self._variables: dict[str, DemandedBits] = {}
        statements = [_rewritten(s, partial(self._with_float_products, s)) for s in program.statements]
        while True:
            before = dict(self._variables)
            demands = [self._demands(statement) for statement in reversed(statements)][::-1]
            if self._variables == before:
                break
        self.statements = tuple(map(self._checked, statements, demands))

    def _overflows(self, statement: Statement, node: Op) -> bool:
        return not self.ranges.before_wrapping(statement, node).within(INDEX.lowest, INDEX.highest)

    def _with_float_products(self, statement: Statement, node: Expr) -> Expr:
        """A product that is wanted as a float, as in `1 / k**4`, is computed as one where it is large."""
        if not (isinstance(node, Cast) and node.dtype.is_inexact and _is_product(node.value)):
            return node
        exact, estimate, degree = _product(node.value)
        is_large = any(self._overflows(statement, part) for part in _factors(node.value))
        if degree > _LARGEST_FLOAT_DEGREE or not is_large:
            return node
        self.tests += 1
        fits = op("lt", op("abs", estimate), const(0.999 * 2**63, _FLOAT))
        return cast(select(fits, cast(exact, _FLOAT), estimate), node.dtype)

    # Demanded bits

    def _demands(self, statement: Statement) -> dict[Expr, DemandedBits]:
        demands = dict.fromkeys((statement.guard, *(i for t in statement.targets for i in t.indices)), _EXACT)
        for target, value in zip(statement.targets, statement.values, strict=True):
            wanted = (
                self._variables.get(target.array, DemandedBits()) if self._is_variable(target) else _EXACT
            )
            demands[value] = demands.get(value, DemandedBits()) | wanted
        for node in sorted(walk(*demands), key=lambda node: -node.depth):
            if isinstance(node, Load) and self._is_variable(node):
                self._variables[node.array] = self._variables.get(node.array, DemandedBits()) | demands[node]
            for child, wanted in zip(
                node.children, self._passed_on(statement, node, demands[node]), strict=True
            ):
                # NumPy refuses a Python integer that does not fit.
                is_converted = type(node) is Op and isinstance(child, PythonOp) and child.is_certain
                demands[child] = demands.get(child, DemandedBits()) | (_EXACT if is_converted else wanted)
        return demands

    def _is_variable(self, element: Load) -> bool:
        is_local = self._program.arrays[element.array].role is Role.TEMPORARY
        return is_local and not element.indices and element.dtype is INDEX

    def _passed_on(self, statement: Statement, node: Expr, demand: DemandedBits) -> list[DemandedBits]:
        """The bits that a node demands of each child."""
        passed = [_EXACT] * len(node.children)
        operation = node.plain if isinstance(node, Raising) else node
        if node.dtype is not INDEX:
            return passed
        match operation:
            case Select() | Guarded():
                passed[1:] = [demand] * (len(passed) - 1)
            case Op(name, args) if name in _LOW_BITS_ONLY:
                passed[: len(args)] = [demand] * len(args)
                if name == "and" and demand.bits:
                    masked = [self._through_mask(statement, mask) for mask in args[::-1]]
                    side = min((0, 1), key=lambda n: masked[n].bits)
                    passed[side] = min(demand, masked[side], key=lambda each: each.bits)
            case Op("shl" | "pow"):
                passed[0] = demand
            case Op("shr", (_, count)):
                passed[0] = demand | DemandedBits(
                    min(demand.bits + self.ranges.of(statement, count).high, 65)
                )
            case Op("floordiv", (_, Const(divisor))) if divisor > 0 and divisor.bit_count() == 1:
                passed[0] = demand | DemandedBits(demand.bits + divisor.bit_length() - 1)
            case Op("mod", (_, Const(divisor))) if divisor > 0 and divisor.bit_count() == 1:
                passed[0] = DemandedBits(divisor.bit_length() - 1)
            case Op("mod", (_, divisor)) if self._is_invariant(divisor := unmarked(divisor)):
                is_power_of_two = op("eq", op("and", divisor, divisor - 1), ZERO)
                passed[0] = DemandedBits(63, frozenset({all_of(op("gt", divisor, ZERO), is_power_of_two)}))
        return passed

    def _through_mask(self, statement: Statement, mask: Expr) -> DemandedBits:
        known = self.ranges.of(statement, mask)
        if known.low >= 0:
            return DemandedBits(known.high.bit_length())
        plain = unmarked(mask)
        return DemandedBits(64, frozenset({op("ge", plain, ZERO)})) if self._is_invariant(plain) else _EXACT

    def _is_invariant(self, expr: Expr) -> bool:
        """Whether it depends on the arguments alone, and can be evaluated anywhere."""
        roles = {self._program.arrays[load.array].role for load in loads(expr)}
        is_fixed = roles <= {Role.SCALAR} and expr.variables <= set(self._program.sizes)
        return is_fixed and not isinstance(expr, Const) and not may_fault(expr)

    # The tests

    def _checked(self, statement: Statement, demands: dict[Expr, DemandedBits]) -> Statement:
        done: dict[Expr, Expr] = {}
        sums: set[Expr] = set()
        if self._has_closed_forms and not statement.control:  # no bound or subscript is that large
            sums = {*walk(*statement.expressions)}
            sums -= {*walk(*(node for node in sums if isinstance(node, Checked)))}

        def visit(node: Expr) -> Expr:
            if node not in done:
                children = tuple(map(visit, node.children))
                same = node if children == node.children else node.with_children(children)
                done[node] = _short_circuited(self._lowered(statement, node, same, demands.get(node, _EXACT)))
                if node in sums:
                    done[node] = _tested_as_a_whole(node, done)
            return done[node]

        return statement.rewritten(visit)

    def _lowered(self, statement: Statement, node: Expr, new: Expr, demand: DemandedBits) -> Expr:
        """`new`, which is `node` with its children lowered, either plain or tested."""
        if isinstance(node, Cast) and (node.wraps or isinstance(node, PythonCast)):
            (value,), dtype = new.children, node.dtype
            known = self.ranges.of(statement, node.value)
            fits = known.is_number and dtype.lowest - 1 < known.low and known.high < dtype.highest + 1
            if fits or (demand.may_wrap == TRUE and value.dtype is DType.UINT64 and dtype is INDEX):
                return cast(value, dtype)
            self.tests += not node.wraps
            return new if node.wraps else Raising("cast", (value,), dtype)
        if isinstance(node, Raising) and node.name == "cast":
            return new
        if not isinstance(node, PythonOp | Raising):
            return new
        name, dtype, args = node.name, node.dtype, new.children[: len(node.args)]
        known_args = [self.ranges.of(statement, arg) for arg in node.args]
        may_wrap: Expr = FALSE
        if dtype.is_float:
            is_tested = name in RAISING_ON_FLOATS and _may_raise(name, known_args)
        elif name in RAISING_ON_INTEGERS:
            is_numpys = isinstance(node, Raising) and node.may_wrap == TRUE
            is_safe = is_numpys or not self._overflows(statement, Op(name, node.args, dtype))
            may_wrap = TRUE if is_safe else demand.may_wrap
            is_tested = may_wrap != TRUE or (name in ("shl", "shr") and known_args[1].low < 0)
        else:
            is_tested = False
        if name == "pow" and dtype is INDEX and known_args[1].low < 0:
            is_pole = all_of(op("eq", args[0], ZERO), op("lt", args[1], ZERO))
            args = (guarded(args[0], negation(is_pole), replace(POLE, location=node.location)), args[1])
        if is_tested:
            self.tests += 1
            return Raising(name, args, dtype, may_wrap, node.location)
        return args[0] * args[0] if name == "pow" and args[1] == const(2, dtype) else Op(name, args, dtype)


def _tested_as_a_whole(total: Expr, lowered: Mapping[Expr, Expr]) -> Expr:
    """`start + i * step` may fit although its product, which the source never computes, does not."""

    def is_ring(node: Expr) -> TypeGuard[PythonOp]:
        return (
            isinstance(node, PythonOp) and node.dtype is INDEX and node.name in ("add", "sub", "mul", "neg")
        )

    def has_tested_product(node: Expr) -> bool:
        is_tested = is_ring(node) and node.name == "mul" and isinstance(lowered[node], Raising)
        return is_tested or (is_ring(node) and any(map(has_tested_product, node.args)))

    def computed(node: Expr, dtype: DType) -> Expr:
        if is_ring(node):
            return op(node.name, *(computed(arg, dtype) for arg in node.args))
        return cast(lowered[node], dtype)

    is_sum = is_ring(total) and total.name in ("add", "sub") and total.size <= _LARGEST_SUM
    if not (is_sum and has_tested_product(total)):
        return lowered[total]
    fits = op("lt", op("abs", computed(total, _FLOAT)), const(0.999 * 2**63, _FLOAT))
    wrapped = rewrite(computed(total, INDEX), wrapping)
    return select(fits, wrapped, lowered[total])


def _may_raise(name: str, args: list[Range]) -> bool:
    """Whether Python may raise for an operator on floats in these ranges."""
    x, y = args[0], args[-1]
    if domain := OPERATORS[name].domain:
        return not x.within(*domain) or OPERATORS[name].overflows
    if name in ("div", "floordiv", "mod"):
        return bool(y.low <= 0 <= y.high)
    if name in ("exp", "exp2", "expm1"):
        return bool(x.high > 700)
    if name == "pow":
        is_real = x.low >= 0 or (y.low == y.high and float(y.low).is_integer())
        return not (is_real and y.low >= 0 and (y.high <= 1 or (x.magnitude < 1e30 and y.high <= 10)))
    return True


def _short_circuited(node: Expr) -> Expr:
    """`a and b` must not stop the kernel for `b` where Python would not have evaluated it."""
    match node:
        case Op("and" | "or" as name, (first, second), dtype) if dtype is BOOL:
            if any(isinstance(part, Raising | Guarded) for part in walk(second)):
                return select(first, second, FALSE) if name == "and" else select(first, TRUE, second)
    return node


def _is_product(node: Expr) -> bool:
    if not isinstance(node, PythonOp) or not node.is_certain or node.dtype is not INDEX:
        return False
    exponent = node.args[-1]
    return node.name == "mul" or (node.name == "pow" and isinstance(exponent, Const) and exponent.value >= 0)


def _factors(node: Expr) -> Iterator[Op]:
    """The multiplications that make up a product."""
    if isinstance(node, Op) and _is_product(node):
        yield node
        for arg in dict.fromkeys(node.args):
            yield from _factors(arg)


def _product(node: Expr) -> tuple[Expr, Expr, int]:
    """A product in integers that wrap round, the same in floats, and its degree."""
    if not (isinstance(node, Op) and _is_product(node)):
        return node, cast(node, _FLOAT), 1
    (x, x_float, x_degree), (y, y_float, y_degree) = map(_product, node.args)
    degree = x_degree * y.value if isinstance(y, Const) and node.name == "pow" else x_degree + y_degree
    return op(node.name, x, y), op(node.name, x_float, y_float), degree
