"""Random kernels in which names trade their arrays, beside plain Python."""

import numpy as np

import polyopt as po
from tests.frontends.python.agreement import defined

NAMES = "abcd"


def _block(rng, names, depth, in_loop):
    for _ in range(rng.randint(2, 3)):
        one, other = rng.sample(names, 2)
        test = rng.choice([f"{one}[0] % 2 == 0", f"{one}[1] > {other}[1]", "k > 1", "n % 3 == 1"])
        kind = rng.choice(
            ["write", "write", "trade", "trade", *["if", "loop"] * (depth < 2), *["jump"] * in_loop]
        )
        if kind == "write":
            yield rng.choice([f"{one}[:] = ({one} + 2 * {other} + 1) % 101", f"{one}[0] += {other}[1]"])
            yield "n += 1"
        elif kind == "trade":
            some = rng.sample(names, rng.randint(2, len(names)))
            forms = [[f"{', '.join(some)} = {', '.join(some[1:] + some[:1])}"]] * 3
            yield from rng.choice([*forms, [f"t = {one}", f"{one} = {other}", f"{other} = t"]])
        elif kind == "jump":
            yield from (f"if {test}:", f"    {rng.choice(['break', 'continue'])}")
        else:
            loops = [[f"for i{depth} in range(k):"], ["while n < 7:", "    n += 1"]]
            yield from [f"if {test}:"] if kind == "if" else rng.choice(loops)
            yield from (f"    {line}" for line in _block(rng, names, depth + 1, in_loop or kind == "loop"))


def trial(rng):
    names = NAMES[: rng.choice([2, 2, 3])]
    body = ["n = 0", "for step in range(k):", *(f"    {line}" for line in _block(rng, names, 1, True))]
    body += [*_block(rng, names, 1, False), "a[1] += 7", "return a.copy(), b[0], n"]
    text = f"def f({', '.join(names)}, k):\n" + "".join(f"    {line}\n" for line in body)
    function = defined(text)
    kernel = po.kernel(function, schedule=rng.choice(["", None]))
    for k in 0, 1, 2, 5:
        arrays = np.random.default_rng(rng.getrandbits(32)).integers(0, 50, (len(names), 19))
        ours, theirs = arrays.copy(), arrays.copy()
        try:
            results = (*kernel(*ours, k), ours), (*function(*theirs, k), theirs)
        except po.Error as error:
            raise AssertionError(f"{error}\n{text}") from error
        assert all(map(np.array_equal, *results)), f"with k = {k}:\n{text}"
