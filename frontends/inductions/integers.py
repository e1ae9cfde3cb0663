"""Integers of any width as int64 expressions: congruent ones for closed forms, equal ones for subscripts."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import islpy as isl

from polyopt.frontends.blocks import Region
from polyopt.frontends.builder import Builder
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    ZERO,
    Cast,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    cast,
    const,
    loads,
    negation,
    op,
    operands,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import Linear, linear
from polyopt.model.polyhedra.affine import value_expr

RING = ("add", "sub", "mul", "neg")
_EXACT = ("floordiv", "mod", "truncdiv", "truncmod", "shr", "min", "max", "abs")  # given exact operands
_LARGEST_COEFFICIENT, _LARGEST_CONSTANT = 2**31, 2**62  # isl takes affine arithmetic for exact


@dataclass(frozen=True)
class Arithmetic:
    """What a language says of overflow."""

    # Makes int64 arithmetic that is tested as the language's own is. A subclass of `Op` is such an operator.
    tested: Callable[[Expr], Expr] = lambda expr: expr
    # Whether int32 is taken not to overflow in subscripts and conditions, and the sizes of that type.
    trusts_int32: bool = False
    int32_sizes: Collection[str] = ()


def congruent(expr: Expr, bits: int) -> Expr:
    """An int64 whose low `bits` are the integer's. It has no more of them than its own type."""
    return _reduced(linear(_ring(expr, bits)), bits).expr()


def _ring(expr: Expr, bits: int) -> Expr:
    match expr:
        case Const(value):
            return const(value)
        case Op(name, args) if name in RING:
            return op(name, *(_ring(arg, bits) for arg in args))
        case Op("shl", (value, Const(count))) if 0 <= count < bits:
            return _ring(value, bits) * const(1 << count)
        case Cast(value) if type(expr) is Cast and value.dtype.is_integer and value.dtype.bits >= bits:
            return _ring(value, bits)
        case Select(condition, then, otherwise):
            return chosen(condition, _ring(then, bits), _ring(otherwise, bits))
    return cast(expr, INDEX)


