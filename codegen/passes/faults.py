"""Makes every test for a fault explicit, so that no back end knows when an operation fails.

    a // b      ->      check(b == 0, a // b)      ->      if b == 0: stop("division")
                                                           ... a // b

The first form keeps the laziness of a `Select` and the mask of a vector. The second is for a language whose
expressions cannot jump. In either, an operation is tested after its operands, as Python would do it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import partial

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend, Checks
from polyopt.codegen.frame import Fault
from polyopt.codegen.passes.loop_ranges import depends_on_data, is_positive
from polyopt.codegen.passes.subscripts import widens
from polyopt.errors import Location
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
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
    cast,
    const,
    may_fault,
    negation,
    op,
    operands,
    precondition,
    replace_nodes,
    rewrite,
)
from polyopt.model.faults import Test, fault_tests, overflows
from polyopt.model.operators import OPERATORS
from polyopt.model.program import Role


def lower_faults(function: ir.Function, backend: Backend) -> ir.Block:
    arguments = (array for array in function.program.arrays.values() if array.role is Role.ARGUMENT)
    dimensions = {extent for array in arguments for extent in array.shape if isinstance(extent, Var)}

    def lowered(node: ir.Stmt) -> ir.Block:
        if not may_fault(*ir.own_expressions(node)):
            return (node,)
        if isinstance(node, ir.Prefetch):  # it names an element that the program may never reach
            return ()
        rule = partial(
            _with_checks, backend, dimensions, node.location if isinstance(node, ir.Assign) else None
        )
        return (ir.map_own_expressions(node, lambda expr: rewrite(expr, rule)),)

    return (
        ir.rewrite_nodes(function.body, lowered)
        if may_fault(*ir.expressions(function.body))
        else function.body
    )


def _with_checks(
    backend: Backend, dimensions: Collection[Expr], location: Location | None, node: Expr
) -> Expr:
    is_lazy = backend.checks is Checks.EXPRESSIONS

    def checked(value: Expr, tests: list[Test]) -> Expr:
        for test, why in reversed(tests):
            value = ir.Check(test, value, Fault(why.kind, "", why.location or location, why.message))
        return value

    def operation(*args: Expr) -> Expr:
        whole = node.with_children(args)
        if not isinstance(whole, Raising):
            return checked(whole, fault_tests(whole))
        tests = fault_tests(whole)
        has_flag = whole.name in ("add", "sub", "mul") and whole.dtype is INDEX and whole.plain.lanes == 1
        if has_flag and backend.has_overflow_flags:
            flag = {overflows(whole): Op(f"{whole.name}_overflows", whole.args, BOOL)}
            tests = [(replace_nodes(test, flag), why) for test, why in tests]
        elif whole.plain.lanes > 1 and (is_outside := leaves_range(whole)):
            tests = [(replace_nodes(test, {overflows(whole): is_outside}), why) for test, why in tests]
        if whole.name == "cast" and whole.args[0].dtype.is_float and whole.dtype is INDEX and is_lazy:
            # One test passes every float that fits, and those need no saturation.
            value: Expr = ir.Opaque(Cast(whole.args[0], INDEX, wraps=True), INDEX)
            fits = op("lt", op("abs", whole.args[0]), const(2**63, whole.args[0].dtype))
            return ir.Unlikely(negation(fits), checked(value, tests), value)
        value = ir.Opaque(whole.plain, whole.dtype)
        if (
            whole.dtype.is_float
            and whole.name != "cast"
            and OPERATORS[whole.name].overflows
            and is_lazy
            and tests
        ):
            # Whatever makes one of these raise also makes its result infinite or NaN.
            size = value if OPERATORS[whole.name].image == (0, math.inf) else op("abs", value)
            is_finite = op("lt", size, const(math.inf, whole.dtype))
            return ir.Unlikely(negation(is_finite), checked(value, tests), value)
        return checked(value, (fault_tests(whole.plain) if _may_fail(node) else []) + tests)

    match node:
        case Checked(index, extent, wraps=False) if backend.checks is Checks.NONE and index.lanes > 1:
            if not depends_on_data(index):
                return index
            return ir.Bounded(index, extent) if extent.lanes == 1 else ir.Opaque(index, INDEX)
        case Checked():
            fault = Fault("subscript", node.array, node.location or location)
            if not is_lazy:
                return _sharing_operands("subscript", node, partial(_subscript, fault, node.wraps, False))
            index, wraps, is_length = node.index, node.wraps, node.extent in dimensions
            if index.lanes > 1 and isinstance(index, Cast) and widens(index):
                node = node.with_children((index.value, node.extent))
            index = _sharing_operands("subscript", node, partial(_quick_subscript, fault, wraps, is_length))
            is_vector = index.lanes > 1 and node.children[1].lanes == 1
            return ir.Bounded(index, node.children[1]) if is_vector else cast(index, INDEX)
        case Guarded(_, value):
            return checked(value, fault_tests(node))
        case Op(name) | Raising(name) if isinstance(node, Raising) or _may_fail(node):
            return _sharing_operands(name, node, operation)
    return node


def leaves_range(node: Raising) -> Expr | None:
    """A sum or product with a constant overflows just where the other operand is outside an interval."""
    match node.plain if node.dtype is INDEX else None:
        case Op("add", (Const(c), x)) | Op("add" | "sub", (x, Const(c))):
            shift = c if node.name == "add" else -c
            return op(
                "gt" if shift > 0 else "lt", x, const((INDEX.highest if shift > 0 else INDEX.lowest) - shift)
            )
        case Op("mul", (Const(c), x)) | Op("mul", (x, Const(c))) if c > 0:
            low, high = -(-INDEX.lowest // c), INDEX.highest // c
            return op("gt", Cast(x - low, DType.UINT64), const(high - low, DType.UINT64))
    return None


def _may_fail(node: Expr) -> bool:
    """Whether an operator's precondition needs a test. A positive last operand meets any."""
    plain = node.plain if isinstance(node, Raising) else node
    if precondition(plain) == TRUE:
        return False
    terms = operands(plain.children[-1], "max")
    return not any(is_positive(term) and not depends_on_data(term) for term in terms)


