"""Executes Python statements, symbolically: what depends on the call becomes statements of the Program."""

from __future__ import annotations

import ast
import copy
import importlib
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from polyopt import limits
from polyopt.errors import SourceError
from polyopt.frontends.python import library
from polyopt.frontends.python.emit.cells import Stores
from polyopt.frontends.python.emit.shapes import assume_one_shape
from polyopt.frontends.python.functions.iteration import Iteration, iteration
from polyopt.frontends.python.interpreter.assignments import Assigner
from polyopt.frontends.python.interpreter.definite_assignment import Assigned
from polyopt.frontends.python.interpreter.expressions import Frame, constant
from polyopt.frontends.python.interpreter.variables import Binding, Bound, LoopPhi, Variables, either_view
from polyopt.frontends.python.source.function import (
    MISSING,
    Definition,
    Source,
    assigned_names,
    body_of,
    parameter_names,
    plain_function,
    signature_of,
    source_of,
)
from polyopt.frontends.python.values.arithmetic import truth
from polyopt.frontends.python.values.tensors import Tensor, TupleIterator, Value, is_array
from polyopt.model.expr import FALSE, TRUE, ZERO, Const, Expr, const, negation, op

_RETURN = "return"  # the variable that holds a function's result; no name of the user's can be a keyword
_MAX_CALL_DEPTH = 16
_MAX_STEPS = 20 * limits.MAX_STATEMENTS
_UNSUPPORTED = {
    ast.While: "`while` loops are not supported, since their length depends on data: use `for` over a range",
    ast.Break: "`break` is not supported, since it makes a loop's length depend on data: "
    "put the rest of the loop under an `if` on a flag",
    ast.Global: "a kernel cannot assign to a global variable",
    ast.Nonlocal: "a kernel cannot assign to a variable of an enclosing function",
    ast.Try: "`try` is not supported",
    ast.With: "`with` is not supported",
    ast.Delete: "`del` is not supported",
    ast.Match: "`match` is not supported: use `if`",
}
_ITERATORS = (enumerate, zip, reversed)
_ERROR_KINDS = {
    "AssertionError": "assertion",
    "IndexError": "subscript",
    "OverflowError": "overflow",
    "ZeroDivisionError": "division",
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


class Interpreter(Assigner):
    def __init__(self, variables: Variables, frame: Frame) -> None:
        super().__init__(variables, frame)
        self._steps = 0
        self._used_up: list[Iteration] = []
        self.out.inline = self._inline_kernel

    def run(self, definition: Definition, arguments: dict[str, Value]) -> Value:
        """Run the current frame's function, and give what it returns."""
        stores: Stores = []
        self.variables.definite.enter(self.frame.path)
        self.assigned = Assigned(frozenset(arguments), frozenset(arguments))
        for name, value in arguments.items():
            self.frame.bindings[name] = self.variables.bind(self.site(definition, name), value, stores, True)
        self.emit_unnumbered(stores, "entry")  # a parameter that is assigned to gets a variable of its own
        body = body_of(definition)
        end = self.out.facts.syntax((definition, _RETURN), ast.copy_location(ast.Return(None), body[-1]))
        self.block([*body, end])
        result = self.frame.bindings.get(_RETURN)
        with self.at(body[-1]):
            return None if result is None else self.variables.value(result, "the result")

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        """Run statements up to the first jump. Gives whether they always end in an exception."""
        for n, node in enumerate(statements):
            self._begin(node)
            with self.at(node):
                if isinstance(node, ast.If) and _jumps(node):
                    return self._branch_that_jumps(node, statements[n + 1 :])
                if isinstance(node, ast.If):
                    if self._branch(node, ()):
                        return True
                    continue
                method = getattr(self, f"_run_{type(node).__name__.lower()}", None)
                if method is None:
                    raise SourceError(_UNSUPPORTED.get(type(node), "this kind of statement is not supported"))
                method(node)
            if isinstance(node, ast.Return | ast.Continue):
                self._set_flags(node, self.frame.jump_flags, True)
                self.assigned = replace(self.assigned, running=None)
            if isinstance(node, ast.Return | ast.Continue | ast.Raise):
                return isinstance(node, ast.Raise)
        return False

    def _begin(self, node: ast.stmt) -> None:
        self.out.location = self.frame.source.location(node)
        self.out.next_statement()
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise SourceError(f"the kernel unfolds to more than {_MAX_STEPS} statements", self.out.location)

    def _branch_that_jumps(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """An `if` that may jump. The `rest` of the block moves into it, or else runs under a flag."""
        if _paths_through([node]) <= 1 or all(isinstance(each, ast.Return) for each in rest):
            return self._branch(node, rest)
        flag = f"jumped at {node.lineno}"
        self._set_flags(node, [flag], False)
        self.frame.jump_flags.append(flag)
        raises = self._branch(node, ())
        self.frame.jump_flags.pop()
        jumped = truth(self.variables.value(self.frame.bindings[flag], flag))
        return raises or self._if_else(negation(jumped), partial(self.block, rest), lambda: False)

    def _set_flags(self, node: ast.stmt, flags: Sequence[str], value: bool) -> None:
        stores: Stores = []
        for flag in flags:
            site = (*self.frame.path, node, flag, "jumped")
            self.frame.bindings[flag] = self.variables.bind(site, value, stores, False)
        self.emit_unnumbered(stores, "flag")

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        sides = (partial(self.block, [*side, *rest]) for side in (node.body, node.orelse))
        return self._if_else(self.condition(node.test), *sides)

    def _if_else(
        self, condition: Expr, run_then: Callable[[], bool], run_otherwise: Callable[[], bool]
    ) -> bool:
        if isinstance(condition, Const):
            return run_then() if condition.value else run_otherwise()
        out, frame, start = self.out, self.frame, self.out.time
        before, at_first, definite = dict(frame.bindings), self.assigned, self.variables.definite
        with out.builder.condition(condition, out.location) as branch, definite.under(condition):
            then_raises = run_then()
        then, frame.bindings = frame.bindings, before
        in_then, self.assigned = self.assigned, at_first
        with out.builder.otherwise(branch), definite.under(negation(condition)):
            otherwise_raises = run_otherwise()
        if then_raises or otherwise_raises:
            if not then_raises:
                frame.bindings, self.assigned = then, in_then
            return then_raises and otherwise_raises
        self.assigned = self.assigned.joined(in_then)
        for name in sorted(self.assigned.always - at_first.always):
            definite.assign(frame.path, name)  # both sides assign it
        wrote_nothing = out.time == start
        known = condition if wrote_nothing or out.builder.is_affine(condition) else None
        frame.bindings = {
            name: self.variables.joined(
                known, then.get(name), frame.bindings.get(name), wrote_nothing and name == _RETURN
            )
            for name in then | frame.bindings
        }
        return False

    def _run_for(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        if isinstance(items, Iteration) and items.is_iterator:
            if any(items is each for each in self._used_up) or (
                isinstance(node.iter, ast.Name) and self.frame.open_loops
            ):
                raise SourceError("an iterator gives its items only once: write it in the `for` itself")
            self._used_up.append(items)
        self.frame.open_loops += 1
        before = self.assigned
        outer_flags, self.frame.jump_flags = self.frame.jump_flags, []
        if isinstance(items, tuple):
            for item in [self.deferred_items((node, n), item) for n, item in enumerate(items)]:
                self._begin(node)
                self.assign([(node.target, item)])
                self.block(node.body)
                self.assigned = before = before.with_names(self.assigned.always)
        else:
            with self.at(node.iter):
                self._loop(node, iteration(self.out, items))
            self.assigned = before
        self.frame.open_loops -= 1
        self.frame.jump_flags = outer_flags
        if _jumps(ast.If(node.iter, node.orelse, [])):
            raise SourceError("the `else` of a loop cannot jump: put its statements after the loop")
        self.block(node.orelse)

    def _loop(self, node: ast.For, items: Iteration) -> None:
        out, frame, site = self.out, self.frame, self.site(node, "for")
        swaps = out.facts.swaps.get(site, {})
        arrays = {name: out.writable(self.variables.value(frame.bindings.get(name), name)) for name in swaps}
        for name, other in swaps.items():
            if arrays[name].rank > 1 or _depth(node) < 3:  # a flat grid's length must stay unused
                assume_one_shape(out, arrays[name], arrays[other])
        names = [name for name in assigned_names([node]) if name not in swaps]
        heads = {name: self.variables.at_loop_head(frame.bindings.get(name)) for name in names}
        with out.source_loop(self._loop_name(node, items), items.start, items.stop, items.step) as variable:
            frame.bindings |= heads
            turns = [{name: arrays[held] for name, held in turn.items()} for turn in _turns(swaps)]
            run = partial(self._iteration, node, partial(items.item, variable))
            body = partial(run, turns[-1], arrays)
            for n in reversed(range(len(turns) - 1)):
                is_its_turn = op("eq", items.ordinal(variable) % len(turns), const(n))
                body = partial(self._if_else, is_its_turn, partial(run, turns[n], turns[n + 1]), body)
            body()
        out.location = frame.source.location(node)
        ends = frame.bindings
        if not swaps and (found := _find_swaps(heads, ends)):
            out.facts.learn_swaps(site, found)
            raise SourceError("arrays are swapped")  # the facts have changed, so this only ends the pass
        ends |= {name: self.variables.at_loop_exit(head, ends[name], name) for name, head in heads.items()}
        ends |= {name: self._after_swaps(name, [turn[name] for turn in turns], items.count) for name in swaps}

    def _iteration(
        self, node: ast.For, item: Callable[[], Value], before: dict[str, Tensor], after: dict[str, Tensor]
    ) -> bool:
        """The body of a loop. If it swaps arrays, each arrangement of them gets its own code."""
        self.frame.bindings |= {name: Bound(array, ()) for name, array in before.items()}
        self._begin(node)
        self.assign([(node.target, item())])
        outer, self.sole_updates = self.sole_updates, set() if before else _sole_updates(node)
        self.block(node.body)
        self.sole_updates = outer
        for name, array in after.items():
            if _array(self.frame.bindings[name]) != _array(Bound(array, ())):
                raise SourceError(f"{' and '.join(after)} must be swapped exactly once in each iteration")
        return False

    def _after_swaps(self, name: str, turns: list[Tensor], count: Expr) -> Binding:
        builder, own = self.out.builder, turns[0]
        swapped = builder.affine(op("max", count, ZERO), self.out.location) or ZERO
        view: Tensor | None = None
        for n, other in reversed(list(enumerate(turns))):
            pairs = zip(own.shape, other.shape, strict=False)
            if own.rank == other.rank and all(builder.holds(op("eq", *pair)) for pair in pairs):
                other = replace(other, shape=own.shape)
            view = (
                other if view is None else either_view(op("eq", swapped % len(turns), const(n)), other, view)
            )
            if view is None:
                raise SourceError(f"{name} can be swapped only with an array of the same type and rank")
        return Bound(view, ())

    def _loop_name(self, node: ast.For, items: Iteration) -> str:
        """The user's name for the loop's variable, if one of the targets counts along with it."""
        target = node.target
        while isinstance(target, ast.Tuple | ast.List) and target.elts:
            target = target.elts[0]
        if isinstance(target, ast.Name) and items.counts and not self.out.in_library:
            return target.id
        return self.out.loop_name(avoiding=self.frame.local_names)

    def _run_return(self, node: ast.Return) -> None:
        if self.frame.open_loops:
            raise SourceError("`return` inside a loop is not supported: keep the result in a variable")
        value = node.value and self.evaluate(node.value, may_be_pending=True)
        stores: Stores = []
        self.frame.bindings[_RETURN] = self.variables.bind(self.site(node, "result"), value, stores, True)
        self.flush(stores)

    def _run_assert(self, node: ast.Assert) -> None:
        message = _text(node.msg) or f"assertion failed: {ast.unparse(node.test)}"
        self._check(self.condition(node.test), message, "assertion")

    def _run_raise(self, node: ast.Raise) -> None:
        arguments = node.exc.args if isinstance(node.exc, ast.Call) else []
        raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        kind = _ERROR_KINDS.get(raised.id, "") if isinstance(raised, ast.Name) else ""
        self._check(FALSE, _text(arguments[0] if arguments else None) or ast.unparse(node), kind)

    def _check(self, condition: Expr, message: str, kind: str) -> None:
        if condition == TRUE:
            return
        if self.out.builder.depends_on_data or not self.out.builder.is_affine(condition):
            raise SourceError(
                "`assert` and `raise` can depend on sizes, but not on data: test it before the call"
            )
        self.out.require(condition, message.replace("{", "{{").replace("}", "}}"), kind)

    def _run_expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _run_pass(self, node: ast.stmt) -> None:
        """Nothing. For `continue`, the block ends here."""

    _run_continue = _run_pass

    def _run_functiondef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise SourceError("a function inside a kernel cannot have a decorator")
        self._define(node.name, self.closure(node))

    def _run_import(self, node: ast.Import) -> None:
        for alias in node.names:
            if alias.name not in ("math", "numpy"):
                raise SourceError(f"import {alias.name} outside the kernel")
            self._define(alias.asname or alias.name, importlib.import_module(alias.name))

    def _define(self, name: str, value: Value) -> None:
        self.frame.bindings[name] = Bound(value, ())
        self.note_assignment(name, [])
        self.flush([])

    def closure(self, node: Definition) -> Closure:
        spec = node.args
        if spec.defaults or any(spec.kw_defaults) or spec.vararg or spec.kwarg or spec.kwonlyargs:
            raise SourceError("a function inside a kernel can only have plain parameters, without defaults")
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(each.arg, kind) for each in spec.posonlyargs + spec.args]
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
        return self._inline(function, node, ast.unparse(node.func), *self.arguments(node))

    def _inline_kernel(self, kernel: Callable[..., Value], /, *positional: Value, **keywords: Value) -> Value:
        source = replace(source_of(kernel), call_site=self.frame.source.location(self.node))
        function = Closure(source, source.definition, signature_of(source.function))
        return self._inline(function, (self.node, kernel), kernel.__name__, [*positional], keywords)

    def _inline(
        self, function: Closure, call: object, name: str, positional: list[Value], keywords: dict[str, Value]
    ) -> Value:
        if len(self.frame.path) >= _MAX_CALL_DEPTH:
            raise SourceError(f"calls of {name} are nested more than {_MAX_CALL_DEPTH} deep: use a loop")
        bound = library.bind_arguments(function.signature, name, positional, keywords)
        bound.apply_defaults()
        frame = frame_for(function.source, function.definition, (*self.frame.path, call), function.outer)
        with self._entered(frame):
            return self.run(
                function.definition, {key: constant(v, key) for key, v in bound.arguments.items()}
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
    for clause in reversed(generator.generators):
        for test in reversed(clause.ifs):
            step = ast.copy_location(ast.If(test, [step], []), test)
        step = ast.copy_location(ast.For(copy.deepcopy(clause.target), clause.iter, [step], []), clause.iter)
    definition.body[1] = step
    return definition


class _Replacing(ast.NodeTransformer):
    def __init__(self, item: ast.expr) -> None:
        self._item = item

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._item if node.id == "item" else node


def _sole_updates(loop: ast.For) -> set[ast.expr]:
    """The names that every iteration assigns to exactly once, as their target nodes."""
    if any(map(_jumps, loop.body)):
        return set()
    stored = (
        node for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    counts = Counter(node.id for node in stored)
    targets: list[ast.expr] = [node.target for node in loop.body if isinstance(node, ast.AugAssign)]
    targets += [target for node in loop.body if isinstance(node, ast.Assign) for target in node.targets]
    return {target for target in targets if isinstance(target, ast.Name) and counts[target.id] == 1}


def _jumps(node: ast.stmt) -> bool:
    """Whether a statement may leave the block that it is in."""
    if isinstance(node, ast.If):
        return any(map(_jumps, node.body + node.orelse))
    return isinstance(node, ast.Return | ast.Continue)


def _paths_through(statements: Sequence[ast.stmt]) -> int:
    """The number of paths that reach the end of the statements without a jump."""
    for n, node in enumerate(statements):
        if isinstance(node, ast.Return | ast.Continue | ast.Raise):
            return 0
        if isinstance(node, ast.If) and _jumps(node):
            sides = _paths_through(node.body) + _paths_through(node.orelse)
            return sides * _paths_through(statements[n + 1 :])
    return 1


def _text(node: ast.expr | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _array(binding: Binding) -> object:
    """A key that identifies the array which a binding names; None if it is not one array."""
    while isinstance(binding, LoopPhi):
        binding = binding.before
    if not (isinstance(binding, Bound) and is_array(binding.value)):
        return None
    return binding.value.expr, binding.value.shape, binding.value.origin


def _depth(node: ast.AST) -> int:
    """Of the loops that nest in it."""
    return isinstance(node, ast.For) + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _turns(swaps: dict[str, str]) -> list[dict[str, str]]:
    """For each iteration until they are all back, the name whose first array each name holds."""
    turns = [{name: name for name in swaps}]
    while (turn := {name: turns[-1][other] for name, other in swaps.items()}) != turns[0]:
        turns.append(turn)
    return turns


def _find_swaps(heads: dict[str, Binding], ends: dict[str, Binding]) -> dict[str, str]:
    """The names that pass their arrays round in twos or threes, each with the one that it takes from."""
    arrays = [name for name, head in heads.items() if _array(head) is not None and ends[name] is not head]
    holders = [(_array(heads[name]), name) for name in arrays]
    taken = {
        name: other
        for name in arrays
        for array, other in holders
        if array == _array(ends[name]) and name != other
    }
    return {
        name: other
        for name, other in taken.items()
        if name in (taken.get(other), taken.get(taken.get(other, "")))
    }
