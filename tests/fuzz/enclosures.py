"""What a kernel may give in place of its Python's result: the source, run in interval arithmetic.

An interval has no width until it passes an operation that the numeric rules leave free: a product that is
added, an elementary function, or a sum in another order. It then grows with the error that can follow, so
cancellation raises no false alarm. Where an interval straddles a jump, no one answer is right.
"""

import ast
import builtins
import itertools
import math
import operator
from dataclasses import dataclass

import numpy as np

from polyopt.model.operators import BY_MATH, BY_UFUNC, Group
from tests.fuzz.extremes import HALVES

ELEMENTARY_ULPS = 8  # four of ours, and as many of NumPy's
PAIRWISE_EPSILONS = 64  # NumPy's own bound is about 20, with blocks of 128
ROWS = BY_MATH | BY_UFUNC
ELEMENTARY = {
    "pow",
    *(name for name, row in ROWS.items() if row.group is Group.FUNCTION and not row.is_exact),
}
PRODUCTS = {"mul", "pow", "square", "radians", "degrees", "deg2rad", "rad2deg"}
KEEPS_A_PRODUCT = {"neg", "positive", "float", "float32", "float64", "astype", "where"}
OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.USub: "neg", ast.Invert: "invert"},
    **{ast.Not: "not_", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq"},
    ast.NotEq: "ne",
}
PYTHON_ERRORS = (ArithmeticError, ValueError, IndexError, NameError, TypeError)


class Undecided(Exception):
    """Rounding that is allowed could change more than the last bits."""


class _Abandoned(Exception):
    """A statement has raised."""


class _Continue(Exception):
    pass


class _Return(Exception):
    pass


@dataclass
class Span:
    """Python's value, and the least and the greatest that a kernel may have. All three have one type."""

    value: object
    low: object
    high: object
    is_product: bool = False

    @property
    def has_width(self):
        return self.low is not self.high and bool(np.any(self.low < self.high))

    def each(self, function):
        if self.low is self.high:
            return exactly(function(self.value), self.is_product)
        return Span(function(self.value), function(self.low), function(self.high), self.is_product)


def is_float(value):
    is_array = isinstance(value, np.ndarray | np.generic)
    return isinstance(value, float) or (is_array and value.dtype.kind == "f") or _is_half(value)


