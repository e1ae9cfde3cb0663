"""Random softmax-like chains, with masks, in random spellings and on special values, beside NumPy."""

import random

import numpy as np

import polyopt as po
from polyopt.auto.driver import Options, optimise
from tests.beside import printed
from tests.fuzz.effort import REQUESTED, over_seeds
from tests.fuzz.programs import Case

HEAD = ["def case(Q, K, V, B, keep, labels, out, L, scale, w):", "H, n, d = Q.shape", "m, e = V.shape[1:]"]
CONDITIONS = [
    *["j <= i"] * 3,
    "j < i",
    "j >= i",
    "j <= i + m - n",
    "(j <= i) & (j > i - w)",
    "(j <= i + 2) & (i <= j + 2)",
    "(j <= i) | (j < w)",
    "i // 4 == j // 4",
    "j < w",
]
FILLS = [*["-np.inf"] * 4, "-1e9", "-1e30", "-1e4", "-5.0"]


def arrays_source(random):
    pick, chance = random.choice, lambda p: random.random() < p
    lines = ["i, j = np.arange(n)[:, None], np.arange(m)"]
    lines += [
        pick(
            [
                "s = Q @ K.transpose(0, 2, 1) * scale",
                "s = np.einsum('hid,hjd->hij', Q * scale, K)",
                "s = np.einsum('hid,hjd->hij', Q, K) / 4 + B",
                "s = 8 * np.tanh(Q @ K.transpose(0, 2, 1) / 8)",
                "s = -((Q[:, :, None] - K[:, None]) ** 2).sum(-1) / 4",
                "s = Q @ K.transpose(0, 2, 1) + (j - i).astype(Q.dtype) / 8",
                "s = B * scale",
            ]
        )
    ]
    condition, fill = pick(CONDITIONS), pick(FILLS)
    masks = [
        f"s = np.where({condition}, s, {fill})",
        f"s = np.where(({condition}) & keep, s, {fill})",
        f"s = np.where(keep, s, {fill})",
        f"s = s + np.where({condition}, 0, {fill}).astype(Q.dtype)",
        f"s = s + np.triu(np.full((n, m), {fill}, Q.dtype), {pick('012')})",
        f"s = np.where(np.tril(np.ones((n, m))) == 0, {fill}, s)",
        "s += (1 - np.tril(np.ones((n, m), Q.dtype))) * -1e9",
    ]
    lines += random.sample(masks, pick([0, 1, 1, 1, 2]))
    if chance(0.15):
        lines += [pick(["p = np.exp(np.minimum(s, 9))", "p = np.tril(np.maximum(s, 1))"])]
        lines += ["top = np.zeros((H, n, 1), Q.dtype)"]
    elif chance(0.15):
        lines += ["s = -s", "top = s.min(-1, keepdims=True)", "p = np.exp(top - s)"]
    else:
        exponent = pick(["np.exp(s - top)"] * 3 + ["np.exp((s - top) * scale)", "np.exp2(s - top)"])
        lines += ["top = s.max(-1, keepdims=True)", f"p = {exponent}"]
    lines += [pick([f"p = np.where({condition}, p, 0)", "p = p * keep"])] * chance(0.15)
    lines += [f"t = p.sum(-1, keepdims=True){pick(['', '', '', ' + 1', ' + np.exp(-abs(top))'])}"]
    lines += pick(
        [
            ["out[:] = p / t @ V"],
            ["out[:] = p @ V / t"],
            ["p /= t", "out += np.einsum('hij,hje->hie', p, V)"],
            ["out[:] = (p * (1 / t) * keep) @ V + out"],
            ["L[:] = (p * V[:, None, :, 0]).sum(-1) / t[:, :, 0]"],
            ["L[:] = (np.log(t) + top)[:, :, 0]"],
            ["L[:] = (np.log(t) + top)[:, :, 0]", "out[:] = p @ V / t"],
            ["L[:] = np.log(t)[:, :, 0] - s[:, np.arange(n), labels]"],
            ["out[:] = p @ V", "V[:] = 1", "out /= t"],
            ["B[:] = p / t"],
            ["out[:] = p @ V"],
        ]
    )
    if chance(0.2):  # layers, each of which reads what the last one left
        first, *layer = (line.replace("out", "sums") for line in lines)
        layer += ["Q *= np.tanh(sums[:, :, :1])"] * chance(0.5)
        return [
            first,
            "sums = out.copy()",
            "for _ in range(2):",
            *(f"    {x}" for x in layer),
            "out[:] = sums",
        ]
    return lines


