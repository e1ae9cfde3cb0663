"""Random functions that call themselves, beside their own Python. All arithmetic is on small integers."""

import copy
from random import Random

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import assert_same, defined


class Writer:
    """`g(a, log, v, d, x)` has a shared array and list, a part `v` of `a`, a depth and a number."""

    def __init__(self, random):
        self.random, self.calls_left, self.loops = random, random.randint(1, 3), 0
        self.is_void = random.random() < 0.25

    def pick(self, *options):
        return self.random.choice(options)

    def call(self):
        self.calls_left -= 1
        part, number = self.pick("v", "v", "v[1:]", "v[: len(v) // 2]"), self.number(False)
        return self.pick(
            f"g(a, log, {part}, d - 1, {number} % 7)", f"g(a, log, {part}, x={number} % 5, d=d - 2)"
        )

    def number(self, may_call=True, depth=2):
        if may_call and not self.is_void and self.calls_left > 0 and self.random.random() < 0.3:
            return self.call()
        if not depth or self.random.random() < 0.3:
            return self.pick("x", "y", "d", "3", "int(a[x % 5])", "int(a[0])", "len(v)", "len(log)")
        left, right = (self.number(may_call, depth - 1) for _ in range(2))
        form = self.pick(
            "({} + {})", "({} - {})", "min({}, {})", "({} or {})", "({} and {})", "({} if x % 2 else {})"
        )
        return form.format(left, right)

    def block(self, depth, in_loop=False):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def inner(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth - 1, in_loop)]

    def statement(self, depth, in_loop):
        kind = self.pick("set", "set", "call", "call", "jump", *["if", "loop"] * depth)
        if kind == "call" and self.calls_left > 0:
            return [
                self.call()
                if self.is_void
                else f"{self.pick('y +=', 'x =', 'a[0] +=', '')} {self.call()} % 9".strip()
            ]
        if kind == "jump":
            leave = "return" if self.is_void else f"return {self.number()} % 11"
            return [f"if {self.number()} % 3 == 0: {self.pick(leave, *['break', 'continue'] * in_loop)}"]
        if kind == "if":
            return [
                f"if {self.number()} % 2:",
                *self.inner(depth, in_loop),
                "else:",
                *self.inner(depth, in_loop),
            ]
        if kind == "loop":
            self.loops += 1
            i = f"i{self.loops}"
            head = self.pick(
                *(
                    [f"for {i} in {each}:"]
                    for each in ("range(x % 3)", "(2, 5)", "v[:2]", "reversed(range(2))")
                ),
                [f"for {i}, y in enumerate((x, 4)):"],
                [f"{i} = 0", f"while {i} < 2:", f"    {i} += 1"],
            )
            otherwise = ["else:", *self.inner(depth, in_loop)] if self.random.random() < 0.3 else []
            return [*head, *self.inner(depth, True), f"    y += int({i})", *otherwise]
        form = self.pick(
            "x = {}", "y += {}", "a[y % 5] = {}", "a[x % 5] += {}", "log.append({})", "v[:1] = {}"
        )
        return [form.format(f"{self.number()} % 13")]

    def text(self):
        body = self.block(2)
        body += [self.call()] * (self.calls_left > 0) + [
            "a[1] += y % 3" if self.is_void else "return (x + y) % 17"
        ]
        head = ["if d <= 0: return" + " x" * (not self.is_void), "y = 1"]
        lines = "".join(f"    {line}\n" for line in head + body)
        caller = "def f(a, d):\n    log = [0]\n    return g(a, log, a[1:], d, 2), log\n"
        return f"def g(a, log, v, d, x):\n{lines}{caller}"


def trial(random):
    text = Writer(random).text()
    function = defined(text)
    kernel = po.kernel(function)
    for depth in 0, 1, 3:
        ours = np.array([random.randint(0, 9) for _ in range(5)]), depth
        theirs = copy.deepcopy(ours)
        try:
            assert_same((kernel(*ours), ours), (function(*theirs), theirs))
        except Exception as error:
            raise AssertionError(text) from error


@pytest.mark.parametrize("seed", [*range(3), 9351])
def test_agrees_with_python(seed):
    trial(Random(seed))
