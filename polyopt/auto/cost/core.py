"""The cycles that a core spends on each instance of a statement, once its data are in the first cache."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from polyopt.auto.analysis.strides import lanes, operations, position, references, stored_stride
from polyopt.auto.cost.trips import Level, trips
from polyopt.auto.plan import Plan
from polyopt.model.expr import Expr, Load, Op, loads, walk
from polyopt.model.linear import constant_value, step_along
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind

# In cycles, for a scalar or a whole register.
OPERATION, LOAD, VECTOR_LOAD, STORE, SHUFFLE = 0.5, 0.5, 0.8, 1.0, 1.0
LANE_BY_LANE = 1.0  # for each element of a vector whose lanes are far apart
FLOAT_LATENCY, INTEGER_LATENCY = 4, 1
LOOP_ENTRY, MERGE_OF_LANES = 6, 20
RAMP = 12  # for an instance at the end of a skewed vector's row
MOST_SHUFFLED = 8  # the greatest stride, in elements
PACKED_REUSE = 100  # how often a register tile's operand is read for each time that it is packed
OVERLAPPED = 100  # the operations ahead that a core sees, and can start while an earlier chain finishes


@dataclass(frozen=True)
class CoreCost:
    loop: Loop | None  # the innermost that is still a loop in machine code
    throughput: float
    latency: float  # of the chain of dependences along that loop. The chains of its statements overlap.


def least_cycles(plan: Plan, statement: Statement) -> float:
    """With full vectors, and nothing to wait for."""
    return _instructions(statement) * OPERATION / lanes(plan, [statement])


@lru_cache(maxsize=1024)
def _instructions(statement: Statement) -> int:
    """A product that is added to something is one instruction with the sum."""
    sums = (node for node in walk(*statement.values) if isinstance(node, Op) and node.name in ("add", "sub"))
    fused = sum(s.dtype.is_float and any(isinstance(a, Op) and a.name == "mul" for a in s.args) for s in sums)
    return max(operations(statement) - fused, 1)


def core_cost(plan: Plan, name: str) -> CoreCost:
    statement = plan.statement(name)
    levels = [level for level in trips(plan, name).levels if level.trips > 1]
    steady = next((level for level in reversed(levels) if not level.is_straight_line), None)
    vector = next((level for level in reversed(levels) if level.loop.kind is LoopKind.VECTOR), None)
    inside = levels[levels.index(steady) + 1 :] if steady else levels
    copies = [level for level in inside if level is not vector]
    width = min(vector.loop.width, vector.trips) if vector else 1
    register = min(lanes(plan, plan.statements(vector.loop)), width) if vector else 1
    together = width * math.prod(level.trips for level in copies)

    arithmetic = _instructions(statement) * OPERATION / register
    moves = 0.0
    for element in references(statement):
        if not _is_in_registers(plan, element, steady):
            each = _access(plan, statement, element, vector, copies, register) + (
                STORE / register if element in statement.targets else 0
            )
            shared = [
                level for level in (*copies, steady) if level and level.iterator not in element.variables
            ]
            moves += each / math.prod(level.trips for level in shared if level is not vector)
    throughput = (max(arithmetic, moves) + min(arithmetic, moves) / 4) * _waste(vector, register)
    if steady is None:
        return CoreCost(None, throughput, 0)
    per_entry = together * steady.trips / (width if steady is vector else 1)
    is_merged = steady is vector and statement.reduction and not _moves_along(statement, steady)
    throughput += (LOOP_ENTRY + MERGE_OF_LANES * bool(is_merged)) / per_entry / len(steady.loop.statements)
    if vector and steady.iterator and _is_skewed(plan, statement, vector):
        # Both ends of a row run as scalars. So do those of a tile, unless it is cut along the anti-diagonals.
        tiles = (level.variables for level in levels if level.is_tile)
        is_cut = any(steady.iterator in each and vector.iterator not in each for each in tiles)
        throughput += RAMP * width / (steady.trips if is_cut else trips(plan, name).extents[steady.iterator])
    chains = width * math.prod(level.trips for level in copies if _moves_along(statement, level))
    ahead = max(OVERLAPPED / (per_entry * throughput / OPERATION), 1)
    return CoreCost(steady.loop, throughput, _chain(plan, statement, steady) / chains / ahead)


def _is_in_registers(plan: Plan, element: Load, steady: Level | None) -> bool:
    """A scalar of the source that each iteration of the innermost loop has to itself."""
    array = plan.nest.program.arrays[element.array]
    if array.role is not Role.TEMPORARY or array.shape or steady is None:
        return False
    inside = plan.statements(steady.loop)
    is_made_here = any(array.name in s.arrays_written and array.name not in s.arrays_read for s in inside)
    return is_made_here and any(array.name in s.arrays_read for s in inside)


def _access(
    plan: Plan,
    statement: Statement,
    element: Load,
    vector: Level | None,
    copies: list[Level],
    register: float,
) -> float:
    if vector is None:
        return LOAD
    step = stored_stride(plan, element, vector.iterator)
    if not step:
        return LOAD / min(vector.loop.width, vector.trips)
    if step == 1 or not plan.nest.program.arrays[element.array].shape:
        return VECTOR_LOAD / register
    if step <= MOST_SHUFFLED:
        return (VECTOR_LOAD + SHUFFLE) * step / 2 / register
    if vector.is_straight_line:
        if _is_skewed(plan, statement, vector):  # handed from lane to lane
            return 3 * SHUFFLE / register
        if statement.reduction and any(level.iterator not in element.variables for level in copies):
            return VECTOR_LOAD / register + LANE_BY_LANE / PACKED_REUSE
    is_transposed = any(stored_stride(plan, element, level.iterator) == 1 for level in copies)
    return LANE_BY_LANE / (2 if is_transposed else 1)


def _is_skewed(plan: Plan, statement: Statement, vector: Level) -> bool:
    """Whether it is a single vector along an anti-diagonal."""
    steps = (position(plan, loop, statement) for loop in plan.nest.outer_loops(vector.loop)[-1:])
    return vector.is_straight_line and any(step_along(step, vector.iterator) for step in steps)


def _waste(vector: Level | None, register: float) -> float:
    """A loop's last vector is partly idle, or runs as scalars."""
    if vector is None or vector.is_straight_line:
        return 1
    return 1 + min(vector.loop.width, 2 * register) * (vector.trips % vector.loop.width > 0) / vector.trips


