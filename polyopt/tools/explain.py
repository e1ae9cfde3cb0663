"""Why a schedule is as it is, what each of its loops could be, and what stands in the way."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import islpy as isl

from polyopt.auto.driver import auto
from polyopt.codegen import ir
from polyopt.codegen.loops.carried import carried_by
from polyopt.codegen.lower import machine_ir
from polyopt.errors import Error, IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.dependences import Dependence
from polyopt.model.analysis.members import loop_label, why_serial
from polyopt.model.budgets.compilation import compilation
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import deep_recursion
from polyopt.model.expr import Var
from polyopt.model.program import Program
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.bodies import aimed_at, all_loop_names, nest_at, nests, placed_loops
from polyopt.schedule.diagnostics.refusal import obstacle
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.nest import Nest
from polyopt.schedule.schedule import Schedule
from polyopt.schedule.script import Step


@dataclass(frozen=True)
class Verdict:
    """`reason` is the obstacle, or if there is none, what it takes."""

    legal: bool
    reason: str = ""


@dataclass(frozen=True)
class LoopFacts:
    name: str
    depth: int
    kind: str  # what it is now: "serial", "parallel", "vector" or "unrolled"
    parallel: Verdict
    vector: Verdict


@dataclass(frozen=True)
class Explanation:
    """`reasons` are the optimiser's. `advice` is on the loops that miss threads or vectors. Print it."""

    reasons: tuple[str, ...]
    advice: tuple[str, ...]

    def __str__(self) -> str:
        sections = {"Why this schedule:": self.reasons, "Without threads or vectors:": self.advice}
        texts = (
            "\n".join([title, *(textwrap.fill(f"  {line}", 98, subsequent_indent=" " * 6) for line in lines)])
            for title, lines in sections.items()
            if lines
        )
        return "\n\n".join(texts) or "No loop misses threads or vectors."

    __repr__ = __str__


@locked
def explain(subject: Schedule | Program) -> Explanation:
    """What `auto` decided and why, and what keeps loops from threads or vectors. A Program goes to `auto`."""
    if not isinstance(subject, Schedule | Program):
        hint = ": call its .program(...) with example arguments" if hasattr(subject, "py_func") else ""
        raise Error(f"explain takes a Schedule or a Program, not {type(subject).__name__}{hint}")
    schedule = subject if isinstance(subject, Schedule) else auto(subject)
    return Explanation(tuple(schedule.reasons), tuple(_advice(schedule)))


def _advice(schedule: Schedule) -> Iterator[str]:
    """Threads are wanted on the outermost loop that can have them, and vectors on the innermost loop."""
    placed = list(placed_loops(schedule.nest))
    threaded: set[Loop | Statement] = set()  # those that could be parallel
    optimised = cache(partial(_optimised, schedule))
    for place, facts in zip(placed, analyse_loops(schedule), strict=True):
        loop, nest = place.loop, nest_at(schedule.nest, place.route)
        outer = [each for each in place.around if isinstance(each, Loop)]
        inner = [each.loop for each in placed if loop in each.around and isinstance(each.loop, Loop)]
        if any(each.intrinsic for each in outer):
            continue
        if isinstance(loop, Loop) and (
            loop.kind is not LoopKind.SERIAL
            or loop.intrinsic
            or (nest.copies | nest.rare).issuperset(loop.statements)
        ):
            continue
        kinds = {each.kind for each in (*outer, *inner)}
        wanted = {}
        if LoopKind.PARALLEL not in kinds and threaded.isdisjoint(outer):
            wanted["parallel"] = facts.parallel, Step("parallel", (facts.name,))
            threaded |= {loop} if facts.parallel.legal else set()
        if LoopKind.VECTOR not in kinds and all(each.kind is LoopKind.UNROLLED for each in inner):
            wanted["vectorised"] = facts.vector, Step("vectorize", (facts.name,))
            if not facts.vector.legal and any(_has_vectors(node, loop) for node in optimised()):
                del wanted["vectorised"]
        clauses: dict[str, list[str]] = {}
        for word, (verdict, step) in wanted.items():
            step = aimed_at(step, place.route)
            clause = _clause(schedule, verdict, step) if isinstance(loop, Loop) else f": {verdict.reason}."
            clauses.setdefault(clause, []).append(word)
        for clause, words in clauses.items():
            yield f"{facts.name} is not {' or '.join(words)}{clause}"


def _optimised(schedule: Schedule) -> list[ir.Stmt]:
    with suppress(Error), compilation(), deep_recursion(schedule.program.name, schedule.program.location):
        return list(ir.nodes(machine_ir(schedule.lowered()[1], schedule.target).body))
    return []


