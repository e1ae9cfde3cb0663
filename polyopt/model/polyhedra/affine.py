"""The bridge between expressions and isl. Every isl object lives in islpy's default context."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce

import islpy as isl

from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    any_of,
    const,
    op,
    select,
)
from polyopt.model.linear import compare_with_zero, constant_value, linear, simplify

PARAM, IN, OUT, SET = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set

_KEYWORDS = frozenset(
    {"exists", "and", "or", "implies", "not", "infty", "infinity", "nan", "min", "max", "rat", "true"}
    | {"false", "ceild", "floord", "mod", "ceil", "floor"}
)
_ESCAPE = "_x_"
_FEW_SIZES = 24


@lru_cache(maxsize=1 << 12)
def isl_name(name: str) -> str:
    """A spelling of a user's name that isl can parse. `user_name` undoes it."""
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not name.startswith(_ESCAPE)
    return name if is_plain and name.lower() not in _KEYWORDS else _ESCAPE + name.encode().hex()


def user_name(name: str) -> str:
    return bytes.fromhex(name.removeprefix(_ESCAPE)).decode() if name.startswith(_ESCAPE) else name


def user_text(isl_object: object) -> str:
    """An isl object in isl's notation, with the user's own names."""
    return re.sub(rf"\b{_ESCAPE}[0-9a-f]+", lambda found: user_name(found[0]), str(isl_object))


def size_names(isl_object: isl.Set | isl.Map | isl.PwAff) -> list[str]:
    space = isl_object.get_space()
    return [user_name(space.get_dim_name(PARAM, n)) for n in range(space.dim(PARAM))]


def about_sizes_of(subject: isl.Map | isl.Set | isl.Schedule, context: isl.Set) -> isl.Set:
    """What the context says of the sizes that the subject has. Any others would only slow isl down."""
    space = (subject.get_domain() if isinstance(subject, isl.Schedule) else subject).get_space()
    aligned = context.align_params(space)
    return aligned.project_out(PARAM, space.dim(PARAM), aligned.dim(PARAM) - space.dim(PARAM))


def context_for(subject: isl.Map | isl.Set | isl.Schedule, context: isl.Set) -> isl.Set:
    """The context, cut down if it has many sizes. The whole gives equal sizes one name in all loops."""
    return about_sizes_of(subject, context) if context.dim(PARAM) > _FEW_SIZES else context


def most_divisions(points: isl.Set) -> int:
    """In any one piece."""
    return max((piece.dim(isl.dim_type.div) for piece in points.get_basic_sets()), default=0)


class Scope:
    """A named tuple of loop variables, such as `S0[i, j]`. Any other variable is taken for a size."""

    def __init__(self, name: str = "", iterators: Sequence[str] = ()) -> None:
        self.iterators = tuple(iterators)
        self._tuple = f"{isl_name(name) if name else ''}[{', '.join(map(isl_name, iterators))}]"

    def universe(self) -> isl.Set:
        return isl.Set(f"{{ {self._tuple} }}")

    def value(self, expr: Expr) -> isl.PwAff | None:
        """`expr` as a piecewise quasi-affine function on the tuple, or None if it is not one."""
        return _value(self._tuple, self.iterators, expr) if expr.dtype is INDEX else None

    def where(self, condition: Expr) -> isl.Set | None:
        """The points at which `condition` holds, or None if it is not affine."""
        return _where(self._tuple, self.iterators, condition)


def size_set(condition: Expr) -> isl.Set | None:
    """An affine condition on sizes as a parameter set."""
    points = Scope().where(condition)
    return None if points is None else points.params()


@lru_cache(maxsize=1 << 12)
def _value(space: str, iterators: tuple[str, ...], expr: Expr) -> isl.PwAff | None:
    match expr:
        case Const(number):
            return isl.PwAff(f"{{ {space} -> [({number})] }}")
        case Var(name):
            sizes = "" if name in iterators else isl_name(name)
            return isl.PwAff(f"[{sizes}] -> {{ {space} -> [({isl_name(name)})] }}")
        case Select(condition, then, otherwise):
            chosen = _where(space, iterators, condition)
            sides = [_value(space, iterators, side) for side in (then, otherwise)]
            if chosen is None or sides[0] is None or sides[1] is None:
                return None
            return sides[0].intersect_domain(chosen).union_add(sides[1].subtract_domain(chosen))
        case Op(name, args):
            values = [_value(space, iterators, arg) for arg in args]
            return None if any(value is None for value in values) else _apply(name, args, values)
    return None


