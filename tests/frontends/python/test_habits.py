"""Python as people loosely write it."""

import textwrap

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import agrees, data, defined, refusal

NAMES = {"WEIGHTS": {1: 0.5, 3: 2, -2: 7.0}, "PRIMES": {2, 3, 5}, "TEXT": "Wrap", "BASES": b"ACGT"}
ACCEPTED = {
    "types": """
        def scaled(x, by):
            return x * by[0] if isinstance(by, np.ndarray) else x * by if type(by) is int else x
        is_real = isinstance(a[0], (float, int)) and np.isscalar(n) and not hasattr(n, "shape")
        return scaled(a, a), scaled(a, n), scaled(a, 0.5), is_real, a.nbytes // a.itemsize, k[0].item() * 300
    """,
    "walrus": """
        total: float = 0
        last = -1
        for i in range(len(a)):
            if k[i] > 0 and (last := a[i] * 2) > 1 and last < 8:
                total += last
        while (n := n - 1) > 0:
            total += n + (n := n - 1) + n
        del i
        return total, last, n
    """,
    "defaults": """
        s = a[0]
        def f(x, y=s, *rest, z=a[1], **more):
            return x + y + z + len(rest) + more.get("w", 0)
        s, a[1] = 9.0, 100
        return f(1), f(1, 2, *a[:2], **{"z": s, "w": a[1]})
    """,
    "dictionaries": """
        local = {"first": a[0], (1, 2): n}
        a[0] = 50
        for key, weight in WEIGHTS.items():
            a[1] += key * weight
        for i in range(len(k)):
            a[i] += WEIGHTS.get(k[i], -1) + (WEIGHTS[k[i]] if k[i] in WEIGHTS else 0)
        return local["first"], local[1, 2], "second" in local
    """,
    "dictionaries and sets that change": """
        def steps(m):
            if m not in memo:
                memo[m] = 1 + steps(m // 2 if m % 2 == 0 else 3 * m + 1)
            return memo[m]
        memo, waiting, total = {1: 0}, {n + 20, 3}, 0
        late = {}
        for i, (key, value) in enumerate(late.items()):
            total += i * key * value
        late[n] = n
        while waiting:
            total += steps(waiting.pop())
        for key in WEIGHTS:
            total += key in memo
        return total, list(memo), 2.0 in memo, 2.5 in memo, len({x * 0 for x in a})
    """,
    "in": """
        for i in range(len(k)):
            a[i] = (k[i] in PRIMES) + 2 * (k[i] not in {0, 1}) + 4 * (a[i] in range(4, -3, -2)) + 8 * (i in k)
        return TEXT.lower() + "ped" == "wrapped", "r" in TEXT, ord(TEXT[0]), BASES[n % 4], n + 62 in BASES
    """,
    "tuples": """
        arrays = (a, a[1:], a[::2])
        for i in range(len(arrays)):
            arrays[i][1] += arrays[k[i] % 3].sum()
        return np.zeros((2,) * 3), tuple(k[:2]), (n > 1) is True
    """,
    "arrays chosen by an expression": """
        c = a[:2] if k[1] > 0 else a[2:4]
        c[0] = 1
        return (a * 2 if k[0] > 0 else a).sum()
    """,
    "statements": """
        global PRIMES
        from math import sqrt as root
        for i in range(len(a)):
            with np.errstate(all="ignore"):
                if a[i] < 0:
                    continue
                a[i] = root(a[i]) / np.float64(k[i])
        message = f"{n} is too large"
        assert n < 100, message
    """,
    "match": """
        for i in range(len(k)):
            match k[i] + 1:
                case 0 | -2:
                    continue
                case 1 if n > 1:
                    a[i] = 7
                case 4:
                    return i
                case _:
                    a[i] += 1
            a[0] += a[i]
        return -1
    """,
    "None": """
        def find(level):
            for i in range(len(a)):
                if a[i] > level:
                    return i, a[i]
        def or_zero(x):
            return 0 if x is None else x
        best = None
        for x in k:
            if x > n and (best is None or x < best):
                best = x
        if (found := find(n)) is not None:
            at, value = found
            a[at] = value + found[0]
        return best, or_zero(best), best == 3, 1 if best else 2, found, (n if n > 2 else None)
    """,
    "None or an array": """
        def before(level):
            for i in range(len(a)):
                if a[i] > level:
                    return a[:i] * 2
        best = None
        for i in range(n // 2):
            if best is None or k[i] > best[0]:
                best = k[i : i + 2].copy()
        if (found := before(n)) is not None:
            found += 1
        return best, found
    """,
    "calls that wait": """
        def visit(low, high, depth):
            if low >= high:
                return
            middle = (low + high) // 2
            a[middle] = a[0] * 2 + depth
            a[0] += middle
            visit(low, middle, depth + 1)
            if middle + 1 < len(a):
                visit(middle + 1, high, depth + 2)
        visit(1, min(n, k[0] + 9), 0)
    """,
    "a range for each path": """
        items = range(n, len(a), 2) if k[0] > 0 else range(len(a) - 1, n, -1)
        if n > 3:
            items = range(k[1] % 4)
        for i in items:
            last = (i, a[i])
            a[i] += a[i - 1]
        return len(items), last if len(items) else (0, 0.0)
    """,
    "arrays returned early": """
        def improved(start):
            x, y = start.copy(), start * 2
            if x[0] > 0:
                return x, y
            x[1] += 1
            if x[1] > 0:
                return x, x + 1
            x[2] = y[0] = 7
            return x, y
        first, second = improved(a)
        first[3] = 5
        if k[0] > 0:
            return first
        first[4] = second[0]
        return second
    """,
    "tail calls": """
        def gcd(x, y):
            return x if y == 0 else gcd(y, x % y)
        def fill(at, step=1):
            if at < len(a):
                a[at] = at
                fill(step=step + 1, at=at + step)
        fill(n)
        return gcd(int(k[0]) * 12, n * 9)
    """,
}


