"""What the optimiser does round loops that data decides, beside plain Python."""

import numpy as np
import pytest

import polyopt as po
from benchmarks.kernels import gallery
from tests.guard_pages import SIDES, guarded


def _agrees(source, *args):
    """Gives the script for the arguments."""
    kernel, theirs = po.kernel(source), [np.copy(each) if np.ndim(each) else each for each in args]
    kernel(*args)
    source(*theirs)
    for ours, expected in zip(args, theirs, strict=True):
        np.testing.assert_allclose(ours, expected)
    return kernel.schedule_for(*args).script


@pytest.mark.parametrize(
    ("source", "sizes", "has", "lacks"),
    [
        (gallery.sparse_times_dense, {"n": 41, "k": 37}, "reorder", "unroll_and_jam"),
        (gallery.triangles, {"n": 41}, "parallel", "vectorize"),
        (gallery.time_window, {"n": 131}, "distribute", "unroll_and_jam"),
        (gallery.sieve, {"n": 1031}, "", "vectorize"),
    ],
)
def test_the_steps_round_a_body(source, sizes, has, lacks):
    script = _agrees(source, *source.benchmarks[0].arguments(**sizes))
    assert has in script and lacks not in script


def test_a_ray_takes_no_lanes():
    def march(walls, reach):
        for i in range(len(reach)):
            x = 0.0
            while not walls[int(x)]:
                x += 1 / (i + 1)
            reach[i] = x

    assert "vectorize" not in _agrees(march, np.arange(40) > 6, np.zeros(37))


def test_a_counter_that_each_lane_starts_for_itself_takes_lanes_only_for_heavy_work():
    def drawdown(prices, days):
        for i in range(len(days)):
            peak, j = prices[i], i
            while j < len(prices) and prices[j] > 0.9 * peak:
                peak = max(peak, prices[j])
                j += 1
            days[i] = j - i

    def dose(rates, days):
        for i in range(len(days)):
            total, j = 0.0, i
            while j < len(rates) and total < 3:
                total += np.exp(-rates[j] * total)
                j += 1
            days[i] = j - i

    data = 1 + np.sin(np.arange(37)) / 9
    assert "vectorize" not in _agrees(drawdown, data, np.zeros(37, int))
    assert "vectorize" in _agrees(dose, data, np.zeros(37, int))


@pytest.mark.parametrize("side", SIDES)
def test_bytes_fill_a_register_up_to_the_end_of_a_row(side):
    def erode(image, out):
        for i in range(len(out)):
            out[i] = True
            for k in range(-2, 3):
                if not image[i + k]:
                    out[i] = False
                    break

    kernel = po.kernel(erode)
    for size in 3, 37, 64, 66, 67, 131:
        for last in True, False:
            image = np.arange(size) % 17 != 3
            image[-1] = last
            ours, theirs = np.zeros((2, size - 2 * last), bool)
            kernel(guarded(image, side), ours)
            erode(image, theirs)
            assert np.array_equal(ours, theirs)
    with pytest.raises(IndexError):
        kernel(np.ones(131, bool), np.zeros(130, bool))
    assert f", {po.Target().lanes(1)})" in kernel.schedule_for(image, ours).script
