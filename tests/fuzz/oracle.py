"""One trial of a kernel against its own Python: it gives Python's value, or raises what Python could."""

import copy
import itertools
import re
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from random import Random
from unittest import mock

import numpy as np

import polyopt as po
from polyopt.runtime.call import size_classes
from tests.fuzz.enclosures import PYTHON_ERRORS, Enclosure, Undecided, exactly, is_float

FAILURES = ("wrong result", "no error", "wrong error", "must run", "crash")


@dataclass
class Report:
    """What became of a case. `failure` is one of FAILURES, and `arguments` are the failing call's."""

    tally: Counter = field(default_factory=Counter)
    failure: str = ""
    detail: str = ""
    script: str = ""
    arguments: tuple = ()


def trial(case):
    report = Report(Counter({"programs": 1, f"family: {case.family}": 1}))
    # Calls this small would never get code for their own sizes.
    variants = mock.patch.object(size_classes, "LEAST_WORK", size_classes.LEAST_WORK * (case.seed % 2))
    with warnings.catch_warnings(), np.errstate(all="ignore"), variants:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "optimising .* met an internal error")
        try:
            _compile_and_call(case, report)
        except Exception:
            report.failure, report.detail = "crash", traceback.format_exc(-6)
    return report


def _compile_and_call(case, report):
    function, report.arguments = case.function(), case.calls[0]
    try:
        kernel = _compiled(case, function, report)
    except po.Error as error:
        runs = any(not isinstance(_outcome(function, call)[0], Exception) for call in case.calls)
        report.tally[f"refused: {_reason(error)}" if runs else "refused, and Python always raises"] += 1
        if case.must_run:
            report.failure, report.detail = "must run", str(error)
        return
    report.tally["programs run"] += 1
    for report.arguments in case.calls:
        verdict, detail = _judge(case, function, kernel, report.arguments)
        if found := _failure(case, function, kernel, report.arguments, verdict, detail):
            report.failure, report.detail, report.arguments = found
            return
        report.tally[f"calls: {verdict}"] += 1


def _compiled(case, function, report):
    if case.schedule in ("auto", "as written"):
        script = None if case.schedule == "auto" else ""
        kernel = po.kernel(function, schedule=script, threads=2, strict_fp=case.strict_fp)
        if isinstance(refusal := _outcome(kernel, case.calls[0])[0], po.SourceError):
            raise refusal
        report.tally[f"schedule: {case.schedule}"] += 1
        return kernel
    schedule = po.Schedule(po.kernel(function).program(*case.calls[0]), case.strict_fp)
    random = Random(case.seed)
    if case.schedule != "steps":
        shapes = zip(case.parameters, map(np.shape, case.calls[0]), strict=True)
        extents = {f"{name}_dim{axis}": n for name, shape in shapes for axis, n in enumerate(shape)}
        fixed = {name: n for name, n in extents.items() if name in schedule.program.sizes}
        schedule = (
            _taken(report, "specialize", schedule, lambda s: s.specialize(**fixed)) if fixed else schedule
        )
    if case.schedule == "tensorize":
        schedule = _taken(report, "tensorize", schedule, lambda s: _tensorized(case, s))
    else:
        for name, *args in _steps(random, schedule.loops):
            schedule = _taken(report, name, schedule, lambda s: getattr(s, name)(*args))  # noqa: B023
    report.script = schedule.script
    # Loops this small would never be given to threads.
    with mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0):
        return po.compile(schedule, threads=2)


def _steps(random, loops):
    if not loops:
        return []
    loop = random.choice(loops)
    vectorize = ("vectorize", loops[-1], random.choice([2, 3, 4, 4, 8, 16]))
    others = [("parallel", loop), ("parallel", loop), ("reverse", loop)]
    return random.choice(
        [[vectorize], [vectorize], [random.choice(others)], [random.choice(others), vectorize]]
    )


def _tensorized(case, schedule):
    """The intrinsic is the kernel itself, at the size of a tile."""
    tile = replace(case, source=case.source.replace("len(a)", "4").replace("len(M)", "2"))
    intrinsic = po.intrinsic(po.kernel(tile.function()).program(*case.calls[0]))
    loops = re.findall(r"for (\w) in", case.source)
    return schedule.tile({i: 4 if i == "i" else 2 for i in loops}).tensorize(f"{loops[0]}_inner", intrinsic)


def _taken(report, name, schedule, step):
    try:
        schedule = step(schedule)
        report.tally[f"schedule: {name}"] += 1
    except po.ScheduleError:
        report.tally[f"schedule: {name} refused"] += 1
    return schedule


def _outcome(function, arguments):
    """The results or the exception, and the arguments afterwards."""
    arguments = copy.deepcopy(arguments)
    try:
        result = function(*arguments)
    except (po.Error, *PYTHON_ERRORS) as error:
        return error, arguments
    return [] if result is None else list(result) if isinstance(result, tuple) else [result], arguments


def _reason(error):
    text = re.sub(r"^<cell \w+>:\d+: ", "", str(error).splitlines()[0])
    return re.sub(r"\b(u?int|float)\d+\b|-?\b\d[\d.e+]*|`.*?`", "_", text)[:90]


