"""Undoes the source's own tiles and skews, so that loops run over the coordinates that subscripts use.

Each loop is given a coordinate, from the inside out:

- A loop whose iterator is a subscript keeps it. But a window, `i` in `range(y - 1, y + 2)`, runs over the
  offset `i - y`, and a scatter to `B[i + k]` runs over `i + k`, so that it gathers.
- A loop that the others determine, as a loop over tiles is, has none and goes.
- Any other takes a subscript that it moves, such as `32 * block + i` or `i + gap`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, count, islice, permutations, product

from polyopt.auto.analysis.strides import position
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import can_be_spelled, iterator_map, reordered
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model import tree
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, Load, Var, loads
from polyopt.model.linear import Linear, linear, simplify, step_along
from polyopt.model.polyhedra.affine import SET, tuple_map
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node

MOST_ORDERS = 16
ROUNDS = 2  # a clipped slice first gets the array's coordinates, and is then seen to be a window

Coordinates = dict[Loop, Expr | None]  # of the loops that change


def restore_coordinates(plan: Plan) -> None:
    for _ in range(ROUNDS):
        if not [loop for loop in tree.top_loops(plan.nest.order) if _restore(plan, plan.loop(loop))]:
            return


def _restore(plan: Plan, top: Loop) -> bool:
    paths = [(s, plan.nest.paths[s.name]) for s in plan.statements(top)]
    if all(len(path) < 2 for _, path in paths) or any(s.declared_accesses is not None for s, _ in paths):
        return False
    if any(
        [position(plan, loop, s) for loop in path] != [Var(loop.name) for loop in path] for s, path in paths
    ):
        return False
    if any(s.iterators != tuple(loop.name for loop in path) for s, path in paths):
        return False
    coordinates: Coordinates = {}
    for loop, _ in reversed(list(tree.loops(top))):
        _choose(plan, loop, coordinates)
    _keep_boxes(plan, coordinates)
    bands = _bands(plan, top, coordinates)
    if not coordinates and not bands:
        return False
    orders = product(*(_orders(plan, band, coordinates) for band in bands))
    return any(
        plan.all_or_nothing(_rewrite, plan, top, coordinates, each) for each in islice(orders, MOST_ORDERS)
    )


def _elements(plan: Plan, loop: Loop, only_targets: bool = False) -> list[Load]:
    """Targets first, and without the subscripts that expansion added."""
    statements, arrays = plan.statements(loop), plan.nest.program.arrays
    found = [target for s in statements for target in s.targets]
    found += [] if only_targets else loads(*(expr for s in statements for expr in s.expressions))
    return [e.with_children(e.indices[arrays[e.array].expanded :]) for e in found]


def _forms(plan: Plan, loop: Loop) -> list[Expr]:
    """The sums of iterators that subscripts use, also inside clamps and remainders."""
    sizes = set(plan.nest.program.sizes)

    def inside(expr: Expr) -> Iterator[Expr]:
        if isinstance(expr, Load) or loop.name not in expr.variables:
            return
        terms = linear(expr).terms if expr.dtype is INDEX else {expr: 1}
        if any(isinstance(atom, Var) and atom.name not in sizes for atom in terms):
            yield linear(expr).expr() if not loads(expr) else _without_data(linear(expr))
            terms = {atom: c for atom, c in terms.items() if loads(atom)}
        yield from (form for atom in terms for child in atom.children for form in inside(child))

    # The temporary that takes the product of two slices counts from zero, wherever the slices start.
    sums = {s.targets[0].array for s in plan.statements(loop) if s.reduction}
    arrays = plan.nest.program.arrays
    elements = [e for e in _elements(plan, loop) if e.array not in sums or not arrays[e.array].expanded]
    found = (form for element in elements for index in element.indices for form in inside(index))
    return [form for form in dict.fromkeys(found) if loop.name in form.variables]


def _without_data(form: Linear) -> Expr:
    return Linear({atom: c for atom, c in form.terms.items() if not loads(atom)}, form.constant).expr()


def _choose(plan: Plan, loop: Loop, coordinates: Coordinates) -> None:
    forms, sizes = _forms(plan, loop), set(plan.nest.program.sizes)
    if any(form.variables - sizes == {loop.name} for form in forms):
        if form := _window_offset(plan, loop) or _scattered_to(plan, loop):
            coordinates[loop] = form
        return
    taken = [each for other, _ in tree.loops(loop.body) if (each := coordinates.get(other))]
    free = [form for form in forms if not any(_are_parallel(form, each, sizes) for each in taken)]
    if (forms or _is_tied(plan, loop)) and _is_determined(plan, loop, coordinates):
        if not free:
            coordinates[loop] = None
        return
    known = sizes | {other.name for other in (*plan.nest.outer_loops(loop), *perfect_chain(loop))}
    scope = plan.statement(loop.statements[0]).scope
    for form in free:
        is_unit = linear(form).terms.get(Var(loop.name)) in (1, -1)
        if is_unit and form.variables <= known and scope.value(form) is not None and can_be_spelled(form):
            coordinates[loop] = form
            return


def _are_parallel(one: Expr, other: Expr, sizes: set[str]) -> bool:
    return any(simplify(each).variables <= sizes for each in (one - other, one + other))


def _keep_boxes(plan: Plan, coordinates: Coordinates) -> None:
    """A loop with bounds of its own, as a filter's has, is plain already, unless it runs inside a tile."""
    kept: set[str] = set()
    for loop, form in list(coordinates.items()):
        if form is None or form in (_window_offset(plan, loop), _scattered_to(plan, loop)):
            continue
        tiles = {other.name for other in plan.nest.outer_loops(loop) if coordinates.get(other, form) is None}
        is_clipped = not all(isinstance(atom, Var) for atom in linear(form).terms)
        is_box = (
            not is_clipped and tiles.isdisjoint(form.variables) and _bounded_by(plan, loop, ()) == {1, -1}
        )
        if is_box or kept & form.variables & {inner.name for inner in perfect_chain(loop)}:
            kept.add(loop.name)
            del coordinates[loop]


