"""Random programs with shapes that data decides, lists, deques and heaps, beside plain Python.

A program keeps a few variables of `VARIABLES`, and changes them in random loops and branches. In a template,
{a} and {b} are vectors, {p} and {q} lists, {n} a small count, {e} a small integer, {c} a test, and {m} a mask
of {a}. Some programs are instead one loop that filters arrays of any type.
"""

import heapq
import random
import re
from collections import deque
from unittest import mock

import numpy as np

import polyopt as po
from polyopt.target import Target
from tests.frontends.python.agreement import assert_same, defined
from tests.machine_ir import RUNNABLE

NEW_ARRAYS = [
    "x[x > {e}]",
    "x[k < {n}] + k[k < {n}]",
    "k[: {n}].copy()",
    "np.zeros({n}, np.int64)",
    "np.arange({e}, {n})",
    "np.full({e} + 8, {e})",
    "np.flatnonzero(k == {n})",
    "np.nonzero(A > {e})[1]",
    "A[A % 3 == 1]",
    "x * 2",
]
NEW_LISTS = [
    "[]",
    "[]",
    "[{e}, 2]",
    "[{e}] * {n}",
    "list(k)",
    "[w for w in x if w > {e}]",
    "list(range({n}))",
]
# For each variable, its first values and what can be returned of it.
VARIABLES = {
    "a": (NEW_ARRAYS, ["a", "a", "a[1:]", "a * 2", "a[: {n}]", "a[a > 0]", "a, a"]),
    "b": (NEW_ARRAYS, ["b", "b[::-1]", "len(b)"]),
    "M": (
        ["A[k > {n}]", "np.ones(({n}, 3), np.int64)", "A[: {n}] + 1"],
        ["M", "M.T", "M[:, 1]", "M.ravel()"],
    ),
    "p": (NEW_LISTS, ["p", "p", "np.array(p, np.int64)", "p[1:]", "p, p"]),
    "q": (NEW_LISTS, ["q", "sum(q)"]),
    "t": (["[]", "[({e}, 1)]", "[(w, w % 3) for w in x]"], ["t"]),
    "d": (["deque()", "deque([{e}])", "deque(k)"], ["list(d)"]),
    "h": (["[]", "[-9, {e}]"], ["h"]),
}
ARRAY_STEPS = [
    "{a} = {a}[{m}]",
    "{a} = {a}[{m}] + {e}",
    "{b} = {a}[{m}]",
    "{a} = {b}",
    "{a} = {b}.copy()",
    "{a}[:1] += 1\ns += {b}.sum()\n{a} = {a} * 2\n{b} = {a}",
    "{a}, {b} = {b}, {a}",
    "{a} = {a}[: {n}]",
    "{a} = {a}[{e} :]",
    "{a} = {a}[::-2] + 1",
    "{a} = {a}[1:] - {a}[:-1]",
    "{a} = np.append({a}, {e})",
    "{a} = np.concatenate(({a}, {b}[:3]))",
    "{a} = np.concatenate(({b}[:3], {a}))",
    "{a} = np.concatenate(({a}[{m}], {a}[~({m})]))",
    "{a} = np.unique({b})",
    "{a}, {b} = np.unique({a}, return_counts=True)",
    "{a} = np.delete({a}, np.flatnonzero({m}))",
    "{a} = np.cumsum({b}) % 7",
    "{a} = np.bincount({b} % 5)",
    "{a} = np.repeat({a}[:9], {a}[:9] % 3)",
    "{a} = np.where({m})[0]",
    "{a} = {a}[np.nonzero({m})]",
    "{a} = {a}[np.isin({a}, {b})]",
    "{a} = {a} if {c} else {b}[1:] * 2",
    "{a} = {a}[:1] + {b} if len({a}) else {a}",
    "{a} = {a} + {b}[: len({a})]",
    "{a} = {a}[: len({b})] * {b}[: len({a})] % 9",
    "{a} = {new_array}",
    "{a} += {e}",
    "{a}[{m}] = {e}",
    "{a}[{m}] -= {a}[{m}] // 2",
    "{a}[: {n}] = {e}",
    "if len({a}):\n {a}[{e} % len({a})] += 1",
    "if len({a}):\n {b} = np.zeros(({a} % 6).max() + 1, np.int64)",
    "keep = {m}\n{a} = {a}[keep]\ns += keep.sum()",
    "kept = {a}[{m}]\n{a} += 1\ns += kept.sum()",
    "old = {a}\n{a} = {a}[{m}] * 2\ns += old.sum() + len(old)",
    "part = {a}[1:]\npart -= 1",
    "s += {a}.sum() + len({b})",
    "s += {a}[{m}].sum()",
    "s += {a}[{n}]",
    "s += (np.outer({a}, {b}) % 3).sum()",
    "for z in range(1, len({a})):\n {a}[z] -= {a}[z - 1] % 3",
    "for w in {a}:\n {a} = {a}[1:] + 1\n s += w",
    "kept = {a}[{m}]\npart = kept[1:]\npart += 1\ns += kept.sum()",
    "for z, w in enumerate({a}):\n s += z * w",
    "count = 0\nfor w in {a}:\n if w > {e}:\n  {a}[count] = w\n  count += 1\n{a} = {a}[:count]",
    "found, count = np.empty(len({a}), np.int64), 0\nfor z in range(len({a})):\n if {a}[z] % 3 != {n}:\n"
    "  found[count] = z\n  count += 1\n{b} = found[:count]",
    "{M} = {M}[{M}[:, 0] > {e}]",
    "{M} = np.concatenate(({M}, {M}[:1] + {e}))",
    "{M} = {M}[:, {M}.sum(0) % 3 != 0]",
    "{M} = {M}[: {n}].T.copy()",
    "{M}[{M} > {e}] -= 1",
    "s += ({M} @ {M}.T).sum() % 9",
    "{M} = {a}[:, None] + {b}[: {n}]",
    "{M} = np.argwhere({M}[:4] > {e})",
    "{a} = {M}.sum(1) % 9",
    "{a} = {M}[{M} > {e}]",
]
LIST_STEPS = [
    "{p}.append({e})",
    "{p}.append({e})",
    "if {c}:\n {p}.append({e})",
    "if {p}:\n s += {p}.pop()",
    "if {p}:\n s += {p}.pop(0)",
    "s += {p}.pop({e})",
    "{p}.insert({e}, {e})",
    "if 2 in {p}:\n {p}.remove(2)",
    "{p}.extend({q}[:4])",
    "{p} += [{e}, {e}]",
    "{p}.clear()",
    "{p}.reverse()",
    "{p}.sort()",
    "{p} = {q}",
    "{p} = {q}.copy()",
    "{p}, {q} = {q}, {p}",
    "{p} = {p}[{e} :]",
    "{p} = {q}[:3] + {p}",
    "{p} = [w + 1 for w in {q} if w % 2]",
    "{p} = {new_list}",
    "{p} = {p} if {c} else [{e}]",
    "if {p}:\n {p}[{e} % len({p})] += 1",
    "if {p}:\n {p}.append({p}[-1] + {p}[0] % 2)",
    "if len({p}) > 1:\n {p}[0] = {p}.pop() - {p}[-1] % 3 + len({p}) % 2",
    "while {p} and {p}[-1] > {e}:\n {p}.pop()",
    "for w in {p}:\n if w % 3 == 0 and len({q}) < 50:\n  {q}.append(w + 1)",
    "for z in range(len(x)):\n if x[z] > {e}:\n  {p}.append(z)",
    "other = {p}\nother.append({e})",
    "old = {p}\n{p} = [{e}]\ns += len(old)",
    "s += sum({p}) + len({q}) + max({p}, default=3)",
    "s += {p}[{e}]",
    "{t}.append(({e}, {n}))",
    "if {t}:\n u, w = {t}.pop()\n s += u * w",
    "{t}.sort()",
    "{t} = [(w, u) for u, w in {t} if u > {e}]",
    "{d}.append({e})",
    "{d}.appendleft({e})",
    "if {d}:\n s += {d}.popleft() * 3",
    "if {d}:\n s += {d}.pop() + len({d})",
    "while len({d}) > {n}:\n s += {d}[1 - len({d})] - {d}.popleft()",
    "heapq.heappush({h}, {e})",
    "if {h}:\n s += heapq.heappop({h})",
    "s += heapq.heappushpop({h}, {e})",
    "{a} = np.array({p}, np.int64)",
    "{p} = list({a})",
    "{p}.extend({a}[{m}][:5])",
    "{p}.append(len({a}))",
]
# The parts of a filter. It has `found`, of any length, with a count `c` that may start anywhere.
FILTER_TESTS = [
    "x[i] > g",
    "x[i] > x[i - 1]",
    "k[i] and x[i] // k[i] > 0",
    "k[i] != 2",
    "i % 3 or x[i] < 0",
    "A[i, 1] > 7",
    "x[k[i] % len(x)] > 1",
    "found[c - 1] != x[i]",
    "c < g + 9",
    "True",
]
FILTER_STEPS = [
    "found[c] = {item}\nc += 1",
    "found[c] = {item}\nc += 1",
    "c += 1\nfound[c - 1] = {item}",
    "found[len(found) - 1 - c] = {item}\nc += 1",
    "x[c] = x[i]\nc += 1",
    "x[c], k[c] = {item}, k[i]\nc += 1",
    "A[c, 0], A[c, 2] = A[i, 0], i\nc += 1",
    "A[c] = A[i]\nc += 1",
    "p.append({item})",
    "p.append({item})",
    "w = {item}\np.append(w * w)",
    "t.append((i, {item}))",
    "found[k[i]] += {item}",
    "s += i",
]
FILTER_ITEMS = ["x[i]", "x[i]", "x[i - 1]", "x[len(x) - 1 - i]", "x[i] * 2", "x[k[i]]", "abs(x[i])"]
# The messages of what is refused by design.
REFUSALS = ("two names", "return a .copy()")
FAULTS = (ValueError, IndexError)


