"""Regions with no function and no declarations, and the typical sizes that a file gives."""

import json

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.frontends.c import read_unit
from polyopt.frontends.c.lowering import lower_region
from polyopt.frontends.c.regions import find_region
from polyopt.frontends.c.typical_sizes import typical_sizes
from tests.c_reference import as_reference
from tests.c_runner import needs_gcc
from tests.tools.cc.test_cc import counted, same

LOOPS = """for (i = 0; i < N; i++) {
  s = 0;
  for (j = 0; j < min(M, i + 1); j++)
    s += a[i][j] * x[at[j]];
  y[i] = alpha * s;
}
"""
MARKED = f"#pragma scop\n{LOOPS}#pragma endscop\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.c"


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("text", [MARKED, LOOPS, f"CONSTANT N, M;\n{LOOPS}", f"{MARKED}finish();"])
def test_a_bare_region_is_read_with_a_warning(path, text):
    path.write_text(text)
    with pytest.warns(
        UserWarning, match=r"assuming int N, M, at\[\]; double s, a\[\]\[\], x\[\], y\[\], alpha$"
    ):
        run = po.compile(po.from_c(path))
    a, x, y, at, s = (
        np.arange(12.0).reshape(3, 4),
        np.arange(5.0),
        np.zeros(3),
        np.int32([4, 2]),
        np.zeros(()),
    )
    run(N=3, M=2, s=s, alpha=2.0, a=a, x=x, y=y, at=at)
    assert y.tolist() == (2 * np.tril(a)[:, :2] @ x[at]).tolist() and s == y[-1] / 2


def test_an_unknown_function_is_pure_and_cannot_be_compiled(path, capsys):
    path.write_text("for (i = 1; i < n; i++)\n  a[i] = blend(a[i - 1], b[i]);\n")
    assert main(["deps", str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["assumed"] == {"n": "int", "a": "double[]", "b": "double[]", "blend": "pure"}
    assert [(each["kind"], each["distance"]) for each in result["dependences"]] == [("flow", {"i": [1, 1]})]
    assert result["statements"][0]["line"] == 2
    assert main(["show", str(path)]) == 0
    assert "a[i] = blend(a[i - 1], b[i])" in capsys.readouterr().out
    assert main(["check", str(path)]) == main(["cc", str(path)]) == 1
    assert "cannot compile a call of blend" in capsys.readouterr().err


def test_subscripts_with_a_comma_are_refused(path):
    path.write_text("for (i = 0; i < n; i++) a[i, 0] = 1;")
    with pytest.raises(po.SourceError, match=r"write a\[i\]\[j\]"):
        po.from_c(path)


@needs_gcc
@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize(("rows", "count"), [("double (*a)[9] = data;", 1), ("double *a[9]; ROWS", 0)])
@pytest.mark.parametrize("element", ["double", "float"])
def test_rewritten_it_tests_what_was_assumed(path, rows, count, element):
    path.write_text(MARKED.replace("at[j]", "j"))
    assert main(["cc", str(path), "-o", str(path.with_name("out.c"))]) == 0
    rows = rows.replace("ROWS", "for (i = 0; i < 9; i++) a[i] = (double *)data + 9 * (8 - i);")

    def enclosed(code):
        head = f"double f(void *data, {element} *x, double *y, int N)"
        return f"#define M 7\n{head} {{ int i, j = 0; double s, alpha = 3; {rows}\n{code}return s + i + j; }}"

    library, runs = counted(enclosed(path.with_name("out.c").read_text()))
    reference = as_reference("#define min(a, b) (a < b ? a : b)\n" + enclosed(path.read_text())).f
    same(
        library.f,
        reference,
        [np.arange(81.0), np.arange(9, dtype=element.replace("t", "t32")), np.ones(9), 9],
        "float64",
    )
    assert runs() == count * (element == "double")


KERNEL = """#define N 900
void f(int n, int m, double a[N][40]) {
#pragma scop
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j] += j;
#pragma endscop
}
"""


@pytest.mark.parametrize(
    ("callers", "n", "m"),
    [
        ("", 900, 40),
        ("int main() { int n = N / 2, k; k = 5; f(n, k + 1, 0); f(7, 2, 0); }", 450, 6),
        ("int size = 0; void g(int k) { f(size, k, 0); } int main() { read(&size); g(30); }", 900, 30),
        ("void g(int k) { g(k); f(k > 2 ? 100 : 200, k, 0); }", 200, 40),
    ],
)
def test_typical_sizes(path, callers, n, m):
    path.write_text(KERNEL + callers)
    with read_unit(path) as unit:
        sizes = typical_sizes(lower_region(unit, find_region(unit, None), embedded=True))
    assert (sizes["n"], sizes["m"]) == (n, m)


@needs_gcc
def test_a_short_size_gets_a_version_of_its_own(path):
    text = KERNEL.replace("900", "9000") + "void g(double a[N][40]) { f(N, 3, a); }"
    path.write_text(text)
    assert main(["cc", str(path), "-o", str(path.with_name("out.c"))]) == 0
    rewritten = path.with_name("out.c").read_text()
    assert rewritten.count("is_optimised = 1;") == 2
    library, runs = counted(rewritten)
    for m in 2, 3, 40:
        same(library.f, as_reference(text).f, [11, m, np.ones((11, 40))])
        assert runs() == 1


@needs_gcc
@pytest.mark.parametrize(
    ("head", "declarations", "body", "count"),
    [
        ("#define N len", "int len = 6;", "x[i] = 2;", 1),
        ("#define N len", "int len = 6, *p = &len;", "x[i] = 2, *p -= 1;", 0),
        ("#define N len\nint len; void cut(void) { len--; }", "len = 6;", "x[i] = len, cut();", 0),
        ("#define N 40", "", "x[i] = sizeof(N);", 1),
        ("#define N 40", "", "x[i] = __builtin_bswap32(i) * N >> 3;", 1),
    ],
)
def test_a_macro_becomes_a_size_only_if_that_changes_nothing(path, head, declarations, body, count):
    region = f"#pragma scop\nfor (i = 0; i < N; i++) {{ {body} }}\n#pragma endscop"
    path.write_text(text := f"{head}\nint f(int *x) {{ int i; {declarations}\n{region}\nreturn i; }}")
    assert main(["polycc", str(path), "-o", str(path.with_name("out.c"))]) == 0
    library, runs = counted(path.with_name("out.c").read_text())
    same(library.f, as_reference(text).f, [np.zeros(40, np.int32)], "int32")
    assert runs() == count