def _is_half(value):
    """Its sums keep their order, and its products are not fused."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype.name in HALVES


def _is_huge(value):
    """A kernel raises for such an integer, or computes it in floats if it is a product."""
    return type(value) is int and not -(2**63) <= value < 2**63


def exactly(value, is_product=False):
    if isinstance(value, np.ndarray) and is_float(value):  # a store may give it width
        return Span(value, value.copy(), value.copy(), is_product)
    return Span(value, value, value, is_product)


def _like(value, bound):
    return np.array(bound, value.dtype) if isinstance(value, np.ndarray) else type(value)(bound)


def _between(value, low, high):
    """Where the ends are equal the value stands for both, so that a zero keeps its sign."""
    if np.any((np.isnan(low) | np.isnan(high)) != np.isnan(value)):
        raise Undecided("NaN or not")
    wide = low < high
    return Span(value, _like(value, np.where(wide, low, value)), _like(value, np.where(wide, high, value)))


def _widened(span, radius):
    radius = np.where(np.isfinite(span.value), radius, 0)
    return _between(span.value, span.low - radius, span.high + radius)


def _by_ulps(span, count):
    limits = np.finfo(np.result_type(span.value))
    size = np.minimum(np.maximum(abs(span.low), abs(span.high)), limits.max)
    return _widened(span, count * np.maximum(size * limits.eps, limits.smallest_subnormal))


def _corners(span):
    """The operations are monotonic on each side of zero, so these are where their extremes lie."""
    if not span.has_width:
        return [span.value]
    straddles = (span.low <= 0) & (span.high >= 0) & (span.low < span.high)
    zeros = [_like(span.value, np.where(straddles, zero, span.value)) for zero in (0.0, -0.0)]
    return [span.low, span.high, *zeros * bool(np.any(straddles))]


def _monotonic(function, *spans):
    value = function(*(span.value for span in spans))
    if not any(span.has_width for span in spans):
        return exactly(value)
    try:
        results = [value, *itertools.starmap(function, itertools.product(*map(_corners, spans)))]
    except PYTHON_ERRORS:
        raise Undecided("raises or not") from None
    if any(type(result) is not type(value) for result in results):
        raise Undecided("a jump")
    if not is_float(value):
        if not all(np.array_equal(result, value) for result in results):
            raise Undecided("a jump")
        return exactly(value)
    if np.any(np.isnan(results) != np.isnan(value)):
        raise Undecided("NaN or not")
    return _between(value, np.min(results, axis=0), np.max(results, axis=0))


def _mass(span):
    """The magnitudes of the finite terms, in a type in which their sum does not overflow."""
    size = np.maximum(np.abs(np.longdouble(span.low)), np.abs(np.longdouble(span.high)))
    return np.where(np.isfinite(np.longdouble(span.value)), size, 0)


def _sum_error(value, mass, epsilons):
    limits = np.finfo(np.result_type(value))
    if np.any(mass > limits.max):
        raise Undecided("a sum that overflows in some orders")
    return epsilons * (limits.eps * mass + limits.smallest_subnormal)


def _summed(value, terms, epsilons, axis, divisor=1):
    low, high = (np.sum(end, axis, np.longdouble) / divisor for end in (terms.low, terms.high))
    radius = _sum_error(value, np.sum(_mass(terms), axis), epsilons) / divisor
    return _widened(_between(value, low, high), radius + np.finfo(value.dtype).smallest_subnormal)


def _reduced(name, span, axis=None, keepdims=False):
    assert not keepdims
    function = getattr(np, name)
    value = function(span.value, axis)
    if name in ("argmax", "argmin") and span.has_width:
        least, most = (span.low, span.high) if name == "argmax" else (-span.high, -span.low)
        if np.any(np.sum(most >= np.max(least, axis, keepdims=True), axis) > 1):
            raise Undecided("a jump")
    if name in ("prod", "cumprod") and is_float(value):
        sizes = _monotonic(abs, span)
        if np.any((sizes.low == 0) & (sizes.high > 0)):
            raise Undecided("a factor that may be zero")
        ends = [np.copysign(function(end, axis), value) for end in (sizes.low, sizes.high)]
        product = _between(value, np.minimum(*ends), np.maximum(*ends))
        if name == "prod" and _is_half(value):  # a kernel keeps it in float32
            wide = np.prod(span.value, axis, np.float32).astype(value.dtype)
            return _between(value, np.minimum(product.low, wide), np.maximum(product.high, wide))
        return product
    if not is_float(value) or name in ("max", "min"):
        result = _monotonic(lambda each: function(each, axis), span)
        return _either_zero(result, np.sum(span.value == 0, axis)) if is_float(value) else result
    count = span.value.size if axis is None else span.value.shape[axis]
    if name == "cumsum":
        error = _sum_error(value, np.cumsum(_mass(span)), count)
        return _widened(_monotonic(np.cumsum, span), error)
    # NumPy adds pairwise only along the last axis.
    epsilons = count if axis == 0 and span.value.ndim > 1 else min(count, PAIRWISE_EPSILONS)
    if name in ("sum", "mean"):
        return _summed(value, span, epsilons + 1, axis, count if name == "mean" else 1)
    return _spread(name, value, span, epsilons + 3, axis, count)


def _spread(name, value, span, epsilons, axis, count):
    """`var` or `std`. The deviation is a norm, so it moves by no more than the data and their mean do."""
    limits = np.finfo(value.dtype)
    data = np.longdouble(span.value)
    moved = np.max(np.nan_to_num(np.longdouble(span.high) - span.low), axis, initial=0)
    mean_error = _sum_error(value, np.sum(_mass(span), axis), epsilons) / max(count, 1)
    deviation = np.std(data, axis)
    low = np.maximum(deviation - moved, 0) ** 2
    high = (deviation + moved) ** 2 + mean_error**2
    error = (
        _sum_error(value, np.nan_to_num(high) * count, epsilons) / max(count, 1) + limits.smallest_subnormal
    )
    ends = np.maximum(low - error, 0), high + error
    return _between(value, *(np.sqrt(ends) if name == "std" else ends))


def _quotient(left, right):
    return np.floor(np.longdouble(left) / right)


def _either_zero(span, zeros):
    """NumPy does not say which of 0.0 and -0.0 is the greater. `zeros` counts those among the operands."""
    tiny = np.finfo(np.float16).smallest_subnormal  # so that it outlasts a store in any type
    return _widened(span, np.where((span.value == 0) & (zeros > 1), tiny, 0))


class Enclosure:
    """Runs a kernel's source. A statement that raises is skipped, since a kernel may run later ones first."""

    def __init__(self, source, arguments, strict_fp):
        (function,) = ast.parse(source).body
        self.strict_fp = strict_fp
        self.errors = set()  # the classes that Python raises
        self.limits = set()  # those that a kernel raises where Python goes on
        self.sums = {}  # for each accumulator: its span in source order, its terms' mass, and their number
        self.product_overflows = False
        self.arguments = [exactly(argument) for argument in arguments]
        self.names = dict(zip((each.arg for each in function.args.args), self.arguments, strict=True))
        self.results = []
        try:
            self.block(function.body)
        except _Return as returned:
            self.results = list(returned.args)

    def block(self, statements):
        for statement in statements:
            try:
                self.run(statement)
            except PYTHON_ERRORS as error:
                self.errors.add(type(error))
            except _Abandoned:
                pass

    def run(self, statement):
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, span in zip(targets, self.all(values), strict=True):
                    self.assign(target, span)
            case ast.Assign([target], value):
                self.assign(target, self.evaluate(value))
            case ast.AugAssign(target, op, value):
                self.update(target, OPERATORS[type(op)], *self.all([target, value]))
            case ast.For(target, items, body):
                for item in self.evaluate(items).value:
                    self.assign(target, exactly(item))
                    try:
                        self.block(body)
                    except _Continue:
                        continue
            case ast.If(test, body, otherwise):
                self.block(body if self.holds(self.evaluate(test)) else otherwise)
            case ast.Continue():
                raise _Continue
            case ast.Return(value):
                raise _Return(*self.all(value.elts if isinstance(value, ast.Tuple) else [value]))
            case _:
                raise NotImplementedError(ast.unparse(statement))

    def place(self, target):
        if isinstance(target, ast.Name):
            return target.id
        return ast.unparse(target.value), repr(self.evaluate(target.slice).value)

    def assign(self, target, span):
        self.sums.pop(self.place(target), None)
        if isinstance(target, ast.Name):
            self.names[target.id] = span
        else:
            self.store(self.evaluate(target.value), self.evaluate(target.slice).value, span)

    def store(self, array, index, span):
        def stored(value):
            copy = array.value.copy()
            copy[index] = value
            return copy[index]

        is_huge = _is_huge(span.value) and is_float(array.value)
        span, array.is_product = _monotonic(stored, span), array.is_product or span.is_product
        span = _by_ulps(span, ELEMENTARY_ULPS) if is_huge else span
        array.low[index], array.high[index], array.value[index] = span.low, span.high, span.value

    def update(self, target, name, old, item):
        if isinstance(old.value, np.ndarray):
            getattr(operator, f"i{name.rstrip('_')}")(old.value.copy(), item.value)  # for its errors
            return self.store(old, ..., self.call(getattr(operator, name), old, item))
        place = self.place(target)
        new = self.call(getattr(operator, name), old, item)
        if self.strict_fp or not is_float(new.value) or _is_half(new.value) or name not in ("add", "sub"):
            return self.assign(target, new)
        ordered, mass, count = self.sums.get(place) or (old, _mass(old), 0)
        ordered, mass = self.call(getattr(operator, name), ordered, item), mass + _mass(item)
        if isinstance(target, ast.Subscript):  # each partial sum is rounded to the array's type
            self.assign(target, ordered)
            ordered = self.evaluate(target)
        # A sum may start from zero, and so round even its first item to its own type.
        if is_float(ordered.value) and (count or type(ordered.value) is not type(new.value)):
            self.assign(target, _widened(ordered, _sum_error(ordered.value, mass, count + 1)))
        else:
            self.assign(target, ordered)
        self.sums[place] = ordered, mass, count + 1

    def holds(self, span):
        return _monotonic(bool, span).value

    def all(self, nodes):
        """Every operand is evaluated, since a kernel may test them in any order."""
        spans = []
        for node in nodes:
            try:
                spans.append(self.evaluate(node))
            except PYTHON_ERRORS as error:
                self.errors.add(type(error))
            except _Abandoned:
                pass
        if len(spans) < len(nodes):
            raise _Abandoned
        return spans

    def evaluate(self, node):
        match node:
            case None:
                return exactly(None)
            case ast.Constant(value):
                return self.noted(exactly(value))
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name):
                if (found := {"np": np, "math": math}.get(name) or getattr(builtins, name, None)) is None:
                    raise UnboundLocalError(name)
                return exactly(found)
            case ast.Attribute(owner, "T"):
                return self.evaluate(owner).each(np.transpose)
            case ast.Attribute(owner, name):
                return exactly(getattr(self.evaluate(owner).value, name))
            case ast.Tuple(items):
                return exactly(tuple(span.value for span in self.all(items)))
            case ast.Slice(start, stop, step):
                return exactly(slice(*(span.value for span in self.all([start, stop, step]))))
            case ast.Subscript(array, index):
                array, index = self.all([array, index])
                return array.each(lambda each: each[index.value])
            case ast.IfExp(test, then, otherwise):
                return self.evaluate(then if self.holds(self.evaluate(test)) else otherwise)
            case ast.BoolOp(op, [first, second]):
                span = self.evaluate(first)
                return self.evaluate(second) if self.holds(span) == isinstance(op, ast.And) else span
            case ast.UnaryOp(op, operand):
                return self.call(getattr(operator, OPERATORS[type(op)]), self.evaluate(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.call(getattr(operator, OPERATORS[type(op)]), *self.all([left, right]))
            case ast.Call(ast.Attribute(owner, name), args, keywords) if ast.unparse(owner) not in (
                "np",
                "math",
            ):
                span, *args = self.all([owner, *args])
                if name in ("astype", "copy"):
                    return self.call(getattr(type(span.value), name), span, *args)
                if name in ("sum", "mean"):
                    self.check_fusable(span)
                return _reduced(
                    name, span, **{each.arg: self.evaluate(each.value).value for each in keywords}
                )
            case ast.Call(function, [ast.GeneratorExp(item, [loop])]):
                start, op = (0, ast.Add()) if ast.unparse(function) == "sum" else (1, ast.Mult())
                total = ast.Name("total")
                self.assign(total, exactly(start))
                self.run(ast.For(loop.target, loop.iter, [ast.AugAssign(total, op, item)], []))
                return self.evaluate(total)
            case ast.Call(function, args, []):
                return self.call(self.evaluate(function).value, *self.all(args))
        raise NotImplementedError(ast.unparse(node))

    def noted(self, span):
        if _is_huge(span.value):
            self.limits.add(OverflowError)
        return span

    def check_fusable(self, *terms):
        may_fuse = self.product_overflows and not self.strict_fp
        if may_fuse and any(term.is_product and np.any(np.isinf(term.value)) for term in terms):
            raise Undecided("a product that overflows unless it is fused")

    def call(self, function, *spans):
        name, values = function.__name__, [span.value for span in spans]
        if (
            name in ("floordiv", "mod", "divmod")
            and not any(map(is_float, values))
            and np.any(values[1] == 0)
        ):
            self.limits.add(ZeroDivisionError)
        if name == "pow" and all(type(value) in (int, float) for value in values):
            base, exponent = values
            if (base < 0 and exponent % 1) if is_float(exponent) else (exponent < 0 and not is_float(base)):
                self.limits.add(ValueError)
        if name == "copysign" and is_float(values[1]) and np.any(np.isnan(values[1])):
            raise Undecided("the sign of a NaN, which IEEE 754 leaves open")
        if name in ("matmul", "dot") and is_float(value := function(*values)):
            return _summed(value, _by_ulps(_monotonic(operator.mul, *spans), 1), len(values[1]) + 1, -1)
        if name in ("add", "sub") and not self.strict_fp:
            self.check_fusable(*spans)
            spans = [_by_ulps(span, 1) if span.is_product else span for span in spans]
        if any(span.has_width for span in spans):
            if name in ("eq", "ne"):
                _monotonic(operator.lt, *spans), _monotonic(operator.gt, *spans)
            if name in ("tan", "arctan2", "nextafter"):
                raise Undecided("a jump")
            if name in ("mod", "fmod") and _monotonic(_quotient, *spans).has_width:
                raise Undecided("a jump")
        span = self.noted(_monotonic(function, *spans))
        if not is_float(span.value):
            return span
        if name in PRODUCTS:
            left, right = (np.isfinite(np.longdouble(value)) for value in (values[0], values[-1]))
            self.product_overflows |= bool(np.any(np.isinf(span.value) & left & right))
        if name in ("sin", "cos"):  # the slope is at most 1
            span = _widened(span, spans[0].high - spans[0].low) if spans[0].has_width else span
        if name == "pow" and spans[1].has_width and np.any(spans[0].low <= 0):
            raise Undecided("a jump")
        if name.startswith("logaddexp"):  # it adds up to 1 to the greater operand, which may cancel
            span = _widened(
                span, (np.maximum(*values) < 0) * ELEMENTARY_ULPS * np.finfo(np.result_type(span.value)).eps
            )
        if name in ELEMENTARY or any(map(_is_huge, values)):
            span = _by_ulps(span, ELEMENTARY_ULPS)
        if name in ("maximum", "minimum", "clip"):
            span = _either_zero(span, sum(np.int8(value == 0) for value in values))
        if name == "mul":  # a factor of either sign gives either zero
            span = _either_zero(span, 2 * sum(np.int8((s.low < 0) & (s.high > 0)) for s in spans))
        span.is_product = name in PRODUCTS or (name in KEEPS_A_PRODUCT and any(s.is_product for s in spans))
        span.is_product &= not _is_half(span.value)
        return span
