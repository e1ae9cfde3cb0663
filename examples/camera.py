"""From a sensor's mosaic to an RGB picture, in NumPy statements with no schedule.

Plain NumPy makes a whole picture for each operation. The kernel keeps a few rows of each stage.
"""

import timeit

import numpy as np

import polyopt as po


def without_hot_pixels(raw):
    """No pixel is brighter than all its neighbours of the same colour."""
    p = np.pad(raw, 2, mode="reflect")
    brightest = np.maximum(np.maximum(p[:-4, 2:-2], p[4:, 2:-2]), np.maximum(p[2:-2, :-4], p[2:-2, 4:]))
    return np.minimum(raw, brightest)


def demosaiced(raw):
    """Bilinear, for rows of red and green between rows of green and blue."""
    p = np.pad(raw, 1, mode="reflect").astype(np.int32)
    centre, level, upright = p[1:-1, 1:-1], p[1:-1, :-2] + p[1:-1, 2:], p[:-2, 1:-1] + p[2:, 1:-1]
    corners = p[:-2, :-2] + p[:-2, 2:] + p[2:, :-2] + p[2:, 2:]
    row, column = np.arange(raw.shape[0])[:, None] % 2, np.arange(raw.shape[1]) % 2
    is_green = row != column
    green = np.where(is_green, centre, (level + upright) >> 2)
    own, other = np.where(is_green, level >> 1, centre), np.where(is_green, upright >> 1, corners >> 2)
    return np.where(row == 0, own, other), green, np.where(row == 0, other, own)


def sharpened(plane):
    p = np.pad(plane, 1, mode="edge").astype(np.int32)
    rows = p[:-2] + 2 * p[1:-1] + p[2:]
    blurred = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:] + 8) >> 4
    return np.clip(2 * p[1:-1, 1:-1] - blurred, 0, 255)


@po.kernel
def develop(raw, matrix, curve, picture):
    """`matrix` mixes the colours in 256ths, and `curve` gives a byte for each level."""
    red, green, blue = demosaiced(without_hot_pixels(raw))
    for c in (0, 1, 2):
        mixed = (matrix[c, 0] * red + matrix[c, 1] * green + matrix[c, 2] * blue) >> 8
        picture[:, :, c] = sharpened(curve[np.clip(mixed, 0, len(curve) - 1)])


def main(height=1080, width=1920):
    raw = np.random.default_rng(0).integers(0, 1024, (height, width), np.uint16)
    matrix = np.array([[420, -130, -34], [-60, 380, -64], [-10, -140, 406]], np.int32)
    curve = (255 * np.linspace(0, 1, 1024) ** 0.45).astype(np.uint8)
    picture, expected = np.zeros((2, height, width, 3), np.uint8)
    theirs = timeit.timeit(lambda: develop.py_func(raw, matrix, curve, expected), number=1)
    ours = min(timeit.repeat(lambda: develop(raw, matrix, curve, picture), number=1, repeat=5))
    np.testing.assert_array_equal(picture, expected)
    scratch = develop.workspace_bytes(raw, matrix, curve, picture)
    print(f"The picture matches NumPy's: {1000 * ours:.1f} ms, against {1000 * theirs:.1f} ms.")
    print(f"It took {scratch // 1000} kB of scratch, for {raw.nbytes // 1000} kB of input.")


if __name__ == "__main__":
    main()
