"""A quotient by way of a reciprocal has the bits of a division."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.dump import ir_text
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import op
from tests.machine_ir import RUNNABLE, Compiled, argument, assign, each, function


def rows(x, b, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] / b[i]


def assert_exact(x, b):
    out = np.empty_like(x)
    schedule = po.Schedule(po.kernel(rows).program(x, b, out), strict_fp=True).vectorize("j", 8)
    text = ir_text(machine_ir(schedule.lowered()[1], po.Target.named("avx2")))
    assert "def div" in text
    po.compile(schedule)(x, b, out)
    with np.errstate(all="ignore"):
        expected = x / b[:, None]
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(np.signbit(out[out == 0]), np.signbit(expected[out == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quotients_nearest_to_halfway(dtype, count=5000):
    """x / b is that near the odd m / 2^(p + 1) if m b = x 2^(p + 1) + d, for a small d."""
    p, random = np.finfo(dtype).nmant + 1, np.random.default_rng(0)
    divisors = [2**p - 1 - 2 * n for n in range(200)]
    divisors += (random.integers(2 ** (p - 1), 2**p, count) | 1).tolist()
    halfway = ((b, 2**bits, pow(b, -1, 2**bits)) for b in divisors for bits in (p, p + 1))
    x = [
        [(d * inverse % unit | 2**p) * b // unit + (d < 0) for d in range(-7, 8, 2)]
        for b, unit, inverse in halfway
    ]
    assert_exact(np.array(x, dtype).reshape(-1, 16), np.array(divisors, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_range(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    special = np.array([0, np.inf, np.nan, info.smallest_subnormal, info.tiny, info.max, 1, 3], dtype)
    values = np.concatenate(
        [special, -special, random.integers(0, 256, 125 * info.bits, np.uint8).view(dtype)]
    )
    assert_exact(np.tile(values, (len(values), 1)), values)


def scaled(x, b, out):
    for i in range(len(x)):
        out[i] = float(x[i]) / b


def test_python_still_refuses_zero():
    x, out = np.ones(64), np.zeros(64)
    kernel = po.kernel(scaled)
    kernel(x, 3.0, out)
    assert out.tolist() == [1 / 3] * 64
    with pytest.raises(ZeroDivisionError):
        kernel(x, 0.0, out)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("target", ["host", RUNNABLE[-2]])
def test_integers(dtype, target):
    names = "floordiv", "mod", "truncdiv", "truncmod"
    a, b, *outs = (argument(name, dtype) for name in ("a", "b", *names))
    loop = each(8, lambda at: [assign(out.at(at), op(out.name, a.at(at), b.at(at))) for out in outs])
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    values = random.integers(info.min, info.max, 120, dtype) >> random.integers(0, info.bits, 120, dtype)
    values = np.concatenate([values, np.array([info.min, info.min + 1, info.max, 0, 1, 2, 3], dtype)])
    x, y = (each.ravel() for each in np.meshgrid(values, [*values[values != 0], ~values.dtype.type(0)]))
    x, y = np.concatenate([x, x * y, x * y - 1]), np.tile(y, 3)
    results = np.zeros((4, len(x)), dtype)
    Compiled(function([a, b, *outs], loop), target)(len(x), x, y, *results)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, [x // y, x % y, (x - np.fmod(x, y)) // y, np.fmod(x, y)])
