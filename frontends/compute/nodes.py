"""What definitions are made of: the model's expressions, with nodes for axes, tensors and reductions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from polyopt.errors import Location
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, Expr, Var, all_of, op, walk
from polyopt.model.program import Requirement
from polyopt.model.statement import Reduction

serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Axis(Var):
    """A variable that runs over [start, stop). `name` is unique, and `label` is what the user calls it."""

    label: str
    start: Expr
    stop: Expr
    reduces: bool
    serial: int

    @staticmethod
    def new(label: str, start: Expr, stop: Expr, reduces: bool) -> Axis:
        serial = next(serials)
        return Axis(f"{label}#{serial}", label, start, stop, reduces, serial)

    @property
    def in_range(self) -> Expr:
        return all_of(op("ge", self, self.start), op("lt", self, self.stop))


@dataclass(frozen=True, eq=False)
class Definition:
    """One `compute`: a value for each of `names` at each point of `axes`, which are in subscript order."""

    names: tuple[str, ...]
    axes: tuple[Axis, ...]
    values: tuple[Expr, ...]
    location: Location | None
    requirements: tuple[Requirement, ...] = ()
    pinned: bool = False
    serial: int = field(default_factory=lambda: next(serials))


@dataclass(frozen=True, eq=False)
class Source:
    """What a subscript reads: an input, or value number `position` of a definition."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    location: Location | None
    definition: Definition | None = None
    position: int = 0
    by_value: bool = False


@dataclass(frozen=True, eq=False)
class Read(Expr):
    source: Source
    indices: tuple[Expr, ...]
    location: Location | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.source.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Read(self.source, children, self.location)

    def _key(self) -> tuple[object, ...]:
        return self.source, self.indices


@dataclass(frozen=True, eq=False)
class State(Expr):
    """One value that a fold carries from step to step. Unlike a `Slot`, inner stages may use it."""

    serial: int
    dtype: DType

    def _key(self) -> tuple[object, ...]:
        return self.serial, self.dtype


@dataclass(frozen=True)
class Stage:
    """`state = init`, then `if guard: state = step` at each point of `axes`. With no axes it is `init`."""

    kind: str
    axes: tuple[Axis, ...]
    state: tuple[Expr, ...]
    init: tuple[Expr, ...]
    step: tuple[Expr, ...]
    name: str | None = None
    reduction: Reduction | None = None
    suffixes: tuple[str, ...] = ("",)  # what each part of the state adds to the stage's name
    needs_items: bool = False  # whether it is an error for the axes to be empty
    guard: Expr = TRUE
    location: Location | None = field(default=None, compare=False)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.guard, *self.init, *self.step

    @cached_property
    def free_axes(self) -> frozenset[Axis]:
        """The axes that its results depend on."""
        return axes_in(*(axes_in(*self.expressions, *self.axes) - set(self.axes)))

    @cached_property
    def free_states(self) -> frozenset[Expr]:
        """The states of enclosing folds that its results depend on."""
        return states_in(*self.expressions) - set(self.state)

    @cached_property
    def needs(self) -> tuple[Stage, ...]:
        return stages_in(*self.expressions)

    @cached_property
    def height(self) -> int:
        return 1 + max((stage.height for stage in self.needs), default=0)


@dataclass(frozen=True, eq=False)
class Result(Expr):
    """Part number `position` of a stage's final state."""

    stage: Stage
    position: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.stage.init[self.position].dtype)

    def _key(self) -> tuple[object, ...]:
        return self.stage, self.position


def stages_in(*roots: Expr) -> tuple[Stage, ...]:
    return tuple(dict.fromkeys(node.stage for node in walk(*roots) if isinstance(node, Result)))


def axes_in(*roots: Expr) -> frozenset[Axis]:
    """The axes that expressions depend on, with those that the ranges of these depend on."""
    found: set[Axis] = set()
    for node in walk(*roots):
        if isinstance(node, Axis):
            found |= {node, *axes_in(node.start, node.stop)}
        elif isinstance(node, Result):
            found |= node.stage.free_axes
    return frozenset(found)


def states_in(*roots: Expr) -> frozenset[Expr]:
    own = frozenset(node for node in walk(*roots) if isinstance(node, State))
    return own.union(*(stage.free_states for stage in stages_in(*roots)))


def in_loop_order(axes: Iterable[Axis]) -> list[Axis]:
    """A range can only mention older axes, and the range of a compute's axis mentions none."""
    return sorted(axes, key=lambda axis: (axis.reduces, axis.serial))


def walk_deep(*roots: Expr) -> Iterator[Expr]:
    """As `walk`, but also through the ranges of axes and the bodies of stages."""
    seen: set[Expr] = set()
    pending = list(roots)
    while pending:
        nodes = [node for node in walk(*pending) if node not in seen]
        seen.update(nodes)
        yield from nodes
        pending = [bound for node in nodes if isinstance(node, Axis) for bound in (node.start, node.stop)]
        for node in nodes:
            if isinstance(node, Result):
                pending += (*node.stage.axes, *node.stage.expressions)
