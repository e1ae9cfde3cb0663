"""Scalars whose type depends on the path taken have Python's value on each path."""

import copy
import textwrap

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import agrees, data, defined, program, temporaries

STAMP = 1_700_000_000_123_456_789
START = 1_700_000_001.5
STAMPS = [[], [STAMP + 1, STAMP, STAMP + 2], [2**63 - 1], [2**63 - 1, 2**63 - 2, 3]]
SINGLES = [[], [1, 2, 3], [7, 0.25, 9], [0.0], [*range(40)]]
EACH = "for i in range(len(a)):\n "
LEAST = f"best, at = math.inf, -1\n{EACH}if a[i] < best:\n  best = a[i]\n  at = i\n"

# The body, the type and some values of `a`, and some values of `x`.
CASES = [
    (LEAST + "return at, best", "int64", STAMPS, [0]),
    (LEAST + "return at, best", "uint64", [*STAMPS, [2**64 - 1, 2**64 - 2]], [0]),
    (f"best = x\n{EACH}best = max(best, a[i])\nreturn best", "int64", STAMPS, [0.5, 1e300, float(STAMP)]),
    (f"best = math.inf\n{EACH}best = min(a[i], best)\n a[i] = best", "int64", STAMPS, [0]),
    (f"best = 0.0\n{EACH}best = max(best, a[i])\nreturn best % 1000, int(best)", "int64", STAMPS, [0]),
    (f"{EACH}out[i] = (a[i] if a[i] > 5 else x) - 1_700_000_000", "float32", SINGLES, [START, 1e300]),
    (f"{EACH}t = x\n if a[i] > 5:\n  t = a[i]\n out[i] = t", "float32", SINGLES, [0.1, 1e300, 2**24 + 1]),
    (f"s = x\n{EACH}s += a[i]\nreturn s, s - 1_700_000_000", "float32", SINGLES, [START, 1e300, 0.1]),
    (f"s = 0.1\n{EACH}s = min(s, a[i])\nreturn s, s == 0.1, math.sqrt(s)", "float32", SINGLES, [0]),
    (f"s = 1e300\n{EACH}if a[i] < s:\n  s = a[i]\nreturn s, math.isinf(s)", "float32", SINGLES, [0]),
    (f"{EACH}t = 0.0\n if a[i] > 5:\n  t = a[i]\n out[i] = (t + x) - x // 1", "float32", SINGLES, [START]),
    (f"{EACH}out[i] = max(a[i] - 2, 0.0) + 1_700_000_001", "float32", SINGLES, [0]),
    (f"{EACH}out[i] = min(max(a[i], x), 1e300) * 1e-40", "float32", SINGLES, [2.1, 1e39]),
    (f"{EACH}out[i] = (a[i] > 5 and a[i] or x) % 10", "float32", SINGLES, [2**24 + 1, START]),
    (f"{EACH}out[i] = (min(max(a[i], x), 2.7) - x) / (2.7 - x)", "float32", SINGLES, [1.1, 3.3]),
    (f"y = x\n{EACH}y = 0.9 * y + a[i]\n out[i] = y", "float32", SINGLES, [START, 0.1]),
    (
        f"t = x\n{EACH}out[i] = t * 1e10 + (t == 0.1)\n t = a[i]",
        "float32",
        [[0.1, 0.503, 1]],
        [np.float64(0.1)],
    ),
    (f"{EACH}t = a[i] if a[i] > 5 else 7\n out[i] = t * x", "float32", SINGLES, [2.6032454268071503]),
    (f"t = x\n{EACH}out[i] = t + 1e-3\n t = a[i]", "float32", SINGLES, [np.uint16(1)]),
    (f"{EACH}out[i] = i < x", "float32", SINGLES, [2.0, 2.5, np.nan]),
    (f"{EACH}out[i] = (x, a[i], 3)[i % 3] - 1_700_000_000", "float32", SINGLES, [START]),
    (f"{EACH}t = a[i] if a[i] > 5 else x\n out[i] = t * t", "float32", SINGLES, [np.int32(50_001)]),
    (f"{EACH}out[i] = (a[i] if a[i] > 5 else 0) - 7", "uint8", [[0, 6, 200]], [0]),
    (f"{EACH}t = x\n if a[i] > 5:\n  t = a[i]\n out[i] = t * 100", "int8", [[0, 6, 127]], [3, 1000]),
    (f"t = x\n{EACH}t = max(t, a[i])\nreturn t * t", "int32", [[], [3], [2**30]], [2**20, -np.inf]),
    (f"{EACH}out[i] = min(x, a[i]) + 1", "uint64", [[0, 2**64 - 1]], [-6, 2**62]),
    (
        f"def pick(v):\n if v > 5:\n  return v\n return x\n{EACH}t = pick(a[i])\n a[i] = 0\n out[i] = t",
        *("float32", SINGLES, [START]),
    ),
    (f"p, q = x, 0.3\n{EACH}p, q = q, (a[i] if a[i] > 5 else p)\nreturn p, q", "float32", SINGLES, [START]),
    (
        "n = int(a[0])\nreturn n < x, n <= x, n == x, x != n, x > n, max(x, n)",
        *("int64", [[2**53 + 1], [2**63 - 1], [-(2**63)], [3]], [2.0**53, 2.0**63, -(2.0**63), 3.0, np.nan]),
    ),
]


