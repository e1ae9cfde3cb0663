"""Arguments for the functions of memory.c, and their forms for C and for polyopt."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MEMORY = Path(__file__).with_name("memory.c")
RETURNS = {"between": "f8", "read_afterwards": "i8", "through_helpers": "i4", "move": "f8"}
VEC3 = np.dtype([(name, "f4") for name in "xyz"], align=True)
BODY = np.dtype([(name, "f8") for name in ("x", "y", "vx", "vy")])
PAIR = np.dtype([("re", "f8"), ("im", "f8")])
MASS = np.dtype([("at", "f8", 3), ("speed", "f8", 3), ("weight", "f8")])
RGB = np.dtype([(name, "u1") for name in "rgb"])
PARTICLE = np.dtype(
    [("tag", "i1"), ("at", VEC3), ("speed", VEC3), ("mass", "f8"), ("cell", "i2", 3)], align=True
)
FILTER = np.dtype([("calls", "i4"), ("stage", [("gain", "f4"), ("state", "f4")]), ("taps", "f4", 3)])
COUNT = np.dtype([("up", "i4"), ("down", "i4")])
COLOUR = np.dtype([(name, "f4") for name in ("alpha", "r", "g", "b")])
WAVE = np.dtype([("amplitude", "c16"), ("weight", "f8"), ("spare", "f8")])


@dataclass
class End:
    """A pointer so many elements into the argument before."""

    offset: int


@dataclass
class Rows:
    """An array that C reaches through tables of pointers, for its first axes."""

    array: np.ndarray
    depth: int = 1


def filled(rng, dtype, *shape):
    """Small whole numbers, and padding that is not zero."""
    array = np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize, 0x5A, np.uint8).view(dtype).reshape(shape)
    pending = [array]
    for part in pending:
        pending += [part[name] for name in part.dtype.names or ()]
        if not part.dtype.names:
            part[...] = rng.integers(0 if part.dtype.kind == "u" else -4, 5, part.shape)
    return array


def calls(n):
    """Equal data each time."""
    rng, m = np.random.default_rng(n), n % 5 + 1

    def new(dtype, *shape):
        return filled(rng, dtype, *shape)

    def matrix(rows, columns):
        return {"rows": rows, "columns": columns, "data": new("f8", rows * columns)}

    def table(rows, columns):
        return {"m": rows, "n": columns, "row": Rows(new("i4", rows, columns))}

    return {
        "gain": (np.uint64(n), new("f4", n), new("f4", n), np.float32(3)),
        "between": (new("f8", n), End(n)),
        "turn_round": (new("i4", n), End(n)),
        "by_rows": (m, n, n + 2, new("f4", m * n), new("f4", m * (n + 2))),
        "read_afterwards": (n, new("i4", n + 1), new("i4", n)),
        "triangle": (n, new("f8", n * (n + 1) // 2), new("f8", n)),
        "through_helpers": (m, n, new("f8", n), new("f8", m * n)),
        "untyped": (m, n, new("f8", m * n), new("i2", m * n)),
        "pitched": (m, n, 4 * n + 8, new("u4", m * (n + 2))),
        "swapped": (m, n, new("f8", n), new("f8", n)),
        "either": (n, new("i4", n), new("f4", n), new("f4", n)),
        "rows_of_arrays": (m, n, new("i4", m, n)),
        "drift": (n, new(BODY, n), np.float64(2)),
        "added": (n, new(PAIR, n), new(PAIR, n), np.float64(3)),
        "tinted": (n, new(COLOUR, n), new(COLOUR, n)),
        "kicked": (n, new(MASS, n)),
        "darken": ({"width": n, "height": m, "pixels": new("u1", m * n)},),
        "move": (n, new(PARTICLE, n)),
        "shortened": (n, new(VEC3, n)),
        "mirror": (m, n, new(RGB, m * n), new(RGB, m * n)),
        "in_two_axes": (m, n, new(VEC3, m, n), new("i4", n)),
        "product": (matrix(m, n), matrix(m, n + 1), matrix(n + 1, n)),
        "filtered": (n, new(FILTER, 1), new("f4", n)),
        "exchanged": (n, new(COUNT, 1), new(COUNT, 1)),
        "weigh": (n, new(WAVE, n + 2), new("i4", n), new("f8", n)),
        "rows_product": (m, n, Rows(new("f8", m, n)), Rows(new("f8", m, m)), Rows(new("f8", m, n))),
        "volume": (m, n, Rows(new("f4", 2, m, n), 2), new("f4", n)),
        "transposed": (table(n, m), table(m, n)),
        "pointers_to_structs": (n, Rows(new(BODY, n))),
        "coloured_rows": (m, n, Rows(new(RGB, m, n))),
    }


def for_polyopt(value):
    if isinstance(value, dict):
        return {name: for_polyopt(each) for name, each in value.items()}
    return value.offset if isinstance(value, End) else value.array if isinstance(value, Rows) else value


def for_c(arguments, kept):
    """As `call_c` takes them. `kept` collects the tables, which must outlive the call."""

    def table(array, depth):
        if not depth:
            return array
        rows = [table(array[n : n + 1].reshape(array.shape[1:]), depth - 1) for n in range(len(array))]
        kept.extend(rows)
        return np.array([row.ctypes.data for row in rows], np.uintp)

    def passed(value, before=None):
        if isinstance(value, dict):
            kept.append(items := {name: passed(each) for name, each in value.items()})
            types = [(name, "i4" if isinstance(each, int) else np.uintp) for name, each in items.items()]
            numbers = (each if isinstance(each, int) else each.ctypes.data for each in items.values())
            return np.array([tuple(numbers)], np.dtype(types, align=True))
        if isinstance(value, End):
            return np.uint64(before.ctypes.data + value.offset * before.itemsize)
        return table(value.array, value.depth) if isinstance(value, Rows) else value

    return [passed(value, before) for value, before in zip(arguments, (None, *arguments), strict=False)]


def contents(value):
    """Every byte that a call can change."""
    if isinstance(value, dict | tuple):
        return [contents(each) for each in (value.values() if isinstance(value, dict) else value)]
    value = for_polyopt(value)
    return ctypes.string_at(value.ctypes.data, value.nbytes) if isinstance(value, np.ndarray) else value
