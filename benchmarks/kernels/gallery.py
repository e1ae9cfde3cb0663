"""Code in the styles of Numba's gallery and forum, whose loops data decides."""

import cmath
import math

import numpy as np

from benchmarks.registry import benchmark

CHAOS = 1e-3  # a few points near a boundary go the other way if a peer rounds differently


def _picture(d, n):
    return np.zeros((n, n + 3), np.int32), 120


def escape_time(x, y, limit):
    c, z = complex(x, y), 0j
    for step in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag >= 4:
            return step
    return limit


@benchmark(_picture, n=(700, 13), slack=CHAOS)
def mandelbrot(image, limit):
    height, width = image.shape
    for row in range(height):  # parallel
        for column in range(width):
            image[row, column] = escape_time(-2.1 + column * 3 / width, -1.2 + row * 2.4 / height, limit)


@benchmark(_picture, n=(700, 13), slack=CHAOS)
def julia(image, limit):
    height, width = image.shape
    for row in range(height):  # parallel
        for column in range(width):
            x, y, steps = 3 * column / width - 1.5, 2 * row / height - 1, 0
            while x * x + y * y < 4 and steps < limit:
                x, y = x * x - y * y - 0.7, 2 * x * y + 0.27015
                steps += 1
            image[row, column] = steps


@benchmark(_picture, "newton-basins", n=(400, 13), slack=CHAOS)
def newton_basins(image, limit):
    height, width = image.shape
    for row in range(height):  # parallel
        for column in range(width):
            z = complex(2.9 * column / width - 1.51, 2.9 * row / height - 1.49)
            for step in range(limit):
                change = (z * z * z - 1) / (3 * z * z)
                z -= change
                if abs(change) < 1e-8:
                    image[row, column] = step
                    break


@benchmark(lambda d, n: (np.zeros(n, np.int64),), n=(100_000, 37))
def collatz(lengths):
    for i in range(len(lengths)):  # parallel
        n, steps = i + 1, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        lengths[i] = steps


def call_price(spot, strike, years, volatility):
    spread = volatility * math.sqrt(years)
    d1 = math.log(spot / strike) / spread + spread / 2
    above, below = math.erf(d1 / math.sqrt(2)), math.erf((d1 - spread) / math.sqrt(2))
    slope = spot * math.sqrt(years / (2 * math.pi)) * math.exp(-d1 * d1 / 2)
    return (spot * (1 + above) - strike * (1 + below)) / 2, slope


def _quotes(d, n):
    return 10 + 4 * d.positive(n), 90 + 10 * d.positive(n), d.positive(n), d.zeros(n)


@benchmark(_quotes, "implied-volatility", n=(100_000, 37), slack=1e-7)
def implied_volatility(prices, strikes, years, found):
    for i in range(len(prices)):  # parallel
        volatility = 0.5
        for _ in range(50):
            price, slope = call_price(100.0, strikes[i], years[i], volatility)
            if abs(price - prices[i]) < 1e-8:
                break
            volatility -= (price - prices[i]) / slope
        found[i] = volatility


# Sparse matrices, as compressed rows


def _rows(d, n, length):
    """Rows of uneven length, whose columns lie near the diagonal and are sorted."""
    counts = d.rng.integers(1, 2 * length, n)
    starts = np.concatenate(([0], np.cumsum(counts))).astype(np.int32)
    rows = np.repeat(np.arange(n), counts)
    columns = (rows + d.rng.integers(-500, 500, len(rows))) % n
    return starts, columns[np.lexsort((columns, rows))].astype(np.int32)


def _sparse(d, n, length):
    starts, columns = _rows(d, n, length)
    return starts, columns, d.positive(len(columns)), d.positive(n), d.zeros(n)


@benchmark(_sparse, "sparse-short-rows", n=(200_000, 37), length=(5, 3))
@benchmark(_sparse, "sparse-long-rows", n=(8_000, 37), length=(100, 20))
def sparse_product(starts, columns, values, x, y):
    for row in range(len(y)):  # parallel
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * x[columns[at]]
        y[row] = total


