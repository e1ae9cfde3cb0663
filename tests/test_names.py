"""Names that mean something to isl, C, Python, LLVM or polyopt are only text, in every back end."""

import importlib.util

import numpy as np
import pytest

import polyopt as po
from tests.c_runner import compile_many, needs_gcc

# A function, two arrays, a size, a scalar, two loops and a temporary.
PYTHON_NAMES = {
    "isl": "floor min max mod NaN exists floord infty",
    "c": "main int double void restrict register signed auto",
    "c library": "exp malloc free int64_t NULL size_t errno sqrt",
    "llvm": "define ptr i64 label frame entry phi undef",
    "python": "print np math list abs int float self",
    "ours": "polyopt_kernel S0 S1 threads out c0 c1 _x_61",
    "derived": "f A A_dim0 A_dim1 i_outer i i_inner A_stride0",
    "not ascii": "größe 矩阵 λ ñ α ι ж é",  # noqa: RUF001
    "alike": "x_ x X x__ _x _X __x X_",
}
TEMPLATE = """
def {0}({1}, {2}, {3}, {4}):
    for {5} in range({3}):
        {7} = {4}
        for {6} in range({1}.shape[1]):
            {7} += {1}[{5}, {6}] * ({6} // 2)
        {2}[{5}] = {7}
"""
# Names that Python itself would not allow: a program, two sizes, two arrays and an axis.
COMPUTE_NAMES = ["lambda for class def if in", "None True import return not while"]


def python_case(folder, names):
    path = folder / "named.py"
    path.write_text(TEMPLATE.format(*names), encoding="utf-8")
    specification = importlib.util.spec_from_file_location("named", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    function = getattr(module, names[0])
    schedule = po.Schedule(po.kernel(function).program(*arguments()))
    schedule = schedule.vectorize(names[6]).split(names[5], 2)
    return function, schedule.parallel(schedule.loops[0])


def arguments():
    return np.arange(55.0).reshape(5, 11), np.zeros(5), 5, 0.5


def answer(function):
    given = arguments()
    function(*given)
    return given[1].tolist()


def printed(schedule):
    names = {}
    exec(str(schedule), names)
    return [value for value in names.values() if getattr(value, "__globals__", None) is names][-1]


@pytest.mark.parametrize("kind", PYTHON_NAMES)
def test_through_the_jit_printed_python_and_scripts(tmp_path, kind):
    function, schedule = python_case(tmp_path, PYTHON_NAMES[kind].split())
    replayed = po.Schedule(schedule.program).apply(schedule.script)
    assert str(replayed) == str(schedule)
    for way in po.compile(replayed), printed(schedule), po.kernel(function):
        assert answer(way) == answer(function)


@needs_gcc
@pytest.mark.parametrize("kind", PYTHON_NAMES)
def test_through_c(tmp_path, kind):
    function, schedule = python_case(tmp_path, PYTHON_NAMES[kind].split())
    assert answer(*compile_many([schedule])) == answer(function)


@pytest.mark.parametrize("names", COMPUTE_NAMES)
def test_pythons_keywords_in_a_definition(names):
    _, rows, columns, source, result, axis = names.split()
    m, n = po.sizes(f"{rows} {columns}")
    A, k = po.placeholder((m, n), "float64", name=source), po.reduce_axis(n, name=axis)
    schedule = po.auto(po.program([A], [po.compute((m,), lambda i: po.sum(A[i, k], axis=k), name=result)]))
    data = arguments()[0]
    for way in po.compile(schedule), printed(schedule):
        assert way(data).tolist() == data.sum(axis=1).tolist()
    assert po.compile(schedule)(**{source: data}).tolist() == data.sum(axis=1).tolist()


def test_a_script_is_never_evaluated(tmp_path):
    _, schedule = python_case(tmp_path, PYTHON_NAMES["c"].split())
    with pytest.raises(po.Error):
        schedule.apply(f"split(open({str(tmp_path / 'made')!r}, 'w').name, 2)")
    assert not (tmp_path / "made").exists()
