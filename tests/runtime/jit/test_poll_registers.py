import numpy as np
import pytest

import polyopt as po


@po.kernel
def count(totals, step, n):
    for _ in range(n):
        for i in range(16):
            totals[i] += step


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_every_lane_of_a_register_outlives_a_poll(lanes):
    totals = np.zeros(16)
    po.compile(po.Schedule(count.program(totals, 1.0, 1)).vectorize("i", lanes))(totals, 1.0, 3_000_000)
    assert (totals == 3_000_000).all()
