"""Loops that lanes leave at different times give what the scalar loops give, and no lane works on after."""

from dataclasses import replace

import numpy as np
import pytest

from polyopt.codegen import ir
from polyopt.codegen.ir import Allocate, Break, For, If, Let, While
from polyopt.codegen.lower import machine_ir
from polyopt.codegen.python.module import emit_python
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, ZERO, Checked, Raising, Var, const, op
from polyopt.model.polyhedra.affine import Scope
from polyopt.model.program import Parameter, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import LoopKind
from polyopt.target import Target
from tests.c_runner import compile_many, needs_gcc
from tests.machine_ir import RUNNABLE, Compiled, argument, assign, function, i, j, n, temporary

p, q, t = Var("p"), Var("q"), Var("t")
keys, out = argument("keys", "int64"), argument("out", "int64", role=Role.OUTPUT)
cells = [temporary(name, dtype="int64") for name in "ab"]
a, b = (cell.at() for cell in cells)


def leave_if(name, left, right, *before):
    return If(op(name, left, right), (*before, Break()))


def key(index):
    return keys.at(Checked(index, n, True, "keys"))


def exact(name, left, right):
    return Raising(name, (left, const(right)), INDEX)


BODIES = {
    "collatz": (
        assign(a, keys.at(i) + 1),
        While("t", ZERO, None, 1, (
            leave_if("eq", a, ONE),
            If(op("eq", a % 2, ZERO), (assign(a, a // 2),), (
                assign(a, exact("add", exact("mul", a, 3), 1)),
            )),
            assign(out.at(i), out.at(i) + 1),
        )),
    ),
    "breaks inside a branch": (
        assign(a, keys.at(i)),
        assign(b, ZERO),
        While("t", const(40), ZERO, -2, (
            assign(a, a * 5 % 67),
            If(op("gt", a, const(30)), (leave_if("gt", a, const(55), assign(b, t)), assign(a, a + 1))),
            leave_if("eq", a, const(7)),
            assign(b, b - 1),
        )),
        assign(out.at(i), a * 100 + b),
    ),
    "a walk that would leave the array": (
        assign(a, i),
        While("t", ZERO, None, 1, (leave_if("ge", a, n), assign(a, a + key(a) + 1))),
        assign(out.at(i), a),
    ),
    "bounds from data": (
        assign(a, ZERO),
        Let("p", keys.at(i), (
            For("j", p, n, 3, (assign(a, a + keys.at(j)),)),
            Let("q", a % 5, (For("j", ZERO, q + i, 1, (assign(a, a + j * p),)),)),
        )),
        assign(out.at(i), a),
    ),
    "nested": (
        assign(b, ZERO),
        While("t", i, n, 1, (
            assign(a, keys.at(t)),
            While("j", ZERO, None, 1, (leave_if("lt", a, const(3)), assign(a, a // 2), assign(b, b + j))),
            leave_if("eq", a, ONE),
        )),
        assign(out.at(i), b),
    ),
}  # fmt: skip


def kernel(name, width=0):
    body = (
        assign(out.at(i), ZERO),
        Allocate(cells[0], (Allocate(cells[1], BODIES[name]),)),
    )
    kind = LoopKind.VECTOR if width else LoopKind.SERIAL
    made = function([keys, out], For("i", ZERO, n, 1, body, kind, width, independent=True))
    writer = Statement("S0", ("i",), Scope("S0", ("i",)).where(op("lt", n, ZERO)), (out.at(i),), (ZERO,))
    program = replace(made.program, parameters=(Parameter("keys"),), results=("out",), statements=(writer,))
    return replace(made, program=program)


def cases(name):
    """The printed Python gives the answers."""
    exec(emit_python(kernel(name)), module := {})
    for size in 0, 1, 7, 33, 67:
        given = np.random.default_rng(size).permutation(size)
        yield given, module["test"](given)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(("target", "width"), [("host", 0), ("host", 32), *((t, 8) for t in RUNNABLE[1:3])])
def test_lanes_agree_with_scalars(name, target, width):
    lowered = machine_ir(kernel(name, width), Target.named(target))
    assert any(isinstance(node, While) and node.lanes > 1 for node in ir.nodes(lowered.body)) == bool(width)
    run = Compiled(lowered, target)
    for given, expected in cases(name):
        found = np.zeros_like(expected)
        assert run(len(given), given, found) is None
        np.testing.assert_array_equal(found, expected)


@needs_gcc
def test_c_agrees():
    for name, run in zip(BODIES, compile_many([kernel(name, 8) for name in BODIES]), strict=True):
        for given, expected in cases(name):
            np.testing.assert_array_equal(run(given), expected)


def test_a_while_prints_as_in_the_source():
    assert "while a != 1:" in emit_python(kernel("collatz"))
    assert "for j in itertools.count():" in emit_python(kernel("nested"))


def test_an_overflow_in_one_lane_stops_the_kernel():
    run = Compiled(machine_ir(kernel("collatz", 16), Target.host()))
    given = np.array([5, 2**63 // 3, 8])
    assert run(3, given, np.zeros(3, np.int64))[0].kind == "overflow"


def test_only_what_is_read_after_the_loop_keeps_its_mask():
    def is_unmasked(name):
        body = machine_ir(kernel(name, 16), Target.host()).body
        loop = next(node for node in ir.nodes(body) if isinstance(node, While))
        writes = (node for node in ir.nodes(loop.body) if isinstance(node, ir.Assign))
        return {register.name[0] for node in writes for register in node.unmasked}

    assert is_unmasked("nested") == {"a"}
    assert is_unmasked("a walk that would leave the array") == set()
