"""Predicated liveness: finds the guarded writes at which the element's old value is dead.

A guarded write counts as a read, since it may leave the element as it was. In `if c: t = x; y = t` that
would chain all iterations together, although `t` is only looked at where it was written. Front ends save a
branch's condition in a flag, so the cases in which a value is live are conjunctions of flags.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import islpy as isl

from polyopt.model.analysis.conflicts import same_iteration
from polyopt.model.analysis.dataflow import ArrayFlow, Flow
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import TRUE, Const, Expr, Load, Op, Select, loads, may_fault
from polyopt.model.program import Program
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

Literal = tuple[str, bool]  # a flag and its value
Case = frozenset[Literal]  # all of these hold

MOST_CASES = 16


class Liveness:
    """Which reads of a program are live, given its flags."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._ranks = program.rank
        writers: dict[str, list[Statement]] = {}
        for statement in program.statements:
            for target in statement.targets:
                writers.setdefault(target.array, []).append(statement)
        # A flag is a truth value that one statement sets, and nothing else does.
        self._setters = {
            name: setter
            for name, (setter, *others) in writers.items()
            if not others and setter.guard == TRUE and all(map(_is_truth_value, setter.targets))
        }
        self._facts: dict[str, Case] = {}

    def needed(self, flows: Sequence[Flow]) -> list[Flow]:
        """Of all the reads of an array, those that are live."""
        keeping = {flow for flow in flows if _may_keep(flow)}
        if not keeping:
            return list(flows)
        wanted = {flow: {self._facts_of(flow.statement)} if _is_evaluated(flow) else set() for flow in flows}
        keepers: dict[str, list[Flow]] = {}
        for flow in keeping:
            keepers.setdefault(flow.statement.name, []).append(flow)
        pending = [flow for flow in flows if wanted[flow]]
        while pending:
            flow = pending.pop()
            for source, pairs in flow.sources.items():
                for keeper in keepers.get(source, ()):
                    lasting = {
                        self._lasting(case, pairs, source, flow.statement.name) for case in wanted[flow]
                    }
                    cases = _simplest(wanted[keeper] | self._unwritten_in(lasting, keeper))
                    if cases != wanted[keeper]:
                        wanted[keeper] = cases
                        pending.append(keeper)
        return [flow for flow in flows if wanted[flow]]

    def _unwritten_in(self, cases: set[Case], keeper: Flow) -> set[Case]:
        """The parts of the cases in which a write may not happen."""
        literals = [self._literal(term) for term in _terms(keeper.statement.guard)]
        known = [literal for literal in literals if literal]
        if len(known) < len(literals) or not keeper.access.exact:
            return cases
        return {
            case | {(flag, not value)} for case in cases for flag, value in known if (flag, value) not in case
        }

    def _literal(self, term: Expr) -> Literal | None:
        is_negated = isinstance(term, Op) and term.name == "invert"
        flag = term.children[0] if is_negated else term
        return (
            (flag.array, not is_negated) if isinstance(flag, Load) and flag.array in self._setters else None
        )

    def _facts_of(self, statement: Statement) -> Case:
        """The literals that hold whenever the statement's reads are live, with those that they imply."""
        name = statement.name
        if name not in self._facts:
            self._facts[name] = frozenset()
            is_setter = all(self._setters.get(target.array) is statement for target in statement.targets)
            conditions = statement.values if is_setter and statement.values else (statement.guard,)
            facts = set.intersection(*({*filter(None, map(self._literal, _terms(c)))} for c in conditions))
            for flag in [flag for flag, value in facts if value]:
                facts |= self._implied(flag, statement)
            self._facts[name] = frozenset(facts)
        return self._facts[name]

    def _implied(self, flag: str, reader: Statement) -> Case:
        setter = self._setters[flag]
        case = self._facts_of(setter)
        for access in reader.accesses if case else ():
            if access.array == flag and not access.is_write:
                flow = ArrayFlow(self._program, flag).last_writes(reader, access)
                if not flow.sources or not flow.unwritten.is_empty():
                    return frozenset()
                case = self._lasting(case, flow.sources[setter.name], setter.name, reader.name)
        return case

    def _lasting(self, case: Case, pairs: isl.Map, first: str, second: str) -> Case:
        """The literals whose flags are not reassigned between the two instances of any pair."""

        @cache
        def stay_in(loops: tuple[Loop, ...]) -> bool:
            return bool(pairs.is_subset(same_iteration(pairs, loops, first, second)))

        def is_constant(flag: str) -> bool:
            setter = self._setters[flag].name
            loops = self._program.paths[setter]
            return all(
                self._ranks[setter] < self._ranks[name] and self._program.paths[name][: len(loops)] == loops
                for name in (first, second)
            ) and stay_in(loops)

        return frozenset(literal for literal in case if is_constant(literal[0]))


def _is_truth_value(target: Load) -> bool:
    return target.dtype is BOOL and not target.indices


def _terms(condition: Expr) -> list[Expr]:
    """Terms whose conjunction is the condition. Where a flag among them is false, none of it can fault."""
    match condition:
        case Op("and", (first, second)) if not may_fault(condition):
            return _terms(first) + _terms(second)
        case Select(first, second, Const(False)):
            return _terms(first) + ([condition] if may_fault(first) else _terms(second))
    return [condition]


def _may_keep(flow: Flow) -> bool:
    """Whether it is the read that stands for a write which may leave its element as it was."""
    is_target = flow.access.reference in flow.statement.targets
    return is_target and (flow.statement.guard != TRUE or not flow.access.exact)


def _is_evaluated(flow: Flow) -> bool:
    """Partial results are merged in all the targets of a reduction, whether or not the program reads them."""
    statement = flow.statement
    if statement.reduction and statement.targets[1:] and not statement.reduction.parts:
        return True
    subscripts = (index for target in statement.targets for index in target.indices)
    return flow.access.reference in loads(statement.guard, *statement.values, *subscripts)


def _simplest(cases: set[Case]) -> set[Case]:
    """Drop the subsumed cases. If too many remain, widen to the case that always holds."""
    widest = {case for case in cases if not any(other < case for other in cases)}
    return widest if len(widest) <= MOST_CASES else {frozenset()}
