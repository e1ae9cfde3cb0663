"""Small random kernels that mix Python's numbers with NumPy's, and extreme arguments for them.

`a`, `b` and `out` are vectors of one length, and `M` has rows of that length. `n` is a Python int, `x` a
Python float, and `c` a NumPy scalar.
"""

import re
from dataclasses import dataclass
from random import Random

import numpy as np

from polyopt.model.operators import BY_MATH, OPERATORS, Group
from tests.frontends.python.agreement import defined
from tests.fuzz import extremes
from tests.fuzz.extremes import FLOATS, HALVES, INTEGERS

CALLS = 10  # a call costs little beside a compilation
LENGTHS = (1, 2, 3, 4, 5, 8, 9, 17, 33, 70)
DTYPES = (*FLOATS * 5, *INTEGERS, "uint8", "int32", "int64", "int64", "int64", "bool")
FAMILIES = {
    **{
        "mapping": 5,
        "formula": 3,
        "accumulation": 3,
        "search": 2,
        "growth": 2,
        "hashing": 1,
        "histogram": 0.5,
    },
    **{"gather": 2, "records": 1, "register": 0.7},
    **{"unassigned": 2, "paths": 3, "nest": 1},
    **{"statement": 4, "reduction": 3, "twice": 0.7, "long": 0.3, "view": 0.7, "bits": 3},
}
SCHEDULES = {"auto": 7, "as written": 4, "steps": 6, "specialize": 2}