def _apply(name: str, args: tuple[Expr, ...], values: list[isl.PwAff]) -> isl.PwAff | None:
    left, right = values[0], values[-1]
    divisor = constant_value(args[-1])
    match name:
        case "add" | "sub" | "min" | "max" | "minimum" | "maximum":
            return getattr(left, name[:3])(right)
        case "neg":
            return left.neg()
        case "abs":
            return left.max(left.neg())
        case "mul" if left.is_cst() or right.is_cst():
            return left.mul(right)
        case "floordiv" if divisor:
            return left.div(right).floor()
        case "mod" if divisor:
            return left.sub(left.div(right).floor().mul(right))
        case "truncdiv" if divisor and divisor > 0:
            return left.tdiv_q(right)
        case "truncmod" if divisor and divisor > 0:
            return left.tdiv_r(right)
        case "shl" if divisor is not None and 0 <= divisor < 32:
            return left.scale_val(isl.Val(str(1 << divisor)))
        case "shr" if divisor is not None and 0 <= divisor < 32:
            return left.scale_down_val(isl.Val(str(1 << divisor))).floor()
    return None


@lru_cache(maxsize=1 << 12)
def _where(space: str, iterators: tuple[str, ...], condition: Expr) -> isl.Set | None:
    match condition:
        case Const(holds):
            return isl.Set(f"{{ {space} : {'true' if holds else 'false'} }}")
        case Op(name, (left, right)) if name in COMPARISONS and left.dtype is INDEX:
            gap = linear(left) - linear(right)
            if abs(gap.constant) > 2**62 and len(gap.terms) > 1 and condition.variables & set(iterators):
                return None  # as a loop's bound, such as `i < 2**63 - n`, it could overflow
            first, second = _value(space, iterators, left), _value(space, iterators, right)
            return None if first is None or second is None else getattr(first, f"{name}_set")(second)
        case Op("and" | "or" | "invert") | Select() if condition.dtype is BOOL:
            parts: list[isl.Set] = [_where(space, iterators, child) for child in condition.children]
            if any(part is None for part in parts):
                return None
            if not isinstance(condition, Op):
                return parts[0].intersect(parts[1]).union(parts[2].subtract(parts[0])).coalesce()
            if condition.name == "invert":
                return parts[0].complement()
            return (parts[0].intersect if condition.name == "and" else parts[0].union)(parts[1]).coalesce()
    return None


def tuple_map(domain: isl.Set, values: Iterable[isl.PwAff], name: str = "") -> isl.Map:
    """The map from each point of `domain` to `name[values]`."""
    parts = list(values)
    if parts and all(part.isa_aff() for part in parts):  # isl simplifies each product of maps, which is slow
        function = reduce(isl.MultiAff.flat_range_product, (isl.MultiAff.from_aff(p.as_aff()) for p in parts))
        result = isl.Map.from_multi_aff(function.align_params(domain.get_space())).intersect_domain(domain)
    else:
        result = reduce(
            isl.Map.flat_range_product, map(isl.Map.from_pw_aff, parts), isl.Map.from_domain(domain)
        )
    return result.set_tuple_name(OUT, isl_name(name)) if name else result


def order_map(first: isl.PwAff, second: isl.PwAff, sign: int) -> isl.Map:
    """The pairs of points at which `second - first` has this sign."""
    if first.dim(PARAM) or second.dim(PARAM) or not (first.has_tuple_id(IN) and second.has_tuple_id(IN)):
        return (first.gt_map, first.eq_map, first.lt_map)[sign + 1](second)
    # Most statements have the same few positions, under other names.
    pairs = _unnamed_order_map(_Unnamed.of(first), _Unnamed.of(second), sign)
    return pairs.set_tuple_id(IN, first.get_tuple_id(IN)).set_tuple_id(OUT, second.get_tuple_id(IN))


@dataclass(frozen=True)
class _Unnamed:
    """A function of an unnamed tuple. It compares as its text does."""

    text: str
    value: isl.PwAff = field(compare=False)

    @staticmethod
    def of(named: isl.PwAff) -> _Unnamed:
        value = named.reset_tuple_id(IN)
        return _Unnamed(str(value), value)


