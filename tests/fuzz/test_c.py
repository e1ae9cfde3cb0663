"""Random C against gcc, through the JIT and through `cc`; and broken C, which may only be refused."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.cc.rewrite import rewrite_c
from tests.c_reference import as_reference, assert_same_effect, call_c
from tests.c_runner import load_c, needs_gcc
from tests.frontends.c.sample_calls import SAMPLES
from tests.fuzz import c_campaign
from tests.fuzz.c_programs import CProgram
from tests.fuzz.effort import over_seeds

BATCH = 4  # functions for each run of gcc
LENGTH = 160
ARRAYS = {"d": "float64", "f": "float32", "x": "int32", "u": "uint32", "c": "int8", "w": "int64"}
HEAD = "double {}(int n, int m, double *d, float *f, int *x, unsigned *u, signed char *c, long *w)"
PRELUDE = "#include <math.h>\n#include <stdlib.h>\n#define MIN(a, b) ((a) < (b) ? (a) : (b))\n"
INTEGER_TYPES = ("int", "unsigned", "long", "unsigned long", "short", "unsigned char", "signed char", "_Bool")


class Writer:
    """Writes a function that is free of undefined behaviour, given that signed integers wrap round."""

    def __init__(self, rng):
        self.rng = rng
        self.counters = []  # each stays between 0 and 10
        self.locals = []

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def index(self):
        a, b = (self.one_of(*self.counters * 3, "n", "m", "2") for _ in range(2))
        return self.one_of(
            *[a, f"{a} + {b}", f"10 - {a}"] * 2,
            f"{a} * n + {b}",
            f"({a} - {b}) / 2 + 9",
            f"({a} - 4) % 3 + 2",
            f"({a} & 3) + ({b} >> 1)",
            f"MIN({a}, {b})",
            f"x[{a}] & 7",
        )

    def integer(self, depth):
        if depth == 0:
            constant = self.one_of("3", "-7", "5u", "0xFFFFFFFF", "1L << 33", "'a'")
            element = f"{self.one_of(*'xucw')}[{self.index()}]"
            return f"({self.one_of(constant, element, element, 'k', 'n', *self.counters, *self.counters)})"
        a, b = self.integer(depth - 1), self.integer(self.rng.randrange(depth))
        return self.one_of(
            *[f"({a} {self.one_of(*'+-*&|^')} {b})"] * 3,
            f"({a} {self.one_of(*'/%')} (({b} & 7) + 1))",
            f"({a} {self.one_of('/', '%', '<<', '>>')} 3)",
            f"({self.one_of(*'-~!')}{a})",
            f"(({self.one_of(*INTEGER_TYPES)}){a})",
            f"({a} {self.one_of('<', '>=', '==', '&&', '||')} {b})",
            f"MIN({a}, {b})",
            f"({self.condition(0)} ? {a} : {b})",
        )

    def real(self, depth):
        if depth == 0:
            element = f"{self.one_of(*'df')}[{self.index()}]"
            return self.one_of(element, element, "s", "0.1f", "2.5", *self.locals)
        a, b = self.real(depth - 1), self.one_of(self.real, self.integer)(self.rng.randrange(depth))
        return self.one_of(
            *[f"({a} {self.one_of(*'+-*/')} {b})"] * 3,
            f"{self.one_of('fabs', 'floorf', '(float)', '-')}({a})",
            f"MIN({a}, {b})",
        )

    def condition(self, depth):
        a, b = (self.one_of(*self.counters, "n", "m") for _ in range(2))
        if depth and self.rng.random() < 0.4:
            return f"({self.condition(0)} {self.one_of('&&', '||', '&& !')} ({self.condition(depth - 1)}))"
        on_data = self.one_of(f"{self.integer(depth)}", f"{self.real(0)} > 0")
        return self.one_of(f"{a} < {b} + 1", f"{a} % 2", f"{a} - 2u < 3", f"{a} * {b} != 4", on_data, on_data)

    def loop(self, depth):
        outer = self.one_of(*self.counters, "m")
        name = "ijl"[len(self.counters)]
        start = self.one_of("int ", "long ", "") + name
        header = self.one_of(
            *[f"{start} = 0; {name} < n; {name}++"] * 2,
            f"{start} = {outer}; {name} <= n; {name} += 2",
            f"{start} = n - 1; {name} >= {outer} / 2; --{name}",
            f"{start} = 9; {outer} < {name}; {name} = {name} - 3",
            f"unsigned {name} = 1; {name} < MIN(n, {outer} + 2) + 0u; {name}++",
        )
        self.counters.append(name if "unsigned" not in header else f"(int){name}")
        skip = self.one_of("", "", "", f"if ({self.condition(0)}) continue;\n")
        body = self.block(depth - 1, skip)
        self.counters.pop()
        return f"for ({header}) {body}"

    def statement(self, depth):
        kind = self.rng.random()
        if depth and len(self.counters) < 3 and kind < (0.35 if self.counters else 0.8):
            return self.loop(depth)
        if depth and kind < 0.5:
            otherwise = self.one_of("", f" else {self.block(depth - 1)}")
            return f"if ({self.condition(1)}) {self.block(depth - 1)}{otherwise}"
        whole, real = (f"{self.one_of(*names)}[{self.index()}]" for names in ("xucw", "df"))
        return self.one_of(
            f"{whole} {self.one_of('=', '+=', '^=', '*=')} {self.integer(2)};",
            f"{real} {self.one_of('=', '+=', '-=')} {self.real(2)};",
            f"k {self.one_of('=', '+=')} {self.integer(1)};",
            f"s {self.one_of('=', '+=')} {self.real(1)};",
            f"{real} = s = {self.real(1)};",
            f"{whole} = k++;",
        )

    def block(self, depth, first=""):
        known = list(self.locals)
        if self.rng.random() < 0.2:
            first += f"float t{len(known)} = {self.real(1)};\n"
            self.locals.append(f"t{len(known)}")
        statements = [self.statement(depth) for _ in range(self.rng.randint(1, 2))]
        self.locals = known
        return "{\n" + first + "\n".join(statements) + "\n}"

    def function(self, name):
        result = self.one_of("s", "s + k", "i + 16 * j", "0")
        region = f"#pragma scop\n{self.loop(3)}\n{self.statement(1)}\n#pragma endscop"
        scalars = "int i = -1, j = -1, l, k = m;\ndouble s = 1;"
        return f"{HEAD.format(name)} {{\n{scalars}\n{region}\nreturn {result};\n}}\n"


def arguments(n, m):
    generator = np.random.default_rng(n)
    return n, m, *((generator.normal(0, 40, LENGTH)).astype(int).astype(dtype) for dtype in ARRAYS.values())


@needs_gcc
@over_seeds(quick=1, one_in=200)
def test_random_c_matches_gcc(tmp_path_factory, seed):
    rng, path = random.Random(seed), tmp_path_factory.mktemp("c") / "random.c"
    functions = {f"f{number}": Writer(rng).function(f"f{number}") for number in range(BATCH)}
    path.write_text(PRELUDE + "".join(functions.values()))
    theirs = as_reference(path.read_text())
    rewritten = rewrite_c(path, lambda each: [po.auto(each.program, strict_fp=True)]).text.decode()
    ours = load_c(rewritten, ("-O0", "-w", "-fwrapv", "-fopenmp"))
    for name, text in functions.items():
        jit = po.compile(po.Schedule(po.from_c(path, name), strict_fp=True))
        for sizes in (0, 3), (1, 0), (7, 5), (10, 10):
            for run in jit, lambda *given, name=name: call_c(ours[name], given, "float64"):
                assert_same_effect(run, theirs[name], arguments(*sizes), "float64", f"{sizes}\n{text}")


def mangled(rng, text):
    words = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(words)), rng.choice(words)
        stray = rng.choice(
            [*"#\"'\\*&[](){},;:?=.\n\0é", "/*", "##", "\n#if ", "\n#define ", "int", "static", "1e"]
        )
        words[at : at + 1] = rng.choice(
            [[], [other], [stray], [stray, words[at]], [words[at], " ", other]]
        ) or [" "]
    return "".join(words[: rng.randrange(len(words))] if rng.random() < 0.1 else words)


@pytest.mark.filterwarnings("ignore::polyopt.FallbackWarning")
@over_seeds(quick=80, one_in=10)
def test_broken_c_is_refused_or_read(tmp_path_factory, seed):
    rng, path = random.Random(seed), tmp_path_factory.getbasetemp() / "mangled.c"
    prelude, *functions = re.split(r"\n(?=(?:void|int|double) \w+\()", SAMPLES.read_text("utf-8"))
    function = rng.choice(functions)
    text = mangled(rng, prelude) + function if rng.random() < 0.25 else f"{prelude}\n{mangled(rng, function)}"
    path.write_text(text, "utf-8")
    with suppress(po.SourceError):
        assert isinstance(po.from_c(path, re.findall(r"\w+", function)[1]), po.Program)
        assert rewrite_c(path, lambda each: [po.Schedule(each.program)]).text


@needs_gcc
def test_c_as_people_write_it_agrees_with_gcc_under_its_sanitizers():
    tally = c_campaign.tally_of(max(c_campaign.batches(range(24), 12), key=len))
    assert not tally["failures"] and tally["optimised"] > tally["unoptimised"]


@needs_gcc
@pytest.mark.parametrize(
    "body",
    [
        # A cursor that starts past the end, and a choice whose sides are statements.
        "int p = n + 2, q = n + 2; for (int i = 0; i < n; i++) if (f[i] > 0) d[--p] -= f[--q]; else s += 1;",
        "float *p = f, *q = f; for (int i = 0; i < n; i++) {"
        " s += d[i] < 8 ? *p++ : 2; if (d[i + 1] > 0 || *q++ > 1) d[i] = 1; }",
        # The element before the first is chosen only if the first has changed.
        "float first = f[0]; for (int i = 0; i < n; i++) f[i] = f[i] != first ? f[i - 1] : 1;",
        "float first = f[0]; for (int i = first > 99; i < n; i++) f[i] = f[i] != first ? f[i - 1] : 1;",
    ],
)
def test_branches_that_become_blends_read_only_what_the_source_may(body):
    region = f"\n#pragma scop\n{body}\n#pragma endscop\n"
    text = f"double g(int n, float *f, double *d) {{ double s = 1; {region} return s; }}"
    assert c_campaign.verdicts([CProgram("g", text, ("n", "f", "d"), frozenset(), True)]) == ["optimised"]


@needs_gcc
def test_a_sum_with_no_terms_leaves_its_array_alone():
    loops = "for (int r = 0; r < m; r += 2) for (int i = 0; i < n; i++) rows[0][i] += a[r * n + i];"
    text = f"double g(int n, int m, float *a, double **rows) {{ {loops} return 0; }}"
    program = CProgram("g", text, ("n", "m", "a", "rows"), frozenset(), False)
    assert c_campaign.verdicts([program]) == ["optimised"]


@needs_gcc
def test_the_campaign_sees_a_wrong_result_and_a_stray_read(monkeypatch):
    text = "double {}(int n, float *f) {{ for (int i = 0; i < n; i++) f[i] = f[i + 2]; "
    programs = [
        CProgram(name, text.format(name) + "return 0; }", ("n", "f"), frozenset(), True) for name in "gh"
    ]
    spoilt = programs[0].text.replace("i + 2", "i + 1") + programs[1].text.replace(
        "f[i + 2]", "f[i + 2] + 0 * f[i + 3]"
    )
    monkeypatch.setattr(c_campaign, "_rewritten", lambda *_: spoilt)
    wrong, stray = c_campaign.verdicts(programs)
    assert "f[i] at 0" in wrong and "heap-buffer-overflow" in stray