WHOLE = ("1", "2", "3", "7", "-1", "-3", "100", "255", "256", "300", "-129", "2**31", "2**53", "2**62")
REAL = ("0.0", "0.5", "0.1", "2.0", "-1.5", "1e-3", "1e10", "1e300", "1700000001.5", "math.inf", "-0.0")
# {w} is a whole number, {r} a float, {v} either, and {t} a truth value.
SHARED_FORMS = {
    "w": (
        *("({w} + {w})", "({w} - {w})", "({w} * {w})") * 3,
        *("({w} // {w})", "({w} % {w})", "({w} // 7)", "({w} % 10)", "(-{w})", "abs({w})", "({w} ** 2)"),
        *("({w} ** 5)", "({w} & {w})", "({w} | {w})", "({w} ^ {w})", "(~{w})", "({w} >> 3)", "({w} << 7)"),
        *("({w} << ({w} & 71))", "({w} >> ({w} & 71))", "({w} ** ({w} & 7))", "({w} & 255)", "np.abs({w})"),
        *("({w} & 2**64 - 1)", "({w} % 2**32)", "({w} << ({w} % 4 - 1))", "({t} + {w})"),
    ),
    "r": (
        *("({r} + {v})", "({v} - {r})", "({r} * {v})", "({v} / {v})") * 3,
        *("({r} // {v})", "({r} % {v})", "(-{r})", "abs({r})", "({r} ** 2)", "({r} ** 0.5)", "({r} ** -1)"),
        *("np.sqrt({r})", "np.exp({r})", "np.log({r})", "np.tanh({r})", "np.floor({r})", "np.rint({r})"),
        *("np.sign({r})", "np.maximum({r}, {v})", "np.minimum({v}, {r})"),
        *("np.{unary}({r})", "np.{binary}({r}, {v})"),
    ),
    "t": ("({v} < {v})", "({v} > {v})", "({v} <= {v})", "({v} >= {v})", "({v} == {v})", "({v} != {v})"),
}
SCALAR_FORMS = {
    "w": (
        *("int({v})", "int({w})") * 3,
        *("round({r})", "math.floor({r})", "math.ceil({r})", "math.trunc(float({r}))", "min({w}, {w})"),
        *("max({w}, {w})", "({w} if {t} else {w})", "np.{integer}({w})", "int({t})"),
        *("np.{integer}({r})", "divmod({w}, {w})[0]", "math.floor({w})", "round({w})", "({w} or {w})"),
        "int(min(max({v}, 0), 255))",
    ),
    "r": (
        *("float({v})", "float({v})", "np.float32({v})", "np.float64({v})", "min({r}, {v})", "max({v}, {r})"),
        *("({r} if {t} else {v})", "math.sqrt({v})", "math.log({v})", "math.exp({v})", "math.sin({v})"),
        *("math.{function}({v})", "math.pow({v}, {v})", "math.copysign({v}, {v})", "math.fmod({v}, {v})"),
        *("math.hypot({v}, {v})", "({w} ** ({w} % 4 - 2))", "({r} ** {v})", "({r} or {v})"),
    ),
    "t": ("math.isnan({r})", "math.isfinite({r})", "({t} and {t})", "({t} or {t})", "(not {t})"),
}
ARRAY_FORMS = {
    "w": (
        *("np.where({t}, {w}, {w})", "np.clip({w}, {w}, {w})", "np.clip({w}, 0, 256)", "np.clip({w}, -1, n)"),
        *("np.maximum({w}, {w})", "np.minimum({w}, {w})", "(a + {v}).astype(np.{integer})"),
    ),
    "r": (
        "np.where({t}, {r}, {v})",
        "np.clip({r}, {v}, {v})",
        "(a * {v}).astype(np.float32)",
        "np.round({r}, 1)",
    ),
    "t": ("np.isnan({r})", "({t} & {t})", "({t} | {t})"),
}
# Python ints alone, of which many are wanted only for some of their bits.
BIT_FORMS = (
    *("({w} * {w})", "({w} * 6364136223846793005)", "({w} + {w})", "({w} - {w})", "({w} << 33)") * 2,
    *("({w} ^ {w})", "({w} | {w})", "({w} & {w})", "(~{w})", "(-{w})", "({w} ** 3)", "abs({w})"),
    "max({w}, {w})",
    *("({w} >> 1)", "({w} >> 32)", "({w} >> 33)", "({w} >> ({w} & 63))", "({w} << ({w} & 71))", "({w} // 4)"),
    *("({w} // 3)", "({w} & -256)", "({w} & 0xFFFFFFFF)", "({w} % -16)", "({w} if {w} > 0 else {w})"),
)
MASKS = (
    *("& 255", "& 0x7FFFFFFF", "& 0xFFFFFFFF", "& 2**63 - 1", "& 2**48 - 1"),
    *("% 2**32", "% 2**62", "% 1000", "% n"),
)
# From the table of operators. Python's gamma functions are its own, and less accurate than libm's.
_ROWS = [row for row in OPERATORS.values() if row.group is Group.FUNCTION and "gamma" not in row.name]
NAMES = {
    "integer": INTEGERS,
    "function": ["fabs", *(row.math for row in _ROWS if row.math in BY_MATH and row.arity == 1)],
    "unary": [row.numpy[0] for row in _ROWS if row.numpy and row.arity == 1],
    "binary": [row.numpy[0] for row in _ROWS if row.numpy and row.arity == 2],
}
REDUCTIONS = ("sum", "sum", "mean", "var", "std", "prod", "max", "min", "argmax", "argmin", "any", "all")


@dataclass(frozen=True)
class Case:
    family: str
    source: str
    calls: tuple  # each is a tuple of arguments, and all have the same types
    schedule: str  # a key of SCHEDULES, or "tensorize"
    strict_fp: bool
    seed: int  # for the choice of steps

    @property
    def must_run(self):
        """Nothing in it is a reason to refuse or to raise."""
        return self.family == "hashing"

    @property
    def is_exact(self):
        """Its result does not depend on how its parts are rounded."""
        return self.family == "twice"

    @property
    def parameters(self):
        return re.findall(r"\w+", self.source.splitlines()[0])[2:]

    def function(self):
        return defined(self.source)


