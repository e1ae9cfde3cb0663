"""Random C as people write it: every kind of loop, jump, pointer and struct, with no undefined behaviour.

A vector has n + 2 elements and a matrix m rows of n. Subscripts reach both ends, so that a sanitizer sees a
stray lane.
"""

import re
from dataclasses import dataclass
from functools import partial
from string import Template

PRELUDE = """\
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include "c_driver.h"
#define MIN(a, b) ((a) < (b) ? (a) : (b))
static inline float clamp(float v, float top) { if (v > top) return top; return v < -top ? -top : v; }
static inline pair turned(pair v) { pair t = {-v.im, v.re}; return t; }
static inline void bump(unsigned *to, unsigned by) { *to += by; }
"""
# `e` may overlap `f`, and `rows` one another. The others are apart, so they may be `restrict`.
PARAMETERS = {
    **{"n": "int n", "m": "int m", "gap": "int gap", "f": "float *f", "e": "float *e", "d": "double *{}d"},
    **{"x": "int *{}x", "u": "unsigned *{}u", "c": "signed char *{}c", "a": "float *{}a"},
    **{"z": "double complex *{}z", "h": "_Float16 *{}h", "bodies": "struct body *{}bodies"},
    **{"pairs": "pair *{}pairs", "image": "struct picture *image", "rows": "double **rows"},
    **{"column": "const int *{}column", "start": "const int *{}start"},
}
LOCALS = {"s": "double s = 1;", "k": "unsigned k = 3;", "found": "int found = -1;"}
REALS = ("f", "e", "f", "e", "d")
# For each kind of loop, the feature that it needs and its spellings.
LOOPS = {
    "plain": ("", ["for (int $i = 0; $i < $n; $i++) {BODY}"]),
    "plain_too": ("", ["for (int $i = 0; $i < $n; ++$i) {BODY}"]),
    "plain_down": ("", ["for (int $i = $n - 1; $i >= 0; $i--) {BODY}"]),
    "while": (
        "",
        [
            "int $i = 0;\nwhile ($i < $n) {BODY$i++;\n}",
            "int $i = $n;\nwhile ($i--) {BODY}",
            "int $i = -1;\nwhile (++$i != $n) {BODY}",
            "int $i = 0;\nfor (;;) {\nif ($i >= $n) break;BODY$i += 1;\n}",
        ],
    ),
    "do": (
        "",
        [
            "int $i = 0;\nif ($n > 0) { do {BODY} while (++$i < $n); }",
            "int $i = 0, $t = $n;\nif ($t) { do {BODY$i++;\n} while (--$t); }",
        ],
    ),
    "several_counters": (
        "",
        [
            "for (int $i = 0, $t = $n - 1; $i < $t; $i++, $t--) {BODY}",
            "for (int $t = $n, $i = 0; $t > 0; $t -= 2, $i++) {BODY}",
        ],
    ),
    "step_from_data": (
        "",
        [
            "for (int $i = 0; $i < $n; $i += gap) {BODY}",
            "for (int $i = 1; $i < $n; $i <<= 1) {BODY}",
            "for (int $i = 0; $i < $n; $i += 1 + (column[$i % (n + 2)] & 3)) {BODY}",
        ],
    ),
    "bound_in_a_struct": ("structs", ["for (int $i = 0; $i < image->$member; $i++) {BODY}"]),
    "pointer_as_counter": (
        "pointers",
        [
            "for (const float *$t = f; $t < f + n; $t++) {\nint $i = $t - f;\n(void)$i;BODY}",
            "for (const float *$t = f + n; $t != f;) {\nint $i = --$t - f;\n(void)$i;BODY}",
        ],
    ),
    "bound_from_data": (
        "gathers",
        [
            "for (int $i = start[$first]; $i < start[$last]; $i++) {BODY}",
            "for (int $i = 0; $i < n && x[$i] != 9; $i++) {BODY}",
        ],
    ),
}
ALONG_ROWS = ("pointer_as_counter", "bound_from_data")


@dataclass(frozen=True)
class CProgram:
    name: str
    text: str
    parameters: tuple[str, ...]
    constructs: frozenset[str]
    strict_fp: bool


@dataclass
class Loop:
    """What the statements of a loop may use. `before` and `last` grow as they ask for variables."""

    counter: str  # 0 <= counter < n, or m
    may_continue: bool
    before: list[str]
    last: list[str]  # the end of each iteration


