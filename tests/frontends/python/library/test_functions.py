"""Each function beside NumPy's. The fuzzer has more cases of each, and the other types."""

import random
import re

import numpy as np
import pytest

import polyopt as po
from polyopt.frontends.python.kernels.registry import EXTENSIONS, KERNELS
from tests.frontends.python.agreement import data, refusal
from tests.fuzz.library import CASES, CLOSE, EXACT, SETTINGS, compare

LENGTHS = (65, 33, 17, 9, 3, 2, 1, 0) * 2
OPTIMISED = {
    "np.argsort(x, kind='stable')": "float32",
    "np.histogram(u, n)": "float64",
}


def first_cases():
    """Those that call a function which no earlier one does."""
    seen = set()
    for case in EXACT | CLOSE:
        if not seen.issuperset(called := re.findall(r"(\w+)\(", case)) and case not in OPTIMISED:
            yield case
        seen.update(called)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("case", list(first_cases()))
def test_agrees_with_numpy(case):
    assert compare(case, CASES[case][0], random.Random(0), LENGTHS, schedule="")


@pytest.mark.parametrize("case", OPTIMISED)
def test_agrees_once_optimised(case):
    assert compare(case, OPTIMISED[case], random.Random(0), LENGTHS)


@pytest.mark.parametrize("case", ["np.linalg.qr(G)", "singular(np.linalg.svd(Z))"])
def test_decompositions(case):
    assert compare(case, "float64", random.Random(0), (17, 9, 5, 3) * 4, schedule="")


def test_eigenvectors_of_rows_that_a_mask_selects():
    """The checked copy of each step has a product, which must not take the name of a result."""
    assert compare(
        "spectral(np.linalg.eigh(S))", "float64", random.Random(0), (17, 9, 3), "mask", schedule=""
    )


@pytest.mark.parametrize("setting", SETTINGS[1:])
def test_agrees_on_views_and_in_loops(setting):
    assert compare("np.diff(A)", "int16", random.Random(0), LENGTHS, setting, True, schedule="")


def test_the_fuzzer_draws_every_algorithm():
    """Lists, sets and the rearranging functions have fuzzers of their own."""
    called = {name for case in CASES for name in re.findall(r"(\w+)\(", case)}
    names = {
        getattr(function, "__name__", function)
        for function, kernel in (KERNELS | EXTENSIONS).items()
        if not kernel.__module__.endswith(("lists", "sets", "assembly"))
    }
    assert names <= called


def test_a_pivot_cancels_to_zero_where_a_fused_product_would_leave_a_trace():
    inverse = po.kernel(lambda a: np.linalg.inv(a), schedule="")
    for matrix in [[3.0, 3.0], [1.0, 1.0]], [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]:
        with pytest.raises(np.linalg.LinAlgError):
            inverse(np.array(matrix))


def test_eigenvalues_of_a_complex_matrix():
    """Its updates of rank two are sums with two parts, which must not be fused as one contraction."""
    matrix = data(5, 5) + 1j * data(5, 5, seed=1)
    values = po.kernel(lambda a: np.linalg.eigvalsh(a), schedule="")
    for scale in 1, 1e-200, 1e200, 0:
        np.testing.assert_allclose(values(scale * matrix), scale * np.linalg.eigvalsh(matrix))


def test_a_determinant_survives_a_product_that_leaves_the_range_of_floats():
    matrix = np.diag([1e200, 1e200, -1e-200, 1e-200, 3.0])
    assert po.kernel(lambda a: np.linalg.det(a), schedule="")(matrix) == pytest.approx(-3)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.histogram(x, "auto"), "give the number, or the edges"),
        (lambda x: np.quantile(x, 0.5, method="hazen"), 'the method must be "linear"'),
        (lambda x: np.convolve(x, x, "wrap"), 'the mode must be "full"'),
        (lambda x: np.linalg.inv(x), "takes a matrix"),
        (lambda x: np.median(x * 1j), "complex numbers have no median"),
        (lambda x: sorted(x, key=abs), "no key"),
        (lambda x: np.linspace(0, 1, x[0]), "must be an integer"),
        (lambda x: np.bincount(x > 0, x * 1j), "must be real"),
        (lambda x: np.pad(x, 1, "median"), "assign to the borders"),
        (lambda x: np.linalg.eig(np.outer(x, x)), "use np.linalg.eigh"),
        (lambda x: np.multiply.reduceat(x, (0, 2)), "a loop over the segments"),
        (lambda x: np.spacing(x), "call it outside"),
    ],
)
def test_refusals(function, reason):
    assert reason in refusal(function, data(5)).reason


def test_aligned_stores_beside_a_strided_argument():
    case = "np.interp(u, t, u, period=1000.5)"
    assert compare(case, "int64", random.Random(0), [9] * 8, "strided", False, (9, 1))


def test_a_loop_that_has_copies_once_it_is_fused():
    assert compare("np.linalg.eigvalsh(P)", "int64", random.Random(0), [32] * 2, "strided", False, (1, 7))
