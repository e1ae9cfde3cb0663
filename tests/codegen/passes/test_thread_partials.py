"""A large loop that adds to a whole array is compiled once, whether or not a call gives it threads."""

import numpy as np

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.codegen.passes import thread_partials


def halved_rows(A, totals):
    for i in range(len(A)):
        scale = 1.0
        while A[i, 0] * scale > 1:
            scale /= 2
            for j in range(len(totals)):
                totals[j] += A[i, j] * scale


def test_one_version_serves_small_and_large_calls(monkeypatch):
    monkeypatch.setattr(thread_partials, "MOST_LOOPS_COPIED", 1)
    A = np.random.default_rng(0).integers(0, 64, (3001, 37)).astype(float)
    schedule = po.Schedule(po.kernel(halved_rows).program(A, A[0])).parallel("i")
    body = machine_ir(schedule.lowered()[1], schedule.target).body
    assert sum(isinstance(node, ir.While) for node in ir.nodes(body)) == 1
    kernel = po.compile(schedule, threads=3)
    for rows in 0, 1, 5, 3001:
        ours, theirs = np.ones((2, 37))
        kernel(A[:rows], ours)
        halved_rows(A[:rows], theirs)
        np.testing.assert_array_equal(ours, theirs)