@benchmark(_sparse, "sparse-transposed", n=(20_000, 37), length=(50, 5))
def sparse_transposed(starts, columns, values, x, y):
    for row in range(len(x)):
        for at in range(starts[row], starts[row + 1]):
            y[columns[at]] += values[at] * x[row]


def _sparse_and_dense(d, n, k):
    return *_sparse(d, n, 10)[:3], d.positive(n, k), d.zeros(n, k)


@benchmark(_sparse_and_dense, "sparse-times-dense", n=(20_000, 19), k=(48, 21))
def sparse_times_dense(starts, columns, values, X, Y):
    for row in range(len(Y)):  # parallel
        for at in range(starts[row], starts[row + 1]):
            for k in range(Y.shape[1]):
                Y[row, k] += values[at] * X[columns[at], k]


@benchmark(lambda d, n: (*_rows(d, n, 10), d.zeros(n)), "pagerank-rows", n=(30_000, 37), slack=1e-6)
def pagerank(starts, sources, ranks):
    n = len(ranks)
    degrees = np.maximum(np.bincount(sources, minlength=n), 1)
    ranks[:] = 1 / n
    change = 1.0
    while change > 1e-6:
        shares = ranks / degrees
        change = 0.0
        for page in range(n):  # parallel
            rank = 0.15 / n
            for at in range(starts[page], starts[page + 1]):
                rank += 0.85 * shares[sources[at]]
            change += abs(rank - ranks[page])
            ranks[page] = rank


# Searches


def _table_and_keys(d, n):
    return np.sort(d.positive(n)), d.positive(2 * n), np.zeros(2 * n, np.int64)


@benchmark(_table_and_keys, "binary-search", n=(100_000, 37))
def binary_search(table, keys, places):
    for k in range(len(keys)):  # parallel
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < keys[k]:
                low = middle + 1
            else:
                high = middle
        places[k] = low


@benchmark(lambda d, n: (np.linspace(0, 1, n), 0.93, np.zeros(1, np.int64)), "find-first", n=(100_000, 37))
def find_first(x, level, place):
    for i in range(len(x)):
        if x[i] > level:
            place[0] = i
            return


@benchmark(lambda d, n, m: (d.letters(n), d.letters(m), np.zeros(1, np.int64)), n=(1_000_000, 99), m=(7, 2))
def occurrences(text, pattern, found):
    count = 0
    for i in range(len(text) - len(pattern) + 1):  # parallel
        matches = True
        for j in range(len(pattern)):
            if text[i + j] != pattern[j]:
                matches = False
                break
        if matches:
            count += 1
    found[0] = count


def is_prime(n):
    divisor = 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            return False
        divisor += 1
    return True


@benchmark(lambda d, n: (n, np.zeros(1, np.int64)), "trial-division", n=(200_000, 99))
def trial_division(limit, found):
    count = 0
    for n in range(2, limit):  # parallel
        if is_prime(n):
            count += 1
    found[0] = count


@benchmark(lambda d, n: (np.ones(n, np.uint8),), n=(2_000_000, 131))
def sieve(flags):
    n = len(flags)
    flags[:2] = 0
    for i in range(2, int(n**0.5) + 1):
        if flags[i]:
            for j in range(i * i, n, i):
                flags[j] = 0


def _neighbours(d, n, m):
    return d.positive(n, 3), d.positive(m, 3), np.zeros((m, 5), np.int64)


@benchmark(_neighbours, "nearest-five", n=(5000, 23), m=(500, 9))
def nearest_five(points, queries, nearest):
    k = nearest.shape[1]
    for q in range(len(queries)):  # parallel
        best = np.full(k, 1e30)
        for p in range(len(points)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[p, axis] - queries[q, axis]) ** 2
            if distance < best[k - 1]:
                at = k - 1
                while at > 0 and best[at - 1] > distance:
                    best[at] = best[at - 1]
                    nearest[q, at] = nearest[q, at - 1]
                    at -= 1
                best[at] = distance
                nearest[q, at] = p


