"""Reshapes, grids and stores through masks and arrays of subscripts, against NumPy."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest

import polyopt as po
from polyopt.model import tree
from polyopt.model.expr import walk
from tests.frontends.python.agreement import (
    agrees,
    assert_same,
    data,
    defined,
    program,
    raises_alike,
    refusal,
)

EXPRESSIONS = [
    "A.reshape(-1) + 0, A.T.ravel(), A.flatten('F'), A.reshape(len(x), -1) * 2, A[1:].reshape(-1, 1) + 0",
    "A.ravel() @ A.T.ravel(), (A + x).reshape((len(x), len(A)), order='F'), A.flat[3], A.flat[1::2]",
    "A.flatten().reshape(len(A), 1, -1) @ x, np.ascontiguousarray(A.T), A[:1].squeeze(0), x[None].squeeze()",
    "np.atleast_2d(x), np.atleast_1d(x[0]), np.moveaxis(A[None], 0, -1), np.broadcast_to(x, (2, *A.shape))",
    "np.diag(x), np.diag(x, -2), np.diag(A, 1), A.diagonal(-1), np.rot90(A), np.fliplr(A), np.rot90(A, -1)",
    "np.lib.stride_tricks.sliding_window_view(A, (2, 2)).sum(axis=(2, 3)), np.flipud(A), np.identity(2)",
    "np.repeat(x, len(A)), A.repeat(2), np.repeat(A, 3, 0), np.tile(x, 2), np.tile(A, (2, 1, len(A)))",
    "np.hstack((A, A)), np.hstack([x, 1]), np.vstack((x, A)), np.column_stack((x, A.T)), np.dstack((A, A))",
    "np.mgrid[0 : len(A), 1:4], *np.ogrid[:2, 0:1:3j], np.mgrid[-1:1:0.5], np.indices(A.shape), np.r_[x, 0]",
    "*np.meshgrid(x, A), *np.meshgrid(x, A[0], indexing='ij', sparse=True), A[np.ix_([1, 0], [1, 1, 0])]",
    "np.arange(0.1, 1, 0.3), np.arange(9, 0, -len(x)), np.arange(2, dtype=float), np.append(A, x)",
    "A.take([0, -1, 3]), np.take(A, [7, -1], 1, mode='wrap'), np.take_along_axis(A, A.argmax(1)[:, None], 1)",
    "np.add.reduce(A), np.subtract.reduce(A, 1), np.maximum.reduce(A, None, initial=3), np.hypot.reduce(x)",
    "np.maximum.accumulate(A), np.subtract.accumulate(A, 1), *np.unravel_index(A.argmax(), A.shape)",
    "np.repeat(x, np.arange(len(x)) % 3), np.repeat(A, A[:, 0] > 0, 0), np.resize(x, (3, 3)), np.tri(3, k=1)",
    "*np.array_split(x, 3), *np.split(A, [1], 1), np.block([[A, A], [A, -A]]), *np.broadcast_arrays(A, x)",
    "np.roll(A, 3), np.roll(A, (1, -1), (0, 1)), np.roll(x, int(A[0, 0] * 8)), np.outer(A, x), x[:1].item()",
    "(A @ A.T)[np.triu_indices(len(A), 1)], np.choose((x > 0) * 1, (x, 2)), A.compress(x > 0, 1)",
    "np.fromfunction(lambda i, j: i - j, A.shape), np.ravel_multi_index(np.diag_indices(2), A.shape)",
]


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_expressions(expressions):
    f = defined(f"def f(A, x):\n return {expressions}")
    agrees(f, *((data(m, n), data(n)) for m, n in [(4, 5), (3, 2)]), rtol=1e-12)


STORES = [
    "x[I] = I + np.arange(len(I))\n A[I % 4, I] += 1\n A[:, I] = A[:, I[::-1]]\n I[I % 3] = I",
    "np.add.at(x, I, 1.5)\n np.maximum.at(A, (I % 4, I), x[I])\n np.negative.at(x, I)\n np.add.at(A.T, I, 1)",
    "np.put(A, I * 3, [1, 2])\n np.put_along_axis(A, A.argmin(0)[None], 9, 0)\n np.fill_diagonal(A, x)",
    "M = A > 0\n A[M] = A[M] ** 2 + (A * x)[M]\n A[A < 1] *= 2\n A[:, x > 0] += 1\n A[A[:, 0] > 0, :] = x",
    "M = I > 1\n x[I[M]] = I[M] / 2\n A[I[M] % 4, I[M]] -= x[I[M]]\n A[1, x > 0] = 7",
    "A[np.arange(len(A)), I[: len(A)]] -= 1\n A.flat[I] = 3\n A.flat[2:9] += 1",
    "B = A + 1\n B.shape = -1\n B[3] = 0\n x[:] = B[: len(x)]",
    "x[np.arange(len(x)) % 2 == 0] = A[:3, 0]\n A[:, np.arange(len(x)) < 2] += A[:, 3:]",
    "np.putmask(A, A > 0, x)\n np.copyto(x, 3, where=x < 0)\n A[x[:4] > 0, I[:1]] = 3\n x[range(2)] = 0",
]


@pytest.mark.parametrize("statements", STORES)
def test_stores(statements):
    agrees(defined(f"def f(A, x, I):\n {statements}"), (data(4, 5), data(5), np.array([4, 1, -1, 1, 0, 2])))


LAYOUTS = [
    lambda: data(4, 6),
    lambda: data(4, 8)[:, :6],
    lambda: data(4, 8)[:1, :6],
    lambda: data(4, 12)[:, ::2],
    lambda: data(6, 4).T,
    lambda: data(0, 6),
]


@pytest.mark.parametrize("view", ["A.reshape(-1)", "A[:, ::2].ravel()", "A[1:, ::2].reshape(3, -1)"])
def test_a_reshape_is_a_view_exactly_where_numpys_is(view):
    f = defined(f"def f(A):\n flat = {view}\n flat[1:] += 1\n A[:, 0] = 7\n return flat * 2")
    agrees(f, *(lambda make=make: (make(),) for make in LAYOUTS))


@pytest.mark.parametrize("view", ["A.reshape(-1)[1:]", "A[0].reshape(k, -1).T", "A[::-1, 1::k]"])
def test_a_returned_view_shares_memory_where_numpys_does(view):
    f = defined(f"def f(A, k):\n return {view}")
    kernel = po.kernel(f, schedule="")
    for A in (make() for make in LAYOUTS[:4]):
        ours, theirs = kernel(A, 2), f(A, 2)
        assert_same(ours, theirs)
        assert ours.flags.writeable
        assert np.shares_memory(ours, A) == np.shares_memory(theirs, A)


def chunks(x, out, w):
    for start in range(0, len(x), w):
        out[start : start + w] = x[start : start + w] - x[start : start + w].max()


def whole_chunks(x, out, w):
    for c in range(len(x) // w):
        for j in range(c * w, (c + 1) * w):
            out[j] = x[j] * c


def overlapping_chunks(x, out, w):
    for c in range(len(x) // w - 1):
        for j in range(c * w, (c + 1) * w + 1):
            out[j] = x[j] * c


def rows_of_a_vector(x, out, w):
    out.reshape(-1, w)[1:] = x.reshape(-1, w)[:-1]


@pytest.mark.parametrize("f", [chunks, whole_chunks, overlapping_chunks, rows_of_a_vector])
def test_a_loop_over_chunks_is_parallel_if_they_are_apart(f):
    s = po.Schedule(program(f, data(12), data(12), 3))
    outermost = next(tree.loops(s.nest.order))[0].name
    with pytest.raises(po.ScheduleError) if f is overlapping_chunks else nullcontext():
        s.parallel(outermost)
    agrees(f, (data(12), data(12, seed=1), 3), (data(0), data(0), 2), (data(7), data(7), 7))


def test_a_reshape_that_depends_on_the_order_of_a_permuted_argument_is_refused():
    def f(A):
        T = A + 1
        V = T.transpose(1, 0, 2).reshape(A.shape[1], -1)
        T[0, 0, 0] += 100
        return V[0, 0]

    agrees(f, (data(4, 5, 6),), lambda: (data(4, 5, 6)[::-1, ::2],))
    with pytest.raises(po.ArgumentError, match="the axes of A are permuted in memory"):
        po.kernel(f)(data(4, 5, 6).transpose(1, 0, 2))


def test_a_loop_over_a_flattened_array_divides_nothing():
    def f(A, B):
        a, b = A.ravel(), B.reshape(-1)
        for k in range(1, a.size):
            b[k] = a[k] - a[k - 1]
        return A.T.ravel() * 2

    A, B = data(40, 50), data(40, 50)
    statements = po.kernel(f).schedule_for(A, B).program.statements
    assert not any(getattr(node, "name", "") == "mod" for s in statements for node in walk(*s.expressions))


def test_strides_reach_the_other_forms_of_a_kernel():
    def f(A):
        flat = A.reshape(-1)
        for k in range(flat.size):
            flat[k] += k

    A = data(3, 4)
    expected, s = A + np.arange(12).reshape(3, 4), po.Schedule(program(f, A))
    exec(s.emit("loops"), names := {})
    names["f"](A)
    assert_same(A, expected)
    assert "A_stride" in s.emit("c")
    po.check(s)


def test_reshapes_that_cannot_be():
    def f(A, m):
        return A.reshape(m, -1).sum(0)

    raises_alike(f, data(4, 5), 3, match="cannot reshape")
    raises_alike(f, data(4, 5), 0, match="cannot infer")

    def lost(A):
        B = A.T + 1
        B.reshape(-1)[0] = 1
        return B

    assert "would be lost" in str(refusal(lost, data(2, 3)))


LOOPS = [
    "for i, j in np.ndindex(A.shape):\n  s = s / 2 + A[i, j] * i\n  A[i, j] = s",
    "for k, at in enumerate(np.ndindex(2, *A.shape)):\n  s += k * A[at[1:]]\n  if s > 99:\n   break",
    "for (i, j), v in np.ndenumerate(A.T):\n  s += s + v * j\n for k, v in enumerate(A.flat):\n  s -= k",
    "for v in np.nditer(A.T):\n  s += s + v\n for v in np.nditer(A, op_flags=['readwrite']):\n  v[...] = s",
    "for i, v, k in itertools.product(range(1, len(A), 2), A[0], (1, 2)):\n  s = s / 2 + i * v + k",
    "for u, v in zip(A.ravel(), A.T.flatten()):\n  s = s / 2 + u * v",
    "for i in range(len(A)):\n  s += A[: i + 1].ravel().cumsum()[-1]",
]


@pytest.mark.parametrize("loops", LOOPS)
def test_loops(loops):
    f = defined(f"def f(A):\n s = 0.0\n {loops}\n return s", itertools=itertools)
    agrees(f, (data(4, 5),), (data(1, 3),), (data(3, 1),))


@pytest.mark.parametrize("ending", ["return t", "A += 1\n return t + F[0]", "F[0] = t\n return t"])
def test_a_reshape_that_is_copied_for_its_cost_may_still_be_a_view(ending):
    start = (
        "F = A.transpose(1, 2, 0).reshape(-1, len(A))\n t = F[0] * 2\n for i in range(len(F)):\n  t += F[i]"
    )
    f = defined(f"def f(A):\n {start}\n {ending}")
    agrees(f, (data(3, 4, 2).transpose(0, 2, 1),), (data(3, 4, 1),), (data(3, 4, 2),))
