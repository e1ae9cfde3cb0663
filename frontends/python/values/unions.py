"""Arithmetic on union-typed scalars, whose type depends on the path taken, as in `x if x > 0 else 0.0`.

Such a scalar has one expression, in a type that covers all paths, and most uses need no more. An operation
whose result could show the difference is done once for each type, and a select picks the result.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy as np

from polyopt.frontends.blocks import both, either
from polyopt.frontends.numpy.elementwise import is_predicate, may_wrap
from polyopt.frontends.numpy.promotion import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kinds,
    all_weak,
    has_numpy_integer,
    storage_type,
)
from polyopt.frontends.numpy.ufuncs import LOGICAL
from polyopt.frontends.python.values.tensors import (
    Accuracy,
    Cases,
    Part,
    Tensor,
    by_type,
    chosen_from,
    joined_kinds,
    widened_to,
)
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Op,
    Select,
    Slot,
    Var,
    cast,
    const,
    negation,
    op,
    select,
)
from polyopt.model.linear import linear

Operation = Callable[[Sequence[Tensor]], Tensor]

# Cancellation in these magnifies an operand's rounding error.
_CANCELLING = ("add", "subtract", "remainder", "fmod")
# These give the same for a finite real number as for that number made complex.
_SAME_ON_COMPLEX = (
    "add",
    "subtract",
    "multiply",
    "square",
    "negative",
    "positive",
    "conjugate",
    "equal",
    "not_equal",
)
_MAX_CHOICE_DEPTH = 12
_SINGLE, _DOUBLE = DType.FLOAT32, DType.FLOAT64
_WHOLE_SINGLES, _WHOLE_DOUBLES = 2**24, 2**53  # up to these, the type has every integer


def applied(name: str, operation: Operation, operands: Sequence[Tensor]) -> Tensor:
    """The ufunc `name`, given the `operation` that computes it in one type."""
    mixed = [operand for operand in operands if operand.is_mixed]
    if not mixed:
        return operation(operands)
    if _needs_case_split(name, operation, operands):
        return joined(_on_each_path(operation, operands))
    result = operation(operands)
    if result.shape or len(by_type(result.kinds)) == 1:
        return result
    accuracy = max(each.accuracy for each in mixed)
    if name in _CANCELLING and any(_is_inexact_python(each, result.dtype) for each in operands):
        accuracy = max(accuracy, Accuracy.CLOSE if result.dtype.real is _SINGLE else Accuracy.ROUNDED)
    elif result.dtype.real is _SINGLE:
        accuracy = max(accuracy, Accuracy.SCALED)
    return replace(result, cases=Cases(result.expr, partial(_on_each_path, operation, operands), accuracy))


def _on_each_path(operation: Operation, operands: Sequence[Tensor]) -> list[Part]:
    parts = []
    for choice in product(*map(_paths, operands)):
        conditions = dict.fromkeys(condition for condition, _ in choice)
        if not any(negation(condition) in conditions for condition in conditions):
            values = [replace(value, shape=operands[0].shape) for _, value in choice]
            parts.append((reduce(both, conditions), operation(values)))
    return _merged(parts)


def _paths(operand: Tensor) -> list[Part]:
    """The parts, with a short select of Python numbers split, so that work on each is loop-invariant."""
    paths: list[Part] = []
    for when, value in operand.parts():
        if operand.is_mixed and all_weak(value.kinds) and _is_short_choice(value.expr):
            condition, then, otherwise = value.expr.children
            paths.append((both(when, condition), replace(value, expr=then)))
            paths.append((both(when, negation(condition)), replace(value, expr=otherwise)))
        else:
            paths.append((when, value))
    return paths


def _is_short_choice(expr: Expr) -> bool:
    is_short = isinstance(expr, Select) and expr.depth <= _MAX_CHOICE_DEPTH
    return is_short and not any(side.variables for side in expr.children[1:])


def _cast_each(expr: Expr, dtype: DType) -> Expr:
    if isinstance(expr, Select):
        return select(expr.condition, _cast_each(expr.then, dtype), _cast_each(expr.otherwise, dtype))
    return cast(expr, dtype)


def _merged(parts: Sequence[Part]) -> list[Part]:
    """One part for each type."""
    groups: dict[DType, list[Part]] = {}
    for part in parts:
        if part[0] != FALSE:
            groups.setdefault(part[1].dtype, []).append(part)
    merged = []
    for group in groups.values():
        kinds = joined_kinds(*(value.kinds for _, value in group))
        value = Tensor(chosen_from(group, lambda each: each.expr), kinds, group[0][1].shape)
        merged.append((reduce(either, (when for when, _ in group)) if len(groups) > 1 else TRUE, value))
    return merged


def joined(parts: Sequence[Part]) -> Tensor:
    """The value that is each part where its condition holds."""
    if len(parts) == 1:
        return parts[0][1]
    kinds = joined_kinds(*(value.kinds for _, value in parts))
    dtype, shape = storage_type(kinds), parts[0][1].shape
    expr = chosen_from(parts, lambda value: _cast_each(value.expr, dtype))
    if shape:
        return Tensor(expr, kinds, shape)
    return Tensor(expr, kinds, cases=Cases(expr, lambda: parts, _accuracy([v for _, v in parts], dtype)))


def _accuracy(values: Sequence[Tensor], dtype: DType) -> Accuracy:
    return max(value.accuracy_in(dtype) for value in values)


def _needs_case_split(name: str, operation: Operation, operands: Sequence[Tensor]) -> bool:
    """Whether computing in one type could change more than the last bits of some path's result."""
    mixed = [operand for operand in operands if operand.is_mixed]
    if name in LOGICAL:
        return any(each.is_rounded for each in mixed)
    paths = list(product(*map(_one_of_each_type, operands)))
    is_test = is_predicate(name)
    if is_test:
        results = [joined_kinds(*(each.kinds for each in path)) for path in paths]
    else:
        results = [operation(path).kinds for path in paths]
    types = {storage_type(kinds) for kinds in results}
    if any(each.is_rounded and types != {each.dtype} for each in mixed):
        return True
    is_by_value = DType.UINT64 in types or any(map(_are_python_int_and_float, results))
    if is_test and is_by_value and any(each.is_rounded for each in mixed):
        return True
    if len(types) == 1:
        return False
    if len({dtype.is_complex for dtype in types}) > 1 and name not in _SAME_ON_COMPLEX:
        return True
    if any(dtype.is_half for dtype in types):
        return True
    has_single = any(dtype.real is _SINGLE for dtype in types)
    if has_single and any(_is_beyond_single(name, each) for each in operands):
        return True
    if has_single and any(e.accuracy is Accuracy.WIDENED or has_numpy_integer(e.kinds) for e in mixed):
        return True
    if name in _CANCELLING and any(each.accuracy is Accuracy.CLOSE for each in mixed):
        return True
    if is_test:
        return False
    wraps = may_wrap(name) and any(map(has_numpy_integer, results))
    is_wide = any(has_numpy_integer(kinds) and storage_type(kinds).itemsize == 8 for kinds in results)
    # A Python integer must fit the NumPy integer that it meets, which few do if that is short or unsigned.
    is_tight = any(dtype.is_integer and (dtype.itemsize < 4 or not dtype.is_signed) for dtype in types)
    must_fit = is_tight and any(each.kinds == {PYTHON_INT} for each in operands)
    if not (wraps or is_wide or must_fit):
        return False
    # A path on constants alone can take the others' type, provided that its result fits.
    is_constant = [all(isinstance(kind, int) for each in path for kind in each.kinds) for path in paths]
    types = {storage_type(kinds) for kinds, skipped in zip(results, is_constant, strict=True) if not skipped}
    return len(types) > 1 or types != {operation(operands).dtype}


