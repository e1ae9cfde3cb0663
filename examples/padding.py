"""Padding that stays: a product with 49 rows runs to 64, so that its 16 x 16 tiles map to an intrinsic."""

import polyopt as po

A = po.placeholder((49, 576), "float32", name="A")
B = po.placeholder((64, 576), "float32", name="B")
C = po.ops.einsum("ik,jk->ij", po.ops.pad(A, ((0, 15), (0, 0))), B, name="C")
program = po.program([A, B], [po.ops.pad(C, ((0, -15), (0, 0)), name="cropped")], name="product")


def tensorized(schedule):
    a, b = (po.placeholder((16, 576), "float32", name=name) for name in "ab")
    tile = po.intrinsic(po.program([a, b], [po.ops.einsum("ik,jk->ij", a, b)], name="tile16x16"))
    return schedule.tile({"C.i": 16, "C.j": 16}).tensorize("i_inner", tile)


def schedule():
    return tensorized(po.Schedule(program))


def in_one_step():
    """The definition has no padding, and the schedule adds it."""
    plain = po.program([A, B], [po.ops.einsum("ik,jk->ij", A, B, name="C")], name="product")
    return tensorized(po.Schedule(plain).pad("i", 16))


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}\n# With s.pad\n{in_one_step()}")
