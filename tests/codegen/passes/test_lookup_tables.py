import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.lower import machine_ir

SQUARES = np.arange(256, dtype="f4") ** 2
GRID = np.arange(36).reshape(6, 6) ** 2 % 11
STEPS = (0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9)


def lookups(keys, out):
    for i in range(len(keys)):
        out[i] = SQUARES[keys[i]] + GRID[keys[i] % 6 - 3, i % 6] + (STEPS[keys[i]] if i < 3 else -1)


def test_constants_are_looked_up_in_memory():
    keys = np.arange(-5, 250)
    ours, theirs = np.zeros(len(keys)), np.zeros(len(keys))
    kernel = po.kernel(lookups)
    kernel(keys, ours), lookups(keys, theirs)
    np.testing.assert_array_equal(ours, theirs)
    schedule = kernel.schedule_for(keys, ours)
    arrays = machine_ir(schedule.lowered()[1], schedule.target).arrays
    assert sum(name.startswith("$table") for name in arrays) >= 3
    keys[200] = 256
    with pytest.raises(IndexError, match="index 256"):
        kernel(keys, ours)


def test_a_table_in_the_subscript_of_a_sum():
    def count(keys):
        counts = np.zeros(11, np.int64)
        for key in keys:
            counts[GRID[key // 6, key % 6]] += STEPS[key % 14]
        return counts

    keys = np.arange(30_000) * 7 % 36
    np.testing.assert_array_equal(po.kernel(count)(keys), count(keys))
