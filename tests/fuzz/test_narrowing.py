"""Random integer arithmetic on narrow data, in vectors, against Python. The data reach their limits."""

import random

import numpy as np

import polyopt as po
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds

DTYPES = {"a": np.uint8, "b": np.int8, "c": np.int16, "d": np.uint16}
CONSTANTS = [0, 1, 2, 3, -1, 127, 128, 129, 255, 256, 257, -128, -256, 32767, 32768, -32768]
UNARY = ["abs({})", "-{}", "({} // 3)", "({} // 256)", "({} >> 2)", "({} << 7)", "({} % 5)", "({} & 77)"]
UNARY += [f"int(np.{dtype}(np.int64({{}})))" for dtype in ("int8", "uint8", "int16", "uint16", "uint32")]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "int({} < {})"]


def expression(rng, variables, depth):
    if depth == 0 or rng.random() < 0.1:
        element = f"int({rng.choice('aaabbcd')}[i])"
        return rng.choice([element, element, element, f"({rng.choice(CONSTANTS)})", *variables])
    form = rng.choice([*UNARY, *BINARY * 4, *["({} if {} >= {} else {})"] * 3])
    return form.format(*(expression(rng, variables, depth - 1) for _ in range(form.count("{}"))))


def float_sum(rng):
    """Its terms reach 2**24, past which float32 rounds, and their products may be -0."""
    kind = rng.choice(["np.float32", "np.float32", "np.float64"])
    terms = [f"{kind}({expression(rng, [], rng.randint(0, 1))})" for _ in range(3)]
    terms[rng.randrange(3)] = rng.choice([terms[0], f"{kind}({rng.choice([-0.0, 0.5, 2**24, 2**24 - 255])})"])
    return f"({terms[0]} {rng.choice('+-')} {terms[1]}) {rng.choice('++--*')} {terms[2]}"


def source(rng):
    lines, variables = [], []
    for _ in range(rng.randint(1, 3)):
        name = rng.choice("st")
        line = f"{name} = max(min({expression(rng, variables, 2)}, 2**{rng.choice([8, 15])}), -32768)"
        line = line if variables else f"{name} = {expression(rng, [], 1)}"
        is_guarded = name in variables and rng.random() < 0.5
        lines += [f"if {name} > int(a[i]):", f"    {line}"] if is_guarded else [line]
        variables.append(name)
    lines += [f"y[i] = {expression(rng, variables, 1)} + {name}", f"z[i] = {float_sum(rng)}"]
    return "def f(a, b, c, d, y, z):\n    for i in range(len(y)):\n" + "".join(
        f"        {x}\n" for x in lines
    )


def data(rng, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([rng.choice([least, most, 0, rng.randint(least, most)]) for _ in range(209)], dtype)


@over_seeds(quick=30, one_in=20)
def test_narrow_lanes_lose_nothing(seed):
    rng = random.Random(seed)
    text, inputs = source(rng), [data(rng, dtype) for dtype in DTYPES.values()]
    ours, theirs = ([np.zeros(209, np.int64), np.zeros(209)] for _ in range(2))
    po.kernel(defined(text), schedule='vectorize("i", 16)')(*inputs, *ours)
    defined(text)(*inputs, *theirs)
    np.testing.assert_equal([a.view(np.int64) for a in ours], [a.view(np.int64) for a in theirs], text)