def function(body):
    return defined("def f(a, out, x):\n" + textwrap.indent(body, " "))


def exactly(value):
    """Python's own numbers, which compare without rounding."""
    if isinstance(value, tuple | np.ndarray):
        return [exactly(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return "nan" if value != value else value


@pytest.mark.parametrize(("body", "dtype", "arrays", "scalars"), CASES, ids=range(len(CASES)))
def test_each_path_has_pythons_value(body, dtype, arrays, scalars):
    f = function(body)
    kernel = po.kernel(f, strict_fp=True)
    for args in ((np.array(a, dtype), np.zeros(len(a)), x) for a in arrays for x in scalars):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            expected = f(*theirs)
        assert exactly((kernel(*ours), ours)) == exactly((expected, theirs)), args


def test_only_the_path_taken_decides_whether_a_number_must_fit():
    quotient = po.kernel(function("return (2 if a[0] > 5 else a[0]) // x"))
    assert quotient(np.uint8([6]), 0, -1000) == -1
    with pytest.raises(OverflowError):
        quotient(np.uint8([4]), 0, -1000)
    store, out = po.kernel(function("out[0] = a[0] if a[0] < 5 else x")), np.zeros(1, np.uint16)
    store(np.int32([-1]), out, 0.5)
    assert out[0] == 2**16 - 1
    with pytest.raises(OverflowError):
        store(np.int32([6]), out, -2.5)
    small = np.zeros(1, np.uint8)
    po.kernel(function("out[0] = max(a[0], x) + a[0]"))(np.uint32([2**32 - 1]), small, 1.5)
    assert small[0] == 254


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (f"s = 0.0\n{EACH}s += a[i] * x\nreturn s / len(a) + x, np.sqrt(s + 1e-5)", "float32"),
        (f"s = 0\n{EACH}s += a[i]\nreturn s * len(a), s > 0.1", "float32"),
        (f"s = x\n{EACH}s += a[i]\na[0] = s", "float32"),
        (f"s = -math.inf\n{EACH}s = max(s, a[i])\nreturn s, np.exp(a - s)", "float32"),
        (f"s = -math.inf\n{EACH}s = max(s, a[i])\nreturn s", "int32"),
        (f"s = 0\n{EACH}s += a[i]\nreturn s + 1, s // len(a)", "int32"),
    ],
)
def test_everyday_variables_have_one_temporary(body, dtype):
    assert set(temporaries(function(body), np.ones(3, dtype), np.ones(3), 0.1)) == {"s"}


@pytest.mark.parametrize(
    "update",
    ["s += a[i]", "s = min(s, a[i])", "if a[i] < s:\n  s = a[i]", "if a[i] < s:\n  k = i\n  s = a[i]"],
)
def test_a_reduction_from_a_python_float_is_still_one(update):
    f = function(f"s, k = 1e30, 0\n{EACH}{update}\nreturn s, k")
    a = np.arange(50, 0, -1, dtype=np.float32)
    compiled = po.compile(program(f, a, a, 0))
    assert " of s" in str(compiled.schedule) or ", s per lane" in str(compiled.schedule)
    assert type(compiled(a, a, 0)[0]) is np.float32
    assert exactly(compiled(a[:0], a, 0)) == [1e30, 0]


def test_a_sum_records_its_type_once():
    f = function(f"s = x\n{EACH}s += a[i]\nreturn s")
    assert program(f, np.ones(3, "float32"), 0, 0.1).by_name["s_type_set"].domain.is_singleton()


def best_score(Q, K, scale):
    best = -1e30
    for j in range(len(K)):
        s = 0.0
        for k in range(K.shape[1]):
            s += Q[k] * K[j, k]
        s = (s + 0.1) * scale
        if s > best:
            best = s
    return float(best)


def test_a_sum_has_its_items_type_unless_its_loop_is_empty():
    kernel = po.kernel(best_score)
    for depth in 3, 0:
        args = np.ones(depth, np.float32), np.arange(2 * depth, dtype=np.float32).reshape(2, depth), 0.3
        assert kernel(*args) == pytest.approx(best_score(*args), rel=1e-6 if depth else 1e-15)
    assert not any(name.startswith("s_type") for name in kernel.program(*args).arrays)


def test_nested_sums_from_python_zeros_need_no_tags():
    def f(A, out):
        for i in range(len(A)):
            total = 0.0
            for j in range(A.shape[1]):
                part = 0.0
                for k in range(A.shape[2]):
                    if j + k > 0:
                        part += A[i, j, k]
                total += part
            out[i] = total

    calls = [(data(3, 2, n, dtype="float32"), np.ones(3, np.float32)) for n in (5, 1, 0)]
    assert set(temporaries(f, *calls[0])) == {"total", "part"}
    agrees(f, *calls)