def random_case(seed, family=None, schedule=None, half=None):
    """With a `half`, that is most of its floats."""
    random = Random(seed)
    family = family or _weighted(random, FAMILIES)
    tiled = {"mapping": {"tensorize": 3}, "nest": {"tensorize": 30}}.get(family, {})
    schedule = schedule or _weighted(random, SCHEDULES | tiled)
    writer = _Writer(random, half)
    body = "".join(f"    {line}\n" for line in getattr(writer, family)())
    types = {name: kind for name, kind in writer.types.items() if re.search(rf"\b{name}\b", body)}
    generator = np.random.default_rng(seed)
    if family == "long":
        shapes = [
            (3, random.choice([20_011, 100_003])),
            (random.choice([1, 2]), random.choice([4099, 300_007])),
        ]
    else:
        shapes = [(random.choice([1, 2, 3, 5]), random.choice(LENGTHS)) for _ in range(CALLS)]
        shapes[-1] = (2, 0) if random.random() < 0.15 else shapes[-1]
    if schedule in ("specialize", "tensorize"):
        shapes = [shapes[0] if schedule == "specialize" else (4, random.choice([4, 8, 32]))] * len(shapes)
    calls = tuple(_arguments(generator, types, shape, family) for shape in shapes)
    return Case(family, f"def f({', '.join(types)}):\n{body}", calls, schedule, random.random() < 0.2, seed)


def _weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def _arguments(generator, types, shape, family):
    wildness = 0 if family in ("twice", "long") else generator.choice(extremes.WILDNESS)

    def argument(name, kind):
        if name in "nxc":
            return extremes.scalar(generator, kind, wildness and max(wildness, 0.4))
        if name == "out":
            return np.ones(shape[1], kind)
        if family == "long":
            return extremes.long_array(generator, kind, shape if name == "M" else shape[1:])
        return extremes.array(generator, kind, shape if name == "M" else shape[1:], wildness)

    return tuple(argument(name, kind) for name, kind in types.items())


