"""`for` and `while` loops, and the ways out of them.

A `return` in a loop leaves it as `break` does, and runs after it. So does the loop's `else`.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from polyopt.errors import SourceError
from polyopt.frontends.python.functions.iteration import Iteration, iteration, loops_over
from polyopt.frontends.python.interpreter.array_sums import ArraySums
from polyopt.frontends.python.interpreter.branches import Exit, Exits
from polyopt.frontends.python.interpreter.counted_loops import counting
from polyopt.frontends.python.interpreter.definite_assignment import Assigned
from polyopt.frontends.python.interpreter.expressions import Frame
from polyopt.frontends.python.interpreter.jumps import Dispatch, Given, LoopEnd, Resume, has_jump, made
from polyopt.frontends.python.interpreter.loop_extents import LoopExtents
from polyopt.frontends.python.interpreter.swaps import Rotation, look_for_trades
from polyopt.frontends.python.interpreter.variables import TRADED, Binding, Bound, LoopPhi, Phi, Variables
from polyopt.frontends.python.source.function import assigned_names
from polyopt.frontends.python.values.optionals import are_alike
from polyopt.frontends.python.values.tensors import Site, Value, is_scalar, python_number, tensor
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, ZERO, Expr, const, op
from polyopt.model.linear import constant_value

Loop = ast.For | ast.While
Following = list[ast.stmt] | None  # what runs after a loop, before the next statement; None if nothing can

_ENDED, _BROKEN, _RETURNED = 0, 1, 2  # how a loop was left; each further `return` has the next number
_MOST_TERMS = 64  # of a sum of arrays over a generator, which is written out
_ENDLESS = Iteration(ZERO, const(INDEX.highest))


class Looper(ArraySums):
    def __init__(self, variables: Variables, frame: Frame) -> None:
        super().__init__(variables, frame)
        self._used_up: list[Iteration] = []

    def _on_given(self, node: Given) -> Value:
        return node.value

    def _run_resume(self, node: Resume) -> None:
        node.restore()

    def leave(self, node: ast.stmt) -> None:
        assert self.exits
        way = Exit(None if isinstance(node, LoopEnd) else node, dict(self.frame.bindings), self.assigned)
        self.exits.record(way)
        self.exits.found.append(way)
        self.out.loops[-1].exits.append(self.out.time)
        self.out.builder.leave(self.out.location)

    _run_break = _run_loopend = leave

    def _run_while(self, node: ast.While) -> Following:
        if counted := counting(self, node):
            return self._run_for(counted)
        fails = made(ast.UnaryOp(ast.Not(), node.test), node.test)
        test = self.out.facts.syntax(
            (node, LoopEnd), made(ast.If(fails, [made(LoopEnd(), node.test)], []), node.test)
        )
        return self._loop(node, _ENDLESS, lambda variable: self.block([test, *node.body]))

    def _run_for(self, node: ast.For) -> Following:
        items = self.items_to_loop_over(node.iter)
        if isinstance(items, Iteration) and items.is_iterator:
            if any(items is each for each in self._used_up) or (
                isinstance(node.iter, ast.Name) and self.frame.open_loops
            ):
                raise SourceError("an iterator gives its items only once: write it in the `for` itself")
            self._used_up.append(items)
        if isinstance(items, Iteration) and vars(node).get("is_unrolled") and not self.sums_arrays():
            count = constant_value(items.count) or 0
            items = tuple(map(items.nth, map(const, range(count)))) if 0 < count <= _MOST_TERMS else items
        if not isinstance(items, tuple):
            with self.at(node.iter):
                counted = iteration(self.out, items)
                return self._loop(
                    node, counted, lambda variable: self._iteration(node, partial(counted.item, variable))
                )
        values = [self.deferred_items((node, n), item) for n, item in enumerate(items)]
        if has_jump(node.body, (ast.Break, ast.Return)):  # they leave a loop of one iteration
            return self._loop(node, Iteration(ZERO, ONE), lambda variable: self._unrolled(node, values))
        self._in_loop(None, partial(self._unrolled, node, values))
        return node.orelse

    def _unrolled(self, node: ast.For, values: Sequence[Value]) -> bool:
        before = self.assigned
        for value in values:
            if self._iteration(node, partial(lambda item: item, value)) and self.exits:
                return True
            self.assigned = before = before.with_names(self.assigned.always)
        return False

    def _iteration(self, node: ast.For, item: Callable[[], Value]) -> bool:
        self.begin(node)
        self.assign([(node.target, item())])
        return self.block(node.body)

    def _in_loop(
        self, exits: Exits | None, run: Callable[[], bool], sole: set[ast.expr] | None = None
    ) -> bool:
        frame = self.frame
        outer = self.exits, frame.jump_flags, self.sole_updates
        self.exits, frame.jump_flags = exits, []
        self.sole_updates = self.sole_updates if sole is None else sole
        frame.open_loops += 1
        leaves = run()
        frame.open_loops -= 1
        self.exits, frame.jump_flags, self.sole_updates = outer
        return leaves

    def _loop(self, node: Loop, items: Iteration, body: Callable[[Expr], bool]) -> Following:
        out, frame, site = self.out, self.frame, self.site(node, "for")
        rotation = Rotation(self.variables, node, site, frame.bindings)
        swaps, period = rotation.names, rotation.period
        last_turn = out.affine(op("max", items.count, ZERO), "turns") % period if swaps and period else ZERO
        may_break = items is _ENDLESS or has_jump(node.body, (ast.Break, ast.Return))
        needs_way = may_break and (bool(node.orelse) or has_jump(node.body, ast.Return))
        way_out = self._recorder("left", ZERO) if needs_way else None
        turn = self._recorder("turn", last_turn) if swaps and (may_break or not period) else None

        def record(way: Exit) -> None:
            if way_out and way.jump:
                out.emit([way_out], [const(_way_number(way, exits.found))], name="left")
            if turn:
                out.emit([turn], [rotation.number(way.bindings)], name="turn")

        exits, before = Exits(record), self.assigned
        is_entered = may_break and items is not _ENDLESS and self._is_entered(node, items)
        names = [name for name in assigned_names([node]) if name not in swaps]
        if isinstance(node, ast.For):
            self.start_sums(node, names, items.count)
        at_entry = dict(frame.bindings)
        heads = {name: self.variables.at_loop_head(frame.bindings.get(name)) for name in names}
        is_dynamic = may_break or out.builder.is_dynamic(items.stop - items.start)
        stop = None if items is _ENDLESS else items.stop
        with (
            self.variables.definite.as_data_decides() if is_dynamic else nullcontext(),
            loops_over(out, items, self._loop_names(node, items), stop, may_break, bool(swaps)) as variable,
        ):
            frame.bindings |= heads
            extents = LoopExtents(self.variables, site, heads)
            sole = set() if swaps or is_dynamic else _sole_updates(node)
            number = items.ordinal(variable) % period if period else turn
            assert number is not None
            run = partial(self._in_turns, rotation, site, number, partial(body, variable))
            always_leaves = self._in_loop(exits if may_break else None, run, sole) and may_break
        out.location = frame.source.location(node)
        ends = frame.bindings | heads if always_leaves else frame.bindings
        extents.check(ends)
        if not swaps:
            look_for_trades(out.facts, site, at_entry | heads, ends)
        after = {name: self.variables.at_loop_exit(head, ends[name], name) for name, head in heads.items()}
        typed = [name for name, head in heads.items() if _gains_a_type(head, ends[name])]
        if typed and not is_dynamic and self._is_assumed_to_run(items):
            after |= {name: self.variables.escaped(ends[name]) for name in typed}
        if turn:
            last_turn = rotation.current(turn, len(rotation.found))
        frame.bindings = ends | after | rotation.chosen(last_turn)
        if not may_break:
            self.assigned = before
            return node.orelse
        ways = list(exits.found)
        if not is_entered and items is not _ENDLESS:
            ways.append(Exit(None, after, before))
        elif is_entered and not always_leaves:
            ways.append(Exit(None, ends, self.assigned))
        return self._after_exits(node, ways, way_out, partial(self._resume, heads, before))

    def _recorder(self, name: str, start: Expr) -> Expr:
        variable = self.out.allocate(name, INDEX, ()).expr
        self.out.emit([variable], [start], name=name)
        return variable

    def _is_entered(self, node: Loop, items: Iteration) -> bool:
        """Whether the loop is sure to have an iteration.

        A variable that only it assigns could otherwise come from an earlier iteration of the loops round it,
        which would keep those serial. For such a variable's sake, it is assumed.
        """
        has_items = op("gt", items.count, ZERO)
        if self.out.builder.holds(has_items):
            return True
        names = {name for name in assigned_names([node]) if name not in self.assigned}
        later = _first_uses_after(node, self.frame.source.definition)
        is_wanted = any(isinstance(later.get(name), ast.Load) for name in names)
        return bool(self.out.loops) and is_wanted and self.out.try_assume(has_items)

    def _is_assumed_to_run(self, items: Iteration) -> bool:
        """For an inner loop in which a sum gains its type. After it, the sum then has only that type."""
        out, has_items = self.out, op("gt", items.count, ZERO)
        if not (out.loops and out.builder.is_of_sizes(has_items) and out.builder.is_affine(has_items)):
            return False
        out.facts.has_typed_sums = True
        return out.facts.assumes_items and out.try_assume(has_items)

    def _in_turns(self, rotation: Rotation, site: Site, number: Expr, body: Callable[[], bool]) -> bool:
        """The body of a loop, once for each arrangement of the arrays that it trades."""
        out, facts = self.out, self.out.facts
        count = rotation.period or facts.turns.get(site, 1)
        current = number if rotation.period else rotation.current(number, count)

        def run(n: int) -> bool:
            if n >= len(rotation.found):  # an earlier pass, which knew less, found more
                facts.turns[site], facts.changed = len(rotation.found), True
                raise SourceError("the arrangements have changed")  # so this only ends the pass
            self.frame.bindings |= {
                name: Bound(array, (TRADED,)) for name, array in rotation.found[n].items()
            }
            if body() and self.exits is not None:
                return True
            if rotation.period:
                rotation.check(self.frame.bindings, rotation.found[(n + 1) % count])
            else:
                out.emit([number], [rotation.number(self.frame.bindings)], name="turn")
            return False

        rest = partial(run, count - 1)
        for n in reversed(range(count - 1)):
            rest = partial(self.if_else, op("eq", current, const(n)), partial(run, n), rest, False)
        leaves = rest()
        if not rotation.period and len(rotation.found) > count:
            facts.turns[site], facts.changed = len(rotation.found), True
        return leaves

    def _after_exits(
        self, node: Loop, ways: list[Exit], way_out: Expr | None, resume: Callable[[list[Exit]], None]
    ) -> Following:
        """The `return`s that left the loop, and its `else`, each under a test of how it was left."""
        groups: dict[int, list[Exit]] = {}
        for way in ways:
            groups.setdefault(_way_number(way, ways), []).append(way)
        if not node.orelse and _BROKEN in groups:
            groups[_BROKEN] += groups.pop(_ENDED, [])
        following: Following = None
        for number, group in sorted(groups.items(), key=lambda item: (item[0] != _BROKEN, item[0])):
            jump = group[0].jump
            then: list[ast.stmt] = (
                [jump] if isinstance(jump, ast.Return) else node.orelse if number == _ENDED else []
            )
            then = [made(Resume(), node, restore=partial(resume, group)), *then]
            if following is not None:
                assert way_out
                test = made(Given(), node, value=python_number(op("eq", way_out, const(number))))
                then = [made(Dispatch(test, then, following), node, key=(node, number))]
            following = then
        resume(ways)
        return following

    def _resume(self, heads: dict[str, Binding], before: Assigned, ways: list[Exit]) -> None:
        """Go on with the variables that these ways out of a loop have."""
        if ways:
            self.frame.bindings |= {
                name: _merged(head, [way.bindings[name] for way in ways]) for name, head in heads.items()
            }
            self.assigned = before.with_names(frozenset.intersection(*(way.assigned.always for way in ways)))

    def _loop_names(self, node: Loop, items: Iteration) -> Iterator[str]:
        """The user's names for the variables of its loops, if the first targets count along with them."""
        targets = [node.target] if isinstance(node, ast.For) else []
        while targets and isinstance(targets[0], ast.Tuple | ast.List):
            targets = targets[0].elts
        if items.counts and not self.out.in_library:
            yield from (each.id for each in targets[: items.counts] if isinstance(each, ast.Name))
        while True:
            yield self.out.loop_name(avoiding=self.frame.local_names)


