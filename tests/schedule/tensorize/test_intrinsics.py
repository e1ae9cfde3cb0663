import ctypes
import pickle
import shutil
import subprocess

import numpy as np
import pytest

import polyopt as po
from tests.frontends.compute.running import assert_same, checker, data

AVX2 = po.Target.named("avx2")
m, n = po.sizes("m n")


def product(rows, columns, depth, spec="ik,kj->ij", dtype="float32", name="product"):
    extents = {"i": rows, "j": columns, "k": depth}
    A, B = (
        po.placeholder([extents[letter] for letter in term], dtype, name=array)
        for array, term in zip("AB", spec.partition("->")[0].split(","), strict=True)
    )
    return po.program([A, B], po.ops.einsum(spec, A, B, name="C"), name=name)


def loops(function, *args):
    return po.kernel(function).program(*args)


def axpy(alpha, X, Y):
    for i in range(2):
        for j in range(4):
            Y[i, j] += alpha * X[i, j]


# It adds 1000 too, so that a test can tell that it ran.
AXPY = """
define internal void @row(<4 x float> %alpha, ptr %x, i64 %xs, ptr %y, i64 %ys) {
  %xo = insertelement <4 x i64> poison, i64 %xs, i32 0
  %xw = shufflevector <4 x i64> %xo, <4 x i64> poison, <4 x i32> zeroinitializer
  %xi = mul <4 x i64> %xw, <i64 0, i64 1, i64 2, i64 3>
  %xp = getelementptr float, ptr %x, <4 x i64> %xi
  %yo = insertelement <4 x i64> poison, i64 %ys, i32 0
  %yw = shufflevector <4 x i64> %yo, <4 x i64> poison, <4 x i32> zeroinitializer
  %yi = mul <4 x i64> %yw, <i64 0, i64 1, i64 2, i64 3>
  %yp = getelementptr float, ptr %y, <4 x i64> %yi
  %xv = call <4 x float> @llvm.masked.gather(<4 x ptr> %xp, i32 4, <4 x i1> splat (i1 1), <4 x float> poison)
  %yv = call <4 x float> @llvm.masked.gather(<4 x ptr> %yp, i32 4, <4 x i1> splat (i1 1), <4 x float> poison)
  %ax = fmul <4 x float> %alpha, %xv
  %sum = fadd <4 x float> %yv, %ax
  %marked = fadd <4 x float> %sum, splat (float 1000.0)
  call void @llvm.masked.scatter(<4 x float> %marked, <4 x ptr> %yp, i32 4, <4 x i1> splat (i1 1))
  ret void
}
define void @axpy(ptr %alpha, ptr %x, i64 %x0, i64 %x1, ptr %y, i64 %y0, i64 %y1) {
  %a = load float, ptr %alpha
  %one = insertelement <4 x float> poison, float %a, i32 0
  %all = shufflevector <4 x float> %one, <4 x float> poison, <4 x i32> zeroinitializer
  call void @row(<4 x float> %all, ptr %x, i64 %x1, ptr %y, i64 %y1)
  %x.next = getelementptr float, ptr %x, i64 %x0
  %y.next = getelementptr float, ptr %y, i64 %y0
  call void @row(<4 x float> %all, ptr %x.next, i64 %x1, ptr %y.next, i64 %y1)
  ret void
}
"""
AXPY_C = """
void axpy(const float *alpha, const float *x, int64_t x0, int64_t x1, float *y, int64_t y0, int64_t y1) {
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 4; j++)
            y[i * y0 + j * y1] += *alpha * x[i * x0 + j * x1];
}
"""


def axpy_intrinsic(**implementation):
    return po.intrinsic(loops(axpy, np.float32(1), data((2, 4)), data((2, 4))), **implementation)


def test_golden(golden):
    schedule = po.Schedule(product(32, 32, 64), target=AVX2).tile({"i": 16, "j": 16})
    golden("tensorize", str(schedule.tensorize("i_inner", po.intrinsic(product(16, 16, 64, name="mma")))))


@pytest.mark.parametrize("spec", ["ik,kj->ij", "ik,jk->ij"])
@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_register_tile(spec, strict_fp):
    mma = po.intrinsic(product(7, 16, 65, spec, name="mma"))
    schedule = po.Schedule(product(m, n, 65, spec), strict_fp).pad("i", 7).pad("C.j", 16)
    schedule = schedule.tile({"C.i": 7, "C.j": 16}).tensorize("i_inner", mma)
    assert "unrolled" in str(schedule) and "vector" in str(schedule)
    check = checker(schedule)
    for rows, columns in (0, 3), (7, 16), (8, 17):
        a, b = data((rows, 65)), data((65, columns) if "kj" in spec else (columns, 65))
        check(np.einsum(spec, a, b), a, b)


