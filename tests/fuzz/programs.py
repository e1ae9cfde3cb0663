"""Random affine Python functions, and arguments for them."""

import linecache
import zlib
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

import polyopt as po
from tests.fuzz import extremes

# Loop variables stay within [-2, LARGEST_SIZE + 4], so these keep every subscript inside its array.
LARGEST_SIZE = 13
MARGIN = 6
LENGTH = 2 * (LARGEST_SIZE + 4) + 2 * MARGIN
ITERATORS = "ijk"


@dataclass(frozen=True)
class Arithmetic:
    """Integers, halves and strict floats are compared exactly. Others stay positive, so nothing cancels."""

    dtype: str
    strict_fp: bool

    @property
    def is_exact(self):
        return self.strict_fp or self.dtype.startswith("int") or self.dtype in extremes.HALVES

    @property
    def spelling(self):
        return self.dtype if self.dtype == "bfloat16" else f"np.{self.dtype}"


ARITHMETICS = [
    Arithmetic("int64", False),
    Arithmetic("int32", False),
    Arithmetic("int32", True),
    Arithmetic("float32", True),
    Arithmetic("float64", True),
    Arithmetic("float64", False),
]
HALF_ARITHMETICS = [Arithmetic(dtype, False) for dtype in extremes.HALVES]


@dataclass(frozen=True)
class Case:
    source: str
    arithmetic: Arithmetic

    def function(self):
        file = f"<fuzz {zlib.crc32(self.source.encode())}>"
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(keepends=True), file)
        names = {"np": np, "bfloat16": bfloat16}
        exec(compile(self.source, file, "exec"), names)
        return names["case"]

    def program(self):
        return po.kernel(self.function()).program(*self.arguments(1, 1))

    def arguments(self, m, n):
        generator = np.random.default_rng(m * 100 + n)

        def data(*shape):
            if self.arithmetic.is_exact and m > n:  # so each trial has both kinds of data
                return extremes.array(generator, self.arithmetic.dtype, shape, 0.1)
            if self.arithmetic.dtype.startswith("int"):
                return generator.integers(-9, 10, shape).astype(self.arithmetic.dtype)
            return generator.uniform(0.25, 1, shape).astype(self.arithmetic.dtype)

        places = generator.integers(0, 4, LENGTH)
        return data(LENGTH, LENGTH), data(LENGTH, LENGTH), data(LENGTH), data(LENGTH), places, m, n


def random_case(random, arithmetics=ARITHMETICS):
    arithmetic = random.choice(arithmetics)
    return Case(_Writer(random, arithmetic).function(), arithmetic)


