"""NumPy statements, against NumPy."""

import numpy as np
import pytest

import polyopt as po
from polyopt.model.analysis.reductions import with_reductions
from tests.frontends.python.agreement import agrees, data, defined, program, raises_alike, temporaries

EXPRESSIONS = [
    "A + x, A.T * 2, x[None, :] - A[:, :1], A[::2, ::-1], A[-1], A[..., 1], A[1:, None, -3:] / 4, A[3:1]",
    "np.where(A > 0, A, x), np.abs(A) ** 0.5, np.maximum(A, 0), (A > 0) & (x < 1), A.clip(-1, 1), -A",
    "A @ x, A.T @ A, x @ x, np.dot(A, x), x @ A.T, np.outer(x, A[:, 0]), A.dot(A.T), np.dot(2, x)",
    "A[None] @ A.T[None], np.einsum('ij,j->i', A, x), np.einsum('ij,kj', A, A), A[:, None, :] @ x",
    "np.add.outer(x, A), np.less.outer(A[0], 1), np.inner(A, A), np.inner(2, x), np.trace(A), A.T.trace()",
    "np.tensordot(A, A), np.tensordot(A, A, (0, 0)), np.tensordot(A, A.T, ([1, 0], [0, 1]))",
    "np.linalg.multi_dot([x, A.T, A, x]), np.linalg.multi_dot((A, A.T, A)), np.linalg.multi_dot([A, x])",
    "A.sum(), A.sum(0), np.sum(A, 1, keepdims=True), A.max(axis=-1), np.min(A), (A > 0).sum(0)",
    "A.mean(), A.mean(axis=(0, 1), keepdims=True), A.var(axis=1), A.std(ddof=1)",
    "np.linalg.norm(A, axis=0), A[:2].prod(axis=0), np.count_nonzero(A), A.size, A.ndim, A.shape[-1]",
    "A.argmax(), A.argmax(1), np.argmin(A, 0, keepdims=True), (A > 0).any(1), np.all(A)",
    "np.zeros_like(A), np.ones((2, len(x)), np.int8), np.full(3, x[0]), A.copy(), A.astype('f4')",
    "A ** 2, (A > 0) ** 2, np.power(A > 0, 2), np.einsum('...j,j', A, x), np.ndarray((2, 3)).size",
    "np.arange(1, len(x), 2) / 2, np.eye(len(x)), np.tril(A, -1), np.array([x[0], 2]), np.cumsum(A, axis=1)",
    "np.roll(A, 1, axis=1), np.roll(x, -2), np.flip(A), x.reshape(-1, 1), np.swapaxes(A, 0, 1) + 0",
    "np.pad(A, 1), np.pad(A, ((0, 2), (1, 0)), 'edge'), np.pad(x, (1, 2), constant_values=7), A[[0, -1]]",
    "np.concatenate([A, x[None] / 2]), np.concatenate((A, A), axis=-1), np.stack([x, A[0]], 1)",
    "A[np.array([0, -1])], A[:, (x > 0) * 1], A[np.arange(1), np.arange(1)], x[(A > 0).astype(int)]",
]


@pytest.mark.parametrize("dtype", ["float64", "int16"])
@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_expressions(expressions, dtype):
    f = defined(f"def f(A, x):\n return {expressions}")
    shapes = [(4, 5), (1, 2)] if dtype == "float64" else [(4, 5)]
    agrees(f, *((data(m, n, dtype=dtype), data(n, dtype=dtype)) for m, n in shapes), rtol=1e-6)


def test_extremes_follow_numpy_on_ties_and_nan():
    def f(A):
        return A.argmax(axis=1), A.argmin(axis=1), A.max(axis=1), A.min(axis=1)

    nan, inf = np.nan, np.inf
    agrees(f, (np.array([[1, 3, 3, 1], [0, nan, 9, nan], [-inf] * 4, [inf] * 4, [nan, 1, 2, 3]]),))
    assert with_reductions(program(f, data(2, 2))).by_name["S0_update"].reduction.name == "argmax"
    raises_alike(f, data(3, 0), match="the argmax of an empty array")


