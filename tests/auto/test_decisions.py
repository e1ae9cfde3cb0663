"""Each kind of nest gets the treatment that makes it fast."""

import re

import numpy as np
import pytest

import polyopt as po
from benchmarks import BENCHMARKS
from polyopt.auto import nest_walk
from polyopt.auto.driver import Options, optimise
from polyopt.auto.strategies import general
from polyopt.model import tree
from polyopt.model.tree import LoopKind
from tests.auto.kernels import KERNELS

AVX2 = po.Target.named("avx2")


def program_of(name):
    if name in BENCHMARKS:
        return BENCHMARKS[name].program()
    function, make = KERNELS[name]
    return po.kernel(function).program(*make(5))


def schedule_of(name, target=AVX2, **options):
    return po.auto(program_of(name), target=target, **options)


def steps(schedule, primitive):
    return [step for step in schedule.steps if step.name == primitive]


def loops(schedule, kind):
    return [loop for loop, _ in tree.loops(schedule.nest.order) if loop.kind is kind]


def paths(schedule):
    """The loops round each statement but the copies."""
    return [path for name, path in schedule.nest.paths.items() if name not in schedule.nest.copies]


def register_tiles(schedule):
    """The rows and columns of each sum that runs directly round an unrolled loop round a vector loop."""
    statements, nest = schedule.nest.program.by_name, schedule.nest
    return [
        (path[-2].width, path[-1].width)
        for name, path in nest.paths.items()
        if statements[name].reduction and len(path) > 2 and name not in nest.copies
        if [loop.kind for loop in path[-2:]] == [LoopKind.UNROLLED, LoopKind.VECTOR]
    ]


@pytest.mark.parametrize(
    ("name", "update", "count"), [("lu-right-looking", "vfnmadd", 12), ("nussinov", "vpmaxsd", 8)]
)
def test_a_register_tile_among_wavefronts_has_no_tests_or_stores(name, update, count):
    blocks = re.split(r"\n\.LBB|\n\tj", schedule_of(name).emit("asm"))
    tiles = [block for block in blocks if block.count(update) == count]
    assert any(not re.search(r"vxorp|%ymm\d+, \S*\(", tile) for tile in tiles)


def test_the_printed_product(golden):
    golden("gemm", str(schedule_of("gemm")))


@pytest.mark.parametrize(
    "name",
    [
        *(
            "min-plus",
            "distances",
            "syrk",
            "trmm",
            "convolution",
            "doitgen",
            "batched_product",
            "fortran_product",
        ),
        "product_through_a_work_array",
        *("nearest_centre", "mttkrp", "channels_last_convolution", "matmul-kji-float32-1024-t1"),
    ],
)
def test_contractions_are_found_by_their_accesses(name):
    assert register_tiles(schedule_of(name))


@pytest.mark.parametrize(("target", "tile"), [("sse2", (6, 4)), ("avx2", (6, 8)), ("avx512", (6, 32))])
def test_the_register_tile_comes_from_the_target(target, tile):
    assert register_tiles(schedule_of("gemm", po.Target.named(target))) == [tile]


@pytest.mark.parametrize(
    ("name", "large"), [("five_rows", "W"), ("three_columns", "X"), ("fifteen_projections", "X")]
)
def test_a_skinny_product_reads_its_large_operand_in_place(name, large):
    schedule = schedule_of(name)
    assert register_tiles(schedule) and loops(schedule, LoopKind.PARALLEL)
    assert f"{large}_pre" not in str(schedule)


@pytest.mark.parametrize("order", "CF")
def test_two_columns_are_dot_products_along_the_rows(order):
    kernel, rng = po.kernel(lambda X, W: X @ W), np.random.default_rng(0)
    X, W = rng.random((203, 1031)), np.asarray(rng.random((1031, 2)), order=order)
    np.testing.assert_allclose(kernel(X, W), X @ W)
    if po.Target().vector_bytes >= 32:
        assert any("dot products" in reason for reason in kernel.schedule_for(X, W).reasons)


@pytest.mark.parametrize("terms", [9, 37])
def test_a_short_sum_is_started_and_finished_in_its_register_tile(terms):
    def layer(X, W, b):
        return np.maximum(X @ W + b, 0)

    kernel, rng = po.kernel(layer), np.random.default_rng(0)
    arguments = rng.random((499, terms)) - 0.5, rng.random((terms, 797)), rng.random(797) - 0.5
    np.testing.assert_allclose(kernel(*arguments), layer(*arguments), atol=1e-12)
    assert len({path[:4] for path in paths(kernel.schedule_for(*arguments))}) == 1


def test_the_threads_share_a_long_sum_into_a_small_product():
    X, W = np.random.default_rng(0).random((2, 5000, 20))
    program = po.kernel(lambda X, W: X.T @ W).program(X, W)
    sizes = {name: 5000 if name.endswith("0") else 20 for name in program.sizes}
    schedule = po.auto(program, sizes=sizes, threads=4)
    assert register_tiles(schedule) and "per thread" in str(schedule)
    np.testing.assert_allclose(po.compile(schedule, threads=3)(X, W), X.T @ W)


