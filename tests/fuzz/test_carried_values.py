"""Random loops that hand values between iterations, read near their stores and search, beside Python."""

from contextlib import suppress
from random import Random
from unittest import mock

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.strategies import vectorisation
from tests.frontends.python.agreement import assert_same, defined
from tests.fuzz.steps import random_step

ARRAYS, SCALARS, MARGIN = "ABC", "pqr", 4
SMALL_CHUNK = 160  # so that short arrays have several
SUBSCRIPTS = ["i"] * 6 + ["i + 1", "i - 1"] * 2 + ["i + 2", "i - 3", "i - 4", "n + 7 - i"]
REWRITES = {"scan": 4, "carry": 3, "extrapolate": 1, "seed_chunks": 1, "split_read": 1, "note_index": 1}
REWRITES |= {"split_targets": 1, "reorder_statements": 1}
MARKS = {"vectorize": 3, "parallel": 1}
WRAPS = "np.int32(i) * np.int32(900_000) * np.int32(9)"
LOOPS = ["4, n + 4", "4, n + 4", "4, n + 4", "n + 3, 3, -1", "4, n + 4, 2", "4 + y, n + 4"]


class Writer:
    def __init__(self, random, is_float):
        self.random, self.is_float = random, is_float

    def pick(self, *options):
        return self.random.choice(options)

    def element(self, arrays=ARRAYS + "XX"):
        return f"{self.pick(*arrays)}[y, {self.pick(*SUBSCRIPTS)}]"

    def value(self, scalars):
        def operand():
            return self.pick(self.element(), self.element(), *self.random.sample(scalars, len(scalars[:1])))

        form = self.pick("{}", "({} + {}) * H", "({} - {}) * H", "max({}, {})", "({} + {} - {}) * H * H")
        return form.format(operand(), operand(), operand())

    def condition(self):
        return f"{self.element('XXXA')} {self.pick('> 0', '> 6', '< -8', '> 30', '> 30', '== 3')}"

    def search(self):
        index = self.pick("i", "i", "2 * i + 1", "n - i + 9", "np.int32(i)", "y * 7 + i", WRAPS)
        test, item = self.condition(), self.element("XA")
        return self.pick(
            f"if {test}: at = {index}",
            f"at = {index} if {test} else at",
            f"if {test}: found = {item}",
            f"if {test}: found, at = {item}, {index}",
            f"if {test}: at = {index}; found = {item}",
            f"if at < 0 and {test}: at = {index}",
            f"if {test} and at == -1: at = {index}; found = {item}",
            f"if not seen and {test}: seen = True; found = {item}",
            f"if {test} and not seen: seen = True",
            f"if {test}: at, unread = {index}, {item}",
        )

    def carried(self):
        p, q = self.random.sample(SCALARS, 2)
        store = f"{self.element(ARRAYS)} = ({p} + {self.value(SCALARS)}) * H"
        update = self.pick(
            *[f"{p} = {self.value('')}"] * 3,
            f"{p} = {q}\n{q} = {self.value('')}",
            f"{p}, {q} = {q}, {self.value('')}",
            f"t = {self.value('')}\n{self.element('C')} = t\n{p} = t",
            f"if {self.condition()}: {p} = {self.value('')}",
            f"{p} = max({p}, {self.element('X')})",
            f"{p} = -{p}",
            f"{p} += {self.pick(self.element('X'), 'X[0, 0]', '2')}",
        )
        return "\n".join(self.pick((store, update), (store, update), (update, store)))

    def store(self):
        guard = self.pick("", "", "", "", f"if {self.condition()}: ", "if i > 9: ")
        return f"{guard}{self.element(ARRAYS)} = {self.value('')}"

    def function(self):
        kinds = self.pick(
            [self.search], [self.carried], [self.store] * 2, [self.store, self.carried, self.search]
        )
        parts = [self.pick(*kinds)() for _ in range(len(kinds) + self.pick(0, 0, 1))]
        body = "".join(f"            {line}\n" for line in "\n".join(parts).splitlines())
        starts = "p, q, r, found, at, seen = X[0, 0], X[0, 1], X[0, 2], X[0, 3], -1, False"
        outside, inside = self.pick((starts, "pass"), (starts, starts))
        rows = self.pick("range(len(X))", "range(len(X))", "(0,)", "(0,)", "(0,)")
        text = (
            f"def f(n, A, B, C, X, R):\n    {outside}\n    for y in {rows}:\n        {inside}\n"
            f"        for i in range({self.pick(*LOOPS)}):\n{body}        {self.pick('R[y] = at', 'pass')}\n"
            "    return p, q, r, found, at, seen\n"
        )
        return text.replace(" * H", " * 0.5" if self.is_float else "")


def scheduled(random, program):
    target = po.Target.named("avx2") if random.random() < 0.2 and po.Target().lanes(4) >= 8 else None
    if random.random() < 0.7:
        with mock.patch.object(vectorisation, "CHUNK", SMALL_CHUNK):
            return po.auto(program, target=target)
    schedule = po.Schedule(program, target=target)
    for weights in [REWRITES] * 12 + [MARKS] * 3:
        with suppress(po.ScheduleError):
            step = random_step(random, schedule, weights)
            schedule = schedule.take(step) if step else schedule
    return schedule


def trial(random):
    dtype = np.dtype(random.choice(["int32", "int64", "int16", "int8", "float64", "float64"]))
    text = Writer(random, dtype.kind == "f").function()
    function = defined(text)

    def arguments(n):
        arrays = np.random.default_rng(n).integers(-9, 10, (4, 3, n + 2 * MARGIN)).astype(dtype)
        arrays[:, :, n // 3 :: 150] += 35  # for searches to skip to
        return n, *(array.copy() for array in arrays), np.zeros(3, np.int64)

    try:
        schedule = scheduled(random, po.kernel(function).program(*arguments(9)))
        text += schedule.script
        compiled = po.compile(schedule)
        for n in 0, 1, 2, 5, 67, 156, 157, 511:
            ours, theirs = arguments(n), arguments(n)
            with np.errstate(all="ignore"):
                expected = function(*theirs)
            assert_same([float(each) for each in compiled(*ours)], [float(each) for each in expected], 1e-12)
            assert_same(ours, theirs, 1e-12)
    except Exception as error:
        raise AssertionError(f"{dtype}\n{text}") from error


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_python(seed):
    trial(Random(seed))
