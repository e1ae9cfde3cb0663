"""Every float16 and bfloat16, and every boundary between two of them, through each back end."""

import numpy as np
import pytest

import polyopt as po
from polyopt.model.dtypes import DType
from tests.beside import printed
from tests.c_runner import compile_c, needs_gcc
from tests.emulator import NEON, emulated, needs_emulator
from tests.machine_ir import RUNNABLE

HALVES = [DType.FLOAT16.numpy, DType.BFLOAT16.numpy]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def convert(h, g, single, double, word, long, unsigned):
    return (
        h.astype(np.float32),
        h.astype(np.float64),
        h.astype(np.int16),
        h.astype(np.uint8),
        h.astype(np.int64),
        h.astype(np.bool_),
        h.astype(np.float16),
        single.astype(h.dtype),
        single.astype(h.dtype).astype(np.float32),
        double.astype(h.dtype),
        word.astype(h.dtype),
        long.astype(h.dtype),
        unsigned.astype(h.dtype),
        h * g - h,
        np.sqrt(h) / g,
        np.where(h < g, -h, np.abs(g)),
    )


def arguments(half):
    rng = np.random.default_rng(0)
    every = np.arange(2**16, dtype=np.uint16).view(half)
    wide = every.astype(np.float64)
    following = np.roll(wide, -1)
    following[np.isinf(following)] = (2 * wide - np.roll(wide, 1))[np.isinf(following)]
    ties = np.concatenate([wide, (wide + following) / 2, [1e300, -1e300, 1e-300, 5e-324, 7e4, 3.4e38]])

    def round_about(values):
        ends = (values.dtype.type(end) for end in (np.inf, -np.inf))
        return np.concatenate([values, *(np.nextafter(values, end) for end in ends)])

    nans = np.array([0x7F800001, 0xFF808000, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)

    def integers(dtype):
        limits = np.iinfo(dtype)
        whole = {int(x) + step for x in np.unique(np.trunc(ties[abs(ties) < 2.0**65])) for step in (-1, 0, 1)}
        return np.array(sorted(n for n in whole if limits.min <= n <= limits.max), dtype)

    singles = np.concatenate([round_about(ties.astype(np.float32)), nans])
    return every, rng.permutation(every), singles, round_about(ties), *map(integers, ("i4", "i8", "u8"))


def assert_same_bits(actual, expected):
    """Any NaN will do for another."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    word = f"u{expected.itemsize}"
    differs = (actual.view(word) != expected.view(word)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not differs.any(), (np.flatnonzero(differs)[:5], actual[differs][:5], expected[differs][:5])


def in_vectors(program, target):
    schedule = po.Schedule(program, target=target)
    for statement in program.statements:
        schedule = schedule.vectorize(f"{statement.name}.{statement.iterators[-1]}")
    return schedule


TARGETS = RUNNABLE[:2]  # on x86, with and without instructions for float16
BACK_ENDS = [
    *(pytest.param(lambda p, t=t: po.compile(in_vectors(p, po.Target.named(t))), id=t) for t in TARGETS),
    pytest.param(lambda p: compile_c(po.Schedule(p), openmp=False), id="c", marks=needs_gcc),
    pytest.param(lambda p: emulated(in_vectors(p, NEON)), id="neon", marks=needs_emulator),
]


@pytest.fixture(scope="module", params=HALVES, ids=str)
def case(request):
    with np.errstate(all="ignore"):
        args = arguments(request.param)
        return po.kernel(convert).program(*args), args, convert(*args)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_conversions_round_as_numpy_does(case, back_end):
    program, args, expected = case
    for pair in zip(back_end(program)(*args), expected, strict=True):
        assert_same_bits(*pair)


def test_printed_python(case):
    program, args, _ = case
    some = [values[:: len(values) // 300] for values in args]
    for pair in zip(printed(po.Schedule(program))(*some), convert(*some), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_a_double_is_rounded_once(half):
    step = DType.of(half).epsilon
    just_above_a_tie = np.full(3, 1 + step / 2 + 2.0**-40)
    rounded = po.kernel(lambda x, like: x.astype(like.dtype))(just_above_a_tie, np.zeros(1, half))
    assert rounded.astype(float).tolist() == [1 + step] * 3