def loops_source(random):
    pick = random.choice
    span = pick(["m", "m", "min(i + 1, m)", "min(i, m)", "max(i - w, 0), min(i + 1, m)"])
    each = f"for j in range({span}):"
    score = pick(
        [
            [
                "s = Q.dtype.type(0)",
                "for k in range(d):",
                "    s += Q[h, i, k] * K[h, j, k]",
                "row[j] = s * scale",
            ],
            ["row[j] = B[h, i, j]", "for k in range(d):", "    row[j] += Q[h, i, k] * K[h, j, k]"],
            ["row[j] = Q[h, i] @ K[h, j] / 2"],
            [
                "s = 0.0",
                "for k in range(d):",
                "    s += Q[h, i, k] * K[h, j, k]",
                "s *= 0.3",
                "row[j] = max(s, -1e30)",
            ],
        ]
    )
    condition, fill = pick([*CONDITIONS, "keep[i, j]", "keep[i, j]"]), pick(FILLS)
    score = pick(
        [
            score,
            [f"if {condition}:", *(f"    {line}" for line in score), "else:", f"    row[j] = {fill}"],
            [*score, f"if not ({condition}):", f"    row[j] = {fill}"],
        ]
    )
    best = pick(
        [
            "top = max(top, row[j])",
            "top = max(row[j], top)",
            "if row[j] > top: top = row[j]",
            "top = np.maximum(top, row[j])",
        ]
    )
    first = pick(["-np.inf", "-np.inf", "-1e30", "0", *["row[0]"] * (span == "m")])
    first = first if first == "row[0]" else f"Q.dtype.type({first})"
    body = [each, *(f"    {line}" for line in score), f"top = {first}", each, f"    {best}"]
    body += ["t = Q.dtype.type(0)", each, "    row[j] = np.exp(row[j] - top)", "    t += row[j]"]
    body += pick(
        [
            [
                "for c in range(e):",
                "    a = Q.dtype.type(0)",
                f"    {each}",
                "        a += row[j] * V[h, j, c]",
                "    out[h, i, c] = a / t",
            ],
            [
                "out[h, i] = 0",
                each,
                "    for c in range(e):",
                "        out[h, i, c] += row[j] / t * V[h, j, c]",
            ],
            [each, "    out[h, i] -= row[j] * V[h, j]", "out[h, i] /= t"],
            [
                each,
                "    row[j] /= t",
                each,
                "    p = row[j]",
                "    out[h, i] += p * V[h, j]",
                "L[h, i] = top",
            ],
        ]
    )
    buffer = "row = np.empty(m, Q.dtype)"
    outside, inside = pick([([buffer], []), ([], [buffer])])
    # Each head may depend on the one before.
    last = ["    Q[H - 1] += L[h, :, None]"] * (random.random() < 0.15)
    return [
        *outside,
        "for h in range(H):",
        "    for i in range(n):",
        *(f"        {line}" for line in inside + body),
        *last,
    ]


