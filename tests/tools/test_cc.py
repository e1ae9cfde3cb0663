"""`polyopt cc`: the rewritten file against the original, both compiled by gcc."""

import ctypes
import json

import numpy as np
import pytest

from polyopt.cli.main import main
from tests.c_reference import EXACT, as_reference, assert_same_effect, call_c
from tests.c_runner import load_c, needs_gcc
from tests.frontends.c.sample_calls import RETURNS, SAMPLES, SIZES, calls

pytestmark = needs_gcc

PRODUCT = """#include <stddef.h>
#ifndef TYPE
#define TYPE double
#endif
#ifndef N
#define N 70
#endif
#ifndef SCALE
#define SCALE(x) (2 * (x))
#endif
void product(int n, TYPE A[N][N], TYPE B[N][N], TYPE C[N][N]) {
  int i, j, k;
#pragma scop
  for (i = 0; i < n; i++)
    for (j = 0; j < n; j++)
      for (k = 0; k < n; k++) {
#ifdef NEGATE
        C[i][j] -= SCALE(A[i][k]) * B[k][j];
#else
        C[i][j] += SCALE(A[i][k]) * B[k][j];
#endif
      }
#pragma endscop
}
"""


@pytest.fixture
def cc(tmp_path):
    def cc(text, *flags, status=0):
        source, output = tmp_path / "in.c", tmp_path / "out.c"
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        assert main(["cc", str(source), "-o", str(output), *flags]) == status
        assert output.exists() == (status == 0)
        return status or (output.read_bytes() if isinstance(text, bytes) else output.read_text("utf-8"))

    return cc


def counted(text, *flags):
    """The library, and a function that says how many times new loops have run since it was last asked."""
    counting = text.replace("is_optimised = 1;", "is_optimised = 1; runs++;")
    library = load_c(f"int runs;\n{counting}", ("-O1", "-fopenmp", "-ffp-contract=off", *flags))
    runs = ctypes.c_int.in_dll(library, "runs")

    def since():
        count, runs.value = runs.value, 0
        return count

    return library, since


def same(ours, theirs, arguments, returns=None, note=""):
    assert_same_effect(lambda *given: call_c(ours, given, returns), theirs, arguments, returns, note)


def matrices(size=70, dtype="float64"):
    return np.random.default_rng(0).integers(-9, 9, (3, size, size)).astype(dtype)


def test_every_sample_is_optimised_and_right(cc):
    text = SAMPLES.read_text("utf-8").replace("#pragma scop", "").replace("#pragma endscop", "")
    (ours, runs), theirs = counted(cc(text, "--strict-fp")), as_reference(text)
    for n in SIZES:
        for name, arguments in calls(n).items():
            same(ours[name], theirs[name], arguments, RETURNS.get(name), f"{name} at {n}")
            assert runs() or n < 5, name


def test_regions_leave_their_scalars_as_the_source_does(cc):
    text = SAMPLES.read_text("utf-8")
    (ours, runs), theirs = counted(cc(text, "--strict-fp")), as_reference(text)
    for name in "live_sum", "declared_inside", "local_arrays", "two_regions":
        for n in SIZES:
            same(ours[name], theirs[name], calls(n)[name], RETURNS.get(name), f"{name} at {n}")
        assert runs() >= len(SIZES) - 1


@pytest.mark.parametrize("flags", [("-std=c99", "-pedantic"), ("-fopenmp", "-O2")])
def test_the_result_compiles_without_warnings(cc, flags):
    ours = load_c(cc(PRODUCT), ("-Wall", "-Werror", *flags))
    same(ours.product, as_reference(PRODUCT).product, (67, *matrices()))


def test_other_flags_never_give_a_wrong_answer(cc):
    text = cc(PRODUCT, "--schedule", 'reorder("k", "j").parallel("i")')
    cases = [
        ([], matrices(), 1),
        (["-DN=90"], matrices(90), 1),
        (["-DTYPE=float"], matrices(dtype="float32"), 0),
        (["-DTYPE=long"], matrices(dtype="int64"), 0),
        (["-DSCALE(x)=(3 * (x))"], matrices(), 0),
        (["-DSCALE(x)=( 2*(x) )"], matrices(), 1),
        (["-DNEGATE"], matrices(), 0),
    ]
    for flags, arrays, expected_runs in cases:
        ours, runs = counted(text, *flags)
        same(
            ours.product,
            load_c(PRODUCT, (*EXACT, *flags)).product,
            (len(arrays[0]), *arrays),
            note=str(flags),
        )
        assert runs() == expected_runs, flags


def test_a_conditional_round_a_pragma_does_not_disable_the_new_loops(cc):
    text = PRODUCT.replace("#pragma scop", "#pragma scop\n#ifdef _OPENMP\n#pragma omp parallel for\n#endif")
    ours, runs = counted(cc(text, "--as-written"))
    same(ours.product, as_reference(PRODUCT).product, (9, *matrices()))
    assert runs() == 1


