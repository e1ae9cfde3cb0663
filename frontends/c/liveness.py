"""Which variables a piece of C reads and writes, and which of them are live."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pycparser import c_ast

from polyopt.frontends.c.symbols import Node, Variable, descendants
from polyopt.frontends.c.unit import Unit

STEPS = {"++": "+", "p++": "+", "--": "-", "p--": "-"}
LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)


def target_of(node: Node) -> Node | None:
    """What an assignment, an increment or a decrement writes."""
    if isinstance(node, c_ast.Assignment):
        return node.lvalue
    return node.expr if isinstance(node, c_ast.UnaryOp) and node.op in STEPS else None


def contains(kinds: type | tuple[type, ...], *roots: Node) -> bool:
    return any(isinstance(node, kinds) for node in descendants(*roots))


class Liveness:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._variables = unit.symbols.variables

    def mentioned(self, *roots: Node) -> list[Variable]:
        """In order of first use."""
        names = (node for node in descendants(*roots) if isinstance(node, c_ast.ID))
        return list(dict.fromkeys(self._variables[node] for node in names if node in self._variables))

    def declared(self, *roots: Node) -> list[Variable]:
        declarations = (node for node in descendants(*roots) if isinstance(node, c_ast.Decl))
        return [self._variables[node] for node in declarations if node in self._variables]

    def writes(self, *roots: Node) -> Iterator[tuple[Variable, Node]]:
        """Each assignment to a variable as a whole. An initialiser is not one."""
        for node in descendants(*roots):
            if (target := target_of(node)) in self._variables:
                yield self._variables[target], node

    def written(self, *roots: Node) -> set[Variable]:
        return {variable for variable, _ in self.writes(*roots)}

    def counters(self, *roots: Node) -> set[Variable]:
        return self.written(*(node.next for node in descendants(*roots) if isinstance(node, c_ast.For)))

    def escaped(self, *roots: Node) -> set[Variable]:
        """The variables whose address is taken."""
        taken = (
            node.expr for node in descendants(*roots) if isinstance(node, c_ast.UnaryOp) and node.op == "&"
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
                reads, kills = self._exposed(node)
                read |= reads - killed
                killed |= set() if may_have_left else kills
                may_have_left |= _may_jump(node)
        return read, killed

    def _exposed(self, node: Node) -> tuple[set[Variable], set[Variable]]:
        match node:
            case c_ast.Compound() | c_ast.ExprList() | c_ast.DeclList():
                return self.exposed(node)
            case c_ast.Assignment(op="=") if node.lvalue in self._variables:
                reads, kills = self._exposed(node.rvalue)
                return reads, kills | {self._variables[node.lvalue]}
            case c_ast.For():
                reads, _ = self.exposed([node.init, node.cond, node.stmt, node.next])
                return reads, self.exposed([node.init])[1]
            case c_ast.If():
                then, otherwise = (self.exposed([node.cond, side]) for side in (node.iftrue, node.iffalse))
                return then[0] | otherwise[0], then[1] & otherwise[1]
            case c_ast.While() | c_ast.DoWhile():
                return self.exposed([node.cond])[0] | self.exposed([node.stmt])[0], set()
        return set(self.mentioned(node)), set()

    def live_after(self, path: Sequence[Node], last: Node) -> set[Variable]:
        """The variables that may be read after `last`. `path` has the nodes round it, outermost first."""
        if contains((c_ast.Goto,), path[0]) or any(isinstance(node, c_ast.Switch) for node in path):
            return set(self.mentioned(path[0]))
        following: list[Node] = []
        live: set[Variable] = set()
        for outer, inner in reversed(list(zip(path, [*path[1:], last], strict=True))):
            if isinstance(outer, c_ast.Compound):
                following += outer.block_items[outer.block_items.index(inner) + 1 :]
            elif isinstance(outer, LOOPS):
                again = [getattr(outer, "next", None), outer.cond, outer.stmt]
                live |= self.exposed([*following, c_ast.Compound([node for node in again if node])])[0]
        return live | self.exposed(following)[0]


def _may_jump(node: Node) -> bool:
    """Whether a `break` or `continue` may leave the statement."""
    if isinstance(node, c_ast.Break | c_ast.Continue):
        return True
    is_container = isinstance(
        node, c_ast.Compound | c_ast.If | c_ast.Label | c_ast.Switch | c_ast.Case | c_ast.Default
    )
    return is_container and any(map(_may_jump, node))