class Writer:
    def __init__(self, rng):
        self.rng, self.counters = rng, []
        self.names = rng.choice(["a", "ab", "ab", "M", "aM", "p", "pq", "pq", "ap", "t", "d", "h", "dp"])
        sorts = rng.random() < 0.3  # which take long to compile
        self.steps = [
            step
            for step in ARRAY_STEPS + LIST_STEPS
            if all(map(self.candidates, re.findall(r"\{([abMpqtdh])\}", step)))
            and (sorts or not re.search("sort|unique|isin", step))
        ]

    def candidates(self, slot):
        kind = next((each for each in ("ab", "pq") if slot in each), slot)
        return [name for name in self.names if name in kind]

    def filled(self, template):
        rng, i = self.rng, self.rng.choice(self.counters or ["g"])
        chosen = {slot: rng.choice(names) for slot in VARIABLES if (names := self.candidates(slot))}
        chosen["m"] = rng.choice(["{a} > 0", "{a} % 2 == 0", f"{{a}} != {i}", "({a} > -3) & ({a} < g)"])
        item = f"x[{i} % len(x)]" if self.counters else "x.sum() % 5"
        options = {
            "e": ["1", "-2", "g", f"({i} % 4)", item, item, "(s % 5 - 2)"],
            "n": ["2", "g", f"({i} % 3)", "(s % 4)", "(k.sum() % 6)"],
            "c": ["g > 1", f"{i} % 2 == 0", f"{item} > 0", "s % 3 == 0"],
            "new_array": NEW_ARRAYS,
            "new_list": NEW_LISTS,
        }
        while "{" in template:
            template = re.sub(r"\{(\w+)\}", lambda m: chosen.get(m[1]) or rng.choice(options[m[1]]), template)
        return template.split("\n")

    def starts(self):
        first = (f"{name} = {self.rng.choice(VARIABLES[name][0])}" for name in self.names)
        return [line for each in first for line in self.filled(each)]

    def block(self, size):
        lines = []
        while size > 0:
            inner = self.rng.randint(1, size)
            is_plain = len(self.counters) > 1 or self.rng.random() < 0.55
            lines += self.filled(self.rng.choice(self.steps)) if is_plain else self.compound(inner)
            size -= 1 if is_plain else inner
        return lines

    def compound(self, size):
        rng = self.rng
        if rng.random() < 0.35:
            lines = self.filled("if {c}:") + indented(self.block(size))
            return lines + (["else:", *indented(self.block(1))] if rng.random() < 0.4 else [])
        i = "ij"[len(self.counters)]
        heads = [f"for {i} in range(min(len(x), {bound})):" for bound in ("3", "{n}", "7")]
        head = self.filled(rng.choice([*heads, f"{i} = 0\nwhile {i} < min(len(x), {{n}}):\n {i} += 1"]))
        self.counters.append(i)
        body = self.block(size)
        if rng.random() < 0.2:
            leaving = self.filled("if {c}:\n " + rng.choice(["break", "continue"]))
            body = rng.choice([leaving + body + self.block(1), body + leaving])
        self.counters.pop()
        return head + indented(body)

    def program(self):
        rng = self.rng
        if rng.random() < 0.75:
            lines = ["s = g", *self.starts(), *self.block(rng.randint(1, 3))]
            results = [rng.choice(VARIABLES[name][1]) for name in self.names if rng.random() < 0.8]
            return lines + self.filled(", ".join(["return s", *results]))
        # Each iteration has variables of its own, so that the loop can have threads.
        self.counters.append("r")
        body = ["s = r", *self.starts(), *self.block(rng.randint(1, 2))]
        sums = {"M": "M.sum() + M.shape[1]", "t": "sum(u - w for u, w in t)"}
        body += [f"s += 7 * len({name}) + {sums.get(name, f'sum({name})')}" for name in self.names]
        loop = ["for r in range(len(x)):", *indented([*body, "out[r] = s"])]
        return ["out = np.zeros(len(x), np.int64)", *loop, "return out"]


