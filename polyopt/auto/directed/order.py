"""The order of a program before it is tiled: fusion, and the hyperplanes that isl's scheduler finds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Edge, components, dependences
from polyopt.auto.analysis.strides import iterators, position, references
from polyopt.auto.directions import Directions, Fusion
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import can_be_spelled, reordered
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.analysis.extents import trip_counts
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import Expr, Select, Var, const
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import IN, OUT, isl_name, value_expr
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement, union_map
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.legality.check import related_pairs

OPERATIONS, SECONDS = 3_000_000, 3.0  # for isl's scheduler
LARGEST_SHIFT = 32
LONGEST_BODY = 8  # statements of one loop that are worth placing one by one
LEAST_SIZE = 48  # a constant this large is taken for a size


def ordered_pairs(plan: Plan, names: Sequence[str], outer: Sequence[Loop]) -> dict[Edge, isl.Map]:
    """The dependences in one iteration of `outer`. Those of sums count, so that bands keep their order."""
    found = {}
    for a, b in related_pairs([plan.statement(name) for name in names]):
        parts = [dependences(plan, a, b, outer, reducing) for reducing in (False, True)]
        if known := [part for part in parts if part is not None]:
            found[a.name, b.name] = reduce(isl.Map.union, known)
    return found


def choose_order(plan: Plan, directions: Directions) -> None:
    if directions.splits_index_sets:
        _cut_periodic_axes(plan)
    nests = _nests(plan)
    names = [name for nest in nests for name in nest.statements]
    if not nests or directions.keeps_order:
        return
    if directions.outer_rows and not directions.groups and _begin_with(plan, nests, directions.outer_rows):
        return
    groups = _groups(plan, names, directions.groups)
    cycles = [cycle for nest in nests for cycle in cycles_of(plan, nest)]
    for parts in [groups] * bool(groups) + [[names]]:
        runs = ([kept for cycle in cycles if (kept := [s for s in cycle if s in part])] for part in parts)
        new = tree.sequence(node for run in runs for node in _fused(plan, run, directions))
        if reordered(plan, _first_loop(plan), new):
            break
        if parts is groups:
            plan.warn("the groups of .fst would break a dependence, so they are not followed")
    if directions.fusion is Fusion.NONE:
        _distribute(plan, tree.top_loops(plan.nest.order))
    elif directions.fusion in (Fusion.HYBRID, Fusion.MAXIMAL):
        for loop in tree.top_loops(plan.nest.order):
            _fuse_inside(plan, loop)


def _cut_periodic_axes(plan: Plan) -> None:
    """With one half reversed, the two ends of the axis are neighbours."""
    cuts: dict[Loop, Expr] = {}
    for statement in plan.nest.program.statements:
        moved = {iterator: loop for loop, iterator in iterators(plan, statement.name).items()}
        for element in references(statement):
            for index in element.indices:
                own = index.variables.intersection(statement.iterators[1:])
                if isinstance(index, Select) and len(own) == 1 and min(own) in moved:
                    length = trip_counts(statement)[statement.iterators.index(min(own))]
                    cuts[moved[min(own)]] = simplify((length + 1) // 2)
    for handle, middle in cuts.items():
        for loop in plan.copies(handle):
            plan.partition(loop, expression_text(middle))


def cycles_of(plan: Plan, nest: Node) -> list[list[str]]:
    if not isinstance(nest, Loop):
        return [list(nest.statements)]
    return components(plan, nest, _bodies(plan, nest.statements, only_for_scalars=True))


def _fused(plan: Plan, cycles: list[list[str]], directions: Directions) -> Iterator[Node]:
    """Each cycle joins those before it if they can share a loop. Only maximal fusion joins unequal depths."""

    def depth(names: list[str]) -> int:
        return max(len(plan.statement(name).iterators) for name in names)

    def alone(names: list[str]) -> Node:
        if not (node := _scheduled(plan, names, directions)):
            plan.warn(f"no new order was found for {', '.join(names)}, so the source's loops are the bands")
        return node or tree.restrict(plan.nest.order, names)

    names, joined = cycles[0], None
    for cycle in cycles[1:]:
        may_join = directions.fusion is Fusion.MAXIMAL or depth(names) == depth(cycle)
        both = sorted([*names, *cycle], key=plan.nest.rank.__getitem__)
        node = (
            may_join
            and directions.fusion is not Fusion.NONE
            and depth(cycle)
            and _scheduled(plan, both, directions)
        )
        if isinstance(node, Loop) and not _is_shifted_by_sizes(plan, node):
            names, joined = both, node
        else:
            yield joined or alone(names)
            names, joined = cycle, None
    yield joined or alone(names)


def _is_shifted_by_sizes(plan: Plan, loop: Loop) -> bool:
    """Then its statements share the loop in name, but run one after the other."""
    values = (position(plan, each, s) for each in (loop, *loop.inner_loops) for s in plan.statements(each))
    return any(not value.variables.isdisjoint(plan.nest.program.sizes) for value in values)


def _first_loop(plan: Plan) -> Loop:
    return tree.top_loops(plan.nest.order)[0]


def _nests(plan: Plan) -> list[Node]:
    """Without what only takes the scalars in at the start, or hands them back at the end."""
    items, arrays = tree.items(plan.nest.order), plan.nest.program.arrays
    places = [
        n
        for n, item in enumerate(items)
        if isinstance(item, Loop)
        and any(arrays[access.array].shape for each in plan.statements(item) for access in each.accesses)
    ]
    return list(items[places[0] : places[-1] + 1]) if places else []


def _groups(plan: Plan, names: list[str], given: Sequence[Sequence[str]]) -> list[list[str]]:
    listed = [name for group in given for name in group]
    if given and not (set(names) <= set(listed) <= plan.nest.paths.keys()):
        plan.warn(f".fst is not followed, since it must place each of {', '.join(names)}, and no other")
        return []
    return [kept for group in given if (kept := [name for name in names if name in group])]


def _begin_with(plan: Plan, nests: list[Node], rows: Mapping[str, Sequence[Sequence[int]]]) -> bool:
    """The source's order settles what the rows leave open."""
    statements = [each for nest in nests for each in plan.statements(nest)]
    if not all(each.name in rows and len(rows[each.name][0]) > len(each.iterators) for each in statements):
        plan.warn(".precut is not followed, since it does not match the statements of the region")
        return False
    new = tree.sequence(nests)
    for depth in reversed(range(len(rows[statements[0].name]))):
        values = {}
        for each in statements:
            row = rows[each.name][depth]
            terms = (Var(iterator) * factor for iterator, factor in zip(each.iterators, row, strict=False))
            values[each.name] = each.scope.value(sum(terms, const(row[-1])))
        new = Loop(fresh_name(f"c{depth}", plan.nest.program.names), values, new)
    if not (made := reordered(plan, _first_loop(plan), _without_settled_loops(plan, new, {}))):
        plan.warn("the rows of .precut would break a dependence, so they are not followed")
    return bool(made)