def test_a_slice_stencil_is_its_scalar_form():
    def sliced(A, B, steps):
        for t in range(steps):
            B[1:-1] = (A[:-2] + A[1:-1] + A[2:]) / 3
            A[1:-1] = B[1:-1]

    def scalar(A, B, steps):
        for t in range(steps):
            for i in range(1, len(B) - 1):
                B[i] = (A[i - 1] + A[i] + A[i + 1]) / 3
            for i in range(1, len(A) - 1):
                A[i] = B[i]

    ours, theirs = (program(f, data(5), data(5), 2).statements for f in (sliced, scalar))
    for one, other in zip(ours, theirs, strict=True):
        assert (one.name, one.targets, one.values) == (other.name, other.targets, other.values)
        assert one.domain.is_equal(other.domain)
    agrees(sliced, *((data(n), data(n, seed=1), 3) for n in (0, 1, 2, 3, 8)))


def layer_norm(X, gain, bias):
    mean = X.mean(axis=-1, keepdims=True)
    d = X - mean
    variance = (d * d).mean(axis=-1, keepdims=True)
    return d / np.sqrt(variance + 1e-5) * gain + bias


def test_a_layer_norm_has_temporaries_only_for_rows():
    arguments = data(3, 5, dtype="float32"), data(5, dtype="float32"), data(5, dtype="float32")
    p = program(layer_norm, *arguments)
    for name in temporaries(layer_norm, *arguments):
        assert all("X_dim1" not in extent.variables for extent in p.arrays[name].shape)
    agrees(layer_norm, arguments, (data(3, 5), data(1), data(5)), rtol=1e-6)


def test_costly_values_are_computed_once():
    def softmax(X):
        e = np.exp(X - X.max(axis=1, keepdims=True))
        return e / e.sum(axis=1)[:, None]

    assert sum("'exp'" in repr(s.values) for s in program(softmax, data(2, 3)).statements) == 1
    agrees(softmax, (data(4, 7),), rtol=1e-14)


def test_a_long_chain_of_values_stays_small():
    f = defined("def f(A):\n" + " A = np.sin(A) * A + 1\n" * 30 + " return A")
    assert len(program(f, data(3)).statements) == 30


def test_a_product_is_computed_in_its_target():
    def f(A, B, C):
        C[:] = A @ B
        C += A @ B
        return A @ B

    arguments = data(3, 4), data(4, 5), data(3, 5)
    assert list(program(f, *arguments).by_name) == [
        "S0_init",
        "S0_update",
        "S1_update",
        "S2_init",
        "S2_update",
    ]
    assert temporaries(f, *arguments) == {}
    agrees(f, arguments, (data(3, 0), data(0, 5), data(3, 5)), (data(1, 4), data(4, 5), data(3, 5)))
    agrees(f, lambda: (data(3, 3),) * 3)
    raises_alike(
        f, data(3, 1), data(4, 5), data(3, 5), match="inner dimensions of a product differ: extents 1 and 4"
    )


@pytest.mark.parametrize(
    ("statement", "ranks"),
    [
        ("A[1:] = A[:-1]", [2]),
        ("A[:-1] = A[1:]", []),
        ("A += A.T", [2]),
        ("A[:] = A * 2 + A", []),
        ("A[0] /= A[0, 0]", [0]),
        ("A[1:, 0] /= A[0, 0]", []),
        ("A -= np.outer(A[:, 0], A[0])", [1, 1]),
        ("A[:] = A @ A", [2]),
        ("A[:, ::2] = A[:, ::-2]", [2]),
        ("A[0], A[1] = A[1], A[0]", []),
        ("A[0], A[1] = A[1].copy(), A[0] + 1", [1]),
        ("np.add(A[1:], A[:-1], out=A[1:])", [2]),
        ("A[A < 0] = 0", []),
        ("A[A[:, 0] > 0] *= A[1, 1]", [1, 0]),
        ("A[1:].fill(A[1, 1])", [0]),
    ],
)
def test_the_right_is_read_before_the_left_is_written(statement, ranks):
    f = defined(f"def f(A):\n {statement}")
    assert list(temporaries(f, data(4, 4)).values()) == ranks
    agrees(f, (data(5, 5) + 0.0625,))


def test_overlapping_arguments_behave_as_in_numpy():
    def f(A, B):
        doubled = A * 2
        B[:] = A + 1
        B += doubled

    def shifted():
        base = data(7)
        return base[:-1], base[1:]

    assert temporaries(f, data(3), data(3)) == {}
    agrees(f, shifted)


def test_a_named_value_is_not_changed_by_later_writes():
    def f(A, B):
        old = A + 1
        same = A
        for t in range(2):
            B += old
            A *= 2
        scale = B[0]
        scaled = B * scale
        scale = 0
        return scaled + same + scale

    agrees(f, (data(5), data(5, seed=1)))


