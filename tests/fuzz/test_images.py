"""Random stages of image code, on several targets, against NumPy: channels, tables and resampling."""

import random
from unittest import mock

import numpy as np

import polyopt as po
from polyopt.runtime.jit.machines import can_run
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds
from tests.guard_pages import SIDES, guarded

TARGETS = [t for t in map(po.Target.named, ["host", "host", "host", "sse2", "avx2", "avx512"]) if can_run(t)]
WEIGHTS = [1, 2, 3, 29, 77, 128, 150, 255, 256, 257, 587, -1, -38, -128, 32767]
UNARY = [
    "abs({})",
    "(-{})",
    "(~{})",
    "({} & 255)",
    "({} % 3)",
    "({} | 5)",
    "clip({}, 0, 255)",
    "clip({}, -128, 1023)",
]
UNARY += [f"({{}} // {n})" for n in (2, 3, 4, 7, 9, 255, 256, 1000)] + [
    f"({{}} >> {n})" for n in (1, 4, 8, 9, 16)
]
UNARY += [f"({{}} << {n})" for n in (1, 7, 8)] + [
    f"wrap({{}}, np.{t})" for t in ("int8", "uint8", "int16", "uint16")
]
BINARY = ["({} + {})"] * 4 + ["({} - {})"] * 2 + ["({} ^ {})", "({} & {})", "low({}, {})", "high({}, {})"]
BINARY += ["({} // ({} % 7 + 1))", "({} >> ({} & 15))", "({} * ({} & 255))", "choose({} > {}, {}, {})"]


def clip(x, least, most):
    return min(max(x, least), most)


def wrap(x, dtype):
    return int(dtype(np.int64(x)))


def choose(condition, then, otherwise):
    return then if condition else otherwise


ON_NUMBERS = {"clip": clip, "wrap": wrap, "choose": choose, "low": min, "high": max}
ON_ARRAYS = {"clip": np.clip, "choose": np.where, "low": np.minimum, "high": np.maximum, "np": np}
ON_ARRAYS["wrap"] = lambda x, dtype: x.astype(dtype).astype(np.int64)


def pixels(rng, dtype, *shape):
    numbers = np.random.default_rng(rng.getrandbits(32))
    if np.dtype(dtype).kind == "f":
        return guarded(numbers.integers(0, 256, shape).astype(dtype), rng.choice(SIDES))
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    extremes = numbers.choice([least, most], shape)
    values = np.where(numbers.random(shape) < 0.5, extremes, numbers.integers(least, most + 1, shape))
    return guarded(values.astype(dtype), rng.choice(SIDES))


def expression(rng, names, depth):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice([rng.choice(names), f"({rng.choice(WEIGHTS)} * {rng.choice(names)})"])
    form = rng.choice(UNARY if rng.random() < 0.45 else BINARY)
    return form.format(*(expression(rng, names, depth - 1) for _ in range(form.count("{}"))))


