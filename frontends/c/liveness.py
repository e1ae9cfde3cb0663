"""Which variables a piece of C reads and writes, and which of them are live."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property
from itertools import pairwise

from pycparser import c_ast

from polyopt.frontends.c import library
from polyopt.frontends.c.derived import parts
from polyopt.frontends.c.structured import Loop, may_break
from polyopt.frontends.c.symbols import CType, Kind, Node, Variable, descendants
from polyopt.frontends.c.unit import Unit

STEPS = {"++": "+", "p++": "+", "--": "-", "p--": "-"}
LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)
_CONTAINERS = (c_ast.Compound, c_ast.If, c_ast.Label, c_ast.Switch, c_ast.Case, c_ast.Default)
_MOST_PATHS = 2000  # through a function that is inlined as an expression


def target_of(node: Node) -> Node | None:
    """What an assignment, an increment or a decrement writes."""
    if isinstance(node, c_ast.Assignment):
        return node.lvalue
    return node.expr if isinstance(node, c_ast.UnaryOp) and node.op in STEPS else None


def is_step(write: Node) -> bool:
    """Whether an assignment to a pointer leaves it in the row that it is in, as `p = p + 1` does."""
    if not isinstance(write, c_ast.Assignment) or write.op != "=":
        return True
    value = write.rvalue
    while isinstance(value, c_ast.BinaryOp) and value.op in ("+", "-"):
        value = value.left
    return (
        all(isinstance(each, c_ast.ID) for each in (value, write.lvalue)) and value.name == write.lvalue.name
    )


def contains(kinds: type | tuple[type, ...], *roots: Node) -> bool:
    return any(isinstance(node, kinds) for node in descendants(*roots))


class Liveness:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._variables = unit.symbols.variables
        self._formulas: dict[str, bool] = {}

    def mentioned(self, *roots: Node) -> list[Variable]:
        """In order of first use."""
        names = (node for node in descendants(*roots) if isinstance(node, c_ast.ID))
        return list(dict.fromkeys(self._variables[node] for node in names if node in self._variables))

    def used(self, *roots: Node) -> list[Variable]:
        """With the globals of the functions that they call."""
        inside = self.mentioned(*self.callees(*roots))
        return [*self.mentioned(*roots), *(each for each in inside if each.kind is Kind.STATIC)]

    def declared(self, *roots: Node) -> list[Variable]:
        declarations = (node for node in descendants(*roots) if isinstance(node, c_ast.Decl))
        return [self._variables[node] for node in declarations if node in self._variables]

    def writes(self, *roots: Node) -> Iterator[tuple[Variable, Node]]:
        """Each assignment to a variable as a whole. An initialiser is not one."""
        for node in descendants(*roots):
            if (target := target_of(node)) in self._variables:
                yield self._variables[target], node

    def written(self, *roots: Node) -> set[Variable]:
        """With the globals that the functions which they call assign."""
        inside = (
            variable for variable, _ in self.writes(*self.callees(*roots)) if variable.kind is Kind.STATIC
        )
        own = list(self.writes(*roots))
        aimed = {*(variable for variable, node in own if not is_step(node)), *inside}
        return {*(v for v, _ in own), *aimed, *(part for v in aimed for part in parts(v))}

    def has_effects(self, *roots: Node) -> bool:
        return any(map(self.is_effect, descendants(*roots)))

    def is_effect(self, node: Node) -> bool:
        """Whether an operation needs statements, its operands aside."""
        if isinstance(node, c_ast.Compound):  # a statement expression, which may be a formula
            *definitions, last = node.block_items or [node]
            is_formula = all(
                isinstance(each, c_ast.Decl) and each.init and not each.storage for each in definitions
            )
            is_formula = is_formula and all(isinstance(each.type, c_ast.TypeDecl) for each in definitions)
            return not is_formula or isinstance(last, (*_CONTAINERS, *LOOPS, c_ast.Decl))
        if not isinstance(node, c_ast.FuncCall):
            return target_of(node) is not None
        name = getattr(node.name, "name", None)
        if not isinstance(name, str) or name not in self._unit.definitions:
            return str(name).removeprefix("__builtin_") in library.PROCEDURES
        if name not in self._formulas:
            self._formulas[name] = False  # recursion is refused later
            function = self._unit.function(name)
            own = {each for each in self.declared(function) if each.kind is not Kind.STATIC}
            is_void = (returned := self._unit.symbols.types[function]).is_void and not returned.rank
            # A formula has no memory for a parameter to lie in.
            needs_memory = self.escaped(function) & own or any(map(_holds_array, (each.type for each in own)))
            self._formulas[name] = (
                not (is_void or needs_memory) and self._paths(function.body, 1, own) <= _MOST_PATHS
            )
        return not self._formulas[name]

    def _paths(self, node: Node | None, after: float, own: set[Variable]) -> float:
        """How many a formula would have for a statement, if it has only definitions, `if` and `return`."""
        match node:
            case None | c_ast.EmptyStatement():
                return after
            case c_ast.Compound():
                for each in reversed(list(node)):
                    after = self._paths(each, after, own)
                return after
            case c_ast.Return() if not self.has_effects(node):
                return 1
            case c_ast.If() if not self.has_effects(node.cond):
                return self._paths(node.iftrue, after, own) + self._paths(node.iffalse, after, own)
            case c_ast.Decl() if (variable := self._variables.get(node)) in own and not self.has_effects(
                node
            ):
                is_simple = variable and variable.cell_type and not self.escaped(node)
                return after if is_simple else math.inf
            case c_ast.Assignment() if (variable := self._variables.get(node.lvalue)) in own:
                return (
                    after
                    if variable and variable.is_scalar and not self.has_effects(node.rvalue)
                    else math.inf
                )
        return math.inf

    def counters(self, *roots: Node) -> set[Variable]:
        return self.written(*(node.next for node in descendants(*roots) if isinstance(node, c_ast.For)))

    def escaped(self, *roots: Node) -> set[Variable]:
        """The variables whose address is taken, or that of a member."""
        taken = (
            _whole(node.expr)
            for node in descendants(*roots)
            if isinstance(node, c_ast.UnaryOp) and node.op == "&"
        )
        return {self._variables[node] for node in taken if node in self._variables}

    def callees(self, *roots: Node) -> list[Node]:
        """The file's own functions that are called, directly or not."""
        found: dict[str, Node] = {}
        pending = list(roots)
        while pending:
            for node in descendants(pending.pop()):
                name = getattr(node.name, "name", None) if isinstance(node, c_ast.FuncCall) else None
                if isinstance(name, str) and name in self._unit.definitions and name not in found:
                    found[name] = self._unit.function(name)
                    pending.append(found[name].body)
        return list(found.values())

    def exposed(self, statements: Iterable[Node | None]) -> tuple[set[Variable], set[Variable]]:
        """The variables that may be read before they are written, and those that are surely written."""
        read: set[Variable] = set()
        killed: set[Variable] = set()
        may_have_left = False
        for node in statements:
            if node is not None:
                if self._is_entered(node):
                    killed, may_have_left = set(), True
                reads, kills = self._exposed(node)
                read |= reads - killed
                killed |= set() if may_have_left else kills
                may_have_left |= _may_jump(node)
        return read, killed

    def _is_entered(self, node: Node) -> bool:
        """Whether a jump may lead into it."""
        labels = (each.name for each in descendants(node) if isinstance(each, c_ast.Label))
        return bool(self._goto_targets) and not self._goto_targets.isdisjoint(labels)

    @cached_property
    def _goto_targets(self) -> set[str]:
        return {after.value for word, after in pairwise(self._unit.tokens) if word.value == "goto"}

    def _exposed(self, node: Node) -> tuple[set[Variable], set[Variable]]:
        match node:
            case c_ast.Compound() | c_ast.ExprList() | c_ast.DeclList():
                return self.exposed(node)
            case c_ast.Assignment(op="=") if node.lvalue in self._variables:
                reads, kills = self._exposed(node.rvalue)
                return reads, kills | {self._variables[node.lvalue]}
            case c_ast.Decl() if node in self._variables and not node.storage:
                return set(self.used(node)), {self._variables[node]}
            case c_ast.BinaryOp() if node.op not in ("&&", "||"):
                (left, first), (right, second) = map(self._exposed, (node.left, node.right))
                return left | right, first | second
            case c_ast.UnaryOp(op="!"):
                return self._exposed(node.expr)
            case Loop():
                return self.exposed([*node.start, *node.iteration])[0], self.exposed(node.start)[1]
            case c_ast.For():
                reads, _ = self.exposed([node.init, node.cond, node.stmt, node.next])
                return reads, self.exposed([node.init])[1]
            case c_ast.If():
                then, otherwise = (self.exposed([node.cond, side]) for side in (node.iftrue, node.iffalse))
                return then[0] | otherwise[0], then[1] & otherwise[1]
            case c_ast.While():
                return self.exposed([node.cond, node.stmt])[0], set()
            case c_ast.DoWhile():
                return self.exposed([node.stmt, node.cond])[0], set()
        return set(self.used(node)), set()

    def live_after_loops(
        self, statements: Sequence[Node], live: set[Variable], at_break: Set[Variable] = frozenset()
    ) -> dict[Loop, set[Variable]]:
        """The variables that may be read after each loop, given those that may be after the statements."""
        found: dict[Loop, set[Variable]] = {}
        first = next((n for n, node in enumerate(statements) if contains(Loop, node)), len(statements))
        for node in reversed(statements[first:]):
            if isinstance(node, Loop):
                found[node] = live
                again = live | self.exposed(node.iteration)[0]
                found |= self.live_after_loops(node.iteration, again, live)
            elif isinstance(node, c_ast.If):
                for side in node.iftrue, node.iffalse:
                    found |= self.live_after_loops(list(side), live, at_break)
            reads, kills = self._exposed(node)
            live = live - kills | reads | (at_break if may_break(node) else set())
        return found

    def live_after(self, path: Sequence[Node], last: Node) -> set[Variable]:
        """The variables that may be read after `last`. `path` has the nodes round it, outermost first."""
        if contains((c_ast.Goto,), path[0]) or any(isinstance(node, c_ast.Switch) for node in path):
            return self._mentioned_later(path, last)
        block = path[-1].block_items
        # After a jump out of what comes before, no later assignment is sure to happen.
        following: list[Node] = [c_ast.Break()] * any(map(_may_loop_jump, block[: block.index(last) + 1]))
        live: set[Variable] = set()
        for outer, inner in reversed(list(zip(path, [*path[1:], last], strict=True))):
            if isinstance(outer, c_ast.Compound):
                following += outer.block_items[outer.block_items.index(inner) + 1 :]
            elif isinstance(outer, LOOPS):
                again = [getattr(outer, "next", None), outer.cond, outer.stmt]
                live |= self.exposed([*following, c_ast.Compound([node for node in again if node])])[0]
        return live | self.exposed(following)[0]

    def _mentioned_later(self, path: Sequence[Node], last: Node) -> set[Variable]:
        """In the text after `last`, or wherever a loop or a `goto` may go back to."""
        nodes = list(descendants(path[0]))
        labels = {node.name: n for n, node in enumerate(nodes) if isinstance(node, c_ast.Label)}
        starts = [
            labels.get(node.name, 0)
            for n, node in enumerate(nodes)
            if isinstance(node, c_ast.Goto) and labels.get(node.name, 0) < n
        ]
        starts += [nodes.index(node) for node in path if isinstance(node, LOOPS)]
        first = min([nodes.index(last) + len(list(descendants(last))), *starts])
        return {
            self._variables[node]
            for node in nodes[first:]
            if isinstance(node, c_ast.ID) and node in self._variables
        }


def _whole(node: Node) -> Node:
    return _whole(node.name) if isinstance(node, c_ast.StructRef) and node.type == "." else node


def _holds_array(ctype: CType) -> bool:
    if ctype.rank:
        return not ctype.is_pointer
    return ctype.struct is not None and any(_holds_array(each.type) for each in ctype.struct.members)


def _may_jump(node: Node) -> bool:
    """Whether the statement may be left by a jump."""
    is_compound = isinstance(node, (*_CONTAINERS, *LOOPS, c_ast.Goto, c_ast.Return))
    return _may_loop_jump(node) or (is_compound and contains((c_ast.Goto, c_ast.Return), node))


def _may_loop_jump(node: Node) -> bool:
    """Whether a `break` or `continue` may leave the statement."""
    if isinstance(node, c_ast.Break | c_ast.Continue):
        return True
    return isinstance(node, _CONTAINERS) and any(map(_may_loop_jump, node))
