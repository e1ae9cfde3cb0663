"""Executes Python statements, symbolically: what depends on the call becomes statements of the Program."""

from __future__ import annotations

import ast
import copy
import importlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NoReturn

from polyopt.errors import SourceError
from polyopt.frontends.python import library
from polyopt.frontends.python.emit.cells import Stores
from polyopt.frontends.python.interpreter.branches import RETURN
from polyopt.frontends.python.interpreter.call_stacks import CallStack
from polyopt.frontends.python.interpreter.constants import attribute_of, constant
from polyopt.frontends.python.interpreter.definite_assignment import Assigned
from polyopt.frontends.python.interpreter.expressions import Frame, Message, NoChoice
from polyopt.frontends.python.interpreter.jumps import Native
from polyopt.frontends.python.interpreter.loops import Looper
from polyopt.frontends.python.interpreter.recursion import ITSELF, STACK, NewStack, Steps, as_loop
from polyopt.frontends.python.interpreter.variables import Bound, Variables
from polyopt.frontends.python.source.function import (
    MISSING,
    Definition,
    Source,
    assigned_names,
    body_of,
    captured,
    parameter_names,
    plain_function,
    signature_of,
    source_of,
)
from polyopt.frontends.python.source.numba_names import is_numbas
from polyopt.frontends.python.values.tensors import TupleIterator, Value
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import FALSE, TRUE, Expr

_OPERATIONS_TO_UNROLL = 1_000_000  # of isl; bounds that halve at each level take ever more
_MAX_CALL_DEPTH = 16
_ITERATORS = (enumerate, zip, reversed)
_ERROR_KINDS: dict[type, str] = {
    AssertionError: "assertion",
    IndexError: "subscript",
    OverflowError: "overflow",
    ZeroDivisionError: "division",
    ValueError: "",
    Exception: "",
}
# A call with a generator expression is a loop that updates `total`.
_GENERATOR_FOLDS: dict[object, tuple[object, str]] = {
    sum: (0, "total + item"),
    math.prod: (1, "total * item"),
    any: (False, "total or bool(item)"),
    all: (True, "total and bool(item)"),
}


@dataclass(frozen=True)
class Closure:
    """A function to inline. `outer` is the call in which it was defined, if that is inside the kernel."""

    source: Source
    definition: Definition
    signature: inspect.Signature
    outer: Frame | None = None


def frame_for(source: Source, definition: Definition, path: tuple[object, ...], outer: Frame | None) -> Frame:
    names = frozenset({*parameter_names(definition), *assigned_names(body_of(definition))})
    return Frame(source, path, names, outer)


