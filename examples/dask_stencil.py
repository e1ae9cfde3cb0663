"""A kernel over a Dask array. Each block gets a halo from its neighbours, and the kernel never knows.

python examples/dask_stencil.py
"""

import dask.array as da
import numpy as np

import polyopt as po


@po.kernel(threads=1)  # Dask runs the blocks side by side
def smooth(A):
    m, n = A.shape
    B = A.copy()
    for i in range(1, m - 1):
        for j in range(1, n - 1):
            B[i, j] = 0.2 * (A[i, j] + A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
    return B


def smoothed(image):
    """A kernel pickles with its source, and is compiled for the processor of the worker that gets it."""
    return da.map_overlap(smooth, image, depth=1, boundary="none", meta=np.empty((0, 0), image.dtype))


def main():
    image = np.random.default_rng(0).random((301, 257))
    result = smoothed(da.from_array(image, chunks=100)).compute()
    np.testing.assert_allclose(result, smooth.py_func(image))
    print("The blocks together match the plain loops on the whole array.")


if __name__ == "__main__":
    main()
