"""Names that trade their arrays."""

import random

import pytest

from tests.frontends.python.agreement import agrees, data, defined, refusal, temporaries
from tests.fuzz.trades import trial

UPDATE = "a[1:] = b[:-1] + c[1:] - d[1:]"
BODIES = {
    "four": f"for t in range(k):\n {UPDATE}\n a, b, c, d = b, c, d, a",
    "two pairs": f"for t in range(k):\n {UPDATE}\n a, b = b, a\n old = c\n c = d\n d = old",
    "while": f"while k > 0 and a[1] < 9:\n {UPDATE}\n a, b, c = c, a, b\n k -= 1",
    "nested": f"for s in range(k):\n for t in range(k):\n  {UPDATE}\n  a, b = b, a\n b[0] += 1",
    "on data": f"for t in range(k):\n {UPDATE}\n if a[2] > b[2]:\n  a, b = b, a",
    "in some turns": f"for t in range(k):\n {UPDATE}\n if t % 3 == 1:\n  continue\n a, c = c, a",
    "again, after a choice": (
        "for t in range(k):\n if a[0] > b[0]:\n  a, b = b, a\nn = 0\n"
        f"while n < 3:\n n += 1\n if k > 1:\n  continue\n {UPDATE}\n a, c = c, a"
    ),
    "once": "if a[0] > b[0]:\n a, b = b, a\na[:] += k",
    "a second name": f"for t in range(k):\n {UPDATE}\n if a[0] > 0:\n  a = d",
}


def function_of(body):
    lines = [*body.splitlines(), "b[0] = 5", "return a, b.copy()"]
    return defined("def f(a, b, c, d, k):\n" + "".join(f" {line}\n" for line in lines))


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_nothing_is_copied(body):
    function = function_of(body)
    calls = [(*(data(9, seed=k + n) for n in range(4)), k) for k in (0, 1, 2, 3, 6)]
    agrees(function, *calls)
    assert not any(rank for name, rank in temporaries(function, *calls[0]).items() if name in "abcd")


def test_too_many_arrangements():
    body = "for t in range(k):\n a[0] += 1\n if a[0] > b[0]:\n  a, b = b, a\n a, b, c, d = b, c, d, a"
    assert "more than 12 ways: keep them as the rows" in str(refusal(function_of(body), *[data(3)] * 4, 2))


@pytest.mark.parametrize("seed", [*range(4), 1830, 4927, 10877])
def test_random_trades(seed):
    trial(random.Random(seed))
