"""The loop IR: structured loops over the model's expressions, with all storage decided.

Plain IR is scalar: its loops only carry marks, and running it in order gives the program's result. The
passes of `lower` take it to what a back end can translate node by node. Machine IR has no VECTOR or UNROLLED
loops left; it has vector expressions and registers instead.

An expression is a vector if it contains `Lanes` or a vector `Register`; scalar operands are broadcast. A
`Load` with vector subscripts touches one element per lane. An `If` or a `Select` on a vector condition masks
what is inside it: a lane that is off writes nothing, not even to a register, and never faults.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

from polyopt.codegen.frame import Fault
from polyopt.codegen.ir_expressions import MACHINE_OPERATORS as MACHINE_OPERATORS
from polyopt.codegen.ir_expressions import Address as Address
from polyopt.codegen.ir_expressions import BitCast as BitCast
from polyopt.codegen.ir_expressions import Blend as Blend
from polyopt.codegen.ir_expressions import Bounded as Bounded
from polyopt.codegen.ir_expressions import Check as Check
from polyopt.codegen.ir_expressions import Compressed as Compressed
from polyopt.codegen.ir_expressions import Fallback as Fallback
from polyopt.codegen.ir_expressions import FirstLane as FirstLane
from polyopt.codegen.ir_expressions import Inline as Inline
from polyopt.codegen.ir_expressions import Lanes as Lanes
from polyopt.codegen.ir_expressions import LanesOn as LanesOn
from polyopt.codegen.ir_expressions import LaneVariable as LaneVariable
from polyopt.codegen.ir_expressions import Opaque as Opaque
from polyopt.codegen.ir_expressions import Pairs as Pairs
from polyopt.codegen.ir_expressions import Pick as Pick
from polyopt.codegen.ir_expressions import Realigned as Realigned
from polyopt.codegen.ir_expressions import Register as Register
from polyopt.codegen.ir_expressions import Shuffle as Shuffle
from polyopt.codegen.ir_expressions import Slide as Slide
from polyopt.codegen.ir_expressions import Table as Table
from polyopt.codegen.ir_expressions import Unlikely as Unlikely
from polyopt.codegen.ir_expressions import Window as Window
from polyopt.codegen.ir_expressions import is_bounded as is_bounded
from polyopt.codegen.ir_expressions import muladd as muladd
from polyopt.codegen.ir_expressions import parameters as parameters
from polyopt.errors import Location
from polyopt.model.budgets.work import check_time
from polyopt.model.expr import TRUE, Expr, Load, Select, Var, const, loads, negation, rewrite, walk
from polyopt.model.program import VARYING, Array, Program, Role
from polyopt.model.statement import Reduction
from polyopt.model.tree import LoopKind

THREADS = Var("$threads")  # how many threads this call may use
STREAMS = Var("$streams")  # while a loop holds it at 1, whole lines of outputs are stored past the caches
PLENTY = const(2**40)


class _Node:
    @cached_property
    def arrays(self) -> frozenset[str]:
        node = cast("Stmt", self)
        own = frozenset(load.array for load in loads(*own_expressions(node)))
        return own.union(*map(arrays_in, inner_blocks(node)))

    @cached_property
    def statements(self) -> frozenset[str]:
        node = cast("Stmt", self)
        own = frozenset({node.statement} if isinstance(node, Assign) else ())
        return own.union(*map(statements_in, inner_blocks(node)))

    @cached_property
    def loop_count(self) -> int:
        node = cast("Stmt", self)
        inside = sum(each.loop_count for block in inner_blocks(node) for each in block)
        return isinstance(node, For | While) + inside

    @cached_property
    def is_static(self) -> bool:
        """Whether it holds no `Let`, `While` or `Break`, so that its loops are known before it starts."""
        node = cast("Stmt", self)
        inside = (each.is_static for block in inner_blocks(node) for each in block)
        return not isinstance(node, Let | While | Break) and all(inside)

    @cached_property
    def may_break(self) -> bool:
        """Whether it holds a `Break` of a loop round it."""
        node = cast("Stmt", self)
        inside = () if isinstance(node, While) else inner_blocks(node)
        return isinstance(node, Break) or any(each.may_break for block in inside for each in block)


@dataclass(frozen=True)
class Assign(_Node):
    """Evaluates all values and subscripts, then writes each target, a `Load` or a `Register`."""

    targets: tuple[Expr, ...]
    values: tuple[Expr, ...]
    statement: str = ""  # the statement that it comes from, if any
    reduction: Reduction | None = None
    location: Location | None = None
    # For printing plain IR: each iterator of the statement, with its value here. Passes do not update it.
    instance: tuple[tuple[str, Expr], ...] = field(default=(), compare=False)
    unmasked: frozenset[Expr] = frozenset()  # registers whose lanes that are off may be written too
    is_first: bool = field(
        default=False, compare=False
    )  # even where it does not run, the old values are dead


class Hint(enum.Enum):
    """What a scalar condition is expected to do. It changes no result."""

    NONE = enum.auto()
    USUAL = enum.auto()  # it nearly always holds
    ERRATIC = enum.auto()  # it guards plain stores, which need no branch


@dataclass(frozen=True)
class If(_Node):
    condition: Expr
    then: Block
    otherwise: Block = ()
    # For printing plain IR: the nest of a body that `then` is, and `otherwise` a checked copy of.
    nest: str = field(default="", compare=False)
    hint: Hint = field(default=Hint.NONE, kw_only=True)


@dataclass(frozen=True)
class Partial:
    """Statements that accumulate into the same arrays across the iterations of a parallel or vector loop."""

    statements: tuple[str, ...]
    reduction: Reduction


@dataclass(frozen=True)
class For(_Node):
    """`for variable in range(start, stop, step)`, to the end.

    The bounds are scalar and read no memory: they depend on sizes and on the variables in scope.
    """

    variable: str
    start: Expr
    stop: Expr
    step: int
    body: Block
    kind: LoopKind = LoopKind.SERIAL
    width: int = 0  # lanes of a vector loop, or the most iterations of an unrolled one
    window: tuple[int, int] | None = None  # constants that the variable stays between, inclusive
    partials: tuple[Partial, ...] = ()
    independent: bool = False  # a vector loop whose iterations may run in any order, but for `partials`
    worth_threads: Expr = TRUE  # when it is false, a parallel loop runs on the calling thread
    prefetches: tuple[tuple[str, int], ...] = ()
    intrinsic: object = None
    level: int = 0  # its depth in the schedule tree, from 1
    grains: Expr = PLENTY  # a parallel loop's work, in units of the least that is worth a thread


@dataclass(frozen=True)
class While(_Node):
    """A serial loop that a `Break` may leave. Its bounds are as in a `For`; with no stop it has no end."""

    variable: str
    start: Expr
    stop: Expr | None
    step: int
    body: Block
    lanes: int = 1  # those of the masks round its `Break`s. It runs until every lane has left.
    statement: str = field(default="", compare=False)  # its header, for printing


@dataclass(frozen=True)
class Break(_Node):
    """Leaves the innermost `While`. No `For` lies between the two."""


@dataclass(frozen=True)
class Let(_Node):
    """Evaluates an int64 once, which may read memory, and names it for as long as `body` runs."""

    variable: str
    value: Expr
    body: Block
    statement: str = field(default="", compare=False)  # its header, for printing


@dataclass(frozen=True)
class Allocate(_Node):
    """A temporary that lives, uninitialised, for as long as `body` runs.

    It is dense and row-major. Its extents depend on `THREADS` and on what bounds may, and are never negative.
    Inside a parallel loop each thread has its own. A resizable array begins with no elements.
    """

    array: Array
    body: Block


@dataclass(frozen=True)
class Resize(_Node):
    """Gives a resizable array new extents, which are not negative. It may move.

    If it `keeps` its elements, they stay where they are in row-major order.
    """

    end: Load  # the extents, as subscripts
    keeps: bool
    statement: str = ""


@dataclass(frozen=True)
class Prefetch(_Node):
    """A hint that an element will be needed. It may lie outside its array."""

    element: Load


@dataclass(frozen=True)
class Call(_Node):
    """A call of a user's `void symbol(...)`, defined by `llvm` or `c` or else found in the process.

    Each operand is its first element, then that element's neighbour along each axis. The function gets a
    pointer to the first, and the distance in elements to each neighbour as an int64.
    """

    symbol: str
    operands: tuple[tuple[Load, ...], ...]
    llvm: str | None = None
    c: str | None = None
    is_instruction: bool = False  # one of the target's, which adds to a register


@dataclass(frozen=True)
class Stop(_Node):
    """Ends the kernel with a fault."""

    fault: Fault


Stmt = Assign | If | For | While | Break | Let | Allocate | Resize | Prefetch | Call | Stop
Block = tuple[Stmt, ...]


@dataclass(frozen=True)
class Function:
    """A program's signature with a body. Temporaries are those that the body allocates."""

    program: Program
    body: Block
    strict_fp: bool = False
    may_overlap: bool = False  # whether different arguments may share memory

    @cached_property
    def arrays(self) -> Mapping[str, Array]:
        allocated = {node.array.name: node.array for node in nodes(self.body) if isinstance(node, Allocate)}
        return {n: measured(a, self.program.sizes) for n, a in self.program.arrays.items()} | allocated


