"""The syntax of lists: literals, comprehensions, operators, and loops over a list that they change."""

from __future__ import annotations

import ast
import collections
import copy
from functools import partial
from typing import Any

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.blocks import both, either
from polyopt.frontends.python import list_library
from polyopt.frontends.python.emit.lists import (
    CHANGING_LENGTH,
    GrowingList,
    List,
    as_arrays,
    is_empty_list,
    is_list,
    learn,
    literal_list,
    new_list,
)
from polyopt.frontends.python.functions.iteration import iteration
from polyopt.frontends.python.interpreter.loops import Following
from polyopt.frontends.python.interpreter.statements import Interpreter, frame_for
from polyopt.frontends.python.kernels import lists as kernels
from polyopt.frontends.python.source.function import MISSING, parameter_names
from polyopt.frontends.python.source.numba_names import is_numbas
from polyopt.frontends.python.values.arithmetic import truth
from polyopt.frontends.python.values.tensors import Value, is_array, python_number
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ZERO, const, negation, op
from polyopt.model.signature import ScalarType

Comprehension = ast.ListComp | ast.GeneratorExp
_ORDERINGS: dict[type, ast.cmpop] = {ast.Lt: ast.Lt(), ast.LtE: ast.Lt(), ast.Gt: ast.Gt(), ast.GtE: ast.Gt()}
# A name in capitals stands for syntax. The others get a suffix that keeps them apart from the user's.
_APPENDING = "made.append(ITEM)"
_UNROLLED = "made = made + [ITEM]"
_FILLING = "for position, TARGET in ENUMERATE(items): PUT(made, position, ITEM, MAY_COPY)"
_FOLLOWING = """
position = 0
while position < LEN(ITEMS):
    TARGET = ITEM
    position += 1
"""


