"""C through the JIT, against gcc."""

from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.frontends.c import c_names
from polyopt.model.expr import Checked, Op, walk
from polyopt.model.program import Role
from tests.c_reference import as_reference, assert_same_effect
from tests.c_runner import needs_gcc
from tests.frontends.c.sample_calls import RETURNS, SAMPLES, SIZES, calls

HARD_CASES = Path(__file__).parents[2] / "hard_cases.c"


@pytest.fixture(scope="module")
def gcc():
    return as_reference(SAMPLES.read_text(encoding="utf-8") + HARD_CASES.read_text(encoding="utf-8"))


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **options):
        (tmp_path / "code.c").write_bytes(text if isinstance(text, bytes) else text.encode())
        return po.from_c(tmp_path / "code.c", *args, **options)

    return read


def as_written(program):
    return po.compile(po.Schedule(program, strict_fp=True))


def parts(program):
    return list(walk(*(expr for statement in program.statements for expr in statement.expressions)))


def parameters(program):
    return [parameter.name for parameter in program.parameters]


@needs_gcc
@pytest.mark.parametrize("name", calls(0))
def test_samples_match_gcc(gcc, name):
    f = as_written(po.from_c(SAMPLES, name))
    for n in SIZES:
        assert_same_effect(f, gcc[name], calls(n)[name], RETURNS.get(name), f"n = {n}")


@needs_gcc
@pytest.mark.parametrize("n", [0, 1, 2, 3, 33])
def test_hard_cases_match_gcc_when_optimised(gcc, n):
    arguments = {
        "truncating_division": (np.zeros(4, np.int32),),
        "flat_row_sums": (5, n, np.arange(5.0 * n), np.zeros(5)),
        "guarded_loops": (n, np.zeros(n, np.int32)),
    }
    for name, given in arguments.items():
        assert_same_effect(po.compile(po.from_c(HARD_CASES, name)), gcc[name], given)


@pytest.mark.parametrize(
    ("subscript", "rank"),
    [
        ("i * n + j", 2),
        ("j + (n + 2) * (i + 1) + 1", 2),
        ("(i * n + j) * m + k", 3),
        ("i * n * m + j * m + k", 3),
        ("2 * (i * n + j) + 1", 2),
        ("i * n + i", 2),
        ("i * 64 + j % 64", 2),
        ("i * 64 + j", 1),
    ],
)
def test_flat_subscripts_become_affine(read, subscript, rank):
    loops = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < m; k++)"
    p = read(f"void f(int n, int m, double *a) {{ {loops} a[{subscript}] += k; }}")
    assert p.arrays["a"].rank == rank
    assert not any(isinstance(node, Checked) for node in parts(p))
    a, expected = np.zeros(400), np.zeros(400)
    as_written(p)(4, 3, a)
    for i, j, k in np.ndindex(4, 4, 3):
        expected[eval(subscript, {"i": i, "j": j, "k": k, "n": 4, "m": 3})] += k
    np.testing.assert_array_equal(a, expected)


@needs_gcc
def test_strict_fp_keeps_every_bit_of_a_substitution(read):
    text = """void f(int n, double L[n][n], double *x, double *b) {
      for (int i = 0; i < n; i++) {
        x[i] = b[i];
        for (int j = 0; j < i; j++) x[i] -= L[j][i] * x[j];
        x[i] /= L[i][i];
      }}"""
    L = np.random.default_rng(0).random((40, 40)) + 9 * np.eye(40)
    f = po.compile(read(text), strict_fp=True)
    assert_same_effect(f, as_reference(text).f, (40, L, np.zeros(40), L[0].copy()))


def test_rows_that_overlap_run_in_source_order():
    f = po.compile(po.Schedule(po.from_c(SAMPLES, "overlapping_rows")).reverse("i"))
    a = np.ones(6)
    f(2, 4, a)
    assert a.tolist() == [2, 2, 5, 5, 3, 3]


@pytest.mark.parametrize(
    ("statement", "operator"),
    [
        ("c[i] = a[i] < b[i] ? a[i] : b[i];", "min"),
        ("c[i] = a[i] < b[i] ? b[i] : a[i];", "max"),
        ("if (a[i] > b[i]) c[i] = a[i]; else c[i] = b[i];", "max"),
        ("c[i] = a[i] > b[i] ? b[i] : a[i];", "min"),
        ("c[i] = a[i] >= b[i] ? a[i] : b[i];", None),
    ],
)
@needs_gcc
def test_choices_become_extrema_only_where_every_bit_agrees(read, statement, operator):
    text = f"void f(int n, double *a, double *b, double *c) {{ for (int i = 0; i < n; i++) {statement} }}"
    p = read(text)
    assert [node.name for node in parts(p) if isinstance(node, Op)] == [operator or "ge"]
    a, b = np.array([[np.nan, 1, 0.0, -0.0, 1, 2], [1, np.nan, -0.0, 0.0, 2, 1]])

    def bits(*arguments):
        as_written(p)(*(each.view(np.float64) if np.ndim(each) else each for each in arguments))

    assert_same_effect(bits, as_reference(text).f, (6, *(each.view(np.int64) for each in (a, b, 0 * a))))


