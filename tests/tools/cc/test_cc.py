"""`polyopt cc`: the rewritten file against the original, both compiled by gcc."""

import ctypes
import json

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.frontends.c.system import plain_char
from polyopt.target import Target
from polyopt.tools.cc.rewrite import rewrite_c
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


def test_every_sample_is_optimised_and_right(tmp_path):
    text = SAMPLES.read_text("utf-8").replace("#pragma scop", "").replace("#pragma endscop", "")
    (tmp_path / "in.c").write_text(text, "utf-8")
    rewritten = rewrite_c(tmp_path / "in.c", lambda each: [po.auto(each.program, strict_fp=True)])
    (ours, runs), theirs = counted(rewritten.text.decode()), as_reference(text)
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


def test_a_script_may_name_the_test_of_a_counter(cc):
    text = """void f(int n, const double *x, double *y) { int c = 0, k = 0;
      for (int i = 0; i < n; i++) { if (c % 2 == 0) { y[i] = x[i]; y[i] += k; } c++; k += 3; } }"""
    library, runs = counted(cc(text, "--schedule", 'reorder_statements("S0_if", "S0", "S1", "S3", "S2")'))
    x, y = np.ones(5), np.zeros(5)
    call_c(library.f, (5, x, y))
    assert (y.tolist(), runs()) == ([1, 0, 7, 0, 13], 1)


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
        ("int **x", "x[i][x[i][0]] = 1;", "data decides which elements of the rows of x"),
    ],
)
def test_what_no_test_can_guard_is_left_as_written(cc, capsys, parameters, statement, reason):
    text = f"void f(int n, {parameters}) {{ for (int i = 0; i < n; i++) {statement} }}"
    assert cc(text) == text
    assert f"in.c:1: left as written: {reason}" in capsys.readouterr().err


def test_without_pragmas_each_readable_nest_is_rewritten(cc, capsys):
    text = """long strtol(const char *, char **, int), labs(long); int f(int n, int *a) {
          for (int i = 0; i < n; i++) a[i] = i;
          while (n > 3) n -= labs(n) / strtol("4", 0, 10) + 1;
          for (int i = 0; i < n; i++) a[i] *= 5;
          return n;
        }"""
    ours, runs = counted(cc(text))
    same(ours.f, as_reference(text).f, (9, np.zeros(9, np.int32)), "int32")
    assert runs() == 2
    assert "in.c:3: left as written: cannot call strtol" in capsys.readouterr().err


def test_a_nest_that_gains_nothing_stays_unless_it_is_asked_for(cc, capsys):
    chase = "while (n--) at = a[at & 7];"
    text = (
        f"int f(int n, int at, int *a) {{\n for (int i = 0; i < n; i++) a[i] ^= 1;\n {chase}\n return at; }}"
    )
    ours, runs = counted(rewritten := cc(text))
    same(ours.f, as_reference(text).f, (9, 1, np.arange(9, dtype=np.int32)), "int32")
    assert runs() == 1 and rewritten.endswith(f"}}\n {chase}\n return at; }}")
    assert "in.c:3: left as written: polyopt finds no vectors" in capsys.readouterr().err
    assert "left as written" not in (cc(text, "--as-written") and capsys.readouterr().err)


def test_nests_inside_what_cannot_be_read(cc):
    text = """int rand(void);
        int f(int n, int *a) {
          int found = -1;
          for (int pass = 0; pass < 4; pass++) {
            if (rand() < 0) goto inside;
            for (int i = 0; i < n; i++) a[i] += pass;
            for (int i = 0; i < n; i++)
              if (a[i] == 150) { found = i; goto done; } else if (a[i] == -5) return i;
            if (pass == 1) continue;
            if (pass == 2 && n == 300) break;
          inside:
            for (int i = 0; i < n; i++) a[i] *= 2;
          }
          found = -2;
        done:
          return found;
        }"""
    for flags in (), ("--as-written",):
        ours, runs = counted(cc(text, *flags), "-Wall", "-Werror")
        counts = []
        for n, first in (3, 0), (300, 200), (301, -9), (301, 100), (301, 1000):
            same(ours.f, as_reference(text).f, (n, np.arange(first, first + n, dtype=np.int32)), "int32")
            counts.append(runs())
        assert all(counts[1:]) and bool(counts[0]) == bool(flags)  # a short nest skips the guards


