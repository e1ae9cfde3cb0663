"""Random scalar code with branches, jumps and helpers, compiled, against Python."""

from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

import polyopt as po
from tests.frontends.python.agreement import agrees, data, defined
from tests.fuzz.effort import effort

VARIABLES = ("a", "b", "n", "i", "j")
PRELUDE = """
def bump(A, k):
    A[k % 5] += 1
    return A[0]

def fold(x, y):
    if x > y:
        x, y = y, x - 1
    for step in range(2):
        x = (x + y) % 7
    return x

def pick(x, y):
    z = x - y
    if z < 0:
        return y
    return z % 5
"""


@dataclass
class Writer:
    draw: object

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def value(self, depth=2):
        if not depth or self.pick(False, False, True):
            return self.pick(*VARIABLES, "1", "-2", "A[1]", "B[-1]", "len(A)")
        form = self.pick(
            *("({} + {})", "({} - {})", "({} * {} % 11)", "max({}, {})", "A[({} + {}) % 5]", "B[{} % 5 - 3]"),
            *("({} if {} > 0 else {})", "({} or {})", "bump(A, {})", "fold({}, {})", "pick({}, {})"),
        )
        return form.format(*(self.value(depth - 1) for _ in range(form.count("{}"))))

    def condition(self):
        form = self.pick("{} < {}", "{} == {}", "{} > 0 and {} < 2", "{} % 2 or not {} < 1", "0 <= {} < {}")
        return form.format(self.value(1), self.value(1))

    def target(self):
        return (
            self.pick(*VARIABLES)
            if self.pick(True, True, False)
            else f"{self.pick('A', 'B')}[{self.value(1)} % 5]"
        )

    def statement(self, depth, in_loop):
        form = self.pick(
            "=", "=", "+=", "pair", *(("if", "if", "else", "jump", "for", "for") if depth else ())
        )
        if form == "pair":
            return [f"{self.target()}, {self.target()} = {self.value(1)}, {self.value(1)}"]
        if form == "for":
            items = self.pick("range(3)", "range(m)", "range(m, 0, -2)", "B", "(2, 0)", "A[1:m] * 2")
            return [f"for {self.pick('i', 'j')} in {items}:", *self.block(depth - 1, True)]
        if form in ("=", "+="):
            return [f"{self.target()} {form} {self.value()}"]
        lines = [f"if {self.condition()}:", *self.block(depth - 1, in_loop)]
        if form == "jump":
            return [*lines, " continue" if in_loop else f" return {self.value(1)}, a"]
        return lines + (["else:", *self.block(depth - 1, in_loop)] if form == "else" else [])

    def block(self, depth, in_loop):
        return [f" {line}" for _ in range(self.pick(1, 2, 3)) for line in self.statement(depth, in_loop)]


@st.composite
def kernels(draw):
    body = Writer(draw).block(3, False)
    return "\n".join(
        ["def f(A, B, m, n):", " a, b, i, j = 0, A[0], 1, m", *body, " return a + 3 * i, b - j + n"]
    )


@effort(quick=15, one_in=40)
@given(kernels())
def test_variables_agree_with_python(text):
    calls = [
        (data(5, dtype="int64", seed=m) % 7 - 3, data(5, dtype="int64") % 5, m, 2 - m) for m in (1, 2, 5)
    ]
    try:
        agrees(defined(PRELUDE + text), *calls)
    except po.SourceError as error:
        assert (
            "changes what its own condition reads" in error.reason or "changes the subscript" in error.reason
        )
