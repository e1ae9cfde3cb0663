"""Random programs whose loops data decides, under random schedules, beside their own Python.

All arithmetic is on small integers, so every order of it gives the same result.
"""

import copy
import warnings
from collections import Counter
from random import Random
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import polyopt as po
from polyopt.runtime.call.binder import Call
from polyopt.schedule.bodies import nests
from polyopt.schedule.names import loop_names
from polyopt.schedule.script import Step
from tests.frontends.python.agreement import defined
from tests.fuzz.differential import BACK_ENDS
from tests.fuzz.steps import WEIGHTS, random_step

SHAPES = [(1, 1), (2, 3), (5, 4), (17, 2), (37, 5), (0, 3)]
STEPS = {name: weight for name, weight in WEIGHTS.items() if name not in ("specialize", "shift", "partition")}
STEPS |= {"parallel": 12, "vectorize": 12}
# Data may take these out of range, and `raise` and `assert` may be reached.
RISK = 0.12

tally = Counter()


class Writer:
    """`a`, `b` and `out` have one length, and `M` has that many rows. `k` is a small Python int."""

    def __init__(self, random):
        self.random, self.count, self.helpers = random, 0, []
        self.is_risky = self.chance(RISK)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def number(self, at, depth=1):
        if depth and self.chance(0.6):
            left, right = self.number(at, depth - 1), self.number(at, depth - 1)
            return self.pick(
                *(f"({left} + {right})", f"({left} - {right})", f"({left} * {right} % 11)", f"({left} // 2)"),
                *(f"min({left}, {right})", f"({left} if {self.test(at)} else {right})"),
            )
        elements = [self.element(at, at.readable)] * 2 if depth or self.chance(0.5) else []
        return self.pick(*at.variables * 2, *at.counters, *elements, "k", str(self.random.randint(-1, 4)))

    def place(self, at, array):
        if at.row and array != "t" and self.chance(0.6):
            return at.row
        value = self.pick(*at.variables, *at.counters * 2, "k")
        return value if self.is_risky and self.chance(0.3) else f"{value} % len({array})"

    def element(self, at, arrays):
        array = self.pick(*arrays, *at.scratch)
        if array in at.scratch:
            return f"{array}[{self.pick(*at.variables, *at.counters, '0')} % len({array})]"
        column = f", {self.pick(*at.counters, *at.variables, '0')} % M.shape[1]" if array == "M" else ""
        return f"{array}[{self.place(at, array)}{column}]"

    def test(self, at):
        simple = f"{self.number(at, 0)} {self.pick('<', '>', '==', '!=', '<=')} {self.number(at, 0)}"
        if self.chance(0.2):
            return f"{simple} {self.pick('and', 'or')} {self.element(at, at.readable)} > 1"
        return self.pick(simple, simple, f"{self.element(at, at.readable)} % 3 == 0")

    def bound(self, at):
        return self.pick(f"{self.number(at)} % 6", f"{self.number(at, 0)} % 9 - 2", "k", "3", "M.shape[1]")

    def cut(self, at):
        ends = (self.pick("", self.bound(at), self.bound(at)) for _ in range(2))
        return ":".join(ends) + self.pick("", "", "", ":2", ":-1")

    def block(self, at, depth, least=1):
        at = copy.deepcopy(at)
        lines = [line for _ in range(self.random.randint(least, 3)) for line in self.statement(at, depth)]
        return [f"    {line}" for line in lines or ["pass"]]

    def statement(self, at, depth):
        kinds = [self.assignment] * 4 + [self.store] * 3 + [self.jump] * 3 * at.in_loop + [self.slices]
        if depth:
            kinds += [self.branch, self.repeat, self.repeat, self.count_up, self.count_up, self.walk]
            kinds += [
                self.call,
                self.scratch,
                self.counting,
                self.cursors,
                self.rearrangement,
                self.closed,
                self.search,
            ]
        return self.pick(*kinds)(at, depth - 1)

    def assignment(self, at, depth):
        name = self.pick(*at.variables)
        return [self.pick(f"{name} = {self.number(at)} % 13", f"{name} += {self.number(at, 0)} % 3")]

    def store(self, at, depth):
        if at.shared and self.chance(0.4):
            return [self.pick(f"total += {self.number(at)}", f"b[{self.number(at, 0)} % len(b)] += 1")]
        if not at.writable and not at.scratch:
            return []
        target = f"out[{at.row}]" if at.shared and not at.scratch else self.element(at, at.writable)
        return [f"{target} = ({self.pick(target, '0')} + {self.number(at)}) % 17"]

    def jump(self, at, depth):
        jumps = ["break"] * 4 + ["continue"] * 2 + [f"return {self.number(at)}"] * 2 * at.may_return
        if self.is_risky:
            jumps += ["raise KeyError('stop')", f"assert {self.test(at)}"]
        before = self.assignment(at, 0) * self.chance(0.4)
        return [f"if {self.test(at)}:", *(f"    {line}" for line in (*before, self.pick(*jumps)))]

    def branch(self, at, depth):
        lines = [f"if {self.test(at)}:", *self.block(at, depth)]
        return lines + (["else:", *self.block(at, depth)] if self.chance(0.5) else [])

    def inside(self, at, *counters):
        return SimpleNamespace(**vars(at) | {"in_loop": True, "counters": [*at.counters, *counters]})

    def otherwise(self, at):
        jump = [f"    {line}" for line in self.jump(at, 0)] if at.in_loop and self.chance(0.4) else []
        return ["else:", *self.block(at, 0), *jump] if self.chance(0.2) else []

    def repeat(self, at, depth):
        fuel, body = self.fresh("fuel"), self.block(self.inside(at), depth)
        if self.chance(0.3):
            head = ["while True:", f"    {fuel} -= 1", f"    if {fuel} < 0:", "        break"]
            return [f"{fuel} = {self.bound(at)}", *head, *body]
        head = [f"while {fuel} > 0 and ({self.test(at)}):", f"    {fuel} -= 1"]
        return [f"{fuel} = 5", *head, *body, *self.otherwise(at)]

    def counting(self, at, depth):
        j = self.fresh("j")
        body = [line.replace("continue", "break") for line in self.block(self.inside(at, j), depth)]
        head = [f"{j} = {self.pick('0', '1', 'k')}", f"while {j} {self.pick('<', '<=')} {self.bound(at)}:"]
        if any(name in head[1] for name in at.variables) or "[" in head[1].replace("shape[", ""):
            head[1] = f"while {j} < M.shape[1]:"
        return [*head, *body, f"    {j} += {self.pick(1, 1, 2)}", f"{self.pick(*at.variables)} += {j} % 2"]

    def count_up(self, at, depth):
        j, low, high = self.fresh("j"), self.bound(at), self.bound(at)
        step = self.pick("", "", "", ", 2", ", -1", ", k + 2", f", {self.number(at, 0)} % 2 * 3 - 1")
        items = self.pick(f"range({high})", *[f"range({low}, {high}{step})"] * 3, "(2, 0, 1)", "range(1, 4)")
        is_assigned = items in ("(2, 0, 1)", "range(1, 4)") or (self.is_risky and self.chance(0.5))
        after = [f"{self.pick(*at.variables)} += {j}"] * is_assigned
        return [f"for {j} in {items}:", *self.block(self.inside(at, j), depth), *self.otherwise(at), *after]

    def walk(self, at, depth):
        """Plain subscripts between bounds from data, which may be negative."""
        j, name = self.fresh("j"), self.pick(*at.variables)
        low = f"{self.number(at, 0)} % len(a)" + self.pick("", "", " - len(a)")
        high = f"{self.number(at, 0)} % {'(len(a) + 2)' if self.is_risky else 'len(a)'} + 1"
        updates = [
            f"{name} += a[{j}]",
            f"{name} = max({name}, M[{j}, 0])",
            f"{name} += a[{j}] * a[-1 - {j} % 1]",
        ]
        updates += [f"{each}[{j}] = a[{j}] + {name}" for each in at.writable if each != "M" and not at.shared]
        updates += [f"total += a[{j}]", f"b[{j}] += 2"] * at.shared
        body = [self.pick(*updates) for _ in range(self.pick(1, 1, 2))]
        return [f"for {j} in range({low}, {high}):", *(f"    {line}" for line in body), f"{name} %= 13"]

    def cursors(self, at, depth):
        """A comparison of elements decides which cursor moves, as in a merge or a search."""
        p, q, fuel = self.fresh("p"), self.fresh("q"), self.fresh("fuel")
        own = [each for each in at.writable if each != "M" and not at.shared]

        def side(cursor):
            store = f"{self.pick(*own or 'a')}[{self.pick(p, q)}] = a[{self.pick(p, q)}]"
            extra = [store] * bool(own) * 2 + [f"{self.pick(*at.variables)} = a[{cursor}] % 5"]
            lines = [f"{cursor} += {self.pick(1, 1, 2)}", *self.random.sample(extra, self.pick(0, 1))]
            return [f"        {line}" for line in (lines if self.is_risky else lines[::-1])]

        def test():
            return (
                f"{self.pick('a', *own)}[{p}] {self.pick('<', '<=', '>', '==')} {self.pick('a', *own)}[{q}]"
            )

        if own and self.chance(0.2):
            mark = f"{self.pick(*own)}[a[{p}] % len(a)]"
            return [f"for {p} in range(len(a)):", f"    if {mark} < {p}:", f"        {mark} = {p} + a[{p}]"]
        middle = [f"    elif {test()}:", *side(self.pick(p, q))] * self.chance(0.3)
        return [
            f"{p}, {q}, {fuel} = {self.pick('0', '0', '-1')} * min(len(a), 1), {self.pick('0', 'k')}, 0",
            f"while {p} < len(a) and {q} < len(a) and {fuel} < 20:",
            *(f"    {fuel} += 1", f"    if {test()}:", *side(p), *middle),
            *["    else:", *side(q)] * self.chance(0.8),
            f"{self.pick(*at.variables)} = ({p} + 3 * {q}) % 13",
        ]

    def rearrangement(self, at, depth):
        """Elements move by a distance that data gives, as in a butterfly, a knapsack or an insertion."""
        if "out" not in at.writable or at.shared:
            return self.walk(at, depth)
        j, p, gap = self.fresh("j"), self.fresh("p"), self.fresh("gap")
        start = [f"{gap} = min({self.number(at, 0)} % 12, len(out) - 1)"]
        one, other = self.random.sample([f"out[{j}]", f"out[{j} + {gap}]"], 2)
        moves = [f"{one} = {other} - a[{j}]", f"{one}, {other} = {other} + 1, {one}", f"{other} &= 15"]
        body = [f"    {self.pick(*moves)}" for _ in range(self.pick(1, 2))]
        match self.pick("up", "down", "rows", "shift"):
            case "up":
                return [*start, f"for {j} in range(len(out) - {gap}):", *body]
            case "down":
                return [*start, f"for {j} in range(len(out) - {gap} - 1, -1, -1):", *body]
            case "rows":
                room = self.pick(1, 2) if self.is_risky else 2
                head = f"for {p} in range(0, len(out) - {room} * {gap}, k + 1):"
                return [
                    *start,
                    head,
                    f"    for {j} in range({p}, {p} + {gap}):",
                    *(f"    {line}" for line in body),
                ]
        move = self.pick(f"out[{j} + 1] = out[{j}]", f"out[{j}] = out[{j} + 1]", f"out[{j}] = a[{j}]")
        head = [f"{j} = len(out) - 2", f"while {j} >= 0 and out[{j}] != {self.pick(*at.variables)} + 4:"]
        return [*head, f"    {move}", f"    {j} -= 1", f"{self.pick(*at.variables)} = {j} % 13"]

    def closed(self, at, depth):
        """A loop over bits, or one that only its index ends."""
        j, name = self.fresh("j"), self.pick(*at.variables)
        if self.chance(0.5):
            steps = [
                f"{j} {self.pick('>>= 1', '//= 2', f'&= {j} - 1')}",
                f"{name} += {self.pick(1, f'{j} & 1')}",
            ]
            head = [f"{j} = {self.number(at)} % 200", f"while {j}{self.pick('', ' > 0', ' != 0')}:"]
            return [*head, *(f"    {line}" for line in self.random.sample(steps, 2)), f"{name} %= 13"]
        test = f"{j} {self.pick('<', '<=', '>', '>=')} {self.pick(*at.counters, 'k', 'len(a) - 2')}"
        head = [f"for {j} in range({self.pick('5', '1, len(a)', 'len(a), 0, -1')}):", f"    if {test}: break"]
        return [*head, *self.block(self.inside(at, j), 0)]

    def search(self, at, depth):
        """A loop that only looks, and may leave its last values behind."""
        j, (name, other) = self.fresh("j"), self.random.sample(at.variables, 2)
        found = f"a[{j}] {self.pick('==', '==', '>', '!=')} {self.pick(name, 'k + 4', '9', f'M[{j}, 0]')}"
        extra = [f"    {other} {self.pick('+= 2', f'= {j}', f'= a[{j}]')}"] * self.chance(0.5)
        if self.chance(0.5):
            head = f"for {j} in range({self.pick('len(a)', 'k, len(a), 2', 'len(a) - 1, -1, -1')}):"
            parts = self.random.sample(
                [extra, [f"    if {found}:", f"        {name} = {j}", "        break"]], 2
            )
            return [head, *parts[0], *parts[1], f"{other} %= 13"]
        start, test, step = self.pick(("k", f"{j} < len(a)", "+= 1"), ("len(a) - 1", f"{j} >= 0", "-= 1"))
        head = [f"{j} = {start}", f"while {test} and not {found}:"]
        return [*head, *extra, f"    {j} {step}", f"{name} = ({j} + {other}) % 13"]

    def slices(self, at, depth):
        name, cut = self.pick(*at.variables), self.cut(at)
        lines = [f"{name} = a[{cut}].sum() % 13", f"{name} = len(a[{cut}]) % 13"]
        lines += [f"{name} = (a[{cut}] * M[{cut}, 0]).sum() % 13", f"{name} = M[{cut}].sum() % 13"]
        if at.writable and not at.shared:
            lines += [f"out[{cut}] = a[{cut}]", f"out[{cut}] += 1"]
        return [self.pick(*lines)]

    def scratch(self, at, depth):
        name, length = self.fresh("t"), self.pick("3", "M.shape[1]", f"{self.number(at, 0)} % 4 + 1")
        line = f"{name} = np.full({length}, {self.number(at, 0)}, np.int64)"
        at.scratch.append(name)
        return [line, *self.repeat(at, depth), f"{self.pick(*at.variables)} = {name}.sum() % 13"]

    def call(self, at, depth):
        name = self.fresh("helper")
        inner = place(["u", "v"], readable=at.readable, writable=[], may_return=True)
        body = self.pick(self.repeat, self.count_up)(inner, depth)
        self.helpers += [
            f"def {name}(a, b, out, M, k, u, v):",
            *(f"    {line}" for line in (*body, "return u - v")),
        ]
        return [
            f"{self.pick(*at.variables)} = {name}(a, b, out, M, k, {self.number(at)}, {self.number(at)}) % 13"
        ]

    def segments(self):
        """Each iteration writes a part of `out` that `ends` gives. They are in order, unless `k` is 0."""
        at = place(["x", "y"], row="i", counters=["i", "j"], readable=["a", "M"], writable=[])
        low, high = self.pick(
            *[("ends[i]", "ends[i + 1]")] * 3, ("ends[i] - 1", "ends[i + 1]"), ("low", "high")
        )
        updates = [
            f"out[j] = (out[{self.pick('j', low)}] + {self.number(at)}) % 17",
            "x += out[j]",
            "out[j] += 1",
        ]
        loops = [f"for j in range({low}, {high}): {self.pick(*updates)}" for _ in range(self.pick(1, 2))]
        loops += [f"out[{low} : {high}] += x"] * self.chance(0.3)
        return [
            "    ends = np.minimum(np.cumsum(b % 3) * (k > 0) + b % 9 * (k == 0), len(out))",
            "    for i in range(len(ends) - 1):",
            *(f"        {line}" for line in ("x, y, low, high = a[i], 0, ends[i], ends[i + 1]", *loops)),
        ]

    def source(self):
        start = [f"    x, y, total = {self.pick('0', 'k', 'a.sum() % 5')}, 1, 0"]
        if self.chance(0.08):
            body = self.segments()
        elif self.chance(0.6):  # its iterations share only sums
            at = place(["x", "y"], row="i", counters=["i"], readable=["a", "M"], writable=[], shared=True)
            body = ["    x, y = a[i], i % 3", *self.block(at, 2), "    out[i] += x + 2 * y"]
            body = ["    for i in range(len(a)):", *(f"    {line}" for line in body), "    return total"]
        else:
            at = place(["x", "y"], readable=["a", "out", "M"], writable=["out", "out", "M"], may_return=True)
            body = ["    if len(a) == 0:", "        return 0", *self.block(at, 3), "    return x + 20 * y"]
        return "\n".join([*self.helpers, "def f(a, b, out, M, k):", *start, *body, ""])


