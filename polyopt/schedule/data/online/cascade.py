"""Finds a cascade: reductions along one axis whose items share a value, or wait for each other's results.

Its variables are those of a *row*, which all its reductions keep, the *item* that they all run over, and the
*columns* that some keep besides. A *score* is a sum inside an item, such as an element of a matrix product.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Checked,
    Expr,
    Failure,
    Guarded,
    Load,
    Op,
    Proven,
    Raising,
    Slot,
    Var,
    all_of,
    guarded,
    loads,
    may_fault,
    negative_zero,
    op,
    precondition,
    replace_nodes,
    rewrite,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import set_expr, size_set
from polyopt.model.program import Array, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.schedule.data.online.definitions import (
    Definitions,
    Fold,
    Folded,
    Use,
    Values,
    fixed_iterators,
    fold_kind,
    folded_in,
    neutral,
)
from polyopt.schedule.data.online.points import Points, instances, readings, renamed, settled, where, without
from polyopt.schedule.data.staging import Place, new_buffer, require_rewritable, with_reads

MOST_COPY_OPERATIONS = 2  # of a statement that prepares an operand of a row, and is then taken in


@dataclass(frozen=True)
class Store:
    """A value of each row, or of each of its columns, that the rest of the program sees."""

    source: Statement
    target: Load
    value: Expr
    points: Points
    columns: tuple[str, ...]


class Cascade:
    """The cascade round one reduction, as formulas. Making one raises if the statements have no such form."""

    def __init__(
        self, place: Place, seed: Statement, item: str, lane: str | None, offset: Expr = ZERO
    ) -> None:
        self.place, self.nest, self.seed = place, place.nest, seed
        self.taken = {*self.nest.program.arrays, *self.nest.program.sizes}
        self.definitions = Definitions(place, self._is_transparent)
        if not self.definitions.has_own_elements(seed):
            raise ScheduleError(f"several results of {seed.name} may be in one element")
        kept = self.definitions.kept(seed)
        names = {name: self.fresh(name) for name in seed.iterators}
        self.outer = tuple(names[name] for name in seed.iterators[: len(place.loops)])
        self.rows = tuple(names[name] for name in kept if names[name] not in self.outer)
        self.item, self.lane = names[item], lane and names[lane]
        self.context = self.nest.program.context
        self._own_item = simplify(Var(self.item) - offset)  # as the statements count it

        self.stores: list[Store] = []
        self.members: dict[str, Fold] = {}  # each comes after those that it needs
        self.scores: dict[Folded, Fold] = {}
        self.changed: list[Statement] = []  # statements outside, which read a store in place of a score
        self.arrays: list[Array] = []
        self.inside: dict[str, Statement] = {}  # the statements whose values rest on a reduction of it
        self._bindings: dict[str, Values] = {
            seed.name: {
                **{old: Var(new) for old, new in names.items()},
                item: self._own_item,
                **fixed_iterators(seed),
            }
        }
        self._picks: dict[str, Fold] = {}
        self._is_binding = False

        values = self._bindings[seed.name]
        exprs = (
            replace_nodes(e, {seed.targets[0]: Slot(0, seed.targets[0].dtype)})
            for e in (seed.guard, *seed.values)
        )
        points = self.context.intersect(instances(seed, values))
        scores = folded_in(*(self.definitions.value(seed, expr, values, points) for expr in exprs))
        if scores and fold_kind(seed) == "add":  # the others are its columns
            self.rows = tuple(name for name in self.rows if any(name in node.variables for node in scores))
        if self.lane and self.lane not in self.rows:
            raise ScheduleError(f"the scores of {seed.name} are the same all along {lane!r}")
        self._known = {node.statement: node for node in scores}
        self._known[seed.name] = Folded(
            seed.name, tuple(values[name] for name in kept), seed.targets[0].dtype
        )
        self._gather()
        self.definitions.uses.clear()
        self._find_stores()
        if not self.stores:
            raise ScheduleError(f"nothing uses the result of {seed.name}")
        self.row_points = reduce(
            isl.Set.union, (without(s.points, s.columns) for s in self.stores)
        ).coalesce()
        for store in self.stores:
            self._define_members(store.value)
        for member in self.members.values():
            self._define_scores(member.update, without(member.points, member.columns))
        self._merge_equal_scores()

    @property
    def formulas(self) -> list[Expr]:
        folds = (*self.members.values(), *self.scores.values())
        return [*(store.value for store in self.stores), *(e for f in folds for e in (f.start, f.update))]

    def fresh(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def is_member(self, node: Expr) -> bool:
        return isinstance(node, Folded) and (
            node.statement in self._bindings or node.statement in self._picks
        )

    def members_in(self, *exprs: Expr) -> list[Folded]:
        return [node for node in folded_in(*exprs) if self.is_member(node)]

    def is_of_batch(self, statement: Statement, expr: Expr) -> bool:
        """Whether a part of one of its reductions is the same for all lanes, items, terms and columns."""
        score = next((node for node in self.scores if node.statement == statement.name), None)
        values = self._bindings.get(statement.name, {})
        values = dict(zip(self.definitions.kept(statement), score.args, strict=True)) if score else values
        batch = {Var(name) for name in (*self.outer, *self.rows) if name != self.lane}
        own = expr.variables.intersection(statement.iterators) - fixed_iterators(statement).keys()
        return all(values.get(name) in batch for name in own) and not any(
            self.definitions.writers(x.array) for x in loads(expr)
        )

    def _is_transparent(self, writer: Statement, element: Load) -> bool:
        if writer.name in self.inside:
            return True
        if self._is_binding:
            return False
        is_temporary = self.nest.program.arrays[element.array].role is Role.TEMPORARY
        if is_temporary and self._is_score(writer, element):
            return True
        if (
            not self.definitions.is_assignment(writer)
            or writer.guard != TRUE
            or varying_faults(*writer.values)
        ):
            return False
        reads = loads(*writer.values)
        if element.array in writer.arrays_read or not all(
            self.definitions.is_final(writer, read) for read in reads
        ):
            return False
        work = sum(isinstance(node, Op) and node.dtype.is_inexact for node in walk(*writer.values))
        is_start = any(each.name in self.inside for each in self.definitions.writers(element.array))
        if is_start:
            return work <= MOST_COPY_OPERATIONS
        return is_temporary and work <= (MOST_COPY_OPERATIONS if self.lane in element.variables else 0)

    def _is_score(self, writer: Statement, element: Load) -> bool:
        """Whether a temporary has an element for each row and item, or without lanes for each item."""
        if self.lane:
            return {self.item, self.lane} <= element.variables
        own = {*self.outer, *self.rows, self.item, *self.nest.program.sizes}
        is_read_directly = element.variables <= own or self.definitions.is_assignment(writer)
        return self.item in element.variables and is_read_directly and element.variables >= set(self.rows)

    def _gather(self) -> None:
        """Follow the values forwards, up to the statements that reduce over rows or columns."""
        written: set[str] = set()
        beyond: set[str] = set()
        for statement in self.place.statements:
            if statement.name not in self._known:
                if not beyond.isdisjoint(statement.arrays_read):
                    beyond |= statement.arrays_written
                    continue
                if written.isdisjoint(statement.arrays_read):
                    continue
                is_exact = all(access.exact for access in statement.accesses if access.array in written)
                if not is_exact or not (self.definitions.is_assignment(statement) or self._joins(statement)):
                    beyond |= statement.arrays_written
                    continue
            self.inside[statement.name] = statement
            written |= statement.arrays_written
        if outside := self._known.keys() - self.inside.keys():
            raise ScheduleError(f"{min(outside)} is outside the given loop; choose one further out")
        require_rewritable(self.nest, self.inside.values())

    def _joins(self, statement: Statement) -> bool:
        """Whether it is another reduction of the cascade."""
        if not self.definitions.is_fold(statement) or not self.definitions.has_own_elements(statement):
            return False
        summed, *others = self.definitions.summed(statement)
        state = {statement.targets[0]: Slot(0, statement.targets[0].dtype)}
        nodes = self._reached(
            statement, (replace_nodes(e, state) for e in (statement.guard, *statement.values))
        )
        values = self._bound(statement, nodes, summed)
        if others or values is None or any(f"${summed}" in n.variables for n in nodes if self.is_member(n)):
            return False
        self._bindings[statement.name] = values
        args = tuple(values[name] for name in self.definitions.kept(statement))
        self._known[statement.name] = Folded(statement.name, args, statement.targets[0].dtype)
        return True

    def _reached(self, statement: Statement, exprs: Iterable[Expr], read: Load | None = None) -> list[Folded]:
        """The known reductions that the expressions rest on. Each iterator `i` is called `$i` in them.

        With `read`, they are elements that the statement reads through that reference.
        """
        values = {name: Var(f"${name}") for name in statement.iterators} | fixed_iterators(statement)
        points, definitions = self.context.intersect(instances(statement, values)), self.definitions
        self._is_binding, uses = True, len(definitions.uses)
        formulas = [
            definitions.element(statement, read, _substituted(expr, values), values, points)
            if read and isinstance(expr, Load)
            else definitions.value(statement, expr, values, points)
            for expr in exprs
        ]
        self._is_binding = False
        del definitions.uses[uses:]
        return [node for node in folded_in(*formulas) if node.statement in self._known]

    def _bound(self, statement: Statement, nodes: list[Folded], summed: str | None = None) -> Values | None:
        """The variable of the cascade that each iterator stands for, if the statement keeps to one row."""
        rows = set(map(Var, self.rows))
        values: dict[str, Expr] = dict(zip(statement.iterators, map(Var, self.outer), strict=False))
        for node in nodes:
            for own, known in zip(node.args, self._known[node.statement].args, strict=True):
                if known in rows:
                    name = own.name.removeprefix("$") if isinstance(own, Var) else ""
                    if name not in statement.iterators or values.setdefault(name, known) != known:
                        return None
        if summed in values or len(values) != len(self.outer) + len(rows) or not rows <= {*values.values()}:
            return None
        values |= {summed: self._own_item} if summed else {}
        fixed = fixed_iterators(statement)
        return values | {
            i: fixed.get(i) or Var(self.fresh(i)) for i in statement.iterators if i not in values
        }

    def _columns(self, values: Values) -> tuple[str, ...]:
        names = (value.name for value in values.values() if isinstance(value, Var))
        return tuple(name for name in names if name not in (*self.outer, *self.rows, self.item))

    def _find_stores(self) -> None:
        """Backwards, since a statement that turns out to stay needs what it reads."""
        program, inside = self.nest.program, self.inside
        reads: dict[str, list[Statement]] = {}

        def note(statement: Statement) -> None:
            statement = self._with_picks(statement)
            for array in statement.arrays_read:
                reads.setdefault(array, []).append(statement)

        for statement in program.statements:
            if statement.name not in inside:
                note(statement)
        for statement in reversed(list(inside.values())):
            (target,) = statement.targets
            readers = reads.get(target.array, [])
            if not self.place.loops:
                readers = [
                    each for each in readers if self.nest.rank[each.name] > self.nest.rank[statement.name]
                ]
            if program.arrays[target.array].role is Role.TEMPORARY and not readers:
                continue
            uses = len(self.definitions.uses)
            if store := self._store(statement):
                if self._is_overwritten(store):
                    del self.definitions.uses[uses:]
                else:
                    self.stores.insert(0, store)
            elif statement.name in self._known:
                user = readers[0].name if readers else "the caller"
                raise ScheduleError(
                    f"{user} needs the elements of {target.array}, which would no longer be kept"
                )
            else:
                del inside[statement.name]
                note(statement)

    def _store(self, statement: Statement) -> Store | None:
        (target,), definitions = statement.targets, self.definitions
        if self.is_member(node := self._known.get(statement.name, ZERO)):
            assert isinstance(node, Folded)
            values = self._bindings[statement.name]
            points = without(self.context.intersect(instances(statement, values)), [self.item])
            value = definitions.result(statement, node, values, points)
            return Store(statement, _substituted(target, values), value, points, self._columns(values))
        nodes = self._reached(statement, (statement.guard, *statement.values))
        if statement.name in self._known or not all(map(self.is_member, nodes)) or statement.guard != TRUE:
            return None
        own = self._bound(statement, nodes)
        if own is None or loads(*target.indices) or not self._is_injective(statement):
            return None
        points = self.context.intersect(instances(statement, own))
        value = definitions.value(statement, statement.values[0], own, points)
        definitions.uses.append(Use(statement, own, points))
        return Store(statement, _substituted(target, own), value, points, self._columns(own))

    def _is_injective(self, statement: Statement) -> bool:
        for conflict in conflicts(statement, statement):
            pairs = same_iteration(conflict.relation, self.place.loops, statement.name, statement.name)
            if not pairs.intersect_params(self.context).is_subset(statement.domain.identity()):
                return False
        return True

    def _is_overwritten(self, store: Store) -> bool:
        """Whether a later store hides it. Only the stores of one row keep their order."""
        for later in self.stores:
            if later.target.array != store.target.array:
                continue
            names = dict(zip(later.columns, map(Var, store.columns), strict=False))
            is_alike = len(later.columns) == len(store.columns)
            is_alike = is_alike and _substituted(later.target, names) == store.target
            if is_alike and store.points.is_subset(renamed(later.points, names)):
                return True
            is_of_one_row = is_alike and {*map(Var, self.rows)} <= {*store.target.indices}
            if not is_of_one_row and conflicts(store.source, later.source):
                raise IllegalTransform(
                    f"online: {later.source.name} overwrites part of what {store.source.name} wrote"
                )
        return False

    def _with_picks(self, reader: Statement) -> Statement:
        """A read of the one item that data picks, as of a label's score, becomes a sum with one term."""
        replacements: dict[Expr, Expr] = {}
        written = {array for each in self.inside.values() for array in each.arrays_written}
        for read in loads(*reader.expressions) if reader.name in self.place.body.statements else ():
            picked = [i for i in read.indices if isinstance(i, Checked) and not isinstance(i, Proven)]
            is_pick = read.array in written and read not in reader.targets and len(picked) == 1
            if is_pick and (value := self._pick(reader, read, picked[0])):
                replacements[read] = value
        if replacements:
            self.changed.append(reader := with_reads(reader, replacements))
        return reader

    def _pick(self, reader: Statement, read: Load, index: Checked) -> Expr | None:
        certain = {access.reference for access in reader.accesses if access.certain}
        if may_fault(index.index) or not certain.issuperset(loads(index.index)) or loads(index.extent):
            return None
        first = read.with_children(tuple(ZERO if each is index else each for each in read.indices))
        values = self._bound(reader, self._reached(reader, [first], read))
        if values is None or self._columns(values) or self._own_item != Var(self.item):
            return None
        item, rows = Var(self.item), self.context.intersect(instances(reader, values))
        points = rows.intersect(where(all_of(op("ge", item, ZERO), op("lt", item, index.extent))))
        element = _substituted(
            read.with_children(tuple(item if i is index else i for i in read.indices)), values
        )
        formula = self.definitions.element(reader, read, element, values, points)

        def position(value: Expr) -> Expr:
            return select(op("lt", value, ZERO), value + index.extent, value) if index.wraps else value

        wanted = position(self.definitions.value(reader, index.index, values, rows))
        args = tuple(map(Var, (*self.outer, *self.rows)))

        def picked(node: Expr) -> Expr:
            if self.item not in node.variables:
                return node
            if self.members_in(node) or not node.dtype.is_float:
                return node.with_children(tuple(map(picked, node.children))) if node != item else wanted
            zero, state = negative_zero(node.dtype), Slot(0, node.dtype)
            term, own = (
                select(op("eq", item, wanted), node, zero),
                Folded(self.fresh(f"{read.array}_pick"), args, node.dtype),
            )
            self._picks[own.statement] = Fold(
                own, "add", zero, term, op("add", state, term), points, (self.item,), rows
            )
            return own

        if any(self.item in node.variables for node in self.members_in(formula)):
            return None  # data picks a column of a result, which is stored like any other
        value = picked(formula)
        if any(wanted in walk(each) for each in loads(value)):
            raise ScheduleError(
                f"{reader.name} needs the elements of {read.array}, which would no longer be kept"
            )
        self.arrays.append(new_buffer(self.fresh(f"{read.array}_picked"), read.dtype, len(args)))
        self.stores.append(Store(reader, self.arrays[-1].at(*args), value, rows, ()))
        own = {known: Var(name) for name, known in values.items()}
        at = position(index.index)
        failure = Failure("subscript", f"an index of {index.array} is out of bounds", index.location)
        return guarded(
            self.arrays[-1].at(*(own[arg] for arg in args)),
            all_of(op("ge", at, ZERO), op("lt", at, index.extent)),
            failure,
        )

    def _define_members(self, formula: Expr, is_item: bool = False) -> None:
        """Work out the reductions that a formula needs."""
        for node in folded_in(formula):
            if not self.is_member(node):
                if is_item:
                    continue
                raise ScheduleError(f"one element of what {node.statement} sums is used apart from the rest")
            pick = self._picks.get(node.statement)
            known = pick.node if pick else self._known[node.statement]
            pairs = zip(node.args, known.args, strict=True)
            if any(own != other for own, other in pairs if other.variables & {*self.outer, *self.rows}):
                raise ScheduleError(f"the result of {node.statement} is used by another row")
            if node.statement not in self.members:
                fold = pick or self._member(known)
                self._define_members(fold.start)
                self._define_members(fold.update, is_item=True)
                self.members[node.statement] = fold

    def _member(self, node: Folded) -> Fold:
        statement, values = self.inside[node.statement], self._bindings[node.statement]
        (summed,) = self.definitions.summed(statement)
        results = self.row_points.intersect(where(self.definitions.covers(statement, values)))
        fold = self.definitions.fold(node, {summed: self._own_item}, results)
        return self._with_first_item(replace(fold, summed=(self.item,), columns=self._columns(values)))

    def _with_first_item(self, fold: Fold) -> Fold:
        """An extremum that starts from item 0 has that among its items."""
        item, scores = Var(self.item), [node for node in folded_in(fold.start) if not self.is_member(node)]
        first = fold.results.intersect(where(op("eq", item, ZERO)))
        if (
            fold.kind == "add"
            or not scores
            or self._own_item != item
            or not fold.points.is_subset(where(op("ge", item, ZERO)))
        ):
            return fold
        points = fold.points.union(first).coalesce()
        update, value = self.definitions.step(self.inside[fold.name], self._bindings[fold.name], points)
        at_first = rewrite(substitute(value, {self.item: ZERO}), _with_plain_subscripts)
        if settled(at_first, fold.results) != settled(fold.start, fold.results):
            return fold
        update, start = select(op("eq", item, ZERO), value, update), neutral(fold.kind, value.dtype)
        return replace(fold, start=start, item=value, update=update, points=points)

    def _define_scores(self, formula: Expr, points: Points) -> None:
        for node, needed in readings(formula, points, lambda part: isinstance(part, Folded)):
            assert isinstance(node, Folded)
            known = self.scores.get(node)
            if not self.is_member(node) and not node.variables <= {
                *self.outer,
                *self.rows,
                self.item,
                *self.nest.program.sizes,
            }:
                raise ScheduleError(f"{node.statement} has a sum for each column too")
            if self.is_member(node) or (known and needed.is_subset(known.results)):
                continue
            summed = self.definitions.summed(self.nest.program.by_name[node.statement])
            names = dict(
                zip(summed, map(Var, known.summed if known else map(self.fresh, summed)), strict=True)
            )
            fold = self.definitions.fold(node, names, needed.union(known.results) if known else needed)
            if fold.kind != "add" or folded_in(fold.update) or self.members_in(fold.start):
                raise ScheduleError(f"{node.statement} is not a plain sum inside each item")
            self._define_scores(fold.start, fold.results)
            self.scores[node] = fold

    def _merge_equal_scores(self) -> None:
        """Loops that keep no row buffer compute each score again."""
        first: dict[tuple[object, ...], Folded] = {}
        same: dict[Expr, Expr] = {}
        for node, score in self.scores.items():
            names = {name: Var(f"${n}") for n, name in enumerate(score.summed)}
            terms = without(score.points, (*self.outer, *self.rows, self.item))
            formula = score.start, substitute(score.update, names), set_expr(renamed(terms, names))
            other = (
                first.setdefault(formula, node)
                if score.results.intersect(terms).is_subset(score.points)
                else node
            )
            if other is not node and score.results.is_subset(self.scores[other].results):
                same[node] = other
        for name, fold in self.members.items() if same else ():
            item, update = replace_nodes(fold.item, same), replace_nodes(fold.update, same)
            self.members[name] = replace(fold, item=item, update=update)
        starts = folded_in(*(score.start for score in self.scores.values()))
        self.scores = {
            node: score for node, score in self.scores.items() if node not in same or node in starts
        }


