import numpy as np
import pytest
from scipy import special

import polyopt as po
from tests.frontends.compute.running import checker, data

m, n = po.sizes("m n")


def like(array, name="X"):
    shape = po.sizes(" ".join(f"{name}{axis}" for axis in range(array.ndim)))
    return po.placeholder(tuple(shape), array.dtype, name=name)


@pytest.mark.parametrize("axis", [-1, 0, (2, 3), (3, 1), None])
def test_softmax_is_stable(axis):
    x = data((2, 3, 4, 5)) * 10 + 1000
    x[0, 0, 0, 0] = -np.inf
    X = like(x)
    checker(po.program([X], po.ops.softmax(X, axis)))(special.softmax(x, axis), x)


def test_softmax_has_documented_stages_in_one_nest():
    X = po.placeholder((m, n), "uint8")
    schedule = po.Schedule(po.program([X], po.ops.softmax(X, name="P")))
    assert schedule.loops == ("i", "P_max_update.j", "P_exp.j", "P.j")
    x = data((3, 7), "uint8")
    checker(schedule)(special.softmax(x.astype(np.float32), 1), x)


def test_pad_and_crop():
    X = po.placeholder((m, n), "int16")
    program = po.program([X], po.ops.pad(X, ((2, -m % 4), (-1, 3)), value=-7))
    for rows in 0, 4, 5:
        x = data((rows, 3), "int16")
        checker(program)(np.pad(x[:, 1:], ((2, -rows % 4), (0, 3)), constant_values=-7), x)


def test_cropping_more_than_there_is():
    X = po.placeholder((n,))
    with pytest.raises(po.ArgumentError, match="axis 0 of X_pad would have a negative extent"):
        po.compile(po.Schedule(po.program([X], po.ops.pad(X, ((-2, -2),)))))(data(3))


def test_padding_and_its_readers_are_pinned():
    X = po.placeholder((n,))
    padded = po.ops.pad(X, ((1, 1),))
    reader = po.compute((n + 2,), lambda i: padded[i] * 2, name="reader")
    last = po.compute((n,), lambda i: reader[i], name="last")
    assert [statement.pinned for statement in po.program([X], last).statements] == [True, True, False]


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("ik,kj->ij", [(3, 4), (4, 5)]),
        ("kj,ik", [(4, 5), (3, 4)]),
        ("ii->", [(4, 4)]),
        ("ij->ji", [(2, 3)]),
        ("i,j,j->i", [(2,), (3,), (3,)]),
        ("...ik,...k->...i", [(2, 3, 4, 5), (3, 5)]),
    ],
)
def test_einsum(spec, shapes):
    arrays = [
        data(shape, dtype, seed=1) for shape, dtype in zip(shapes, ("int8", "int16", "int8"), strict=False)
    ]
    inputs = [like(array, "XYZ"[position]) for position, array in enumerate(arrays)]
    checker(po.program(inputs, po.ops.einsum(spec, *inputs)))(np.einsum(spec, *arrays), *arrays)


def test_einsums_loops_are_its_letters_and_its_extents_must_agree():
    X, Y = like(data((2, 3))), like(data((4, 5)), "Y")
    schedule = po.Schedule(po.program([X, Y], po.ops.einsum("qd,dv->vq", X, Y)))
    assert schedule.loops == ("v", "q", "d")
    with pytest.raises(po.ArgumentError, match="axis 0 of Y differs in extent from the first axis marked d"):
        po.compile(schedule)(data((2, 3)), data((4, 5)))
