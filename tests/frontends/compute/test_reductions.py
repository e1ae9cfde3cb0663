import numpy as np
import pytest

import polyopt as po
from tests.frontends.compute.running import assert_same, checker, data

m, n = po.sizes("m n")
A = po.placeholder((m, n), "float32", name="A")
k = po.reduce_axis(n, name="k")
KINDS = "sum", "prod", "max", "min", "argmax", "argmin"
NAN, INF = np.nan, np.inf


def rows(function, name="C"):
    return po.program([A], po.compute((m,), function, name=name))


def statements(program):
    return [statement.name for statement in program.statements]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32"])
def test_accumulator_types_are_numpys(dtype):
    X = po.placeholder((m, n), dtype)
    check = checker(
        po.program([X], po.compute((m,), lambda i: tuple(getattr(po, f)(X[i, k], k) for f in KINDS)))
    )
    for shape in (1, 1), (3, 7), (0, 2):
        x = data(shape, dtype)
        check(tuple(getattr(np, kind)(x, axis=1) for kind in KINDS), x)


def test_dtype_is_the_accumulators():
    X = po.placeholder((m, n), "uint8")
    outputs = po.compute(
        (m,), lambda i: (po.sum(X[i, k], k, dtype="uint8"), po.sum(X[i, k], k, dtype="float32"))
    )
    x = data((2, 9), "uint8")
    checker(po.program([X], outputs))((x.sum(1, np.uint8), x.sum(1, np.float32)), x)


@pytest.mark.parametrize(
    "script", ["", 'vectorize("k")', 'split("k", 16).parallel("k_outer").vectorize("k_inner")']
)
@pytest.mark.parametrize("kind", ["argmax", "argmin"])
def test_ties_nan_and_infinities(kind, script):
    a = np.random.default_rng(0).choice(
        np.float32([-INF, -0.0, 0, 1, INF, NAN]), (200, 37), p=[0.196] * 5 + [0.02]
    )
    a[:4] = np.float32([[-INF], [INF], [NAN], [0]])
    later = po.reduce_axis((3, n), name="k")
    program = rows(lambda i: getattr(po, kind)(A[i, later], axis=later))
    checker(po.Schedule(program, strict_fp=True).apply(script))(getattr(np, kind)(a[:, 3:], axis=1) + 3, a)


def test_several_axes_give_a_flat_index():
    j = po.reduce_axis(m, name="j")
    program = po.program([A], po.compute((), lambda: po.argmax(A[j, k], axis=(j, k))))
    a = np.random.default_rng(1).integers(0, 30, (9, 21)).astype(np.float32)
    for script in "", 'vectorize("k")', 'parallel("j")':
        checker(po.Schedule(program).apply(script))(np.argmax(a), a)


def test_an_empty_axis_is_zero_for_a_sum_and_an_error_for_a_max():
    checker(rows(lambda i: po.sum(A[i, k], axis=k)))(np.zeros(2, np.float32), data((2, 0)))
    for kind in "max", "argmin":
        kernel = po.compile(po.Schedule(rows(lambda i, kind=kind: getattr(po, kind)(A[i, k], axis=k))))
        with pytest.raises(po.ArgumentError, match=f"{kind} has no value, since the range of k is empty"):
            kernel(data((2, 0)))


def test_a_whole_reduction_accumulates_in_its_tensor():
    program = rows(lambda i: po.sum(A[i, k], axis=k))
    assert statements(program) == ["C_init", "C_update"]
    assert list(program.arrays) == ["A", "C"]


def test_a_reduction_in_an_expression_is_a_scalar_as_written():
    schedule = po.Schedule(rows(lambda i: (po.sum(A[i, k], axis=k) / n).astype("int8")))
    assert statements(schedule.program) == ["C_init", "C_update", "C"]
    assert "C_sum += A[i, k]" in str(schedule)
    assert "k_outer" in schedule.split("C.k", 4).loops


def test_a_reduction_runs_over_only_the_axes_that_it_mentions():
    j = po.reduce_axis(m, name="r")
    C = po.compute(
        (m, n),
        lambda i, c: (
            A[i, c] - po.max(A[i, k], k, name="top") - po.sum(A[j, c], j) / po.sum(A[j, k] ** 2, (j, k))
        ),
        name="C",
    )
    program = po.program([A], [C])
    iterators = {statement.name: statement.iterators for statement in program.statements}
    assert iterators["top_update"] == ("i", "k")
    assert sorted(v for name, v in iterators.items() if "sum" in name and "update" in name) == [
        ("c", "r"),
        ("r", "k"),
    ]
    a = data((3, 5))
    checker(program)(a - a.max(1, keepdims=True) - a.sum(0) / (a**2).sum(), a)


def test_a_reduction_that_is_written_twice_runs_once():
    program = rows(lambda i: po.max(A[i, k], k) + po.log(po.sum(po.exp(A[i, k] - po.max(A[i, k], k)), k)))
    assert statements(program) == ["C_max_init", "C_max_update", "C_sum_init", "C_sum_update", "C"]
    a = data((3, 5))
    checker(program)(np.log(np.exp(a).sum(1)), a)


def test_an_inner_reduction_shared_by_two_outer_ones():
    r = po.reduce_axis(m, name="r")

    def body(i):
        score = po.sum(A[i, k] * A[r, k], axis=k)
        return po.sum(score / po.max(score, axis=r), axis=r)

    a = data((4, 5))
    scores = a @ a.T
    checker(rows(body))((scores / scores.max(1, keepdims=True)).sum(1), a)


