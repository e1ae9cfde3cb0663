"""One trial: a random program, a random schedule, and every way of running it compared with plain Python."""

import shutil
from collections import Counter
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

import polyopt as po
from polyopt.auto.driver import Options, optimise
from polyopt.schedule.diagnostics.witness import smallest_example
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.legality.violation import Fault
from tests.auto.small_tiles import SMALL_TILES
from tests.c_runner import PLAIN, compile_c
from tests.fuzz import brute_force
from tests.fuzz.programs import ARITHMETICS, LARGEST_SIZE, random_case
from tests.fuzz.steps import WEIGHTS, random_step

RUN_SIZES = [(0, 0), (1, 2), (7, 5), (9, LARGEST_SIZE)]
BRUTE_FORCE_SIZES = [(4, 3), (2, 5)]
PARTIAL_RESULT_FAULTS = (Fault.EXPOSED, Fault.SCATTERED, Fault.INTERLEAVED)

tally = Counter()  # what the trials have covered


@contextmanager
def reproducible(case, scripts):
    """Whatever goes wrong, say with which program and script."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{error!r:.2000}\n{case.arithmetic}\n{case.source}{scripts[-1]}") from error


def trial_of_steps(random, weights=WEIGHTS, checks_verdicts=True, runs_code=True, arithmetics=ARITHMETICS):
    """The verdict on every step is checked, and the schedule after every step that is taken is run."""
    case = random_case(random, arithmetics)
    scripts = [""]
    with reproducible(case, scripts):
        schedule = po.Schedule(case.program(), case.arithmetic.strict_fp)
        for _ in range(random.randint(2, 12)):
            if step := random_step(random, schedule, weights):
                scripts.append(f"{schedule.script}.{step}")
                schedule, previous = _after(schedule, step, checks_verdicts), schedule
                scripts.append(schedule.script)
                if runs_code and schedule is not previous:
                    if not _can_be_generated(schedule):
                        return
                    compare_back_ends(case, schedule)


def _can_be_generated(schedule):
    try:
        return bool(str(schedule))
    except po.ScheduleError as error:
        assert "no correct loops could be generated" in str(error) or "too intricate" in str(error)
        tally["loops refused"] += 1
        return False


def trial_of_auto(random, arithmetics=ARITHMETICS):
    case = random_case(random, arithmetics)
    scripts = ["auto"]
    with reproducible(case, scripts):
        program, strict_fp = case.program(), case.arithmetic.strict_fp
        schedule = optimise(program, Options(strict_fp=strict_fp, choices=random.choice([{}, SMALL_TILES])))
        scripts.append(f"auto: {schedule.script}")
        replayed = po.Schedule(program, strict_fp).apply(schedule.script)
        assert replayed.loops == schedule.loops and replayed.tree.get_map().is_equal(schedule.tree.get_map())
        compare_back_ends(case, schedule)


def _after(schedule, step, checks_verdicts):
    try:
        result = schedule.apply(str(step))
    except po.ScheduleError as error:
        tally[f"{step.name} {'illegal' if isinstance(error, po.IllegalTransform) else 'refused'}"] += 1
        if isinstance(error, po.IllegalTransform) and checks_verdicts:
            _confirm_refusal(schedule, step, error)
        return schedule.apply(error.repair) if getattr(error, "repair", None) else schedule
    tally[f"{step.name} accepted"] += 1
    for m, n in _allowed(result, BRUTE_FORCE_SIZES) if checks_verdicts else ():
        assert brute_force.is_legal(result.nest, _sizes(result.nest, m=m, n=n)), (
            "an illegal step was accepted"
        )
    return result


def _allowed(schedule, sizes):
    """The pairs (m, n), with the values that `specialize` has fixed."""
    steps = (step for step in schedule.steps if step.name == "specialize")
    fixed = {name: value for step in steps for name, value in step.keywords.items()}
    return dict.fromkeys((fixed.get("m", m), fixed.get("n", n)) for m, n in sizes)


def _confirm_refusal(schedule, step, error):
    assert not schedule.is_legal(str(step))
    try:
        nest = schedule.candidate(step)
    except po.ScheduleError:
        return  # a data primitive's own refusal
    violation = find_violation(nest)
    if violation.fault not in PARTIAL_RESULT_FAULTS:
        witness = error.witness
        shown_at = witness.params if witness else smallest_example(violation.pairs.wrap(), nest.program).sizes
        sizes = _sizes(nest, **shown_at)
        only = witness and (witness.source[1], witness.sink[1])
        assert not brute_force.is_legal(nest, sizes, only), f"a legal step was refused: {error}"


def _sizes(nest, **given):
    """Sizes that are not given, such as the extents of arrays, are just large enough to matter."""
    return dict.fromkeys(nest.program.sizes, 8) | given


def printed_python(schedule):
    printed = {}
    exec(str(schedule), printed)
    return printed[schedule.program.name]


def emitted_c(schedule):
    """The plain version for some scripts, and the one with vectors for the others."""
    return compile_c(schedule, flags=("-O0", "-fwrapv", *[PLAIN] * (len(schedule.script) % 2)))


BACK_ENDS = {"printed Python": printed_python, "JIT": partial(po.compile, threads=3)}
if shutil.which("gcc"):
    BACK_ENDS["C"] = emitted_c


# Loops this small would never be given to threads.
@mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
def compare_back_ends(case, schedule):
    source = case.function()
    expected = {sizes: _outcome(source, case.arguments(*sizes)) for sizes in _allowed(schedule, RUN_SIZES)}
    for name, build in BACK_ENDS.items():
        function = build(schedule)
        for sizes, wanted in expected.items():
            for got, want in zip(_outcome(function, case.arguments(*sizes)), wanted, strict=True):
                message = f"{name} is wrong at (m, n) = {sizes}"
                if case.arithmetic.is_exact:
                    assert np.array_equal(got, want, equal_nan=True), message
                else:
                    assert np.allclose(got, want, rtol=1e-9, atol=0), message
    tally["schedules run"] += 1


def _outcome(function, arguments):
    with np.errstate(all="ignore"):
        result = function(*arguments)
    return [*arguments, *(() if result is None else result if isinstance(result, tuple) else (result,))]
