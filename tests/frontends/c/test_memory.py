"""Pointers, structs and tables of rows, from Python and through `cc`, against gcc."""

import ctypes
from functools import cache
from itertools import product
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.cc.rewrite import rewrite_c
from tests.c_reference import as_reference, call_c
from tests.c_runner import load_c, needs_gcc
from tests.frontends.c.memory_calls import (
    BODY,
    FILTER,
    MEMORY,
    RETURNS,
    calls,
    contents,
    filled,
    for_c,
    for_polyopt,
)

pytestmark = needs_gcc
SIZES = (0, 1, 7, 67)


@cache
def reference():
    return as_reference(MEMORY.read_text("utf-8"))


def outcome_in_c(library, name, arguments):
    kept = []
    return call_c(library[name], for_c(arguments, kept), RETURNS.get(name)), contents(arguments)


def assert_right_through_cc(scheduler, function=None):
    rewritten = rewrite_c(MEMORY, lambda nest: [scheduler(nest.program, strict_fp=True)], function)
    assert not rewritten.notes
    counting = rewritten.text.decode().replace("is_optimised = 1;", "is_optimised = 1; runs++;")
    flags = "-O1" if function else "-O0", "-Wall", "-Werror", "-Wno-missing-braces", "-ffp-contract=off"
    ours = load_c(f"int runs;\n{counting}", (*flags, "-fopenmp"))
    runs = ctypes.c_int.in_dll(ours, "runs")
    for n in SIZES:
        given, theirs = calls(n), calls(n)
        for name in [function] if function else given:
            runs.value = 0
            expected = outcome_in_c(reference(), name, theirs[name])
            assert outcome_in_c(ours, name, given[name]) == expected, (name, n)
            assert runs.value or n < 67, name


@pytest.mark.sweep(one_in=6)
@pytest.mark.parametrize("name", calls(0))
def test_optimised_from_python(name):
    compiled = po.compile(po.from_c(MEMORY, name), strict_fp=True)
    for n in SIZES:
        arguments = calls(n)[name]
        result = compiled(*map(for_polyopt, arguments))
        assert (result, contents(arguments)) == outcome_in_c(reference(), name, calls(n)[name]), n


def test_all_as_written_through_cc():
    assert_right_through_cc(po.Schedule)


@pytest.mark.sweep(one_in=8)
@pytest.mark.parametrize("name", calls(0))
def test_optimised_through_cc(name):
    assert_right_through_cc(po.auto, name)


def test_structs_in_any_layout():
    """Packed, with gaps between them, and with the members in another order."""
    compiled = po.compile(po.Schedule(po.from_c(MEMORY, "drift")).vectorize("i", 8))
    other = np.dtype([("spare", "u1"), *((name, "f8") for name in ("vy", "x", "vx", "y"))])
    rng = np.random.default_rng(0)
    for bodies in filled(rng, BODY, 38)[::2], filled(rng, other, 19), filled(rng, BODY, 19).view(np.recarray):
        expected = bodies["x"] + 2 * bodies["vx"], bodies["y"] + 2 * bodies["vy"], bodies["vx"].copy()
        compiled(19, bodies, 2.0)
        np.testing.assert_array_equal([bodies[name] for name in ("x", "y", "vx")], expected)
    with pytest.raises(po.ArgumentError, match="b has no member vx"):
        compiled(1, np.zeros(1, [("x", "f8"), ("y", "f8")]), 2.0)
    with pytest.raises(po.ArgumentError, match="b must be a structured array"):
        compiled(1, np.zeros((1, 4)), 2.0)


def test_a_struct_is_any_object_with_its_members():
    program = po.from_c(MEMORY, "filtered")
    compiled, x = po.compile(program), np.ones(3, "f4")
    state = SimpleNamespace(calls=1, stage={"gain": 2.0, "state": 0.0}, taps=np.arange(3, dtype="f4"))
    compiled(3, state, x)
    assert (state.calls, state.stage["state"], x.tolist()) == (4, 2, [0, 0, 4])
    assert "identical" in str(po.check(po.Schedule(program), 3, state, x)) and state.calls == 4
    assert po.check(po.Schedule(program), sizes=9).comparisons
    with pytest.raises(po.ArgumentError, match=r"f\.calls must have dtype int32"):
        compiled(3, np.zeros(1, [("calls", "i1"), *FILTER.descr[1:]]), x)
    with pytest.raises(po.ArgumentError, match=r"f\.calls is assigned to, but cannot be changed"):
        compiled(3, MappingProxyType(vars(state)), x)


def test_a_pointer_is_returned(tmp_path):
    path, x = tmp_path / "in.c", np.array([4, 2, 7, 2], "i4")
    path.write_text(
        "int *f(int *p, int *end, int key) { for (; p < end; p++) if (*p == key) return p; return 0; }"
    )
    compiled = po.compile(po.Schedule(po.from_c(path)))
    assert [compiled(x, 4, key) for key in (7, 2, 5)] == [2, 1, -1]
    rewritten = rewrite_c(path, lambda nest: [po.Schedule(nest.program)])
    library, end = load_c(rewritten.text.decode()), np.uint64(x.ctypes.data + 16)
    assert rewritten.scripts
    assert [call_c(library.f, (x, end, key), "u8") for key in (7, 5)] == [x[2:].ctypes.data, 0]


def test_structs_from_python_keep_to_c(tmp_path):
    def compiled(text):
        (tmp_path / "in.c").write_text(f"typedef struct s {{ double g, v[2]; struct s *next; }} S; {text}")
        return po.compile(po.Schedule(po.from_c(tmp_path / "in.c", "f")))

    v = np.ones(2)
    assert compiled("double f(S s) { s.v[0] *= 3; return s.v[0]; }")({"v": v}) == 3 and v[0] == 1
    with pytest.raises(po.ArgumentError, match=r"s\.next is None"):
        compiled("double f(S *s) { return s->next ? s->g : 2; }")({"g": 1.0, "next": None})
    scale, records = (
        compiled("void f(S *s, double *a) { a[0] *= s->g; a[1] *= s->g; }"),
        np.ones(2, [("g", "f8")]),
    )
    scale(records, v)
    with pytest.raises(po.ArgumentError, match=r"s\.g lies in a"):
        scale(records, records["g"])


def test_vectors_along_members_at_every_alignment():
    compiled, rng = po.compile(po.from_c(MEMORY, "drift"), strict_fp=True), np.random.default_rng(0)
    for skipped, n in product(range(8), (0, 1, 2, 5, 6, 7, 8, 41)):
        memory = rng.random(4 * n + 16)
        expected = memory.copy()
        rows = expected[skipped : skipped + 4 * n].reshape(n, 4)
        rows[:, :2] += 2 * rows[:, 2:]
        compiled(n, memory[skipped : skipped + 4 * n].view(BODY), 2.0)
        np.testing.assert_array_equal(memory, expected)
