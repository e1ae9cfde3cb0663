"""Random loops that step integer scalars, in Python beside itself and in C beside gcc."""

import re
import tempfile
from pathlib import Path
from random import Random

import numpy as np
import pytest

import polyopt as po
from tests.c_reference import as_reference, call_c, copies
from tests.c_runner import needs_gcc
from tests.frontends.python.agreement import assert_same, defined

SCALARS = ("k", "j", "h")
LENGTH = 1201
SIZES = [(0, 3, 1), (3, 0, 2), (1, 1, -1), (5, 7, 3), (2, 37, 1), (9, 2, 0)]
C_TYPES = ["int", "int", "long", "unsigned", "unsigned long", "unsigned char", "short"]
PYTHON_TYPES = ["int", "int", "int", "int", "np.int64", "np.uint8", "np.int32"]


class Writer:
    """Statements in what Python and C share. A loop or a branch is a tuple."""

    def __init__(self, random, is_c):
        self.random, self.pick, self.is_c = random, lambda *options: random.choice(options), is_c

    def amount(self, loops):
        plain = self.pick("1", "1", "1", "2", "3", "7", "s", "n", "D[1]")
        return self.pick(
            plain, plain, plain, self.pick(*SCALARS), *loops[-1:], *(f"D[{i}]" for i in loops[:-1])
        )

    def subscript(self, loops):
        x = self.pick(*SCALARS)
        forms = [x, x, x, f"{x} + 1", f"2 * {x}", f"{x} % 16", f"{x} >> 1", f"600 - {x}", f"{x} & 7"]
        return f"AT({self.pick(*forms, *(f'{x} + {i}' for i in loops), *loops)})"

    def condition(self, loops):
        i, x = self.pick(*loops or ["n"]), self.pick(*SCALARS)
        on_data = f"B[{self.subscript(loops)}] > 0"
        return self.pick(
            f"{i} % 2 == 0", f"{i} % 3 != 1", f"{i} < 3", "s > 0", f"{x} < n + 300", f"{i} > m", on_data
        )

    def step(self, loops):
        x, y = self.pick(*SCALARS), self.pick(*SCALARS)
        return self.pick(
            *[f"{x} += {self.amount(loops)}"] * 5,
            f"{x} -= {self.amount(loops)}",
            f"{x} = {y} + {self.pick('0', '1', 's')}",
            f"{x} = {self.pick('300', 'n', 'D[0]', *loops, *loops)}",
            f"{x} = 601 - {x}",
        )

    def statement(self, loops, depth):
        kind = self.pick("step", "step", "store", "store", *("for", "for", "if", "both")[: 4 * bool(depth)])
        if kind == "step":
            return self.step(loops)
        if kind == "store":
            value = self.pick(
                f"B[{self.subscript(loops)}]", self.pick(*SCALARS), f"A[{self.subscript(loops)}] + 1"
            )
            return f"A[{self.subscript(loops)}] {self.pick('=', '=', '+=')} {value}"
        if kind == "for":
            return self.loop(loops, depth)
        shared = [self.step(loops)] * (kind == "both")
        sides = (shared + self.block(loops, depth - 1, least) for least in (1, 0))
        return "if", self.condition(loops), *sides

    def loop(self, loops, depth):
        ends = ["n", "m", "4", *loops[-1:], *(f"{i} + 1" for i in loops[-1:])]
        bounds = self.pick("0", "0", "1", *loops[-1:]), self.pick(*ends), self.pick(1, 1, 1, 1, 2, 3)
        if self.random.random() < 0.2:
            bounds = bounds[1], bounds[0], -bounds[2]
        if not self.is_c and self.random.random() < 0.08:
            bounds = (x := self.pick(*SCALARS)), f"{x} + 3", 1
        name = "abc"[len(loops)]
        return "for", name, *bounds, [*self.block([*loops, name], depth - 1, 1), self.step([*loops, name])]

    def block(self, loops, depth, least):
        return [self.statement(loops, depth) for _ in range(self.random.randint(least, 2))]

    def triangle(self):
        """A packed one, by rows, whose neighbouring rows may or may not be apart."""
        x, bounds = self.pick(*SCALARS), self.pick(("0", "a + 1"), ("a", "n"), ("0", "a"), ("0", "n - a"))
        target, item = f"A[AT({x}{self.pick('', '', ' + 1', ' - a')})]", self.pick("a", f"A[AT({x})]")
        use = f"{target} {self.pick('=', '+=')} B[b] + {item}"
        after = self.pick([], [], [f"{x} += 1"], [f"{x} -= 1"])
        return "for", "a", "0", "n", 1, [("for", "b", *bounds, 1, [use, f"{x} += 1"]), *after]

    def program(self):
        starts = [f"{x} = {self.pick('0', '100', '200', '200', 'n', 'D[0]', 'm + 100')}" for x in SCALARS]
        nest = self.triangle() if self.random.random() < 0.2 else self.loop([], self.pick(1, 2, 2, 3))
        return starts, [nest, *self.block([], 1, 0)]


