"""Twenty kernels from fields that PolyBench lacks, written from their definitions."""

import math

import numpy as np

from benchmarks.registry import benchmark

# Imaging


@benchmark(lambda d, m, n: (d.bytes(m, n), d.zeros(m, n)), m=(3000, 11), n=(4000, 37), dtype="float32")
def sobel(image, edges):
    """The length of the gradient."""
    m, n = image.shape
    for y in range(1, m - 1):  # parallel
        for x in range(1, n - 1):
            left = np.int32(image[y - 1, x - 1]) + 2 * np.int32(image[y, x - 1]) + image[y + 1, x - 1]
            right = np.int32(image[y - 1, x + 1]) + 2 * np.int32(image[y, x + 1]) + image[y + 1, x + 1]
            above = np.int32(image[y - 1, x - 1]) + 2 * np.int32(image[y - 1, x]) + image[y - 1, x + 1]
            below = np.int32(image[y + 1, x - 1]) + 2 * np.int32(image[y + 1, x]) + image[y + 1, x + 1]
            edges[y, x] = np.sqrt(np.float32((right - left) ** 2 + (below - above) ** 2))


@benchmark(lambda d, m, n: (3, 2.0, 0.2, d.positive(m, n), d.zeros(m, n)), m=(400, 11), n=(600, 23))
def bilateral(radius, sigma_space, sigma_value, image, smooth):
    """A mean weighted by nearness in place and in value, which keeps edges."""
    m, n = image.shape
    for y in range(radius, m - radius):  # parallel
        for x in range(radius, n - radius):
            total = 0.0
            weights = 0.0
            for u in range(-radius, radius + 1):
                for v in range(-radius, radius + 1):
                    step = image[y + u, x + v] - image[y, x]
                    w = math.exp(-(u * u + v * v) / (2 * sigma_space**2) - step**2 / (2 * sigma_value**2))
                    total += w * image[y + u, x + v]
                    weights += w
            smooth[y, x] = total / weights


def _lens(d, m, n):
    y, x = np.indices((m, n)) - np.array([m / 2, n / 2])[:, None, None]
    stretch = 1 + 0.3 * (y * y + x * x) / (m * m + n * n)
    return d.positive(m, n), y * stretch + m / 2, x * stretch + n / 2, d.zeros(m, n)


@benchmark(_lens, m=(1440, 13), n=(1920, 19))
def undistort(image, source_y, source_x, out):
    """Bilinear sampling at the places that two maps give."""
    m, n = image.shape
    for y in range(out.shape[0]):  # parallel
        for x in range(out.shape[1]):
            i = math.floor(source_y[y, x])
            j = math.floor(source_x[y, x])
            if 0 <= i < m - 1 and 0 <= j < n - 1:
                a = source_y[y, x] - i
                b = source_x[y, x] - j
                upper = (1 - b) * image[i, j] + b * image[i, j + 1]
                lower = (1 - b) * image[i + 1, j] + b * image[i + 1, j + 1]
                out[y, x] = (1 - a) * upper + a * lower


# Signal processing


@benchmark(
    lambda d, n, taps: (d.positive(taps), d.positive(n + taps - 1), d.zeros(n)),
    "fir-filter",
    n=(1_000_000, 71),
    taps=(101, 11),
    dtype="float32",
    library=lambda taps, x, y: (np.convolve(x, taps, "valid"),),
    library_returns=True,
)
def fir_filter(taps, x, y):
    """A filter with a finite impulse response."""
    order = len(taps) - 1
    for i in range(len(y)):  # parallel
        total = np.float32(0)
        for k in range(order + 1):
            total += taps[k] * x[i + order - k]
        y[i] = total


def _biquad(b, a, x, y):
    from scipy.signal import lfilter

    return (lfilter(b, a, x),)


@benchmark(
    lambda d, c, n: (np.array([0.1, 0.2, 0.1]), np.array([1, -0.9, 0.3]), d.signed(c, n), d.zeros(c, n)),
    c=(64, 11),
    n=(96_000, 37),
    library=_biquad,
    library_returns=True,
)
def biquad(b, a, x, y):
    """A second-order recursive filter on each channel, in transposed direct form II."""
    channels, samples = x.shape
    for c in range(channels):  # parallel
        z1 = z2 = 0.0
        for t in range(samples):
            y[c, t] = b[0] * x[c, t] + z1
            z1 = b[1] * x[c, t] - a[1] * y[c, t] + z2
            z2 = b[2] * x[c, t] - a[2] * y[c, t]