def extent(array: str, axis: int) -> Var:
    """What the last `Resize` made it. It is in scope wherever the array is."""
    return Var(f"${array}.extent{axis}")


def measured(array: Array, sizes: Collection[str]) -> Array:
    """The array as the IR has it, with a variable for each extent that may change."""
    if array.role is not Role.RESIZABLE:
        return array
    steady = (n and each != VARYING and each.variables.issubset(sizes) for n, each in enumerate(array.shape))
    shape = (array.shape[n] if is_steady else extent(array.name, n) for n, is_steady in enumerate(steady))
    return replace(array, shape=tuple(shape))


def is_allocated_late(array: Array, sizes: Collection[str]) -> bool:
    """Whether the array's size is not known when the kernel starts."""
    is_known = all(name in sizes or name == THREADS.name for each in array.shape for name in each.variables)
    return array.role is Role.RESIZABLE or not is_known


def is_parallel(node: Stmt) -> bool:
    return isinstance(node, For) and node.kind is LoopKind.PARALLEL


def is_masked(node: Stmt) -> bool:
    return node.condition.lanes > 1 if isinstance(node, If) else isinstance(node, While) and node.lanes > 1


def breaking_lanes(block: Block) -> int:
    """The lanes of the masks inside the block under which a `Break` leaves it."""
    breaking = [node for node in block if node.may_break]
    own = (node.condition.lanes for node in breaking if isinstance(node, If))
    return max([1, *own, *(breaking_lanes(inner) for node in breaking for inner in inner_blocks(node))])