def python_lines(block):
    for item in block or ["pass"]:
        if isinstance(item, str):
            yield item.replace("AT", "")
        elif item[0] == "for":
            yield "for {} in range({}, {}, {}):".format(*item[1:5])
            yield from (f"    {line}" for line in python_lines(item[5]))
        else:
            for head, side in (f"if {item[1].replace('AT', '')}:", item[2]), ("else:", item[3]):
                yield from (head, *(f"    {line}" for line in python_lines(side)))


def c_lines(block):
    for item in block:
        if isinstance(item, str):
            yield f"{item};"
        elif item[0] == "for":
            _, i, start, stop, step, body = item
            yield f"for (int {i} = {start}; {i} {'<' if step > 0 else '>'} {stop}; {i} += {step}) {{"
            yield from (*c_lines(body), "}")
        else:
            yield from (f"if ({item[1]}) {{", *c_lines(item[2]), "} else {", *c_lines(item[3]), "}")


def arguments(m, n, s):
    numbers = np.random.default_rng([m, n])
    return m, n, s, *numbers.integers(-9, 9, (2, LENGTH)), numbers.integers(0, 4, 700).astype(np.int32)


def python_trial(random):
    starts, body = Writer(random, False).program()
    dtype = random.choice(PYTHON_TYPES)
    lines = [re.sub(r"= (.*)", rf"= {dtype}(\1)", line) for line in starts] + list(python_lines(body))
    text = "def f(m, n, s, A, B, D):\n" + "".join(f"    {line}\n" for line in lines)
    text = re.sub(r"(D\[\w\])", r"int(\1)", text) + f"    return {', '.join(random.sample(SCALARS, 2))}\n"
    function = defined(text)
    kernel = po.kernel(function)
    for sizes in SIZES:
        ours, theirs = arguments(*sizes), arguments(*sizes)
        try:
            with np.errstate(all="ignore"):
                expected = function(*theirs)
        except OverflowError:  # a Python integer does not fit a narrow type
            continue
        except IndexError:
            with pytest.raises((IndexError, OverflowError, po.ArgumentError)):
                kernel(*ours)
            continue
        try:
            actual = kernel(*ours)
            assert [int(each) for each in actual] == [int(each) for each in expected]
            assert_same(ours, theirs)
        except po.SourceError as error:
            assert dtype == "np.uint8" and "uint8" in error.reason, text
        except OverflowError:
            with pytest.raises(FloatingPointError), np.errstate(over="raise"):
                defined(text, int=np.int64)(*arguments(*sizes))
        except Exception as error:
            raise AssertionError(f"{sizes}\n{text}") from error


def c_trial(random):
    starts, body = Writer(random, True).program()
    lines = [f"{random.choice(C_TYPES)} {line};" for line in starts] + list(c_lines(body))
    text = "long f(int m, int n, int s, long *A, long *B, int *D) {{\n{}\nreturn {};\n}}\n"
    checked = f"int strays;\n#define AT(x) ((unsigned long)(x) < {LENGTH} ? (x) : (strays = 1, 0))\n"
    checked += text.format("\n".join(["strays = 0;", *lines]), "strays ? -1 : 2 * (k + 3L * j)")
    text = text.format("\n".join(lines).replace("AT", ""), "2 * (k + 3L * j)")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.c").write_text(text)
        compiled = po.compile(po.from_c(Path(folder, "f.c")))
        reference = as_reference(checked)["f"]
        for sizes in SIZES:
            ours = copies(theirs := arguments(*sizes))
            if (expected := call_c(reference, theirs, "int64")) != -1:
                try:
                    assert compiled(*ours) == expected
                    assert_same(ours, theirs)
                except Exception as error:
                    raise AssertionError(f"{sizes}\n{text}") from error


def trial(random):
    random.choice([python_trial, c_trial])(random)


@pytest.mark.parametrize("seed", range(2))
def test_python(seed):
    python_trial(Random(seed))


@needs_gcc
@pytest.mark.parametrize("seed", range(2))
def test_c(seed):
    c_trial(Random(seed))