class _Writer:
    """Each family's method gives the lines of a body."""

    def __init__(self, random, half=None):
        self.random = random
        dtypes = (*[half] * 30, *HALVES, *DTYPES) if half else DTYPES
        self.types = {name: random.choice(dtypes) for name in ("a", "b", "M", "out", "c")}
        self.types |= {"n": int, "x": float}
        if self.chance(0.5):
            self.types["b"] = self.types["M"] = self.types["a"]
        self.forms = SCALAR_FORMS | {"r": SCALAR_FORMS["r"] + ("np.float16({v})",) * 2 * bool(half)}
        self.leaves = {"w": ["n"], "r": ["x"]}
        self.read("c", "c")

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def kind(self, name):
        return "r" if self.types[name] in FLOATS + HALVES else "w"

    def read(self, name, text, weight=1):
        self.leaves[self.kind(name)] += [text] * weight

    def elements(self, index="i"):
        self.read("a", f"a[{index}]", 5)
        self.read("b", f"b[{index}]", 2)
        self.leaves["w"] += ["i"] * (index == "i") + ["len(a)"] * self.chance(0.3)

    def arrays(self):
        self.forms = ARRAY_FORMS
        self.read("a", "a", 5)
        self.read("b", "b", 3)

    def value(self, kind="v", depth=2):
        if kind == "v":
            kind = self.kind("a") if self.chance(0.65) else self.pick("w", "r")
        if kind != "t" and (depth <= 0 or self.chance(0.15)):
            constant = self.pick(*(WHOLE if kind == "w" else REAL))
            constant = f"({constant})" if "*" in constant or "-" in constant[0] else constant
            return constant if self.chance(0.2) else self.pick(*self.leaves[kind])
        forms = SHARED_FORMS[kind] + self.forms[kind] * (kind != "t" or depth > 0)
        return self.fill(self.pick(*forms), depth - 1)

    def fill(self, form, depth=1):
        def part(match):
            names = NAMES.get(match[1])
            return self.pick(*names) if names else self.value(match[1], depth - self.chance(0.3))

        return re.sub(r"\{(\w+)\}", part, form)

    def lines(self, *forms, depth=1):
        return [self.fill(form, depth) for form in forms]

    def array_value(self, depth):
        """An expression that reads `a`, and so is an array."""
        while not re.search(r"\ba\b", value := self.value("v", depth)):
            pass
        return value

    def mapping(self):
        self.elements()
        body = self.pick(
            *[self.lines("out[i] = {v}", depth=2)] * 4,
            self.lines("out[i] = {v}"),
            self.lines("out[i] += {v}"),
            self.lines("if {t}:", "    out[i] = {v}"),
            self.lines("t = {v}", f"out[i] = t {self.pick(*'+-*')} {{v}} if {{t}} else t"),
        )
        return ["for i in range(len(a)):", *_indented(body)]

    def formula(self):
        self.elements("0")
        return [f"return {self.value(self.pick('v', 'v', 'w', 't'), self.pick(1, 2, 2, 3))}"]

    def accumulation(self):
        self.elements()
        start = self.pick("0", "0.0", "1", "1.0", "n", "x", "c")
        update = self.pick(
            *("s += {v}", "s += {v}", "s += int({v})", "s -= {v}", "s *= a[i]", "s *= {v}", "s += {t}"),
            *("s = max(s, {v})", "s = min({v}, s)", "s = np.maximum(s, {v})"),
        )
        body = self.lines("if {t}:", f"    {update}") if self.chance(0.2) else self.lines(update)
        if self.chance(0.15):
            function = self.pick("sum", "sum", "math.prod")
            return self.lines(f"return {function}({self.pick('{v}', 'int({v})')} for i in range(len(a)))")
        body += ["out[i] = s"] * self.chance(0.15)
        return [f"s = {start}", "for i in range(len(a)):", *_indented(body), "return s"]

    def search(self):
        self.elements()
        start = self.pick("math.inf", "-math.inf", "math.inf", "0", "0.0", "-1", "a[0]", "x", "n", "1e300")
        test = self.pick(">", ">=") if start[0] == "-" else self.pick("<", "<", "<=", ">")
        item = self.pick("a[i]", "a[i]", self.value("v", 1))
        return [
            *(f"best, at = {start}, -1", "for i in range(len(a)):", f"    if {item} {test} best:"),
            *(f"        best = {item}", "        at = i", f"return {self.pick('at', 'best', 'best, at')}"),
        ]

    def growth(self):
        """Python ints that pass 64 bits in the longer loops."""
        self.elements()
        power, factor = self.pick(4, 11, 12, 20), self.pick(2, 3, 10, 31, -7, 1_000_003)
        body = self.pick(
            [f"s += 1 / (i + 1) ** {power}"],
            [f"s += (i * {factor}) ** {power} % 1000"],
            ["h *= i + 1", "s += 1 / h"],
            [f"h = h * {factor} + int({self.value('w', 0)})"],
            [f"h = (h * {factor} + int(a[i])) % {self.pick('1_000_000_007', '(2**61 - 1)', 'n')}"],
            ["h, s = h + s, h"],
            ["h += int(a[i]) * int(b[i])"],
            ["h += int(a[i])"],
            [f"h {self.pick('+=', '|=', '^=')} 1 << i"],
            ["h <<= 1", "out[i] = h > n"],
            [f"h = (h * {factor} + i) // 2"],
        )
        result = self.pick("h, s", "h, s", "h % 1000, s", "h > 0, s", "float(h) + s", "h >> 40, s", "h & 255")
        return [
            f"h, s = {self.pick('1', '1', 'n')}, 0",
            "for i in range(len(a)):",
            *_indented(body),
            f"return {result}",
        ]

    def hashing(self):
        """The high bits pass 64, but a mask drops them."""
        self.types["a"] = self.pick("uint8", "int8", "uint16", "int32", "uint32", "int64")
        factor = self.pick(31, 16_777_619, 2_654_435_761, 1_099_511_628_211, 6_364_136_223_846_793_005)
        bits = self.pick(16, 31, 32, 32, 48, 63)
        mask = self.pick(f"& {2**bits - 1:#x}", f"& {2**bits - 1:#x}", f"% 2**{min(bits, 62)}")
        mix = self.pick(
            f"h * {factor} + int(a[i])",
            f"(h ^ int(a[i])) * {factor}",
            f"(h << {self.pick(5, 13, 40)}) - h + int(a[i])",
            f"(h * {factor} + i) * {factor} ^ int(a[i])",
        )
        body = self.pick(
            *[[f"h = ({mix}) {mask}"]] * 2,
            [f"h = {mix}", f"h = h {mask}"],
            [f"h = ({mix}) {mask}", "h ^= h >> 7"],
        )
        return [
            f"h = {self.pick(0, 5381, 2_166_136_261)}",
            "for i in range(len(a)):",
            *_indented(body),
            "return h",
        ]

    def bits(self):
        self.types["a"] = self.pick(*INTEGERS)
        self.types["out"] = self.pick("int64", "int64", "uint64", "uint32", "uint8", "float64")

        def whole(depth, *variables):
            if not depth or self.chance(0.15):
                return self.pick(*variables * 2, "int(a[i])", "int(a[i])", "i", "n", f"({self.pick(*WHOLE)})")
            return re.sub("{w}", lambda _: whole(depth - 1, *variables), self.pick(*BIT_FORMS))

        # Only `h` feeds itself, and it is always masked, so Python's numbers stay short.
        update, mask = f"h = {whole(2, 'h', 'g')} {self.pick(*MASKS)}", self.pick(*MASKS, "& n", "")
        body = self.pick(
            [update],
            [f"g = {whole(1, 'h')}", update],
            [update, f"g = {whole(2, 'h')}"],
            [f"g += {whole(2)}"],
            [f"g = {whole(1)}", f"out[i] = {whole(2, 'g')} {mask}"],
            [f"out[i] = {whole(3)} {mask}"],
        )
        result = self.pick("h", "h", f"h, g {mask}", f"h, {whole(1, 'g').replace('[i]', '[0]')} {mask}")
        return ["h, g, i = 1, 2, 0", "for i in range(len(a)):", *_indented(body), f"return {result}"]

    def gather(self):
        self.types["out"] = self.pick(*FLOATS)
        self.elements()
        place = self.pick(
            *("int(b[i]) % len(a)", "int(b[i]) % 3", "min(max(int(b[i]), 1), len(a) - 2)", "int(b[i])"),
            *("i + n", "(i + n) % len(a)", "(i + int(b[0])) % len(a)", "int(b[0]) % 3 - i", "int(i * 0.7)"),
        )
        items = [f"{self.pick('a[{}]', 'a[{}]', 'M[0, {}]', 'M[i % len(M), {}]')}" for _ in range(3)]
        value = " + ".join(item.format(self.pick("k", "k", "k + 1", "k - 1", "k + 2")) for item in items)
        test = self.pick(
            *(f"{low} < k and k < len(a) - {self.pick(0, 2)}" for low in (0, "-len(a)")), "a[i] > x"
        )
        body = self.pick(
            [f"k = {place}", f"out[i] = {value}"],
            [f"k = {place}", f"if {test}:", f"    out[i] = {value}"],
            [f"k = {place}", f"out[i] = {value} if {test} else {self.value('v', 1)}"],
            [f"out[i] = a[{place}]"],
        )
        return ["for i in range(len(a)):", *_indented(body)]

    def records(self):
        step = self.pick(2, 3, 3, 4, 5, 6, 8, 9)
        first = self.pick(f"{step} * i", f"{step} * i", f"{step} * (len(a) // {step} - 1 - i)")
        for name in "a", "a", "b", "out":
            self.read(name, f"{name}[{first} + {self.random.randrange(step)}]", 3)
        fields = self.random.sample(range(step), self.pick(1, 2, step, step))
        body = [f"out[{first} + {field}] = {self.value('v', 1)}" for field in fields]
        body = self.pick(body, body, [f"if a[i] > {self.pick('x', 'b[i]')}:", *_indented(body)])
        return [f"for i in range(len(a) // {step}):", *_indented(body)]

    def register(self):
        self.types["a"] = self.pick(*INTEGERS)
        taps, item = self.random.getrandbits(self.pick(8, 16, 32)), "(int(a[i]) >> k)"
        step = self.pick(
            [f"h = (h >> 1) ^ ({taps} if (h ^ {item}) & 1 else 0)"],
            [f"h = (h >> {self.pick(1, 2)}) ^ {taps} * (h & 1) ^ (int(a[i]) & 255)"],
            ["if h & 128:", f"    h = (h << 1 ^ {taps}) & 0xFFFF", "else:", "    h = h << 1 & 0xFFFF"],
            [f"g = ({item} ^ h >> 3 ^ h >> 9) & 1", "h = (h << 1 | g) & 0xFFF"],
            [f"if {item} & 1:", f"    h = {self.pick('h ^ 5', 'h // 2', 'k')}"],
        )
        steps = [
            f"for k in range({self.pick(4, 8, 8, 11)}):",
            *_indented(step),
            self.pick("pass", "out[i] = h"),
        ]
        return [
            f"h = {self.pick('n', 'n & 0xFFFF', '1')}",
            "for i in range(len(a)):",
            *_indented(steps),
            "return h",
        ]

    def histogram(self):
        self.elements()
        whole = self.pick("int", "round", "math.floor", "math.ceil")
        place = self.pick("{}", "{} % len(out)", "min(max({}, 0), len(out) - 1)")
        item = f"{whole}({self.pick('a[i]', 'a[i] * 0.25', self.value('r', 1))})"
        return ["for i in range(len(a)):", f"    out[{place.format(item)}] += 1"]

    def unassigned(self):
        self.elements("0")
        before = self.pick(self.value("t", 1), "n == 1", "n > 3", "len(a) > 4", "x > 1")
        first, second = self.value("v", 1), self.value("v", 0)
        self.elements()
        loop, test = (
            "for i in range(len(a)):",
            self.pick("a[i] > x", "a[i] > b[i]", "i > n", self.value("t", 1)),
        )
        return self.pick(
            self.lines(loop, f"    if {test}:", f"        t = {self.pick('i', '{v}')}", "return t"),
            self.lines(loop, f"    if {test}:", "        t = {v}", "    out[i] = t"),
            self.lines(loop, "    if i > 0:", "        out[i] = t", f"    if {test}:", "        t = {v}"),
            self.lines(loop, f"    if {test}:", "        continue", "    t = {v}", "return t"),
            self.lines(
                f"for i in range({self.pick(2, 4)}, len(a)):", "    t = {v}", f"return {self.pick(*'ti')}"
            ),
            [f"if {before}:", f"    t = {first}", f"return {self.pick('t', 'a * t', 't if n > 5 else 0')}"],
            [f"if {before}:", f"    t = {first}", "elif n < 3:", f"    t = {second}", "return t"],
            [f"if {before}:", f"    t = {first}", loop, f"    if {test}:", "        out[i] = t"],
            [f"if {before}:", "    t = a + a", "return t[0]"],
        )

    def paths(self):
        """A variable whose type depends on the path."""
        self.elements()
        one = self.pick("a[i]", "a[i]", self.value("v", 1))
        other = self.pick("x", "n", "b[i]", "c", self.pick(*WHOLE), self.pick(*REAL))
        test = self.pick("a[i] > 1", "i % 2 == 0", "a[i] > b[i]", self.value("t", 1))
        use = self.pick(
            "t", "t - 1_700_000_000", "t + {v}", "t * {v}", "t > {v}", "t == {v}", "t // 2", "int(t)"
        )
        use, loop = self.fill(use, 0), "for i in range(len(a)):"
        self.types["out"] = self.pick("float64", "float64", "int64", self.types["out"])
        return self.pick(
            [loop, f"    t = {one} if {test} else {other}", f"    out[i] = {use}"],
            [loop, f"    t = {other}", f"    if {test}:", f"        t = {one}", f"    out[i] = {use}"],
            [loop, f"    t = {self.pick('min', 'max')}({one}, {other})", f"    out[i] = {use}"],
            ["i = 0", f"t = {other}", loop, f"    out[i] = {use}", f"    t = {one}"],
            ["i = 0", f"t = {other}", loop, f"    if {test}:", f"        t = {one}", f"return {use}"],
        )

    def nest(self):
        self.types["out"] = self.pick(self.types["M"], self.types["M"], self.types["out"])
        self.elements()
        self.read("M", "M[j, i]", 6)
        update = self.pick("+= M[j, i] * a[i]", "+= M[j, i] * a[i]", "+= {v}", "= max(out[i], M[j, i] + {v})")
        loops = self.random.sample(["for j in range(len(M)):", "for i in range(len(a)):"], 2)
        return [loops[0], f"    {loops[1]}", self.fill(f"        out[i] {update}")]

    def statement(self):
        self.arrays()
        value = self.array_value(self.pick(1, 2, 2))
        return self.pick(
            *[[f"return {value}"]] * 4,
            [f"out[:] = {value}"],
            [f"a {self.pick(*'+-*')}= {self.value(self.kind('a'), 1)}"],
            [f"a[a > {self.value('v', 0)}] = {self.pick('n', 'x', 'c', '300', '-1')}"],
            [f"z = {value}", self.fill(f"return np.where(z > {{v}}, z, z {self.pick(*'+-*')} {{v}})", 0)],
            [f"return np.full(len(a), {self.pick(*'nxc')}, a.dtype) + a"],
        )

    def reduction(self):
        self.arrays()
        value, name = self.pick("a", self.array_value(1)), self.pick(*REDUCTIONS)
        return self.pick(
            *[[f"return ({value}).{name}()"]] * 4,
            *[[f"return {self.pick('M', '(M * a)', '(M - c)')}.{name}(axis={self.pick(0, 1, None)})"]] * 2,
            [f"return {self.pick('a @ b', 'M @ a', 'np.dot(a, b)')}"],
            [f"return ({value}).{self.pick('cumsum', 'cumprod')}()"],
            [f"return a {self.pick(*'-/>')} ({value}).{name}()"],
        )

    def twice(self):
        """Results that are exact as long as `z` has the same bits wherever it is used."""
        self.types |= dict.fromkeys("abMc", self.pick(*FLOATS))
        value = self.pick("M * c", "M * x", "M * a", "M * a + b", "M * M - a * c", "M / 3", "np.exp(M) * c")
        z, axis = self.pick("z", "z", f"({value})"), self.pick("", "axis=1, keepdims=True")
        result = self.pick(
            f"np.isnan(np.sqrt({z} - {z}.min({axis})))",
            f"({z} - {z}.max({axis})).max()",
            f"({z}.max({axis}) - {z}).min()",
            f"({z} == {z}.max({axis})).any()",
            f"{z} - {z}",
        )
        return [f"z = {value}"] * (z == "z") + [f"return {result}"]

    def long(self):
        self.types |= dict.fromkeys("abM", self.pick("float32", "float32", "float32", "float64", "uint8"))
        name = self.pick("sum", "mean", "var", "std", "sum", "mean", "prod")
        return [f"return {self.pick('a', 'M', '(M * a)', '(a + b)')}.{name}({self.pick('', '', 'axis=-1')})"]

    def view(self):
        view = self.pick(
            *("a[1:-1]", "a[::2]", "a[::-1]", "a[:n]", "a[:]", "a", "a[None]", "np.flip(a)", "a[1:].copy()"),
            *("M.T", "M[0]", "M[:, 0]", "M[1:, :-1]", "M[-1][1:]"),
        )
        return self.pick(
            [f"return {view}"],
            [f"v = {view}", "v[...] = 1", "return v"],
            [f"return {view}, b + b"],
            ["if n > 3:", "    return a[1:]", f"return {self.pick('a[:-1]', 'a', 'a.copy()')}"],
            ["z = a + a", f"return z, {self.pick('z[1:]', 'z[::-1]', 'z')}"],
        )


def _indented(lines):
    return [f"    {line}" for line in lines]