def _moves_along(statement: Statement, level: Level) -> bool:
    return any(level.iterator in target.variables for target in statement.targets)


def _chain(plan: Plan, statement: Statement, steady: Level) -> float:
    """The cycles from one iteration's result to the next one's, or 0 if the next does not need it."""
    if not statement.targets:
        return 0
    latency = FLOAT_LATENCY if statement.targets[0].dtype.is_inexact else INTEGER_LATENCY
    reads = loads(*(e for other in plan.statements(steady.loop) for e in (other.guard, *other.values)))
    if statement.reduction and not _moves_along(statement, steady):
        return latency
    if any(_is_read_later(target, read, steady) for target in statement.targets for read in reads):
        return latency * (1 + min(operations(statement), 16) / 2)
    return 0


def _is_read_later(target: Load, read: Load, steady: Level) -> bool:
    if target.array != read.array or steady.is_tile or steady.loop.kind is LoopKind.VECTOR:
        return False
    if steady.iterator not in target.variables:
        return target == read
    pairs: list[tuple[Expr, Expr]] = list(zip(target.indices, read.indices, strict=True))
    behind = [(constant_value(a - b) or 0) * (step_along(a, steady.iterator) or 0) for a, b in pairs]
    is_same_row = all(a == b or steady.iterator in a.variables for a, b in pairs)
    return is_same_row and sum(behind) * (-1 if steady.loop.descending else 1) > 0
