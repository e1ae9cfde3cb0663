"""`po.compile`: sizes, outputs, options and refusals."""

import numpy as np
import pytest

import polyopt as po
from polyopt.runtime.jit.machines import can_run


def reversal():
    n = po.sizes("n")
    A = po.placeholder((n,), "float64", name="A")
    return po.program([A], [po.compute((n,), lambda i: A[n - 1 - i], name="R")])


@pytest.fixture(scope="module")
def reverse():
    return po.compile(reversal())


@pytest.fixture(scope="module")
def sum_and_difference():
    m, n = po.sizes("m n")
    A, B = (po.placeholder((m, n), "int32", name=name) for name in "AB")
    results = po.compute((m, n), lambda i, j: (A[i, j] + B[i, j], A[i, j] - B[i, j]), name=("S", "D"))
    return po.compile(po.program([A, B], list(results)))


def test_a_new_output(reverse):
    assert reverse(np.arange(3.0)).tolist() == [2, 1, 0]
    assert reverse(A=np.arange(0.0)).shape == (0,)


@pytest.mark.parametrize(
    "make", [lambda a: np.empty(9), lambda a: np.empty(18)[::-2], lambda a: np.empty(9, ">f8"), lambda a: a]
)
def test_out_may_be_strided_swapped_or_the_input_itself(reverse, make):
    a = np.arange(9.0)
    out = make(a)
    assert reverse(a, out=out) is out
    assert out.tolist() == list(range(8, -1, -1))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty(4), r"out \(for R\) must have shape \(3,\), not \(4,\)"),
        (np.empty(3, "f4"), r"out \(for R\) must have dtype float64, not float32"),
        (np.broadcast_to(0.0, 3), r"out \(for R\) is read-only"),
        ((np.empty(3), np.empty(3)), r"one array for each output \(R\), not 2"),
        ((), r"one array for each output \(R\), not 0"),
    ],
)
def test_a_wrong_out(reverse, out, message):
    with pytest.raises(po.ArgumentError, match=message):
        reverse(np.arange(3.0), out=out)


def test_out_is_never_positional(reverse):
    with pytest.raises(po.ArgumentError, match="takes 1 argument, not 2"):
        reverse(np.arange(3.0), np.empty(3))


def test_several_outputs(sum_and_difference):
    a, b = np.arange(12, dtype="i4").reshape(2, 2, 3)
    expected = a + b, a - b
    np.testing.assert_array_equal(sum_and_difference(a, b), expected)
    out = np.empty_like(a), np.empty_like(a)
    results = sum_and_difference(a, b, out=out)
    assert results[0] is out[0] and results[1] is out[1]
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(sum_and_difference(a, b, out=(None, out[0])), expected)
    np.testing.assert_array_equal(sum_and_difference(a, b, out=(b, a)), expected)


def test_shapes_that_disagree(sum_and_difference):
    message = r"B.shape\[1\] is 4, but must be n, with n = 3 \(from A.shape\[1\]\)"
    with pytest.raises(po.ArgumentError, match=message):
        sum_and_difference(np.zeros((2, 3), "i4"), np.zeros((2, 4), "i4"))


def test_sizes_come_from_affine_extents_and_keywords():
    n, copies = po.sizes("n copies")
    A = po.placeholder((2 * n + 1,), "float64", name="A")
    f = po.compile(po.program([A], [po.compute((copies, n), lambda c, i: A[2 * i + 1], name="B")]))
    assert f(np.arange(5.0), copies=2).tolist() == [[1, 3], [1, 3]]
    assert f(np.arange(5.0), copies=np.int8(1), n=2).tolist() == [[1, 3]]
    for length, keywords, message in [
        (4, {"copies": 1}, r"A.shape\[0\] is 4, but must be 2 \* n \+ 1"),
        (5, {"copies": 1, "n": 3}, r"A.shape\[0\] is 5, but must be 2 \* n \+ 1, with n = 3"),
        (5, {}, r"fixes the size copies; pass copies=\.\.\."),
        (5, {"copies": 1.5}, "copies must be an integer, not float"),
        (5, {"copies": -1}, "negative"),
        (5, {"copies": 1, "width": 1}, "has no parameter width"),
        (5, {"copies": 2**61}, "not enough memory for B"),
        (2**21 + 1, {"copies": 2**39}, "not enough memory for B"),
    ]:
        with pytest.raises(po.ArgumentError, match=message):
            f(np.arange(float(length)), **keywords)