def _sharing_operands(name: str, node: Expr, build: Callable[..., Expr]) -> Expr:
    """Tests repeat the operands, so those are bound once. Constants stay in sight, to be folded."""
    bound = tuple(child for child in node.children if not isinstance(child, Const))
    names = iter(ir.parameters(bound))
    body = build(*(child if isinstance(child, Const) else next(names) for child in node.children))
    call = ir.Inline(name, bound, body)
    return call if call.may_stop else _applied(body, bound)


def _applied(body: Expr, args: tuple[Expr, ...]) -> Expr:
    return replace_nodes(body, dict(zip(ir.parameters(args), args, strict=True)))


def _subscript(fault: Fault, wraps: bool, is_length: bool, given: Expr, extent: Expr) -> Expr:
    """As an unsigned number a negative index is huge, so one comparison tests both ends."""
    index = given
    if wraps:
        a, b = ir.parameters((given, extent))
        index = ir.Inline("wrap", (given, extent), ir.Blend(op("lt", a, ZERO), a + b, a))
    limit = extent if is_length or is_positive(extent) else op("max", extent, ZERO)
    return ir.Check(
        op("ge", Cast(index, DType.UINT64), Cast(limit, DType.UINT64)), index, fault, (given, extent)
    )


def _quick_subscript(fault: Fault, wraps: bool, is_length: bool, given: Expr, extent: Expr) -> Expr:
    """The usual case takes one comparison, in the type of the index. An unsigned one keeps its type."""
    dtype, limit = given.dtype, extent if is_length or is_positive(extent) else op("max", extent, ZERO)
    unsigned = DType.of(f"uint{dtype.bits}")
    clamped = limit if dtype is INDEX else op("min", limit, const(dtype.highest))
    is_outside = op("ge", cast(given, unsigned), Cast(clamped, unsigned))
    if not dtype.is_signed:
        fails = op("and", is_outside, op("le", limit, const(dtype.highest)))
        return ir.Check(fails, given, fault, (given, extent))
    full = _subscript(fault, wraps, is_length, cast(given, INDEX), extent)
    return ir.Unlikely(is_outside, full, cast(given, INDEX)) if wraps or dtype is not INDEX else full


def hoist_checks(function: ir.Function, backend: Backend) -> ir.Block:
    """For scalar code. Each test is safe to evaluate once those before it were false."""

    def hoisted(node: ir.Stmt) -> ir.Block:
        hoister = _Hoister()
        for expr in ir.own_expressions(node):  # in the order of evaluation: values before targets
            hoister.unchecked(expr)
        node = ir.map_own_expressions(node, hoister.unchecked)
        tests = hoister.tests.items() if backend.checks is Checks.STATEMENTS else ()
        return *(ir.If(test, (ir.Stop(fault),)) for test, fault in tests if test != FALSE), node

    return ir.rewrite_nodes(function.body, hoisted)


class _Hoister:
    def __init__(self) -> None:
        self.tests: dict[Expr, Fault] = {}
        self._done: dict[tuple[Expr, Expr], Expr] = {}

    def unchecked(self, expr: Expr, reached: Expr = TRUE) -> Expr:
        if not expr.children and not isinstance(expr, ir.Inline):
            return expr
        if (expr, reached) in self._done:
            return self._done[expr, reached]
        if isinstance(expr, ir.Check):
            self.tests.setdefault(all_of(reached, self.unchecked(expr.fails, reached)), expr.fault)
            value = self.unchecked(expr.value, reached)
            result: Expr = value if isinstance(value, ir.Opaque) else ir.Opaque(value, value.dtype)
        else:
            guards = [reached] * len(expr.children)
            if isinstance(expr, Select):
                condition = self.unchecked(expr.condition, reached)
                guards[1:] = all_of(reached, condition), all_of(reached, negation(condition))
            children = tuple(map(self.unchecked, expr.children, guards))
            result = expr if children == expr.children else expr.with_children(children)
            if isinstance(expr, ir.Inline) and expr.may_stop:
                result = self.unchecked(_applied(expr.body, children), reached)
        self._done[expr, reached] = self._done[result, reached] = result
        return result
