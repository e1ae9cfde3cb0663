"""The passes for a large body over records: uniform tests, merged stores and prefetches."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from tests.beside import assert_same, numbers
from tests.frontends.python.agreement import defined

FIELDS = range(9)


def streaming(wall, extra=()):
    lines = [
        *(f"v{k} = F[y - {k % 2}, x, {k}]" for k in FIELDS),
        f"if {wall}:",
        *(f"    G[y, x, {k}] = v{8 - k}" for k in FIELDS),
        "else:",
        *(f"    G[y, x, {k}] = v{k} + 2 * v{k // 2}" for k in FIELDS),
        *(f"    {line}" for line in extra),
    ]
    head = "def f(F, G):\n    for y in range(1, len(F)):\n        for x in range(F.shape[1]):\n"
    return defined(head + "".join(f"            {line}\n" for line in lines))


@pytest.mark.parametrize(
    "wall, extra, is_masked",
    [
        ("x == 0 or x == 21 or x > 8 * 4 + y", (), False),
        ("v0 > 0", (), False),
        ("v0 > 0", ["G[y, x, 0] += G[y, x, y % 9]"], True),
    ],
)
def test_records_are_stored_without_masks_unless_the_branch_reads_them(wall, extra, is_masked):
    function = streaming(wall, extra)
    calls = [(numbers(m, n, 9), np.zeros((m, n, 9))) for m, n in ((4, 53), (2, 1), (3, 8), (11, 33))]
    target = po.Target.named("avx512")
    s = po.Schedule(po.kernel(function).program(*calls[0]), target=target).group("x").vectorize("x", 8)
    nodes = list(ir.nodes(machine_ir(s.lowered()[1], target).body))
    under_masks = ir.arrays_in(node for node in nodes if ir.is_masked(node))
    assert ("G" in under_masks) == is_masked
    assert any(isinstance(node, ir.Prefetch) for node in nodes)
    assert_same(function, s, *calls)


def test_a_subscript_that_leaves_its_array_inside_a_vector_still_raises():
    function = streaming("v0 > 0", ["v0 = F[y, x * x % 7, 0] + F[y, (x + 1) % len(G[0]) + len(F), 0]"])
    arguments = numbers(9, 40, 9), np.zeros((9, 40, 9))
    s = po.Schedule(po.kernel(function).program(*arguments)).group("x").vectorize("x", 8)
    with pytest.raises(IndexError):
        po.compile(s)(-np.abs(arguments[0]), arguments[1])