def test_a_script_names_the_intrinsic():
    program, mma = product(8, 8, 8), po.intrinsic(product(4, 4, 8, name="mma"))
    schedule = po.Schedule(program).tile({"i": 4, "j": 4}).tensorize("i_inner", mma)
    assert schedule.script.endswith('.tensorize("i_inner", "mma")')
    assert str(po.Schedule(program).apply(schedule.script, intrinsics={"mma": mma})) == str(schedule)
    assert str(pickle.loads(pickle.dumps(schedule))) == str(schedule)


def batched(scales, X, Y):
    for b in range(len(scales)):
        for i in range(1, Y.shape[0]):
            for j in range(Y.shape[2]):
                Y[i, b, j] += X[i - 1, j] * (scales[b] * 2)


@pytest.mark.parametrize(
    "then",
    ["", '.reorder("j_inner", "i_inner")', '.reverse("i_inner")', '.parallel("b")', '.vectorize("j_outer")'],
)
def test_an_llvm_body_runs_on_blocks_of_larger_arrays(then):
    scales, x, y = data(3), data((5, 7)), data((6, 3, 7))
    script = 'shift("i", -1).pad("i", 2).pad("S0.j", 4).tile({"S0.i": 2, "S0.j": 4})' + then
    schedule = po.Schedule(loops(batched, scales, x, y)).apply(script)
    schedule = schedule.tensorize("j_inner" if "reorder" in then else "i_inner", axpy_intrinsic(llvm=AXPY))
    expected = y.copy()
    batched(scales, x, expected)
    expected[1:] += 1000
    po.compile(schedule)(scales, x, y)
    assert_same(y, expected)


def test_strides_are_those_of_the_call():
    x, y = np.asfortranarray(data((2, 4))), np.zeros((4, 12), np.float32)[::-2, ::3]
    schedule = po.Schedule(loops(axpy, np.float32(3), data((2, 4)), data((2, 4))))
    po.compile(schedule.tensorize("i", axpy_intrinsic(llvm=AXPY)))(np.float32(3), x, y)
    assert_same(y, 3 * x + 1000)


def test_partial_results_of_threads_reach_the_intrinsic():
    def total(X, Y):
        for b in range(len(X)):
            for i in range(2):
                for j in range(4):
                    Y[i, j] += 2 * X[b, i, j]

    x, y = np.ones((8000, 2, 4), np.float32), np.zeros((2, 4), np.float32)
    schedule = po.Schedule(loops(total, x, y)).parallel("b").tensorize("i", axpy_intrinsic(llvm=AXPY))
    po.compile(schedule, threads=2)(x, y)
    assert np.all(y == 8000 * 1002)


@pytest.mark.skipif(shutil.which("gcc") is None, reason="needs gcc")
def test_a_c_body_is_called_from_c_and_the_jit_keeps_the_loops(tmp_path):
    x, y = data((2, 4)), np.zeros((2, 4), np.float32)
    schedule = po.Schedule(loops(axpy, np.float32(3), x, y))
    schedule = schedule.tensorize("i", axpy_intrinsic(c=AXPY_C.replace("axpy", "tile")))
    text = schedule.emit("c")
    assert text.count("tile(") == 3  # its definition, and a call in each version
    (tmp_path / "tile.c").write_text(text)
    subprocess.run(["gcc", "-Wall", "-Werror", "-c", "tile.c"], cwd=tmp_path, check=True)
    po.compile(schedule)(np.float32(3), x, y)
    assert_same(y, 3 * x)


TILE_C = """
#include <stdint.h>
void NAME(const float *a, int64_t a0, int64_t a1, const float *b, int64_t b0, int64_t b1,
          float *c, int64_t c0, int64_t c1) {
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < 16; j++) {
            c[i * c0 + j * c1] = 1000;
            for (int k = 0; k < 24; k++) c[i * c0 + j * c1] += a[i * a0 + k * a1] * b[j * b0 + k * b1];
        }
}
"""