# Finance


@benchmark(
    lambda d, n: (0.03, 0.25, 100 * d.positive(n), 100 * d.positive(n), d.positive(n), d.zeros(n)),
    "black-scholes",
    n=(1_000_000, 71),
)
def black_scholes(rate, volatility, spot, strike, years, price):
    """The prices of European calls."""
    for i in range(len(spot)):  # parallel
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
        n1 = 0.5 + 0.5 * math.erf(d1 / math.sqrt(2.0))
        n2 = 0.5 + 0.5 * math.erf((d1 - spread) / math.sqrt(2.0))
        price[i] = spot[i] * n1 - strike[i] * math.exp(-rate * years[i]) * n2


@benchmark(
    lambda d, n, steps: (steps, 1.01, 1.0001, 100 * d.positive(n), 100 * d.positive(n), d.zeros(n)),
    "binomial-tree",
    n=(500, 7),
    steps=(500, 19),
)
def binomial_tree(steps, up, growth, spot, strike, price):
    """The prices of American puts, by Cox, Ross and Rubinstein's tree."""
    p = (growth - 1 / up) / (up - 1 / up)
    for option in range(len(spot)):  # parallel
        stock = np.empty(steps + 1, np.float64)
        value = np.empty(steps + 1, np.float64)
        for j in range(steps + 1):
            stock[j] = spot[option] * up ** (2.0 * j - steps)
            value[j] = max(strike[option] - stock[j], 0.0)
        for t in range(steps - 1, -1, -1):
            for j in range(t + 1):
                stock[j] *= up
                held = (p * value[j + 1] + (1 - p) * value[j]) / growth
                value[j] = max(held, strike[option] - stock[j])
        price[option] = value[0]


# Bioinformatics


@benchmark(
    lambda d, n, width: (d.letters(n + width - 1), d.signed(width, 4), d.zeros(n)),
    "motif-scan",
    n=(2_000_000, 71),
    width=(15, 7),
    dtype="float32",
)
def motif_scan(genome, weights, scores):
    """The score of a position weight matrix at each place."""
    for i in range(len(scores)):  # parallel
        score = np.float32(0)
        for k in range(len(weights)):
            score += weights[k, genome[i + k]]
        scores[i] = score


def _hidden_markov_model(d, n, states):
    tables = d.zeros(n, states), np.zeros((n, states), np.int32)
    return d.letters(n), -d.positive(states, states), -d.positive(states, 4), *tables


@benchmark(_hidden_markov_model, n=(4000, 11), states=(64, 13))
def viterbi(seen, transition, emission, score, back):
    """The tables of the likeliest path through a hidden Markov model, from log probabilities."""
    n, states = score.shape
    for s in range(states):
        score[0, s] = emission[s, seen[0]]
    for t in range(1, n):
        for s in range(states):  # parallel
            best = score[t - 1, 0] + transition[0, s]
            source = 0
            for r in range(1, states):
                candidate = score[t - 1, r] + transition[r, s]
                if candidate > best:
                    best = candidate
                    source = r
            score[t, s] = best + emission[s, seen[t]]
            back[t, s] = source


# Particles


def _crystal(d, side):
    sites = np.indices((side,) * 3).reshape(3, -1).T.copy()
    return 1.1 * side, 2.5, 1.1 * sites + 0.1 * d.signed(side**3, 3), d.zeros(side**3, 3)


@benchmark(_crystal, "lennard-jones", side=(15, 3))
def lennard_jones(box, cutoff, position, force):
    """Forces between all pairs within a cutoff, in a periodic box."""
    n = len(position)
    for i in range(n):  # parallel
        fx = fy = fz = 0.0
        for j in range(n):
            dx = position[i, 0] - position[j, 0]
            dy = position[i, 1] - position[j, 1]
            dz = position[i, 2] - position[j, 2]
            dx -= box * np.rint(dx / box)
            dy -= box * np.rint(dy / box)
            dz -= box * np.rint(dz / box)
            r2 = dx * dx + dy * dy + dz * dz
            if j != i and r2 < cutoff * cutoff:
                inverse6 = 1.0 / r2**3
                f = 24.0 * inverse6 * (2.0 * inverse6 - 1.0) / r2
                fx += f * dx
                fy += f * dy
                fz += f * dz
        force[i, 0] = fx
        force[i, 1] = fy
        force[i, 2] = fz