def _gains_a_type(head: Binding, end: Binding) -> bool:
    """Whether a variable enters a loop as a Python number, and ends each iteration as a NumPy float."""
    if not (
        isinstance(head, LoopPhi)
        and head.is_used
        and isinstance(head.before, Bound)
        and isinstance(end, Bound)
    ):
        return False
    if not (is_scalar(head.before.value) and is_scalar(end.value)):
        return False
    first, last = tensor(head.before.value), tensor(end.value)
    return first.dtype is not last.dtype and last.dtype.is_float and not last.is_mixed


def _way_number(way: Exit, ways: Sequence[Exit]) -> int:
    if not isinstance(way.jump, ast.Return):
        return _BROKEN if way.jump else _ENDED
    returns = dict.fromkeys(each.jump for each in (*ways, way) if isinstance(each.jump, ast.Return))
    return _RETURNED + list(returns).index(way.jump)


def _merged(head: Binding, options: Sequence[Binding]) -> Binding:
    """Any of these, after a loop. What the loop has computed needs memory to outlast it."""
    if isinstance(head, LoopPhi) and head.after is None:
        options = [head.before if each is head else each for each in options]
    if isinstance(head, LoopPhi) and all(each is head.before for each in options):
        return head.before
    tuples = [each for each in options if isinstance(each, tuple)]
    if len(tuples) < len(options) or not all(are_alike(each, tuples[0]) for each in tuples):
        return Phi(tuple(options))
    heads = head if isinstance(head, tuple) and len(head) == len(tuples[0]) else [None] * len(tuples[0])
    return type(tuples[0])(_merged(each, items) for each, *items in zip(heads, *tuples, strict=True))


def _first_uses_after(loop: Loop, function: ast.AST) -> dict[str, ast.expr_context]:
    """Whether each name is next read or assigned, in the text after the loop's body."""
    end = loop.body[-1].end_lineno or 0
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name) and node.lineno > end]
    names.sort(key=lambda node: (node.lineno, isinstance(node.ctx, ast.Store)), reverse=True)
    return {node.id: node.ctx for node in names}


def _sole_updates(loop: Loop) -> set[ast.expr]:
    """The names that every iteration assigns to exactly once, as their target nodes."""
    if has_jump(loop.body):
        return set()
    stored = (
        node for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    counts = Counter(node.id for node in stored)
    targets: list[ast.expr] = [node.target for node in loop.body if isinstance(node, ast.AugAssign)]
    targets += [target for node in loop.body if isinstance(node, ast.Assign) for target in node.targets]
    return {target for target in targets if isinstance(target, ast.Name) and counts[target.id] == 1}
