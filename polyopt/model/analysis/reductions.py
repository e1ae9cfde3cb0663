"""The kinds of reduction, and their recognition in statements however they are spelled."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import islpy as isl
import numpy as np

from polyopt.model.analysis.dataflow import ArrayFlow
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.analysis.marks import as_index, marking, may_outrun_its_array
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    EXTREMA,
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    Slot,
    Var,
    all_of,
    any_of,
    cast,
    const,
    loads,
    may_fault,
    negation,
    negative_zero,
    op,
    operands,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import step_along
from polyopt.model.program import Program
from polyopt.model.statement import Reduction, Statement
from polyopt.model.tree import Loop

_MIRRORED = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
_OPPOSITE = {"gt": "le", "ge": "lt", "lt": "ge", "le": "gt"}
_EXACT_ADD = "exact add"  # of Python integers: it stops the kernel where it would wrap round
_RING = frozenset({"add", "mul", "and", "or", "xor"})  # the low bits of a result depend only on low bits


@cache
def operator_reduction(operator: str, dtype: DType) -> Reduction:
    """The reduction `state = operator(state, item)`, for add, mul, and, or, xor or one of the extrema.

    A floating-point extremum is not exact, since the order decides between 0.0 and -0.0.
    """
    if operator == _EXACT_ADD:
        exact = (Raising("add", (Slot(0, dtype), Slot(1, dtype)), dtype),)
        return replace(operator_reduction("add", dtype), merge=exact, merge_interleaved=exact)
    if operator in EXTREMA and not dtype.is_float:
        operator = "max" if "max" in operator else "min"
    if dtype is BOOL:
        operator = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(operator, operator)
    if operator in EXTREMA:
        name, neutral = ("maximum", dtype.lowest) if "max" in operator else ("minimum", dtype.highest)
        neutral = np.nan if operator in ("fmin", "fmax") else neutral
    else:
        name = {"add": "sum", "mul": "product"}.get(operator, operator)
        neutral = {"mul": 1, "and": -1}.get(operator, 0)
    merge = (op(operator, Slot(0, dtype), Slot(1, dtype)),)
    identity = negative_zero(dtype) if operator == "add" else const(neutral, dtype)
    return Reduction(name, (identity,), merge, True, merge, exact=not dtype.is_inexact)


def is_float_product(reduction: Reduction | None) -> bool:
    """Its factors keep their order: split 2, 0.5, 2, 0.5, ... and one part overflows, one underflows."""
    match reduction and reduction.merge:
        case (Op("mul", (Slot(), Slot())) as merge,):
            return merge.dtype.is_inexact
    return False


@dataclass(frozen=True)
class SelectionRule:
    """When an item replaces the best so far: `item comparison best`, or with `nan_wins` the first NaN."""

    comparison: str  # "gt", "ge", "lt" or "le"
    nan_wins: bool = False

    @property
    def is_strict(self) -> bool:
        return self.comparison in ("gt", "lt")

    @property
    def extremum(self) -> str:
        """The operator that gives the best value."""
        return ("max" if self.comparison in ("gt", "ge") else "min") + ("imum" if self.nan_wins else "")

    def wins(self, item: Expr, best: Expr) -> Expr:
        beats = op(self.comparison, item, best)
        if not (self.nan_wins and item.dtype.is_float):
            return beats
        return any_of(beats, all_of(op("isnan", item), negation(op("isnan", best))))


@dataclass(frozen=True)
class Key:
    """A target that records where the best item was found, and the loop variables that it tells apart."""

    position: int
    rising: bool  # whether later items have larger values of it
    iterators: tuple[str, ...]


def selection(rule: SelectionRule, dtypes: Sequence[DType], best: int, keys: Sequence[Key]) -> Reduction:
    """The reduction `if rule.wins(item, targets[best]): targets = ...`, such as an argmax.

    `keys`, outermost first, settle ties between interleaved partial results. A rule that is not strict needs
    a key to recognise an empty partial result, whose key is still at a value before every real one.
    """
    state = [Slot(n, dtype) for n, dtype in enumerate(dtypes)]
    partial = [Slot(len(dtypes) + n, dtype) for n, dtype in enumerate(dtypes)]
    identity = [const(0, dtype) for dtype in dtypes]
    kind = dtypes[best]
    identity[best] = const(kind.lowest if "max" in rule.extremum else kind.highest, kind)
    replaces = rule.wins(partial[best], state[best])
    if not rule.is_strict:
        for key in keys:
            dtype = dtypes[key.position]
            identity[key.position] = const(dtype.lowest if key.rising else dtype.highest, dtype)
        replaces = all_of(replaces, op("ne", partial[keys[0].position], identity[keys[0].position]))

    def chosen(condition: Expr) -> tuple[Expr, ...]:
        return tuple(select(condition, new, old) for new, old in zip(partial, state, strict=True))

    preferred: Expr = FALSE
    for key in reversed(keys):
        new, old = partial[key.position], state[key.position]
        ahead = op("lt" if key.rising == rule.is_strict else "gt", new, old)
        preferred = any_of(ahead, all_of(op("eq", new, old), preferred))
    strictly = replace(rule, comparison=rule.comparison[0] + "t")
    no_worse = negation(strictly.wins(state[best], partial[best]))
    interleaved = chosen(any_of(strictly.wins(partial[best], state[best]), all_of(no_worse, preferred)))
    along = tuple(name for key in keys for name in key.iterators)
    name = "arg" + rule.extremum[:3]
    return Reduction(
        name, tuple(identity), chosen(replaces), False, interleaved if keys else None, True, along
    )


def with_reductions(program: Program) -> Program:
    """The program with each statement that folds items into its targets marked as a reduction."""
    statements = tuple(_marked(program, statement) for statement in program.statements)
    return program if statements == program.statements else replace(program, statements=statements)


def _marked(program: Program, statement: Statement) -> Statement:
    read = {access.reference for access in statement.accesses if not access.is_write}
    if statement.reduction is not None or not statement.targets or not read.issuperset(statement.targets):
        return statement
    reduction = folding(statement) if len(statement.targets) == 1 else None
    if reduction is None and (update := replacement(statement)):
        reduction = _selection_in(program, statement, *update) if len(statement.targets) > 1 else None
        if reduction is None and (mark := marking(statement, program.paths[statement.name], *update)):
            reduction = mark if _is_one_state(program, statement) else None
    if reduction is None:
        return statement
    is_search = reduction.name == "first index" or statement.targets[0].dtype is BOOL
    if is_search and may_outrun_its_array(program, statement):
        return statement  # a partial result would read on
    return replace(statement, reduction=reduction)


def folding(statement: Statement) -> Reduction | None:
    """The reduction by which a statement with one target folds items into it, if it does nothing else."""
    return _folding(statement.targets[0], statement.values[0], statement.guard)


def plain_update(array: str, targets: Sequence[Expr], values: Sequence[Expr]) -> Reduction | None:
    """The same for an assignment that uses one element of the array, if its items may change places."""
    elements = [element for element in loads(*targets, *values) if element.array == array]
    if len(elements) != 1 or list(targets) != elements:
        return None
    reduction = _folding(elements[0], values[0], TRUE)
    return None if is_float_product(reduction) else reduction


def accumulations(
    members: Sequence[Statement], targets: Sequence[Load], segmented: Collection[str]
) -> Reduction | None:
    """A body is a reduction into each array that its statements only fold items into, in one way.

    One that is `segmented` is left out, since an inspector costs less than a copy for each thread.
    """

    def part(array: str) -> Reduction | None:
        found = {
            plain_update(array, each.targets, each.values)
            if array not in {e.array for e in loads(each.guard)}
            else None
            for each in members
            if array in {element.array for element in loads(*each.expressions)}
        }
        return found.pop() if len(found) == 1 else None

    parts = tuple(None if target.array in segmented else part(target.array) for target in targets)
    is_exact = all(each.exact for each in parts if each)
    return Reduction("accumulation", (), (), True, (), is_exact, parts=parts) if any(parts) else None


def _folding(state: Load, value: Expr, guard: Expr) -> Reduction | None:
    guard, value = rewrite(guard, _normalised), rewrite(value, _normalised)
    operators = _operators(select(guard, value, state), state)
    kinds = {operator_reduction(operator, state.dtype) for operator in operators or ()}
    return kinds.pop() if len(kinds) == 1 else None


def _normalised(node: Expr) -> Expr:
    """One spelling for tests of NaN, for `and` and `or`, and for what C computes in a wider type."""
    match node:
        case Op("ne" | "eq" as name, (left, right)) if left == right and left.dtype.is_inexact:
            return op("isnan", left) if name == "ne" else negation(op("isnan", left))
        case Op("invert", (Op(name, (left, right)),)) if name in _OPPOSITE and not left.dtype.is_float:
            return op(_OPPOSITE[name], left, right)
        case Op(name, (Cast(left), Cast(right) as wide)) if name in COMPARISONS | EXTREMA | {"and", "or"}:
            if left.dtype is right.dtype and _holds_all(wide.dtype, left.dtype):
                return cast(op(name, left, right), node.dtype)
        case Cast(Cast(value) as wide) if _holds_all(wide.dtype, value.dtype) and node.dtype is value.dtype:
            return value
        case Cast(Select(condition, then, otherwise)):
            return select(condition, *(_normalised(cast(side, node.dtype)) for side in (then, otherwise)))
        case Select(condition, then, otherwise) if node.dtype is BOOL:
            if otherwise in (FALSE, condition):
                return all_of(condition, then)
            if then in (TRUE, condition):
                return any_of(condition, otherwise)
    return node


def _holds_all(wide: DType, narrow: DType) -> bool:
    """Whether every value of one type converts to the other unchanged."""
    is_rounded = wide.is_inexact and not narrow.is_inexact and narrow.itemsize >= wide.real.itemsize
    return bool(np.can_cast(narrow.numpy, wide.numpy)) and not is_rounded


def _mentions(expr: Expr, *states: Expr) -> bool:
    return any(node in states for node in walk(expr))


def _operators(value: Expr, state: Load) -> set[str] | None:
    """The operators by which `value` folds items into `state`, or None if it does anything else."""
    match value:
        case Load() if value == state:
            return set()
        case Select(condition, then, otherwise) if not _mentions(condition, state):
            sides = _operators(then, state), _operators(otherwise, state)
            return None if sides[0] is None or sides[1] is None else sides[0] | sides[1]
        case Select():
            return _extremum_in(value, state)
        case Const(truth) if value.dtype is state.dtype is BOOL:
            return {"or" if truth else "and"}
        case Cast(inner) if all(_is_wider_arithmetic(each.dtype, state) for each in (value, inner)):
            operators = _operators(inner, state)
            return operators if operators is not None and operators <= _RING else None
        case Raising("add" | "sub", _, dtype, Const(False)) if dtype is INDEX:
            operators = _operators(value.plain, state)
            return {_EXACT_ADD} if operators is not None and operators <= {"add", _EXACT_ADD} else None
        case Op(_, args):
            holders = [n for n, arg in enumerate(args) if _mentions(arg, state)]
            operator = _folding_operator(value, holders[0]) if len(holders) == 1 else None
            if operator is None or (value.dtype is BOOL and holders == [0] and may_fault(*args[1:])):
                return None  # the source may have skipped the operand
            operators = _operators(args[holders[0]], state)
            return None if operators is None else operators | {operator}
    return None


def _is_wider_arithmetic(dtype: DType, state: Load) -> bool:
    """Whether sums and products in `dtype`, converted back, are those of the state's type up to rounding.

    The rounding of a half is too coarse to move: in float16, 2048 + 1 + 1 is 2048.
    """
    if state.dtype.is_half:
        return False
    return dtype.kind in (state.dtype.kind if state.dtype.is_inexact else "iu") and (
        state.dtype is not BOOL and dtype.itemsize >= state.dtype.itemsize
    )


def _folding_operator(value: Op, position: int) -> str | None:
    """What `value` does to the state, which is inside its operand number `position`."""
    if (value.name, position) in (("sub", 0), ("fma", 2)):
        return "add"
    if value.name in ("min", "max") and position and value.dtype.is_float:
        return None  # max(item, state) forgets the state at each NaN, so it is not associative
    return value.name if value.name in _RING | EXTREMA else None


def _extremum_in(value: Select, state: Load) -> set[str] | None:
    """`item if item > state else state`, and its other spellings."""
    condition, item = value.condition, value.then
    if item == state:
        condition, item = _normalised(negation(condition)), value.otherwise
    elif value.otherwise != state:
        return None
    rule = _rule_in(condition, item, state, (state,))
    return None if rule is None else {rule.extremum}


def as_extremum(test: Expr, item: Expr, state: Expr, keeps_zero: bool) -> Expr | None:
    """`item if test else state` as a minimum or maximum. With `keeps_zero`, ties must go the same way too."""
    test = rewrite(test, _normalised)
    rule = _rule_in(test, rewrite(item, _normalised), state, (state,))
    if rule is None or len(operands(test, "and")) > 1:
        return None
    if keeps_zero and state.dtype.is_float and (rule.nan_wins or not rule.is_strict):
        return None
    return op(rule.extremum, state, item)


def _rule_in(guard: Expr, item: Expr, best: Expr, states: tuple[Expr, ...]) -> SelectionRule | None:
    """The rule by which `guard` compares `item` with `best`, beside tests that ignore the state."""
    terms = operands(guard, "and")
    tests = [term for term in terms if _mentions(term, *states)]
    if len(tests) != 1 or best.dtype.is_complex:
        return None
    if _mentions(item, *states) or may_fault(*terms[terms.index(tests[0]) + 1 :]):
        return None

    def facing(node: Expr) -> Expr:
        if isinstance(node, Op) and node.name in _MIRRORED and node.args == (best, item):
            return op(_MIRRORED[node.name], item, best)
        return node

    def clauses(condition: Expr) -> set[frozenset[Expr]]:
        return {frozenset(map(facing, operands(clause, "and"))) for clause in operands(condition, "or")}

    rules = [*map(SelectionRule, _MIRRORED), *(SelectionRule(name, nan_wins=True) for name in ("gt", "lt"))]
    return next((r for r in rules if clauses(r.wins(item, best)) == clauses(tests[0])), None)


def replacement(statement: Statement) -> tuple[Expr, list[Expr]] | None:
    """The statement as a guard and values that do not use its targets, if it can be that."""
    states = statement.targets
    if not states:  # as in a program from isl text, which has only accesses
        return None
    guard, *values = (rewrite(expr, _normalised) for expr in (statement.guard, *statement.values))
    first = values[0]
    if isinstance(first, Select):
        for kept, condition in (2, first.condition), (1, _normalised(negation(first.condition))):
            choices = [v for v in values if isinstance(v, Select) and v.condition == first.condition]
            if tuple(choice.children[kept] for choice in choices) == states:
                guard, values = all_of(guard, condition), [choice.children[3 - kept] for choice in choices]
                break
    arrays = {state.array for state in states}
    if len(arrays) < len(states) or any(_mentions(value, *states) for value in values):
        return None
    if any(_mentions(index, *states) for state in states for index in state.indices):
        return None
    return guard, values


def _selection_in(
    program: Program, statement: Statement, guard: Expr, values: list[Expr]
) -> Reduction | None:
    """An index-and-value pair, with any number of other things recorded about the best item."""
    states = statement.targets
    for best, item in enumerate(values):
        rule = _rule_in(guard, item, states[best], states)
        others = [*values[:best], *values[best + 1 :], *states]
        if rule and not may_fault(*others) and _is_one_state(program, statement):
            keys = _keys(statement, program.paths[statement.name], values, best)
            if keys or rule.is_strict:
                return selection(rule, [state.dtype for state in states], best, keys)
    return None


def _is_one_state(program: Program, statement: Statement) -> bool:
    """Whether instances that hand one target on to each other also agree on all the other targets."""
    if len({target.indices for target in statement.targets}) == 1:
        return True
    writes = [access for access in statement.accesses if access.is_write]
    agreeing = reduce(isl.Map.intersect, (w.relation.apply_range(w.relation.reverse()) for w in writes))
    handed_on = (
        ArrayFlow(program, w.array).last_writes(statement, w).sources.get(statement.name) for w in writes
    )
    return all(pairs is None or pairs.is_subset(agreeing) for pairs in handed_on)


def _keys(statement: Statement, path: tuple[Loop, ...], values: list[Expr], best: int) -> list[Key]:
    """The recorded integers that follow the order of execution, outermost first."""
    if loop_values(statement, path) != tuple(map(Var, statement.iterators)):
        return []
    indices = {n: index for n, v in enumerate(values) if n != best and (index := as_index(statement, v))}
    keys: list[Key] = []
    for depth, name in enumerate(statement.iterators):
        for position, index in indices.items():
            slope = step_along(index, name)
            if slope and index.variables.isdisjoint(statement.iterators[depth + 1 :]):
                keys.append(Key(position, (slope > 0) != path[depth].descending, (name,)))
                break
    return keys