class Interpreter(Looper):
    def __init__(self, variables: Variables, frame: Frame) -> None:
        super().__init__(variables, frame)
        self.out.inline = self._inline_kernel
        self._running: tuple[Definition, ...] = ()
        self._is_too_deep = False

    def run(self, definition: Definition, arguments: dict[str, Value]) -> Value:
        """Run the current frame's function, and give what it returns."""
        stores: Stores = []
        self.variables.definite.enter(self.frame.path)
        self.assigned = Assigned(frozenset(arguments), frozenset(arguments))
        for name, value in arguments.items():
            self.frame.bindings[name] = self.variables.bind(self.site(definition, name), value, stores, True)
        self.emit_unnumbered(stores, "entry")  # a parameter that is assigned to gets a variable of its own
        body = body_of(definition)
        end = self.out.facts.syntax((definition, RETURN), ast.copy_location(ast.Return(None), body[-1]))
        outer = self.exits, self._running
        self.exits, self._running = None, (*self._running, definition)
        self.block([*body, end])
        self.exits, self._running = outer
        self.variables.arrays.copies.note_end(self.frame.path)
        result = self.frame.bindings.get(RETURN)
        with self.at(body[-1]):
            return None if result is None else self.variables.value(result, "the result")

    def _run_return(self, node: ast.Return) -> None:
        if self.exits is not None:
            self.leave(node)  # it runs again after the loop
            return
        value = node.value and self.evaluate(node.value, may_be_pending=True)
        stores: Stores = []
        self.frame.bindings[RETURN] = self.variables.bind(self.site(node, "result"), value, stores, True)
        self.flush(stores)

    def _run_assert(self, node: ast.Assert) -> None:
        message = self._text(node.msg) or f"assertion failed: {ast.unparse(node.test)}"
        self._check(self.condition(node.test), message, "assertion")

    def _run_raise(self, node: ast.Raise) -> None:
        arguments = node.exc.args if isinstance(node.exc, ast.Call) else []
        raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        message = self._text(arguments[0] if arguments else None) or ast.unparse(node)
        self._check(FALSE, message, _error_kind(raised and self._captured(raised)))

    def _text(self, node: ast.expr | None) -> str:
        text = self.evaluate(node) if isinstance(node, ast.Constant | ast.Name) else None
        return text.text if isinstance(text, Message) else text if isinstance(text, str) else ""

    def _check(self, condition: Expr, message: str, kind: str) -> None:
        builder = self.out.builder
        if builder.depends_on_data or not builder.is_affine(condition) or builder.is_dynamic(condition):
            self.out.check(condition, message, kind)
        elif condition != TRUE:
            self.out.require(condition, message.replace("{", "{{").replace("}", "}}"), kind)

    def _run_expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _run_pass(self, node: ast.stmt) -> None:
        """Nothing. For `continue`, the block ends here."""

    _run_continue = _run_pass

    def _run_global(self, node: ast.Global) -> None:
        if not self.frame.local_names.isdisjoint(node.names):
            raise SourceError(
                "a kernel cannot assign to a global variable: return the value, or keep it in an array"
            )

    def _run_functiondef(self, node: ast.FunctionDef) -> None:
        for decorator in node.decorator_list:
            named = self._captured(decorator.func if isinstance(decorator, ast.Call) else decorator)
            if not (is_numbas(named) and named.__name__ in ("jit", "njit", "register_jitable")):
                raise SourceError("a function inside a kernel cannot have a decorator: define it outside")
        self._define(node.name, self.closure(node))

    def _run_import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._define(alias.asname or alias.name, _imported(alias.name))

    def _run_importfrom(self, node: ast.ImportFrom) -> None:
        module = _imported("." * node.level + (node.module or ""))
        for alias in node.names:
            self._define(alias.asname or alias.name, constant(attribute_of(module, alias.name), alias.name))

    def _define(self, name: str, value: Value) -> None:
        self.frame.bindings[name] = Bound(value, ())
        self.note_assignment(name, [])
        self.flush([])

    def closure(self, node: Definition) -> Closure:
        spec, kinds = node.args, inspect.Parameter
        positional = spec.posonlyargs + spec.args
        defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults]
        listed = [
            *(
                (each, kinds.POSITIONAL_OR_KEYWORD, default)
                for each, default in zip(positional, defaults, strict=True)
            ),
            (spec.vararg, kinds.VAR_POSITIONAL, None),
            *(
                (each, kinds.KEYWORD_ONLY, default)
                for each, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
            ),
            (spec.kwarg, kinds.VAR_KEYWORD, None),
        ]
        signature = inspect.Signature(
            [
                kinds(
                    each.arg,
                    kind,
                    default=self.held(default, self.evaluate(default)) if default else kinds.empty,
                )
                for each, kind, default in listed
                if each
            ]
        )
        return Closure(self.frame.source, node, signature, self.frame)

    def _on_call(self, node: ast.Call) -> Value:
        value = super()._on_call(node)
        is_iterator = isinstance(value, tuple) and any(self._captured(node.func) is f for f in _ITERATORS)
        return TupleIterator(value) if is_iterator else value

    def call_source(self, node: ast.Call, function: Value) -> Value:
        if node.args and isinstance(node.args[0], ast.GeneratorExp):
            return self._fold_generator(node, node.args[0], function)
        helper = plain_function(function)
        if helper is not None and not library.is_from_library(helper):
            source = source_of(helper)
            function = Closure(source, source.definition, signature_of(helper))
        if not isinstance(function, Closure):
            return MISSING
        return self.call_closure(node, function)

    def call_closure(self, node: ast.Call, function: Closure) -> Value:
        return self._inline(function, node, ast.unparse(node.func), *self.arguments(node))

    def _on_ifexp(self, node: ast.IfExp) -> Value:
        """Where no one expression can choose between its sides, it is read as a function with an `if`."""
        facts, site = self.out.facts, self.site(node, "choice")
        if site not in facts.branching:
            try:
                return super()._on_ifexp(node)
            except NoChoice:
                facts.learn(facts.branching, site, True)
                raise
        definition = facts.syntax((node, ast.If), _as_branch(node))
        with self._entered(frame_for(self.frame.source, definition, (*self.frame.path, node), self.frame)):
            return self.run(definition, {})

    def _on_native(self, node: Native) -> Value:
        return node.run(self.out, *self.operands(node.args))

    def _run_newstack(self, node: NewStack) -> None:
        self._define(STACK, CallStack(self.out, self.variables.arrays, self.site(node, ""), node.calls))

    def _run_steps(self, node: Steps) -> None:
        for step in self.variables.value(self.frame.bindings[STACK], STACK).reached:  # which grows meanwhile
            self.block([node.tests[step]])

    def _end_recursion(self, function: Closure) -> NoReturn:
        """Has the next pass run it as a loop."""
        definition, facts = function.definition, self.out.facts
        own = {*parameter_names(definition), *assigned_names(body_of(definition))}

        def meaning(node: ast.expr) -> object:
            if not isinstance(node, ast.Name) or node.id in own:
                return MISSING
            if function.outer and node.id == getattr(definition, "name", ""):
                return ITSELF
            value = captured(function.source.function, node.id)
            return (
                ITSELF if not function.outer and plain_function(value) is function.source.function else value
            )

        facts.looped[definition] = as_loop(definition, meaning)
        facts.start_over()

    def _inline_kernel(self, kernel: Callable[..., Value], /, *positional: Value, **keywords: Value) -> Value:
        source = replace(source_of(kernel), call_site=self.frame.source.location(self.node))
        function = Closure(source, source.definition, signature_of(source.function))
        return self._inline(function, (self.node, kernel), kernel.__name__, [*positional], keywords)

    def _inline(
        self, function: Closure, call: object, name: str, positional: list[Value], keywords: dict[str, Value]
    ) -> Value:
        """A recursion that constants end is written out. Any other fails, and becomes a loop."""
        facts, definition = self.out.facts, function.definition
        if definition in facts.looped:
            function = replace(function, definition=facts.looped[definition])
        elif self._running.count(definition) == 1 and not function.source.call_site:
            try:
                with budget(_OPERATIONS_TO_UNROLL):
                    return self._inline_once(function, call, name, positional, keywords)
            except OverBudget:
                pass
            except SourceError:
                if facts.changed and not self._is_too_deep:
                    raise
            self._end_recursion(function)
        return self._inline_once(function, call, name, positional, keywords)

    def _inline_once(
        self, function: Closure, call: object, name: str, positional: list[Value], keywords: dict[str, Value]
    ) -> Value:
        if len(self.frame.path) >= _MAX_CALL_DEPTH * (2 if function.source.call_site else 1):
            self._is_too_deep = True
            raise SourceError(f"calls of {name} are nested more than {_MAX_CALL_DEPTH} deep: use a loop")
        bound = library.bind_arguments(function.signature, name, positional, keywords)
        bound.apply_defaults()
        for key, parameter in function.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = bound.arguments[key].items()
                bound.arguments[key] = {word: self.held((call, word), value) for word, value in extra}
        frame = frame_for(function.source, function.definition, (*self.frame.path, call), function.outer)
        with self._entered(frame):
            return self.run(
                function.definition,
                {key: self.released(constant(v, key)) for key, v in bound.arguments.items()},
            )

    @contextmanager
    def _entered(self, frame: Frame) -> Iterator[None]:
        caller, location = self.frame, self.out.location
        self.frame, self.out.in_library = frame, bool(frame.source.call_site)
        yield
        self.out.in_library = bool(caller.source.call_site)
        self.frame, self.out.location = caller, location
        self.out.next_statement()

    def _fold_generator(self, node: ast.Call, generator: ast.GeneratorExp, function: Value) -> Value:
        fold = next((fold for known, fold in _GENERATOR_FOLDS.items() if known is function), None)
        if fold is None:
            return MISSING
        if len(node.args) > 1 or node.keywords:
            raise SourceError("a start value is not supported with a generator: apply it to the result")
        definition = self.out.facts.syntax((generator, fold), _as_function(generator, *fold))
        with self._entered(frame_for(self.frame.source, definition, (*self.frame.path, node), self.frame)):
            return self.run(definition, {})


