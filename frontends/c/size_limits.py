"""How large a region is once its calls are inlined, which is counted before the slow work of lowering it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.c.liveness import Liveness, target_of
from polyopt.frontends.c.symbols import Node, descendants
from polyopt.frontends.c.unit import Unit

MAX_INLINED_CALLS = 5000
MAX_INLINED_NODES = 200_000


def reject_large(unit: Unit, statements: Sequence[Node]) -> None:
    sizes = _Sizes(unit)
    total: Counter[str] = Counter()
    for node in statements:
        total += sizes.of(node)
        if total["calls"] > MAX_INLINED_CALLS:
            reason = f"more than {MAX_INLINED_CALLS} calls, and paths through them, would have to be inlined"
        elif total["statements"] > limits.MAX_STATEMENTS:
            reason = f"there are more than {limits.MAX_STATEMENTS} statements"
        elif total["nodes"] > MAX_INLINED_NODES:
            reason = f"with its calls inlined, the code has more than {MAX_INLINED_NODES} parts"
        else:
            continue
        raise unit.error(reason, node)


class _Sizes:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._flow = Liveness(unit)
        self._functions: dict[str, Counter[str]] = {}

    def of(self, root: Node) -> Counter[str]:
        total: Counter[str] = Counter()
        for node in descendants(root):
            total["nodes"] += 1
            total["statements"] += self._statements(node)
            name = getattr(node.name, "name", None) if isinstance(node, c_ast.FuncCall) else None
            if isinstance(name, str) and name in self._unit.definitions:
                total += self._function(name, node)
        return total

    def _statements(self, node: Node) -> int:
        """An assignment to an integer variable may need none."""
        variables = self._unit.symbols.variables
        target = node if isinstance(node, c_ast.Decl) and node.init is not None else target_of(node)
        if target in variables:
            ctype = variables[target].type
            return int(not ctype.rank and ctype.dtype is not None and ctype.dtype.is_float)
        return int(target is not None)

    def _function(self, name: str, call: Node) -> Counter[str]:
        if name not in self._functions:
            self._functions[name] = Counter()  # recursion is refused later
            function = self._unit.function(name)
            if self._flow.is_effect(call):
                size = self.of(function.body)
            else:
                size = self._by_paths(function.body, Counter())
                del size["statements"]
            self._functions[name] = size + Counter(calls=1)
        return self._functions[name]

    def _by_paths(self, node: Node | None, rest: Counter[str]) -> Counter[str]:
        """In a function that is a formula, what follows an `if` is inlined once for each way to reach it."""
        match node:
            case c_ast.Compound():
                for each in reversed(list(node)):
                    rest = self._by_paths(each, rest)
                return rest
            case c_ast.If():
                branches = self._by_paths(node.iftrue, rest) + self._by_paths(node.iffalse, rest)
                return self.of(node.cond) + Counter(calls=1) + branches
        return self.of(node) + (Counter() if isinstance(node, c_ast.Return) else rest)
