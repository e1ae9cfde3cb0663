"""Names, scripts and the Schedule object."""

import pickle

import numpy as np
import pytest

import polyopt as po
from tests.schedule import nests
from tests.schedule.nests import assert_same_results, refused, schedule_of


def test_a_step_leaves_its_schedule_as_it_was():
    schedule = schedule_of(nests.scale)
    text, sizes = str(schedule), {"i": np.int64(4)}
    tiled = schedule.tile(sizes)
    sizes["i"] = 8
    assert (schedule.script, str(schedule), tiled.script) == ("", text, 'tile({"i": 4})')


def test_loops_are_qualified_only_where_they_must_be():
    schedule = schedule_of(nests.product).reorder("k", "j")
    assert schedule.loops == ("i", "S0.j", "k", "S1.j")
    error = refused(schedule, 'vectorize("j")', po.ScheduleError)
    assert str(error) == "vectorize: the loop name 'j' is ambiguous: say 'S0.j' or 'S1.j'"
    assert error.valid_names == ("S0.j", "S1.j")
    assert schedule.reorder("j", "k").loops == ("i", "S0.j", "S1.j", "k")


def test_unknown_loop_lists_the_names():
    error = refused(schedule_of(nests.scale).split("i", 2), 'parallel("i_outter")', po.ScheduleError)
    assert str(error) == (
        "parallel: there is no loop 'i_outter' (did you mean 'i_outer'?); the loops are i_outer, i_inner, j"
    )
    assert error.valid_names == ("i_outer", "i_inner", "j")


def test_a_statement_answers_to_the_array_that_it_writes():
    schedule = schedule_of(nests.running_total).distribute("i")
    assert str(schedule.parallel("C.i")) == str(schedule.parallel("S1.i"))


def test_a_fused_loop_answers_to_both_names_until_it_is_distributed():
    schedule = schedule_of(nests.two_passes)
    fused = schedule.fuse("i", "j")
    assert fused.loops == ("i",)
    assert str(fused.split("j", 2).parallel("S1.j_outer")) == str(fused.split("i", 2).parallel("i_outer"))
    assert str(fused.distribute("j")) == str(schedule)


def test_new_names_hide_nothing():
    def crowded(A, B, C):
        for i in range(A.shape[0]):
            for i_outer in range(A.shape[1]):
                C[i, i_outer] = A[i, i_outer] + i

    schedule = schedule_of(crowded).split("i", 2)
    assert schedule.loops == ("i_outer_2", "i_inner", "i_outer")
    assert_same_results(schedule, crowded)


def test_a_script_may_have_lines_and_comments():
    script = """
        split('i', n=4)   # (an unbalanced comment
        .parallel("i_outer")
        vectorize("j",
                  width=None)
    """
    schedule = schedule_of(nests.scale).apply(script)
    assert schedule.script == 'split("i", n=4).parallel("i_outer").vectorize("j", width=None)'


def test_a_long_script_does_not_recurse():
    schedule = schedule_of(nests.scale)
    assert str(schedule.apply(".".join(['reverse("i")'] * 2000))) == str(schedule)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('__import__("os").getcwd()', "there is no primitive '__import__'"),
        ('emit("c")', "there is no primitive 'emit'; the primitives are split, tile"),
        ('split("i", 2 + 2)', "arguments are literal strings, numbers, lists and dictionaries"),
        ('split("i", print(1))', "arguments are literal"),
        ("split(i, 2)", 'names go in quotes, as in "i"'),
        ('split("i", 2', "a step is a call of a primitive"),
        ('s.split("i", 2)', "a step is a call of a primitive"),
        ('split("i", 2).loops', "cannot read `loops` in the script"),
        ('split(**{"loop": "i"})', "each keyword is written out, once"),
        ('tile({"i": 2, "i": 4})', "a key is given twice"),
        ('split("i")', "missing a required argument: 'n'; it is called as split(loop, n, names=None)"),
        ("tile(" + "[" * 5000, "nested too deeply"),
        (" " * 2**21, "longer than the limit"),
        (None, "a script is a string, not NoneType"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_script_that_cannot_be_read(script, message):
    schedule = schedule_of(nests.scale)
    for method in schedule.apply, schedule.is_legal:
        with pytest.raises(po.ScheduleError) as caught:
            method(script)
        assert message in str(caught.value)


def test_pickling_keeps_the_steps_and_options():
    schedule = schedule_of(nests.product, strict_fp=True, target=po.Target.named("neon")).tile(
        {"i": 2, "j": 4}
    )
    twin = pickle.loads(pickle.dumps(schedule))
    assert (str(twin), twin.script, twin.strict_fp) == (str(schedule), schedule.script, True)
    assert twin.target == schedule.target


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("loops", "def scale("),
        ("c", "#pragma omp"),
        ("llvm", "<4 x double>"),
        ("asm", "ymm"),
        ("isl", "i parallel"),
    ],
)
def test_emit(form, text):
    schedule = schedule_of(nests.scale, "float64", target=nests.AVX2).parallel("i").vectorize("j")
    assert text in schedule.emit(form)


def test_bad_arguments_are_named():
    with pytest.raises(po.ScheduleError, match="cannot emit 'cuda'; the forms are loops, c, llvm, asm, isl"):
        schedule_of(nests.scale).emit("cuda")
    with pytest.raises(po.Error, match=r"takes a Program, not Kernel: call its \.program"):
        po.Schedule(po.kernel(nests.scale))
    with pytest.raises(po.Error, match="target must be a Target"):
        schedule_of(nests.scale, target="avx2")