def find_cascade(place: Place, seed: Statement, item: str, lane: str | None) -> Cascade:
    """The items of a slice such as `K[i - w : i]` are numbered as in `K`, so that the lanes share them."""
    cascade = Cascade(place, seed, item, lane)
    operands = loads(*(score.item for score in cascade.scores.values()))
    for index in (index for operand in operands for index in operand.indices):
        offset = simplify(index - Var(cascade.item))
        if cascade.lane in index.variables and cascade.item in index.variables - offset.variables:
            is_of_row = offset.variables <= {*cascade.outer, *cascade.rows, *place.nest.program.sizes}
            if is_of_row and size_set(op("ge", offset, ZERO)) is not None:
                return Cascade(place, seed, item, lane, offset)
    return cascade


def varying_faults(*exprs: Expr) -> list[Expr]:
    """The parts that may stop the kernel, but for those that only sizes and scalars go into."""

    def may_stop(node: Expr) -> bool:
        is_tested = isinstance(node, Checked | Guarded | Raising) and not isinstance(node, Proven)
        return is_tested or precondition(node) != TRUE

    def varies(node: Expr) -> bool:
        return bool(folded_in(node)) or isinstance(node, Checked) or any(read.indices for read in loads(node))

    return [node for node in walk(*exprs) if may_stop(node) and varies(node)]


def _substituted(element: Load, values: Values) -> Load:
    indices = (substitute(index, values) for index in element.indices)
    return element.with_children(tuple(i if isinstance(i, Checked) else simplify(i) for i in indices))


def _with_plain_subscripts(node: Expr) -> Expr:
    return _substituted(node, {}) if isinstance(node, Load) else node
