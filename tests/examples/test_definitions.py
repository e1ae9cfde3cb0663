"""The examples that are compute definitions: their results, and the shape of their nests."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import polyopt as po
from polyopt.cli.main import main
from tests.frontends.compute.running import assert_same, checker, data

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ["argmax", "downscale", "fuse", "softmax", "padding", "dense_layer", "attention"]


@functools.cache
def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def nests(schedule):
    return sum(line.startswith("    for ") for line in str(schedule).splitlines())


@pytest.mark.parametrize("name", NAMES)
def test_it_prints_before_and_after_and_can_be_shown(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    before, after = capsys.readouterr().out.split("# After")
    assert "for " in before and "for " in after
    assert main(["show", str(EXAMPLES / f"{name}.py")]) == 0
    assert f"def {example(name)['program'].name}(" in capsys.readouterr().out


@pytest.mark.parametrize("automatic", [False, True])
def test_argmax_has_no_array_for_the_value(automatic):
    schedule = po.auto(example("argmax")["program"]) if automatic else example("argmax")["schedule"]()
    a = np.random.default_rng(0).integers(0, 9, (50, 101)).astype(np.float32)
    a[0], a[1, 40::7] = -np.inf, np.nan
    checker(schedule)(a.argmax(1), a)
    assert "I_value[" not in str(schedule)
    assert po.compile(schedule).workspace_bytes(a) == 0


def area_mean(image, height, width):
    """Repeating each pixel makes every edge a whole number."""
    rows, columns = image.shape
    tall = np.repeat(image.astype(np.float64), height, 0).reshape(height, rows, columns).mean(1)
    return np.repeat(tall, width, 1).reshape(height, width, columns).mean(2)


@pytest.mark.parametrize(("storage", "accumulator"), [("uint8", "float32"), ("float32", "float64")])
def test_downscale_at_any_ratio_with_no_temporary_image(storage, accumulator):
    module = example("downscale")
    schedule = module["schedule"](module["downscale"](storage, accumulator))
    kernel, image = po.compile(schedule), data((101, 211), storage)
    for height, width in (101, 211), (100, 70), (33, 130), (3, 2), (1, 1):
        small = kernel(image, height=height, width=width)
        assert small.dtype == storage
        tolerance = 0.51 if storage == "uint8" else 1e-6
        np.testing.assert_allclose(small, area_mean(image, height, width), atol=tolerance, rtol=0)
    assert f"small_sum = np.{accumulator}(0.0)" in str(schedule) or "small_sum = 0.0" in str(schedule)
    assert kernel.workspace_bytes(data((4000, 4000), storage), height=1000, width=1000) < 1000 * 1000 // 4


def test_independent_loops_fuse_and_separate():
    fused = example("fuse")["schedule"]()
    assert fused.loops == ("i",) and "# C" in str(fused) and "# F" in str(fused)
    assert fused.distribute("i").loops == ("C.i", "F.i")
    check = checker(fused)
    for m, n in (5, 9), (9, 5), (0, 3):
        a, b, d, e = data(m), data(m, seed=1), data(n, seed=2), data(n, seed=3)
        check((a + b, d + e), a, b, d, e)


@pytest.mark.parametrize("way", ["as_a_tuple", "by_the_optimiser"])
def test_loops_that_share_inputs_are_one(way):
    schedule, a, b = example("fuse")[way](), data(37), data(37, seed=1)
    assert nests(schedule) == 1
    checker(schedule)((a + b, a - b), a, b)


@pytest.mark.parametrize("automatic", [False, True])
def test_softmax_needs_one_slice_for_each_thread(automatic):
    schedule = po.auto(example("softmax")["program"]) if automatic else example("softmax")["schedule"]()
    kernel, x = po.compile(schedule, threads=2), data((5, 7, 19, 37)) * 20
    out = np.empty_like(x)
    assert kernel(x, out=out) is out
    np.testing.assert_allclose(out, special.softmax(x, (2, 3)), rtol=1e-4, atol=1e-30)
    assert nests(schedule) == 1
    assert kernel.workspace_bytes(x) <= 2 * (x[0, 0].nbytes + 128)


@pytest.mark.parametrize("way", ["schedule", "in_one_step"])
def test_the_padded_product_runs_to_64(way):
    schedule, a, b = example("padding")[way](), data((49, 576)), data((64, 576), seed=1)
    assert schedule.nest.program.domains["C_update"].count_val().to_python() == 64 * 64 * 576
    assert "for i_outer in range(4):" in str(schedule) and "tensorized: tile16x16" in str(schedule)
    assert_same(po.compile(schedule)(a, b), a @ b.T, rtol=1e-4)


def test_the_optimiser_keeps_padding():
    schedule, a, b = po.auto(example("padding")["program"]), data((49, 576)), data((64, 576), seed=1)
    updates = [s for s in schedule.nest.program.statements if s.name.startswith("C_update")]
    assert sum(statement.domain.count_val().to_python() for statement in updates) == 64 * 64 * 576
    assert_same(po.compile(schedule)(a, b), a @ b.T, rtol=1e-4)


def test_the_dense_layer_is_one_nest():
    schedule = example("dense_layer")["schedule"]()
    x, w, bias = data((13, 9)), data((9, 35)), data(35)
    checker(schedule)(np.maximum(x @ w + bias, 0), x, w, bias)
    assert nests(schedule) == 1
    assert po.compile(schedule, threads=1).workspace_bytes(data((999, 9)), w, bias) <= 6 * 16 * 4


@pytest.mark.parametrize("automatic", [False, True])
def test_attention_never_holds_the_scores(automatic):
    schedule = po.auto(example("attention")["program"]) if automatic else example("attention")["schedule"]()
    kernel = po.compile(schedule, threads=2)
    q, k, v = data((37, 9)), data((53, 9), seed=1), data((53, 17), seed=2)
    assert_same(kernel(q, k, v), special.softmax(q @ k.T / np.float32(3), 1) @ v)
    long = data((8192, 16))
    assert kernel.workspace_bytes(long, long, long) < 8192 * 8192 * 4 // 8
