"""The native entry, the Python path, an exported object and the guards of `cc` accept the same calls."""

import ctypes
import itertools
import subprocess

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import polyopt as po
from polyopt.runtime.call.binder import Call, bind_names
from polyopt.tools.cc.rewrite import rewrite_c
from polyopt.tools.export import export
from tests.c_runner import load_c, needs_gcc

SOURCE = """
void shift(long n, long k, double a[3][8], double b[3][8]) {
    for (int i = 0; i < 3; i++) {
        b[i][0] = a[i][0];
        for (long j = 0; j < n; j++) b[i][j] += a[i][j + k];
    }
}
"""
LIMIT = 2**40


def native_accepts(compiled, *args):
    return compiled.entries[0](*args) is not NotImplemented


def python_accepts(compiled, *args):
    """Whether optimised code would run on the arguments as they are."""
    try:
        call = Call(compiled.contract, bind_names(compiled.contract, args, {}))
    except po.ArgumentError:
        return False
    return call.meets_assumptions() and not call.other_layouts() and not call.copied_arguments()


def c_renderers(folder, script):
    """For the exported object and for `cc`, whether the optimised loops ran."""
    exported = export(po.Schedule(po.from_c(folder / "shift.c")).apply(script), threads=1)
    (folder / "shift.o").write_bytes(exported.object_code)
    subprocess.run(["gcc", "-shared", "shift.o", "-lm", "-o", "shift.so"], cwd=folder, check=True)
    built = ctypes.CDLL(folder / "shift.so")
    text = rewrite_c(folder / "shift.c", lambda each: [po.Schedule(each.program).apply(script)]).text.decode()
    rewritten = load_c("int ran;\n" + text.replace("if (!is_optimised)", "if (!(ran = is_optimised))"))

    def in_c(n, k, a, b):
        return *map(ctypes.c_int64, (n, k)), *(ctypes.c_void_p(each.ctypes.data) for each in (a, b))

    def guards_accept(*args):
        rewritten.shift(*in_c(*args))
        return bool(ctypes.c_int.in_dll(rewritten, "ran").value)

    return lambda *args: built.shift(*in_c(*args), *[ctypes.c_int64(3)] * 2) == 0, guards_accept


@needs_gcc
@pytest.mark.parametrize("fixed", [None, 4])
def test_all_four_agree_on_sizes_and_overlap(tmp_path, fixed):
    script = f"specialize(n={fixed})" if fixed else ""
    (tmp_path / "shift.c").write_text(SOURCE)
    compiled = po.compile(po.Schedule(po.from_c(tmp_path / "shift.c")).apply(script), threads=1)
    export_accepts, guards_accept = c_renderers(tmp_path, script)
    sizes = [*itertools.product([-1, 0, 1, 4, 8, 9], [-1, 0, 4, 5, 7, 8])]
    sizes += [(0, k) for k in (LIMIT, LIMIT + 1, -LIMIT, -LIMIT - 1, -(2**63))]
    memory = np.zeros(200)  # with room for the original loops to leave their rows
    for (n, k), distance in itertools.product(sizes, [-24, -23, 0, 23, 24]):
        args = n, k, *(memory[start : start + 24].reshape(3, 8) for start in (80, 80 + distance))
        in_bounds = n <= 0 or (k >= 0 and n + k <= 8)
        expected = in_bounds and abs(k) <= LIMIT and abs(distance) >= 24 and fixed in (None, n)
        found = native_accepts(compiled, *args), python_accepts(compiled, *args)
        found += export_accepts(*args), guards_accept(*args)
        assert found == (expected,) * 4, (n, k, distance)


def test_both_paths_from_python_agree_on_what_c_cannot_pass():
    n, m = po.sizes("n m")
    x, y = po.placeholder((n, m), name="x"), po.placeholder((n, m), name="y")
    added = po.compile(po.Schedule(po.program([x, y], po.compute((n, m), lambda i, j: x[i, j] + y[i, j]))))

    @po.kernel
    def add(x, y):
        for i in range(3):
            for j in range(4):
                y[i, j] += x[i, j]

    dtype = added.contract.arrays["x"].dtype.numpy
    plain = np.zeros((3, 4), dtype)
    in_place = po.compile(po.Schedule(add.program(plain, plain.copy())))
    read_only = plain.copy()
    read_only.flags.writeable = False
    # Each array, and whether it may be read beside `plain` in a sum of equal shapes, and written.
    cases = {
        "plain": (plain.copy(), True, True),
        "the same": (plain, True, False),
        "longer": (np.zeros((3, 5), dtype), False, True),
        "shorter": (np.zeros((2, 4), dtype), False, False),
        "padded rows": (np.zeros((3, 9), dtype)[:, :4], True, True),
        "reversed rows": (plain.copy()[::-1], True, True),
        "repeated rows": (as_strided(plain.copy(), strides=(0, dtype.itemsize)), True, False),
        "strided": (np.zeros((3, 8), dtype)[:, ::2], False, False),
        "column-major": (np.zeros((3, 4), dtype, order="F"), False, False),
        "misaligned": (np.zeros(plain.nbytes + 1, np.uint8)[1:].view(dtype).reshape(3, 4), False, False),
        "byte-swapped": (np.zeros((3, 4), dtype.newbyteorder()), False, False),
        "read-only": (read_only, True, False),
    }
    for name, (array, *expectations) in cases.items():
        for compiled, expected in zip((added, in_place), expectations, strict=True):
            found = native_accepts(compiled, plain, array), python_accepts(compiled, plain, array)
            assert found == (expected, expected), (name, compiled)
