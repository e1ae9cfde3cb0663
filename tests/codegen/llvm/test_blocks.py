"""Arrays whose sizes are not known when the kernel starts, in LLVM and in C."""

import dataclasses

import numpy as np
import pytest

from polyopt.codegen.ir import Allocate, For, Let, Resize, extent
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Var, const
from polyopt.model.program import Array, Parameter, Program, Role
from polyopt.model.tree import LoopKind
from tests.c_runner import Stopped, compile_c, needs_gcc
from tests.machine_ir import Compiled, argument, assign, function, i, j, n, temporary

lengths, sums, m = argument("lengths", "int64"), argument("sums", "int64"), Var("m")


@pytest.fixture(autouse=True)
def sums_are_written(monkeypatch):
    """These programs have no statements to say so."""
    monkeypatch.setattr(Program, "arrays_written", frozenset({"sums"}))


def up_to(stop, *body):
    return For("i", ZERO, stop, 1, body)


def for_each_length(*body):
    loop = For("j", ZERO, n, 1, (Let("m", lengths.at(j), body),), LoopKind.PARALLEL)
    built = function([lengths, sums], loop)
    program = dataclasses.replace(built.program, parameters=(Parameter("lengths"), Parameter("sums")))
    return dataclasses.replace(built, program=program)


def in_llvm(built):
    kernel = Compiled(built)

    def run(given, totals):
        fault = kernel(len(given), given, totals, threads=3)
        return fault and fault[0].kind

    return run


def in_c(built):
    kernel = compile_c(built)

    def run(given, totals):
        try:
            return kernel(given, totals)
        except Stopped as stopped:
            return stopped.status.name.removeprefix("OUT_OF_").lower()

    return run


back_ends = pytest.mark.parametrize("back_end", [in_llvm, pytest.param(in_c, marks=needs_gcc)])


@back_ends
def test_extents_from_data_are_private_to_threads(back_end):
    row, table = temporary("row", m, dtype="int64"), temporary("table", m, m + 1, dtype="int64")
    copied = up_to(m, assign(table.at(i, m), row.at(m - 1 - i)))
    added = up_to(m, assign(sums.at(j), sums.at(j) + table.at(i, m) * row.at(i)))
    run = back_end(
        for_each_length(Allocate(row, (up_to(m, assign(row.at(i), i + j)), Allocate(table, (copied, added)))))
    )
    given = np.random.default_rng(0).integers(0, 200, 1000)
    totals = np.zeros_like(given)
    assert run(given, totals) is None
    assert totals.tolist() == [np.arange(j, j + m) @ np.arange(j, j + m)[::-1] for j, m in enumerate(given)]
    for absurd in 2**32, 2**62:
        assert run(np.array([5, absurd]), totals[:2]) == "memory"


@back_ends
def test_a_resizable_array_keeps_its_elements(back_end):
    items = Array("items", INDEX, (extent("items", 0), extent("items", 1)), Role.RESIZABLE)
    last = const(2)
    grown = up_to(m, Resize(items.at(i + 1, last + 1), True), assign(items.at(i, last), i * j))
    run = back_end(
        for_each_length(
            Allocate(items, (grown, up_to(m, assign(sums.at(j), sums.at(j) + items.at(i, last)))))
        )
    )
    given = np.array([0, 1, 300_000, 7, 1000] * 3)
    totals = np.zeros_like(given)
    assert run(given, totals) is None
    assert totals.tolist() == [j * m * (m - 1) // 2 for j, m in enumerate(given)]
