"""C means what the compiler would make of it: system macros, enums, literals and the target."""

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from tests.c_reference import as_reference, assert_same_effect
from tests.c_runner import needs_gcc

FILL = "void f(int n, double *a) { for (int i = 0; i < n; i++) a[i] = K; }\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "code.c").write_text(text)
        return po.from_c(tmp_path / "code.c", "f", **options)

    return read


def filled(program):
    a = np.zeros(1)
    po.compile(po.Schedule(program))(1, a)
    return a[0]


def choice(condition, *headers):
    includes = "".join(f"#include {header}\n" for header in headers)
    return f"{includes}#if {condition}\n#define K 1\n#else\n#define K 2\n#endif\n"


@needs_gcc
@pytest.mark.parametrize(
    "head",
    [
        "#include <math.h>\n#ifndef M_PI\n#define M_PI 3.14\n#endif\n#define K M_PI\n",
        "#ifndef M_PI\n#define M_PI 3.14\n#endif\n#define K M_PI\n",
        "#define M_E 2.7\n#include <math.h>\n#define K M_E\n",
        "#include <math.h>\n#undef M_PI\n#include <math.h>\n#ifndef M_PI\n#define M_PI 3\n"
        "#endif\n#define K M_PI\n",
        "#include <float.h>\n#ifndef DBL_EPSILON\n#define DBL_EPSILON 1e-9\n#endif\n#define K DBL_EPSILON\n",
        choice("INT_MAX > 32767", "<limits.h>"),
        choice("INT_MAX > 32767"),
        choice("__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__"),
        choice("defined _OPENMP && 0"),
        "#include <stdint.h>\n#include <stdio.h>\n#define K (INT64_C(1) << 40) + EOF\n",
        "#include <stdio.h>\n#include <unistd.h>\n#ifdef _OPENMP\n#include <omp.h>\n"
        "#endif\n#ifndef K\n#define K 5\n#endif\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n#ifndef _MY_H\n#define _MY_H\n#define K 3\n#endif\n',
        "#ifdef __AVX512F__\nstatic int other(void) { return 1; }\n#define LANES 8\n#endif\n#define K 4\n",
        "#ifdef __FAST_MATH__\n#error no\n#define K 1\n#endif\n#undef K\n#define K 6\n",
        "#ifdef __clang__\n#define INLINE static inline __attribute__((always_inline))\n#else\n"
        "#define INLINE static inline\n#endif\nINLINE int g(void) { return 7; }\n#define K g()\n",
        "#include <math.h>\n#define K isinf(a[i] - INFINITY) + 2 * isinf(INFINITY) + 4 * isinf(a[i])\n",
        "static double (cbrt)(double x) { return 9; }\n#define K cbrt(i)\n",
        "#define K 1.00000005960464477539062500000001f\n",
        "#define K 0x1.000002ffffffffffffffp0f\n",
        "#include <tgmath.h>\n#define K sqrt(2.f) + __builtin_sqrt(3.f)\n",
    ],
)
def test_the_branch_is_gccs(read, head):
    run = po.compile(po.Schedule(read(head + FILL)))
    assert_same_effect(run, as_reference(head + FILL).f, (1, np.zeros(1)))


def test_doubts_about_hints_and_other_code_do_not_matter(read):
    text = """
        #ifdef _OPENMP
        #define PARALLEL _Pragma("omp parallel for")
        #else
        #define PARALLEL
        #endif
        #ifdef __AVX2__
        #define ALIGN 32
        #else
        #define ALIGN 16
        #endif
        const double two __attribute__((aligned(ALIGN))) = 2;
        void f(int n) {
          int i;
          double *a = aligned_alloc(ALIGN, 800);
        #ifdef _OPENMP
          double start = omp_get_wtime();
        #endif
        #pragma scop
          PARALLEL for (i = 0; i < n; i++) a[i] = 1;
        #ifdef _OPENMP
        #pragma omp parallel for
        #endif
          for (i = 0; i < n; i++) a[i] += two;
        #pragma endscop
        #ifdef _OPENMP
          for (i = 0; i < n; i++) printf("%g %g", a[i], omp_get_wtime() - start);
        #endif
        }"""
    assert filled(read(text)) == 3


