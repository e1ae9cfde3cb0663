"""Old-style C, GNU C and the macros of missing headers, round a region."""

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from tests.c_reference import as_reference, assert_same_effect, call_c
from tests.c_runner import needs_gcc

REGION = "\n#pragma scop\nfor (i = 0; i < n; i++) a[i] = 2 * a[i] + i;\n#pragma endscop\n"
HEAD = "void f(int n, double *a) { int i;"
PLAIN = f"{HEAD}{REGION}}}\n"


def read(tmp_path, text):
    (tmp_path / "in.c").write_text(text)
    return po.from_c(tmp_path / "in.c")


def is_the_region(program):
    expected = po.Schedule(program).emit("loops")
    return [each.name for each in program.parameters] == ["n", "a"] and "a[i] = 2.0 * a[i] + " in expected


@pytest.mark.parametrize(
    "other",
    [
        "main(argc, argv) int argc; char *argv[]; { return 0; }",
        "float **matrix(n, m) int n, m; { return 0; } static count = 0; g(x) { return x; }",
        "void each(p, g) register struct node *p; int (*g)(); { for (; p; p = p->next) g(p); }",
        "void (*handler(int n, void (*h)(int)))(int) { return h; } double (*rows(int n))[3] { return 0; }",
        'asm(".text"); int g(void) __asm__("h"); long now(void) { asm volatile("rdtsc" ::: "eax"); }',
        "struct ALIGNED(16) s { int x; } one; struct s make(void) NOTHROW { return one; }",
        "BEGIN_DECLS TEST(suite, name) { EXPECT(1 <=> 2); } REGISTER(suite)",
        "[[nodiscard]] __m256d g(gsl_matrix *m) { typeof(m) p = ({ m; }); goto *&&end; end:; } END_DECLS",
    ],
)
def test_the_rest_of_the_file_does_not_matter(tmp_path, other):
    assert is_the_region(read(tmp_path, f'#include "missing.h"\n{other}\n{PLAIN}{other}'))


@pytest.mark.parametrize(
    "head",
    [
        "f(n, a) double *a; { register i;",
        "void f(n, a) double a[]; register int n; { int i; float *vector();",
        "API void CALLBACK f(int n, double *RESTRICT a) NOTHROW { int i;",
        f'{HEAD} __asm__ __volatile__("" : : "r"(a) : "memory"); typeof(n) m = ({{ int k = n; k; }});',
        f"{HEAD} double x = va_arg(list, double); switch (n) {{ case 1 ... 5: break; }} x = x ?: 1;",
        f"{HEAD} FOR_EACH(p, list) {{ use(p); }} [[maybe_unused]] int k;",
    ],
)
def test_nor_does_the_rest_of_the_function(tmp_path, head):
    assert is_the_region(read(tmp_path, f"{head}{REGION}}}"))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PLAIN.replace("a[i] = 2", 'asm("nop"); a[i] = 2'), "asm"),
        (PLAIN.replace("2 * a[i]", "a[i] <=> 2"), "syntax error at '>'"),
        (f"{HEAD} {{ ALIGNED(8) float a[9]; {REGION} }} }}", "syntax error"),
        (f"{HEAD} {{ int t __attribute__((cleanup(report))); {REGION} }}", "__attribute__"),
        ("WIDE int g(int x) { return x; }" + PLAIN.replace("+ i;", "+ g(i);"), "WIDE, which is not defined"),
    ],
)
def test_what_a_region_needs_is_not_guessed(tmp_path, text, reason):
    with pytest.raises(po.SourceError, match=reason):
        read(tmp_path, text)


@needs_gcc
def test_old_style_definitions_mean_what_they_do_to_gcc(tmp_path):
    text = """static half(x) { return x / 2; }
    double f(a, n, step) short step; double a[]; {
      register i; double last, kept = 0;
    #pragma scop
      for (i = 0; i < n; i++) last = a[i] += half(i * step);
    #pragma endscop
      asm volatile("" : "+m"(last));
      kept = last ?: 1;
      return kept;
    }"""
    arguments, reference = [np.arange(7.0), 7, 3], as_reference(text).f
    a = arguments[0].copy()
    assert po.compile(read(tmp_path, text))(a, 7, 3, 0.0) == call_c(
        reference, [np.arange(7.0), 7, 3], "float64"
    )
    assert main(["cc", str(tmp_path / "in.c"), "-o", str(tmp_path / "out.c")]) == 0
    rewritten = (tmp_path / "out.c").read_text()
    assert "Optimised" in rewritten
    ours = as_reference(rewritten).f
    assert_same_effect(lambda *given: call_c(ours, given, "float64"), reference, arguments, "float64")
