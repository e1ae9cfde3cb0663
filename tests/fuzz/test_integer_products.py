"""Random products of narrow integers, in many spellings and on many targets, against NumPy."""

import random

import numpy as np

import polyopt as po
from polyopt.runtime.jit.machines import can_run
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds
from tests.guard_pages import SIDES, guarded

PAIRS = ["int8 int8"] * 3 + [
    "uint8 int8",
    "int8 uint8",
    "uint8 uint8",
    "int16 int16",
    "uint8 int16",
    "uint16 int8",
]
NAMES = "host", "sse2", "avx2", "avx2_vnni", "avx512", "avx512_vnni"
TARGETS = [target for target in map(po.Target.named, NAMES) if can_run(target)]
EXTENTS = [1, 2, 3, 5, 7, 16, 17, 31, 64, 65, 97, 131]
# The letters of the two operands and of the result.
FORMS = [*["ik kj ij", "ik jk ij"] * 3, "ki kj ij", "ki jk ij", "ik kj ji", "bik bkj bij", "bik jk bij"]
FORMS += ["ik bkj bij", "ik k i", "k jk j", "k kj j", "k k ", "ik ik i", "bik bk bi", "ilk lkj ij"]


def data(rng, dtype, shape):
    """The extremes make the largest products, which a saturating instruction would clip."""
    limits, numbers = np.iinfo(dtype), np.random.default_rng(rng.getrandbits(32))
    uniform = numbers.integers(limits.min, limits.max + 1, shape)
    extremes = numbers.choice([limits.min, limits.max], shape)
    values = rng.choice([uniform, extremes, np.full(shape, rng.choice([limits.min, limits.max]))])
    return guarded(values.astype(dtype), rng.choice(SIDES))


class Case:
    def __init__(self, rng):
        self.dtypes = rng.choice(PAIRS).split()
        *self.letters, self.result = rng.choice(FORMS).split(" ")
        self.style = rng.choice(["einsum", "named", "scalar", "update"])
        self.wide = rng.choice(["np.int32", "np.int32", "np.int64", *["int"] * (self.style == "scalar")])
        self.zeros = [rng.choice(["", "", "", "3", "128", "z", "own"]) for _ in "AB"]
        self.sign = rng.choice("++-") if self.style in ("scalar", "update") else "+"
        self.is_requantised = self.style != "update" and rng.random() < 0.3
        self.summed = [x for x in self.letters[0] if x not in self.result]
        self.order = rng.sample([*self.result, *self.summed], len(self.result) + len(self.summed))

    def own(self, n):
        """The letter along which an operand's zero point varies, if it has one."""
        return next((x for x in self.letters[n] if x in self.result), None)

    def factor(self, n, in_loops):
        name, zero, own = "AB"[n], self.zeros[n], self.own(n)
        value = (
            f"{self.wide}({name}[{', '.join(self.letters[n])}])"
            if in_loops
            else f"{name}.astype({self.wide})"
        )
        if zero == "own":
            along = own if in_loops else ", ".join(":" if x == own else "None" for x in self.letters[n])
            zero = f"{self.wide}(Z{name}[{along}])" if in_loops else f"Z{name}[{along}]"
            zero = zero if own else "5"
        return f"({value} - {zero})" if zero else value

    def finished(self, total):
        return f"np.minimum(np.maximum(np.rint({total} / 4096), -128), 127)" if self.is_requantised else total

    @property
    def source(self):
        target = f"C[{', '.join(self.result) or 0}]"
        spec = f"{','.join(self.letters)}->{self.result}"
        extents = {
            x: f"{name}.shape[{n}]"
            for name, own in zip("AB", self.letters, strict=True)
            for n, x in enumerate(own)
        }
        item = f"{self.factor(0, True)} * {self.factor(1, True)}"

        def nest(letters, *body):
            for x in reversed(letters):
                body = (f"for {x} in range({extents[x]}):", *(f"    {line}" for line in body))
            return body

        if self.style == "update":
            lines = nest(self.order, f"{target} {self.sign}= {item}")
        elif self.style == "scalar":
            inner = nest(self.summed, f"s {self.sign}= {item}")
            lines = nest(self.result, f"s = {self.wide}(0)", *inner, f"{target} = {self.finished('s')}")
        else:
            a, b = self.factor(0, False), self.factor(1, False)
            lines = [f"a, b = {a}, {b}"] if self.style == "named" else []
            product = f"np.einsum({spec!r}, {'a, b' if lines else f'{a}, {b}'})"
            lines.append(f"C[{'...' if self.result else 0}] = {self.finished(product)}")
        return "def f(A, B, z, ZA, ZB, C):\n" + "".join(f"    {line}\n" for line in lines)

    def arguments(self, rng, sizes):
        pairs = list(zip(self.dtypes, self.letters, strict=True))
        A, B = (data(rng, dtype, [sizes[x] for x in own]) for dtype, own in pairs)
        ZA, ZB = (data(rng, self.dtypes[n], sizes.get(self.own(n), 1)) for n in range(2))
        dtype = np.int8 if self.is_requantised else np.int32 if self.wide == "np.int32" else np.int64
        return (
            A,
            B,
            rng.choice([0, -7, 128, 255]),
            ZA,
            ZB,
            data(rng, np.int8, [sizes[x] for x in self.result] or 1).astype(dtype),
        )

    def expected(self, A, B, z, ZA, ZB, C):
        names = {"np": np, "A": A, "B": B, "z": z, "ZA": ZA, "ZB": ZB}
        a, b = (eval(self.factor(n, False), names) for n in range(2))
        total = np.einsum(f"{','.join(self.letters)}->{self.result}", a, b) * (1 if self.sign == "+" else -1)
        total = np.reshape(total + C if self.style == "update" else total, C.shape)
        return eval(self.finished("total"), {"np": np, "total": total}).astype(C.dtype)


def trial(rng):
    case = Case(rng)
    kernel = po.kernel(defined(case.source))

    def draw_sizes(may_be_empty):
        sizes = {x: rng.choice(EXTENTS) for x in "ij"} | {"b": rng.randint(1, 3), "l": rng.randint(1, 3)}
        sizes["k"] = rng.choice([*EXTENTS, 256, 333, 4353, 9001])
        sizes["i"] = min(sizes["i"], 17) if sizes["k"] > 1000 else sizes["i"]
        return sizes | ({rng.choice("ijk"): 0} if may_be_empty and rng.random() < 0.2 else {})

    typical = draw_sizes(False)
    program = kernel.program(*case.arguments(rng, typical))
    hints = {
        f"{name}_dim{n}": typical[x]
        for name, own in zip("AB", case.letters, strict=True)
        for n, x in enumerate(own)
    }
    hints = {name: size for name, size in hints.items() if name in program.sizes and rng.random() < 0.7}
    schedule = po.auto(program, target=rng.choice(TARGETS), sizes=hints, threads=rng.choice([1, 2, 8]))
    compiled = po.compile(schedule)
    for sizes in typical, *(draw_sizes(True) for _ in range(4)):
        arguments = case.arguments(rng, sizes)
        expected = case.expected(*arguments)
        compiled(*arguments)
        np.testing.assert_array_equal(
            arguments[-1], expected, f"{case.source}{case.dtypes} {sizes}\n{schedule.script}"
        )
    return schedule


@over_seeds(quick=4, one_in=100)
def test_products_are_exact(seed):
    trial(random.Random(seed))
