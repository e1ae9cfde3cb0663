import math

import numpy as np
import pytest

import polyopt as po
from polyopt.model.analysis.reductions import with_reductions
from polyopt.model.expr import TRUE, Checked, Op, Select
from polyopt.model.program import Role
from tests.frontends.python.agreement import agrees, data, defined, program, raises_alike, temporaries

LENGTHS = (0, 1, 2, 7)


def vectors(count, dtype="float64", lengths=LENGTHS):
    return [tuple(data(n, dtype=dtype, seed=seed) for seed in range(count)) for n in lengths]


def gemm(alpha, A, B, C):
    m, depth = A.shape
    for i in range(m):
        for j in range(B.shape[1]):
            for k in range(depth):
                C[i, j] += alpha * A[i, k] * B[k, j]


def test_a_nest_keeps_the_users_names_and_expressions():
    p = program(gemm, 1.5, data(2, 3), data(3, 4), data(2, 4))
    assert p.sizes == ("m", "depth", "B_dim0", "B_dim1", "C_dim0", "C_dim1")
    (s,) = p.statements
    assert (s.name, s.iterators, s.location.text.strip()[:7]) == ("S0", ("i", "j", "k"), "C[i, j]")
    assert (s.values[0].name, s.values[0].args[0], s.values[0].args[1].name) == ("add", s.targets[0], "mul")
    assert (p.fallback, p.conditions, p.requirements) == (None, (), ())


def test_steps_bounds_and_directions():
    def f(A, lo, hi):
        for i in range(hi, lo, -3):
            for j in range(max(i - 4, 0), min(i + 1, len(A)), 2):
                A[j] = A[j] * 3 + i
        for i in reversed(range(1, len(A), 3)):
            A[i] = A[i - 1] - A[i] // 2

    agrees(
        f, *((data(n, dtype="int64"), lo, hi) for n in (0, 5, 11) for lo, hi in ((0, 9), (-2, 13), (4, 4)))
    )


def test_integer_locals_stay_affine():
    def f(A, B):
        c = len(A) // 2
        for i in range(c):
            ii = 2 * i + 1
            if i < 2:
                low = 0
            else:
                low = i - 2
            B[low] += A[ii] * c

    p = program(f, data(4), data(4))
    assert [s.name for s in p.statements] == ["S0"]
    assert all(access.exact for access in p.statements[0].accesses)
    agrees(f, *vectors(2))


