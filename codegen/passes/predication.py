"""Runs without a branch the choices that a processor cannot predict, as in a merge, a search or a partition.

    if a[i] <= b[j]:                    if 0 <= i < len(a) and 0 <= j < len(b) and 0 <= k < len(out):
        out[k] = a[i];  i += 1              c = a[i] <= b[j]
    else:                       ->          out[k], i, j = a[i] if c else b[j], i + c, j + (not c)
        out[k] = b[j];  j += 1          else: (as it was)

Both sides are evaluated, so the tests for their faults come first. Those do not wait for the comparison, and
are easy to predict. `blends` says why the elements that have no test may be read.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.faults import leaves_range
from polyopt.codegen.passes.loop_ranges import assignments, depends_on_data
from polyopt.codegen.passes.read_ahead import open_ended
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    DIVISIONS,
    FALSE,
    SLOW_OPERATIONS,
    TRUE,
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Guarded,
    Load,
    Op,
    Raising,
    Select,
    all_of,
    const,
    is_draw,
    loads,
    may_fault,
    negation,
    op,
    precondition,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.faults import fault_tests, overflows

MOST_OPERATIONS, MOST_STORES = 48, 4  # a mistaken branch costs about as much
_ORDERS = ("lt", "le", "gt", "ge")


class _Unsuitable(Exception):
    pass


@dataclass(frozen=True)
class _Store:
    target: Load
    value: Expr
    when: Expr = TRUE


@dataclass
class _State:
    """What has happened along one path."""

    scalars: dict[Expr, Expr] = field(default_factory=dict)
    stores: list[_Store] = field(default_factory=list)


def predicate_branches(function: ir.Function, backend: Backend) -> ir.Block:
    numbers, unsure = count(), open_ended(function, backend)

    def visit(node: ir.Stmt, in_loop: bool, is_hot: bool) -> ir.Stmt:
        """`is_hot` if every iteration of an innermost loop comes here."""
        if ir.is_masked(node) or not (in_loop or node.loop_count):
            return node
        with suppress(_Unsuitable):
            if in_loop and (branch := _erratic_branch(node, is_hot)):
                return _predicated((branch,), (node,), numbers, unsure)
            if isinstance(node, ir.For) and node.loop_count == 1 and _has_erratic_flags(node.body):
                return replace(node, body=(_predicated(node.body, node.body, numbers, unsure),))
        is_loop = isinstance(node, ir.For | ir.While)
        is_hot = node.loop_count == 1 if is_loop else is_hot and not isinstance(node, ir.If)
        return ir.map_blocks(node, lambda inner: tuple(visit(e, in_loop or is_loop, is_hot) for e in inner))

    return tuple(visit(node, False, False) for node in function.body)


def _erratic_branch(node: ir.Stmt, is_hot: bool) -> ir.If | None:
    """One that moves a cursor by a comparison of data. Others are too often one-sided in practice."""
    match node:
        case ir.Assign((cursor,), (Select(condition, then, otherwise) as choice,)) if _is_cursor(cursor):
            if cursor in walk(condition) and may_fault(choice) and _compares_data(condition):
                return ir.If(
                    condition, (replace(node, values=(then,)),), (replace(node, values=(otherwise,)),)
                )
        case ir.If(condition, then, otherwise) if not node.loop_count and not node.may_break:
            if not otherwise:
                return (
                    node if _sorts(condition, then) or (is_hot and _tests_and_sets(condition, then)) else None
                )
            conditions = (each.condition for each in ir.nodes((node,)) if isinstance(each, ir.If))
            targets = ([t for each in assignments(side) for t in each.targets] for side in (then, otherwise))
            if all(any(map(_is_cursor, side)) for side in targets) and any(map(_compares_data, conditions)):
                return node
    return None


def _is_cursor(target: Expr) -> bool:
    return target.dtype.is_integer and not target.children and target.lanes == 1


def _orderings(condition: Expr) -> Iterator[Op]:
    if isinstance(condition, Op) and condition.name in _ORDERS:
        yield condition
    elif isinstance(condition, Op | Select):
        for part in condition.children:
            yield from _orderings(part) if part.dtype is BOOL else ()


def _compares_data(condition: Expr) -> bool:
    parts = walk(*_orderings(condition))
    return any(is_draw(part) or (isinstance(part, Load) and part.indices) for part in parts)


def _has_erratic_flags(body: ir.Block) -> bool:
    """The same for an affine loop, which keeps a condition in a flag and has blended its cursors already."""
    if not any(isinstance(node, ir.If) for node in ir.nodes(body)):
        return False
    flags = [value for target, value in _writes(body) if target.dtype is BOOL and _compares_data(value)]
    return bool(flags) and (len(_stepped(body)) > 1 or any(_sorts(flag, body) for flag in flags))


def _writes(block: ir.Block) -> list[tuple[Expr, Expr]]:
    return [pair for each in assignments(block) for pair in zip(each.targets, each.values, strict=True)]


def _stepped(block: ir.Block) -> set[Expr]:
    """The cursors that it adds to."""
    steps = ((t, value.then if isinstance(value, ir.Blend) else value) for t, value in _writes(block))
    return {
        target
        for target, step in steps
        if isinstance(step, Op | Raising) and step.name in ("add", "sub") and step.args[0] == target
        if _is_cursor(target)
    }


def _tests_and_sets(condition: Expr, block: ir.Block) -> bool:
    """Whether it marks an element that it has found unmarked, as a walk through a graph does."""
    marks = (target for target, _ in _writes(block) if any(isinstance(i, Checked) for i in target.children))
    return not set(marks).isdisjoint(loads(condition))


def _sorts(condition: Expr, block: ir.Block) -> bool:
    """Whether a cursor steps by a comparison within an array, or with a pivot of one that is rearranged."""
    if not _stepped(block):
        return False
    stored = {target.array for target, _ in _writes(block) if isinstance(target, Load)}
    for ordering in _orderings(condition):
        arrays = [each.array for each in ordering.args if isinstance(each, Load) and each.indices]
        has_constant = any(isinstance(each, Const) for each in ordering.args)
        if len(set(arrays)) == 1 and not has_constant and (arrays[1:] or arrays[0] in stored):
            return True
    return False


def _predicated(
    block: ir.Block, as_written: ir.Block, numbers: Iterator[int], unsure: Container[str]
) -> ir.Stmt:
    speculation, state = _Speculation(unsure), _State()
    speculation.run(block, state)
    state.stores = _with_opposites_joined(state.stores)
    parts = walk(*state.scalars.values(), *(part for s in state.stores for part in (s.value, s.when)))
    if sum(bool(part.children) for part in parts) > MOST_OPERATIONS or len(state.stores) > MOST_STORES:
        raise _Unsuitable
    registers: dict[Expr, Expr] = {}

    def named(value: Expr) -> Expr:
        if depends_on_data(value) and value not in registers:
            registers[value] = ir.Register(f"$predicated{next(numbers)}", value.dtype)
        return registers.get(value, value)

    writes: list[ir.Stmt] = []
    for store in state.stores:
        target = store.target.with_children(tuple(map(named, store.target.indices)))
        write = ir.Assign((target,), (named(store.value),))
        writes.append(
            write if store.when == TRUE else ir.If(named(store.when), (write,), hint=ir.Hint.ERRATIC)
        )
    if state.scalars:
        writes.append(ir.Assign(tuple(state.scalars), tuple(map(named, state.scalars.values()))))
    if not registers:
        raise _Unsuitable
    quick = (ir.Assign(tuple(registers.values()), tuple(registers)), *writes)
    is_safe: Expr = TRUE
    for test in reversed(speculation.tests):
        is_safe = Select(test, is_safe, FALSE)
    return ir.If(is_safe, quick, as_written, hint=ir.Hint.USUAL)


def _with_opposites_joined(stores: list[_Store]) -> list[_Store]:
    joined: list[_Store] = []
    for store in stores:
        if joined and (last := joined[-1]).target == store.target and last.when == negation(store.when):
            joined[-1] = _Store(store.target, _blend(last.when, last.value, store.value))
        else:
            joined.append(store)
    return joined


class _Speculation:
    """Runs both sides on symbols. The values hold if all `tests` do, which must be made in order.

    No test can tell where an `unsure` array ends, so only the elements that every path reads may be read.
    """

    def __init__(self, unsure: Container[str]) -> None:
        self.tests: dict[Expr, None] = {}
        self._unsure, self._surely_read, self._depth = unsure, set[Expr](), 0

    def run(self, block: ir.Block, state: _State) -> None:
        for node in block:
            match node:
                case ir.Assign(targets, values):
                    self._assign(targets, [self._value(value, state) for value in values], state)
                case ir.If(condition, then, otherwise) if is_data_only(condition):
                    self._branch(self._value(condition, state), then, otherwise, state)
                case ir.Allocate(array, body) if not array.shape:
                    state.scalars[array.at()] = const(0, array.dtype)  # for a path that leaves it unset
                    self.run(body, state)
                    state.scalars.pop(array.at(), None)
                case _:
                    raise _Unsuitable

    def _assign(self, targets: tuple[Expr, ...], values: list[Expr], state: _State) -> None:
        if any(target.lanes > 1 for target in targets):
            raise _Unsuitable
        places = [tuple(self._subscript(index, state) for index in each.children) for each in targets]
        for target, place, value in zip(targets, places, values, strict=True):
            if isinstance(target, Load) and place:
                state.stores.append(_Store(target.with_children(place), value))
            else:
                state.scalars[target] = value

    def _branch(self, holds: Expr, then: ir.Block, otherwise: ir.Block, state: _State) -> None:
        one, other = (_State(dict(state.scalars), list(state.stores)) for _ in range(2))
        self._depth += 1
        self.run(then, one)
        self.run(otherwise, other)
        self._depth -= 1
        for cell in {**one.scalars, **other.scalars}:
            state.scalars[cell] = _blend(holds, one.scalars.get(cell, cell), other.scalars.get(cell, cell))
        first, second = one.stores[len(state.stores) :], other.stores[len(state.stores) :]
        if [each.target for each in first] == [each.target for each in second]:
            state.stores += (
                _Store(x.target, _blend(holds, x.value, y.value), _blend(holds, x.when, y.when))
                for x, y in zip(first, second, strict=True)
            )
            return
        for side, stores in (holds, first), (negation(holds), second):
            state.stores += (replace(each, when=all_of(side, each.when)) for each in stores)

    def _subscript(self, index: Expr, state: _State) -> Expr:
        if not _can_be_speculated(index):
            raise _Unsuitable
        return self._value(index, state)

    def _value(self, expr: Expr, state: _State) -> Expr:
        stored = {store.target.array for store in state.stores}
        for element in loads(expr):
            if element.array in stored or not all(map(_can_be_speculated, element.indices)):
                raise _Unsuitable
        if any(type(node) is Select and not is_data_only(node.condition) for node in walk(expr)):
            raise _Unsuitable

        def value_of(part: Expr) -> Expr:
            return rewrite(part, lambda node: state.scalars.get(node) or self._untested(node))

        value = value_of(expr)
        risky = {element for element in loads(expr) if element.array in self._unsure}
        if risky and not self._depth:
            self._surely_read.update(map(value_of, risky.intersection(ir.always_evaluated([expr]))))
        if not self._surely_read.issuperset(map(value_of, risky)):
            raise _Unsuitable
        return value

    def _untested(self, node: Expr) -> Expr:
        plain = node.plain if isinstance(node, Raising) else node
        if node.lanes > 1 or isinstance(node, Guarded) or _is_slow(plain) or precondition(plain) != TRUE:
            raise _Unsuitable
        match node:
            case Checked(index, extent):
                limit = Cast(op("max", extent, ZERO), DType.UINT64)
                self.tests[op("lt", Cast(ir.Opaque(index, INDEX), DType.UINT64), limit)] = None
                return ir.Opaque(index, INDEX)
            case Raising():
                simpler = {overflows(node): outside} if (outside := leaves_range(node)) else {}
                self.tests |= {negation(replace_nodes(t, simpler)): None for t, _ in fault_tests(node)}
            case Select() if type(node) is Select:
                return _blend(*node.children)
        return plain


def _can_be_speculated(index: Expr) -> bool:
    """A subscript from data that has no test is in range only where the program uses it."""
    if isinstance(index, Checked):
        return True
    is_data = isinstance(index, Load | ir.Register)
    return not is_data and all(map(_can_be_speculated, index.children))


def _is_slow(node: Expr) -> bool:
    if not isinstance(node, Op) or node.name not in SLOW_OPERATIONS | DIVISIONS or is_draw(node):
        return False
    return not (node.dtype.is_integer and isinstance(node.args[-1], Const))


def _blend(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return then if then == otherwise else ir.Blend(condition, then, otherwise)