def indented(lines):
    return [" " + line for line in lines]


def filter_loop(rng):
    def step():
        return indented(rng.choice(FILTER_STEPS).format(item=rng.choice(FILTER_ITEMS)).split("\n"))

    body = [f"if {rng.choice(FILTER_TESTS)}:", *step()]
    if rng.random() < 0.4:
        body += [rng.choice(["else:", "if k[i] > 3:", "elif k[i] > 3:"]), *step()]
    bounds = rng.choice(["len(x)", "len(x)", "1, len(x)", "g, len(x)", "len(x) - 1, 0, -1", "1, len(x), 2"])
    return [
        f"found = np.ones({rng.choice(['len(x)', 'len(x) + 6', 'len(x) // 2 + 1'])}, x.dtype)",
        f"c, s, p, t = {rng.choice(['0', '0', 'g', 'g - 2'])}, 0, [], []",
        f"for i in range({bounds}):",
        *indented(body),
        f"return {rng.choice(['found', 'found[:c]'])}, c, s, p, t",
    ]


def program(rng):
    """Its text, and the type of `x`."""
    is_filter = rng.random() < 0.35
    lines = filter_loop(rng) if is_filter else Writer(rng).program()
    dtype = rng.choice(["int8", "int16", "int32", "int64", "float32", "float64"]) if is_filter else "int64"
    return "\n".join(["def f(x, k, A, g):", *indented(lines)]), dtype