def _judge(case, function, kernel, arguments):
    """A verdict on one call, and what there is to say about it. Intervals are slow, so they come last."""
    (want, theirs), (got, ours) = _outcome(function, arguments), _outcome(kernel, arguments)
    if isinstance(got, Exception) and not isinstance(got, po.Error):
        raise got

    def enclosure():
        return Enclosure(case.source, copy.deepcopy(arguments), case.strict_fp)

    detail = f"Python: {want!r}\nkernel: {got!r}"
    try:
        if isinstance(got, Exception):
            return _judge_error(case, want, got, enclosure), detail
        if isinstance(want, Exception):
            enclosure()
            return "no error", detail
        if len(got) != len(want) or _sharing(got, ours, got) != _sharing(want, theirs, got):
            return "wrong result", f"{detail}\nThey differ in what shares memory."
        values = [*got, *ours]
        if not _difference(values, map(exactly, [*want, *theirs])):
            return "the same bits", ""
        spans = map(exactly, [*want, *theirs])
        if not case.is_exact:
            enclosed = enclosure()
            spans = [*enclosed.results, *enclosed.arguments]
            assert not _difference([span.value for span in spans], map(exactly, [*want, *theirs])), (
                "the oracle errs"
            )
        difference = _difference(values, spans)
        return "wrong result" if difference else "within rounding", difference
    except Undecided as why:
        return f"undecided: {why}", ""


def _judge_error(case, want, got, enclosure):
    if case.must_run:
        return "must run"
    if isinstance(got, po.SourceError) or not isinstance(got, po.ArgumentError):
        return f"refused: {_reason(got)}"  # by the code for unusual arguments, which is compiled late
    if isinstance(want, Exception) and isinstance(got, type(want)):
        return f"both raise {type(want).__name__}"
    enclosed = enclosure()
    if isinstance(got, tuple(enclosed.errors)):
        return "both raise, at different places"
    if isinstance(got, tuple(enclosed.limits)):
        return "only the kernel raises, past 64 bits, at an integer division by zero or at a power"
    if isinstance(want, OverflowError) and isinstance(got, IndexError) and OverflowError in enclosed.limits:
        return "both raise, for a subscript past 64 bits"
    if isinstance(want, Exception):
        return "wrong error"
    return f"only the kernel raises: {_reason(got)}"


def _sharing(results, arguments, ours):
    """Where each result lies in each other array. One that the kernel makes read-only cannot lose a write."""

    def place(view, array):
        offset = view.ctypes.data - array.ctypes.data
        return offset, [stride for stride, n in zip(view.strides, view.shape, strict=True) if n > 1]

    kept = [
        r for r, o in zip(results, ours, strict=True) if not isinstance(o, np.ndarray) or o.flags.writeable
    ]
    return {
        (m, n): place(view, array)
        for (m, view), (n, array) in itertools.product(enumerate(kept), enumerate([*kept, *arguments]))
        if m != n and isinstance(view, np.ndarray) and isinstance(array, np.ndarray)
        if np.shares_memory(view, array)
    }


def _difference(values, spans):
    """The first value outside its span, as text. Scalars may differ in type, as 0 and 0.0 do."""
    for position, (got, span) in enumerate(zip(values, spans, strict=True)):
        want = span.value
        if np.ndim(want) or np.ndim(got):
            if np.shape(got) != np.shape(want) or got.dtype != want.dtype:
                return f"Python: {want!r}\nkernel: {got!r}"
            right = _is_within(got, want, span.low, span.high)
        else:
            right = _is_within(*(np.asarray(each).item() for each in (got, want, span.low, span.high)))
        if not np.all(right):
            at = np.unravel_index(np.argmin(right), np.shape(right))
            got, want, low, high = (each[at] if at else each for each in (got, want, span.low, span.high))
            allowed = f", or from {low!r} to {high!r}" * bool(is_float(want) and low < high)
            where = (
                f"value {position} of the results and the arguments" + f", at {list(map(int, at))}" * bool(at)
            )
            return f"Python: {want!r}{allowed}\nkernel: {got!r}\nin {where}"
    return ""


def _is_within(got, want, low, high):
    if isinstance(want, complex):
        return False
    same = got == want
    if is_float(got) and is_float(want):
        same = (same & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))
    return same | ((low < high) & (low <= got) & (got <= high))


def _failure(case, function, kernel, arguments, verdict, detail):
    """The shortest part of a call that fails, if one does. An undecided element may hide a wrong one."""
    if verdict not in FAILURES and not verdict.startswith("undecided"):
        return None
    length = max((np.shape(each)[-1] for each in arguments if np.ndim(each)), default=0)
    parts = [slice(length // 2), slice(length // 2, None)]
    parts += [slice(length * 7 // 8), slice(length // 8 + 1, None)] * (verdict in FAILURES)
    for part in parts if length > 1 and case.schedule not in ("specialize", "tensorize") else ():
        shorter = tuple(each[..., part].copy() if np.ndim(each) else each for each in arguments)
        judged = _judge(case, function, kernel, shorter)
        if (verdict not in FAILURES or judged[0] == verdict) and (
            found := _failure(case, function, kernel, shorter, *judged)
        ):
            return found
    return (verdict, detail, arguments) if verdict in FAILURES else None


def described(case, report):
    """A failure, with all that is needed to repeat it."""
    with np.printoptions(floatmode="unique", threshold=100, linewidth=110):
        arguments = [
            f"{name} = {value!r}" for name, value in zip(case.parameters, report.arguments, strict=False)
        ]
    how = ", ".join(filter(None, [case.family, case.schedule, report.script, "strict_fp" * case.strict_fp]))
    return "\n".join(
        [f"seed {case.seed}: {report.failure} ({how})", case.source.rstrip(), *arguments, report.detail]
    )