def near_miss_source(random):
    """Attention among statements that read, guard or overwrite its operands and its results."""
    pick = random.choice
    row = "for h in range(H):", "for i in range(n):"
    items, columns = "for j in range(m):", "for c in range(e):"

    def nest(*lines):
        return ["    " * depth + line for depth, line in enumerate(filter(None, lines))]

    def guard():
        tests = ["L[h, i] > 0", "labels[i] > 0", "keep[i, 0]", "i % 2 == 0", "i < w", "Q[h, i].sum() > 0"]
        return pick(["", f"if {pick(tests)}:", f"if {pick(tests[:3])}:"])

    def between():
        return pick(
            [
                ["V *= 2"],
                ["Q[:] = 1"],
                ["K[:, :1] = 0"],
                ["out[:] = 1"],
                ["out[:, :w] = 0"],
                ["out *= 2"],
                ["out[:, 1:] += out[:, :-1].copy()"],
                nest(row[0], "for i in range(1, n):", columns, "out[h, i, c] = out[h, i - 1, c] + 1"),
                ["L[:] = out.sum(-1)"],
                ["L += top[:, :, 0]"],
                ["L[:, :w] = 0"],
                ["top[:, :1] += 1"],
                ["B[:] = 0"],
            ]
        )

    target = pick(["out[h, i, c]"] * 5 + ["out[h, i // 2, c]", "out[h // 2, i, c]", "out[h, n - 1 - i, c]"])
    term = pick(["p[h, i, j] * V[h, j, c]", "p[h, i, j] / t[h, i, 0] * V[h, j, c]"])
    term += pick(["", "", " if j < w else 0", " if keep[i, j] else 0", " if j <= i else 0"])
    inner = pick(["", "", "if keep[i, j]:", "if c < w:", "if V[h, j, c] > 0:", "if t[h, i, 0] > 1.01:"])
    inner = pick(["", inner])
    total = ["t = p.sum(-1, keepdims=True)"]
    steps = [
        [pick(["s = Q @ K.transpose(0, 2, 1) / 4", "s = Q @ K.transpose(0, 2, 1) / 4 + B"])],
        pick(
            [["top = s.max(-1, keepdims=True)"]] * 4
            + [
                [
                    "top = np.zeros((H, n, 1), Q.dtype)",
                    *nest(*row, guard(), items, "top[h, i, 0] = max(top[h, i, 0], s[h, i, j])"),
                ]
            ]
        ),
        ["p = np.exp(s - top)"],
        pick(
            [total] * 3
            + [["t = np.ones((H, n, 1), Q.dtype)", *nest(*row, guard(), items, "t[h, i, 0] += p[h, i, j]")]]
        ),
        pick(
            [
                *[nest(*row, guard(), items, columns, inner, f"{target} += {term}")] * 4,
                nest(*row, guard(), items, "L[h, i] += p[h, i, j] * B[h, i, j]"),
                ["o = p @ V", *nest(*row, guard(), columns, f"{target} {pick(['=', '+='])} o[h, i, c]")],
                ["out += p @ V / t"],
                ["L += (p * B).sum(-1) / t[:, :, 0]", "out[:] = np.maximum(L, 0)[:, :, None]"],
                ["out[:] = out * 2 + p @ V / t"],
                ["out[:, :w] = (p @ V / t)[:, :w]"],
                ["out[:, :, :w] += (p @ V)[:, :, :w]"],
                ["L[:] = (np.where(keep, p, 0) * B).sum(-1)"],
                ["Q += p @ K / t"],
            ]
        ),
    ]
    afterwards = [
        ["out /= t"],
        ["out[:] = np.maximum(out, 0)"],
        ["out[:, :, :1] = t"],
        ["out[:] = out[:, :, ::-1] * t"],
        ["out[:] = out[:, ::-1] * t"],
        ["out += p @ V"],
        ["L[:] = L * t[:, :, 0]"],
        ["L[:] = out.sum(-1) / t[:, :, 0]"],
        ["out *= L[:, :, None] * t"],
        ["L += t[:, :, 0]", "out += L[:, :, None]"],
        ["y = out * t", "out[:] = y - L[:, :, None]", "L *= t[:, :, 0]"],
        nest(*row, "if e > 0:", "L[h, i] += out[h, i, 0] * t[h, i, 0]"),
        nest(*row, guard(), columns, "out[h, i, c] /= t[h, i, 0]"),
    ]
    steps += random.sample(afterwards, pick([0, 1, 1, 2]))
    for _ in range(pick([0, 0, 1, 2])):
        steps.insert(random.randint(2, len(steps)), between())
    return [line for step in steps for line in step]