def arguments(seed, dtype):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    n = rng.choice([0, 1, 2, 5, 9, 17, 33, 67])
    return (
        values.integers(-8, 9, n).astype(dtype),
        values.integers(0, 6, n),
        values.integers(-9, 9, (n, 3)),
        rng.randrange(5),
    )


def with_python_items(value, is_item=False):
    if isinstance(value, list | tuple):
        return [with_python_items(each, is_item or isinstance(value, list)) for each in value]
    return np.asarray(value).item() if is_item else value


@mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
def trial(rng: random.Random) -> None:
    text, dtype = program(rng)
    function = defined(text, heapq=heapq, deque=deque)
    try:
        source = po.kernel(function).program(*arguments(0, dtype))
    except po.SourceError as error:
        if any(each in str(error) for each in REFUSALS):
            return
        raise AssertionError(f"{text}\nis refused: {error}") from None
    target = rng.choice(RUNNABLE)
    kernel = po.compile(po.auto(source, target=Target.named(target)))
    for seed in (rng.randrange(10**6) for _ in range(8)):
        ours, theirs = arguments(seed, dtype), arguments(seed, dtype)
        try:
            with np.errstate(over="ignore"):
                expected = function(*theirs)
        except FAULTS:
            expected = None
        try:
            actual = kernel(*ours)
        except po.ArgumentError as error:
            actual, why = None, error
        try:
            assert actual is not None or expected is None, f"only the kernel raises: {why}"
            assert actual is None or expected is not None, "only Python raises"
            if expected is not None:
                assert_same((actual, ours), (with_python_items(expected), theirs))
        except AssertionError as error:
            raise AssertionError(f"{text}\nwith arguments({seed}, {dtype!r}) for {target}: {error}") from None
