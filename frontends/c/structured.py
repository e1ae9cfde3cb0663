"""The nodes that stand for C's loops, labels and `switch` once `jumps.py` has removed the jumps."""

from __future__ import annotations

from collections.abc import Iterator

from pycparser import c_ast

from polyopt.frontends.c.symbols import Node


class _MadeUp:
    """As much of a node of pycparser's as walks over a tree use."""

    coord: object = None

    def __iter__(self) -> Iterator[Node]:
        return iter(())

    def children(self) -> list[tuple[str, Node]]:
        return [("", child) for child in self]


class Loop(_MadeUp):
    """`for (start; tests; step) body`, with the tests joined by `&&`. Those of a `do` come last."""

    def __init__(self, source: Node, tests: list[Node], body: list[Node], has_break: bool) -> None:
        self.coord = source.coord
        self.start = _listed(getattr(source, "init", None))
        self.tests = tests
        self.body = body
        self.step = _listed(getattr(source, "next", None))
        self.tests_last = isinstance(source, c_ast.DoWhile)
        self.is_plain = isinstance(source, c_ast.For) and len(self.step) <= 1 and not has_break
        self.may_break = any(map(may_break, body))

    @property
    def iteration(self) -> list[Node]:
        return [*self.body, *self.tests] if self.tests_last else [*self.tests, *self.body, *self.step]

    def __iter__(self) -> Iterator[Node]:
        return iter([*self.start, *self.iteration])


class Naming(_MadeUp):
    """The next statement takes the name of a label. With None, the labelled statement has ended."""

    def __init__(self, label: str | None) -> None:
        self.label = label


class Subject(_MadeUp):
    """Evaluates the subject of a `switch`."""

    def __init__(self, expr: Node) -> None:
        self.expr, self.coord = expr, expr.coord

    def __iter__(self) -> Iterator[Node]:
        yield self.expr


class Matches(_MadeUp):
    """Whether the subject is one of the constants. No statement runs between it and these tests."""

    def __init__(self, subject: Subject, constants: list[Node]) -> None:
        self.subject, self.constants, self.coord = subject, constants, constants[0].coord

    def __iter__(self) -> Iterator[Node]:
        return iter(self.constants)


def may_break(node: Node) -> bool:
    return isinstance(node, c_ast.Break) or (
        isinstance(node, c_ast.If | c_ast.Compound) and any(map(may_break, node))
    )


def _listed(node: Node | None) -> list[Node]:
    return [] if node is None else list(node) if isinstance(node, c_ast.DeclList | c_ast.ExprList) else [node]