def sift_down(a, root, end):
    while 2 * root + 1 < end:
        child = 2 * root + 1
        if child + 1 < end and a[child] < a[child + 1]:
            child += 1
        if a[root] >= a[child]:
            return
        a[root], a[child] = a[child], a[root]
        root = child


@benchmark(lambda d, n: (d.positive(n),), n=(100_000, 37))
def heapsort(a):
    for root in range(len(a) // 2 - 1, -1, -1):
        sift_down(a, root, len(a))
    for end in range(len(a) - 1, 0, -1):
        a[0], a[end] = a[end], a[0]
        sift_down(a, 0, end)


# Graphs


def _graph(d, n):
    return *_rows(d, n, 6), np.full(n, -1, np.int32)


@benchmark(_graph, "breadth-first", n=(200_000, 37))
def breadth_first(starts, targets, depths):
    queue = np.empty(len(depths), np.int32)
    queue[0], depths[0] = 0, 0
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in targets[starts[node] : starts[node + 1]]:
            if depths[other] < 0:
                depths[other] = depths[node] + 1
                queue[tail] = other
                tail += 1


def root_of(parents, node):
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@benchmark(lambda d, n: (d.rng.integers(0, n, (n, 2)), np.arange(n)), "union-find", n=(200_000, 37))
def union_find(edges, parents):
    for e in range(len(edges)):
        one, other = root_of(parents, edges[e, 0]), root_of(parents, edges[e, 1])
        if one != other:
            parents[max(one, other)] = min(one, other)


@benchmark(lambda d, n: (*_rows(d, n, 12), np.zeros(1, np.int64)), n=(10_000, 19))
def triangles(starts, targets, found):
    count = 0
    for node in range(len(starts) - 1):  # parallel
        for edge in range(starts[node], starts[node + 1]):
            other = targets[edge]
            i, j = starts[node], starts[other]
            while i < starts[node + 1] and j < starts[other + 1]:
                if targets[i] == targets[j]:
                    count += 1
                    i += 1
                    j += 1
                elif targets[i] < targets[j]:
                    i += 1
                else:
                    j += 1
    found[0] = count


@benchmark(lambda d, n: (d.positive(n, n) < 1.05, np.zeros((n, n), np.int32)), "flood-fill", n=(600, 11))
def flood_fill(land, labels):
    rows, columns = land.shape
    label = 0
    for r in range(rows):
        for c in range(columns):
            if not land[r, c] or labels[r, c]:
                continue
            label += 1
            labels[r, c] = label
            stack = [(r, c)]
            while stack:
                y, x = stack.pop()
                for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                    v, u = y + dy, x + dx
                    if 0 <= v < rows and 0 <= u < columns and land[v, u] and not labels[v, u]:
                        labels[v, u] = label
                        stack.append((v, u))


# Monte Carlo. A slack of one part in a hundred is many standard errors at the full sizes.


def _trials(d, n):
    return n, d.zeros(1)


@benchmark(_trials, "monte-carlo-pi", n=(2_000_000, 4000), slack=0.01, draws=True)
def monte_carlo_pi(samples, estimate):
    inside = 0
    for _ in range(samples):  # parallel
        x, y = np.random.random(), np.random.random()
        if x * x + y * y < 1:
            inside += 1
    estimate[0] = 4 * inside / samples


@benchmark(_trials, "barrier-option", n=(40_000, 300), slack=0.01, draws=True)
def barrier_option(paths, estimate):
    total = 0.0
    for _ in range(paths):  # parallel
        price = 100.0
        for _day in range(50):
            price *= math.exp(0.01 * np.random.normal() - 0.00005)
            if price < 88:
                break
        else:
            total += max(price - 60, 0.0)
    estimate[0] = total / paths


@benchmark(_trials, "first-passage", n=(100_000, 1500), slack=0.02, draws=True)
def first_passage(walkers, estimate):
    total = 0
    for _ in range(walkers):  # parallel
        position, steps = 0, 0
        while abs(position) < 5:
            position += 1 if np.random.random() < 0.5 else -1
            steps += 1
        total += steps
    estimate[0] = total / walkers


@benchmark(lambda d, n: (n, 0.6, d.zeros(1)), n=(256, 16), slack=0.01, draws=True)
def ising(n, beta, magnetisation):
    spins = np.ones((n, n), np.int8)
    for _ in range(8 * n * n):
        i, j = np.random.randint(0, n), np.random.randint(0, n)
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        energy = 2 * spins[i, j] * around
        if energy <= 0 or np.random.random() < math.exp(-beta * energy):
            spins[i, j] = -spins[i, j]
    magnetisation[0] = spins.mean()


# Filters and transforms


@benchmark(lambda d, n: (d.positive(n, n), d.zeros(n, n)), "median-filter", n=(300, 9))
def median_filter(image, smooth):
    for i in range(1, image.shape[0] - 1):  # parallel
        for j in range(1, image.shape[1] - 1):
            smooth[i, j] = np.median(image[i - 1 : i + 2, j - 1 : j + 2])


@benchmark(lambda d, n: (d.bytes(n, n) // 3, np.zeros((n, n), np.uint8)), n=(1500, 19))
def equalise(image, result):
    counts = np.bincount(image.ravel(), minlength=256)
    levels = (np.cumsum(counts) * 255 // image.size).astype(np.uint8)
    for i in range(image.shape[0]):  # parallel
        for j in range(image.shape[1]):
            result[i, j] = levels[image[i, j]]


@benchmark(lambda d, n: (d.positive(n), 1.0, d.zeros(1)), "peak-spacing", n=(1_000_000, 37))
def peak_spacing(signal, level, spacing):
    peaks = []
    for i in range(1, len(signal) - 1):
        if signal[i] > level and signal[i - 1] < signal[i] and signal[i] >= signal[i + 1]:
            peaks.append(i)
    spacing[0] = np.diff(np.array(peaks)).std()


@benchmark(
    lambda d, n: (np.cumsum(d.positive(n)), d.positive(n), 40.0, d.zeros(n)), "time-window", n=(200_000, 67)
)
def time_window(times, values, span, largest):
    for i in range(len(times)):  # parallel
        first = np.searchsorted(times, times[i] - span)
        largest[i] = values[first : i + 1].max()


def _signals(d, m, bits):
    return (d.signed(m, 2**bits) + 1j * d.signed(m, 2**bits),)


@benchmark(_signals, m=(64, 3), bits=(12, 5), slack=1e-9)
def fft(signals):
    n = signals.shape[1]
    turns = np.exp(-2j * np.pi * np.arange(n // 2) / n)
    for row in range(len(signals)):  # parallel
        a = signals[row]
        j = 0
        for i in range(1, n):
            bit = n >> 1
            while j & bit:
                j ^= bit
                bit >>= 1
            j ^= bit
            if i < j:
                a[i], a[j] = a[j], a[i]
        half = 1
        while half < n:
            stride = n // (2 * half)
            for start in range(0, n, 2 * half):
                for k in range(half):
                    even, odd = a[start + k], a[start + k + half] * turns[k * stride]
                    a[start + k] = even + odd
                    a[start + k + half] = even - odd
            half *= 2


def _samples(d, n):
    return np.cumsum(d.positive(n)), d.signed(n), d.positive(n // 4), d.zeros(n // 4)


@benchmark(_samples, n=(2000, 37), slack=1e-9)
def periodogram(times, values, frequencies, power):
    for f in range(len(frequencies)):  # parallel
        total = 0j
        for t in range(len(times)):
            total += values[t] * cmath.exp(-1j * frequencies[f] * times[t])
        power[f] = abs(total) ** 2


@benchmark(lambda d, n: (d.positive(n, n), 1e-3), n=(400, 9))
def laplace(u, tolerance):
    new = u.copy()
    change = 1.0
    while change > tolerance:
        change = 0.0
        for i in range(1, u.shape[0] - 1):  # parallel
            for j in range(1, u.shape[1] - 1):
                new[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + 4 * u[i, j]) / 8
                change = max(change, abs(new[i, j] - u[i, j]))
        u, new = new, u
