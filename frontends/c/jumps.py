"""Rewrites statements so that their only jump is a `break` from the innermost loop.

The body of a loop is a graph without cycles, whatever its `continue`, `return`, `switch` and `goto`. A step
that has one way in goes inside the branch that leads to it. One with several follows its immediate dominator,
under a flag if some path passes it by. So nothing is copied, and jumps that spell an `if` become that `if`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from pycparser import c_ast

from polyopt.frontends.c.structured import Loop, Matches, Naming, Subject
from polyopt.frontends.c.symbols import CType, Kind, Node, Variable, descendants
from polyopt.frontends.c.unit import Unit
from polyopt.model.dtypes import BOOL

_BACKWARDS = "a goto may only jump forwards: write a loop"


@dataclass(eq=False)
class _Step:
    """Statements and then one successor, or a condition and two. The end of a graph has none."""

    number: int  # those that come later have lower ones
    graph: object
    statements: list[Node] = field(default_factory=list)
    condition: Node | None = None
    successors: tuple[_Step, ...] = ()


@dataclass(frozen=True)
class _Place:
    """Where jumps lead from some statement."""

    graph: object
    on_break: _Step | None = None
    on_continue: _Step | None = None
    cases: dict[Node, _Step] | None = None


class Structurer:
    """A `return` assigns its value to `result`. With an `exit`, any jump may leave the statements: the first
    in `ways_out` then sets that variable to 1, the second to 2, and so on."""

    def __init__(self, unit: Unit, result: Variable | None = None, exit: Variable | None = None) -> None:
        self.ways_out: list[Node] = []
        self.always_jumps = False
        self._unit = unit
        self._result, self._exit = result, exit
        self._numbers = count()
        self._labels: dict[str, _Step] = {}
        self._inside: set[str] = set()
        self._targets: set[str] = set()
        self._open: list[object] = []
        self._end = self._step(_Place(self))

    def structured(self, statements: Sequence[Node]) -> list[Node]:
        nodes = list(descendants(*statements))
        self._inside = {node.name for node in nodes if isinstance(node, c_ast.Label)}
        self._targets = {node.name for node in nodes if isinstance(node, c_ast.Goto)}
        self._open = [self]
        last = self._step(_Place(self), (), self._end) if self._exit else self._end
        layout = _Layout(self._unit, self._sequence(statements, last, _Place(self)), self, None)
        self.always_jumps = not layout.reaches(last)
        return layout.statements()

    def _step(
        self, place: _Place, statements: Sequence[Node] = (), *successors: _Step, condition: Node = None
    ) -> _Step:
        return _Step(next(self._numbers), place.graph, list(statements), condition, successors)

    def _sequence(self, statements: Sequence[Node], following: _Step, place: _Place) -> _Step:
        """The graph is built backwards, so that the target of each jump exists."""
        for node in reversed(statements):
            following = self._statement(node, following, place)
        return following

    def _statement(self, node: Node | None, following: _Step, place: _Place) -> _Step:
        match node:
            case None | c_ast.EmptyStatement() | c_ast.Pragma():
                return following
            case c_ast.Compound():
                return self._sequence(list(node), following, place)
            case c_ast.If():
                otherwise = self._statement(node.iffalse, following, place)
                then = self._statement(node.iftrue, following, place)
                return self._step(place, (), then, otherwise, condition=node.cond)
            case c_ast.DoWhile(cond=c_ast.Constant(value="0") | c_ast.ID(name="false")):
                once = replace(place, on_break=following, on_continue=following)
                return self._statement(node.stmt, following, once)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile():
                return self._loop(node, following, place)
            case c_ast.Switch():
                return self._switch(node, following, place)
            case c_ast.Case() | c_ast.Default():
                if place.cases is None:
                    raise self._unit.error("a case must not be inside a loop or a region of its switch", node)
                place.cases[node] = self._sequence(node.stmts or (), following, place)
                return place.cases[node]
            case c_ast.Label() if node.name in self._targets:
                self._labels[node.name] = self._statement(node.stmt, following, place)
                return self._labels[node.name]
            case c_ast.Label():
                named = self._statement(node.stmt, self._step(place, [Naming(None)], following), place)
                return self._step(place, [Naming(node.name)], named)
            case c_ast.Break() | c_ast.Continue() | c_ast.Goto() | c_ast.Return():
                return self._jump(node, place)
        return self._step(place, [node], following)

    def _jump(self, node: Node, place: _Place) -> _Step:
        if isinstance(node, c_ast.Goto) and node.name in self._inside:
            if node.name not in self._labels:
                raise self._unit.error(_BACKWARDS, node)
            if self._labels[node.name].graph not in self._open:
                raise self._unit.error("a goto must not jump into a loop", node)
            return self._labels[node.name]
        if target := {c_ast.Break: place.on_break, c_ast.Continue: place.on_continue}.get(type(node)):
            return target
        last: list[Node] = []
        if isinstance(node, c_ast.Return) and node.expr is not None:
            last.append(assignment(self._unit, self._result, node.expr, node) if self._result else node.expr)
        if self._exit:
            alike = [_destination(each) for each in self.ways_out]
            self.ways_out += [node] * (_destination(node) not in alike)
            number = [*alike, _destination(node)].index(_destination(node)) + 1
            last.append(assignment(self._unit, self._exit, _constant(number, node), node))
        return self._step(place, last, self._end) if last else self._end

    def _switch(self, node: Node, following: _Step, place: _Place) -> _Step:
        cases: dict[Node, _Step] = {}
        self._statement(node.stmt, following, replace(place, on_break=following, cases=cases))
        rest = next((step for case, step in cases.items() if isinstance(case, c_ast.Default)), following)
        groups: dict[_Step, list[Node]] = defaultdict(list)
        for case, step in cases.items():
            if step is not rest:
                groups[step].insert(0, case.expr)
        subject = Subject(node.cond)
        for step, constants in groups.items():
            rest = self._step(place, (), step, rest, condition=Matches(subject, constants))
        items = list(node.stmt) if isinstance(node.stmt, c_ast.Compound) else []
        return self._step(place, [*(each for each in items if isinstance(each, c_ast.Decl)), subject], rest)

    def _loop(self, node: Node, following: _Step, place: _Place) -> _Step:
        inside = _Place(node)
        end = self._step(inside)
        self._open.append(node)
        entry = self._statement(node.stmt, end, replace(inside, on_break=following, on_continue=end))
        self._open.pop()
        layout = _Layout(self._unit, entry, node, following)
        body, tests = layout.statements(), list(_terms(node.cond))
        while not isinstance(node, c_ast.DoWhile) and body and _only_breaks(body[0]):
            tests += _terms(body.pop(0).cond, is_negated=True)
        exits = list(layout.exits.items())
        declarations = [flag.declaration for _, flag in exits]
        if exits and not tests and not layout.breaks:  # nothing else ends it
            following, _ = exits.pop()
        for target, flag in exits:
            following = self._step(place, (), target, following, condition=name_of(self._unit, flag))
        return self._step(
            place, [*declarations, Loop(node, tests, body, layout.breaks or bool(layout.exits))], following
        )


class _Layout:
    """One graph as statements. An edge out of it is a `break`, after a flag if it is not to `following`."""

    def __init__(self, unit: Unit, entry: _Step, graph: object, following: _Step | None) -> None:
        self.exits: dict[_Step, Variable] = {}
        self.breaks = False  # whether an edge leads to `following`
        self._unit, self._entry, self._graph, self._following = unit, entry, graph, following
        self._flags: dict[_Step, Variable] = {}
        self._ways_in: dict[_Step, int] = defaultdict(int)
        self._joins: dict[_Step, list[_Step]] = defaultdict(list)  # of each step that dominates them
        self._place: Node = None  # for the statements that are made up
        dominators: dict[_Step, _Step] = {}
        pending = {entry} if self._is_own(entry) else set()
        while pending:
            pending.remove(step := max(pending, key=lambda each: each.number))
            self._place = self._place or step.condition
            if self._ways_in[step] > 1:
                self._joins[dominators[step]].append(step)
            for successor in filter(self._is_own, step.successors):
                self._ways_in[successor] += 1
                dominators[successor] = _common(dominators.get(successor, step), step, dominators)
                pending.add(successor)

    def reaches(self, step: _Step) -> bool:
        return step is self._entry or self._ways_in[step] > 0

    def _is_own(self, step: _Step) -> bool:
        return step.graph is self._graph and bool(step.successors)

    def statements(self) -> list[Node]:
        statements, _ = self._towards(self._entry)
        return self._towards(self._entry)[0] if self._flags else statements  # now with the flags set

    def _towards(self, step: _Step) -> tuple[list[Node], set[_Step]]:
        """The statements for an edge, and the steps that are to run after them on one path or another."""
        if step.graph is not self._graph:
            place = self._place or self._graph
            self.breaks |= step is self._following
            if step is not self._following and step not in self.exits:
                self.exits[step] = self._flag("left", place)
            return [*self._raised(self.exits.get(step)), c_ast.Break(getattr(place, "coord", None))], set()
        if self._ways_in[step] > 1 or not step.successors:
            return self._raised(self._flags.get(step)), {step}
        return self._dominated(step)

    def _dominated(self, first: _Step) -> tuple[list[Node], set[_Step]]:
        statements: list[Node] = []
        waiting, pending = [first], {first}
        while waiting:
            waiting.remove(step := max(waiting, key=lambda each: each.number))
            if pending != {step}:
                if step not in self._flags:
                    self._flags[step] = self._flag("reached", self._place)
                inside, after = self._dominated(step)
                statements.append(_branch(name_of(self._unit, self._flags[step]), inside, []))
                pending = pending - {step} | after
            elif step.condition is not None:
                waiting += self._joins[step]
                statements += [self._flags[j].declaration for j in self._joins[step] if j in self._flags]
                inside, pending = self._branches(step)
                statements += inside
            elif self._is_own(successor := step.successors[0]) and self._ways_in[successor] == 1:
                statements += step.statements
                waiting, pending = [*waiting, successor], {successor}
            else:
                edge, pending = self._towards(successor)
                statements += [*step.statements, *edge]
        return statements, pending

    def _branches(self, step: _Step) -> tuple[list[Node], set[_Step]]:
        (then, after_then), (otherwise, after_otherwise) = map(self._towards, step.successors)
        if not after_then:
            return [_branch(step.condition, then, []), *otherwise], after_otherwise
        if not after_otherwise:
            return [_branch(_not(step.condition), otherwise, []), *then], after_then
        return [_branch(step.condition, then, otherwise)], after_then | after_otherwise

    def _flag(self, name: str, place: Node) -> Variable:
        return made_up(self._unit, name, CType(BOOL), place, _constant(0, place))

    def _raised(self, flag: Variable | None) -> list[Node]:
        if flag is None:
            return []
        return [assignment(self._unit, flag, _constant(1, flag.declaration), flag.declaration)]


def made_up(unit: Unit, name: str, ctype: CType, place: Node, initialiser: Node = None) -> Variable:
    """A local variable that the source does not have."""
    node = c_ast.Decl(name, [], [], [], [], None, initialiser, None, place.coord)
    unit.symbols.variables[node] = variable = Variable(name, ctype, Kind.LOCAL, node, initialiser)
    return variable


def name_of(unit: Unit, variable: Variable) -> Node:
    unit.symbols.variables[node := c_ast.ID(variable.name, variable.declaration.coord)] = variable
    return node


def assignment(unit: Unit, variable: Variable, value: Node, place: Node) -> Node:
    return c_ast.Assignment("=", name_of(unit, variable), value, place.coord)


def _common(one: _Step, other: _Step, dominators: dict[_Step, _Step]) -> _Step:
    while one is not other:
        one, other = (dominators[one], other) if one.number < other.number else (one, dominators[other])
    return one


def _destination(jump: Node) -> tuple[type, str | None]:
    return type(jump), getattr(jump, "name", None)


def _constant(number: int, place: Node) -> Node:
    return c_ast.Constant("int", str(number), place.coord)


def _not(condition: Node) -> Node:
    return c_ast.UnaryOp("!", condition, condition.coord)


def _branch(condition: Node, then: list[Node], otherwise: list[Node]) -> Node:
    return c_ast.If(condition, c_ast.Compound(then), c_ast.Compound(otherwise), condition.coord)


def _only_breaks(node: Node) -> bool:
    return isinstance(node, c_ast.If) and [*map(type, node.iftrue), *node.iffalse] == [c_ast.Break]


def _terms(condition: Node | None, is_negated: bool = False) -> Iterator[Node]:
    """The tests that must all pass, from left to right."""
    match condition:
        case None:
            pass
        case c_ast.Constant(value="1") | c_ast.ID(name="true") if not is_negated:
            pass
        case c_ast.UnaryOp(op="!"):
            yield from _terms(condition.expr, not is_negated)
        case c_ast.FuncCall(name=c_ast.ID(name="__builtin_expect"), args=c_ast.ExprList(exprs=[inner, _])):
            yield from _terms(inner, is_negated)
        case c_ast.BinaryOp() if condition.op == ("||" if is_negated else "&&"):
            yield from _terms(condition.left, is_negated)
            yield from _terms(condition.right, is_negated)
        case _:
            yield _not(condition) if is_negated else condition