def test_constants_and_typedefs_are_guarded(cc):
    text = """
        typedef T real;
        enum { STEP = S };
        void f(int n, double *a) { for (int i = 0; i < n; i += STEP) a[i] = (real)a[i] / 2; }"""
    rewritten = cc(text, "-DT=int", "-DS=2")
    for flags, expected_runs in (
        (["-DT=int", "-DS=2"], 1),
        (["-DT=float", "-DS=2"], 0),
        (["-DT=int", "-DS=3"], 0),
    ):
        ours, runs = counted(rewritten, *flags)
        same(ours.f, load_c(text, (*EXACT, *flags)).f, (9, np.arange(9.0) + 1.5))
        assert runs() == expected_runs


def test_a_scalar_that_only_disabled_code_reads_is_kept(cc):
    text = """double f(int n, double *a) {
          double last = 0;
        #pragma scop
          for (int i = 0; i < n; i++) a[i] = last = i;
        #pragma endscop
        #ifdef DEBUG
          return last;
        #endif
          return 0;
        }"""
    assert call_c(load_c(cc(text), ["-DDEBUG"]).f, (5, np.zeros(5)), "float64") == 4


def test_overlapping_pointers_run_the_original(cc):
    text = """double scale = 2;
        void f(int n, const double *a, double *b) { for (int i = 0; i < n; i++) b[i] = scale * a[i]; }"""
    library, runs = counted(cc(text, "--schedule", 'reverse("i")'))
    x = np.ones(8)
    call_c(library.f, (7, x, x[1:]))
    assert (x.tolist(), runs()) == ([2**n for n in range(8)], 0)
    call_c(library.f, (4, x, x[4:]))
    assert (x.tolist(), runs()) == ([1, 2, 4, 8, 2, 4, 8, 16], 1)
    scale = np.ctypeslib.as_array((ctypes.c_double * 1).in_dll(library, "scale"))
    call_c(library.f, (1, x[1:], scale))
    assert (scale[0], runs()) == (4, 0)


@pytest.mark.parametrize(
    ("parameters", "statement", "reason"),
    [
        ("int *x, int *h", "h[x[i]]++;", "data decides how far h reaches"),
        ("int **x", "x[i][0] = 1;", "the rows of x are separate pointers"),
    ],
)
def test_what_no_test_can_guard_is_left_as_written(cc, capsys, parameters, statement, reason):
    text = f"void f(int n, {parameters}) {{ for (int i = 0; i < n; i++) {statement} }}"
    assert cc(text) == text
    assert f"in.c:1: left as written: {reason}" in capsys.readouterr().err


def test_without_pragmas_each_readable_nest_is_rewritten(cc, capsys):
    text = """int f(int n, int *a) {
          for (int i = 0; i < n; i++) a[i] = i;
          while (n > 3) n -= 2;
          for (int i = 0; i < n; i++) a[i] *= 5;
          return n;
        }"""
    ours, runs = counted(cc(text))
    same(ours.f, as_reference(text).f, (9, np.zeros(9, np.int32)), "int32")
    assert runs() == 2
    assert "in.c:3: left as written: a while loop is not supported" in capsys.readouterr().err


def test_text_outside_the_region_is_kept_byte_for_byte(cc):
    text = b"\xef\xbb\xbf/* caf\xe9 */\t\r\n" + PRODUCT.replace("\n", "\r\n").encode() + b"// end \xff"
    before, rest = text.split(b"#pragma scop\r\n")
    region, after = rest.split(b"#pragma endscop\r\n")
    result = cc(text)
    assert result.startswith(before) and result.endswith(after) and region in result
    assert result.count(b"\n") == result.count(b"\r\n")


@pytest.mark.parametrize(
    ("flags", "is_tiled", "is_parallel"),
    [
        ("--tile --parallel", True, True),
        ("--notile", False, True),
        ("--no-parallel", True, False),
        ("--threads 1 --size n=2000", True, False),
    ],
)
def test_the_switches_of_other_tools(cc, capsys, flags, is_tiled, is_parallel):
    text = cc(PRODUCT, "--json", *flags.split())
    (nest,) = json.loads(capsys.readouterr().out)["nests"]
    assert ("tile(" in nest["script"], "omp parallel" in text, nest["line"]) == (is_tiled, is_parallel, 14)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (PRODUCT.replace("k++) {", "k++) { if (C[i][j]) break;"), [], "in.c:16: break is not supported"),
        (PRODUCT.replace("#ifdef", "#undef N\n#ifdef"), [], "in.c:17: move this #undef out of the region"),
        (PRODUCT, ["--strict-fp", "--schedule", 'reverse("k")'], "reverse"),
        ("int x;", [], "the file has no for loop"),
    ],
    ids=["break", "undef", "illegal", "empty"],
)
def test_a_refusal_writes_no_file(cc, capsys, text, flags, message):
    cc(text, *flags, status=1)
    assert message in capsys.readouterr().err
