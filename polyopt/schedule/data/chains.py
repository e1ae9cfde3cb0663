"""Chains of products: a sum, with the sums and names that only serve it, as one sum over one product.

P[i, k] += A[i, j] * B[j, k]
y[i] += P[i, k] * v[k]              ->      y[i] += A[i, j] * B[j, k] * v[k]

They are found from the expressions alone. `reassociate` proves the rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from polyopt.model import tree
from polyopt.model.expr import TRUE, Const, Expr, Load, Op, Var, const, loads, may_fault, op, substitute
from polyopt.model.program import Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.staging import Place, users_of

MOST_FACTORS = 8


@dataclass(frozen=True)
class Link:
    """A statement of a chain. `values` has its iterators in terms of the chain's indices."""

    statement: Statement
    values: Mapping[str, Expr]
    reader: Link | None = None
    start: Statement | None = None  # sets its sum to zero


@dataclass
class Chain:
    """`target ± sum of the product of the factors`, in each iteration of a place."""

    place: Place
    links: list[Link] = field(default_factory=list)  # the first has the target
    factors: list[Expr] = field(default_factory=list)
    loops: dict[str, Loop] = field(default_factory=dict)  # for each index, a loop that runs over it

    @property
    def last(self) -> Statement:
        return self.links[0].statement

    @property
    def statements(self) -> list[Statement]:
        return [each for link in self.links for each in (link.start, link.statement) if each]

    @property
    def kept(self) -> frozenset[str]:
        """The indices that are not summed."""
        return self.indices_of(self.last.targets[0])

    def indices_of(self, expr: Expr) -> frozenset[str]:
        return expr.variables.intersection(self.loops)

    def needed_outside(self, numbers: frozenset[int]) -> frozenset[str]:
        """The indices of some factors that the target or another factor has too. The rest can be summed."""
        inside, outside = (
            frozenset().union(
                *(self.indices_of(f) for n, f in enumerate(self.factors) if (n in numbers) is side)
            )
            for side in (True, False)
        )
        return inside & (outside | self.kept)

    @property
    def has_fixed_operands(self) -> bool:
        """Whether nothing writes to the factors' arrays from the chain's first nest to its last."""
        names, items = {each.name for each in self.statements}, tree.items(self.place.body)
        using = [n for n, item in enumerate(items) if not names.isdisjoint(item.statements)]
        between = (name for item in items[using[0] : using[-1] + 1] for name in item.statements)
        read = {load.array for load in loads(*self.factors)}
        return all(read.isdisjoint(self.place.nest.program.by_name[name].arrays_written) for name in between)


def item_of(statement: Statement) -> Expr | None:
    """The item of an unconditional `target += item` or `target -= item`."""
    if statement.reduction is None or statement.reduction.name != "sum" or statement.guard != TRUE:
        return None
    match statement.values:
        case (Op("add" | "sub", (state, item)),) if (state,) == statement.targets:
            return item
        case (Op("add", (item, state)),) if (state,) == statement.targets:
            return item
    return None


def find_chain(place: Place, statement: Statement) -> Chain | None:
    """The chain that ends in a sum inside the place."""
    item, chain = item_of(statement), Chain(place)
    if item is None or not _is_plain(chain, statement):
        return None
    own = zip(statement.iterators, place.nest.paths[statement.name], strict=True)
    chain.loops |= list(own)[len(place.loops) :]
    link = Link(statement, {name: Var(name) for name in statement.iterators})
    if chain.indices_of(statement.targets[0]) <= item.variables:
        _add(chain, link, item)
    else:  # many targets get the same sum, which need only be found once
        chain.links, chain.factors = [link], [item]
    used = frozenset().union(*map(chain.indices_of, chain.factors))
    is_whole = used | chain.kept == chain.loops.keys() and len(chain.factors) <= MOST_FACTORS
    return chain if is_whole and not chain.kept.issuperset(statement.iterators[len(place.loops) :]) else None


def _is_plain(chain: Chain, statement: Statement) -> bool:
    path = chain.place.nest.paths[statement.name]
    if path[: len(chain.place.loops)] != chain.place.loops or len(path) != len(statement.iterators):
        return False
    is_simple = len(statement.targets) == 1 and statement.guard == TRUE and not statement.pinned
    return is_simple and not may_fault(*statement.expressions)


def _add(chain: Chain, link: Link, item: Expr) -> None:
    chain.links.append(link)
    factors = _factors(item)
    for factor in factors:
        producer = None
        if isinstance(factor, Load) and len(chain.links) < MOST_FACTORS:
            uses = sum(load.array == factor.array for other in factors for load in loads(other))
            producer = _producer(chain, link, factor) if uses == 1 else None
        if producer:
            _add(chain, *producer)
        else:
            chain.factors.append(substitute(factor, link.values))


def _factors(item: Expr) -> list[Expr]:
    """A sign, or a divisor that is no array's element, is a factor too."""
    match item:
        case Op("mul", args):
            return [factor for arg in args for factor in _factors(arg)]
        case Op("neg", (value,)):
            return [const(-1, item.dtype), *_factors(value)]
        case Op("div", (value, divisor)) if not any(read.indices for read in loads(divisor)):
            return [*_factors(value), op("div", const(1, item.dtype), divisor)]
    return [item]


def _producer(chain: Chain, reader: Link, element: Load) -> tuple[Link, Expr] | None:
    """The sum from zero, the scalar or the scaled array behind an element that nothing else reads."""
    nest, depth = chain.place.nest, len(chain.place.loops)
    array = nest.program.arrays[element.array]
    if array.role is not Role.TEMPORARY:
        return None
    start: Statement | None = None
    writers = [user for user in users_of(nest.program.statements, array.name) if user is not reader.statement]
    if not all(array.name in writer.arrays_written and _is_plain(chain, writer) for writer in writers):
        return None
    match writers:
        case [start, writer] if isinstance(start.values[0], Const) and start.values[0].value == 0:
            item = (
                item_of(writer)
                if isinstance(writer.values[0], Op) and writer.values[0].name == "add"
                else None
            )
        case [writer] if array.name not in writer.arrays_read:
            # Any other array may hold what is costly to compute again.
            arrays = [factor for factor in _factors(writer.values[0]) if factor.variables]
            is_scaled = len(arrays) == 1 and isinstance(arrays[0], Load)
            item = writer.values[0] if is_scaled or not array.shape else None
        case _:
            return None
    if item is None or any(link.statement is writer for link in chain.links):
        return None
    values: dict[str, Expr] = dict(
        zip(writer.iterators[:depth], map(Var, chain.last.iterators), strict=False)
    )
    for written, read in zip(writer.targets[0].indices, element.indices, strict=True):
        read = substitute(read, reader.values)
        if isinstance(written, Var) and written.name in writer.iterators:
            values.setdefault(written.name, read)
        if not written.variables.isdisjoint(set(writer.iterators) - values.keys()):
            return None
        if substitute(written, values) != read or not isinstance(written, Var | Const):
            return None
    summed = {
        name: loop
        for name, loop in zip(writer.iterators, nest.paths[writer.name], strict=True)
        if name not in values
    }
    if summed and start is None:
        return None
    for name, loop in summed.items():
        index = fresh_name(
            name, {*chain.loops, *chain.last.iterators, *nest.program.arrays, *nest.program.sizes}
        )
        chain.loops[index], values[name] = loop, Var(index)
    return Link(writer, values, reader, start), item
