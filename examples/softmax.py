"""A stable softmax over the last two axes, in one nest, with one slice of scratch for each thread."""

import polyopt as po

batch, heads, rows, columns = po.sizes("batch heads rows columns")
X = po.placeholder((batch, heads, rows, columns), "float32", name="X")
program = po.program([X], [po.ops.softmax(X, axis=(2, 3), name="P")], name="softmax")


def schedule():
    threaded = po.Schedule(program).parallel("i", "j")
    return threaded.vectorize("P_max.l", 32).vectorize("P_sum.l").vectorize("P.l")


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}")