class _Writer:
    def __init__(self, random, arithmetic):
        self.random, self.arithmetic = random, arithmetic
        self.statements_left = random.randint(1, 5)
        # Most tangled programs allow no transformation at all, so many are kept tame.
        self.wildness = random.choice([0.05, 0.2, 0.5])
        self.used = {}

    def chance(self, probability):
        return self.random.random() < probability

    def function(self):
        body = []
        while self.statements_left > 0:
            body += self.loop("")
        setup = {
            "s": ["s = V[0]"],
            "t": ["t = V[1]"],
            "place": ["place = 1"],
            "best": ["best = V[2]", "at = -1"],
            "T": [f"T = np.zeros({LENGTH}, {self.arithmetic.spelling})"],
        }
        results = [
            name for name in self.used if name in ("s", "best", "place") or (name == "t" and self.chance(0.5))
        ]
        results += ["at"] * ("best" in results)
        lines = [line for name in self.used for line in setup[name]] + body
        lines += [f"return {', '.join(results)}"] * bool(results)
        return "\n".join(["def case(A, B, V, W, P, m, n):", *_indented(lines), ""])

    def local(self, name):
        self.used[name] = None
        return name

    def loop(self, outer):
        pick = self.random.choice
        name = ITERATORS[len(outer)]
        start = pick(["0", "0", "0", "1", "-2", *outer[-1:]])
        stop = pick(["m", "n", "n", "n - 1", "5", *(f"{i} + 1" for i in outer[-1:])])
        shapes = [f"{stop} - 1, {start} - 1, -1", f"{start}, {stop}, {pick([2, 3])}", f"{stop}, {start}, -2"]
        header = f"for {name} in range({pick(shapes) if self.chance(0.25) else f'{start}, {stop}'}):"
        inside = outer + name
        body = []
        while not body or (self.statements_left > 0 and self.chance(0.45)):
            goes_deeper = len(inside) < len(ITERATORS) and self.chance(0.7 - 0.2 * len(outer))
            body += self.loop(inside) if goes_deeper else self.guarded(inside)
        if self.chance(0.2):
            return self.with_scalar(outer, name, start, header, body)
        return [header, *_indented(body)]

    def with_scalar(self, outer, name, start, header, body):
        """The loop with a scalar that it sums into, or that it hands on."""
        scalar, inside = f"{name}_scalar", outer + name
        if outer and self.chance(0.6):
            target, zero = self.element(outer, "AV"), f"{self.arithmetic.spelling}(0)"
            first, last = self.random.choice([(target, scalar), (zero, f"{target} + {scalar}")])
            body = [*body * self.chance(0.3), f"{scalar} += {self.value(inside)}"]
            return [f"{scalar} = {first}", header, *_indented(body), f"{target} = {last}"]
        array, back = self.random.choice("VW"), self.random.choice([1, 1, 1, 2])
        use = f"{self.element(inside, 'AV')} += {scalar}"
        body = [*body * self.chance(0.3), use, f"{scalar} = {array}[{name} + {MARGIN}]"]
        return [f"{scalar} = {array}[{start} + {MARGIN - back}]", header, *_indented(body)]

    def guarded(self, loops):
        if not self.chance(0.15):
            return self.statement(loops)
        i, j = self.random.choice(loops), self.random.choice(loops + "m")
        conditions = [f"{i} % 2 == 0", f"{i} != {j} - 1", f"{i} + {j} < n", f"{i} > 1 or {j} == 0"]
        conditions += [f"{self.element(loops)} > {self.element(loops)}"] * 2 * self.arithmetic.is_exact
        lines = [f"if {self.random.choice(conditions)}:", *_indented(self.statement(loops))]
        return lines + (["else:", *_indented(self.statement(loops))] if self.chance(0.3) else [])

    def statement(self, loops):
        self.statements_left -= 1
        value = self.value(loops)
        kinds = ["store"] * 4 + ["add"] * 4 + ["sum", "max", "temporary", "row", "histogram", "cell"]
        match self.random.choice(
            [*kinds, "tuple", "stored", "steps"] + ["argmax", "choice", "search"] * self.arithmetic.is_exact
        ):
            case "store":
                return [f"{self.element(loops, 'AV')} = {value}"]
            case "add":
                return [f"{self.element(loops, 'AV')} += {value}"]
            case "sum":
                return [f"{self.local('s')} += {value}"]
            case "max":
                target = self.element(loops, "V") if self.chance(0.5) else self.local("s")
                return [f"{target} = max({', '.join(self.random.sample([target, value], 2))})"]
            case "temporary":
                return [f"{self.local('t')} = {value}", f"{self.element(loops, 'AV')} = t + t * 2"]
            case "row":
                return [f"{self.local('T')}[{self.subscript(loops)}] = {value}"]
            case "cell":
                cell = f"V[{self.random.randint(0, 2)}]"
                return [f"{cell} += {value}" if self.chance(0.5) else f"{cell} = min({cell}, {value})"]
            case "tuple":
                first, second = self.element(loops, "AV"), self.element(loops, "AV")
                other = self.random.choice([first, f"{second} + {self.value(loops)}"])
                return [f"{first}, {second} = {self.random.choice([first, second])} + {value}, {other}"]
            case "stored":
                return [f"{self.local('t')} = {value}", f"{self.element(loops, 'AV')} = t"]
            case "steps":
                test = f"if {self.element(loops)} > t: " * self.arithmetic.is_exact
                between = [f"{self.element(loops, 'AV')} = {self.value(loops)}"] * self.chance(0.3)
                steps = [f"{self.local('t')} = {value}", *between, f"{test}t += {self.value(loops)}"]
                return [*steps, f"{self.element(loops, 'AV')} = t"]
            case "search":
                return self.search(loops, value)
            case "choice":
                return self.choice(loops, value)
            case "histogram":
                return [f"V[P[{self.subscript(loops)}]] += {value}"]
        comparison = self.random.choice([">", ">", ">=", "<"])
        return [f"if {value} {comparison} {self.local('best')}:", f"    best, at = {value}, {loops[-1]}"]

    def search(self, loops, value):
        """A search that keeps only a place or a mark, or that starts itself."""
        i, place, best = loops[-1], self.local("place"), self.element(loops[:-1] or loops, "V")
        comparison = self.random.choice(["<", ">="])
        return self.random.choice(
            [
                [f"if W[{i} + {MARGIN}] {comparison} W[{place}]: {place} = {i} + {MARGIN}"],
                [f"if {value} > 0: {place} = {self.random.choice([i, '3'])}"],
                [f"if {i} == 0 or {value} > {best}: {best} = {value}"],
            ]
        )

    def choice(self, loops, value):
        """A least or greatest value, in one of its spellings."""
        pick = self.random.choice
        target = self.element(loops[:-1] or loops, "AV")
        lines, item = ([f"{self.local('t')} = {value}"], "t") if self.chance(0.5) else ([], value)
        test = f" {pick(['<', '<=', '>', '>='])} ".join(self.random.sample([item, target], 2))
        test = pick(["{}", "{}", "not {}", "{} and {} > 0", "{1} > 0 and {0}"]).format(
            test, self.element(loops)
        )
        spellings = [f"if {test}: {target} = {item}", f"{target} = {item} if {test} else {target}"]
        return [*lines, pick([*spellings, f"{target} = {target} if {test} else {item}"])]

    def value(self, loops):
        value = self.operand(loops)
        for _ in range(self.random.randint(0, 2)):
            operator = self.random.choice("+-*" if self.arithmetic.is_exact else "+")
            value += f" {operator} {self.operand(loops)}"
        return value

    def operand(self, loops):
        if "T" in self.used and self.chance(0.4):
            return f"T[{self.subscript(loops)}]"
        if self.arithmetic.is_exact and self.chance(0.04):
            return "({} if {} > {} else {})".format(*(self.element(loops, "BBWWA") for _ in range(4)))
        if self.chance(self.wildness / 3):
            return self.local(self.random.choice("st"))
        return self.element(loops, "ABVW" if self.chance(0.15 + self.wildness) else "BW")

    def element(self, loops, arrays="ABVW"):
        array = self.random.choice(arrays)
        if array in "VW":
            return f"{array}[{self.subscript(loops)}]"
        row, column = (loops[0], loops[:2][-1]) if self.chance(0.6) else (loops, loops)
        return f"{array}[{self.subscript(row, loops)}, {self.subscript(column, loops)}]"

    def subscript(self, likely, loops=None):
        i, j = self.random.choice(likely), self.random.choice(loops or likely)
        if self.chance(self.wildness / 2):
            odd = [f"{i} + {j}", f"2 * {i}", f"{LARGEST_SIZE + 4} - {i}", f"{i} // 2", f"{i} % 3", "0"]
            return f"{self.random.choice(odd)} + {MARGIN}"
        return f"{i} + {MARGIN + (self.random.choice([-2, -1, -1, 1, 1, 3]) if self.chance(0.3) else 0)}"


def _indented(lines):
    return [f"    {line}" for line in lines]
