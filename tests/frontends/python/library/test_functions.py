"""Each function beside NumPy's. The fuzzer has more cases of each, and the other types."""

import random
import re

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import data, refusal
from tests.fuzz.library import CASES, compare

LENGTHS = (65, 33, 17, 9, 3, 2, 1, 0) * 2
OPTIMISED = {
    "np.argsort(x, kind='stable')": "float32",
    "np.histogram(u, n)": "float64",
}


def first_cases():
    """Those that call a function which no earlier one does."""
    seen = set()
    for case in CASES:
        if not seen.issuperset(called := re.findall(r"(\w+)\(", case)) and case not in OPTIMISED:
            yield case
        seen.update(called)


@pytest.mark.parametrize("case", list(first_cases()))
def test_agrees_with_numpy(case):
    compare(case, CASES[case][0], random.Random(0), LENGTHS, schedule="")


@pytest.mark.parametrize("case", OPTIMISED)
def test_agrees_once_optimised(case):
    compare(case, OPTIMISED[case], random.Random(0), LENGTHS)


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
    ],
)
def test_refusals(function, reason):
    assert reason in refusal(function, data(5)).reason