def test_scalars_are_converted_only_if_they_fit():
    scale, step = po.scalar("float32", name="scale"), po.scalar("int8", name="step")
    f = po.compile(po.program([scale, step], [po.compute((), lambda: scale * step, name="P")]))
    for a in 2, 2.0, np.float32(2), np.float64(2), np.array(2.0):
        for b in -128, np.int8(-128), np.int64(-128):
            result = f(a, b)
            assert type(result) is np.float32 and result == -256
    for b, message in (128, "step = 128 does not fit in int8"), (1.0, "step must be an integer, not float"):
        with pytest.raises(po.ArgumentError, match=message):
            f(1.0, b)
    with pytest.raises(po.ArgumentError, match="scale must be a number, not str"):
        f("1", 1)


C_SOURCE = """
void rows(int m, int n, int stride, const double *A, double *B) {
  for (int i = 0; i < m; i++)
    for (int j = 0; j < n; j++)
      B[i] += A[i * stride + j];
}
"""


@pytest.mark.parametrize(("n", "stride", "length"), [(4, 4, 12), (2, 4, 10), (5, 2, 9), (3, 0, 3)])
def test_a_flat_pointer_with_whole_partial_or_overlapping_rows(tmp_path, n, stride, length):
    (tmp_path / "rows.c").write_text(C_SOURCE)
    f = po.compile(po.from_c(tmp_path / "rows.c"))
    A, B = np.arange(float(length)), np.zeros(3)
    f(3, n, stride, A, B)
    assert B.tolist() == [A[i * stride : i * stride + n].sum() for i in range(3)]
    f(3, n, stride, np.repeat(-A[::-1], 2)[::-2], B)
    assert not B.any()
    with pytest.raises(po.ArgumentError, match="out of bounds"):
        f(3, n, stride, A[:-1], B)
    assert not B.any()


def test_strict_fp_refuses_a_schedule_that_reassociates():
    @po.kernel
    def total(A):
        s = 0.0
        for k in range(len(A)):
            s += A[k]
        return s

    values = np.random.default_rng(0).standard_normal(1001)
    program = total.program(values)
    with pytest.raises(po.IllegalTransform):
        po.compile(po.Schedule(program).vectorize("k"), strict_fp=True)
    assert po.compile(program, strict_fp=True)(values) == total.py_func(values)


def test_threads(monkeypatch):
    monkeypatch.setenv("POLYOPT_NUM_THREADS", "3")
    assert po.compile(reversal()).threads == 3
    assert po.compile(reversal(), threads=2).threads == 2
    monkeypatch.setenv("POLYOPT_NUM_THREADS", "many")
    with pytest.raises(
        po.Error, match="POLYOPT_NUM_THREADS must be a whole number from 1 to 512, not 'many'"
    ):
        po.compile(reversal())
    for threads in 0, -1, 1.0, True, 10**6:
        with pytest.raises(po.Error, match="threads must be a whole number"):
            po.compile(reversal(), threads=threads)


@pytest.mark.parametrize("name", ["sse2", "avx2", "avx512", "neon"])
def test_a_target_runs_or_is_refused(name):
    schedule = po.Schedule(reversal(), target=po.Target.named(name)).vectorize("i")
    if can_run(schedule.target):
        assert po.compile(schedule)(np.arange(19.0)).tolist() == list(range(18, -1, -1))
    else:
        with pytest.raises(po.Error, match=r"this machine .* cannot run code for"):
            po.compile(schedule)


def test_what_cannot_be_compiled():
    text = po.from_isl(
        domain="{ S[i] : 0 <= i < 4 }", reads="{ }", writes="{ S[i] -> A[i] }", schedule="{ S[i] -> [i] }"
    )
    with pytest.raises(po.Error, match="isl text have no bodies"):
        po.compile(text)
    with pytest.raises(po.Error, match=r"not Kernel: call its .program\(...\)"):
        po.compile(po.kernel(lambda x: x))
