"""An argmax that yields only the index: the best value so far is a scalar, never an array."""

import polyopt as po

m, n = po.sizes("m n")
A = po.placeholder((m, n), "float32", name="A")
k = po.reduce_axis(n, name="k")
I = po.compute((m,), lambda i: po.argmax(A[i, k], axis=k), name="I")
program = po.program([A], [I], name="argmax")


def schedule():
    return po.Schedule(program).parallel("i").vectorize("k", 16)


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}")
