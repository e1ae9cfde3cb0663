"""The CPU time of a call on tiny arrays, and of a process's first call: `python -m benchmarks.calls`."""

import os
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np

import polyopt as po


@po.kernel
def gemm(alpha, A, B, C):
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += alpha * A[i, k] * B[k, j]


def main():
    A, C = np.ones((2, 2)), np.ones((2, 2))
    if sys.argv[1:] == ["first"]:
        start = time.process_time()
        gemm(0.0, A, A, C)
        print(f"{(time.process_time() - start) * 1e3:.0f} ms")
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POLYOPT_CACHE_DIR"] = folder
        for label in "first call, nothing cached", "first call, from the disk cache":
            print(f"{label:34}", end="", flush=True)
            subprocess.run([sys.executable, __file__, "first"], check=True)
        names = {"gemm": gemm, "A": A, "C": C, "view": memoryview(C)}
        for label, call, number in [
            ("positional arguments", "gemm(0.0, A, A, C)", 20_000),
            ("with a keyword", "gemm(0.0, A, A, C=C)", 20_000),
            ("a foreign array", "gemm(0.0, A, A, view)", 200),
            ("overlapping arrays", "gemm(0.0, C, C, C)", 200),
        ]:
            times = timeit.repeat(call, timer=time.process_time, repeat=9, number=number, globals=names)
            print(f"{label:34}{min(times) / number * 1e6:.2f} µs")


if __name__ == "__main__":
    main()
