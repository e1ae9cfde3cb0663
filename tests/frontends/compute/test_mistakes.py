import math

import numpy as np
import pytest

import polyopt as po
from tests.frontends.compute.running import data

m, n = po.sizes("m n")
A = po.placeholder((m, n), name="A")
B = po.placeholder((n,), "uint8", name="B")
F = po.placeholder((4, 3), name="F")
k = po.reduce_axis(n, name="k")
none = po.reduce_axis(0, name="none")
add = po.reducer(lambda state, item: state + item, 0)

IN_A_BODY = [
    (lambda i: A[i], "A has 2 dimensions, but is given 1 subscript"),
    (lambda i: A[i, 0][0], "a scalar has no subscripts"),
    (lambda i: A + 1, "A has 2 dimensions, so it needs subscripts"),
    (lambda i: A[i, :], "A cannot be sliced"),
    (lambda i: A[i / 2, 0], 'a subscript of A is a float64; convert it with .astype("int64")'),
    (lambda i: A[i, k], "C uses the reduce axis k outside any reduction over it"),
    (lambda i: po.sum(A[i, k], axis=k) + A[0, k], "C uses the reduce axis k outside"),
    (lambda i: A[i + 1, 0], "A is read out of range along axis 0: at m = 4, i = 3 the subscript is 4"),
    (lambda i: A[i, -1], "the subscript is -1"),
    (lambda i: po.sum(A[i, k - 1], axis=k), "along axis 1: at n = 4, k = 0 the subscript is -1"),
    (lambda i: F[4, 0], "the subscript is 4 and the extent is 4"),
    (lambda i: A[i, 0] if i > 0 else 0, "use po.where"),
    (lambda i: max(A[i, 0], 0), "po.maximum"),
    (lambda i: po.where(0 < i < 3, 1, 0), "chained comparisons"),
    (lambda i: math.exp(A[i, 0]), "po.exp for math.exp"),
    (lambda i: sum(A[i, j] for j in range(n)), "po.reduce_axis for range"),
    (lambda i: np.ones(3)[i], "a placeholder for a table"),
    (lambda i: np.sum(A[i, k]), "use po.sum"),
    (lambda i: np.gcd(i, 2), "the ufunc gcd is not supported"),
    (lambda i: i + "1", "expected an expression or a number, not a str"),
    (lambda i: B[0] + 300, "300 is out of bounds for uint8"),
    (lambda i: A[i, 0] & 1, "NumPy does not define bitwise_and for float32 and int"),
    (lambda i: i // 0, "integer division by zero"),
    (lambda i: A[i, 0].astype("datetime64"), "datetime64 is not a supported type"),
    (lambda i: po.sum(A[i, k]), "sum needs axis=k"),
    (lambda i: po.sum(A[i, k], axis=1), "sum needs axis=k"),
    (lambda i: po.sum(A[i, 0], axis=i), "sum cannot reduce over i, an axis of the compute"),
    (lambda i: po.sum(A[i, k], axis=(k, k)), "given the axis k twice"),
    (lambda i: po.max(A[i, none], axis=none), "max has no value, since the range of none is empty"),
    (lambda i: po.reduce_axis(B[0]), "the range of an axis cannot depend on data"),
    (lambda i: po.sum(1, axis=po.reduce_axis(i * i)), "a bound of loop k is not affine"),
    (lambda i: add((A[i, k], k), axis=k), "identity has 1 part, but its item has 2"),
    (lambda i: po.fold(lambda s: (s, s), 0, axis=k), "the state has 1 part, but step gives 2"),
    (lambda i: po.fold(lambda s: s, k, axis=k), "the initial value of a fold cannot use its axis k"),
    (lambda i: po.placeholder((m,), name="Z")[i], "C reads Z, which is not among the program's inputs"),
]
IN_A_CALL = [
    (lambda: po.compute((m,), lambda i: None), "expected an expression or a number, not None"),
    (lambda: po.compute((m, n), lambda i: 0), "the shape has 2 dimensions, but the function takes (i)"),
    (lambda: po.compute((m,), lambda i: (i, i), name=("C",)), "compute is given 1 name for 2 values"),
    (lambda: po.compute((m / 2,), lambda i: 0), "a shape must be computed in integers; divide with //"),
    (lambda: po.compute((k,), lambda i: 0), "a shape cannot depend on an axis"),
    (
        lambda: po.compute((m,), lambda i: po.compute((n,), lambda j: A[i, j])),
        "the axis i of another compute",
    ),
    (lambda: po.placeholder((-1,)), "negative extent -1"),
    (lambda: po.placeholder((m,), name="a b"), "a name must be an identifier"),
    (lambda: po.sizes(3), "sizes takes a string of names"),
    (lambda: po.program([A], [A]), "A is an input, so it cannot be an output"),
    (lambda: po.program([A, A], []), "the input A is listed twice"),
    (lambda: po.program([A], []), "at least one output"),
    (lambda: po.program([np.ones(3)], []), "an input must be a placeholder"),
    (lambda: po.program([A], [A[0, 0]]), "an output must be a tensor"),
    (lambda: po.ops.softmax(A, axis=2), "axis 2 is out of bounds for an array of 2 dimensions"),
    (lambda: po.ops.softmax(A, axis=(1, -1)), "axis 1 is given twice"),
    (lambda: po.ops.pad(A, ((1, 1),)), "a pair (before, after) for each of the 2 axes of A"),
    (lambda: po.ops.pad(B, ((1, 1),), value=-1), "-1 is out of bounds for uint8"),
    (lambda: po.ops.pad(B, ((1, 1),), value=np.inf), "cannot be padded with inf"),
    (lambda: po.ops.einsum("ij,jk", A), "describes 2 operands, but einsum is given 1"),
    (lambda: po.ops.einsum("i", A), "does not fit its operand, which has 2 dimensions"),
    (lambda: po.ops.einsum("ij->k", A), "'k' in the result"),
    (lambda: po.ops.einsum("ii", F), "axis 1 of F differs in extent"),
]


def assert_refused_at(function, action, message):
    with pytest.raises(po.SourceError) as caught:
        action()
    assert message in caught.value.reason
    assert (caught.value.file, caught.value.line) == (__file__, function.__code__.co_firstlineno)
    assert "lambda" in str(caught.value) and str(caught.value).endswith("^")


@pytest.mark.parametrize(("body", "message"), IN_A_BODY)
def test_a_mistake_in_a_body_is_shown_at_its_line(body, message):
    assert_refused_at(body, lambda: po.program([A, B, F], [po.compute((m,), body, name="C")]), message)


@pytest.mark.parametrize(("call", "message"), IN_A_CALL)
def test_a_mistake_in_a_call_is_shown_at_its_line(call, message):
    assert_refused_at(call, call, message)


def test_a_read_that_is_out_of_range_at_some_sizes_is_refused_by_the_call():
    T = po.compute((n,), lambda j: B[j] + 1, name="T")
    for source in B, T:
        kernel = po.compile(po.Schedule(po.program([B], po.compute((m,), lambda i, X=source: X[i]))))
        assert kernel(data(3, "uint8"), m=3).shape == (3,)
        with pytest.raises(po.ArgumentError, match=rf"\b{source.name}\b"):
            kernel(data(3, "uint8"), m=4)