class Writer:
    def __init__(self, rng):
        self.rng, self.constructs, self.count = rng, set(), 0
        self.inner = self.outer = None  # the loops over n and over m
        self.exit = None  # a label after the nest
        # A program of a few features is more often optimised than one of all.
        features = ("jumps", "pointers", "structs", "rows", "complex", "half", "scalars", "gathers")
        self.features = set(rng.sample(features, rng.choice((1, 2, 2, 3))))

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def draw(self, **kinds):
        """Calls one of the functions that are given, and notes its name. A false one is left out."""
        name = self.rng.choice([name for name, make in kinds.items() if make])
        if not name.startswith("plain"):
            self.constructs.add(name.replace("_", " "))
        return kinds[name]()

    def has(self, feature, make):
        return feature in self.features and make

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    # Expressions

    def index(self):
        i = self.inner.counter
        return self.draw(
            plain=lambda: i,
            plain_too=lambda: self.one_of(i, i, f"{i} + 1", f"{i} + 2", f"n + 1 - {i}"),
            gather=self.has("gathers", lambda: f"column[{i}]"),
        )

    def element(self):
        """A float that can be assigned."""
        i, r = self.inner.counter, self.outer and self.outer.counter
        return self.draw(
            plain=lambda: f"{self.one_of(*REALS)}[{self.index()}]",
            flat_matrix=r and (lambda: f"a[{r} * n + {i}]"),
            array_of_structs=self.has("structs", lambda: self.member(self.index())),
            row_pointers=r
            and self.has("rows", lambda: f"rows[{self.one_of(r, r, f'm - 1 - {r}', '0')}][{i}]"),
            pointer_sum=self.has("pointers", lambda: f"(*({self.one_of(*REALS)} + ({self.index()})))"),
            moving_pointer=self.has("pointers", self.cursor),
            induction_variable=self.has("scalars", self.induction),
        )

    def member(self, index):
        return self.one_of(
            f"bodies[{index}].{self.one_of('x', 'y', 'mass')}",
            f"pairs[{index}].{self.one_of('re', 'im')}",
            f"(pairs + ({index}))->im",
        )

    def cursor(self):
        """It moves at most once in an iteration."""
        p, array = self.fresh("p"), self.one_of("f", "e")
        if self.outer and self.rng.random() < 0.5:
            self.outer.before.append(f"float *{p} = a;")
            return f"(*{p}++)"
        start, use, step = self.one_of(
            *[(array, f"(*{p}++)", "")] * 2,
            (f"{array} + n + 2", f"(*--{p})", ""),
            (f"&{array}[1]", f"{p}[{self.one_of(-1, 0, 1)}]", self.one_of(f"++{p};", f"{p} += 1;")),
        )
        self.inner.before.append(f"float *{p} = {start};")
        self.inner.last.append(step)
        return use

    def induction(self):
        at, kind = self.fresh("at"), self.one_of("int", "int", "size_t", "long", "unsigned")
        if self.outer and self.rng.random() < 0.6:
            self.outer.before.append(f"{kind} {at} = 0;")
            return f"a[{at}++]"
        start, use, step = self.one_of(
            ("0", f"{at}++", ""), ("n + 2", f"--{at}", ""), ("2", at, f"{at} += 1;")
        )
        self.inner.before.append(f"{kind} {at} = {start};")
        self.inner.last.append(step)
        return f"{self.one_of(*REALS)}[{use}]"

    def carried(self):
        """Its value is from an earlier iteration."""
        name, older = self.fresh("before"), self.fresh("before")
        self.inner.before.append(f"float {name} = 2;")
        value = self.one_of(*[f"{self.one_of('f', 'e')}[{self.index()}]"] * 2, f"2 * d[{self.index()}]")
        if self.rng.random() < 0.3:
            self.inner.before.append(f"float {older} = -1;")
            self.inner.last.append(f"{older} = {name}; {name} = {value};")
            return older
        self.inner.last.append(f"{name} = {value};")
        return name

    def small(self):
        """An int of a few bits."""
        i, r = self.inner.counter, self.outer and self.outer.counter
        return self.draw(
            plain=lambda: self.one_of(f"c[{self.index()}]", f"(x[{self.index()}] % 5)", f"({i} & 3)"),
            array_of_structs=self.has("structs", lambda: f"(bodies[{self.index()}].id & 7)"),
            struct_of_arrays=r and self.has("structs", lambda: f"image->pixels[{r} * image->width + {i}]"),
        )

    def unsigned(self):
        a = self.one_of(f"u[{self.index()}]", f"u[{self.index()}]", f"(unsigned)x[{self.index()}]")
        return self.one_of(a, f"({a} {self.one_of(*'+-*&^')} (unsigned){self.small()})", f"({a} >> 3)")

    def real(self, depth=1):
        if not depth:
            return self.draw(
                plain=self.element,
                plain_too=self.element,
                plain_number=lambda: self.one_of("2.0f", "3.0", f"(float){self.small()}"),
                carried_value=self.has("scalars", self.carried),
                struct_member=self.has("structs", lambda: "image->look.gain"),
                complex=self.has("complex", lambda: f"{self.one_of('creal', 'cimag')}(z[{self.index()}])"),
                half=self.has("half", lambda: f"(float)h[{self.index()}]"),
            )
        return self.one_of(
            lambda: self.real(0),
            *[lambda: f"({self.real(0)} {self.one_of(*'++-*')} {self.real(depth - 1)})"] * 4,
            lambda: f"{self.one_of('fabs', '-')}({self.real(depth - 1)})",
            lambda: f"clamp({self.real(depth - 1)}, 5)",
            lambda: f"({self.condition()} ? {self.real(0)} : {self.real(0)})",
        )()

    def condition(self):
        i = self.inner.counter
        return self.one_of(
            *[lambda: f"{self.element()} {self.one_of('<', '>')} {self.one_of(0, 0, 8, -8)}"] * 3,
            lambda: f"{self.small()} == 2",
            lambda: f"({self.small()} & 1)",
            lambda: self.one_of(f"{i} % 3 == 1", f"{i} > m", f"2 * {i} >= n"),
            lambda: f"({self.small()} > 0 {self.one_of('&&', '||')} {self.element()} > 1)",
        )()

    # Statements

    def assignment(self):
        i, r = self.inner.counter, self.outer and self.outer.counter
        operator = self.one_of("=", "=", "+=", "-=")
        return self.draw(
            plain=lambda: f"{self.element()} {operator} {self.real()};",
            plain_too=lambda: f"{self.element()} = {self.real()};",
            plain_integer=lambda: self.one_of(
                f"u[{self.index()}] {operator} {self.unsigned()};",
                f"{self.one_of('x', 'c')}[{self.index()}] = {self.small()} - {self.small()};",
                f"k {self.one_of('+=', '^=')} {self.unsigned()};",
            ),
            plain_sum=lambda: f"s += {self.real()};",
            last_index=self.has("scalars", lambda: f"if ({self.condition()}) found = {i};"),
            backward_dependence=self.has("scalars", self.backward),
            struct_value=self.has("structs", self.struct_value),
            struct_of_arrays=r
            and self.has("structs", lambda: f"image->pixels[{r} * image->width + {i}] /= 2;"),
            pointer_argument=self.has("pointers", lambda: f"bump(&u[{self.index()}], {self.unsigned()});"),
            complex=self.has("complex", self.complex_assignment),
            half=self.has("half", lambda: f"h[{i}] = {self.real()};"),
            half_sum=self.has("half", lambda: f"h[{i}] += h[{i} + 2];"),
        )

    def backward(self):
        i, (p, q) = self.inner.counter, self.rng.sample(("f", "e", "d"), 2)
        first = f"{p}[{i} + 1] = {q}[{i}] + {self.real(0)};"
        return f"{first}\n{q}[{i} + 1] = {self.real(0)} - {self.one_of(p, q)}[{i} + 2];"

    def struct_value(self):
        to, of, name = self.index(), self.index(), self.fresh("t")
        return self.one_of(
            f"pairs[{to}] = turned(pairs[{of}]);",
            f"bodies[{to}] = bodies[{of}];",
            f"{{ struct body *{name} = &bodies[{to}]; {name}->x += {name}->mass * 2; }}",
            f"{{ pair {name} = pairs[{of}]; {name}.re += 1; pairs[{to}] = {name}; }}",
        )

    def complex_assignment(self):
        to, of = f"z[{self.index()}]", f"z[{self.index()}]"
        return self.one_of(
            lambda: f"{to} *= {self.one_of('I', '(1 + 2 * I)', '2')};",
            lambda: f"{to} = conj({of}) + {self.real(0)};",
            lambda: f"{to} = {self.real(0)} * I - {of};",
            lambda: f"s += creal({to} * {of});",
        )()

    def statement(self, depth):
        jumps = depth and "jumps" in self.features
        return self.draw(
            plain=self.assignment,
            plain_too=self.assignment,
            plain_branch=depth and (lambda: self.branch(depth)),
            switch=jumps and self.switch,
            goto=jumps and self.skip,
            plain_jump=jumps and (lambda: f"if ({self.condition()}) {self.jump()}"),
        )

    def branch(self, depth):
        text = f"if ({self.condition()}) {{ {self.statement(depth - 1)} }}"
        return text + (f" else {{ {self.assignment()} }}" if self.rng.random() < 0.4 else "")

    def jump(self):
        return self.draw(
            **{"break": lambda: "break;", "continue": self.inner.may_continue and (lambda: "continue;")},
            return_in_a_loop=lambda: f"return s + {self.inner.counter};",
            goto_out_of_a_nest=lambda: f"goto {self.way_out()};",
        )

    def way_out(self):
        self.exit = self.exit or self.fresh("done")
        return self.exit

    def skip(self):
        label, join = self.fresh("skip"), self.fresh("join")
        first = f"if ({self.condition()}) goto {label};\n{self.assignment()}\n"
        if self.rng.random() < 0.5:
            return f"{first}{label}: ;"
        return f"{first}goto {join};\n{label}: ;\n{self.assignment()}\n{join}: ;"

    def switch(self):
        labels = self.rng.sample(
            ["case 0:", "case 1: case 3:", "case 2:", "default:"], self.rng.randint(2, 3)
        )
        ends = ("break;", "break;", "break;", "", "continue;" * self.inner.may_continue)
        cases = (f"{label} {self.assignment()} {self.one_of(*ends)}" for label in labels)
        return f"switch ({self.small()} & 3) {{\n" + "\n".join(cases) + "\n}"

    # Loops

    def header(self, i, n):
        """A loop round BODY, in which 0 <= i < n."""
        forms = {
            kind: texts
            for kind, (feature, texts) in LOOPS.items()
            if (not feature or feature in self.features) and (n == "n" or kind not in ALONG_ROWS)
        }
        text = self.draw(**{kind: partial(self.one_of, *texts) for kind, texts in forms.items()})
        r = self.outer and self.outer.counter
        return Template(text).substitute(
            i=i,
            n=n,
            t=self.fresh("t"),
            member="width" if n == "n" else "height",
            first=r or 0,
            last=f"{r} + 1" if r else "m",
        )

    def loop(self, extent, body):
        counter = self.fresh("i" if extent == "n" else "r")
        opening, closing = self.header(counter, extent).split("BODY")
        loop = Loop(counter, closing.startswith("}"), [], [])
        setattr(self, "inner" if extent == "n" else "outer", loop)
        text = body()
        setattr(self, "inner" if extent == "n" else "outer", None)
        return "\n".join(filter(None, [*loop.before, opening, text, *loop.last, closing]))

    def row(self):
        return self.loop("n", lambda: "\n".join(self.statement(1) for _ in range(self.one_of(1, 1, 2))))

    def with_scratch(self):
        self.constructs.add("malloc")
        memory = self.one_of("malloc((n + 2) * sizeof *scratch)", "calloc(n + 2, sizeof(float))")
        fill = f"for (int i = 0; i < n + 2; i++) scratch[i] = 2 * {self.one_of(*REALS)}[i];"
        use = self.loop("n", lambda: f"{self.element()} = scratch[{self.index()}] + {self.real(0)};")
        return f"float *scratch = {memory};\n{fill}\n{use}\nfree(scratch);"

    def nest(self):
        kind = self.rng.random()
        if kind < 0.04:
            return self.with_scratch()
        if kind < (0.9 if "rows" in self.features else 0.35):
            return self.loop("m", self.row)
        return self.row()


def random_program(rng, name):
    writer = Writer(rng)
    nest = writer.nest()
    if writer.exit:
        nest = f"{{\n{nest}\n}}\ns -= 4;\n{writer.exit}: ;"
    if rng.random() < 0.85:
        nest = f"#pragma scop\n{nest}\n#pragma endscop"
    words = set(re.findall(r"(?<![.>\w])\w+", nest)) | {"n"}
    parameters = tuple(each for each in PARAMETERS if each in words)
    restrict = "restrict " if rng.random() < 0.6 else ""
    head = ", ".join(PARAMETERS[each].format(restrict) for each in parameters)
    used = [each for each in LOCALS if each in words]
    body = [*map(LOCALS.get, used), nest, f"return {' + '.join(['0.0', *used])};"]
    text = "\n".join([f"double {name}({head}) {{", *body, "}", ""])
    return CProgram(name, text, parameters, frozenset(writer.constructs), rng.random() < 0.4)
