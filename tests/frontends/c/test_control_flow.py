"""C's loops and jumps, through the JIT and through `polyopt cc`, against gcc."""

import re
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.frontends.c import read_unit
from polyopt.frontends.c.lowering import lower_region
from polyopt.frontends.c.regions import find_region
from polyopt.model.linear import evaluate
from tests.c_reference import as_reference, assert_same_effect, call_c
from tests.c_runner import load_c, needs_gcc

pytestmark = needs_gcc

SOURCE, LIBRARY = (Path(__file__).with_name(name) for name in ("control_flow.c", "library.c"))
NAMES = {path: re.findall(r"^F\((\w+)\)", path.read_text(), re.MULTILINE) for path in (SOURCE, LIBRARY)}


@pytest.fixture(scope="module")
def gcc():
    return as_reference(SOURCE.read_text() + LIBRARY.read_text())


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "code.c").write_text(text)
        return po.from_c(tmp_path / "code.c", "f")

    return read


def assert_agree(run, reference, name):
    for n, m in (0, 0), (1, 3), (2, 0), (7, 3), (33, 3):
        x, y, a = np.random.default_rng(n).integers(-9, 10, (3, 120))
        arguments = n, m, x.astype(np.int32), y.astype(np.int32), a.astype(float)
        assert_same_effect(run, reference, arguments, "int32", f"{name} at n = {n}")


def test_loops_that_count_are_affine():
    with read_unit(SOURCE) as unit:
        for name in NAMES[SOURCE]:
            if name.startswith(("counts", "switch", "gotos", "size_step")):
                assert not lower_region(unit, find_region(unit, name)).program.has_control, name


# `cc` runs them all, but falls back on the source where the JIT has a second program.
IN_THE_JIT = r"wraps|huge|guarded|.*_step|returns|goto_out|filters|complex_a|halves|bits|memory|parts"


@pytest.mark.parametrize("name", [n for names in NAMES.values() for n in names if re.match(IN_THE_JIT, n)])
def test_the_jit_matches_gcc(gcc, name):
    program = po.from_c(SOURCE if name in NAMES[SOURCE] else LIBRARY, name)
    assert_agree(po.compile(po.Schedule(program), strict_fp=True), gcc[name], name)


@pytest.mark.parametrize("path", NAMES, ids=lambda path: path.stem)
def test_cc_matches_gcc(gcc, tmp_path, capsys, path):
    assert main(["cc", str(path), "-o", str(tmp_path / "out.c"), "--as-written", "--strict-fp"]) == 0
    assert "left as written" not in capsys.readouterr().err
    ours = load_c((tmp_path / "out.c").read_text(), ("-O0", "-Werror=return-type"))
    for name in NAMES[path]:
        assert_agree(lambda *given, name=name: call_c(ours[name], given, "int32"), gcc[name], name)


def test_a_bound_that_the_loop_changes_through_another_pointer(read):
    text = "void f(int *n, int *x) { for (int i = 0; i < n[0]; i++) x[i] = 2; }"
    x = np.array([5, 0, 0, 0, 0], np.int32)
    po.compile(read(text))(x, x)
    assert x.tolist() == [2, 2, 0, 0, 0]


def test_scalars_declared_at_the_top_are_private_to_an_iteration():
    assert "parallel" in str(po.Schedule(po.from_c(SOURCE, "segments")).parallel("r"))


def test_a_step_that_sizes_give_leaves_a_loop_to_the_threads(read):
    schedule = po.auto(read("void f(int n, int gap, int *v) { for (int i = 0; i < n; i += gap) v[i] = i; }"))
    assert "parallel" in schedule.script
    po.compile(schedule)(100_000, 7, v := np.zeros(100_000, np.int32))
    assert np.array_equal(np.flatnonzero(v), v[7::7])


def test_a_sweep_over_a_flat_array_takes_its_rows():
    program = po.from_c(LIBRARY, "clears_then_adds")
    assert [program.arrays[name].rank for name in "xya"] == [2, 2, 2]
    assert all(evaluate(each, {"n": 5, "m": 3, "size": 15}) for each in program.conditions)


def test_an_assertion_on_data(read):
    f = po.compile(read('void f(int n, int *x) { while (n--) { assert(x[n] >= 0 && "why"); x[n]++; } }'))
    f(2, np.zeros(2, np.int32))
    with pytest.raises(AssertionError, match="an assertion fails"):
        f(2, np.array([-1, 0], np.int32))


def test_a_step_that_never_reaches_the_bound(read):
    f = po.compile(read("void f(int n, int *x) { for (int i = 0; i < n; i += x[9]) x[i & 3] = 1; }"))
    g = po.compile(read("void f(int n, int *x) { int s = x[9]; for (int i = 0; i < n; i += s) x[i] = 1; }"))
    x = np.zeros(10, np.int32)
    f(0, x), g(0, x)
    with pytest.raises(po.ArgumentError, match="would never end"):
        g(3, x)


def test_complex_numbers_and_halves_in_memory(tmp_path):
    text = """#include <complex.h>
        void f(int n, double complex A[n][n], float complex *z, _Float16 h[][n], double complex *out) {
          double complex w = out[0], sum = 1;
          _Float16 scale = h[0][0];
        #pragma scop
          for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) { sum += A[i][j] *= w * z[j]; h[i][j] *= scale; }
          scale += 1;
        #pragma endscop
          out[0] = sum + scale;
        }"""
    (tmp_path / "in.c").write_text(text)
    assert main(["cc", str(tmp_path / "in.c"), "-o", str(tmp_path / "out.c")]) == 0
    rewritten = (tmp_path / "out.c").read_text().replace("if (!is_optimised)", "if (0)")
    ours = load_c(rewritten, ("-O2", "-Wall", "-Werror", "-Wno-unused-but-set-variable")).f
    A, B = np.random.default_rng(0).integers(-4, 5, (2, 19, 19))
    arguments = 19, A + 1j * B, (B[0] - 2j).astype(np.complex64), A.astype(np.float16) + 9, np.array([2 - 1j])
    assert_same_effect(lambda *given: call_c(ours, given), as_reference(text).f, arguments)
