"""A printed module runs, takes the source's arguments, and reads as a person would write it."""

import re
import textwrap

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import plain_ir
from polyopt.codegen.python import emit_python
from polyopt.model.expr import ONE, ZERO
from tests.beside import assert_same, numbers, printed, schedule_of


def matmul(alpha, A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in range(m):
        for j in range(n):
            total = 0.0
            for k in range(depth):
                total += A[i, k] * B[k, j]
            C[i, j] = alpha * total


def test_a_tiled_nest_keeps_the_users_names():
    s = schedule_of(matmul, 1.5, *np.zeros((3, 2, 2))).split("i", 8).parallel("i_outer").vectorize("k", 4)
    assert str(s) == textwrap.dedent("""\
        def matmul(alpha, A, B, C):
            m, depth = A.shape
            n = B.shape[1]
            for i_outer in range((m - 1) // 8 + 1):  # parallel
                for i_inner in range(min(8, m - 8 * i_outer)):
                    i = 8 * i_outer + i_inner
                    for j in range(n):
                        total = 0.0  # S0
                        for k in range(depth):  # vector, 4 lanes; partial sum of total per lane
                            total += A[i, k] * B[k, j]  # S1
                        C[i, j] = alpha * total  # S2
        """)
    A, B, C = numbers(9, 5), numbers(5, 3), np.zeros((9, 3))
    printed(s)(1.5, A, B, C)
    np.testing.assert_array_equal(C, 1.5 * A @ B)


def test_names_of_ours_give_way_and_keywords_are_respelled():
    size, _ = po.sizes("min unused")
    first, second = (po.placeholder((size,), "float32", name=name) for name in ("np", "lambda"))
    third = po.placeholder((size,), "float32", name="range")
    out = po.compute((size,), lambda i: (first[i] + second[i] * third[i]).astype("uint8"), name="saturate")
    s = po.Schedule(po.program([first, second, third], [out])).split("i", 2)
    ones = np.ones(3, np.float32)
    result = printed(s)(np=np.float32([1, 300, -9]), lambda_=ones, range=2 * ones)
    assert result.tolist() == [3, 255, 0]


def test_sizes_are_solved_from_shapes():
    m, n, height = po.sizes("m n height")
    A = po.placeholder((2 * m + 1, m + n), "int32", name="A")
    B = po.compute((m, n, height), lambda i, j, k: A[2 * i + 1, i + j] + k, name="B")
    s, a = po.Schedule(po.program([A], [B])), numbers(7, 5, dtype=np.int32)
    expected = [[[a[2 * i + 1, i + j] + k for k in range(4)] for j in range(2)] for i in range(3)]
    assert printed(s)(a, height=4).tolist() == expected


def test_defaults_keywords_and_results():
    def extremes(A, start=1, *, scale=0.5):
        low, count = np.inf, 0
        for i in range(start, len(A)):
            if A[i] * scale < low:
                low = A[i] * scale
                count += 1
        return low, count

    a = np.array([-9.0, 4, 6, 2])
    function = printed(schedule_of(extremes, a))
    assert function(a) == extremes(a) == (1, 2)
    assert function(a, 0, scale=2.0) == (-18, 1)
    assert function(a[:0]) == (np.inf, 0)


def test_a_flat_array_is_reshaped(tmp_path):
    path = tmp_path / "flat.c"
    path.write_text(
        "void f(int m, int n, int *a) {"
        " for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) a[i * n + j] = (i - j) / 2; }"
    )
    a = np.full(9, 7, np.int32)
    printed(po.Schedule(po.from_c(path)).reorder("j", "i"))(2, 4, a)
    assert a.tolist() == [0, 0, -1, -1, 0, 0, 0, -1, 7]


def test_a_statement_with_no_body_is_a_call():
    p = po.from_isl(
        domain="[n] -> { S[i, j] : 0 <= i < n and 0 <= j <= i }",
        reads="{ }",
        writes="{ }",
        schedule="{ S[i, j] -> [j, i] }",
    )
    calls = []
    namespace = {"S": lambda *instance: calls.append(instance)}
    exec(str(po.Schedule(p)), namespace)
    namespace[p.name](n=3)
    assert calls == [(0, 0), (1, 0), (2, 0), (1, 1), (2, 1), (2, 2)]


@pytest.mark.parametrize("length", [0, 2])
def test_more_loops_than_python_nests(length):
    def deep(A):
        total = 0.0
        for a in range(len(A)):
            total += A[a]
        return total

    def bury(node):
        for n in range(45 * isinstance(node, ir.For)):
            node = ir.For(f"once{n}", ZERO, ONE, 1, (node,))
        return (node,)

    p, namespace = po.kernel(deep).program(np.ones(1)), {}
    exec(emit_python(ir.Function(p, ir.rewrite_nodes(plain_ir(p, p.order).body, bury))), namespace)
    assert namespace["deep"](np.ones(length)) == length


def test_the_pieces_of_a_loop_are_its_edges_only_if_they_are_short():
    def scale(A):
        n = len(A)
        for i in range(n):
            A[i] *= 2

    s = schedule_of(scale, np.ones(1))
    comments = re.findall(r"^ *# (.*)", str(s.partition("i", 2).partition("S0_hi.i", "n - 2")), re.MULTILINE)
    assert comments == ["Edge: the first iterations of i", "Interior of i", "Edge: the last iterations of i"]
    assert "Edge" not in str(s.partition("i", "n // 2"))


def test_a_named_bound_does_not_take_a_name_of_the_users():
    def shifted(A, i_stop, i_stop_2):
        for i in range(min(len(A), 1000 * i_stop + 100000, 1000 * i_stop_2 + 200000, i_stop + i_stop_2 + 3)):
            A[i] = i_stop - i_stop_2

    s = schedule_of(shifted, np.ones(1), 1, 1)
    assert "i_stop_3 = min(" in str(s)
    assert_same(shifted, s, (np.zeros(9), 1, 2), (np.zeros(2), 4, 0))
