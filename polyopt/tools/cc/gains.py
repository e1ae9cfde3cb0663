"""Whether a nest that nobody marked is worth rewriting. The user's compiler makes good scalar code too."""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.frontends.c.liveness import LOOPS, contains
from polyopt.frontends.c.nest_search import NoGain
from polyopt.frontends.c.regions import token_span
from polyopt.frontends.c.rewritable import Piece
from polyopt.model.analysis.extents import estimated_work
from polyopt.model.expr import Const, Expr, const, op, walk
from polyopt.model.linear import simplify
from polyopt.model.program import Program
from polyopt.model.statement import Control, Statement
from polyopt.model.tree import LoopKind
from polyopt.schedule.schedule import Schedule

_REORDERING = frozenset(
    {
        "tile",
        "reorder",
        "skew",
        "wavefront",
        "affine",
        "unroll_and_jam",
        "contract",
        "precompute",
        "reassociate",
    }
)
# Statement instances. Fewer take less time than the guards, the call and the ends of the vector loops.
_LEAST_WORK, _LEAST_REPEATED_WORK = 64, 256


def with_least_work(piece: Piece) -> Piece:
    """Inside a loop that stays as it is, the guards run again and again. A short nest then skips them."""
    program = piece.lowered.program
    longest = _longest_search(program)
    work = simplify(estimated_work(program) if longest is None else longest)
    repeats = any(isinstance(node, LOOPS) for node in piece.lowered.context.region.path)
    least = _LEAST_REPEATED_WORK if repeats else _LEAST_WORK
    if isinstance(work, Const) and program.has_control and longest is None and repeats:
        raise NoGain("it is inside a loop that stays, and data may make it too short to gain")
    if isinstance(work, Const) and work.value < least and (longest is not None or not program.has_control):
        raise NoGain("it is too short to gain")
    if isinstance(work, Const) or not repeats:
        return piece
    program = replace(program, conditions=(*program.conditions, op("ge", work, const(least))))
    return replace(piece, lowered=replace(piece.lowered, program=program))


def _longest_search(program: Program) -> Expr | None:
    """The most iterations of a lone loop that a `break` may leave, if the sizes give that."""
    headers = [each for each in program.statements if each.control and each.control.variable]
    match headers:
        case [Statement(iterators=(), values=(start, stop), control=Control(step=step))]:
            return (stop - start) * (1 if step > 0 else -1) // abs(step)
    return None


def require_gain(piece: Piece, schedule: Schedule) -> None:
    """Each nest of the piece must run in vectors, on threads or in another order."""
    context = piece.lowered.context
    unit, region = context.unit, context.region
    schedule, function = schedule.lowered()
    pragmas = (unit.source.pragmas.get(unit.tokens[n]) for n in token_span(unit, region))
    has_threads = any(each and each.words[:2] == ("omp", "parallel") for each in pragmas)
    if has_threads and not any(map(ir.is_parallel, ir.nodes(function.body))):
        raise NoGain("it has threads of its own, which polyopt cannot prove safe")
    if any(step.name in _REORDERING for step in schedule.steps):
        return
    nests = []
    for number, node in enumerate(region.statements, region.start):
        if contains(LOOPS, node):
            spans = [token_span(unit, replace(region, start=number, stop=number + 1))]
            spans += [unit.definitions[callee.decl.name] for callee in context.flow.callees(node)]
            nests.append([range(unit.place(span[0]).line, unit.place(span[-1]).line + 1) for span in spans])

    def all_gain(body: ir.Block) -> bool:
        lines = _faster_lines(body)
        return bool(lines) and (
            len(nests) == 1 or all(any(line in span for span in nest for line in lines) for nest in nests)
        )

    # Searches and filters get their vectors only from the passes.
    if not all_gain(function.body) and not all_gain(machine_ir(function, schedule.target).body):
        raise NoGain("polyopt finds no vectors, threads or better order for it")


def _faster_lines(body: ir.Block) -> set[int]:
    """Of the statements in the loops that have vectors or threads."""
    loops = (node for node in ir.nodes(body) if isinstance(node, ir.For | ir.While))
    faster = [loop for loop in loops if _is_marked(loop) or _has_vectors(loop)]
    steps = (node for node in ir.nodes(faster) if isinstance(node, ir.Assign))
    return {node.location.line if node.location else 0 for node in steps} | {0 for _ in faster}


def _is_marked(loop: ir.For | ir.While) -> bool:
    return isinstance(loop, ir.For) and loop.kind in (LoopKind.VECTOR, LoopKind.PARALLEL)


def _has_vectors(loop: ir.For | ir.While) -> bool:
    return any(node.lanes > 1 for node in walk(*ir.expressions([loop])))
