"""What `auto` makes of chains of stencils over large pictures."""

import numpy as np
import pytest

import polyopt as po
from polyopt.model.expr import Op, walk
from polyopt.model.tree import LoopKind

pytestmark = pytest.mark.filterwarnings("error::polyopt.FallbackWarning")
TAPS = 1, 4, 6, 4, 1


def picture(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def blur(image):
    m, n, _ = image.shape
    p = np.pad(image, ((2, 2), (2, 2), (0, 0)), mode="symmetric").astype(np.int32)
    across = sum(TAPS[k] * p[:, k : k + n] for k in range(5))
    return (sum(TAPS[k] * across[k : k + m] for k in range(5)) >> 8).astype(np.uint8)


def test_interleaved_channels_run_as_one_row_with_no_clamp():
    kernel, image = po.kernel(threads=2)(blur), picture(203, 331, 3)
    np.testing.assert_equal(kernel(image), blur(image))
    assert kernel.workspace_bytes(image) < image.nbytes / 10
    nest = kernel.schedule_for(image).nest
    assert all(path[0].kind is LoopKind.PARALLEL for path in nest.paths.values())
    interiors = [s for s in nest.program.statements if nest.paths[s.name][-1].kind is LoopKind.VECTOR]
    assert [len(statement.targets) for statement in interiors] == [1, 1]
    for statement in interiors:
        along = (node for node in walk(*statement.values) if statement.iterators[-1] in node.variables)
        assert not any(isinstance(node, Op) and node.name in ("min", "max", "lt", "ge") for node in along)


def mean_of_neighbours(image):
    m, n = image.shape
    out = np.empty_like(image)
    for y in range(m):
        for x in range(n):
            total = count = 0
            for i in range(y - 1, y + 2):
                for j in range(x - 1, x + 2):
                    if 0 <= i < m and 0 <= j < n:
                        total += int(image[i, j])
                        count += 1
            out[y, x] = total // count
    return out


def smooth(image, radius=9):
    m, n = image.shape
    p, tall, out = (
        np.pad(image, radius, mode="edge"),
        np.zeros((m, n + 2 * radius), np.int32),
        np.zeros((m, n)),
    )
    for k in range(2 * radius + 1):
        tall += p[k : k + m]
    for k in range(2 * radius + 1):
        out += tall[:, k : k + n]
    return out


def normalised(image):
    p = np.pad(image.astype(np.float64) ** 2, 1)
    edges = p[2:, 1:-1] - p[:-2, 1:-1]
    edges = np.abs(edges[:, 1:] - edges[:, :-1])
    return edges - edges.max()


@pytest.mark.parametrize("function", [mean_of_neighbours, smooth, normalised])
def test_spellings_become_pipelines(function):
    kernel, image = po.kernel(function), picture(41, 131)
    np.testing.assert_equal(kernel(image), function(image))
    script = kernel.schedule_for(image).script
    assert "pipeline(" in script
    assert ".vectorize(" in script.partition("pipeline(")[2]


def halves(x):
    half = x.shape[1] // 2
    return x[:, :half] * x[:, half : 2 * half]


def pairs(x):
    y = np.zeros_like(x)
    y[:, 0::2], y[:, 1::2] = x[:, 0::2] - 1, x[:, 1::2] + 1
    return y


@pytest.mark.parametrize("function", [halves, pairs])
def test_windows_that_do_not_overlap_are_no_pipeline(function):
    assert "pipeline" not in po.auto(po.kernel(function).program(np.ones((40, 200)))).script
