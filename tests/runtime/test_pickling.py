"""Kernels, compiled functions and Programs travel without machine code, and are compiled on arrival."""

import copy
import linecache
import pickle

import cloudpickle
import numpy as np
import pytest

import polyopt as po
from tests.scripts import run_script


@po.kernel
def running_sum(A):
    for i in range(1, len(A)):
        A[i] += A[i - 1]


def row_argmax():
    m, n = po.sizes("m n")
    A, k = po.placeholder((m, n), "float64", name="A"), po.reduce_axis(n, name="k")
    return po.program([A], [po.compute((m,), lambda i: po.argmax(A[i, k], axis=k), name="I")])


def from_notebook():
    """A kernel whose source is in no file."""
    cell = "STEP = 3\ndef step(x):\n    return x + STEP\ndef twice(x):\n    return step(step(x))\n"
    linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(keepends=True), "<cell 1>")
    names = {"__name__": "__main__"}
    exec(compile(cell, "<cell 1>", "exec"), names)
    return po.kernel(names["twice"], threads=1)


def test_an_importable_kernel_goes_by_name():
    assert pickle.loads(pickle.dumps(running_sum)) is running_sum
    assert copy.deepcopy(running_sum) is running_sum


@pytest.mark.parametrize("library", [pickle, cloudpickle])
def test_a_program_keeps_its_isl_objects_and_its_source(library):
    program = running_sum.program(np.ones(1))
    twin = pickle.loads(library.dumps(program))
    assert twin.statements[0].domain.is_equal(program.statements[0].domain)
    assert str(po.Schedule(twin).split("i", 2)) == str(po.Schedule(program).split("i", 2))
    A = np.ones(3)
    twin.reference(A)
    assert A.tolist() == [1, 2, 3]


def test_everything_runs_in_another_process_on_another_cpu(tmp_path):
    (tmp_path / "flat.c").write_text(
        "void fill(int m, int n, int s, long *A) {"
        " for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) A[i * s + j] += 1; }"
    )
    travellers = [
        from_notebook(),
        po.compile(row_argmax()),
        po.compile(po.Schedule(row_argmax()).split("i", 2)),
        po.from_c(tmp_path / "flat.c"),
    ]
    (tmp_path / "travellers").write_bytes(pickle.dumps(travellers))
    (tmp_path / "flat.c").unlink()
    script = """
        import pickle, pathlib
        import numpy as np
        import polyopt as po
        from polyopt import target

        target._host_fields()["l1_bytes"] = 1024
        twice, automatic, split, flat = pickle.loads(pathlib.Path("travellers").read_bytes())
        A = np.zeros(4, np.int64)
        po.compile(flat)(2, 3, 1, A)
        print(twice(1), automatic(np.eye(3)), split(np.eye(3)), A)
        print(automatic.schedule.target.l1_bytes, split.schedule.target.l1_bytes, split.schedule.script)
    """
    assert run_script(tmp_path, script) == '7 [0 1 2] [0 1 2] [1 2 2 1]\n1024 1024 split("i", 2)'


def test_dask_takes_a_notebook_kernel_to_its_workers():
    dask = pytest.importorskip("dask")
    task = dask.delayed(from_notebook())(1)
    assert task.compute(scheduler="processes", num_workers=1) == 7