MARKED = (
    "void f(int n, double *a) {{\n{}\n#pragma scop\n"
    "for (int i = 0; i < n; i++) a[i] = K;\n#pragma endscop\n}}"
)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (choice("defined _OPENMP") + FILL, "_OPENMP"),
        (choice("__GNUC__ > 9") + FILL, "__GNUC__"),
        (choice("__has_builtin(__builtin_expect)") + FILL, "__has_builtin"),
        (choice("__has_include(<mkl.h>)") + FILL, "__has_include"),
        (choice("PATH_MAX > 255", "<limits.h>") + FILL, "PATH_MAX"),
        (choice("BUFSIZ > 255", "<stdio.h>") + FILL, "BUFSIZ"),
        (choice("BYTE_ORDER == 1234", "<stdlib.h>") + FILL, "BYTE_ORDER"),
        (choice("defined WIDE", '"config.h"') + FILL, "WIDE"),
        ("#define _POSIX_C_SOURCE 200809L\n" + choice("defined M_PI", "<math.h>") + FILL, "M_PI"),
        ("#ifdef _OPENMP\n#define MANY\n#endif\n" + choice("defined MANY") + FILL, "_OPENMP"),
        ("#ifdef _OPENMP\n#include <math.h>\n#endif\n" + choice("defined M_PI") + FILL, "_OPENMP"),
        ("#ifdef _OPENMP\n#define K 1\n#endif\nenum { K = 2 };\n" + FILL, "_OPENMP"),
        ("#ifdef _OPENMP\nenum { K = 2 };\n#endif\n" + FILL, "_OPENMP"),
        ("#ifdef _OPENMP\n" + FILL + "#endif", "_OPENMP"),
        ("enum { A,\n#ifdef _OPENMP\nB,\n#endif\nK };\n" + FILL, "_OPENMP"),
        (
            "#ifdef __SSP__\ntypedef int T;\n#else\ntypedef float T;\n#endif\nconst T K = 1.5;\n" + FILL,
            "__SSP__",
        ),
        ("#ifdef __SSP__\nunsigned\n#endif\nint g(void) { return -1; }\n#define K g()\n" + FILL, "__SSP__"),
        ("int g(void) {\n#ifdef __SSP__\nreturn 2;\n#endif\nreturn 1; }\n#define K g()\n" + FILL, "__SSP__"),
        (
            "void g(double *a) { ++*a; }\n#ifdef __SSP__\n#define g(a)\n#endif\n"
            + FILL.replace("a[i] = K", "g(a)"),
            "__SSP__",
        ),
        (choice("_OPENMP").replace("K", "L") + MARKED.format("int K = L;"), "_OPENMP"),
        (MARKED.format("int K = 1;\n#ifdef _OPENMP\nK = 2;\n#endif"), "_OPENMP"),
        (choice("_OPENMP").replace("K", "L") + MARKED.format("int K; K = L;"), "_OPENMP"),
        (FILL.replace("K;", "1\n#ifdef _OPENMP\n+ 1\n#endif\n;"), "_OPENMP"),
    ],
)
def test_a_doubt_that_reaches_the_code_is_refused(read, text, name):
    with pytest.raises(po.SourceError, match=f"cannot tell .*{name}.*-D{name}") as caught:
        read(text)
    assert caught.value.location.text.startswith("#if")


def test_a_header_that_the_compiler_may_include(read, tmp_path):
    (tmp_path / "fast.h").write_text('#include "fast.h"\n#define K 1\n')
    with pytest.raises(po.SourceError, match="_OPENMP"):
        read('#ifdef _OPENMP\n#include "fast.h"\n#endif\n#ifndef K\n#define K 2\n#endif\n' + FILL)


