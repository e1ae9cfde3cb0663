"""Cuts a long block into functions, because LLVM takes more than linear time over one function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from polyopt.codegen.ir import Assign, Block, Register, expressions, nodes
from polyopt.model.expr import walk

MOST_LOOPS_IN_A_FUNCTION = 64
MOST_LOOPS_IN_A_PIECE = 24


class Outliner:
    def __init__(self, body: Block) -> None:
        self._body = body

    def pieces(self, block: Block) -> Iterator[tuple[Block, bool]]:
        """The block in order, and for each piece whether it should be a function."""
        counts = [node.loop_count for node in block]
        if sum(counts) <= MOST_LOOPS_IN_A_FUNCTION:
            yield block, False
            return
        start = loops = 0
        for end, (count, following) in enumerate(zip(counts, [*counts[1:], None], strict=True), 1):
            loops += count
            if following is None or loops + following > MOST_LOOPS_IN_A_PIECE:
                piece = block[start:end]
                is_worth_a_call = MOST_LOOPS_IN_A_PIECE // 3 <= loops <= MOST_LOOPS_IN_A_FUNCTION
                is_whole = not any(node.may_break for node in piece)
                yield piece, is_worth_a_call and is_whole and self._owns_its_registers(piece)
                start, loops = end, 0

    def _owns_its_registers(self, piece: Block) -> bool:
        """What a function writes to a register is not seen outside it."""
        inside = _mentions(piece)
        targets = (target for node in nodes(piece) if isinstance(node, Assign) for target in node.targets)
        return all(inside[target] == self._all[target] for target in targets if isinstance(target, Register))

    @cached_property
    def _all(self) -> Counter[Register]:
        return _mentions(self._body)


def _mentions(block: Block) -> Counter[Register]:
    return Counter(node for expr in expressions(block) for node in walk(expr) if isinstance(node, Register))
