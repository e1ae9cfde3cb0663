"""Structured arrays and records."""

import numpy as np
import pytest

import polyopt as po
from polyopt.compiled import Compiled
from polyopt.model.analysis.conditions import Conditions, Disjoint
from tests.frontends.python.agreement import data, defined, refusal

FIELDS = [("id", "u1"), ("x", "f8"), ("v", "f4"), ("pos", "f8", (3,)), ("inner", [("n", "i2"), ("ok", "?")])]
PACKED, ALIGNED = np.dtype(FIELDS), np.dtype(FIELDS, align=True)
SWAPPED = PACKED.newbyteorder()


def filled(shape, dtype=PACKED):
    made = np.zeros(shape, dtype)
    for seed, name in enumerate(("id", "x", "v", "pos")):
        made[name] = data(*made[name].shape, dtype=made[name].dtype.name, seed=seed)
    made["inner"]["n"] = data(*made.shape, dtype="i2")
    return made.view(np.recarray)


def assert_equal(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=isinstance(expected, np.ndarray))


def alike(function, make, **options):
    kernel = po.kernel(function, **options)
    for _ in range(2):  # the second call goes through the native entry
        ours, theirs = make(), make()
        assert_equal((kernel(*ours), ours), (function(*theirs), theirs))


def step(p, order, dt):
    for i in range(len(p)):
        p["x"][i] += p[i]["v"] * dt
        p[i].pos[1] = p.x[order[i]] * 0 + p["pos"][order[i], 0]
    for n, r in enumerate(p):
        r["inner"]["n"] += n
        r.inner.ok = r.v > 0
    p.v = p["v"] * 2
    return p["x"].sum()


@pytest.mark.parametrize("dtype", [PACKED, ALIGNED, SWAPPED], ids=["packed", "aligned", "swapped"])
def test_fields(dtype, monkeypatch):
    kernel = po.kernel(step)
    for n in 0, 1, 67:
        for view in slice(None), slice(None, None, -2):
            ours, theirs = filled(2 * n, dtype)[view][:n], filled(2 * n, dtype)[view][:n]
            order = np.arange(n) * 7 % max(n, 1)
            assert kernel(ours, order, 0.5) == step(theirs, order, 0.5)
            assert_equal(ours, theirs)
    if dtype is not SWAPPED:
        monkeypatch.setattr(Compiled, "prepare", None)
        kernel(ours, order, 0.5)


def test_fields_of_one_array_do_not_overlap_and_unused_ones_are_not_passed():
    def move(p, dt):
        for r in p:
            r.x += r.v * dt

    program = po.kernel(move).program(filled(4), 0.5)
    assert [each.name for each in program.parameters] == ["p_x", "p_v", "dt"]
    assert not any(isinstance(each, Disjoint) for each in Conditions.of(program).on_memory)
    assert "parallel" in po.auto(program).script
    assert po.check(program).comparisons and po.check(po.kernel(move), filled(9), 0.25).comparisons
    namespace, ours, theirs = {}, filled(5), filled(5)
    exec(str(po.auto(program)), namespace)
    assert_equal((namespace["move"](ours, 2.0), ours), (move(theirs, 2.0), theirs))
    with pytest.raises(po.ArgumentError, match="p must be an array of rank 1 and dtype"):
        po.compile(program)(filled(4, ALIGNED), 0.5)


def test_arguments_and_fields_that_do_overlap():
    def shift(p, x):
        for i in range(len(x)):
            p[i + 1]["x"] = x[i] + 1

    alike(shift, lambda: (p := filled(40, ALIGNED), p["x"][:-1]))

    def pun(p):
        p["whole"][:] = 258
        p["high"] += 1
        return p["whole"].sum()

    union = np.dtype({"names": ["whole", "high"], "formats": ["u2", "u1"], "offsets": [0, 1]})
    alike(pun, lambda: (np.zeros(40, union),))


def test_a_record_is_a_view():
    def f(p, r, k):
        first = p[k[0]]
        k[0] += 1
        first.x = r["x"]
        r.v += 1
        p[0], p[1] = p[1], p[0]
        kept = p[3].copy()
        p[3] = p[4]
        p[4] = kept
        p[5] = (p[5].v > 0, p[5].id, p[5][1], 7, (2, True))
        number, x, *_ = p[5]
        return p, p[2], number + x, len(p[1:]), p[k]

    alike(f, lambda: (filled(7), filled(3)[1], np.array([2, 6])), schedule="")
    p = filled(7)
    results = po.kernel(f, schedule="")(p, filled(3)[1], np.array([2, 6]))
    assert results[0] is p and not results[1].flags.writeable


def test_local_arrays():
    def f(p):
        out = np.zeros((2, len(p)), dtype=ALIGNED)
        like = np.empty_like(p)
        like[:] = p[::-1]
        for i in range(len(p)):
            out[1, i]["pos"][:] = like[i].x
        out[0] = p.v
        return out, like

    alike(f, lambda: (filled(5),), schedule="")
    namespace = {}
    exec(str(po.Schedule(po.kernel(f).program(filled(5)))), namespace)
    assert_equal(namespace["f"](filled(5))[0], f(filled(5))[0])


def test_captured_records():
    f = defined("def f(i):\n    return T[i]['x'] + ONE['v'] * len(T)\n", T=filled(5), ONE=filled(2)[1])
    kernel = po.kernel(f)
    for f.__globals__["T"]["x"][3] in 1, 2:
        assert kernel(3) == f(3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return p['y']", "there is no field y: the fields are x, size, name"),
        ("return p[0]['name']", "the field name has dtype <U3, but a kernel can use only numbers"),
        ("return p[0].size", 'write ["size"]'),
        ("return p[0] == p[1]", "use one of its fields"),
        ("return 1 if p[0] else 2", "a record has no truth value"),
        (
            "b = p[0]\n    for r in p:\n        if r.x > b.x:\n            b = r\n    return b.x",
            "keep its index",
        ),
    ],
)
def test_refusals(body, message):
    records = np.zeros(3, [("x", "f8"), ("size", "i4"), ("name", "U3")])
    assert message in str(refusal(defined(f"def f(p):\n    {body}\n"), records))