@benchmark(lambda d, n: (0.05, d.positive(n), d.signed(n, 3), d.zeros(n, 3)), n=(3000, 19))
def gravity(softening, mass, position, acceleration):
    """Direct summation over all bodies."""
    n = len(mass)
    for i in range(n):  # parallel
        for j in range(n):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            pull = mass[j] * (dx**2 + dy**2 + dz**2 + softening**2) ** -1.5
            acceleration[i, 0] += pull * dx
            acceleration[i, 1] += pull * dy
            acceleration[i, 2] += pull * dz


# Fluid flow


def _lattice(d, m, n):
    cx, cy = np.array([[0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]])
    weight = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36
    return 1.2, cx, cy, weight, weight[:, None, None] * d.positive(9, m, n), d.zeros(9, m, n)


@benchmark(_lattice, "lattice-boltzmann", m=(600, 7), n=(800, 19))
def lattice_boltzmann(omega, cx, cy, weight, f, streamed):
    """One step of collision and streaming on a periodic D2Q9 lattice."""
    directions, m, n = f.shape
    for y in range(m):  # parallel
        for x in range(n):
            density = ux = uy = 0.0
            for q in range(directions):
                density += f[q, y, x]
                ux += cx[q] * f[q, y, x]
                uy += cy[q] * f[q, y, x]
            ux /= density
            uy /= density
            for q in range(directions):
                along = cx[q] * ux + cy[q] * uy
                balanced = weight[q] * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
                streamed[q, (y + cy[q]) % m, (x + cx[q]) % n] = f[q, y, x] + omega * (balanced - f[q, y, x])


@benchmark(
    lambda d, steps, n: (steps, 0.1, 0.05, d.positive(n, n), d.positive(n, n)), steps=(40, 3), n=(500, 19)
)
def burgers(steps, courant, diffusion, u, v):
    """The viscous Burgers equations in two dimensions, with upwind differences."""
    m, n = u.shape
    du = np.empty((m, n), u.dtype)
    dv = np.empty((m, n), u.dtype)
    for t in range(steps):
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                carried = u[i, j] * (u[i, j] - u[i, j - 1]) + v[i, j] * (u[i, j] - u[i - 1, j])
                curvature = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
                du[i, j] = diffusion * curvature - courant * carried
                carried = u[i, j] * (v[i, j] - v[i, j - 1]) + v[i, j] * (v[i, j] - v[i - 1, j])
                curvature = v[i - 1, j] + v[i + 1, j] + v[i, j - 1] + v[i, j + 1] - 4 * v[i, j]
                dv[i, j] = diffusion * curvature - courant * carried
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                u[i, j] += du[i, j]
                v[i, j] += dv[i, j]


# Machine learning


@benchmark(
    lambda d, n, k, dims: (d.positive(n, dims), d.positive(k, dims), np.zeros(n, np.int64)),
    "k-means",
    n=(50_000, 37),
    k=(32, 5),
    dims=(32, 7),
)
def k_means(points, centres, labels):
    """One step of Lloyd's algorithm."""
    n, dims = points.shape
    k = len(centres)
    for i in range(n):  # parallel
        best = math.inf
        for c in range(k):
            distance = 0.0
            for a in range(dims):
                distance += (points[i, a] - centres[c, a]) ** 2
            if distance < best:
                best = distance
                labels[i] = c
    sums = np.zeros((k, dims), points.dtype)
    members = np.zeros(k, np.int64)
    for i in range(n):
        members[labels[i]] += 1
        for a in range(dims):
            sums[labels[i], a] += points[i, a]
    for c in range(k):
        if members[c] > 0:
            for a in range(dims):
                centres[c, a] = sums[c, a] / members[c]


