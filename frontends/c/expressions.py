"""C expressions as the model's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.blocks import both, conjuncts, either
from polyopt.frontends.builder import within_limits
from polyopt.frontends.c import calls, library, values
from polyopt.frontends.c.bindings import Bindings, Operand
from polyopt.frontends.c.extensions import AUTO, RANGE, SAME
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.places import Places, is_about_memory
from polyopt.frontends.c.structured import Matches, Subject
from polyopt.frontends.c.symbols import CType, Node, Variable, parameter_declarations
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import INT, Value
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import TRUE, Const, Expr, Var, all_of, any_of, cast, const, loads, negation, op
from polyopt.model.linear import evaluate


class Expressions(Places):
    """Lowers expressions that have no side effects. A subclass lowers those that have."""

    def __init__(self, unit: Unit, bindings: Bindings) -> None:
        super().__init__(unit, bindings)
        self.may_assign = True
        self.unproved: list[Expr] | None = None  # in a loop's header: what is taken not to wrap round
        self._calling: list[str] = []
        self._depth = 0
        self.subjects: dict[Subject, Value] = {}
        self.put_off: list[Node] = []  # such as `k++`, which gives `k` and takes effect after its statement
        self._lets: dict[Expr, Var] = {}

    @abstractmethod
    def effect(self, node: Node) -> Operand:
        """An assignment."""

    @abstractmethod
    def discard(self, node: Node) -> None:
        """An expression whose value is not used."""

    @abstractmethod
    def inline(self, call: Node) -> Operand:
        """A call of a function that needs statements."""

    @abstractmethod
    def allocate(self, call: Node) -> Operand:
        """A call of `malloc` or `calloc`."""

    @abstractmethod
    def statement_expression(self, node: Node) -> Operand:
        """GNU C's `({ ...; value; })`, where it needs statements."""

    @abstractmethod
    def trial(self) -> AbstractContextManager[None]:
        """What is lowered inside leaves no trace."""

    def typed(self, declaration: Node) -> Variable:
        """Its variable. One of `__auto_type` now takes the type of its initialiser."""
        variable: Variable = self.variables[declaration]
        if variable.type.description == AUTO and declaration.init is not None:
            with self.trial():
                variable.type = CType(self.value(declaration.init).dtype)
        return variable

    @abstractmethod
    def short_circuit(self, first: Expr, node: Node) -> Expr:
        """An `&&` or `||` whose second operand has side effects."""

    @abstractmethod
    def choice(self, condition: Expr, node: Node) -> Operand:
        """A `?:` whose sides have side effects."""

    def operand(self, node: Node) -> Operand:
        self._depth += 1
        try:
            if self._depth > limits.MAX_EXPRESSION_DEPTH:
                raise self.unit.error(
                    f"an expression is nested more than {limits.MAX_EXPRESSION_DEPTH} deep", node
                )
            result = self._operand(node)
        finally:
            self._depth -= 1
        if isinstance(result, Value) and result.expr.size > limits.MAX_EXPRESSION_DEPTH:
            within_limits(result.expr, self.unit.location(node))
        return result

    def _operand(self, node: Node) -> Operand:
        if not self.may_assign and self.flow.is_effect(node):
            raise self.unit.error("a side effect is not supported here: make it a statement of its own", node)
        if node in self.put_off:
            return self.operand(node.expr)
        if target_of(node) is not None:
            return self.effect(node)
        match node:
            case c_ast.Constant():
                try:
                    return library.literal(node.value, self.unit.source.char)
                except (ValueError, OverflowError) as error:
                    raise self.unit.error(str(error), node) from None
            case _ if is_about_memory(node):
                return self.memory_operand(node)
            case c_ast.UnaryOp():
                return self._unary(node)
            case c_ast.BinaryOp(op=symbol) if symbol in ("&&", "||", *values.COMPARISONS):
                return self._as_number(self.condition(node))
            case c_ast.BinaryOp():
                return self.binary(node.op, self.operand(node.left), self.operand(node.right), node)
            case c_ast.TernaryOp(iftrue=c_ast.ID(name=name)) if name == SAME:
                raise self.unit.error(
                    "the first operand of `?:` has a side effect: assign it to a variable", node
                )
            case c_ast.TernaryOp():
                condition = self.condition(node.cond)
                if self.flow.has_effects(node.iftrue, node.iffalse):
                    return self.choice(condition, node)
                with self.only_if(condition):
                    then = self.operand(node.iftrue)
                with self.only_if(negation(condition)):
                    otherwise = self.operand(node.iffalse)
                return self.chosen(condition, then, otherwise, node)
            case c_ast.Cast():
                return self.as_type(self.operand(node.expr), self.unit.symbols.types[node.to_type], node)
            case c_ast.FuncCall():
                return self._call(node)
            case c_ast.Compound() if self.flow.has_effects(node):
                return self.statement_expression(node)
            case c_ast.Compound():
                for each in node.block_items[:-1]:
                    self.let(self.typed(each), self.operand(each.init), each)
                return self.operand(node.block_items[-1])
            case c_ast.ExprList():
                for each in node.exprs[:-1]:
                    self.discard(each)
                return self.operand(node.exprs[-1])
        raise self.unit.error("this kind of expression is not supported here", node)

    def _unary(self, node: Node) -> Operand:
        match node.op:
            case "!":
                return self._as_number(self.condition(node))
            case "+":
                return values.promoted(self.value(node.expr))
            case "-":
                return values.negated(self.value(node.expr))
            case "~":
                value = values.promoted(self.value(node.expr))
                if value.dtype.is_complex:
                    return Value(op("conj", value.expr))
                return self.number("^", value, values.constant(-1, value.dtype), node)
        raise self.unit.error(f"the operator {node.op} is not supported here", node)

    def number(self, symbol: str, left: Value, right: Value, node: Node) -> Value:
        if symbol in values.INTEGER_ONLY and (left.dtype.is_inexact or right.dtype.is_inexact):
            raise self.unit.error(f"the operator {symbol} needs integers", node)
        result = values.arithmetic(symbol, left, right)
        if symbol in "/%" and result.exact is not None:
            dividend, divisor = result.exact.children or (result.exact, const(0))
            if (
                isinstance(divisor, Const)
                and divisor.value > 0
                and self.proves([op("ge", dividend, const(0))])
            ):
                # Truncating is then flooring, which isl states without a case for each sign.
                return replace(result, exact=dividend // divisor if symbol == "/" else dividend % divisor)
        return result

    def exact(self, value: Value) -> Expr | None:
        """The value as an unbounded integer, if it is one."""
        value = value.settled()
        if value.exact is None:
            return None
        if self.unproved is None:
            return value.exact if self.establishes(value.needs) else None
        self.unproved += value.needs
        return value.exact

    def held(self, value: Value, name: str, node: Node) -> Value:
        """An integer, with a variable that holds it to the end of the block if it is not exact already."""
        if value.exact is not None and not value.needs:
            return value
        dtype = value.dtype
        ends = (int(dtype.lowest), int(dtype.highest)) if dtype.itemsize < INDEX.itemsize else None
        variable = self.variable_for(cast(value.expr, INDEX), name, node, ends)
        return Value(cast(variable, dtype), variable, wraps=dtype is DType.UINT64)

    def variable_for(self, value: Expr, name: str, node: Node, ends: tuple[int, int] | None = None) -> Expr:
        """Any int64 as an affine one, to the end of the block. It is sure to lie between the `ends`."""
        builder, location = self.builder, self.unit.location(node)
        if (affine := builder.affine(value, location)) is not None:
            return affine
        if value in self._lets and self._lets[value].name in builder.dynamic and not builder.is_discarding:
            return self._lets[value]

        def facts(at: Var) -> Expr:
            return all_of(op("ge", at, const(ends[0])), op("le", at, const(ends[1]))) if ends else TRUE

        variable = builder.let(name, value, facts, location)
        if not loads(value) and not builder.is_discarding:
            self._lets[value] = variable
        return variable

    def condition(self, node: Node) -> Expr:
        match node:
            case c_ast.UnaryOp(op="!"):
                return negation(self.condition(node.expr))
            case c_ast.BinaryOp(op="&&" | "||"):
                first = self.condition(node.left)
                if self.flow.has_effects(node.right):
                    return self.short_circuit(first, node)
                with self.only_if(first if node.op == "&&" else negation(first)):
                    second = self.condition(node.right)
                return within_limits(
                    (both if node.op == "&&" else either)(first, second), self.unit.location(node)
                )
            case c_ast.BinaryOp(op=symbol) if symbol in values.COMPARISONS:
                left, right = self.comparable(self.operand(node.left), self.operand(node.right), node)
                return self.compare(values.COMPARISONS[symbol], left, right, node)
            case c_ast.FuncCall(name=c_ast.ID(name=name), args=c_ast.ExprList()) if name in library.HINTS:
                return self.condition(node.args.exprs[0])
            case c_ast.Constant(type="string"):  # as in `assert(n > 0 && "why")`
                return TRUE
            case Matches():
                return any_of(*(self._matches(self.subjects[node.subject], each) for each in node.constants))
        value = self.tested(self.operand(node), node)
        if value.dtype is BOOL and value.exact is None:
            return value.expr
        if values.is_truth(value.expr):
            return value.expr.children[0]
        return self.compare("ne", value, values.constant(0, INT), node)

    def _matches(self, subject: Value, case: Node) -> Expr:
        is_range = isinstance(case, c_ast.TernaryOp) and getattr(case.iftrue, "name", "") == RANGE
        tests = [("ge", case.cond), ("le", case.iffalse)] if is_range else [("eq", case)]
        ends = ((name, values.converted(self.value(end), subject.dtype)) for name, end in tests)
        return all_of(*(self.compare(name, subject, end, case) for name, end in ends))

    def compare(self, name: str, left: Value, right: Value, node: Node) -> Expr:
        left, right = values.balanced(left, right)
        if left.dtype.is_complex and name not in ("eq", "ne"):
            raise self.unit.error(
                "complex numbers have no order: compare cabs(z), creal(z) or cimag(z)", node
            )
        condition = op(name, left.expr, right.expr)
        if left.dtype.is_integer and isinstance(left.expr, Const) and isinstance(right.expr, Const):
            return const(evaluate(condition, {}), BOOL)
        if left.exact is not None and right.exact is not None:
            exact = [self.exact(side) for side in (left, right)]
            sides = [side and self.builder.affine(side, self.unit.location(node)) for side in exact]
            if sides[0] and sides[1]:
                return op(name, sides[0], sides[1])
        return condition

    def _as_number(self, condition: Expr) -> Value:
        return values.of_truth(condition, self.builder.is_affine(condition))

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        """Inside is an operand that is evaluated only if the condition holds."""
        builder = self.builder
        outer = builder.region, builder.depends_on_data, self.may_assign
        affine = [term for term in conjuncts(condition) if builder.is_affine(term)]
        builder.region = builder.region.where(all_of(*affine))
        builder.depends_on_data |= len(affine) < len(conjuncts(condition))
        self.may_assign = False
        try:
            yield
        finally:
            builder.region, builder.depends_on_data, self.may_assign = outer

    def callee(self, node: Node) -> str:
        if not isinstance(node.name, c_ast.ID) or node.name in self.variables:
            raise self.unit.error("a call through a pointer is not supported", node)
        return str(node.name.name)

    def _call(self, node: Node) -> Operand:
        name = self.callee(node)
        if name in self.unit.definitions:
            if self.flow.is_effect(node):
                return self.inline(node)
            with self.entering(node) as (function, arguments), self.only_if(TRUE):
                for parameter, argument in arguments.items():
                    self.let(parameter, argument, node)
                return self._returned(list(function.body), function)
        if name in self.unit.source.assumed.functions:
            doubles = [values.converted(self.value(each), library.DOUBLE).expr for each in node.args]
            return Value(op(f"{name}/{len(doubles)}", *doubles))
        if name in library.HINTS:
            return self.operand(self.arguments(node, len(list(node.args or ())) or 1)[0])
        if name in library.ALLOCATORS:
            return self.allocate(node)
        if name.removeprefix("__builtin_") in library.PROCEDURES:
            raise self.unit.error(f"make the call of {name} a statement of its own", node)
        if (arity := calls.arity(name)) is None:
            reason = f"cannot call {name}: it is not in math.h, and its definition is not in this file"
            raise self.unit.error(reason + self.unit.header_hint(), node)
        given = [self.value(argument) for argument in self.arguments(node, arity)]
        source = self.unit.source
        is_generic = "tgmath.h" in source.missing_headers
        is_generic = is_generic and self.callee(node) in source.macros_before(self.unit.position(node))
        return calls.call(name, given, is_generic)

    def arguments(self, node: Node, count: int) -> list[Node]:
        given: list[Node] = list(node.args or ())
        if len(given) != count:
            raise self.unit.error(
                f"{node.name.name} takes {count} argument{'s' * (count != 1)}, not {len(given)}", node
            )
        return given

    @contextmanager
    def entering(self, call: Node) -> Iterator[tuple[Node, dict[Variable, Operand]]]:
        """One of the file's own functions, to be inlined, and the argument for each of its parameters."""
        name = self.callee(call)
        if name in self._calling:
            raise self.unit.error(f"{name} is recursive, which is not supported", call)
        function = self.unit.function(name)
        parameters = [
            self.variables[node] for node in parameter_declarations(function) if node in self.variables
        ]
        arguments = [self.operand(node) for node in self.arguments(call, len(parameters))]
        self._calling.append(name)
        yield function, dict(zip(parameters, arguments, strict=True))
        self._calling.pop()

    def _returned(self, statements: list[Node], function: Node) -> Operand:
        """The value of a body that is made of definitions, `if` and `return`."""
        for number, node in enumerate(statements):
            rest = statements[number + 1 :]
            match node:
                case c_ast.Return() if node.expr is not None:
                    return self.as_type(self.operand(node.expr), self.unit.symbols.types[function], node)
                case c_ast.Compound():
                    return self._returned([*node, *rest], function)
                case c_ast.If():
                    return self._returned_by_branches(node, rest, function)
                case c_ast.Decl():
                    self.bindings.known.pop(self.variables[node], None)
                    if node.init is not None:
                        self.let(self.variables[node], self.operand(node.init), node)
                case c_ast.Assignment():
                    value = self.value(node.rvalue)
                    if node.op != "=":
                        value = self.number(node.op[:-1], self.value(node.lvalue), value, node)
                    self.let(self.variables[node.lvalue], value, node)
        raise self.unit.error(f"{function.decl.name} may end without returning a value", function.decl)

    def _returned_by_branches(self, node: Node, rest: list[Node], function: Node) -> Operand:
        condition, known, sides = self.condition(node.cond), self.bindings.known, []
        for taken, branch in (condition, node.iftrue), (negation(condition), node.iffalse):
            self.bindings.known = dict(known)
            with self.only_if(taken):
                sides.append(self._returned([branch, *rest] if branch else rest, function))
        self.bindings.known = known
        joined = self.chosen(condition, sides[0], sides[1], node)
        return self.as_type(joined, self.unit.symbols.types[function], node)
