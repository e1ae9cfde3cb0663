"""Runs some nests symbolically, and finds each element that they write as a formula of its subscripts.

Short loops, such as those over the taps of a filter, are unrolled. Every other loop must be parallel, so
each statement is then an assignment to a whole picture.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce

import islpy as isl

from polyopt.model.analysis.expansion import loop_values
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Cast,
    Checked,
    Expr,
    Load,
    Op,
    Select,
    Var,
    all_of,
    const,
    loads,
    negation,
    negative_zero,
    op,
    operands,
    replace_nodes,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, linear, simplify
from polyopt.model.polyhedra.affine import IN, OUT, SET, Scope, set_expr
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.data.staging import iteration_map, united
from polyopt.schedule.nest import Nest
from polyopt.schedule.pipelines.formulas import Formula, Graph, Use
from polyopt.schedule.pipelines.indices import (
    SHORT_INDEX,
    Unsupported,
    along,
    at,
    index_graph,
    is_index,
    is_straight,
    where,
)
from polyopt.schedule.pipelines.spellings import Spellings

MOST_TAPS = 33  # iterations of a loop that is unrolled
MOST_ASSIGNMENTS = 400  # after unrolling


@dataclass(frozen=True, eq=False)
class Version:
    """An array after one more assignment. The formulas speak of the subscripts that `element` gives."""

    condition: Expr  # where the assignment applies, among the elements that have a value
    own: Expr
    whole: Expr
    previous: Version | None
    written: isl.Set  # all that the statements so far have written


def element(rank: int) -> tuple[Var, ...]:
    return tuple(Var(f"$e{n}") for n in range(rank))


class Reader:
    def __init__(self, nest: Nest, earlier: Collection[str]) -> None:
        """`earlier` names the arrays that hold values already."""
        self.nest, self.program, self._earlier = nest, nest.program, earlier
        self.spellings = Spellings(nest)
        self.graph = Graph(self.program.sizes)
        self.versions: dict[str, Version] = {}
        # Where the source evaluates each formula that may fault: a use, and a condition on its variables.
        self.evaluated: dict[Formula, list[tuple[Use, Expr]]] = {}
        self.required: set[Formula] = set()  # to store, since inlining them would hide their errors
        self._assignments = 0
        self._taps = cache(self._taps_of)
        self._statement = cache(self.spellings.prepared)
        self._is_written = cache(self._is_all_written)
        self._finished = cache(self._as_read)
        self._bounds = cache(_bounds)
        self._is_implied = cache(_is_implied)

    def read(self, node: Node, fixed: Mapping[Loop, tuple[Loop | None, int, int]] | None = None) -> None:
        """Each unrolled loop is `fixed` at a multiple of an outer one, plus a constant."""
        if fixed is None:
            self._assignments += self._count(node)
            if self._assignments > MOST_ASSIGNMENTS:
                raise Unsupported(f"unrolled, they are more than {MOST_ASSIGNMENTS} assignments")
            fixed = {}
        if isinstance(node, Leaf):
            self._assign(self._statement(node.statement), fixed)
        elif not isinstance(node, Loop):
            for child in node.children:
                self.read(child, fixed)
        elif taps := self._taps(node):
            base, factor, values = taps
            for value in reversed(values) if node.descending else values:
                self.read(node.body, {**fixed, node: (base, factor, value)})
        else:
            self.read(node.body, fixed)

    def _count(self, node: Node) -> int:
        if isinstance(node, Loop):
            return self._count(node.body) * (len(taps[2]) if (taps := self._taps(node)) else 1)
        return 1 if isinstance(node, Leaf) else sum(map(self._count, node.children))

    def _taps_of(self, loop: Loop) -> tuple[Loop | None, int, range] | None:
        """How to unroll a loop, or None if it runs over a picture."""
        if loop.kind is not LoopKind.SERIAL or loop.intrinsic is not None:
            raise Unsupported(f"the loop {loop.name!r} is already mapped to the machine")
        statements = list(map(self._statement, loop.statements))
        names = {s.name: self._iterator(s, loop) for s in statements}
        places = [
            (s, [i for i in t.indices if names[s.name] in i.variables]) for s in statements for t in s.targets
        ]
        is_axis = all(any(len(i.variables & set(s.iterators)) == 1 for i in found) for s, found in places)
        is_placed = all(found for _, found in places)
        if is_axis and self._is_parallel(loop, statements):
            return None
        outer = self.nest.outer_loops(loop)
        for base, factor in (None, 0), *((each, n) for n in (1, 2, 3, 4) for each in outer if not is_placed):
            offsets = (
                isl.Map.from_pw_aff(s.scope.value(Var(names[s.name]) - self._multiple(s, base, factor)))
                .intersect_domain(s.domain)
                .range()
                for s in statements
            )
            values = reduce(isl.Set.union, offsets)
            low, high = values.dim_min_val(0), values.dim_max_val(0)
            if low.is_int() and high.is_int() and high.to_python() - low.to_python() < MOST_TAPS:
                return base, factor, range(low.to_python(), high.to_python() + 1)
        if is_placed and self._is_parallel(loop, statements):
            return None
        raise Unsupported(f"the loop {loop.name!r} is neither short nor parallel")

    def _iterator(self, statement: Statement, loop: Loop) -> str:
        (value,) = loop_values(statement, (loop,))
        if not isinstance(value, Var) or value.name not in statement.iterators:
            raise Unsupported(f"the loop {loop.name!r} has been split, shifted or skewed")
        return value.name

    def _multiple(self, statement: Statement, base: Loop | None, factor: int) -> Expr:
        return ZERO if base is None else Var(self._iterator(statement, base)) * factor

    def _is_parallel(self, loop: Loop, statements: list[Statement]) -> bool:
        for array in sorted({target.array for s in statements for target in s.targets}):
            found = [(s, e) for s in statements for e in loads(*s.expressions) if e.array == array]
            axes = zip(*(e.indices for _, e in found), strict=True)
            own = [Var(self._iterator(s, loop)) for s, _ in found]
            if any(list(axis) == own for axis in axes):
                continue
            if len(statements) == 1 and self._copies_within(statements[0], array):
                continue
            path = (*self.nest.outer_loops(loop), loop)
            touched = [
                (a, iteration_map(s, path)) for s in statements for a in s.accesses if a.array == array
            ]
            writes = united(a.relation.apply_domain(when) for a, when in touched if a.is_write)
            pairs = writes.apply_range(united(a.relation.apply_domain(when) for a, when in touched).reverse())
            for depth in range(len(path) - 1):
                pairs = pairs.equate(IN, depth, OUT, depth)
            if not pairs.is_subset(pairs.equate(IN, len(path) - 1, OUT, len(path) - 1)):
                return False
        return True

    def _copies_within(self, statement: Statement, array: str) -> bool:
        """Whether each instance writes an element of its own, and none reads what another writes."""
        target, *others = statement.targets
        if others or set(target.indices) != set(map(Var, statement.iterators)):
            return False

        def is_apart(read: Expr, written: Expr) -> bool:
            values = [self.spellings.values(statement, index) for index in (read, written)]
            return values[0] is not None and values[1] is not None and bool(values[0].is_disjoint(values[1]))

        reads = (e for e in loads(statement.guard, *statement.values) if e.array == array and e != target)
        return all(any(map(is_apart, read.indices, target.indices)) for read in reads)

    def _assign(self, statement: Statement, fixed: Mapping[Loop, tuple[Loop | None, int, int]]) -> None:
        taps: dict[str, Expr] = {}
        for loop in (each for each in self.nest.paths[statement.name] if each in fixed):
            base, factor, offset = fixed[loop]
            value = substitute(self._multiple(statement, base, factor) + offset, taps)
            taps[self._iterator(statement, loop)] = value
        new = [self._version(statement, n, taps) for n in range(len(statement.targets))]
        if len({target.array for target in statement.targets}) < len(new):
            raise Unsupported(f"{statement.name} writes two elements of one array")
        for target, version in zip(statement.targets, new, strict=True):
            if version:
                self.versions[target.array] = version

    def _version(self, statement: Statement, number: int, taps: Mapping[str, Expr]) -> Version | None:
        target = statement.targets[number]
        self.graph.owner, previous = target.array, self.versions.get(target.array)
        values, tests = _inverse(statement, target, taps)
        values |= {name: substitute(value, values) for name, value in taps.items()}
        bounds = [(bound, at(bound, values)) for bound in self._bounds(statement)]
        if (domain := all_of(*tests, *(bound for _, bound in bounds))) == FALSE:
            return None
        if previous and self._is_written(statement.name, target.array, _Same(previous.written)):
            written = previous.written
        else:
            now = where([each.name for each in element(len(target.indices))], domain)
            written = united((now, previous.written) if previous else (now,))
        # A test of a tap stays even where it is needless, so that all the taps have one formula.
        marked = [
            *((test, False) for test in tests),
            *((new, old.variables & taps.keys()) for old, new in bounds),
        ]
        condition = all_of(
            *(test for test, is_tap in marked if is_tap or not self._is_implied(test, _Same(written)))
        )
        old = target if previous or target.array in self._earlier else const(0, target.dtype)
        value = at(select(statement.guard, statement.values[number], old), values)
        if previous is None:
            condition = TRUE
        elif condition != TRUE and (neutral := _with_neutral_item(condition, value, at(target, values))):
            # The target's subscripts give the element only where the condition holds.
            value = replace_nodes(
                neutral, {at(target, values): target.with_children(element(len(target.indices)))}
            )
            condition, domain = TRUE, FALSE
        own = self._formula(statement, value, domain)
        whole = own if previous is None else self.graph.choice(condition, own, previous.whole)
        return Version(condition, own, whole, previous, written)

    def _is_all_written(self, statement: str, array: str, before: _Same) -> bool:
        """Whether each element of the array that the statement touches has a value."""
        accesses = (a for a in self.program.by_name[statement].accesses if a.array == array)
        touched = (
            a.relation.range().reset_tuple_id().intersect_params(self.program.context) for a in accesses
        )
        return all(each.is_subset(before.points) for each in touched)

    def _formula(self, statement: Statement, value: Expr, domain: Expr) -> Expr:
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if is_index(node) or not (node.children or isinstance(node, Load)):
                return node
            if node not in done:
                children = tuple(map(visit, node.children))
                if isinstance(node, Load):
                    done[node] = self._load(statement, node.with_children(children), domain)
                elif type(node) is Select:
                    done[node] = self.graph.choice(*children)
                else:
                    changed = node.with_children(children)
                    done[node] = changed if isinstance(node, Checked) else self.graph.use(changed)
            return done[node]

        result = visit(value)
        certain = set(_always_evaluated(value))
        for node, use in done.items():
            if isinstance(use, Use) and use.formula.may_fault:
                if node in certain:
                    self.evaluated.setdefault(use.formula, []).append((use, domain))
                elif (
                    isinstance(node, Load) and node.array in self.versions and _is_chosen_by_data(node, value)
                ):
                    self.required.add(use.formula)
        return result

    def _load(self, statement: Statement, load: Load, domain: Expr) -> Expr:
        version = self.versions.get(load.array)
        if version is None:
            return self.graph.use(load)
        if not all(is_index(i) and len(i.variables - self.graph.sizes) <= 1 for i in load.indices):
            raise Unsupported(
                f"{statement.name} reads {load.array} at a subscript that is not along one axis"
            )
        if load.array in self._earlier and not self._is_written(
            statement.name, load.array, _Same(version.written)
        ):
            raise Unsupported(f"{load.array} is updated in place")
        place = {
            name.name: index for name, index in zip(element(len(load.indices)), load.indices, strict=True)
        }
        is_updated = any(load.array == target.array for target in statement.targets)
        is_reflected = is_updated and domain != FALSE and not all(map(_is_plain, load.indices))
        while version.previous:
            applies = at(version.condition, place)
            if applies == TRUE:
                return at(version.own, place)
            if applies != FALSE:
                # One border's copies are not from the other border.
                here = where([*place], domain) if is_reflected else None
                if here is None or not any(
                    self._is_always(negation(t), here) for t in operands(applies, "and")
                ):
                    break
            version = version.previous
        return at(version.whole if is_updated else self._finished(version), place)

    def _as_read(self, version: Version) -> Expr:
        """A long index stays inside a formula of its own, so that the readers' indices do not nest it."""
        value = self._without_overwritten(version)
        is_long = isinstance(value, Use) and any(index.size > SHORT_INDEX for index in value.indices)
        return self.graph.use(value, may_bend=False) if is_long else value

    def _without_overwritten(self, version: Version) -> Expr:
        """A border of zeros that copies have since replaced needs no test."""
        value = version.whole
        while isinstance(value, Use) and not all(map(_is_plain, value.indices)):
            choice = self.graph.opened(value)
            if not isinstance(choice, Select) or not is_index(choice.condition):
                break
            if not all(self._is_always(test, version.written) for test in operands(choice.condition, "and")):
                break
            value = choice.then
        return value

    def _is_always(self, test: Expr, elements: isl.Set) -> bool:
        """Whether a test along one axis holds at all the elements."""
        places = element(elements.dim(SET))
        axes = [n for n, place in enumerate(places) if place.name in test.variables]
        if len(axes) != 1:
            return False
        points = self.spellings.at_possible_sizes(along(elements, axes[0]))
        outcomes = index_graph(Select(test, ONE, ZERO), [places[axes[0]].name], points).range()
        return bool(outcomes.fix_val(SET, 0, isl.Val(0)).is_empty())