def test_text_outside_the_region_is_kept_byte_for_byte(cc):
    text = b"\xef\xbb\xbf/* caf\xe9 */\t\r\n" + PRODUCT.replace("\n", "\r\n").encode() + b"// end \xff"
    before, rest = text.split(b"#pragma scop\r\n")
    region, after = rest.split(b"#pragma endscop\r\n")
    result = cc(text)
    comment, code = before.split(b"\r\n", 1)
    assert result.startswith(comment + b"\r\n") and result.endswith(after)
    assert result.index(b"The end of polyopt's loops") < result.index(code) < result.index(region)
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
        (PRODUCT.replace("k++) {", "k++) { puts(0);"), [], "in.c:16: cannot call puts"),
        (PRODUCT.replace("#ifdef", "#undef N\n#ifdef"), [], "in.c:17: move this #undef out of the region"),
        (PRODUCT, ["--strict-fp", "--schedule", 'reverse("k")'], "reverse"),
        ("int x;", [], "the file has no loop"),
    ],
    ids=["call", "undef", "illegal", "empty"],
)
def test_a_refusal_writes_no_file(cc, capsys, text, flags, message):
    cc(text, *flags, status=1)
    assert message in capsys.readouterr().err


FILL = "void f(int n, double *a) { for (int i = 0; i < n; i++) a[i] = K; }\n"
CHAR = plain_char(Target.host().triple)
HELPER = "static double g(double x) { return 2 * x; }\n"


@pytest.mark.parametrize(
    ("head", "value", "flag"),
    [
        (f"#ifndef g\n{HELPER}#endif", "g(a[i])", "-Dg(x)=(3 * (x))"),
        (f"{HELPER}#ifdef X\n#define g(x) x\n#endif", "g(a[i])", "-DX"),
        (
            f"{HELPER}#ifdef X\n#define g(x) x\n#endif\ndouble h(double x) {{ return g(x); }}",
            "h(a[i])",
            "-DX",
        ),
        ("#include <math.h>\n#ifdef X\n#define floor ceil\n#endif", "floor(a[i])", "-DX"),
        ("#include <math.h>\n#ifdef X\n#include <tgmath.h>\n#endif", "sqrt((float)a[i])", "-DX"),
        ("#include <math.h>\n#ifndef M_PI\n#define M_PI 3.14\n#endif", "M_PI", "-std=c11"),
        ("#ifndef S\n#define S\n#endif\ndouble g(double x) { return S x; }", "g(a[i])", "-DS=-"),
        ("#ifndef S\n#define S(x) (x)\n#endif", "S(a[i])", "-DS(x)=(1)"),
        ('#ifdef X\n#include "three.h"\n#else\n#include "two.h"\n#endif', "g(a[i])", "-DX"),
        ("#ifdef X\nunsigned\n#endif\nint g(void) { return -1; }", "g()", "-DX"),
        ("", "1\n#if __GNUC__ > 4 && __OPTIMIZE_SIZE__\n+ 1\n#endif\n", "-Os"),
        ("", "(float)a[i]", "-Dfloat=double"),
        ("", "(char)(200 + i)", "-funsigned-char" if CHAR.is_signed else "-fsigned-char"),
        ("enum e { A,\n#ifdef X\nB = -1\n#endif\n};", "(enum e)(i - 2)", "-DX"),
        ("typedef enum { A } E;", "(E)(i - 2)", "-fshort-enums"),
    ],
)
def test_a_flag_that_changes_what_was_inlined_or_folded(cc, tmp_path, head, value, flag):
    (tmp_path / "two.h").write_text(HELPER)
    (tmp_path / "three.h").write_text(HELPER.replace("2", "3"))
    text = f"{head}\n{FILL.replace('K', value)}"
    rewritten = cc(text, "--as-written")
    for flags, expected_runs in ([f"-I{tmp_path}"], 1), ([f"-I{tmp_path}", flag], 0):
        ours, runs = counted(rewritten, *flags)
        same(ours.f, load_c(text, (*EXACT, *flags)).f, (4, np.arange(4) + 0.3), note=str(flags))
        assert runs() == expected_runs


@pytest.mark.parametrize(
    "head",
    [
        "#ifndef S\n#define S 2\n#endif\ndouble g(double x) { return S * x; }\n#undef S\n",
        f"#ifdef S\n{HELPER.replace('2', '3')}#else\n{HELPER}#endif\n#undef S\n",
    ],
)
def test_a_macro_that_is_gone_by_the_region_cannot_be_tested(cc, capsys, head):
    text = head + FILL.replace("K", "g(a[i])")
    assert cc(text) == text
    assert "left as written: it depends on the macro S" in capsys.readouterr().err