def _without_settled_loops(plan: Plan, node: Node, outer: Mapping[str, isl.Map]) -> Node:
    """A loop is settled if those round it leave each of its statements one iteration."""
    if isinstance(node, Leaf):
        return node
    if not isinstance(node, Loop):
        return tree.sequence(_without_settled_loops(plan, child, outer) for child in node.children)
    times = {name: isl.Map.from_pw_aff(node.positions[name]) for name in node.statements}
    if outer and all(outer[name].is_injective() for name in times) and len(times) == 1:
        return _without_settled_loops(plan, node.body, outer)
    inside = {name: outer[name].flat_range_product(time) if outer else time for name, time in times.items()}
    return node.around(_without_settled_loops(plan, node.body, inside))


def _distribute(plan: Plan, loops: Sequence[Loop]) -> None:
    for handle in loops:
        loop = plan.loop(handle)
        if len(cycles := cycles_of(plan, loop)) > 1:
            plan.distribute(loop, cycles)
        _distribute(plan, plan.inside(loop))


def _fuse_inside(plan: Plan, handle: Loop) -> None:
    for first, second in pairwise(plan.inside(handle)):
        plan.fuse(plan.loop(first), plan.loop(second))
    for inner in plan.inside(handle):
        _fuse_inside(plan, inner)


