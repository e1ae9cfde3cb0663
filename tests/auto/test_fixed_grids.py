import numpy as np

import polyopt as po
from tests.beside import assert_same, numbers


def test_a_grid_of_fixed_short_rows_gets_time_tiles():
    def steps(G):
        for t in range(9):
            for y in range(1, 60):
                for x in range(1, 30):
                    G[(t + 1) % 2, y, x, 0] = G[t % 2, y - 1, x, 1] - G[t % 2, y, x + 1, 0]
                    G[(t + 1) % 2, y, x, 1] = G[t % 2, y + 1, x - 1, 0]

    s = po.auto(po.kernel(steps).program(np.zeros((2, 61, 31, 2))), threads=2)
    assert "diamond" in s.loops and "tile" not in s.loops
    assert_same(steps, s, (numbers(2, 61, 31, 2),))
