"""Loops, temporaries, parallel loops and calls."""

import ctypes
import re

import numpy as np
import pytest

from polyopt.codegen.ir import THREADS, Allocate, Call, For, If, Lanes, Register, muladd
from polyopt.codegen.llvm import emit_llvm
from polyopt.errors import ScheduleError
from polyopt.model.dtypes import DType
from polyopt.model.expr import ONE, ZERO, Checked, cast, const, op
from polyopt.model.linear import evaluate
from polyopt.model.tree import LoopKind
from polyopt.runtime.jit.loader import assembly
from polyopt.target import Target
from tests.machine_ir import Compiled, argument, assign, each, function, i, j, n, temporary

x, y = argument("x"), argument("y")
REAL = DType.FLOAT64


def parallel(*body, start=ZERO, stop=n, step=1, **options):
    return For("j", start, stop, step, body, LoopKind.PARALLEL, **options)


@pytest.mark.parametrize("kind", [LoopKind.SERIAL, LoopKind.PARALLEL])
@pytest.mark.parametrize("step", [1, 3, -1, -4])
def test_loops_run_over_their_range(kind, step):
    start, stop = (ONE, n) if step > 0 else (n - 1, ZERO)
    kernel = Compiled(function([x], For("j", start, stop, step, (assign(x.at(j), x.at(j) + 1),), kind)))
    for size in 0, 1, 2, 3, 1031:
        counts, expected = np.zeros(size), np.zeros(size)
        kernel(size, counts, threads=3)
        expected[list(range(1, size, step) if step > 0 else range(size - 1, 0, step))] = 1
        np.testing.assert_array_equal(counts, expected)


def workspace_bytes(*body, size=10, threads=3):
    module = emit_llvm(function([x], *body), Target.named("avx2"))
    return evaluate(module.workspace_bytes, {"n": size, THREADS.name: threads})


def test_workspace_counts_what_is_alive_at_once():
    row, small, scalar = temporary("row", n), temporary("small", const(4)), temporary("scalar")
    assert workspace_bytes(Allocate(scalar, ())) == 0
    assert workspace_bytes(Allocate(row, (Allocate(small, ()),))) == 80 + 32
    assert workspace_bytes(Allocate(row, ()), Allocate(small, ())) == 80
    assert workspace_bytes(Allocate(small, (parallel(Allocate(row, ())),))) == 32 + 3 * 80


def test_only_small_temporaries_are_on_the_stack():
    arrays = [temporary(f"t{k}", const(2000)) for k in range(40)] + [temporary("large", const(10**6))]
    body = tuple(assign(array.at(n), x.at(ZERO)) for array in arrays)
    for array in arrays:
        body = (Allocate(array, body),)
    text = emit_llvm(function([x], *body), Target.named("avx2")).text
    assert 0 < sum(map(int, re.findall(r"alloca \[(\d+) x i8\]", text))) <= 64 * 1024


@pytest.mark.parametrize("size", [1, 13, 700])
def test_temporaries_are_apart_and_private_to_threads(size):
    shared, first, second = temporary("shared", n), temporary("first", n), temporary("second", n, const(3))
    total = temporary("total")
    fill = each(4, lambda at: [assign(first.at(at), shared.at(at) * cast(j, REAL))])
    copy = each(4, lambda at: [assign(second.at(at, const(2)), first.at(n - 1 - at))])
    add = each(1, lambda at: [assign(total.at(), total.at() + second.at(at, const(2)) + first.at(at))])
    summed = Allocate(total, (assign(total.at(), const(0, REAL)), add, assign(y.at(j), total.at())))
    rows = parallel(Allocate(first, (fill, Allocate(second, (copy, summed)))))
    kernel = Compiled(
        function([x, y], Allocate(shared, (each(4, lambda at: [assign(shared.at(at), x.at(at))]), rows)))
    )
    values, result = np.arange(float(size)), np.zeros(size)
    kernel(size, values, result, threads=4)
    np.testing.assert_array_equal(result, 2 * values.sum() * np.arange(size))


@pytest.mark.parametrize("size", [2**25, 2**32, 2**63 - 1])
def test_a_workspace_that_cannot_be_had_is_a_fault(size):
    square = temporary("square", n, n)
    kernel = Compiled(function([x], Allocate(square, (assign(square.at(n - 1, n - 1), x.at(ZERO)),))))
    assert kernel(size, np.zeros(1))[0].kind == "memory"
    assert kernel(1000, np.zeros(1)) is None


def test_a_parallel_loop_reads_registers_and_writes_scalars_from_outside():
    ramp, found = Register("ramp", REAL, 4), temporary("found")
    loop = parallel(
        assign(y.at(j * 4 + Lanes(4)), ramp),
        If(op("eq", j, n - 1), (assign(found.at(), cast(j, REAL)),)),
    )
    body = assign(ramp, x.at(Lanes(4))), Allocate(found, (loop, assign(x.at(ZERO), found.at())))
    values, result = np.arange(4.0), np.zeros(200)
    Compiled(function([x, y], *body))(50, values, result, threads=2)
    assert (result.tolist(), values[0]) == ([0, 1, 2, 3] * 50, 49)


