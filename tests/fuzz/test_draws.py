"""Random nests that draw. Each draw of plain Python must be a new number, and the same under any schedule."""

import linecache
import random
from unittest import mock

import numpy as np
import pytest

import polyopt as po

HELPERS = """
import random
import numpy as np

def one(rng):
    return rng.random()

def some(rng, n):
    return rng.random(n)
"""
DRAWS = "rng.random()", "np.random.rand()", "random.random()", "one(rng)", "one(own)", "some(rng, 3)[m % 3]"
ROOM = 400


def _block(rng, depth, names):
    lines = []
    for _ in range(rng.randint(1, 2)):
        name, keep = f"v{next(names)}", "out[i, at] = {}; at += 1"
        if depth and rng.random() < 0.7:
            head = rng.choice(
                [
                    [f"for {name} in range(m):"],
                    [f"for {name} in range(i % 3, -2, -1):"],
                    [f"for {name} in range(lengths[i]):"],
                    [f"for {name} in (4, 4):"],
                    [f"for {name} in lengths[:2]:"],
                    [f"{name} = lengths[i]", f"while {name} > 0:", f"    {name} -= 1"],
                    ["if lengths[i] != 1:"],
                    ["if (i + m) % 2:"],
                ]
            )
            lines += [*head, *(f"    {line}" for line in _block(rng, depth - 1, names))]
        elif rng.random() < 0.3:
            lines += [f"{name} = {rng.choice(['some(own, 2)', 'np.random.rand(2, 2)[:, 1]'])}"]
            lines += [keep.format(f"{name}[0] + ({name}[1] - {name}[::-1][0])"), keep.format(f"{name}[1]")]
        else:
            lines.append(keep.format(rng.choice(DRAWS)))
    return lines


@mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
def trial(rng: random.Random) -> None:
    seeding = rng.choice(["pass", "pass", "np.random.seed(i)", "if i == 2: random.seed(m)"])
    body = "\n        ".join([seeding, "at = 0", *_block(rng, 3, iter(range(99)))])
    text = f"{HELPERS}\ndef f(out, lengths, m, rng):\n    own = np.random.default_rng(m)\n"
    text += f"    for i in range(len(out)):\n        {body}\n"
    name, scope = f"<draws {hash(text)}>", {}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), scope)
    lengths, m = np.array([rng.randrange(4) for _ in range(37)]), rng.randrange(4)

    def run(function):
        np.random.seed(100), random.seed(100)
        out = np.full((len(lengths), ROOM), -1.0)
        function(out, lengths, m, np.random.default_rng(100))
        return out

    plain, ours = run(scope["f"]), run(po.kernel(scope["f"], threads=3))
    assert ((plain < 0) == (ours < 0)).all(), text
    assert len(np.unique(ours[ours >= 0])) == (ours >= 0).sum(), text
    assert (ours == run(po.kernel(scope["f"], schedule=""))).all(), text


@pytest.mark.parametrize("seed", range(3))
def test_draws(seed):
    trial(random.Random(seed))
