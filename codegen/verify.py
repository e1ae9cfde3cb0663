"""Checks that the IR is well formed. With POLYOPT_VERIFY_IR set, as in the tests, it runs after each pass."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from polyopt.codegen import ir
from polyopt.codegen.dump import ir_text
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import Checked, Expr, Guarded, Load, Op, Raising, Select, walk
from polyopt.model.operators import OPERATORS
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

# What a pass may promise to remove: a class of node, a kind of loop, or one of the three below.
Construct = type | LoopKind | str
PARALLEL_REDUCTION = "a parallel loop with partial results"
DEFINED_OPERATOR = "an operator that has a definition"
OPERATOR_ON_HALVES = "an operator on halves"


class InvalidIR(AssertionError):
    """A bug in a pass."""


class Verifier:
    """Remembers the expressions that it has checked, since a pass leaves most of them as they were."""

    def __init__(self) -> None:
        self._contents: dict[Expr, frozenset[Construct | Load]] = {}

    def verify(self, function: ir.Function, after: str, removed: Collection[Construct] = ()) -> None:
        program = function.program
        resizable = (array for array in function.arrays.values() if array.role is Role.RESIZABLE)
        extents = (ir.extent(array.name, axis).name for array in resizable for axis in range(array.rank))
        sizes = frozenset({*program.sizes, ir.THREADS.name, *extents})
        given = {name: array for name, array in program.arrays.items() if array.role is not Role.TEMPORARY}
        if any(node.may_break for node in function.body):
            raise InvalidIR(f"after {after}: a break is outside any loop")
        stack = [(node, sizes, given, 1) for node in function.body]
        while stack:
            node, variables, arrays, mask = stack.pop()
            try:
                _check_statement(node, mask)
                self._check_contents(node, variables, arrays, removed)
            except InvalidIR as error:
                head = ir_text(ir.Function(program, (node,))).splitlines()[1]
                raise InvalidIR(f"after {after}: {error}, in\n{head}") from None
            if isinstance(node, ir.For | ir.While | ir.Let):
                variables |= {node.variable}
            elif isinstance(node, ir.Allocate):
                arrays = {**arrays, node.array.name: node.array}
            elif isinstance(node, ir.If):
                mask = max(mask, node.condition.lanes)
            mask = max(mask, node.lanes) if isinstance(node, ir.While) else mask
            stack += [(inner, variables, arrays, mask) for block in ir.inner_blocks(node) for inner in block]

    def _check_contents(
        self,
        node: ir.Stmt,
        variables: frozenset[str],
        arrays: Mapping[str, Array],
        removed: Collection[Construct],
    ) -> None:
        found: set[Construct | Load] = {type(node)}
        if isinstance(node, ir.For):
            found |= {node.kind, PARALLEL_REDUCTION if node.partials and ir.is_parallel(node) else node.kind}
        for expr in ir.own_expressions(node):
            if unbound := expr.variables - variables:
                raise InvalidIR(f"the variable {min(unbound)} is not in scope")
            found |= self._checked(expr)
        for part in found:
            if isinstance(part, Load):
                array = arrays.get(part.array)
                _require(array is not None, f"the array {part.array} is not in scope")
                is_right = array and (array.rank, array.dtype) == (len(part.indices), part.dtype)
                _require(is_right, f"an element of {part.array} has the wrong rank or type")
            elif part in removed:
                raise InvalidIR(f"{getattr(part, '__name__', part)} is left")

    def _checked(self, expr: Expr) -> frozenset[Construct | Load]:
        """The constructs and the elements in an expression."""
        if (found := self._contents.get(expr)) is None:
            _check_expression(expr)
            inside = (*expr.children, expr.body) if isinstance(expr, ir.Inline) else expr.children
            is_defined = isinstance(expr, Op) and expr.name in OPERATORS and OPERATORS[expr.name].definition
            own = expr if isinstance(expr, Load) else DEFINED_OPERATOR if is_defined else type(expr)
            own = OPERATOR_ON_HALVES if isinstance(expr, Op) and expr.args[0].dtype.is_half else own
            found = self._contents[expr] = frozenset({own}).union(*map(self._checked, inside))
        return found


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise InvalidIR(otherwise)


def _check_statement(node: ir.Stmt, mask: int) -> None:
    match node:
        case ir.Assign(targets, values) if targets:
            _require(len(targets) == len(values), "targets and values differ in number")
            for target, value in zip(targets, values, strict=True):
                _require(isinstance(target, Load | ir.Register), "a target is no element or register")
                _require(target.dtype is value.dtype, "a target and its value differ in type")
                _require(value.lanes in (1, target.lanes), "a target and its value differ in lanes")
                _require(mask == 1 or target.lanes in (1, mask), "a target and its mask differ in lanes")
        case ir.If(condition):
            _require(condition.dtype is BOOL, "a condition is not a bool")
            _require(mask == 1 or condition.lanes in (1, mask), "two masks differ in lanes")
        case ir.Let(_, value):
            _require(value.dtype is INDEX and value.lanes == 1, "a variable's value is no scalar index")
        case ir.For(_, start, stop, step) | ir.While(_, start, stop, step):
            bounds = (start,) if stop is None else (start, stop)
            _require(all(e.dtype is INDEX and e.lanes == 1 for e in bounds), "a bound is no scalar index")
            _require(step, "a loop's step is 0")
            if isinstance(node, ir.For):
                _require(node.width or node.kind is not LoopKind.VECTOR, "a vector loop has no width")
                _require(not any(each.may_break for each in node.body), "a break leaves a for loop")
            else:
                _require(node.lanes == ir.breaking_lanes(node.body), "a loop and its breaks differ in lanes")


def _check_expression(expr: Expr) -> None:
    types, lanes = [child.dtype for child in expr.children], {child.lanes for child in expr.children}
    _require(len(lanes - {1}) <= 1, "operands differ in lanes")
    match expr:
        case Op(name) | Raising(name) if name != "cast" and "/" not in name:  # which gives an arity
            row = OPERATORS.get(ir.MACHINE_OPERATORS.get(name, name))
            _require(row and len(expr.args) == row.arity, f"no operator {name} takes these many operands")
            is_test = name.endswith("_overflows") or (row and row.is_predicate)
            _require(len({arg.dtype for arg in expr.args}) == 1, f"the operands of {name} differ in type")
            _require(
                expr.dtype is (BOOL if is_test or not row else row.result_type(types[0])),
                f"{name} has the wrong type",
            )
        case Load() | Checked():
            _require(all(dtype is INDEX for dtype in types), "a subscript is not an index")
        case Select() | Guarded() | ir.Check():
            _require(types[0] is BOOL, "a condition is not a bool")
            _require(
                not isinstance(expr, Select) or types[1] is types[2], "the sides of a choice differ in type"
            )
        case ir.BitCast():
            _require(types[0].bits == expr.dtype.bits, "a bit cast changes the width")
        case ir.Shuffle(vectors, chosen):
            _require(len(set(types)) == 1, "shuffled vectors differ in type")
            _require(
                all(0 <= n < max(lanes) * len(vectors) for n in chosen),
                "a shuffle picks a lane that is not there",
            )
        case ir.Inline(name, args, body):
            read = {node for node in walk(body) if isinstance(node, Load | ir.Register)}
            _require(
                not body.variables and read.issubset(ir.parameters(args)),
                f"{name} reads more than its parameters",
            )
