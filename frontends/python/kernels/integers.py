"""Number theory and bit counts."""

from __future__ import annotations

import math

import numpy as np

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    common_type,
    implements,
    intrinsic,
    refuse,
)
from polyopt.frontends.python.values.tensors import Value, python_number, tensor
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, op
from polyopt.model.linear import constant_value

_FACTORIALS = tuple(map(math.factorial, range(21)))


def _integer(x: Number) -> int:
    if np.ndim(x) or np.issubdtype(common_type(x), np.inexact):
        refuse("this function takes integers: convert its arguments with int()")
    return int(x)


def _magnitude(x: Array) -> Array:
    """That of the lowest value of a signed type does not fit the type."""
    if not np.issubdtype(common_type(x), np.integer):
        refuse("this function takes integers")
    bits = np.asarray(x).astype(np.uint64)
    return np.where(x < 0, -bits, bits) if np.issubdtype(common_type(x), np.signedinteger) else bits


@implements(np.bitwise_count)
def bitwise_count(x: Array, /) -> Array:
    bits = _magnitude(x)
    pairs = bits - ((bits >> 1) & 0x5555555555555555)
    nibbles = (pairs & 0x3333333333333333) + ((pairs >> 2) & 0x3333333333333333)
    octets = (nibbles + (nibbles >> 4)) & 0x0F0F0F0F0F0F0F0F
    return ((octets * 0x0101010101010101) >> 56).astype(np.uint8)


@implements("bit_count")
def bit_count(x: int, /) -> int:
    return int(bitwise_count(x))


@intrinsic
def _bit_length_of_size(out: Emitter, x: Value) -> Value:
    """It counts as a size, so a loop over the bits is affine. None if more than sizes decide it."""
    number = tensor(x).expr
    if number.dtype is not INDEX or not out.builder.is_of_sizes(number):
        return None
    if (known := constant_value(number)) is not None:
        return known.bit_length()
    size = number if out.builder.holds(op("ge", number, ZERO)) else op("abs", number)
    return python_number(op("bit_length", size))


@implements("bit_length")
def bit_length(x: int, /) -> Number:
    length = _bit_length_of_size(x)
    if length is not None:
        return length
    bits = _magnitude(x)
    for shift in 1, 2, 4, 8, 16, 32:
        bits = bits | (bits >> shift)
    return bit_count(bits)


def _euclid(a: Number, b: Number) -> Number:
    while b != 0:
        a, b = b, a % b
    return a


@implements(math.gcd)
def gcd(*integers: int) -> int:
    divisor = abs(_integer(integers[0]))
    for other in integers[1:]:
        divisor = _euclid(divisor, abs(_integer(other)))
    return divisor


@implements(math.lcm)
def lcm(*integers: int) -> int:
    multiple = abs(_integer(integers[0]))
    for other in integers[1:]:
        multiple = multiple // max(gcd(multiple, other), 1) * abs(int(other))
    return multiple


@implements(np.gcd)
def gcd_of_arrays(x1: Array, x2: Array, /) -> Array:
    zeros = (x1 ^ x2) & 0
    a, b = _magnitude(x1 + zeros), _magnitude(x2 + zeros)
    if np.ndim(a) == 0:
        return _euclid(a, b).astype(common_type(zeros))
    divisors = np.empty_like(zeros)
    for at in np.ndindex(a.shape):
        divisors[at] = _euclid(a[at], b[at]).astype(zeros.dtype)
    return divisors


@implements(np.lcm)
def lcm_of_arrays(x1: Array, x2: Array, /) -> Array:
    divisor = gcd_of_arrays(x1, x2)
    return (_magnitude(x1) // np.maximum(_magnitude(divisor), 1) * _magnitude(x2)).astype(divisor.dtype)


@implements(math.isqrt)
def isqrt(n: int, /) -> int:
    """Rounding can make the root of the float one too large, but never too small."""
    root = int(math.sqrt(_integer(n)))
    return root - (root * root > int(n))


@implements(math.factorial)
def factorial(n: int, /) -> int:
    if _integer(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    if n >= len(_FACTORIALS):
        raise OverflowError("this factorial needs more than 64 bits: for a float, use math.gamma(n + 1)")
    return _FACTORIALS[int(n)]


@implements(math.comb)
def comb(n: int, k: int, /) -> int:
    items, chosen = _integer(n), _integer(k)
    if items < 0 or chosen < 0:
        raise ValueError("n and k must be non-negative integers")
    ways = int(chosen <= items)
    for i in range(min(chosen, items - chosen)):
        # Dividing first keeps each product within the result.
        whole, rest = divmod(ways, i + 1)
        ways = whole * (items - i) + rest * (items - i) // (i + 1)
    return ways


@implements(math.perm)
def perm(n: int, k: int | None = None, /) -> int:
    if k is None:
        return factorial(n)
    items, chosen = _integer(n), _integer(k)
    if items < 0 or chosen < 0:
        raise ValueError("n and k must be non-negative integers")
    ways = int(chosen <= items)
    for i in range(chosen * ways):
        ways *= items - i
    return ways


def modular_power(base: int, exponent: int, modulus: int) -> int:
    """`pow` with three arguments."""
    if _integer(modulus) == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    m = abs(int(modulus))
    reduced, bits = _integer(base) % m, abs(_integer(exponent))
    square = np.uint64(_inverse(reduced, m) if exponent < 0 else reduced)
    power = np.uint64(1 % m)
    while bits:
        if bits & 1:
            power = _modular_product(power, square, np.uint64(m))
        square = _modular_product(square, square, np.uint64(m))
        bits >>= 1
    return int(power) + (int(modulus) if modulus < 0 and power != 0 else 0)


def _inverse(a: int, m: int) -> int:
    """By the extended Euclidean algorithm."""
    remainder, next_remainder, factor, next_factor = m, a, 0, 1
    while next_remainder:
        quotient = remainder // next_remainder
        remainder, next_remainder = next_remainder, remainder - quotient * next_remainder
        factor, next_factor = next_factor, factor - quotient * next_factor
    if remainder != 1:
        raise ValueError("base is not invertible for the given modulus")
    return factor % m


def _modular_product(a: Number, b: Number, m: Number) -> Number:
    if m <= 1 << 32:
        return a * b % m
    return _reduced(_reduced(np.uint64(0), a, b >> 32, m), a, b & 0xFFFFFFFF, m)


def _reduced(high: Number, a: Number, digit: Number, m: Number) -> Number:
    """`(high * 2**32 + a * digit) % m`. Floats give the quotient to well within 1, and the rest wraps."""
    estimate = (np.float64(high) * 2.0**32 + np.float64(a) * np.float64(digit)) / np.float64(m)
    rest = ((high << 32) + a * digit - np.rint(estimate).astype(np.uint64) * m).astype(np.int64)
    return rest.astype(np.uint64) + np.where(rest < 0, m, 0)
