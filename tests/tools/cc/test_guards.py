"""The guards of `cc` on rows, members and cursors: when the new loops run, and when they must not."""

import ctypes

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.cc.rewrite import rewrite_c
from tests.c_reference import as_reference, call_c
from tests.c_runner import load_c, needs_gcc

pytestmark = needs_gcc
TEXT = """
void rows(int m, int n, int **to, int **from) {
  for (int i = 0; i < m; i++)
    for (int j = 1; j <= n; j++) to[i][j] += from[i][j];
}
void before(int n, int *out, const int *in) { for (int i = 0; i < n; i++) out[i] = in[i - 2] + in[i]; }
void keep(int n, int *out, const int *in) { for (int i = 0; i < n; i++) if (in[i] & 1) *out++ = in[i]; }
void optional(int n, int *out, const int *in) { for (int i = 0; i < n; i++) out[i] += in ? in[i] : 1; }
void picked(int n, int *out, const int *table, const int *row) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) out[j] += table[row[i] * n + j];
}
struct setting { int count, step; };
void members(int n, int *out, const struct setting *s) { for (int i = 0; i < n; i++) out[i] += s->step; }
struct point { char tag; int x; };
void points(int n, struct point *p) { for (int i = 0; i < n; i++) p[i].x++; }
"""


def rewritten(path, text):
    path.write_text(text)
    return rewrite_c(path, lambda nest: [po.Schedule(nest.program)])


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    result = rewritten(tmp_path_factory.mktemp("guards") / "in.c", TEXT)
    return "int runs;\n" + result.text.decode().replace("is_optimised = 1;", "is_optimised = 1; runs++;")


@pytest.fixture(scope="module")
def is_optimised(text):
    """Calls a function on parts of one array, beside the source."""
    ours, theirs = load_c(text, ("-O1", "-Wall", "-Werror")), as_reference(TEXT)
    runs = ctypes.c_int.in_dll(ours, "runs")

    def call(name, arguments):
        runs.value, memories = 0, [np.arange(40_000, dtype=np.int32) for _ in range(2)]
        for library, memory in zip((ours, theirs), memories, strict=True):
            call_c(library[name], arguments(memory))
        np.testing.assert_array_equal(*memories)
        return bool(runs.value)

    return call


@pytest.mark.parametrize(
    ("to", "source", "are_apart"),
    [
        ([0, 1, 2, 3], [4, 5, 6, 7], True),
        ([3, 2, 1, 0], [4, 4, 4, 4], True),
        ([0, 2, 4, 6], [1, 3, 5, 7], True),
        ([5, 0, 7, 2], [6, 1, 1, 3], True),
        ([0, 1, 1, 3], [4, 5, 6, 7], False),
        ([5, 0, 7, 2], [6, 1, 3, 0], False),
        ([0, 2, 4, 6], [1, 3, 5, 6.999], False),
        ([5, 0.001, 7, 1], [6, 2, 3, 4], False),
    ],
)
def test_rows(is_optimised, to, source, are_apart):
    def table(memory, places):
        return np.array([memory.ctypes.data + 4 * round(1000 * each) for each in places], np.uintp)

    assert is_optimised("rows", lambda x: (4, 1000, table(x, to), table(x, source))) == are_apart


def test_nothing_is_loaded_that_the_source_would_not_load(is_optimised):
    null = np.uint64(0)
    is_optimised("rows", lambda x: (5, 0, null, null))
    is_optimised("members", lambda x: (0, x, null))
    is_optimised("optional", lambda x: (9, x, null))
    assert is_optimised("optional", lambda x: (9, x, x[9:]))


@pytest.mark.parametrize(
    ("name", "out", "given", "are_apart"),
    [
        ("before", 0, 11, True),
        ("before", 0, 10, False),
        ("keep", 0, 10, True),
        ("keep", 5, 0, False),
        ("members", 2, 0, True),
        ("members", 1, 0, False),
    ],
)
def test_reach(is_optimised, name, out, given, are_apart):
    assert is_optimised(name, lambda x: (9, x[out:], x[given:])) == are_apart


@pytest.mark.parametrize(("row", "are_apart"), [(0, True), (7, True), (-1, False), (8, False)])
def test_an_inspector_finds_the_reach(is_optimised, row, are_apart):
    rows = np.array([1, 2, 3, row, 5, 4, 2, 1], np.int32)
    start = 100 + 8 * (row if row < 0 else 8)
    assert is_optimised("picked", lambda x: (8, x[start:], x[100:], rows)) == are_apart


def test_another_layout(text):
    ours, points = load_c(text, ("-O1", "-fpack-struct")), np.zeros(9, [("tag", "i1"), ("x", "i4")])
    call_c(ours.points, (9, points))
    assert points.tolist() == [(0, 1)] * 9


@pytest.mark.parametrize(
    ("before", "statement", "reason"),
    [
        ("int *q = d + 1;", "q[i] = d[at[i]];", "data decides how far d reaches"),
        ("int *t[1]; t[0] = d; int *q = t[0];", "q[i] = d[at[i]];", "data decides how far d reaches"),
        ("", "if (at[i]) d[i] = s->k;", "data decides whether s is followed"),
        ("", "if (at[i]) r[i][0] = 1;", "data decides which rows of r are used"),
    ],
)
def test_what_cannot_be_tested(tmp_path, before, statement, reason):
    head = "struct s { int k; }; void f(int n, int *restrict d, const int *at, struct s *s, int **r)"
    region = f"\n#pragma scop\nfor (int i = 0; i < n; i++) {statement}\n#pragma endscop\n"
    assert reason in rewritten(tmp_path / "in.c", f"{head} {{ {before} {region} }}").notes[0]
