"""`polyopt polycc`: Pluto's flags and files, and the C that its users give it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from tests.c_reference import as_reference
from tests.c_runner import needs_gcc
from tests.tools.cc.test_cc import counted, same


def region(loops, before=""):
    head = "void f(int n, double A[][70], double B[][70], double C[][70]) {\nint t, i, j, k;"
    return f"{before}{head}\n#pragma scop\n{loops}\n#pragma endscop\n}}\n"


GRID, INTERIOR = (f"for (i = {m}; i < n - {m}; i++) for (j = {m}; j < n - {m}; j++)" for m in (0, 1))
PRODUCT = region(f"{GRID} for (k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];")
PAIR = region(f"{GRID} {{ B[i][j] = A[i][j] + 1; C[i][j] = 2 * B[i][j]; }}")
SHIFTED = region(f"{GRID} B[i][j] = A[i][j] + 1;\n{INTERIOR} C[i][j] = B[i + 1][j] + B[i - 1][j];")
UNEQUAL = region(f"for (i = 0; i < n; i++) C[i][0] = 0;\n{GRID} C[i][0] += A[i][j];")
HEAT = region(
    f"""for (t = 0; t < n / 4; t++) {{
    {INTERIOR} B[i][j] = (A[i - 1][j] + A[i + 1][j] + A[i][j - 1] + A[i][j + 1]) / 4;
    {INTERIOR} A[i][j] = B[i][j]; }}"""
)
SWEEP = region(f"for (t = 0; t < 5; t++) {INTERIOR} A[i][j] = (A[i - 1][j] + A[i][j - 1] + A[i + 1][j]) / 4;")


@pytest.fixture
def polycc(tmp_path, monkeypatch, capsys):
    """Gives the schedule that the flags lead to."""
    monkeypatch.chdir(tmp_path)

    def polycc(text, flags="", files=None):
        for name, content in {"in.c": text, **(files or {})}.items():
            Path(name).write_text(content)
        assert main(["polycc", "in.c", *flags.split()]) == 0
        polycc.out, polycc.err = capsys.readouterr()
        polycc.text = Path("in.pluto.c").read_text()
        polycc.script = "".join(re.findall(r"^\[polyopt\] in.c:\d+: (.*)", polycc.out, re.MULTILINE))
        polycc.script = polycc.script.removeprefix("as written")
        return polycc.script

    return polycc


@pytest.fixture
def no_code(monkeypatch):
    """For tests that look only at schedules, which take far less time than their C."""
    monkeypatch.setattr("polyopt.tools.cc.rewrite._replacement", lambda *_: "")


def loops(polycc):
    """The names of the loops round each statement, with a * on those of the threads."""
    nest = po.Schedule(po.from_c("in.c")).apply(polycc.script).nest
    return {s: [x.name + "*" * (x.kind.name == "PARALLEL") for x in path] for s, path in nest.paths.items()}


def shared(polycc):
    nest = po.Schedule(po.from_c("in.c")).apply(polycc.script).nest
    return sum(a is b for a, b in zip(nest.paths["S0"], nest.paths["S1"], strict=False))


def is_right(polycc, text):
    library, runs = counted(polycc.text, "-O0")
    reference = as_reference(text).f
    for n in 3, 17, 70:
        same(library.f, reference, [n, *np.random.default_rng(n).integers(-9, 9, (3, 70, 70)).astype(float)])
    return runs() == 3


def test_pluto_s_defaults_give_the_automatic_schedule(polycc, no_code, capsys):
    script = polycc(
        PRODUCT, "--tile --paral --smartfuse --nounroll --unroll --prevector --diamond-tile --rar"
    )
    assert main(["cc", "in.c", "-o", "out.c", "--json"]) == 0
    assert script == json.loads(capsys.readouterr().out)["nests"][0]["script"]
    assert "parallel" not in polycc(PRODUCT, "--noparallel")
    assert polycc(PRODUCT, "--cache-size=16384") != script
    assert "tile(" in script and "tile(" not in polycc(PRODUCT, "--notile")


@needs_gcc
def test_tile_sizes_are_those_of_the_file(polycc):
    script = polycc(PRODUCT, "--second-level", {"tile.sizes": "8\n20\n6\n2\n3\n4\n"})
    assert re.findall(r"floor\((\w)/(\d+)\)", script) == [
        *zip("ijkijk", ["16", "60", "24", "8", "20", "6"], strict=True)
    ]
    assert is_right(polycc, PRODUCT)


def test_other_sources_of_tile_sizes(polycc, no_code):
    assert re.findall(r"/(\d+)", polycc(PRODUCT, "", {"tile.sizes": "9 11"})) == ["9", "11", "32"]
    assert "too few numbers" in polycc.err
    assert re.findall(r"floor\((\w/\d+)", polycc(PRODUCT, "--ft=1 -l 2")) == ["j/9", "k/11"]
    for flags, side in ("--cache-size=30000", 32), ("--cache-size 30000 --data-element-size 32", 16):
        assert polycc(PRODUCT, f"--identity --determine-tile-size {flags}").count(f"/{side})") == 3


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("text", "flags", "count"),
    [
        (PAIR, "--nofuse", 0),
        (PAIR, "--identity", 2),
        (SHIFTED, "--identity", 0),
        (SHIFTED, "--maxfuse", 2),
        (SHIFTED, "--typedfuse", 0),
        (PAIR, "--typedfuse", 2),
        (UNEQUAL, "--smartfuse --nounrolljam", 0),
        (UNEQUAL, "--maxfuse", 2),
    ],
)
def test_fusion(polycc, no_code, text, flags, count):
    polycc(text, f"--notile --noprevector --nounrolljam --noparallel {flags}")
    assert shared(polycc) == count


def test_the_files_that_force_a_structure(polycc, no_code):
    flags = "--notile --nounrolljam --nointratileopt"
    assert "c0 = j" in polycc(PAIR, flags, {".precut": "2 1\n" + "1 5\n0 0 1 0 0\n1\n0\n" * 2})
    polycc(PAIR, flags, {".fst": "2\n1\n0\n0\n1\n1\n0\n"})
    assert shared(polycc) == 0 and not polycc.err
    polycc(PAIR, flags, {".fst": "2\n1\n1\n0\n1\n0\n0\n"})
    assert "would break a dependence" in polycc.err


@needs_gcc
@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize(
    ("flags", "faces"),
    [
        ("", ["2*t + i", "2*t - i"]),
        ("--nodiamond-tile", ["2*t + i", "t"]),
        ("--full-diamond-tile", ["2*t + i", "2*t + j", "2*t - i - j"]),
    ],
)
def test_diamonds(polycc, flags, faces):
    script = polycc(HEAT, flags, {"tile.sizes": "8 8 8"})
    wave = re.search(r"wave = (.*?),", script)[1].replace("'", "")
    assert sorted(re.findall(r"floor\(\(?(.*?)\)?/8", wave)) == faces
    assert is_right(polycc, HEAT)


def test_the_threads_flags(polycc, no_code):
    polycc(SWEEP.replace("5", "n"), "--nounrolljam")
    assert loops(polycc)["S0"][:3] == ["wave", "i_tile*", "j_tile"]
    polycc(SWEEP.replace("5", "n"), "--multipar --noparallel")
    assert loops(polycc)["S0"][:3] == ["wave", "i_tile*", "j_tile*"]
    assert "wave" not in polycc(HEAT, "--innerpar")
    assert "i*" in loops(polycc)["S0"]


def test_the_flags_for_the_inside_of_a_tile(polycc, no_code):
    assert re.findall(r"unroll_and_jam\(\"(\w)\", (\d)", polycc(PRODUCT, "--ufactor=6")) == [("k", "6")]
    assert "unroll" not in polycc(PRODUCT, "--nounrolljam") and "vectorize" in polycc.script
    assert loops(polycc)["S0"][-3:] == ["i", "k", "j"]
    assert "vectorize" not in polycc(PRODUCT, "--nointratileopt --noprevector --nounrolljam")
    assert loops(polycc)["S0"][-3:] == ["i", "j", "k"]


@needs_gcc
def test_a_context_is_tested(polycc):
    polycc(PAIR, "--codegen-context=17")
    library, runs = counted(polycc.text)
    for n, count in (16, 0), (17, 1):
        same(library.f, as_reference(PAIR).f, [n, *np.ones((3, 70, 70))])
        assert runs() == count


def test_notes_and_silence(polycc, no_code):
    polycc(PAIR, "--pet --lastwriter -i -F 2 --pipsolve")
    assert re.findall(r"note: --(\S+) changes nothing", polycc.out) == [
        "pet",
        "lastwriter",
        "indent",
        "cloogf",
        "pipsolve",
    ]
    for flag in "-q", "--si":
        polycc(PAIR, f"--pet {flag}")
        assert polycc.out == polycc.err == ""


def test_a_region_that_is_refused_is_kept(polycc):
    polycc(region(f"{GRID} A[i][j] = other(A[i][j]);"), "--silent")
    assert "left as written: cannot call other" in polycc.err and "other(A[i][j])" in polycc.text


@pytest.mark.parametrize(
    ("flags", "files", "reason"),
    [
        ("--no", {}, "ambiguous"),
        ("--sched-all", {}, "unrecognized"),
        ("--ufactor=0", {}, "--ufactor must be at least 1"),
        ("--readscop", {}, "OpenScop"),
        ("", {"tile.sizes": "8 0"}, "at least 1, not 0"),
        ("", {"tile.sizes": "8x8"}, "whole numbers, not '8x8'"),
        ("", {".fst": "2 1 0"}, "fewer numbers"),
    ],
)
def test_mistakes_exit_with_1(tmp_path, monkeypatch, capsys, flags, files, reason):
    monkeypatch.chdir(tmp_path)
    for name, text in {"in.c": PAIR, **files}.items():
        Path(name).write_text(text)
    assert main(["polycc", "in.c", *flags.split()]) == 1
    assert reason in capsys.readouterr().err and not Path("in.pluto.c").exists()


@needs_gcc
@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("default", ["", "#ifndef N\n#define N 50\n#endif\n"])
def test_sizes_may_come_from_the_compiler_s_command_line(polycc, default):
    loop = "for (i = 0; i < min(M, n); i++) for (j = 0; j < 2 * N - N; j++) A[i][j] += i;"
    polycc(region(loop, f"#define M (N + 1)\n{default}"))
    for value, count in ("41", 1), ("9L", 1), ("(3 + 4)", 1), ("3 + 4", 0), ("9u", 0), ("(9 - i)", 0):
        library, runs = counted(polycc.text, "-O0", f"-DN={value}")
        text = f"#define N {value}\n#define M (N + 1)\n#define min(a, b) (a < b ? a : b)\n"
        same(library.f, as_reference(region(loop, text)).f, [60, *np.ones((3, 70, 70))])
        assert runs() == count, value


def test_a_header_is_found_nearby(polycc, tmp_path, monkeypatch):
    for folder in "utilities", "kernels/one":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "utilities/suite.h").write_text("#define ONE(x) 1\n")
    monkeypatch.chdir("kernels/one")
    assert polycc(region(f"{GRID} A[i][j] = ONE(i);", "#include <suite.h>\n"))
    assert "suite.h is taken from ../../utilities" in polycc.out


def test_code_beside_a_region_does_not_stop_a_build(polycc):
    text = PAIR.replace("int t,", "ALIGNED(8) int t,")
    polycc(text)
    assert polycc.text == text and "in.c is left as written" in polycc.err
    Path("in.c").write_text(PAIR.replace("+ 1", "+ ,"))
    assert main(["polycc", "in.c"]) == 1


def test_a_periodic_axis_is_folded(polycc, no_code):
    ring = "A[t % 2][i] = A[1 - t % 2][i == 0 ? n - 1 : i - 1] + A[1 - t % 2][i == n - 1 ? 0 : i + 1];"
    text = region(f"for (t = 0; t < n; t++) for (i = 0; i < n; i++) {ring}")
    assert "wave" not in polycc(text, "--tile-sizes 8,8")
    assert "wave" in polycc(text, "--tile-sizes 8,8 --iss")


@needs_gcc
@pytest.mark.skipif(shutil.which("make") is None, reason="make is not installed")
def test_the_makefile_of_the_docs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/pluto.md").read_text()
    (tmp_path / "Makefile").write_text(re.search(r"```make\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "heat.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    command = f"PLC={sys.executable} -m polyopt polycc"
    environment = os.environ | {"PYTHONPATH": str(Path(po.__file__).parents[1])}
    subprocess.run(["make", "-s", command, "N=300", "test"], cwd=tmp_path, env=environment, check=True)
    assert "Optimised by polyopt" in (tmp_path / "heat.pluto.c").read_text()
