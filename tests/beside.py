"""Runs a schedule beside the plain function that it came from."""

import copy

import numpy as np

import polyopt as po


def numbers(*shape, dtype=np.float64):
    """Small whole numbers, on which floating-point arithmetic is exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def schedule_of(function, *args, strict_fp=False):
    return po.Schedule(po.kernel(function).program(*args), strict_fp, po.Target.named("sse2"))


def printed(schedule):
    namespace = {}
    exec(str(schedule), namespace)
    return namespace[schedule.program.name]


def assert_same(function, schedule, *calls):
    """The printed Python and the machine code both do what the function does, for each argument list."""
    here = po.Schedule(schedule.program, schedule.strict_fp).apply(schedule.script)
    for candidate in printed(schedule), po.compile(here, threads=2):
        for args in calls:
            expected, actual = copy.deepcopy(args), copy.deepcopy(args)
            np.testing.assert_equal(candidate(*actual), function(*expected))
            np.testing.assert_equal(actual, expected)


def workspace(schedule, *args):
    here = po.Schedule(schedule.program, schedule.strict_fp).apply(schedule.script)
    return po.compile(here, threads=1).workspace_bytes(*args)
