"""`x[mask]` as a value."""

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import agrees, data, defined, temporaries

REDUCED = """
def f(x, A):
    y = x[x > 0]
    rows = A[x < 1]
    z = -np.sqrt(y) * 2 + x[x > 0]
    inner = A[A > 1]
    return (
        len(y), y.sum(), z.mean(), y.std(), (y > 2).any(), np.all(y > 0),
        y[y < 3].size, np.count_nonzero(y > 1),
        rows.sum(axis=0), rows.var(axis=0), rows.mean(), rows.shape[0], inner.sum(), np.prod(y[y < 1]),
    )
"""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_reduction_of_a_selection_is_not_compacted():
    f = defined(REDUCED)
    agrees(f, *((data(n), data(n, 3)) for n in (0, 1, 37)), rtol=1e-12)
    assert max(temporaries(defined("def f(x):\n return x[x > 0].mean()"), data(5)).values()) == 0


def test_what_is_not_selected_cannot_fault():
    def f(a, b, table):
        is_inside = (b > 0) & (b < len(table))
        return (a[b != 0] // b[b != 0]).sum(), table[b[is_inside]].sum()

    agrees(f, (data(200, dtype="int64"), data(200, dtype="int64", seed=1), data(7)))


def test_an_empty_selection_has_no_maximum():
    def f(x, level):
        return x[x > level].max(), np.min(x[~(x > level)])

    agrees(f, (data(37), 0.0), (np.array([1, np.nan, -1]), 0.0), (data(37, dtype="int8"), 0))
    with pytest.raises(ValueError, match="maximum of an empty array"):
        po.kernel(f)(data(37), 100.0)
