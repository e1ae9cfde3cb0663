"""The version of emitted C that has vectors. LLVM's tests of machine IR serve for it too."""

import ctypes
import shutil
import subprocess
from random import Random

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.model.dtypes import DType
from polyopt.model.expr import op
from tests.c_machine_ir import CompiledC
from tests.c_runner import PLAIN, compile_c, load_c, needs_gcc
from tests.codegen.llvm import test_memory as memory
from tests.codegen.llvm import test_operators as operators
from tests.fuzz.emitted_vectors import trial
from tests.guard_pages import SIDES, guarded
from tests.machine_ir import RUNNABLE

pytestmark = needs_gcc
NARROW = RUNNABLE[1]


@pytest.fixture(autouse=True)
def through_c(monkeypatch):
    for module in memory, operators:
        monkeypatch.setattr(module, "Compiled", CompiledC)


def cc(tmp_path, source, *flags):
    """The original loops are taken out, so that only the new ones can give the answer."""
    (tmp_path / "in.c").write_text(source)
    assert main(["cc", str(tmp_path / "in.c"), "-o", str(tmp_path / "out.c")]) == 0
    text = (tmp_path / "out.c").read_text()
    assert "if (!is_optimised)" in text
    return load_c(text.replace("if (!is_optimised)", "if (0)"), flags or ("-O1",))


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


@pytest.mark.parametrize(("dtype", "lanes", "target"), [("float32", 20, "host"), ("uint16", 3, NARROW)])
def test_operators_and_casts(dtype, lanes, target):
    operators.test_operators_agree_with_numpy(DType.of(dtype), lanes, target)
    operators.test_casts(DType.of(dtype), lanes, target)


def test_unsigned_division_by_the_greatest_value():
    x, y = np.array([5, 2**64 - 1], np.uint64), np.full(2, 2**64 - 1, np.uint64)
    formulas = [lambda x, y, name=name: op(name, x, y) for name in ("truncdiv", "truncmod")]
    quotient, rest = operators.tabulate(DType.UINT64, formulas, x, y, 2, "host")
    assert (quotient.tolist(), rest.tolist()) == ([0, 1], [5, 0])


@pytest.mark.parametrize(
    ("step", "dtype", "lanes", "target"), [(4, "float64", 3, "host"), (-3, "uint8", 16, NARROW)]
)
def test_strided_accesses_stay_in_their_arrays(step, dtype, lanes, target, monkeypatch):
    """At -O2 gcc folded the first one's masked store into an instruction that faults."""
    monkeypatch.setattr("tests.c_machine_ir.FLAGS", ["-O2"])
    memory.test_strided_loads_and_stores(step, dtype, lanes, target)