class ListInterpreter(Interpreter):
    _argument: ast.expr | None = None  # the first of the latest call
    _is_only_read = False  # by that call, so that a copy of an item can stand for the item

    def _on_list(self, node: ast.List) -> Value:
        stars = (
            each for each in node.elts if isinstance(each, ast.Starred) and isinstance(each.value, ast.Name)
        )
        if any(self._holds_list(each.value) for each in stars):
            raise SourceError("a list that changes cannot be unpacked with `*`: join lists with +")
        return literal_list(self.out, self.site(node, "list"), self.operands(node.elts))

    def _holds_list(self, name: ast.expr) -> bool:
        frame = self._frame_of(name.id) if isinstance(name, ast.Name) else None
        return bool(
            frame and isinstance(name, ast.Name) and self.variables.holds_list(frame.bindings.get(name.id))
        )

    def base_and_key(self, node: ast.Subscript, keeps_selections: bool = False) -> list[Value]:
        base, key = super().base_and_key(node, keeps_selections)
        return [base, as_arrays(List(self.out, (), []) if is_empty_list(key) else key, np.intp)]

    def _run_delete(self, node: ast.Delete) -> None:
        """Deleting a name does nothing: a kernel frees its arrays by itself."""
        for target in (each for each in node.targets if not isinstance(each, ast.Name)):
            self.delete_item(
                *(self.base_and_key(target) if isinstance(target, ast.Subscript) else (None, None))
            )

    def delete_item(self, base: Value, key: Value) -> None:
        if not is_list(base) or isinstance(key, slice):
            raise SourceError("`del` is supported only for names, and for one item of a list or a dictionary")
        list_library.method("pop")(self.out, base, key)

    # Comprehensions

    def _on_generatorexp(self, node: ast.GeneratorExp) -> Value:
        if node is not self._argument:
            raise SourceError("a generator expression must be the argument of a call: write a list in [ ]")
        return self._on_listcomp(node)

    def _on_listcomp(self, node: Comprehension) -> Value:
        """With one `for` and no `if`, the length is known at the start, and the items are independent."""
        out, site, (first, *others) = self.out, self.site(node, "list"), node.generators
        may_copy = node is self._argument and self._is_only_read
        items = self.items_to_loop_over(first.iter)
        items = () if isinstance(items, List) and not items.arrays else items
        if others or first.ifs:
            learn(out, site, False, grows=True)
            form, made = _APPENDING, new_list(out, site)
        elif isinstance(items, tuple) and site not in out.facts.lists:
            form, made = _UNROLLED, literal_list(out, site, ())
        else:
            items = iteration(out, items)
            count = (
                items.count if out.try_assume(op("ge", items.count, ZERO)) else op("max", items.count, ZERO)
            )
            form, made = _FILLING, new_list(out, site, out.let(count, "count"))
        definition = out.facts.syntax((node, form), _as_function(node, form, may_copy))
        with self._entered(frame_for(self.frame.source, definition, (*self.frame.path, node), self.frame)):
            arguments = made, tuple(items) if isinstance(items, tuple) else items
            result = self.run(definition, dict(zip(parameter_names(definition), arguments, strict=True)))
        return literal_list(out, site, result) if form == _UNROLLED else made

    def call_source(self, node: ast.Call, function: Value) -> Value:
        self._argument = node.args[0] if node.args else None
        self._is_only_read = function is sum or str(getattr(function, "__module__", "")).startswith("numpy")
        name = getattr(function, "__qualname__", "") if is_numbas(function) else ""
        if name == "List.empty_list":
            return self._typed_list(node)
        if not (function is list or function is collections.deque or name == "List"):
            return super().call_source(node, function)
        positional, keywords = self.arguments(node)
        if keywords or len(positional) > 1:
            raise SourceError("a list or a deque takes only its items: for `maxlen`, test its length and pop")
        if not positional or isinstance(positional[0], tuple):
            return literal_list(self.out, self.site(node, "list"), positional[0] if positional else ())
        return self.out.inline(kernels.copy, positional[0])

    def _typed_list(self, node: ast.Call) -> Value:
        specs = [*node.args, *(each.value for each in node.keywords if each.arg == "item_type")]
        if declared := self.declared_type(specs[0] if specs else None):
            learn(self.out, self.site(node, "list"), False, declared=declared, grows=True)
        return literal_list(self.out, self.site(node, "list"), ())

    def declared_type(self, spec: ast.expr | None) -> ScalarType | None:
        """Of the items of Numba's typed containers. One that is not a number's is inferred from the items."""
        kind = self.evaluate(spec) if spec and self._captured(spec) is not MISSING else None
        if not (isinstance(kind, type) and issubclass(kind, np.number)):
            return None
        dtype = INDEX if issubclass(kind, np.signedinteger) else DType.of(kind)
        return ScalarType(dtype, dtype in (INDEX, DType.FLOAT64, DType.COMPLEX128))

    # Operators

    def binary(self, symbol: ast.operator, left: Value, right: Value) -> Value:
        is_repeated = isinstance(symbol, ast.Mult) and not (is_array(left) or is_array(right))
        if any(is_list(each) if is_repeated else isinstance(each, List) for each in (left, right)):
            return list_library.binary(self.out, symbol, left, right, partial(super().binary, symbol))
        result = super().binary(symbol, left, right)
        is_joined = is_list(left) and is_list(result)
        return literal_list(self.out, self.site(self.node, "list"), result) if is_joined else result

    def _compare(self, symbol: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(left, tuple) and isinstance(right, tuple) and type(symbol) in _ORDERINGS:
            return self._ordered(symbol, left, right)
        if not (isinstance(left, List) or isinstance(right, List)) or left is None or right is None:
            return super()._compare(symbol, left, right)
        if is_array(left) or is_array(right):
            return super()._compare(symbol, *as_arrays((left, right)))
        if isinstance(symbol, ast.In | ast.NotIn) and isinstance(right, List):
            holds = truth(self.out.inline(kernels.contains, right, left))
        elif isinstance(symbol, ast.Eq | ast.NotEq) and is_list(left) and is_list(right):
            holds = truth(self.out.inline(kernels.are_equal, left, right))
        else:
            raise SourceError("lists can be compared only with each other, by == and !=")
        return python_number(negation(holds) if isinstance(symbol, ast.NotIn | ast.NotEq) else holds)

    def _ordered(self, symbol: ast.cmpop, left: tuple[Value, ...], right: tuple[Value, ...]) -> Value:
        """The first pair of items that differ decides, or else the lengths."""
        holds = const(super()._compare(symbol, len(left), len(right)), DType.BOOL)
        result: Any = holds
        for pair in reversed(list(zip(left, right, strict=False))):
            decides, is_tied = (
                truth(self._compare(test, *pair)) for test in (_ORDERINGS[type(symbol)], ast.Eq())
            )
            result = either(decides, both(is_tied, result))
        return python_number(result)

    # Loops

    def _run_for(self, node: ast.For) -> Following:
        """Python looks at the length before each iteration, which matters only if the loop changes it."""
        out, site = self.out, self.site(node, "length")
        if site in out.facts.materialised:
            start, loop = out.facts.syntax(site, self._following(node))
            self.block([start])
            return self._run_while(loop)
        calls = isinstance(node.iter, ast.Call) and any(
            self._captured(node.iter.func) is f for f in (enumerate, zip, reversed)
        )
        names = node.iter.args if isinstance(node.iter, ast.Call) and calls else [node.iter]
        lists = [self.evaluate(name) for name in names if self._holds_list(name)]
        if not all(each.arrays for each in lists):  # nothing is ever put in it
            return node.orelse
        start = out.time
        following = super()._run_for(node)
        if any(isinstance(each, GrowingList) and out.written_since(start, each.counters) for each in lists):
            out.facts.learn(out.facts.materialised, site, True)
        return following

    def _following(self, node: ast.For) -> list[Any]:
        match node.iter:
            case ast.Name() as items:
                item = "ITEMS[position]"
            case ast.Call(function, [ast.Name() as items], []) if self._captured(function) is enumerate:
                item = "position, ITEMS[position]"
            case _:
                raise SourceError(CHANGING_LENGTH)
        if any(
            isinstance(n, ast.Name) and n.id == items.id and isinstance(n.ctx, ast.Store)
            for n in ast.walk(node)
        ):
            raise SourceError(f"this loop assigns to {items.id}, which it runs over: loop over a copy")
        suffix = f"_{node.lineno}{_suffix(self.frame.source.definition)}"
        self.frame.local_names |= {f"position{suffix}"}
        text = _FOLLOWING.replace("= ITEM\n", f"= {item}\n")
        start, loop = _syntax(text, node.iter, suffix, ITEMS=items, TARGET=node.target, LEN=len)
        loop.body, loop.orelse = [*loop.body, *node.body], node.orelse
        return [start, ast.copy_location(loop, node)]


def _as_function(node: Comprehension, form: str, may_copy: bool) -> ast.FunctionDef:
    first = node.generators[0]
    parts = {"ENUMERATE": enumerate, "PUT": kernels.put, "MAY_COPY": may_copy}
    (step,) = _syntax(form, node, _suffix(node), ITEM=node.elt, TARGET=copy.deepcopy(first.target), **parts)
    (definition,) = _syntax("def comprehension(made, items):\n items\n return made", node, _suffix(node))
    items = definition.body[0].value
    for clause in reversed(node.generators if form != _FILLING else ()):
        for test in reversed(clause.ifs):
            step = ast.copy_location(ast.If(test, [step], []), test)
        loop = ast.For(copy.deepcopy(clause.target), items if clause is first else clause.iter, [step], [])
        step = ast.copy_location(loop, clause.iter)
    definition.body[0] = step
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _suffix(node: ast.AST) -> str:
    used = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
    clashes = [name for name in used if name.startswith(("made", "items", "position"))]
    return "_" * max((name.count("_") + 1 for name in clashes), default=0)


def _syntax(text: str, place: ast.AST, suffix: str, **parts: Any) -> list[Any]:
    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            if node.id in parts:
                part = parts[node.id]
                return part if isinstance(part, ast.AST) else ast.copy_location(ast.Constant(part), node)
            node.id += suffix
            return node

        def visit_arg(self, node: ast.arg) -> ast.AST:
            node.arg += suffix
            return node

    module = ast.parse(text)
    for part in ast.walk(module):
        ast.copy_location(part, place)
    statements: list[Any] = Filling().visit(module).body
    return statements
