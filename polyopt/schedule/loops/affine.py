"""The most general reordering: a map from instances to times, in isl's notation."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import groupby

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.polyhedra.affine import IN, OUT, isl_name, size_names, user_name, user_text
from polyopt.model.polyhedra.text_limits import TooLarge, parsed
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.model.tree_from_isl import tree_from_times
from polyopt.schedule.arguments import Misuse
from polyopt.schedule.handles import Loops
from polyopt.schedule.loops.nesting import first_legal, gathered
from polyopt.schedule.names import find_statements, listed
from polyopt.schedule.nest import Nest

_OPERATIONS_PER_STATEMENT = 1_000_000


def affine(nest: Nest, isl_map_text: str | isl.UnionMap | isl.Schedule) -> tuple[Nest, Loops]:
    """Run the statements that a map mentions in the lexicographic order of the times that it gives them.

    Constant coordinates order siblings, and the others are loops, named by the output tuple. Other
    statements keep their own order. `affine("{ S[i, j] -> [d, i] : d = i + j }")`:

        for i in range(m):            for d in range(m + n - 1):
            for j in range(n):    ->      for i in range(max(0, d - n + 1), min(m, d + 1)):
                S(i, j)                       S(i, d - i)
    """
    maps = statement_maps(nest, isl_map_text, "{ S0[i, j] -> [j, i] }")
    try:
        with budget(_OPERATIONS_PER_STATEMENT * len(maps)):
            new = tree_from_times(maps, {*nest.program.arrays, *nest.program.sizes})
    except OverBudget:
        raise ScheduleError("the map is too intricate to turn into loops") from None
    result = _grafted(nest, nest.order, _inheriting(nest, new))
    return result, tuple(dict.fromkeys(loop for name in new.statements for loop in result.paths[name]))


def statement_maps(nest: Nest, text: object, example: str) -> dict[Statement, isl.Map]:
    """The function on its instances that the text gives each statement, in the order printed."""
    maps = _by_statement(nest, parse_map(nest, text, example))
    try:
        with budget(_OPERATIONS_PER_STATEMENT * len(maps)):
            for statement, time in maps.items():
                _check_function(nest, statement, time)
    except OverBudget:
        raise ScheduleError("the map is too intricate to turn into loops") from None
    return maps


def _inheriting(nest: Nest, node: Node) -> Node:
    """A loop with the name and the order of an old one is that loop, and its handles follow it."""
    if not isinstance(node, Loop):
        return node if isinstance(node, Leaf) else tree.sequence(_inheriting(nest, c) for c in node.children)
    namesakes = {old for name in node.statements for old in nest.paths[name] if old.name == node.name}
    identity = node.identity.union(*(old.identity for old in namesakes if _agree(nest, old, node)))
    return replace(node, identity=identity, body=_inheriting(nest, node.body))


def parse_map(nest: Nest, text: object, example: str) -> isl.UnionMap:
    if not isinstance(text, str) or len(text) > limits.MAX_SOURCE_BYTES:
        raise ScheduleError(f"give a map as text, such as {example}, not {text!r:.80}")
    # Names that isl cannot read are escaped; its own words, such as floor and mod, must stay as they are.
    own = {*nest.program.sizes, *nest.paths}
    spelled = re.sub(r"\w+", lambda w: isl_name(w[0]) if w[0] in own or not w[0].isascii() else w[0], text)
    if spelled.lstrip().startswith("{"):
        spelled = f"[{', '.join(map(isl_name, nest.program.sizes))}] -> {spelled}"
    try:
        with budget(_OPERATIONS_PER_STATEMENT * len(nest.paths)):
            return parsed(isl.UnionMap, spelled)
    except TooLarge as error:
        raise ScheduleError(f"cannot read {text!r:.80} as an affine map: {error}") from None
    except (OverBudget, isl.Error, ValueError, TypeError) as error:
        kind = ScheduleError if isinstance(error, OverBudget) else Misuse
        raise kind(f"cannot read {text!r:.200} as an affine map, such as {example}") from None


def _by_statement(nest: Nest, union: isl.UnionMap) -> dict[Statement, isl.Map]:
    """Each statement's map, in the order printed."""
    found: dict[Statement, isl.Map] = {}
    maps = union.get_map_list()
    for time in (maps.get_at(n).drop_unused_params() for n in range(maps.n_map())):
        name = user_name(time.get_tuple_name(IN) or "")
        for size in sorted(set(size_names(time)).difference(nest.program.sizes)):
            raise ScheduleError(f"there is no size {size!r}", nest.program.sizes)
        for statement in find_statements(nest, name):
            if time.dim(IN) != len(statement.iterators):
                raise ScheduleError(
                    f"{statement.name} has the iterators [{', '.join(statement.iterators)}], "
                    f"but the map gives it {time.dim(IN)}"
                )
            if statement in found:
                raise ScheduleError(f"the map gives {statement.name} times of two different forms")
            if time.dim(OUT) > 2 * limits.MAX_LOOP_DEPTH + 1:
                raise ScheduleError(f"the map nests deeper than the limit of {limits.MAX_LOOP_DEPTH} loops")
            found[statement] = time.set_tuple_name(IN, isl_name(statement.name))
    if not found:
        raise ScheduleError(
            f"the map mentions no statement; the statements are {listed(nest.paths)}", nest.paths
        )
    return dict(sorted(found.items(), key=lambda item: nest.rank[item[0].name]))


def _check_function(nest: Nest, statement: Statement, time: isl.Map) -> None:
    missing = statement.domain.subtract(time.domain()).intersect_params(nest.program.context)
    if not missing.is_empty():
        shown = user_text(missing.gist_params(nest.program.context))
        raise ScheduleError(f"the map gives no time to some instances of {statement.name}: {shown}")
    if not time.intersect_domain(statement.domain).is_single_valued():
        raise ScheduleError(f"the map gives more than one time to some instances of {statement.name}")


def _grafted(nest: Nest, old: Node, new: Node) -> Nest:
    """Put the new tree in, below any loops that it begins with and already shares with other statements."""
    mentioned = set(new.statements)
    holders = [item for item in tree.items(old) if not mentioned.isdisjoint(item.statements)]
    match holders, new:
        case [Loop() as shared], Loop() if len(shared.statements) > len(mentioned) and _agree(
            nest, shared, new
        ):
            inside = (tree.restrict(shared.body, set(shared.statements) - mentioned), new.body)
            name = fresh_name(new.name, {loop.name for node in inside for loop, _ in tree.loops(node)})
            aliases = tuple(alias for alias in (shared.name, *shared.aliases) if alias != name)
            renamed = nest.with_node(shared, replace(shared, name=name, aliases=aliases))
            return _grafted(renamed, shared.body, new.body)
    pieces = [piece for item in tree.items(old) for piece in _separated(item, mentioned)]
    chosen = [piece for piece in pieces if piece.statements[0] in mentioned]
    return first_legal(nest, old, gathered(nest, pieces, chosen, new))


def _agree(nest: Nest, old: Loop, new: Loop) -> bool:
    times = ((name, old.time(name), new.time(name)) for name in new.statements if name in old.positions)
    return all(a.plain_is_equal(b) or nest.program.domains[s].is_subset(a.eq_set(b)) for s, a, b in times)


def _separated(node: Node, mentioned: set[str]) -> list[Node]:
    """The node distributed over its runs of statements that are mentioned, and that are not."""
    runs = (set(run) for _, run in groupby(node.statements, key=mentioned.__contains__))
    return [tree.restrict(node, run) for run in runs]
