"""islpy's default context is shared with the user, whose options and ours do not meet."""

import islpy as isl
import numpy as np
import pytest

import polyopt as po
from tests.beside import numbers
from tests.test_bounded import HEAT, heat, sieve

CONTEXT = isl.DEFAULT_CONTEXT
NAMES = [name[4:] for name in dir(CONTEXT) if name.startswith("get_")]
UNUSUAL = {
    "max_operations": 1,
    "on_error": 0,
    "ast_build_allow_else": 0,
    "ast_build_allow_or": 0,
    "ast_build_atomic_upper_bound": 0,
    "ast_build_detect_min_max": 1,
    "ast_build_prefer_pdiv": 0,
    "ast_build_separation_bounds": 1,
    "ast_iterator_type": "long",
    "coalesce_bounded_wrapping": 0,
    "schedule_serialize_sccs": 1,
}


def options(context=CONTEXT):
    return {name: getattr(context, f"get_{name}")() for name in NAMES}


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")
    before = options()
    yield
    choose(before)


def choose(settings):
    for name, value in settings.items():
        getattr(CONTEXT, f"set_{name}")(value)


def refused(action):
    with pytest.raises(po.Error) as caught:
        action()
    return str(caught.value)


def program():
    return po.kernel(heat).program(*HEAT)


def called():
    A = numbers(7, 7)
    po.kernel(sieve)(A)
    return A.tolist()


def defined():
    A = po.placeholder((5, 6), "float64", name="A")
    k = po.reduce_axis(6, name="k")
    sums = po.compute((5,), lambda i: po.sum(A[i, k], axis=k), name="sums")
    return po.compile(po.program([A], [sums]))(np.ones((5, 6))).tolist()


def tiled():
    return po.Schedule(program()).tile({"S0.i": 4, "S0.j": 4})


USES = {
    "call": called,
    "definition": defined,
    "auto": lambda: str(po.auto(program())),
    "emit": lambda: [tiled().emit(form) for form in ("loops", "c", "isl")],
    "members": lambda: (tiled().loops, tiled().script, tiled().tree is None, repr(tiled())),
    "dependences": lambda: repr(program().dependences()),
    "table": lambda: program()._repr_markdown_(),
    "check": lambda: po.check(tiled(), *HEAT) is None,
    "counts": lambda: str(po.counts(tiled(), {"steps": 2, "n": 6, "A_dim1": 6, "B_dim0": 6, "B_dim1": 6})),
    "isl": lambda: str(po.Schedule(po.from_isl("[n] -> { S[i] : 0 <= i < n }"))),
    "illegal": lambda: refused(lambda: po.Schedule(program()).parallel("_t")),
    "malformed": lambda: refused(lambda: po.from_isl("{ S[i : }")),
    "out of bounds": lambda: refused(lambda: po.kernel(heat)(2, numbers(5, 5), numbers(3, 3))),
}


@pytest.mark.parametrize("use", USES)
def test_the_users_options_stay_and_change_nothing(use, capfd):
    choose(UNUSUAL)
    theirs = options()
    result = USES[use]()
    assert options() == theirs
    choose(options(isl.Context()))
    assert USES[use]() == result
    assert options() == options(isl.Context())
    assert not CONTEXT.aborted()
    assert not capfd.readouterr().err


def test_our_work_does_not_use_up_the_users_operations():
    CONTEXT.reset_operations()
    CONTEXT.set_max_operations(5000)
    called()
    assert isl.Set("{ [i] : 0 <= i < 4 }").count_val().to_python() == 4


def test_what_we_hand_out_mixes_with_the_users_objects():
    relation = program().dependences()[0].relation
    assert relation.intersect_params(isl.Set("[steps] -> { : steps = 0 }")).is_empty()
    domain = tiled().tree.get_domain()
    assert domain.intersect_params(isl.Set("[n] -> { : n = 2 }")).is_empty()
    assert not domain.is_empty()
