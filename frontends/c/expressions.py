"""C expressions as the model's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.blocks import both, conjuncts, either
from polyopt.frontends.builder import within_limits
from polyopt.frontends.c import library, values
from polyopt.frontends.c.bindings import Bindings, Pointer
from polyopt.frontends.c.liveness import Liveness, target_of
from polyopt.frontends.c.symbols import CType, Node, Variable, parameter_declarations
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.frontends.delinearize import Use, column_in_range, split
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import TRUE, Const, Expr, Load, all_of, any_of, cast, const, negation, op
from polyopt.model.linear import evaluate, linear

_START = values.constant(0, INDEX)


class Expressions:
    """Lowers expressions that have no side effects. A subclass lowers those that have."""

    def __init__(self, unit: Unit, bindings: Bindings) -> None:
        self.unit = unit
        self.bindings = bindings
        self.builder = bindings.builder
        self.flow = Liveness(unit)
        self.variables = unit.symbols.variables
        self.may_assign = True
        self.unproved: list[Expr] | None = None  # in a loop's header: what is taken not to wrap round
        self._calling: list[str] = []
        self._depth = 0

    def effect(self, node: Node) -> Value:
        raise NotImplementedError

    def value(self, node: Node) -> Value:
        result = self.operand(node)
        if isinstance(result, Pointer):
            raise self.unit.error(f"{result.variable.name} is used as a pointer here, not as a number", node)
        return result

    def operand(self, node: Node) -> Value | Pointer:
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

    def _operand(self, node: Node) -> Value | Pointer:
        if target_of(node) is not None:
            if not self.may_assign:
                raise self.unit.error(
                    "an assignment is not supported here: make it a statement of its own", node
                )
            return self.effect(node)
        match node:
            case c_ast.Constant():
                try:
                    return library.literal(node.value, self.unit.source.char)
                except (ValueError, OverflowError) as error:
                    raise self.unit.error(str(error), node) from None
            case c_ast.ID():
                return self._name(node)
            case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                return self._dereferenced(self.address(node), node)
            case c_ast.UnaryOp():
                return self._unary(node)
            case c_ast.BinaryOp(op=symbol) if symbol in ("&&", "||", *values.COMPARISONS):
                return self._as_number(self.condition(node))
            case c_ast.BinaryOp():
                return self.binary(node.op, self.operand(node.left), self.operand(node.right), node)
            case c_ast.TernaryOp():
                condition = self.condition(node.cond)
                with self._only_if(condition):
                    then = self.value(node.iftrue)
                with self._only_if(negation(condition)):
                    otherwise = self.value(node.iffalse)
                return values.chosen(condition, then, otherwise, self.builder.is_affine(condition))
            case c_ast.Cast():
                return converted(
                    self.value(node.expr), self.number_type(self.unit.symbols.types[node.to_type], node)
                )
            case c_ast.FuncCall():
                return self._call(node)
        what = {c_ast.StructRef: "a member of a struct", c_ast.ExprList: "the comma operator"}.get(type(node))
        advice = ": copy it to a variable before the region" if isinstance(node, c_ast.StructRef) else " here"
        raise self.unit.error(f"{what or 'this kind of expression'} is not supported{advice}", node)

    def number_type(self, ctype: CType, node: Node) -> DType:
        if ctype.rank:
            raise self.unit.error("a pointer is not supported here", node)
        return self.element_type(ctype, node)

    def element_type(self, ctype: CType, node: Node) -> DType:
        if ctype.dtype is None:
            raise self.unit.error(
                f"the type {ctype.description} is not supported{self.unit.header_hint()}", node
            )
        if "volatile" in ctype.qualifiers:
            raise self.unit.error("accesses to volatile data cannot be reordered", node)
        return ctype.dtype

    def variable(self, node: Node) -> Variable:
        if node not in self.variables:
            unknown = self.unit.error(f"{node.name} is not declared{self.unit.header_hint()}", node)
            raise self.unit.failures.get(node.name, unknown)
        variable = self.variables[node]
        self.element_type(variable.type, node)
        return variable

    def _name(self, node: Node) -> Value | Pointer:
        is_own = node in self.variables or self.unit.symbols.is_type(node.name)
        if not is_own and node.name in library.CONSTANTS:
            return library.constants(self.unit.source.char)[node.name]
        variable, bindings = self.variable(node), self.bindings
        if not any(
            variable in each
            for each in (bindings.known, bindings.arrays, bindings.pointers, bindings.assignable)
        ):
            raise self.unit.error(f"{node.name} has no value here", node)
        if variable.is_scalar:
            return bindings.read(variable)
        return bindings.pointers.get(variable) or Pointer(variable, (_START,))

    def _unary(self, node: Node) -> Value | Pointer:
        match node.op:
            case "!":
                return self._as_number(self.condition(node))
            case "&" if isinstance(node.expr, c_ast.ArrayRef):
                return self.address(node.expr)
            case "sizeof":
                return self._size_of(node.expr)
            case "+":
                return values.promoted(self.value(node.expr))
            case "-":
                return values.negated(self.value(node.expr))
            case "~":
                value = values.promoted(self.value(node.expr))
                return self.number("^", value, values.constant(-1, value.dtype), node)
        raise self.unit.error(f"the operator {node.op} is not supported here", node)

    def _size_of(self, operand: Node) -> Value:
        if isinstance(operand, c_ast.Typename):
            dtype = self.number_type(self.unit.symbols.types[operand], operand)
        else:
            with self._only_if(TRUE):
                dtype = self.value(operand).dtype
        return values.constant(dtype.itemsize, DType.UINT64)

    def binary(
        self, symbol: str, left: Value | Pointer, right: Value | Pointer, node: Node
    ) -> Value | Pointer:
        if isinstance(left, Value) and isinstance(right, Value):
            return self.number(symbol, left, right, node)
        if symbol == "+" and isinstance(left, Value):
            left, right = right, left
        if symbol not in ("+", "-") or not isinstance(left, Pointer) or not isinstance(right, Value):
            raise self.unit.error("only an integer may be added to or subtracted from a pointer", node)
        offset, last = self._offset(right, node), left.indices[-1]
        moved = offset if last is _START and symbol == "+" else values.arithmetic(symbol, last, offset)
        return Pointer(left.variable, (*left.indices[:-1], moved))

    def number(self, symbol: str, left: Value, right: Value, node: Node) -> Value:
        if symbol in values.INTEGER_ONLY and (left.dtype.is_float or right.dtype.is_float):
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

    def _offset(self, value: Value, node: Node) -> Value:
        if value.dtype.is_float:
            raise self.unit.error("a subscript must be an integer", node)
        value = values.promoted(value)
        if value.exact is not None and value.dtype is DType.UINT32:
            form = linear(value.exact)
            # Wrapped round, a subscript with small constants would be past the end of any array under 2 GiB.
            value = replace(value, wraps=value.wraps and abs(form.constant) >= 2**24)
        offset = converted(value, INDEX)
        return replace(offset, wraps=False)

    def address(self, node: Node) -> Pointer:
        """Where `a[i]` or `*p` is."""
        if isinstance(node, c_ast.ArrayRef):
            pointer = self.binary("+", self.operand(node.name), self.operand(node.subscript), node)
        else:
            pointer = self.operand(node.expr)
        if not isinstance(pointer, Pointer):
            raise self.unit.error("this is neither an array nor a pointer", node)
        return pointer

    def _dereferenced(self, pointer: Pointer, node: Node) -> Value | Pointer:
        if len(pointer.indices) < pointer.variable.type.rank:
            return Pointer(pointer.variable, (*pointer.indices, _START))
        return Value(self.element(pointer, node))

    def element(self, pointer: Pointer, node: Node) -> Load:
        variable = pointer.variable
        if len(pointer.indices) < variable.type.rank:
            raise self.unit.error(f"{variable.name} needs {variable.type.rank} subscripts", node)
        array = self.bindings.arrays[variable]
        exact = [self._exact_subscript(index) for index in pointer.indices]
        indices = [
            found or cast(index.expr, INDEX) for found, index in zip(exact, pointer.indices, strict=True)
        ]
        if variable.type.rank == 1:
            use = Use(indices[0], self.builder.region) if exact[0] else None
            self.bindings.flat_uses.setdefault(variable, []).append(use)
        if variable in self.bindings.plan.row_lengths:
            indices = self._rows_and_columns(
                indices[0], self.bindings.plan.row_lengths[variable], array.shape
            )
        return self.builder.element(array, indices, self.unit.location(node))

    def _exact_subscript(self, index: Value) -> Expr | None:
        if index.exact is None or self._establishes(index.needs):
            return index.exact
        return None

    def _rows_and_columns(self, index: Expr, lengths: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr]:
        columns: list[Expr] = []
        for length, extent in zip(reversed(lengths), reversed(shape), strict=False):
            parts = split(Use(index, self.builder.region), length)
            assert parts is not None
            index, column = parts
            self.builder.assume(column_in_range(column, extent))
            columns.insert(0, column)
        return [index, *columns]

    def proves(self, needs: Sequence[Expr]) -> bool:
        """Whether conditions hold here, given the ranges of the variables' types."""
        if not needs:
            return True
        names = {*all_of(*needs).variables, *self.bindings.facts.keys() & self.builder.sizes}
        facts = all_of(*(fact for name in sorted(names) for fact in self.bindings.facts.get(name, ())))
        return self.builder.holds(any_of(negation(facts), all_of(*needs)))

    def _establishes(self, needs: Sequence[Expr]) -> bool:
        """That a size fits in 32 bits, as `int last = n - 1` needs, is left for each call to test."""
        unproved = [need for need in needs if not self.proves([need])]
        is_likely = all(
            self.builder.is_affine(need) and values.is_about_huge_sizes(need) for need in unproved
        )
        if unproved and not (is_likely and self.bindings.plan.assumes):
            return False
        for need in unproved:
            self.builder.assume(need)
        return True

    def exact(self, value: Value) -> Expr | None:
        """The value as an unbounded integer, if it is one."""
        value = value.settled()
        if value.exact is None:
            return None
        if self.unproved is None:
            return value.exact if self._establishes(value.needs) else None
        self.unproved += value.needs
        return value.exact

    def condition(self, node: Node) -> Expr:
        match node:
            case c_ast.UnaryOp(op="!"):
                return negation(self.condition(node.expr))
            case c_ast.BinaryOp(op="&&" | "||"):
                first = self.condition(node.left)
                with self._only_if(first if node.op == "&&" else negation(first)):
                    second = self.condition(node.right)
                return within_limits(
                    (both if node.op == "&&" else either)(first, second), self.unit.location(node)
                )
            case c_ast.BinaryOp(op=symbol) if symbol in values.COMPARISONS:
                return self._compare(
                    values.COMPARISONS[symbol], self.value(node.left), self.value(node.right), node
                )
        value = self.value(node)
        if value.dtype is BOOL and value.exact is None:
            return value.expr
        if values.is_truth(value.expr):
            return value.expr.children[0]
        return self._compare("ne", value, values.constant(0, INT), node)

    def _compare(self, name: str, left: Value, right: Value, node: Node) -> Expr:
        left, right = values.balanced(left, right)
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
    def _only_if(self, condition: Expr) -> Iterator[None]:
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

    def _call(self, node: Node) -> Value:
        name = self.callee(node)
        if name in self.unit.definitions:
            with self.entering(node) as (function, arguments), self._only_if(TRUE):
                for parameter, argument in arguments.items():
                    self._let(parameter, argument, node)
                dtype = self.number_type(self.unit.symbols.types[function], node)
                return self._returned(list(function.body), dtype, function)
        name = name.removeprefix("__builtin_")
        if name not in library.FUNCTIONS:
            reason = f"cannot call {name}: it is not in math.h, and its definition is not in this file"
            raise self.unit.error(reason + self.unit.header_hint(), node)
        given = [self.value(argument) for argument in self.arguments(node, library.arity(name))]
        source = self.unit.source
        is_generic = "tgmath.h" in source.missing_headers
        is_generic = is_generic and self.callee(node) in source.macros_before(self.unit.position(node))
        return library.call(name, given, is_generic)

    def arguments(self, node: Node, count: int) -> list[Node]:
        given: list[Node] = list(node.args or ())
        if len(given) != count:
            raise self.unit.error(
                f"{node.name.name} takes {count} argument{'s' * (count != 1)}, not {len(given)}", node
            )
        return given

    @contextmanager
    def entering(self, call: Node) -> Iterator[tuple[Node, dict[Variable, Value | Pointer]]]:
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

    def _let(self, variable: Variable, value: Value | Pointer, node: Node) -> None:
        """Nothing is stored while an expression is evaluated, so a name can stand for any value."""
        if isinstance(value, Pointer) or not variable.is_scalar:
            self.bind_pointer(variable, value, node)
        else:
            self.bindings.known[variable] = converted(value, self.number_type(variable.type, node))

    def bind_pointer(self, variable: Variable, pointer: Value | Pointer, node: Node) -> None:
        fits = isinstance(pointer, Pointer) and (variable.type.dtype, variable.type.rank) == (
            pointer.variable.type.dtype,
            pointer.variable.type.rank - len(pointer.indices) + 1,
        )
        if not isinstance(pointer, Pointer) or not fits:
            raise self.unit.error(f"{variable.name} is given a value of another type", node)
        self.bindings.pointers[variable] = pointer

    def _returned(self, statements: list[Node], dtype: DType, function: Node) -> Value:
        """The value of a body that is made of definitions, `if` and `return`."""
        for number, node in enumerate(statements):
            rest = statements[number + 1 :]
            match node:
                case c_ast.Return() if node.expr is not None:
                    return converted(self.value(node.expr), dtype)
                case c_ast.Compound():
                    return self._returned([*node, *rest], dtype, function)
                case c_ast.If():
                    return self._returned_by_branches(node, rest, dtype, function)
                case c_ast.Decl() if node in self.variables and not node.storage:
                    self.bindings.known.pop(self.variables[node], None)
                    if node.init is not None:
                        self._let(self.variables[node], self.operand(node.init), node)
                case c_ast.Assignment() if self._is_local_to(function, node.lvalue):
                    value = self.value(node.rvalue)
                    if node.op != "=":
                        value = self.number(node.op[:-1], self.value(node.lvalue), value, node)
                    self._let(self.variables[node.lvalue], value, node)
                case _:
                    reason = "to give a value, it may use only if, return and assignments to its own scalars"
                    raise self.unit.error(f"cannot inline {function.decl.name}: {reason}", node)
        raise self.unit.error(f"{function.decl.name} may end without returning a value", function.decl)

    def _is_local_to(self, function: Node, node: Node) -> bool:
        return node in self.variables and self.variables[node] in self.flow.declared(function)

    def _returned_by_branches(self, node: Node, rest: list[Node], dtype: DType, function: Node) -> Value:
        condition, known, sides = self.condition(node.cond), self.bindings.known, []
        for taken, branch in (condition, node.iftrue), (negation(condition), node.iffalse):
            self.bindings.known = dict(known)
            with self._only_if(taken):
                sides.append(self._returned([branch, *rest] if branch else rest, dtype, function))
        self.bindings.known = known
        return converted(
            values.chosen(condition, sides[0], sides[1], self.builder.is_affine(condition)), dtype
        )
