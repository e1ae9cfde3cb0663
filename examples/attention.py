"""Attention as einsum, softmax, einsum. Each query's scores are used as they are made, a row at a time."""

import polyopt as po

queries, keys, depth, width = po.sizes("queries keys depth width")
Q = po.placeholder((queries, depth), "float32", name="Q")
K = po.placeholder((keys, depth), "float32", name="K")
V = po.placeholder((keys, width), "float32", name="V")
S = po.ops.einsum("id,jd->ij", Q, K, name="S")
scaled = po.compute(S.shape, lambda i, j: S[i, j] / po.sqrt(depth), name="scaled")
P = po.ops.softmax(scaled, axis=1, name="P")
program = po.program([Q, K, V], [po.ops.einsum("ij,jv->iv", P, V, name="O")], name="attention")


def schedule():
    rows = po.Schedule(program).fuse("S.i", "scaled.i", "P.i", "O.i").parallel("i").reorder("O.j", "O.v")
    for loop in "S.d", "scaled.j", "P_max.j", "P_sum.j", "P.j", "O_update.v":
        rows = rows.vectorize(loop)
    return rows


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}")
