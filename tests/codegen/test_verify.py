"""The verifier must reject each kind of broken IR, and name the pass that made it."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir, lower
from polyopt.codegen.frame import Fault
from polyopt.codegen.ir import Allocate, Assign, For, If, Lanes, Register
from polyopt.codegen.verify import PARALLEL_REDUCTION, InvalidIR, Verifier
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import ONE, TRUE, ZERO, Checked, Load, Op, Select, const, op
from polyopt.model.tree import LoopKind
from tests.machine_ir import argument, assign, function, i, j, n, temporary

REAL = DType.FLOAT64
x, row = argument("x"), temporary("row", n)
one = const(1, REAL)


def loop(*body, **options):
    return For("i", ZERO, n, 1, body, **options)


def storing(value):
    return loop(assign(x.at(i), value))


def in_lanes(count):
    return x.at(i + Lanes(count))


BROKEN = [
    ("operands of add differ in type", storing(Op("add", (one, i), REAL))),
    ("lt has the wrong type", storing(Op("lt", (one, one), REAL))),
    ("no operator exp", storing(Op("exp", (one, one), REAL))),
    ("no operator frob", storing(Op("frob", (one,), REAL))),
    ("value differ in type", storing(i)),
    ("value differ in lanes", storing(in_lanes(4))),
    ("operands differ in lanes", loop(assign(in_lanes(8), in_lanes(8) + in_lanes(4)))),
    ("mask differ in lanes", loop(If(op("lt", Lanes(4), n), (assign(in_lanes(8), one),)))),
    ("differ in number", loop(Assign((x.at(i),), (one, one)))),
    ("no element or register", loop(assign(i, ONE))),
    ("variable j is not in scope", storing(x.at(j))),
    ("variable i is not in scope", For("i", ZERO, i, 1, ())),
    ("variable j is not in scope", loop(Allocate(temporary("t", j), ()))),
    ("variable j is not in scope", ir.Let("j", j, ())),
    ("value is no scalar index", ir.Let("j", one, ())),
    ("outside any loop", If(TRUE, (ir.Break(),))),
    ("leaves a for loop", ir.While("j", ZERO, None, 1, (loop(ir.Break()),))),
    ("array row is not in scope", loop(Allocate(row, ()), assign(row.at(i), one))),
    ("wrong rank or type", storing(Load("x", (i, i), REAL))),
    ("wrong rank or type", loop(assign(Load("x", (i,), INDEX), i))),
    ("subscript is not an index", storing(Load("x", (one,), REAL))),
    ("condition is not a bool", If(n, ())),
    ("condition is not a bool", storing(ir.Check(i, one, Fault("value")))),
    ("sides of a choice", storing(Select(TRUE, one, i))),
    ("bound is no scalar", For("i", ZERO, Lanes(4), 1, ())),
    ("has no width", loop(kind=LoopKind.VECTOR)),
    ("changes the width", storing(ir.BitCast(const(1, DType.INT32), REAL))),
    ("lane that is not there", storing(ir.Shuffle((in_lanes(4),), (4,)))),
    ("more than its parameters", storing(ir.Inline("f", (one,), x.at(ZERO)))),
    ("more than its parameters", storing(ir.Inline("f", (one,), Register("a", REAL, 4)))),
    ("neg has the wrong type", If(ir.Inline("f", (), Op("neg", (one,), BOOL)), ())),
]


@pytest.mark.parametrize(("message", "node"), BROKEN, ids=[message for message, _ in BROKEN])
def test_broken_ir_is_rejected(message, node):
    with pytest.raises(InvalidIR, match=f"after sloppy: .*{message}"):
        Verifier().verify(function([x, row], node), "sloppy")


@pytest.mark.parametrize(
    ("construct", "node"),
    [
        (Checked, storing(x.at(Checked(i, n, False, "x")))),
        (LoopKind.UNROLLED, loop(kind=LoopKind.UNROLLED, width=2)),
        (PARALLEL_REDUCTION, loop(kind=LoopKind.PARALLEL, partials=(ir.Partial(("S0",), None),))),
    ],
)
def test_what_a_pass_removes_must_be_gone(construct, node):
    verifier, kernel = Verifier(), function([x], node)
    verifier.verify(kernel, "earlier")
    with pytest.raises(InvalidIR, match="is left"):
        verifier.verify(kernel, "later", [construct])


def test_it_runs_after_each_pass_only_when_asked(monkeypatch):
    def double(a):
        for k in range(len(a)):
            a[k] *= 2

    def unroll(block):
        return block

    schedule = po.Schedule(po.kernel(double).program(np.zeros(9)))
    schedule = schedule.split("k", 2).unroll("k_inner")
    monkeypatch.setattr(lower, "unroll", unroll)
    with pytest.raises(InvalidIR, match=r"after unroll: .*UNROLLED is left"):
        schedule.emit("llvm")
    monkeypatch.delenv("POLYOPT_VERIFY_IR")
    assert "define" in schedule.emit("llvm")