def test_local_types_constants_and_pragma_operators(cc):
    text = """#include <float.h>
        #include <limits.h>
        #include <math.h>
        #include <stdbool.h>
        void f(int n, double *a) {
          typedef T real;
          _Pragma("scop")
          for (int i = 0; i < n; i++) {
            enum { TWO = 2 };
            bool is_big = isnan(a[i]) || a[i] > FLT_MAX || a[i] == INFINITY || a[i] < LONG_MIN;
            a[i] = is_big ? NAN : (real)a[i] * TWO + ULONG_MAX % 7 + true;
          }
          _Pragma("endscop")
        }"""
    rewritten = cc(text, "--as-written", "-DT=int")
    for flag, expected_runs in ("-DT=int", 1), ("-DT=float", 0):
        ours, runs = counted(rewritten, flag, "-Wall", "-Werror", "-Wno-unknown-pragmas")
        same(ours.f, load_c(text, (*EXACT, flag)).f, (3, np.array([1.5, np.inf, -2.5])))
        assert runs() == expected_runs


STEPS = """
void steps(int n, int incx, int incy, double *x, double *y) {
    int at = incx < 0 ? (1 - n) * incx : 0;
    for (int i = 0; i < n; i++, at += incx) x[at] = 2 * x[at] + 1;
    for (int i = 0; i < n; i++) y[i * incy] += 3;
}
void whole_rows(int h, int w, int channels, double *x, double *y) {
    for (int r = 0; r < h; r++)
        for (int c = 0; c < w; c++)
            for (int k = 0; k < channels; k++) y[(r * w + c) * channels + k] -= x[(r * w + c) * channels + k];
}
void row_sums(int h, int w, int channels, double *x, double *y) {
    for (int r = 0; r < h; r++)
        for (int c = 0; c < w; c++)
            for (int k = 0; k < channels; k++) y[r * w + c] += x[(r * w + c) * channels + k] * k;
}
void first_rows(int h, int w, int channels, double *x, double *y) {
    for (int r = 0; r < h; r++)
        for (int c = 0; c < w; c++)
            for (int k = 0; k < channels; k++) y[r] += x[(r * (w + 2) + c) * channels + k];
}
"""


def test_unit_steps_get_a_version_and_whole_rows_one_loop(cc):
    text = cc(STEPS)
    (ours, runs), theirs = counted(text, "-march=native"), as_reference(STEPS)
    arrays = np.random.default_rng(0).integers(-9, 9, (2, 2000)).astype(float)
    for sizes in (0, 1, 1), (67, 1, 1), (67, 1, 2), (67, -3, 1), (67, 0, 0), (-2, -3, 1):
        same(ours.steps, theirs.steps, (*sizes, *arrays))
    runs()
    for sizes in (0, 5, 3), (7, 5, 3), (1, 67, 1), (-1, -5, 3), (3, -5, -3), (2, 3, 131):
        for name in "whole_rows", "row_sums", "first_rows":
            same(ours[name], theirs[name], (*sizes, *arrays))
    assert runs() >= 9  # at the three sizes that have work
    assert "po_steps_loops_2(" in text and "po_whole_rows_loops(elements_2," in text


def test_a_macro_that_only_the_compiler_is_given_may_have_any_name(cc):
    ours, _ = counted(cc(PRODUCT), "-Dsize=3", "-Dcount=4", "-Dthreads=2", "-Dfirst")
    same(ours.product, as_reference(PRODUCT).product, (70, *matrices()))


def test_an_unrolled_loop_whose_length_has_a_denominator(cc):
    text = """#include <math.h>
    double g(int n, int m, float *f, float *a) {
        int found = -1;
        unsigned at = 0;
        for (int rows = m; rows > 0; rows -= 2)
            for (int left = n, i = 0; left > 0; left -= 2, i++) {
                if ((i & 3) == 2) found = i;
                f[n + 1 - i] = fabs(a[at++]);
            }
        return found;
    }"""
    ours, runs = counted(cc(text), "-O0")
    arrays = np.random.default_rng(0).integers(-9, 9, (2, 2000)).astype(np.float32)
    for n, m in (0, 1), (7, 3), (131, 9), (300, 12):
        same(ours.g, as_reference(text).g, (n, m, *arrays), "float64")
    assert runs()