def _has_vectors(node: ir.Stmt, loop: Loop | Statement) -> bool:
    """Whether a node is what a pass has made of a search or a filter, which no step could vectorise."""
    if isinstance(loop, Statement):
        starts = node.start.variables if isinstance(node, ir.While) and node.statement == loop.name else ()
        return any(name.endswith("$resumed") for name in starts)
    if not isinstance(node, ir.For) or node.step == 1 or node.statements.isdisjoint(loop.statements):
        return False
    is_own = node.statements <= {"", *loop.statements}
    return is_own and any(expr.lanes > 1 for expr in ir.expressions(node.body))


def _clause(schedule: Schedule, verdict: Verdict, step: Step) -> str:
    """The step, if it can be taken. If not, the obstacle and any steps that get round it."""
    try:
        schedule.take(step)
    except IllegalTransform as refused:
        why = str(refused).splitlines()[0].rstrip(".") if verdict.legal else verdict.reason
        return f": {why}." + (f" This is legal instead: {refused.repair}" if refused.repair else "")
    except ScheduleError as error:
        return f": {error if verdict.legal else verdict.reason}."
    return f", but could be{f', {verdict.reason}' * (verdict.legal and bool(verdict.reason))}: {step}"


def analyse_loops(schedule: Schedule) -> list[LoopFacts]:
    """Each loop is judged alone, as if all the others were serial."""
    names, facts = all_loop_names(schedule.nest), []
    serial = {route: replace(nest, order=_unmarked(nest.order)) for route, nest in nests(schedule.nest)}
    unmarked = {
        loop: plain
        for route, nest in nests(schedule.nest)
        for loop, plain in zip(nest.loops, serial[route].loops, strict=True)
    }
    for place in placed_loops(schedule.nest):
        loop, nest, depth = place.loop, serial[place.route], len(place.around)
        if isinstance(loop, Statement):
            name = loop_label(loop) + (f" at line {loop.location.line}" if loop.location else "")
            never = Verdict(False, why_serial(nest.source or nest.program, loop))
            facts.append(LoopFacts(name, depth, LoopKind.SERIAL.value, never, never))
            continue
        plain, width = (
            unmarked[loop],
            loop.width if loop.kind is LoopKind.VECTOR else schedule.target.lanes(8),
        )
        parallel = _verdict(nest, plain, replace(plain, kind=LoopKind.PARALLEL))
        vector = _verdict(nest, plain, replace(plain, kind=LoopKind.VECTOR, width=width))
        facts.append(LoopFacts(names[loop], depth, loop.kind.value, parallel, vector))
    return facts


def _unmarked(node: Node) -> Node:
    if isinstance(node, Loop):
        return replace(node, kind=LoopKind.SERIAL, width=0, body=_unmarked(node.body))
    return node if isinstance(node, Leaf) else tree.Sequence(tuple(map(_unmarked, node.children)))


def _verdict(serial: Nest, loop: Loop, marked: Loop) -> Verdict:
    nest = serial.with_node(loop, marked)
    if violation := find_violation(nest, serial):
        return Verdict(False, obstacle(nest, violation))
    partials, _ = carried_by(nest.program, (*nest.outer_loops(marked), marked))
    reductions = " and ".join(dict.fromkeys(each.reduction.name for _, each in partials))
    return Verdict(True, f"with partial results for its {reductions}" if reductions else "")


def permutable_bands(schedule: Schedule) -> list[tuple[str, ...]]:
    """The longest runs of two or more nested loops that may be tiled together and put in reverse order."""
    names = all_loop_names(schedule.nest)
    chains = ((route, path) for route, nest in nests(schedule.nest) for path in nest.paths.values())
    paths = dict.fromkeys((route, tuple(names[loop] for loop in path)) for route, path in chains)
    found = dict.fromkeys(
        band for route, path in paths for band in _bands(schedule.inside(route) if route else schedule, path)
    )
    return [band for band in found if not any(set(band) < set(other) for other in found)]


def _bands(schedule: Schedule, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    def is_permutable(band: tuple[str, ...]) -> bool:
        return bool(
            schedule.attempt("reorder", *band[::-1]) and schedule.attempt("tile", dict.fromkeys(band, 4))
        )

    start = 0
    while start < len(path):
        stop = start + 1
        while stop < len(path) and is_permutable(path[start : stop + 1]):
            stop += 1
        if stop - start > 1:
            yield path[start:stop]
        start = stop


def distance(
    statements: Mapping[str, Statement], dependence: Dependence
) -> dict[str, tuple[int | None, int | None]]:
    """The least and most that each iterator of both statements grows along it. None is no limit."""
    source, sink = statements[dependence.source], statements[dependence.sink]
    found = {}
    for name in (name for name in source.iterators if name in sink.iterators):
        first, second = (isl.Map.from_pw_aff(each.scope.value(Var(name))) for each in (source, sink))
        steps = dependence.relation.apply_domain(first).apply_range(second).deltas()
        low, high = (
            end.to_python() if end.is_int() else None for end in (steps.dim_min_val(0), steps.dim_max_val(0))
        )
        found[name] = low, high
    return found