def place(variables, **facts):
    nothing = {
        "row": "",
        "counters": [],
        "scratch": [],
        "shared": False,
        "in_loop": False,
        "may_return": False,
    }
    return SimpleNamespace(variables=variables, **nothing | facts)


def arguments(generator, rows, columns):
    a, b, out = generator.integers(-2, 8, (3, rows))
    return (
        a.copy(),
        b.copy(),
        out.copy(),
        generator.integers(-2, 8, (rows, columns)),
        int(generator.integers(0, 5)),
    )


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return [function(*args), *args]
    except (IndexError, KeyError, AssertionError, UnboundLocalError) as error:
        return error


def with_random_steps(random, schedule):
    for _ in range(random.randint(1, 6)):
        route, nest = random.choice(list(nests(schedule.nest)))
        inner = SimpleNamespace(nest=nest, loops=loop_names(nest))
        if step := random_step(random, inner, STEPS):
            step = Step(step.name, step.args, {"within": route[-1]} if route else {})
            try:
                schedule = schedule.apply(str(step))
                tally[f"{step.name} accepted"] += 1
            except po.ScheduleError as error:
                assert "isl" not in str(error), f"{step}: {error}"
    return schedule


@mock.patch("polyopt.codegen.passes.distances.FEWEST_SHIFTED", 0)
@mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
def trial(random):
    source, script = Writer(random).source(), "as written"
    generator = np.random.default_rng(random.getrandbits(32))
    calls = [arguments(generator, *shape) for shape in SHAPES for _ in range(2)]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "(?!.* too intricate to follow)", po.FallbackWarning)
            function = defined(source)
            program = po.kernel(function).program(*calls[4])
            is_automatic = random.random() < 0.55
            schedule = po.auto(program) if is_automatic else with_random_steps(random, po.Schedule(program))
            script = schedule.script
            if is_automatic and random.random() < 0.3:
                assert str(po.Schedule(program).apply(script).lowered()[1].body) == str(
                    schedule.lowered()[1].body
                )
            compare(function, schedule, calls, random.choice(["JIT"] * 6 + list(BACK_ENDS)))
    except Exception as error:
        raise AssertionError(f"{repr(error)[-1500:]}\n{source}{script}") from error


def compare(function, schedule, calls, back_end):
    """Only the JIT has a fallback for the calls that its code does not assume."""
    compiled = po.compile(schedule, threads=3)
    built = compiled if back_end == "JIT" else BACK_ENDS[back_end](schedule)
    for args in calls:
        wanted = outcome(function, args)
        names = dict(zip(("a", "b", "out", "M", "k"), args, strict=True))
        if back_end != "JIT" and (
            isinstance(wanted, Exception) or not Call(compiled.contract, names).meets_assumptions()
        ):
            continue
        got = outcome(built, args)
        if isinstance(wanted, IndexError) and not isinstance(got, Exception):
            tally["errors in values that nothing uses"] += 1
        elif isinstance(wanted, Exception):
            assert isinstance(got, po.ArgumentError), f"{back_end} misses {wanted!r} for {args}"
            tally["errors"] += 1
        else:
            assert not isinstance(got, Exception), f"{back_end} raises {got!r} for {args}"
            assert all(map(np.array_equal, got, wanted)), f"{back_end} gives {got}, not {wanted}, for {args}"
            tally["results"] += 1


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_python(seed):
    trial(Random(seed))
