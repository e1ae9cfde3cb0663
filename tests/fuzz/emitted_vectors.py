"""Random kernels of every construct: emitted C with vectors beside the JIT, which has the same IR."""

import copy
from random import Random

import numpy as np

import polyopt as po
from polyopt.codegen.c.faults import Status
from tests.c_runner import Stopped, compile_c
from tests.fuzz.kernels import random_case
from tests.machine_ir import RUNNABLE


def trial(random: Random):
    case, target = random_case(random.getrandbits(32)), po.Target.named(random.choice(RUNNABLE))
    calls = [
        [np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in call] for call in case.calls
    ]
    try:
        schedule = po.auto(
            po.kernel(case.function()).program(*calls[0]), strict_fp=case.strict_fp, target=target
        )
    except po.Error:
        return
    jit, emitted = po.compile(schedule, threads=1), compile_c(schedule, openmp=False, flags=("-O2", "-w"))
    for call in calls:
        wanted, got = _outcome(jit, call), _outcome(emitted, call)
        if wanted is None or got is Status.BAD_SIZES:
            continue
        assert isinstance(got, Status) == (wanted is Exception), case.source
        for ours, theirs in () if wanted is Exception else zip(got, wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=case.source)


def _outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        result = function(*arguments)
    except Stopped as stopped:
        return stopped.status
    except po.ArgumentError:
        return None
    except (ArithmeticError, LookupError, ValueError, AssertionError, NameError):
        return Exception
    results = () if result is None else result if isinstance(result, tuple) else (result,)
    return [*(x for x in arguments if isinstance(x, np.ndarray)), *results]
