"""Steps of shift registers that are taken at once, beside plain Python."""

import random

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.codegen.passes.bit_recurrences import collapse_bit_recurrences
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Select, cast, const, op, walk
from tests.machine_ir import Compiled, argument, assign, function, i, n, temporary


def reflected(data, crc):
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ (0xEDB88320 & -(crc & 1))
    return crc


def forwards(data, crc):
    crc &= 0xFFFF
    for byte in data:
        crc ^= int(byte) << 8
        for _ in range(8):
            crc = ((crc << 1) ^ 0x1021 if crc & 0x8000 else crc << 1) & 0xFFFF
    return crc


def scrambled(data, state):
    state &= 0x7FFF
    for at in range(len(data)):
        for k in range(8):
            bit = ((int(data[at]) >> k) ^ (state >> 13) ^ (state >> 14)) % 2
            state = (state * 2 + bit) & 0x7FFF
    return state


@pytest.mark.parametrize("source", [reflected, forwards, scrambled])
def test_a_byte_at_a_time(source):
    data = np.random.default_rng(0).integers(0, 256, 300, np.uint8)
    schedule = po.auto(po.kernel(source).program(data, 1))
    body = machine_ir(schedule.lowered()[1], schedule.target).body
    assert any(isinstance(node, ir.Table) for node in walk(*ir.expressions(body)))
    kernel = po.compile(schedule)
    for start in 0, 0xFFFFFFFF, -(2**63), -12345:
        assert kernel(data, start) == source(data, start)


def with_polynomial(data, crc, polynomial):
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = crc >> 1 if crc & 1 == 0 else (crc >> 1) ^ polynomial
    return crc


def bit_by_bit(data, state, taps):
    state &= 0xFFFFFF
    for at in range(len(data)):
        for k in range(8):
            feedback = ((int(data[at]) >> k) ^ (state >> 23)) & 1
            state = (((state & 0x7FFFFF) << 1) ^ (taps & -feedback)) & 0xFFFFFF
    return state


@pytest.mark.parametrize("source", [with_polynomial, bit_by_bit])
def test_each_call_fills_the_table_of_its_polynomial(source):
    data = np.random.default_rng(0).integers(0, 256, 300, np.uint8)
    schedule = po.auto(po.kernel(source).program(data, 1, 1))
    assert "$steps0" in ir.arrays_in(machine_ir(schedule.lowered()[1], schedule.target).body)
    kernel = po.compile(schedule)
    for polynomial in 0, 0xA001, 0x82F63B78, -0x3693A86A2878F0BE, -1:
        for start, count in (0, 0), (0xFFFFFFFF, 1), (-(2**63), 300), (-12345, 17):
            assert kernel(data[:count], start, polynomial) == source(data[:count], start, polynomial)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_random_coefficients_keep_their_result(dtype):
    x, y, state = argument("x", "int16"), argument("y", dtype), temporary("state", dtype=dtype)
    draw, kind, filled = random.Random(dtype), DType.of(dtype), 0

    def step():
        taps = op("xor", cast(n, kind), const(draw.getrandbits(7), kind))
        mixed = op("xor", state.at(), draw.choice([cast(x.at(i), kind), const(draw.getrandbits(1), kind)]))
        test = op(draw.choice(["eq", "ne"]), op("and", mixed, const(1, kind)), const(0, kind))
        moved = op("shr", state.at(), const(1, kind))
        fed = op("xor", moved, op("and", taps, -op("and", mixed, const(1, kind))))
        return assign(state.at(), draw.choice([Select(test, op("xor", moved, taps), moved), fed]))

    for _ in range(4):
        loop = ir.For("i", ZERO, n, 1, (*(step() for _ in range(8)), assign(y.at(i), state.at())))
        body = (ir.Allocate(state, (assign(state.at(), const(-99, kind)), loop)),)
        quick = collapse_bit_recurrences(body)
        filled += "$steps0" in ir.arrays_in(quick)
        data, results = np.random.default_rng(0).integers(-999, 999, 91, np.int16), np.zeros((2, 91), dtype)
        for version, result in zip((body, quick), results, strict=True):
            Compiled(function([x, y], *version))(91, data, result)
        np.testing.assert_array_equal(*results)
    assert filled


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_random_steps_keep_their_result(dtype):
    x, y, state = argument("x", "int16"), argument("y", dtype), temporary("state", dtype=dtype)
    draw, kind, collapsed = random.Random(dtype), DType.of(dtype), 0

    def number(bits=kind.bits):
        return const(draw.getrandbits(bits), kind)

    def value(depth):
        if not depth:
            return draw.choice([state.at(), state.at(), cast(x.at(i), kind)])
        a, b, power = value(depth - 1), value(depth - 1), const(1 << draw.randrange(6), kind)
        bit, test = (
            op("and", b, const(1, kind)),
            op(draw.choice(["eq", "ne"]), op("and", b, power), const(0, kind)),
        )
        return draw.choice(
            [
                op(draw.choice(["and", "or"]), op("invert", a), number()),
                op("xor", op(draw.choice(["shl", "shr"]), a, number(3)), b),
                op("xor", op(draw.choice(["mul", "floordiv", "mod"]), a, power), b),
                op("xor", a, draw.choice([-bit, bit * number()])),
                Select(test, op("xor", state.at(), number()), state.at()),
                op("shl", a, const(1, kind)) + bit,
            ]
        )

    for _ in range(6):
        steps = [assign(state.at(), value(2)) for _ in range(14)]
        body = (ir.Allocate(state, (ir.For("i", ZERO, n, 1, (*steps, assign(y.at(i), state.at()))),)),)
        quick = collapse_bit_recurrences(body)
        collapsed += len(quick[0].body[0].body) == 2
        data, results = (
            np.random.default_rng(0).integers(-(2**15), 2**15, 50, np.int16),
            np.zeros((2, 50), dtype),
        )
        for version, result in zip((body, quick), results, strict=True):
            Compiled(function([x, y], *version))(50, data, result)
        np.testing.assert_array_equal(*results)
    assert collapsed


def fed_by_another(state, other):
    for _ in range(8):
        state[()] = (state[()] >> 1) ^ ((other[()] & 1) * 77)


def test_arguments_that_are_one_scalar():
    ours, theirs = np.array(123456789), np.array(123456789)
    po.kernel(fed_by_another)(ours, ours)
    fed_by_another(theirs, theirs)
    assert ours == theirs
