import itertools
import sys

import islpy as isl
import numpy as np
import pytest

import polyopt as po
from polyopt.model.analysis import dataflow
from polyopt.model.linear import evaluate
from polyopt.model.polyhedra.affine import IN, SET, fix_sizes, set_expr


def product(A):
    for i in range(3):
        for k in range(3):
            A[i, 0] += A[k, 1] * A[i, k]


def stencil(A):
    for t in range(2):
        for i in range(1, 4):
            A[1, i] = A[0, i - 1] + A[0, i + 1]
        for j in range(3, 0, -1):
            A[0, j] = A[1, j]


def scratch(A):
    A[0, 0] = 1
    for i in range(1, 4):
        A[1, 0] = A[0, 0]
        A[0, 0] = A[i, i]
        for j in range(1, i):
            A[0, 0] = A[0, 0] + A[j, 2]
            A[2, j] = A[0, 0]
        A[3, i] = A[0, 0]
        A[0, 0] = 2
    A[4, 4] = A[0, 0]


def passes(A):
    for i in range(4):
        A[0, i] = A[1, i]
    for j in range(1, 3):
        A[0, j] = A[0, j - 1]
    for k in range(0, 4, 2):
        A[1, k] = A[0, k] + A[0, k + 1]
    for l in range(4):
        A[0, l] = A[1, 3 - l]


def points(space):
    found = []
    space.foreach_point(
        lambda p: found.append(tuple(p.get_coordinate_val(SET, n).to_python() for n in range(space.dim(SET))))
    )
    return found


def traced(function, program):
    """The dependences, from the accesses that running the function makes."""
    lines = {statement.location.line: statement for statement in program.statements}
    events = []

    class Tracer:
        def record(self, index, is_write):
            frame = sys._getframe(2)
            statement = lines[frame.f_lineno]
            events.append(
                ((statement.name, tuple(frame.f_locals[i] for i in statement.iterators)), index, is_write)
            )

        def __getitem__(self, index):
            self.record(index, False)
            return 1

        def __setitem__(self, index, value):
            self.record(index, True)

    function(Tracer())
    found = set()
    for (n, (one, element, wrote)), (m, (other, touched, writes)) in itertools.combinations(
        enumerate(events), 2
    ):
        between = (who for who, e, is_write in events[n + 1 : m] if is_write and e == element)
        if element == touched and one != other and (wrote or writes) and all(who == one for who in between):
            found.add(("anti" if not wrote else "output" if writes else "flow", one, other))
    return found


@pytest.fixture(params=["isl's search", "the definition"])
def each_way(request, monkeypatch):
    if request.param == "the definition":
        monkeypatch.setattr(dataflow, "_flow", dataflow._flow_by_definition)


@pytest.mark.parametrize("function", [product, stencil, scratch, passes])
def test_against_a_trace(function, each_way):
    program = po.kernel(function).program(np.zeros((5, 5)))
    found = set()
    for dependence in program.dependences():
        split = dependence.relation.dim(IN)
        for pair in points(fix_sizes(dependence.relation, dict.fromkeys(program.sizes, 5)).wrap()):
            found.add((dependence.kind, (dependence.source, pair[:split]), (dependence.sink, pair[split:])))
    assert found == traced(function, program)


def test_symbolic_sizes():
    def shift(A, n):
        for i in range(1, n):
            A[i] = A[i - 1]

    (dependence,) = po.kernel(shift).program(np.zeros(3), 3).dependences()
    assert (dependence.kind, dependence.array, dependence.source, dependence.sink) == (
        "flow",
        "A",
        "S0",
        "S0",
    )
    assert dependence.relation.is_equal(isl.Map("[n] -> { S0[i] -> S0[i + 1] : 1 <= i < n - 1 }"))
    assert repr(dependence).startswith("<flow dependence on A: [n] -> { S0[")


@pytest.mark.filterwarnings("error")
def test_a_stride_that_counts_down_from_a_size():
    def total(A, m, n):
        s = 0
        for i in range(n - 2, -1, -1):
            for j in range(n, 0, -2):
                for k in range(j, m):
                    s += A[j, k]
            s = s * 3 + A[i, 0]
        return s

    A = np.arange(81).reshape(9, 9)
    for m, n in itertools.product((0, 1, 2, 7), repeat=2):
        assert po.kernel(total)(A, m, n) == total(A, m, n)


def test_the_condition_of_a_set_whose_pieces_merge():
    sizes = isl.Set(
        "[a, n, m] -> { [] : (a >= 7 and m >= a - 6 and 2 * floor((a + m) / 2) >= 2a - n + m - 5)"
        " or (a >= 6 and m >= a - 5 and 2 * floor((1 + a + m) / 2) >= 2a - n + m - 3)"
        " or (a <= 5 and m > 0 and 2 * floor((1 + m) / 2) >= 3 - n + m)"
        " or (a <= 6 and m > 0 and 2 * floor((1 + m) / 2) >= 3 - n + m) }"
    )
    condition = set_expr(sizes)
    for values in itertools.product(range(4, 10), range(8), range(5)):
        given = dict(zip("anm", values, strict=True))
        assert bool(evaluate(condition, given)) != fix_sizes(sizes, given).is_empty()


@pytest.mark.filterwarnings("error")
def test_the_last_write_through_a_remainder():
    def ring(A, V, n):
        T = np.zeros(46, np.int64)
        for i in range(5):
            for j in range(n):
                for k in range(j, 5):
                    T[j % 3 + 6] = 100 * i + 10 * j + k
            for j in range(n):
                A[i, j] = T[i + 6] - V[j] * T[i + 5]

    for n in 0, 1, 4, 5, 7:
        ours, theirs, V = np.zeros((5, 7), np.int64), np.zeros((5, 7), np.int64), np.arange(7)
        po.kernel(ring)(ours, V, n), ring(theirs, V, n)
        np.testing.assert_array_equal(ours, theirs)