def slices_source(random):
    """Each row takes a slice of the keys, of a head that the next one may share."""
    keys = random.choice([":", ": i + 1", "max(i - w, 0) : i + 1", "i : i + 3"])
    head = random.choice(["h", "h // 2", "h // (w + 1)"])
    scores = f"K[{head}, {keys}] @ Q[h, i] * scale"
    body = [
        f"s = {scores}",
        "top = s.max(initial=-np.inf)",
        f"p = np.exp({random.choice(['s', scores])} - top)",
        f"out[h, i] = p @ V[{head}, {keys}] / p.sum()",
    ]
    return ["for h in range(H):", "    for i in range(min(n, m)):", *(f"        {line}" for line in body)]


def heads_source(random):
    """Each head is a slice of the columns. The slices may overlap."""
    count = random.choice(["2", "w + 1"])
    step = random.choice(["size", "size", "(size // 2)"])
    body = [
        "s = Q[h, :, g * depth : (g + 1) * depth] @ K[h, :, g * depth : (g + 1) * depth].T",
        "top = s.max(-1, keepdims=True)",
        "p = np.exp(s - top)",
        f"out[h, :, g * {step} : g * {step} + size] {random.choice(['=', '+='])} "
        "p / p.sum(-1, keepdims=True) @ V[h, :, g * size : (g + 1) * size]",
    ]
    return [
        f"depth, size = d // ({count}), e // ({count})",
        "for h in range(H):",
        f"    for g in range({count}):",
        *(f"        {line}" for line in body),
    ]


def arguments(random, dtype, H, n, m, d, e):
    generator = np.random.default_rng(random.randrange(1000))
    shapes = (H, n, d), (H, m, d), (H, m, e), (H, n, m), (H, n, e), (H, n)
    Q, K, V, B, out, L = (generator.integers(-8, 9, shape).astype(dtype) / 4 for shape in shapes)
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        if (array := random.choice([Q, K, V, B])).size:
            special = random.choice([np.nan, np.inf, -np.inf, 2.0**14, -(2.0**14)])
            array.flat[random.choice([0, -1, random.randrange(array.size)])] = special
    keep = generator.random((n, m)) < random.choice([0.2, 0.9, 1])
    return [
        Q,
        K,
        V,
        B,
        keep,
        generator.integers(-m, m, n),
        out,
        L,
        dtype(random.choice([0.25, 0.5, 0.5, -0.25, 0])),
        random.randint(0, 6),
    ]


def online_schedule(random, program):
    """The online form round some reduction, in small blocks, or None if none is accepted."""
    schedule = po.Schedule(program)
    seeds = [
        s for s in schedule.nest.program.statements if s.targets[0].array.startswith(("top", "t", "largest"))
    ]
    for seed in (s for s in seeds if s.reduction and len(s.iterators) > 1):
        *_, row, item = seed.iterators
        blocks = {item: random.choice([1, 3, 4, 8])} | (
            {row: random.choice([1, 2, 4, 5])} if random.random() < 0.8 else {}
        )
        at = schedule.nest.paths[seed.name][0]
        for place in random.choice([(None, at), (None, at), (at, None)]):
            if taken := schedule.attempt("online", seed.name, blocks, place):
                return taken
    return None