@pytest.mark.parametrize(("step", "fields", "dtype"), [(6, (0, 1, 2), "float64"), (3, (0, 1, 2), "uint8")])
def test_fields_of_records(step, fields, dtype):
    """gcc 12 miscompiles a shuffle that the first one needs."""
    memory.test_fields_of_records(step, fields, dtype, 8, "host", is_masked=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_random_kernels_give_the_bits_of_the_jit(seed):
    trial(Random(seed))


def waves(x, y):
    for i in range(len(x)):
        y[i] = 7.0 if np.isnan(x[i]) else np.exp(x[i]) + np.sin(100 * x[i])


@pytest.mark.parametrize("version", [[], [PLAIN]])
def test_fast_math_does_not_reach_our_functions(version):
    x, y = np.append(np.linspace(-9, 9, 66), np.nan), np.zeros(67)
    # As -ffast-math, but for its start-up code, which would flush this process's subnormals.
    flags = "-O2 -ffinite-math-only -fassociative-math -fno-signed-zeros -fno-trapping-math"
    compile_c(po.auto(po.kernel(waves).program(x, y)), flags=(*flags.split(), *version))(x, y)
    np.testing.assert_allclose(y, np.where(np.isnan(x), 7, np.exp(x) + np.sin(100 * x)), rtol=1e-12)


def test_a_search_reads_no_further_page(tmp_path):
    source = """long length(const char *s) {
        long n = 0;
    #pragma scop
        while (s[n]) n++;
    #pragma endscop
        return n;
    }"""
    length = cc(tmp_path, source).length
    for side in SIDES:
        for size in 0, 1, 33, 100, 5000:
            assert length(address(guarded(np.append(np.ones(size, np.uint8), np.uint8(0)), side))) == size


STOPPING = {  # each gives the place of the zero that ends `a`
    "first": "r = -1; for (int i = 0; i < n; i++) if (r < 0 && !a[i]) r = i;",
    "pair": "int s = 0; for (int i = 0; i < n; i++) if (!s && !a[i]) { s = 1; r = a[i] + i; }",
    "any": "_Bool f = 0; for (int i = 0; i < n; i++) f = f || !a[i]; r = f * m;",
    "all": "_Bool f = 1; for (int i = 0; i < n; i++) if (f) f = a[i]; r = !f * m;",
    "stores": "for (int i = 0; i < n; i++) { if (!a[i]) break; o[i] += a[i]; } r = o[m] + m;",
    "unused": "for (r = 0; r < n; r++) { if (!a[r]) break; if (o[r] && null[r]) break; }",
}


def test_loops_that_stop_read_no_further_page(tmp_path):
    head = (
        "int {}(int n, int m, const int *a, const int *null, int *restrict o) {{ int r = 0;\n#pragma scop\n"
    )
    source = "".join(
        f"{head.format(name)}{body}\n#pragma endscop\nreturn r; }}\n" for name, body in STOPPING.items()
    )
    library = cc(tmp_path, source)
    for size in 0, 1, 33, 1500:
        a = guarded(np.append(np.ones(size, np.int32), np.int32(0)))
        for name in STOPPING:
            o, unmapped = (np.arange(9000) > size).astype(np.int32), a.ctypes.data + a.nbytes
            assert (
                getattr(library, name)(9000, size, address(a), ctypes.c_void_p(unmapped), address(o)) == size
            )


def test_rows_are_prefetched_only_for_subscripts_that_exist(tmp_path):
    source = """void bags(int n, const int *start, const int *at, float T[][128], float (*restrict o)[128]) {
    #pragma scop
        for (int b = 0; b < n; b++)
            for (int k = start[b]; k < start[b + 1]; k++)
                for (int j = 0; j < 128; j++) o[b][j] += T[at[k]][j];
    #pragma endscop
    }"""
    start, at = np.array([0, 7, 40], np.int32), guarded(np.zeros(40, np.int32))
    table, sums = np.ones((1, 128), np.float32), np.zeros((2, 128), np.float32)
    cc(tmp_path, source).bags(2, *map(address, (start, at, table, sums)))
    assert sums[:, 127].tolist() == [7, 33]


def test_a_load_that_data_guards_stays_masked(tmp_path):
    source = """int both(int n, const int *a, const int *b) {
        int count = 0;
    #pragma scop
        for (int i = 0; i < n; i++) count += a[i] && b[i];
    #pragma endscop
        return count;
    }"""
    both, a = cc(tmp_path, source).both, (np.arange(100) < 5).astype(np.int32)
    for side in SIDES:
        b = guarded(np.array([1, 0, 1, 1, 0], np.int32), side)
        assert both(100, address(a), address(b)) == 3


def test_the_users_names_and_macros_are_left_alone(tmp_path):
    source = """#define a 3
    #define m(x) x
    static int po_max = 1, po_f64x8 = 2, po_f64x4, po_f64x2, po_prelude;
    void scale(int n, double *x) {
    #pragma scop
        for (int i = 0; i < n; i++) x[i] *= a + po_max + po_f64x8;
    #pragma endscop
    }"""
    x = np.arange(37.0)
    cc(tmp_path, source).scale(37, address(x))
    np.testing.assert_array_equal(x, 6 * np.arange(37.0))


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="no compiler for AArch64")
def test_neon_compiles():
    x = np.zeros(9)
    text = po.auto(po.kernel(waves).program(x, x.copy()), target=po.Target.named("neon")).emit("c")
    command = ["aarch64-linux-gnu-gcc", "-O1", "-Wall", "-Werror", "-S", "-x", "c", "-", "-o", "-"]
    assert ".2d" in subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
