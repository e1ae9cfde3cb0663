"""Vector accesses touch the lanes that are on and nothing else. Guard pages catch any that stray."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.ir import Assign, For, If, Lanes, Prefetch, Register, Shuffle
from polyopt.codegen.llvm import emit_llvm
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Checked, Select, cast, const, op
from polyopt.model.program import Role
from polyopt.runtime.jit.loader import assembly
from polyopt.target import Target
from tests.guard_pages import SIDES, guarded
from tests.machine_ir import RUNNABLE, TARGETS, Compiled, argument, assign, each, function, i, n

SIZES = (1, 7, 16, 17, 48)


def strided(at, step):
    return at * step if step > 0 else (n - 1 - at) * -step


def strided_copies(step, dtype, lanes):
    wide, packed, spread = (argument(name, dtype) for name in ("wide", "packed", "spread"))

    def body(at):
        far = strided(at, step)
        return [assign(packed.at(at), wide.at(far)), assign(spread.at(far), packed.at(at))]

    return function([wide, packed, spread], each(lanes, body))


@pytest.mark.parametrize("step", [1, -1, 2, -2, 3, 4, 6, -7, 8, 9])
@pytest.mark.parametrize(
    ("dtype", "lanes", "target"),
    [("uint8", 16, "host"), ("float32", 8, "host"), ("float64", 3, "host"), ("int16", 2, RUNNABLE[1])]
    + [("float32", 16, target) for target in RUNNABLE[1:]],
)
def test_strided_loads_and_stores(step, dtype, lanes, target):
    kernel = Compiled(strided_copies(step, dtype, lanes), target)
    for side in SIDES:
        for size in SIZES:
            wide = guarded(np.arange(1, abs(step) * (size - 1) + 2).astype(dtype), side)
            packed, spread = guarded(np.zeros(size, dtype), side), guarded(np.zeros_like(wide), side)
            kernel(size, wide, packed, spread)
            np.testing.assert_array_equal(packed, wide[::step])
            np.testing.assert_array_equal(spread[::step], wide[::step])
            spread[::step] = 0
            assert not spread.any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("step", [-1, 2, 9])
def test_strided_accesses_compile_for_every_machine(step, target):
    target = Target.named(target)
    text = assembly(emit_llvm(strided_copies(step, "float32", target.lanes(4)), target).text, target)
    assert {16: "xmm" if target.has("sse2") else ".4s", 32: "ymm", 64: "zmm"}[target.vector_bytes] in text


@pytest.mark.parametrize("taps", [(0, 1, 2, 3), (0, 2), (0, 3, 5)])
@pytest.mark.parametrize("step", [4, -4])
def test_neighbouring_strided_loads(taps, step):
    x, y = argument("x", "uint8"), argument("y", "uint8")

    def body(at):
        return [assign(y.at(at), y.at(at) + x.at(strided(at, step) + tap)) for tap in taps]

    kernel = Compiled(function([x, y], each(8, body)))
    for side in SIDES:
        for size in SIZES:
            source = guarded(np.arange(4 * (size - 1) + taps[-1] + 1).astype(np.uint8), side)
            total = np.zeros(size, np.uint8)
            kernel(size, source, total)
            np.testing.assert_array_equal(total, sum(source[tap::4][:size] for tap in taps)[:: step // 4])


@pytest.mark.parametrize("target", RUNNABLE)
def test_strides_known_only_at_the_call_and_unaligned_data(target):
    matrix, y = argument("matrix", rank=2, unit_axis=None), argument("y")
    kernel = Compiled(
        function([matrix, y], each(4, lambda at: [assign(y.at(at), matrix.at(at, at))])), target
    )
    source = guarded(np.arange(49.0).reshape(7, 7))[::-1]
    diagonal = guarded(np.zeros(57, np.uint8), "before")[1:].view(np.float64)
    kernel(7, source, diagonal)
    np.testing.assert_array_equal(diagonal, source.diagonal())


@pytest.mark.parametrize("lanes", [1, 8])
def test_subscripts_from_data(lanes):
    index, x, y = argument("index", "int64"), argument("x", "float32"), argument("y", "float32")

    def body(at):
        return [assign(y.at(n - 1 - at), x.at(Checked(index.at(at), n, True, "x")))]

    kernel = Compiled(function([index, x, y], each(lanes, body)))
    values, result = guarded(np.arange(11, dtype=np.float32)), guarded(np.zeros(11, np.float32))
    chosen = guarded(np.array([3, -1, 0, 10, -11, 5, 5, 2, 9, -4, 1]))
    assert kernel(11, chosen, values, result) is None
    np.testing.assert_array_equal(result[::-1], values[chosen])
    chosen[9:] = -12, 2**62
    fault, subscript, extent = kernel(11, chosen, values, result)
    assert (fault.kind, fault.array, subscript, extent) == ("subscript", "x", -12, 11)


def test_the_last_lane_wins_a_scatter():
    x, y = argument("x"), argument("y")
    result = guarded(np.zeros(4))
    Compiled(function([x, y], each(4, lambda at: [assign(y.at(at // 2), x.at(at))])))(
        7, np.arange(7.0), result
    )
    assert result.tolist() == [1, 3, 5, 6]


@pytest.mark.parametrize("lanes", [1, 4])
def test_the_side_that_is_not_chosen_is_not_read(lanes):
    x, y = argument("x"), argument("y")

    def body(at):
        never = Select(op("lt", x.at(at), const(0, x.dtype)), x.at(n), x.at(at))
        return [assign(y.at(at), Select(op("gt", at, ZERO), x.at(at - 1), never))]

    kernel = Compiled(function([x, y], each(lanes, body)))
    for side in SIDES:
        result = np.zeros(6)
        kernel(6, guarded(np.arange(1.0, 7), side), result)
        assert result.tolist() == [1, 1, 2, 3, 4, 5]


def test_a_select_of_elements_that_are_read_anyway_has_no_mask():
    x, y = argument("x"), argument("y")
    at = i + Lanes(4)
    larger = Select(op("gt", x.at(at), y.at(at)), x.at(at), y.at(at))
    update = If(op("gt", x.at(at), y.at(at)), (assign(x.at(at), y.at(at)),))
    loop = For("i", ZERO, n, 4, (assign(y.at(at), larger), update))
    target = Target.named("avx2")
    assert "maskmov" not in assembly(emit_llvm(function([x, y], loop), target).text, target)


@pytest.mark.parametrize("target", RUNNABLE)
def test_both_sides_of_a_vector_if(target):
    x, y, fill = argument("x", "int32"), argument("y", "int32"), argument("fill", "int32", 0, Role.SCALAR)
    count = Register("count", DType.INT32, 4)

    def body(at):
        then = assign(x.at(at), fill.at()), assign(count, count + 1)
        return [If(op("gt", x.at(at), const(0, x.dtype)), then, (assign(y.at(at), fill.at()),))]

    total = sum((Shuffle((count,), (lane,)) for lane in range(1, 4)), Shuffle((count,), (0,)))
    start = assign(count, const(0, DType.INT32))
    kernel = Compiled(function([x, y, fill], start, each(4, body), assign(y.at(n), total)), target)
    first, second = guarded(np.array([1, -1, 2, 0, 3, 4, -2], np.int32)), np.zeros(8, np.int32)
    kernel(7, first, second, 9)
    assert (first.tolist(), second.tolist()) == ([9, -1, 9, 0, 9, 9, -2], [0, 9, 0, 9, 0, 0, 9, 4])


@pytest.mark.parametrize("bound", [-(2**63), -300, -1, 0, 5, 127, 128, 2**31 + 3, 2**63 - 1])
def test_ramps_compare_and_convert_like_int64(bound):
    below, real = argument("below", "bool"), argument("real", "float32")
    limit = argument("limit", "int64", 0, Role.SCALAR)
    ramp = Lanes(32) * 3 - 40
    body = assign(below.at(Lanes(32)), op("lt", ramp, limit.at()))
    kernel = Compiled(
        function([below, real, limit], body, assign(real.at(Lanes(8)), cast(n + Lanes(8), real.dtype)))
    )
    flags, numbers = np.zeros(32, bool), np.zeros(8, np.float32)
    kernel(bound, flags, numbers, bound)
    np.testing.assert_array_equal(flags, np.arange(32) * 3 - 40 < bound)
    np.testing.assert_array_equal(numbers, (bound + np.arange(8)).astype(np.float32))


def test_an_assignment_reads_everything_before_it_writes():
    x = argument("x", "int64")
    first, chosen = x.at(ZERO), x.at(Checked(x.at(ZERO), n, False, "x"))
    values = np.array([2, 7, 8])
    Compiled(function([x], Assign((first, chosen), (chosen, first))))(3, values)
    assert values.tolist() == [8, 7, 2]


def test_arguments_that_may_overlap_are_read_afresh():
    x, y = argument("x"), argument("y")
    loop = For("i", ZERO, n, 1, (assign(y.at(i), y.at(i) + x.at(ZERO)),))
    values = np.ones(4)
    Compiled(function([x, y], loop, may_overlap=True))(4, values, values)
    assert values.tolist() == [2, 3, 3, 3]


def test_a_prefetch_may_lie_outside_its_array():
    x = argument("x")
    kernel = Compiled(function([x], Prefetch(x.at(n + 8))))
    assert "llvm.prefetch" in kernel.module.text
    assert kernel(1, guarded(np.zeros(1))) is None


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("step", "fields", "dtype", "lanes", "target"),
    [
        (3, (0, 1, 2), "uint8", 128, "host"),
        (4, (0, 1, 3), "int16", 16, "host"),
        (-5, (0, 2), "float32", 16, "host"),
        (9, range(9), "float64", 8, "host"),
        (12, range(12), "int32", 16, "host"),
        *((step, range(abs(step)), "float32", 8, target) for step in (-3, 4) for target in RUNNABLE[1:3]),
    ],
)
def test_fields_of_records(step, fields, dtype, lanes, target, is_masked):
    x, y, on = argument("x", dtype), argument("y", dtype), argument("on", "bool")

    def body(at):
        targets, values = (tuple(each.at(strided(at, step) + field) for field in fields) for each in (y, x))
        turn = Assign(targets, (*values[1:], values[0]))
        return [If(on.at(at), (turn,)) if is_masked else turn]

    kernel = Compiled(function([x, y, on], each(lanes, body)), target)
    for side in SIDES:
        for size in 1, lanes, 2 * lanes + 3:
            source = guarded(np.arange(1, abs(step) * (size - 1) + fields[-1] + 2).astype(dtype), side)
            result, expected = guarded(np.zeros_like(source), side), np.zeros_like(source)
            chosen = np.arange(size) % 3 != 1 if is_masked else np.ones(size, bool)
            kernel(size, source, result, chosen)
            places = np.add.outer(abs(step) * np.flatnonzero(chosen[:: np.sign(step)]), fields)
            expected[places] = np.roll(source[places], -1, axis=1)
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("dtype", "step"), [("uint8", 2), ("uint8", 4), ("int16", 2)])
def test_narrow_elements_go_from_one_stride_to_another(dtype, step):
    """LLVM never finished compiling this."""

    def differences(x, y, out):
        for at in range(1, len(x) - 1, step):
            out[at] = x[at + 1] - y[at]

    x, y = np.arange(1500).astype(dtype) // 2 + 3, np.arange(1500).astype(dtype) % 3
    out, expected = np.ones((2, 1500), dtype)
    differences(x, y, expected)
    po.kernel(differences)(x, y, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("step", [4, 5, 6])
def test_a_truncated_store_of_one_lane(step):
    """LLVM would store the element at its former width."""
    a, b, y = argument("a", "int32"), argument("b", "int32"), argument("y", "uint8")
    at = (i + Lanes(4)) * step
    store = assign(y.at(at), cast(a.at(at) - b.at(at), y.dtype))
    result, ones = np.zeros(8 * step, np.uint8), np.ones(8 * step, np.int32)
    Compiled(function([a, b, y], For("i", ZERO, n, 4, (store,))))(8, -ones, ones, result)
    assert result.tolist() == [254, *[0] * (step - 1)] * 8