def function_of(body):
    return defined("def f(a, k, n):\n" + textwrap.indent(textwrap.dedent(body), "    "), **NAMES)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("body", ACCEPTED.values(), ids=ACCEPTED)
def test_agrees_with_python(body):
    calls = [(data(9, seed=n), data(9, dtype="int8", seed=n) // 8, n) for n in (0, 1, 3, 4, 9)]
    agrees(function_of(body), *calls)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return WEIGHTS[n]", KeyError),
        ("return {n: 1}[1]", KeyError),
        ("s = {n, 9}\nfor x in s:\n    s.add(x + 20)", RuntimeError),
        ("x = None\nif n < 0:\n    x = 1\nreturn x + 1", TypeError),
    ],
)
def test_raises_as_python_does(body, error):
    for function in function_of(body), po.kernel(function_of(body)):
        with pytest.raises(error):
            function(data(3), data(3), 2)


def test_print(capsys):
    function = function_of("""
        print("start {}", a.shape, None, sep=";")
        for i in range(len(a)):
            if a[i] > 0:
                print(f"{i:>3}: {a[i]:.2e} {k[i]}", a[i] / 3, k[i] > 0, end="|")
            elif i % 2:
                print()
        return a[1:n].sum()
    """)
    kernel, namespace = po.kernel(function), {}
    for size, n in (9, 4), (9, 20), (0, 0):  # the later calls run the fallback
        args = data(size, dtype="float32"), data(size, dtype="int8"), n
        expected = function(*args), capsys.readouterr().out
        assert (kernel(*args), capsys.readouterr().out) == expected
        if n == 4:
            exec(str(po.Schedule(kernel.program(*args))), namespace)
            assert (namespace["f"](*args), capsys.readouterr().out) == expected


def test_none_in_the_printed_loops():
    function, namespace = function_of("if a[0] > n:\n    return n, a[0]"), {}
    exec(str(po.Schedule(po.kernel(function).program(data(3), 1, 1))), namespace)
    assert [namespace["f"](np.ones(1), 0, n) for n in (0, 1)] == [(0, 1), None]


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("print(a)", "print its numbers, or return it"),
        ("WEIGHTS[n] = 1", "work on a copy"),
        ("rows = {}\nrows[n] = a", "keep them in an array"),
        ("for i in range(n):\n    seen = {i}\nreturn len(seen)", "make it before that"),
        ("for letter in TEXT: pass", "np.frombuffer(text.encode(), np.uint8)"),
        ("b = a if a[0] else None\nif b is not None:\n    b[0] = 1", "use .copy()"),
        ("return TEXT[n]", "np.frombuffer(text.encode(), np.uint8)"),
        ("x = n if a[0] else 0.5\nreturn isinstance(x, int)", "depends on the path taken"),
        ("x = None if n else 1\nreturn x or 2", "test it with `is None` first"),
        ("g = lambda m: m if m < 2 else g(m - 1) + g(m - 2)\nreturn g(n)", "define it with `def`"),
        ("return f'{n}' == '1'", "an f-string can only be the message"),
        ("with np.errstate(all='raise'): pass", "`with` is not supported"),
    ],
)
def test_refusals_say_how_to_rewrite(body, advice):
    assert advice in str(refusal(function_of(body), data(3), data(3), 2))
