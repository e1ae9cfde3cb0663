"""A kernel follows the function that it wraps, as Python holds it at each call."""

import inspect
import itertools
import runpy

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import defined

X = np.array([3.0, -2.0])


@pytest.mark.parametrize("edit", [lambda path: path.unlink(), lambda path: path.write_text("def f(x): pass")])
def test_a_kernel_outlives_its_file(edit, tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text("import polyopt as po\ndef g(x): return x[0] * 2\n@po.kernel\ndef f(x): return g(x)\n")
    f = runpy.run_path(str(path))["f"]
    edit(path)
    assert f(X) == f(X.astype(np.int8)) == 6


def test_replaced_code_and_defaults_are_followed():
    g = defined("def f(x, k=1, *, m=1):\n    return x[0] * k + m")
    f = po.kernel(g)
    for change in (
        lambda: setattr(g, "__defaults__", (4,)),
        lambda: setattr(g, "__defaults__", (5,)),
        lambda: setattr(g, "__kwdefaults__", {"m": 7}),
        lambda: g.__kwdefaults__.update(m=9),
        lambda: setattr(g, "__code__", defined("def f(y, j, *, m):\n    return y[1] - j - m").__code__),
    ):
        change()
        assert f(X) == g(X)
    assert f(y=X, j=2) == g(X, 2)


def test_a_borrowed_signature_does_not_give_the_defaults():
    g = defined("def f(x, k=2):\n    return x[0] * k")
    g.__signature__ = inspect.signature(lambda x, k=100: None)
    assert po.kernel(g)(X) == 6


def test_a_value_that_changes_during_compilation_is_refused():
    class Clock:
        now = property(lambda self, ticks=itertools.count(): next(ticks))  # noqa: B008

    with pytest.raises(po.SourceError, match="changed while it was being compiled"):
        po.kernel(defined("def f(x):\n    return x[0] + clock.now", clock=Clock()))(X)