def _imported(name: str) -> ModuleType:
    if name not in ("math", "cmath", "numpy", "random"):
        raise SourceError(f"import {name} outside the kernel")
    return importlib.import_module(name)


def _as_branch(node: ast.IfExp) -> ast.FunctionDef:
    if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
        raise SourceError("`:=` is not supported in a choice between arrays: use an `if` statement")
    (definition,) = ast.parse("def choice(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    then, otherwise = (ast.copy_location(ast.Return(side), side) for side in (node.body, node.orelse))
    definition.body = [ast.copy_location(ast.If(node.test, [then], [otherwise]), node)]
    return ast.copy_location(definition, node)


def _as_function(generator: ast.GeneratorExp, start: object, update: str) -> ast.FunctionDef:
    """The loops that a generator expression stands for."""
    used = {part.id for part in ast.walk(generator) if isinstance(part, ast.Name)}
    total = next(name for name in ("total" + "_" * n for n in range(len(used) + 1)) if name not in used)
    text = f"def fold():\n total = {start}\n total = {update}\n return total".replace("total", total)
    (definition,) = ast.parse(text).body
    assert isinstance(definition, ast.FunctionDef)
    for part in ast.walk(definition):
        ast.copy_location(part, generator)
    step = _Replacing(generator.elt).visit(definition.body[1])
    # Products of matrices are faster as one sum in loops, which needs a term in every iteration.
    has_products = any(isinstance(part, ast.MatMult) for part in ast.walk(generator.elt))
    has_tests = any(clause.ifs for clause in generator.generators)
    is_unrolled = _is_made_of_slices(generator.elt) and (has_tests or not has_products)
    for clause in reversed(generator.generators):
        for test in reversed(clause.ifs):
            step = ast.copy_location(ast.If(test, [step], []), test)
        step = ast.copy_location(ast.For(copy.deepcopy(clause.target), clause.iter, [step], []), clause.iter)
        vars(step)["is_unrolled"] = is_unrolled
    definition.body[1] = step
    return definition


def _is_made_of_slices(item: ast.expr) -> bool:
    """A few such terms are written out: they then make one stencil, and an `if` may leave some out."""
    if isinstance(item, ast.BinOp):
        return _is_made_of_slices(item.left) or _is_made_of_slices(item.right)
    key = item.slice if isinstance(item, ast.Subscript) else None
    return any(isinstance(part, ast.Slice) for part in (key.elts if isinstance(key, ast.Tuple) else [key]))


class _Replacing(ast.NodeTransformer):
    def __init__(self, item: ast.expr) -> None:
        self._item = item

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._item if node.id == "item" else node


def _error_kind(raised: object) -> str:
    """As in `Failure`. Code outlives the process, so it names the nearest class that can be imported."""
    for each in raised.__mro__ if isinstance(raised, type) and issubclass(raised, Exception) else ():
        if each in _ERROR_KINDS:
            return _ERROR_KINDS[each]
        if getattr(sys.modules.get(each.__module__), each.__qualname__, None) is each:
            return f"{each.__module__}:{each.__qualname__}"
    return ""
