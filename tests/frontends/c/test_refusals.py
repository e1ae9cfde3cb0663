"""What the C front end refuses, and what it says."""

import pytest

import polyopt as po

HEAD = """#define BAD(x) \\
  (x).y
union point { double y; } p; volatile int flag; long double wide; int other(int);
static int again(int x) { return again(x); }
void f(int n, double *a, int *x) {
  /* two
     lines */
"""
LOOP = "for (int i = 0; i < n; i++)"


def refusal(tmp_path, text, *args, **options):
    (tmp_path / "code.c").write_text(text)
    with pytest.raises(po.SourceError) as caught:
        po.from_c(tmp_path / "code.c", *args, **options)
    return caught.value


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("memset(x, 0, (unsigned char)(4 * x[0]));", "a whole number of elements"),
        ("again: if (n--) goto again;", "a goto may only jump forwards"),
        (f"goto in; {LOOP} in: a[i] = 0;", "a goto must not jump into a loop"),
        (
            "switch (n) { case 0: do { a[0]++; case 1: n--; } while (n > 0); }",
            "a case must not be inside a loop",
        ),
        (f"{LOOP} a[i] = *(int *)a;", "a is used as both double and signed int"),
        (f"{LOOP} a[i] = other(i);", "cannot call other"),
        (f"{LOOP} a[i] = again(i);", None),
        (f"{LOOP} a[i] = sqrt(1, 2);", "sqrt takes 1 argument, not 2"),
        (f"{LOOP} a[i] = BAD(p);", "a union is not supported"),
        (f"{LOOP} a[i] = flag;", "volatile"),
        (f"{LOOP} a[i] = wide;", "the type long double is not supported"),
        (f"{LOOP} a[i] = missing;", "missing is not declared"),
        (f"{LOOP} a[i] = a;", "a is used as a pointer here"),
        (f"{LOOP} a[a[i]] = 0;", "a subscript must be an integer"),
        (f"{LOOP} a[i] %= 2;", "the operator % needs integers"),
        (f"{LOOP} a[i] = = 1;", "syntax error at '='"),
        (f"{LOOP} a[i = 1;", "this [ is never closed"),
        ("#pragma scop", "has no #pragma endscop in the same block"),
        ("#pragma endscop", "has no #pragma scop in the same block"),
        ("#error no way", "#error no way"),
        ("#ifdef X", "unterminated #ifdef X"),
        ("#define", "malformed"),
        ("a[0] = BAD(1, 2);", "macro BAD requires 1 arguments"),
        ("/* open", "this comment never ends"),
    ],
)
def test_errors_give_the_users_line(tmp_path, line, reason):
    error = refusal(tmp_path, f"{HEAD}{line}\n}}\n", "f")
    assert (reason or "again is recursive") in error.reason
    assert error.file.endswith("code.c")
    assert error.line == (8 if reason else 4)
    assert reason is None or line in str(error)


def test_the_caret_is_under_the_macro(tmp_path):
    error = refusal(tmp_path, f"{HEAD}a[0] = 1 + BAD(p);\n}}", "f")
    assert str(error).endswith("\n    a[0] = 1 + BAD(p);\n               ^")


def test_openmp_that_changes_the_meaning(tmp_path):
    error = refusal(tmp_path, f"{HEAD}#pragma omp for\n{LOOP} a[i] = 0;\n}}", "f")
    assert (error.line, error.reason) == (
        8,
        "#pragma omp for is not supported in a region: write the serial loops",
    )


def test_a_missing_header_is_named(tmp_path):
    error = refusal(tmp_path, '#include <stdio.h>\n#include "sizes.h"\nvoid f(int *a) { a[0] = N; }')
    assert error.reason == "N is not declared (sizes.h was not found: is an -I folder missing?)"


def test_choosing_a_function(tmp_path):
    text = "".join(f"void {name}(int n, int *a) {{ {LOOP} a[i] = 0; }}\n" for name in "fg")
    assert "has several loop nests; choose one of f, g" in str(refusal(tmp_path, text))
    assert "has no function 'h'; choose one of f, g" in str(refusal(tmp_path, text, "h"))
    assert "defines no function" in str(refusal(tmp_path, ""))
    with pytest.raises(po.SourceError, match=r"cannot read .*absent\.c: No such file"):
        po.from_c(tmp_path / "absent.c")


def doubling(result, first, body, count=15):
    bodies = [first, *(body.format(f"h{n}") for n in range(count))]
    helpers = "".join(f"{result} h{n}(int *x) {{ {each} }}\n" for n, each in enumerate(bodies))
    return f"{helpers}void f(int n, int *a) {{ {LOOP} h{count}(a); }}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(40)) + "M0",
            "macros expand to more than",
        ),
        ('#include "code.c"\n', "#include is nested more than"),
        (f"void f(int *a) {{ a[0] = {'(' * 3000}1{')' * 3000}; }}", "brackets are nested more than 150 deep"),
        (f"void f(int *a) {{ a[0] = {' + '.join(['a[1]'] * 200)}; }}", "nested more than 150 deep"),
        (f"void f(int n, int *a) {{ {LOOP * 30} a[0]++; }}", "loops are nested more than"),
        (" " * 2**21, "is larger than"),
        (
            "#define M40\n" + "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(40)) + "M0",
            "20000 tokens",
        ),
        ("#define C(a) a##a\n#define D(a) C(a)\n" + "D(" * 28 + "x" + ")" * 28, "more than 65536 characters"),
        ("#define C(a) #a #a\n#define D(a) C(a)\n" + "D(" * 28 + "x" + ")" * 28, "65536 characters"),
        (f"#if {'(' * 3000}1{')' * 3000}\n#endif", "nested more than 150 deep"),
        (f"void f(int *a) {{ int t[] = {{{'1, ' * 3000}}}; a[0] = t[1]; }}", "t has more than 1000 elements"),
        (doubling("int", "return x[0];", "return {0}(x) + {0}(x + 1);"), "more than 5000 calls"),
        (doubling("void", "x[0]++;", "{0}(x); {0}(x + 1);", 11), "more than 1000 statements"),
        (
            f"int g(int x) {{ {'if (x > 3) x--; ' * 30} return x; }} void f(int *a) {{ {LOOP} *a = g(*a); }}",
            "paths",
        ),
    ],
    ids=[
        "macros",
        "includes",
        "brackets",
        "terms",
        "loops",
        "bytes",
        "empty",
        "pasted",
        "quoted",
        "condition",
        "table",
        "calls",
        "stores",
        "paths",
    ],
)
def test_limits(tmp_path, monkeypatch, text, reason):
    monkeypatch.setattr("polyopt.limits.MAX_EXPANDED_TOKENS", 20_000)
    assert reason in str(refusal(tmp_path, text))


def test_includes_that_double(tmp_path):
    for n in range(30):
        (tmp_path / f"{n}.h").write_text(f'#include "{n + 1}.h"\n' * 2)
    assert "more than 2000 files are included" in str(refusal(tmp_path, '#include "0.h"'))


def test_a_huge_shift_is_never_worked_out(tmp_path):
    text = "void f(int *a) { for (int i = 0; i < 1L << 200000000000; i++) a[i] = 0; }"
    (tmp_path / "code.c").write_text(text)
    assert len(po.from_c(tmp_path / "code.c").statements) == 1