@pytest.mark.parametrize("cores", [8, 32, 128])
def test_a_product_has_a_few_blocks_for_each_core(cores):
    schedule = schedule_of("gemm", threads=cores)
    rows, columns = steps(schedule, "tile")[0].args[0].values()
    assert 2 * cores <= (1000 // rows + 1) * (1000 // columns + 1) <= 16 * cores


@pytest.mark.parametrize("name", ["lu", "cholesky", "back_substitution", "elimination"])
def test_factorisations_become_mostly_contractions(name):
    schedule = schedule_of(name)
    assert steps(schedule, "partition") and register_tiles(schedule)


@pytest.mark.parametrize("name", ["jacobi-1d", "heat-3d", "fdtd-2d", "jacobi-2d-copy", "jacobi_on_slices"])
def test_stencils_are_tiled_in_time(name):
    schedule = schedule_of(name, threads=2)
    (diamonds,) = (loop for loop in loops(schedule, LoopKind.PARALLEL) if loop.name == "diamond")
    assert len(schedule.nest.outer_loops(diamonds)) == 1
    assert "t" in {loop.name for loop, _ in tree.loops(diamonds.body)}


@pytest.mark.parametrize("name", ["seidel-2d", "edit_distance"])
def test_two_recurrences_run_by_diagonals(name):
    assert '.vectorize("lane", ' in schedule_of(name).script and steps(schedule_of(name), "parallel")


def test_rows_of_recurrences_run_in_lanes():
    assert any(tree.top_loops(loop.body) for loop in loops(schedule_of("deriche"), LoopKind.VECTOR))


def test_the_pivot_row_is_taken_out_of_a_shortest_path_sweep():
    schedule = schedule_of("reachability")
    assert [len(loops(schedule, kind)) for kind in (LoopKind.PARALLEL, LoopKind.VECTOR)] == [2, 6]


def test_two_passes_over_a_matrix_become_one():
    assert len(loops(schedule_of("mvt"), LoopKind.VECTOR)) == 1


@pytest.mark.parametrize("name", ["clamped", "periodic"])
def test_the_interior_of_a_row_has_plain_subscripts(name):
    lines = str(schedule_of(name)).splitlines()
    first = next(n for n, line in enumerate(lines) if "# vector" in line)
    interior = next(line for line in lines[first:] if "A[" in line)
    assert "m - 1" not in interior and "m)" not in interior and "< m" not in interior


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("name", ["attention", "blur", "adi", "deriche", "gemm-scalar", "ludcmp"])
def test_scratch_is_a_small_part_of_the_arguments(name):
    arguments = BENCHMARKS[name].arguments()
    compiled = po.compile(po.auto(program_of(name), target=AVX2), threads=2)
    assert compiled.workspace_bytes(*arguments) < sum(getattr(a, "nbytes", 0) for a in arguments) / 2


def test_sizes_to_tune_for_change_the_tiles_but_not_the_answer():
    def product(A, B, C):
        m, n = C.shape
        for i in range(m):
            for j in range(n):
                for k in range(A.shape[1]):
                    C[i, j] += A[i, k] * B[k, j]

    A, B, C = np.ones((401, 7)), np.ones((7, 301)), np.zeros((401, 301))
    program = po.kernel(product).program(A, B, C)
    tuned = po.auto(program, sizes={"m": 24, "n": 24})
    assert tuned.script != po.auto(program).script
    po.compile(tuned)(A, B, C)
    assert (C == 7).all()
    with pytest.raises(po.Error, match="product has no size 'rows'; its sizes are"):
        po.auto(program, sizes={"rows": 3})


def test_switches_turn_off_tiles_and_threads():
    schedule = optimise(program_of("gemm"), Options(tile=False, threads=False))
    assert loops(schedule, LoopKind.VECTOR)
    assert not steps(schedule, "tile") and not loops(schedule, LoopKind.PARALLEL)


def test_out_of_time_it_warns_and_keeps_a_legal_schedule():
    with pytest.warns(po.FallbackWarning, match="runs as written"):
        schedule = optimise(program_of("gemm"), Options(seconds=0))
    assert schedule.script == ""


def test_a_fault_in_the_optimiser_costs_only_speed(monkeypatch):
    def broken(*args):
        raise KeyError("planted")

    monkeypatch.setattr(general, "jam", broken)
    function, make = KERNELS["column_moments"]
    X, mean, squares = make(7)
    with pytest.warns(po.FallbackWarning, match=r"met an internal error \(KeyError\('planted'\)\)"):
        schedule = po.auto(po.kernel(function).program(X, mean, squares))
    po.compile(schedule)(X, mean, squares)
    np.testing.assert_allclose(squares, X.var(axis=0) * len(X))


@pytest.mark.parametrize("name", ["trisolv", "solve_downwards", "solve_upwards"])
def test_most_of_a_substitution_is_shared_by_rows_and_threads(name):
    schedule = schedule_of(name)
    wanted = [LoopKind.PARALLEL, LoopKind.VECTOR, LoopKind.UNROLLED]
    assert steps(schedule, "partition")
    assert any([loop.kind for loop in path[-3:]] == wanted for path in paths(schedule))


def test_a_product_that_is_used_up_column_by_column_needs_no_whole_rows():
    compiled = po.compile(program_of("kernel_sums"), threads=2)
    _, make = KERNELS["kernel_sums"]
    assert compiled.workspace_bytes(*make(1000)) == compiled.workspace_bytes(*make(20000)) < 2 * 10**6


def test_walks_down_columns_are_prefetched_and_along_rows_transposed():
    schedule = schedule_of("adi")
    inside = [inner for loop in loops(schedule, LoopKind.VECTOR) for inner, _ in tree.loops(loop.body)]
    assert any(loop.prefetches for loop in inside) and any(loop.kind is LoopKind.UNROLLED for loop in inside)


@pytest.mark.parametrize("name", ["floyd-warshall", "shortest_paths", "pivot_updates"])
def test_the_corners_round_a_block_of_pivots_are_contractions(name):
    assert len(register_tiles(schedule_of(name))) == 4


@pytest.mark.parametrize("name", ["nussinov", "interval_costs", "parse_chart"])
def test_interval_programs_become_wavefronts_of_contractions(name):
    schedule = schedule_of(name)
    assert register_tiles(schedule) and steps(schedule, "wavefront")


def test_steps_that_all_fall_in_one_time_tile_are_left_untiled():
    assert not steps(schedule_of("few_steps"), "affine")


def test_loops_are_named_by_level():
    assert [loop.name for loop in schedule_of("gemm").nest.paths["S1"]] == [
        "i0",
        "j0",
        "k0",
        "i1",
        "j1",
        "k1",
        "i2",
        "j2",
    ]
    assert all(re.fullmatch(r"[ijk]\d?", loop.name) for path in paths(schedule_of("lu")) for loop in path)


def test_level_names_hide_nothing():
    def product(i0, j1, C):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                for k1 in range(i0.shape[1]):
                    C[i, j] += i0[i, k1] * j1[k1, j]

    A, B, C = np.ones((13, 9)), np.ones((9, 17)), np.zeros((13, 17))
    schedule = po.auto(po.kernel(product).program(A, B, C), target=AVX2)
    assert [loop.name for loop in schedule.nest.paths["S0"]] == [
        "i1",
        "j0",
        "k1_0",
        "i2",
        "j2",
        "k1_1",
        "i3",
        "j3",
    ]
    po.compile(po.Schedule(schedule.program).apply(schedule.script))(A, B, C)
    assert (C == 9).all()


def test_a_strategy_that_does_not_apply_leaves_nothing_behind(monkeypatch):
    def hesitant(plan, site):
        assert plan.split(site.loop, 3)
        plan.explain("planted")

    usual = schedule_of("gemm")
    monkeypatch.setattr(nest_walk, "STRATEGIES", (hesitant, *nest_walk.STRATEGIES))
    schedule = schedule_of("gemm")
    assert (schedule.script, schedule.reasons) == (usual.script, usual.reasons)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda plan, loop: plan.split(loop, 2) and plan.parallel(loop), "was split or removed"),
        (lambda plan, loop: plan.split(loop, 0), "must be at least 1"),
        (lambda plan, loop: plan.partition(loop, "nowhere"), "is no size"),
        (lambda plan, loop: plan.reorder(loop, loop), "named twice"),
    ],
)
def test_a_strategys_mistake_is_not_taken_for_a_refusal(monkeypatch, mistake, message):
    monkeypatch.setattr(nest_walk, "STRATEGIES", (lambda plan, site: mistake(plan, site.loop),))
    with pytest.warns(po.FallbackWarning, match=f"internal error.*{message}"):
        schedule_of("gemm")


def test_sweeps_along_the_last_axis_share_their_rows():
    schedule = schedule_of("smoothed_columns")
    assert len(tree.top_loops(schedule.nest.order)) == 1
    assert schedule.nest.order.kind is LoopKind.PARALLEL


def test_a_light_stage_in_three_dimensions_is_not_stored():
    assert "flux[" not in str(schedule_of("limited_fluxes"))


def test_the_places_of_a_scatter_are_found_in_vectors():
    places, stores = (path[-1] for path in paths(schedule_of("rings")))
    assert (places.kind, stores.kind) == (LoopKind.VECTOR, LoopKind.SERIAL)


def test_short_rows_get_no_wavefronts_of_tiles():
    program = program_of("edit_distance")
    short, long = (
        optimise(program, Options(target=AVX2, typical=dict.fromkeys(program.sizes, n))) for n in (100, 5000)
    )
    assert loops(short, LoopKind.VECTOR)
    assert [any(loop.name == "wave" for loop, _ in tree.loops(s.nest.order)) for s in (short, long)] == [
        False,
        True,
    ]
