"""Numbers and arrays that find faults: the ends of each type, and the places where precision runs out."""

import math
from functools import cache

import ml_dtypes
import numpy as np

FLOATS = ("float32", "float64")
HALVES = ("float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
POWERS = (7, 8, 15, 16, 24, 31, 32, 53, 62, 63, 64)
WHOLE_EDGES = (
    *(sign * 2**power + step for power in POWERS for sign in (1, -1) for step in (-1, 0, 1)),
    *(0, 1, -1, 300, 3_037_000_500, 1_700_000_000, 1_700_000_000_123_456_789),
)
# How often a value is extreme. A call in which nothing raises needs most of its values to be ordinary.
WILDNESS = (0, 0, 0.03, 0.1, 0.3, 1)


@cache
def edges(dtype):
    """The extreme values of a type."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        inside = [value for value in WHOLE_EDGES if limits.min <= value <= limits.max]
        return np.array(inside + [limits.min, limits.max, 0] * (len(inside) // 8), dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0.0, 0.0, math.inf, math.inf, limits.max, limits.tiny, limits.smallest_subnormal, limits.eps]
    sizes += [0.5, 1.5, 2.5, 0.5 - limits.epsneg / 2, 1, 88.8, 127.5, 255.5, 256, 710, 1e19, 1e30, 1e-30]
    sizes += [2.0**24, 2.0**31, 2.0**32, 2.0**52 + 1, 2.0**53, 2.0**63, 2.0**63 - 1024, 2.0**64]
    sizes += [1_700_000_001.5, math.sqrt(limits.max) * 1.5]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-size for size in sizes), *[math.nan] * 6], dtype)


def array(generator, dtype, shape, wildness):
    """Ordinary values, of which a share of `wildness` is replaced by extreme ones."""
    least = 0 if dtype[0] == "u" or dtype == "bool" else generator.choice([-9, 1])
    if dtype in FLOATS + HALVES:
        values = generator.uniform(least / 3, 3, shape).astype(dtype)
    else:
        values = generator.integers(least, 2 if dtype == "bool" else 10, shape).astype(dtype)
    extreme = generator.choice(edges(dtype), shape)
    if dtype != "bool" and generator.random() < 0.25:  # neighbours, which a narrower type cannot tell apart
        extreme = np.full(shape, generator.choice(edges(dtype)))
        steps = generator.integers(0, 3, shape).astype(dtype)
        with np.errstate(all="ignore"):
            extreme = (
                extreme - steps if dtype in INTEGERS else extreme * (1 - steps * ml_dtypes.finfo(dtype).eps)
            )
    return np.where(generator.random(shape) < wildness, extreme, values)


def scalar(generator, kind, wildness):
    """A Python `int` or `float`, or a NumPy scalar of the type that `kind` names."""
    value = array(generator, {int: "int64", float: "float64"}.get(kind, kind), (), wildness)[()]
    return value.item() if kind in (int, float) else value


def long_array(generator, dtype, shape):
    """Data on which rounding errors pile up, or on which part of a product overflows."""
    size = math.prod(shape)
    match generator.integers(4):
        case 0:
            values = np.full(size, generator.choice([0.1, 0.7, 1.0, 254.3]))
        case 1:
            values = np.resize([2.0, 0.5], size)
        case 2:
            values = generator.random(size, np.float32) + np.float32(generator.choice([0, 1000]))
        case _:
            values = np.ones(size, np.float32)
            values[0] = 2.0**24 if dtype in FLOATS else 100
    return values.astype(dtype).reshape(shape)