@lru_cache(maxsize=1 << 10)
def _unnamed_order_map(first: _Unnamed, second: _Unnamed, sign: int) -> isl.Map:
    return (first.value.gt_map, first.value.eq_map, first.value.lt_map)[sign + 1](second.value)


_AST_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "min", "max", "eq", "le", "lt", "ge", "gt")},
    **dict.fromkeys(("div", "fdiv_q", "pdiv_q"), "floordiv"),
    **dict.fromkeys(("pdiv_r", "zdiv_r"), "mod"),
    **dict.fromkeys(("and_", "and_then"), "and"),
    **dict.fromkeys(("or_", "or_else"), "or"),
}


def from_ast(node: isl.AstExpr, lookup: Callable[[str], Expr]) -> Expr:
    """An expression of isl's AST as one of ours. `lookup` gives the meaning of each identifier."""
    kind = node.get_type()
    if kind == isl.ast_expr_type.int:
        return const(node.get_val().to_python())
    if kind == isl.ast_expr_type.id:
        return lookup(node.get_id().get_name())
    name = node.get_op_type().name
    args = [from_ast(node.get_op_arg(n), lookup) for n in range(node.get_op_n_arg())]
    if name == "minus":
        return -args[0]
    if name in ("cond", "select"):
        return select(as_condition(args[0]), args[1], args[2])
    if _AST_OPERATORS[name] in ("and", "or"):
        args = [as_condition(arg) for arg in args]
    return reduce(lambda left, right: op(_AST_OPERATORS[name], left, right), args)


def as_condition(expr: Expr) -> Expr:
    """isl writes true and false as 1 and 0."""
    return const(expr.value, BOOL) if isinstance(expr, Const) else expr


def _aff_expr(aff: isl.Aff, iterators: Sequence[Expr]) -> Expr:
    """floor(aff), which is aff itself where that is an integer."""
    denominator = aff.get_denominator_val()
    scaled = aff.scale_val(denominator)
    total: Expr = const(scaled.get_constant_val().to_python())
    for kind in IN, isl.dim_type.div, PARAM:
        for n in range(aff.dim(kind)):
            coefficient = scaled.get_coefficient_val(kind, n).to_python()
            if not coefficient:
                continue
            if kind == IN:
                total += iterators[n] * coefficient
            elif kind == PARAM:
                total += Var(user_name(aff.get_dim_name(PARAM, n))) * coefficient
            else:
                total += _aff_expr(scaled.get_div(n), iterators) * coefficient
    return simplify(total // denominator.to_python())


def value_expr(value: isl.PwAff, iterators: Sequence[Expr] = ()) -> Expr:
    """A function as an expression of `iterators`. Outside the function's domain it may give anything."""
    pieces = value.coalesce().get_pieces()
    if not pieces:
        return const(0)
    result = _aff_expr(pieces[-1][1], iterators)
    for where, aff in reversed(pieces[:-1]):
        condition = set_expr(where.gist(value.domain()), iterators)
        result = select(condition, _aff_expr(aff, iterators), result)
    return result


def set_expr(points: isl.Set, iterators: Sequence[Expr] = ()) -> Expr:
    """The condition that `iterators` are a point of the set, or that the sizes are in a parameter set."""
    if points.is_params():
        points = isl.Set.from_params(points)
    alternatives = [
        all_of(*(_constraint_expr(constraint, iterators) for constraint in piece.get_constraints()))
        for piece in points.compute_divs().coalesce().compute_divs().get_basic_sets()
    ]
    return any_of(FALSE, *alternatives)


def _constraint_expr(constraint: isl.Constraint, iterators: Sequence[Expr]) -> Expr:
    value = _aff_expr(constraint.get_aff(), iterators)
    return compare_with_zero("eq" if constraint.is_equality() else "ge", value)


def fix_sizes(isl_object: isl.Set | isl.Map, sizes: Mapping[str, int]) -> isl.Set | isl.Map:
    """The set or map at these sizes, which are no longer its parameters."""
    for name, value in sizes.items():
        position = isl_object.find_dim_by_name(PARAM, isl_name(name))
        if position >= 0:
            isl_object = isl_object.fix_val(PARAM, position, isl.Val(str(value)))
            isl_object = isl_object.project_out(PARAM, position, 1)
    return isl_object