def axes_trial(random):
    """A softmax or a norm over any axes, scheduled for some sizes and run at others."""
    pick, rank = random.choice, random.randint(2, 4)
    over = f"axis={tuple(sorted(random.sample(range(rank), random.randint(1, rank))))}, keepdims=True"
    *lines, value = pick(
        [
            [f"e = np.exp(x - x.max({over}))", f"e / e.sum({over})"],
            [f"e = x - x.max({over})", "e = np.exp(e)", f"e /= e.sum({over})", "e"],
            [f"z = x - x.max({over})", f"z - np.log(np.exp(z).sum({over}))"],
            [f"d = x - x.mean({over})", "q = d * d", f"d / np.sqrt(q.mean({over}) + 1) + q"],
        ]
    )
    last = pick([f"return {value}", f"y[:] = {value}", f"y += {value}", f"x[:] = {value}"])
    source = "\n    ".join(["def case(x, y):", *lines, last]) + "\n"
    function, order = Case(source, None).function(), pick("CCF")

    def operands():
        shape = [pick([1, 2, 5, 9, 17]) for _ in range(rank)]
        x = np.random.default_rng(random.randrange(1000)).normal(size=shape).copy(order)
        x.flat[random.randrange(x.size)] = pick([np.nan, np.inf, -np.inf, 800, 0])
        return x, np.ones_like(x)

    program = po.kernel(function).program(*(np.ones([3] * rank, order=order) for _ in "xy"))
    typical = {name: pick([20, 90, 5000]) for name in program.sizes}
    schedule = optimise(program, Options(typical=typical, choices={"slab strip": pick([2, 4, 8])}))
    candidate = po.compile(schedule)
    for _ in range(4):
        expected = operands()
        got = [each.copy("K") for each in expected]
        with np.errstate(all="ignore"):
            results = [(candidate(*got), function(*expected))]
        for one, other in [*results[: last.startswith("return")], *zip(got, expected, strict=True)]:
            np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-9, err_msg=source + schedule.script)
    return False


def trial(random):
    """Whether an online form ran."""
    return (axes_trial if random.random() < 0.2 else cascade_trial)(random)


SOURCES = [arrays_source, loops_source, near_miss_source] * 3 + [slices_source, heads_source]


def cascade_trial(random, sources=SOURCES, is_quick=False):
    source = "\n    ".join([*HEAD, *random.choice(sources)(random)]) + "\n"
    function, dtype = Case(source, None).function(), random.choice([np.float32, np.float64])
    program = po.kernel(function).program(*arguments(random, dtype, 2, 3, 4, 5, 6))
    sizes = [
        (1, 1, 1, 1, 1),
        (2, 5, 5, 3, 2),
        (1, 9, 13, 2, 3),
        (2, 11, 6, 1, 1),
        (1, 3, 3, 0, 2),
        (1, 0, 2, 2, 2),
    ]
    if not is_quick and random.random() < 0.15:
        typical = {name: random.choice([4, 30, 1000, 1000]) for name in program.sizes}
        schedule = optimise(
            program, Options(typical=typical, choices={"online items": random.choice([4, 64])})
        )
        candidate = po.compile(schedule)
        sizes += [(1, 65, 67, 17, 5)]
    elif schedule := online_schedule(random, program):
        # The printed nest only asserts the conditions under which a call would take the fallback.
        is_printed = (is_quick or random.random() < 0.7) and program.fallback is None
        candidate = printed(schedule) if is_printed else po.compile(schedule)
    else:
        return False
    for shape in sizes if is_quick else [*sizes, *sizes[1:4]]:
        expected = arguments(random, dtype, *shape)
        got = [np.copy(each) if isinstance(each, np.ndarray) else each for each in expected]
        with np.errstate(all="ignore"):
            function(*expected)
            candidate(*got)
        tolerance = 2e-2 if dtype is np.float32 else 1e-8
        for one, other in zip(got, expected, strict=True):
            message = f"{source}{schedule.script[:80]} at {shape}"
            np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance, err_msg=message)
    return "online" in schedule.script


def test_random_cascades():
    accepted = []

    @over_seeds(2, 20)
    def run(seed):
        rng, sources = random.Random(seed), [(near_miss_source, arrays_source)[seed % 2]]
        accepted.append(trial(rng) if REQUESTED else cascade_trial(rng, sources, is_quick=True))

    run()
    assert any(accepted)