def test_a_header_beside_the_source_is_found_unless_it_is_the_systems(read, tmp_path):
    (tmp_path / "sizes.h").write_text("#define K (M_PI + 1)\n")
    (tmp_path / "math.h").write_text("#define M_PI 3\n")
    assert filled(read("#include <sizes.h>\n#include <math.h>\n" + FILL)) == np.pi + 1


def test_flags_settle_a_doubt(read, tmp_path, capsys):
    assert filled(read(choice("BUFSIZ > 255", "<stdio.h>") + FILL, defines={"BUFSIZ": 512})) == 1
    assert filled(read(choice("__has_include(<mkl.h>)") + FILL, defines={"__has_include(x)": 0})) == 2
    text = choice("defined _OPENMP") + FILL
    assert filled(read(text, defines={"_OPENMP": 201511})) == 1
    assert filled(read(text, undefines=["_OPENMP"])) == 2
    assert main(["show", str(tmp_path / "code.c"), "--as-written", "-U_OPENMP"]) == 0
    assert "a[i] = 2" in capsys.readouterr().out


@needs_gcc
@pytest.mark.parametrize(
    "enum",
    ["A, B", "A = -1, B", "A = 0x80000000, B", "A = 1L << 40, B", "A = -1, B = 0x80000000", "A = 'a' - 98, B"]
    + ["A = 1 > 2 ? -1 : sizeof(int), B = ~A & 7", "A = (char)3, B = !A - 1"],
)
def test_an_enum_has_gccs_type(read, enum):
    text = f"""enum e {{ {enum} }}; typedef enum e E;
        void f(int n, double *a) {{
          for (int i = 0; i < n; i++) {{
            enum e x = i - 2; E y = B;
            a[4 * i] = x; a[4 * i + 1] = y - 5 < 0; a[4 * i + 2] = (E)-i / 2; a[4 * i + 3] = A - B + sizeof x;
          }}
        }}"""
    assert_same_effect(po.compile(po.Schedule(read(text))), as_reference(text).f, (4, np.zeros(16)))


@pytest.mark.parametrize(
    "head", ["enum __attribute__((packed)) e { A };", "struct s { int x; }; enum e { A = sizeof(struct s) };"]
)
def test_an_enum_of_unknown_type_is_refused(read, head):
    with pytest.raises(po.SourceError, match="the type enum"):
        read(head + FILL.replace("K", "(enum e)-1"))


@pytest.mark.parametrize(
    ("head", "value"),
    [("const __typeof__(1.0) M_PI = 3;", "M_PI"), ("typedef __typeof__(1.0) uint;", "(uint)-1")],
)
def test_a_declaration_that_cannot_be_read_hides_a_standard_name(read, head, value):
    with pytest.raises(po.SourceError):
        read(head + FILL.replace("K", value))


@pytest.mark.parametrize(("name", "expected"), [("avx2", -56 - 1 - 128 + 2), ("neon", 200 + 255 + 0 + 1)])
def test_the_target_decides_what_char_is(read, tmp_path, capsys, name, expected):
    if "apple" in po.Target.named(name).triple:
        pytest.skip("char is signed on every Mac")
    head = choice("defined __aarch64__ && '\\377' > 0 && CHAR_MAX == 255", "<limits.h>")
    text = head + FILL.replace("K", "(char)200 + '\\377' + CHAR_MIN + K")
    assert filled(read(text, target=po.Target.named(name))) == expected
    assert main(["show", str(tmp_path / "code.c"), "--as-written", "--target", name]) == 0
    assert f"a[i] = {expected}" in capsys.readouterr().out


def test_a_long_table_at_file_scope_is_a_parameter(read):
    p = read(f"const int t[] = {{{'1, ' * 30_000}}};\n" + FILL.replace("K", "t[i]"))
    assert [parameter.name for parameter in p.parameters] == ["n", "a", "t"]
