"""The value that primitives transform."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from polyopt.model import tree
from polyopt.model.analysis.reductions import is_float_product
from polyopt.model.program import Program
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node
from polyopt.schedule.loops.partial_schedules import Memory
from polyopt.target import Target


@dataclass(frozen=True, eq=False)
class Nest:
    """A working program and the tree that it now runs in. Make the next one with `dataclasses.replace`.

    `program.order`, run serially, is the reference: `order` is legal if it gives the same result.
    """

    program: Program
    order: Node
    strict_fp: bool = False
    target: Target = field(default_factory=Target)
    # The source statement that each part of a partitioned statement comes from.
    origins: Mapping[str, str] = field(default_factory=dict)
    # The statements that only fill or empty a buffer. Their loops borrow the names of the loops they serve.
    copies: frozenset[str] = frozenset()
    # The statements that run only on unusual data, such as products that overflow.
    rare: frozenset[str] = frozenset()
    inner: Mapping[str, Nest] = field(default_factory=dict)  # for each affine part of its statements' bodies
    source: Program | None = None  # as its front end or its body has it, with any headers in its tree
    memory: Memory = field(default_factory=Memory, repr=False)

    @cached_property
    def paths(self) -> Mapping[str, tuple[Loop, ...]]:
        """The loops round each statement, with the statements in the order printed."""
        return tree.paths(self.order)

    @cached_property
    def rank(self) -> Mapping[str, int]:
        """Each statement's place in the order printed."""
        return {name: n for n, name in enumerate(self.order.statements)}

    @cached_property
    def loops(self) -> Collection[Loop]:
        """All the loops, in the order printed."""
        return dict.fromkeys(tree.all_loops(self.order))

    @property
    def reference_rank(self) -> Mapping[str, int]:
        return self.program.rank

    @property
    def context_text(self) -> str:
        """What is known of the sizes, as a key to answers that rest on it."""
        context = self.program.context
        return self.memory.recall("context text", (context,), lambda: str(context))

    def may_regroup(self, statement: Statement) -> bool:
        """Whether the statement is a reduction whose items may be combined in another grouping."""
        return statement.reduction is not None and (statement.reduction.exact or not self.strict_fp)

    def may_reorder(self, statement: Statement) -> bool:
        """Whether its items may also change places. A loop that carries a float product runs serially."""
        return self.may_regroup(statement) and not is_float_product(statement.reduction)

    def parts(self, names: Collection[str]) -> list[str]:
        """The statements, or their parts if they have been partitioned, in the order printed."""
        wanted = set(names)

        def is_part(name: str) -> bool:  # an alias alone is not enough: `C_init` answers to `C` too
            wholes = wanted.intersection(self.program.by_name[name].aliases)
            return any(self.origins.get(name) == self.origins.get(whole, whole) for whole in wholes)

        if wanted <= self.paths.keys():
            return sorted(wanted, key=self.rank.__getitem__)
        return [name for name in self.paths if name in wanted or is_part(name)]

    def outer_loops(self, loop: Loop) -> tuple[Loop, ...]:
        """The loops round a loop, outermost first."""
        path = self.paths[loop.statements[0]]
        return path[: path.index(loop)]

    def with_node(self, old: Node, new: Node) -> Nest:
        """The nest with a part of its tree replaced by another order of the same statements."""
        return replace(self, order=tree.replace_node(self.order, old, new))

    def with_program(self, program: Program) -> Nest:
        """The nest of a rewritten program, whose own order becomes both the reference and the tree."""
        return replace(self, program=program, order=program.order)