def _one_of_each_type(operand: Tensor) -> Iterator[Tensor]:
    """A value of each type that the operand may have."""
    if not operand.is_mixed:
        yield operand
        return
    for dtype, kinds in by_type(operand.kinds).items():
        yield Tensor(Slot(-1, dtype), kinds, operand.shape)


def _is_inexact_python(value: Tensor, dtype: DType) -> bool:
    return all_weak(value.kinds) and not value.is_exact_in(dtype)


def _are_python_int_and_float(kinds: Kinds) -> bool:
    return {PYTHON_INT, PYTHON_FLOAT} <= kinds


def _is_beyond_single(name: str, value: Tensor) -> bool:
    """Whether it is a Python constant that is too large or too small for arithmetic in float32."""
    if not (isinstance(value.expr, Const) and all_weak(value.kinds) and cmath.isfinite(value.expr.value)):
        return False
    size = abs(value.expr.value)
    if size >= _WHOLE_SINGLES and name in _CANCELLING:
        return True
    is_extreme = size >= _WHOLE_SINGLES or size < _SINGLE.smallest_normal
    return is_extreme and not value.is_exact_in(_SINGLE.complex)


def one_of_two(
    combine: Callable[[Expr, Expr], Expr],
    first: Tensor,
    second: Tensor,
    compare: Callable[[np.ufunc, Sequence[Tensor]], Tensor],
) -> Tensor:
    """One of two scalars: `combine` is a select, `min` or `max`. `compare` applies a comparison ufunc."""
    kinds = joined_kinds(first.kinds, second.kinds)
    dtype = storage_type(kinds)
    expr = combine(widened_to(first, dtype), widened_to(second, dtype))
    if len(by_type(kinds)) == 1:
        return Tensor(expr, kinds)

    def parts() -> list[Part]:
        match combine(Slot(0, dtype), Slot(1, dtype)):
            case Select(condition, _, _):
                is_first = condition
            case Op(name, _):
                is_first = negation(compare(np.less if name == "min" else np.greater, [second, first]).expr)
            case constant:
                is_first = const(constant == Slot(0, dtype), BOOL)
        sides = (is_first, first), (negation(is_first), second)
        return _merged([(both(taken, when), value) for taken, side in sides for when, value in side.parts()])

    if dtype.is_integer and _accuracy([first, second], dtype) is Accuracy.ROUNDED:
        return joined(parts())  # wrapping round, unlike rounding, does not keep the order
    second_dtype = None if second.is_mixed else second.dtype
    return Tensor(expr, kinds, cases=Cases(expr, parts, _accuracy([first, second], dtype), second_dtype))


