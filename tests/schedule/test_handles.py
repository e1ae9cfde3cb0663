"""Handles follow their loops through steps, and scripts record their names."""

import pytest

import polyopt as po
from polyopt.runtime.digest import digest
from tests.schedule import nests
from tests.schedule.nests import assert_same_results, refused, schedule_of


def test_a_handle_follows_its_loop():
    schedule = schedule_of(nests.scale)
    j = schedule.loop("j")
    schedule = schedule.split("i", 3)
    outer, inner = schedule.handles
    schedule = schedule.reorder(j, inner).reverse(j).skew(j, by=outer).parallel(outer).unroll(inner)
    assert schedule.script == (
        'split("i", 3).reorder("j", "i_inner").reverse("j").skew("j", by="i_outer")'
        '.parallel("i_outer").unroll("i_inner")'
    )
    assert_same_results(schedule, nests.scale)


def test_a_handle_is_of_a_loop_and_not_of_its_name():
    schedule = schedule_of(nests.scale)
    i = schedule.loop("i")
    for later in schedule.split(i, 2, ["i", "lane"]), schedule_of(nests.product):
        with pytest.raises(po.ScheduleError, match="was split or removed, or of another program") as caught:
            later.parallel(i)
        assert type(caught.value) is po.ScheduleError


def test_handles_keep_to_their_statements_through_fusion_and_distribution():
    schedule = schedule_of(nests.two_passes)
    first, second = map(schedule.loop, schedule.loops)
    fused = schedule.fuse(first, second)
    both = fused.handles
    assert fused.loop(first) is fused.loop(second) is fused.loop(both)
    apart = fused.distribute(second)
    assert [apart.loop(each) for each in (first, second)] == [apart.loop(each) for each in apart.handles]
    with pytest.raises(po.ScheduleError, match=r"ambiguous: say 'S0\.i' or 'S1\.j'"):
        apart.parallel(both)


def test_a_handle_follows_a_statement_into_its_parts():
    schedule = schedule_of(nests.scale)
    i = schedule.loop("i")
    schedule = schedule.partition("j", 2)
    low, high = schedule.handles
    schedule = schedule.unroll(low).vectorize(high, 4).parallel(i)
    assert schedule.script.endswith('unroll("S0_lo.j").vectorize("S0_hi.j", 4).parallel("i")')
    assert_same_results(schedule, nests.scale)


def test_affine_keeps_the_handles_of_loops_that_it_leaves_as_they_are():
    schedule = schedule_of(nests.scale)
    i, j = map(schedule.loop, "ij")
    schedule = schedule.affine("{ S0[i, k] -> [j = i + k, i] }")
    assert schedule.loop(i) is schedule.loop(schedule.handles[1])
    with pytest.raises(po.ScheduleError, match="was split or removed"):
        schedule.loop(j)


def test_data_primitives_take_and_make_handles():
    schedule = schedule_of(nests.product).distribute("i").tile({"S1.j": 4, "k": 2})
    (_, j), (block, k) = schedule.handles
    schedule = schedule.cache("B", at=block, layout=[k, j])
    schedule = schedule.vectorize(schedule.handles[-1], 4).unroll(j)
    assert schedule.script.endswith('vectorize("B_cache_load.j_inner", 4).unroll("j_inner")')
    assert_same_results(schedule, nests.product)


def test_handles_do_not_change_the_key_of_the_disk_cache():
    one, other = (digest(schedule_of(nests.scale).split("i", 2).nest.order) for _ in range(2))
    assert one == other is not None


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('split("i", 2, ["a"])', "names must be 2 different identifiers"),
        ('split("i", 2, "ab")', "names must be 2"),
        ('split("i", 2, ["a", "b c"])', "names must be 2"),
        ('unroll_and_jam("i", 2, ["a", 1])', "names must be 2"),
        ('tile({"i": 2, "j": 2}, ["a", "b", "c", "a"])', "names must be 4 different"),
        ('split("i", 2, ["a", "j"])', "the name 'j' is taken"),
        ('split("i", 2, ["A", "b"])', "the name 'A' is taken"),
    ],
)
def test_bad_names(script, message):
    assert message in str(refused(schedule_of(nests.scale), script, po.ScheduleError))