def test_a_nested_parallel_loop_is_serial():
    matrix = argument("matrix", rank=2)
    inner = For("i", ZERO, j, 1, (assign(matrix.at(j, i), const(1, REAL)),), LoopKind.PARALLEL)
    kernel, result = Compiled(function([matrix], parallel(inner))), np.zeros((9, 9))
    kernel(9, result, threads=2)
    np.testing.assert_array_equal(result, np.tri(9, k=-1))
    assert kernel.module.text.count("call void @polyopt_parallel") == 1


def test_the_earliest_fault_of_a_parallel_loop_is_reported():
    index, row = argument("index", "int64"), temporary("row", n)
    write = assign(row.at(Checked(index.at(j), n, False, "row")), x.at(j))
    kernel = Compiled(function([index, x], parallel(Allocate(row, (write,)))))
    subscripts = np.arange(5000)
    assert kernel(5000, subscripts, np.zeros(5000), threads=4) is None
    subscripts[1200:] += 5000
    for _ in range(20):
        assert kernel(5000, subscripts, np.zeros(5000), threads=4)[1:] == (6200, 5000)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_long_block_is_cut_into_functions(is_shared):
    index, row, total = argument("index", "int64"), temporary("row", n), temporary("total")
    one = Register("one", REAL)

    def step(k):
        tally = Register("tally" if is_shared else f"tally{k}", REAL)
        fill = parallel(assign(row.at(j), x.at(Checked(index.at(j), n, False, "x")) + one))
        add = each(1, lambda at: [assign(x.at(at), row.at(at)), assign(tally, tally + one)])
        return Allocate(row, (fill, add, assign(total.at(), total.at() + tally)))

    steps = assign(total.at(), const(0, REAL)), *map(step, range(40)), assign(y.at(ZERO), total.at())
    kernel = Compiled(function([index, x, y], assign(one, const(1, REAL)), Allocate(total, steps)))
    assert (kernel.module.text.count("define internal void") > 40) != is_shared
    values, result = np.zeros(5), np.zeros(1)
    assert kernel(5, np.arange(5), values, result, threads=2) is None
    assert (values.tolist(), result[0]) == ([40] * 5, 5 * (sum(range(41)) if is_shared else 40))
    assert kernel(5, np.arange(5) + 1, values, result, threads=2)[1:] == (5, 5)


SWAP = """
define void @swap(ptr %first, i64 %down) {
  %second = getelementptr double, ptr %first, i64 %down
  %a = load double, ptr %first
  %b = load double, ptr %second
  store double %b, ptr %first
  store double %a, ptr %second
  ret void
}
"""


def swapping(llvm):
    matrix = argument("matrix", rank=2)
    call = Call("swap", ((matrix.at(ZERO, i), matrix.at(ONE, i)),), llvm=llvm)
    return function([matrix], For("i", ZERO, n, 1, (call,)))


def test_a_users_llvm_body_gets_a_pointer_and_strides():
    values = np.arange(6.0).reshape(2, 3)
    Compiled(swapping(SWAP))(3, values)
    assert values.tolist() == [[3, 4, 5], [0, 1, 2]]


@pytest.mark.parametrize(
    ("llvm", "message"),
    [
        (SWAP.replace("load", "lode"), "the LLVM body of swap is not valid"),
        (SWAP.replace("i64 %down\n", "i64 %down\n  %c = fneg double %a\n"), "does not dominate"),
        (SWAP.replace("@swap", "@other"), r"must define void @swap\(ptr, i64\).*it defines other"),
        (SWAP.replace("i64 %down)", "i64 %down, i64 %more)"), r"it is void \(ptr, i64, i64\)"),
        (None, "calls swap, which is not in this process"),
    ],
)
def test_a_bad_intrinsic_is_refused(llvm, message):
    with pytest.raises(ScheduleError, match=message):
        Compiled(swapping(llvm))


def test_two_bodies_cannot_share_a_symbol():
    one, other = swapping(SWAP), swapping(SWAP.replace("double %b,", "double 0.0,"))
    with pytest.raises(ScheduleError, match="two different intrinsics have the symbol swap"):
        Compiled(function(one.program.arrays.values(), *one.body, *other.body))


def test_a_function_of_the_process_can_be_called():
    text = argument("text", "uint8")
    buffer = np.zeros(64, np.uint8)
    Compiled(function([text], Call("time", ((text.at(ZERO),),))))(0, buffer)
    assert abs(buffer.view(np.int64)[0] - ctypes.CDLL(None).time(None)) < 600


def test_a_register_tile_fills_avx2_without_spills():
    a, b, c = (argument(name, "float32", rank) for name, rank in (("a", 1), ("b", 1), ("c", 2)))
    tile = {(row, half): Register(f"c{row}{half}", c.dtype, 8) for row in range(6) for half in (0, 8)}
    places = {register: c.at(const(row), Lanes(8) + half) for (row, half), register in tile.items()}
    updates = tuple(
        assign(register, muladd(a.at(i * 6 + row), b.at(i * 16 + half + Lanes(8)), register))
        for (row, half), register in tile.items()
    )
    loads, stores = [assign(r, at) for r, at in places.items()], [assign(at, r) for r, at in places.items()]
    target = Target.named("avx2")
    module = emit_llvm(function([a, b, c], *loads, For("i", ZERO, n, 1, updates), *stores), target)
    text = assembly(module.text, target)
    assert (text.count("vfmadd231ps"), text.count("vbroadcastss"), text.count("%rsp")) == (12, 6, 0)
