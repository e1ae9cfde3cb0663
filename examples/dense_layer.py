"""A dense layer: the product, the bias and the ReLU run in one nest, with no array between them."""

import polyopt as po

batch, inputs, outputs = po.sizes("batch inputs outputs")
X = po.placeholder((batch, inputs), "float32", name="X")
W = po.placeholder((inputs, outputs), "float32", name="W")
bias = po.placeholder((outputs,), "float32", name="bias")
k = po.reduce_axis(inputs, name="k")
Y = po.compute(
    (batch, outputs), lambda i, j: po.maximum(po.sum(X[i, k] * W[k, j], axis=k) + bias[j], 0), name="Y"
)
program = po.program([X, W, bias], [Y], name="dense")


def schedule():
    """Each 6 x 16 tile of sums is finished while it is still in registers."""
    tiled = po.Schedule(program).tile({"j": 16, "i": 6}).reorder("k", "i_inner", "j_inner")
    for statement in "Y_init", "Y_update", "Y":
        tiled = tiled.vectorize(f"{statement}.j_inner", 16)
    return tiled.unroll("Y_update.i_inner").parallel("j_outer")


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}")
