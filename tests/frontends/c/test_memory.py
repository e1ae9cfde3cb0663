"""Pointers, structs and tables of rows, from Python and through `cc`, against gcc."""

import ctypes
from functools import cache

import pytest

import polyopt as po
from polyopt.tools.cc.rewrite import rewrite_c
from tests.c_reference import as_reference, call_c
from tests.c_runner import load_c, needs_gcc
from tests.frontends.c.memory_calls import MEMORY, RETURNS, calls, contents, for_c, for_polyopt

pytestmark = needs_gcc
SIZES = (0, 1, 7, 67)


@cache
def reference():
    return as_reference(MEMORY.read_text("utf-8"))


def outcome_in_c(library, name, arguments):
    kept = []
    return call_c(library[name], for_c(arguments, kept), RETURNS.get(name)), contents(arguments)


def assert_right_through_cc(scheduler, function=None):
    rewritten = rewrite_c(MEMORY, lambda nest: [scheduler(nest.program, strict_fp=True)], function)
    assert not rewritten.notes
    counting = rewritten.text.decode().replace("is_optimised = 1;", "is_optimised = 1; runs++;")
    flags = "-O1" if function else "-O0", "-Wall", "-Werror", "-Wno-missing-braces", "-ffp-contract=off"
    ours = load_c(f"int runs;\n{counting}", (*flags, "-fopenmp"))
    runs = ctypes.c_int.in_dll(ours, "runs")
    for n in SIZES:
        given, theirs = calls(n), calls(n)
        for name in [function] if function else given:
            runs.value = 0
            expected = outcome_in_c(reference(), name, theirs[name])
            assert outcome_in_c(ours, name, given[name]) == expected, (name, n)
            assert runs.value or n < 67, name


@pytest.mark.sweep(one_in=6)
@pytest.mark.parametrize("name", calls(0))
def test_optimised_from_python(name):
    compiled = po.compile(po.from_c(MEMORY, name), strict_fp=True)
    for n in SIZES:
        arguments = calls(n)[name]
        result = compiled(*map(for_polyopt, arguments))
        assert (result, contents(arguments)) == outcome_in_c(reference(), name, calls(n)[name]), n


def test_all_as_written_through_cc():
    assert_right_through_cc(po.Schedule)


@pytest.mark.sweep(one_in=8)
@pytest.mark.parametrize("name", calls(0))
def test_optimised_through_cc(name):
    assert_right_through_cc(po.auto, name)
