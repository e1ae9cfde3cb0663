"""Subscripts that depend on data, in scalars and in vectors, beside plain Python."""

import numpy as np
import pytest

import polyopt as po
from tests.guard_pages import SIDES, guarded
from tests.machine_ir import RUNNABLE


def take(table, at, out):
    for i in range(len(out)):
        out[i] = table[at[i]]


def neighbours(table, at, out):
    for i in range(len(out)):
        k = at[i]
        out[i] = table[k - 1] + table[k] + table[k + 1] * table[k + 3]


def sample(picture, rows, columns, out):
    for i in range(len(out)):
        r, c = int(rows[i]), int(columns[i])
        if -2 <= r < picture.shape[0] - 1 and 0 <= c < picture.shape[1] - 1:
            out[i] = picture[r, c] + picture[r, c + 1] + picture[r + 1, c] + picture[r + 1, c + 1]
        out[i] += picture[r, c] if r == c == 1 else 0


def shifted(x, shifts, out):
    for i in range(len(out)):
        out[i] = x[i + shifts[0]] + x[(i + shifts[1]) % len(x)] + x[shifts[2] - i]


def lengths(points, ends, out):
    for i in range(len(out)):
        a, b = ends[i, 0], ends[i, 1]
        dx = points[a, 0] - points[b, 0]
        dy = points[a, 1] - points[b, 1]
        a = ends[i, 1] // 2
        out[i] = dx * dy + points[b, 2] * points[b, 3] + points[a, 1]


def compiled(source, args, lanes, target="host"):
    schedule = po.Schedule(po.kernel(source).program(*args), target=po.Target.named(target))
    return po.compile(schedule.vectorize("i", lanes) if lanes > 1 else schedule, threads=1)


def assert_like_python(source, kernel, *args):
    expected = args[-1].copy()
    source(*args[:-1], expected)
    kernel(*args)
    np.testing.assert_array_equal(args[-1], expected)


@pytest.mark.parametrize(
    ("dtype", "index", "lanes", "target"),
    [
        ("uint8", "uint8", 128, "host"),
        ("int16", "int8", 32, "host"),
        ("float32", "uint16", 16, "host"),
        ("float64", "int32", 4, "host"),
        ("int64", "int64", 1, "host"),
        *(("float32", "int32", 16, target) for target in RUNNABLE[1:3]),
    ],
)
def test_tables_of_every_size(dtype, index, lanes, target):
    random = np.random.default_rng(0)
    for source, below, above in (take, 0, 0), (neighbours, 1, 3):
        kernel = compiled(source, [np.zeros(1, each) for each in (dtype, index, dtype)], lanes, target)
        for size in (1, 5, 8, 9, 12, 16, 17, 20, 32, 33, 36, 64, 65, 68, 129, 256, 257, 260)[bool(above) :]:
            highest = min(size - 1, np.iinfo(index).max) - above
            for side, lowest in zip(SIDES, (0, max(-size, np.iinfo(index).min)), strict=True):
                table = guarded(random.integers(0, 9, size).astype(dtype), side)
                at = random.integers(lowest + below, highest + 1, 300).astype(index)
                assert_like_python(source, kernel, table, at, np.zeros(300, dtype))
            for wrong in size - above, below - size - 1:
                if np.iinfo(index).min < wrong <= np.iinfo(index).max - above:
                    at[70] = wrong
                    with pytest.raises(IndexError, match=str(size if wrong > 0 else -size - 1)):
                        kernel(table, at, np.zeros(300, dtype))


@pytest.mark.parametrize(("dtype", "lanes"), [("float64", 1), ("float64", 8), ("float32", 16), ("uint8", 32)])
def test_lanes_that_are_off_load_nothing(dtype, lanes):
    random = np.random.default_rng(0)
    rows, columns = random.uniform(-4, 12, (2, 500)) * np.repeat([1, 1e15, 0.2, 1], 125)
    out = np.zeros(500, dtype)
    kernel = compiled(sample, [np.zeros((9, 7), dtype), rows, columns, out], lanes)
    for side in SIDES:
        picture = guarded(random.integers(0, 9, 63).astype(dtype), side).reshape(9, 7)
        assert_like_python(sample, kernel, picture, rows, columns, out)
    assert_like_python(sample, kernel, np.zeros((0, 0), dtype), rows + 1e3, columns * 0 - 5, out)
    for wrong, error in (np.nan, ValueError), (np.inf, OverflowError), (2.0**63, OverflowError):
        rows[40] = wrong
        with pytest.raises(error):
            kernel(picture, rows, columns, out)
    rows[40] = -(2.0**63)
    assert_like_python(sample, kernel, picture, rows, columns, out)


@pytest.mark.parametrize(("dtype", "lanes"), [("float64", 8), ("int16", 32)])
def test_fields_of_gathered_records(dtype, lanes):
    random = np.random.default_rng(0)
    points, ends = random.integers(0, 9, (23, 4)).astype(dtype), random.integers(-23, 23, (100, 2))
    kernel = compiled(lengths, [points, ends, np.zeros(100, dtype)], lanes)
    for side in SIDES:
        assert_like_python(lengths, kernel, guarded(points, side), ends, np.zeros(100, dtype))
    ends[9, 1] = 23
    with pytest.raises(IndexError):
        kernel(points, ends, np.zeros(100, dtype))


def test_a_shift_that_depends_on_data():
    x, out = np.arange(50.0) ** 2, np.zeros(37)
    kernel = compiled(shifted, [x, np.zeros(3, int), out], 8)
    for side in SIDES:
        for shifts in [0, 0, 36], [13, 20, 49], [-5, -3, 10], [-50, 1005, -14]:
            assert_like_python(shifted, kernel, guarded(x, side), np.array(shifts), out)
    for shifts in [14, 0, 36], [-51, 0, 36], [0, 0, 50], [0, 0, -15], [2**63 - 3, 0, 36]:
        with pytest.raises((IndexError, OverflowError)):
            kernel(x, np.array(shifts), out)


def pair_in_a_choice(points, table, at, out):
    for i in range(len(out)):
        k = at[i]
        out[i] = table[k] + table[k + 1] + (table[k] * table[k + 1] if k > 5 else 0.0)


def pair_in_two_statements(points, table, at, out):
    for i in range(len(out)):
        k = at[i]
        out[i] = points[k, 0] + points[k, 1]
        out[i] += points[k, 0] * points[k, 1] + table[k] + table[k + 1]


def pair_in_a_prefix(points, table, at, out):
    for i in range(len(out)):
        seen = points[: i + 12]
        out[i] = seen[at[i], 0] + seen[at[i], 1]


@pytest.mark.parametrize("source", [pair_in_a_choice, pair_in_two_statements, pair_in_a_prefix])
def test_pairs_wherever_they_stand(source):
    random = np.random.default_rng(0)
    points, table = random.integers(0, 9, (50, 9)) * 1.0, np.arange(50.0)
    args = [points, table, np.arange(35) % 15 - 3, np.zeros(35)]
    assert_like_python(source, compiled(source, args, 8), *args)
