"""Kernels whose control flow depends on data, each with a way to make arguments of some size."""

import math

import numpy as np

KERNELS = {}


def case(arguments):
    def register(function):
        KERNELS[function.__name__] = function, arguments
        return function

    return register


def floats(n, rng):
    return (rng.random(n),)


def integers(n, rng):
    return (rng.integers(1, 60, n),)


def csr(n, rng):
    starts = np.concatenate(([0], np.cumsum(rng.integers(0, 21, n))))
    return starts, rng.integers(0, 7, starts[-1]), rng.random(starts[-1]), rng.random(7)


@case(csr)
def sparse_rows(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        for at in range(starts[row], starts[row + 1]):
            y[row] += values[at] * x[columns[at]]
    return y


@case(csr)
def sparse_slices(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        low, high = starts[row], starts[row + 1]
        y[row] = values[low:high] @ x[columns[low:high]]
    return y


@case(csr)
def sparse_total(starts, columns, values, x):
    total, counts = 0.0, np.zeros(len(x), np.int64)
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * row
            counts[columns[at]] += 1
    return total, counts


@case(lambda n, rng: (rng.integers(-n, n + 1, (5, 2)), rng.random(n), rng.random(n)))
def ranges_that_wrap(ends, x, out):
    for r in range(len(ends)):
        for k in range(ends[r, 0], ends[r, 1]):
            out[k] += x[k] * r
        out[ends[r, 0] : ends[r, 1] : 2] += 1
        out[ends[r, 1] : ends[r, 0] : -3] *= x[ends[r, 1] : ends[r, 0] : -3]


@case(lambda n, rng: (rng.random(n), 0.9))
def first_above(x, level):
    for i in range(len(x)):
        if x[i] > level:
            return i
    return -1


@case(lambda n, rng: (rng.integers(0, 30, (n, 5)), 7))
def first_place(table, wanted):
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            if table[i, j] == wanted:
                return i, j
            if table[i, j] == 0:
                return -2, j
    return -1, -1


def escape(x, y, limit):
    a = b = 0.0
    for step in range(limit):
        a, b = a * a - b * b + x, 2 * a * b + y
        if a * a + b * b >= 4:
            return step
    return limit


@case(lambda n, rng: (np.zeros((3, n), np.uint8), 40))
def escape_in_a_helper(image, limit):
    height, width = image.shape
    for y in range(height):
        for x in range(width):
            image[y, x] = escape(-2 + x * 3 / width, y / height, limit)


@case(lambda n, rng: (rng.normal(size=n), 25))
def counter_after_break(c, limit):
    times = np.empty(len(c), np.int32)
    for i in range(len(c)):
        z = 0.0
        for step in range(limit):
            z = z * z + c[i]
            if abs(z) > 2:
                break
        times[i] = step
    return times


@case(integers)
def collatz(starts):
    lengths = np.zeros(len(starts), np.int64)
    for i, n in enumerate(starts):
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            lengths[i] += 1
    return lengths


@case(floats)
def newton_roots(a):
    roots = np.empty_like(a)
    for i in range(len(a)):
        x = 1.0
        while True:
            step = (x * x - a[i]) / (2 * x)
            x -= step
            if abs(step) < 1e-12:
                break
        roots[i] = x + step
    return roots


@case(floats)
def insertion_sort(a):
    for i in range(1, len(a)):
        item, j = a[i], i - 1
        while j >= 0 and a[j] > item:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = item


@case(lambda n, rng: (np.sort(rng.random(n)), rng.random(19)))
def bisections(table, wanted):
    places = np.empty(len(wanted), np.int64)
    for q in range(len(wanted)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < wanted[q]:
                low = middle + 1
            else:
                high = middle
        places[q] = low
    return places


@case(lambda n, rng: (n * 3 + 2,))
def sieve(n):
    is_prime = np.ones(n, np.bool_)
    is_prime[:2] = False
    for i in range(2, int(math.sqrt(n)) + 1):
        if is_prime[i]:
            for j in range(i * i, n, i):
                is_prime[j] = False
    return is_prime


@case(integers)
def primes_by_else(numbers):
    count = 0
    for n in numbers:
        for d in range(2, n):
            if n % d == 0:
                break
        else:
            count += 1
    return count


@case(lambda n, rng: (rng.integers(0, 9, (n, 4)),))
def leaves_two_loops(table):
    total = 0
    for i in range(len(table)):
        for j in range(4):
            if table[i, j] == 8 and j == 3:
                break
            if table[i, j] < 2:
                continue
            total += table[i, j]
        else:
            continue
        total = -total
        break
    return total


@case(lambda n, rng: (rng.random(n), int(rng.choice([-3, 1, 2, 7]))))
def every_so_often(x, step):
    total = 0.0
    for i in range(0 if step > 0 else len(x) - 1, len(x) if step > 0 else -1, step):
        total = total / 2 + x[i]
    return total


@case(lambda n, rng: (rng.random(n), 7))
def chunk_means(x, width):
    means = np.empty(len(x) // width)
    for c in range(len(means)):
        means[c] = x[c * width : (c + 1) * width].mean()
    return means


@case(lambda n, rng: (rng.random(n), rng.random(n), 5))
def tiles_of_any_width(x, y, width):
    for start in range(0, len(x), width):
        for i in range(start, min(start + width, len(x))):
            y[i] += x[i] - x[start]


@case(lambda n, rng: (rng.random((n + 2, 9)), 1e-2))
def relaxation(u, tolerance):
    steps, change = 0, 1.0
    while change > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4
        change = np.abs(u - old).max()
        steps += 1
    return steps


@case(lambda n, rng: (rng.random(n + 2), 10.0 ** -rng.integers(1, 9), 30))
def swapped_until_settled(u, tolerance, most):
    v = u.copy()
    for step in range(most):
        change = 0.0
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i] + u[i + 1]) / 3
            change = max(change, abs(v[i] - u[i]))
        if change < tolerance:
            break
        u, v = v, u
    return u + 2 * v, step


@case(lambda n, rng: (rng.random((n + 1, n + 1)),))
def power_iteration(A):
    x = np.ones(len(A))
    for _ in range(100):
        y = A @ x
        y /= np.sqrt((y * y).sum())
        if np.abs(y - x).max() < 1e-6:
            return y
        x = y
    return x


@case(lambda n, rng: (rng.random(n), rng.random(n)))
def counts_with_while(x, y):
    i = 1
    while i < len(x) - 1:
        y[i] = x[i - 1] + x[i + 1]
        i += 2
    k = len(x)
    while k > 0:
        if y[k - 1] > 1.5:
            break
        k = k - 1
    return i, k


@case(lambda n, rng: (rng.integers(0, 2, (n, 6)),))
def stack_for_each_row(bits):
    depths = np.zeros(len(bits), np.int64)
    for r in range(len(bits)):
        stack, top = np.empty(8, np.int64), 1
        stack[0] = 0
        while top:
            top -= 1
            at = stack[top]
            depths[r] += at
            for step in (1, 2):
                if at + step >= 6 or top > 5:
                    break
                if bits[r, at + step]:
                    stack[top] = at + step
                    top += 1
    return depths


@case(lambda n, rng: (rng.random(n), rng.integers(0, 6, 4)))
def scratch_of_any_length(x, lengths):
    total = 0.0
    for k in range(len(lengths)):
        powers = np.ones(lengths[k] + 1)
        for p in range(1, len(powers)):
            powers[p] = powers[p - 1] * x.sum()
        total += powers[::-1].cumsum().max()
    return total


@case(lambda n, rng: (rng.random(n + 3), rng.integers(1, 3, 6)))
def broadcasts_one_element(x, lengths):
    total = 0.0
    for k in range(len(lengths)):
        total += (x[: lengths[k]] * x[1:3]).sum()
    return total


def segments(n, rng):
    """Rows in order, or now and then out of order, so that they overlap."""
    starts, _, values, _ = csr(n, rng)
    if n % 2:
        starts = rng.integers(-3, len(values) + 1, n + 1) * (len(values) > 3)
    return starts, values + 1


@case(segments)
def normalised_rows(starts, values):
    for row in range(len(starts) - 1):
        low, high = starts[row], starts[row + 1]
        total = 1.0
        for at in range(low, high):
            total += values[at]
        for at in range(low, high):
            values[at] /= total


@case(segments)
def sorted_segments(starts, values):
    for row in range(len(starts) - 1):
        part = values[starts[row] : starts[row + 1]]
        part += row
        for i in range(1, len(part)):
            j = i
            while j > 0 and part[j - 1] > part[j]:
                part[j - 1], part[j] = part[j], part[j - 1]
                j -= 1


@case(lambda n, rng: (rng.integers(-2, 8, n + 1), rng.integers(-2, 8, (n + 1, 2))))
def slices_backwards(a, M):
    """Its fallback must not take an access in a body for one that is sure to happen."""
    total, fuel = 0, 2
    while fuel:
        fuel -= 1
        total += (a[1 : total % 9 - 2 : -1] * M[1 : total % 9 - 2 : -1, 0]).sum()
    return total + a[3:].sum()


@case(lambda n, rng: (rng.random((n, n + 1)),))
def pyramid(A):
    """That an extent has a largest value must not give a temporary that size."""
    total = 0.0
    while min(A.shape) >= 2:
        h, w = A.shape[0] // 2, A.shape[1] // 2
        A = A[: 2 * h, : 2 * w].reshape(h, 2, w, 2).mean(axis=(1, 3))
        total += A.max()
    return total


@case(lambda n, rng: (rng.integers(1, 60, n + 5), n % 6))
def left_out_by_an_assumption(a, k):
    """The optimised code takes `3 <= k` for the slice, so that it never reaches the `while`."""
    total, j = 0, k
    while j < 3:
        total += (a * j).sum()
        if total % 3 == 0:
            break
        j += 1
    return total + a[3:k].sum()


@case(lambda n, rng: (rng.integers(1, 60, n + 5), n % 4))
def bound_from_a_constant_array(a, k):
    same = np.full(len(a), k)
    return a[(3 + same[0 % len(same)]) % 6 : k : 2].sum() if a[0] > 9 else 0


@case(lambda n, rng: (rng.integers(1, 60, n), rng.integers(1, 60, (n, 2)), n % 5 - 2))
def strided_slices_with_remainders(a, M, k):
    total = 0
    for i in range(len(a)):
        total += (a[k : i % 9 - 2 : 2] * M[k : i % 9 - 2 : 2, 0]).sum()
    return total
