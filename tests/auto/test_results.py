"""Whatever the optimiser chooses gives the source's answer, and can be replayed."""

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.driver import Options, optimise
from tests.auto.kernels import KERNELS
from tests.auto.small_tiles import SMALL_TILES


def results(function, arguments):
    copies = [a.copy(order="K") if isinstance(a, np.ndarray) else a for a in arguments]
    returned = function(*copies)
    return copies if returned is None else [*copies, returned]


def assert_close(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        dtype = np.asarray(theirs).dtype
        if dtype.kind == "f":
            np.testing.assert_allclose(
                ours, theirs, rtol=2000 * np.finfo(dtype).eps, atol=100 * np.finfo(dtype).eps
            )
        else:
            # A fused multiply-add may tip a pixel over a rounding boundary.
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=int(dtype == np.uint8 and theirs.max() > 1))


@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize("name", KERNELS)
def test_small_tiles_give_plain_pythons_answer(name):
    function, make = KERNELS[name]
    program = po.kernel(function).program(*make(5))
    schedule = optimise(program, Options(choices=SMALL_TILES))
    compiled = po.compile(schedule)
    for scale in 1, 2, 19:
        arguments = make(scale)
        assert_close(results(compiled, arguments), results(function, arguments))
    assert str(po.Schedule(program).apply(schedule.script)) == str(schedule)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    "name",
    [
        "back_substitution",
        "edit_distance",
        "elimination",
        "fortran_product",
        "jacobi_on_slices",
        "interval_costs",
        "kernel_sums",
        "shortest_paths",
        "solve_downwards",
        "two_layers",
    ],
)
def test_strict_fp_keeps_every_bit_across_real_tiles_and_threads(name):
    function, make = KERNELS[name]
    arguments = make(521)
    program = po.kernel(function).program(*arguments)
    expected = results(po.compile(po.Schedule(program, strict_fp=True)), arguments)
    got = results(po.compile(po.auto(program, strict_fp=True), threads=3), arguments)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