def test_two_names_share_one_array():
    def f(A):
        a = b = A * 2
        c = b.T
        c[0] += 1
        a -= 3
        return b, c[1:]

    agrees(f, (data(3, 2),))


def test_an_array_is_rebound_in_a_loop():
    def f(A, x, steps):
        change = 0.0
        for _ in range(steps):
            previous = x
            x = A @ x / 8
            change = np.abs(x - previous).max()
        return x, change

    def g(u, steps):
        for _ in range(steps):
            new = np.zeros_like(u)
            new[1:] = u[:-1] + 1
            u = new
        return u

    def h(u, v, steps):
        for _ in range(steps):
            u, v = u + v, u
        return u - v

    agrees(f, *((data(4, 4), data(4), steps) for steps in (0, 1, 3)))
    agrees(g, *((data(4), steps) for steps in (0, 1, 3)))
    agrees(h, (data(4), data(4, seed=1), 4))


def test_an_array_is_chosen_by_a_branch():
    def f(A, B, n, flag):
        target = A if n > 2 else B
        target[0] = 9
        if flag:
            y = A * 2
        else:
            y = A - B
        return y

    agrees(f, *((data(3), data(3, seed=1), n, flag) for n in (2, 3) for flag in (False, True)))


def test_slices_that_follow_a_loop():
    def lu(A):
        for k in range(len(A)):
            A[k + 1 :, k] /= A[k, k]
            A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])

    def cholesky(A):
        for j in range(len(A)):
            A[j, j] = np.sqrt(A[j, j] - A[j, :j] @ A[j, :j])
            A[j + 1 :, j] = (A[j + 1 :, j] - A[j + 1 :, :j] @ A[j, :j]) / A[j, j]

    for f in lu, cholesky:
        agrees(f, *((data(n, n) + 40 * np.eye(n),) for n in (0, 1, 5)), rtol=1e-13)
    assert temporaries(lu, data(3, 3)) == {}


def test_slices_that_are_usually_clamped_need_no_fallback():
    def f(A, B):
        n = len(A)
        for i in range(0, n, 4):
            A[i : i + 4] -= A[i : i + 4].max()
        for i in range(n):
            B[i] = A[max(i - 1, 0) : i + 2].sum()

    assert program(f, data(5), data(5)).conditions == ()
    agrees(f, *((data(n), data(n)) for n in (0, 1, 4, 9)))


def test_a_negated_parameter_is_taken_to_count_from_the_end():
    def f(A, B, r):
        B[r:-r] = A[2 * r :] - A[: -2 * r]

    assert program(f, data(5), data(5), 1).statements[0].domain.n_basic_set() == 1
    agrees(f, *((data(7), data(7), r) for r in (1, 3, 4, 9)))
    raises_alike(f, data(7), data(7), 0, match="could not be broadcast")


def test_bounds_of_any_sign_and_size():
    def f(A, a, b):
        return A[a:b] * 1, A[b:a:-2] * 1

    agrees(f, *((data(5), a, b) for a in range(-7, 8) for b in range(-7, 8)))


def test_extents_of_one_are_broadcast_and_others_refused():
    def f(A, B, C):
        C[...] = A * B

    agrees(f, *((data(*a), data(*b), data(3, 4)) for a in ((3, 4), (1, 4), (1, 1)) for b in ((3, 1), (3, 4))))
    raises_alike(f, data(3, 4), data(2, 4), data(3, 4), match="broadcast together: extents 3 and 2")
    raises_alike(f, data(3, 4), data(3, 4), data(1, 4), match="could not be broadcast")


def test_a_box_filter_by_reshaping():
    def f(image):
        h = len(image)
        return image.reshape(h // 2, 2, -1, 3).mean(axis=(1, 3)).astype(np.uint8)

    agrees(f, (data(4, 9, dtype="uint8"),))
    raises_alike(f, data(5, 9, dtype="uint8"), match="reshape")


def test_an_array_with_no_dimensions():
    def f(A, total):
        total += A.sum()
        total[...] = total * 2
        return total[()] + 1

    agrees(f, (data(4), np.array(1.5)))


def test_an_einsum_that_sums_nothing_is_a_view():
    def f(A):
        diagonal = np.einsum("ii->i", A)
        diagonal += A[0]
        np.einsum("ij->ji", A)[0] = diagonal[::-1]
        return diagonal

    agrees(f, *((data(n, n),) for n in (1, 2, 5)))
    A = data(3, 3)
    assert np.shares_memory(po.kernel(f, schedule="")(A), A)