def arithmetic(rng):
    """Channels are mixed, clamped by branches, kept in a temporary or looked up, and stored in any type."""
    channels, results, step = rng.choice([1, 2, 3, 3, 4, 5]), rng.choice([1, 1, 3, 4]), rng.choice([1, 1, 2])
    sources = {f"c{n}": (rng.randrange(step), rng.randrange(channels)) for n in range(3)}
    first, (least, most) = expression(rng, list(sources), 2), sorted(rng.sample([-200, 0, 100, 255, 1023], 2))
    has_temporary, entries = rng.random() < 0.4, rng.choice([0, 0, 100, 256, 1024])
    values = [expression(rng, [*sources, "s"], rng.randint(0, 2)) for _ in range(results)]
    values = [f"table[clip({value}, 0, {entries - 1})]" if entries else value for value in values]
    given, wanted = (
        rng.choice([np.uint8] * 4 + [np.int8, np.uint16]),
        rng.choice([np.uint8, np.int16, np.int32, np.float32]),
    )
    wide = rng.choice(["int", "np.int64"])
    reads = [f"{name} = {wide}(p[y, {step} * x + {dx}, {c}])" for name, (dx, c) in sources.items()]
    start = [f"s = {first}", f"if s < {least}:", f"    s = {least}", f"elif s > {most}:", f"    s = {most}"]
    stores = [f"o[y, x, {n}] = np.{wanted.__name__}(np.int64({value}))" for n, value in enumerate(values)]
    bodies = [[*reads, *start, *stores]]
    if has_temporary:
        bodies = [[*reads, *start, "t[y, x] = s"], [*reads, "s = t[m - 1 - y, x]", *stores]]
    text = "def f(p, table, o):\n    m, n = o.shape[:2]\n    t = np.empty((m, n), np.int64)\n"
    for body in bodies:
        text += "    for y in range(m):\n        for x in range(n):\n" + "".join(
            f"            {x}\n" for x in body
        )
    kernel, kind = (
        po.kernel(defined(text, **ON_NUMBERS)),
        rng.choice([np.uint8, np.uint8, np.int16, np.int32]),
    )
    for m, n in (67, rng.choice([128, 131, 191])), (3, rng.choice([1, 63, 64, 65])):
        p, table = pixels(rng, given, m, step * n, channels), pixels(rng, kind, entries + rng.randint(0, 1))
        o = pixels(rng, wanted, m, n, results)
        names = {name: p[:, dx::step, c].astype(np.int64) for name, (dx, c) in sources.items()}
        names |= {**ON_ARRAYS, "table": table}
        names["s"] = np.clip(eval(first, names), least, most)[:: -1 if has_temporary else 1]
        kernel(p, table, o)
        expected = np.stack([eval(value, names) for value in values], -1).astype(wanted)
        np.testing.assert_array_equal(o, expected, f"{text}{given} {channels} {kind}")


RESAMPLING = """
def f(p, columns, o):
    m, n = p.shape[:2]
    for y in range(o.shape[0]):
        y0 = y * m // o.shape[0]
        y1 = min(y0 + 1, m - 1)
        for x in range(o.shape[1]):
            {place}
            x1 = min(x0 + 1, n - 1)
            for c in range(o.shape[2]):
                o[y, x, c] = {value}
"""
PLACES = [
    "u = (x + 0.5) * n / o.shape[1]; x0 = int(u); a = int((u - x0) * 4)",
    "u = x * ((n << 16) // o.shape[1]); x0 = u >> 16; a = (u >> 14) & 3",
    "x0 = (o.shape[1] - 1 - x) * n // o.shape[1]; a = x % 4",
    "x0 = columns[x]; a = 1",
    "x0 = int(x * 1.25); a = 3\n            if x0 > n - 1: x0 = n - 1",
]
VALUES = [
    "p[y0, x0, c]",
    "(int(p[y0, x0, c]) * (4 - a) + int(p[y1, x1, c]) * a) // 4",
    "max(p[y1, x0, c], p[y0, x1, 0])",
]


def resampling(rng):
    """Columns rise at any rate, fall, jump, or count from the end. One that is outside is an error."""
    text = RESAMPLING.format(place=(place := rng.choice(PLACES)), value=rng.choice(VALUES))
    dtype = rng.choice([np.uint8, np.uint8, np.int8, np.uint16, np.int32, np.float32, np.float64])
    function, channels = defined(text), rng.choice([1, 1, 2, 3, 3, 4])
    kernel = po.kernel(function)
    for rows, width in (24, 421), (2, rng.choice([17, 33, 64])), (2, 131):
        n = max(round(width * rng.choice([0.05, 0.3, 0.5, 1, 1.5, 1.9, 2.1, 2.6, 7])), 1)
        p, ours = (
            pixels(rng, dtype, rng.randint(17, 20), n, channels),
            pixels(rng, dtype, rows, width, channels),
        )
        columns = np.arange(width) * n // width
        columns[rng.randrange(width)] = rng.randrange(-n, n)
        kernel(p, columns, ours)
        function(p, columns, theirs := np.empty_like(ours))
        np.testing.assert_array_equal(ours, theirs, f"{text}{dtype} {p.shape} {ours.shape}")
        if "columns" in place:
            columns[-1] = n
            np.testing.assert_raises(IndexError, kernel, p, columns, ours)


def trial(rng):
    fields = dict(vars(rng.choice(TARGETS)))
    with mock.patch("polyopt.target._host_fields", lambda: fields):
        rng.choice([arithmetic, arithmetic, resampling])(rng)


@over_seeds(quick=5, one_in=50)
def test_images_agree_with_numpy(seed):
    trial(random.Random(seed))
