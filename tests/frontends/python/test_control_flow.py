"""Loops that data decides, beside plain Python."""

import copy

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.control_flow import KERNELS


@pytest.mark.parametrize("name", KERNELS)
def test_agrees_with_python(name):
    function, arguments = KERNELS[name]
    rng = np.random.default_rng(1)
    compiled = po.compile(po.auto(po.kernel(function).program(*arguments(40, rng))))
    for size in 40, 0, 1, 2, 17, 33, 67:
        ours = arguments(size, rng)
        theirs = copy.deepcopy(ours)
        got, wanted = compiled(*ours), function(*theirs)
        results = (each if isinstance(each, tuple) else (each,) for each in (got, wanted))
        for one, other in (*zip(*results, strict=True), *zip(ours, theirs, strict=True)):
            if one is not None or other is not None:
                np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-13)
