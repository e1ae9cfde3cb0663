"""Products of narrow integers reach the dot-product instructions in every plain spelling, and stay exact."""

import numpy as np
import pytest

import polyopt as po
from polyopt.runtime.jit.machines import can_run
from tests.c_runner import compile_c, needs_gcc
from tests.emulator import emulated, needs_emulator

VNNI = po.Target.named("avx512_vnni")
NEON_DOT = po.Target(**vars(po.Target.named("neon_dot")) | {"triple": "aarch64-unknown-linux-gnu"})


def numbers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


def instructions(schedule):
    return sorted(schedule.intrinsics)


def widened(A, B):
    return A.astype(np.int32) @ B.astype(np.int32)


def typed(A, B):
    return np.matmul(A, B, dtype=np.int32)


def summed(A, B):
    return np.einsum("ik,jk->ij", A, B, dtype=np.int32)


def python_integers(A, B, zero, C):
    for i in range(A.shape[0]):
        for j in range(B.shape[0]):
            s = 0
            for k in range(A.shape[1]):
                s += (int(A[i, k]) - zero) * int(B[j, k])
            C[i, j] = s


def test_the_script_replays_and_the_tile_stays_in_registers():
    program = po.kernel(typed).program(numbers(np.int8, 9, 9), numbers(np.int8, 9, 9))
    schedule = po.auto(program, target=VNNI)
    assert instructions(schedule) == ["vpdpbusd_16_u8_i8_broadcast"]
    assert {"narrow_product", "pad", "tensorize"} <= {step.name for step in schedule.steps}
    assert po.Schedule(program, target=VNNI).apply(schedule.script).script == schedule.script
    lines = schedule.emit("asm").splitlines()
    places = [n for n, line in enumerate(lines) if line.split()[:1] == ["vpdpbusd"]]
    assert len(places) == 24 and not any("(%rsp)" in line for line in lines[places[0] : places[-1]])
    with pytest.raises(po.ScheduleError, match="needs avx512vnni, which the target lacks"):
        po.Schedule(program, target=po.Target.named("avx2")).apply(schedule.script)


def test_definitions_and_c_reach_an_instruction(tmp_path):
    m, n, p = po.sizes("m n p")
    X, Y = po.placeholder((m, p), np.uint8, name="X"), po.placeholder((p, n), np.int8, name="Y")
    wide = po.compute((m, p), lambda i, k: X[i, k].astype(np.int32) - 128, name="wide")
    defined = po.program([X, Y], [po.ops.einsum("ik,kj->ij", wide, Y, name="Z", dtype=np.int32)])
    (tmp_path / "f.c").write_text("""
        void f(int n, int p, short A[n][p], short x[p], int y[n]) {
            for (int i = 0; i < n; i++) {
                int s = 0;
                for (int k = 0; k < p; k++) s += A[i][k] * x[k];
                y[i] = s;
            }
        }""")
    assert instructions(po.auto(defined, target=VNNI)) == ["vpdpbusd_16_u8_i8_broadcast"]
    assert instructions(po.auto(po.from_c(tmp_path / "f.c", "f"), target=VNNI)) == ["vpdpwssd_16_i16_i16"]


def test_a_sum_of_python_integers_outgrows_int32():
    A, B = np.full((7, 70_001), 255, np.uint8), np.full((18, 70_001), -128, np.int8)
    C, kernel = np.zeros((7, 18), np.int64), po.kernel(python_integers)
    kernel(A, B, -3, C)
    assert (C == 258 * -128 * 70_001).all()
    assert instructions(kernel.schedule_for(A, B, -3, C)) or not can_run(po.Target.named("sse2"))
    kernel(A[:, :9], B[:, :9], 2**40, C)  # no zero point is so large, so this runs as written
    assert (C == (255 - 2**40) * -128 * 9).all()


@needs_emulator
@pytest.mark.parametrize(
    ("function", "dtypes", "shapes", "expected"),
    [
        (summed, (np.uint8, np.int8), [(13, 67), (19, 67)], "sdot_4_i8_i8_broadcast"),
        (widened, (np.uint8, np.uint8), [(9, 101), (101,)], "udot_4_u8_u8"),
    ],
)
def test_neon_agrees(function, dtypes, shapes, expected):
    A, B = (numbers(dtype, *shape) for dtype, shape in zip(dtypes, shapes, strict=True))
    schedule = po.auto(po.kernel(function).program(A, B), target=NEON_DOT)
    assert instructions(schedule) == [expected]
    np.testing.assert_array_equal(emulated(schedule)(A, B), function(A, B))


@needs_gcc
def test_the_printed_loops_and_c_mean_the_same():
    A, B = numbers(np.int8, 7, 11), numbers(np.int8, 11, 5)
    schedule = po.auto(po.kernel(widened).program(A, B), target=VNNI)
    printed = {}
    exec(str(schedule), printed)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(printed["widened"](A, B), widened(A, B))
    np.testing.assert_array_equal(compile_c(schedule)(A, B), widened(A, B))


def test_numpy_refuses_an_unsafe_dtype():
    with pytest.raises(po.SourceError, match="does not convert float64 to int32"):
        po.kernel(typed)(np.ones((2, 2)), np.ones((2, 2)))
