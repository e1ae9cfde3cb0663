import numpy as np
import pytest

from polyopt.codegen.ir import Assign, For, If, Lanes, Register
from polyopt.codegen.passes import argmax_indices
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Select, const, op
from tests.machine_ir import Compiled, argument, assign, function, i, n

x, out = argument("x", "float32"), argument("out", "int64")
best, where = Register("best", x.dtype, 4), Register("where", INDEX, 4)
item, position = x.at(i + Lanes(4)), (i + Lanes(4)) * 3 - 2**40
better = op("gt", item, best)
UPDATES = {
    "if": If(better, (Assign((best, where), (item, position)),)),
    "select": Assign((best, where), (Select(better, item, best), Select(better, position, where))),
    "mirrored": Assign((best, where), (op("max", best, item), Select(op("le", item, best), where, position))),
}


def search(*body):
    start = Assign((best, where), (const(0.5, x.dtype), const(-7)))
    return start, For("i", ZERO, n, 4, body), assign(out.at(Lanes(4)), where)


@pytest.mark.parametrize("stretch", [10, argmax_indices.STRETCH])
@pytest.mark.parametrize("name", UPDATES)
def test_positions_survive_narrowing(name, stretch, monkeypatch):
    monkeypatch.setattr(argmax_indices, "STRETCH", stretch)
    narrowed = argmax_indices.narrow_argmax_indices(search(UPDATES[name]))
    assert narrowed != search(UPDATES[name])
    kernel = Compiled(function([x, out], *narrowed))
    for rows in 1, 2, 3, 31:
        values, got = np.random.default_rng(rows).random((rows, 4), np.float32), np.zeros(4, np.int64)
        values[:, 1] = 0
        kernel(values.size, values.ravel(), got)
        found = (values.argmax(axis=0) * 4 + np.arange(4)) * 3 - 2**40
        np.testing.assert_array_equal(got, np.where(values.max(axis=0) > 0.5, found, -7))


@pytest.mark.parametrize(
    "other",
    [
        assign(where, i),
        assign(Register("copy", INDEX, 4), where),
        assign(Register("copy", INDEX, 4), Select(better, position, where)),
        If(op("lt", where, ZERO), (assign(best, item),)),
    ],
)
def test_a_position_that_has_another_use_is_left_alone(other):
    block = search(UPDATES["select"], other)
    assert argmax_indices.narrow_argmax_indices(block) == block