def one_of_many(choose: Callable[[list[Expr]], Expr], values: Sequence[Tensor]) -> Tensor:
    """The scalar that `choose` picks from a list with an entry for each value."""
    kinds = joined_kinds(*(value.kinds for value in values))
    dtype = storage_type(kinds)
    expr = choose([widened_to(value, dtype) for value in values])
    if len(by_type(kinds)) == 1:
        return Tensor(expr, kinds)

    def parts() -> list[Part]:
        found = []
        for own, some in by_type(kinds).items():
            absent = FALSE, Tensor(const(0, own), some)
            picked = [next((p for p in value.parts() if p[1].dtype is own), absent) for value in values]
            entries = [value.expr for _, value in picked]
            found.append((choose([when for when, _ in picked]), Tensor(choose(entries), some)))
        return found

    return Tensor(expr, kinds, cases=Cases(expr, parts, _accuracy(values, dtype)))


def compared_exactly(name: str, left: Tensor, right: Tensor) -> Expr | None:
    """Python compares its own int and float by their values. None unless rounding the int could matter."""
    integer, real = (left, right) if right.dtype.is_float else (right, left)
    if (integer.dtype, real.dtype) != (INDEX, _DOUBLE) or not all_weak(left.kinds | right.kinds):
        return None
    if integer.is_exact_in(_DOUBLE):
        return None
    if isinstance(real.expr, Const) and not _WHOLE_DOUBLES <= abs(real.expr.value) < math.inf:
        return None

    def test(of_integer: Expr, of_real: Expr) -> Expr:
        return op(name, of_integer, of_real) if integer is left else op(name, of_real, of_integer)

    # Rounding keeps the order, so only a tie is in doubt. The float is then an int64, or 2**63.
    rounded = cast(integer.expr, _DOUBLE)
    tied = rounded if real.expr.variables else real.expr  # whichever is likelier to stay the same in a loop
    is_too_large = op("ge", tied, const(2**63, _DOUBLE))
    at_tie = select(is_too_large, test(const(0), const(1)), test(integer.expr, cast(tied, INDEX)))
    return select(op("eq", rounded, real.expr), at_tie, test(rounded, real.expr))


def without_needless_ties(parameters: Set[str], node: Expr) -> Expr:
    """Undoes `compared_exactly` for an index, or a sum of indices and extents, which a float64 holds."""
    match node:
        case Select(Op("eq", (Cast(integer), _) as pair), Select(Op("ge", (_, Const(limit)))), Op() as plain):
            if integer.dtype is INDEX and limit == 2**63 and set(plain.args) == set(pair):
                form = linear(integer)
                is_index = all(isinstance(atom, Var) and atom.name not in parameters for atom in form.terms)
                if is_index and sum(map(abs, form.terms.values())) <= 1024 and abs(form.constant) < 2**40:
                    return plain
    return node
