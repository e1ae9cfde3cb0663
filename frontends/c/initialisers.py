"""Lists in braces, with their designators and with the inner braces that C lets them leave out."""

from __future__ import annotations

from collections import deque

from pycparser import c_ast

from polyopt.frontends.c import values
from polyopt.frontends.c.operands import Operand, Record
from polyopt.frontends.c.places import MOST_ITEMS, Places, is_array
from polyopt.frontends.c.symbols import CType, Node


def initial_value(lower: Places, ctype: CType, node: Node) -> Operand:
    if not isinstance(node, c_ast.InitList):
        return lower.as_type(lower.operand(node), ctype, node)
    result = _zero(lower, ctype, node)
    if not isinstance(result, Record):
        return next((initial_value(lower, ctype, each) for each in node), result)
    _fill(lower, result, deque(node), has_braces=True)
    return result


def _zero(lower: Places, ctype: CType, node: Node) -> Operand:
    if is_array(ctype):
        count = 0 if ctype.extents[0] is None else lower.length(ctype, node)
        return Record(ctype, {n: _zero(lower, ctype.subscripted(), node) for n in range(count)})
    if ctype.struct and not ctype.rank:
        members = (pair for pair in enumerate(ctype.struct.members) if lower.is_copied(pair[1]))
        return Record(ctype, {n: _zero(lower, member.type, node) for n, member in members})
    return lower.as_type(values.constant(0, values.INT), ctype, node)


def _fill(lower: Places, record: Record, pending: deque[Node], has_braces: bool) -> None:
    ctype, position = record.type, 0
    members = ctype.struct.members if ctype.struct and not ctype.rank else ()
    is_open = ctype.extents[:1] == (None,)
    count = MOST_ITEMS if is_open else len(members or record.items)
    while pending and (
        has_braces or (position < count and not isinstance(pending[0], c_ast.NamedInitializer))
    ):
        item = node = pending.popleft()
        inner: list[Node] = []
        if isinstance(item, c_ast.NamedInitializer):
            position, inner = _designated(lower, record, item)
            item = item.expr
        if not 0 <= position < count:
            raise lower.unit.error("this initialiser is too long", node)
        for missing in range(len(record.items), position + 1) if is_open else ():
            record.items[missing] = _zero(lower, ctype.subscripted(), node)
        if position not in record.items:
            raise lower.unit.error(f"the type of the member {members[position].name} is not supported", node)
        part, given = record.items[position], lower.static_type(item)
        wanted = members[position].type if members else ctype.subscripted()
        is_whole = isinstance(item, c_ast.InitList) or (
            given and given.struct and given.has_elements_of(wanted) and not wanted.rank
        )
        if isinstance(part, Record) and inner:
            if pending and not isinstance(pending[0], c_ast.NamedInitializer):
                raise lower.unit.error("what follows a nested designator needs one too", pending[0])
            _fill(lower, part, deque([c_ast.NamedInitializer(inner, item, item.coord)]), has_braces=True)
        elif isinstance(part, Record) and not is_whole:
            pending.appendleft(item)
            _fill(lower, part, pending, has_braces=False)
        else:
            record.items[position] = initial_value(lower, wanted, item)
        position += 1


def _designated(lower: Places, record: Record, item: Node) -> tuple[int, list[Node]]:
    """The position that the first designator gives, and those that are left."""
    first, *rest = item.name
    if type(first).__name__ == "ArrayDesignator":  # older releases of pycparser give the bare index
        ((_, first),) = first.children()
    struct = None if record.type.rank else record.type.struct
    if struct and (route := struct.route_to(getattr(first, "name", ""))):
        return struct.members.index(route[0]), item.name if route[1:] else rest
    if struct or (position := lower.unit.symbols.integer(first)) is None:
        raise lower.unit.error("this designator names nothing", item.expr)
    return position, rest
