"""Which lanes image code ends in. The fuzzers compare the results."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.codegen.passes.loop_ranges import depends_on_data
from polyopt.model.expr import Op, walk
from tests.frontends.python.agreement import defined
from tests.guard_pages import guarded

AVX512 = po.Target.named("avx512")
PICTURE = np.random.default_rng(0).integers(0, 256, (40, 200, 4), np.uint8)


def lowered(function, *arguments):
    program = po.kernel(function).schedule_for(*arguments).program
    return machine_ir(po.auto(program, target=AVX512).lowered()[1], AVX512).body


def arithmetic(block):
    """The bits of the vector operations outside subscripts."""
    values = (value for node in ir.nodes(block) if isinstance(node, ir.Assign) for value in node.values)
    found = (node for node in walk(*values) if isinstance(node, Op) and node.lanes > 1)
    return {node.args[0].dtype.bits for node in found if depends_on_data(node)}


def test_weights_and_branches_stay_in_sixteen_bits():
    def f(picture, out):
        for y in range(out.shape[0]):
            for x in range(out.shape[1]):
                s = (77 * int(picture[y, x, 0]) + 179 * int(picture[y, x, 1]) + 127) // 200
                if s > 255:
                    s = 255
                out[y, x] = s

    assert arithmetic(lowered(f, PICTURE, PICTURE[..., 0].copy())) == {16}


def test_a_temporary_is_stored_narrow():
    def f(a, out):
        sums = np.empty(len(a) - 1, np.int64)
        for i in range(len(sums)):
            sums[i] = int(a[i]) + int(a[i + 1])
        for i in range(len(sums)):
            out[i] = (sums[i] + 3 * sums[len(sums) - 1 - i]) >> 3

    body = lowered(f, PICTURE.ravel(), PICTURE.ravel().copy())
    assert [node.array.dtype.bits for node in ir.nodes(body) if isinstance(node, ir.Allocate)] == [16]
    assert arithmetic(body) == {16}


def test_a_resize_picks_from_windows():
    def f(picture, out):
        for y in range(out.shape[0]):
            for x in range(out.shape[1]):
                u = x * picture.shape[1] / out.shape[1]
                for c in range(out.shape[2]):
                    out[y, x, c] = picture[y, int(u), c]

    body = lowered(f, PICTURE, np.zeros((40, 150, 4), np.uint8))
    assert sum(isinstance(node, ir.Window) for node in walk(*ir.expressions(body))) >= 4


def test_the_last_channel_is_broadcast_by_optimised_code():
    def f(front):
        return front[..., :3] * front[..., 3:].astype(np.uint16) // 255

    kernel = po.kernel(f)
    for front in PICTURE, np.dstack([PICTURE, PICTURE[..., :2]]):
        np.testing.assert_array_equal(kernel(front), f(front))
    assert kernel.program(PICTURE).arrays["front"].shape[2].value == 4


@pytest.mark.parametrize(("dtype", "entries"), [(np.uint8, 200), (np.uint8, 1000), (np.float32, 200)])
def test_a_table_may_be_shorter_than_its_indices_can_reach(dtype, entries):
    most = 255 if entries < 256 else 1023
    kernel = po.kernel(defined(f"def f(table, picture):\n    return table[np.minimum(picture, {most})]"))
    table = guarded((np.arange(entries) * 7).astype(dtype))
    picture = (np.arange(30_000) % entries).astype(np.uint16)
    np.testing.assert_array_equal(kernel(table, picture), table[picture])
    picture[12_345] = entries
    with pytest.raises(IndexError, match=f"{entries}.*{entries}"):
        kernel(table, picture)
