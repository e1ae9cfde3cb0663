"""C loops with random headers and jumps, on integers of every width and sign, against gcc."""

import tempfile
from pathlib import Path
from random import Random

import numpy as np
import pytest

import polyopt as po
from tests.c_reference import as_reference, assert_same_effect, call_c, copies
from tests.c_runner import needs_gcc

TYPES = ["int", "int", "long", "unsigned", "unsigned long", "short", "unsigned char", "signed char"]
ENDLESS = -999  # what the reference returns from a loop that runs for too long to compare


class Writer:
    def __init__(self, rng):
        self.rng, self.labels = rng, 0

    def value(self, outer):
        choices = [
            "0",
            "1",
            "3",
            "n",
            "n",
            "m",
            "n - 1",
            "n + m",
            "n * m",
            "n / 2",
            "x[1]",
            "d",
            "d + 2",
            "-2",
        ]
        return self.rng.choice(choices + [form.format(v) for v in outer for form in ("{}", "x[{} & 7]")])

    def step(self, name, sign):
        size = self.rng.choice(["1", "1", "1", "2", "3", "m", "d"])
        if size == "1":
            return self.rng.choice([f"{name}{sign * 2}", f"{sign * 2}{name}"])
        return self.rng.choice([f"{name} {sign}= {size}", f"{name} = {name} {sign} {size}"])

    def test(self, counter, sign, outer):
        rng = self.rng
        symbol = rng.choice(["<", "<", "<=", "!="] if sign == "+" else [">", ">", ">=", "!="])
        side = rng.choice(["{}"] * 4 + ["{} + 1", "2 * {}", "{} - 2"]).format(counter)
        test = f"{side} {symbol} {self.value(outer)}"
        if rng.random() < 0.15:
            return counter if sign == "-" else f"!({side} >= {self.value(outer)})"
        return test + rng.choice([""] * 5 + [" && m > 1", " && x[h & 7] != 2", " && k < 9"])

    def loop(self, outer):
        rng, name = self.rng, "ij"[len(outer)]
        sign, form = rng.choice("++-"), rng.choice(["for", "for", "while", "do", "in test", "do, in test"])
        start, step = f"{name} = {self.value(outer)}", self.step(name, sign)
        second = rng.choice(["k++", "k += 2", "k--", "k += m", "h++"])
        test = self.test(f"({step})" if "in test" in form else name, sign, outer)
        self.labels += 1
        label = f"next{self.labels}"
        body = f"TICK {self.block([*outer, name], label, 2)} {label}:"
        if form == "for":
            return f"for ({start}; {test}; {step}, {second}) {{ {body}; }}"
        body = f"{{ {body} {second}; {'' if 'in test' in form else step}; }}"
        return (
            f"{{ {start}; do {body} while ({test}); }}"
            if "do" in form
            else f"{{ {start}; while ({test}) {body} }}"
        )

    def block(self, counters, label, depth):
        return " ".join(self.statement(counters, label, depth) for _ in range(self.rng.randint(1, 2)))

    def statement(self, counters, label, depth):
        rng, v = self.rng, self.rng.choice(counters)
        kind = rng.choice(["store", "store", "hash", "loop", "jump", "if", "switch"][: 7 if depth else 3])
        condition = rng.choice([f"x[{v} & 7] > 1", f"{v} > m", "h & 1", f"{v} + 1 == n", "k > 4"])
        if kind == "loop" and len(counters) < 2:
            return self.loop(counters)
        if kind == "jump":
            jump = rng.choice(["break", "continue", f"goto {label}", "goto end", "return k"])
            return f"if ({condition}) {jump};"
        if kind in ("if", "switch"):
            one, other = (self.block(counters, label, depth - 1) for _ in range(2))
            if kind == "if":
                return f"if ({condition}) {{ {one} }} else {{ {other} }}"
            return (
                f"switch ({v} & 3) {{ case 1: {one} {rng.choice(['break;', ''])} default: {other} case 3:; }}"
            )
        return f"h = h * 31 + {v};" if kind == "hash" else f"y[{rng.choice([v, 'k'])} & 15] += {v} % 5 + 1;"

    def function(self):
        scalars = " ".join(
            f"{self.rng.choice(TYPES)} {each};" for each in ("i = 0", "j = 0", "k = 0", "d = x[0]")
        )
        results = " ".join(f"y[{16 + n}] = {v};" for n, v in enumerate("ijk") if self.rng.random() < 0.6)
        body = f"{scalars} unsigned h = 0; {self.loop([])} end: {results} return h & 0xffff;"
        return f"int f(int n, int m, int *x, long *y) {{ {body} }}"


def trial(rng):
    text = Writer(rng).function()
    limited = text.replace("{ ", "{ int fuel = 0; ", 1).replace(
        "TICK", f"if (++fuel > 700) return {ENDLESS};"
    )
    reference = as_reference(limited).f
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.c").write_text(text.replace("TICK", ""))
        run = po.compile(po.Schedule(po.from_c(Path(folder, "f.c"))))
    for _ in range(8):
        x = np.array([rng.randint(-1, 6) for _ in range(8)], np.int32)
        arguments = rng.choice([0, 1, 2, 7, 12, -1]), rng.randint(0, 3), x, np.zeros(19, np.int64)
        if call_c(reference, copies(arguments), "int32") != ENDLESS:
            try:
                assert_same_effect(run, reference, arguments, "int32", f"{arguments[:3]}\n{text}")
            except po.ArgumentError as error:
                raise AssertionError(f"{arguments[:3]}\n{text}") from error


@needs_gcc
@pytest.mark.parametrize("seed", range(3))
def test_random_loops(seed):
    trial(Random(seed))
