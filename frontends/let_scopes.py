"""Ends each `let` after the last block that uses its variable, so that what follows is affine again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from polyopt.frontends.blocks import Assign, Block, For
from polyopt.model.expr import Expr, loads
from polyopt.model.program import Array
from polyopt.model.statement import ControlKind


def with_short_scopes(blocks: list[Block], arrays: Mapping[str, Array]) -> list[Block]:
    return [new for block in blocks for new in _shortened(block, arrays)]


def _shortened(block: Block, arrays: Mapping[str, Array]) -> list[Block]:
    if isinstance(block, Assign):
        return [block]
    if not isinstance(block, For):
        then, otherwise = (with_short_scopes(side, arrays) for side in (block.then, block.otherwise))
        return [replace(block, then=then, otherwise=otherwise)]
    body = with_short_scopes(block.body, arrays)
    if not (block.header and block.header.control and block.header.control.kind is ControlKind.LET):
        return [replace(block, body=body)]
    end = len(body)
    while end and not _needs(block, list(_expressions(body[end - 1], arrays))):
        end -= 1
    kept: list[Block] = [replace(block, body=body[:end])] if end else []
    return kept + [_without(each, block.name) for each in body[end:]]


def _needs(scope: For, exprs: list[Expr]) -> bool:
    is_held = bool(scope.locals) and any(element.array in scope.locals for element in loads(*exprs))
    return is_held or any(scope.name in expr.variables for expr in exprs)


def _expressions(block: Block, arrays: Mapping[str, Array]) -> Iterator[Expr]:
    """All that it evaluates, and the shapes of the arrays that it uses."""
    own: list[Expr]
    if isinstance(block, Assign):
        own, inside = [*block.targets, *block.values], []
    elif isinstance(block, For):
        own, inside = [block.bounds], [block.header, *block.body] if block.header else block.body
    else:
        own, inside = [block.affine, block.data], block.then + block.otherwise
    yield from own
    yield from (extent for element in loads(*own) for extent in arrays[element.array].shape)
    for each in inside:
        yield from _expressions(each, arrays)


def _without(block: Block, variable: str) -> Block:
    def each_of(blocks: list[Block]) -> list[Block]:
        return [_without(each, variable) for each in blocks]

    if isinstance(block, For):
        header = block.header and replace(block.header, region=block.header.region.without(variable))
        return replace(block, header=header, body=each_of(block.body))
    if isinstance(block, Assign):
        return replace(block, region=block.region.without(variable))
    then, otherwise = each_of(block.then), each_of(block.otherwise)
    return replace(block, region=block.region.without(variable), then=then, otherwise=otherwise)
