import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.llvm import emit_llvm
from polyopt.codegen.llvm.polls import POLL_SYMBOL
from polyopt.codegen.lower import machine_ir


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


def test_a_register_tile_holds_no_poll():
    """A call in its loop would make LLVM keep the accumulators in memory."""

    def layer(X, W, Y):
        for f in range(8):
            for x in range(16):
                for c in range(len(X)):
                    for u in range(W.shape[2]):
                        Y[f, x] += X[c, x + u] * W[f, c, u]

    program = po.kernel(layer).program(np.ones((3, 18)), np.ones((8, 3, 3)), np.ones((8, 16)))
    schedule = (
        po.Schedule(program)
        .reorder("c", "u", "f", "x")
        .unroll("f")
        .split("x", 8)
        .unroll("x_outer")
        .vectorize("x_inner", 8)
    )
    function = machine_ir(schedule.lowered({})[1], schedule.target)
    text = emit_llvm(function, schedule.target, is_interruptible=True).text
    assert f"call preserve_mostcc i32 @{POLL_SYMBOL}" in text
    assert "\nstrip" not in text  # the label of a loop that polls after each strip of its iterations
