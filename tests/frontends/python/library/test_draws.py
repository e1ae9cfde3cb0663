"""Which draws are the same and which are independent, and how seeds reach a kernel."""

import ctypes
import pickle
import random
import subprocess

import numpy as np
import pytest
from scipy import stats

import polyopt as po
from polyopt.codegen.dump import ir_text
from polyopt.codegen.lower import machine_ir
from polyopt.frontends.python.guess import guess_types
from polyopt.model.dtypes import DType
from polyopt.runtime.call.arguments import argument_type
from polyopt.tools.export import export

SHARED = np.random.default_rng(0)


def twice(x):
    return x + np.random.random()


def test_each_call_of_the_source_is_one_draw():
    def f(n):
        table = np.zeros((n, 9))
        counts = np.zeros(4, np.int64)
        noise = np.random.rand(n)
        for i in range(n):
            kept = np.random.rand(2)
            table[i, :2] = twice(0), twice(0)
            for k in (2, 3):
                table[i, k] = random.random()
            for k in range(4, 6):
                table[i, k] = np.random.random()
            k = 6
            while k < 8 and np.random.random() < 2:
                table[i, k] = np.random.random()
                k += 1
            table[i, 8] = kept[0]
            counts[np.random.randint(4)] += (
                1 + (kept[0] != table[i, 8]) + (noise[i] != noise[::-1][n - 1 - i])
            )
        return table, noise - noise, counts

    np.random.seed(0)
    table, zeros, counts = po.kernel(f)(5000)
    assert len(np.unique(table)) == table.size and not zeros.any() and counts.sum() == 5000
    assert np.abs(np.corrcoef(table.T) - np.eye(9)).max() < 0.06


def test_neighbouring_counters_sites_and_seeds_are_independent():
    def f(n):
        words = np.empty((n, 2, n, n, n), np.uint64)
        for seed in range(n):
            np.random.seed(seed)
            for i in range(n):
                words[seed, 0, i] = np.random.randint(0, 2**64, (n, n), np.uint64)
                words[seed, 1, i] = np.random.randint(0, 2**64, (n, n), np.uint64)
        return words

    words = po.kernel(f)(17)
    assert len(np.unique(words)) == words.size
    for axis in range(words.ndim):
        rows = np.moveaxis(words, axis, 0)
        first, second = rows[:-1].ravel(), rows[1:].ravel()
        flips = np.unpackbits((first ^ second).view(np.uint8)).reshape(-1, 64).mean(axis=0)
        assert np.abs(flips - 0.5).max() < 2.5 / len(first) ** 0.5
        for shift in 0, 30, 60:
            cells = (first >> shift & 15) * 16 + (second >> shift & 15)
            assert stats.chisquare(np.bincount(cells.astype(int))).pvalue > 1e-4


def walk(start, ends, steps, rng):
    for i in range(len(ends)):
        x = start[i]
        for _ in range(steps):
            x += rng.integers(-9, 10) + random.randrange(3) + np.random.randint(3) + SHARED.integers(3)
        ends[i] = x


def walked(function, in_place=False):
    np.random.seed(1), random.seed(2)
    SHARED.bit_generator.state = np.random.default_rng(3).bit_generator.state
    start, rng = np.zeros(101, np.int64), np.random.default_rng(4)
    ends = start if in_place else start.copy()
    runs = []
    for _ in range(2):
        start[:] = 0
        function(start, ends, 53, rng)
        runs.append(ends.tolist())
    return runs


def test_seeds_reproduce_a_run_however_it_is_made():
    kernel = po.kernel(threads=3)(walk)
    first, second = expected = walked(kernel)
    assert first != second and walked(kernel) == expected
    assert walked(kernel, in_place=True) == expected
    example = np.zeros(3, np.int64), np.zeros(3, np.int64), 1, SHARED
    schedule = po.auto(kernel.program(*example))
    assert "parallel" in schedule.script and "vectorize" in schedule.script
    assert walked(po.compile(po.Schedule(schedule.program), threads=1)) == expected
    printed = {"SHARED": SHARED}
    exec(str(schedule), printed)
    assert walked(printed["walk"]) == expected