def test_products_of_sizes_are_derived():
    def f(A, m, n):
        if m != 0 and n % m == 0:
            A[0] = n // m
        for i in range(m * n):
            A[i] += i
        for i in range(7 // n):
            A[i] -= 1

    agrees(f, (data(12), 3, 4), (data(12), 0, 1), (data(12), 2, 6))
    raises_alike(f, data(12), 2, 0, match="division by zero")


def test_an_integer_parameter_is_a_size_only_where_it_steers():
    def f(A, n, bias, shift):
        for i in range(n):
            A[i + shift] = A[i] * bias

    p = program(f, data(9), 3, 4, np.int32(1))
    assert {"n", "shift"} <= set(p.sizes) and p.arrays["bias"].role is Role.SCALAR
    assert all(access.exact for access in p.statements[0].accesses)
    agrees(f, (data(9), 3, 2**40, np.int32(2)), (data(9), np.uint8(4), np.int16(-3), 1))


def test_flat_subscripts_become_rows_and_columns():
    def f(A, B, m, n):
        for i in range(m):
            for j in range(1, n):
                B[j * m + i] = A[i * n + j] - A[(i + 1) * n - j]

    p = program(f, data(6), data(6), 2, 3)
    assert p.arrays["A"].flat and all(access.exact for access in p.statements[0].accesses)
    agrees(f, (data(12), data(12), 3, 4), (data(14), data(13), 4, 3), (data(0), data(0), 0, 0))

    def overrunning(A, n, width):
        for i in range(3):
            for j in range(width):
                A[i * n + j] += i + A[i * n]

    agrees(overrunning, *((data(20), n, 4) for n in (5, 4, 2, 0, -1)))


def test_iteration_over_arrays():
    def f(A, x, out):
        for i, row in enumerate(A):
            for a, b in zip(row, reversed(x), strict=False):
                out[i] += a * b
        for n, value in enumerate(x[::-1], 3):
            out[0] = out[0] / 2 + n * value
        for (i, a), j in zip(enumerate(x), range(5, 0, -2), strict=False):
            out[0] += i * a - j

    agrees(f, (data(3, 4), data(4), data(3)), (data(2, 5), data(3), data(2)), (data(1, 0), data(0), data(1)))


def test_rows_have_names():
    def f(A, order):
        for i in range(len(A)):
            k = order[i]
            row = A[k]
            k = 0
            for j in range(row.size):
                row[j] += A[i][j] + k

    agrees(f, (data(3, 4), np.array([2, -1, 0], np.int8)))


def test_a_row_stays_the_same_when_its_index_changes():
    def f(A, at):
        row = A[at[0]]
        at[0] = 0
        row[1] = 99

    agrees(f, (data(3, 2), np.array([2])))


def test_tuple_assignment():
    def f(A, P):
        a, b = 0, 1
        for i in range(len(A) // 2):
            a, b = b, a + b
            A[i], A[-1 - i] = A[-1 - i] + a, A[i]
        P[0], P[P[0]] = P[1], P[0]
        k, P[k] = P[2], P[3]
        x = y = A.size + P[1]
        first, *_, last = P[0], P[1], P[2], P[3]
        return a, x * y, first - last

    agrees(f, *((data(n), np.array([1, 3, 0, 2])) for n in LENGTHS))


def test_negative_subscripts():
    def f(A, B, k):
        for i in range(len(A)):
            B[i] = A[i - 1] + A[-1] * A[-1 - i] + A[i - k] + (A[i - 1] if i > 0 else 0)

    agrees(f, *((data(n), data(n), k) for n in (1, 2, 7) for k in (0, 1)))
    raises_alike(f, data(2), data(2), 3, match="out of bounds")

    def third_last(A):
        return A[-3]

    agrees(third_last, (data(3),), (data(5),))
    raises_alike(third_last, data(2), match="out of bounds")


def test_a_subscript_that_is_negative_only_at_odd_sizes_stays_plain():
    def f(A, B):
        for i in range(len(B)):
            B[i] = A[len(A) - 1 - i]

    assert isinstance(program(f, data(3), data(3)).statements[0].values[0].indices[0], Op)
    agrees(f, (data(5), data(5)), (data(3), data(5)))


def test_subscripts_of_a_slice_count_within_the_slice():
    def f(A, k):
        inner = A[1:-1]
        if A[0] > 0:
            inner[k] = inner[-2]

    agrees(f, *((np.arange(1.0, 7), k) for k in (0, 3, -1, -4)), (np.zeros(2), 5))
    with pytest.raises(po.ArgumentError, match="out of bounds"):
        po.kernel(f, schedule="")(np.arange(1.0, 7), 4)


def test_subscripts_from_data_are_checked():
    def histogram(values, counts):
        for i in range(len(values)):
            counts[values[i]] += 1

    arguments = data(20, dtype="int8"), np.zeros(40, np.int32)
    assert isinstance(program(histogram, *arguments).statements[0].targets[0].indices[0], Checked)
    agrees(histogram, arguments)


def test_conditions_on_data():
    def f(A, B):
        for i in range(len(A)):
            if i > 0 and A[i - 1] > 0:
                A[i - 1] = -A[i - 1]
                B[i] = A[i - 1]
            elif A[i] < -2 or not (i % 2 or B[i] > 1):
                for j in range(i):
                    A[i] += B[j]
            else:
                B[i] = 0 < A[i] <= 3

    agrees(f, *vectors(2, lengths=(0, 1, 19)))


def test_a_condition_is_read_once_even_if_the_arguments_overlap():
    def f(A, B):
        if A[0] > 0:
            for j in range(len(B)):
                B[j] = -1

    agrees(f, lambda: (np.ones(4),) * 2)


def test_branches_that_assign_one_element_become_one_statement():
    def f(A, B):
        for i in range(len(A)):
            if A[i] > 1:
                B[i] = 1
            elif A[i] < -1:
                B[i] = -1
            else:
                B[i] = A[i]

    (s,) = program(f, data(3), data(3)).statements
    assert (s.name, s.aliases, s.guard, type(s.values[0])) == ("S0", ("S1", "S2"), TRUE, Select)
    agrees(f, *vectors(2))


def test_argmax_by_hand_is_one_reduction():
    def f(A):
        best, at = -math.inf, -1
        for k in range(len(A)):
            x = A[k]
            if x > best:
                best = x
                at = k
        return at

    update = with_reductions(program(f, data(3, dtype="float32"))).by_name["S2"]
    assert (update.aliases, update.reduction.name) == (("S3",), "argmax")
    agrees(f, *vectors(1, "float32"), *vectors(1, "uint8"))


def test_continue_and_early_return():
    def f(A, limit):
        if len(A) < 2:
            return 0.0
        total = 0.0
        for i in range(len(A)):
            if i % 3 == 1:
                continue
            if A[i] > 0:
                A[i] -= 1
                if A[i] > limit:
                    continue
                total += 100
            total += A[i]
        if total < 0:
            return -total
        A[0] = total
        return total

    agrees(f, *((data(n), limit) for n in (0, 1, 5, 23) for limit in (-9.0, 1.0)))


def test_nested_jumps_do_not_multiply_the_code():
    skips = "".join(
        f"  if A[i] > {n - 6}:\n   A[i] -= 1\n   if (i + {n}) * A[0] > 9: continue\n" for n in range(12)
    )
    f = defined(f"def f(A):\n for i in range(len(A)):\n{skips}  A[i] *= 2")
    assert len(program(f, data(3)).statements) <= 5 * 12
    agrees(f, (data(17),))

    def g(A, n):
        if n > 1:
            if len(A) < 3:
                return 1, A[0]
        if A[0] > 0:
            if A[1] > 0:
                return 2, A[1]
        A[0] = 0
        return 3, A[-1]

    agrees(g, *((data(length, seed=seed), n) for length in (2, 4) for n in (1, 2) for seed in range(5)))


def test_many_remainders_do_not_swamp_the_domains():
    cases = "".join(
        f"  elif i % {n} == 1: A[i] = {n}\n" for n in (23, 19, 17, 13, 11, 7, 5, 3, 29, 31, 37, 41, 43)
    )
    f = defined(f"def f(A):\n for i in range(len(A)):\n  if i == 0: pass\n{cases}")
    assert max(s.domain.n_basic_set() for s in program(f, data(3)).statements) <= 64


def test_assertions_on_sizes_are_requirements():
    def f(A, B, block):
        assert A.shape == B.shape, "shapes {differ}"
        if len(A) % block:
            raise ValueError("not a multiple")
        for i in range(len(A)):
            B[i] = A[i]

    agrees(f, (data(6), data(6, seed=1), 3))
    raises_alike(f, data(6), data(7), 3, match="shapes {differ}")
    raises_alike(f, data(6), data(6), 4, match="not a multiple")


def test_a_loops_variable_outlives_it():
    def f(A):
        for i in range(0, len(A), 2):
            A[i] = 0
        return i

    agrees(f, (data(1),), (data(6),), (data(7),))
    raises_alike(f, data(0), match="no assignment to it has run")


def test_loop_variables_are_assigned_and_shadowed():
    def f(A):
        n = len(A)
        for i in range(n):
            n = n - 1
            for i in range(i, 3):  # noqa: B020
                A[i] += n
            i += 1
            A[0] += i

    agrees(f, (data(5),))


def test_a_value_from_the_last_iteration():
    def f(A, B):
        for i in range(len(A)):
            if i > 0:
                B[i] = previous  # noqa: F821
            previous = A[i]  # noqa: F841

    agrees(f, *vectors(2))


def test_parameters_can_be_assigned():
    def f(A, scale, n):
        if n > len(A):
            n = len(A)
        for i in range(n):
            scale *= 0.5
            A[i] *= scale
        return scale

    agrees(f, (data(5), 3.0, 9), (data(5), np.float32(3), 2))


def test_local_arrays():
    def f(A):
        n = len(A)
        sums = np.zeros(n + 1)
        out = np.empty((n, 2), np.float32)
        for i in range(n):
            sums[i + 1] = sums[i] + A[i]
            window = np.zeros(i + 1)
            for j in range(i + 1):
                window[j] += A[j] * j
            out[i, 0], out[i][1] = sums[i + 1], window[-1]
        return out, sums[n]

    assert temporaries(f, data(3)) == {"sums": 1, "window": 1}
    agrees(f, *vectors(1))


RADIUS = 1
WEIGHTS = np.array([[1, 2, 1], [0, 5, 0], [-1, -2, 3]], np.int16)
OFFSETS = [(0, 1), (1, 0), (-1, 0)]
STEPS = (2, -1, 0)


def test_constants_from_the_enclosing_scope():
    gain = 0.25

    def f(A, B):
        for i in range(RADIUS, A.shape[0] - RADIUS):
            for j in range(RADIUS, A.shape[1] - 2):
                for u in range(WEIGHTS.shape[0]):
                    for v in range(3):
                        B[i, j] += WEIGHTS[u, v] * A[i + u - 1, j + v - 1] * gain
                    B[i, j] -= A[i, j + STEPS[u]] * STEPS[-1 - u] + WEIGHTS[1][1]
                for di, dj in OFFSETS:
                    if dj:
                        continue
                    B[i, j] += A[i + di, j + dj] * np.pi

    agrees(f, (data(5, 7, dtype="float32"), data(5, 7)))


def clamp(x, low=0, high=1.5):
    if x < low:
        return low
    return high if x > high else x


def bump(A, i):
    A[i] += 1
    return A[i]


def extremes(row):
    low = high = row[0]
    for x in row:
        low, high = min(low, x), max(high, x)
    return low, high


def test_helpers_are_inlined():
    def f(A, B):
        def twice(x):
            return 2 * x + B[0]

        for i in range(len(A)):
            low, high = extremes(A[i])
            B[i] = clamp(A[i, 0], high=high) + twice(low)
            B[i] += B[i] * bump(B, i) + (bump(B, 0) if low < -3 else 0)

    agrees(f, (data(5, 3), data(5)))


def test_a_helper_in_a_target_runs_after_the_targets_before_it():
    def f(A):
        old, A[bump(A, 0)] = A[0], 7
        return old

    agrees(f, (np.zeros(3, np.int64),))


def test_a_helper_without_effects_is_an_expression():
    def f(A):
        for i in range(len(A)):
            A[i] = clamp(A[i])

    assert len(program(f, data(3)).statements) == 1
    agrees(f, (data(19),))


def test_generator_expressions():
    def f(A, x):
        for i in range(len(A)):
            x[i] = sum(A[i, k] * x[k] for k in range(i) if A[i, k] > -3) + any(a > 4 for a in A[i])
        return max(x), sum(x), all(total < 9 for row in A for total in row), math.prod(x[:2])

    agrees(f, (data(5, 5), data(5)), rtol=1e-14)


def test_three_buffers_that_go_round():
    def f(A, B, C, steps):
        for _ in range(steps):
            C[1:] = B[:-1] - A[1:]
            A, B, C = B, C, A
        A[0] = 7
        return B[1]

    agrees(f, *((data(6), data(6, seed=1), data(6, seed=2), steps) for steps in range(-1, 6)))


def test_subscripts_that_take_turns_are_affine():
    def f(A, steps):
        old, now, new, side, count = 0, 1, 2, 1, 0
        for _ in range(2, steps):
            A[new, 1:] = A[now, :-1] - A[old, 1:]
            old, now, new = now, new, old
            count += 1
        for _ in range(steps):
            A[1 - side, 0] += A[side, 1]
            side ^= 1
            A[side, 2] += count
        return A[now, 1]

    def by_data(A, steps):
        side = 0
        for _ in range(steps):
            A[side, 0] += 1
            if A[0, 0] > 2:
                side = 1 - side

    statements = po.kernel(f).program(data(3, 4), 2).statements
    assert all(access.exact for s in statements if s.iterators for access in s.accesses)
    for function in f, by_data:
        agrees(function, *((data(3, 4), steps) for steps in range(8)))


def test_buffers_that_are_swapped_are_not_copied():
    def f(A, B, steps):
        for _ in range(steps):
            for i in range(1, len(A) - 1):
                B[i] = A[i - 1] + A[i + 1]
            A, B = B, A
        A[0] = 7
        return A[1]

    def g(A, steps):
        old, new = A.copy(), np.zeros_like(A)
        for _ in range(2, steps):
            new[1:] = old[:-1] + 1
            spare = old
            old = new
            new = spare
        return old

    assert temporaries(f, data(5), data(5), 2) == {}
    agrees(f, *((data(6), data(6, seed=1), steps) for steps in (-1, 0, 1, 2, 5)))
    agrees(g, *((data(6), steps) for steps in (0, 3, 4, 7)))


def test_a_variable_that_no_integer_type_holds_is_refused():
    def f(a):
        best = -1
        for value in a:
            if value > 0:
                best = 2**64 - 129
        return best

    with pytest.raises(po.SourceError, match="no 64-bit integer holds both -1 and 18446744073709551487"):
        po.kernel(f)(np.ones(1))


def test_a_subscript_from_a_float_that_overflows():
    def f(out, c):
        for _ in range(3):
            out[min(max(math.floor(1e300 - c), 0), len(out) - 1)] += 1

    with pytest.raises(OverflowError):
        po.kernel(f)(np.zeros(4), np.float32(1))