@lru_cache(maxsize=256)
def _constraints(statement: Statement) -> list[dict[str, int]]:
    """The coefficients of the iterators in each inequality of the domain's hull."""
    hull = statement.domain.remove_divs().simple_hull().remove_redundancies()
    rows = (
        {name: c.get_coefficient_val(SET, n).to_python() for n, name in enumerate(statement.iterators)}
        for c in hull.get_constraints()
        if not c.is_equality()
    )
    return [{name: c for name, c in row.items() if c} for row in rows]


def _bounded_by(plan: Plan, loop: Loop, others: Sequence[str]) -> set[int]:
    """Whether the loop has a lower bound (1), and an upper bound (-1), in just these other iterators."""
    rows = (row for statement in plan.statements(loop) for row in _constraints(statement))
    return {1 if row[loop.name] > 0 else -1 for row in rows if row.keys() == {loop.name, *others}}


def _is_tied(plan: Plan, loop: Loop) -> bool:
    return any(_bounded_by(plan, loop, [inner.name]) == {1, -1} for inner, _ in tree.loops(loop.body))


def _is_determined(plan: Plan, loop: Loop, coordinates: Coordinates) -> bool:
    for statement in plan.statements(loop):
        others = (coordinates.get(o, Var(o.name)) for o in plan.nest.paths[statement.name] if o is not loop)
        values = [statement.scope.value(each) for each in others if each is not None]
        if not tuple_map(statement.domain, values).is_injective():
            return False
    return True


def _window_offset(plan: Plan, loop: Loop) -> Expr | None:
    """`i - y`, if the loop gathers from the same few places round each `y` of the result."""
    first, *others = map(_constraints, plan.statements(loop))
    name, rows = loop.name, [row for row in first if all(row in other for other in others)]
    for outer in plan.nest.outer_loops(loop):
        slopes = [(row[name], row[outer.name]) for row in rows if row.keys() == {name, outer.name}]
        steps = {-other for own, other in slopes if own == 1} & {other for own, other in slopes if own == -1}
        if not steps or any(name in target.variables for target in _elements(plan, loop, only_targets=True)):
            continue
        # The rows of a banded matrix are contiguous along the loop as it is.
        axes = ([i for i in e.indices if i.variables & {name, outer.name}] for e in _elements(plan, loop))
        is_placed = any(
            outer.name in target.variables for target in _elements(plan, outer, only_targets=True)
        )
        offset = simplify(Var(name) - Var(outer.name) * steps.pop())
        if is_placed and all(len(each) < 2 for each in axes) and not _is_shorter(plan, loop, offset):
            return offset
    return None


def _is_shorter(plan: Plan, loop: Loop, offset: Expr) -> bool:
    """Whether a convolution of two arrays is best summed over this loop's, and not over the offset's."""
    sizes, arrays = set(plan.nest.program.sizes), plan.nest.program.arrays
    axes = [
        pair for e in _elements(plan, loop) for pair in zip(e.indices, arrays[e.array].shape, strict=True)
    ]
    own, other = (
        [n for index, n in axes if _are_parallel(index, form, sizes)] for form in (Var(loop.name), offset)
    )
    if not own or not other:
        return False
    most = plan.extent(loop) or plan.typical_value(own[0])
    length = plan.typical_value(other[0])
    return length is None or (most is not None and most <= length)