def _is_plain(index: Expr) -> bool:
    return all(is_straight(index, name) for name in index.variables)


@dataclass(frozen=True, eq=False)
class _Same:
    """A set as a key, by its identity."""

    points: isl.Set

    def __hash__(self) -> int:
        return id(self.points)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.points is self.points


def _is_implied(test: Expr, elements: _Same) -> bool:
    names = [each.name for each in element(elements.points.dim(SET))]
    holds = Scope("", names).where(test)
    return holds is not None and bool(elements.points.is_subset(holds))


def _bounds(statement: Statement) -> list[Expr]:
    return operands(set_expr(statement.domain, [Var(name) for name in statement.iterators]), "and")


def _inverse(
    statement: Statement, target: Load, taps: Mapping[str, Expr]
) -> tuple[dict[str, Expr], list[Expr]]:
    """The iterators at which an element is written, and what the element must satisfy."""
    values: dict[str, Expr] = {}
    tests: list[Expr] = []
    for place, subscript in zip(element(len(target.indices)), target.indices, strict=True):
        index = simplify(substitute(subscript, taps))
        moving = index.variables.intersection(statement.iterators).difference(values)
        if not is_index(index) or len(moving) > 1:
            raise Unsupported(f"{statement.name} does not write {target.array} along its axes")
        if not moving:
            tests.append(op("eq", place, simplify(substitute(index, values))))
            continue
        iterator = Var(min(moving))
        if not (factor := linear(index).coefficient(iterator)):
            raise Unsupported(f"{statement.name} does not write {target.array} along its axes")
        rest = (Linear({place: 1}) - linear(substitute(linear(index).without(iterator).expr(), values))) * (
            1 if factor > 0 else -1
        )
        # With the phase taken out, every phase speaks of the same quotient.
        whole, phase = divmod(-rest.constant, abs(factor))
        values[iterator.name] = simplify(Linear(rest.terms).expr() // abs(factor) - whole)
        if abs(factor) > 1:
            tests.append(op("eq", Linear(rest.terms).expr() % abs(factor), const(phase)))
    if set(statement.iterators) - values.keys() - taps.keys():
        raise Unsupported(f"{statement.name} writes an element of {target.array} in many iterations")
    return values, tests


def _with_neutral_item(condition: Expr, value: Expr, state: Expr) -> Expr | None:
    """`state + item if condition else state` as `state + (item if condition else 0)`, and so on."""
    if isinstance(value, Cast) and value.dtype.is_integer and isinstance(inner := value.value, Op):
        is_wider = inner.dtype.is_integer and inner.dtype.itemsize > value.dtype.itemsize
        neutral = _with_neutral_item(condition, inner, Cast(state, inner.dtype)) if is_wider else None
        return neutral and value.with_children((neutral,))
    if not isinstance(value, Op) or state not in value.args or len(value.args) != 2:
        return None
    dtype, place = value.dtype, 1 - value.args.index(state)
    if dtype is BOOL or dtype.is_complex or state in walk(value.args[place]):
        return None
    if value.name == "add" or (value.name == "sub" and place):
        nothing = negative_zero(dtype) if dtype.is_float and value.name == "add" else const(0, dtype)
    elif value.name in ("minimum", "maximum") or (
        value.name in ("min", "max") and (place or dtype.is_integer)
    ):
        ends = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
        nothing = const(ends[value.name.startswith("min")], dtype)
    else:
        return None
    args = list(value.args)
    args[place] = Select(condition, args[place], nothing)
    return value.with_children(tuple(args))


def _always_evaluated(node: Expr) -> Iterator[Expr]:
    seen, stack = set(), [node]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack += (node.condition,) if isinstance(node, Select) else node.children


def _is_chosen_by_data(part: Expr, whole: Expr) -> bool:
    choices = (node for node in walk(whole) if isinstance(node, Select) and not is_index(node.condition))
    return any(part in walk(choice.then, choice.otherwise) for choice in choices)
