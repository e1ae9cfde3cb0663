"""A few rows times a large matrix of halves."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import polyopt as po
from tests.beside import numbers


@pytest.mark.parametrize(
    ("product", "rows", "half", "step"),
    [(lambda x, W: x @ W, 3, np.float16, "prefetch"), (lambda x, W: x @ W.T, 11, bfloat16, "precompute")],
)
def test_a_few_rows(product, rows, half, step):
    x, W, kernel = numbers(rows, 1031, dtype=half), numbers(1031, 1031, dtype=half), po.kernel(product)
    result = kernel(x, W)
    assert np.array_equal(result, product(x.astype(float), W.astype(float)).astype(result.dtype))
    assert step in kernel.schedule_for(x, W).script