@benchmark(
    lambda d, m, n: (d.signed(m, n), d.positive(n), d.signed(n), d.zeros(m, n)),
    "layer-norm",
    m=(16_384, 7),
    n=(768, 37),
    dtype="float32",
)
def layer_norm(X, gain, bias, Y):
    m, n = X.shape
    for i in range(m):  # parallel
        total = np.float32(0)
        for j in range(n):
            total += X[i, j]
        mean = total / np.float32(n)
        squares = np.float32(0)
        for j in range(n):
            squares += (X[i, j] - mean) ** 2
        deviation = np.sqrt(squares / np.float32(n) + np.float32(1e-5))
        for j in range(n):
            Y[i, j] = (X[i, j] - mean) / deviation * gain[j] + bias[j]


# Graphs


def _links(d, steps, n, edges):
    source, target = d.rng.integers(0, n, (2, edges), np.int32)
    return steps, 0.85, source, target, np.bincount(source, minlength=n), np.full(n, 1 / n)


@benchmark(_links, steps=(10, 3), n=(50_000, 19), edges=(800_000, 71))
def pagerank(steps, damping, source, target, degree, rank):
    """Power iteration over a list of edges."""
    n = len(rank)
    received = np.empty(n, rank.dtype)
    for t in range(steps):
        for v in range(n):  # parallel
            received[v] = 0.0
        for e in range(len(source)):
            received[target[e]] += rank[source[e]] / degree[source[e]]
        for v in range(n):  # parallel
            rank[v] = (1 - damping) / n + damping * received[v]


# Statistics


@benchmark(
    lambda d, n, m: (0.1, d.signed(n), np.linspace(-1, 1, m), d.zeros(m)),
    "kernel-density",
    n=(10_000, 37),
    m=(1000, 19),
)
def kernel_density(bandwidth, samples, grid, density):
    """A Gaussian estimate of a density."""
    for g in range(len(grid)):  # parallel
        total = 0.0
        for i in range(len(samples)):
            z = (grid[g] - samples[i]) / bandwidth
            total += math.exp(-0.5 * z * z)
        density[g] = total / (len(samples) * bandwidth * math.sqrt(2 * math.pi))


@benchmark(lambda d, n: (d.signed(n), d.signed(n), d.zeros(1)), "kendall-tau", n=(10_000, 37))
def kendall_tau(x, y, tau):
    """Rank correlation: concordant less discordant pairs, as a share of all pairs."""
    n = len(x)
    balance = 0
    for i in range(n):  # parallel
        for j in range(i):
            agreement = (x[i] - x[j]) * (y[i] - y[j])
            if agreement > 0:
                balance += 1
            elif agreement < 0:
                balance += -1
    tau[0] = balance / (0.5 * n * (n - 1))


# Geometry


def _star(d, n, corners):
    angle, radius = np.linspace(0, 2 * np.pi, corners, endpoint=False), 0.7 * d.positive(corners)
    return radius * np.cos(angle), radius * np.sin(angle), d.signed(n), d.signed(n), np.zeros(n, np.uint8)


@benchmark(_star, "point-in-polygon", n=(100_000, 37), corners=(200, 11))
def point_in_polygon(cx, cy, x, y, inside):
    """A point is inside if a ray from it crosses an odd number of sides."""
    corners = len(cx)
    for p in range(len(x)):  # parallel
        crossings = 0
        for a in range(corners):
            b = (a + 1) % corners
            if (cy[a] > y[p]) != (cy[b] > y[p]):
                if x[p] < cx[a] + (y[p] - cy[a]) * (cx[b] - cx[a]) / (cy[b] - cy[a]):
                    crossings += 1
        inside[p] = crossings % 2


# Coding


@benchmark(lambda d, m, n: (d.bytes(m, n), d.zeros(m)), m=(2000, 11), n=(1500, 19), dtype="int64")
def crc32(packets, checksums):
    """Ethernet's checksum of each packet, bit by bit."""
    for p in range(len(packets)):  # parallel
        crc = np.int64(0xFFFFFFFF)
        for i in range(packets.shape[1]):
            crc ^= packets[p, i]
            for bit in range(8):
                if crc & 1:
                    crc = (crc >> 1) ^ 0xEDB88320
                else:
                    crc >>= 1
        checksums[p] = crc ^ 0xFFFFFFFF
