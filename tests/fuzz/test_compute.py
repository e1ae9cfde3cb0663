"""Random compute definitions against NumPy: as written, under `auto`, and under random primitives.

Each generator gives a pair: a part of a definition, and the same thing done with whole NumPy arrays. The data
are small whole numbers, NaN, infinities and the ends of the integer types, so every
order of summation is exact.
"""

import operator
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  # it gives NumPy the name bfloat16
import numpy as np
from hypothesis import given, note
from hypothesis import strategies as st

import polyopt as po
from polyopt.model.dtypes import DType
from tests.frontends.compute.running import printed
from tests.fuzz.effort import effort
from tests.fuzz.extremes import edges

LARGEST_EXACT = 2**23
DTYPES = st.sampled_from(["int8", "uint8", "int32", "int64", "float32", "float64"])
HALVES = st.sampled_from(["float16", "bfloat16"])
SIZES = dict(zip("mnp", po.sizes("m n p"), strict=True))
BINARY = [operator.add, operator.sub, operator.mul, np.maximum, np.minimum]


@dataclass
class Pair:
    """An expression or tensor, and its values. An expression's have an axis for each axis in scope."""

    ours: object
    array: np.ndarray
    shape: str = ""  # a tensor's sizes, by name


class Generator:
    def __init__(self, draw):
        self.draw = draw
        self.extents = {name: draw(st.sampled_from([1, 2, 3, 5, 9, 17])) for name in SIZES}
        self.random = np.random.default_rng(draw(st.integers(0, 99)))
        self.tensors = [self.input(name) for name in "ABC"[: draw(st.integers(1, 3))]]
        self.inputs = list(self.tensors)

    def choose(self, options):
        return self.draw(st.sampled_from(list(options)))

    def shape(self, least=0):
        return self.draw(st.text("mnp", min_size=least, max_size=2))

    def input(self, name):
        shape, dtype = self.shape(1), self.draw(DTYPES | DTYPES | HALVES)
        array = self.random.integers(0 if dtype == "uint8" else -3, 4, [self.extents[s] for s in shape])
        extreme = self.random.choice(
            [np.nan, np.inf, -np.inf] if "float" in dtype else edges(dtype), array.shape
        )
        array = np.where(self.random.random(array.shape) < self.choose([0, 0.2]), extreme, array)
        return Pair(po.placeholder([SIZES[s] for s in shape], dtype, name=name), array.astype(dtype), shape)

    def stage(self, name):
        shape, expected = self.shape(), []

        def body(*axes):
            scope = [
                self.axis(axis, size, depth)
                for depth, (axis, size) in enumerate(zip(axes, shape, strict=True))
            ]
            value = self.expression(scope, 3)
            expected.append(self.spread(value.array, shape))
            return value.ours

        tensor = po.compute([SIZES[s] for s in shape], body, name=name)
        self.tensors.append(Pair(tensor, expected[0], shape))

    def axis(self, variable, size, depth):
        """Inner axes lie to the left, so that outer expressions broadcast."""
        return Pair(variable, np.arange(self.extents[size]).reshape(-1, *[1] * depth), size)

    def spread(self, array, shape):
        return np.broadcast_to(array, [self.extents[size] for size in reversed(shape)]).T

    def expression(self, scope, depth):
        kinds = [self.read, self.binary, self.reduction, self.reduction, self.where, self.cast, self.fold]
        value = self.choose(kinds[: 1 if depth == 0 else 2 if len(scope) > 3 else None])(scope, depth - 1)
        finite, dtype = value.array[np.isfinite(value.array)], DType.of(value.array.dtype)
        # Sums of halves must be exact too, since NumPy rounds them at each step.
        largest = 2**dtype.significand_bits if dtype.is_half else LARGEST_EXACT
        is_exact = not dtype.is_float or np.all(np.abs(finite) < largest // 32)
        return value if is_exact else self.read(scope, 0)

    def read(self, scope, depth):
        tensor = self.choose(self.tensors)
        indices = [self.subscript(scope, size) for size in tensor.shape]
        element = tensor.ours[tuple(index.ours for index in indices)]
        return Pair(element, np.asarray(tensor.array[tuple(index.array for index in indices)]))

    def subscript(self, scope, size):
        n, extent = SIZES[size], self.extents[size]
        fitting = [axis for axis in scope if axis.shape == size]
        if not fitting:
            other = self.choose(scope) if scope else Pair(0, np.asarray(0))
            return Pair(po.minimum(other.ours, n - 1), np.minimum(other.array, extent - 1))
        axis = self.choose(fitting)
        form = self.choose(
            [lambda i, n: i] * 4
            + [
                lambda i, n: n - 1 - i,
                lambda i, n: i // 2,
                lambda i, n: np.maximum(i - 1, 0),
                lambda i, n: i * i % n,
            ]
        )
        return Pair(form(axis.ours, n), form(axis.array, extent))

    def binary(self, scope, depth):
        function, left, right = (
            self.choose(BINARY),
            self.expression(scope, depth),
            self.expression(scope, depth),
        )
        return Pair(function(left.ours, right.ours), np.asarray(function(left.array, right.array)))

    def cast(self, scope, depth):
        value, dtype = self.expression(scope, depth), self.draw(DTYPES)
        dtype = "float32" if np.isnan(value.array).any() else dtype  # no integer stands for NaN
        return Pair(
            po.clip(value.ours, 0, 100).astype(dtype), np.asarray(np.clip(value.array, 0, 100)).astype(dtype)
        )

    def where(self, scope, depth):
        on_data = not scope or self.draw(st.booleans())
        tested = self.read(scope, 0) if on_data else self.choose(scope)
        test = self.choose([lambda x: x > 0, lambda x: x % 2 == 0, lambda x: x < 2])
        then, otherwise = self.expression(scope, depth), self.expression(scope, depth)
        return Pair(
            po.where(test(tested.ours), then.ours, otherwise.ours),
            np.where(test(tested.array), then.array, otherwise.array),
        )

    def items(self, scope, depth):
        size = self.choose(SIZES)
        axis = self.axis(po.reduce_axis(SIZES[size], name=f"k{len(scope)}"), size, len(scope))
        item = self.expression([*scope, axis], depth)
        return axis.ours, item.ours, np.broadcast_arrays(item.array, axis.array)[0]

    def reduction(self, scope, depth):
        kind = self.choose(["sum", "sum", "max", "min", "argmax", "argmin"])
        axis, item, items = self.items(scope, depth)
        return Pair(getattr(po, kind)(item, axis=axis), np.asarray(getattr(np, kind)(items, axis=0)))

    def fold(self, scope, depth):
        axis, item, items = self.items(scope, depth)
        state = np.zeros((), items.dtype)
        for each in items:
            state = np.asarray(each - state)
        return Pair(po.fold(lambda state: item - state, items.dtype.type(0), axis=axis), state)

    def step(self, schedule):
        loop, other = self.choose(schedule.loops), self.choose(schedule.loops)
        factor = self.choose([2, 3, 4, 8])
        return self.choose(
            [
                f'split("{loop}", {factor})',
                f'pad("{loop}", {factor})',
                f'pad("{loop}", {factor})',
                f'vectorize("{loop}", {factor})',
                f'parallel("{loop}")',
                f'reverse("{loop}")',
                f'distribute("{loop}")',
                f'unroll_and_jam("{loop}", 2)',
                f'reorder("{loop}", "{other}")',
                f'fuse("{loop}", "{other}")',
                f'inline("{self.choose(self.tensors).ours.name}")',
            ]
        )


@effort(quick=6, one_in=40)
@given(st.data())
def test_definitions_agree_with_numpy(data):
    generator = Generator(data.draw)
    with np.errstate(all="ignore"):
        for name in "RST"[: data.draw(st.integers(1, 3))]:
            generator.stage(name)
    outputs = generator.tensors[len(generator.inputs) :][-data.draw(st.integers(1, 2)) :]
    program = po.program(
        [*(each.ours for each in generator.inputs), *SIZES.values()], [t.ours for t in outputs]
    )
    args = [*(each.array for each in generator.inputs), *generator.extents.values()]

    stepped = written = po.Schedule(program)
    for _ in range(4 if written.loops else 0):
        if stepped.loops and stepped.is_legal(step := generator.step(stepped)):
            stepped = stepped.apply(step)
    note(f"{written}\n{stepped.script}\n{generator.extents}")
    ways = {"reference": program.reference, "printed": printed(stepped)}
    ways |= {"as written": po.compile(written), "stepped": po.compile(stepped), "auto": po.compile(program)}
    for way, function in ways.items():
        with np.errstate(all="ignore"):
            results = function(*args)
        for result, output in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
            np.testing.assert_array_equal(result, output.array, err_msg=way, strict=True)
