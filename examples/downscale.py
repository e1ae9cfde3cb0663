"""Reduce in one type and store in another: an area-weighted downscale with no temporary image.

Each output pixel is the mean of the part of the image that it covers, at any ratio. The output's size is
given at the call: `po.compile(schedule())(image, height=240, width=320)`.
"""

import numpy as np

import polyopt as po


def footprint(size, new_size, dtype, name):
    """An axis over the input pixels that an output pixel touches, and tables of them and their shares."""
    taps = (size + new_size - 2) // new_size + 1

    def entry(tap, at):
        pixel = at * size // new_size + tap
        # In units of 1 / new_size of an input pixel, every edge is a whole number.
        overlap = po.minimum((pixel + 1) * new_size, (at + 1) * size) - po.maximum(
            pixel * new_size, at * size
        )
        return po.minimum(pixel, size - 1).astype("int32"), (po.maximum(overlap, 0) / size).astype(dtype)

    tables = po.compute((taps, new_size), entry, name=(name, f"{name}_share"))
    return po.reduce_axis(taps, name=name[0]), *tables


def downscale(storage="uint8", accumulator="float32"):
    rows, columns, height, width = po.sizes("rows columns height width")
    image = po.placeholder((rows, columns), storage, name="image")
    r, row, row_share = footprint(rows, height, accumulator, "row")
    c, column, column_share = footprint(columns, width, accumulator, "column")

    def mean(y, x):
        item = image[row[r, y], column[c, x]] * row_share[r, y] * column_share[c, x]
        total = po.sum(item, axis=(r, c), dtype=accumulator)
        return (po.round(total) if np.issubdtype(storage, np.integer) else total).astype(storage)

    return po.program([image], [po.compute((height, width), mean, name="small")], name="downscale")


program = downscale()


def schedule(program=program):
    return po.Schedule(program).tile({"y": 8, "x": 64}).parallel("y_outer").vectorize("x_inner", 8)


if __name__ == "__main__":
    print(f"# Before\n{po.Schedule(program)}\n# After\n{schedule()}")
