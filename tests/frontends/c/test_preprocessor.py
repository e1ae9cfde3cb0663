"""The preprocessor against `gcc -E`."""

import random
import re
import shutil
import subprocess

import pytest

import polyopt as po
from polyopt.frontends.c.preprocessor import system_macros
from polyopt.frontends.c.preprocessor.directives import preprocess
from polyopt.frontends.c.preprocessor.lexer import Token, tokens_of
from polyopt.frontends.c.preprocessor.macro_table import MacroTable
from polyopt.frontends.c.preprocessor.source import Source
from polyopt.frontends.c.system import plain_char
from tests.c_runner import needs_gcc

pytestmark = needs_gcc
HOST = po.Target.host().triple
MACHINES = [
    ("gcc", HOST),
    pytest.param(
        "aarch64-linux-gnu-gcc",
        "aarch64-unknown-linux-gnu",
        marks=pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="no cross compiler"),
    ),
]


def gcc(text, *flags, compiler="gcc"):
    command = [compiler, "-E", "-P", "-w", *flags, "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def words(text):
    return [re.sub(r"\s", "", token.value) for token in tokens_of(re.sub(r"(?m)^ *#pragma.*", "", text))]


def ours(tmp_path, text, triple=HOST):
    (tmp_path / "code.c").write_text(text)
    source = preprocess(str(tmp_path / "code.c"), {}, [], [str(tmp_path)], triple)
    assert not any(each.doubt for each in source.conditionals)
    return words(" ".join(token.value for token in source.tokens if token not in source.pragmas))


def assert_as_gcc(tmp_path, text, compiler="gcc", triple=HOST):
    done = gcc(text, f"-I{tmp_path}", compiler=compiler)
    assert done.returncode == 0, done.stderr
    expected = words(done.stdout)
    start = expected.index("BEGIN") if "BEGIN" in expected else 0
    assert ours(tmp_path, text, triple) == expected[start:]


def branches(conditions):
    return "".join(f"#if {each}\nyes{n}\n#else\nno{n}\n#endif\n" for n, each in enumerate(conditions))


@pytest.mark.parametrize(
    "text",
    [
        "#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)",
        "#define a b\n#define b a\n#define id(x) x\na b id(a) id(id)(1) id(id(id))",
        "#define f(x) [x]\n#define g f\n#define E\ng(1) g\n(2) f E (3) f\n#undef E\n(4) f",
        "#define L (\n#define f(x) <x>\n#define id(x) x\nf L 1) id(f L 1 ) )",
        "#define c(a,b,d) a##b##d\nc(1,2,3) c(,4,5) c(6,,7) c(,,8) c(,,) c(x y,z w,v) c(<,<,=) c(1,e,+)",
        "#define s(x) #x\n#define t(x) s(x)\n#define N 4\ns(N) t(N) s(\"a\\n\" '\\'') s() t(__LINE__)",
        "#define v(...) f(__VA_ARGS__)\n#define w(a, rest...) g(a, ##rest)\n"
        "v() v(1,(2,3),4) w(1) w(1,) w(1,2,3)",
        "#define o(a,...) a __VA_OPT__(+ h(__VA_ARGS__))\n#define E\no(1) o(1,) o(1,E) o(1,2,3)",
        "#define p(a,...) a ## __VA_OPT__(b) #__VA_ARGS__ #__VA_OPT__(c)\np(x) p(x,1,2)",
        "#define f 1\n#define e 2\n#define LL 3\n1.f 1e+f 0x1e+e 10LL .5f f.f",
        "#define LO\\\nNG 1\\\n2\nLON\\\r\nG +\\\n+ /\\\n* gone *\\\n/ // and \\\n this\nkept",
        "%:define A(x) x %:%: 1\nA(b)\n#\n# /* a\n b */ define B 2 /* c\n */ + 3\nB",
        "#if 0\ndon't /* stop\n#bogus\n#if 1 +\n#else\n#endif\n#elif 1\nyes\n#elif 1 / 0\n#endif",
        "#define B\n#ifdef A\na\n#elifdef B\nb\n#else\nc\n#endif\n#if 0\n#elifndef B\nd\n"
        "#elifndef A\ne\n#endif",
        '#define X 1\n#pragma push_macro("X")\n#undef X\n#define X 2\nX\n#pragma pop_macro("X")\nX',
        '#pragma push_macro("X")\n#define X 2\nX\n#pragma pop_macro("X")\nX\n#pragma pop_macro("X")\nX',
        '#define P(x) _Pragma(#x)\n#define X 1\nP(push_macro("X"))\n#undef X\nX P(pop_macro("X")) X',
        "#define f(a, b) a - b\nf(\n#ifdef f\n1\n#else\n2\n#endif\n, 3)",
        "#define D defined(X)\n#define X\n#if D && defined X && !defined(Y)\nyes\n#endif",
        "__COUNTER__ __COUNTER__ __LINE__\n#line 100\n__LINE__\n#if __LINE__ == 101\nyes\n#endif",
        "#define f() 1\n#define g (x)\n#define h(x)x\n#define a$b 3\nf() f( ) g h()h(2) a$b",
    ],
)
def test_macros(tmp_path, text):
    assert_as_gcc(tmp_path, text + "\n")


def test_includes(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "once.h").write_text("#pragma once\nonce\n")
    (tmp_path / "guard.h").write_text("#ifndef __GUARD_H__\n#define __GUARD_H__\nguard\n#endif\n")
    (tmp_path / "in" / "a.h").write_text('#include "b.h"\n#include "../once.h"\n')
    (tmp_path / "in" / "b.h").write_text("inner\n")
    (tmp_path / "b.h").write_text("outer\n")
    names = "<once.h>", '"in/a.h"', "H", "H", '"b.h"', '"b.h"', "H\n#undef __GUARD_H__", "H"
    text = "#define H <guard.h>\n" + "".join(f"#include {name}\n" for name in names)
    found = branches(['__has_include("b.h")', '__has_include("c.h")', "__has_include(<math.h>)"])
    assert_as_gcc(tmp_path, text + found)


@pytest.mark.parametrize(("compiler", "triple"), MACHINES)
def test_random_conditions(tmp_path, compiler, triple):
    rng = random.Random(0)
    atoms = r"""0 1 2 3 7 63 64 1u 0U 5ul 9LL 017 0b101 0x7fffffff 0xffffffff 4294967296 2000000000 UNSET
    0x7fffffffffffffff 0x8000000000000000 18446744073709551615u 'a' '\0' '\377' '\x80' '\n' 'ab' L'a' u'b'
    defined(UNSET) INT_MAX INT_MIN UINT_MAX CHAR_MIN CHAR_MAX LONG_MIN SIZE_MAX UINT8_MAX EOF
    __SIZEOF_LONG__"""
    symbols = "+ - * & | ^ << >> < <= > >= == != && ||"

    def draw(depth):
        kind = rng.randrange(8) if depth else 0
        if kind == 0:
            return rng.choice(atoms.split())
        if kind == 1:
            return f"{rng.choice('-+~!')} {draw(depth - 1)}"
        if kind == 2:
            return f"{draw(depth - 1)} ? {draw(depth - 1)} : {draw(depth - 1)}"
        if kind == 3:
            return f"{draw(depth - 1)} {rng.choice('/%')} (({draw(depth - 1)}) | 1)"
        text = f"{draw(depth - 1)} {rng.choice(symbols.split())} {draw(depth - 1)}"
        return f"({text})" if kind % 2 else text

    fixed = ["-7 % 2 == -1", "-7 / 2 == -3", "-1 < 0u", "0 && 1 / 0", "1 || 1 % 0", "1 ? 2 : 1 / 0", "(0, 1)"]
    tests = ("({}) < 0", "({}) & 1", "({}) % 5 > 1")
    drawn = [rng.choice(tests).format(draw(rng.randint(1, 4))) for _ in range(1200)]
    head = "#include <limits.h>\n#include <stdint.h>\n#include <stdio.h>\nBEGIN\n"
    assert_as_gcc(tmp_path, head + branches([*fixed, "1 << 2000000000", *drawn]), compiler, triple)


@pytest.mark.parametrize(("compiler", "triple"), MACHINES)
def test_what_is_known_of_the_compiler(tmp_path, compiler, triple):
    macros = list(system_macros.predefined(triple))
    conditions = [f"defined {macro.name}" for macro in macros]
    numbers = (macro for macro in macros if macro.body and macro.body[0].kind != "string")
    conditions += [f"{macro.name} == {macro.body[0].value}" for macro in numbers]
    conditions += [f"defined {name}" for name in ("__x86_64__", "__aarch64__", "__CHAR_UNSIGNED__", "_WIN32")]
    conditions += ["__GNUC__ >= 4", "__STDC_VERSION__ >= 199901L", "__GNUC__ * 100 + __GNUC_MINOR__ > 302"]
    conditions += ["defined __GNUC__ || defined __clang__", "defined __cplusplus && __AVX2__"]
    assert_as_gcc(tmp_path, branches(conditions), compiler, triple)


@pytest.mark.parametrize("header", ["", *system_macros.HEADERS])
def test_each_macro_of_a_header_is_known_or_in_doubt(tmp_path, header):
    include = f"#include <{header}>\n" * bool(header)
    plain, extended = gcc(include, "-dM"), gcc(include, "-dM", "-D_GNU_SOURCE", "-O2", "-fopenmp")
    if plain.returncode:
        pytest.skip("this machine has no such header")
    known = MacroTable(Source({}, plain_char(HOST)), HOST)
    if header:
        known.skip_header(header)
    names = set(re.findall(r"#define ((?:__|[^_])\w*)", plain.stdout + extended.stdout)) - known.macros.keys()
    assert {name for name in names if not known.doubt_about(name, Token("", ""))} == set()
    macros = system_macros.macros_of(header, plain_char(HOST)) if header else []
    conditions = [f"defined {macro.name}" for macro in macros]
    for macro in macros:
        value = "".join(token.value for token in macro.body) if macro.body else "".join(macro.values)
        if re.fullmatch(r"\(?-?\d+u?\)?", value):
            conditions += [f"{macro.name} == {value}", f"{macro.name} * 0 - 1 < 0"]
    assert_as_gcc(tmp_path, f"{include}BEGIN\n{branches(conditions)}")


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"#if {each}\n#endif"
            for each in ("", "1 +", "(1", "1 2", "1 / 0", "1.5", "09", "defined", "''", "1 = 1")
        ),
        *(
            "#ifdef\n#endif",
            "#else",
            "#endif",
            "#if 1\n#else\n#else\n#endif",
            "#undef",
            "#include",
            "_Pragma(1)",
        ),
        *(f"#define {each}" for each in ("1", "f(", "f(a,) 1", "f(a,a)", "f(a) #b", "f ## a", "f(a) a ##")),
        *("#define f(a) a\nf(1", "#define f(a,b) a##b\nf(+,-)", "#define f(a,b)\nf(1)", "#bogus"),
    ],
)
def test_what_gcc_rejects(tmp_path, text):
    assert gcc(text + "\n").returncode
    with pytest.raises(po.SourceError) as caught:
        ours(tmp_path, text)
    assert caught.value.line
