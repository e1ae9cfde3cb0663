"""Two independent loops, of different lengths, become one. `distribute("i")` separates them again."""

import polyopt as po

m, n = po.sizes("m n")
A, B = (po.placeholder((m,), "float32", name=name) for name in "AB")
D, E = (po.placeholder((n,), "float32", name=name) for name in "DE")
C = po.compute((m,), lambda i: A[i] + B[i], name="C")
F = po.compute((n,), lambda i: D[i] + E[i], name="F")
program = po.program([A, B, D, E], [C, F], name="two_sums")


def schedule():
    return po.Schedule(program).fuse("C.i", "F.i")


def as_a_tuple():
    """Tensors of one shape can share their loop from the start."""
    both = po.compute((m,), lambda i: (A[i] + B[i], A[i] - B[i]), name=("C", "F"))
    return po.Schedule(po.program([A, B], both))


def by_the_optimiser():
    """`auto` fuses loops that share inputs."""
    return po.auto(po.program([A, B], [C, po.compute((m,), lambda i: A[i] - B[i], name="F")]))


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}")
