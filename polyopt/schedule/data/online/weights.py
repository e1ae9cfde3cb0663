"""The algebra of an item that waits for the results of its row.

A sum can be taken before those are known if its item is a product of three kinds of factor:

- *weights*, exp(c (x - m)), where m is the extremum of x. If m moves to m', all that has been summed is
  multiplied by exp(c (m - m'));
- factors that are the same for all items, such as 1 / total. They are applied at the end;
- factors that wait for nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from polyopt.errors import ScheduleError
from polyopt.model.definitions import apply
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    Cast,
    Const,
    Expr,
    Op,
    Raising,
    Select,
    cast,
    const,
    negation,
    op,
    operands,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.schedule.data.online.cascade import Cascade
from polyopt.schedule.data.online.definitions import Fold, Folded, neutral
from polyopt.schedule.data.online.points import Points, settled, tidied

EXPONENTIALS = ("exp", "exp2")


@dataclass(frozen=True)
class Factor:
    value: Expr
    is_divisor: bool = False
    tests: int = field(default=0, compare=False)  # how many of its product's conditions stand before it


@dataclass
class Product:
    """The item is the product of all the factors where the `conditions` hold.

    Elsewhere a zero stands for the factors that are behind them. It multiplies the rest, which may be NaN.
    """

    weights: list[Op] = field(default_factory=list)
    shared: list[Factor] = field(default_factory=list)
    free: list[Factor] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)


def multiplied(factors: Sequence[Factor], dtype: DType, start: Expr | None = None) -> Expr:
    def step(product: Expr, factor: Factor) -> Expr:
        return tidied(op("div" if factor.is_divisor else "mul", product, cast(factor.value, dtype)))

    return reduce(step, factors, start or const(1, dtype))


def in_range(shared: Sequence[Factor], total: Expr) -> Iterator[Expr]:
    """Tests that a sum has lost nothing to the range of its type by leaving these factors for last."""
    dtype = total.dtype
    tiny, largest = dtype.smallest_normal, const(dtype.largest, dtype)
    for factor in shared:
        size = apply("abs", cast(factor.value, dtype))
        yield op("le", size, largest)
        if factor.is_divisor or factor.value.dtype.itemsize > dtype.itemsize:
            yield op("ge", size, const(tiny, dtype))
    if shared:  # terms that have underflowed do not matter to a sum that is far above them, or stays small
        room = 2.0 ** (dtype.bits * 3 // 4)
        is_far_above = op("ge", apply("abs", total), const(tiny * room, dtype))
        yield op("or", is_far_above, op("le", apply("abs", multiplied(shared, dtype)), const(room, dtype)))


def untested(expr: Expr) -> Expr:
    """Where a float operation would raise, it gives a value that is not finite."""
    return rewrite(
        expr, lambda node: node.plain if isinstance(node, Raising) and node.dtype.is_float else node
    )


def factorised(cascade: Cascade, fold: Fold, item: Expr) -> Product:
    """`item` is that of a sum, perhaps with some of its choices settled."""
    product = Product()

    def is_shared(node: Expr) -> bool:
        return cascade.item not in node.variables

    def visit(node: Expr, is_divisor: bool, tests: int) -> None:
        waits = bool(cascade.members_in(node))
        plain = node.plain if isinstance(node, Raising) and waits else node
        match plain:
            case _ if waits and is_shared(node):
                product.shared.append(Factor(untested(node), is_divisor))
            case Op("mul" | "div" as name, (left, right)) if not is_divisor and not is_shared(node):
                visit(left, False, tests)
                visit(right, name == "div", tests)
            case Op("neg", (inner,)) if waits:
                product.free.append(Factor(const(-1, node.dtype), False, tests))
                visit(inner, is_divisor, tests)
            case Cast(inner) if waits and inner.dtype.is_float:
                visit(inner, is_divisor, tests)
            case Select(test, then, otherwise) if (
                not is_divisor
                and not cascade.members_in(test)
                and (_is_zero(then) or _is_zero(otherwise))
                and test.variables.isdisjoint(fold.columns)
            ):
                conditions = operands(test, "and") if _is_zero(otherwise) else [negation(test)]
                product.conditions += conditions
                visit(then if _is_zero(otherwise) else otherwise, False, tests + len(conditions))
            case Op(name, (exponent,)) if name in EXPONENTIALS and waits and not is_divisor:
                if isinstance(exponent, Cast) and exponent.value.dtype is DType.FLOAT32:
                    exponent = exponent.value  # Python's exp widens what has been rounded already
                terms = list(_terms(exponent, False, lambda part: _has_sum(cascade, part)))
                late = [term for term in terms if _has_sum(cascade, term[0])]
                if late:
                    visit(op(name, _added(late)), False, tests)
                weight = op(name, _added([term for term in terms if term not in late]))
                assert isinstance(weight, Op)
                product.weights.append(weight) if cascade.members_in(weight) else visit(weight, False, tests)
            case _ if waits:
                raise ScheduleError(_NO_FORM.format(fold.name))
            case _:
                product.free.append(Factor(node, is_divisor, tests))

    if any(_has_sum(cascade, term) and not is_shared(term) for term in _exponents(cascade, item)):
        raise ScheduleError(_NO_FORM.format(fold.name))
    visit(item, False, 0)
    return product


_NO_FORM = "the item of {} depends on a result of its row otherwise than by exp(x - m) or a factor"


def _exponents(cascade: Cascade, item: Expr) -> Iterator[Expr]:
    """The terms of the exponents that vary from item to item."""
    for node in walk(item):
        if isinstance(node, Op | Raising) and node.name in EXPONENTIALS and cascade.item in node.variables:
            exponent = node.args[0].value if isinstance(node.args[0], Cast) else node.args[0]
            yield from (term for term, _ in _terms(exponent, False, lambda part: _has_sum(cascade, part)))


def _is_zero(node: Expr) -> bool:
    return isinstance(node, Const) and node.value == 0


def _has_sum(cascade: Cascade, expr: Expr) -> bool:
    return any(cascade.members[node.statement].kind == "add" for node in cascade.members_in(expr))


def _terms(expr: Expr, is_negated: bool, is_opened: Callable[[Expr], bool]) -> Iterator[tuple[Expr, bool]]:
    if isinstance(expr, Op) and expr.name in ("add", "sub") and is_opened(expr):
        yield from _terms(expr.args[0], is_negated, is_opened)
        yield from _terms(expr.args[1], is_negated != (expr.name == "sub"), is_opened)
    else:
        yield expr, is_negated


def _added(terms: Sequence[tuple[Expr, bool]]) -> Expr:
    (first, is_negated), *others = terms
    return reduce(lambda s, t: op("sub" if t[1] else "add", s, t[0]), others, -first if is_negated else first)


def shift(cascade: Cascade, exponent: Expr, rises: Mapping[Folded, Expr]) -> Expr:
    """How much an exponent that `require_bounded` has accepted grows, if the extrema rise by so much."""
    match exponent:
        case Folded():
            return rises[exponent]
        case Op("add" | "sub" as name, (left, right)) if not cascade.members_in(left):
            inner = shift(cascade, right, rises)
            return -inner if name == "sub" else inner
        case Op("add" | "sub", (left, right)) if not cascade.members_in(right):
            return shift(cascade, left, rises)
    parts = (shift(cascade, each, rises) if cascade.members_in(each) else each for each in exponent.children)
    return exponent.with_children(tuple(parts))


def require_bounded(cascade: Cascade, fold: Fold, product: Product, live: Mapping[str, Points]) -> None:
    """Each exponent must be a multiple of x - m, for an x that the extremum m takes in.

    Then, if the multiple has the right sign, no weight is above 1, and none is below its final value.
    """
    points = live[fold.name]

    def is_multiple(node: Expr, inner: Callable[[Expr], bool]) -> bool:
        """Whether it is a part that passes the test, times factors that are the same for the whole row."""
        match node:
            case Op("neg", (part,)) | Cast(part) if part.dtype.is_float:
                return is_multiple(part, inner)
            case Op("mul" | "div" as name, (left, right)):
                sides = [(left, right), (right, left)][: 1 + (name == "mul")]
                return any(is_constant(factor) and is_multiple(part, inner) for part, factor in sides)
        return inner(node)

    def is_constant(node: Expr) -> bool:
        return not cascade.members_in(node) and node.variables.isdisjoint((cascade.item, *fold.columns))

    def is_gap(node: Expr) -> bool:
        if not (isinstance(node, Op) and node.name == "sub") or len(found := cascade.members_in(node)) != 1:
            return False
        extremum = cascade.members[found[0].statement]
        x, m = node.args if cascade.members_in(node.args[1]) else node.args[::-1]
        item = settled(extremum.item, points)
        while isinstance(item, Select) and item.otherwise == neutral(extremum.kind, item.dtype):
            if _uncast(replace_nodes(m, {found[0]: item})) == _uncast(x) or not set(
                operands(item.condition, "and")
            ) <= set(product.conditions):
                break
            item = item.then
        is_same = _uncast(replace_nodes(m, {found[0]: item})) == _uncast(x)
        return (
            is_same
            and is_multiple(m, lambda part: part == found[0])
            and points.is_subset(live[extremum.name])
        )

    for weight in product.weights:
        if not is_multiple(weight.args[0], is_gap):
            raise ScheduleError(f"the exponent in {fold.name} is no multiple of an item less its extremum")


def _uncast(expr: Expr) -> Expr:
    while isinstance(expr, Cast) and expr.dtype.is_float and expr.value.dtype.is_float:
        expr = expr.value
    return expr
