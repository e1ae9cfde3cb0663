"""Random changes to dictionaries and sets, beside their own Python."""

from random import Random

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import defined

KEYS = ["x", "x % 7", "int(x) << 40", "x / 8", "x * 1e-30", "(x % 5, i % 3)", "(x, 0.5)", "np.int8(x % 100)"]
STATEMENTS = [
    "d[K] = i",
    "d[K] = d.get(K, 0) + 1",
    "total += d.setdefault(K, i)",
    "total += d.pop(K, -1)",
    "if K in d: d[K] += total % 5",
    "if K in d.keys(): del d[K]",
    "if d.get(K) is None: total += 3",
    "s.add(K)",
    "s.discard(K)",
    "if K in s: s.remove(K)",
    "if K not in s and s: total += len(s)",
    "if i % 50 == 49: d.clear()",
    "if i % 20 == 0: total += sum(d.values())",
    "if i % 30 == 0: total += len(s & set(d)) + 2 * len(s.difference(d)) + 3 * len(s | {K})",
    "if i % 30 == 1: s.update(d)",
    "if i % 40 == 2:\n            for n, (key, value) in enumerate(d.items()): d[key] = value + n",
]
RESULTS = ["d", "list(d.values())", "{key: 1 for key in d}", "sorted(s)", "[key for key in d]", "s.copy()"]


def trial(random):
    key = random.choice(KEYS)
    lines = random.sample(STATEMENTS, random.randint(2, 4)) + random.sample(
        STATEMENTS[:3] + STATEMENTS[7:8], 1
    )
    random.shuffle(lines)
    body = "".join(
        f"        x = a[(i * {random.randint(1, 3)}) % len(a)]\n        {line}\n" for line in lines
    )
    text = (
        "def f(a):\n    d, s, total = {}, set(), 0\n    for i in range(len(a)):\n"
        f"{body.replace('K', key)}    return total, len(d), s, {random.choice(RESULTS)}\n"
    )
    function = defined(text)
    kernel = po.kernel(function)
    for size, spread in (0, 1), (1, 1), (37, 9), (500, 300):
        a = np.array([random.randint(-spread, spread) for _ in range(size)], np.int64)
        try:
            actual, expected = kernel(a), function(a)
            assert actual == expected
            assert isinstance(expected[-1], set) or list(actual[-1]) == list(expected[-1])
        except Exception as error:
            raise AssertionError(text) from error


@pytest.mark.parametrize("seed", range(1, 2))
def test_agrees_with_python(seed):
    trial(Random(seed))