def _bodies(plan: Plan, names: Sequence[str], only_for_scalars: bool = False) -> list[list[str]]:
    """Runs of statements that move as one. A scalar that passes between two would otherwise be an array."""
    arrays, paths = plan.nest.program.arrays, plan.nest.paths

    def scalars(part: Sequence[str]) -> set[str]:
        accesses = (access for name in part for access in plan.statement(name).accesses)
        return {
            each.array for each in accesses if arrays[each.array].expanded and not arrays[each.array].shape
        }

    runs: list[list[str]] = []
    for before, name in pairwise(["", *names]):
        is_beside = before and paths[name] and paths[before] == paths[name]
        if is_beside and plan.statement(before).iterators == plan.statement(name).iterators:
            runs[-1].append(name)
        else:
            runs.append([name])
    found: list[list[str]] = []
    for run in runs:
        is_long = len(run) > LONGEST_BODY and not only_for_scalars
        cuts = [
            n for n in range(1, len(run)) if not is_long and scalars(run[:n]).isdisjoint(scalars(run[n:]))
        ]
        found += (run[start:stop] for start, stop in pairwise([0, *cuts, len(run)]))
    return found


def _scheduled(plan: Plan, names: list[str], directions: Directions) -> Node | None:
    bodies = {body[0]: body for body in _bodies(plan, names)}
    leader = {name: isl_name(first) for first, body in bodies.items() for name in body}

    def among_leaders(pairs: Mapping[Edge, isl.Map]) -> isl.UnionMap:
        renamed = (
            (a, b, each.set_tuple_name(IN, leader[a]).set_tuple_name(OUT, leader[b]))
            for (a, b), each in pairs.items()
        )
        apart = (
            each.subtract(isl.Map.identity(each.get_space())) if leader[a] == leader[b] else each
            for a, b, each in renamed
        )
        return union_map(apart).coalesce()

    fusion, context = directions.fusion, isl.DEFAULT_CONTEXT
    context.set_schedule_serialize_sccs(int(fusion is Fusion.NONE))
    context.set_schedule_whole_component(int(fusion is Fusion.MAXIMAL))
    context.set_schedule_maximize_band_depth(int(fusion is not Fusion.MAXIMAL))
    context.set_schedule_maximize_coincidence(int(fusion in (Fusion.TYPED, Fusion.HYBRID)))
    context.set_schedule_treat_coalescing(0)
    context.set_schedule_max_coefficient(directions.largest_coefficient)
    context.set_schedule_max_constant_term(LARGEST_SHIFT)
    try:
        with budget(OPERATIONS, SECONDS):
            pairs = among_leaders(ordered_pairs(plan, names, ()))
            near = (
                pairs.union(among_leaders(_shared_reads(plan, names))) if directions.counts_reads else pairs
            )
            if fusion is Fusion.MAXIMAL:
                near = near.union(among_leaders(_side_by_side([plan.statement(name) for name in bodies])))
            sets = (plan.statement(name).domain.set_tuple_name(leader[name]) for name in names)
            domain = reduce(isl.UnionSet.union, map(isl.UnionSet.from_set, sets)).coalesce()
            sizes = _Sizes()
            problem = isl.ScheduleConstraints.on_domain(isl.UnionSet(sizes.named(str(domain))))
            problem = problem.set_validity(valid := isl.UnionMap(sizes.named(str(pairs))))
            problem = problem.set_proximity(isl.UnionMap(sizes.named(str(near))))
            problem = problem if fusion is Fusion.MAXIMAL else problem.set_coincidence(valid)
            root = problem.set_context(sizes.context()).compute_schedule().get_root()
            return _tree(
                plan, root.child(0), bodies, frozenset((*plan.nest.program.arrays, *plan.nest.program.sizes))
            )
    except (OverBudget, isl.Error, _Unspellable):
        plan.check_time()
        return None
    finally:
        context.set_schedule_serialize_sccs(0)
        context.set_schedule_maximize_coincidence(0)


def _shared_reads(plan: Plan, names: Sequence[str]) -> dict[Edge, isl.Map]:
    """Between two statements, for the elements that each of them reads once."""
    found: dict[Edge, isl.Map] = {}
    for n, a in enumerate(names):
        for b in names[n + 1 :]:
            for one in plan.statement(a).accesses:
                for other in plan.statement(b).accesses:
                    if (
                        one.array == other.array
                        and one.relation.is_injective()
                        and other.relation.is_injective()
                    ):
                        pairs = one.relation.apply_range(other.relation.reverse())
                        found[a, b] = found[a, b].union(pairs) if (a, b) in found else pairs
    return found


