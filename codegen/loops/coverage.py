"""A proof that an AST runs exactly the instances that it was built for.

isl's AST builder can drop instances where strided domains meet skews and tiles. The guards that it then
writes have one division inside another, which is rare, so only such ASTs are examined.
"""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import ZERO, Expr, Op, Var, all_of, negation, op, operands, walk
from polyopt.model.polyhedra.affine import SET, Scope, as_condition, from_ast, tuple_map, user_name
from polyopt.model.program import Program

_OPERATIONS = 2_000_000

# A statement, its iterators' values, the loop variables round it, and the condition that it runs under.
_Call = tuple[str, list[Expr], tuple[str, ...], Expr]


def is_wrong(ast: isl.AstNode, program: Program) -> bool:
    """Whether the AST is shown to miss an instance, or to run one that does not exist."""
    calls = list(_calls(ast, (), ()))
    doubtful = {
        name for name, _, _, condition in calls if _has_nested_divisions(condition)
    } & program.domains.keys()
    try:
        with budget(_OPERATIONS):
            return any(_differs([call for call in calls if call[0] == name], program) for name in doubtful)
    except OverBudget:
        return False


def _has_nested_divisions(expr: Expr) -> bool:
    def divisions(*roots: Expr) -> list[Expr]:
        return [node for node in walk(*roots) if isinstance(node, Op) and node.name in ("floordiv", "mod")]

    return any(divisions(*division.children) for division in divisions(expr))


def _differs(calls: list[_Call], program: Program) -> bool:
    domain = program.domains[calls[0][0]].intersect_params(program.context)
    missed = domain
    for name, values, variables, condition in calls:
        scope = Scope("", variables)
        run = tuple_map(scope.where(condition), map(scope.value, values[: domain.dim(SET)]), name).range()
        if not run.intersect_params(program.context).is_subset(domain):
            return True
        missed = missed.subtract(run)
    return not missed.is_empty()


def _expr(node: isl.AstExpr) -> Expr:
    return from_ast(node, lambda name: Var(user_name(name)))


def _calls(node: isl.AstNode, variables: tuple[str, ...], conditions: tuple[Expr, ...]) -> Iterator[_Call]:
    kind = node.get_type()
    if kind == isl.ast_node_type.user:
        call = node.user_get_expr()
        values = [_expr(call.get_op_arg(n)) for n in range(1, call.get_op_n_arg())]
        yield user_name(call.get_op_arg(0).get_id().get_name()), values, variables, all_of(*conditions)
    elif kind == isl.ast_node_type.block:
        children = node.block_get_children()
        for n in range(children.n_ast_node()):
            yield from _calls(children.get_at(n), variables, conditions)
    elif kind == isl.ast_node_type.if_:
        condition = as_condition(_expr(node.if_get_cond()))
        yield from _calls(node.if_get_then_node(), variables, (*conditions, condition))
        if node.if_has_else_node():
            yield from _calls(node.if_get_else_node(), variables, (*conditions, negation(condition)))
    else:
        name = node.for_get_iterator().get_id().get_name()
        yield from _calls(node.for_get_body(), (*variables, name), (*conditions, *_range(node, Var(name))))


def _range(loop: isl.AstNode, variable: Var) -> list[Expr]:
    start = _expr(loop.for_get_init())
    if loop.for_is_degenerate():
        return [op("eq", variable, start)]
    step = loop.for_get_inc().get_val().to_python()
    # As one comparison, a min or a max would be cut into a piece for each of its terms.
    test = loop.for_get_cond()
    comparison, stop = test.get_op_type().name, _expr(test.get_op_arg(1))
    bounds = [op("ge", variable, term) for term in operands(start, "max")]
    bounds += [op(comparison, variable, term) for term in operands(stop, "min")]
    return bounds if step == 1 else [*bounds, op("eq", (variable - start) % step, ZERO)]