def test_ranges_that_depend_on_other_axes():
    def body(i, j):
        upto = po.reduce_axis((1, j + 1), name="u")
        window = po.reduce_axis((upto - 1, upto + 1), name="w")
        return po.sum(po.max(A[i, window], axis=window), axis=upto)

    a = data((2, 6))
    pairs = np.maximum(a[:, 1:], a[:, :-1])
    checker(po.program([A], po.compute((m, n), body)))(np.pad(pairs, ((0, 0), (1, 0))).cumsum(1), a)


def test_a_reduction_runs_only_where_it_is_chosen():
    at = po.placeholder((m,), "int64", name="at")

    def body(i):
        before = po.reduce_axis(i, name="b")
        return (
            po.where(i > 0, po.sum(A[i - 1, k], axis=k) + po.max(A[before, 0], axis=before), 0),
            po.where(at[i] >= 0, po.sum(A[at[i], k], axis=k), -1),
        )

    a = np.float32([[1, 2], [3, 4], [5, 6]])
    expected = np.float32([0, 4, 10]), np.float32([11, -1, 3])
    checker(po.program([A, at], po.compute((m,), body)))(expected, a, np.array([2, -1, 0]))


def better(state, item):
    wins = item[0] > state[0]
    return po.where(wins, item[0], state[0]), po.where(wins, item[1], state[1])


def test_a_result_that_nobody_reads_takes_no_array():
    best = po.reducer(better, (-INF, -1))
    V, I = po.compute((m,), lambda i: best((A[i, k], k), axis=k), name=("V", "I"))
    a = data((4, 9))
    checker(po.program([A], [V, I]))((a.max(1), a.argmax(1)), a)
    schedule = po.Schedule(po.program([A], [I]))
    checker(schedule)(a.argmax(1), a)
    assert "V[" not in str(schedule)
    assert po.compile(schedule).workspace_bytes(a) == 0


def test_an_infinite_identity_is_the_end_of_an_integer_type():
    X = po.placeholder((n,), "int16")
    x = data(9, "int16")
    checker(po.program([X], po.compute((), lambda: po.reducer(po.minimum, INF)(X[k], k))))(x.min(), x)


def test_a_commutative_reducer_with_a_finalizer_vectorises():
    mean = po.reducer(
        lambda s, x: (s[0] + x[0], s[1] + x[1]), (0, 0), lambda s: s[0] / s[1], commutative=True
    )
    program = rows(lambda i: mean((A[i, k], 1), axis=k, dtype="float32"))
    a = data((3, 37))
    checker(po.Schedule(program).vectorize("k"))(a.mean(1), a)
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        po.Schedule(program, strict_fp=True).vectorize("k")


def test_a_reducer_that_is_not_commutative_keeps_its_order():
    X = po.placeholder((n,), "int64")
    digits = po.reducer(lambda s, x: (s[0] * x[1] + x[0], s[1] * x[1]), (0, 1), lambda s: s[0])
    schedule = po.Schedule(po.program([X], po.compute((), lambda: digits((X[k], 10), axis=k))))
    checker(schedule.parallel("k"))(np.int64(314159265), np.array([3, 1, 4, 1, 5, 9, 2, 6, 5]))
    with pytest.raises(po.IllegalTransform):
        schedule.reverse("k")


def test_a_fold_may_subscript_with_its_only_state():
    program = rows(lambda i: po.fold(lambda at: po.where(A[i, k] > A[i, at], k, at), 0, axis=k), name="I")
    assert list(program.arrays) == ["A", "I"]
    a = data((4, 9))
    checker(program)(a.argmax(1), a)


def test_a_folds_state_widens_to_what_the_step_gives():
    program = rows(
        lambda i: po.fold(lambda s: (s[0] * 0.5 + A[i, k], s[1] + 1), (0, 0), axis=k), name=("C", "N")
    )
    a = data((2, 4))
    checker(program)((a @ np.float32([0.125, 0.25, 0.5, 1]), np.array([4, 4])), a)


def test_a_reduction_may_use_the_state_of_a_fold():
    steps = po.reduce_axis(3, name="t")
    program = po.program(
        [A], po.compute((), lambda: po.fold(lambda at: po.argmax(A[at, k], k), 0, axis=steps))
    )
    a = np.eye(5, dtype=np.float32)[[3, 2, 0, 1, 4]]
    checker(program)(np.int64(2), a)
    assert_same(po.compile(program)(a), np.int64(2))


def test_the_optimiser_takes_a_reduction_that_stands_outside_its_computes_loops():
    program = po.program([A], po.compute((m, n), lambda i, j: A[i, j] / po.sum(A[0, k], axis=k), name="C"))
    a = data((3, 5))
    assert_same(po.compile(program)(a), a / a[0].sum())


def test_the_optimiser_does_not_tile_a_fold_along_a_divided_subscript():
    X = po.placeholder((m,), name="X")
    C = po.compute((m, n), lambda i, j: po.fold(lambda s: X[i // 2] + A[i, j] - s, 0, axis=k), name="C")
    schedule = po.auto(po.program([A, X], C))
    assert "floor(i/2)" not in schedule.script
    a, x = data((4, 3)), data(4)
    checker(schedule)(a + x[[0, 0, 1, 1], None], a, x)