def chosen(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A choice, with the terms that both sides have outside it."""
    one, other = linear(then), linear(otherwise)
    shared = Linear({atom: c for atom, c in one.terms.items() if other.terms.get(atom) == c})
    if one == other:
        return then
    return shared.expr() + select(condition, (one - shared).expr(), (other - shared).expr())


def _reduced(form: Linear, bits: int) -> Linear:
    def nearest(number: int) -> int:
        half = 1 << (bits - 1)
        return int((number + half) % (2 * half) - half)

    return Linear({atom: nearest(c) for atom, c in form.terms.items() if nearest(c)}, nearest(form.constant))


def in_type(expr: Expr, dtype: DType) -> Expr:
    """An int64 as another type, with its sums and products done in that."""
    match expr:
        case Op(name, args) if name in RING and dtype is not INDEX:
            return op(name, *(in_type(arg, dtype) for arg in args))
        case Cast(value) if value.dtype is dtype:
            return value
    return cast(expr, dtype)


def is_modest(expr: Expr) -> bool:
    """Whether its constants are too small to make it overflow at plausible sizes."""
    forms = [linear(node) for node in walk(expr) if node.dtype is INDEX]
    return all(
        abs(form.constant) <= _LARGEST_CONSTANT
        and all(abs(c) <= _LARGEST_COEFFICIENT for c in form.terms.values())
        for form in forms
    )


@dataclass(frozen=True)
class Place:
    """Somewhere in the code. It `is_dynamic` if data decides the range of a variable round it."""

    builder: Builder
    arithmetic: Arithmetic
    region: Region
    is_dynamic: bool = False

    def _facts(self) -> Builder:
        self.builder.region = self.region
        return self.builder

    def holds(self, condition: Expr) -> bool:
        return self._facts().holds(condition)

    def is_affine(self, expr: Expr) -> bool:
        return self._facts().is_affine(expr)

    def affine(self, expr: Expr) -> Expr | None:
        return self._facts().affine(expr) if is_modest(expr) else None

    def establishes(self, condition: Expr) -> bool:
        """Whether a condition holds here, or can be left for each call to test."""
        if self.holds(condition):
            return True
        if self.is_dynamic or not self.is_affine(condition) or self.always_fails(condition):
            return False
        self._facts().assume(condition)
        return True

    def always_fails(self, condition: Expr) -> bool:
        """Whether an affine condition is false at some point here, at any sizes but the smallest."""
        region = self.region
        large = all_of(*(op("ge", Var(name), const(64)) for name in self.builder.sizes))
        reached = region.where(large).points.params()
        fails = region.where(negation(condition)).points.params()
        return bool(reached.is_subset(fails)) and not reached.is_empty()

    def is_never_negative(self, expr: Expr) -> bool:
        """For a sum of products. A size that is only added, as a counter's start is, is assumed not to be."""
        form = linear(expr)
        products = {term: c for term, c in form.terms.items() if not self.is_affine(term)}
        if not all(c > 0 and isinstance(term, Op) and term.name == "mul" for term, c in products.items()):
            return False
        factors = (factor for term in products for factor in operands(term, "mul"))
        if not all(self.holds(op("ge", factor, ZERO)) for factor in factors):
            return False
        rest = form - Linear(products)
        for term, coefficient in rest.terms.items():
            if isinstance(term, Var) and term.name in self.builder.sizes and coefficient > 0:
                self.establishes(op("ge", term, ZERO))
        return self.holds(op("ge", rest.expr(), ZERO))

    def settled(self, expr: Expr) -> Expr:
        """Without the choices that always go one way here."""

        def rule(node: Expr) -> Expr:
            match node:
                case Op("max" | "min" as name, (one, other)) if node.dtype is INDEX:
                    condition = op("ge" if name == "max" else "le", one, other)
                    opposite = op("le" if name == "max" else "ge", one, other)
                case Select(condition, one, other):
                    opposite = negation(condition)
                case _:
                    return node
            return one if self.holds(condition) else other if self.holds(opposite) else node

        return rewrite(expr, rule)

    def exact(self, expr: Expr) -> Expr | None:
        """An int64 that equals the integer, and does in int64 the arithmetic of narrower types."""
        dtype = expr.dtype
        match expr:
            case Const(value):
                return const(value) if value <= INDEX.highest else None
            case Cast(value) if (
                type(expr) is Cast and value.dtype.is_integer and _holds_all(dtype, value.dtype)
            ):
                return self.exact(value)
            case Op(name, args) if name in _EXACT:
                exact = [self.exact(arg) for arg in args]
                if None in exact or loads(expr):
                    return cast(expr, INDEX) if dtype is not DType.UINT64 else None
                return self._floored(op(name, *filter(None, exact)))
        form = linear(congruent(expr, dtype.bits))
        wide = self._of_exact_atoms(form.expr(), expr)
        if dtype is INDEX or self._fits(wide, dtype):
            return wide
        if dtype.bits < 32 and self.is_affine(wide):
            lowest = const(dtype.lowest)
            return (wide - lowest) % (1 << dtype.bits) + lowest
        return cast(expr, INDEX) if dtype is not DType.UINT64 else None

    def _of_exact_atoms(self, expr: Expr, whole: Expr) -> Expr:
        if isinstance(expr, Op) and expr.name in RING:
            return op(expr.name, *(self._of_exact_atoms(arg, whole) for arg in expr.args))
        if isinstance(expr, Select):
            sides = (self._of_exact_atoms(side, whole) for side in (expr.then, expr.otherwise))
            return select(expr.condition, *sides)
        inner = expr.value if type(expr) is Cast and expr.value.dtype.is_integer else expr
        return (inner != whole and isinstance(inner, Op | Cast | Select) and self.exact(inner)) or expr

    def _floored(self, division: Expr) -> Expr:
        """Truncating is flooring where nothing is negative, and isl states that without cases."""
        match division:
            case Op("truncdiv" | "truncmod" as name, (value, Const(divisor))) if divisor > 0:
                if self.holds(op("ge", value, ZERO)):
                    return value // const(divisor) if name == "truncdiv" else value % const(divisor)
        return division

    def _fits(self, value: Expr, dtype: DType) -> bool:
        if not is_modest(value):
            return False
        if dtype is DType.INT32 and self.arithmetic.trusts_int32:
            wider = value.variables.intersection(self.builder.sizes).difference(self.arithmetic.int32_sizes)
            is_narrow = all(_holds_all(dtype, load.dtype) for load in loads(value))
            return is_narrow and all(self.establishes(_within(Var(name), dtype)) for name in sorted(wider))
        if dtype.bits < 32:
            return self.holds(_within(value, dtype))
        if self.is_affine(value):
            return self.establishes(_within(value, dtype))
        ends = None if self.is_dynamic else self._ends(value)
        if ends is None or any(end.value > DType.INT32.highest for end in ends if isinstance(end, Const)):
            return False
        for end in dict.fromkeys(ends):  # each after its operands, so that the test itself cannot overflow
            self._facts().assume(op("le", end, const(DType.INT32.highest)))
        return True

    def _ends(self, value: Expr) -> list[Expr] | None:
        """For a sum of products of what is not negative, the greatest value of each part, and last of all."""
        if self.is_affine(value):
            if not self.establishes(op("ge", value, ZERO)):
                return None
            values = isl.Map.from_pw_aff(self.region.scope.value(value)).intersect_domain(self.region.points)
            greatest = values.range().dim_max(0)
            return None if greatest.involves_nan() else [value_expr(greatest)]
        match value:
            case Op("add" | "mul" as name, args):
                one, other = map(self._ends, args)
                return one and other and [*one, *other, op(name, one[-1], other[-1])]
        return None


def _holds_all(wide: DType, narrow: DType) -> bool:
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest


def _within(value: Expr, dtype: DType) -> Expr:
    """No size or counter comes near the ends of int64."""
    ends = [("ge", dtype.lowest), ("le", dtype.highest)]
    return all_of(*(op(name, value, const(end)) for name, end in ends if abs(end) <= 2**32))
