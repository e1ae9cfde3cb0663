"""What happens to each element before and after its sum, as one assignment.

t[i] = b[i];  t[i] += ...;  u[i] = t[i] + r[i];  out[i] = max(u[i], 0)
    ->      out[i] = max(b[i] + SUM + r[i], 0)
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyopt import limits
from polyopt.errors import IllegalTransform
from polyopt.model import tree
from polyopt.model.expr import TRUE, Const, Expr, Load, Slot, loads, op, replace_nodes, select, substitute
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import OUT, Scope, tuple_map
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Node
from polyopt.schedule.contract.products import Product, is_plain
from polyopt.schedule.data.staging import functions_of
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.nest import Nest

MOST_FOLLOWERS = 8

Values = Mapping[str, tuple[Load, Expr]]  # by array, the element that goes with a sum, and its value


@dataclass(frozen=True)
class Ends:
    """`stores` are in the product's kept indices, with `Slot(0)` for the sum of the terms from `zero`."""

    statements: tuple[Statement, ...]  # that they and the sum stand for
    zero: Expr
    stores: Mapping[Load, Expr]
    before: Node  # the rest of the program
    after: Node


def ends_of(nest: Nest, product: Product) -> Ends:
    """Takes in as many statements as may run together."""
    return nest.memory.recall("ends", (nest.program, nest.order, product), lambda: _ends(nest, product))


def _ends(nest: Nest, product: Product) -> Ends:
    for start in dict.fromkeys((product.start, None)):
        chain = list(_chain(nest, product, start))
        while chain:
            statements, zero, values = chain.pop()
            stores = _stores(nest, product, statements, values)
            if stores and (rest := _apart(nest, product.update, statements)):
                return Ends(statements, zero, stores, *rest)
    raise IllegalTransform(
        f"contract: the loops round {product.update.name} also hold statements that it must take turns with"
    )


def _chain(
    nest: Nest, product: Product, start: Statement | None
) -> Iterator[tuple[tuple[Statement, ...], Expr, Values]]:
    """The values after the update, and then after each statement that works on them element by element."""
    target = product.target
    first: Expr = target
    if start and (at := _instance(product, start, start.targets[0], target)):
        first = simplify_subscripts(substitute(start.values[0], at))
    elif start:
        return
    total: Expr = Slot(0, target.dtype)
    is_zero = isinstance(first, Const) and first.value == 0
    zero = first if is_zero else Const(-0.0 if target.dtype.is_float else 0, target.dtype)
    values = {target.array: (target, total if is_zero else op("add", first, total))}
    statements = tuple(each for each in (start, *product.parts) if each)
    yield statements, zero, values
    for name in [*nest.paths][nest.rank[product.parts[-1].name] + 1 :]:
        follower = nest.program.by_name[name]
        if follower.arrays_read.isdisjoint(values) and follower.arrays_written.isdisjoint(values):
            continue
        result = _followed(product, follower, values) if is_plain(nest, follower) else None
        if result is None or len(statements) > MOST_FOLLOWERS:
            return
        statements, values = (*statements, follower), {**values, result[0].array: result}
        yield statements, zero, values


def simplify_subscripts(expr: Expr) -> Expr:
    return replace_nodes(expr, {e: e.with_children(tuple(map(simplify, e.indices))) for e in loads(expr)})


def _instance(product: Product, statement: Statement, theirs: Load, ours: Load) -> dict[str, Expr] | None:
    """The statement's iterators in the kept indices, if it has one instance for each element."""
    places = tuple_map(product.elements, map(Scope("", product.kept).value, ours.indices))
    used = tuple_map(statement.domain, map(statement.scope.value, theirs.indices))
    pairs = places.apply_range(used.reverse()).drop_unused_params()
    is_whole = statement is product.start or statement.domain.is_subset(pairs.range())
    if (
        not is_whole
        or not product.elements.is_subset(pairs.domain())
        or not pairs.is_bijective()
        or not statement.iterators
    ):
        return None
    return dict(zip(statement.iterators, functions_of(pairs.reset_tuple_id(OUT), product.kept), strict=True))


def _followed(product: Product, follower: Statement, values: Values) -> tuple[Load, Expr] | None:
    shared = [load for load in loads(*follower.expressions) if load.array in values]
    at = _instance(product, follower, shared[0], values[shared[0].array][0])
    if at is None or not follower.accesses[-1].relation.is_injective():
        return None
    guard, value, target = (simplify_subscripts(substitute(e, at)) for e in follower.expressions)
    assert isinstance(target, Load)
    known = {load: values[load.array] for load in loads(guard, value, target) if load.array in values}
    if not all(_is_same(load, element) for load, (element, _) in known.items()):
        return None
    if guard != TRUE and target not in known:
        return None
    value = replace_nodes(select(guard, value, target), {load: old for load, (_, old) in known.items()})
    is_small = (
        value.size <= limits.MAX_EXPRESSION_NODES // 4 and value.depth < limits.MAX_EXPRESSION_DEPTH // 2
    )
    return (target, value) if is_small else None


def _is_same(one: Load, other: Load) -> bool:
    return [*map(linear, one.indices)] == [*map(linear, other.indices)]


def _stores(
    nest: Nest, product: Product, statements: Sequence[Statement], values: Values
) -> dict[Load, Expr] | None:
    """The values that something else sees, unless one element's would overwrite what another needs."""
    program = nest.program
    first = nest.rank[product.update.name]
    others = (s for s in program.statements if s not in statements and nest.rank[s.name] > first)
    seen = frozenset().union(*(each.arrays_read for each in others))
    stores = {
        element: value
        for array, (element, value) in values.items()
        if array in seen or program.arrays[array].role is not Role.TEMPORARY
    }
    if any(load.array in values for factor in product.factors for load in loads(factor.value)):
        return None
    # An array whose store is dropped counts too: a recurrence reads it at the element before.
    reads = (load for load in loads(*stores.values()) if load.array in values)
    return stores if all(_is_same(load, values[load.array][0]) for load in reads) else None


def _apart(nest: Nest, update: Statement, statements: Sequence[Statement]) -> tuple[Node, Node] | None:
    """The rest of the program, if these statements may run in between, each to its end before the next."""
    names = [each.name for each in statements]
    rest = [name for name in nest.paths if name not in names]
    for last in dict.fromkeys((names[-1], update.name)):
        early = {name for name in rest if nest.rank[name] < nest.rank[last]}
        before, after = (tree.restrict(nest.order, side) for side in (early, set(rest) - early))
        order = tree.sequence([before, *(tree.restrict(nest.order, {name}) for name in names), after])
        if find_violation(replace(nest, order=order), nest) is None:
            return before, after
    return None
