"""`narrow_product` by hand, and the built-in instructions on operands that are not packed."""

import numpy as np
import pytest

import polyopt as po
from polyopt.schedule.tensorize.dot_instructions import every_dot
from tests.auto.test_integer_products import numbers
from tests.c_runner import compile_many, needs_gcc


def product(A, B, zeros, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] -= (np.int64(A[i, k]) - zeros[i]) * (np.int64(B[k, j]) + 3)


def triangle(A, B, zeros, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(i):
                C[i, j] += np.int32(A[i, k]) * B[k, j]


def overwriting(A, B, zeros, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += np.int32(A[i, k]) * B[k, j]
        B[0, 0] = A[i, 0]


def arguments(dtype=np.int64, left=np.int8):
    return numbers(left, 5, 11), numbers(np.int8, 11, 7), numbers(np.int8, 5), np.ones((5, 7), dtype)


@pytest.mark.parametrize(
    "script",
    [
        'split("k", 4).narrow_product("k_inner", ["uint8", "uint8"], ["i", None])',
        'split("k", 4).reorder("k_outer", "j", "k_inner").narrow_product("j", ["int8", "uint8"])',
        'split("k", 8).reorder("k_outer", "k_inner", "i", "j").narrow_product("k_inner", ["int16", "int8"])',
    ],
)
def test_offsets_are_made_good(script):
    ours, theirs = arguments(), arguments()
    po.kernel(product, schedule=script)(*ours)
    product(*theirs)
    np.testing.assert_array_equal(ours[-1], theirs[-1])


@pytest.mark.parametrize(
    ("function", "given", "step", "message"),
    [
        (product, arguments(), '"j", ["int8", "int8"]', "may not fit int32"),
        (product, arguments(left=np.int16), '"j", ["int8", "int8"]', "first factor may have more values"),
        (product, arguments(), '"j", ["int8"]', "list of two"),
        (product, arguments(), '"j", ["int8", "int8"], ["k", "i"]', "is not round"),
        (product, arguments(np.float64), '"j", ["int8", "int8"]', "not a plain sum"),
        (triangle, arguments(np.int32), '"j", ["uint8", "int8"], [None, None]', "sum different terms"),
        (overwriting, arguments(np.int32), '"j", ["uint8", "int8"], [None, None]', "changes a factor"),
        (overwriting, arguments(np.int32), '"i", ["uint8", "int8"]', "several statements"),
    ],
)
def test_refusals(function, given, step, message):
    with pytest.raises(po.Error, match=message):
        po.Schedule(po.kernel(function).program(*given)).apply(f"narrow_product({step})")


DOTS = [dot for dot in every_dot().values() if dot.instruction.runs_on(po.Target())]


def tensorized(dot):
    return po.Schedule(dot.program).apply(f'tensorize("j", "{dot.name}")')


def assert_is_its_meaning(dot, function, gap):
    shapes = [[extent.value for extent in dot.program.arrays[name].shape] for name in "ab"]
    a = numbers(dot.dtypes[0].numpy, *shapes[0])
    b = numbers(dot.dtypes[1].numpy, gap * shapes[1][0], *shapes[1][1:])[::gap]
    c = np.arange(dot.lanes, dtype=np.int32)
    expected = c + (a.astype(np.int32) * b).reshape(dot.lanes, -1).sum(1, dtype=np.int32)
    function(a, b, c)
    np.testing.assert_array_equal(c, expected, dot.name)


@pytest.mark.parametrize("dot", DOTS[::7], ids=lambda dot: dot.name)
def test_an_instruction_is_its_meaning_at_any_strides(dot):
    for gap in 1, 2:
        assert_is_its_meaning(dot, po.compile(tensorized(dot)), gap)


@needs_gcc
def test_c_has_the_instructions_too():
    dots = DOTS[1::20]
    for dot, function in zip(
        dots, compile_many(list(map(tensorized, dots)), flags=["-march=native"]), strict=True
    ):
        assert_is_its_meaning(dot, function, 1)
