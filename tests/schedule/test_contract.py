"""`contract`, and the variants for exact shapes that let `auto` take it."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of
from tests.guard_pages import guarded


def layer(X, W, bias, Y):
    for k in range(len(Y)):
        for y in range(Y.shape[1]):
            total = bias[k]
            for c in range(len(X)):
                for r in range(W.shape[2]):
                    if 0 <= y + r - 1 < X.shape[1]:
                        total += X[c, y + r - 1] * W[k, c, r]
            Y[k, y] = max(total, 0)


def arguments(length=23, channels=3, filters=5):
    shapes = (channels, length), (filters, channels, 3), (filters,), (filters, length)
    return [numbers(*shape, dtype=np.float32) for shape in shapes]


def fixed(function, args, **options):
    schedule = schedule_of(function, *args, **options)
    names = (
        extent.name for p in schedule.program.parameters for extent in schedule.program.arrays[p.name].shape
    )
    return schedule.specialize(**dict(zip(names, (n for each in args for n in each.shape), strict=True)))


def test_a_skipped_tap_does_not_meet_an_infinite_weight():
    plain, infinite = arguments(), arguments()
    infinite[0][:], infinite[1][2, 1, 0] = 1, np.inf
    schedule = fixed(layer, plain).contract("S1", ["y"], 2, rows={"k": 2}, blocks={"y": 9})
    with np.errstate(invalid="ignore"):
        assert_same(layer, schedule, plain, infinite)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('contract("S0", ["y"])', "S0 is not a contraction: it does not add a product"),
        ('contract("S1", ["c"])', "'c' is not a possible column index.*are k, y"),
        ('contract("S1", "y")', "give a list of indices"),
        ('contract("S1", [])', "at least 1 column"),
        ('contract("S1", ["y"], 0)', "at least 1, not 0"),
        ('contract("S1", ["y"], rows={"y": 2})', "'y' is not a possible row index"),
        ('contract("S1", ["y"], sums=["c"])', "sums must list all of 'c' and 'r'"),
        ('parallel("k").contract("S1", ["y"])', "take this step first"),
    ],
)
def test_mistakes(script, message):
    with pytest.raises(po.ScheduleError, match=message):
        fixed(layer, arguments()).apply(script)


def test_it_needs_fixed_sizes_and_may_round():
    with pytest.raises(po.ScheduleError, match="specialize the sizes first"):
        schedule_of(layer, *arguments()).contract("S1", ["y"])
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        fixed(layer, arguments(), strict_fp=True).contract("S1", ["y"])


def test_results_that_feed_later_sums_are_refused():
    def in_place(X, W):
        for y in range(1, X.shape[1]):
            for k in range(len(X)):
                total = np.float32(0)
                for c in range(len(X)):
                    total += X[c, y - 1] * W[k, c]
                X[k, y] = total

    with pytest.raises(po.IllegalTransform, match="take turns"):
        fixed(in_place, [numbers(4, 9, dtype=np.float32), numbers(4, 4, dtype=np.float32)]).contract(
            "S1", ["y"]
        )


def test_each_shape_and_each_stride_has_its_own_code():
    kernel = po.kernel(layer)
    wide = arguments(400, 8, 8)
    for args in arguments(200, 8, 8), arguments(201, 8, 8), [wide[0][:, :200], *arguments(200, 8, 8)[1:]]:
        expected = [each.copy() for each in args]
        layer(*expected)
        kernel(*args)
        np.testing.assert_equal(args, expected)
        assert "contract(" in kernel.schedule_for(*args).script


def test_layers_in_one_kernel():
    def block(X, D, W):
        P = np.pad(X, ((0, 0), (1, 1), (1, 1)))
        T = np.zeros_like(X)
        for r in range(3):
            for s in range(3):
                T += P[:, r : r + X.shape[1], s : s + X.shape[2]] * D[:, r, s, None, None]
        V = np.lib.stride_tricks.sliding_window_view(np.maximum(T, 0), (2, 2), (1, 2))
        U = np.einsum("cyxrs,kcrs->kyx", V, W) + X[:, 1:, 1:]
        return U.max(axis=(1, 2)), U - U.sum(axis=0)

    args = [numbers(*shape, dtype=np.float32) for shape in [(6, 12, 11), (6, 3, 3), (6, 6, 2, 2)]]
    kernel = po.kernel(block)
    np.testing.assert_equal(kernel(*args), block(*args))
    schedule = kernel.schedule_for(*args)
    assert schedule.script.count("contract(") == 2
    assert str(po.Schedule(schedule.program).apply(schedule.script)) == str(schedule)


def test_channels_last_depthwise_is_read_in_place():
    def depthwise(X, W, Y):
        for y in range(len(Y)):
            for c in range(Y.shape[1]):
                for r in range(len(W)):
                    if 0 <= 2 * y + r - 1 < len(X):
                        Y[y, c] += X[2 * y + r - 1, c] * W[r, c]

    args = [numbers(*shape, dtype=np.float32) for shape in [(9, 32), (3, 32), (5, 32)]]
    args[1][0, 3] = np.inf
    schedule = fixed(depthwise, args).contract("S0", ["c"], 2, blocks={"y": 2})
    assert "X_packed" not in str(schedule) and "nan" not in str(schedule)
    with np.errstate(invalid="ignore"):
        assert_same(depthwise, schedule, args)


def test_clipped_slices():
    def clipped(X, W, Y):
        n = X.shape[1]
        for r in range(3):
            first, stop = max(0, 1 - r), min(n, n + 1 - r)
            Y[:, first:stop] += W[:, :, r] @ X[:, first + r - 1 : stop + r - 1]

    X, W, _, Y = arguments(70, 5, 7)
    kernel, expected = po.kernel(clipped), Y.copy()
    clipped(X, W, expected)
    kernel(X, W, Y)
    np.testing.assert_equal(Y, expected)
    assert "contract(" in kernel.schedule_for(X, W, Y).script


def assert_kernel_agrees(function, *args):
    """Returns the script. The arguments end at guard pages."""
    kernel, expected, actual = po.kernel(function), [each.copy() for each in args], [*map(guarded, args)]
    np.testing.assert_equal(kernel(*actual), function(*expected))
    np.testing.assert_equal(actual, expected)
    return kernel.schedule_for(*actual).script


def test_a_recurrence_after_the_sum_keeps_its_temporary():
    def smoothed(X, W, Y):
        T, U = np.zeros_like(Y), np.zeros((len(Y), Y.shape[1] + 1), np.float32)
        for k, x, c, r in np.ndindex(*Y.shape, len(X), 3):
            T[k, x] += X[c, x + r] * W[k, c, r]
        for k, x in np.ndindex(Y.shape):
            U[k, x + 1] = T[k, x] - U[k, x]
        Y[:] = np.maximum(U[:, 1:], 0)

    args = (numbers(*shape, dtype=np.float32) for shape in [(8, 130), (16, 8, 3), (16, 128)])
    assert "contract(" in assert_kernel_agrees(smoothed, *args)


def spare_channels(X, W, Y):
    Y[:] = 0
    for k in range(len(W)):
        for y in range(Y.shape[1]):
            for x in range(Y.shape[2]):
                for r in range(3):
                    for s in range(3):
                        Y[k, y, x] += X[k, y + r, x + s] * W[k, r, s]


def test_neither_factor_is_read_for_elements_that_get_no_term():
    args = [numbers(*shape, dtype=np.float32) for shape in [(8, 34, 34), (8, 3, 3), (16, 32, 32)]]
    assert "contract(" in assert_kernel_agrees(spare_channels, *args)
    expected, actual = [each.copy() for each in args], [*map(guarded, args)]
    spare_channels(*expected)
    # Here the shapes of X and W are names.
    po.compile(fixed(spare_channels, args).contract("S1", ["x"]))(*actual)
    np.testing.assert_equal(actual, expected)


def test_a_phase_that_lacks_its_first_tap_keeps_the_others():
    def scatter(X, W, Y):
        T = np.zeros((7, 47), np.float32)
        for x in range(-1, 20):
            for r in range(1, 6):
                for k in range(5):
                    for c in range(4):
                        T[k, 39 - 2 * x + r] += W[k, c, r - 1] * X[c, x + 1]
        Y[:, 1:-1] += T[:, 1:-1]

    args = (numbers(*shape, dtype=np.float32) for shape in [(4, 21), (5, 4, 5), (7, 47)])
    assert "contract(" in assert_kernel_agrees(scatter, *args)


def test_a_start_that_is_a_recurrence_keeps_its_temporary():
    def ramp(X, W, b, Y):
        T = np.zeros((len(Y), Y.shape[1] + 1), np.float32)
        for k, x in np.ndindex(Y.shape):
            T[k, x + 1] = T[k, x] + b[k]
        for k, x, c, r in np.ndindex(*Y.shape, len(X), 3):
            T[k, x + 1] += X[c, x + r] * W[k, c, r]
        Y[:] = T[:, 1:]

    args = (numbers(*shape, dtype=np.float32) for shape in [(4, 66), (8, 4, 3), (8,), (8, 64)])
    assert "contract(" in assert_kernel_agrees(ramp, *args)


def test_a_border_is_not_filled_if_the_other_factor_ends_there():
    def both(X, Z, Y):
        for x in range(len(Y)):
            for r in range(20):
                if x + r < len(X):
                    Y[x] += X[x + r] * Z[x + r]

    with pytest.raises(po.ScheduleError, match="would touch other elements"):
        fixed(both, [numbers(n, dtype=np.int32) for n in (20, 20, 5)]).fill_border("S0")


def test_a_border_as_a_continue_with_a_stride_from_an_argument():
    def strided(X, W, Y, stride):
        for k, y, x in np.ndindex(Y.shape):
            for r, s in np.ndindex(3, 3):
                row, column = stride * y + r - 1, x + s - 1
                if row < 0 or row >= len(X) or column < 0 or column >= X.shape[1]:
                    continue
                Y[k, y, x] += X[row, column] * W[k, r, s]

    X, W, Y = (numbers(*shape, dtype=np.float32) for shape in [(13, 9), (5, 3, 3), (5, 7, 9)])
    kernel, expected = po.kernel(strided), Y.copy()
    assert "contract(" in kernel.schedule_for(X, W, Y, 2).script
    strided(X, W, expected, 2)
    kernel(X, W, Y, 2)
    np.testing.assert_equal(Y, expected)


def test_a_matrix_of_filters_with_a_window_of_one():
    def patches(X, W):
        F = W.transpose(1, 2, 0).reshape(-1, len(W))
        M = np.empty((X.shape[1] - W.shape[2] + 1, *W.shape[1:]), X.dtype)
        for r in range(W.shape[2]):
            M[:, :, r] = X[:, r : r + len(M)].T
        return M.reshape(len(M), -1) @ F

    for taps in 1, 3:
        args = numbers(8, 70, dtype=np.float32), numbers(9, 8, taps, dtype=np.float32)
        assert "vectorize(" in assert_kernel_agrees(patches, *args)