def _side_by_side(statements: Sequence[Statement]) -> dict[Edge, isl.Map]:
    """isl fuses only statements that something draws together."""
    found = {}
    for a, b in pairwise(statements):
        pairs = isl.Map.from_domain_and_range(a.domain, b.domain)
        for n in range(min(len(a.iterators), len(b.iterators))):
            pairs = pairs.equate(IN, n, OUT, n)
        found[a.name, b.name] = pairs
    return found


class _Sizes:
    """Puts names for large constants, over which isl's scheduler may never finish."""

    def __init__(self) -> None:
        self._values: list[int] = []

    def named(self, text: str) -> str:
        parameters, _, body = text.partition("{")
        body = re.sub(r"(?<![\w/])(?<!mod )\d+(?![\w*])", self._name, body)
        names = re.findall(r"[\w']+", parameters)
        return f"[{', '.join([*names, *self._names()])}] -> {{{body}"

    def _names(self) -> list[str]:
        return [f"po_size_{n}" for n in range(len(self._values))]

    def _name(self, found: re.Match[str]) -> str:
        value = int(found[0])
        if value < LEAST_SIZE:
            return found[0]
        if all(abs(value - known) > LEAST_SIZE // 4 for known in self._values):
            self._values.append(value)
        number = min(range(len(self._values)), key=lambda n: abs(value - self._values[n]))
        return f"({self._names()[number]} + {value - self._values[number]})"

    def context(self) -> isl.Set:
        bounds = " and ".join(f"{name} >= {LEAST_SIZE}" for name in self._names())
        return isl.Set(f"[{', '.join(self._names())}] -> {{ : {bounds} }}")


class _Unspellable(Exception):
    pass


def _tree(plan: Plan, node: isl.ScheduleNode, bodies: Mapping[str, list[str]], taken: frozenset[str]) -> Node:
    kind, reaching = node.get_type(), node.get_universe_domain().get_set_list()
    present = {reaching.get_at(n).get_tuple_name() for n in range(reaching.n_set())}
    leaders = [plan.statement(name) for name in bodies if isl_name(name) in present]
    if kind == isl.schedule_node_type.leaf:
        return tree.sequence(Leaf(name) for each in leaders for name in bodies[each.name])
    if kind != isl.schedule_node_type.band:
        children = [_tree(plan, node.child(n), bodies, taken) for n in range(node.n_children())]
        if kind == isl.schedule_node_type.set:
            children.sort(key=lambda child: plan.nest.rank[child.statements[0]])
        return tree.sequence(children)
    members = []
    for values in _rows(node, leaders):
        heavy = max(leaders, key=lambda each: len(each.iterators))
        moving = [i for i in heavy.iterators if Var(i) in linear(values[heavy.name]).terms and i not in taken]
        name = fresh_name(moving[-1] if moving else "c", taken)
        taken |= {name}
        statements = (
            (plan.statement(own), value) for first, value in values.items() for own in bodies[first]
        )
        members.append((name, {each.name: each.scope.value(value) for each, value in statements}))
    inside = _tree(plan, node.child(0), bodies, taken)
    for name, positions in reversed(members):
        inside = Loop(name, positions, inside)
    return inside


def _rows(band: isl.ScheduleNode, leaders: Sequence[Statement]) -> Iterator[dict[str, Expr]]:
    for n in range(band.band_n_member()):
        functions = band.band_get_partial_schedule().get_union_pw_aff(n).get_pw_aff_list()
        listed = (functions.get_at(k) for k in range(functions.n_pw_aff()))
        affine = {each.get_tuple_id(IN).get_name(): each.get_pieces()[0][1] for each in listed}
        values = {
            each.name: value_expr(
                isl.PwAff.from_aff(affine[isl_name(each.name)]).drop_unused_params(),
                [Var(iterator) for iterator in each.iterators],
            )
            for each in leaders
        }
        if any(
            not can_be_spelled(v) or any(x.startswith("po_size_") for x in v.variables)
            for v in values.values()
        ):
            raise _Unspellable
        yield values
