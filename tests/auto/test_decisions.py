"""Each kind of nest gets the treatment that makes it fast."""

import numpy as np
import pytest

import polyopt as po
from benchmarks import BENCHMARKS
from polyopt.auto.driver import Options, optimise
from polyopt.auto.strategies import general
from tests.auto.kernels import KERNELS

AVX2 = po.Target.named("avx2")


def program_of(name):
    if name in BENCHMARKS:
        return BENCHMARKS[name].program()
    function, make = KERNELS[name]
    return po.kernel(function).program(*make(5))


def schedule_of(name, target=AVX2, **options):
    return po.auto(program_of(name), target=target, **options)


def reasons(name):
    return "\n".join(schedule_of(name).reasons)


def test_the_printed_product(golden):
    golden("gemm", str(schedule_of("gemm")))


@pytest.mark.parametrize(
    "name",
    [
        *("min-plus", "distances", "syrk", "convolution", "doitgen", "batched_product", "fortran_product"),
        "product_through_a_work_array",
        *("nearest_centre", "mttkrp", "channels_last_convolution", "matmul-kji-float32-1024-t1"),
    ],
)
def test_contractions_are_found_by_their_accesses(name):
    assert "stay in registers" in reasons(name)


@pytest.mark.parametrize(("target", "tile"), [("sse2", "6 x 4"), ("avx2", "6 x 8"), ("avx512", "6 x 32")])
def test_the_register_tile_comes_from_the_target(target, tile):
    assert any(tile in reason for reason in schedule_of("gemm", po.Target.named(target)).reasons)


@pytest.mark.parametrize("name", ["lu", "cholesky", "trmm", "back_substitution", "elimination"])
def test_factorisations_become_mostly_contractions(name):
    assert "blocks of" in reasons(name) and "stay in registers" in reasons(name)


@pytest.mark.parametrize("name", ["jacobi-1d", "heat-3d", "fdtd-2d", "jacobi-2d-copy", "jacobi_on_slices"])
def test_stencils_are_tiled_in_time(name):
    assert 'parallel("diamond")' in schedule_of(name).script


@pytest.mark.parametrize("name", ["seidel-2d", "edit_distance"])
def test_two_recurrences_run_by_diagonals(name):
    assert "wavefront(" in schedule_of(name).script


def test_rows_of_recurrences_run_in_lanes():
    assert "because the loops inside it cannot be" in reasons("deriche")


def test_the_pivot_row_is_taken_out_of_a_shortest_path_sweep():
    text = str(schedule_of("reachability"))
    assert text.count("# parallel") == 2 and text.count("# vector") == 6


def test_two_passes_over_a_matrix_become_one():
    assert str(schedule_of("mvt")).count("# vector") == 1


@pytest.mark.parametrize("name", ["clamped", "periodic"])
def test_the_interior_of_a_row_has_plain_subscripts(name):
    lines = str(schedule_of(name)).splitlines()
    first = next(n for n, line in enumerate(lines) if "# vector" in line)
    interior = next(line for line in lines[first:] if "A[" in line)
    assert "m - 1" not in interior and "m)" not in interior and "< m" not in interior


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
    script = optimise(program_of("gemm"), Options(tile=False, threads=False)).script
    assert "vectorize(" in script and "tile(" not in script and "parallel(" not in script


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
    assert "needs only earlier blocks" in reasons(name) and "share their loads" in reasons(name)
    assert "parallel" in schedule_of(name).script


def test_a_product_that_is_used_up_column_by_column_needs_no_whole_rows():
    compiled = po.compile(program_of("kernel_sums"), threads=2)
    _, make = KERNELS["kernel_sums"]
    assert compiled.workspace_bytes(*make(1000)) == compiled.workspace_bytes(*make(20000)) < 10**6


def test_walks_down_columns_are_prefetched_and_along_rows_transposed():
    assert "prefetch" in schedule_of("adi").script and "transposed in registers" in reasons("adi")


@pytest.mark.parametrize("name", ["floyd-warshall", "shortest_paths", "pivot_updates"])
def test_the_corners_round_a_block_of_pivots_are_contractions(name):
    assert reasons(name).count("stay in registers") == 4


@pytest.mark.parametrize("name", ["nussinov", "interval_costs", "parse_chart"])
def test_interval_programs_become_wavefronts_of_contractions(name):
    assert "stay in registers" in reasons(name) and "wavefront" in schedule_of(name).script


def test_steps_that_all_fall_in_one_time_tile_are_left_untiled():
    assert "affine" not in schedule_of("few_steps").script