def inner_blocks(node: Stmt) -> tuple[Block, ...]:
    if isinstance(node, If):
        return node.then, node.otherwise
    return (node.body,) if isinstance(node, For | While | Let | Allocate) else ()


def own_expressions(node: Stmt) -> tuple[Expr, ...]:
    """The expressions of a node, without those of the nodes inside it."""
    match node:
        case Assign():
            return *node.values, *node.targets
        case If():
            return (node.condition,)
        case For():
            estimates = (node.grains,) if node.kind is LoopKind.PARALLEL else ()
            return node.start, node.stop, node.worth_threads, *estimates
        case While():
            return (node.start,) if node.stop is None else (node.start, node.stop)
        case Let():
            return (node.value,)
        case Allocate():
            return () if node.array.role is Role.RESIZABLE else node.array.shape
        case Resize():
            return (node.end,)
        case Prefetch():
            return (node.element,)
        case Call():
            return tuple(element for operand in node.operands for element in operand)
        case Stop() | Break():
            return ()


def nodes(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every node, parents first."""
    for node in block:
        yield node
        for inner in inner_blocks(node):
            yield from nodes(inner)


def expressions(block: Iterable[Stmt]) -> list[Expr]:
    return [expr for node in nodes(block) for expr in own_expressions(node)]


def variables_bound(block: Iterable[Stmt]) -> list[str]:
    return [node.variable for node in nodes(block) if isinstance(node, For | While | Let)]


def uses_variable(block: Iterable[Stmt], name: str) -> bool:
    return any(name in expr.variables for expr in expressions(block))


def as_source_while(loop: While) -> tuple[Expr, Block] | None:
    """The condition and the body of `while condition:`, for a loop that has no use for its counter."""
    if loop.stop is not None or uses_variable(loop.body, loop.variable):
        return None
    match loop.body:
        case (If(leaves, (Break(),), ()), *rest):
            return negation(leaves), tuple(rest)
    return TRUE, loop.body


def statements_in(block: Iterable[Stmt]) -> set[str]:
    return set().union(*(node.statements for node in block))


def arrays_in(block: Iterable[Stmt]) -> frozenset[str]:
    """The arrays that are read or written."""
    return frozenset().union(*(node.arrays for node in block))


def always_evaluated(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct node once, but for those that are only in the sides of a `Select`."""
    seen: set[Expr] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack += (node.condition,) if type(node) is Select else node.children


def map_blocks(node: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """The node with `change` applied to each block directly inside it."""
    check_time()
    if isinstance(node, If):
        return If(node.condition, change(node.then), change(node.otherwise), node.nest, hint=node.hint)
    return replace(node, body=change(node.body)) if isinstance(node, For | While | Let | Allocate) else node


def rewrite_nodes(block: Block, rule: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replace each node by what `rule` makes of it, children first."""
    check_time()
    return tuple(new for node in block for new in rule(map_blocks(node, lambda b: rewrite_nodes(b, rule))))


def map_own_expressions(node: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    def element(load: Load) -> Load:
        changed = change(load)
        assert isinstance(changed, Load)
        return changed

    match node:
        case Assign():
            return replace(
                node, targets=tuple(map(change, node.targets)), values=tuple(map(change, node.values))
            )
        case If():
            return replace(node, condition=change(node.condition))
        case For():
            start, stop, worth, *estimates = map(change, own_expressions(node))
            grains = estimates[0] if estimates else PLENTY
            return replace(node, start=start, stop=stop, worth_threads=worth, grains=grains)
        case While():
            start, *stops = map(change, own_expressions(node))
            return replace(node, start=start, stop=stops[0] if stops else None)
        case Let():
            return replace(node, value=change(node.value))
        case Allocate():
            shape = tuple(map(change, node.array.shape))
            return (
                node if shape == node.array.shape else Allocate(replace(node.array, shape=shape), node.body)
            )
        case Stop() | Break():
            return node
        case Resize():
            return replace(node, end=element(node.end))
        case Prefetch():
            return Prefetch(element(node.element))
        case Call():
            return replace(node, operands=tuple(tuple(map(element, operand)) for operand in node.operands))


def map_expressions(block: Block, change: Callable[[Expr], Expr]) -> Block:
    return rewrite_nodes(block, lambda node: (map_own_expressions(node, change),))


def rewrite_uses(block: Block, array: str, rule: Callable[[Expr], Expr]) -> Block:
    """Apply `rule` to every expression of the nodes that use an array. The others cost next to nothing."""

    def visit(node: Stmt) -> Stmt:
        inside = map_blocks(node, lambda inner: rewrite_uses(inner, array, rule))
        return map_own_expressions(inside, lambda expr: rewrite(expr, rule))

    return tuple(visit(node) if array in node.arrays else node for node in block)


def rewrite_everywhere(block: Block, rule: Callable[[Expr], Expr]) -> Block:
    """Apply `rule` to every expression, children first, in the bodies of `Inline`s too."""

    def inside(node: Expr) -> Expr:
        return replace(node, body=rewrite(node.body, inside)) if isinstance(node, Inline) else rule(node)

    if all(inside(node) == node for node in walk(*expressions(block))):
        return block
    return map_expressions(block, lambda expr: rewrite(expr, inside))


def with_shared_values_named(body: Expr, safe: Collection[Expr]) -> tuple[list[tuple[Register, Expr]], Expr]:
    """Assignments, in order, of the `safe` values that an `Inline`'s body uses twice, and what is left."""
    uses = Counter(child for node in walk(body) for child in node.children)
    steps: list[tuple[Register, Expr]] = []
    done: dict[Expr, Expr] = {}

    def named(node: Expr) -> Expr:
        if node.children and node not in done:
            done[node] = node.with_children(tuple(map(named, node.children)))
            if uses[node] > 1 and node in safe:
                steps.append((Register(f"t{len(steps)}", node.dtype, node.lanes), done[node]))
                done[node] = steps[-1][0]
        return done.get(node, node)

    return steps, named(body)
