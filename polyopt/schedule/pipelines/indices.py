"""Index arithmetic along one axis of a picture: shifts, scales, clamps, reflections and the tests of borders.

Every question is about one variable, so isl answers it quickly, however many borders a statement has.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce
from typing import NamedTuple

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    const,
    op,
    replace_nodes,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, constant_value, evaluate, interval, linear, simplify
from polyopt.model.polyhedra.affine import OUT, SET, Scope, size_set, value_expr

LARGEST_CONSTANT = 2**20  # with larger ones, arithmetic on loop variables may be a hash that wraps round
FARTHEST_REACH = 128  # of a stencil
SHORT_INDEX = 24  # nodes. A clamp has fewer, and a reflection more.
LARGE_SIZE = 3 * 2**16
INSIDE = 32  # an index that is past the border of a large picture
SHORTEST_RING = (
    64  # a remainder by a smaller constant is a pattern that repeats, not a border that wraps round
)

Assumption = Callable[[Expr], bool]  # whether an index may be taken not to be negative


class Unsupported(ScheduleError):
    """The statements are no pipeline, for this reason."""

    culprit: object = None  # the nest that is at fault, if it is one


class Span(NamedTuple):
    """From `low` to `high`, inclusive."""

    low: Expr
    high: Expr

    def contains(self, index: Expr) -> Expr:
        return all_of(op("ge", index, self.low), op("le", index, self.high))


@lru_cache(maxsize=1 << 15)
def is_index(expr: Expr) -> bool:
    """Whether it is piecewise quasi-affine, but for remainders by sizes. It is defined everywhere."""
    if expr.dtype not in (INDEX, BOOL) or not all(map(is_index, expr.children)):
        return False
    if type(expr) is not Op:
        return isinstance(expr, Var | Select) or (
            isinstance(expr, Const) and abs(expr.value) <= LARGEST_CONSTANT
        )
    if expr.args[0].dtype is BOOL:
        return expr.name in ("and", "or", "invert")
    if expr.name == "mul":
        form = linear(expr)
        return expr not in form.terms and all(abs(c) <= LARGEST_CONSTANT for c in form.terms.values())
    if expr.name in ("floordiv", "mod"):
        is_constant = constant_value(expr.args[1]) is not None
        return (is_constant or expr.name == "mod") and interval(expr.args[1], {})[0] > 0
    return expr.name in ("add", "sub", "neg", "min", "max", "abs") or expr.name in COMPARISONS


def is_linear(index: Expr, variable: str) -> bool:
    return all(isinstance(atom, Var) or variable not in atom.variables for atom in linear(index).terms)


def is_straight(index: Expr, variable: str) -> bool:
    """Whether it has no clamp, wrap or choice along the variable. It may have quotients."""
    atoms = (atom for atom in linear(index).terms if variable in atom.variables and not isinstance(atom, Var))
    return all(isinstance(a, Op) and a.name == "floordiv" and is_straight(a.args[0], variable) for a in atoms)


def with_indices(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """`change` is given each largest piece of index arithmetic. Choices that it decides are folded."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node.variables and node not in done:
            if is_index(node):
                done[node] = change(node)
            elif type(node) is Select and isinstance(condition := visit(node.condition), Const):
                done[node] = visit(node.then if condition.value else node.otherwise)
            else:
                children = tuple(map(visit, node.children))
                done[node] = node if children == node.children else node.with_children(children)
        return done.get(node, node)

    return visit(expr)


