"""Arguments for each function of samples.c, at any size n."""

from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).with_name("samples.c")
SIZES = (0, 1, 2, 7, 17)
RETURNS = {"compact": "int32", "live_sum": "float64", "declared_inside": "float64"}


def calls(n):
    random = np.random.default_rng(n)

    def floats(*shape, dtype="float64"):
        return random.normal(0, 3, shape).astype(dtype)

    def integers(dtype="int32"):
        return random.integers(-100, 100, n + 1).astype(dtype)

    return {
        "product": (n, floats(n, n), floats(n, n), floats(n, n)),
        "steps": (n, integers()),
        "conversions": (n, integers("int8"), integers("uint8"), integers(), floats(n, dtype="float32")),
        "unsigned_counters": (np.uint64(n), np.uint32(n), integers("uint32")),
        "narrowed": (np.int64(n), n, integers()),
        "seeded": (n, np.uint64(2**64 - 5), integers("uint64")),
        "library": (n, floats(n), floats(n), floats(n, dtype="float32")),
        "choices": (n, floats(n), floats(n), integers() // 30),
        "tiled_by_hand": (n, floats(n)),
        "flat_stencil": (n, floats(n * n), floats(n * n)),
        "flat_cube": (n, floats(2 * n * (n + 1))),
        "overlapping_rows": (n, 5, floats(n * n + 5)),
        "pointers": (n, floats(n * n), floats(n, n), floats(1)),
        "helpers": (n, floats(n), floats(n, 20)),
        "local_arrays": (n, floats(n)),
        "compact": (n, integers(), integers()),
        "live_sum": (n, floats(n)),
        "declared_inside": (n, floats(n)),
        "counter_after_loop": (n, integers()),
        "two_regions": (n, floats(n), floats(n)),
        "awkward_names": (n, floats(n), floats(3), 3),
    }