def test_a_serial_loop_draws_the_same_numbers_ahead_in_vectors():
    def f(x, start):
        for t in range(start, len(x)):
            x[t] = 0.5 * x[t - 1] + np.random.normal()
            if x[t] > 0 and np.random.random() < 0.5:
                x[np.random.randint(t)] += np.random.exponential()

    program = po.kernel(f).program(np.zeros(2), 1)
    assert "$drawn2" in ir_text(machine_ir(po.Schedule(program).lowered()[1], po.Target.named("avx512")))
    compiled, printed = po.compile(program), {}
    exec(str(po.Schedule(program)), printed)
    for length in 0, 4, 131, 300:
        ours, theirs = np.zeros(length), np.zeros(length)
        for function, x in (compiled, ours), (printed["f"], theirs):
            np.random.seed(length)
            function(x, 3)
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_paths_of_a_product_run_in_lanes():
    def f(ends, x):
        for path in range(len(ends)):
            value = 1.0
            for _ in range(len(x)):
                value *= x[np.random.randint(len(x))]
            ends[path] = value

    schedule = po.auto(po.kernel(f).program(np.zeros(2), np.zeros(2)))
    assert 'vectorize("path' in schedule.script and "8192" not in schedule.script


def price(spot):
    np.random.seed(7)
    return spot * np.random.rand(5)


def test_equal_seeds_give_equal_draws_and_outlast_the_call():
    def f(seed):
        if seed > 0:
            random.seed(seed)
        rows = np.empty((5, 5))
        rows[0] = price(1.0)
        for k in range(1, 3):
            rows[k] = price(1.0)
        rows[3], rows[4] = np.random.default_rng(seed).random(5), np.random.default_rng(seed).random(5)
        return rows, random.random(), np.random.default_rng().random()

    kernel = po.kernel(f)
    (rows, x, fresh), again = kernel(2**40), kernel(2**40)
    assert (rows[:3] == rows[0]).all() and (rows[3] == rows[4]).all() and len(np.unique(rows)) == 10
    assert (rows == again[0]).all() and x == again[1] and fresh != again[2]
    assert (np.random.random(), random.random()) == (
        np.random.RandomState(7).rand(),
        random.Random(2**40).random(),
    )
    assert kernel(0)[1] != kernel(0)[1]
    with pytest.raises(ValueError, match="cannot be negative"):
        kernel(-1)


def test_each_class_of_generator_has_its_own_methods():
    kernel = po.kernel(lambda rng: rng.randint(5, 6) + rng.randint(0, 1) * 0)
    assert kernel(np.random.RandomState(0)) == 5
    assert {kernel(random.Random(seed)) for seed in range(20)} == {5, 6}
    with pytest.raises(po.ArgumentError, match=r"must be a random\.Random"):
        po.compile(kernel.program(random.Random()))(SHARED)


def test_the_command_line_knows_a_generator_by_its_use():
    def f(x, rng, other: np.random.Generator):
        x[0] = rng.normal()

    types = guess_types(f, DType.FLOAT64)
    assert types["rng"] == types["other"] == argument_type("", SHARED) != types["x"]


def noise(x):
    x += np.random.normal(size=len(x))


def test_check_compares_equal_draws_and_leaves_the_state_alone():
    program = pickle.loads(pickle.dumps(po.kernel(noise).program(np.zeros(2))))
    np.random.seed(5)
    report = po.check(program, sizes=100)
    assert {each.reference for each in report.comparisons} == {"the source compiled as written"}
    assert np.random.random() == np.random.RandomState(5).rand()


def test_c_and_exported_code_take_the_seed_as_a_parameter(tmp_path):
    kernel, expected = po.kernel(noise), np.zeros(37)
    np.random.seed(5)
    kernel(expected)
    schedule = po.auto(kernel.program(expected))
    exported = export(schedule)
    assert "noise(double *x, int64_t numpy_seed, int64_t x_dim0)" in exported.header
    (tmp_path / "noise.o").write_bytes(exported.object_code)
    (tmp_path / "noise.c").write_text(schedule.emit("c"))
    for source in "noise.o", "noise.c":
        library, x = tmp_path / f"{source}.so", np.zeros(37)
        subprocess.run(["gcc", "-shared", "-fPIC", tmp_path / source, "-lm", "-o", library], check=True)
        seed = int(np.random.RandomState(5).rand() * 2**53)
        assert not ctypes.CDLL(library).noise(*map(ctypes.c_int64, (x.ctypes.data, seed, 37)))
        np.testing.assert_allclose(x, expected, rtol=1e-12)