def at(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """The expression with other indices in place of some variables."""
    return with_indices(expr, lambda index: _substituted(index, tuple(values.items())))


@lru_cache(maxsize=1 << 14)
def _substituted(index: Expr, values: tuple[tuple[str, Expr], ...]) -> Expr:
    return simplify(substitute(index, dict(values)))


def indices_in(expr: Expr) -> Iterator[Expr]:
    """Each largest piece of index arithmetic that has a variable, from left to right."""
    seen: set[Expr] = set()
    stack = [expr]
    while stack:
        node = stack.pop()
        if node.variables and node not in seen:
            seen.add(node)
            if is_index(node):
                yield node
            else:
                stack += reversed(node.children)


def decided(expr: Expr, variable: str, assume: Assumption) -> Expr:
    """The expression without the tests, clamps and wraps along `variable` that the assumptions decide."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if variable not in node.variables:
            return node
        if node not in done:
            if isinstance(node, Select) and isinstance(condition := visit(node.condition), Const):
                done[node] = visit(node.then if condition.value else node.otherwise)
            else:
                done[node] = simplify(_decided(node.with_children(tuple(map(visit, node.children))), assume))
        return done[node]

    return with_indices(expr, visit)


def _decided(node: Expr, assume: Assumption) -> Expr:
    if not isinstance(node, Op) or node.args[0].dtype is not INDEX:
        return node
    left, right = node.args[0], node.args[-1]
    match node.name:
        case "min" | "max" | "abs":
            low, high = (left, -left) if node.name == "abs" else (left, right)
            for smaller, larger in (low, high), (high, low):
                if assume(larger - smaller):
                    return smaller if node.name == "min" else larger
        case "mod" if (constant_value(right) or SHORTEST_RING) >= SHORTEST_RING:
            return left if assume(left) and assume(right - left - 1) else node
        case "eq" | "ne":
            if assume(left - right - 1) or assume(right - left - 1):
                return const(node.name == "ne", BOOL)
        case "lt" | "le" | "gt" | "ge":
            slack = (left - right if node.name[0] == "g" else right - left) - int(node.name[1] == "t")
            return TRUE if assume(slack) else FALSE if assume(-slack - 1) else node
    return node


def in_large_picture(expr: Expr, values: Mapping[str, int] | None = None) -> int:
    return evaluate(expr, dict.fromkeys(expr.variables, LARGE_SIZE) | dict(values or {}))


def in_interior(expr: Expr, variable: str, span: Span, sizes: Container[str]) -> tuple[Expr, list[Expr]]:
    """The expression as it is away from the ends of the span, and the indices that are not negative there."""
    low, high = map(in_large_picture, span)
    sample = {variable: low + min(INSIDE, (high - low) // 2)}
    conditions: list[Expr] = []

    def assume(index: Expr) -> bool:
        index = simplify(index)
        if not is_linear(index, variable) or not all(v == variable or v in sizes for v in index.variables):
            return False
        if variable not in index.variables or in_large_picture(index, sample) < 0:
            return False
        # A cut in the middle is no border. With other sizes than the span's, nothing says where it is.
        is_known = index.variables - {variable} <= span.low.variables | span.high.variables
        least = min(in_large_picture(index, {variable: end}) for end in (low, high))
        if is_known and least < -FARTHEST_REACH * abs(linear(index).terms[Var(variable)]):
            return False
        conditions.append(index)
        return True

    return decided(expr, variable, assume), conditions


@lru_cache(maxsize=1 << 12)
def slope(index: Expr, variable: str) -> Fraction:
    """How fast it grows, away from the borders."""
    first, second = (in_large_picture(index, {variable: INSIDE + n}) for n in (0, 24))
    return Fraction(second - first, 24)


def common_part(indices: Sequence[Expr], variable: str, may_bend: bool = True) -> tuple[Expr, list[Expr]]:
    """An index `u`, and each of the indices as a function of that, for which `variable` then stands.

    Shifting or scaling them all alike changes only `u`. So does any function, if `u` `may_bend`.

        clamp(x - 1), clamp(x + 1)   ->   u = x - 1:     clamp(u), clamp(u + 2)
        x // 2 + 1, x // 2           ->   u = x // 2 + 1:    u, u - 1
    """
    shared = _shared_chain([_chain(index, variable) for index in indices])
    atom = next(each for each in shared if may_bend or is_straight(each, variable))
    forms = [form for index in indices for form in _forms_with(index, atom)]
    scale = math.gcd(*(form.terms[atom] for form in forms))
    shift = forms[0].constant // (forms[0].terms[atom] // scale)

    def rewritten(node: Expr) -> Expr:
        if variable not in node.variables:
            return node
        if node.dtype is BOOL:
            return node.with_children(tuple(map(rewritten, node.children)))
        total = Linear({}, linear(node).constant)
        for term, factor in linear(node).terms.items():
            if term == atom:
                total += Linear({Var(variable): 1}, -shift) * (factor // scale)
            else:
                total += Linear({term.with_children(tuple(map(rewritten, term.children))): factor})
        return total.expr()

    return Linear({atom: scale}, shift).expr(), list(map(rewritten, indices))


@lru_cache(maxsize=1 << 12)
def _chain(index: Expr, variable: str) -> tuple[Expr, ...]:
    """The terms that hold every use of the variable, from the largest to the variable itself."""
    if isinstance(index, Var):
        return (index,)
    is_atom = index.dtype is BOOL or index in linear(index).terms
    parts = index.children if is_atom else linear(index).terms
    chains = [_chain(part, variable) for part in parts if variable in part.variables]
    return (index,) * (is_atom and index.dtype is INDEX) + _shared_chain(chains)


def _shared_chain(chains: Sequence[tuple[Expr, ...]]) -> tuple[Expr, ...]:
    return tuple(atom for atom in chains[0] if all(atom in other for other in chains[1:]))


def _forms_with(index: Expr, atom: Expr) -> Iterator[Linear]:
    if index.dtype is INDEX and atom in linear(index).terms:
        yield linear(index)
    for term in (index,) if index.dtype is BOOL else linear(index).terms:
        for child in term.children if term != atom else ():
            yield from _forms_with(child, atom)


class Sizes:
    """What is known of the sizes, and the values that an index then takes over a span."""

    def __init__(self, names: Iterable[str], context: isl.Set) -> None:
        self.names, self.context = frozenset(names), context
        self.holds = lru_cache(maxsize=None)(self._holds)
        self.graph = lru_cache(maxsize=None)(self._graph)
        self.image = lru_cache(maxsize=None)(self._image)
        self.deviation = lru_cache(maxsize=None)(self._deviation)

    def _holds(self, condition: Expr) -> bool:
        if isinstance(condition := simplify(condition), Const):
            return bool(condition.value)
        sizes = size_set(condition)
        return sizes is not None and bool(self.context.is_subset(sizes))

    def _graph(self, index: Expr, variable: str, span: Span) -> isl.Map:
        return index_graph(index, [variable], self.points(variable, span))

    def points(self, variable: str, span: Span) -> isl.Set:
        return where([variable], span.contains(Var(variable))).intersect_params(self.context)

    def _image(self, index: Expr, variable: str, span: Span) -> isl.Set:
        return self.graph(index, variable, span).range().coalesce()

    def is_never_negative(self, index: Expr, variable: str, span: Span) -> bool:
        if is_linear(index, variable):
            end = span.low if linear(index).terms.get(Var(variable), 0) > 0 else span.high
            return self.holds(op("ge", simplify(substitute(index, {variable: end})), ZERO))
        return bool(self.image(index, variable, span).upper_bound_val(SET, 0, isl.Val(-1)).is_empty())

    def decided(self, expr: Expr, variable: str, span: Span) -> Expr:
        """The expression without the choices along the variable that are the same all over the span."""

        def assume(index: Expr) -> bool:
            is_alone = index.variables - self.names <= {variable}
            return is_alone and self.is_never_negative(simplify(index), variable, span)

        return decided(expr, variable, assume)

    def _deviation(self, index: Expr, variable: str, span: Span, rate: Fraction) -> tuple[Fraction, ...]:
        """The least and the greatest of `index - rate * variable`, or nothing if they are far from zero."""
        form = linear(index)
        if form.terms == {Var(variable): rate}:
            ends = [Fraction(form.constant)] * 2
        else:
            gap = isl.Map(f"{{ [[v] -> [i]] -> [{rate.denominator}i - {rate.numerator}v] }}")
            gaps = self.graph(index, variable, span).wrap().apply(gap)
            values = gaps.dim_min_val(0), gaps.dim_max_val(0)
            ends = [Fraction(value.to_python(), rate.denominator) for value in values if value.is_int()]
        return tuple(ends) if len(ends) == 2 and max(map(abs, ends)) <= FARTHEST_REACH else ()

    def hull(self, reads: Iterable[tuple[Expr, str, Span]]) -> Span | None:
        """A span with one formula for all sizes, which holds every value of some indices over their spans."""
        reads = list(dict.fromkeys(reads))
        if all(is_linear(index, variable) for index, variable, _ in reads):
            ends = [_ends(*read) for read in reads]
            low, high = _extreme([e.low for e in ends], min), _extreme([e.high for e in ends], max)
            if low is not None and high is not None:
                return Span(low, high)
        return hull_of(reduce(isl.Set.union, (self.image(*read) for read in reads)).coalesce())


def _ends(index: Expr, variable: str, span: Span) -> Span:
    ends = [simplify(substitute(index, {variable: end})) for end in span]
    return Span(*ends[:: -1 if linear(index).terms.get(Var(variable), 0) < 0 else 1])


def _extreme(bounds: list[Expr], choose: Callable[..., Expr]) -> Expr | None:
    forms = [linear(bound) for bound in bounds]
    is_parallel = all(form.terms == forms[0].terms for form in forms)
    return choose(bounds, key=lambda bound: linear(bound).constant) if is_parallel else None


def where(variables: Sequence[str], condition: Expr) -> isl.Set:
    if (points := Scope("", variables).where(condition)) is None:
        raise Unsupported("a bound or a subscript is not affine")
    return points


def along(points: isl.Set, axis: int) -> isl.Set:
    return points.project_out(SET, axis + 1, points.dim(SET) - axis - 1).project_out(SET, 0, axis)


def hull_of(values: isl.Set) -> Span | None:
    """An end that has several formulas takes the one that needs the least added to it to serve throughout."""
    values = values.reset_tuple_id()
    ends = []
    for sign, end in (-1, values.dim_min(0)), (1, values.dim_max(0)):
        options = []
        for _, piece in end.get_pieces():
            bound = value_expr(isl.PwAff.from_aff(piece))
            beyond = values.apply(isl.Map.from_pw_aff(Scope("", ("$v",)).value(Var("$v") - bound)))
            excess = beyond.dim_max_val(0) if sign > 0 else beyond.dim_min_val(0)
            if excess.is_int():
                options.append(simplify(bound + excess.to_python()))
        if not options:
            return None
        ends.append((min if sign > 0 else max)(options, key=in_large_picture))
    return Span(*ends)


def index_graph(index: Expr, variables: Sequence[str], points: isl.Set) -> isl.Map:
    """The map from points to the values of an index.

    A remainder by a size is exact within one period of zero. Farther out, it may be anything below the size.
    """
    remainders: dict[Expr, Expr] = {}
    facts = []
    for node in reversed(list(walk(index))):
        if isinstance(node, Op) and node.name == "mod" and constant_value(node.args[1]) is None:
            remainders[node] = Var(f"$remainder{len(remainders)}")
    for node, rest in remainders.items():
        value, size = (replace_nodes(child, remainders) for child in node.children)
        near = select(op("lt", value, ZERO), value + size, select(op("lt", value, size), value, value - size))
        is_near = all_of(op("ge", value, -size), op("lt", value, size * 2))
        facts.append(select(is_near, op("eq", rest, near), Span(ZERO, size - 1).contains(rest)))
    names = *variables, *(min(rest.variables) for rest in remainders.values())
    if (function := Scope("", names).value(replace_nodes(index, remainders))) is None:
        raise Unsupported("a subscript is not affine")
    inside = points.reset_tuple_id().add_dims(SET, len(remainders)).intersect(where(names, all_of(*facts)))
    graph = isl.Map.from_pw_aff(function).intersect_domain(inside)
    return graph.project_out(isl.dim_type.in_, len(variables), len(remainders)).reset_tuple_id(OUT).coalesce()