@pytest.mark.skipif(shutil.which("gcc") is None, reason="needs gcc")
@pytest.mark.parametrize("rows", [1, 16])
def test_a_function_of_the_process_fills_tiles_of_a_temporary(rows, tmp_path):
    symbol = f"polyopt_test_tile{rows}"
    (tmp_path / "tile.c").write_text(TILE_C)
    command = ["gcc", "-shared", "-fPIC", f"-DNAME={symbol}", f"-DROWS={rows}", "tile.c", "-o", "tile.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    ctypes.CDLL(str(tmp_path / "tile.so"), ctypes.RTLD_GLOBAL)
    A, B = po.placeholder((m, 24), name="A"), po.placeholder((32, 24), name="B")
    C = po.ops.einsum("ik,jk->ij", A, B, name="C")
    schedule = po.Schedule(po.program([A, B], po.compute((m, 32), lambda i, j: C[i, j] * 2, name="D")))
    schedule = schedule.pad("C.i", rows).tile({"C.i": rows, "C.j": 16})
    tile = po.intrinsic(product(rows, 16, 24, "ik,jk->ij"), symbol=symbol)
    a, b = data((49, 24)), data((32, 24))
    assert_same(po.compile(schedule.tensorize("i_inner", tile))(a, b), (a @ b.T + 1000) * 2)


def refusal(schedule, loop, intrinsic):
    with pytest.raises(po.ScheduleError) as caught:
        schedule.tensorize(loop, intrinsic)
    return str(caught.value)


def test_partial_tiles_are_refused_with_the_pad_that_mends_them():
    tiled = po.Schedule(product(49, 64, 8)).tile({"i": 16, "j": 16})
    mma = po.intrinsic(product(16, 16, 8, name="mma"))
    assert refusal(tiled, "i_inner", mma) == (
        "tensorize: the nest from 'i_inner' inwards does not match mma: some tiles are partial along "
        """'i_inner'; mend that with pad("i", 16) before it is split, or pad("i_inner", 16)"""
    )
    a, b = data((49, 8)), data((8, 64))
    checker(tiled.pad("i_inner", 16).tensorize("i_inner", mma))(a @ b, a, b)


def min_plus():
    A, B, k = po.placeholder((4, 8), name="A"), po.placeholder((8, 4), name="B"), po.reduce_axis(8)
    return po.program([A, B], po.compute((4, 4), lambda i, j: po.sum(A[i, k] + B[k, j], k), name="C"))


@pytest.mark.parametrize(
    ("program", "difference"),
    [
        (
            product(4, 4, 16),
            "C_update runs over i < 4, j < 4, k < 16, but the intrinsic's C_update over i < 4",
        ),
        (product(4, 4, n), "the loop 'k' has no fixed extent"),
        (product(4, 4, 8, dtype="float64"), "C_init has float64 where the intrinsic has float32"),
        (product(4, 4, 8, "ik,jk->ij"), "C_update has B[j, k] where the intrinsic has B[k, j]"),
        (min_plus(), "C_update has A[i, k] + B[k, j] where the intrinsic has A[i, k] * B[k, j]"),
    ],
)
def test_a_difference_is_named(program, difference):
    assert difference in refusal(po.Schedule(program), "i", po.intrinsic(product(4, 4, 8)))


def test_an_intrinsic_that_overwrites_does_not_match_a_nest_that_accumulates():
    tiled = po.Schedule(product(8, 8, 8)).tile({"i": 4, "j": 4, "k": 4})
    message = refusal(tiled, "C_update.i_inner", po.intrinsic(product(4, 4, 4)))
    assert "the nest has the statements C_update, but the intrinsic has C_init, C_update" in message


def test_operands_that_overlap_are_refused():
    def smear(Y):
        for i in range(2):
            for j in range(4):
                Y[i, j + 1] += 2 * Y[i, j]

    message = refusal(po.Schedule(loops(smear, data((2, 5)))), "i", axpy_intrinsic(llvm=AXPY))
    assert "the operands Y and X would overlap in Y" in message


def test_another_order_of_dependent_instances_is_refused():
    def upwards(A):
        for i in range(4):
            A[i + 1] = A[i]

    def downwards(A):
        for i in range(3, -1, -1):
            A[i + 1] = A[i]

    spread = po.intrinsic(loops(upwards, data(5)), symbol="spread")
    assert "in an order that gives another result" in refusal(
        po.Schedule(loops(downwards, data(5))), "i", spread
    )


def test_a_tensorized_nest_is_final():
    schedule = po.Schedule(loops(axpy, np.float32(3), data((2, 4)), data((2, 4))))
    with pytest.raises(po.ScheduleError, match="has been tensorized"):
        schedule.tensorize("i", axpy_intrinsic(llvm=AXPY)).split("j", 2)


def test_bad_intrinsics():
    with pytest.raises(
        po.ScheduleError, match="product cannot be an intrinsic: the loop 'i' has no fixed extent"
    ):
        po.intrinsic(product(m, 4, 4))
    with pytest.raises(po.Error, match="defines no function; name one with symbol="):
        axpy_intrinsic(llvm="; nothing")
    schedule = po.Schedule(loops(axpy, np.float32(3), data((2, 4)), data((2, 4))))
    with pytest.raises(po.ScheduleError, match=r"must define void @f\(ptr, ptr, i64, i64, ptr, i64, i64\)"):
        po.compile(schedule.tensorize("i", axpy_intrinsic(llvm="define void @f() { ret void }")))
