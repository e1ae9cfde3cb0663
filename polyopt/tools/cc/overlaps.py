"""The tests that no memory which a region writes overlaps any other that it uses."""

from __future__ import annotations

from collections.abc import Collection
from itertools import combinations, product

from polyopt.codegen.c.expressions import UNARY, ExpressionPrinter
from polyopt.codegen.c.layout import only_if
from polyopt.frontends.c import derived, values
from polyopt.frontends.c.derived import View, shown
from polyopt.frontends.c.lowering import Lowered
from polyopt.frontends.c.symbols import CType
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Expr, op
from polyopt.model.linear import simplify
from polyopt.tools.cc.blocks import Block, Unguardable, blocks_of
from polyopt.tools.cc.reaches import Reaches
from polyopt.tools.cc.restricted import has_members_set, may_be_based_on
from polyopt.tools.cc.row_tables import ADDRESS, RowTests, Span


class Overlaps:
    def __init__(
        self, lowered: Lowered, written: Collection[str], reaches: Reaches, printer: ExpressionPrinter
    ) -> None:
        self._lowered, self._links, self._printer = lowered, lowered.links, printer
        self._reaches = reaches
        self._blocks = blocks_of(lowered, written)
        self._spans: dict[Block, Span | None] = {}
        self._lengths: dict[Block, str] = {}  # the declaration of each span's length
        self._rows = RowTests(lowered.program, self._reaches, printer)

    def around(self, statements: list[str]) -> tuple[list[str], list[str], list[str]]:
        """Declarations, tests, and the statements behind the further tests that rows of pointers need."""
        tests, with_rows, compared = [], list[tuple[Block, Block]](), dict[Block, None]()
        for one, other in combinations(self._blocks, 2):
            is_kin = bool(one.owner) and one.owner == other.owner
            if is_kin or not (one.written or other.written) or (one.is_declared and other.is_declared):
                continue
            if not (self._is_known(one) and self._is_known(other)):
                tests += self._without_reach(*sorted((one, other), key=self._is_known))
            elif (one.depth or other.depth) and (_is_safe_table(one, other) or _is_safe_table(other, one)):
                continue
            elif one.depth or other.depth:
                with_rows.append((one, other))
                compared |= dict.fromkeys((one, other))
            else:
                tests.append(f"po_apart({self._span(one)}, {self._span(other)})")
                compared |= dict.fromkeys((one, other))
        for block in self._blocks:
            is_pointed_to = block.is_array and not block.depth and block.variable.type.is_pointer
            if is_pointed_to and not self._reaches.is_certain(
                block.arrays
            ):  # vectors may load ahead of a test
                tests.append(f"({ADDRESS}){block.text([])} != 0")
            if block.depth and block.written:
                if not self._is_known(block):
                    raise Unguardable(
                        f"data decides which elements of the rows of {shown(block.variable)} are used"
                    )
                compared[block] = None
        tables = [each for each in compared if each.depth]
        if tables:
            spans = {
                each: span
                for pair in with_rows
                for each in pair
                if not each.depth and (span := self._span(each))
            }
            statements = only_if(
                self._rows.exist(tables), self._rows.around(tables, spans, with_rows, statements)
            )
        return [self._lengths[each] for each in compared if each in self._lengths], tests, statements

    def _is_known(self, block: Block) -> bool:
        return self._rows.can_list(block) if block.depth else self._span(block) is not None

    def _span(self, block: Block) -> Span | None:
        if block not in self._spans:
            text = block.text([])
            whole = Span(text, f"sizeof *{text}") if block.is_single else Span(f"&{text}", f"sizeof {text}")
            self._spans[block] = self._elements(block) if block.is_array else whole
        return self._spans[block]

    def _elements(self, block: Block) -> Span | None:
        array = self._lowered.program.arrays[min(block.arrays)]
        first: Expr = ZERO
        count = array.shape[0]
        if not self._reaches.is_plain(block.arrays):
            if (bounds := self._reaches.bounds(block.arrays)) is None:
                return None
            first, count = bounds.low, simplify(op("max", bounds.high - bounds.low + 1, ZERO))
        row = row_bytes(block.text([]), array.shape[1:] if array.flat else (), self._printer)
        length = self._printer.names.fresh(f"{block.variable.name}_bytes")
        self._lengths[block] = f"const {ADDRESS} {length} = {row} * {self._printer.operand(count, UNARY)};"
        first = simplify(first - self._links.origins.get(array.name, ZERO))
        if first == ZERO:
            return Span(block.text([]), length)
        return Span(f"({ADDRESS}){block.text([])} + {row} * {self._printer.operand(first, UNARY)}", length)

    def _without_reach(self, unknown: Block, other: Block) -> list[str]:
        """The tests for two blocks, when data decides how far the first reaches."""
        if self._is_restricted(unknown, other) or self._is_restricted(other, unknown):
            return []
        is_cast = any(
            isinstance(each, View) for b in (unknown, other) for each in derived.lineage(b.variable)
        )
        pairs = [*product(unknown.written, other.read | other.written), *product(unknown.read, other.written)]
        if not is_cast and not any(_may_alias(*pair) for pair in pairs):
            return []
        if not (other.is_array or other.depth or unknown.depth):
            # A subscript cannot leave its array, and only bytes can span the members of a struct.
            is_whole = other.is_declared and not other.owner
            holder = getattr(other.variable, "parent", other.variable) if other.owner else other.variable
            # A struct of one type is often read as an array of it.
            is_member = (other.is_single or other.owner) and not _numbers(
                holder.type
            ) <= unknown.read | unknown.written
            is_bytes = any(each is not None and each.itemsize == 1 for each in unknown.read | unknown.written)
            if is_whole or (is_member and not (is_bytes or is_cast or unknown.variable.type.struct)):
                span = self._span(other)
                assert span
                return [f"po_apart({unknown.text([])}, 1, {span.start}, {span.length} + 1)"]
        names = [shown(each.variable) for each in (unknown, other)]
        pointer = next(
            (shown(each.variable) for each in (other, unknown) if each.is_array and not each.depth), None
        )
        advice = f"; declare {pointer} restrict if they do not" if pointer else ""
        raise Unguardable(
            f"data decides how far {names[0]} reaches, so {names[0]} and {names[1]} may overlap{advice}"
        )

    def _is_restricted(self, block: Block, other: Block) -> bool:
        variable = block.variable
        if "restrict" not in variable.type.qualifiers or block.depth or block.is_declared:
            return False
        if other.variable.root is variable.root:  # two members
            return other.variable is not variable and not has_members_set(
                variable.root, self._lowered.context
            )
        return other.is_declared or not may_be_based_on(other, variable.root, self._lowered.context)


def row_bytes(pointer: str, lengths: Collection[Expr], printer: ExpressionPrinter) -> str:
    """What one step of the first subscript spans, where a flat array has rows of these lengths."""
    return " * ".join([f"sizeof {pointer}[0]", *(printer.operand(each, UNARY) for each in lengths)])


def _is_safe_table(block: Block, other: Block) -> bool:
    """Whether it has only pointers, which C lets nothing that is stored in the other change."""
    is_table = block.read == {None} and not block.written
    return is_table and not any(_may_alias(None, each) for each in other.written)


def _numbers(ctype: CType) -> set[DType | None]:
    """The types in a struct, with None for pointers."""
    if not ctype.struct:
        return {ctype.dtype}
    return set().union(*({None} if any(m.type.pointers) else _numbers(m.type) for m in ctype.struct.members))


def _may_alias(one: DType | None, other: DType | None) -> bool:
    if one is None or other is None:
        return one is other or any(each and each.itemsize == 1 for each in (one, other))
    return values.may_alias(one, other)