def _scattered_to(plan: Plan, loop: Loop) -> Expr | None:
    """`i + k`, if the loop is the longer of two that add to the element there."""
    statement, *others = plan.statements(loop)
    if others or len(statement.targets) != 1 or not plan.nest.may_reorder(statement):
        return None
    path = plan.nest.paths[statement.name]
    for index in statement.targets[0].indices:
        pair = [other for other in path if other.name in index.variables]
        slides = loop in pair and [step_along(index, each.name) in (1, -1) for each in pair] == [True, True]
        if slides and can_be_spelled(index) and all(_bounded_by(plan, each, ()) == {1, -1} for each in pair):
            longer = max(pair, key=lambda each: plan.extent(each) or plan.typical(each) or math.inf)
            return index if longer is loop else None
    return None


def _bands(plan: Plan, top: Loop, coordinates: Coordinates) -> list[list[Loop]]:
    """The perfect nests whose order must be found anew: those of diagonals, and of intervals by columns."""
    bands: list[list[Loop]] = []
    for loop, _ in tree.loops(top):
        if coordinates.get(loop, loop) is None or any(loop in band for band in bands):
            continue
        nested = [other for other in perfect_chain(loop) if coordinates.get(other, other) is not None]
        form = coordinates.get(loop) or Var(loop.name)
        depth = max(n for n, other in enumerate(nested) if other.name in form.variables)
        if depth:
            bands.append(nested[: depth + 1])
        elif _spans_intervals(plan, nested[:2]) and _by_axis(plan, nested[:2], coordinates) != nested[:2]:
            bands.append(nested[:2])
    return bands


def _spans_intervals(plan: Plan, ends: list[Loop]) -> bool:
    """Whether a loop inside two others runs from the one to the other."""
    return len(ends) == 2 and any(
        sorted(map(tuple, (_bounded_by(plan, inner, [end.name]) for end in ends))) == [(-1,), (1,)]
        for inner in tree.top_loops(ends[1].body)
    )


def _by_axis(plan: Plan, band: list[Loop], coordinates: Coordinates) -> list[Loop]:
    """The loops in the order in which the first element that has all their coordinates uses them."""
    sizes = set(plan.nest.program.sizes)
    forms = {loop: coordinates.get(loop) or Var(loop.name) for loop in band}
    for element in _elements(plan, band[0]):
        found = [o for index in element.indices for o in band if _are_parallel(index, forms[o], sizes)]
        if set(found) == set(band):
            return list(dict.fromkeys(found))
    return band


def _orders(
    plan: Plan, band: list[Loop], coordinates: Coordinates
) -> Iterator[dict[Loop, tuple[Loop, bool]]]:
    """For each place in the band, the loop to put there, and whether it runs downwards."""
    for order in permutations(_by_axis(plan, band, coordinates)):
        for signs in product((False, True), repeat=len(band)):
            yield dict(zip(band, zip(order, reversed(signs), strict=True), strict=True))


def _rewrite(
    plan: Plan, top: Loop, coordinates: Coordinates, orders: Sequence[dict[Loop, tuple[Loop, bool]]]
) -> bool:
    places = {place: each for order in orders for place, each in order.items()}
    statements, program = plan.statements(top), plan.nest.program
    taken = {*program.arrays, *program.sizes, *(name for s in statements for name in s.iterators)}
    iterators: dict[str, dict[str, Expr]] = {}
    values: dict[Loop, Expr] = {}

    def rebuilt(node: Node, outer: dict[str, Expr]) -> Node:
        if isinstance(node, Leaf):
            iterators[node.statement] = outer
            return node
        if not isinstance(node, Loop):
            return tree.sequence(rebuilt(child, outer) for child in node.children)
        if (form := coordinates.get(node, Var(node.name))) is None:
            return rebuilt(node.body, outer)
        is_reversed = linear(form).terms[Var(node.name)] < 0
        loop, descending = places.get(node, (node, node.descending != is_reversed))
        form, name = coordinates.get(loop) or Var(loop.name), loop.name
        if loop in coordinates:
            names = chain("ijklpq", (f"i{n}" for n in count(6)))
            name = next(each for each in names if each not in taken and each not in outer)
        positions = {s: plan.statement(s).scope.value(form) for s in node.statements}
        new = Loop(name, positions, rebuilt(node.body, {**outer, name: form}), descending)
        values[new] = form
        return new

    if not reordered(plan, top, rebuilt(top, {}), values=values):
        return False
    maps = (iterator_map(statement, iterators[statement.name]) for statement in statements)
    plan.explain(f"{top.name}: the loops run over the coordinates that the subscripts use")
    return plan.reindex(f"{{ {'; '.join(maps)} }}")
