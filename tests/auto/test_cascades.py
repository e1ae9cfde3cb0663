"""What `auto` makes of reductions that feed reductions."""

import math

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.cascades import run_cascades_online
from polyopt.auto.driver import Options, optimise
from polyopt.auto.plan import Plan
from polyopt.codegen import ir
from polyopt.codegen.passes.guards import hoist_guards
from polyopt.model.budgets.compilation import compilation
from polyopt.model.expr import Load
from tests.beside import printed


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def softmax(s):
    e = np.exp(s - s.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def causal(Q, K, V):
    scores = Q @ K.transpose(0, 2, 1) / math.sqrt(Q.shape[2])
    return softmax(np.where(np.arange(Q.shape[1])[:, None] >= np.arange(K.shape[1]), scores, -np.inf)) @ V


def test_attention_keeps_a_few_blocks():
    schedule = po.auto(po.kernel(causal).program(*[normal(2, 3, 4)] * 3))
    run = po.compile(schedule, threads=2)
    for n, m, depth, width in (1, 1, 1, 1), (65, 65, 17, 5), (131, 70, 64, 80), (30, 129, 3, 0):
        Q, K, V = normal(2, n, depth), normal(2, m, depth)[:, ::-1].copy(), normal(2, m, width)
        np.testing.assert_allclose(run(Q, K, V), causal(Q, K, V), atol=1e-5)
        V[1, -1, :1], Q[0, n // 2] = np.inf, np.nan
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(run(Q, K, V), causal(Q, K, V), atol=1e-5)
    assert run.workspace_bytes(*[np.empty((1, 8192, 128), np.float32)] * 3) < 2 * 128 * 1024
    # One test stands before all the passes of a row that runs again.
    tests = (node for node in ir.nodes(hoist_guards(schedule.lowered()[1].body)) if isinstance(node, ir.If))
    assert sum(isinstance(node.condition, Load) for node in tests) == 1


def decoding(Q, K, V):
    return np.einsum("hgj,hjd->hgd", softmax(np.einsum("hgd,hjd->hgj", Q, K)), V)


def test_a_few_rows_share_each_block_of_a_long_cache():
    args = normal(2, 3, 5), normal(2, 11, 5), normal(2, 11, 3)
    program = po.kernel(decoding).program(*args)
    typical = {name: 1031 if name in ("K_dim1", "V_dim1") else 17 for name in program.sizes} | {"Q_dim1": 3}
    schedule = optimise(program, Options(typical=typical, choices={"online items": 4}))
    assert '{"k": 4}).reorder("k_block", "j")' in schedule.script
    np.testing.assert_allclose(printed(schedule)(*args), decoding(*args), atol=1e-5)


def log_sum_exp(X, W):
    z = X @ W
    return z.max(axis=1) + np.log(np.exp(z - z.max(axis=1, keepdims=True)).sum(axis=1))


def test_blocks_of_rows_share_a_packed_operand():
    schedule = optimise(po.kernel(log_sum_exp).program(normal(2, 3), normal(3, 4)), Options(cores=2))
    assert "online" in schedule.script and "precompute" in schedule.script
    X, W = normal(259, 5), normal(5, 67)
    np.testing.assert_allclose(po.compile(schedule)(X, W), log_sum_exp(X, W), rtol=1e-5)


def perceptron(X, up, down):
    return np.maximum(X @ up, 0) @ down


@pytest.mark.parametrize(("hidden", "is_online"), [(256, False), (8192, True)])
def test_two_layers_run_online_only_if_the_hidden_one_is_much_wider(hidden, is_online):
    program = po.kernel(perceptron).program(*[normal(3, 3)] * 3)
    sizes = {name: hidden if name in ("up_dim1", "down_dim0") else 64 for name in program.sizes}
    plan = Plan(po.Schedule(program), Options(typical=sizes))
    with compilation():
        run_cascades_online(plan)
    assert ("online" in plan.schedule.script) == is_online


def smoothed_perceptron(X, up, down):
    hidden = np.maximum(X @ up, 0)
    return np.maximum(hidden[1:] - hidden[:-1], 0) @ down


def test_a_product_is_not_computed_again_for_each_tap_of_a_stencil():
    program = po.kernel(smoothed_perceptron).program(*[normal(3, 3)] * 3)
    sizes = {name: 8192 if name in ("up_dim1", "down_dim0") else 64 for name in program.sizes}
    plan = Plan(po.Schedule(program), Options(typical=sizes))
    with compilation():
        run_cascades_online(plan)
    assert "online" not in plan.schedule.script
