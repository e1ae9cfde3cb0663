"""Runs a large body without masks, in the vectors whose lanes agree on each test of the loop's variable.

    vector x < n:                       for x0 in range(0, n, 8):
        if x == 1 or y < x:     ->          if x0 + 8 <= n and no test changes from x0 to x0 + 7:
            ...                                 vector x in range(x0, x0 + 8): if y < x0: ...
                                            else:
                                                for x in range(x0, min(x0 + 8, n)): the body as it was

Walls, inlets and diagonals may lie anywhere, so this needs no interior. It makes two copies of the body, as
any vector loop with a remainder has.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import LARGEST_OFFSET, assignments, depends_on_data, guarded
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    any_of,
    may_fault,
    negation,
    op,
    rewrite,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import linear
from polyopt.model.tree import LoopKind

FEWEST_ASSIGNMENTS = 16  # in a smaller body, masks cost less than the tests and the scalar iterations
MOST_TESTS = 32


def separate_uniform_vectors(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, lambda node: (_separated(node) or node,))


def _separated(loop: ir.Stmt) -> ir.For | None:
    if not (isinstance(loop, ir.For) and loop.kind is LoopKind.VECTOR and loop.independent):
        return None
    width = 1 << loop.width.bit_length() - 1
    is_short = loop.window is not None and loop.window[1] - loop.window[0] < 4 * width
    if loop.step != 1 or loop.loop_count > 1 or not loop.is_static or width < 2 or is_short:
        return None
    if len(assignments(loop.body)) < FEWEST_ASSIGNMENTS:
        return None
    tests = [node for node in walk(*ir.expressions(loop.body)) if _is_test(node, loop.variable)]
    if not 0 < len(tests) <= MOST_TESTS:
        return None
    first = Var(f"{loop.variable}$uniform")
    agreed: list[Expr] = []
    values: dict[Op, Expr] = {}
    for test in tests:
        assert isinstance(test, Op)
        sides = [Op(name, test.args, test.dtype) for name in ("lt", "gt")]
        ends = [
            [substitute(each, {loop.variable: first + n}) for n in (0, width - 1)] for each in (test, *sides)
        ]
        if test.name in ("eq", "ne"):
            agreed.append(any_of(all_of(*ends[1]), all_of(*ends[2])))
            values[test] = TRUE if test.name == "ne" else FALSE
        else:
            agreed.append(any_of(all_of(*ends[0]), all_of(*map(negation, ends[0]))))
            values[test] = ends[0][0]
    strip = replace(loop, start=first, window=None)
    vector = replace(strip, stop=first + width, width=width, body=_folded(loop.body, values))
    stop = op("min", first + width, loop.stop)
    plain = tuple(node for node in loop.body if not isinstance(node, ir.Prefetch))
    scalar = replace(strip, stop=stop, body=plain, kind=LoopKind.SERIAL, width=0, partials=())
    choice = ir.If(all_of(op("le", first + width, loop.stop), *agreed), (vector,), (scalar,))
    return ir.For(first.name, loop.start, loop.stop, width, (choice,), level=loop.level)


def _is_test(node: Expr, variable: str) -> bool:
    """Whether it compares indices whose difference steps evenly with the variable."""
    if not (isinstance(node, Op) and node.name in COMPARISONS and node.args[0].dtype is INDEX):
        return False
    if variable not in node.variables or depends_on_data(node) or may_fault(node):
        return False
    # It is now evaluated early, and its sides must not wrap round within a vector.
    forms = [linear(side) for side in node.args]
    is_modest = all(abs(form.constant) <= LARGEST_OFFSET for form in forms)
    terms = [term for form in forms for term in form.terms.items()]
    return is_modest and all(isinstance(atom, Var) and abs(factor) <= 2 for atom, factor in terms)


def _folded(block: ir.Block, values: dict[Op, Expr]) -> ir.Block:
    def rule(node: Expr) -> Expr:
        match node:
            case Select(condition, then, otherwise):
                return select(condition, then, otherwise)
            case Op("invert", (Const() as only,)) if only in (TRUE, FALSE):
                return negation(only)
            case Op("and" | "or" as name, args) if (TRUE in args or FALSE in args) and not may_fault(node):
                return all_of(*args) if name == "and" else any_of(*args)
        return values.get(node, node) if isinstance(node, Op) else node

    def folded(node: ir.Stmt) -> ir.Block:
        node = ir.map_own_expressions(node, lambda expr: rewrite(expr, rule))
        if isinstance(node, ir.If) and node.condition in (TRUE, FALSE):
            return guarded(node.condition, node.then, node.otherwise)
        return (node,)

    return ir.rewrite_nodes(block, folded)