def test_globals_and_live_locals(read):
    p = read(
        """
        #define N 4
        double scale, total, table[N];
        double elsewhere(double);
        void f(int n, double *a) {
          double offset = elsewhere(0), last = 0, dead;
        #pragma scop
          for (int i = 0; i < n; i++) { dead = a[i] * scale; total += table[i] = last = dead + offset; }
        #pragma endscop
          elsewhere(last);
        }"""
    )
    assert parameters(p) == ["n", "a", "scale", "total", "table", "offset"]
    assert p.arrays["dead"].role is Role.TEMPORARY
    total, table = np.array(100.0), np.zeros(4)
    assert po.compile(p)(3, np.array([1.0, 2, 3]), 2.0, total, table, 0.5) == 6.5
    assert (total, table.tolist()) == (113.5, [2.5, 4.5, 6.5, 0])


def test_counters_that_later_loops_reset_are_not_live(read):
    p = read(
        """
        double a[9];
        int main(void) {
          int i;
          FILE *out = fopen("x", "w");
          for (i = 0; i < 9; i++) a[i] = i;
        #pragma scop
          for (i = 0; i < 9; i++) a[i] *= 2;
        #pragma endscop
          for (i = 0; i < 9; i++) fprintf(out, "%g", a[i]);
        }"""
    )
    assert (parameters(p), p.results, list(p.by_name)) == (["a"], (), ["S0"])


def test_global_counters_stay_out_of_the_nest(read):
    nest = "for (i = 0; i < n; i++) for (j = 0; j < i; j++) a[i][j] = 1;"
    p = read(f"int i, j; void f(int n, double a[n][n]) {{ {nest} }}")
    assert p.paths["S0"][0].statements == ("S0",)
    f = po.compile(p)
    for n, expected in (0, (0, 9)), (4, (4, 3)):
        i, j = np.array(9, np.int32), np.array(9, np.int32)
        f(n, np.zeros((n, n)), i, j)
        assert (i, j) == expected


def test_shapes_that_a_caller_may_pass(read):
    f = po.compile(read("void f(int n, double a[100][3]) { for (int i = 0; i < n; i++) a[i][2] = 1; }"))
    a = np.zeros((5, 3))
    f(4, a)
    assert a[:, 2].tolist() == [1, 1, 1, 1, 0]
    with pytest.raises(po.ArgumentError, match="3"):
        f(4, np.zeros((5, 4)))
    with pytest.raises(po.ArgumentError, match="out of bounds"):
        f(6, a)


def test_assertions_on_sizes(read):
    text = "void f(int n, int *a) { assert(n % 2 == 0); for (int i = 0; i < n; i++) a[i] = 1; }"
    a = np.zeros(4, np.int32)
    with pytest.raises(po.ArgumentError, match="an assertion fails"):
        as_written(read(text))(3, a)
    as_written(read(text, defines={"NDEBUG": 1}))(3, a)
    assert a.tolist() == [1, 1, 1, 0]


def test_an_unsigned_bound_that_wraps_is_refused(read):
    f = po.compile(read("void f(size_t n, int *a) { for (size_t i = 0; i < n - 1; i++) a[i] = 1; }"))
    with pytest.raises(po.ArgumentError, match="wraps round"):
        f(0, np.zeros(4, np.int32))


def test_regions_and_labels_have_names():
    assert c_names(SAMPLES)[-2:] == ["two_regions_1", "two_regions_2"]
    assert list(po.from_c(SAMPLES, "two_regions_2").by_name) == ["scale"]


def test_defines_and_include_folders(read, tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers" / "types.h").write_text(
        "#if WIDE\ntypedef long T;\n#else\ntypedef short T;\n#endif"
    )
    text = "#include <types.h>\nvoid f(T *a) { for (int i = 0; i < N; i++) a[i] = TWICE(i); }"
    p = read(text, defines={"N": 3, "WIDE": None, "TWICE(x)": "2 * x"}, include_dirs=[tmp_path / "headers"])
    a = np.zeros(4, np.int64)
    as_written(p)(a)
    assert a.tolist() == [0, 2, 4, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"  ", b"\t"),
        lambda text: text.replace(b"truncates", b"caf\xe9 \x85 \x0c ??/"),
        lambda text: text.replace(b"#pragma scop", b"  #  pragma \\\n scop // here").replace(
            b"*/\n\n", b"*/\n"
        ),
        lambda text: text.rstrip(),
    ],
)
def test_the_encoding_changes_nothing(read, change):
    plain, changed = (read(each(HARD_CASES.read_bytes())) for each in (bytes, change))
    assert str(po.Schedule(changed)) == str(po.Schedule(plain))
    assert changed.statements[1].location.line == 15
