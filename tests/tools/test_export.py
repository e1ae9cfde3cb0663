import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.codegen.c.faults import Status
from polyopt.tools.export import export
from tests.c_runner import STRICT_FLAGS, needs_gcc


@po.kernel
def gemv(alpha, A, x, y):
    m, n = A.shape
    for i in range(m):
        for j in range(n):
            y[i] += alpha * A[i, j] * x[j]


@po.kernel
def pick(values, new, halve):
    total = 0.0
    for i in range(len(new)):
        total += np.exp(values[new[i]]) + values[i]
    return total / 2 if halve else total


def schedules():
    vector, matrix = np.zeros(2), np.zeros((2, 2), order="F")
    rows = po.Schedule(gemv.program(np.float32(1), matrix, vector, vector)).parallel("i").vectorize("j")
    return rows, po.Schedule(pick.program(vector, np.zeros(2, np.int32), True)).parallel("i")


MAIN = r"""
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "gemv.h"
#include "pick.h"

enum { M = 601, N = 403 };
static double A[M][N], x[N], y[M];

int main(void) {
    int32_t chosen[3] = {0, -1, 1};
    double values[3] = {0, 1, 2}, total = 0;
    int status = -1;
    for (int i = 0; i < M; i++)
        for (int j = 0; j < N; j++) A[i][j] = i + 2 * j, x[j] = 1;
    printf("%d ", gemv(0.5f, &A[0][0], x, y, M, N, N, M));
    printf("%.1f %.1f\n", y[0], y[M - 1]);
    fflush(stdout);
    if (fork() == 0) _exit(gemv(0.5f, &A[0][0], x, y, M, N, N, M) || y[0] != N * (N - 1));
    wait(&status);
    printf("%d\n", status);
    printf("%d\n", gemv(1, &A[0][0], x, y, M, N, N - 1, M) == POLYOPT_BAD_SIZES);
    printf("%d\n", gemv(1, &A[0][0], x, y, -1, N, N, M) == POLYOPT_BAD_SIZES);
    printf("%d\n", gemv(1, &A[0][0], x, &A[1][0], M, N, N, M) == POLYOPT_BAD_POINTERS);
    printf("%d\n", gemv(1, &A[0][0], NULL, y, M, N, N, M) == POLYOPT_BAD_POINTERS);
    printf("%d\n", gemv(1, NULL, NULL, NULL, 0, 0, 0, 0));
    printf("%d ", pick(values, chosen, true, &total, 3, 3));
    printf("%.6f\n", total);
    chosen[2] = 3;
    printf("%d\n", pick(values, chosen, true, &total, 3, 3) == POLYOPT_BAD_SUBSCRIPT);
    return 0;
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for exported in map(export, schedules()):
        (folder / f"{exported.name}.o").write_bytes(exported.object_code)
        (folder / f"{exported.name}.h").write_text(exported.header, encoding="utf-8")
    return folder


@needs_gcc
def test_two_kernels_link_into_one_c_program(built):
    (built / "main.c").write_text(MAIN)
    subprocess.run(
        ["gcc", *STRICT_FLAGS, "main.c", "gemv.o", "pick.o", "-lm", "-lpthread"], cwd=built, check=True
    )
    for environment in {}, {"POLYOPT_NUM_THREADS": "3"}:
        run = subprocess.run([built / "a.out"], env=environment, capture_output=True, text=True, timeout=120)
        total = pick.py_func(np.arange(3.0), [0, -1, 1], True)
        rows = f"0 {403 * 402 / 2} {403 * (402 + 600) / 2}"
        assert run.stdout.splitlines() == [rows, "0", "1", "1", "1", "1", "0", f"0 {total:.6f}", "1"]


@pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")
def test_a_cpp_shared_library_can_use_a_kernel(built):
    (built / "user.cpp").write_text(
        '#include "pick.h"\nint f(double *t) { return pick(0, 0, false, t, 0, 0); }'
    )
    command = ["g++", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,--no-undefined", "user.cpp", "pick.o"]
    assert subprocess.run([*command, "-lm", "-lpthread", "-o", "user.so"], cwd=built).returncode == 0


def test_the_header_gives_types_and_shapes(built):
    header = " ".join((built / "gemv.h").read_text().split())
    assert (
        "int gemv(float alpha, const double *A, const double *x, double *y, int64_t m, int64_t n," in header
    )
    assert "A[m][n]" in header


def test_another_machine():
    program = schedules()[0].program
    code = export(po.Schedule(program, target=po.Target.named("neon")).parallel("i")).object_code
    assert b"pthread_create" in code
    assert code[18] == 183 or not code.startswith(b"\x7fELF")  # AArch64, in the ELF header


@pytest.mark.parametrize("name", ["exp", "two words", "getenv", "class"])
def test_a_name_that_c_cannot_take_is_refused(name):
    with pytest.raises(po.Error, match="choose another with --name"):
        export(schedules()[0], name)


SCALE = """
void scale(int n, int m, float *a) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < m; j++)
            a[i * m + j] *= i;
}
"""


@needs_gcc
def test_the_build_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.c").write_text(SCALE)
    for _ in range(2):
        assert main(["build", "scale.c", "-o", "rows.o", "--name", "scale_rows", "--threads", "2"]) == 0
    assert "wrote rows.o and rows.h" in capsys.readouterr().err
    assert "int scale_rows(" in (tmp_path / "rows.h").read_text()
    subprocess.run(["gcc", "-shared", "rows.o", "-lm", "-lpthread", "-o", "rows.so"], check=True)
    values = np.ones((3, 5), np.float32)
    scale_rows = ctypes.CDLL(tmp_path / "rows.so").scale_rows
    scale_rows.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64]
    assert scale_rows(3, 5, values.ctypes.data, 2) == Status.BAD_SIZES
    assert scale_rows(3, 5, values.ctypes.data, 3) == 0
    assert values.tolist() == [[row] * 5 for row in range(3)]


def test_the_users_own_header_is_not_overwritten(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.c").write_text(SCALE)
    (tmp_path / "scale.h").write_text("void scale(int, int, float *);")
    assert main(["build", "scale.c", "-o", "scale.o"]) == 2
    assert "scale.h would be overwritten" in capsys.readouterr().err
    assert not (tmp_path / "scale.o").exists()


@po.kernel
def above(x, level):
    assert level >= 0
    found = []
    for i in range(len(x)):
        if x[i] > level:
            found.append(i)
    return found


@needs_gcc
def test_a_list_is_handed_to_the_caller_and_an_assert_has_a_status(tmp_path):
    x = np.arange(100.0) % 7
    exported = export(po.auto(above.program(x, 0.5)))
    assert "int64_t **found_data, int64_t found_shape[1]" in " ".join(exported.header.split())
    (tmp_path / "above.o").write_bytes(exported.object_code)
    subprocess.run(
        ["gcc", "-shared", "above.o", "-lm", "-lpthread", "-o", "above.so"], cwd=tmp_path, check=True
    )
    function = ctypes.CDLL(tmp_path / "above.so").above
    data, length = ctypes.POINTER(ctypes.c_int64)(), ctypes.c_int64()

    def call(level):
        results = ctypes.byref(data), ctypes.byref(length)
        return function(ctypes.c_void_p(x.ctypes.data), ctypes.c_double(level), *results, ctypes.c_int64(100))

    assert call(-1) == Status.RAISED
    assert call(4.5) == 0 and data[: length.value] == above.py_func(x, 4.5)
    ctypes.CDLL(None).free(data)
